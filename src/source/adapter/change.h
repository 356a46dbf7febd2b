/* What an adapter does to one tensor, whatever file it came from. */
#ifndef NPK_SOURCE_ADAPTER_CHANGE_H
#define NPK_SOURCE_ADAPTER_CHANGE_H

#include "model/model.h"

/* The parts apply in this order. A view without a store is absent. */
typedef struct {
    npk_tensor whole; /* replaces the tensor */

    npk_tensor token_rows; /* replace those of `tokens` */
    const uint32_t *tokens;

    /* Adds scale * b[rows][rank] a[rank][cols]; or without b, scale * a. */
    npk_tensor a, b;
    float scale;

    /* DoRA: [rows][1], the length that each row is then given; or [cols][1], each column. */
    npk_tensor lengths;
    bool by_column;
} npk_change;

typedef struct {
    npk_job *job;
    npk_model *model;
    const char *path;
    npk_change *changes; /* for each of the model's tensors */
    npk_notes refusals;
} npk_adapter;

/* Each fills in the changes, and adds what does not fit to the refusals. */
npk_status npk_peft_read(npk_adapter *adapter, const char *dir, const char *weights,
                         npk_error *err);
npk_status npk_gguf_adapter_read(npk_adapter *adapter, const char *path, npk_error *err);

/* The change for a tensor of the model, or NULL. */
npk_change *npk_change_of(const npk_adapter *adapter, const char *name);

/* merge.c: points `tensor` at a store that has the change applied. */
npk_status npk_change_apply(npk_job *job, npk_arena *arena, const npk_change *change,
                            npk_tensor *tensor, npk_error *err);

#endif
