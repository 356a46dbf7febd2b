#include "format/fconst_order.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/checked.h"
#include "base/files.h"
#include "base/text.h"

enum { FIELDS = 7, MAX_FILE_BYTES = 1 << 20 };

/* Measured on AMD's published packs by the 1bit engine's authors. Never add a computed row. */
static const npk_fconst_order measured[] = {
    {576, 9, 30, 3776, 4, 1, 76800, "SmolLM2-135M-Instruct"},
    {896, 14, 24, 1856, 16, 2, 34816, "Qwen2.5-0.5B-Instruct"},
    {1536, 12, 28, 3136, 7, 1, 226304, "Qwen2.5-1.5B-Instruct"},
    {2048, 16, 28, 8512, 3, 1, 1183744, "Qwen3-1.7B"},
    {2048, 16, 36, 4160, 9, 1, 295936, "Qwen2.5-3B-Instruct"},
    {2048, 32, 16, 8512, 5, 1, 591872, "Llama-3.2-1B-Instruct"},
    {2560, 32, 36, 9536, 5, 1, 1462272, "Qwen3-4B"},
    {3072, 24, 28, 10560, 4, 1, 1740800, "Llama-3.2-3B"},
    {3072, 32, 32, 10560, 2, 1, 5222400, "Phi-3.5-mini-instruct"},
    {3584, 28, 28, 7232, 8, 1, 1009664, "Qwen2.5-7B-Instruct"},
    {4096, 32, 32, 12608, 5, 1, 2297856, "Mistral-7B-Instruct-v0.2"},
    {4096, 32, 36, 12608, 5, 1, 2297856, "Qwen3-8B"},
};

/* The length of the blank at `at`: a space, a tab, or the no-break space that pasting brings. */
static size_t blank_length(const char *at, const char *end)
{
    if (*at == ' ' || *at == '\t')
        return 1;
    return end - at >= 2 && memcmp(at, "\xC2\xA0", 2) == 0 ? 2 : 0;
}

/* Returns how many numbers the line has, or -1 if it holds anything else. */
static int parse_numbers(const char *at, const char *end, uint64_t numbers[FIELDS])
{
    int count = 0;
    while (at < end && *at != '#') {
        size_t blank = blank_length(at, end);
        at += blank;
        if (blank)
            continue;
        if (*at < '0' || *at > '9' || count == FIELDS)
            return -1;
        uint64_t value = 0;
        for (; at < end && *at >= '0' && *at <= '9'; at++) {
            value = 10 * value + (uint64_t)(*at - '0');
            if (value > UINT32_MAX)
                return -1;
        }
        numbers[count++] = value;
    }
    return count;
}

static npk_status check_row(const npk_fconst_order *row, npk_error *err)
{
    if (!row->hidden || !row->heads || !row->layers || !row->tile)
        return npk_refuse(err, "%s: hidden, heads, layers and tile must be above 0", row->origin);
    if (!row->rot || row->rot >= row->n_tiles)
        return npk_refuse(err,
                          "%s: rot is %" PRIu64 " and n_tiles %" PRIu64 "; expected 0 < rot < "
                          "n_tiles%s. A row is: hidden heads layers prefix n_tiles rot tile",
                          row->origin, row->rot, row->n_tiles,
                          row->tile < row->n_tiles ? " (are rot and tile exchanged?)" : "");
    return NPK_OK;
}

static npk_status add_row(const npk_fconst_order *row, npk_arena *arena, npk_list *rows,
                          npk_error *err)
{
    npk_fconst_order *copy = npk_arena_alloc(arena, 1, sizeof *copy);
    if (copy)
        *copy = *row;
    return npk_list_push(rows, arena, copy, err);
}

npk_status npk_fconst_orders_parse(const char *text, size_t size, const char *origin,
                                   npk_arena *arena, npk_list *rows, npk_error *err)
{
    for (size_t at = 0, line = 1; at < size; line++) {
        size_t end = at;
        while (end < size && text[end] != '\n' && text[end] != '\r')
            end++;
        uint64_t n[FIELDS];
        int count = parse_numbers(text + at, text + end, n);
        at = end + (size - end >= 2 && memcmp(text + end, "\r\n", 2) == 0 ? 2 : 1);
        if (!count)
            continue;
        if (count != FIELDS)
            return npk_refuse(err,
                              "%s, line %zu: expected seven whole numbers below 2^32, as "
                              "'npu-pack twin' prints them: hidden heads layers prefix n_tiles "
                              "rot tile",
                              origin, line);
        npk_fconst_order row = {n[0], n[1], n[2], n[3], n[4], n[5], n[6], NULL};
        row.origin = npk_arena_printf(arena, "%s, line %zu", origin, line);
        if (!row.origin)
            return npk_no_memory(err);
        NPK_TRY(check_row(&row, err));
        NPK_TRY(add_row(&row, arena, rows, err));
    }
    return NPK_OK;
}

npk_status npk_fconst_orders_load(const char *path, npk_arena *arena, npk_list *rows,
                                  npk_error *err)
{
    for (size_t i = 0; i < NPK_COUNT(measured); i++)
        NPK_TRY(add_row(&measured[i], arena, rows, err));
    if (!path)
        return NPK_OK;
    char *text;
    size_t size;
    NPK_TRY(npk_read_text(path, MAX_FILE_BYTES, &text, &size, err));
    npk_status status = npk_fconst_orders_parse(text, size, path, arena, rows, err);
    free(text);
    return status;
}

bool npk_fconst_same_key(const npk_fconst_order *a, const npk_fconst_order *b)
{
    return a->hidden == b->hidden && a->heads == b->heads && a->layers == b->layers;
}

npk_status npk_fconst_order_find(const npk_list *rows, const npk_fconst_order *key,
                                 const npk_fconst_order **row, npk_error *err)
{
    const npk_fconst_order *first = *row = NULL;
    for (size_t i = 0; i < rows->count; i++) {
        const npk_fconst_order *other = rows->items[i];
        if (!npk_fconst_same_key(other, key))
            continue;
        if (!first)
            first = other;
        if (first->prefix != other->prefix || npk_fconst_shift(first) != npk_fconst_shift(other) ||
            npk_fconst_span(first) != npk_fconst_span(other))
            return npk_refuse(err,
                              "two different rows have the same key: '%s' (%s) and '%s' (%s); "
                              "'npu-pack twin --check-row' tells which is wrong",
                              npk_fconst_order_line(first).text, first->origin,
                              npk_fconst_order_line(other).text, other->origin);
    }
    *row = first;
    return NPK_OK;
}

npk_fconst_line npk_fconst_order_line(const npk_fconst_order *order)
{
    npk_fconst_line line;
    snprintf(line.text, sizeof line.text,
             "%" PRIu64 " %" PRIu64 " %" PRIu64 " %" PRIu64 " %" PRIu64 " %" PRIu64 " %" PRIu64,
             order->hidden, order->heads, order->layers, order->prefix, order->n_tiles, order->rot,
             order->tile);
    return line;
}
