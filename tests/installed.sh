#!/bin/bash
# Uses an installed npu-pack as its users would, and nothing of the build tree.
#
#     tests/installed.sh PREFIX
set -euo pipefail
prefix=$1
root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
PKG_CONFIG_PATH=$(dirname "$(find "$prefix" -name npupack.pc)")
export PKG_CONFIG_PATH
libdir=$(pkg-config --variable=libdir npupack)
read -ra flags <<<"$(pkg-config --cflags --libs npupack)"

"$root/scripts/demo.sh" "$prefix/bin/npu-pack" "$work" >/dev/null

echo "The shared library exports what the headers declare, and nothing else."
cat "$prefix"/include/npupack/*.h | tr '\n' ' ' | grep -o 'NPK_API[^(;#]*npk_[a-z0-9_]*(' |
    grep -o 'npk_[a-z0-9_]*($' | tr -d '(' | sort >declared
nm -D --defined-only --format=just-symbols "$libdir/libnpupack.so.0" | sort | diff declared -

echo "Each header stands alone in C and in C++, where every name links."
for header in "$prefix"/include/npupack/*.h; do
    for compiler in 'cc -std=c11 -xc' 'c++ -std=c++11 -xc++'; do
        echo "#include <npupack/${header##*/}>" |
            $compiler -Wall -Wextra -pedantic -Werror -fsyntax-only -I"$prefix/include" -
    done
done
{
    echo '#include <npupack/npupack.h>'
    sed 's/.*/auto use_& = \&&;/' declared
    echo 'int main() { npk_options options = NPK_OPTIONS_INIT; return options.threads; }'
} | c++ -Wall -Wextra -Werror -xc++ - "${flags[@]}" -o from-c++

echo "The example builds with pkg-config and with CMake, shared and static."
cc "$root/examples/pack_model.c" "${flags[@]}" -Wl,-rpath,"$libdir" -o pack_model
./pack_model sample.gguf by-pkg-config | tail -n 1
cmp sample/model.q4nx by-pkg-config/model.q4nx
for library in npupack static; do
    cmake -S "$root/examples" -B $library -G Ninja -DCMAKE_PREFIX_PATH="$prefix" \
        -DLIBRARY=npupack::$library >/dev/null
    cmake --build $library >/dev/null
    $library/pack_model sample.gguf by-$library >/dev/null
    cmp sample/model.q4nx by-$library/model.q4nx
done

echo "The manual and the completions are there."
gzip -t "$prefix"/share/man/man1/npu-pack{,-import}.1.gz
bash -n "$prefix/share/bash-completion/completions/npu-pack"
zsh -n "$prefix"/share/zsh/*/_npu-pack
