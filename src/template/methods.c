/* The methods of strings, dicts and lists. Those that are not supported are listed too, since a
 * template can see that they exist. */
#include "template/builtin.h"
#include "template/unicode.h"

static tpl_value strip(tpl_run *run, const tpl_call *call)
{
    return npk_tpl_strip(run, call->self, call->arg[0], (tpl_side)call->variant);
}

static tpl_value change_case(tpl_run *run, const tpl_call *call)
{
    return npk_tpl_change_case(run, call->self, (tpl_case)call->variant);
}

/* startswith and endswith, which take a string or a tuple of them. */
static tpl_value has_affix(tpl_run *run, const tpl_call *call)
{
    tpl_value string = call->self, choices = call->arg[0];
    if (choices.kind != TPL_TUPLE)
        choices = tpl_sequence(TPL_TUPLE, call->arg, 1);
    for (size_t i = 0; i < choices.size && tpl_spend(run, 1); i++) {
        tpl_value affix = npk_tpl_need_string(run, choices.items[i]);
        if (affix.size > string.size)
            continue;
        size_t from = call->variant == TPL_LEFT ? 0 : string.size - affix.size;
        if (npk_tpl_equal(run, tpl_substring(string, from, from + affix.size), affix))
            return tpl_bool(true);
    }
    return tpl_bool(false);
}

static tpl_value split_at_spaces(tpl_run *run, tpl_value rest, int64_t cuts)
{
    tpl_value parts = tpl_empty(TPL_LIST);
    for (;; cuts--) {
        rest = npk_tpl_strip(run, rest, tpl_empty(TPL_NONE), TPL_LEFT);
        if (!rest.size || !tpl_ok(run))
            return parts;
        size_t end = cuts ? 0 : rest.size, next = end;
        while (end < rest.size && !npk_tpl_is_space(npk_tpl_next_point(rest, &next)))
            end = next;
        tpl_spend(run, end / 2);
        npk_tpl_push(run, &parts, tpl_substring(rest, 0, end));
        rest = tpl_substring(rest, end, rest.size);
    }
}

static tpl_value split(tpl_run *run, const tpl_call *call)
{
    tpl_value string = call->self, parts = tpl_empty(TPL_LIST);
    int64_t cuts = npk_tpl_need_int(run, call->arg[1], -1);
    cuts = NPK_MAX(cuts, -1);
    if (!tpl_is_given(call->arg[0]))
        return split_at_spaces(run, string, cuts);
    tpl_value separator = npk_tpl_need_string(run, call->arg[0]);
    if (!separator.size)
        return tpl_fail(run, "the separator of 'split' is empty");
    size_t from = 0;
    for (size_t at; cuts-- && (at = npk_tpl_search(run, string, separator, from)) != SIZE_MAX;) {
        npk_tpl_push(run, &parts, tpl_substring(string, from, at));
        from = at + separator.size;
    }
    npk_tpl_push(run, &parts, tpl_substring(string, from, string.size));
    return parts;
}

tpl_value npk_tpl_replace(tpl_run *run, tpl_value string, tpl_value old, tpl_value new_,
                          tpl_value count)
{
    int64_t left = npk_tpl_need_int(run, count, -1);
    size_t mark = run->text.length, written = 0;
    for (size_t at = 0; left && (at = npk_tpl_search(run, string, old, at)) != SIZE_MAX;) {
        npk_tpl_print(run, tpl_substring(string, written, at));
        npk_tpl_print(run, new_);
        written = at += old.size;
        left -= left > 0;
        if (at == string.size || !tpl_ok(run))
            break;
        if (!old.size) /* it matches before each character */
            npk_tpl_next_point(string, &at);
    }
    npk_tpl_print(run, tpl_substring(string, written, string.size));
    return npk_tpl_take(run, mark);
}

static tpl_value replace(tpl_run *run, const tpl_call *call)
{
    return npk_tpl_replace(run, call->self, npk_tpl_need_string(run, call->arg[0]),
                           npk_tpl_need_string(run, call->arg[1]), call->arg[2]);
}

static tpl_value find(tpl_run *run, const tpl_call *call)
{
    size_t at = npk_tpl_search(run, call->self, npk_tpl_need_string(run, call->arg[0]), 0);
    return tpl_int(at == SIZE_MAX ? -1
                                  : (int64_t)npk_tpl_length(run, tpl_substring(call->self, 0, at)));
}

static tpl_value join(tpl_run *run, const tpl_call *call)
{
    tpl_value items = npk_tpl_items(run, call->arg[0]);
    size_t mark = run->text.length;
    for (size_t i = 0; i < items.size && tpl_ok(run); i++) {
        if (i)
            npk_tpl_print(run, call->self);
        npk_tpl_print(run, npk_tpl_need_string(run, tpl_at(items, i)));
    }
    return npk_tpl_take(run, mark);
}

static tpl_value format(tpl_run *run, const tpl_call *call)
{
    size_t mark = run->text.length, used = 0;
    const char *at = call->self.bytes, *end = at + call->self.size;
    for (; at < end && tpl_ok(run); at++) {
        bool is_brace = *at == '{' || *at == '}', has_next = at + 1 < end;
        if (!is_brace || (has_next && at[1] == *at))
            npk_tpl_write(run, at, 1);
        else if (!has_next || at[1] != '}')
            npk_tpl_fail(run, "'format' is supported with plain {} fields only");
        else if (used < call->given.count && !call->given.slots[used].name)
            npk_tpl_print(run, call->given.slots[used++].value);
        else
            npk_tpl_fail(run, "'format' has more fields than arguments");
        at += is_brace && has_next;
    }
    return npk_tpl_take(run, mark);
}

static tpl_value get(tpl_run *run, const tpl_call *call)
{
    tpl_value found = npk_tpl_find(run, call->self, call->arg[0]);
    if (found.kind != TPL_MISSING)
        return found;
    return call->arg[1].kind != TPL_MISSING ? call->arg[1] : tpl_empty(TPL_NONE);
}

enum { KEYS, VALUES, PAIRS };

static tpl_value view(tpl_run *run, const tpl_call *call)
{
    tpl_value pairs = npk_tpl_pairs(run, call->self), *items = (tpl_value *)pairs.items;
    for (size_t i = 0; call->variant != PAIRS && i < pairs.size; i++)
        items[i] = items[i].items[call->variant];
    pairs.kind = TPL_VIEW;
    return pairs;
}

/* clang-format off */
#define LACKING(word) {.name = (word)}
#define HIDDEN(word)  {.name = (word), .variant = TPL_MUTATES}

static const tpl_builtin string_methods[] = {
    {"strip", strip, TPL_BOTH, 0, {"chars"}},
    {"lstrip", strip, TPL_LEFT, 0, {"chars"}},
    {"rstrip", strip, TPL_RIGHT, 0, {"chars"}},
    {"startswith", has_affix, TPL_LEFT, 1, {"prefix"}},
    {"endswith", has_affix, TPL_RIGHT, 1, {"suffix"}},
    {"split", split, 0, 0, {"sep", "maxsplit"}},
    {"replace", replace, 0, 2, {"old", "new", "count"}},
    {"find", find, 0, 1, {"sub"}},
    {"join", join, 0, 1, {"iterable"}},
    {"format", format, 0, TPL_VARIADIC, {0}},
    {"lower", change_case, TPL_LOWER, 0, {0}},
    {"upper", change_case, TPL_UPPER, 0, {0}},
    {"capitalize", change_case, TPL_CAPITALIZE, 0, {0}},
    {"title", change_case, TPL_TITLE, 0, {0}},
    LACKING("casefold"), LACKING("center"), LACKING("count"), LACKING("encode"),
    LACKING("expandtabs"), LACKING("format_map"), LACKING("index"), LACKING("isalnum"),
    LACKING("isalpha"), LACKING("isascii"), LACKING("isdecimal"), LACKING("isdigit"),
    LACKING("isidentifier"), LACKING("islower"), LACKING("isnumeric"), LACKING("isprintable"),
    LACKING("isspace"), LACKING("istitle"), LACKING("isupper"), LACKING("ljust"),
    LACKING("maketrans"), LACKING("partition"), LACKING("removeprefix"), LACKING("removesuffix"),
    LACKING("rfind"), LACKING("rindex"), LACKING("rjust"), LACKING("rpartition"), LACKING("rsplit"),
    LACKING("splitlines"), LACKING("swapcase"), LACKING("translate"), LACKING("zfill"),
};

static const tpl_builtin dict_methods[] = {
    {"get", get, 0, 1, {"key", "default"}},
    {"items", view, PAIRS, 0, {0}},
    {"keys", view, KEYS, 0, {0}},
    {"values", view, VALUES, 0, {0}},
    LACKING("copy"), LACKING("fromkeys"),
    HIDDEN("clear"), HIDDEN("pop"), HIDDEN("popitem"), HIDDEN("setdefault"), HIDDEN("update"),
};

static const tpl_builtin list_methods[] = {LACKING("copy"), LACKING("count"), LACKING("index")};
/* clang-format on */

const tpl_builtin *npk_tpl_method(tpl_run *run, tpl_value owner, tpl_value name)
{
    if (owner.kind == TPL_DICT && tpl_spend(run, 1))
        return npk_tpl_lookup(dict_methods, NPK_COUNT(dict_methods), name);
    if (owner.kind == TPL_LIST || owner.kind == TPL_TUPLE)
        return npk_tpl_lookup(list_methods, NPK_COUNT(list_methods), name);
    if (owner.safe)
        npk_tpl_fail(run, "the methods of a safe string are not supported");
    if (owner.kind == TPL_STRING && tpl_spend(run, TPL_LOOKUP_STEPS))
        return npk_tpl_lookup(string_methods, NPK_COUNT(string_methods), name);
    return NULL;
}
