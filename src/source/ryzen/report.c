/* What `info` says of a pack. */
#include <stdlib.h>

#include "base/checked.h"
#include "source/open.h"
#include "source/ryzen/pack.h"
#include "text/files.h"

static npk_json *describe_dims(const npk_json *config)
{
    static const char *const keys[] = {
        "model_type",          "hidden_size",         "intermediate_size",  "num_hidden_layers",
        "num_attention_heads", "num_key_value_heads", "head_dim",           "vocab_size",
        "rope_theta",          "rms_norm_eps",        "tie_word_embeddings"};
    npk_json *dims = npk_json_object();
    for (size_t i = 0; i < NPK_COUNT(keys); i++)
        npk_json_put_shared(dims, keys[i], npk_json_get(config, keys[i]));
    return dims;
}

static npk_json *describe_blocks(const npk_ryzen_pack *pack)
{
    npk_json *blocks = npk_json_object();
    npk_json_put_null(blocks, "layers");
    npk_json_put_null(blocks, "head");
    if (pack->mixed_blocks)
        npk_json_put_string(blocks, "layers", "mixed");
    else if (pack->block)
        npk_json_put_int(blocks, "layers", pack->block);
    if (pack->head_block)
        npk_json_put_int(blocks, "head", pack->head_block);
    return blocks;
}

static npk_json *describe_tensors(const npk_model *model)
{
    npk_json *list = npk_json_array();
    for (size_t i = 0; i < model->tensors.count; i++) {
        const npk_tensor *tensor = model->tensors.items[i];
        npk_json *entry = npk_json_object(), *shape = npk_json_array();
        if (tensor->rows > 1)
            npk_json_push(shape, npk_json_int(tensor->rows));
        npk_json_push(shape, npk_json_int(tensor->cols));
        npk_json_put_string(entry, "name", tensor->name);
        npk_json_put_string(entry, "source", tensor->store->name);
        npk_json_put_string(entry, "type", tensor->store->type);
        npk_json_put(entry, "shape", shape);
        npk_json_push(list, entry);
    }
    return list;
}

static npk_json *describe(const npk_ryzen_pack *pack, const char *refusal)
{
    const npk_model *model = pack->model;
    npk_json *report = npk_json_object(), *incomplete = npk_json_array();
    for (size_t i = 0; !refusal && i < npk_notes_count(&model->refusals); i++) {
        const npk_note *note = npk_notes_at(&model->refusals, i);
        npk_json_push(incomplete, npk_json_stringf("%s: %s", note->subject, note->message));
    }
    npk_json_put_string(report, "format", model->format);
    npk_json_put_string(report, "path", model->path);
    npk_json_put_shared(report, "genre", npk_json_get(pack->facts, "genre"));
    npk_json_put_bool(report, "importable", !refusal && !npk_notes_count(&model->refusals));
    if (refusal)
        npk_json_put_string(report, "refusal", refusal);
    npk_json_put(report, "incomplete", incomplete);
    npk_json_put(report, "dims", describe_dims(pack->config));
    npk_json_put(report, "block_size", describe_blocks(pack));
    for (npk_json_member m = {0}; npk_json_next(pack->facts, &m);)
        npk_json_put_shared(report, m.key, m.value);
    npk_json_put(report, "text_artifacts", npk_tokenizer_files_json(pack->dir));
    if (!refusal)
        npk_json_put_int(report, "tensor_count", model->tensors.count);
    if (!refusal && pack->job->options.list_tensors)
        npk_json_put(report, "tensors", describe_tensors(model));
    return report;
}

static npk_status open_and_describe(npk_ryzen_pack *pack, npk_json **report)
{
    npk_status status = npk_ryzen_open(pack);
    if (status == NPK_OK)
        NPK_TRY(npk_model_finish(pack->model, pack->err));
    else if (!pack->unsupported)
        return status;
    if (pack->cut_short)
        return npk_notes_refuse(&pack->model->refusals, pack->dir, pack->err);
    *report = describe(pack, status == NPK_OK ? NULL : pack->err->message);
    return *report && npk_json_is_whole(pack->facts) ? NPK_OK : npk_no_memory(pack->err);
}

npk_status npk_ryzen_describe(npk_job *job, const char *path, const npk_input *input,
                              npk_json **report, npk_error *err)
{
    npk_error failure; /* its message is wanted even if the caller's is not */
    npk_model *model;
    npk_open_options options = npk_open_options_of(job);
    *report = NULL;
    npk_status status = npk_model_begin(path, input, &options, &model, &failure);
    if (status == NPK_OK) {
        npk_ryzen_pack pack = {.job = job, .model = model, .arena = &model->arena, .err = &failure};
        status = open_and_describe(&pack, report);
    }
    npk_model_free(model);
    if (status == NPK_OK)
        return NPK_OK;
    npk_json_free(*report);
    *report = NULL;
    return npk_fail(err, status, "%s", failure.message);
}
