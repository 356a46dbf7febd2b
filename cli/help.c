/* The help texts, made from the command tables. */
#include <stdio.h>
#include <string.h>

#include "cli.h"
#include "print.h"

enum { FLAG_COLUMN = 26 };

void cli_print_overview(const cli_command *const *commands)
{
    printf("npu-pack turns language models into the files that AMD's XDNA NPUs run, and\n"
           "checks them without an NPU.\n\n"
           "Usage: npu-pack COMMAND [ARGUMENTS]\n\nCommands:\n");
    for (; *commands; commands++)
        printf("  %-9s %s\n", (*commands)->name, (*commands)->summary);
    printf("\nTo try it:\n"
           "  npu-pack sample -o sample.gguf\n"
           "  npu-pack import sample.gguf -o sample --stream t2s2\n"
           "  npu-pack verify sample --against sample.gguf\n\n"
           "'npu-pack COMMAND -h' explains one command; --version prints the version.\n");
}

static void print_flags(const cli_flag *flag)
{
    for (; flag && flag->name; flag++) {
        int width = printf("  ");
        if (flag->letter)
            width += printf("-%c%s", flag->letter, flag->name[1] ? ", " : "");
        if (flag->name[1])
            width += printf("--%s", flag->name);
        if (flag->value)
            width += printf(" %.*s", cli_value_length(flag), flag->value);
        if (width >= FLAG_COLUMN - 1) {
            printf("\n");
            width = 0;
        }
        printf("%*s", FLAG_COLUMN - width, "");
        cli_wrap(stdout, flag->help, FLAG_COLUMN, FLAG_COLUMN);
    }
}

void cli_print_help(const cli_command *command)
{
    cli_wrap(stdout, command->usage, printf("Usage: npu-pack %s ", command->name), 16);
    printf("\n");
    cli_wrap(stdout, command->details, 0, 0);
    printf("\nFlags:\n");
    print_flags(command->flags);
    print_flags(cli_common_flags);
    printf("\nExamples:\n");
    for (const char *line = command->examples; *line;) {
        int length = (int)strcspn(line, "\n");
        printf("  %.*s\n", length, line);
        line += length + (line[length] == '\n');
    }
}
