#!/bin/sh
# Stands in for nvidia-cuda-mps-control. A daemon is a file, and what is done to it goes to $JOURNAL.
daemon=$CUDA_MPS_PIPE_DIRECTORY/control
if [ "$1" = -d ]; then
    [ -z "$REFUSE" ] || { echo "$REFUSE" >&2; exit 1; }
    [ -d "$CUDA_MPS_LOG_DIRECTORY" ] && : >"$daemon" && echo start >>"$JOURNAL"
else
    read -r request
    [ -e "$daemon" ] || exit 1
    [ "$request" != quit ] || { rm "$daemon" && echo quit >>"$JOURNAL"; }
fi
