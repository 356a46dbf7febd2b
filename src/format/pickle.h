/* A Python pickle as a tree of data. Nothing is looked up or called: a call stays a node that names
 * its function. Only the opcodes that torch.save uses for a dictionary of tensors are known. */
#ifndef NPK_FORMAT_PICKLE_H
#define NPK_FORMAT_PICKLE_H

#include "base/collections.h"

typedef enum {
    NPK_PICKLE_NUMBER, /* None and the booleans too */
    NPK_PICKLE_STRING,
    NPK_PICKLE_NAME, /* of a function or class, as "module.name" */
    NPK_PICKLE_TUPLE,
    NPK_PICKLE_DICT, /* its items are keys and values in turn */
    NPK_PICKLE_CALL  /* `text` is the function, and the items its arguments */
} npk_pickle_kind;

typedef struct {
    npk_pickle_kind kind;
    int64_t number;
    const char *text;
    npk_list items; /* of npk_pickle; they may form a cycle */
} npk_pickle;

/* Refuses any name that `allowed` does not match (see npk_matches_any). An OrderedDict is a
 * dictionary, and a persistent id is its tuple. Everything lives in `arena`. */
npk_status npk_pickle_parse(npk_arena *arena, const uint8_t *data, size_t size, const char *allowed,
                            const npk_pickle **root, npk_error *err);

#endif
