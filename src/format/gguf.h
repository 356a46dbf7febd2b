/* Reads the header of a GGUF, versions 2 and 3, whole or split into parts.
 *
 *     "GGUF" | u32 version | u64 tensors | u64 keys | keys | tensor table | padding | data
 *
 * Everything lives in the caller's arena, open files included, and may be read by many threads. */
#ifndef NPK_FORMAT_GGUF_H
#define NPK_FORMAT_GGUF_H

#include "base/os.h"
#include "codec/gguf_blocks.h"

typedef enum {
    NPK_GGUF_U8,
    NPK_GGUF_I8,
    NPK_GGUF_U16,
    NPK_GGUF_I16,
    NPK_GGUF_U32,
    NPK_GGUF_I32,
    NPK_GGUF_F32,
    NPK_GGUF_BOOL,
    NPK_GGUF_STRING,
    NPK_GGUF_ARRAY,
    NPK_GGUF_U64,
    NPK_GGUF_I64,
    NPK_GGUF_F64
} npk_gguf_kind;

typedef struct {
    const char *text; /* ends in NUL, and may hold others */
    size_t length;
} npk_gguf_string;

/* A scalar is held as an array of one, so the _at functions read both. */
typedef struct {
    const char *key;
    npk_gguf_kind kind; /* of the items; NPK_GGUF_ARRAY for nested arrays, which are not kept */
    bool is_array;
    size_t count;
    const uint8_t *numbers;         /* as in the file */
    const npk_gguf_string *strings; /* [count], if the items are strings */
} npk_gguf_value;

enum { NPK_GGUF_MAX_RANK = 4 };

typedef struct {
    const char *name;
    uint32_t rank;
    uint64_t dims[NPK_GGUF_MAX_RANK]; /* dims[0] is the length of a row; 1 past the rank */
    uint64_t weights;                 /* their product */

    uint32_t type_id;                    /* as in the file */
    const npk_block_type *type;          /* NULL if unknown; PQ2_0 for id 42 in groups of 128 */
    const char *type_name;               /* "Q4_K", or "type 99" */
    uint32_t block_weights, block_bytes; /* 0 if unknown */

    const npk_file *file;
    uint64_t offset; /* from the start of `file` */
    uint64_t size;   /* of an unknown type: the room up to the next tensor */
} npk_gguf_tensor;

typedef struct npk_gguf {
    const char *path; /* as given */
    uint32_t version, alignment;
    npk_list files; /* of npk_file, in the order of the parts */

    npk_list values; /* of npk_gguf_value, from the first part */
    npk_index values_by_key;

    npk_gguf_tensor *tensors; /* in the order of the tables */
    size_t tensor_count;
    npk_index tensors_by_name;
    npk_list regions;    /* of npk_regions, one for each file */
    bool q2_0_undecided; /* see NPK_GGUF_ANY_GROUP */
} npk_gguf;

/* As `q2_0_group`, for a caller that reads no weights: a type 42 that fits both is not refused. */
enum { NPK_GGUF_ANY_GROUP = -1 };

/* `path` may be any part of a split model. `q2_0_group` is 64 or 128 for a file whose type 42 fits
 * both, and otherwise 0. Every tensor is known to lie inside its file and to overlap no other. */
npk_status npk_gguf_open(npk_arena *arena, const char *path, int q2_0_group, npk_gguf **gguf,
                         npk_error *err);

/* Refuses a file that ends in zeros where weights should be, as an unfinished download does. */
npk_status npk_gguf_check_tail(const npk_gguf *gguf, npk_error *err);

/* The first digit of "-00002-of-00003" in the name of a part, or NULL. */
const char *npk_gguf_part_number(const char *path);

/* Both match the whole name, and return NULL if there is none. */
const npk_gguf_tensor *npk_gguf_find_tensor(const npk_gguf *gguf, const char *name);
const npk_gguf_value *npk_gguf_find(const npk_gguf *gguf, const char *key);

/* Item `i` of a value, which may be NULL. False, with *out untouched, if there is no such item or
 * it is of another type. Integers may have any width or sign; a real may be an integer too. */
bool npk_gguf_int_at(const npk_gguf_value *value, size_t i, int64_t *out);
bool npk_gguf_real_at(const npk_gguf_value *value, size_t i, double *out);
const npk_gguf_string *npk_gguf_string_at(const npk_gguf_value *value, size_t i); /* or NULL */

/* Scalars. Each returns `fallback` for a key that is missing, an array or of another type. */
int64_t npk_gguf_get_int(const npk_gguf *gguf, const char *key, int64_t fallback);
double npk_gguf_get_real(const npk_gguf *gguf, const char *key, double fallback);
bool npk_gguf_get_bool(const npk_gguf *gguf, const char *key, bool fallback);
const char *npk_gguf_get_string(const npk_gguf *gguf, const char *key, const char *fallback);

#endif
