#!/bin/sh
# Holds the library to its layers: a folder includes only itself and those before it, and only
# base/os.c includes the operating system's headers.
set -eu
cd "$(dirname "$0")/.."
find include src -name '*.[ch]' -exec awk -v order='npupack base codec kernel format model pack host' '
    function complain(message) {
        printf "%s:%d: %s\n", FILENAME, FNR, message
        failed = 1
    }
    BEGIN {
        for (i = split(order, folders, " "); i > 0; i--)
            rank[folders[i]] = i
    }
    FNR == 1 {
        split(FILENAME, path, "/")
        folder = path[2]
        if (!(folder in rank))
            complain(folder "/ has no place in the order: " order)
    }
    /^#[ ]*include "/ {
        split($0, quoted, "\"")
        if (split(quoted[2], path, "/") < 2 || !(path[1] in rank))
            complain("write an include as \"folder/file.h\"")
        else if (rank[path[1]] > rank[folder])
            complain(folder "/ may not include " path[1] "/; the order is: " order)
    }
    /^#[ ]*include <(unistd|fcntl|dirent|signal|sys\/.*)\.h>/ && FILENAME != "src/base/os.c" {
        complain("the operating system is reached through base/os.h")
    }
    END { exit failed }
' {} +
