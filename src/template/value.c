#include "template/value.h"

#include "template/unicode.h"

/* Spare bytes around a string or list. Whichever value reaches the edge of the used part may grow
 * past it without a copy, so `out = out + more` takes linear time and memory. */
typedef struct tpl_room {
    char *first, *last; /* of the used part */
    size_t before, after;
} tpl_room;

enum { FIRST_ROOM = 64, KEYS_PER_STEP = 8 };

const char *npk_tpl_kind_name(tpl_value v)
{
    static const char *const names[] = {
        "nothing", "an undefined value", "none",        "a boolean",   "an integer",
        "a float", "a string",           "a list",      "a tuple",     "a range",
        "a dict",  "a dict's view",      "a generator", "a namespace", "a loop",
        "a macro", "a function"};
    return names[v.kind];
}

tpl_value npk_tpl_mismatch(tpl_run *run, tpl_value found, const char *wanted)
{
    if (found.kind == TPL_UNDEFINED && found.size)
        return tpl_fail(run, "'%.*s' is undefined; expected %s", TPL_QUOTED(found), wanted);
    return tpl_fail(run, "found %s; expected %s", npk_tpl_kind_name(found), wanted);
}

tpl_value npk_tpl_need_string(tpl_run *run, tpl_value v)
{
    if (v.kind == TPL_STRING)
        return v;
    npk_tpl_mismatch(run, v, "a string");
    return tpl_empty(TPL_STRING);
}

int64_t npk_tpl_need_int(tpl_run *run, tpl_value v, int64_t if_not_given)
{
    if (tpl_is_whole(v))
        return v.integer;
    if (tpl_is_given(v))
        npk_tpl_mismatch(run, v, "an integer");
    return if_not_given;
}

bool npk_tpl_is_true(tpl_value v)
{
    if (tpl_is_number(v))
        return v.kind == TPL_REAL ? v.real != 0 : v.integer != 0;
    return v.kind > TPL_VIEW || (v.kind >= TPL_STRING && v.size);
}

tpl_value npk_tpl_box(tpl_run *run, tpl_kind kind, tpl_value content)
{
    tpl_value *cell = npk_tpl_alloc(run, 1, sizeof *cell);
    if (!cell)
        return tpl_empty(TPL_UNDEFINED);
    *cell = content;
    return (tpl_value){.kind = kind, .cell = cell};
}

/* Copies `v`, of `size` bytes, to a place with the given room on either side. */
static bool make_room(tpl_run *run, tpl_value *v, size_t size, size_t before, size_t after)
{
    tpl_room *room = npk_tpl_alloc(run, 1, sizeof *room + before + size + after);
    if (!room)
        return false;
    char *first = (char *)(room + 1) + before;
    *room = (tpl_room){first, first + size, before, after};
    v->bytes = memcpy(first, v->bytes, size);
    v->room = room;
    return true;
}

/* Adds `more` at one end of `v`. What has outgrown its room once is likely to go on growing. */
static tpl_value grow(tpl_run *run, tpl_value v, tpl_value more, bool in_front)
{
    size_t unit = v.kind == TPL_STRING ? 1 : (v.kind == TPL_DICT ? 2 : 1) * sizeof(tpl_value);
    size_t size = v.size * unit, extra = more.size * unit;
    const tpl_room *room = v.room;
    bool fits = room && (in_front ? room->first == v.bytes && room->before >= extra
                                  : room->last == v.bytes + size && room->after >= extra);
    size_t wanted = extra + (room ? size : FIRST_ROOM);
    if (!tpl_scan(run, extra) ||
        (!fits && !make_room(run, &v, size, in_front ? wanted : 0, in_front ? FIRST_ROOM : wanted)))
        return tpl_empty(v.kind);
    if (in_front) {
        v.room->before -= extra;
        v.room->first -= extra;
        v.bytes = memcpy(v.room->first, more.bytes, extra);
    } else {
        memcpy(v.room->last, more.bytes, extra);
        v.room->after -= extra;
        v.room->last += extra;
    }
    v.size += more.size;
    return v;
}

tpl_value npk_tpl_join(tpl_run *run, tpl_value a, tpl_value b)
{
    if (!a.size || !b.size)
        return a.size ? a : b;
    return b.room && b.size > a.size ? grow(run, b, a, true) : grow(run, a, b, false);
}

void npk_tpl_push(tpl_run *run, tpl_value *list, tpl_value item)
{
    *list = grow(run, *list, tpl_sequence(list->kind, &item, 1), false);
}

/* The number of the pair that has `key`, or the dict's size. */
static size_t position_of(tpl_run *run, tpl_value dict, tpl_value key)
{
    if (key.kind == TPL_LIST || key.kind == TPL_DICT)
        npk_tpl_mismatch(run, key, "a key for a dict");
    size_t i = 0;
    for (; i < dict.size && tpl_ok(run); i++) {
        const tpl_value *other = &dict.items[2 * i];
        bool differs =
            key.kind == TPL_STRING && (other->kind != TPL_STRING || other->size != key.size ||
                                       (key.size && *other->bytes != *key.bytes));
        if (!differs && npk_tpl_equal(run, *other, key))
            break;
    }
    return tpl_spend(run, i / KEYS_PER_STEP) ? i : dict.size;
}

tpl_value npk_tpl_find(tpl_run *run, tpl_value dict, tpl_value key)
{
    size_t i = position_of(run, dict, key);
    return i < dict.size ? dict.items[2 * i + 1] : tpl_empty(TPL_MISSING);
}

void npk_tpl_put(tpl_run *run, tpl_value *dict, tpl_value key, tpl_value item)
{
    size_t i = position_of(run, *dict, key);
    if (i < dict->size)
        ((tpl_value *)dict->items)[2 * i + 1] = item;
    else
        *dict = grow(run, *dict, tpl_sequence(TPL_DICT, (tpl_value[]){key, item}, 1), false);
}

static tpl_value characters(tpl_run *run, tpl_value string)
{
    size_t count = npk_tpl_length(run, string);
    tpl_value *items = npk_tpl_alloc(run, count, sizeof *items);
    for (size_t i = 0, at = 0; items && i < count; i++) {
        size_t start = at;
        npk_tpl_next_point(string, &at);
        items[i] = tpl_string(string.bytes + start, at - start);
    }
    return tpl_sequence(TPL_LIST, items, count);
}

tpl_value npk_tpl_items(tpl_run *run, tpl_value iterable)
{
    if (iterable.kind == TPL_STRING)
        return characters(run, iterable);
    if (iterable.kind >= TPL_LIST && iterable.kind <= TPL_VIEW)
        return iterable;
    if (iterable.kind == TPL_GENERATOR) {
        tpl_value items = *iterable.cell;
        iterable.cell->kind = TPL_MISSING;
        if (items.kind != TPL_MISSING)
            return items;
        npk_tpl_fail(run, "a second pass over a generator is not supported; add '| list'");
    } else if (iterable.kind != TPL_UNDEFINED) {
        npk_tpl_mismatch(run, iterable, "something to iterate over");
    }
    return tpl_empty(TPL_LIST);
}

tpl_value npk_tpl_pairs(tpl_run *run, tpl_value dict)
{
    if (dict.kind != TPL_DICT)
        npk_tpl_mismatch(run, dict, "a dict");
    tpl_value *pairs = npk_tpl_alloc(run, dict.size, sizeof *pairs);
    for (size_t i = 0; pairs && i < dict.size; i++)
        pairs[i] = tpl_sequence(TPL_TUPLE, &dict.items[2 * i], 2);
    return tpl_sequence(TPL_LIST, pairs, dict.size);
}

size_t npk_tpl_length(tpl_run *run, tpl_value v)
{
    if (v.kind >= TPL_LIST && v.kind <= TPL_VIEW)
        return v.size;
    size_t count = 0;
    if (v.kind == TPL_STRING && tpl_scan(run, v.size))
        for (size_t i = 0; i < v.size; i++)
            count += tpl_starts_character(v.bytes[i]);
    else if (v.kind != TPL_UNDEFINED)
        npk_tpl_mismatch(run, v, "something with a length");
    return count;
}
