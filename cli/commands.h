/* Every command, in the order that help lists them. NAME is in commands/NAME.c. */
#ifndef NPK_CLI_COMMANDS_H
#define NPK_CLI_COMMANDS_H

#include "cli.h"

#define CLI_COMMANDS(X)                                                                            \
    X(info)                                                                                        \
    X(import)                                                                                      \
    X(stream)                                                                                      \
    X(verify)                                                                                      \
    X(diff)                                                                                        \
    X(export)                                                                                      \
    X(tower)                                                                                       \
    X(install)                                                                                     \
    X(list)                                                                                        \
    X(chat)                                                                                        \
    X(run)                                                                                         \
    X(eval)                                                                                        \
    X(twin)                                                                                        \
    X(convert)                                                                                     \
    X(matmul)                                                                                      \
    X(probe)                                                                                       \
    X(sample)                                                                                      \
    X(bench)

#define CLI_DECLARE(name) extern const cli_command cli_##name##_command;
CLI_COMMANDS(CLI_DECLARE)

#endif
