#!/bin/sh
# Makes the man pages and the shell completions from the program's own help.
#
#     packaging/manual.sh PROGRAM DIR
set -eu
program=$1 out=$2 here=$(dirname "$0")
rm -rf "$out"
mkdir -p "$out/man1"

# Everything that help knows, as the records that help.awk describes.
"$program" -h | awk -f "$here/help.awk" >"$out/overview"
commands=$(awk -F '\t' '$1 == "command" { print $3 }' "$out/overview")
for command in $commands; do
    "$program" "$command" -h | awk -v command="$command" -f "$here/help.awk"
done | cat "$out/overview" - >"$out/records"

for command in '' $commands; do
    page=$out/man1/npu-pack${command:+-$command}.1
    awk -v command="$command" -v version="$("$program" --version)" -f "$here/man.awk" \
        "$out/records" >"$out/page.scd"
    [ -n "$command" ] || cat "$here/npu-pack.scd" >>"$out/page.scd"
    scdoc <"$out/page.scd" >"$page"
    gzip -9n "$page"
done
awk -f "$here/bash.awk" "$out/records" >"$out/npu-pack.bash"
awk -f "$here/zsh.awk" "$out/records" >"$out/_npu-pack"
