/* The vocabulary in a Hugging Face folder, as transformers puts it together. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/checked.h"
#include "base/files.h"
#include "format/foreign.h"
#include "text/splitters.h"
#include "text/vocab.h"

/* Reads {"text": id, ...} with `count` members. */
static npk_status read_token_map(npk_vocab *vocab, npk_json_scanner scanner, size_t count,
                                 npk_error *err)
{
    npk_text token = {0};
    npk_status status = npk_vocab_expect(vocab, NPK_MIN(count, NPK_MAX_TOKENS), err);
    for (size_t i = 0; status == NPK_OK && i < count; i++) {
        uint32_t id;
        status = npk_tokenizer_outline_token(&scanner, i, &token, &id, err);
        if (status == NPK_OK)
            status =
                npk_vocab_put(vocab, id, npk_arena_copy(vocab->arena, token.data, token.length),
                              token.length, 0, err);
    }
    npk_text_free(&token);
    return status;
}

static uint32_t flags_of(const npk_json *token)
{
    bool special = npk_json_get_bool(token, "special", false);
    return NPK_TOKEN_ADDED | (special ? NPK_TOKEN_SPECIAL : 0u) |
           (npk_json_get_bool(token, "lstrip", false) ? NPK_TOKEN_LSTRIP : 0u) |
           (npk_json_get_bool(token, "rstrip", false) ? NPK_TOKEN_RSTRIP : 0u) |
           (npk_json_get_bool(token, "normalized", !special) ? NPK_TOKEN_NORMALIZED : 0u) |
           (npk_json_get_bool(token, "single_word", false) ? NPK_TOKEN_SINGLE_WORD : 0u);
}

/* tokenizers ignores the id that an added token states. It takes the vocabulary's id for that text,
 * or else the next free one. */
static npk_status read_added_tokens(npk_vocab *vocab, npk_error *err)
{
    const npk_json *added = npk_json_get(vocab->outline.settings, "added_tokens");
    bool has_map = vocab->count > 0;
    for (size_t i = 0; i < npk_json_length(added); i++) {
        const npk_json *token = npk_json_at(added, i), *content = npk_json_get(token, "content");
        const char *text = npk_json_as_string(content, "");
        int64_t stated = npk_json_get_int(token, "id", -1), known = npk_vocab_find(vocab, text);
        if (has_map && known < 0 && stated != (int64_t)vocab->count) {
            npk_notes_add(vocab->mended, vocab->file,
                          "the added token %s states the id %" PRId64 ", but would get %zu",
                          npk_quoted(text).text, stated, vocab->count);
            vocab->edited = true;
        }
        NPK_TRY(npk_vocab_put(vocab, known >= 0 ? known : stated, text,
                              npk_json_string_size(content), flags_of(token), err));
    }
    return NPK_OK;
}

static npk_status read_tokenizer_json(npk_vocab *vocab, const char *dir, npk_error *err)
{
    static const char *const leftovers[] = {"truncation", "padding"};
    npk_tokenizer_outline *outline = &vocab->outline;
    char *text, *path = npk_arena_printf(vocab->arena, "%s/%s", dir, vocab->file);
    if (!path)
        return npk_no_memory(err);
    NPK_TRY(npk_read_model_text(dir, vocab->file, NPK_MAX_TOKENIZER_BYTES, vocab->arena, &text,
                                &vocab->json_size, err));
    vocab->json = text;
    NPK_TRY(npk_tokenizer_outline_read(outline, text, vocab->json_size, path, vocab->arena, err));
    if (!outline->vocab.count)
        return npk_refuse(err, "%s has no vocabulary", path);
    if (npk_json_peek(&outline->vocab.scanner) == '{')
        NPK_TRY(read_token_map(vocab, outline->vocab.scanner, outline->vocab.count, err));
    NPK_TRY(read_added_tokens(vocab, err));

    vocab->edited |= outline->is_loose;
    for (size_t i = 0; i < NPK_COUNT(leftovers); i++) {
        if (npk_json_get(outline->settings, leftovers[i])) {
            npk_notes_add(vocab->mended, vocab->file,
                          "%s is set, which a runtime would apply to every prompt", leftovers[i]);
            vocab->edited = true;
        }
    }
    return NPK_OK;
}

static npk_status read_tokenizer_model(npk_vocab *vocab, const char *dir, const npk_json *settings,
                                       const char *model_type, npk_error *err)
{
    npk_path path;
    char *data;
    size_t size;
    NPK_TRY(npk_path_join(&path, dir, vocab->file, err));
    NPK_TRY(npk_refuse_failed_download(path.text, "a SentencePiece model", err));
    NPK_TRY(npk_read_whole(path.text, NPK_MAX_TOKENIZER_BYTES, &data, &size, err));
    npk_status status = npk_vocab_read_pieces(vocab, data, size, err);
    free(data);
    const char *kind = npk_json_get_string(settings, "tokenizer_class", model_type);
    if (!npk_matches_any(kind, "Gemma* gemma*") &&
        npk_json_get_bool(settings, "add_prefix_space", true))
        vocab->space_prefix =
            npk_json_get_bool(settings, "legacy", false) ? NPK_PREFIX_ALWAYS : NPK_PREFIX_FIRST;
    return status;
}

/* A line is "a b", but for a first one that gives a version. */
static npk_status read_merge_lines(npk_vocab *vocab, const char *dir, npk_error *err)
{
    char *text;
    size_t size, lines = 1;
    NPK_TRY(npk_read_model_text(dir, "merges.txt", NPK_MAX_TOKENIZER_BYTES, vocab->arena, &text,
                                &size, err));
    for (size_t at = 0; at < size; at++)
        lines += text[at] == '\n' && at && text[at - 1] != '\n';
    if (lines > NPK_MAX_TOKENS)
        return npk_refuse(err, "%s/merges.txt has %zu lines; the limit is %d", dir, lines,
                          NPK_MAX_TOKENS);
    npk_gguf_string *merges = npk_arena_alloc(vocab->arena, lines, sizeof *merges);
    if (!merges)
        return npk_no_memory(err);
    vocab->merges = merges;
    vocab->has_merges = true;
    for (char *line = text; line < text + size; line += strcspn(line, "\n") + 1) {
        size_t length = strcspn(line, "\r\n");
        if (!length || (line == text && npk_starts_with(line, "#version")))
            continue;
        if (!memchr(line, ' ', length) || vocab->merge_count == lines)
            return npk_refuse(
                err, "%s/merges.txt: merge %zu is not two tokens with a space between them", dir,
                vocab->merge_count + 1);
        merges[vocab->merge_count++] = (npk_gguf_string){.text = line, .length = length};
    }
    return NPK_OK;
}

static npk_status read_vocab_and_merges(npk_vocab *vocab, const char *dir, const npk_json *settings,
                                        const char *model_type, npk_error *err)
{
    char *text;
    size_t size;
    npk_json_span span;
    NPK_TRY(npk_read_model_text(dir, vocab->file, NPK_MAX_TOKENIZER_BYTES, vocab->arena, &text,
                                &size, err));
    npk_json_scanner scanner = npk_json_scan(text, size, vocab->file);
    NPK_TRY(npk_json_pass_span(&scanner, &span, err));
    NPK_TRY(read_token_map(vocab, span.scanner, span.count, err));

    const char *kind = npk_json_get_string(settings, "tokenizer_class", model_type);
    vocab->splitter = npk_splitter_find(npk_matches_any(kind, "Qwen3_5* qwen3_5*") ? "qwen35"
                                        : npk_matches_any(kind, "Qwen* qwen*")     ? "qwen2"
                                                                                   : "gpt-2");
    return read_merge_lines(vocab, dir, err);
}

/* A token that `file` lists. One that the vocabulary has as an added token stays as it is there. */
static npk_status add_listed(npk_vocab *vocab, const char *file, int64_t id, const char *text,
                             uint32_t flags, npk_error *err)
{
    int64_t known = npk_vocab_find(vocab, text);
    if (!*text ||
        (vocab->json && known >= 0 && vocab->tokens[known].flags & NPK_TOKEN_ADDED && known == id))
        return NPK_OK;
    if (vocab->json && known >= 0 && known != id)
        npk_notes_add(vocab->mended, file, "gives %s the id %" PRId64 ", but %s gives it %" PRId64,
                      npk_quoted(text).text, id, vocab->file, known);
    else if (vocab->json)
        npk_notes_add(vocab->mended, vocab->file,
                      "lacks the added token %s, which %s gives the id %" PRId64,
                      npk_quoted(text).text, file, id);
    vocab->edited = true;
    return npk_vocab_put(vocab, known >= 0 ? known : id, text, strlen(text), flags, err);
}

static npk_status add_listed_tokens(npk_vocab *vocab, const char *dir, const npk_json *settings,
                                    npk_error *err)
{
    const npk_json *by_id = npk_json_get(settings, "added_tokens_decoder");
    npk_json *by_text;
    NPK_TRY(npk_read_model_json(dir, "added_tokens.json", vocab->arena, &by_text, err));
    for (npk_json_member m = {0}; npk_json_next(by_id, &m);)
        NPK_TRY(add_listed(vocab, "tokenizer_config.json", strtoll(m.key, NULL, 10),
                           npk_json_get_string(m.value, "content", ""), flags_of(m.value), err));
    for (npk_json_member m = {0}; npk_json_next(by_text, &m);) {
        if (npk_json_as_int(m.value, -1) < 0)
            return npk_refuse(err, "%s/added_tokens.json: %s has no id", dir,
                              npk_quoted(m.key).text);
        if (!by_id || npk_vocab_find(vocab, m.key) < 0)
            NPK_TRY(add_listed(vocab, "added_tokens.json", npk_json_as_int(m.value, -1), m.key,
                               NPK_TOKEN_ADDED | NPK_TOKEN_NORMALIZED, err));
    }
    return NPK_OK;
}

npk_status npk_vocab_read_folder(npk_vocab *vocab, const char *dir, const npk_json *settings,
                                 const char *model_type, npk_error *err)
{
    vocab->bos = vocab->eos = vocab->unknown = -1;
    if (npk_dir_has(dir, vocab->file = "tokenizer.json"))
        NPK_TRY(read_tokenizer_json(vocab, dir, err));
    else if (npk_dir_has(dir, vocab->file = "tokenizer.model"))
        NPK_TRY(read_tokenizer_model(vocab, dir, settings, model_type, err));
    else if (npk_dir_has(dir, vocab->file = "vocab.json") && npk_dir_has(dir, "merges.txt"))
        NPK_TRY(read_vocab_and_merges(vocab, dir, settings, model_type, err));
    else
        return NPK_OK;
    return add_listed_tokens(vocab, dir, settings, err);
}
