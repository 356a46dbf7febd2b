#include "template/unicode.h"

#include <utf8proc.h>

enum { DOTTED_I = 0x130, DOT_ABOVE = 0x307, SIGMA = 0x3A3, FINAL_SIGMA = 0x3C2, CASE_STEPS = 4 };

size_t npk_tpl_valid_prefix(tpl_value string)
{
    size_t at = 0;
    for (size_t size = 1; size && at < string.size; at += size)
        size = string.bytes[at] & 0x80 ? npk_utf8_length(string.bytes + at, string.size - at) : 1;
    return at;
}

int32_t npk_tpl_next_point(tpl_value string, size_t *at)
{
    const uint8_t *bytes = (const uint8_t *)string.bytes + *at;
    utf8proc_int32_t point = *bytes;
    *at += point < 0x80
               ? 1
               : (size_t)utf8proc_iterate(bytes, (utf8proc_ssize_t)(string.size - *at), &point);
    return point;
}

int32_t npk_tpl_previous_point(tpl_value string, size_t *at)
{
    while (!tpl_starts_character(string.bytes[--*at]))
        continue;
    size_t start = *at;
    return npk_tpl_next_point(string, &start);
}

static bool is_between(int32_t point, utf8proc_category_t first, utf8proc_category_t last)
{
    utf8proc_category_t category = utf8proc_category(point);
    return category >= first && category <= last;
}

bool npk_tpl_is_space(int32_t point)
{
    if (point <= 0x85)
        return (point >= '\t' && point <= '\r') || (point >= 0x1C && point <= ' ') || point == 0x85;
    return is_between(point, UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_ZP);
}

bool npk_tpl_is_digit(int32_t point)
{
    return utf8proc_category(point) == UTF8PROC_CATEGORY_ND;
}

bool npk_tpl_is_printable(int32_t point)
{
    return point == ' ' || is_between(point, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_SO);
}

size_t npk_tpl_offset(tpl_run *run, tpl_value string, int64_t index)
{
    size_t start = index < 0 ? string.size : 0, at = start;
    while (index < 0 && at)
        index += tpl_starts_character(string.bytes[--at]);
    while (index > 0 && at < string.size && ++at < string.size)
        index -= tpl_starts_character(string.bytes[at]);
    tpl_scan(run, 2 * (at > start ? at - start : start - at));
    return at;
}

size_t npk_tpl_search(tpl_run *run, tpl_value string, tpl_value part, size_t from)
{
    if (!part.size)
        return from;
    while (npk_fits(from, part.size, string.size)) {
        size_t span = string.size - from - part.size + 1;
        const char *start = string.bytes + from, *found = memchr(start, *part.bytes, span);
        if (!tpl_scan(run, found ? (size_t)(found - start) + part.size : span) || !found)
            break;
        from = (size_t)(found - string.bytes);
        if (memcmp(found, part.bytes, part.size) == 0)
            return from;
        from++;
    }
    return SIZE_MAX;
}

tpl_value npk_tpl_strip(tpl_run *run, tpl_value string, tpl_value set, tpl_side side)
{
    bool spaces = !tpl_is_given(set);
    if (!spaces)
        set = npk_tpl_need_string(run, set);
    while (side && string.size && tpl_spend(run, 2)) {
        bool left = side & TPL_LEFT;
        size_t cut = left ? 0 : string.size;
        int32_t point =
            left ? npk_tpl_next_point(string, &cut) : npk_tpl_previous_point(string, &cut);
        tpl_value head = tpl_substring(string, 0, cut);
        tpl_value tail = tpl_substring(string, cut, string.size);
        if (spaces ? npk_tpl_is_space(point)
                   : npk_tpl_search(run, set, left ? head : tail, 0) != SIZE_MAX)
            string = left ? tail : head;
        else
            side &= left ? TPL_RIGHT : TPL_LEFT;
    }
    return string;
}

static bool is_cased(int32_t point)
{
    return is_between(point, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LT);
}

static void write_point(tpl_run *run, int32_t point)
{
    utf8proc_uint8_t bytes[4];
    npk_tpl_write(run, (const char *)bytes, (size_t)utf8proc_encode_char(point, bytes));
}

/* A letter with no capital of its own, such as a ligature, is spelt out by its case folding. */
static void write_capital(tpl_run *run, int32_t point, bool title)
{
    utf8proc_int32_t folded[4];
    utf8proc_ssize_t count = 0;
    if (point >= 0x80 && utf8proc_category(point) != UTF8PROC_CATEGORY_LU)
        count = utf8proc_decompose_char(point, folded, 4, UTF8PROC_CASEFOLD, NULL);
    if (count < 2) {
        folded[0] = point;
        count = 1;
    }
    write_point(run, title ? utf8proc_totitle(folded[0]) : utf8proc_toupper(folded[0]));
    for (utf8proc_ssize_t i = 1; i < count; i++)
        write_point(run, title ? folded[i] : utf8proc_toupper(folded[i]));
}

static bool wants_capital(tpl_case to, bool first, int32_t previous)
{
    if (to == TPL_TITLE)
        return !is_cased(previous);
    if (to == TPL_TITLE_FILTER)
        return npk_tpl_is_space(previous) ||
               (previous && previous < 0x80 && strchr("-({[<", previous));
    return to == TPL_UPPER || (to == TPL_CAPITALIZE && first);
}

tpl_value npk_tpl_change_case(tpl_run *run, tpl_value string, tpl_case to)
{
    size_t mark = run->text.length;
    int32_t previous = ' ';
    for (size_t at = 0; at < string.size && tpl_spend(run, CASE_STEPS);) {
        bool capital = wants_capital(to, at == 0, previous);
        int32_t point = npk_tpl_next_point(string, &at);
        size_t ahead = at;
        if (capital)
            write_capital(run, point, to == TPL_TITLE || to == TPL_CAPITALIZE);
        else if (point == SIGMA && is_cased(previous) &&
                 (at == string.size || !is_cased(npk_tpl_next_point(string, &ahead))))
            write_point(run, FINAL_SIGMA);
        else
            write_point(run, utf8proc_tolower(point));
        if (!capital && point == DOTTED_I)
            write_point(run, DOT_ABOVE);
        previous = point;
    }
    tpl_value changed = npk_tpl_take(run, mark);
    changed.safe = string.safe && to != TPL_TITLE_FILTER;
    return changed;
}
