#include "command/info/info.h"

#include <inttypes.h>

#include "command/info/parts.h"
#include "q4nx/container.h"
#include "source/open.h"
#include "target/flm_bases.h"
#include "text/files.h"

typedef struct {
    npk_job *job;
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
    npk_status status =
        npk_source_open(s->job, path, npk_open_options_of(s->job), &s->model, &s->refusal);
    if (status == NPK_OK)
        status = npk_notes_refuse(&s->model->refusals, path, &s->refusal);
    s->refusal.status = status;
    if (status == NPK_OK || status == NPK_ERR_INPUT)
        return NPK_OK;
    return npk_fail(s->err, status, "%s", s->refusal.message);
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
        npk_flm_match match = npk_flm_find_base(s->model);
        if (match.matches)
            npk_flm_notice_rope(s->job, s->model, match.base);
        npk_json_put(s->report, "model", describe_model(s->model));
    } else {
        npk_json_put_null(s->report, "model");
    }
    for (const npk_target *const *target = npk_targets; *target; target++) {
        if (s->model)
            npk_json_put(s->report, (*target)->verdict_key, (*target)->judge(s->job, s->model));
        else
            npk_json_put_null(s->report, (*target)->verdict_key);
    }
    npk_json_put_bool(s->report, "importable", s->refusal.status == NPK_OK);
    if (s->refusal.status == NPK_OK)
        npk_json_put_null(s->report, "refusal");
    else
        npk_json_put_string(s->report, "refusal", s->refusal.message);
}

static void put_files(npk_json *report, const npk_list *files)
{
    npk_json *names = npk_json_array();
    uint64_t bytes = 0;
    for (size_t i = 0; i < files->count; i++) {
        npk_json_push(names, npk_json_string(npk_file_path(files->items[i])));
        bytes += npk_file_size(files->items[i]);
    }
    npk_json_put_int(report, "file_bytes", bytes);
    npk_json_put(report, "files", names);
}

static npk_status take_survey(survey *s, const char *path)
{
    npk_listing *listing = &s->listing;
    NPK_TRY(open_model(s, path));
    NPK_TRY(s->input.source->list(listing, &s->input, s->model, s->err));
    NPK_TRY(npk_put_census(listing, s->err));

    npk_json_put_string(s->report, "path", path);
    npk_json_put_string(s->report, "format", s->input.source->name);
    npk_put_dims(s->report, listing->stated, listing->config);
    if (listing->has_side_files)
        npk_json_put(s->report, "text_artifacts", npk_tokenizer_files_json(s->input.dir.text));
    put_files(s->report, listing->files);
    npk_json_put_shared(s->report, listing->section_key, listing->section);
    put_verdict(s);
    NPK_TRY(npk_put_tables(s->report, listing, s->err));
    return npk_json_is_whole(s->report) ? NPK_OK : npk_no_memory(s->err);
}

npk_status npk_info(npk_job *job, const char *path, npk_json **report, npk_error *err)
{
    survey s = {.job = job, .listing = {.job = job}, .err = err};
    *report = NULL;
    job->need = NPK_NEEDS_HEADERS;
    NPK_TRY(npk_sniff(job, path, &s.input, err));
    if (s.input.source->describe)
        return s.input.source->describe(job, path, &s.input, report, err);

    s.report = npk_json_object();
    npk_status status = s.report ? take_survey(&s, path) : npk_no_memory(err);
    if (status == NPK_OK)
        *report = s.report;
    else
        npk_json_free(s.report);
    npk_arena_free(&s.listing.arena);
    npk_model_free(s.model);
    return status;
}
