#include "command/verify/passes.h"

/* Calibration's widest gain, and a little. Past it, the norm is left to differ. */
#define WIDEST_GAIN 4.1f

static npk_status balance(npk_verifier *v, npk_reader *reader, const char *name,
                          const char *norm_name, npk_error *err)
{
    npk_tensor *tensor = npk_index_get(&v->source->by_name, name);
    const npk_tensor *stored = npk_model_find(v->model, norm_name),
                     *original = npk_model_find(v->source, norm_name);
    if (!tensor || !stored || !original || stored->cols != tensor->cols ||
        original->cols != tensor->cols)
        return NPK_OK;
    float *gains = npk_arena_alloc(&v->source->arena, tensor->cols, 2 * sizeof *gains);
    npk_tensor plain = *original;
    plain.column_gains = NULL;
    NPK_TRY(gains ? npk_tensor_floats(&plain, reader, 0, 1, gains, err) : npk_no_memory(err));
    npk_status status = npk_tensor_floats(stored, reader, 0, 1, gains + tensor->cols, err);
    if (status != NPK_OK)
        return status == NPK_ERR_INPUT ? NPK_OK : status; /* the pass over the bytes names a NaN */
    for (size_t j = 0; j < tensor->cols; j++) {
        float gain = gains[j] / gains[tensor->cols + j];
        gain = gain > 1 / WIDEST_GAIN && gain < WIDEST_GAIN ? gain : 1;
        gains[j] = tensor == original ? 1 / gain : gain;
    }
    tensor->column_gains = gains;
    v->source->tied &= !npk_equal(name, NPK_HEAD);
    return NPK_OK;
}

npk_status npk_balance_source(npk_verifier *v, npk_error *err)
{
    const npk_list *slots = &v->model->container->slots;
    npk_reader reader = {.cpu = v->job->cpu};
    npk_status status = NPK_OK;
    for (size_t i = 0; v->model->balanced && i < slots->count && status == NPK_OK; i++) {
        const npk_slot *slot = slots->items[i];
        const npk_manifest_tensor *record = npk_index_get(&v->manifest->by_name, slot->entry.name);
        if (record && record->balanced_by)
            status = balance(v, &reader, slot->parts[0]->name, record->balanced_by, err);
    }
    npk_reader_free(&reader);
    return status;
}
