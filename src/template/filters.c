/* The filters that take a single value. */
#include <errno.h>
#include <math.h>
#include <stdlib.h>

#include "base/os.h"
#include "template/builtin.h"
#include "template/unicode.h"

static tpl_value or_else(tpl_value given, tpl_value otherwise)
{
    return given.kind == TPL_MISSING ? otherwise : given;
}

static tpl_value fall_back(tpl_run *run, const tpl_call *call)
{
    (void)run;
    bool lacking = npk_tpl_is_true(call->arg[1]) ? !npk_tpl_is_true(call->self)
                                                 : call->self.kind == TPL_UNDEFINED;
    return lacking ? or_else(call->arg[0], tpl_empty(TPL_STRING)) : call->self;
}

static tpl_value string(tpl_run *run, const tpl_call *call)
{
    tpl_value text = npk_tpl_str(run, call->self);
    text.safe |= call->variant != 0;
    return text;
}

static tpl_value trim(tpl_run *run, const tpl_call *call)
{
    return npk_tpl_strip(run, npk_tpl_str(run, call->self), call->arg[0], TPL_BOTH);
}

static tpl_value change_case(tpl_run *run, const tpl_call *call)
{
    return npk_tpl_change_case(run, npk_tpl_str(run, call->self), (tpl_case)call->variant);
}

static tpl_value replace(tpl_run *run, const tpl_call *call)
{
    return npk_tpl_replace(run, npk_tpl_str(run, call->self), npk_tpl_str(run, call->arg[0]),
                           npk_tpl_str(run, call->arg[1]), call->arg[2]);
}

/* An indent is a string, or a number of spaces. */
static tpl_value indentation(tpl_run *run, tpl_value width)
{
    if (width.kind == TPL_STRING)
        return width;
    return npk_tpl_need_string(run, npk_tpl_operate(run, TPL_MULTIPLY, tpl_word(" "), width));
}

static bool ends_line(int32_t point)
{
    return (point >= '\n' && point <= '\r') || (point >= 0x1C && point <= 0x1E) || point == 0x85 ||
           point == 0x2028 || point == 0x2029;
}

static tpl_value indent(tpl_run *run, const tpl_call *call)
{
    tpl_value text = npk_tpl_join(run, npk_tpl_need_string(run, call->self), tpl_word("\n"));
    tpl_value margin = indentation(run, or_else(call->arg[0], tpl_int(4)));
    if (call->self.safe || margin.safe)
        return tpl_fail(run, "'indent' on a safe string is not supported");
    size_t mark = run->text.length;
    for (size_t start = 0, at = 0; at < text.size && tpl_spend(run, 1);) {
        size_t end = at;
        int32_t point = npk_tpl_next_point(text, &at);
        if (!ends_line(point))
            continue;
        npk_tpl_puts(run, start ? "\n" : "");
        if (start ? end > start || npk_tpl_is_true(call->arg[2]) : npk_tpl_is_true(call->arg[1]))
            npk_tpl_print(run, margin);
        npk_tpl_print(run, tpl_substring(text, start, end));
        at += point == '\r' && text.bytes[at] == '\n';
        start = at;
    }
    return npk_tpl_take(run, mark);
}

static tpl_value tojson(tpl_run *run, const tpl_call *call)
{
    tpl_json_style style = {.ascii = npk_tpl_is_true(call->arg[0]),
                            .sort_keys = npk_tpl_is_true(call->arg[3]),
                            .comma = tpl_word(tpl_is_given(call->arg[1]) ? "," : ", "),
                            .colon = tpl_word(": ")};
    if (tpl_is_given(call->arg[1]))
        style.indent = indentation(run, call->arg[1]);
    if (tpl_is_given(call->arg[2])) {
        tpl_value separators = npk_tpl_items(run, call->arg[2]);
        if (separators.size != 2)
            return tpl_fail(run, "found %zu separators; expected 2", separators.size);
        style.comma = npk_tpl_need_string(run, tpl_at(separators, 0));
        style.colon = npk_tpl_need_string(run, tpl_at(separators, 1));
    }
    size_t mark = run->text.length;
    npk_tpl_print_json(run, call->self, &style);
    return npk_tpl_take(run, mark);
}

static const char *skip_digits(const char *at)
{
    return at + strspn(at, "0123456789");
}

static const char *skip_sign(const char *at)
{
    return at + (*at == '+' || *at == '-');
}

/* Python reads more than plain decimals: 1_000, inf, nan, and the digits of other scripts. */
static bool may_be_unusual_number(tpl_value word)
{
    for (size_t at = 0; at < word.size;) {
        int32_t point = npk_tpl_next_point(word, &at);
        if (point < 0x80 ? !point || !strchr("0123456789+-._eE", point) : !npk_tpl_is_digit(point))
            return false;
    }
    return strspn(word.bytes, "0123456789+-.eE") < word.size;
}

/* The number that a string spells, or missing. */
static tpl_value read_number(tpl_run *run, tpl_value word, bool prefer_int)
{
    word = npk_tpl_strip(run, word, tpl_empty(TPL_NONE), TPL_BOTH);
    word = npk_tpl_change_case(run, word, TPL_LOWER);
    char *text = npk_tpl_alloc(run, word.size + 1, 1);
    if (!text || !tpl_spend(run, TPL_PRINTF_STEPS))
        return tpl_empty(TPL_MISSING);
    word.bytes = memcpy(text, word.bytes, word.size);
    const char *start = skip_sign(text), *whole = skip_digits(start);
    const char *end = *whole == '.' ? skip_digits(whole + 1) : whole;
    bool has_digits = end - start > (*whole == '.');
    if (*end == 'e' && skip_digits(skip_sign(end + 1)) > skip_sign(end + 1))
        end = skip_digits(skip_sign(end + 1));
    bool is_named =
        npk_equal(start, "inf") || npk_equal(start, "infinity") || npk_equal(start, "nan");
    if (!is_named && (!has_digits || end != text + word.size))
        return may_be_unusual_number(word)
                   ? tpl_fail(run, "reading '%.*s' as a number is not supported", TPL_QUOTED(word))
                   : tpl_empty(TPL_MISSING);
    errno = 0;
    long long integer = strtoll(text, NULL, 10);
    bool is_int = prefer_int && has_digits && end == whole && !errno;
    return is_int ? tpl_int(integer) : tpl_real(npk_os_parse_real(text, NULL));
}

static tpl_value to_number(tpl_run *run, const tpl_call *call)
{
    bool to_int = call->variant == TPL_INT;
    tpl_value v = call->self.kind == TPL_STRING ? read_number(run, call->self, to_int) : call->self;
    if (v.kind == TPL_UNDEFINED)
        return npk_tpl_mismatch(run, v, "a number");
    if (!tpl_is_number(v) || (to_int && isnan(tpl_as_real(v))))
        return or_else(call->arg[0], to_int ? tpl_int(0) : tpl_real(0));
    if (!to_int)
        return tpl_real(tpl_as_real(v));
    if (v.kind == TPL_REAL && fabs(v.real) >= 0x1p63)
        return tpl_fail(run, "integers past 64 bits are not supported");
    return tpl_int(v.kind == TPL_REAL ? (int64_t)v.real : v.integer);
}

static tpl_value absolute(tpl_run *run, const tpl_call *call)
{
    if (!tpl_is_number(call->self))
        return npk_tpl_mismatch(run, call->self, "a number");
    int sign = signbit(tpl_as_real(call->self)) ? -1 : 1;
    return npk_tpl_operate(run, TPL_MULTIPLY, call->self, tpl_int(sign));
}

static const tpl_builtin filters[] = {
    {"default", fall_back, 0, 0, {"default_value", "boolean"}},
    {"d", fall_back, 0, 0, {"default_value", "boolean"}},
    {"string", string, false, 0, {0}},
    {"safe", string, true, 0, {0}},
    {"trim", trim, 0, 0, {"chars"}},
    {"lower", change_case, TPL_LOWER, 0, {0}},
    {"upper", change_case, TPL_UPPER, 0, {0}},
    {"capitalize", change_case, TPL_CAPITALIZE, 0, {0}},
    {"title", change_case, TPL_TITLE_FILTER, 0, {0}},
    {"replace", replace, 0, 2, {"old", "new", "count"}},
    {"indent", indent, 0, 0, {"width", "first", "blank"}},
    {"tojson", tojson, 0, 0, {"ensure_ascii", "indent", "separators", "sort_keys"}},
    {"int", to_number, TPL_INT, 0, {"default"}},
    {"float", to_number, TPL_REAL, 0, {"default"}},
    {"abs", absolute, 0, 0, {0}},
};

const tpl_builtin *npk_tpl_filter(tpl_value name)
{
    const tpl_builtin *filter = npk_tpl_lookup(filters, NPK_COUNT(filters), name);
    return filter ? filter : npk_tpl_list_filter(name);
}
