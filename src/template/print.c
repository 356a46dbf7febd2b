/* Values as text: Python's str and repr, and its json.dumps. Without a style, it is repr. */
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "base/os.h"
#include "template/unicode.h"

enum { MAX_DIGITS = 17, FIRST_FIXED_EXPONENT = -4, LAST_FIXED_EXPONENT = 15 };

tpl_value npk_tpl_take(tpl_run *run, size_t mark)
{
    size_t size = run->text.length - mark;
    char *bytes = size ? npk_tpl_alloc(run, size, 1) : NULL;
    run->text.length = mark;
    return bytes ? tpl_string(memcpy(bytes, run->text.data + mark, size), size)
                 : tpl_empty(TPL_STRING);
}

/* With the fewest digits that read back as the same number. */
static void print_finite(tpl_run *run, double real)
{
    size_t mark = run->text.length;
    int digits = 0;
    do {
        run->text.length = mark;
        npk_tpl_printf(run, "%.*e", digits++, real);
        if (!tpl_spend(run, (size_t)4 * TPL_PRINTF_STEPS))
            return;
    } while (digits < MAX_DIGITS && npk_os_parse_real(run->text.data + mark, NULL) != real);
    int exponent = (int)strtol(strchr(run->text.data + mark, 'e') + 1, NULL, 10);
    if (exponent >= FIRST_FIXED_EXPONENT && exponent <= LAST_FIXED_EXPONENT) {
        run->text.length = mark;
        npk_tpl_printf(run, "%.*f", NPK_MAX(digits - 1 - exponent, 1), real);
    }
}

static void print_real(tpl_run *run, tpl_value v, bool json)
{
    if (v.digits)
        npk_tpl_puts(run, v.digits);
    else if (isnan(v.real))
        npk_tpl_puts(run, json ? "NaN" : "nan");
    else if (isinf(v.real))
        npk_tpl_printf(run, "%s%s", v.real < 0 ? "-" : "", json ? "Infinity" : "inf");
    else
        print_finite(run, v.real);
}

static void print_escape(tpl_run *run, unsigned point, bool json)
{
    static const char plain[] = "\\\"'\n\r\t\b\f", letters[] = "\\\"'nrtbf";
    const char *found = point < 0x80 ? memchr(plain, (int)point, json ? 8 : 6) : NULL;
    if (found)
        npk_tpl_write(run, (char[]){'\\', letters[found - plain]}, 2);
    else if (point > 0xFFFF && json)
        npk_tpl_printf(run, "\\u%04x\\u%04x", 0xD7C0 + (point >> 10), 0xDC00 + (point & 0x3FF));
    else if (point > 0xFFFF)
        npk_tpl_printf(run, "\\U%08x", point);
    else
        npk_tpl_printf(run, json || point > 0xFF ? "\\u%04x" : "\\x%02x", point);
}

static void print_quoted(tpl_run *run, tpl_value string, const tpl_json_style *json)
{
    if (!tpl_scan(run, 4 * string.size))
        return;
    bool prefers_double =
        memchr(string.bytes, '\'', string.size) && !memchr(string.bytes, '"', string.size);
    char quote = json || prefers_double ? '"' : '\'';
    size_t written = 0;
    npk_tpl_write(run, &quote, 1);
    for (size_t at = 0; at < string.size && tpl_ok(run);) {
        size_t start = at;
        int32_t point = npk_tpl_next_point(string, &at);
        if (point >= ' ' && point != quote && point != '\\' &&
            (point < 0x7F || (json ? !json->ascii : npk_tpl_is_printable(point))))
            continue;
        npk_tpl_write(run, string.bytes + written, start - written);
        print_escape(run, (unsigned)point, json);
        written = at;
    }
    npk_tpl_write(run, string.bytes + written, string.size - written);
    npk_tpl_write(run, &quote, 1);
}

static void print_value(tpl_run *run, tpl_value v, const tpl_json_style *json, size_t level);

static void print_break(tpl_run *run, const tpl_json_style *json, size_t level)
{
    if (!json || json->indent.kind == TPL_MISSING)
        return;
    npk_tpl_puts(run, "\n");
    for (size_t i = 0; i < level; i++)
        npk_tpl_print(run, json->indent);
}

static void print_key(tpl_run *run, tpl_value key, const tpl_json_style *json)
{
    const char *quote = json && key.kind != TPL_STRING ? "\"" : "";
    if (json && key.kind > TPL_STRING)
        npk_tpl_mismatch(run, key, "a key for JSON");
    npk_tpl_puts(run, quote);
    print_value(run, key, json, 0);
    npk_tpl_puts(run, quote);
    npk_tpl_print(run, json ? json->colon : tpl_word(": "));
}

static tpl_value sorted_by_key(tpl_run *run, tpl_value dict)
{
    tpl_value *pairs = npk_tpl_alloc(run, dict.size, 2 * sizeof *pairs);
    if (pairs)
        npk_tpl_sort(run, memcpy(pairs, dict.items, 2 * dict.size * sizeof *pairs), dict.size,
                     false);
    return tpl_sequence(TPL_DICT, pairs, dict.size);
}

static void print_members(tpl_run *run, tpl_value v, const tpl_json_style *json, size_t level)
{
    bool is_dict = v.kind == TPL_DICT, is_tuple = v.kind == TPL_TUPLE && !json;
    if (is_dict && json && json->sort_keys)
        v = sorted_by_key(run, v);
    npk_tpl_puts(run, is_dict ? "{" : is_tuple ? "(" : "[");
    for (size_t i = 0; i < v.size && tpl_ok(run); i++) {
        if (i)
            npk_tpl_print(run, json ? json->comma : tpl_word(", "));
        print_break(run, json, level + 1);
        if (is_dict)
            print_key(run, v.items[2 * i], json);
        print_value(run, v.items[is_dict ? 2 * i + 1 : i], json, level + 1);
    }
    if (v.size)
        print_break(run, json, level);
    npk_tpl_puts(run, is_dict ? "}" : !is_tuple ? "]" : v.size == 1 ? ",)" : ")");
}

static void print_value(tpl_run *run, tpl_value v, const tpl_json_style *json, size_t level)
{
    static const char *const truths[2][2] = {{"False", "True"}, {"false", "true"}};
    if (!tpl_enter(run))
        return;
    if (v.kind == TPL_NONE)
        npk_tpl_puts(run, json ? "null" : "None");
    else if (v.kind == TPL_BOOL)
        npk_tpl_puts(run, truths[json != NULL][v.integer]);
    else if (v.kind == TPL_INT)
        npk_tpl_printf(run, "%" PRId64, v.integer);
    else if (v.kind == TPL_REAL)
        print_real(run, v, json);
    else if (v.kind == TPL_STRING && (json || !v.safe))
        print_quoted(run, v, json);
    else if (v.kind == TPL_LIST || v.kind == TPL_TUPLE || v.kind == TPL_DICT)
        print_members(run, v, json, level);
    else if (json)
        npk_tpl_mismatch(run, v, "something that JSON can hold");
    else if (v.kind == TPL_UNDEFINED)
        npk_tpl_puts(run, "Undefined");
    else
        npk_tpl_fail(run, "printing %s is not supported",
                     v.safe ? "a safe string in a list or dict" : npk_tpl_kind_name(v));
    tpl_leave(run);
}

void npk_tpl_print(tpl_run *run, tpl_value v)
{
    if (v.kind == TPL_STRING)
        npk_tpl_write(run, v.bytes, v.size);
    else if (v.kind > TPL_UNDEFINED)
        print_value(run, v, NULL, 0);
}

void npk_tpl_print_json(tpl_run *run, tpl_value v, const tpl_json_style *style)
{
    print_value(run, v, style, 0);
}

tpl_value npk_tpl_str(tpl_run *run, tpl_value v)
{
    if (v.kind == TPL_STRING)
        return v;
    size_t mark = run->text.length;
    npk_tpl_print(run, v);
    return npk_tpl_take(run, mark);
}
