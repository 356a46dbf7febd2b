#include <inttypes.h>

#include "command/lab/bench.h"
#include "commands.h"
#include "print.h"

/* The speed of the row `name` that has as many threads as `row`. */
static double ceiling_for(const npk_json *results, const npk_json *row, const char *name)
{
    for (size_t i = 0; i < npk_json_length(results); i++) {
        const npk_json *other = npk_json_at(results, i);
        if (npk_equal(npk_json_get_string(other, "name", ""), name) &&
            npk_json_get_int(other, "threads", 0) == npk_json_get_int(row, "threads", 0))
            return npk_json_get_real(other, "gb_per_s", 1);
    }
    return 1;
}

static void add_row(cli_table *table, const npk_json *report, const npk_json *row)
{
    const npk_json *results = npk_json_get(report, "results");
    const char *name = npk_json_get_string(row, "name", "");
    int64_t m = npk_json_get_int(row, "m", 0);
    double speed = npk_json_get_real(row, "gb_per_s", 0);
    double ms = npk_json_get_real(row, "median_ms", 0);
    double weights = npk_json_get_real(report, "k", 0) * npk_json_get_real(report, "n", 0);

    cli_word rows = {""}, verdict = {""};
    if (m)
        snprintf(rows.text, sizeof rows.text, "%" PRId64, m);
    if (m > 1) {
        snprintf(verdict.text, sizeof verdict.text, "%.0f GMAC/s", weights * (double)m / ms / 1e6);
    } else if (m || npk_equal(name, "convert")) {
        const char *ceiling = m ? "read" : "copy";
        snprintf(verdict.text, sizeof verdict.text, "%.0f%% of %s",
                 100 * speed / ceiling_for(results, row, ceiling), ceiling);
    }
    cli_table_row(table, "%s %s\t%s\t%" PRId64 "\t%.3f\t%.3f\t%.1f\t%s", name,
                  npk_json_get_string(row, "format", ""), rows.text,
                  npk_json_get_int(row, "threads", 0), ms, npk_json_get_real(row, "min_ms", 0),
                  speed, verdict.text);
}

static void render(const npk_json *report)
{
    cli_field("Matrix", "K = %" PRId64 ", N = %" PRId64 ", taken in turn from %s of copies",
              npk_json_get_int(report, "k", 0), npk_json_get_int(report, "n", 0),
              cli_bytes(npk_json_get_int(report, "pool_bytes", 0)).text);
    cli_field("CPU", "%s", npk_json_get_string(report, "cpu", ""));
    putchar('\n');
    cli_table table = {.align = "lrrrrrr"};
    cli_table_row(&table, "\tM\tThreads\tMedian ms\tBest ms\tGB/s\t");
    const npk_json *results = npk_json_get(report, "results");
    for (size_t i = 0; i < npk_json_length(results); i++)
        add_row(&table, report, npk_json_at(results, i));
    cli_table_print(&table);
    putchar('\n');
    cli_line("Every result was checked. Compare rows of one run only; for steadier medians, "
             "raise --seconds.");
}

static npk_status run(cli *c)
{
    int64_t cols = 0, rows = 0, m = 0;
    npk_bench_request request = {.format = cli_value(c, "format")};
    NPK_TRY(cli_integer(c, "cols", 1, NPK_IMAGE_MAX_COLS, &cols));
    NPK_TRY(cli_integer(c, "rows", 1, NPK_IMAGE_MAX_ROWS, &rows));
    NPK_TRY(cli_integer(c, "batch", 1, 4096, &m));
    NPK_TRY(cli_real(c, "seconds", 0.01, 86400, &request.seconds));
    request.cols = (uint32_t)cols;
    request.rows = (uint32_t)rows;
    request.m = (uint32_t)m;
    npk_json *report;
    NPK_TRY(npk_bench(&c->job, &request, &report, c->err));
    return cli_report_tree(c, report, render);
}

static const cli_flag flags[] = {
    {"seconds", 0, "S", "the whole time budget (default 10); every case runs at least once"},
    {"format", 0, "F=t2|q4_1|" CLI_LAYOUTS, "only t2, pb16i, t2s1, t2s2 or q4_1"},
    {"cols", 'K', "K", "weights in a row (default 5120)"},
    {"rows", 'N', "N", "rows of the matrix (default 17408)"},
    {"batch", 'M', "M", "activation rows (default 1, 16 and 128)"},
    {0},
};

const cli_command cli_bench_command = {
    .name = "bench",
    .usage = "[--seconds S]",
    .summary = "Time the kernels beside this machine's ceilings",
    .details =
        "Times the ternary and q4_1 matmuls, from float activations to float results, and the "
        "conversion of t2 to images, on one thread and on all. The cases take turns with a "
        "plain read and a plain copy of memory, and the weights never stay in a cache. "
        "NPK_CPU=scalar or avx2 times a lower instruction set.",
    .examples = "npu-pack bench\n"
                "npu-pack bench --format t2s2 -K 17408 -N 5120 -M 4 --json",
    .flags = flags,
    .run = run,
};
