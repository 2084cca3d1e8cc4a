# shellcheck shell=bash
# Turns what a benchmark has printed, `measured CASE SECONDS`, into lines like those of
# `rocshmem bench --json`.

# is_chosen GROUP CASE [WORD...]: whether the words name the case or its group. No words choose all.
is_chosen() {
    [[ $# == 2 || " ${*:3} " == *" $1 "* || " ${*:3} " == *" $2 "* ]]
}

# median FILE CASE: seconds, or nothing.
median() {
    awk -v name="$2" '$1 == "measured" && $2 == name { print $3 }' "$1" | sort -g |
        awk '{ sorted[NR] = $1 } END { print sorted[int((NR + 1) / 2)] }'
}

# print_case FOLDER CASE FIELD=VALUE...
# The folder has ours.txt and peer.txt. The fields are group, what, unit, bytes, pes, device, gpus,
# tokens, peer_name and version.
print_case() {
    awk -v name="$2" -v ours="$(median "$1/ours.txt" "$2")" -v peer="$(median "$1/peer.txt" "$2")" '
        function figure(seconds) { return unit == "GB/s" ? bytes / seconds / 1e9 : seconds * (unit == "us" ? 1e6 : 1e9) }
        END {
            printf "{\"case\":\"%s\",\"unit\":\"%s\",\"ours\":%.4g,", name, unit, figure(ours)
            if (peer == "") printf "\"baseline\":null,\"speedup\":null,"
            else printf "\"baseline\":%.4g,\"speedup\":%.3g,", figure(peer), peer / ours
            printf "\"device\":\"%s\",\"gpus\":%d,\"pes\":%d,\"bytes\":%d,", device, gpus, pes, bytes
            if (tokens != "") printf "\"tokens\":%d,", tokens
            printf "\"group\":\"%s\",\"what\":\"%s\",", group, what
            if (peer == "") printf "\"baseline_name\":null,\"baseline_version\":null}\n"
            else printf "\"baseline_name\":\"%s\",\"baseline_version\":\"%s\"}\n", peer_name, version
        }' "${@:3}" /dev/null
}
