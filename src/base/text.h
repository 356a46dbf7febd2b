/* A growing string, and small string tests. */
#ifndef NPK_BASE_TEXT_H
#define NPK_BASE_TEXT_H

#include <stdarg.h>

#include "base/error.h"

/* Starts zeroed. Running out of memory is remembered, so check once, after the last append. */
typedef struct {
    char *data; /* ends in NUL once anything has been added */
    size_t length, capacity;
    bool failed;
} npk_text;

void npk_text_add(npk_text *text, const void *bytes, size_t length);
void npk_text_add_code_point(npk_text *text, uint32_t point); /* as UTF-8 */
void npk_text_printf(npk_text *text, const char *format, ...) NPK_PRINTF(2, 3);
void npk_text_vprintf(npk_text *text, const char *format, va_list args) NPK_PRINTF(2, 0);

/* Appends a quoted JSON string. A byte that is not UTF-8 becomes U+FFFD. */
void npk_text_quote(npk_text *text, const char *bytes, size_t length);

/* Appends `name` with control characters and bytes that are not UTF-8 spelt \xNN. */
void npk_text_escape(npk_text *text, const char *name);

/* A path or tag as one argument of a command that the user will paste into a shell. */
typedef struct {
    char text[4 * 4096 + 8];
} npk_word;

npk_word npk_shell_word(const char *path);

npk_status npk_text_check(const npk_text *text, npk_error *err);
const char *npk_text_get(const npk_text *text); /* never NULL */
void npk_text_free(npk_text *text);

bool npk_equal(const char *a, const char *b); /* false if either is NULL */
bool npk_bytes_hold(const char *bytes, size_t size, const char *word);
bool npk_starts_with(const char *text, const char *prefix);
bool npk_ends_with(const char *text, const char *suffix);

/* Whether `text` matches one of `patterns`, which stand between spaces. A pattern may start or end
 * with a * for any text. */
bool npk_matches_any(const char *text, const char *patterns);

/* The length of the UTF-8 sequence at `bytes`, or 0 if it is not a valid one. */
size_t npk_utf8_length(const char *bytes, size_t available);

/* The length of the character at `at`, or 0 if it is a control or no UTF-8. */
size_t npk_printable_length(const char *at, size_t left);

#endif
