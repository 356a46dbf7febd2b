/* What a command is, and what it is given. */
#ifndef NPK_CLI_H
#define NPK_CLI_H

#include "base/job.h"

enum { CLI_MAX_FLAGS = 32, CLI_MAX_OPERANDS = 2 };

typedef struct {
    const char *name;  /* after "--"; NULL ends a list */
    char letter;       /* after "-", or 0 */
    const char *value; /* what help calls its value; NULL for a switch */
    const char *help;
} cli_flag;

typedef struct cli cli;

typedef struct {
    const char *name;
    const char *usage;    /* what follows the name: "SOURCE -o DIR" */
    const char *summary;  /* one line, at most 64 columns */
    const char *details;  /* a paragraph for help; it is wrapped when printed */
    const char *examples; /* lines, each starting with "npu-pack" */
    const cli_flag *flags;
    int min_operands, max_operands;
    npk_status (*run)(cli *c);
} cli_command;

struct cli {
    const cli_command *command;
    const char *operands[CLI_MAX_OPERANDS];
    struct {
        const cli_flag *flag;
        const char *value;
    } given[CLI_MAX_FLAGS];
    int operand_count, given_count;

    bool json, quiet;
    bool reported; /* stdout has the result, so a failed check needs no error object */
    npk_job job;   /* flags that are named like its options are filled in */
    npk_error *err;
};

/* Flags that several commands share. */
/* clang-format off */
#define CLI_FLAG_TARGET   {"target", 0, "flm|1bit", "the runtime: FastFlowLM or the 1bit engine"}
#define CLI_FLAG_ENCODING {"encoding", 0, "NAME", "one of the family's encodings, as info lists them"}
#define CLI_FLAG_RULES    {"rules", 0, "FILE", "extra rows for marked Ryzen AI packs"}
#define CLI_FLAG_Q2_0     {"q2_0-group", 0, "64|128", "the block size of GGUF type 42, if both fit"}
#define CLI_FLAG_PAD      {"pad", 0, NULL, "pad ternary matrices that are not whole tiles"}
#define CLI_FLAG_CLAMP    {"clamp", 0, NULL, "turn +2 codes into +1, and count them"}
#define CLI_FLAG_ROUND_SCALE {"round-scale", 0, NULL, "round an I2_S scale that fp16 cannot hold"}
/* clang-format on */

extern const cli_flag cli_common_flags[];

/* args.c */
npk_status cli_parse(cli *c, int argc, char **argv);
const char *cli_value(const cli *c, const char *flag); /* NULL if not given; "" for a switch */
bool cli_has(const cli *c, const char *flag);
npk_status cli_require(const cli *c, const char *flag, const char **value);

/* Both leave *value alone if the flag was not given. */
npk_status cli_integer(const cli *c, const char *flag, int64_t min, int64_t max, int64_t *value);
npk_status cli_real(const cli *c, const char *flag, double min, double max, double *value);

/* Whether `typed` is near enough to `word`, and nearer than *best, to suggest it. */
bool cli_is_nearer(const char *typed, const char *word, size_t *best);

/* help.c */
void cli_print_overview(const cli_command *const *commands);
void cli_print_help(const cli_command *command);

/* Takes over `report`. Prints it as JSON, or else through `render` unless --quiet. */
npk_status cli_report(cli *c, npk_json *report, void (*render)(const npk_json *report));

#endif
