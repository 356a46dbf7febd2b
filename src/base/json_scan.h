/* Walks JSON text without building a tree, for headers and vocabularies too large to hold as one.
 * It is also the syntax check in front of npk_json_parse. */
#ifndef NPK_BASE_JSON_SCAN_H
#define NPK_BASE_JSON_SCAN_H

#include "base/text.h"

enum { NPK_JSON_MAX_DEPTH = 64 };

typedef struct {
    const char *start, *at, *end;
    const char *origin; /* names the text in errors */
} npk_json_scanner;

/* Skips a UTF-8 BOM. */
npk_json_scanner npk_json_scan(const char *text, size_t size, const char *origin);

/* The first character of what comes next, or 0 at the end. */
char npk_json_peek(npk_json_scanner *scanner);

/* Steps into or along an array (`open` is '[') or an object ('{'):
 *
 *     for (bool more, first = true;; first = false) {
 *         NPK_TRY(npk_json_step(scanner, '{', first, &key, &more, err));
 *         if (!more)
 *             break;
 *         ... read or skip one value ...
 *     }
 *
 * `key` is emptied and gets an object's key; it may be NULL. */
npk_status npk_json_step(npk_json_scanner *scanner, char open, bool first, npk_text *key,
                         bool *more, npk_error *err);

/* Empties `text`, which may be NULL, and decodes a string into it. */
npk_status npk_json_scan_string(npk_json_scanner *scanner, npk_text *text, npk_error *err);

/* A whole number from 0 to 2^63 - 1. */
npk_status npk_json_scan_count(npk_json_scanner *scanner, uint64_t *value, npk_error *err);

/* Checks and passes one value of any type. Its text runs from *value, if given, to scanner->at. */
npk_status npk_json_skip(npk_json_scanner *scanner, const char **value, npk_error *err);

/* Fails unless only white space is left. */
npk_status npk_json_scan_end(npk_json_scanner *scanner, npk_error *err);

/* Refuses the text with "<origin>: line L, column C: expected <what>". */
npk_status npk_json_expected(const npk_json_scanner *scanner, const char *what, npk_error *err);

#endif
