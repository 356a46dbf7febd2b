#!/bin/sh
# Holds the code to its layers, as docs/architecture.md describes them.
set -eu
cd "$(dirname "$0")/.."
find include src cli -name '*.[ch]' -exec awk \
    -v order='npupack base codec kernel quantise format hub template model text target q4nx source tower forward command api' \
    -v command_pairs=' stream>verify export>verify import>verify install>verify import>stream import>install ' '
    function complain(message) {
        printf "%s:%d: %s\n", FILENAME, FNR, message
        failed = 1
    }
    function check_library(top, below) {
        if (!(top in rank))
            complain("write an include as \"folder/file.h\"")
        else if (rank[top] > rank[folder])
            complain(folder "/ may not include " top "/; the order is: " order)
        else if (folder == "forward" && (top == "source" || top == "tower" || top == "text"))
            complain("the forward pass knows no sources, towers or text")
        else if (top != folder || below == "" || below == part)
            return
        else if (folder == "source")
            complain("a source is reached through its npk_source alone")
        else if (folder == "command" && !index(command_pairs, " " part ">" below " "))
            complain("among commands, only these may include each other:" command_pairs)
    }
    BEGIN {
        for (i = split(order, folders, " "); i > 0; i--)
            rank[folders[i]] = i
    }
    FNR == 1 {
        depth = split(FILENAME, path, "/")
        in_cli = path[1] == "cli"
        folder = path[2]
        part = depth > 3 ? path[3] : ""
        if (!in_cli && !(folder in rank))
            complain(folder "/ has no place in the order: " order)
    }
    /^#[ ]*include "/ {
        split($0, quoted, "\"")
        depth = split(quoted[2], path, "/")
        is_lab = FILENAME ~ /\/(bench|matmul|probe|sample|twin)\.c$/
        if (!in_cli)
            check_library(path[1], depth > 2 ? path[2] : "")
        else if (depth > 1 && path[1] != "npupack" && path[1] != "base" &&
                 !(is_lab && quoted[2] ~ /^command\/lab\//))
            complain("the program uses npupack/ and base/, and the lab commands command/lab/")
    }
    /^#[ ]*include (<(unistd|fcntl|dirent|pthread|sched|sys\/.*|windows|io)\.h>|"base\/windows\/)/ &&
    FILENAME != "src/base/os_posix.c" && part != "windows" {
        complain("the operating system is reached through base/os.h")
    }
    /npk_(flm|oflm|onebit)([^_a-z]|$)/ && folder != "target" {
        complain("ask a target for a field or a hook, and not which one it is")
    }
    /npk_json/ && folder == "forward" {
        complain("the forward pass takes the config from npk_dims and npk_arch")
    }
    /job->options(\.[a-z_0-9]+)? = |npk_options \*[a-z]+ = &job/ && !/const npk_options/ &&
    FILENAME != "src/base/job.c" {
        complain("only job.c sets the options of a job")
    }
    END { exit failed }
' {} +
