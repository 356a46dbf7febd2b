#include "text/steps.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

#include "base/checked.h"
#include "text/splitters.h"

/* Together the steps may add MAX_GROWTH bytes for each byte of a text, and a few more. */
enum { MAX_STEPS = 16, MAX_GROWTH = 32, GROWTH_SLACK = 256, MATCH_HEAP_KIB = 32 << 10 };

typedef enum { UNICODE_FORM, PREPEND, REPLACE, BYTE_LEVEL, SPLIT } step_kind;
typedef enum { ISOLATED, REMOVED, WITH_PREVIOUS, WITH_NEXT, CONTIGUOUS } split_kind;

typedef struct {
    step_kind kind;
    utf8proc_option_t form;
    const char *content;     /* to prepend, or to put in place of a match */
    bool once, only_first;   /* prepend unless it is there already; and only to the first piece */
    const pcre2_code *regex; /* to replace, or to split at */
    split_kind split;
    bool invert; /* what does not match counts as the match */
} step;

size_t npk_utf8_prefix(npk_slice text)
{
    size_t at = 0;
    for (size_t size; at < text.size && (size = npk_utf8_length(text.bytes + at, text.size - at));)
        at += size;
    return at;
}

/* The 68 bytes 0-32, 127-160 and 173 are spelt U+0100 and on; the others as themselves. */
static uint32_t byte_to_point(uint32_t byte)
{
    if (byte <= 32)
        return 256 + byte;
    if (byte >= 127 && byte <= 160)
        return 256 + 33 + byte - 127;
    return byte == 173 ? 256 + 67 : byte;
}

bool npk_byte_level_decode(npk_slice spelling, npk_text *bytes)
{
    size_t before = bytes->length;
    for (size_t at = 0; at < spelling.size;) {
        utf8proc_int32_t point;
        utf8proc_ssize_t size = utf8proc_iterate((const uint8_t *)spelling.bytes + at,
                                                 (utf8proc_ssize_t)(spelling.size - at), &point);
        int spare = point - 256;
        uint8_t byte = (uint8_t)(spare < 33 ? point : spare < 67 ? spare - 33 + 127 : 173);
        if (size <= 0 || byte_to_point(byte) != (uint32_t)point) {
            bytes->length = before;
            npk_text_add(bytes, "", 0);
            return false;
        }
        npk_text_add(bytes, &byte, 1);
        at += (size_t)size;
    }
    return true;
}

typedef struct {
    npk_list *steps;
    const char *origin;
    npk_arena *arena;
} reader;

static void free_regex(void *regex)
{
    pcre2_code_free(regex);
}

static npk_status add_step(reader *r, step s, const char *pattern, bool literal, npk_error *err)
{
    if (r->steps->count == MAX_STEPS)
        return npk_refuse(err, "%s: expected at most %d steps in a row", r->origin, MAX_STEPS);
    if (s.content) {
        size_t size = strlen(s.content);
        if (npk_utf8_prefix((npk_slice){s.content, size}) != size)
            return npk_refuse(err, "%s: a step inserts text that is not UTF-8", r->origin);
        s.content = npk_arena_copy(r->arena, s.content, size);
        if (!s.content)
            return npk_no_memory(err);
    }
    if (pattern) {
        int code;
        PCRE2_SIZE offset;
        uint32_t flags = literal ? PCRE2_LITERAL : PCRE2_UCP | PCRE2_NEVER_BACKSLASH_C;
        pcre2_code *regex = pcre2_compile((PCRE2_SPTR)pattern, PCRE2_ZERO_TERMINATED,
                                          flags | PCRE2_UTF, &code, &offset, NULL);
        if (!regex) {
            PCRE2_UCHAR why[128];
            pcre2_get_error_message(code, why, sizeof why);
            return npk_refuse(err, "%s: bad pattern, at byte %zu of it: %s", r->origin, offset,
                              why);
        }
        NPK_TRY(npk_arena_own(r->arena, free_regex, regex, err));
        s.regex = regex;
    }
    step *kept = npk_arena_alloc(r->arena, 1, sizeof s);
    if (kept)
        *kept = s;
    return npk_list_push(r->steps, r->arena, kept, err);
}

static npk_status add_with_pattern(reader *r, step s, const npk_json *node, npk_error *err)
{
    const char *literal = npk_json_get_string(npk_json_get(node, "pattern"), "String", NULL);
    const char *pattern = npk_json_get_string(npk_json_get(node, "pattern"), "Regex", literal);
    if (!pattern)
        return npk_refuse(err, "%s: a Split or Replace step has no pattern", r->origin);
    return add_step(r, s, pattern, pattern == literal, err);
}

static npk_status read_split(reader *r, const npk_json *node, npk_error *err)
{
    static const char *const names[] = {"Isolated", "Removed", "MergedWithPrevious",
                                        "MergedWithNext", "Contiguous"};
    const char *name = npk_json_get_string(node, "behavior", "");
    step s = {SPLIT, .invert = npk_json_get_bool(node, "invert", false)};
    for (; s.split < NPK_COUNT(names); s.split++)
        if (npk_equal(name, names[s.split]))
            return add_with_pattern(r, s, node, err);
    return npk_refuse(err, "%s: a Split step has the unknown behavior '%s'", r->origin, name);
}

static npk_status read_byte_level(reader *r, const npk_json *node, npk_error *err)
{
    if (npk_json_get_bool(node, "add_prefix_space", true))
        NPK_TRY(add_step(r, (step){PREPEND, .content = " ", .once = true}, NULL, false, err));
    if (npk_json_get_bool(node, "use_regex", true))
        NPK_TRY(add_step(r, (step){.kind = SPLIT}, NPK_GPT2_PATTERN, false, err));
    return add_step(r, (step){.kind = BYTE_LEVEL}, NULL, false, err);
}

static npk_status read_metaspace(reader *r, const npk_json *node, npk_error *err)
{
    const char *mark = npk_json_get_string(node, "replacement", "▁");
    const char *scheme = npk_json_get_string(node, "prepend_scheme", "always");
    step prepend = {PREPEND, .content = mark, .once = true,
                    .only_first = npk_equal(scheme, "first")};
    NPK_TRY(add_step(r, (step){REPLACE, .content = mark}, " ", true, err));
    if (!npk_equal(scheme, "never") && npk_json_get_bool(node, "add_prefix_space", true))
        NPK_TRY(add_step(r, prepend, NULL, false, err));
    if (npk_json_get_bool(node, "split", true))
        NPK_TRY(add_step(r, (step){SPLIT, .split = WITH_NEXT}, mark, true, err));
    return NPK_OK;
}

static npk_status read_steps(reader *r, const npk_json *node, npk_error *err)
{
    const char *type = npk_json_get_string(node, "type", "");
    if (npk_equal(type, "Sequence")) {
        const npk_json *parts = npk_json_get(node, "normalizers");
        parts = parts ? parts : npk_json_get(node, "pretokenizers");
        for (size_t i = 0; i < npk_json_length(parts); i++)
            NPK_TRY(read_steps(r, npk_json_at(parts, i), err));
        return NPK_OK;
    }
    if (npk_equal(type, "NFC") || npk_equal(type, "NFD") || npk_equal(type, "NFKC") ||
        npk_equal(type, "NFKD")) {
        int form = UTF8PROC_STABLE | (strchr(type, 'K') ? UTF8PROC_COMPAT : 0) |
                   (strchr(type, 'C') ? UTF8PROC_COMPOSE : UTF8PROC_DECOMPOSE);
        return add_step(r, (step){UNICODE_FORM, .form = (utf8proc_option_t)form}, NULL, false, err);
    }
    if (npk_equal(type, "Prepend"))
        return add_step(r, (step){PREPEND, .content = npk_json_get_string(node, "prepend", "")},
                        NULL, false, err);
    if (npk_equal(type, "Replace"))
        return add_with_pattern(
            r, (step){REPLACE, .content = npk_json_get_string(node, "content", "")}, node, err);
    if (npk_equal(type, "Digits"))
        return add_step(r, (step){.kind = SPLIT},
                        npk_json_get_bool(node, "individual_digits", false) ? "\\p{N}" : "\\p{N}+",
                        false, err);
    if (npk_equal(type, "Split"))
        return read_split(r, node, err);
    if (npk_equal(type, "ByteLevel"))
        return read_byte_level(r, node, err);
    if (npk_equal(type, "Metaspace"))
        return read_metaspace(r, node, err);
    return npk_refuse(err, "%s: the step '%s' is not supported", r->origin, type);
}

npk_status npk_text_steps_read(npk_list *steps, const npk_json *description, const char *origin,
                               npk_arena *arena, npk_error *err)
{
    return description ? read_steps(&(reader){steps, origin, arena}, description, err) : NPK_OK;
}

typedef struct {
    const npk_list *steps;
    npk_piece_fn take;
    void *context;
    size_t allowance; /* bytes that the steps may still add */
    pcre2_match_data *match;
    pcre2_match_context *limits;
    npk_text outputs[MAX_STEPS];
} pipeline;

/* Walks a text as runs that match and runs that do not. Start with all but `text` zeroed. */
typedef struct {
    npk_slice text;
    size_t start, end; /* the current run; empty when there are no more */
    bool matches;
    size_t next_match_end; /* of the match that was found behind a run that does not match */
} runs;

static npk_status next_run(pipeline *p, const pcre2_code *regex, runs *r, npk_error *err)
{
    r->start = r->end;
    r->matches = r->next_match_end > r->start;
    r->end = r->matches ? r->next_match_end : r->text.size;
    if (r->matches || r->start == r->text.size)
        return NPK_OK;
    int found = pcre2_match(regex, (PCRE2_SPTR)r->text.bytes, r->text.size, r->start,
                            PCRE2_NOTEMPTY | PCRE2_NO_UTF_CHECK, p->match, p->limits);
    if (found == PCRE2_ERROR_NOMATCH)
        return NPK_OK;
    const PCRE2_SIZE *range = pcre2_get_ovector_pointer(p->match);
    if (found < 0 || range[0] < r->start || range[1] <= range[0])
        return npk_refuse(err, "a pattern of the tokenizer cannot be matched against this text");
    r->matches = range[0] == r->start;
    r->end = range[r->matches];
    r->next_match_end = range[1];
    return NPK_OK;
}

static npk_status run_from(pipeline *p, size_t index, npk_slice text, bool first, npk_error *err);

static npk_status split(pipeline *p, size_t index, npk_slice text, bool first, npk_error *err)
{
    const step *s = p->steps->items[index];
    runs r = {.text = text};
    size_t start = 0; /* of the piece being gathered */
    for (bool before = false;;) {
        NPK_TRY(next_run(p, s->regex, &r, err));
        bool done = r.start == r.end, now = r.matches != s->invert;
        bool joins = (s->split == WITH_PREVIOUS && now && !before) ||
                     (s->split == WITH_NEXT && before && !now) ||
                     (s->split == CONTIGUOUS && before == now);
        if (done || !joins) {
            npk_slice piece = {text.bytes + start, r.start - start};
            NPK_TRY(run_from(p, index + 1, piece, first && !start, err));
            start = s->split == REMOVED && now ? r.end : r.start;
        }
        if (done)
            return NPK_OK;
        before = now;
    }
}

static npk_status replace(pipeline *p, const step *s, npk_slice text, npk_text *out, npk_error *err)
{
    for (runs r = {.text = text}; r.end < text.size && out->length <= text.size + p->allowance;) {
        NPK_TRY(next_run(p, s->regex, &r, err));
        if (r.matches)
            npk_text_add(out, s->content, strlen(s->content));
        else
            npk_text_add(out, text.bytes + r.start, r.end - r.start);
    }
    return NPK_OK;
}

static void prepend(const step *s, npk_slice text, bool first, npk_text *out)
{
    size_t size = strlen(s->content);
    bool there = size <= text.size && memcmp(text.bytes, s->content, size) == 0;
    if (!(s->once && there) && (first || !s->only_first))
        npk_text_add(out, s->content, size);
    npk_text_add(out, text.bytes, text.size);
}

static int compare_keys(const void *left, const void *right)
{
    uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;
    return (a > b) - (a < b);
}

/* Puts each run of marks in canonical order. A key is the class, the position and the code point.
 */
static void sort_marks(utf8proc_int32_t *points, size_t count, uint64_t *keys)
{
    enum { POINT_BITS = 21, CLASS_SHIFT = 56 };
    for (size_t at = 0, run = 0; at <= count; at++) {
        uint64_t class =
            at < count ? (uint64_t)utf8proc_get_property(points[at])->combining_class : 0;
        if (class) {
            keys[run] = class << CLASS_SHIFT | run << POINT_BITS | (uint64_t)points[at];
            run++;
            continue;
        }
        if (run > 1)
            qsort(keys, run, sizeof *keys, compare_keys);
        for (size_t i = 0; i < run; i++)
            points[at - run + i] = (utf8proc_int32_t)(keys[i] & ((1U << POINT_BITS) - 1));
        run = 0;
    }
}

/* Returns how many code points the text decomposes to, and stores those that fit. */
static size_t decompose(npk_slice text, utf8proc_option_t form, utf8proc_int32_t *points,
                        size_t room)
{
    size_t count = 0;
    for (size_t at = 0; at < text.size;) {
        utf8proc_int32_t point;
        utf8proc_ssize_t size = utf8proc_iterate((const uint8_t *)text.bytes + at,
                                                 (utf8proc_ssize_t)(text.size - at), &point);
        at += size > 0 ? (size_t)size : 1;
        count += (size_t)utf8proc_decompose_char(
            size > 0 ? point : 0xFFFD, room ? points + count : NULL,
            room ? (utf8proc_ssize_t)(room - count) : 0, form, NULL);
    }
    return count;
}

/* In steps, since utf8proc_map takes quadratic time to order a run of marks. */
static void put_in_form(const step *s, npk_slice text, npk_text *out)
{
    size_t count = decompose(text, s->form, NULL, 0);
    utf8proc_int32_t *points = calloc(count + 1, sizeof *points);
    uint64_t *keys = malloc((count + 1) * sizeof *keys);
    utf8proc_ssize_t size = -1;
    if (points && keys) {
        decompose(text, s->form, points, count);
        sort_marks(points, count, keys);
        size = utf8proc_reencode(points, (utf8proc_ssize_t)count, s->form);
    }
    out->failed |= size < 0;
    npk_text_add(out, points, size < 0 ? 0 : (size_t)size);
    free(points);
    free(keys);
}

static npk_status run_from(pipeline *p, size_t index, npk_slice text, bool first, npk_error *err)
{
    if (!text.size)
        return NPK_OK;
    if (index == p->steps->count)
        return p->take(p->context, text, first, err);
    const step *s = p->steps->items[index];
    npk_text *out = &p->outputs[index];
    out->length = 0;
    switch (s->kind) {
    case SPLIT:
        return split(p, index, text, first, err);
    case REPLACE:
        NPK_TRY(replace(p, s, text, out, err));
        break;
    case PREPEND:
        prepend(s, text, first, out);
        break;
    case UNICODE_FORM:
        put_in_form(s, text, out);
        break;
    case BYTE_LEVEL:
        for (size_t i = 0; i < text.size; i++)
            npk_text_add_code_point(out, byte_to_point((uint8_t)text.bytes[i]));
        break;
    }
    NPK_TRY(npk_text_check(out, err));
    size_t growth = out->length - NPK_MIN(out->length, text.size);
    if (growth > p->allowance)
        return npk_refuse(err, "the tokenizer makes a text over %d times longer", MAX_GROWTH);
    p->allowance -= growth;
    return run_from(p, index + 1, (npk_slice){out->data, out->length}, first, err);
}

npk_status npk_text_steps_apply(const npk_list *steps, npk_slice text, bool first,
                                npk_piece_fn take, void *context, npk_error *err)
{
    pipeline p = {steps,
                  take,
                  context,
                  MAX_GROWTH * text.size + GROWTH_SLACK,
                  .match = pcre2_match_data_create(1, NULL),
                  .limits = pcre2_match_context_create(NULL)};
    npk_status status = p.match && p.limits ? NPK_OK : npk_no_memory(err);
    if (status == NPK_OK) {
        pcre2_set_heap_limit(p.limits, MATCH_HEAP_KIB);
        status = run_from(&p, 0, text, first, err);
    }
    for (size_t i = 0; i < MAX_STEPS; i++)
        npk_text_free(&p.outputs[i]);
    pcre2_match_context_free(p.limits);
    pcre2_match_data_free(p.match);
    return status;
}
