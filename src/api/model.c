/* The public calls of npupack/model.h. */
#include <inttypes.h>

#include "npupack/model.h"
#include "source/open.h"

npk_status npk_model_open(const char *path, const npk_options *options, npk_model **model,
                          npk_error *err)
{
    npk_job job;
    npk_model *opened = NULL;
    npk_status status = npk_job_init(&job, options, err);
    if (status == NPK_OK && (!path || !model))
        status = npk_fail(err, NPK_ERR_USAGE, "the path or the place for the model is NULL");
    if (status == NPK_OK)
        status = npk_source_open(&job, path, npk_with_adapters(npk_open_options_of(&job), &job),
                                 &opened, err);
    if (status == NPK_OK && !job.options.allow_incomplete)
        status = npk_notes_refuse(&opened->refusals, path, err);
    if (status == NPK_OK)
        status = npk_model_check_tail(opened, err);
    if (status != NPK_OK)
        npk_model_free(opened);
    if (model)
        *model = status == NPK_OK ? opened : NULL;
    return npk_job_finish(&job, status, NULL, NULL, err);
}

void npk_model_close(npk_model *model)
{
    npk_model_free(model);
}

size_t npk_model_tensor_count(const npk_model *model)
{
    return model ? model->tensors.count : 0;
}

const char *npk_model_tensor_name(const npk_model *model, size_t index)
{
    if (index >= npk_model_tensor_count(model))
        return NULL;
    return ((const npk_tensor *)model->tensors.items[index])->name;
}

static npk_status find(const npk_model *model, const char *name, const npk_tensor **tensor,
                       npk_error *err)
{
    if (!model || !name)
        return npk_fail(err, NPK_ERR_USAGE, "the model or the tensor's name is NULL");
    *tensor = npk_model_find(model, name);
    return *tensor ? NPK_OK
                   : npk_fail(err, NPK_ERR_USAGE, "%s has no tensor '%s'", model->path, name);
}

npk_status npk_model_tensor_shape(const npk_model *model, const char *name, uint32_t *rows,
                                  uint32_t *cols, npk_error *err)
{
    const npk_tensor *tensor;
    NPK_TRY(find(model, name, &tensor, err));
    if (!rows || !cols)
        return npk_fail(err, NPK_ERR_USAGE, "the place for the shape is NULL");
    *rows = tensor->rows;
    *cols = tensor->cols;
    return NPK_OK;
}

npk_status npk_model_read_rows(const npk_model *model, const char *name, uint32_t first,
                               uint32_t count, float *out, npk_error *err)
{
    const npk_tensor *tensor;
    NPK_TRY(find(model, name, &tensor, err));
    if (!out)
        return npk_fail(err, NPK_ERR_USAGE, "the place for the rows is NULL");
    if (first > tensor->rows || count > tensor->rows - first)
        return npk_fail(err, NPK_ERR_USAGE,
                        "%s has %" PRIu32 " rows, so there are not %" PRIu32 " from row %" PRIu32
                        " on",
                        name, tensor->rows, count, first);
    npk_tensor view = npk_model_unfolded(model, tensor);
    if (view.unrotate_block && (!view.unrotate_signs || view.cols % view.unrotate_block))
        return npk_refuse(err, "%s: %s is folded, but the sign table does not fit it", model->path,
                          name);

    npk_reader reader = {.clamp = model->options.clamp};
    NPK_TRY(npk_cpu_choose(&reader.cpu, err));
    npk_status status = npk_tensor_floats(&view, &reader, first, count, out, err);
    npk_reader_free(&reader);
    return status;
}
