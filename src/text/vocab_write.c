/* A vocabulary as tokenizer.json. */
#include "text/vocab.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/checked.h"
#include "format/foreign.h"
#include "text/splitters.h"

enum { FLUSH_BYTES = 256 << 10, MAX_PIECE_BYTES = 1024 };

#define BYTE_LEVEL                                                                                 \
    "{\"type\":\"ByteLevel\",\"add_prefix_space\":false,\"trim_offsets\":false,"                   \
    "\"use_regex\":false}"

typedef struct {
    const npk_vocab *vocab;
    npk_text *text;
    npk_file *file;
    uint64_t written;
    npk_text joined, part; /* scratch for one merge */
    size_t merges, dropped;
    char first_dropped[64];
} sink;

static npk_status flush(sink *out, size_t least, npk_error *err)
{
    NPK_TRY(npk_text_check(out->text, err));
    if (!out->file || out->text->length < least)
        return NPK_OK;
    NPK_TRY(npk_file_write(out->file, out->written, out->text->data, out->text->length, err));
    out->written += out->text->length;
    out->text->length = 0;
    return NPK_OK;
}

static void put(sink *out, const char *text)
{
    npk_text_add(out->text, text, strlen(text));
}

/* Nearly every token needs no escape, and is then copied in one piece. */
static void put_string(sink *out, const char *bytes, size_t length)
{
    for (size_t at = 0, size; at < length; at += size) {
        uint8_t byte = (uint8_t)bytes[at];
        size = byte < 0x80 ? byte >= ' ' && byte != '"' && byte != '\\'
                           : npk_utf8_length(bytes + at, length - at);
        if (!size) {
            npk_text_quote(out->text, bytes, length);
            return;
        }
    }
    put(out, "\"");
    npk_text_add(out->text, bytes, length);
    put(out, "\"");
}

static void put_token(sink *out, int64_t id)
{
    put_string(out, out->vocab->tokens[id].text, out->vocab->tokens[id].length);
}

/* With printf, the ids would take half the time of the whole file. */
static void put_id(sink *out, size_t id)
{
    char digits[24], *first = digits + sizeof digits;
    do
        *--first = (char)('0' + id % 10);
    while (id /= 10);
    npk_text_add(out->text, first, (size_t)(digits + sizeof digits - first));
}

/* A JSON object holds a text once, so of two ids with one text the earlier is left out. */
static bool is_written(const npk_vocab *vocab, size_t id)
{
    const npk_token *token = &vocab->tokens[id];
    return token->text &&
           (vocab->by_text.count == vocab->count || strlen(token->text) != token->length ||
            npk_vocab_find(vocab, token->text) == (int64_t)id);
}

static npk_status put_added_tokens(sink *out, npk_error *err)
{
    static const struct {
        const char *key;
        uint32_t flag;
    } flags[] = {{"single_word", NPK_TOKEN_SINGLE_WORD},
                 {"lstrip", NPK_TOKEN_LSTRIP},
                 {"rstrip", NPK_TOKEN_RSTRIP},
                 {"normalized", NPK_TOKEN_NORMALIZED},
                 {"special", NPK_TOKEN_SPECIAL}};
    const char *separator = "\n";
    put(out, "\"added_tokens\":[");
    for (size_t id = 0; id < out->vocab->count; id++) {
        uint32_t set = out->vocab->tokens[id].flags;
        if (!(set & NPK_TOKEN_ADDED) || !is_written(out->vocab, id))
            continue;
        npk_text_printf(out->text, "%s{\"id\":%zu,\"content\":", separator, id);
        put_token(out, (int64_t)id);
        for (size_t i = 0; i < NPK_COUNT(flags); i++)
            npk_text_printf(out->text, ",\"%s\":%s", flags[i].key,
                            set & flags[i].flag ? "true" : "false");
        put(out, "}");
        separator = ",\n";
        NPK_TRY(flush(out, FLUSH_BYTES, err));
    }
    put(out, "],\n");
    return NPK_OK;
}

static void put_byte_level_steps(sink *out)
{
    const npk_splitter *splitter = out->vocab->splitter;
    put(out, splitter->nfc ? "\"normalizer\":{\"type\":\"NFC\"},\n" : "\"normalizer\":null,\n");
    put(out, "\"pre_tokenizer\":{\"type\":\"Sequence\",\"pretokenizers\":[");
    for (size_t i = 0; i < NPK_MAX_SPLIT_PATTERNS && splitter->patterns[i]; i++) {
        put(out, "{\"type\":\"Split\",\"pattern\":{\"Regex\":");
        put_string(out, splitter->patterns[i], strlen(splitter->patterns[i]));
        put(out, "},\"behavior\":\"Isolated\",\"invert\":false},");
    }
    put(out, BYTE_LEVEL "]},\n\"decoder\":" BYTE_LEVEL ",\n");
}

static void put_byte_fallback_steps(sink *out)
{
    npk_space_prefix scheme = out->vocab->space_prefix;
    bool prefix = scheme != NPK_PREFIX_NEVER;
    if (scheme == NPK_PREFIX_FIRST || scheme == NPK_PREFIX_ALWAYS) {
        npk_text_printf(out->text,
                        "\"normalizer\":null,\n\"pre_tokenizer\":{\"type\":\"Metaspace\","
                        "\"replacement\":\"▁\",\"prepend_scheme\":\"%s\",\"split\":false},\n",
                        scheme == NPK_PREFIX_FIRST ? "first" : "always");
    } else {
        put(out, "\"normalizer\":{\"type\":\"Sequence\",\"normalizers\":[");
        put(out, prefix ? "{\"type\":\"Prepend\",\"prepend\":\"▁\"}," : "");
        put(out, "{\"type\":\"Replace\",\"pattern\":{\"String\":\" \"},\"content\":\"▁\"}]},\n"
                 "\"pre_tokenizer\":null,\n");
    }
    put(out, "\"decoder\":{\"type\":\"Sequence\",\"decoders\":["
             "{\"type\":\"Replace\",\"pattern\":{\"String\":\"▁\"},\"content\":\" \"},"
             "{\"type\":\"ByteFallback\"},{\"type\":\"Fuse\"}");
    put(out, prefix ? ",{\"type\":\"Strip\",\"content\":\" \",\"start\":1,\"stop\":0}" : "");
    put(out, "]},\n");
}

/* Text `index` of a template, between the tokens that frame it. */
static void put_template(sink *out, int index)
{
    const npk_vocab *vocab = out->vocab;
    if (vocab->add_bos)
        npk_text_printf(out->text, "{\"SpecialToken\":{\"id\":\"bos\",\"type_id\":%d}},", index);
    npk_text_printf(out->text, "{\"Sequence\":{\"id\":\"%c\",\"type_id\":%d}}", "AB"[index], index);
    if (vocab->add_eos)
        npk_text_printf(out->text, ",{\"SpecialToken\":{\"id\":\"eos\",\"type_id\":%d}}", index);
}

static void put_frame_token(sink *out, const char *name, int64_t id)
{
    npk_text_printf(out->text, "\"%s\":{\"id\":\"%s\",\"ids\":[%" PRId64 "],\"tokens\":[", name,
                    name, id);
    put_token(out, id);
    put(out, "]}");
}

static void put_post_processor(sink *out)
{
    const npk_vocab *vocab = out->vocab;
    if (!vocab->add_bos && !vocab->add_eos) {
        put(out, "\"post_processor\":null,\n");
        return;
    }
    put(out, "\"post_processor\":{\"type\":\"TemplateProcessing\",\"single\":[");
    put_template(out, 0);
    put(out, "],\"pair\":[");
    put_template(out, 0);
    put(out, ",");
    put_template(out, 1);
    put(out, "],\"special_tokens\":{");
    if (vocab->add_bos)
        put_frame_token(out, "bos", vocab->bos);
    put(out, vocab->add_bos && vocab->add_eos ? "," : "");
    if (vocab->add_eos)
        put_frame_token(out, "eos", vocab->eos);
    put(out, "}},\n");
}

/* Whether to keep the merge in `joined`; if so, its separator is written. tokenizers refuses a
 * whole file for one merge that makes no token. */
static bool begin_merge(sink *out, size_t cut)
{
    if (!out->vocab->merges_are_sound && !npk_vocab_can_merge(out->vocab, &out->joined, cut)) {
        if (!out->dropped++)
            snprintf(out->first_dropped, sizeof out->first_dropped, "%.*s %.30s",
                     (int)NPK_MIN(cut, 30), out->joined.data, out->joined.data + cut);
        return false;
    }
    if (out->text)
        put(out, out->merges++ ? ",\n" : "\n");
    return out->text != NULL;
}

static npk_status put_listed_merges(sink *out, npk_error *err)
{
    for (size_t i = 0; i < out->vocab->merge_count; i++) {
        const npk_gguf_string *merge = &out->vocab->merges[i];
        size_t cut = (size_t)((const char *)memchr(merge->text, ' ', merge->length) - merge->text);
        out->joined.length = 0;
        npk_text_add(&out->joined, merge->text, cut);
        npk_text_add(&out->joined, merge->text + cut + 1, merge->length - cut - 1);
        if (!begin_merge(out, cut))
            continue;
        put_string(out, merge->text, merge->length);
        NPK_TRY(flush(out, FLUSH_BYTES, err));
    }
    return npk_text_check(&out->joined, err);
}

static npk_status put_json_merges(sink *out, npk_error *err)
{
    npk_json_span merges = out->vocab->outline.merges;
    for (size_t i = 0; i < merges.count; i++) {
        bool more;
        size_t cut = 0;
        NPK_TRY(npk_json_step(&merges.scanner, '[', i == 0, NULL, &more, err));
        npk_json_peek(&merges.scanner);
        const char *start = merges.scanner.at;
        NPK_TRY(npk_tokenizer_outline_pair(&merges.scanner, &out->joined, &out->part, &cut, err));
        if (!begin_merge(out, cut))
            continue;
        npk_text_add(out->text, start, (size_t)(merges.scanner.at - start));
        NPK_TRY(flush(out, FLUSH_BYTES, err));
    }
    return NPK_OK;
}

static bool has_subword_marks(const npk_vocab *vocab)
{
    return *npk_json_get_string(vocab->outline.model, "continuing_subword_prefix", "");
}

npk_status npk_vocab_check_merges(npk_vocab *vocab, npk_error *err)
{
    sink out = {.vocab = vocab};
    npk_status status = has_subword_marks(vocab) ? NPK_OK
                        : vocab->json            ? put_json_merges(&out, err)
                                                 : put_listed_merges(&out, err);
    npk_text_free(&out.joined);
    npk_text_free(&out.part);
    if (out.dropped)
        npk_notes_add(vocab->mended, vocab->file,
                      "the merge %s makes no token, or joins what is none (%zu such merges)",
                      npk_quoted(out.first_dropped).text, out.dropped);
    vocab->edited |= out.dropped > 0;
    vocab->merges_are_sound = !out.dropped;
    return status;
}

/* SentencePiece joins whichever neighbours make the token of highest score. As a list of merges,
 * that is every cut of every token into two others: by score, then by id, then by the left part. */
typedef struct {
    double score;
    size_t id;
} ranked;

static int by_rank(const void *first, const void *second)
{
    const ranked *a = first, *b = second;
    if (a->score != b->score)
        return a->score > b->score ? -1 : 1;
    return (a->id > b->id) - (a->id < b->id);
}

static void put_cuts(sink *out, const npk_token *whole)
{
    char left[MAX_PIECE_BYTES];
    ranked cuts[MAX_PIECE_BYTES];
    size_t count = 0;
    if (whole->length > sizeof left || strlen(whole->text) != whole->length)
        return;
    for (size_t cut = 1; cut < whole->length; cut++) {
        left[cut - 1] = whole->text[cut - 1];
        left[cut] = '\0';
        if ((whole->text[cut] & 0xC0) == 0x80)
            continue;
        int64_t part = npk_vocab_find(out->vocab, left);
        if (part >= 0 && npk_vocab_find(out->vocab, whole->text + cut) >= 0)
            cuts[count++] = (ranked){out->vocab->scores ? 0 : -(double)cut, (size_t)part};
    }
    qsort(cuts, count, sizeof *cuts, by_rank);
    for (size_t i = 0; i < count; i++) {
        size_t cut = out->vocab->tokens[cuts[i].id].length;
        put(out, out->merges++ ? ",\n[" : "\n[");
        put_string(out, whole->text, cut);
        put(out, ",");
        put_string(out, whole->text + cut, whole->length - cut);
        put(out, "]");
    }
}

static npk_status put_derived_merges(sink *out, npk_arena *arena, npk_error *err)
{
    const npk_vocab *vocab = out->vocab;
    ranked *order = npk_arena_alloc(arena, vocab->count, sizeof *order);
    if (!order)
        return npk_no_memory(err);

    for (size_t id = 0; id < vocab->count; id++) {

        double score = 0;
        npk_gguf_real_at(vocab->scores, id, &score);
        order[id] = (ranked){isnan(score) ? -INFINITY : score, id};
    }
    qsort(order, vocab->count, sizeof *order, by_rank);

    for (size_t i = 0; i < vocab->count; i++) {
        if (vocab->tokens[order[i].id].flags & NPK_TOKEN_MERGED)
            put_cuts(out, &vocab->tokens[order[i].id]);
        NPK_TRY(flush(out, FLUSH_BYTES, err));
    }
    return NPK_OK;
}

/* Added tokens are listed here too: tokenizers would number one that is not by its position. */
static npk_status put_tokens(sink *out, npk_error *err)
{
    const char *separator = "\n";
    put(out, "\"vocab\":{");
    for (size_t id = 0; id < out->vocab->count; id++) {
        if (!is_written(out->vocab, id))
            continue;
        put(out, separator);
        put_token(out, (int64_t)id);
        put(out, ":");
        put_id(out, id);
        separator = ",\n";
        NPK_TRY(flush(out, FLUSH_BYTES, err));
    }
    put(out, "}");
    return NPK_OK;
}

static npk_status put_built(sink *out, npk_error *err)
{
    const npk_vocab *vocab = out->vocab;
    const char *fallback = vocab->splitter ? "false" : "true";
    if (vocab->splitter)
        put_byte_level_steps(out);
    else
        put_byte_fallback_steps(out);
    put_post_processor(out);
    put(out, "\"model\":{\"type\":\"BPE\",\"dropout\":null,\"unk_token\":");
    if (!vocab->splitter && vocab->unknown >= 0)
        put_token(out, vocab->unknown);
    else
        put(out, "null");
    npk_text_printf(out->text,
                    ",\"continuing_subword_prefix\":null,\"end_of_word_suffix\":null,"
                    "\"fuse_unk\":%s,\"byte_fallback\":%s,\"ignore_merges\":%s,\n",
                    fallback, fallback,
                    vocab->splitter && vocab->splitter->ignore_merges ? "true" : "false");
    NPK_TRY(put_tokens(out, err));
    put(out, ",\n\"merges\":[");
    npk_arena arena = {0};
    npk_status status =
        vocab->has_merges ? put_listed_merges(out, err) : put_derived_merges(out, &arena, err);
    npk_arena_free(&arena);
    put(out, "]");
    return status;
}

static void put_setting(sink *out, const char *key, const npk_json *value)
{
    put_string(out, key, strlen(key));
    put(out, ":");
    npk_json_print(out->text, value, NPK_JSON_COMPACT);
    put(out, ",\n");
}

static void put_span(sink *out, const char *key, const npk_json_span *span)
{
    put(out, key);
    npk_text_add(out->text, span->scanner.at, span->bytes);
}

static npk_status put_edited(sink *out, npk_error *err)
{
    static const char *const steps[] = {"normalizer", "pre_tokenizer", "post_processor", "decoder"};
    const npk_tokenizer_outline *outline = &out->vocab->outline;
    for (size_t i = 0; i < NPK_COUNT(steps); i++)
        put_setting(out, steps[i], npk_json_get(outline->settings, steps[i]));
    put(out, "\"model\":{");
    for (npk_json_member m = {0}; npk_json_next(outline->model, &m);)
        put_setting(out, m.key, m.value);
    if (*outline->vocab.scanner.at == '{')
        NPK_TRY(put_tokens(out, err));
    else
        put_span(out, "\"vocab\":", &outline->vocab);
    if (outline->merges.bytes && has_subword_marks(out->vocab)) {
        put_span(out, ",\n\"merges\":", &outline->merges);
    } else if (outline->merges.bytes) {
        put(out, ",\n\"merges\":[");
        NPK_TRY(put_json_merges(out, err));
        put(out, "]");
    }
    return NPK_OK;
}

static npk_status put_all(sink *out, npk_error *err)
{
    put(out, "{\"version\":\"1.0\",\"truncation\":null,\"padding\":null,\n");
    NPK_TRY(put_added_tokens(out, err));
    NPK_TRY(out->vocab->json ? put_edited(out, err) : put_built(out, err));
    put(out, "}}\n");
    return flush(out, 0, err);
}

npk_status npk_vocab_write(const npk_vocab *vocab, npk_text *text, npk_file *file, npk_error *err)
{
    if (vocab->json && !vocab->edited && file)
        return npk_file_write(file, 0, vocab->json, vocab->json_size, err);
    if (vocab->json && !vocab->edited) {
        npk_text_add(text, vocab->json, vocab->json_size);
        return npk_text_check(text, err);
    }
    sink out = {.vocab = vocab, .text = text, .file = file};
    npk_status status = put_all(&out, err);
    npk_text_free(&out.joined);
    npk_text_free(&out.part);
    return status;
}
