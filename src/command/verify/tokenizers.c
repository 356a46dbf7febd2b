#include "command/verify/tokenizers.h"

#include <string.h>

#include "base/checked.h"
#include "format/foreign.h"
#include "text/passage.h"
#include "text/steps.h"

#define FILE_NAME "tokenizer.json"

enum { MAX_PROBE_BYTES = 8 << 20 };

/* What the steps before the merges act on. */
static const char awkward_text[] = " It's 1234567 o'CLOCK,  isn't it?\r\n\n\tcamelCaseHTTP a/b//c "
                                   "... \u00e9 e\u0301 \uff21 \u65e5\u672c\u8a9e \U0001F600 \n";

static bool compare_texts(npk_verifier *v, const npk_vocab *ours, const npk_vocab *source)
{
    static const npk_token none = {0};
    for (size_t id = 0; id < NPK_MAX(ours->count, source->count); id++) {
        const npk_token *a = id < ours->count ? &ours->tokens[id] : &none;
        const npk_token *b = id < source->count ? &source->tokens[id] : &none;
        bool is_added = (a->flags | b->flags) & NPK_TOKEN_ADDED;
        bool repeated = b->text && npk_vocab_find(source, b->text) != (int64_t)id;
        if ((npk_token_is_filler(a) && npk_token_is_filler(b)) || repeated ||
            npk_equal(a->text, b->text))
            continue;
        npk_notes_add(is_added && !a->text ? v->faults : &v->problems, FILE_NAME,
                      "token %zu is %s, but %s in the source", id,
                      a->text ? npk_quoted(a->text).text : "missing",
                      b->text ? npk_quoted(b->text).text : "missing");
        return false;
    }
    return true;
}

/* Every token that is whole characters, with white space of several kinds between. */
static void make_probe(npk_text *probe, const npk_tokenizer *tokenizer, const npk_vocab *vocab)
{
    npk_text_add(probe, awkward_text, strlen(awkward_text));
    for (uint32_t id = 0; id < vocab->count && probe->length < MAX_PROBE_BYTES; id++) {
        size_t start = probe->length;
        if (!npk_token_is_filler(&vocab->tokens[id]))
            npk_tokenizer_decode(tokenizer, id, probe);
        npk_slice added = {npk_text_get(probe) + start, probe->length - start};
        if (npk_utf8_prefix(added) != added.size)
            probe->length = start;
        npk_text_add(probe, "\n", 1);
    }
}

typedef struct {
    npk_tokenizer *tokenizer;
    npk_tokens tokens;
} side;

static npk_status compare_ids(npk_verifier *v, side *ours, side *source, const npk_vocab *vocab,
                              npk_text *probe, npk_error *err)
{
    make_probe(probe, source->tokenizer, vocab);
    NPK_TRY(npk_text_check(probe, err));
    NPK_TRY(npk_tokenizer_encode(ours->tokenizer, probe->data, probe->length, &ours->tokens, err));
    NPK_TRY(
        npk_tokenizer_encode(source->tokenizer, probe->data, probe->length, &source->tokens, err));
    size_t same = 0, count = source->tokens.count;
    while (same < NPK_MIN(count, ours->tokens.count) &&
           ours->tokens.ids[same] == source->tokens.ids[same])
        same++;
    const char *text = same < count ? npk_vocab_text(vocab, source->tokens.ids[same]) : NULL;
    if (same < count || ours->tokens.count != count)
        npk_notes_add(v->faults, FILE_NAME,
                      "cuts text into other tokens than the source does, first at %s",
                      npk_quoted(text ? text : "").text);
    return NPK_OK;
}

static npk_status compare_behaviour(npk_verifier *v, const npk_language *ours,
                                    const npk_language *source, npk_error *err)
{
    side a = {0}, b = {0};
    npk_text probe = {0};
    npk_error why;
    npk_status status = npk_language_tokenizer(source, v->source, &b.tokenizer, &why);
    if (status == NPK_OK)
        status = npk_language_tokenizer(ours, v->model, &a.tokenizer, &why);
    if (status == NPK_OK)
        status = compare_ids(v, &a, &b, &source->vocab, &probe, &why);
    if (status == NPK_ERR_INPUT)
        npk_notice(v->job, "the tokenizers have the same tokens, but could not be run: %s",
                   why.message);
    npk_text_free(&probe);
    npk_tokens_free(&a.tokens);
    npk_tokens_free(&b.tokens);
    npk_tokenizer_free(a.tokenizer);
    npk_tokenizer_free(b.tokenizer);
    return status == NPK_OK || status == NPK_ERR_INPUT ? NPK_OK
                                                       : npk_fail(err, status, "%s", why.message);
}

npk_status npk_compare_tokenizers(npk_verifier *v, const npk_language *ours,
                                  const npk_language *source, npk_error *err)
{
    npk_text expected = {0};
    npk_status status = npk_vocab_write(&source->vocab, &expected, NULL, err);
    bool same = expected.length == ours->vocab.json_size &&
                memcmp(npk_text_get(&expected), ours->vocab.json, expected.length) == 0;
    npk_text_free(&expected);
    if (status != NPK_OK || same || !compare_texts(v, &ours->vocab, &source->vocab))
        return status;
    return compare_behaviour(v, ours, source, err);
}
