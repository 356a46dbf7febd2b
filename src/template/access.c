/* v.name, v[key] and slices. Jinja tries v.name as an attribute and then as a key, and v[key] the
 * other way round: so a schema's .items is the method, and its ['items'] the member. */
#include "template/builtin.h"
#include "template/scope.h"
#include "template/unicode.h"

static tpl_value or_undefined(tpl_value found, tpl_value name)
{
    if (found.kind != TPL_MISSING)
        return found;
    name = name.kind == TPL_STRING ? name : tpl_empty(TPL_STRING);
    return (tpl_value){.kind = TPL_UNDEFINED, .size = name.size, .bytes = name.bytes};
}

static tpl_value python_attribute(tpl_run *run, tpl_value v, tpl_value name)
{
    if (v.kind == TPL_NAMESPACE)
        return npk_tpl_find(run, *v.cell, name);
    if (v.kind == TPL_LOOP)
        return npk_tpl_loop_attribute(run, v.loop, name);
    const tpl_builtin *method = npk_tpl_method(run, v, name);
    if (!method)
        return tpl_empty(TPL_MISSING);
    if (method->variant == TPL_MUTATES)
        return or_undefined(tpl_empty(TPL_MISSING), name);
    tpl_value self = npk_tpl_box(run, TPL_FUNCTION, v);
    return tpl_ok(run) ? (tpl_value){.kind = TPL_FUNCTION, .builtin = method, .self = self.cell}
                       : self;
}

tpl_value npk_tpl_attribute(tpl_run *run, tpl_value v, tpl_value name)
{
    if (v.kind == TPL_UNDEFINED)
        return npk_tpl_mismatch(run, v, "something with attributes");
    tpl_value found = python_attribute(run, v, name);
    if (found.kind == TPL_MISSING && v.kind == TPL_DICT)
        found = npk_tpl_find(run, v, name);
    return or_undefined(found, name);
}

static tpl_value character_at(tpl_run *run, tpl_value string, int64_t index)
{
    size_t from = npk_tpl_offset(run, string, index), to = from;
    bool before_start = index < 0 && !from && index < -(int64_t)npk_tpl_length(run, string);
    if (before_start || from == string.size)
        return tpl_empty(TPL_MISSING);
    npk_tpl_next_point(string, &to);
    return tpl_substring(string, from, to);
}

static tpl_value item_at(tpl_value items, int64_t index)
{
    int64_t size = (int64_t)items.size;
    if (index < -size || index >= size)
        return tpl_empty(TPL_MISSING);
    return tpl_at(items, (size_t)(index < 0 ? index + size : index));
}

tpl_value npk_tpl_subscript(tpl_run *run, tpl_value v, tpl_value key)
{
    if (v.kind == TPL_UNDEFINED)
        return npk_tpl_mismatch(run, v, "something with items");
    tpl_value found = tpl_empty(TPL_MISSING);
    if (v.kind == TPL_DICT && key.kind != TPL_LIST && key.kind != TPL_DICT)
        found = npk_tpl_find(run, v, key);
    else if (tpl_is_indexed(v) && tpl_is_whole(key))
        found = v.kind == TPL_STRING ? character_at(run, v, key.integer) : item_at(v, key.integer);
    if (found.kind == TPL_MISSING && key.kind == TPL_STRING)
        found = python_attribute(run, v, key);
    return or_undefined(found, key);
}

/* Going backwards, a slice may stop at -1, before the first item. */
static int64_t clamp(int64_t bound, int64_t size, bool backwards)
{
    bound += bound < 0 ? size : 0;
    return NPK_MAX(NPK_MIN(bound, size - backwards), -(int64_t)backwards);
}

static tpl_value slice_items(tpl_run *run, tpl_value items, int64_t start, int64_t stop,
                             int64_t step)
{
    int64_t size = (int64_t)items.size;
    start = clamp(start, size, step < 0);
    stop = clamp(stop, size, step < 0);
    if (step == 1 && start < stop)
        return tpl_sequence(items.kind, items.items + start, (size_t)(stop - start));
    step = NPK_MAX(NPK_MIN(step, size + 1), -size - 1);
    tpl_value picked = tpl_empty(items.kind);
    for (int64_t i = start; (step < 0 ? i > stop : i < stop) && tpl_ok(run); i += step)
        npk_tpl_push(run, &picked, tpl_at(items, (size_t)i));
    return picked;
}

tpl_value npk_tpl_slice(tpl_run *run, tpl_value v, const tpl_value bounds[3])
{
    int64_t step = npk_tpl_need_int(run, bounds[2], 1);
    int64_t start = npk_tpl_need_int(run, bounds[0], step < 0 ? INT64_MAX : 0);
    int64_t stop = npk_tpl_need_int(run, bounds[1], step < 0 ? INT64_MIN : INT64_MAX);
    if (!tpl_is_indexed(v) || v.kind == TPL_RANGE)
        return npk_tpl_mismatch(run, v, "a string or a list to slice");
    if (!step)
        return tpl_fail(run, "the step of a slice is zero");
    if (v.kind == TPL_STRING && step == 1) {
        size_t from = npk_tpl_offset(run, v, start);
        size_t to = stop == INT64_MAX ? v.size : npk_tpl_offset(run, v, stop);
        return tpl_substring(v, from, NPK_MAX(from, to));
    }
    tpl_value picked = slice_items(run, npk_tpl_items(run, v), start, stop, step);
    if (v.kind != TPL_STRING)
        return picked;
    size_t mark = run->text.length;
    for (size_t i = 0; i < picked.size; i++)
        npk_tpl_print(run, picked.items[i]);
    picked = npk_tpl_take(run, mark);
    picked.safe = v.safe;
    return picked;
}
