#!/bin/sh
# Takes a small generated ternary model from GGUF to verified NPU streams.
#
#     scripts/demo.sh PROGRAM DIR
set -eu
program=$1
mkdir -p "$2"
cd "$2"
rm -rf sample.gguf sample

show() {
    printf '\n$ npu-pack %s\n' "$*"
    "$program" "$@"
}

show sample -o sample.gguf
show import sample.gguf -o sample
show stream sample
show verify sample --against sample.gguf
show info sample
printf '\nThe files are in %s.\n' "$2"
