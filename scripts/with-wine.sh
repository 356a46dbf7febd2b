#!/bin/sh
# Runs a command that starts Windows programs, with a quiet Wine that lives in DIR.
#
#     scripts/with-wine.sh DIR COMMAND...
set -eu
mkdir -p "$1"
WINEPREFIX=$(realpath "$1")
shift
export WINEPREFIX WINEDEBUG=-all WINEDLLOVERRIDES='mscoree,mshtml,winemenubuilder.exe=' LC_ALL=C.UTF-8

# Wine's services are started here, or they would hold the first program's output open.
wineserver -k || true # one that a killed run left
wineserver -p
trap 'wineserver -k' EXIT
wineboot >/dev/null 2>&1
"$@"
