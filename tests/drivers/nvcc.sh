#!/usr/bin/env bash
# Stands in for nvcc when the library is built for the doubles, which run no kernel. It makes the
# files that a build expects.
set -euo pipefail

while (($# > 0)); do
  case $1 in
    -o | -MF) echo 'module:' >"$2" ;;
  esac
  shift
done
