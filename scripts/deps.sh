#!/bin/sh
# Installs the system packages that are missing, with apt, dnf or pacman.
#
#     scripts/deps.sh [--check] GROUP...
#
# --check installs nothing: it prints the command and fails if anything is missing.
set -eu

table() {
    cat <<'END'
group   probe                                   apt             dnf                pacman
build   program:cc                              gcc             gcc                gcc
build   header:stdio.h                          libc6-dev       glibc-devel        glibc
build   program:cmake                           cmake           cmake              cmake
build   program:ninja                           ninja-build     ninja-build        ninja
build   program:pkg-config                      pkgconf         pkgconf-pkg-config pkgconf
build   library:json-c                          libjson-c-dev   json-c-devel       json-c
build   library:libpcre2-8                      libpcre2-dev    pcre2-devel        pcre2
build   library:libutf8proc                     libutf8proc-dev utf8proc-devel     libutf8proc
build   library:libxxhash                       libxxhash-dev   xxhash-devel       xxhash
build   library:libcurl                         libcurl4-openssl-dev libcurl-devel curl
build   library:libcrypto                       libssl-dev      openssl-devel      openssl
test    library:cmocka                          libcmocka-dev   libcmocka-devel    cmocka
test    header:simde/simde-common.h             libsimde-dev    simde-devel        simde
test    python:ensurepip                        python3-venv    python3            python
lint    program:clang                           clang           clang              clang
lint    program:clang-format                    clang-format    clang-tools-extra  clang
lint    program:clang-tidy                      clang-tidy      clang-tools-extra  clang
lint    program:shellcheck                      shellcheck      ShellCheck         shellcheck
package program:dpkg-shlibdeps                  dpkg-dev        dpkg-dev           dpkg
package program:file                            file            file               file
package program:git                             git             git                git
ci      program:c++                             g++             gcc-c++            gcc
ci      program:zsh                             zsh             zsh                zsh
ci      clang-header:sanitizer/asan_interface.h libclang-rt-dev compiler-rt        compiler-rt
windows program:x86_64-w64-mingw32-gcc          gcc-mingw-w64-x86-64-win32 mingw64-gcc mingw-w64-gcc
windows program:xz                              xz-utils        xz                 xz
wine    program:wine                            wine            wine               wine
END
}

is_present() {
    name=${1#*:}
    case $1 in
    program:*) command -v "$name" ;;
    library:*) pkg-config --exists "$name" ;;
    python:*) python3 -c "import $name" ;;
    header:*) echo "#include <$name>" | cc -E - ;;
    clang-header:*) echo "#include <$name>" | clang -E - ;;
    esac >/dev/null 2>&1
}

check_only=false
if [ "${1-}" = --check ]; then
    check_only=true
    shift
fi

column=3 refresh='' install=''
if command -v apt-get >/dev/null; then
    refresh='apt-get update -qq' install='apt-get install -y -qq --no-install-recommends'
elif command -v dnf >/dev/null; then
    column=4 install='dnf install -y'
elif command -v pacman >/dev/null; then
    column=5 install='pacman -S --needed --noconfirm'
fi

missing=$(table | awk -v groups=" $* " -v column=$column \
    'index(groups, " " $1 " ") { print $2, $column }' |
    while read -r probe package; do
        is_present "$probe" || echo "$package"
    done | sort -u | xargs)
[ -n "$missing" ] || exit 0

if [ -z "$install" ]; then
    echo "Please install what Debian calls: $missing" >&2
    exit 1
fi
sudo=''
[ "$(id -u)" = 0 ] || sudo='sudo '
if $check_only || { [ -n "$sudo" ] && ! command -v sudo >/dev/null; }; then
    printf 'Some packages are missing. To install them, run as root:\n    %s\n' \
        "${refresh:+$refresh && }$install $missing" >&2
    exit 1
fi

# An index that fails to refresh may be one that we do not need, so the install decides.
if [ -n "$refresh" ]; then
    echo "+ $sudo$refresh"
    # shellcheck disable=SC2086
    $sudo $refresh || true
fi
echo "+ $sudo$install $missing"
# shellcheck disable=SC2086
$sudo env DEBIAN_FRONTEND=noninteractive $install $missing
