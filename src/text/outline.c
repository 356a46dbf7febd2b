#include "text/outline.h"
#include <string.h>

#include "base/checked.h"

/* Each setting is a tree of its own, so their number and their text are both bounded. */
enum { MAX_SETTINGS = 64, MAX_SETTINGS_BYTES = 4 << 20 };

typedef struct {
    npk_tokenizer_outline *outline;
    npk_json_scanner scanner;
    npk_text key;
    size_t settings, settings_bytes;
} walk;

npk_status npk_json_pass_span(npk_json_scanner *scanner, npk_json_span *span, npk_error *err)
{
    char open = npk_json_peek(scanner) == '{' ? '{' : '[';
    *span = (npk_json_span){*scanner, 0, 0};
    for (bool more;; span->count++) {
        NPK_TRY(npk_json_step(scanner, open, span->count == 0, NULL, &more, err));
        span->bytes = (size_t)(scanner->at - span->scanner.at);
        if (!more)
            return NPK_OK;
        NPK_TRY(npk_json_skip(scanner, NULL, err));
    }
}

static npk_status keep_setting(walk *w, npk_json *into, npk_error *err)
{
    const char *start;
    NPK_TRY(npk_json_skip(&w->scanner, &start, err));
    size_t size = (size_t)(w->scanner.at - start);
    w->settings_bytes += size;
    if (++w->settings > MAX_SETTINGS || w->settings_bytes > MAX_SETTINGS_BYTES)
        return npk_refuse(err, "%s: expected at most %d settings, of %d bytes together",
                          w->scanner.origin, MAX_SETTINGS, MAX_SETTINGS_BYTES);
    w->outline->is_loose |=
        npk_bytes_hold(start, size, "NaN") || npk_bytes_hold(start, size, "Infinity");
    if (*start == 'n') /* null */
        return NPK_OK;
    npk_json *value;
    NPK_TRY(npk_json_parse(start, size, w->scanner.origin, &value, err));
    npk_json_put(into, npk_text_get(&w->key), value);
    return npk_json_is_whole(into) ? NPK_OK : npk_no_memory(err);
}

static npk_status read_members(walk *w, bool in_model, npk_error *err)
{
    npk_tokenizer_outline *outline = w->outline;
    for (bool more, first = true;; first = false) {
        NPK_TRY(npk_json_step(&w->scanner, '{', first, &w->key, &more, err));
        if (!more)
            return NPK_OK;
        const char *key = npk_text_get(&w->key);
        if (!in_model && npk_equal(key, "model"))
            NPK_TRY(read_members(w, true, err));
        else if (in_model && npk_equal(key, "vocab"))
            NPK_TRY(npk_json_pass_span(&w->scanner, &outline->vocab, err));
        else if (in_model && npk_equal(key, "merges"))
            NPK_TRY(npk_json_pass_span(&w->scanner, &outline->merges, err));
        else
            NPK_TRY(keep_setting(w, in_model ? outline->model : outline->settings, err));
    }
}

npk_status npk_tokenizer_outline_read(npk_tokenizer_outline *outline, const char *text, size_t size,
                                      const char *origin, npk_arena *arena, npk_error *err)
{
    *outline = (npk_tokenizer_outline){.settings = npk_json_object()};
    NPK_TRY(npk_json_own(arena, outline->settings, err));
    outline->model = npk_json_object();
    NPK_TRY(npk_json_own(arena, outline->model, err));

    walk w = {.outline = outline, .scanner = npk_json_scan(text, size, origin)};
    npk_status status = read_members(&w, false, err);
    npk_text_free(&w.key);
    return status == NPK_OK ? npk_json_scan_end(&w.scanner, err) : status;
}

npk_status npk_tokenizer_outline_token(npk_json_scanner *vocab, size_t index, npk_text *token,
                                       uint32_t *id, npk_error *err)
{
    bool more;
    uint64_t number;
    NPK_TRY(npk_json_step(vocab, '{', index == 0, token, &more, err));
    NPK_TRY(npk_json_scan_count(vocab, &number, err));
    if (number >= NPK_MAX_TOKENS)
        return npk_json_expected(vocab, "a token id below 2^21", err);
    *id = (uint32_t)number;
    return NPK_OK;
}

static int64_t frame_of(const npk_json *processor, bool after)
{
    const npk_json *parts = npk_json_get(processor, "processors");
    for (size_t i = 0; i < npk_json_length(parts); i++) {
        int64_t id = frame_of(npk_json_at(parts, i), after);
        if (id >= 0)
            return id;
    }
    const npk_json *single = npk_json_get(processor, "single");
    if (!npk_json_length(single))
        return -1;
    const npk_json *end = npk_json_at(single, after ? npk_json_length(single) - 1 : 0);
    const char *name = npk_json_get_string(npk_json_get(end, "SpecialToken"), "id", "");
    const npk_json *special = npk_json_get(npk_json_get(processor, "special_tokens"), name);
    return npk_json_as_int(npk_json_at(npk_json_get(special, "ids"), 0), -1);
}

int64_t npk_tokenizer_outline_frame(const npk_tokenizer_outline *outline, bool after)
{
    int64_t id = frame_of(npk_json_get(outline->settings, "post_processor"), after);
    return id < NPK_MAX_TOKENS ? NPK_MAX(id, -1) : -1;
}

npk_status npk_tokenizer_outline_pair(npk_json_scanner *scanner, npk_text *joined, npk_text *part,
                                      size_t *cut, npk_error *err)
{
    if (npk_json_peek(scanner) == '"') {
        NPK_TRY(npk_json_scan_string(scanner, joined, err));
        char *space = memchr(joined->data, ' ', joined->length);
        if (!space)
            return npk_json_expected(scanner, "two tokens with a space between them", err);
        *cut = (size_t)(space - joined->data);
        memmove(space, space + 1, joined->length-- - *cut);
        return NPK_OK;
    }
    bool more;
    NPK_TRY(npk_json_step(scanner, '[', true, NULL, &more, err));
    NPK_TRY(npk_json_scan_string(scanner, joined, err));
    NPK_TRY(npk_json_step(scanner, '[', false, NULL, &more, err));
    NPK_TRY(npk_json_scan_string(scanner, part, err));
    NPK_TRY(npk_json_step(scanner, '[', false, NULL, &more, err));
    *cut = joined->length;
    npk_text_add(joined, part->data, part->length);
    return more ? npk_json_expected(scanner, "a pair of tokens", err) : npk_text_check(joined, err);
}
