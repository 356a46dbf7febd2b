/* What a command is, and what it is given. */
#ifndef NPK_CLI_H
#define NPK_CLI_H
#include <string.h>

#include "base/job.h"
#include "npupack/npupack.h"

enum { CLI_MAX_FLAGS = 32, CLI_MAX_OPERANDS = 2, CLI_MAX_ADAPTERS = 16 };

typedef struct {
    const char *name; /* after "--"; NULL ends a list */
    char letter;      /* after "-", or 0 */
    /* What help calls its value, or NULL for a switch. Completions offer the words of "a|b", and of
     * "NAME=a|b", which help shortens to NAME. */
    const char *value;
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
    const char *adapters[CLI_MAX_ADAPTERS]; /* every --lora */
    int operand_count, given_count, adapter_count;

    bool json, quiet;
    bool reported;       /* stdout has the result, so a failed check needs no error object */
    npk_options options; /* from the flags that are named like them */
    npk_job job; /* gathers the notices; the lab commands, which have no public call, run in it */
    npk_error *err;
    npk_text *kept; /* if set, it takes the report, and the command leaves the terminal alone */
};

/* Flags that several commands share. */
/* clang-format off */
#define CLI_LAYOUTS "t2s2|t2s1|pb16i"
#define CLI_TERNARY_TYPES "ptq1_0|pq2_0|q2_0|q2_0_g128|q1_0|tq1_0|tq2_0|i2_s"
#define CLI_FLAG_TARGET   {"target", 0, "flm|oflm|1bit", "the runtime: FastFlowLM, OpenFlowLM or the 1bit engine"}
#define CLI_FLAG_ENCODING {"encoding", 0, "NAME", "one of the family's encodings, as info lists them"}
#define CLI_FLAG_RULES    {"rules", 0, "FILE", "extra rows for marked Ryzen AI packs"}
#define CLI_FLAG_Q2_0     {"q2_0-group", 0, "64|128", "the block size of GGUF type 42, if both fit"}
#define CLI_FLAG_LORA     {"lora", 0, "ADAPTER", "merge a LoRA adapter into the source; may be repeated"}
#define CLI_FLAG_FLM      {"flm", 0, "DIR", "the folder with the runtime's own model_list.json"}
#define CLI_FLAG_PAD      {"pad", 0, NULL, "pad ternary matrices that are not whole tiles"}
#define CLI_FLAG_CLAMP    {"clamp", 0, NULL, "turn +2 codes into +1, and count them"}
#define CLI_FLAG_ROUND_SCALE {"round-scale", 0, NULL, "round an I2_S scale that fp16 cannot hold"}
/* clang-format on */

extern const cli_flag cli_common_flags[];

/* The length of a flag's `value` without any "=a|b". */
static inline int cli_value_length(const cli_flag *flag)
{
    return (int)strcspn(flag->value, "=");
}

/* args.c */
npk_status cli_parse(cli *c, int argc, char **argv);
const char *cli_value(const cli *c, const char *flag); /* NULL if not given; "" for a switch */
bool cli_has(const cli *c, const char *flag);
npk_status cli_require(const cli *c, const char *flag, const char **value);

/* These leave *value alone if the flag was not given. */
npk_status cli_integer(const cli *c, const char *flag, int64_t min, int64_t max, int64_t *value);
npk_status cli_size(const cli *c, const char *flag, uint64_t *bytes); /* "6G", "512MiB" */
npk_status cli_real(const cli *c, const char *flag, double min, double max, double *value);

/* "--tokens 1,2,3". *ids is NULL if the flag was not given; the caller frees it. */
npk_status cli_token_ids(const cli *c, uint32_t **ids, size_t *count);

/* Whether `typed` is near enough to `word`, and nearer than *best, to suggest it. */
bool cli_is_nearer(const char *typed, const char *word, size_t *best);

/* start.c */
extern const cli_command *const cli_commands[]; /* NULL ends it */
npk_status cli_find_command(cli *c, const char *name);
npk_status cli_start_job(cli *c, npk_progress_fn progress); /* whose `user` is c */

/* help.c */
void cli_print_overview(const cli_command *const *commands);
void cli_print_help(const cli_command *command);

/* report.c */
typedef void (*cli_render_fn)(const npk_json *report);

void cli_keep_notice(void *user, const char *message); /* an npk_notice_fn for a cli */
void cli_flush_notices(cli *c);

/* Ends a command whose call gave `status` and `report`, which may be NULL. Prints the report as it
 * is under --json, or else through `render` unless --quiet, and frees it. */
npk_status cli_report(cli *c, npk_status status, char *report, cli_render_fn render);

/* The same for a lab command's tree. */
npk_status cli_report_tree(cli *c, npk_json *report, cli_render_fn render);

#endif
