#include "text/bpe.h"

#include <stdio.h>
#include <string.h>

#include "base/checked.h"
#include "base/checksum.h"

#define NONE UINT32_MAX

enum { MAX_MERGES = 1 << 21 };

typedef struct {
    uint32_t offset, size, id; /* the spelling lies in `spellings` */
} entry;

typedef struct {
    uint32_t left, right, result;
} merge;

/* Both tables are probed linearly, are at most half full, and hold an index + 1. */
struct npk_bpe {
    char *spellings;
    entry *entries;
    merge *merges; /* by rank */
    uint32_t *by_spelling, *by_pair, *by_id;
    size_t spelling_mask, pair_mask, id_count;
    uint32_t unknown;
    bool byte_fallback, fuse_unknown, ignore_merges;
};

static uint32_t *new_table(npk_arena *arena, size_t count, size_t *mask)
{
    size_t slots = 2;
    while (slots < 2 * count)
        slots *= 2;
    *mask = slots - 1;
    return npk_arena_alloc(arena, slots, sizeof(uint32_t));
}

static uint32_t *spelling_slot(const npk_bpe *bpe, const char *bytes, size_t size)
{
    for (size_t at = npk_hash(bytes, size);; at++) {
        uint32_t *slot = &bpe->by_spelling[at & bpe->spelling_mask];
        const entry *held = *slot ? &bpe->entries[*slot - 1] : NULL;
        if (!held || (held->size == size && !memcmp(bpe->spellings + held->offset, bytes, size)))
            return slot;
    }
}

static uint32_t *pair_slot(const npk_bpe *bpe, uint32_t left, uint32_t right)
{
    const uint32_t pair[] = {left, right};
    for (size_t at = npk_hash(pair, sizeof pair);; at++) {
        uint32_t *slot = &bpe->by_pair[at & bpe->pair_mask];
        const merge *held = *slot ? &bpe->merges[*slot - 1] : NULL;
        if (!held || (held->left == left && held->right == right))
            return slot;
    }
}

static uint32_t find(const npk_bpe *bpe, const char *bytes, size_t size)
{
    uint32_t held = *spelling_slot(bpe, bytes, size);
    return held ? bpe->entries[held - 1].id : NONE;
}

npk_slice npk_bpe_token(const npk_bpe *bpe, uint32_t id)
{
    if (id >= bpe->id_count || !bpe->by_id[id])
        return (npk_slice){"", 0};
    const entry *found = &bpe->entries[bpe->by_id[id] - 1];
    return (npk_slice){bpe->spellings + found->offset, found->size};
}

static npk_status read_vocab(npk_bpe *bpe, npk_json_span vocab, npk_arena *arena, npk_text *token,
                             npk_error *err)
{
    /* A string is never longer decoded than it is in the file. */
    bpe->spellings = npk_arena_alloc(arena, vocab.bytes, 1);
    bpe->entries = npk_arena_alloc(arena, vocab.count, sizeof *bpe->entries);
    bpe->by_spelling = new_table(arena, vocab.count, &bpe->spelling_mask);
    if (!bpe->spellings || !bpe->entries || !bpe->by_spelling)
        return npk_no_memory(err);
    for (uint32_t i = 0, offset = 0; i < vocab.count; offset += bpe->entries[i++].size) {
        uint32_t id;
        NPK_TRY(npk_tokenizer_outline_token(&vocab.scanner, i, token, &id, err));
        memcpy(bpe->spellings + offset, token->data, token->length);
        bpe->entries[i] = (entry){offset, (uint32_t)token->length, id};
        *spelling_slot(bpe, token->data, token->length) = i + 1;
        bpe->id_count = NPK_MAX(bpe->id_count, (size_t)id + 1);
    }
    bpe->by_id = npk_arena_alloc(arena, bpe->id_count, sizeof *bpe->by_id);
    if (!bpe->by_id)
        return npk_no_memory(err);
    for (uint32_t i = 0; i < vocab.count; i++)
        bpe->by_id[bpe->entries[i].id] = i + 1;
    return NPK_OK;
}

static npk_status read_merges(npk_bpe *bpe, npk_json_span merges, npk_arena *arena,
                              npk_text *joined, npk_text *part, npk_error *err)
{
    bpe->merges = npk_arena_alloc(arena, merges.count + 1, sizeof *bpe->merges);
    bpe->by_pair = new_table(arena, merges.count, &bpe->pair_mask);
    if (!bpe->merges || !bpe->by_pair)
        return npk_no_memory(err);
    for (uint32_t rank = 0; rank < merges.count; rank++) {
        bool more;
        size_t cut = 0;
        NPK_TRY(npk_json_step(&merges.scanner, '[', rank == 0, NULL, &more, err));
        NPK_TRY(npk_tokenizer_outline_pair(&merges.scanner, joined, part, &cut, err));
        merge m = {find(bpe, joined->data, cut),
                   find(bpe, joined->data + cut, joined->length - cut),
                   find(bpe, joined->data, joined->length)};
        if (m.left == NONE || m.right == NONE || m.result == NONE)
            return npk_json_expected(&merges.scanner, "a merge of tokens in the vocabulary", err);
        bpe->merges[rank] = m;
        *pair_slot(bpe, m.left, m.right) = rank + 1;
    }
    return NPK_OK;
}

static npk_status check_kind(const npk_tokenizer_outline *outline, const char *origin,
                             npk_error *err)
{
    const char *type = npk_json_get_string(outline->model, "type", "BPE");
    if (!npk_equal(type, "BPE"))
        return npk_refuse(err, "%s: the model is of type '%s'; expected BPE", origin, type);
    if (*npk_json_get_string(outline->model, "continuing_subword_prefix", "") ||
        *npk_json_get_string(outline->model, "end_of_word_suffix", ""))
        return npk_refuse(err, "%s: subword prefixes and word suffixes are not supported", origin);
    if (!outline->vocab.count || outline->vocab.count > NPK_MAX_TOKENS ||
        outline->merges.count > MAX_MERGES)
        return npk_refuse(err, "%s has %zu tokens and %zu merges; expected 1 to %d and at most %d",
                          origin, outline->vocab.count, outline->merges.count, NPK_MAX_TOKENS,
                          MAX_MERGES);
    return NPK_OK;
}

npk_status npk_bpe_read(npk_bpe **out, const npk_tokenizer_outline *outline, const char *origin,
                        npk_arena *arena, npk_error *err)
{
    NPK_TRY(check_kind(outline, origin, err));
    npk_bpe *bpe = *out = npk_arena_alloc(arena, 1, sizeof *bpe);
    if (!bpe)
        return npk_no_memory(err);
    npk_text first = {0}, second = {0};
    npk_status status = read_vocab(bpe, outline->vocab, arena, &first, err);
    if (status == NPK_OK)
        status = read_merges(bpe, outline->merges, arena, &first, &second, err);
    npk_text_free(&first);
    npk_text_free(&second);
    NPK_TRY(status);

    const char *unknown = npk_json_get_string(outline->model, "unk_token", NULL);
    bpe->unknown = unknown ? find(bpe, unknown, strlen(unknown)) : NONE;
    bpe->byte_fallback = npk_json_get_bool(outline->model, "byte_fallback", false);
    bpe->fuse_unknown = npk_json_get_bool(outline->model, "fuse_unk", false);
    bpe->ignore_merges = npk_json_get_bool(outline->model, "ignore_merges", false);
    return NPK_OK;
}

/* A word is a linked list of symbols. A heap holds the possible merges as rank << 32 | position;
 * those that an earlier merge has spoilt are passed over when they come up. */
typedef struct {
    uint32_t id, previous, next;
} symbol;

typedef struct {
    const npk_bpe *bpe;
    symbol *symbols;
    uint32_t count;
    uint64_t *heap;
    size_t pending;
} word_state;

static void append(word_state *w, uint32_t id)
{
    w->symbols[w->count] = (symbol){id, w->count - 1, w->count + 1};
    w->count++;
}

static bool append_bytes(word_state *w, const char *bytes, size_t size)
{
    uint32_t before = w->count;
    for (size_t i = 0; i < size; i++) {
        char name[8];
        int length = snprintf(name, sizeof name, "<0x%02X>", (uint8_t)bytes[i]);
        uint32_t id = find(w->bpe, name, (size_t)length);
        if (id == NONE) {
            w->count = before;
            return false;
        }
        append(w, id);
    }
    return true;
}

/* A character that has no token, no byte tokens and no unknown token to stand for it is dropped. */
static void spell_out(word_state *w, npk_slice word)
{
    const npk_bpe *bpe = w->bpe;
    bool after_unknown = false;
    for (size_t at = 0, size; at < word.size; at += size) {
        size = npk_utf8_length(word.bytes + at, word.size - at);
        size += !size;
        uint32_t id = find(bpe, word.bytes + at, size);
        bool known = id != NONE;
        if (known)
            append(w, id);
        else if (bpe->byte_fallback)
            known = append_bytes(w, word.bytes + at, size);
        if (!known && bpe->unknown != NONE && !(after_unknown && bpe->fuse_unknown))
            append(w, bpe->unknown);
        after_unknown = !known;
    }
}

/* The rank + 1 of merging the symbol at `left` with the next, or 0. */
static uint32_t merge_at(const word_state *w, uint32_t left)
{
    if (left >= w->count || w->symbols[left].next >= w->count)
        return 0;
    return *pair_slot(w->bpe, w->symbols[left].id, w->symbols[w->symbols[left].next].id);
}

static void offer(word_state *w, uint32_t left)
{
    uint64_t key = (uint64_t)merge_at(w, left) << 32 | left;
    if (!(key >> 32))
        return;
    size_t at = w->pending++;
    for (; at && w->heap[(at - 1) / 2] > key; at = (at - 1) / 2)
        w->heap[at] = w->heap[(at - 1) / 2];
    w->heap[at] = key;
}

static uint64_t take(word_state *w)
{
    uint64_t least = w->heap[0], last = w->heap[--w->pending];
    size_t at = 0;
    for (size_t child; (child = 2 * at + 1) < w->pending; at = child) {
        child += child + 1 < w->pending && w->heap[child + 1] < w->heap[child];
        if (w->heap[child] >= last)
            break;
        w->heap[at] = w->heap[child];
    }
    w->heap[at] = last;
    return least;
}

static void merge_all(word_state *w)
{
    for (uint32_t i = 0; i < w->count; i++)
        offer(w, i);
    while (w->pending) {
        uint64_t key = take(w);
        uint32_t position = (uint32_t)key, rank = (uint32_t)(key >> 32);
        if (merge_at(w, position) != rank)
            continue;
        symbol *left = &w->symbols[position], *right = &w->symbols[left->next];
        left->id = w->bpe->merges[rank - 1].result;
        left->next = right->next;
        right->next = NONE;
        if (left->next < w->count)
            w->symbols[left->next].previous = position;
        offer(w, left->previous);
        offer(w, position);
    }
}

npk_status npk_bpe_encode(const npk_bpe *bpe, npk_slice word, npk_buffer *scratch,
                          npk_tokens *tokens, npk_error *err)
{
    uint32_t whole = bpe->ignore_merges ? find(bpe, word.bytes, word.size) : NONE;
    if (whole != NONE)
        return npk_tokens_push(tokens, whole, err);

    /* There is at most a symbol a byte. Each merge takes one offer and makes two. */
    word_state w = {.bpe = bpe};
    w.heap = npk_buffer_reserve(scratch, word.size * (2 * sizeof *w.heap + sizeof *w.symbols) + 1);
    if (!w.heap)
        return npk_no_memory(err);
    w.symbols = (symbol *)(w.heap + 2 * word.size);
    spell_out(&w, word);
    merge_all(&w);
    for (uint32_t at = 0; at < w.count; at = w.symbols[at].next)
        NPK_TRY(npk_tokens_push(tokens, w.symbols[at].id, err));
    return NPK_OK;
}
