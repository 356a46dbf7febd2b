#!/bin/sh
# Cross-builds the libraries that the Windows program needs, from Debian's sources, into DIR.
#
#     scripts/windows-libraries.sh DIR
set -eu
settings=$(realpath "$(dirname "$0")/../packaging/windows")
rm -rf "$1"
mkdir -p "$1/sources/lists/partial" "$1/include" "$1/licences"
prefix=$(realpath "$1")
cd "$prefix/sources"

# The system's mirrors, in a source list of our own.
# shellcheck disable=SC2016
apt-get indextargets --format 'deb-src $(REPO_URI) $(RELEASE) main' \
    'Origin: Debian' 'Identifier: Packages' | sort -u >sources.list
own_apt() {
    apt-get -qq -o Dir::Etc::SourceList="$PWD/sources.list" -o Dir::Etc::SourceParts=- \
        -o Dir::State::Lists="$PWD/lists" -o Dir::Cache="$PWD" -o APT::Sandbox::User="$(id -un)" "$@"
}
own_apt update

# NAME, and the file with its licence.
unpack() {
    own_apt source --tar-only "$1"
    mkdir "$1"
    tar -C "$1" --strip-components=1 -xf "$1"_*.orig.tar.?z
    cp "$1/$2" "$prefix/licences/$1.txt"
}

# NAME, and its options.
build() {
    name=$1
    shift
    echo "Building $name for Windows"
    cmake -S "$name" -B "$name/out" -G Ninja --log-level=ERROR -Wno-dev -Wno-deprecated \
        --no-warn-unused-cli --toolchain "$settings/toolchain.cmake" --install-prefix "$prefix" \
        -DCMAKE_BUILD_TYPE=Release -DCMAKE_C_FLAGS=-w -DBUILD_SHARED_LIBS=OFF -DBUILD_TESTING=OFF \
        "$@" >"$name.log"
    cmake --build "$name/out" --target install >>"$name.log" || { tail -n 40 "$name.log" && false; }
}

unpack xxhash LICENSE
unpack utf8proc LICENSE.md
unpack json-c COPYING
unpack pcre2 LICENCE
unpack curl COPYING
unpack cmocka COPYING
rm "$prefix/licences/cmocka.txt" # only the tests link it

# Configuring takes one core, so the largest is built beside the others.
build curl -DHTTP_ONLY=ON -DCURL_USE_SCHANNEL=ON -DBUILD_CURL_EXE=OFF -DCURL_ZLIB=OFF \
    -DCURL_USE_LIBPSL=OFF -DCURL_USE_LIBSSH2=OFF -DUSE_LIBIDN2=OFF -DENABLE_UNICODE=ON \
    -DCURL_DISABLE_COOKIES=ON -DCURL_DISABLE_DOH=ON -DPICKY_COMPILER=OFF \
    -DCMAKE_C_FLAGS_RELEASE=-O1 -DCMAKE_PROJECT_INCLUDE="$settings/curl.cmake" &
cp xxhash/xxhash.h "$prefix/include"
build utf8proc
build json-c -DDISABLE_WERROR=ON -DDISABLE_THREAD_LOCAL_STORAGE=ON -DDISABLE_EXTRA_LIBS=ON
build pcre2 -DPCRE2_SUPPORT_JIT=ON -DPCRE2_BUILD_PCRE2GREP=OFF -DPCRE2_BUILD_TESTS=OFF
build cmocka -DWITH_STATIC_LIB=ON -DWITH_EXAMPLES=OFF -DPICKY_DEVELOPER=OFF
wait $!

cd "$prefix"
rm -rf sources
touch ready
