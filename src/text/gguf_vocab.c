#include "text/gguf_vocab.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/checked.h"
#include "text/outline.h"
#include "text/splitters.h"

enum { TYPE_NORMAL = 1, TYPE_UNKNOWN, TYPE_CONTROL, TYPE_USER };
enum { FLUSH_BYTES = 256 << 10, MAX_PIECE_BYTES = 1024 };

#define BYTE_LEVEL                                                                                 \
    "{\"type\":\"ByteLevel\",\"add_prefix_space\":false,\"trim_offsets\":false,"                   \
    "\"use_regex\":false}"

static int64_t type_of(const npk_gguf_vocab *vocab, size_t id)
{
    int64_t type = TYPE_NORMAL;
    npk_gguf_int_at(vocab->types, id, &type);
    return type;
}

bool npk_gguf_vocab_is_added(const npk_gguf_vocab *vocab, size_t id)
{
    int64_t type = type_of(vocab, id);
    return type >= TYPE_UNKNOWN && type <= TYPE_USER && vocab->tokens[id].length;
}

static int64_t token_id(const npk_gguf *gguf, const char *key, int64_t fallback, size_t count)
{
    int64_t id = npk_gguf_get_int(gguf, key, fallback);
    return id >= 0 && (uint64_t)id < count ? id : -1;
}

static npk_status choose_splitter(npk_gguf_vocab *vocab, const npk_gguf *gguf, npk_job *job,
                                  npk_error *err)
{
    const char *name = npk_gguf_get_string(gguf, "tokenizer.ggml.pre", NULL);
    if (!name)
        npk_notice(job, "the GGUF names no pre-tokenizer, so tokenizer.json splits text by "
                        "llama.cpp's default rule; the model's own tokenizer.json is better");
    vocab->splitter = npk_splitter_find(name ? name : "default");
    if (!vocab->splitter)
        return npk_refuse(err,
                          "tokenizer.ggml.pre is '%s', a way of splitting text that is not "
                          "known here",
                          name);
    return NPK_OK;
}

static npk_status check_merges(const npk_gguf_vocab *vocab, npk_job *job, npk_error *err)
{
    if (!npk_gguf_string_at(vocab->merges, 0))
        npk_notice(job,
                   "the GGUF's tokenizer has no merges, so it spells text out letter by letter");
    const npk_gguf_string *merge;
    for (size_t i = 0; (merge = npk_gguf_string_at(vocab->merges, i)); i++)
        if (!memchr(merge->text, ' ', merge->length))
            return npk_refuse(err,
                              "tokenizer.ggml.merges: entry %zu is not two tokens with a "
                              "space between them",
                              i);
    return NPK_OK;
}

npk_status npk_gguf_vocab_read(npk_gguf_vocab *vocab, const npk_gguf *gguf, npk_job *job,
                               npk_error *err)
{
    const npk_gguf_value *tokens = npk_gguf_find(gguf, "tokenizer.ggml.tokens");
    const char *kind = npk_gguf_get_string(gguf, "tokenizer.ggml.model", "none");
    bool present =
        npk_gguf_string_at(tokens, 0) && !npk_equal(kind, "none") && !npk_equal(kind, "no_vocab");
    bool pieces = npk_equal(kind, "llama"); /* SentencePiece, whose first three ids are fixed */
    size_t count = present ? tokens->count : 0;
    *vocab = (npk_gguf_vocab){
        .tokens = present ? tokens->strings : NULL,
        .count = count,
        .types = npk_gguf_find(gguf, "tokenizer.ggml.token_type"),
        .space_prefix = npk_gguf_get_bool(gguf, "tokenizer.ggml.add_space_prefix", pieces),
        .add_eos = npk_gguf_get_bool(gguf, "tokenizer.ggml.add_eos_token", false),
        .unknown = token_id(gguf, "tokenizer.ggml.unknown_token_id", pieces ? 0 : -1, count),
        .bos = token_id(gguf, "tokenizer.ggml.bos_token_id", pieces ? 1 : -1, count),
        .eos = token_id(gguf, "tokenizer.ggml.eos_token_id", pieces ? 2 : -1, count),
    };
    if (!present)
        return NPK_OK;
    if (count > NPK_MAX_TOKENS)
        return npk_refuse(err, "the tokenizer has %zu tokens; the limit is %d", count,
                          NPK_MAX_TOKENS);

    if (npk_equal(kind, "gpt2"))
        NPK_TRY(choose_splitter(vocab, gguf, job, err));
    else if (!pieces && !npk_equal(kind, "gemma4"))
        return npk_refuse(err, "tokenizer.ggml.model is '%s'; expected gpt2, llama or gemma4",
                          kind);
    bool usually = !vocab->splitter || vocab->splitter->add_bos;
    vocab->add_bos =
        vocab->bos >= 0 && npk_gguf_get_bool(gguf, "tokenizer.ggml.add_bos_token", usually);
    vocab->add_eos &= vocab->eos >= 0;

    if (!pieces) {
        vocab->merges = npk_gguf_find(gguf, "tokenizer.ggml.merges");
        return check_merges(vocab, job, err);
    }
    vocab->scores = npk_gguf_find(gguf, "tokenizer.ggml.scores");
    if (!vocab->scores)
        npk_notice(job, "the GGUF's tokenizer has no scores, so tokens merge in the order of ids");
    return NPK_OK;
}

typedef struct {
    const npk_gguf_vocab *vocab;
    npk_text *text;
    npk_file *file;
    uint64_t written;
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

static npk_status put_added_tokens(sink *out, npk_error *err)
{
    const char *separator = "\n";
    put(out, "\"added_tokens\":[");
    for (size_t id = 0; id < out->vocab->count; id++) {
        if (!npk_gguf_vocab_is_added(out->vocab, id))
            continue;
        npk_text_printf(out->text, "%s{\"id\":%zu,\"content\":", separator, id);
        put_token(out, (int64_t)id);
        put(out, ",\"single_word\":false,\"lstrip\":false,\"rstrip\":false,\"normalized\":false");
        put(out,
            type_of(out->vocab, id) == TYPE_USER ? ",\"special\":false}" : ",\"special\":true}");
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
    bool prefix = out->vocab->space_prefix;
    put(out, "\"normalizer\":{\"type\":\"Sequence\",\"normalizers\":[");
    put(out, prefix ? "{\"type\":\"Prepend\",\"prepend\":\"▁\"}," : "");
    put(out, "{\"type\":\"Replace\",\"pattern\":{\"String\":\" \"},\"content\":\"▁\"}]},\n"
             "\"pre_tokenizer\":null,\n"
             "\"decoder\":{\"type\":\"Sequence\",\"decoders\":["
             "{\"type\":\"Replace\",\"pattern\":{\"String\":\"▁\"},\"content\":\" \"},"
             "{\"type\":\"ByteFallback\"},{\"type\":\"Fuse\"}");
    put(out, prefix ? ",{\"type\":\"Strip\",\"content\":\" \",\"start\":1,\"stop\":0}" : "");
    put(out, "]},\n");
}

/* Text `index` of a template, between the tokens that frame it. */
static void put_template(sink *out, int index)
{
    const npk_gguf_vocab *vocab = out->vocab;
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
    const npk_gguf_vocab *vocab = out->vocab;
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

static npk_status put_stored_merges(sink *out, npk_error *err)
{
    const npk_gguf_string *merge;
    for (size_t i = 0; (merge = npk_gguf_string_at(out->vocab->merges, i)); i++) {
        put(out, i ? ",\n" : "\n");
        put_string(out, merge->text, merge->length);
        NPK_TRY(flush(out, FLUSH_BYTES, err));
    }
    return NPK_OK;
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

static void put_cuts(sink *out, const npk_index *index, const npk_gguf_string *whole, bool *first)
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
        const npk_gguf_string *part = npk_index_get(index, left);
        if (part && npk_index_get(index, whole->text + cut))
            cuts[count++] = (ranked){0, (size_t)(part - out->vocab->tokens)};
    }
    qsort(cuts, count, sizeof *cuts, by_rank);
    for (size_t i = 0; i < count; i++, *first = false) {
        size_t cut = out->vocab->tokens[cuts[i].id].length;
        put(out, *first ? "\n[" : ",\n[");
        put_string(out, whole->text, cut);
        put(out, ",");
        put_string(out, whole->text + cut, whole->length - cut);
        put(out, "]");
    }
}

static npk_status put_derived_merges(sink *out, npk_arena *arena, npk_error *err)
{
    const npk_gguf_vocab *vocab = out->vocab;
    ranked *order = npk_arena_alloc(arena, vocab->count, sizeof *order);
    if (!order)
        return npk_no_memory(err);
    npk_index index = {0};
    for (size_t id = 0; id < vocab->count; id++) {
        const npk_gguf_string *token = &vocab->tokens[id];
        if (strlen(token->text) == token->length)
            NPK_TRY(npk_index_put(&index, arena, token->text, (void *)token, err));
        double score = 0;
        npk_gguf_real_at(vocab->scores, id, &score);
        order[id] = (ranked){isnan(score) ? -INFINITY : score, id};
    }
    qsort(order, vocab->count, sizeof *order, by_rank);

    bool first = true;
    for (size_t i = 0; i < vocab->count; i++) {
        if (type_of(vocab, order[i].id) == TYPE_NORMAL)
            put_cuts(out, &index, &vocab->tokens[order[i].id], &first);
        NPK_TRY(flush(out, FLUSH_BYTES, err));
    }
    return NPK_OK;
}

static npk_status put_model(sink *out, npk_error *err)
{
    const npk_gguf_vocab *vocab = out->vocab;
    const char *fallback = vocab->splitter ? "false" : "true";
    put(out, "\"model\":{\"type\":\"BPE\",\"dropout\":null,\"unk_token\":");
    if (!vocab->splitter && vocab->unknown >= 0)
        put_token(out, vocab->unknown);
    else
        put(out, "null");
    npk_text_printf(out->text,
                    ",\"continuing_subword_prefix\":null,\"end_of_word_suffix\":null,"
                    "\"fuse_unk\":%s,\"byte_fallback\":%s,\"ignore_merges\":%s,\n\"vocab\":{",
                    fallback, fallback,
                    vocab->splitter && vocab->splitter->ignore_merges ? "true" : "false");
    for (size_t id = 0; id < vocab->count; id++) {
        put(out, id ? ",\n" : "\n");
        put_token(out, (int64_t)id);
        put(out, ":");
        put_id(out, id);
        NPK_TRY(flush(out, FLUSH_BYTES, err));
    }
    put(out, "},\n\"merges\":[");
    npk_arena arena = {0};
    npk_status status = vocab->splitter || vocab->merges ? put_stored_merges(out, err)
                                                         : put_derived_merges(out, &arena, err);
    npk_arena_free(&arena);
    put(out, "]}");
    return status;
}

npk_status npk_gguf_vocab_write(const npk_gguf_vocab *vocab, npk_text *text, npk_file *file,
                                npk_error *err)
{
    sink out = {vocab, text, file, 0};
    put(&out, "{\"version\":\"1.0\",\"truncation\":null,\"padding\":null,\n");
    NPK_TRY(put_added_tokens(&out, err));
    if (vocab->splitter)
        put_byte_level_steps(&out);
    else
        put_byte_fallback_steps(&out);
    put_post_processor(&out);
    NPK_TRY(put_model(&out, err));
    put(&out, "}\n");
    return flush(&out, 0, err);
}
