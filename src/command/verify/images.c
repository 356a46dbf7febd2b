#include "command/verify/images.h"

#include <inttypes.h>

#include "base/checked.h"
#include "base/checksum.h"
#include "base/files.h"
#include "base/parallel.h"
#include "format/image_index.h"
#include "q4nx/container.h"
#include "q4nx/image_config.h"
#include "q4nx/image_work.h"
#include "target/onebit_images.h"

/* An image that the tensors, the index or the folder's listing says is there. */
typedef struct {
    const char *stem;
    const npk_image_spec *spec;   /* or NULL */
    const npk_image_entry *entry; /* or NULL */
    npk_image_file file;
    uint32_t rows, cols;
    bool mode_1;
    npk_text problem; /* the first one found */
} suspect;

typedef struct {
    npk_job *job;
    const npk_model *model; /* NULL unless it has t2 chunks */
    npk_notes *problems;
    npk_json *summaries;
    npk_arena arena;
} verifier;

typedef struct {
    verifier *v;
    const char *path;
    const npk_layout *layout;
    npk_image_index index;
    npk_list suspects;
    npk_index by_stem;
    npk_image_crew crew;
} folder;

static void free_problem(void *text)
{
    npk_text_free(text);
}

static npk_status add_suspect(folder *f, const char *stem, const npk_image_spec *spec,
                              npk_error *err)
{
    npk_arena *arena = &f->v->arena;
    if (npk_index_get(&f->by_stem, stem))
        return NPK_OK;
    suspect *s = npk_arena_alloc(arena, 1, sizeof *s);
    if (!s)
        return npk_no_memory(err);
    *s = (suspect){.stem = stem, .spec = spec, .entry = npk_index_get(&f->index.by_stem, stem)};
    NPK_TRY(npk_arena_own(arena, free_problem, &s->problem, err));
    NPK_TRY(npk_list_push(&f->suspects, arena, s, err));
    return npk_index_put(&f->by_stem, arena, stem, s, err);
}

/* In a folder that has an index, any other file is the user's. */
static npk_status list_suspects(folder *f, npk_error *err)
{
    npk_list specs = {0}, stems = {0};
    if (f->v->model)
        NPK_TRY(npk_image_plan(f->v->model, &f->v->arena, &specs, f->v->problems, err));
    for (size_t i = 0; i < specs.count; i++) {
        const npk_image_spec *spec = specs.items[i];
        NPK_TRY(add_suspect(f, spec->stem, spec, err));
    }
    for (size_t i = 0; i < f->index.entries.count; i++) {
        const npk_image_entry *entry = f->index.entries.items[i];
        NPK_TRY(add_suspect(f, entry->stem, NULL, err));
    }
    if (!f->index.layout)
        NPK_TRY(npk_image_stems(f->path, f->layout, &f->v->arena, &stems, err));
    for (size_t i = 0; i < stems.count; i++)
        NPK_TRY(add_suspect(f, stems.items[i], NULL, err));
    return NPK_OK;
}

static npk_status open_suspect(const folder *f, suspect *s, npk_error *err)
{
    npk_path path;
    NPK_TRY(npk_image_path(&path, f->path, s->stem, f->layout, err));
    if (npk_os_kind(path.text) == NPK_MISSING)
        return npk_refuse(err, "%s is missing; run 'npu-pack stream --force'", path.text);
    uint32_t rows = s->entry ? s->entry->rows : 0, cols = s->entry ? s->entry->cols : 0;
    NPK_TRY(npk_image_file_open(&s->file, path.text, f->layout, s->spec ? s->spec->rows : rows,
                                s->spec ? s->spec->cols : cols, err));
    s->rows = s->file.rows;
    s->cols = s->file.cols;
    s->mode_1 = npk_image_file_mode(&s->file);
    return NPK_OK;
}

/* Without chunks to compare with, a band need only be sound. pb16i may then hold any 4-bit codes,
 * for which no rule gives the mode. */
static npk_status check_band(const suspect *s, const npk_image_band *band, npk_image_worker *worker,
                             bool *ternary, npk_error *err)
{
    if (s->spec)
        return npk_image_compare_band(s->spec, band, worker, err);
    npk_image_band copy = *band;
    copy.layout = &npk_layouts[band->layout->id == NPK_T2S1 ? NPK_T2S1 : NPK_T2S2];
    copy.tiles = worker->band;
    copy.stride = NPK_T2_TILE_BYTES;
    *ternary =
        npk_image_recode_band(worker->reader.cpu, band, &copy, &worker->mode_1, err) == NPK_OK;
    return *ternary || band->layout->id == NPK_PB16I ? NPK_OK : NPK_ERR_INPUT;
}

static npk_status check_recorded(const suspect *s, uint64_t checksum, npk_error *err)
{
    const npk_image_entry *entry = s->entry;
    uint64_t ref_checksum = npk_hash(s->file.ref, npk_image_ref_bytes(s->rows));
    if (checksum != entry->checksum)
        return npk_fail(err, NPK_ERR_CHECK,
                        "its checksum is %016" PRIx64 "; " NPK_IMAGE_INDEX_FILE " has %016" PRIx64,
                        checksum, entry->checksum);
    if (ref_checksum != entry->ref_checksum)
        return npk_fail(err, NPK_ERR_CHECK,
                        "its .ref file's checksum is %016" PRIx64 "; " NPK_IMAGE_INDEX_FILE
                        " has %016" PRIx64,
                        ref_checksum, entry->ref_checksum);
    if (entry->rows != s->rows || entry->cols != s->cols || entry->mode_1 != s->mode_1)
        return npk_fail(err, NPK_ERR_CHECK, NPK_IMAGE_INDEX_FILE " has another shape or mode");
    return NPK_OK;
}

static npk_status check_content(const folder *f, const suspect *s, int thread, npk_error *err)
{
    npk_image_worker *worker = &f->crew.workers[thread];
    bool ternary = true;
    NPK_TRY(npk_image_worker_begin(worker, s->rows, s->cols, err));
    for (uint32_t index = 0; index < npk_slab_count(s->rows, s->cols); index++) {
        npk_slab slab = npk_slab_at(s->rows, s->cols, index);
        NPK_TRY(npk_image_read_slab(&s->file, slab, worker, err));
        for (uint32_t i = 0; ternary && i < npk_slab_bands(slab); i++) {
            npk_image_band band = npk_slab_band(&s->file, slab, worker->slab_in, i);
            NPK_TRY(check_band(s, &band, worker, &ternary, err));
        }
        NPK_TRY(npk_job_advance(f->v->job, npk_slab_bytes(f->layout, s->cols, slab), thread, err));
    }
    if (ternary && worker->mode_1 != s->mode_1)
        return npk_fail(err, NPK_ERR_CHECK, "its .ref file has mode %d; its multipliers give %d",
                        s->mode_1, worker->mode_1);
    return s->entry ? check_recorded(s, worker->checksum_in, err) : NPK_OK;
}

/* What is wrong with an image is a finding; only a failure of the system ends the check. */
static npk_status keep_finding(suspect *s, npk_status status, const char *path,
                               const npk_error *why, npk_error *err)
{
    if (status == NPK_OK)
        return NPK_OK;
    if (status != NPK_ERR_INPUT && status != NPK_ERR_CHECK)
        return npk_fail(err, status, "%s", why->message);
    npk_text_printf(&s->problem, "%s%s%s", path, path[0] ? ": " : "", why->message);
    return npk_text_check(&s->problem, err);
}

static npk_status check_suspect(void *context, size_t item, int thread, npk_error *err)
{
    const folder *f = context;
    suspect *s = f->suspects.items[item];
    if (s->problem.length)
        return NPK_OK;
    npk_error why;
    const char *path = "";
    npk_status status = open_suspect(f, s, &why);
    if (status == NPK_OK) {
        path = npk_file_path(s->file.file);
        status = check_content(f, s, thread, &why);
    }
    status = keep_finding(s, status, path, &why, err);
    npk_image_file_close(&s->file);
    return status;
}

static void report_findings(const folder *f, uint64_t bytes)
{
    size_t compared = 0, overflowing = 0;
    const char *example = NULL;
    for (size_t i = 0; i < f->suspects.count; i++) {
        const suspect *s = f->suspects.items[i];
        if (s->problem.length)
            npk_notes_add(f->v->problems, s->stem, "%s", s->problem.data);
        else if (s->mode_1 && !npk_image_has_two_planes(s->stem) && !overflowing++)
            example = s->stem;
        compared += s->spec != NULL;
    }
    npk_image_note_overflow(f->v->job, overflowing, example);
    if (!f->suspects.count)
        npk_notes_add(f->v->problems, f->layout->name, "%s has no %s files; run 'npu-pack stream'",
                      f->path, f->layout->extension);
    npk_json *summary = npk_json_object();
    npk_json_put_string(summary, "layout", f->layout->name);
    npk_json_put_int(summary, "count", f->suspects.count);
    npk_json_put_int(summary, "bytes", bytes);
    npk_json_put_int(summary, "compared", compared);
    npk_json_push(f->v->summaries, summary);
}

/* An index that cannot be read is a problem, and the images are then checked without it. */
static npk_status load_index(verifier *v, const char *path, npk_image_index *index, npk_error *err)
{
    npk_error why;
    npk_status status = npk_image_index_load(index, &v->arena, path, &why);
    return npk_notes_absorb(v->problems, NPK_IMAGE_INDEX_FILE, status, &why, err);
}

static void check_version(verifier *v, const char *path, const npk_layout *held,
                          const npk_layout *declared)
{
    if (held && held != declared)
        npk_notes_add(v->problems, NPK_CONFIG_FILE,
                      "%s holds %s images (version %d), but they would be read as %s (version %d); "
                      "run 'npu-pack stream --force'",
                      path, held->name, held->version, declared->name, declared->version);
}

static npk_status check_folder(verifier *v, const char *path, const npk_layout *layout,
                               npk_error *err)
{
    folder f = {.v = v, .path = path};
    NPK_TRY(load_index(v, path, &f.index, err));
    check_version(v, path, f.index.layout, layout);
    f.layout = f.index.layout ? f.index.layout : layout;
    if (!npk_dir_has(path, NPK_IMAGE_INDEX_FILE))
        npk_notice(v->job, "%s has no " NPK_IMAGE_INDEX_FILE ", so its images have no checksums",
                   path);
    NPK_TRY(list_suspects(&f, err));

    uint64_t bytes = 0;
    uint32_t widest = NPK_T2_COLS;
    for (size_t i = 0; i < f.suspects.count; i++) {
        suspect *s = f.suspects.items[i];
        npk_error why;
        npk_status status = open_suspect(&f, s, &why);
        npk_image_file_close(&s->file);
        NPK_TRY(keep_finding(s, status, "", &why, err));
        bytes += npk_image_bytes(f.layout, s->rows, s->cols);
        widest = NPK_MAX(widest, s->cols);
    }
    npk_arena scratch = {0};
    npk_job_begin(v->job, "checking images", bytes);
    npk_status status = npk_image_crew_init(&f.crew, v->job, &scratch, widest, 0, err);
    if (status == NPK_OK)
        status = npk_parallel_for(&v->job->pool, f.crew.threads, f.suspects.count, check_suspect,
                                  &f, err);
    if (status == NPK_OK)
        report_findings(&f, bytes);
    npk_arena_free(&scratch);
    return status;
}

/* However many of those images are wrong, the fault is the config's. */
static npk_status check_named_folder(const verifier *v, const npk_images_place *place,
                                     npk_error *err)
{
    npk_notes findings = {0};
    verifier other = {v->job, v->model, &findings, npk_json_array(), {0}};
    npk_status status = check_folder(&other, place->recorded, place->layout, err);
    if (npk_notes_count(&findings))
        npk_notes_add(
            v->problems, NPK_CONFIG_FILE,
            "%s names %s, whose images are not this model's (%s: %s); 'npu-pack stream' repairs it",
            npk_engine(place->layout)->dir_key, place->recorded,
            npk_notes_at(&findings, 0)->subject, npk_notes_at(&findings, 0)->message);
    npk_json_free(other.summaries);
    npk_arena_free(&other.arena);
    npk_notes_free(&findings);
    return status;
}

/* The images that the engine would load, and the kernels that it would run on them. */
static npk_status check_declared(verifier *v, const char *dir, const npk_json *config,
                                 const npk_images_place *place, npk_error *err)
{
    bool found;
    NPK_TRY(npk_images_check_kernels(dir, config, place->layout, v->problems, &found, err));
    npk_images_note_idle_keys(v->job, config, place->layout);
    if (!place->found) {
        npk_notes_add(v->problems, NPK_CONFIG_FILE,
                      "names %s images in %s, which does not exist; run 'npu-pack stream'",
                      place->layout->name, place->dir.text);
        return NPK_OK;
    }
    if (place->stale) {
        npk_image_index index = {0};
        npk_notice(v->job,
                   "config.json has the stale path '%s' in %s, so the engine would not find the "
                   "images in %s; 'npu-pack stream' repairs it",
                   place->recorded, npk_engine(place->layout)->dir_key, place->dir.text);
        if (npk_path_is_absolute(place->recorded))
            NPK_TRY(load_index(v, place->recorded, &index, err));
        check_version(v, place->recorded, index.layout, place->layout);
        /* A copied directory still names the original's images, which may have changed since. */
        if (npk_path_is_absolute(place->recorded) &&
            npk_os_kind(place->recorded) == NPK_DIRECTORY &&
            !npk_is_same_file(place->recorded, place->dir.text))
            NPK_TRY(check_named_folder(v, place, err));
    }
    return check_folder(v, place->dir.text, place->layout, err);
}

static npk_status check_directory(verifier *v, const char *dir, npk_error *err)
{
    npk_path path, declared = {""};
    npk_json *config = NULL;
    npk_images_place place;
    npk_error why;
    NPK_TRY(npk_json_load_in(dir, NPK_CONFIG_FILE, &v->arena, &config, err));
    if (npk_images_locate(dir, config, &place, &why) != NPK_OK)
        npk_notes_add(v->problems, NPK_CONFIG_FILE, "%s", why.message);
    else if (place.layout)
        NPK_TRY(check_declared(v, dir, config, &place, err));
    if (place.found)
        NPK_TRY(npk_os_resolve(&declared, place.dir.text, err));

    for (const npk_layout *layout = npk_layouts; layout < npk_layouts + NPK_LAYOUTS; layout++) {
        npk_path real;
        NPK_TRY(npk_path_join(&path, dir, layout->name, err));
        if (!npk_dir_has(path.text, NPK_IMAGE_INDEX_FILE))
            continue;
        NPK_TRY(npk_os_resolve(&real, path.text, err));
        if (!npk_equal(real.text, declared.text))
            NPK_TRY(check_folder(v, path.text, layout, err));
    }
    return NPK_OK;
}

npk_status npk_images_verify(npk_job *job, const char *dir, const npk_model *model,
                             npk_notes *problems, npk_json *report, npk_error *err)
{
    verifier v = {job, model && model->ternary ? model : NULL, problems, npk_json_array(), {0}};
    npk_status status = check_directory(&v, dir, err);
    if (report)
        npk_json_put(report, "images", v.summaries);
    else
        npk_json_free(v.summaries);
    npk_arena_free(&v.arena);
    return status;
}
