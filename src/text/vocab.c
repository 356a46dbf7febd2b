#include "text/vocab.h"

#include <inttypes.h>
#include <string.h>

#include "base/checked.h"
#include "format/foreign.h"

static npk_status reserve(npk_vocab *vocab, size_t count, npk_error *err)
{
    size_t capacity = NPK_MIN(count + count / 8 + 1024, NPK_MAX_TOKENS);
    npk_token *tokens = npk_arena_alloc(vocab->arena, capacity, sizeof *tokens);
    if (!tokens)
        return npk_no_memory(err);
    if (vocab->count)
        memcpy(tokens, vocab->tokens, vocab->count * sizeof *tokens);
    vocab->tokens = tokens;
    vocab->capacity = capacity;
    return NPK_OK;
}

npk_status npk_vocab_expect(npk_vocab *vocab, size_t count, npk_error *err)
{
    NPK_TRY(reserve(vocab, count, err));
    return npk_index_reserve(&vocab->by_text, vocab->arena, count, err);
}

npk_status npk_vocab_put(npk_vocab *vocab, int64_t id, const char *text, size_t length,
                         uint32_t flags, npk_error *err)
{
    if (!text)
        return npk_no_memory(err);
    if (id < 0 || id >= NPK_MAX_TOKENS)
        return npk_refuse(err, "%s: the token %s has the id %" PRId64 "; the limit is %d",
                          vocab->file, npk_quoted(text).text, id, NPK_MAX_TOKENS);
    if ((size_t)id >= vocab->capacity)
        NPK_TRY(reserve(vocab, 2 * (size_t)id, err));
    vocab->tokens[id] = (npk_token){text, (uint32_t)length, length ? flags : 0};
    vocab->count = NPK_MAX(vocab->count, (size_t)id + 1);
    /* The index holds id + 1 in place of a pointer, since the tokens move as they grow. */
    void *number = (void *)(uintptr_t)(id + 1); /* NOLINT(performance-no-int-to-ptr) */
    return strlen(text) == length ? npk_index_put(&vocab->by_text, vocab->arena, text, number, err)
                                  : NPK_OK;
}

const char *npk_vocab_text(const npk_vocab *vocab, int64_t id)
{
    return id >= 0 && (uint64_t)id < vocab->count ? vocab->tokens[id].text : NULL;
}

int64_t npk_vocab_find(const npk_vocab *vocab, const char *text)
{
    int64_t id = text ? (int64_t)(uintptr_t)npk_index_get(&vocab->by_text, text) - 1 : -1;
    return npk_equal(npk_vocab_text(vocab, id), text) ? id : -1; /* it may have been renamed */
}

bool npk_token_is_filler(const npk_token *token)
{
    return !token->text || npk_matches_any(token->text, "[PAD* <dummy*");
}

size_t npk_vocab_used(const npk_vocab *vocab)
{
    size_t count = vocab->count;
    while (count && npk_token_is_filler(&vocab->tokens[count - 1]) &&
           !(vocab->tokens[count - 1].flags & NPK_TOKEN_SPECIAL))
        count--;
    return count;
}

uint32_t npk_token_flags(int64_t type)
{
    enum { NORMAL = 1, UNKNOWN, CONTROL, USER_DEFINED };
    if (type == UNKNOWN || type == CONTROL)
        return NPK_TOKEN_ADDED | NPK_TOKEN_SPECIAL;
    return type == USER_DEFINED ? NPK_TOKEN_ADDED : type == NORMAL ? NPK_TOKEN_MERGED : 0;
}

bool npk_vocab_make_special(npk_vocab *vocab, int64_t id)
{
    if (!npk_vocab_text(vocab, id) || vocab->tokens[id].flags & NPK_TOKEN_ADDED ||
        !vocab->tokens[id].length)
        return false;
    vocab->tokens[id].flags |= NPK_TOKEN_ADDED | NPK_TOKEN_SPECIAL;
    vocab->edited = true;
    return true;
}

bool npk_vocab_can_merge(const npk_vocab *vocab, npk_text *joined, size_t cut)
{
    if (joined->failed || strlen(joined->data) != joined->length)
        return true; /* tokens with a NUL are not in the index */
    char after = joined->data[cut];
    bool found =
        npk_vocab_find(vocab, joined->data) >= 0 && npk_vocab_find(vocab, joined->data + cut) >= 0;
    joined->data[cut] = '\0';
    found = found && npk_vocab_find(vocab, joined->data) >= 0;
    joined->data[cut] = after;
    return found;
}

void npk_vocab_notice_repeats(const npk_vocab *vocab, npk_job *job)
{
    size_t repeats = 0, first = 0;
    for (size_t id = 0; vocab->by_text.count < vocab->count && id < vocab->count; id++) {
        const npk_token *token = &vocab->tokens[id];
        if (token->length && strlen(token->text) == token->length &&
            npk_vocab_find(vocab, token->text) != (int64_t)id && !repeats++)
            first = id;
    }
    if (repeats)
        npk_notice(job,
                   "the ids %zu and %" PRId64 " have one text, %s, so only the second can be read "
                   "or printed (%zu such ids)",
                   first, npk_vocab_find(vocab, vocab->tokens[first].text),
                   npk_quoted(vocab->tokens[first].text).text, repeats);
}
