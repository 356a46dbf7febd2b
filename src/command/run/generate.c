#include "command/run/generate.h"

#include <math.h>
#include <string.h>

#include "base/checked.h"
#include "base/output.h"
#include "base/random.h"
#include "forward/net.h"
#include "kernel/ops.h"

typedef struct {
    npk_job *job;
    const npk_generation *request;
    npk_model *model;
    npk_language language;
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
} run;

static npk_status read_prompt(run *r, npk_error *err)
{
    const npk_passage *prompt = &r->request->prompt;
    NPK_TRY(npk_language_open(&r->language, r->job, r->model, prompt, err));
    if (prompt->text && r->language.bos >= 0)
        NPK_TRY(npk_tokens_push(&r->tokens, (uint32_t)r->language.bos, err));
    NPK_TRY(npk_language_encode(&r->language, prompt, &r->tokens, err));
    if (prompt->text && r->tokens.count > 1 && r->tokens.ids[1] == r->language.bos)
        memmove(r->tokens.ids, r->tokens.ids + 1, --r->tokens.count * sizeof *r->tokens.ids);

    uint32_t context = npk_net_context(r->model);
    r->prompt_count = r->tokens.count;
    r->limit = NPK_MIN(r->prompt_count + r->request->most_tokens, context);
    if (!r->prompt_count)
        return npk_fail(err, NPK_ERR_USAGE, "the prompt is empty; give at least one token");
    if (r->prompt_count > context)
        return npk_refuse(err,
                          "the prompt has %zu tokens, but the context of %s holds %u; shorten it",
                          r->prompt_count, r->model->path, context);
    return NPK_OK;
}

/* The logits of the batch just fed, which starts at token `first`. */
static npk_status save_logits(run *r, size_t first, uint32_t count, npk_error *err)
{
    size_t row_bytes = r->model->dims.vocab * sizeof(float);
    for (uint32_t at = 0; at < count; at += NPK_LOGIT_ROWS) {
        uint32_t rows = NPK_MIN(count - at, NPK_LOGIT_ROWS);
        NPK_TRY(npk_net_logits(r->net, at, rows, r->logits, err));
        NPK_TRY(npk_file_write(r->logits_file.file, (first + at) * row_bytes, r->logits,
                               rows * row_bytes, err));
    }
    return NPK_OK;
}

/* Leaves the last position's logits. */
static npk_status feed_prompt(run *r, npk_error *err)
{
    npk_job_begin(r->job, "prompt", npk_net_progress(r->model, r->prompt_count));
    uint32_t count = 0;
    for (size_t at = 0; at < r->prompt_count; at += count) {
        count = (uint32_t)NPK_MIN(r->prompt_count - at, NPK_NET_BATCH);
        double start = npk_os_seconds();
        NPK_TRY(npk_net_feed(r->net, r->tokens.ids + at, count, err));
        r->prompt_seconds += npk_os_seconds() - start;
        if (r->logits_file.file)
            NPK_TRY(save_logits(r, at, count, err));
    }
    double start = npk_os_seconds();
    NPK_TRY(npk_net_logits(r->net, count - 1, 1, r->logits, err));
    r->prompt_seconds += npk_os_seconds() - start;
    return r->logits_file.file ? npk_output_commit_file(&r->logits_file, err) : NPK_OK;
}

/* Uses up the logits. */
static uint32_t choose_token(run *r)
{
    uint32_t vocab = r->model->dims.vocab, best = npk_largest(r->logits, vocab);
    if (r->request->temperature < 1e-6)
        return best;
    npk_ops_for(r->job->cpu)->exponentials(r->logits, (float)(1 / r->request->temperature), vocab);
    double total = 0;
    for (uint32_t id = 0; id < vocab; id++)
        total += r->logits[id];
    double left = total * ldexp((double)(npk_draw(r->request->seed, 0, r->steps) >> 11), -53);
    for (uint32_t id = 0; id < vocab; id++) {
        left -= r->logits[id];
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
static npk_status emit_pending(run *r, bool last, npk_error *err)
{
    size_t before = r->text.length, at = 0;
    NPK_TRY(npk_text_check(&r->pending, err));
    while (at < r->pending.length) {
        const char *bytes = r->pending.data + at;
        size_t size = npk_utf8_length(bytes, r->pending.length - at);
        if (!size && !last && is_unfinished(bytes, r->pending.length - at))
            break;
        npk_text_add(&r->text, size ? bytes : "\xEF\xBF\xBD", size ? size : 3);
        at += size + !size;
    }
    r->pending.length -= at;
    if (at)
        memmove(r->pending.data, r->pending.data + at, r->pending.length + 1);
    NPK_TRY(npk_text_check(&r->text, err));
    if (r->request->emit && r->text.length > before)
        r->request->emit(r->request->user, r->text.data + before, r->text.length - before);
    return NPK_OK;
}

static npk_status decode(run *r, npk_error *err)
{
    npk_job_begin(r->job, "decode", 0); /* the text shows the progress */
    r->end = r->limit < r->prompt_count + r->request->most_tokens ? "context" : "length";
    while (r->tokens.count < r->limit) {
        double start = npk_os_seconds();
        if (r->tokens.count > r->prompt_count) {
            NPK_TRY(npk_net_feed(r->net, &r->tokens.ids[r->tokens.count - 1], 1, err));
            NPK_TRY(npk_net_logits(r->net, 0, 1, r->logits, err));
            r->steps++;
        }
        uint32_t id = choose_token(r);
        r->decode_seconds += r->steps ? npk_os_seconds() - start : 0;
        if (!r->request->ignore_stops && npk_language_stops_at(&r->language, id)) {
            r->end = "stop";
            break;
        }
        if (r->language.tokenizer)
            npk_tokenizer_decode(r->language.tokenizer, id, &r->pending);
        else
            npk_text_printf(&r->pending, r->steps ? ",%u" : "%u", id);
        NPK_TRY(npk_tokens_push(&r->tokens, id, err));
        NPK_TRY(emit_pending(r, false, err));
    }
    return emit_pending(r, true, err);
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

static npk_json *describe(run *r)
{
    npk_json *report = npk_json_object();
    npk_json_put_string(report, "model", r->model->path);
    npk_json_put(report, "text", text_without_nuls(&r->text));
    npk_json_put(report, "prompt_ids", id_array(r->tokens.ids, r->prompt_count));
    npk_json_put(report, "ids",
                 id_array(r->tokens.ids + r->prompt_count, r->tokens.count - r->prompt_count));
    npk_json_put_string(report, "end", r->end);
    npk_json_put_string(report, "weights", npk_net_weights(r->net));
    put_rate(report, "prompt_tokens_per_s", r->prompt_count, r->prompt_seconds);
    put_rate(report, "decode_tokens_per_s", r->steps, r->decode_seconds);
    npk_json_put_int(report, "threads", r->job->options.threads);
    npk_json_put_string(report, "cpu", npk_cpu_name(r->job->cpu));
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

static npk_status generate(run *r, const char *path, npk_error *err)
{
    const npk_generation *request = r->request;
    NPK_TRY(npk_model_open(r->job, path, &r->model, err));
    NPK_TRY(npk_net_check(r->model, err));
    if (request->logits_path)
        NPK_TRY(check_logits_path(r->model, request->logits_path, err));
    NPK_TRY(read_prompt(r, err));
    NPK_TRY(npk_net_open(r->job, r->model, (uint32_t)r->limit, request->in_float, &r->arena,
                         &r->net, err));
    size_t row_bytes = r->model->dims.vocab * sizeof(float);
    r->logits = npk_arena_alloc(&r->arena, request->logits_path ? NPK_LOGIT_ROWS : 1, row_bytes);
    if (!r->logits)
        return npk_no_memory(err);
    if (request->logits_path)
        NPK_TRY(npk_output_begin_file(&r->logits_file, request->logits_path, r->job->options.force,
                                      r->prompt_count * row_bytes, err));
    NPK_TRY(feed_prompt(r, err));
    return decode(r, err);
}

npk_status npk_generate(npk_job *job, const char *path, const npk_generation *request,
                        npk_json **report, npk_error *err)
{
    run r = {.job = job, .request = request};
    npk_status status = generate(&r, path, err);
    *report = status == NPK_OK ? describe(&r) : NULL;
    npk_output_release(&r.logits_file);
    npk_text_free(&r.text);
    npk_text_free(&r.pending);
    npk_tokens_free(&r.tokens);
    npk_arena_free(&r.arena);
    npk_language_close(&r.language);
    npk_model_close(r.model);
    return status;
}
