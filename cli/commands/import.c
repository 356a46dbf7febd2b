#include <inttypes.h>

#include "base/text.h"
#include "commands.h"
#include "install.h"
#include "print.h"
#include "stream.h"

static const char *text_of(const npk_json *object, const char *key)
{
    return npk_json_get_string(object, key, "-");
}

static cli_word route_of(const npk_json *entry)
{
    cli_word word;
    snprintf(word.text, sizeof word.text, npk_json_get(entry, "quantiser") ? "%s (%s)" : "%s",
             text_of(entry, "route"), text_of(entry, "quantiser"));
    return word;
}

static void print_plan(const npk_json *steps)
{
    cli_table table = {.align = "lllll"};
    cli_table_row(&table, "tensor\tfrom\tto\troute\tstored shape");
    for (size_t i = 0; i < npk_json_length(steps); i++) {
        const npk_json *step = npk_json_at(steps, i);
        const char *name = text_of(step, "name");
        cli_table_row(&table, "%s\t%s\t%s\t%s\t%s",
                      name + (npk_starts_with(name, "model.") ? 6 : 0),
                      text_of(step, "source_type"), text_of(step, "kind"), text_of(step, "route"),
                      cli_shape(npk_json_get(step, "shape")).text);
    }
    cli_table_print(&table);
    printf("\n");
}

static void print_routes(const npk_json *routes, bool ran)
{
    cli_table table = {.align = "lllrrrr"};
    cli_table_row(&table, "from\tto\troute\ttensors\tsize%s", ran ? "\tmean error\tworst" : "");
    for (size_t i = 0; i < npk_json_length(routes); i++) {
        const npk_json *route = npk_json_at(routes, i);
        cli_word errors = {""};
        if (ran)
            snprintf(errors.text, sizeof errors.text, "\t%.2g\t%.2g",
                     npk_json_get_real(route, "mean_error", 0),
                     npk_json_get_real(route, "worst_error", 0));
        cli_table_row(&table, "%s\t%s\t%s\t%" PRId64 "\t%s%s", text_of(route, "source_type"),
                      text_of(route, "kind"), route_of(route).text,
                      npk_json_get_int(route, "tensors", 0),
                      cli_bytes(npk_json_get_int(route, "bytes", 0)).text, errors.text);
    }
    cli_table_print(&table);
}

/* The routes that lose something that can be heard. */
static bool is_lossy(const npk_json *route)
{
    return npk_json_get(route, "quantiser") && npk_matches_any(text_of(route, "kind"), "q4* mxfp4");
}

static bool has_lossy_route(const npk_json *report, const char *source_types)
{
    const npk_json *routes = npk_json_get(report, "routes");
    for (size_t i = 0; i < npk_json_length(routes); i++)
        if (is_lossy(npk_json_at(routes, i)) &&
            npk_matches_any(text_of(npk_json_at(routes, i), "source_type"), source_types))
            return true;
    return false;
}

static void print_cost(const npk_json *report)
{
    const npk_json *calibration = npk_json_get(report, "calibration");
    if (has_lossy_route(
            report, "Q2* Q3* Q4* IQ4* MXFP4* q4* mxfp4 NF4* FP4* *-int2 *-int3 *-int4 *-int4+LoRA"))
        cli_field("Source", "has 4 bits or less, and is quantised a second time; one of 8 or 16 "
                            "bits would answer better");
    if (npk_json_get_int(calibration, "rare_experts", 0))
        cli_field("Experts", "%" PRId64 " saw too few tokens, and got the quick recipe",
                  npk_json_get_int(calibration, "rare_experts", 0));
    if (has_lossy_route(report, "*"))
        cli_field("Quality", "4 bits change the answers a little. 'eval' measures how much%s",
                  npk_equal(text_of(calibration, "quantiser"), "calibrated")
                      ? ""
                      : ", and importing with --calibrate lowers it");
}

static void print_next_steps(const npk_json *report, bool for_flm)
{
    npk_word dir = npk_shell_word(text_of(report, "output"));
    bool needs_images =
        npk_equal(text_of(report, "encoding"), "t2") && !npk_json_get(report, "stream");
    if (needs_images)
        cli_step("Next", "npu-pack stream %s", dir.text);
    npk_text against = {0};
    const npk_json *adapters = npk_json_get(report, "adapters");
    npk_text_printf(&against, "%s", npk_shell_word(text_of(report, "source")).text);
    for (size_t i = 0; i < npk_json_length(adapters); i++)
        npk_text_printf(&against, " --lora %s",
                        npk_shell_word(npk_json_as_string(npk_json_at(adapters, i), "")).text);
    cli_step(needs_images ? "" : "Next", "npu-pack verify %s --against %s", dir.text,
             npk_text_get(&against));
    if (has_lossy_route(report, "*"))
        cli_step("", "npu-pack eval %s --against %s", dir.text, npk_text_get(&against));
    npk_text_free(&against);
    if (npk_json_get(report, "oflm") ||
        (for_flm && npk_json_get_bool(npk_json_get(report, "flm_base"), "matches", false)))
        cli_step("", "npu-pack install %s --as NAME:SIZE", dir.text);
}

static void render(const npk_json *report)
{
    bool ran = !npk_json_get_bool(report, "dry_run", false);
    bool for_flm = npk_equal(text_of(report, "target"), "flm");
    const npk_json *gaps = npk_json_get(report, "incomplete"),
                   *tower = npk_json_get(report, "tower");
    print_routes(npk_json_get(report, "routes"), ran);
    printf("\n");
    cli_field(ran ? "Wrote" : "Would write", "%s: %" PRId64 " tensors, %s",
              npk_json_get_string(report, "output", "a directory"),
              npk_json_get_int(report, "tensors", 0),
              cli_bytes(npk_json_get_int(report, "container_bytes", 0)).text);
    cli_field("Model", "%s%s, as %s for %s", text_of(report, "family"),
              npk_json_get_bool(report, "folded", false) ? ", Hadamard-folded" : "",
              text_of(report, "encoding"), text_of(report, "runtime"));
    if (tower)
        cli_field("Tower", "%s, %s, from %s", text_of(tower, "file_name"),
                  cli_bytes(npk_json_get_int(tower, "bytes", 0)).text, text_of(tower, "source"));
    for (size_t i = 0; i < npk_json_length(gaps); i++)
        cli_field(i ? "" : "Left out", "%s: %s", text_of(npk_json_at(gaps, i), "tensor"),
                  text_of(npk_json_at(gaps, i), "message"));
    if (!npk_equal(text_of(report, "target"), "1bit"))
        cli_render_verdict(report, text_of(report, "target"));
    if (npk_json_get(report, "stream"))
        cli_render_stream(npk_json_get(report, "stream"));
    print_cost(report);
    if (npk_json_get(report, "install"))
        cli_render_installed(npk_json_get(report, "install"));
    else if (ran)
        print_next_steps(report, for_flm);
}

static void render_each_tensor(const npk_json *report)
{
    print_plan(npk_json_get(report, "plan"));
    render(report);
}

static void print_at_once(void *c, const char *message)
{
    cli_keep_notice(c, message);
    cli_flush_notices(c);
}

static npk_status run(cli *c)
{
    const char *dir = cli_value(c, "output");
    c->options.install = cli_value(c, "install");
    c->options.install_base = cli_value(c, "base");
    if (c->options.install_base && !c->options.install)
        return npk_fail(c->err, NPK_ERR_USAGE, "--base needs --install");
    if (!c->options.dry_run && !c->options.install)
        NPK_TRY(cli_require(c, "output", &dir));
    int64_t tokens = 0;
    NPK_TRY(cli_integer(c, "calibration-tokens", 1, INT32_MAX, &tokens));
    NPK_TRY(cli_size(c, "memory", &c->options.memory));
    c->options.calibration_tokens = (uint32_t)tokens;
    c->options.calibrate = cli_has(c, "calibrate");
    c->options.calibration_text = cli_value(c, "text");
    c->options.imatrix = cli_value(c, "imatrix");
    if (c->options.calibrate && !c->json)
        c->options.notice = print_at_once;
    char *report;
    npk_status status = npk_import(c->operands[0], dir, &c->options, &report, c->err);
    return cli_report(c, status, report,
                      c->options.dry_run && cli_has(c, "tensors") ? render_each_tensor : render);
}

static const cli_flag flags[] = {
    {"output", 'o', "DIR", "the model directory to write"},
    CLI_FLAG_LORA,
    {"tower", 0, "SOURCE",
     "convert the vision tower of this mmproj or folder (default: the source's)"},
    {"install", 0, "TAG", "register it with the target too; -o may then be left out"},
    {"base", 0, "TAG", "for --install: the model that it was tuned from"},
    CLI_FLAG_FLM,
    {"target", 0, "flm|oflm|1bit",
     "FastFlowLM, OpenFlowLM or the 1bit engine (default: the first that has the family, but 1bit "
     "for ternary models and Ryzen AI packs)"},
    CLI_FLAG_ENCODING,
    {"like", 0, "DIR", "take kernel keys, encoding and kernel links from an installed model"},
    {"stream", 0, "LAYOUT=" CLI_LAYOUTS, "add a ternary model's images: t2s2, t2s1 or pb16i"},
    {"weight-layout", 0, "b8", "have the 1bit engine use its b8 kernels; no weight changes"},
    {"dry-run", 'n', NULL, "print a summary of the plan, and write nothing"},
    {"tensors", 0, NULL, "in a dry run, list every tensor"},
    CLI_FLAG_PAD,
    CLI_FLAG_CLAMP,
    CLI_FLAG_ROUND_SCALE,
    {"allow-incomplete", 0, NULL, "leave refused tensors out, and record them in the manifest"},
    {"calibrate", 0, NULL, "choose the best codes that we can; takes minutes to hours"},
    {"text", 0, "FILE",
     "calibrate on this text, or JSON Lines of messages (default: the model's own)"},
    {"memory", 0, "SIZE", "the most that calibrating may take (default: 6G)"},
    {"calibration-tokens", 0, "N", "the most tokens to calibrate on (default: 32768)"},
    {"imatrix", 0, "FILE", "weigh the columns by one of llama.cpp's importance files"},
    {"quantiser", 0, "NAME=quick|search|minmax",
     "quick (default); search, which runs no model; or minmax"},
    CLI_FLAG_Q2_0,
    CLI_FLAG_RULES,
    {0},
};

const cli_command cli_import_command = {
    .name = "import",
    .usage = "SOURCE -o DIR",
    .summary = "Write a complete model directory",
    .details = "SOURCE is a GGUF, a Hugging Face folder, a Ryzen AI pack, a Q4NX directory, or a "
               "name such as hf://ORG/NAME or ollama://NAME. Codes "
               "are kept wherever the target can hold them. What has to be requantised is listed "
               "with its relative RMS error.",
    .examples = "npu-pack import Qwen3-4B-Q4_K_M.gguf -o qwen3\n"
                "npu-pack import hf://Qwen/Qwen3-4B --lora ./my-adapter --install my-tune\n"
                "npu-pack import my-finetune/ --dry-run\n"
                "npu-pack import my-finetune/ -o best --calibrate --text train.jsonl\n"
                "npu-pack import Ternary-Bonsai-2-27B-PTQ1_0.gguf -o bonsai --stream t2s2",
    .flags = flags,
    .min_operands = 1,
    .max_operands = 1,
    .run = run,
};
