#include "source/open.h"

#include <stdlib.h>

#include "source/adapter.h"

npk_open_options npk_open_options_of(const npk_job *job)
{
    npk_open_options options = npk_source_options(job, NULL);
    options.target = job->options.target;
    options.encoding = job->options.encoding;
    return options;
}

npk_open_options npk_source_options(const npk_job *job, const npk_manifest *manifest)
{
    /* An import that succeeded either was told to round scales, or had none to round. */
    return (npk_open_options){
        .rules = job->options.rules,
        .q2_0_group = job->options.q2_0_group,
        .round_scale = job->options.round_scale || manifest,
        .clamp = job->options.clamp || (manifest && manifest->clamped),
    };
}

npk_open_options npk_with_adapters(npk_open_options options, const npk_job *job)
{
    options.takes_adapters = job->options.adapter_count > 0;
    return options;
}

void npk_notice_missing_adapters(npk_job *job, const npk_manifest *manifest)
{
    if (manifest && manifest->adapters.count && !job->options.adapter_count)
        npk_notice(job,
                   "the model was imported with the adapter %s; unless the source has it merged, "
                   "give --lora here too",
                   (const char *)manifest->adapters.items[0]);
}

npk_status npk_model_begin(const char *path, const npk_input *input,
                           const npk_open_options *options, npk_model **out, npk_error *err)
{
    npk_path name;
    npk_model *model = *out = calloc(1, sizeof *model);
    if (!model)
        return npk_no_memory(err);
    NPK_TRY(npk_path_name(&name, path, err));
    model->path = npk_arena_printf(&model->arena, "%s", path);
    model->name = npk_arena_printf(&model->arena, "%s", name.text);
    model->format = input->source->name;
    model->input = *input;
    model->options = *options;
    return model->path && model->name ? NPK_OK : npk_no_memory(err);
}

/* An adapter was trained on the weights as the source has them, so this comes after it. */
static npk_status settle(npk_model *model, npk_error *err)
{
    model->family->settle(model);
    model->arch = npk_arch_read(model->config, model->family, &model->dims, NULL);
    return !model->refusals.failed && npk_json_is_whole(model->config) ? NPK_OK
                                                                       : npk_no_memory(err);
}

npk_status npk_source_open(npk_job *job, const char *path, npk_open_options options,
                           npk_model **out, npk_error *err)
{
    npk_input input;
    npk_model *model;
    *out = NULL;
    NPK_TRY(npk_sniff(job, path, &input, err));
    npk_status status = npk_model_begin(path, &input, &options, &model, err);
    if (status == NPK_OK)
        status = input.source->load(model, job, err);
    if (status == NPK_OK)
        status = npk_model_finish(model, err);
    for (size_t i = 0; status == NPK_OK && options.takes_adapters && i < job->options.adapter_count;
         i++)
        status = npk_adapter_merge(job, model, job->options.adapters[i], err);
    if (status == NPK_OK && model->family->settle)
        status = settle(model, err);
    if (status == NPK_OK)
        *out = model;
    else
        npk_model_free(model);
    return status;
}

npk_status npk_model_check_tail(const npk_model *model, npk_error *err)
{
    const npk_source *source = model->input.source;
    return source->check_tail ? source->check_tail(model, err) : NPK_OK;
}

/* A sound matrix costs one row. */
static npk_status is_all_zeros(const npk_tensor *tensor, npk_reader *reader, npk_buffer *row,
                               bool *zeros, npk_error *err)
{
    float *values = npk_buffer_reserve(row, tensor->cols * sizeof *values);
    if (!values)
        return npk_no_memory(err);
    *zeros = true;
    for (uint32_t at = 0; *zeros && at < tensor->rows; at++) {
        npk_status status = npk_tensor_floats(tensor, reader, at, 1, values, err);
        if (status != NPK_ERR_INPUT) /* a bad value is reported when the weights are read */
            NPK_TRY(status);
        *zeros = status == NPK_OK;
        for (uint32_t i = 0; *zeros && i < tensor->cols; i++)
            *zeros = values[i] == 0;
    }
    return NPK_OK;
}

npk_status npk_model_check_holes(npk_job *job, const npk_model *model, npk_error *err)
{
    npk_reader reader = {.cpu = job->cpu, .clamp = true};
    npk_buffer row = {0};
    npk_status status = NPK_OK;
    const npk_tensor *first = NULL;
    size_t count = 0;
    for (size_t i = 0; status == NPK_OK && i < model->tensors.count; i++) {
        const npk_tensor *tensor = model->tensors.items[i];
        bool zeros = false;
        if ((npk_rule_is_matrix(tensor->rule) || tensor->rule->storage == NPK_AS_EMBEDDING) &&
            !npk_rule_is_shared(tensor->rule, &model->dims, tensor->layer))
            status = is_all_zeros(tensor, &reader, &row, &zeros, err);
        if (zeros && !count++)
            first = tensor;
    }
    npk_reader_free(&reader);
    npk_buffer_free(&row);
    if (status != NPK_OK || !first)
        return status;
    if (!job->options.allow_incomplete)
        return npk_refuse(
            err,
            "%s: %s is all zeros (%zu such matri%s). It looks like a damaged download; "
            "download it again, or give --allow-incomplete if that is meant",
            first->store->path, first->store->name, count, count == 1 ? "x" : "ces");
    npk_notice(job, "%s is all zeros, as in a damaged download (%zu in all)", first->store->name,
               count);
    return NPK_OK;
}
