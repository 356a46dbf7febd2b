#include "format/pickle.h"

#include <string.h>

#include "base/text.h"
#include "format/foreign.h"

enum { MAX_NODES = 1 << 20, MAX_MARKS = 32 };

typedef struct {
    npk_arena *arena;
    const uint8_t *at, *end;
    const char *allowed;
    npk_list stack, memo;
    size_t marks[MAX_MARKS], mark_count, nodes;
    npk_error *err;
} machine;

static npk_status malformed(const machine *m)
{
    return npk_refuse(m->err, "its pickle is damaged, or is no dictionary of tensors");
}

static npk_status take(machine *m, size_t size, const uint8_t **bytes)
{
    if (size > (size_t)(m->end - m->at))
        return malformed(m);
    *bytes = m->at;
    m->at += size;
    return NPK_OK;
}

static npk_status take_number(machine *m, size_t size, uint64_t *number)
{
    const uint8_t *bytes;
    *number = 0;
    NPK_TRY(size <= sizeof *number ? take(m, size, &bytes) : malformed(m));
    while (size--)
        *number = *number << 8 | bytes[size];
    return NPK_OK;
}

static npk_status push_node(machine *m, npk_pickle *node)
{
    if (++m->nodes > MAX_NODES)
        return npk_refuse(m->err, "its pickle has over %d values", MAX_NODES);
    return npk_list_push(&m->stack, m->arena, node, m->err);
}

static npk_status push(machine *m, npk_pickle value)
{
    npk_pickle *node = npk_arena_alloc(m->arena, 1, sizeof *node);
    if (node)
        *node = value;
    return push_node(m, node);
}

static npk_status push_number(machine *m, size_t size, bool is_signed)
{
    uint64_t number;
    NPK_TRY(take_number(m, size, &number));
    bool negative = is_signed && size && number >> (8 * size - 1);
    return push(m, (npk_pickle){NPK_PICKLE_NUMBER, .number = negative ? -1 : (int64_t)number});
}

static npk_status push_string(machine *m)
{
    uint64_t length;
    const uint8_t *bytes;
    NPK_TRY(take_number(m, 4, &length));
    NPK_TRY(take(m, length, &bytes));
    const char *text = npk_arena_copy(m->arena, (const char *)bytes, length);
    return text ? push(m, (npk_pickle){NPK_PICKLE_STRING, .text = text}) : npk_no_memory(m->err);
}

/* Two lines: the module, and the name in it. */
static npk_status push_name(machine *m)
{
    const uint8_t *start = m->at, *middle = memchr(start, '\n', (size_t)(m->end - start));
    const uint8_t *end = middle ? memchr(middle + 1, '\n', (size_t)(m->end - middle - 1)) : NULL;
    if (!end)
        return malformed(m);
    char *name = npk_arena_copy(m->arena, (const char *)start, (size_t)(end - start));
    if (!name)
        return npk_no_memory(m->err);
    name[middle - start] = '.';
    m->at = end + 1;
    if (!npk_matches_any(name, m->allowed))
        return npk_refuse(
            m->err, "its pickle asks for %s, which is no tensor of floats. Nothing in it was run",
            npk_quoted(name).text);
    return push(m, (npk_pickle){NPK_PICKLE_NAME, .text = name});
}

/* Moves the stack from `first` on to the end of `items`. */
static npk_status pop_into(machine *m, size_t first, npk_list *items)
{
    if (first > m->stack.count)
        return malformed(m);
    for (size_t i = first; i < m->stack.count; i++)
        NPK_TRY(npk_list_push(items, m->arena, m->stack.items[i], m->err));
    m->stack.count = first;
    return NPK_OK;
}

/* Past the end of the stack if there is none. */
static size_t pop_mark(machine *m)
{
    return m->mark_count ? m->marks[--m->mark_count] : SIZE_MAX;
}

static npk_status make_tuple(machine *m, size_t first)
{
    npk_pickle tuple = {.kind = NPK_PICKLE_TUPLE};
    NPK_TRY(pop_into(m, first, &tuple.items));
    return push(m, tuple);
}

static npk_status set_items(machine *m, size_t first)
{
    npk_pickle *dict = first && first <= m->stack.count ? m->stack.items[first - 1] : NULL;
    if (!dict || dict->kind != NPK_PICKLE_DICT || (m->stack.count - first) % 2)
        return malformed(m);
    return pop_into(m, first, &dict->items);
}

static npk_status make_call(machine *m)
{
    if (m->stack.count < 2)
        return malformed(m);
    const npk_pickle *arguments = m->stack.items[--m->stack.count];
    const npk_pickle *function = m->stack.items[--m->stack.count];
    if (function->kind != NPK_PICKLE_NAME || arguments->kind != NPK_PICKLE_TUPLE)
        return malformed(m);
    if (npk_equal(function->text, "collections.OrderedDict"))
        return arguments->items.count ? malformed(m)
                                      : push(m, (npk_pickle){.kind = NPK_PICKLE_DICT});
    return push(m, (npk_pickle){NPK_PICKLE_CALL, 0, function->text, arguments->items});
}

/* Python numbers what it remembers in order. */
static npk_status use_memo(machine *m, size_t size, bool remember)
{
    uint64_t index;
    NPK_TRY(take_number(m, size, &index));
    if (!remember)
        return index < m->memo.count ? push_node(m, m->memo.items[index]) : malformed(m);
    if (index != m->memo.count || index > MAX_NODES || !m->stack.count)
        return malformed(m);
    return npk_list_push(&m->memo, m->arena, m->stack.items[m->stack.count - 1], m->err);
}

static npk_status step(machine *m, uint8_t opcode)
{
    uint64_t number;
    /* clang-format off */
    switch (opcode) {
    case 0x80: return take_number(m, 1, &number); /* the protocol */
    case 'Q':  return NPK_OK;                     /* a persistent id */
    case 'N': case 0x88: case 0x89: return push_number(m, 0, false);
    case 'K':  return push_number(m, 1, false);
    case 'M':  return push_number(m, 2, false);
    case 'J':  return push_number(m, 4, true);
    case 0x8A: NPK_TRY(take_number(m, 1, &number));
               return push_number(m, number, true);
    case 'X':  return push_string(m);
    case 'c':  return push_name(m);
    case '}':  return push(m, (npk_pickle){.kind = NPK_PICKLE_DICT});
    case ')':  return make_tuple(m, m->stack.count);
    case 0x85: case 0x86: case 0x87: return make_tuple(m, m->stack.count - (opcode - 0x84u));
    case 't':  return make_tuple(m, pop_mark(m));
    case 's':  return set_items(m, m->stack.count - 2);
    case 'u':  return set_items(m, pop_mark(m));
    case 'R':  return make_call(m);
    case 'q': case 'r': return use_memo(m, opcode == 'q' ? 1 : 4, true);
    case 'h': case 'j': return use_memo(m, opcode == 'h' ? 1 : 4, false);
    case 'b':  return pop_into(m, m->stack.count - 1, &(npk_list){0}); /* attributes are dropped */
    case '(':  if (m->mark_count == MAX_MARKS) return malformed(m);
               m->marks[m->mark_count++] = m->stack.count;
               return NPK_OK;
    default:   return malformed(m);
    }
    /* clang-format on */
}

npk_status npk_pickle_parse(npk_arena *arena, const uint8_t *data, size_t size, const char *allowed,
                            const npk_pickle **root, npk_error *err)
{
    machine m = {arena, data, data + size, allowed, .err = err};
    while (m.at < m.end && *m.at != '.')
        NPK_TRY(step(&m, *m.at++));
    if (m.at == m.end || m.stack.count != 1)
        return malformed(&m);
    *root = m.stack.items[0];
    return (*root)->kind == NPK_PICKLE_DICT ? NPK_OK : malformed(&m);
}
