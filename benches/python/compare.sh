#!/usr/bin/env bash
# Prints a line like those of `rocshmem bench --json` for each case of groups `python` and `experts`,
# and for each size of `experts_sweep`.
# It needs an NVIDIA GPU, and `python3` must have this package, PyTorch and Triton.
#
# usage: compare.sh [CASE...]
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
# shellcheck source=benches/lines.sh
source "$here/../lines.sh"
readonly rocshmem=(python3 -m rocshmem)
# The name, bytes and description of each case beside PyTorch.
readonly cases='python_sum_16KiB 16384 eager calls on a symmetric bf16 tensor
python_plain_1MiB 1048576 dist.all_reduce of an ordinary bf16 tensor, replayed from a graph'

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
devices=$(nvidia-smi --query-gpu=name --format=csv,noheader)
n_gpus=$(wc -l <<<"$devices")
# print_line PES CASE FIELD=VALUE...
print_line() {
    print_case "$scratch" "$2" group=python unit=us pes="$1" device="${devices%%$'\n'*}" \
        gpus=$((n_gpus < $1 ? n_gpus : $1)) "${@:3}"
}

chosen=()
while read -r name _; do
    ! is_chosen python "$name" "$@" || chosen+=("$name")
done <<<"$cases"
if ((${#chosen[@]} > 0)); then
    PYTHONPATH=$here/../stream${PYTHONPATH:+:$PYTHONPATH} GLOO_SOCKET_IFNAME=lo \
        TORCH_SYMM_MEM_ALLOW_OVERLAPPING_DEVICES=1 \
        "${rocshmem[@]}" run -n 4 python3 "$here/sums.py" "$scratch" "${chosen[@]}" >"$scratch/ours.txt"
    sed -n 's/^baseline/measured/p' "$scratch/ours.txt" >"$scratch/peer.txt"
    while read -r name bytes what; do
        ! is_chosen python "$name" "$@" || print_line 4 "$name" bytes="$bytes" what="$what" \
            peer_name=PyTorch version="$(sed -n 's/^version //p' "$scratch/ours.txt")"
    done <<<"$cases"
fi

# experts PES MODE CASE=DESCRIPTION...
experts() {
    local case is_measured=false
    for case in "${@:3}"; do
        is_chosen experts "${case%%=*}" "${words[@]}" || continue
        $is_measured || "${rocshmem[@]}" run -n "$1" python3 "$here/expert_exchange.py" "$2" >"$scratch/ours.txt"
        is_measured=true
        print_line "$1" "${case%%=*}" group=experts what="${case#*=}"
    done
}
readonly words=("$@")
: >"$scratch/peer.txt"
experts 4 low_latency 'experts_dispatch=4 PEs, 128 tokens each, 256 experts, low-latency dispatch to FP8' \
    'experts_round=the same, then combine'
experts 8 normal \
    'experts_large_dispatch=8 PEs, 4096 tokens each, 128 experts, normal dispatch, 16 multiprocessors each' \
    'experts_large_combine=the same, combine'

if is_chosen experts_sweep experts_sweep "$@"; then
    counts=(1 2 4 8 16 32 64 128 256 512)
    "${rocshmem[@]}" run -n 4 python3 "$here/expert_exchange.py" low_latency "${counts[@]}" >"$scratch/ours.txt"
    for case in 'dispatch=4 PEs, low-latency dispatch to FP8' 'round=4 PEs, that dispatch and its combine'; do
        for count in "${counts[@]}"; do
            print_line 4 "experts_${case%%=*}_$count" name="sweep_experts_${case%%=*}" group=sweep \
                what="${case#*=}" tokens="$count" bytes=$((count * 14336))
        done
    done
fi

is_chosen python triton_signal_rtt "$@" || exit 0
"${rocshmem[@]}" run -n 2 python3 "$here/signal_round_trip.py" >"$scratch/ours.txt"
"${rocshmem[@]}" bench --json put_signal_rtt |
    sed -n 's/.*"ours":\([0-9.]*\).*/measured triton_signal_rtt \1e-6/p' >"$scratch/peer.txt"
print_line 2 triton_signal_rtt bytes=8 what='Triton kernels, put with signal, round trip' \
    peer_name=put_signal_rtt version="$("${rocshmem[@]}" --version | awk '{ print $NF }')"
