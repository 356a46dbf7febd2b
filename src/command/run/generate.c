#include "command/run/generate.h"

#include <math.h>
#include <string.h>

#include "base/checked.h"
#include "base/output.h"
#include "base/random.h"
#include "forward/net.h"
#include "kernel/ops.h"
#include "source/open.h"
#include "text/passage.h"

typedef struct {
    npk_job *job;
    const npk_generate_request *request;
    npk_model *model;
    npk_encoder encoder;
    npk_arena arena;
    npk_net *net;
    npk_output logits_file;
    float *logits;

    npk_tokens tokens; /* the prompt, and then what was made */
    size_t prompt_count, limit;
    npk_text text, pending; /* emitted so far, and bytes that are not yet a character */
    const char *end;
    size_t steps;
    double prompt_seconds, decode_seconds;
} generator;

static npk_status read_prompt(generator *g, npk_error *err)
{
    const npk_generate_request *request = g->request;
    const npk_passage *prompt = &(npk_passage){"the prompt", request->text, request->text_size,
                                               request->tokens, request->token_count};
    NPK_TRY(npk_encoder_open(&g->encoder, g->job, g->model, prompt, &g->arena, err));
    if (g->encoder.lead >= 0)
        NPK_TRY(npk_tokens_push(&g->tokens, (uint32_t)g->encoder.lead, err));
    NPK_TRY(npk_encode_passage(&g->encoder, prompt, &g->tokens, err));
    /* The text may spell the lead out itself. */
    if (g->tokens.count > 1 && g->tokens.ids[1] == g->encoder.lead)
        memmove(g->tokens.ids, g->tokens.ids + 1, --g->tokens.count * sizeof *g->tokens.ids);

    uint32_t context = npk_net_context(g->model);
    g->prompt_count = g->tokens.count;
    g->limit = NPK_MIN(g->prompt_count + g->request->max_tokens, context);
    if (!g->prompt_count)
        return npk_fail(err, NPK_ERR_USAGE, "the prompt is empty; give at least one token");
    if (g->prompt_count > context)
        return npk_refuse(err,
                          "the prompt has %zu tokens, but the context of %s holds %u; shorten it",
                          g->prompt_count, g->model->path, context);
    return NPK_OK;
}

/* The logits of the batch just fed, which starts at token `first`. */
static npk_status save_logits(generator *g, size_t first, uint32_t count, npk_error *err)
{
    size_t row_bytes = g->model->dims.vocab * sizeof(float);
    for (uint32_t at = 0; at < count; at += NPK_LOGIT_ROWS) {
        uint32_t rows = NPK_MIN(count - at, NPK_LOGIT_ROWS);
        NPK_TRY(npk_net_logits(g->net, at, rows, g->logits, err));
        NPK_TRY(npk_file_write(g->logits_file.file, (first + at) * row_bytes, g->logits,
                               rows * row_bytes, err));
    }
    return NPK_OK;
}

/* Leaves the last position's logits. */
static npk_status feed_prompt(generator *g, npk_error *err)
{
    npk_job_begin(g->job, "prompt", npk_net_progress(g->model, g->prompt_count));
    uint32_t count = 0;
    for (size_t at = 0; at < g->prompt_count; at += count) {
        count = (uint32_t)NPK_MIN(g->prompt_count - at, NPK_NET_BATCH);
        double start = npk_os_seconds();
        NPK_TRY(npk_net_feed(g->net, g->tokens.ids + at, count, err));
        g->prompt_seconds += npk_os_seconds() - start;
        if (g->logits_file.file)
            NPK_TRY(save_logits(g, at, count, err));
    }
    double start = npk_os_seconds();
    NPK_TRY(npk_net_logits(g->net, count - 1, 1, g->logits, err));
    g->prompt_seconds += npk_os_seconds() - start;
    return g->logits_file.file ? npk_output_commit_file(&g->logits_file, err) : NPK_OK;
}

/* Uses up the logits. */
static uint32_t choose_token(generator *g)
{
    uint32_t vocab = g->model->dims.vocab, best = npk_largest(g->logits, vocab);
    if (g->request->temperature < 1e-6)
        return best;
    npk_ops_for(g->job->cpu)->exponentials(g->logits, (float)(1 / g->request->temperature), vocab);
    double total = 0;
    for (uint32_t id = 0; id < vocab; id++)
        total += g->logits[id];
    double left = total * ldexp((double)(npk_draw(g->request->seed, 0, g->steps) >> 11), -53);
    for (uint32_t id = 0; id < vocab; id++) {
        left -= g->logits[id];
        if (left < 0)
            return id;
    }
    return best;
}

/* Whether more bytes could make a character of these. */
static bool is_unfinished(const char *bytes, size_t size)
{
    uint8_t lead = (uint8_t)bytes[0];
    for (size_t i = 1; i < size; i++)
        if ((bytes[i] & 0xC0) != 0x80)
            return false;
    return lead >= 0xC2 && size < (lead >= 0xF0 ? 4u : lead >= 0xE0 ? 3u : 2u);
}

/* Moves whole characters from `pending` to the text; a byte that can start none becomes U+FFFD. */
static npk_status emit_pending(generator *g, bool last, npk_error *err)
{
    size_t before = g->text.length, at = 0;
    NPK_TRY(npk_text_check(&g->pending, err));
    while (at < g->pending.length) {
        const char *bytes = g->pending.data + at;
        size_t size = npk_utf8_length(bytes, g->pending.length - at);
        if (!size && !last && is_unfinished(bytes, g->pending.length - at))
            break;
        npk_text_add(&g->text, size ? bytes : "\xEF\xBF\xBD", size ? size : 3);
        at += size + !size;
    }
    g->pending.length -= at;
    if (at)
        memmove(g->pending.data, g->pending.data + at, g->pending.length + 1);
    NPK_TRY(npk_text_check(&g->text, err));
    if (g->request->emit && g->text.length > before)
        g->request->emit(g->request->emit_user, g->text.data + before, g->text.length - before);
    return NPK_OK;
}

static npk_status decode(generator *g, npk_error *err)
{
    npk_job_begin(g->job, "decode", 0); /* the text shows the progress */
    g->end = g->limit < g->prompt_count + g->request->max_tokens ? "context" : "length";
    while (g->tokens.count < g->limit) {
        double start = npk_os_seconds();
        if (g->tokens.count > g->prompt_count) {
            NPK_TRY(npk_net_feed(g->net, &g->tokens.ids[g->tokens.count - 1], 1, err));
            NPK_TRY(npk_net_logits(g->net, 0, 1, g->logits, err));
            g->steps++;
        }
        uint32_t id = choose_token(g);
        g->decode_seconds += g->steps ? npk_os_seconds() - start : 0;
        if (!g->request->ignore_stops && npk_language_stops_at(&g->encoder.language, id)) {
            g->end = "stop";
            break;
        }
        if (g->encoder.tokenizer)
            npk_tokenizer_decode(g->encoder.tokenizer, id, &g->pending);
        else
            npk_text_printf(&g->pending, g->steps ? ",%u" : "%u", id);
        NPK_TRY(npk_tokens_push(&g->tokens, id, err));
        NPK_TRY(emit_pending(g, false, err));
    }
    return emit_pending(g, true, err);
}

static npk_json *id_array(const uint32_t *ids, size_t count)
{
    npk_json *array = npk_json_array();
    for (size_t i = 0; i < count; i++)
        npk_json_push(array, npk_json_int(ids[i]));
    return array;
}

static void put_rate(npk_json *report, const char *key, size_t tokens, double seconds)
{
    if (tokens && seconds > 0)
        npk_json_put(report, key, npk_json_real((double)tokens / seconds, 4));
    else
        npk_json_put_null(report, key);
}

/* The report's strings end at a NUL, which a model may well say. */
static npk_json *text_without_nuls(npk_text *text)
{
    for (size_t i = 0; i < text->length; i++)
        if (!text->data[i])
            text->data[i] = ' ';
    return npk_json_string(npk_text_get(text));
}

static npk_json *describe(generator *g)
{
    npk_json *report = npk_json_object();
    npk_json_put_string(report, "model", g->model->path);
    npk_json_put(report, "text", text_without_nuls(&g->text));
    npk_json_put(report, "prompt_ids", id_array(g->tokens.ids, g->prompt_count));
    npk_json_put(report, "ids",
                 id_array(g->tokens.ids + g->prompt_count, g->tokens.count - g->prompt_count));
    npk_json_put_string(report, "end", g->end);
    npk_json_put_string(report, "weights", npk_net_weights(g->net));
    put_rate(report, "prompt_tokens_per_s", g->prompt_count, g->prompt_seconds);
    put_rate(report, "decode_tokens_per_s", g->steps, g->decode_seconds);
    npk_json_put_int(report, "threads", g->job->options.threads);
    npk_json_put_string(report, "cpu", npk_cpu_name(g->job->cpu));
    return report;
}

/* Not even `force` lets the logits replace a file of the model that is being read. */
static npk_status check_logits_path(const npk_model *model, const char *path, npk_error *err)
{
    static const char *const endings[] = {".q4nx",  ".json", ".jinja",       ".had1", ".t2s",
                                          ".pb16i", ".ref",  ".safetensors", ".gguf", ".onnx"};
    if (npk_os_kind(path) != NPK_REGULAR)
        return NPK_OK;
    npk_path output, input;
    NPK_TRY(npk_os_resolve(&output, path, err));
    NPK_TRY(npk_os_resolve(&input, model->dir ? model->dir : model->path, err));
    bool in_use = npk_equal(input.text, output.text);
    for (size_t i = 0; i < NPK_COUNT(endings); i++)
        in_use |= npk_path_contains(input.text, output.text) && npk_ends_with(path, endings[i]);
    if (in_use)
        return npk_fail(err, NPK_ERR_USAGE, "%s is part of the model; give --logits another path",
                        path);
    return NPK_OK;
}

static npk_status generate(generator *g, npk_error *err)
{
    const npk_generate_request *request = g->request;
    if (!request->path || !request->text == !request->tokens)
        return npk_fail(err, NPK_ERR_USAGE, "a prompt needs `path`, and either `text` or `tokens`");
    if (!(request->temperature >= 0))
        return npk_fail(err, NPK_ERR_USAGE, "the temperature is %g; expected 0 or more",
                        request->temperature);
    NPK_TRY(npk_source_open(g->job, request->path, npk_open_options_of(g->job), &g->model, err));
    NPK_TRY(npk_net_check(g->model, err));
    if (request->logits_path)
        NPK_TRY(check_logits_path(g->model, request->logits_path, err));
    NPK_TRY(read_prompt(g, err));
    NPK_TRY(npk_net_open(g->job, g->model, (uint32_t)g->limit, request->in_float, &g->arena,
                         &g->net, err));
    size_t row_bytes = g->model->dims.vocab * sizeof(float);
    g->logits = npk_arena_alloc(&g->arena, request->logits_path ? NPK_LOGIT_ROWS : 1, row_bytes);
    if (!g->logits)
        return npk_no_memory(err);
    if (request->logits_path)
        NPK_TRY(npk_output_begin_file(&g->logits_file, request->logits_path, g->job->options.force,
                                      g->prompt_count * row_bytes, err));
    NPK_TRY(feed_prompt(g, err));
    return decode(g, err);
}

npk_status npk_generate_text(npk_job *job, const npk_generate_request *request, npk_json **report,
                             npk_error *err)
{
    generator g = {.job = job, .request = request};
    npk_status status = generate(&g, err);
    *report = status == NPK_OK ? describe(&g) : NULL;
    npk_output_release(&g.logits_file);
    npk_text_free(&g.text);
    npk_text_free(&g.pending);
    npk_tokens_free(&g.tokens);
    npk_arena_free(&g.arena);

    npk_model_free(g.model);
    return status;
}
