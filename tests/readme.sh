#!/bin/bash
# Runs the README's npu-pack commands, in order, in an empty folder. One that names an input which
# no earlier command has made, such as a model to download, is only checked for its flags.
#
#     tests/readme.sh FOLDER-OF-THE-PROGRAM
set -euo pipefail
readme=$(cd "$(dirname "$0")/.." && pwd)/README.md
PATH=$1:$PATH
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

ran=0
while read -r line; do
    read -ra words <<<"$line"
    input=${words[2]:--}
    if [[ ${words[1]} != install && ($input == -* || -e $input) ]]; then
        echo "run    $line"
        bash -c "$line" >/dev/null </dev/null
        ran=$((ran + 1))
    else
        echo "check  $line"
        bash -c "${line%%#*} -h" >/dev/null </dev/null
    fi
done < <(sed -nE 's#^ *(\$ )?(\./)?(build/)?(npu-pack [a-z].*)#\4#p' "$readme" |
    grep -E "^npu-pack ($(npu-pack -h | awk '/^  [a-z]+  / { print $1 }' | paste -sd'|'))\b")
if [ $ran = 0 ]; then
    echo "The README has no command that runs offline." >&2
    exit 1
fi
