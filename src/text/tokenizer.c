#include "text/tokenizer.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

#include "base/checked.h"
#include "text/steps.h"

enum { MAX_TEXT_BYTES = 16 << 20 };

/* A token that is found in the text as a whole: before the normalisers, or after them. */
typedef struct added_token {
    npk_slice content, sought;
    uint32_t id;
    bool single_word, strip_left, strip_right;
    const struct added_token *next; /* with the same first byte */
} added_token;

struct npk_tokenizer {
    npk_arena arena;
    npk_bpe *bpe;
    npk_list normalisers, pre_tokenizers, added;
    const added_token *by_first_byte[2][256]; /* [whether it is sought in normalised text] */
    bool byte_level;
};

npk_status npk_tokens_push(npk_tokens *tokens, uint32_t id, npk_error *err)
{
    if (tokens->count == tokens->capacity) {
        size_t capacity = 2 * tokens->capacity + 64;
        uint32_t *ids = realloc(tokens->ids, capacity * sizeof *ids);
        if (!ids)
            return npk_no_memory(err);
        *tokens = (npk_tokens){ids, tokens->count, capacity};
    }
    tokens->ids[tokens->count++] = id;
    return NPK_OK;
}

void npk_tokens_free(npk_tokens *tokens)
{
    free(tokens->ids);
    *tokens = (npk_tokens){0};
}

typedef struct {
    npk_arena *arena;
    npk_slice *copy;
} keeper;

static npk_status keep(void *context, npk_slice piece, bool first, npk_error *err)
{
    (void)first;
    keeper *k = context;
    *k->copy = (npk_slice){npk_arena_copy(k->arena, piece.bytes, piece.size), piece.size};
    return k->copy->bytes ? NPK_OK : npk_no_memory(err);
}

static npk_status read_added(npk_tokenizer *t, const npk_json *node, const char *origin,
                             npk_error *err)
{
    const npk_json *text = npk_json_get(node, "content");
    npk_slice content = {npk_json_as_string(text, ""), npk_json_string_size(text)};
    int64_t id = npk_json_get_int(node, "id", -1);
    if (id < 0 || id >= NPK_MAX_TOKENS || npk_utf8_prefix(content) != content.size)
        return npk_refuse(err, "%s: added token %zu needs UTF-8 content and an id below 2^21",
                          origin, t->added.count);
    added_token *token = npk_arena_alloc(&t->arena, 1, sizeof *token);
    if (!token)
        return npk_no_memory(err);
    token->id = (uint32_t)id;
    token->single_word = npk_json_get_bool(node, "single_word", false);
    token->strip_left = npk_json_get_bool(node, "lstrip", false);
    token->strip_right = npk_json_get_bool(node, "rstrip", false);
    NPK_TRY(keep(&(keeper){&t->arena, &token->content}, content, true, err));

    bool normalised = npk_json_get_bool(node, "normalized", false);
    if (normalised)
        NPK_TRY(npk_text_steps_apply(&t->normalisers, content, true, keep,
                                     &(keeper){&t->arena, &token->sought}, err));
    else
        token->sought = token->content;
    if (token->sought.size) {
        const added_token **head = &t->by_first_byte[normalised][(uint8_t)token->sought.bytes[0]];
        token->next = *head;
        *head = token;
    }
    return npk_list_push(&t->added, &t->arena, token, err);
}

static bool decodes_byte_level(const npk_json *decoder)
{
    const npk_json *parts = npk_json_get(decoder, "decoders");
    for (size_t i = 0; i < npk_json_length(parts); i++)
        if (decodes_byte_level(npk_json_at(parts, i)))
            return true;
    return npk_equal(npk_json_get_string(decoder, "type", NULL), "ByteLevel");
}

static npk_status read_parts(npk_tokenizer *t, const npk_tokenizer_outline *outline,
                             const char *origin, npk_error *err)
{
    const npk_json *settings = outline->settings;
    NPK_TRY(npk_bpe_read(&t->bpe, outline, origin, &t->arena, err));
    NPK_TRY(npk_text_steps_read(&t->normalisers, npk_json_get(settings, "normalizer"), origin,
                                &t->arena, err));
    NPK_TRY(npk_text_steps_read(&t->pre_tokenizers, npk_json_get(settings, "pre_tokenizer"), origin,
                                &t->arena, err));
    const npk_json *added = npk_json_get(settings, "added_tokens");
    for (size_t i = 0; i < npk_json_length(added); i++)
        NPK_TRY(read_added(t, npk_json_at(added, i), origin, err));
    const npk_json *decoder = npk_json_get(settings, "decoder");
    t->byte_level = !decoder || decodes_byte_level(decoder);

    return NPK_OK;
}

npk_status npk_tokenizer_parse(const char *json, size_t size, const char *origin,
                               npk_tokenizer **tokenizer, npk_error *err)
{
    *tokenizer = NULL;
    if (size > NPK_MAX_TOKENIZER_BYTES)
        return npk_refuse(err, "%s has %zu bytes; the limit is %d", origin, size,
                          NPK_MAX_TOKENIZER_BYTES);
    npk_tokenizer *t = calloc(1, sizeof *t);
    if (!t)
        return npk_no_memory(err);
    npk_arena scratch = {0};
    npk_tokenizer_outline outline;
    npk_status status = npk_tokenizer_outline_read(&outline, json, size, origin, &scratch, err);
    if (status == NPK_OK)
        status = read_parts(t, &outline, origin, err);
    npk_arena_free(&scratch);
    if (status == NPK_OK)
        *tokenizer = t;
    else
        npk_tokenizer_free(t);
    return status;
}

void npk_tokenizer_free(npk_tokenizer *tokenizer)
{
    if (tokenizer)
        npk_arena_free(&tokenizer->arena);
    free(tokenizer);
}

/* The character that starts at `at`; -1 at the end. */
static int32_t point_at(npk_slice text, size_t at)
{
    utf8proc_int32_t point = -1;
    if (at < text.size)
        utf8proc_iterate((const uint8_t *)text.bytes + at, (utf8proc_ssize_t)(text.size - at),
                         &point);
    return point;
}

/* The start of the character that ends at `at`, which is not 0. */
static size_t step_back(npk_slice text, size_t at)
{
    while (--at && (text.bytes[at] & 0xC0) == 0x80)
        continue;
    return at;
}

static bool is_space(int32_t point)
{
    utf8proc_category_t category = utf8proc_category(point);
    return (point >= '\t' && point <= '\r') || point == 0x85 ||
           (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}

static bool is_word(int32_t point)
{
    utf8proc_category_t category = utf8proc_category(point);
    return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NL) ||
           category == UTF8PROC_CATEGORY_PC;
}

static const added_token *longest_at(const added_token *const *by_first_byte, npk_slice text,
                                     size_t at)
{
    const added_token *best = NULL;
    for (const added_token *t = by_first_byte[(uint8_t)text.bytes[at]]; t; t = t->next)
        if (t->sought.size <= text.size - at && (!best || t->sought.size > best->sought.size) &&
            memcmp(text.bytes + at, t->sought.bytes, t->sought.size) == 0)
            best = t;
    return best;
}

typedef struct {
    const npk_tokenizer *tokenizer;
    npk_tokens *tokens;
    npk_buffer scratch;
} encoder;

/* Emits the added tokens in `text`, and hands what lies between them to `between`. */
static npk_status cut_at_added(encoder *e, bool normalised, npk_slice text, bool first,
                               npk_piece_fn between, npk_error *err)
{
    size_t done = 0;
    for (size_t at = 0, end; at < text.size; at = end) {
        const added_token *token = longest_at(e->tokenizer->by_first_byte[normalised], text, at);
        end = at + (token ? token->sought.size : 1);
        if (!token ||
            (token->single_word && (is_word(point_at(text, end)) ||
                                    (at && is_word(point_at(text, step_back(text, at)))))))
            continue;
        while (token->strip_left && at > done && is_space(point_at(text, step_back(text, at))))
            at = step_back(text, at);
        while (token->strip_right && is_space(point_at(text, end)))
            end += npk_utf8_length(text.bytes + end, text.size - end);
        NPK_TRY(between(e, (npk_slice){text.bytes + done, at - done}, first && !done, err));
        NPK_TRY(npk_tokens_push(e->tokens, token->id, err));
        done = end;
    }
    return between(e, (npk_slice){text.bytes + done, text.size - done}, first && !done, err);
}

/* The stages, last first. */
static npk_status take_word(void *context, npk_slice word, bool first, npk_error *err)
{
    (void)first;
    encoder *e = context;
    return npk_bpe_encode(e->tokenizer->bpe, word, &e->scratch, e->tokens, err);
}

static npk_status pre_tokenize(void *context, npk_slice text, bool first, npk_error *err)
{
    encoder *e = context;
    return npk_text_steps_apply(&e->tokenizer->pre_tokenizers, text, first, take_word, e, err);
}

static npk_status take_normalised(void *context, npk_slice text, bool first, npk_error *err)
{
    return cut_at_added(context, true, text, first, pre_tokenize, err);
}

static npk_status normalise(void *context, npk_slice text, bool first, npk_error *err)
{
    encoder *e = context;
    return npk_text_steps_apply(&e->tokenizer->normalisers, text, first, take_normalised, e, err);
}

npk_status npk_tokenizer_encode(const npk_tokenizer *tokenizer, const char *text, size_t size,
                                npk_tokens *tokens, npk_error *err)
{
    npk_slice whole = {text, size};
    size_t valid = npk_utf8_prefix(whole);
    if (valid != size)
        return npk_refuse(err, "the text is not UTF-8: byte %zu is 0x%02X; save it as UTF-8", valid,
                          (uint8_t)text[valid]);
    if (size > MAX_TEXT_BYTES)
        return npk_refuse(err, "the text has %zu bytes; the limit is %d", size, MAX_TEXT_BYTES);
    encoder e = {tokenizer, tokens, {0}};
    npk_status status = cut_at_added(&e, false, whole, true, normalise, err);
    npk_buffer_free(&e.scratch);
    return status;
}

/* <0xNN> is that byte, and U+2581 a space. */
static void decode_with_fallback(npk_slice spelling, npk_text *text)
{
    const char *s = spelling.bytes;
    if (spelling.size == 6 && memcmp(s, "<0x", 3) == 0 && isxdigit((uint8_t)s[3]) &&
        isxdigit((uint8_t)s[4]) && s[5] == '>') {
        npk_text_add(text, &(uint8_t){(uint8_t)strtoul(s + 3, NULL, 16)}, 1);
        return;
    }
    for (size_t at = 0; at < spelling.size;) {
        bool mark = spelling.size - at >= 3 && memcmp(s + at, "▁", 3) == 0;
        npk_text_add(text, mark ? " " : s + at, 1);
        at += mark ? 3 : 1;
    }
}

void npk_tokenizer_decode(const npk_tokenizer *tokenizer, uint32_t id, npk_text *text)
{
    npk_slice spelling = npk_bpe_token(tokenizer->bpe, id);
    for (size_t i = 0; i < tokenizer->added.count; i++) {
        const added_token *token = tokenizer->added.items[i];
        if (token->id == id)
            spelling = token->content;
    }
    if (!tokenizer->byte_level)
        decode_with_fallback(spelling, text);
    else if (!npk_byte_level_decode(spelling, text))
        npk_text_add(text, spelling.bytes, spelling.size);
}
