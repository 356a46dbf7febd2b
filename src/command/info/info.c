#include "command/info/info.h"

#include <inttypes.h>

#include "base/checked.h"
#include "command/info/dims.h"
#include "format/foreign.h"
#include "q4nx/container.h"
#include "source/listing.h"
#include "source/ryzen/source.h"
#include "target/flm_bases.h"
#include "text/files.h"

typedef struct {
    npk_job *job;
    npk_arena arena;
    npk_input input;
    npk_model *model;  /* NULL if the input does not open as one */
    npk_error refusal; /* why it cannot be imported */
    npk_listing listing;
    npk_json *report;
    npk_error *err;
} survey;

/* Fails only if the system does. What else is wrong is kept for the report. */
static npk_status open_model(survey *s, const char *path)
{
    npk_status status = npk_model_open(s->job, path, &s->model, &s->refusal);
    if (status == NPK_OK)
        status = npk_notes_refuse(&s->model->refusals, path, &s->refusal);
    s->refusal.status = status;
    if (status == NPK_OK || status == NPK_ERR_INPUT)
        return NPK_OK;
    return npk_fail(s->err, status, "%s", s->refusal.message);
}

/* Adds the format's own part of the report, with the counts. */
static npk_status put_section(survey *s, const char *key, npk_json *section, const npk_list *files,
                              const npk_json *layer_types)
{
    npk_json *names = npk_json_array();
    for (size_t i = 0; i < files->count; i++) {
        npk_json_push(names, npk_json_string(npk_file_path(files->items[i])));
        npk_tally(s->report, "file_bytes", npk_file_size(files->items[i]));
    }
    npk_json_put(s->report, "files", names);
    npk_json_put(s->report, key, section);
    return npk_put_census(npk_json_get(s->report, key), &s->listing, layer_types, s->err);
}

static npk_json *describe_gguf_header(const npk_gguf *gguf)
{
    static const char *const keys[][2] = {{"architecture", "general.architecture"},
                                          {"name", "general.name"},
                                          {"tokenizer", "tokenizer.ggml.model"}};
    npk_json *section = npk_json_object();
    npk_json_put_int(section, "version", gguf->version);
    npk_json_put_int(section, "alignment", gguf->alignment);
    npk_json_put_int(section, "keys", gguf->values.count);
    for (size_t i = 0; i < NPK_COUNT(keys); i++) {
        const char *text = npk_gguf_get_string(gguf, keys[i][1], NULL);
        if (text)
            npk_json_put(section, keys[i][0], npk_json_stringf("%.*s", NPK_MAX_NAME_BYTES, text));
        else
            npk_json_put_null(section, keys[i][0]);
    }
    return section;
}

static npk_status survey_gguf(survey *s)
{
    npk_gguf *opened = NULL;
    npk_json *stated = NULL;
    if (!s->model) {
        int group = s->job->options.q2_0_group;
        NPK_TRY(npk_gguf_open(&s->arena, s->input.file.text, group ? group : NPK_GGUF_ANY_GROUP,
                              &opened, s->err));
        stated = npk_gguf_stated_dims(opened);
        NPK_TRY(npk_json_own(&s->arena, stated, s->err));
        if (opened->q2_0_undecided)
            npk_notice(s->job, "type 42 is listed as if it had groups of 128");
    }
    const npk_gguf *gguf = s->model ? s->model->gguf : opened;
    NPK_TRY(npk_list_gguf(&s->listing, &s->arena, gguf, s->err));
    npk_json_put_string(s->report, "format", "gguf");
    npk_put_dims(s->report, stated, s->model ? s->model->config : NULL);
    return put_section(s, "gguf", describe_gguf_header(gguf), &gguf->files, NULL);
}

/* *config is NULL if there is none. Beside a lone file a damaged one may be anybody's, and is left
 * to the refusal. */
static npk_status load_config(survey *s, npk_json **config)
{
    npk_status status =
        npk_json_load_in(s->input.dir.text, NPK_CONFIG_FILE, &s->arena, config, s->err);
    bool is_folder = s->input.kind == NPK_INPUT_HF_FOLDER || s->input.kind == NPK_INPUT_Q4NX_DIR;
    return status == NPK_ERR_INPUT && !is_folder ? NPK_OK : status;
}

static const npk_json *layer_types_of(const npk_json *config)
{
    const npk_json *types = npk_json_get(config, "layer_types");
    return types ? types : npk_json_get(npk_json_get(config, "text_config"), "layer_types");
}

/* The model's own header, if there is a model. */
static npk_status open_framed(survey *s, const npk_safetensors **set)
{
    if (s->model) {
        *set = s->model->container ? s->model->container->header : s->model->safetensors;
        return NPK_OK;
    }
    npk_safetensors *opened;
    NPK_TRY(s->input.kind == NPK_INPUT_HF_FOLDER
                ? npk_safetensors_open_folder(&s->arena, s->input.dir.text, &opened, s->err)
                : npk_safetensors_open(&s->arena, s->input.file.text, &opened, s->err));
    *set = opened;
    return NPK_OK;
}

static npk_status survey_checkpoint(survey *s)
{
    const npk_safetensors *set;
    npk_json *config;
    NPK_TRY(open_framed(s, &set));
    NPK_TRY(load_config(s, &config));
    NPK_TRY(npk_list_checkpoint(&s->listing, &s->arena, set, s->err));
    npk_json_put_string(s->report, "format", "safetensors");
    npk_put_dims(s->report, s->model ? s->model->config : NULL, config);
    npk_json_put(s->report, "text_artifacts", npk_tokenizer_files_json(s->input.dir.text));
    return put_section(s, "safetensors", npk_json_object(), &set->files, layer_types_of(config));
}

static void put_note(npk_json *section, const char *geometry)
{
    const npk_json *unassigned = npk_json_get(section, "unassigned");
    const char *first = npk_json_as_string(npk_json_at(unassigned, 0), NULL);
    npk_json_put(section, "note",
                 npk_json_stringf("%" PRId64 " tensors in %" PRId64 " bytes; geometry from %s; %zu "
                                  "unassigned%s%s",
                                  npk_json_get_int(section, "tensors", 0),
                                  npk_json_get_int(section, "payload_bytes", 0), geometry,
                                  npk_json_length(unassigned), first ? ", the first being " : "",
                                  first ? npk_quoted(first).text : ""));
}

static npk_status survey_container(survey *s)
{
    const npk_container *container = s->model ? s->model->container : NULL;
    const npk_safetensors *set;
    npk_json *config;
    NPK_TRY(open_framed(s, &set));
    NPK_TRY(load_config(s, &config));
    NPK_TRY(npk_list_container(&s->listing, &s->arena, s->job, set, container, s->err));

    const npk_json *stated = npk_json_get(set->metadata, "dims");
    npk_json_put_string(s->report, "format", "q4nx");
    npk_put_dims(s->report, stated, config);
    npk_json_put(s->report, "text_artifacts", npk_tokenizer_files_json(s->input.dir.text));
    npk_json *section = npk_json_object();
    npk_json_put_string(section, "format", "safetensors (" NPK_CONTAINER_FILE ")");
    npk_json_put_int(section, "header_bytes", set->header_bytes);
    NPK_TRY(put_section(s, "container", section, &set->files, layer_types_of(config)));
    put_note(npk_json_get(s->report, "container"), stated   ? "__metadata__"
                                                   : config ? NPK_CONFIG_FILE
                                                            : "nowhere");
    return NPK_OK;
}

static npk_json *list_encodings(const npk_model *model)
{
    const npk_family *family = model->family;
    npk_json *by_target = npk_json_object();
    for (const npk_target *const *target = npk_targets; *target; target++) {
        npk_json *names = npk_json_array();
        for (const char *const *name = npk_target_support(*target, family->name)->encodings; *name;
             name++)
            if (npk_encoding_check(npk_encoding_find(family, *target, *name), model, NULL) ==
                NPK_OK)
                npk_json_push(names, npk_json_string(*name));
        npk_json_put(by_target, (*target)->name, names);
    }
    return by_target;
}

/* What a container is, as its manifest says or its widths suggest. */
static npk_json *describe_encoding(const npk_model *model)
{
    const npk_container *container = model->container;
    npk_json *stored = npk_json_object();
    npk_json_put_string(stored, "target", model->encoding->target->name);
    npk_json_put_string(stored, "encoding", model->encoding->name);
    npk_json_put_bool(stored, "assumed", !container->manifest);
    if (container->manifest)
        npk_json_put_string(stored, "source", container->manifest->source_name);
    return stored;
}

static npk_json *describe_model(const npk_model *model)
{
    npk_json *facts = npk_json_object();
    npk_json_put_string(facts, "family", model->family->name);
    npk_json_put_bool(facts, "ternary", model->ternary);
    npk_json_put_bool(facts, "tied", model->tied);
    npk_json_put_int(facts, "experts", model->dims.experts);
    npk_json_put_int(facts, "fold_block", model->fold ? model->fold_block : 0);
    npk_json_put_string(facts, "default_target", npk_default_target(model)->name);
    npk_json_put(facts, "encodings", list_encodings(model));
    if (model->container)
        npk_json_put(facts, "stored_as", describe_encoding(model));
    return facts;
}

static void put_verdict(survey *s)
{
    if (s->model) {
        npk_flm_match match = npk_flm_find_base(s->model->family->name, &s->model->dims);
        npk_json_put(s->report, "model", describe_model(s->model));
        npk_json_put(s->report, "flm_base", npk_flm_match_json(&match));
    } else {
        npk_json_put_null(s->report, "model");
        npk_json_put_null(s->report, "flm_base");
    }
    npk_json_put_bool(s->report, "importable", s->refusal.status == NPK_OK);
    if (s->refusal.status == NPK_OK)
        npk_json_put_null(s->report, "refusal");
    else
        npk_json_put_string(s->report, "refusal", s->refusal.message);
}

static npk_status run_survey(survey *s, const char *path)
{
    npk_input_kind kind = s->input.kind;
    npk_json_put_string(s->report, "path", path);
    NPK_TRY(open_model(s, path));
    if (kind == NPK_INPUT_GGUF)
        NPK_TRY(survey_gguf(s));
    else if (kind == NPK_INPUT_Q4NX_FILE || kind == NPK_INPUT_Q4NX_DIR)
        NPK_TRY(survey_container(s));
    else
        NPK_TRY(survey_checkpoint(s));
    put_verdict(s);
    NPK_TRY(npk_put_tables(s->report, s->job, &s->listing, s->err));
    return npk_json_is_whole(s->report) ? NPK_OK : npk_no_memory(s->err);
}

npk_status npk_info(npk_job *job, const char *path, npk_json **report, npk_error *err)
{
    survey s = {.job = job, .err = err};
    *report = NULL;
    NPK_TRY(npk_sniff(path, &s.input, err));
    if (s.input.kind == NPK_INPUT_RYZEN_PACK)
        return npk_ryzen_describe(job, path, report, err);

    s.report = npk_json_object();
    npk_status status = s.report ? run_survey(&s, path) : npk_no_memory(err);
    if (status == NPK_OK)
        *report = s.report;
    else
        npk_json_free(s.report);
    npk_arena_free(&s.arena);
    npk_model_close(s.model);
    return status;
}
