/* The vocabulary in a GGUF's metadata. */
#include <string.h>

#include "model/family.h"
#include "text/splitters.h"
#include "text/vocab.h"

static int64_t token_id(const npk_gguf *gguf, const char *key, int64_t fallback, size_t count)
{
    int64_t id = npk_gguf_get_int(gguf, key, fallback);
    return id >= 0 && (uint64_t)id < count ? id : -1;
}

static npk_status choose_splitter(npk_vocab *vocab, const npk_gguf *gguf, const npk_family *family,
                                  npk_job *job, npk_error *err)
{
    const char *name = npk_gguf_get_string(gguf, "tokenizer.ggml.pre", NULL);
    if (family->gguf.splitter && (!name || npk_equal(name, "default")))
        name = family->gguf.splitter;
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

static npk_status read_merges(npk_vocab *vocab, const npk_gguf *gguf, npk_job *job, npk_error *err)
{
    const npk_gguf_value *merges = npk_gguf_find(gguf, "tokenizer.ggml.merges");
    vocab->merges = npk_gguf_string_at(merges, 0);
    vocab->merge_count = vocab->merges ? merges->count : 0;
    vocab->has_merges = vocab->splitter || vocab->merges;
    if (!vocab->merges)
        npk_notice(job,
                   "the GGUF's tokenizer has no merges, so it spells text out letter by letter");
    for (size_t i = 0; i < vocab->merge_count; i++)
        if (!memchr(vocab->merges[i].text, ' ', vocab->merges[i].length))
            return npk_refuse(err,
                              "tokenizer.ggml.merges: entry %zu is not two tokens with a "
                              "space between them",
                              i);
    return NPK_OK;
}

static npk_status read_tokens(npk_vocab *vocab, const npk_gguf *gguf, npk_error *err)
{
    const npk_gguf_value *tokens = npk_gguf_find(gguf, "tokenizer.ggml.tokens");
    const npk_gguf_value *types = npk_gguf_find(gguf, "tokenizer.ggml.token_type");
    if (tokens->count > NPK_MAX_TOKENS)
        return npk_refuse(err, "the tokenizer has %zu tokens; the limit is %d", tokens->count,
                          NPK_MAX_TOKENS);
    NPK_TRY(npk_vocab_expect(vocab, tokens->count, err));
    for (size_t id = 0; id < tokens->count; id++) {
        int64_t type = 1;
        npk_gguf_int_at(types, id, &type);
        NPK_TRY(npk_vocab_put(vocab, (int64_t)id, tokens->strings[id].text,
                              tokens->strings[id].length, npk_token_flags(type), err));
    }
    return NPK_OK;
}

/* A GGUF has no place for this, so llama.cpp too knows it of Phi-3 by itself. */
static void strip_after_turn_tokens(npk_vocab *vocab)
{
    for (npk_token *token = vocab->tokens; token < vocab->tokens + vocab->count; token++)
        if (token->flags & NPK_TOKEN_ADDED &&
            !npk_matches_any(token->text, "<unk> <s> <|endoftext|>"))
            token->flags |= NPK_TOKEN_RSTRIP;
}

npk_status npk_vocab_read_gguf(npk_vocab *vocab, const npk_gguf *gguf, const npk_family *family,
                               npk_job *job, npk_error *err)
{
    const char *kind = npk_gguf_get_string(gguf, "tokenizer.ggml.model", "none");
    if (!npk_gguf_string_at(npk_gguf_find(gguf, "tokenizer.ggml.tokens"), 0) ||
        npk_matches_any(kind, "none no_vocab"))
        return NPK_OK;
    bool pieces = npk_equal(kind, "llama"); /* SentencePiece, whose first three ids are fixed */
    vocab->file = "the GGUF's tokenizer";
    NPK_TRY(read_tokens(vocab, gguf, err));
    if (npk_equal(kind, "gpt2"))
        NPK_TRY(choose_splitter(vocab, gguf, family, job, err));
    else if (!pieces && !npk_equal(kind, "gemma4"))
        return npk_refuse(err, "tokenizer.ggml.model is '%s'; expected gpt2, llama or gemma4",
                          kind);

    size_t count = vocab->count;
    bool usually = !vocab->splitter || vocab->splitter->add_bos;
    vocab->unknown = token_id(gguf, "tokenizer.ggml.unknown_token_id", pieces ? 0 : -1, count);
    vocab->bos = token_id(gguf, "tokenizer.ggml.bos_token_id", pieces ? 1 : -1, count);
    vocab->eos = token_id(gguf, "tokenizer.ggml.eos_token_id", pieces ? 2 : -1, count);
    vocab->add_bos =
        vocab->bos >= 0 && npk_gguf_get_bool(gguf, "tokenizer.ggml.add_bos_token", usually);
    vocab->add_eos =
        vocab->eos >= 0 && npk_gguf_get_bool(gguf, "tokenizer.ggml.add_eos_token", false);
    if (npk_gguf_get_bool(gguf, "tokenizer.ggml.add_space_prefix", pieces))
        vocab->space_prefix = NPK_PREFIX_AS_GGUF;
    if (!pieces)
        return read_merges(vocab, gguf, job, err);

    if (family->gguf.strips_after_turns)
        strip_after_turn_tokens(vocab);
    vocab->scores = npk_gguf_find(gguf, "tokenizer.ggml.scores");
    if (!vocab->scores)
        npk_notice(job, "the GGUF's tokenizer has no scores, so tokens merge in the order of ids");
    return NPK_OK;
}
