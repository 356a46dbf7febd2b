/* Tensors as views that hand out a band of rows, in one of three forms. */
#ifndef NPK_MODEL_TENSOR_H
#define NPK_MODEL_TENSOR_H

#include "base/cpu.h"
#include "base/memory.h"
#include "codec/groups.h"

/* One thread's scratch for reading. Start from {.cpu, .clamp}; the rest is zero. */
typedef struct {
    npk_cpu cpu;
    bool clamp;       /* read +2 codes as +1 instead of refusing them */
    uint64_t clamped; /* how many were */
    bool digests;     /* stores add the rows that they read to `digest` */
    uint64_t digest;
    npk_buffer raw, decoded; /* free for a store to use during one call */
    npk_buffer pivot, moved; /* the view's own */
    npk_buffer merging;      /* for a store that reads other views */

    /* Kept between calls, for a store whose unit is larger than a band. */
    npk_buffer held;
    const void *held_by;
    uint64_t held_at;
} npk_reader;

void npk_reader_free(npk_reader *reader);

/* For a store whose rows are runs of bytes: adds a hash of each. The sum does not depend on the
 * order of the rows, so one tensor has one digest in a checkpoint and in its GGUF. */
void npk_reader_digest(npk_reader *reader, const void *rows, uint32_t count, size_t row_bytes);

typedef struct npk_store npk_store;

/* Each reads rows [first, first + count), which lie within one band of 32. A store gives the
 * forms that it holds natively and leaves the others NULL; the view derives what can be derived.
 * An error need not name the tensor, since the view does. */
typedef struct {
    /* float [count][cols] */
    npk_status (*floats)(const npk_store *store, npk_reader *reader, uint32_t first, uint32_t count,
                         float *out, npk_error *err);
    /* out->rows is the count */
    npk_status (*groups)(const npk_store *store, npk_reader *reader, uint32_t first,
                         const npk_groups *out, npk_error *err);
    /* into rows from `tile_row` on of ceil(cols / 256) t2 tiles, whose padding is in place */
    npk_status (*t2)(const npk_store *store, npk_reader *reader, uint32_t first, uint32_t count,
                     uint8_t *tiles, uint32_t tile_row, npk_error *err);
} npk_store_ops;

/* A matrix as a file holds it. A source embeds this as the first member of its own struct. */
struct npk_store {
    const npk_store_ops *ops;
    const char *path, *name; /* the file, and the tensor's name there */
    const char *type;        /* as the source spells it: "Q4_K", "BF16", "q4_1" */
    uint32_t rows, cols;     /* a vector is one row; stacked experts are one tall matrix */
    npk_codes codes;         /* what `groups` gives, or U4 for a ternary store */
};

/* Index i of the view is index npk_order_source(order, i) of the store: past the first `skip`,
 * runs of `unit` are laid out as [outer][inner] in the view and [inner][outer] in the store,
 * over and over. All zero is the identity. */
typedef struct {
    uint32_t skip, unit, outer, inner;
} npk_order;

uint32_t npk_order_source(const npk_order *order, uint32_t index);

/* A tensor as the runtimes mean it: Hugging Face row order, norms as plain multipliers, the
 * embedding unscaled and unrotated, and no padding. */
typedef struct {
    const char *name; /* "model.layers.3.mlp.up_proj.weight" */
    uint32_t rows, cols;
    const npk_store *store;
    uint32_t first_row; /* in the store, for a part of a fused tensor */
    npk_order row_order, col_order;

    /* Applied to floats in this order; only `gain` and `row_signs` leave it its groups. */
    const float *unrotate_signs; /* [cols], for the inverse Hadamard transform */
    uint32_t unrotate_block;
    bool negate_exp; /* x becomes -exp(x) */
    float gain;      /* 0 means 1 */
    float addend;
    const float
        *column_gains; /* [cols], or NULL. They even out a matrix, and its norm undoes them. */
    const char *balanced_by; /* that norm's name */
    const float *row_signs;  /* [rows] of +1 and -1, for a ternary store; or NULL */

    bool outside_fold; /* its input is not rotated, so it must not pass for ternary */
    double read_error; /* relative; not 0 only where a lossy reading was asked for */

    const struct npk_rule *rule; /* its row in the family's table */
    int layer;                   /* -1 outside the layers */
} npk_tensor;

/* A view of all of `store`. */
npk_tensor npk_tensor_of(const char *name, const npk_store *store);

bool npk_tensor_is_transformed(const npk_tensor *tensor); /* its floats are not the store's */
bool npk_tensor_is_ternary(const npk_tensor *tensor);     /* npk_tensor_t2 works */
npk_codes npk_tensor_codes(const npk_tensor *tensor);     /* npk_tensor_groups works, unless NONE */

/* These refuse NaN and infinity, naming the file, the tensor and the row. */

/* Any run of rows, as float [count][cols]. */
npk_status npk_tensor_floats(const npk_tensor *tensor, npk_reader *reader, uint32_t first,
                             uint32_t count, float *out, npk_error *err);

/* out->rows rows from `first`, at most 32. */
npk_status npk_tensor_groups(const npk_tensor *tensor, npk_reader *reader, uint32_t first,
                             const npk_groups *out, npk_error *err);

/* Rows 32 * band and on as ceil(cols / 256) t2 tiles, padded; a band past the end is padding. */
npk_status npk_tensor_t2(const npk_tensor *tensor, npk_reader *reader, uint32_t band,
                         uint8_t *tiles, npk_error *err);

#endif
