#!/usr/bin/env bash
# Runs what pack.sh built on this host's GPU. It needs no cargo. The Python package's tests need
# pip and pytest. They list what they skip for want of PyTorch, Triton, CuPy or mpi4py.
#
# usage: gpu-test.sh [--bin-dir DIR] [--quick] [--sanitize] [FILTER...]
#        gpu-test.sh [--bin-dir DIR] --python [PYTEST ARG...]
#   --bin-dir DIR   where the programs are; by default dist/
#   --quick         run the main tests of the suite at one PE count, and few of the Python package
#   --sanitize      also run the suite under compute-sanitizer, at 2 PEs with few rounds
#   FILTER          run only the suite's tests whose names contain one of these, and not pytest
#   --python        run only pytest, in the folder of the Python package's tests
# The variables in tests/suite/README.md apply.
set -euo pipefail

die() {
  echo "gpu-test.sh: $*" >&2
  exit 2
}

bin_dir=$(dirname "${BASH_SOURCE[0]}")/../dist
quick=false
sanitize=false
only_python=false
filters=()
while (($#)); do
  case $1 in
    --bin-dir) bin_dir=${2:?--bin-dir needs a folder} && shift ;;
    --quick) quick=true ;;
    --sanitize) sanitize=true ;;
    --python) only_python=true && shift && break ;;
    -*) die "unknown option $1" ;;
    *) filters+=("$1") ;;
  esac
  shift
done
for program in suite rocshmem bfs jacobi cg moe; do
  [[ -x $bin_dir/$program ]] || die "there is no $bin_dir/$program: run scripts/pack.sh"
done

# Naming the back end makes every job fail that would otherwise fall back to the CPU.
info=$("$bin_dir/rocshmem" info --json) || die "the settings are not valid"
ROCSHMEM_DEVICE=$(sed -n 's/.*"selected":"\([a-z]*\)".*/\1/p' <<<"$info")
export ROCSHMEM_DEVICE
if [[ $ROCSHMEM_DEVICE != cuda && $ROCSHMEM_DEVICE != hip ]]; then
  "$bin_dir/rocshmem" info | sed -n '/^Devices/,/^$/p' >&2
  die "jobs would not run on a GPU"
fi
if $sanitize; then
  [[ $ROCSHMEM_DEVICE == cuda ]] || die "--sanitize needs an NVIDIA GPU"
  command -v compute-sanitizer >/dev/null || die "compute-sanitizer is not on PATH"
fi

scratch=$(mktemp -d)
has_daemon=false
# shellcheck disable=SC2317 # The trap calls it.
clean_up() {
  if $has_daemon; then
    echo quit | nvidia-cuda-mps-control >/dev/null || true
  fi
  rm -rf "$scratch"
}
trap clean_up EXIT
trap 'exit 130' INT
trap 'exit 143' HUP TERM

if [[ $ROCSHMEM_DEVICE == cuda ]]; then
  export CUDA_MPS_PIPE_DIRECTORY=$scratch/pipe CUDA_MPS_LOG_DIRECTORY=$scratch/log
  mkdir "$CUDA_MPS_PIPE_DIRECTORY" "$CUDA_MPS_LOG_DIRECTORY"
  has_daemon=true
  nvidia-cuda-mps-control -d || die "cannot start an MPS daemon"
  # The daemon has applied this choice, and numbers the chosen GPUs from 0.
  unset CUDA_VISIBLE_DEVICES
fi

summary=()
status=0
# Runs a command. It passes if it succeeds and prints a line that matches. The summary quotes its
# result, and names the tests that have failed.
step() {
  local title=$1 pattern=$2 started=$SECONDS verdict=passed log=$scratch/step.log line
  shift 2
  echo "== $title"
  "$@" 2>&1 | tee "$log" || verdict=FAILED
  grep -Eq "$pattern" "$log" || verdict=FAILED
  [[ $verdict == passed ]] || status=1
  line=$(grep -E '^(test result:|check:|[0-9]+ (passed|failed))' "$log" | tail -n 1 || true)
  summary+=("$(printf '%s  %-32s %4d s  %s' "$verdict" "$title" $((SECONDS - started)) "$line")")
  # libtest indents each name, and pytest puts a word before it.
  mapfile -t -O "${#summary[@]}" summary < <(
    sed -nE 's/^(    |FAILED |ERROR )([a-z_0-9.]+::[^ ]+)( - .*)?$/          \2/p' "$log" | sort -u
  )
}

finish() {
  printf '\n== summary (%s back end)\n' "$ROCSHMEM_DEVICE"
  printf '%s\n' "${summary[@]}"
  exit $status
}

test_python() {
  python3 -m pip install --quiet --no-index --target "$scratch/python" "$bin_dir"/python/*.whl ||
    die "cannot install the wheel: run scripts/pack.sh"
  step pytest '^[0-9]+ passed' env --chdir "$bin_dir/python/tests" \
    PYTHONPATH="$scratch/python${PYTHONPATH:+:$PYTHONPATH}" ROCSHMEM_TEST_TIMEOUT="${ROCSHMEM_TEST_TIMEOUT:-20}" \
    python3 -m pytest -q -rfEs -p no:cacheprovider "$@"
}

if $only_python; then
  test_python "$@"
  finish
fi

suite=("$bin_dir/suite" --skip cpu_only:: --test-threads 6 --quiet --nocapture "${filters[@]}")
python_tests=()
if $quick; then
  export ROCSHMEM_TEST_PES=${ROCSHMEM_TEST_PES:-3} ROCSHMEM_TEST_DIVISOR=${ROCSHMEM_TEST_DIVISOR:-100}
  ((${#filters[@]} > 0)) || suite+=(atomics::by_the_caller barriers:: blocks::halos collectives::every_kind
    collectives::spread:: collectives::staged:: copies::in_kernels cuda_graphs::replays
    growth::it_grows_and_shrinks locks::exclusion ordering:: stress::on_the_default waits::waits_and_tests)
  python_tests=(test_torch.py -k 'collectives and not compile')
fi
[[ $ROCSHMEM_DEVICE == cuda ]] || suite+=(--skip cuda_graphs::)
some_passed='^test result: ok\. [1-9]'
step suite "$some_passed" env ROCSHMEM_TEST_PES="${ROCSHMEM_TEST_PES:-2,4,8}" \
  ROCSHMEM_TEST_TIMEOUT="${ROCSHMEM_TEST_TIMEOUT:-20}" "${suite[@]}"
over_tcp=(env ROCSHMEM_NET=tcp ROCSHMEM_TEST_DIVISOR="${ROCSHMEM_TEST_DIVISOR:-100}")
step 'suite over TCP' "$some_passed" "${over_tcp[@]}" ROCSHMEM_DISABLE_IPC=1 \
  ROCSHMEM_TEST_PES="${ROCSHMEM_TEST_PES:-3}" "${suite[@]}"
step 'suite on two nodes' "$some_passed" "${over_tcp[@]}" ROCSHMEM_TEST_NODES=2 \
  ROCSHMEM_TEST_PES="${ROCSHMEM_TEST_PES:-4}" "${suite[@]}"
selftest=("$bin_dir/rocshmem" selftest)
step selftest '^check: passed' "${selftest[@]}" -n 4
step 'selftest on two nodes' '^check: passed' env ROCSHMEM_NET=tcp \
  "$bin_dir/rocshmem" run -n 4 --nodes 2 "${selftest[@]}"
step 'moe, traced' '^rocshmem: PE . waited .* in a kernel' env ROCSHMEM_TIMEOUT=20 \
  ROCSHMEM_TRACE="$scratch/trace.json" "$bin_dir/moe"
for example in jacobi cg bfs moe; do
  step "$example" '^check: passed' env ROCSHMEM_TIMEOUT=20 "$bin_dir/$example"
  step "$example, strict" '^check: passed' env ROCSHMEM_TIMEOUT=20 ROCSHMEM_CHECK=1 "$bin_dir/$example"
done
if [[ -x $bin_dir/ordinary ]]; then
  export LD_LIBRARY_PATH=$bin_dir/prefix/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
  ordinary=(env ROCSHMEM_TIMEOUT=10 ROCSHMEM_HEAP_SIZE=32M "$bin_dir/rocshmem" run -n 2 "$bin_dir/ordinary")
  for name in copies_behind_waits free_during_an_exchange first_launch_during_a_wait device_pointers; do
    step "$name" '^check: passed' "${ordinary[@]}" "$name"
    step "$name, TCP" '^check: passed' env ROCSHMEM_DISABLE_IPC=1 ROCSHMEM_NET=tcp "${ordinary[@]}" "$name"
  done
  step 'device_pointers, host heap' '^check: passed' env ROCSHMEM_HEAP_KIND=host "${ordinary[@]}" device_pointers
  nvshmem=(env ROCSHMEM_TIMEOUT=10 "$bin_dir/rocshmem" run -n 4 "$bin_dir/nvshmem")
  step nvshmem '^check: passed' "${nvshmem[@]}"
  step 'nvshmem, TCP' '^check: passed' env ROCSHMEM_DISABLE_IPC=1 ROCSHMEM_NET=tcp "${nvshmem[@]}"
  step 'nvshmem, two nodes' '^check: passed' env ROCSHMEM_TIMEOUT=10 ROCSHMEM_NET=tcp \
    "$bin_dir/rocshmem" run -n 4 --nodes 2 "$bin_dir/nvshmem"
  # These end their kernel, which under MPS would end the other clients' too. No daemon has this pipe.
  for name in before_init after_finalize; do
    step "$name" 'rocshmem_init has run' env CUDA_MPS_PIPE_DIRECTORY="$scratch" "$bin_dir/ordinary" "$name"
  done
else
  summary+=("not run  the <<<>>> programs, which pack.sh builds with nvcc")
fi
if $sanitize; then
  # The library probes for features by calls that may fail, and some tests provoke failures. The
  # sanitizer runs one kernel or copy of a process at a time. The tests that are skipped need more,
  # or measure time or the process's memory.
  wrapper='compute-sanitizer --tool memcheck --error-exitcode 99 --report-api-errors no'
  wrapper+=' --require-cuda-init no'
  step compute-sanitizer "$some_passed" env ROCSHMEM_TEST_PES=2 ROCSHMEM_TEST_DIVISOR=50 \
    ROCSHMEM_TEST_SERIAL_KERNELS=1 ROCSHMEM_TEST_WRAPPER="$wrapper" "${suite[@]}" \
    --skip on_a_device_heap --skip absent_pes --skip failures::stalls --skip cycles_of_init \
    --skip network --skip nodes:: --skip blocked_streams:: --skip overlap:: --skip cuda_graphs::sums \
    --skip cuda_graphs::a_graph --skip flushes:: --skip stress::over --skip strict:: --skip trace:: \
    --skip portions_that_change --skip arenas::growing_in_a_full --skip arenas::growing_keeps_the_old
fi
((${#filters[@]} > 0)) || test_python "${python_tests[@]}"
finish
