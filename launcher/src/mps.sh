# shellcheck shell=sh
# Finds or starts an MPS daemon, and prints one line: "running", "private DIR", or why there is none.
# A private daemon is stopped at the end of input, which also comes when the launcher is killed.
control=nvidia-cuda-mps-control
command -v $control >/dev/null || { echo "$control is not on PATH"; exit; }
echo get_server_list | $control >/dev/null && { echo running; exit; }

dir=$(mktemp -d -t rocshmem-mps.XXXXXX 2>&1) || { echo "$dir"; exit; }
export CUDA_MPS_PIPE_DIRECTORY="$dir/pipe" CUDA_MPS_LOG_DIRECTORY="$dir/log"
mkdir "$dir/pipe" "$dir/log"
$control -d </dev/null >"$dir/start" 2>&1
status=$?
trap '' HUP INT PIPE TERM
if [ $status = 0 ]; then
    echo "private $dir"
    read -r _
    echo quit | $control >/dev/null
else
    echo "$control -d failed with status $status: $(paste -sd ' ' "$dir/start")"
fi
rm -rf "$dir"
