/* Python's values, as far as a template can tell.
 *
 * A value is passed by copy, and what it points to never changes, a namespace aside. All of it
 * lives until the rendering ends, so a slice simply points into its whole. */
#ifndef NPK_TEMPLATE_VALUE_H
#define NPK_TEMPLATE_VALUE_H

#include <string.h>

#include "template/run.h"

typedef enum {
    TPL_MISSING, /* an argument that was not given, or a key that was not found */
    TPL_UNDEFINED,
    TPL_NONE,
    TPL_BOOL,
    TPL_INT,
    TPL_REAL,
    TPL_STRING,
    TPL_LIST,
    TPL_TUPLE,
    TPL_RANGE,
    TPL_DICT,
    TPL_VIEW,      /* dict.items() and the like: it has a length but no index */
    TPL_GENERATOR, /* what map and select give: always true, no length, and good for one pass */
    TPL_NAMESPACE,
    TPL_LOOP,
    TPL_MACRO,
    TPL_FUNCTION
} tpl_kind;

typedef struct tpl_value {
    tpl_kind kind;
    bool safe;   /* a string that went through |safe, which escapes what is added to it */
    size_t size; /* a string's bytes, a sequence's items, a dict's pairs */
    union {
        int64_t integer; /* also a bool, and the start of a range */
        double real;
        const char *bytes;             /* valid UTF-8, with no NUL after it; an undefined's name */
        const struct tpl_value *items; /* a dict has key, value, key, value */
        struct tpl_value *cell;        /* a namespace's dict, or a generator's list */
        struct tpl_loop *loop;
        const struct tpl_node *macro;
        const struct tpl_builtin *builtin;
    };
    union {
        struct tpl_room *room;        /* where a string, list or dict may grow, or NULL */
        int64_t step;                 /* of a range */
        const char *digits;           /* of a real that stands for an integer past 64 bits */
        size_t scope;                 /* the serial number of the scope that defined a macro */
        const struct tpl_value *self; /* of a function that is a method */
    };
} tpl_value;

/* The comparisons come last. */
typedef enum {
    TPL_ADD,
    TPL_SUBTRACT,
    TPL_CONCAT,
    TPL_MULTIPLY,
    TPL_DIVIDE,
    TPL_FLOOR_DIVIDE,
    TPL_MODULO,
    TPL_EQ,
    TPL_NE,
    TPL_LT,
    TPL_LE,
    TPL_GT,
    TPL_GE,
    TPL_IN,
    TPL_NOT_IN
} tpl_operator;

static inline tpl_value tpl_empty(tpl_kind kind)
{
    return (tpl_value){.kind = kind, .bytes = ""};
}

static inline tpl_value tpl_bool(bool truth)
{
    return (tpl_value){.kind = TPL_BOOL, .integer = truth};
}

static inline tpl_value tpl_int(int64_t integer)
{
    return (tpl_value){.kind = TPL_INT, .integer = integer};
}

static inline tpl_value tpl_real(double real)
{
    return (tpl_value){.kind = TPL_REAL, .real = real};
}

static inline tpl_value tpl_string(const char *bytes, size_t size)
{
    return (tpl_value){.kind = TPL_STRING, .size = size, .bytes = bytes};
}

static inline tpl_value tpl_word(const char *word)
{
    return tpl_string(word, strlen(word));
}

static inline tpl_value tpl_sequence(tpl_kind kind, const tpl_value *items, size_t size)
{
    return items ? (tpl_value){.kind = kind, .size = size, .items = items} : tpl_empty(kind);
}

static inline bool tpl_is_word(tpl_value v, const char *word)
{
    return v.kind == TPL_STRING && v.size && *v.bytes == *word && strlen(word) == v.size &&
           memcmp(v.bytes, word, v.size) == 0;
}

static inline bool tpl_is_given(tpl_value v)
{
    return v.kind != TPL_MISSING && v.kind != TPL_NONE;
}

static inline bool tpl_is_whole(tpl_value v)
{
    return v.kind == TPL_BOOL || v.kind == TPL_INT;
}

static inline bool tpl_is_number(tpl_value v)
{
    return tpl_is_whole(v) || v.kind == TPL_REAL;
}

static inline bool tpl_is_indexed(tpl_value v)
{
    return v.kind >= TPL_STRING && v.kind <= TPL_RANGE;
}

static inline double tpl_as_real(tpl_value number)
{
    return number.kind == TPL_REAL ? number.real : (double)number.integer;
}

/* Item `i` of what npk_tpl_items returned. */
static inline tpl_value tpl_at(tpl_value items, size_t i)
{
    if (items.kind == TPL_RANGE)
        return tpl_int(items.integer + (int64_t)i * items.step);
    return items.items[items.kind == TPL_DICT ? 2 * i : i];
}

/* Fails the run, and is a value to return. */
#define tpl_fail(run, ...) (npk_tpl_fail(run, __VA_ARGS__), tpl_empty(TPL_UNDEFINED))

/* value.c. `wanted` completes the sentence "expected ...". */
const char *npk_tpl_kind_name(tpl_value v);
tpl_value npk_tpl_mismatch(tpl_run *run, tpl_value found, const char *wanted);
tpl_value npk_tpl_need_string(tpl_run *run, tpl_value v);
int64_t npk_tpl_need_int(tpl_run *run, tpl_value v, int64_t if_not_given);
bool npk_tpl_is_true(tpl_value v);
tpl_value npk_tpl_box(tpl_run *run, tpl_kind kind, tpl_value content); /* puts it in a cell */
tpl_value npk_tpl_join(tpl_run *run, tpl_value a, tpl_value b);        /* of one kind */
void npk_tpl_push(tpl_run *run, tpl_value *list, tpl_value item);
tpl_value npk_tpl_find(tpl_run *run, tpl_value dict, tpl_value key);
void npk_tpl_put(tpl_run *run, tpl_value *dict, tpl_value key, tpl_value item); /* in place */
tpl_value npk_tpl_items(tpl_run *run, tpl_value iterable);
tpl_value npk_tpl_pairs(tpl_run *run, tpl_value dict);
size_t npk_tpl_length(tpl_run *run, tpl_value v);

/* access.c: v.name, v[key] and v[start:stop:step]. */
tpl_value npk_tpl_attribute(tpl_run *run, tpl_value v, tpl_value name);
tpl_value npk_tpl_subscript(tpl_run *run, tpl_value v, tpl_value key);
tpl_value npk_tpl_slice(tpl_run *run, tpl_value v, const tpl_value bounds[3]);

/* operators.c */
bool npk_tpl_equal(tpl_run *run, tpl_value a, tpl_value b);
bool npk_tpl_compare(tpl_run *run, tpl_operator op, tpl_value a, tpl_value b);
tpl_value npk_tpl_operate(tpl_run *run, tpl_operator op, tpl_value a, tpl_value b);

/* Sorts `count` pairs of key and item by key. Equal keys keep their order. */
void npk_tpl_sort(tpl_run *run, tpl_value *pairs, size_t count, bool descending);

/* print.c */
typedef struct {
    bool ascii, sort_keys;
    tpl_value indent; /* a string, or missing for a single line */
    tpl_value comma, colon;
} tpl_json_style;

void npk_tpl_print(tpl_run *run, tpl_value v);
void npk_tpl_print_json(tpl_run *run, tpl_value v, const tpl_json_style *style);
tpl_value npk_tpl_str(tpl_run *run, tpl_value v);
tpl_value npk_tpl_take(tpl_run *run, size_t mark); /* removes the text written since `mark` */

#endif
