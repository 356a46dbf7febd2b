#include "source/adapter.h"

#include <string.h>

#include "base/checked.h"
#include "base/files.h"
#include "format/foreign.h"
#include "hub/hub.h"
#include "model/family.h"
#include "source/adapter/change.h"
#include "source/open.h"

npk_change *npk_change_of(const npk_adapter *adapter, const char *name)
{
    const npk_tensor *tensor = npk_model_find(adapter->model, name);
    for (size_t i = 0; tensor && i < adapter->model->tensors.count; i++)
        if (adapter->model->tensors.items[i] == tensor)
            return &adapter->changes[i];
    return NULL;
}

static bool is_change(const npk_change *change)
{
    return change && (change->whole.store || change->token_rows.store || change->a.store);
}

static npk_status have_same_values(const npk_tensor *a, const npk_tensor *b, npk_reader *reader,
                                   npk_buffer *buffer, bool *same, npk_error *err)
{
    size_t band = (size_t)NPK_BAND_ROWS * a->cols;
    float *values = npk_buffer_reserve(buffer, 2 * band * sizeof *values);
    *same = true;
    for (uint32_t first = 0, count; *same && first < a->rows; first += count) {
        count = NPK_MIN(a->rows - first, NPK_BAND_ROWS);
        NPK_TRY(values ? npk_tensor_floats(a, reader, first, count, values, err)
                       : npk_no_memory(err));
        NPK_TRY(npk_tensor_floats(b, reader, first, count, values + band, err));
        *same = memcmp(values, values + band, sizeof *values * count * a->cols) == 0;
    }
    return NPK_OK;
}

/* The embedding and the head were changed as two copies. They stay tied if they came out alike, and
 * their rows are the vocabulary. */
static npk_status settle_ends(npk_adapter *adapter, npk_error *err)
{
    npk_model *model = adapter->model;
    const npk_tensor *embedding = npk_model_find(model, NPK_EMBEDDING),
                     *head = npk_model_find(model, NPK_HEAD);
    if (!embedding || !head ||
        !(is_change(npk_change_of(adapter, NPK_EMBEDDING)) ||
          is_change(npk_change_of(adapter, NPK_HEAD))))
        return NPK_OK;
    for (size_t i = 0; i < model->tensors.count; i++) {
        const npk_tensor *tensor = model->tensors.items[i];
        if (tensor->rule->rows == NPK_VOCAB && tensor->rows != head->rows)
            return npk_refuse(err, "%s leaves " NPK_HEAD " with %u rows, and %s with %u",
                              adapter->path, head->rows, tensor->name, tensor->rows);
    }
    npk_json_put_int(model->config, "vocab_size", model->dims.vocab = head->rows);
    npk_reader reader = {.cpu = adapter->job->cpu};
    npk_buffer buffer = {0};
    npk_status status = model->tied
                            ? have_same_values(embedding, head, &reader, &buffer, &model->tied, err)
                            : NPK_OK;
    npk_json_put_bool(model->config, "tie_word_embeddings", model->tied);
    npk_buffer_free(&buffer);
    npk_reader_free(&reader);
    return status;
}

static npk_status read_changes(npk_adapter *adapter, const char *name, npk_error *err)
{
    npk_model *model = adapter->model;
    npk_path path, dir;
    NPK_TRY(npk_locate(adapter->job, name, true, &path, err));
    bool is_folder = npk_os_kind(path.text) == NPK_DIRECTORY;
    if (!is_folder && !npk_matches_any(path.text, "*.safetensors *.bin"))
        return npk_gguf_adapter_read(adapter, path.text, err);
    dir = path;
    if (is_folder)
        NPK_TRY(npk_path_join(&path, dir.text,
                              npk_dir_has(dir.text, "adapter_model.bin") &&
                                      !npk_dir_has(dir.text, "adapter_model.safetensors")
                                  ? "adapter_model.bin"
                                  : "adapter_model.safetensors",
                              err));
    else
        NPK_TRY(npk_path_parent(&dir, path.text, err));
    if (npk_dir_has(dir.text, "tokenizer.json") &&
        !(model->adapter_dir = npk_arena_printf(&model->arena, "%s", dir.text)))
        return npk_no_memory(err);
    return npk_peft_read(adapter, dir.text, path.text, err);
}

static npk_status merge(npk_adapter *adapter, const char *name, npk_error *err)
{
    npk_model *model = adapter->model;
    npk_path own_name;
    size_t changed = 0;
    bool folded = model->fold || npk_json_get(model->config, NPK_FOLDED_SIGNS) ||
                  npk_json_get(model->config, NPK_FOLDED_MULTIPLIERS);
    if (folded || model->balanced)
        return npk_refuse(err,
                          "%s is %s, so no adapter fits its matrices; merge it into the model that "
                          "this was made from",
                          model->path, folded ? "folded" : "calibrated");
    NPK_TRY(npk_notes_refuse(&model->refusals, model->path, err));
    NPK_TRY(read_changes(adapter, name, err));
    NPK_TRY(npk_notes_refuse(&adapter->refusals, name, err));
    for (size_t i = 0; i < model->tensors.count; i++) {
        npk_tensor *tensor = model->tensors.items[i];
        if (!is_change(&adapter->changes[i]))
            continue;
        changed++;
        model->ternary &= !npk_tensor_is_ternary(tensor) || tensor->layer < 0;
        NPK_TRY(npk_change_apply(adapter->job, &model->arena, &adapter->changes[i], tensor, err));
    }
    if (!changed)
        return npk_refuse(err, "%s changes no tensor of the language model", name);
    NPK_TRY(settle_ends(adapter, err));
    NPK_TRY(npk_path_name(&own_name, name, err));
    NPK_TRY(npk_list_push(
        &model->adapters, &model->arena,
        npk_arena_printf(&model->arena, "%s", strstr(name, "://") ? name : own_name.text), err));
    return npk_json_is_whole(model->config) ? NPK_OK : npk_no_memory(err);
}

npk_status npk_adapter_merge(npk_job *job, npk_model *model, const char *name, npk_error *err)
{
    npk_arena arena = {0};
    npk_adapter adapter = {
        job, model, name,
        .changes = npk_arena_alloc(&arena, model->tensors.count + 1, sizeof(npk_change))};
    npk_status status = adapter.changes ? merge(&adapter, name, err) : npk_no_memory(err);
    npk_notes_free(&adapter.refusals);
    npk_arena_free(&arena);
    return status;
}

/* The config names its base as the trainer loaded it: a path there, or a name on the hub. */
void npk_advise_merging(const char *name, const char *dir, npk_error *err)
{
    npk_arena arena = {0};
    npk_json *config = NULL;
    npk_path base = {"BASE"};
    if (dir)
        npk_read_model_json(dir, "adapter_config.json", &arena, &config, NULL);
    const char *stated = npk_json_get_string(config, "base_model_name_or_path", "");
    bool is_here = npk_os_kind(stated) != NPK_MISSING;
    if (is_here || npk_is_repository_name(stated))
        npk_path_printf(&base, NULL, "%s%s", is_here ? "" : "hf://", stated);
    npk_error_set(err, NPK_ERR_INPUT,
                  "%s is a LoRA adapter, which holds only changes to %s. Merge "
                  "the two:\n  npu-pack import %s --lora %s -o DIR",
                  name, *stated ? npk_quoted(stated).text : "another model",
                  npk_shell_word(base.text).text, npk_shell_word(name).text);
    npk_arena_free(&arena);
}
