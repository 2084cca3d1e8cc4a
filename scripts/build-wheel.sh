#!/usr/bin/env bash
# Builds the one wheel that serves NVIDIA GPUs, AMD GPUs and CPUs, on any Linux with this host's C
# library or a later one.
#
# usage: build-wheel.sh [FOLDER [SOURCE]]
#   FOLDER   where the wheel goes; by default dist/
#   SOURCE   an sdist to build in place of this checkout
# It needs both GPU compilers, unless ROCSHMEM_NVCC or ROCSHMEM_HIPCC is `none`.
set -euo pipefail
root=$(realpath "$(dirname "${BASH_SOURCE[0]}")/..")

# A compiler that is named must exist, so the wheel cannot lack a vendor by accident.
export ROCSHMEM_NVCC=${ROCSHMEM_NVCC:-nvcc} ROCSHMEM_HIPCC=${ROCSHMEM_HIPCC:-hipcc}
# Otherwise the build would choose by this host's GPUs.
export ROCSHMEM_CUDA_ARCHS=${ROCSHMEM_CUDA_ARCHS:-sm_80,sm_90,sm_100,sm_120}
# With these, maturin refuses a module that links to a library that a bare system lacks.
export MATURIN_PEP517_ARGS="${MATURIN_PEP517_ARGS:-} --compatibility pypi --auditwheel check"
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
python3 -m pip wheel --no-deps --no-cache-dir --wheel-dir "$scratch" "${2:-$root/python}"

bytes=$(stat -c %s "$scratch"/*.whl)
if ((bytes >= 40 * 1000 * 1000)); then
  echo "the wheel has $bytes bytes, but must stay under 40 MB" >&2 && exit 1
fi
install -D -m 644 -t "${1:-$root/dist}" "$scratch"/*.whl
