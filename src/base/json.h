/* JSON trees. json-c does the work, and only json.c knows that.
 *
 * Reading: a NULL tree is "absent", `null` counts as absent, and every getter accepts both.
 * Building: running out of memory marks the tree, and printing a marked tree fails the text, so
 * a builder checks once, at the end. */
#ifndef NPK_BASE_JSON_H
#define NPK_BASE_JSON_H

#include "base/collections.h"
#include "base/memory.h"
#include "base/text.h"

typedef struct json_object npk_json;

typedef enum {
    NPK_JSON_ABSENT,
    NPK_JSON_BOOL,
    NPK_JSON_INTEGER, /* fits int64 */
    NPK_JSON_REAL,
    NPK_JSON_STRING,
    NPK_JSON_ARRAY,
    NPK_JSON_OBJECT
} npk_json_type;

/* Accepts a BOM, NaN, Infinity and integers of any size, and prints numbers back as they
 * were spelt. Of a repeated key the last value wins. `origin` names the text in errors. */
npk_status npk_json_parse(const char *text, size_t size, const char *origin, npk_json **tree,
                          npk_error *err);

/* The same for text that the library has just printed, which needs no limit on its size. */
npk_status npk_json_parse_report(const char *report, npk_json **tree, npk_error *err);

/* Reads a file that must hold an object. With an arena, the tree is freed along with it. */
npk_status npk_json_load(const char *path, npk_arena *owner, npk_json **tree, npk_error *err);

/* The same for the file `name` in `dir`, which may be missing: *tree is then NULL. */
npk_status npk_json_load_in(const char *dir, const char *name, npk_arena *owner, npk_json **tree,
                            npk_error *err);

void npk_json_free(npk_json *tree);
npk_status npk_json_own(npk_arena *arena, npk_json *tree, npk_error *err); /* NULL: no memory */
npk_json *npk_json_copy(const npk_json *object); /* a new object with the same members */
npk_json *npk_json_share(const npk_json *tree);  /* a second reference, to put elsewhere */

npk_json_type npk_json_type_of(const npk_json *value);
npk_json *npk_json_get(const npk_json *object, const char *key);
bool npk_json_has(const npk_json *object, const char *key); /* even if it is null */
size_t npk_json_length(const npk_json *array);              /* 0 for anything else */
npk_json *npk_json_at(const npk_json *array, size_t i);

bool npk_json_is_set(const npk_json *value); /* neither absent, false, 0 nor empty */

/* Each returns `fallback` for a value of another type. A whole real counts as an integer. */
const char *npk_json_as_string(const npk_json *value, const char *fallback);
int64_t npk_json_as_int(const npk_json *value, int64_t fallback);
double npk_json_as_real(const npk_json *value, double fallback);
bool npk_json_as_bool(const npk_json *value, bool fallback);
size_t npk_json_string_size(const npk_json *value); /* it may hold NULs */

#define npk_json_get_string(object, key, fallback)                                                 \
    npk_json_as_string(npk_json_get(object, key), fallback)
#define npk_json_get_int(object, key, fallback) npk_json_as_int(npk_json_get(object, key), fallback)
#define npk_json_get_real(object, key, fallback)                                                   \
    npk_json_as_real(npk_json_get(object, key), fallback)
#define npk_json_get_bool(object, key, fallback)                                                   \
    npk_json_as_bool(npk_json_get(object, key), fallback)

/* for (npk_json_member m = {0}; npk_json_next(object, &m);) visits members in order. */
typedef struct {
    const char *key;
    npk_json *value;
    const void *position;
} npk_json_member;

bool npk_json_next(const npk_json *object, npk_json_member *member);

npk_json *npk_json_object(void);
npk_json *npk_json_array(void);
npk_json *npk_json_string(const char *text);
npk_json *npk_json_stringf(const char *format, ...) NPK_PRINTF(1, 2);
npk_json *npk_json_strings(const npk_list *strings); /* an array */
npk_json *npk_json_int(int64_t value);
npk_json *npk_json_counts(const uint64_t *values, size_t count); /* an array, such as a shape */
npk_json *npk_json_real(double value, int digits);               /* significant digits */
npk_json *npk_json_exact(double value); /* the fewest that give it back, as Python prints it */
npk_json *npk_json_bool(bool value);

/* These take over `value`; NULL means that making it failed. A key that exists is replaced. */
void npk_json_put(npk_json *object, const char *key, npk_json *value);
void npk_json_push(npk_json *array, npk_json *value);
void npk_json_put_null(npk_json *object, const char *key);
void npk_json_put_optional(npk_json *object, const char *key, const char *text);    /* or null */
void npk_json_put_shared(npk_json *object, const char *key, const npk_json *value); /* or null */
void npk_json_remove(npk_json *object, const char *key);

#define npk_json_put_string(object, key, value) npk_json_put(object, key, npk_json_string(value))
#define npk_json_put_int(object, key, value)                                                       \
    npk_json_put(object, key, npk_json_int((int64_t)(value)))
#define npk_json_put_bool(object, key, value) npk_json_put(object, key, npk_json_bool(value))

/* False if any part of the tree was lost for want of memory. */
bool npk_json_is_whole(const npk_json *tree);

/* The text is strict JSON: NaN becomes null, and infinity the largest double. Indented text has one
 * member a line, keeps arrays of numbers on one, and ends in a newline. */
typedef enum { NPK_JSON_COMPACT, NPK_JSON_INDENTED } npk_json_style;

void npk_json_print(npk_text *text, const npk_json *tree, npk_json_style style);

/* Writes a new, flushed file. */
npk_status npk_json_save(const char *path, const npk_json *tree, npk_error *err);

#endif
