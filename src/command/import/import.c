#include "command/import/import.h"

#include <inttypes.h>
#include <string.h>

#include "base/checked.h"
#include "base/checksum.h"
#include "base/files.h"
#include "base/output.h"
#include "command/import/card.h"
#include "command/import/config.h"
#include "command/import/provenance.h"
#include "command/import/quantiser.h"
#include "command/import/tower.h"
#include "command/install/receipt.h"
#include "command/stream/stream.h"
#include "command/verify/verify.h"
#include "format/had1.h"
#include "q4nx/container.h"
#include "q4nx/ownership.h"
#include "q4nx/records.h"
#include "source/open.h"
#include "target/oflm_signs.h"
#include "text/files.h"

enum { SMALL_FILE_BYTES = 64 << 10, MANIFEST_BYTES_PER_TENSOR = 320 };

/* All that an import holds; npk_import_model releases it in one place. */
typedef struct {
    npk_job *job;
    const npk_target *target; /* or NULL */
    const char *dir;
    npk_quantiser quantiser;
    npk_model *model, *like;

    npk_plan plan;
    npk_tower *tower; /* or NULL */
    npk_tokenizer_files *tokenizer;
    npk_notes refusals;
    uint64_t image_bytes;
    npk_output output;
    npk_manifest manifest;
    npk_json *config, *report;
} importer;

static npk_status open_like(importer *im, npk_error *err)
{
    const char *path = im->job->options.like;
    if (!path)
        return NPK_OK;
    NPK_TRY(npk_source_open(im->job, path, npk_source_options(im->job, NULL), &im->like, err));
    if (!im->like->container)
        return npk_fail(err, NPK_ERR_USAGE,
                        "--like wants an installed model's directory, with "
                        "model.q4nx and config.json; %s is not one",
                        path);
    return NPK_OK;
}

/* These refusals cannot be left as gaps: the model would have every tensor, and answer with noise.
 */
static bool concerns_whole_model(const npk_model *model, const npk_note *note)
{
    return !*note->subject || npk_equal(note->subject, NPK_CONFIG_FILE) ||
           npk_equal(note->subject, npk_json_get_string(model->config, "q4nx_hadamard", NULL));
}

static npk_status gather_refusals(importer *im, npk_error *err)
{
    npk_job *job = im->job;
    npk_plan *plan = &im->plan;
    bool gaps_allowed = job->options.allow_incomplete && plan->count;
    for (size_t i = 0; i < npk_notes_count(&plan->gaps); i++) {
        const npk_note *gap = npk_notes_at(&plan->gaps, i);
        if (!gaps_allowed || concerns_whole_model(im->model, gap))
            npk_notes_add(&im->refusals, gap->subject, "%s", gap->message);
    }
    if (im->like)
        npk_like_check(im->like, plan, &im->refusals);
    if (plan->encoding->ternary) {
        npk_sealed_keys_check(job, im->model, &im->refusals);
        npk_sealed_keys_check(job, im->like, &im->refusals);
    }
    NPK_TRY(
        npk_tokenizer_files_plan(job, im->model, &plan->arena, &im->refusals, &im->tokenizer, err));
    if (job->options.layout && !plan->encoding->ternary)
        npk_notes_add(&im->refusals, "--stream",
                      "images are made from a ternary model under "
                      "--target 1bit, and from nothing else");
    else if (job->options.layout)
        NPK_TRY(npk_stream_check(job, im->model, im->dir ? im->dir : ".", &im->refusals,
                                 &im->image_bytes, err));
    return npk_notes_refuse(&im->refusals, im->model->path, err);
}

static void notice_dropped(importer *im)
{
    npk_list *dropped = &im->plan.dropped;
    size_t kept = 0;
    for (size_t i = 0; i < dropped->count; i++)
        if (!im->tower || !npk_tower_has_name(dropped->items[i]))
            dropped->items[kept++] = dropped->items[i];
    dropped->count = kept;
    if (kept)
        npk_notice(im->job,
                   "%zu tensors of multi-token prediction or of a vision or audio tower are "
                   "dropped, from %s on; %" PRIu32 " layers remain",
                   kept, (const char *)dropped->items[0], im->model->dims.layers);
}

static npk_status prepare(importer *im, const char *source, npk_error *err)
{
    npk_job *job = im->job;
    const npk_encoding *encoding;
    const npk_target *target = im->target;
    NPK_TRY(npk_target_parse(job->options.target, &target, err));
    NPK_TRY(npk_source_open(job, source, npk_with_adapters(npk_source_options(job, NULL), job),
                            &im->model, err));
    NPK_TRY(open_like(im, err));
    if (!target)
        target = npk_default_target(im->like ? im->like : im->model);
    NPK_TRY(
        npk_encoding_choose(im->model, target, job->options.encoding, im->like, &encoding, err));
    if (target->adapt)
        NPK_TRY(target->adapt(job, im->model, err));
    NPK_TRY(npk_plan_make(&im->plan, job, im->model, encoding, im->like, err));
    NPK_TRY(gather_refusals(im, err));
    if (target->counts_tokens)
        npk_tokenizer_files_drop_fillers(im->tokenizer);

    if (npk_notes_count(&im->plan.gaps))
        npk_notice(job, "the model is incomplete and will not run; the manifest lists %zu gaps",
                   npk_notes_count(&im->plan.gaps));
    NPK_TRY(npk_import_config(job, &im->plan, im->like, &im->config, err));
    NPK_TRY(npk_import_tower(job, &im->plan, im->like, im->config, &im->tower, err));
    notice_dropped(im);
    npk_tokenizer_files_configure(im->tokenizer, im->config);
    return npk_quantiser_prepare(&im->quantiser, &im->plan, err);
}

static npk_status refuse_if_inside(const importer *im, const npk_model *model, npk_error *err)
{
    const char *const paths[] = {model->path, model->input.file.text, model->input.dir.text};
    for (size_t i = 0; i < NPK_COUNT(paths); i++) {
        npk_path resolved;
        if (*paths[i] && npk_os_resolve(&resolved, paths[i], NULL) == NPK_OK &&
            npk_path_contains(im->output.final.text, resolved.text))
            return npk_fail(err, NPK_ERR_USAGE,
                            "%s holds %s, which this import reads; choose "
                            "another output",
                            im->dir, model->path);
    }
    return NPK_OK;
}

static npk_status check_replaceable(importer *im, npk_error *err)
{
    const char *old = im->output.final.text;
    npk_list names;
    if (npk_os_kind(old) == NPK_MISSING)
        return NPK_OK;
    NPK_TRY(refuse_if_inside(im, im->model, err));
    if (im->like)
        NPK_TRY(refuse_if_inside(im, im->like, err));
    NPK_TRY(npk_os_list(old, &im->plan.arena, &names, err));
    if (names.count && !npk_dir_has(old, NPK_CONTAINER_FILE))
        return npk_fail(err, NPK_ERR_USAGE,
                        "%s is neither empty nor a model directory, so --force "
                        "does not replace it; choose another output",
                        im->dir);
    return NPK_OK;
}

static npk_status write_container(importer *im, npk_error *err)
{
    npk_path path;
    npk_file *file;
    NPK_TRY(npk_path_join(&path, im->output.work.text, NPK_CONTAINER_FILE, err));
    NPK_TRY(npk_file_create(path.text, &file, err));
    npk_status status =
        npk_quantiser_write(&im->quantiser, im->output.work.text, file, &im->manifest.clamped, err);
    npk_file_close(file);
    if (status == NPK_OK && im->manifest.clamped)
        npk_notice(im->job, "%" PRIu64 " codes of +2 were clamped to +1", im->manifest.clamped);
    return status;
}

static npk_status write_manifest(importer *im, npk_error *err)
{
    const npk_model *model = im->model;
    npk_plan *plan = &im->plan;
    npk_manifest *manifest = &im->manifest;
    manifest->source_name = model->name;
    manifest->source_format = model->format;
    manifest->adapters = model->adapters;
    manifest->family = model->family->name;
    manifest->target = plan->encoding->target->name;
    manifest->encoding = plan->encoding->name;
    manifest->ffn = model->dims.ffn;
    manifest->vocab = plan->sizes.vocab > model->dims.vocab ? model->dims.vocab : 0;
    manifest->header_checksum = npk_hash(plan->header.data, plan->header.length);
    if (model->fold) {
        manifest->fold_block = model->fold_block;
        manifest->fold_checksum = npk_fold_checksum(model->fold);
    } else {
        manifest->fold_checksum = npk_oflm_signs_checksum(im->config, &manifest->fold_block);
    }
    npk_json *holder = npk_json_object();
    NPK_TRY(npk_json_own(&plan->arena, holder, err));
    npk_quantiser_describe(&im->quantiser, false, holder);
    manifest->calibration = npk_json_get(holder, "calibration");
    if (!npk_json_is_whole(holder))
        return npk_no_memory(err);
    NPK_TRY(npk_record_provenance(manifest, model, &im->job->options, &plan->arena, err));
    NPK_TRY(npk_write_card(manifest, plan, &im->output, err));
    npk_json *records = npk_json_object();
    manifest->file_checksums = records;
    NPK_TRY(npk_json_own(&plan->arena, records, err));
    NPK_TRY(npk_records_make(records, im->output.work.text, NPK_CONTAINER_FILE, err));
    NPK_TRY(npk_os_list(im->output.work.text, &plan->arena, &manifest->files, err));
    for (size_t i = 0; i < npk_notes_count(&plan->gaps); i++) {
        const npk_note *gap = npk_notes_at(&plan->gaps, i);
        NPK_TRY(npk_list_push(&manifest->incomplete, &plan->arena,
                              npk_arena_printf(&plan->arena, "%s: %s", gap->subject, gap->message),
                              err));
    }
    for (size_t i = 0; i < plan->count; i++)
        NPK_TRY(npk_list_push(&manifest->tensors, &plan->arena, &plan->steps[i].record, err));
    return npk_manifest_save(manifest, im->output.work.text, err);
}

static npk_status write_small_files(importer *im, npk_error *err)
{
    const char *work = im->output.work.text;
    npk_path path;
    NPK_TRY(npk_path_join(&path, work, NPK_CONFIG_FILE, err));
    NPK_TRY(npk_json_save(path.text, im->config, err));
    NPK_TRY(npk_tokenizer_files_write(im->tokenizer, work, err));
    if (im->model->fold) {
        NPK_TRY(npk_path_join(&path, work, NPK_HAD1_FILE, err));
        NPK_TRY(npk_had1_save(im->model->fold, path.text, err));
    }
    return NPK_OK;
}

static npk_status write_tower(importer *im, npk_error *err)
{
    double error;
    NPK_TRY(npk_tower_write_in(im->job, im->tower, im->output.work.text, &error, err));
    npk_json_put(npk_json_get(im->report, "tower"), "rounding_error", npk_json_real(error, 4));
    return npk_files_check_unchanged(&im->tower->arena, err);
}

static npk_status write_directory(importer *im, npk_error *err)
{
    npk_output *output = &im->output;
    uint64_t bytes = im->plan.file_bytes + im->image_bytes + (im->tower ? im->tower->bytes : 0) +
                     npk_tokenizer_files_bytes(im->tokenizer) +
                     MANIFEST_BYTES_PER_TENSOR * im->plan.count + SMALL_FILE_BYTES;
    NPK_TRY(npk_model_check_tail(im->model, err));
    if (!im->model->container)
        NPK_TRY(npk_model_check_holes(im->job, im->model, err));
    NPK_TRY(npk_output_begin_dir(output, im->dir, im->job->options.force, bytes, &im->job->notices,
                                 err));
    NPK_TRY(check_replaceable(im, err));
    NPK_TRY(npk_verify_before_use(im->job, im->model, err));
    NPK_TRY(write_small_files(im, err));
    if (im->tower)
        NPK_TRY(write_tower(im, err));
    if (im->like)
        NPK_TRY(npk_like_link(im->like, output, err));
    NPK_TRY(write_container(im, err));
    NPK_TRY(write_manifest(im, err));
    if (im->job->options.layout) {
        npk_json *images;
        NPK_TRY(npk_stream_built(im->job, output->work.text, output->final.text, &images, err));
        npk_json_put(im->report, "stream", images);
    }
    NPK_TRY(npk_files_check_unchanged(&im->model->arena, err));
    return output->old_lock ? npk_notice_stale_installs(im->job, output, err) : NPK_OK;
}

static void describe(const importer *im)
{
    const npk_model *model = im->model;
    const npk_encoding *encoding = im->plan.encoding;
    npk_json *report = im->report;
    npk_json_put_string(report, "source", model->path);
    npk_json_put_string(report, "source_format", model->format);
    npk_json_put_optional(report, "output", im->dir);
    npk_json_put_bool(report, "dry_run", im->job->options.dry_run);
    npk_json_put_string(report, "family", model->family->name);
    npk_json_put_string(report, "target", encoding->target->name);
    npk_json_put_string(report, "runtime", encoding->target->label);
    npk_json_put_string(report, "encoding", encoding->name);
    npk_json_put_bool(report, "folded", model->fold || npk_json_get(im->config, NPK_FOLDED_SIGNS));
    for (const npk_target *const *target = npk_targets; *target; target++)
        if (target == npk_targets || *target == encoding->target)
            npk_json_put(report, (*target)->verdict_key, (*target)->judge(im->job, model));
    npk_json_put_int(report, "image_bytes", im->image_bytes);
    npk_json_put(report, "adapters",
                 npk_json_strings(
                     &(npk_list){(void **)im->job->options.adapters, model->adapters.count, 0}));
    npk_json_put_null(report, "tower");
    if (im->tower)
        npk_json_put(report, "tower", npk_tower_json(im->tower));
    npk_json_put_null(report, "stream");
    npk_json_put_null(report, "install");
}

static npk_status import(importer *im, const char *source, npk_error *err)
{
    bool dry_run = im->job->options.dry_run;
    if (!im->dir && !dry_run)
        return npk_fail(err, NPK_ERR_USAGE, "an import needs an output directory");
    NPK_TRY(npk_quantiser_parse(&im->quantiser, im->job, err));
    const char *weight_layout = im->job->options.weight_layout;
    if (weight_layout && (!npk_equal(weight_layout, "b8") || im->job->options.layout))
        return npk_fail(err, NPK_ERR_USAGE, "--weight-layout is '%s'; expected b8, and no --stream",
                        weight_layout);
    im->job->need = dry_run ? NPK_NEEDS_ALL_BUT_WEIGHTS : NPK_NEEDS_ALL;
    NPK_TRY(prepare(im, source, err));
    im->report = npk_json_object();
    describe(im);
    if (!dry_run)
        NPK_TRY(write_directory(im, err));
    npk_plan_report(&im->plan, im->job, im->report);
    npk_quantiser_describe(&im->quantiser, true, im->report);
    npk_json_put_int(im->report, "clamped", im->manifest.clamped);
    if (!im->report || !npk_json_is_whole(im->report))
        return npk_no_memory(err);
    return dry_run ? NPK_OK : npk_commit_model_dir(&im->output, err);
}

npk_status npk_import_model(npk_job *job, const char *source, const npk_target *target,
                            const char *dir, npk_json **report, npk_error *err)
{
    importer im = {.job = job, .target = target, .dir = dir};
    npk_status status = import(&im, source, err);
    *report = status == NPK_OK ? npk_json_share(im.report) : NULL;
    npk_output_release(&im.output);
    npk_json_free(im.report);
    npk_json_free(im.config);
    npk_notes_free(&im.refusals);
    npk_quantiser_free(&im.quantiser);
    npk_tower_free(im.tower);
    npk_plan_free(&im.plan);
    npk_model_free(im.like);
    npk_model_free(im.model);
    return status;
}
