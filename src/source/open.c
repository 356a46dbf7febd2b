#include "source/open.h"

#include <stdlib.h>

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

npk_status npk_source_open(npk_job *job, const char *path, npk_open_options options,
                           npk_model **out, npk_error *err)
{
    npk_input input;
    npk_model *model;
    *out = NULL;
    NPK_TRY(npk_sniff(path, &input, err));
    npk_status status = npk_model_begin(path, &input, &options, &model, err);
    if (status == NPK_OK)
        status = input.source->load(model, job, err);
    if (status == NPK_OK)
        status = npk_model_finish(model, err);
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
