/* The filters that go through a sequence. */
#include "template/builtin.h"
#include "template/unicode.h"

enum { REJECTS = 1, BY_ATTRIBUTE = 2, MAX_INDEX_DIGITS = 18 };

static tpl_value as_index(tpl_value part)
{
    int64_t index = 0;
    for (size_t i = 0; i < part.size; i++) {
        if (part.bytes[i] < '0' || part.bytes[i] > '9' || i == MAX_INDEX_DIGITS)
            return part;
        index = 10 * index + part.bytes[i] - '0';
    }
    return part.size ? tpl_int(index) : part;
}

/* Follows an `attribute` argument such as "function.name" or "0", if there is one. */
static tpl_value follow(tpl_run *run, tpl_value item, tpl_value path, tpl_value fallback)
{
    for (bool more = tpl_is_given(path); more && tpl_spend(run, 2);) {
        tpl_value key = path;
        size_t dot =
            path.kind == TPL_STRING ? npk_tpl_search(run, path, tpl_word("."), 0) : SIZE_MAX;
        more = dot != SIZE_MAX;
        if (more) {
            key = tpl_substring(path, 0, dot);
            path = tpl_substring(path, dot + 1, path.size);
        }
        item = npk_tpl_subscript(run, item, key.kind == TPL_STRING ? as_index(key) : key);
        if (item.kind == TPL_UNDEFINED && tpl_is_given(fallback))
            item = fallback;
    }
    return item;
}

static tpl_value pick(tpl_run *run, tpl_value item, tpl_value path)
{
    return follow(run, item, path, tpl_empty(TPL_NONE));
}

static tpl_value key_of(tpl_run *run, tpl_value item, tpl_value path, tpl_value case_sensitive)
{
    tpl_value key = pick(run, item, path);
    bool folds = key.kind == TPL_STRING && !npk_tpl_is_true(case_sensitive);
    return folds ? npk_tpl_change_case(run, key, TPL_LOWER) : key;
}

static tpl_value length(tpl_run *run, const tpl_call *call)
{
    return tpl_int((int64_t)npk_tpl_length(run, call->self));
}

static tpl_value copy(tpl_run *run, tpl_value items, bool backwards)
{
    tpl_value *copied = npk_tpl_alloc(run, items.size, sizeof *copied);
    for (size_t i = 0; copied && i < items.size; i++)
        copied[i] = tpl_at(items, backwards ? items.size - 1 - i : i);
    return tpl_sequence(TPL_LIST, copied, items.size);
}

static tpl_value list(tpl_run *run, const tpl_call *call)
{
    tpl_value items = npk_tpl_items(run, call->self);
    return items.kind == TPL_LIST ? items : copy(run, items, false);
}

static tpl_value reverse(tpl_run *run, const tpl_call *call)
{
    if (call->self.kind == TPL_STRING)
        return npk_tpl_slice(run, call->self, (tpl_value[3]){[2] = tpl_int(-1)});
    tpl_value reversed = copy(run, npk_tpl_items(run, call->self), true);
    return call->self.kind == TPL_GENERATOR ? reversed : npk_tpl_box(run, TPL_GENERATOR, reversed);
}

static tpl_value item_at_end(tpl_run *run, const tpl_call *call)
{
    bool last = call->variant == TPL_RIGHT;
    if (call->self.kind == TPL_STRING)
        return npk_tpl_subscript(run, call->self, tpl_int(last ? -1 : 0));
    if (last && call->self.kind == TPL_GENERATOR)
        return npk_tpl_mismatch(run, call->self, "a sequence");
    tpl_value items = npk_tpl_items(run, call->self);
    return items.size ? tpl_at(items, last ? items.size - 1 : 0) : tpl_empty(TPL_UNDEFINED);
}

static tpl_value pairs(tpl_run *run, const tpl_call *call)
{
    tpl_value dict = call->self.kind == TPL_UNDEFINED ? tpl_empty(TPL_DICT) : call->self;
    return npk_tpl_box(run, TPL_GENERATOR, npk_tpl_pairs(run, dict));
}

static tpl_value join(tpl_run *run, const tpl_call *call)
{
    tpl_value items = npk_tpl_items(run, call->self), separator = npk_tpl_str(run, call->arg[0]);
    size_t mark = run->text.length;
    for (size_t i = 0; i < items.size && tpl_spend(run, 1); i++) {
        if (i)
            npk_tpl_print(run, separator);
        npk_tpl_print(run, pick(run, tpl_at(items, i), call->arg[1]));
    }
    return npk_tpl_take(run, mark);
}

static tpl_value sum(tpl_run *run, const tpl_call *call)
{
    tpl_value items = npk_tpl_items(run, call->self);
    tpl_value total = call->arg[1].kind == TPL_MISSING ? tpl_int(0) : call->arg[1];
    for (size_t i = 0; i < items.size && tpl_spend(run, 2); i++)
        total = npk_tpl_operate(run, TPL_ADD, total, pick(run, tpl_at(items, i), call->arg[0]));
    return total;
}

static tpl_value extreme(tpl_run *run, const tpl_call *call)
{
    tpl_value items = npk_tpl_items(run, call->self);
    tpl_value best = tpl_empty(TPL_UNDEFINED), best_key = best;
    for (size_t i = 0; i < items.size && tpl_spend(run, 2); i++) {
        tpl_value key = key_of(run, tpl_at(items, i), call->arg[1], call->arg[0]);
        if (!i || npk_tpl_compare(run, (tpl_operator)call->variant, key, best_key)) {
            best = tpl_at(items, i);
            best_key = key;
        }
    }
    return best;
}

static tpl_value unique(tpl_run *run, const tpl_call *call)
{
    tpl_value items = npk_tpl_items(run, call->self);
    tpl_value seen = tpl_empty(TPL_DICT), kept = tpl_empty(TPL_LIST);
    for (size_t i = 0; i < items.size && tpl_spend(run, 2); i++) {
        tpl_value key = key_of(run, tpl_at(items, i), call->arg[1], call->arg[0]);
        npk_tpl_put(run, &seen, key, key);
        if (seen.size > kept.size)
            npk_tpl_push(run, &kept, tpl_at(items, i));
    }
    return npk_tpl_box(run, TPL_GENERATOR, kept);
}

static tpl_value sorted(tpl_run *run, tpl_value items, tpl_value path, tpl_value case_sensitive,
                        tpl_value descending)
{
    if (path.kind == TPL_STRING && npk_tpl_search(run, path, tpl_word(","), 0) != SIZE_MAX)
        return tpl_fail(run, "sorting by several attributes is not supported");
    tpl_value *keyed = npk_tpl_alloc(run, items.size, 2 * sizeof *keyed);
    if (!keyed)
        return tpl_empty(TPL_LIST);
    for (size_t i = 0; i < items.size; i++) {
        keyed[2 * i] = key_of(run, tpl_at(items, i), path, case_sensitive);
        keyed[2 * i + 1] = tpl_at(items, i);
    }
    npk_tpl_sort(run, keyed, items.size, npk_tpl_is_true(descending));
    for (size_t i = 0; i < items.size; i++)
        keyed[i] = keyed[2 * i + 1];
    return tpl_sequence(TPL_LIST, keyed, items.size);
}

static tpl_value sort(tpl_run *run, const tpl_call *call)
{
    return sorted(run, npk_tpl_items(run, call->self), call->arg[2], call->arg[1], call->arg[0]);
}

static tpl_value dictsort(tpl_run *run, const tpl_call *call)
{
    bool by_value = tpl_is_word(call->arg[1], "value");
    if (!by_value && call->arg[1].kind != TPL_MISSING && !tpl_is_word(call->arg[1], "key"))
        return tpl_fail(run, "'dictsort' sorts by 'key' or by 'value'");
    return sorted(run, npk_tpl_pairs(run, call->self), tpl_int(by_value), call->arg[0],
                  call->arg[2]);
}

/* Takes the next argument, if it is given by position. */
static tpl_value shift(tpl_arguments *given)
{
    if (!given->count || given->slots->name)
        return tpl_empty(TPL_MISSING);
    given->count--;
    return given->slots++->value;
}

/* map and select do not ask whether something false, such as none, can be iterated. */
static tpl_value items_if_true(tpl_run *run, tpl_value v)
{
    return npk_tpl_is_true(v) ? npk_tpl_items(run, v) : tpl_empty(TPL_LIST);
}

static tpl_value call_by_name(tpl_run *run, bool is_test, tpl_value name, tpl_value item,
                              tpl_arguments given)
{
    name = npk_tpl_need_string(run, name);
    const tpl_builtin *builtin = is_test ? npk_tpl_test(name) : npk_tpl_filter(name);
    if (!builtin || !tpl_spend(run, TPL_LOOKUP_STEPS))
        return tpl_fail(run, "the %s '%.*s' is not supported", is_test ? "test" : "filter",
                        TPL_QUOTED(name));
    return npk_tpl_call(run, builtin, item, given);
}

static tpl_value get_attribute(tpl_run *run, const tpl_call *call)
{
    return follow(run, call->self, call->arg[0], call->arg[1]);
}

static tpl_value map(tpl_run *run, const tpl_call *call)
{
    static const tpl_builtin by_attribute = {"map", get_attribute, 0, 1, {"attribute", "default"}};
    tpl_arguments given = call->given;
    tpl_value name = shift(&given);
    tpl_value items = items_if_true(run, call->self), mapped = tpl_empty(TPL_LIST);
    for (size_t i = 0; i < items.size && tpl_ok(run); i++)
        npk_tpl_push(run, &mapped,
                     name.kind == TPL_MISSING
                         ? npk_tpl_call(run, &by_attribute, tpl_at(items, i), given)
                         : call_by_name(run, false, name, tpl_at(items, i), given));
    return npk_tpl_box(run, TPL_GENERATOR, mapped);
}

static tpl_value sift(tpl_run *run, const tpl_call *call)
{
    tpl_arguments given = call->given;
    tpl_value path = call->variant & BY_ATTRIBUTE ? shift(&given) : tpl_empty(TPL_NONE);
    tpl_value name = shift(&given);
    tpl_value items = items_if_true(run, call->self), kept = tpl_empty(TPL_LIST);
    if (path.kind == TPL_MISSING)
        return npk_tpl_mismatch(run, path, "the name of an attribute");
    for (size_t i = 0; i < items.size && tpl_spend(run, 1); i++) {
        tpl_value verdict = pick(run, tpl_at(items, i), path);
        if (name.kind != TPL_MISSING)
            verdict = call_by_name(run, true, name, verdict, given);
        if (npk_tpl_is_true(verdict) != (call->variant & REJECTS))
            npk_tpl_push(run, &kept, tpl_at(items, i));
    }
    return npk_tpl_box(run, TPL_GENERATOR, kept);
}

static const tpl_builtin filters[] = {
    {"length", length, 0, 0, {0}},
    {"count", length, 0, 0, {0}},
    {"list", list, 0, 0, {0}},
    {"reverse", reverse, 0, 0, {0}},
    {"first", item_at_end, TPL_LEFT, 0, {0}},
    {"last", item_at_end, TPL_RIGHT, 0, {0}},
    {"items", pairs, 0, 0, {0}},
    {"join", join, 0, 0, {"d", "attribute"}},
    {"sum", sum, 0, 0, {"attribute", "start"}},
    {"min", extreme, TPL_LT, 0, {"case_sensitive", "attribute"}},
    {"max", extreme, TPL_GT, 0, {"case_sensitive", "attribute"}},
    {"unique", unique, 0, 0, {"case_sensitive", "attribute"}},
    {"sort", sort, 0, 0, {"reverse", "case_sensitive", "attribute"}},
    {"dictsort", dictsort, 0, 0, {"case_sensitive", "by", "reverse"}},
    {"map", map, 0, TPL_VARIADIC, {0}},
    {"select", sift, 0, TPL_VARIADIC, {0}},
    {"reject", sift, REJECTS, TPL_VARIADIC, {0}},
    {"selectattr", sift, BY_ATTRIBUTE, TPL_VARIADIC, {0}},
    {"rejectattr", sift, BY_ATTRIBUTE | REJECTS, TPL_VARIADIC, {0}},
};

const tpl_builtin *npk_tpl_list_filter(tpl_value name)
{
    return npk_tpl_lookup(filters, NPK_COUNT(filters), name);
}
