#include "command/verify/verify.h"

#include <stdlib.h>

#include "base/checked.h"
#include "base/checksum.h"
#include "base/files.h"
#include "command/verify/images.h"
#include "command/verify/passes.h"
#include "source/open.h"
#include "target/oflm_signs.h"

static npk_status open_container(npk_verifier *v, const char *path, npk_input *input,
                                 npk_error *err)
{
    npk_safetensors *header;
    npk_manifest *manifest;
    NPK_TRY(npk_sniff(v->job, path, input, err));
    if (input->source != &npk_q4nx_source)
        return npk_refuse(err,
                          "%s is a source model, not a Q4NX container or directory; import it, "
                          "then give it to --against",
                          path);
    NPK_TRY(npk_container_open(&v->arena, input, &header, &manifest, err));
    v->header = header;
    v->manifest = manifest;
    return NPK_OK;
}

static npk_status open_source(npk_verifier *v, const char *path, npk_error *err)
{
    NPK_TRY(npk_source_open(v->job, path,
                            npk_with_adapters(npk_source_options(v->job, v->manifest), v->job),
                            &v->source, err));
    npk_notice_missing_adapters(v->job, v->manifest);
    if (!v->manifest || !v->manifest->incomplete.count)
        NPK_TRY(npk_notes_refuse(&v->source->refusals, path, err));
    return npk_model_check_tail(v->source, err);
}

static bool is_unknown_type(npk_verifier *v, const char *dir)
{
    npk_json *config;
    return !v->manifest && !v->source &&
           npk_json_load_in(dir, NPK_CONFIG_FILE, &v->arena, &config, NULL) == NPK_OK && config &&
           !npk_family_by_model_type(npk_json_get_string(config, "model_type", ""));
}

/* Leaves the model NULL if the container has to be checked by its bytes alone. */
static npk_status open_model(npk_verifier *v, const char *path, npk_input *input, npk_error *err)
{
    bool has_config = npk_dir_has(input->dir.text, NPK_CONFIG_FILE);
    if (!has_config && input->is_folder)
        npk_notes_add(&v->problems, NPK_CONFIG_FILE,
                      "is missing, and no runtime loads a model "
                      "without it; to check the container alone, name model.q4nx");
    if ((!has_config && !v->source) || is_unknown_type(v, input->dir.text)) {
        npk_notice(v->job, "%s, so shapes and padding are not checked",
                   has_config ? "config.json names a model type that we do not know"
                              : "there is no config.json and no source");
        return NPK_OK;
    }
    npk_error reason;
    npk_arena_free(&v->arena); /* the model reads the header and manifest for itself */
    npk_open_options options = npk_open_options_of(v->job);
    options.geometry = v->source;
    npk_status status = npk_source_open(v->job, path, options, &v->model, &reason);
    NPK_TRY(npk_notes_absorb(&v->problems, NPK_CONFIG_FILE, status, &reason, err));
    if (!v->model)
        return open_container(v, path, input, err);
    v->header = v->model->container->header;
    v->manifest = v->model->container->manifest;
    npk_notes_append(&v->problems, &v->model->refusals);
    return NPK_OK;
}

static npk_status check_header(npk_verifier *v, npk_error *err)
{
    size_t size = sizeof(uint64_t) + v->header->header_bytes;
    void *bytes = malloc(size);
    npk_status status =
        bytes ? npk_file_read(v->header->files.items[0], 0, bytes, size, err) : npk_no_memory(err);
    if (status == NPK_OK && npk_hash(bytes, size) != v->manifest->header_checksum)
        npk_notes_add(&v->problems, NPK_CONTAINER_FILE,
                      "its header is not the one that the manifest was written for");
    free(bytes);
    return status;
}

static npk_status check_manifest(npk_verifier *v, const char *dir, npk_error *err)
{
    const npk_manifest *manifest = v->manifest;
    uint64_t end = sizeof(uint64_t) + v->header->header_bytes;
    for (size_t i = 0; i < v->header->entries.count; i++)
        end += ((const npk_safetensors_entry *)v->header->entries.items[i])->size;
    if (npk_file_size(v->header->files.items[0]) != end)
        npk_notes_add(&v->problems, NPK_CONTAINER_FILE, "has bytes that belong to no tensor");
    for (size_t i = 0; i < manifest->files.count; i++) {
        const char *name = manifest->files.items[i];
        if (!npk_dir_has(dir, name) && !npk_equal(name, NPK_CONFIG_FILE) &&
            (npk_ends_with(name, ".json") || npk_ends_with(name, ".jinja") ||
             npk_matches_any(name, "merges.txt tokenizer.model")))
            npk_notes_add(&v->problems, name, "was written by the import, but is missing");
    }
    for (size_t i = 0; i < manifest->incomplete.count; i++)
        npk_notes_add(&v->problems, NPK_MANIFEST_FILE, "the import left a gap: %s",
                      (const char *)manifest->incomplete.items[i]);
    return check_header(v, err);
}

static void compare_models(npk_verifier *v)
{
    const npk_model *model = v->model, *source = v->source;
    const npk_manifest *manifest = v->manifest;
    /* An adapter changes a weight by less than 4 bits do, so the values would pass. */
    if (manifest && manifest->adapters.count != source->adapters.count &&
        npk_equal(manifest->source_name, source->name))
        npk_notes_add(&v->problems, NPK_MANIFEST_FILE,
                      "the import merged %zu adapters into this source, and --lora gives %zu",
                      manifest->adapters.count, source->adapters.count);

    uint32_t block, source_block;
    bool same_signs = npk_oflm_signs_checksum(model->config, &block) ==
                          npk_oflm_signs_checksum(source->config, &source_block) &&
                      block == source_block;
    if (model->fold_block != source->fold_block ||
        (model->encoding->target->adapt && !same_signs) ||
        (model->fold &&
         (!source->fold || npk_fold_checksum(model->fold) != npk_fold_checksum(source->fold))))
        npk_notes_add(&v->problems, NPK_CONFIG_FILE, "its Hadamard fold is not the source's");
    for (size_t i = 0; i < source->tensors.count; i++) {
        const npk_tensor *tensor = source->tensors.items[i];
        npk_name name = npk_stored_name(model->family, tensor->name);
        if (!npk_rule_is_required(tensor->rule, &source->dims, tensor->layer) &&
            !npk_name_is_draft(tensor->name) &&
            !npk_rule_is_shared(tensor->rule, &source->dims, tensor->layer) &&
            !npk_safetensors_find(v->header, name.text))
            npk_notes_add(&v->problems, name.text, "is in the source, but not in the container");
    }
}

static npk_status do_checks(npk_verifier *v, const char *path, const char *against,
                            npk_json *report, npk_error *err)
{
    npk_input input;
    npk_error reason;
    NPK_TRY(open_container(v, path, &input, err));
    if (against)
        NPK_TRY(open_source(v, against, err));
    NPK_TRY(open_model(v, path, &input, err));
    v->faults = v->manifest && v->manifest->version < 2 ? &v->old_faults : &v->problems;
    if (v->manifest)
        NPK_TRY(check_manifest(v, input.dir.text, err));
    else
        NPK_TRY(npk_notes_absorb(&v->problems, NPK_CONTAINER_FILE,
                                 npk_safetensors_check_tail(v->header, &reason), &reason, err));
    NPK_TRY(npk_verify_bytes(v, err));
    if (v->model && v->source && v->model->encoding->target->adapt)
        NPK_TRY(v->model->encoding->target->adapt(v->job, v->source, err));
    if (v->model && v->source)
        NPK_TRY(npk_balance_source(v, err));
    bool has_config = v->model && v->model->container->has_config;
    if (has_config)
        NPK_TRY(npk_verify_config(v, err));
    if (has_config && input.is_folder)
        NPK_TRY(npk_verify_text(v, err));
    for (size_t i = 0; i < npk_notes_count(&v->old_faults); i++)
        npk_notice(v->job, "%s: %s", npk_notes_at(&v->old_faults, i)->subject,
                   npk_notes_at(&v->old_faults, i)->message);
    if (v->model && v->source) {
        compare_models(v);
        NPK_TRY(npk_verify_values(v, report, err));
    } else if (!v->manifest) {
        NPK_TRY(npk_diagnose_head(v, err));
    }
    if (!has_config)
        return NPK_OK;
    NPK_TRY(npk_verify_tower(v, input.dir.text, report, err));
    return npk_images_verify(v->job, input.dir.text, v->model, &v->problems, report, err);
}

static void conclude(const npk_verifier *v, npk_json *report)
{
    const npk_encoding *encoding = v->model ? v->model->encoding : NULL;
    npk_json_put_bool(report, "ok", npk_notes_count(&v->problems) == 0);
    npk_json_put(report, "problems", npk_notes_json(&v->problems));
    npk_json_put_int(report, "tensors", v->header->entries.count);
    npk_json_put_bool(report, "checksums", v->manifest != NULL);
    npk_json_put_optional(report, "family", v->model ? v->model->family->name : NULL);
    npk_json_put_optional(report, "target", encoding ? encoding->target->name : NULL);
    npk_json_put_optional(report, "encoding", encoding ? encoding->name : NULL);
}

static npk_status verdict(const npk_notes *problems, const char *path, npk_error *err)
{
    size_t count = npk_notes_count(problems);
    if (!count)
        return NPK_OK;
    return npk_fail(err, NPK_ERR_CHECK, "%s: %zu problem%s in %s", path, count,
                    count == 1 ? "," : "s, the first", npk_notes_at(problems, 0)->subject);
}

static void release(npk_verifier *v)
{
    npk_model_free(v->source);
    npk_notes_free(&v->problems);
    npk_notes_free(&v->old_faults);
    npk_arena_free(&v->arena);
}

npk_status npk_verify_path(npk_job *job, const char *path, const char *against, npk_json **out,
                           npk_error *err)
{
    npk_verifier v = {.job = job};
    npk_json *report = npk_json_object();
    npk_json_put_bool(report, "ok", false); /* these hold their places at the top */
    npk_json_put_null(report, "problems");
    npk_json_put_string(report, "path", path);
    npk_json_put_optional(report, "against", against);
    npk_json_put(report, "errors", npk_json_array());
    npk_json_put(report, "images", npk_json_array());
    npk_json_put_null(report, "tower");

    npk_status status = do_checks(&v, path, against, report, err);
    if (status == NPK_OK)
        conclude(&v, report);
    if (status == NPK_OK && (!report || !npk_json_is_whole(report)))
        status = npk_no_memory(err);
    *out = status == NPK_OK ? npk_json_share(report) : NULL;
    if (status == NPK_OK)
        status = verdict(&v.problems, path, err);
    npk_json_free(report);
    npk_model_free(v.model);
    release(&v);
    return status;
}

npk_status npk_verify_before_use(npk_job *job, npk_model *model, npk_error *err)
{
    const npk_container *container = model->container;
    if (!container)
        return NPK_OK;
    npk_verifier v = {.job = job,
                      .header = container->header,
                      .manifest = container->manifest,
                      .model = model,
                      .will_be_decoded = true};
    npk_status status = npk_verify_bytes(&v, err);
    if (status == NPK_OK)
        status = npk_notes_refuse(&v.problems, model->path, err);
    release(&v);
    return status;
}

npk_status npk_verify_before_install(npk_job *job, const char *dir, npk_model **model,
                                     npk_error *err)
{
    npk_verifier v = {.job = job, .will_be_installed = true};
    npk_status status = do_checks(&v, dir, NULL, NULL, err);
    if (status == NPK_OK)
        status = npk_notes_refuse(&v.problems, dir, err);
    *model = v.model;
    release(&v);
    return status;
}
