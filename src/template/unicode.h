/* Strings by code point, as Python sees them. Offsets count bytes. */
#ifndef NPK_TEMPLATE_UNICODE_H
#define NPK_TEMPLATE_UNICODE_H

#include "template/value.h"

typedef enum { TPL_LEFT = 1, TPL_RIGHT = 2, TPL_BOTH = 3 } tpl_side;

/* str.title() starts a word after anything but a letter; |title only after a space or -({[< */
typedef enum { TPL_LOWER, TPL_UPPER, TPL_CAPITALIZE, TPL_TITLE, TPL_TITLE_FILTER } tpl_case;

static inline bool tpl_starts_character(char byte)
{
    return (byte & 0xC0) != 0x80;
}

static inline tpl_value tpl_substring(tpl_value string, size_t from, size_t to)
{
    string.bytes += from;
    string.size = to - from;
    return string;
}

size_t npk_tpl_valid_prefix(tpl_value string);

/* Each returns the code point beside *at, and moves *at over it. */
int32_t npk_tpl_next_point(tpl_value string, size_t *at);
int32_t npk_tpl_previous_point(tpl_value string, size_t *at);

bool npk_tpl_is_space(int32_t point);
bool npk_tpl_is_digit(int32_t point);
bool npk_tpl_is_printable(int32_t point);

/* Where character `index` starts. A negative one counts from the end; both stop at the ends. */
size_t npk_tpl_offset(tpl_run *run, tpl_value string, int64_t index);

/* The first `part` at or after `from`, or SIZE_MAX. */
size_t npk_tpl_search(tpl_run *run, tpl_value string, tpl_value part, size_t from);

/* Strips the characters of `set`, or white space if it is not given. */
tpl_value npk_tpl_strip(tpl_run *run, tpl_value string, tpl_value set, tpl_side side);
tpl_value npk_tpl_change_case(tpl_run *run, tpl_value string, tpl_case to);

#endif
