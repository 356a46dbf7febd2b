#include <inttypes.h>
#include <stdlib.h>

#include "base/text.h"
#include "command/lab/probe.h"
#include "commands.h"
#include "print.h"

static void render_weight(const npk_json *weight)
{
    int64_t n = npk_json_get_int(weight, "n", 0), k = npk_json_get_int(weight, "k", 0);
    const npk_json *positions = npk_json_get(weight, "positions");
    if (npk_json_get(weight, "core"))
        cli_field("Weight",
                  "n = %" PRId64 ", k = %" PRId64 ", on core %" PRId64 " in column %" PRId64, n, k,
                  npk_json_get_int(weight, "core", 0), npk_json_get_int(weight, "column", 0));
    else if (npk_equal(npk_json_get_string(npk_json_at(positions, 0), "format", ""), "q4_1"))
        cli_field("Weight",
                  "n = %" PRId64 ", k = %" PRId64 "; its zero lies 512 bytes after its scale", n,
                  k);
    else
        cli_field("Weight", "n = %" PRId64 ", k = %" PRId64 "; images need N a multiple of %d", n,
                  k, NPK_IMAGE_ROWS);
    putchar('\n');
    cli_table table = {.align = "lrrrrrr"};
    cli_table_row(&table, "Layout\tTile\tByte\tIn tile\tLane\tBits\tScale at");
    for (size_t i = 0; i < npk_json_length(positions); i++) {
        const npk_json *at = npk_json_at(positions, i);
        int lane = (int)npk_json_get_int(at, "lane", 0);
        int bits = (int)npk_json_get_int(at, "lane_bits", 0);
        cli_table_row(&table, "%s\t%" PRId64 "\t%" PRId64 "\t%" PRId64 "\t%d\t%d-%d\t%" PRId64,
                      npk_json_get_string(at, "format", ""), npk_json_get_int(at, "tile", 0),
                      npk_json_get_int(at, "byte", 0), npk_json_get_int(at, "byte_in_tile", 0),
                      lane, lane * bits, lane * bits + bits - 1,
                      npk_json_get_int(at, "scale_byte", 0));
    }
    cli_table_print(&table);
    putchar('\n');
}

static void render_matrix(const npk_json *matrix, int64_t seed)
{
    const char *pattern = npk_json_get_string(matrix, "pattern", "");
    const char *ref = npk_json_get_string(matrix, "ref", NULL);
    cli_field("Wrote", "%s, %s", npk_json_get_string(matrix, "path", ""),
              npk_json_get_string(matrix, "format", ""));
    if (ref)
        cli_field("Wrote", "%s, mode %" PRId64, ref, npk_json_get_int(matrix, "mode", 0));
    if (npk_equal(pattern, "random"))
        cli_field("Codes", "random, from seed %" PRId64, seed);
    else
        cli_field("Codes", "%+" PRId64 " %s; %s", npk_json_get_int(matrix, "code", 0),
                  npk_equal(pattern, "single") ? "once and 0 elsewhere" : "everywhere",
                  npk_equal(npk_json_get_string(matrix, "format", ""), "q4_1")
                      ? "every scale is 1 and every zero 0"
                      : "every multiplier is 1024");
}

static void render(const npk_json *report)
{
    const npk_json *matrix = npk_json_get(report, "matrix");
    const npk_json *activations = npk_json_get(report, "activations");
    const char *act = npk_json_get_string(activations, "path", "A");
    int64_t k = npk_json_get_int(report, "k", 0);
    if (npk_json_get(report, "weight"))
        render_weight(npk_json_get(report, "weight"));
    if (matrix)
        render_matrix(matrix, npk_json_get_int(report, "seed", 0));
    if (activations)
        cli_field("Wrote", "%s, %s [%" PRId64 "][%" PRId64 "], %s", act,
                  npk_json_get_string(activations, "type", ""),
                  npk_json_get_int(activations, "m", 0), k,
                  npk_json_get_string(activations, "pattern", ""));
    if (matrix)
        cli_step("Next",
                 "npu-pack matmul %s --format %s -K %" PRId64 " -N %" PRId64
                 " --act %s --expect FILE",
                 npk_shell_word(npk_json_get_string(matrix, "path", "")).text,
                 npk_json_get_string(matrix, "format", ""), k, npk_json_get_int(report, "n", 0),
                 npk_shell_word(act).text);
    else
        cli_field("Next", "add -o FILE for a test matrix; --single N,K gives it just one code");
}

static bool read_index(const char **text, char ending, uint32_t *index)
{
    char *end;
    unsigned long long value = strtoull(*text, &end, 10);
    bool valid = **text >= '0' && **text <= '9' && *end == ending && value <= UINT32_MAX;
    *index = (uint32_t)value;
    *text = end + 1;
    return valid;
}

static npk_status choose_pattern(cli *c, npk_probe_request *request)
{
    if (cli_has(c, "single") && (cli_has(c, "uniform") || cli_has(c, "locate")))
        return npk_fail(c->err, NPK_ERR_USAGE, "--single goes with neither --uniform nor --locate");
    request->pattern = cli_has(c, "single")    ? NPK_PROBE_SINGLE
                       : cli_has(c, "uniform") ? NPK_PROBE_UNIFORM
                                               : NPK_PROBE_RANDOM;
    if (cli_has(c, "code") && request->pattern == NPK_PROBE_RANDOM)
        return npk_fail(c->err, NPK_ERR_USAGE, "--code needs --single or --uniform");
    if (!request->output && request->pattern != NPK_PROBE_RANDOM)
        return npk_fail(c->err, NPK_ERR_USAGE, "give -o FILE, to write the matrix to");

    const char *flag = cli_has(c, "single") ? "single" : "locate", *text = cli_value(c, flag);
    request->locate = text != NULL;
    if (text && !(read_index(&text, ',', &request->n) && read_index(&text, 0, &request->k)))
        return npk_fail(c->err, NPK_ERR_USAGE,
                        "--%s is '%s'; expected a row and a column, as 40,300", flag,
                        cli_value(c, flag));
    return NPK_OK;
}

static npk_status run(cli *c)
{
    npk_probe_request request = {
        .output = cli_value(c, "output"),
        .format = cli_value(c, "format"),
        .activations = cli_value(c, "act"),
        .activation_pattern = cli_value(c, "act-pattern"),
    };
    NPK_TRY(choose_pattern(c, &request));
    if (!request.output && !request.activations && !request.locate)
        return npk_fail(c->err, NPK_ERR_USAGE,
                        "nothing to do; give -o FILE, --act A or --locate N,K");
    const char *given;
    NPK_TRY(cli_require(c, "cols", &given));
    if (request.output || request.locate)
        NPK_TRY(cli_require(c, "rows", &given));

    int64_t cols = 0, rows = 0, m = 16, seed = 1, code = 1;
    NPK_TRY(cli_integer(c, "cols", 1, NPK_IMAGE_MAX_COLS, &cols));
    NPK_TRY(cli_integer(c, "rows", 1, NPK_IMAGE_MAX_ROWS, &rows));
    NPK_TRY(cli_integer(c, "batch", 1, INT32_MAX, &m));
    NPK_TRY(cli_integer(c, "seed", 0, INT64_MAX, &seed));
    NPK_TRY(cli_integer(c, "code", -1, 15, &code));
    request.cols = (uint32_t)cols;
    request.rows = (uint32_t)rows;
    request.m = (uint32_t)m;
    request.seed = (uint64_t)seed;
    request.code = (int)code;
    npk_json *report;
    NPK_TRY(npk_probe(&c->job, &request, &report, c->err));
    return cli_report_tree(c, report, render);
}

static const cli_flag flags[] = {
    {"cols", 'K', "K", "weights in a row"},
    {"rows", 'N', "N", "rows of the matrix"},
    {"locate", 0, "n,k", "print the byte and lane of this weight in each layout"},
    {"output", 'o', "FILE", "a matrix to write; an image gets its .ref beside it"},
    {"format", 0, "F=t2|q4_1|" CLI_LAYOUTS,
     "t2, pb16i, t2s1, t2s2 or q4_1 (default: by FILE's extension, or else t2s2)"},
    {"seed", 0, "S", "for random codes, scales and activations (default 1)"},
    {"single", 0, "n,k", "one code at this place, and 0 everywhere else"},
    {"uniform", 0, NULL, "the same code everywhere"},
    {"code", 0, "C", "that code: -1, 0 or 1 (default); 0 to 15 in q4_1"},
    {"act", 0, "A", "activations [M][K] to write: .npy, .i8, .bf16 or .f32"},
    {"batch", 'M', "M", "activation rows (default 16)"},
    {"act-pattern", 0, "P=random|ones|lowest|index",
     "random (default), ones, lowest (all -128) or index"},
    {0},
};

const cli_command cli_probe_command = {
    .name = "probe",
    .usage = "-K K -N N [-o FILE] [--act A] [--locate n,k]",
    .summary = "Write test matrices for a device, or locate a weight",
    .details = "A seed gives the same matrix in every ternary format. With --single or --uniform "
               "every multiplier is 1024; in q4_1 every scale is 1 and every zero 0. Activation "
               "rows 0, 1 and 2 of the pattern 'index' hold 1 plus "
               "the digits of k in base 100, lowest first, so the sums of a single code, divided "
               "by the multiplier, spell out which k the device read.",
    .examples = "npu-pack probe -K 5120 -N 17408 -o w.t2s --act a.i8\n"
                "npu-pack probe -K 2048 -N 2048 -o w.q4_1 --act a.npy\n"
                "npu-pack probe -K 256 -N 1024 -o w --single 40,7 --act a --act-pattern index\n"
                "npu-pack probe -K 5120 -N 17408 --locate 600,300",
    .flags = flags,
    .run = run,
};
