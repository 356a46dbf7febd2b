#include "command/run/speaker.h"

#include <string.h>

#include "base/checked.h"
#include "source/open.h"

npk_status npk_speaker_open(npk_speaker *s, const char *path, bool in_float, const char *as,
                            const npk_passage *prompt, npk_error *err)
{
    NPK_TRY(npk_source_open(s->job, path, npk_with_adapters(npk_open_options_of(s->job), s->job),
                            &s->model, err));
    NPK_TRY(npk_net_check(s->model, err));
    NPK_TRY(npk_arithmetic_choose(s->model, in_float, as, &s->arithmetic, err));
    return npk_encoder_open(&s->encoder, s->job, s->model, prompt, &s->arena, err);
}

void npk_speaker_close(npk_speaker *s)
{
    npk_text_free(&s->text);
    npk_text_free(&s->pending);
    npk_tokens_free(&s->tokens);
    npk_arena_free(&s->arena);
    npk_model_free(s->model);
}

/* The logits of the batch just fed, which starts at token `first`. */
static npk_status save_logits(npk_speaker *s, size_t first, uint32_t count, npk_error *err)
{
    size_t row_bytes = s->model->dims.vocab * sizeof(float);
    for (uint32_t at = 0; at < count; at += NPK_LOGIT_ROWS) {
        uint32_t rows = NPK_MIN(count - at, NPK_LOGIT_ROWS);
        NPK_TRY(npk_net_logits(s->net, at, rows, s->logits, err));
        NPK_TRY(npk_file_write(s->logits_file, s->logits_at + (first + at) * row_bytes, s->logits,
                               rows * row_bytes, err));
    }
    return NPK_OK;
}

/* Feeds the tokens from `known` on, or from further back if the net must, and leaves the logits of
 * the last. */
static npk_status feed(npk_speaker *s, size_t known, npk_error *err)
{
    bool is_prompt = s->tokens.count == s->prompt_count;
    size_t first = npk_net_resume(s->net, known, s->tokens.count);
    uint32_t count = 0;
    if (is_prompt) {
        s->cached = first;
        npk_job_begin(s->job, "prompt", (s->tokens.count - first) * sizeof *s->tokens.ids);
    }
    for (size_t at = first; at < s->tokens.count; at += count) {
        count = (uint32_t)NPK_MIN(s->tokens.count - at, NPK_NET_BATCH);
        NPK_TRY(npk_net_feed(s->net, s->tokens.ids + at, count, err));
        if (is_prompt && s->logits_file)
            NPK_TRY(save_logits(s, at, count, err));
        NPK_TRY(npk_job_advance(s->job, is_prompt ? count * sizeof *s->tokens.ids : 0, 0, err));
    }
    return npk_net_logits(s->net, count - 1, 1, s->logits, err);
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
static npk_status emit_pending(npk_speaker *s, bool last, npk_error *err)
{
    size_t before = s->text.length, at = 0;
    NPK_TRY(npk_text_check(&s->pending, err));
    while (at < s->pending.length) {
        const char *bytes = s->pending.data + at;
        size_t size = npk_utf8_length(bytes, s->pending.length - at);
        if (!size && !last && is_unfinished(bytes, s->pending.length - at))
            break;
        npk_text_add(&s->text, size ? bytes : "\xEF\xBF\xBD", size ? size : 3);
        at += size + !size;
    }
    s->pending.length -= at;
    if (at)
        memmove(s->pending.data, s->pending.data + at, s->pending.length + 1);
    NPK_TRY(npk_text_check(&s->text, err));
    if (s->emit && s->text.length > before)
        s->emit(s->emit_user, s->text.data + before, s->text.length - before);
    return NPK_OK;
}

static npk_status decode(npk_speaker *s, npk_error *err)
{
    uint32_t vocab = s->model->dims.vocab;
    size_t limit = NPK_MIN(s->prompt_count + s->max_tokens, s->positions);
    npk_job_begin(s->job, "decode", 0); /* the text shows the progress */
    s->end = limit < s->prompt_count + s->max_tokens ? "context" : "length";
    while (s->tokens.count < limit) {
        double start = npk_os_seconds();
        if (s->tokens.count > s->prompt_count) {
            NPK_TRY(feed(s, s->tokens.count - 1, err));
            s->steps++;
        }
        uint32_t id = npk_sample_token(npk_ops_for(s->job->cpu), &s->sampling, s->draws++,
                                       s->logits, s->logits + vocab, vocab);
        s->decode_seconds += s->steps ? npk_os_seconds() - start : 0;
        if (!s->ignore_stops && npk_language_stops_at(&s->encoder.language, id)) {
            s->end = "stop";
            break;
        }
        if (s->encoder.tokenizer)
            npk_tokenizer_decode(s->encoder.tokenizer, id, &s->pending);
        else
            npk_text_printf(&s->pending, s->steps ? ",%u" : "%u", id);
        NPK_TRY(npk_tokens_push(&s->tokens, id, err));
        NPK_TRY(emit_pending(s, false, err));
    }
    return emit_pending(s, true, err);
}

static npk_status open_net(npk_speaker *s, size_t wanted, npk_error *err)
{
    s->positions = (uint32_t)NPK_MIN(wanted, npk_net_context(s->model));
    NPK_TRY(npk_net_open(s->job, s->model, (npk_net_room){.positions = s->positions}, s->arithmetic,
                         &s->arena, &s->net, err));
    s->logits = npk_arena_alloc(&s->arena, s->logits_file ? NPK_LOGIT_ROWS : 2,
                                s->model->dims.vocab * sizeof(float));
    return s->logits ? NPK_OK : npk_no_memory(err);
}

npk_status npk_speaker_answer(npk_speaker *s, const npk_tokens *prompt, size_t room, npk_error *err)
{
    uint32_t context = s->net ? s->positions : npk_net_context(s->model);
    if (!(s->sampling.temperature >= 0))
        return npk_fail(err, NPK_ERR_USAGE, "the temperature is %g; expected 0 or more",
                        s->sampling.temperature);
    if (!prompt->count)
        return npk_fail(err, NPK_ERR_USAGE, "the prompt is empty; give at least one token");
    if (prompt->count > context)
        return npk_refuse(err,
                          "the prompt has %zu tokens, but the context of %s holds %u; shorten it",
                          prompt->count, s->model->path, context);
    if (!s->net)
        NPK_TRY(open_net(s, NPK_MAX(prompt->count + s->max_tokens, room), err));

    size_t known = 0;
    while (known < NPK_MIN(s->tokens.count, prompt->count - 1) &&
           s->tokens.ids[known] == prompt->ids[known])
        known++;
    s->tokens.count = known;
    for (size_t i = known; i < prompt->count; i++)
        NPK_TRY(npk_tokens_push(&s->tokens, prompt->ids[i], err));
    s->prompt_count = prompt->count;
    s->steps = 0;
    s->decode_seconds = 0;
    npk_text_free(&s->text);

    double start = npk_os_seconds();
    NPK_TRY(feed(s, known, err));
    s->prompt_seconds = npk_os_seconds() - start;
    return decode(s, err);
}

static npk_json *id_array(const uint32_t *ids, size_t from, size_t to)
{
    npk_json *array = npk_json_array();
    for (size_t i = from; i < to; i++)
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

npk_json *npk_speaker_report(npk_speaker *s)
{
    npk_json *report = npk_json_object();
    npk_json_put_string(report, "model", s->model->path);
    npk_json_put(report, "text", text_without_nuls(&s->text));
    npk_json_put(report, "prompt_ids", id_array(s->tokens.ids, 0, s->prompt_count));
    npk_json_put(report, "ids", id_array(s->tokens.ids, s->prompt_count, s->tokens.count));
    npk_json_put_optional(report, "end", s->end);
    npk_json_put_optional(report, "weights", s->net ? npk_net_weights(s->net) : NULL);
    npk_json_put_optional(report, "as", s->arithmetic == NPK_AS_FLM ? "flm" : NULL);
    put_rate(report, "prompt_tokens_per_s", s->prompt_count - s->cached, s->prompt_seconds);
    put_rate(report, "decode_tokens_per_s", s->steps, s->decode_seconds);
    npk_json_put_int(report, "threads", s->job->options.threads);
    npk_json_put_string(report, "cpu", npk_cpu_name(s->job->cpu));
    return report;
}
