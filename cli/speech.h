/* What run and chat print. */
#ifndef NPK_CLI_SPEECH_H
#define NPK_CLI_SPEECH_H

#include "cli.h"

/* clang-format off */
#define CLI_FLAG_FLOAT {"float", 0, NULL, "multiply decoded weights by unquantised activations"}
#define CLI_FLAG_AS    {"as", 0, "flm", "simulate FastFlowLM's RoPE and rounding, as its source has them"}
#define CLI_FLAGS_SAMPLING \
    {"top-k", 0, "N", "sample among the N likeliest tokens; 0 for all"}, \
    {"top-p", 0, "P", "sample among the likeliest tokens that make up this share"}, \
    {"min-p", 0, "P", "leave out tokens below this share of the likeliest one"}, \
    {"seed", 0, "N", "the seed for sampling (default: 0)"}
/* clang-format on */

typedef struct {
    int64_t max_tokens, top_k, seed;
    double temperature, top_p, min_p;
} cli_sampling;

/* Leaves alone what no flag sets. */
npk_status cli_read_sampling(const cli *c, cli_sampling *sampling);

/* An `emit` function. `line_open` is a bool, which says that the last line has no end yet. */
void cli_print_speech(void *line_open, const char *text, size_t size);
void cli_end_line(bool *line_open);

void cli_print_speeds(const npk_json *report);
void cli_print_simulation(const npk_json *report); /* if it was one */

#endif
