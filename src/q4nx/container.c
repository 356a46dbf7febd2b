/* Opens a container with the files that describe it: config, manifest and sign table. */
#include "q4nx/container.h"

#include <inttypes.h>

#include "base/checked.h"
#include "base/checksum.h"
#include "base/files.h"
#include "codec/t2.h"
#include "format/foreign.h"
#include "format/had1.h"
#include "kernel/hadamard.h"

npk_status npk_container_open(npk_arena *arena, const npk_input *input, npk_safetensors **header,
                              npk_manifest **manifest, npk_error *err)
{
    npk_path name;
    *manifest = NULL;
    NPK_TRY(npk_safetensors_open(arena, input->file.text, header, err));
    NPK_TRY(npk_path_name(&name, input->file.text, err));
    bool described = npk_equal(name.text, NPK_CONTAINER_FILE);
    return described ? npk_manifest_load(arena, input->dir.text, manifest, err) : NPK_OK;
}

const npk_chunk_kind *npk_usual_kind(const npk_safetensors_entry *entry)
{
    for (const npk_chunk_kind *kind = npk_chunk_kinds; kind < npk_chunk_kinds + NPK_CHUNK_KINDS;
         kind++)
        if (kind->width == npk_chunk_width(entry) && npk_equal(kind->dtype, entry->dtype))
            return kind;
    return NULL;
}

bool npk_is_int8_table(const npk_safetensors *header, const npk_safetensors_entry *entry)
{
    npk_path scales;
    return npk_path_printf(&scales, NULL, "%s.scale", entry->name) == NPK_OK &&
           npk_safetensors_find(header, scales.text);
}

bool npk_refuse_unknown_width(const npk_safetensors_entry *entry, npk_notes *notes)
{
    uint64_t width = npk_chunk_width(entry);
    if (!width || width == NPK_T2_TILE_BYTES || npk_usual_kind(entry))
        return false;
    npk_notes_add(notes, entry->name,
                  "has %s chunks of %" PRIu64
                  " bytes, whose layout we do not know; we know 1280, 2176, "
                  "2304, 2560, 4352, 4608, 4736, 5120, 6144 and 8704",
                  entry->dtype, width);
    return true;
}

static npk_status find_family(const npk_model *model, const npk_container *container,
                              const npk_json *config, const char *origin, const npk_family **family,
                              npk_error *err)
{
    const char *model_type = npk_json_get_string(config, "model_type", "");
    *family = container->manifest ? npk_family_by_name(container->manifest->family)
                                  : npk_family_by_model_type(model_type);
    if (!*family && model->options.geometry && !container->manifest)
        *family = model->options.geometry->family;
    if (*family)
        return NPK_OK;
    return npk_refuse(err, "%s: the model type '%s' is not supported; we know %s", origin,
                      container->manifest ? container->manifest->family : model_type,
                      npk_family_list().text);
}

static npk_status read_config(npk_model *model, npk_container *container, npk_error *err)
{
    const npk_model *source = model->options.geometry;
    container->has_config = npk_dir_has(model->dir, NPK_CONFIG_FILE);
    if (!container->has_config && source)
        return npk_model_set_config(model, source->family, npk_json_copy(source->config),
                                    source->path, err);
    if (!container->has_config)
        return npk_refuse(err,
                          "%s has no config.json beside it, and a container alone does not "
                          "say what its tensors are",
                          model->input.file.text);
    npk_path path;
    npk_json *config;
    const npk_family *family;
    NPK_TRY(npk_path_join(&path, model->dir, NPK_CONFIG_FILE, err));
    NPK_TRY(npk_read_model_json(model->dir, NPK_CONFIG_FILE, &model->arena, &config, err));
    npk_config_flatten(config);
    NPK_TRY(find_family(model, container, config, path.text, &family, err));
    return npk_model_set_config(model, family, npk_json_share(config), path.text, err);
}

/* The model gets its true sizes, where the manifest has them, or a source whose padding explains
 * the stated ones. */
static void unpad(npk_model *model, const npk_manifest *manifest)
{
    npk_dims *dims = &model->dims;
    const npk_model *source = model->options.geometry;
    npk_sizes stated = model->stated = (npk_sizes){dims->ffn, dims->vocab};
    if (manifest) {
        dims->ffn = NPK_MIN(manifest->ffn, stated.ffn);
        dims->vocab = manifest->vocab ? NPK_MIN(manifest->vocab, stated.vocab) : stated.vocab;
    }
    if (source && dims->ffn == stated.ffn &&
        stated.ffn == NPK_ROUND_UP(source->dims.ffn, NPK_FFN_MULTIPLE))
        dims->ffn = source->dims.ffn;
    for (const npk_target *const *target = npk_targets; source && !manifest && *target; target++) {
        npk_sizes fitted = npk_fitted_sizes(source, *target, NULL);
        dims->ffn = fitted.ffn == stated.ffn ? source->dims.ffn : dims->ffn;
        dims->vocab = fitted.vocab == stated.vocab ? source->dims.vocab : dims->vocab;
    }
    if (dims->experts)
        dims->ffn = stated.ffn;
    if (dims->ffn != stated.ffn || dims->vocab != stated.vocab)
        npk_config_put_sizes(model->config, (npk_sizes){dims->ffn, dims->vocab});
}

uint64_t npk_fold_checksum(const npk_had1 *fold)
{
    uint64_t sum = 0;
    for (uint32_t i = 0; i < fold->count; i++) {
        size_t size = fold->widths[i] * sizeof(float);
        sum += npk_checksum(NPK_CPU_SCALAR, fold->signs[i], size, size, i);
    }
    return sum;
}

static npk_status read_fold(npk_model *model, npk_container *container, npk_error *err)
{
    if (!container->has_config) {
        model->fold = model->options.geometry->fold;
        model->fold_block = model->options.geometry->fold_block;
        return NPK_OK;
    }
    const char *name = npk_json_get_string(model->config, "q4nx_hadamard", "");
    int64_t block = *name ? npk_json_get_int(model->config, "q4nx_hadamard_block", 1024) : 0;
    const npk_manifest *manifest = container->manifest;
    if (manifest && manifest->fold_block && !*name)
        npk_notes_add(&model->refusals, NPK_CONFIG_FILE,
                      "the weights are folded, but q4nx_hadamard names no sign table, so the model "
                      "would answer with noise; set it to \"" NPK_HAD1_FILE "\"");
    else if (manifest && manifest->fold_block != block)
        npk_notes_add(&model->refusals, NPK_CONFIG_FILE,
                      "asks for a Hadamard block of %" PRId64 ", but the weights have %" PRIu32
                      " (0: not folded)",
                      block, manifest->fold_block);
    if (!*name)
        return NPK_OK;
    if (block <= 0 || !npk_is_hadamard_block((size_t)block, NPK_MAX_WIDTH))
        return npk_refuse(err, "%s: q4nx_hadamard_block is %" PRId64 "; expected a power of two",
                          model->path, block);
    model->fold_block = (uint32_t)block;
    npk_path path;
    NPK_TRY(npk_path_from(&path, model->dir, name, err));
    npk_error reason;
    npk_status status = npk_os_kind(path.text) == NPK_MISSING
                            ? npk_refuse(&reason, "the sign table %s is missing", path.text)
                            : npk_had1_load(&model->arena, path.text, &model->fold, &reason);
    if (status == NPK_OK && manifest && manifest->fold_block &&
        manifest->fold_checksum != npk_fold_checksum(model->fold))
        status = npk_refuse(&reason, "its signs are not those that the weights were folded with");
    return npk_notes_absorb(&model->refusals, name, status, &reason, err);
}

static void check_fold_widths(npk_model *model)
{
    for (size_t i = 0; model->fold && i < model->tensors.count; i++) {
        const npk_tensor *tensor = model->tensors.items[i];
        if (npk_tensor_is_ternary(tensor) &&
            (!npk_had1_find(model->fold, tensor->cols) ||
             !npk_is_hadamard_block(model->fold_block, tensor->cols)))
            npk_notes_add(&model->refusals, tensor->store->name,
                          "its width %" PRIu32 " has no sign vector, or is not whole blocks",
                          tensor->cols);
    }
}

npk_status npk_container_load(npk_model *model, npk_job *job, npk_error *err)
{
    npk_container *container = npk_arena_alloc(&model->arena, 1, sizeof *container);
    npk_safetensors *header;
    npk_manifest *manifest;
    if (!container)
        return npk_no_memory(err);

    model->dir = model->input.dir.text;
    model->container = container;
    NPK_TRY(npk_container_open(&model->arena, &model->input, &header, &manifest, err));
    container->header = header;
    container->file = header->files.items[0];
    container->manifest = manifest;

    NPK_TRY(read_config(model, container, err));
    unpad(model, manifest);
    const npk_target *target =
        manifest ? npk_target_named(manifest->target) : npk_likely_target(model, header);
    bool is_adapted = target && target->restore;
    if (!is_adapted)
        NPK_TRY(read_fold(model, container, err));
    size_t refusals = npk_notes_count(&model->refusals);
    NPK_TRY(npk_container_match(model, container, job, err));
    if (npk_notes_count(&model->refusals) > refusals && model->stated.ffn != model->dims.ffn)
        npk_notes_add(&model->refusals, NPK_CONFIG_FILE,
                      "intermediate_size is %" PRIu32 ", which is taken for padding of %" PRIu32,
                      model->stated.ffn, model->dims.ffn);
    if (is_adapted)
        return target->restore(model, manifest, err);
    check_fold_widths(model);
    return NPK_OK;
}
