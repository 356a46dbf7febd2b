#include "command/stream/stream.h"

#include "base/checked.h"
#include "base/files.h"
#include "command/stream/images.h"
#include "command/verify/verify.h"
#include "format/image_file.h"
#include "format/image_index.h"
#include "q4nx/container.h"
#include "q4nx/image_config.h"
#include "q4nx/ownership.h"
#include "source/open.h"
#include "target/onebit_images.h"

typedef struct {
    npk_job *job;
    const char *dir;       /* as it is called now */
    const char *final_dir; /* as it will be called; absolute */
    const char *label;     /* what messages call it */
    const char *kernel_dir;
    const npk_stream_source *from;
    bool just_built; /* by this very import */

    npk_arena arena;
    npk_notes refusals;
    npk_model *model;
    npk_json *config;
    npk_stream_set set;
    npk_path folder, final_folder;
    npk_output images, new_config;
    bool kept; /* the images were there, and only the config changes */
    bool kernels_found;
} streamer;

static npk_status load_config(streamer *s, npk_error *err)
{
    NPK_TRY(npk_json_load_in(s->dir, NPK_CONFIG_FILE, &s->arena, &s->config, err));
    if (s->config)
        return NPK_OK;
    return npk_refuse(err,
                      "%s has no " NPK_CONFIG_FILE
                      "; expected a model directory, as 'npu-pack import' writes",
                      s->label);
}

static bool has_our_images(const char *dir, const npk_layout *layout)
{
    npk_path folder;
    return npk_path_join(&folder, dir, layout->name, NULL) == NPK_OK &&
           npk_dir_has(folder.text, NPK_IMAGE_INDEX_FILE);
}

/* A config that names no images, as after a kill, or has lost them, as after a move, is repaired
 * without streaming again. A move keeps the layout unless another is asked for. */
static npk_status choose_layout(streamer *s, npk_error *err)
{
    const npk_options *options = &s->job->options;
    npk_images_place place;
    bool sound = npk_images_locate(s->dir, s->config, &place, NULL) == NPK_OK;
    bool may_keep = sound && !s->from && !options->force;
    NPK_TRY(npk_layout_choose(options->layout, &s->set.layout, err));
    if (may_keep && place.stale && !options->layout && has_our_images(s->dir, place.layout))
        s->set.layout = place.layout;
    s->kept = may_keep && has_our_images(s->dir, s->set.layout) &&
              (!place.layout || (place.stale && place.layout == s->set.layout));
    NPK_TRY(npk_path_join(&s->folder, s->dir, s->set.layout->name, err));
    return npk_path_join(&s->final_folder, s->final_dir, s->set.layout->name, err);
}

/* Restreaming needs no container, so the directory may be one that we cannot read as a model. */
static npk_status plan_from_folder(streamer *s, const npk_stream_source *from, npk_error *err)
{
    npk_list specs = {0};
    npk_notes ignored = {0};
    npk_status status =
        npk_source_open(s->job, s->dir, npk_open_options_of(s->job), &s->model, err);
    if (status == NPK_OK && s->model->ternary)
        status = npk_image_plan(s->model, &s->arena, &specs, &ignored, err);
    npk_notes_free(&ignored);
    if (status != NPK_OK && status != NPK_ERR_INPUT)
        return status;
    return npk_stream_list_folder(&s->set, from, s->dir, s->config, &specs, &s->refusals, err);
}

static npk_status plan_from_chunks(streamer *s, npk_error *err)
{
    npk_list specs = {0};
    NPK_TRY(npk_source_open(s->job, s->dir, npk_open_options_of(s->job), &s->model, err));
    if (!s->model->container)
        return npk_refuse(
            err, "%s has no " NPK_CONTAINER_FILE "; run 'npu-pack import' on it first", s->label);
    NPK_TRY(npk_notes_refuse(&s->model->refusals, s->label, err));
    NPK_TRY(npk_image_plan(s->model, &s->arena, &specs, &s->refusals, err));
    return npk_stream_list_chunks(&s->set, &specs, err);
}

static npk_status plan(streamer *s, npk_error *err)
{
    NPK_TRY(load_config(s, err));
    NPK_TRY(choose_layout(s, err));
    NPK_TRY(npk_images_check_path(s->final_folder.text, err));
    npk_stream_source own = {s->folder.text, s->set.layout->name};
    if (s->kept || s->from)
        NPK_TRY(plan_from_folder(s, s->kept ? &own : s->from, err));
    else
        NPK_TRY(plan_from_chunks(s, err));
    NPK_TRY(npk_images_check_kernels(s->kernel_dir, s->config, s->set.layout, &s->refusals,
                                     &s->kernels_found, err));
    return npk_notes_refuse(&s->refusals, s->label, err);
}

/* A folder that holds only the user's files is no earlier output, so it takes no --force. */
static npk_status begin_folder(streamer *s, npk_error *err)
{
    bool force = s->job->options.force;
    if (npk_os_kind(s->folder.text) == NPK_DIRECTORY) {
        npk_path target, source = {""};
        npk_list stems = {0};
        NPK_TRY(npk_os_resolve(&target, s->folder.text, err));
        if (s->from)
            NPK_TRY(npk_os_resolve(&source, s->from->dir, err));
        if (npk_equal(target.text, source.text))
            return npk_fail(err, NPK_ERR_USAGE,
                            "%s is both the source and the output; choose another --layout",
                            s->folder.text);
        NPK_TRY(npk_image_stems(target.text, s->set.layout, &s->arena, &stems, err));
        force |= !stems.count;
    }
    return npk_output_begin_dir(&s->images, s->folder.text, force, npk_stream_bytes(&s->set),
                                &s->job->notices, err);
}

static npk_status stage_config(streamer *s, npk_error *err)
{
    npk_text text = {0};
    npk_images_configure(s->config, s->set.layout, s->final_folder.text);
    npk_json_print(&text, s->config, NPK_JSON_INDENTED);
    npk_status status = npk_text_check(&text, err);
    if (status == NPK_OK)
        status = npk_output_begin_update(&s->new_config, s->dir, NPK_CONFIG_FILE, text.length, err);
    if (status == NPK_OK)
        status = npk_file_write(s->new_config.file, 0, text.data, text.length, err);
    npk_text_free(&text);
    return status == NPK_OK ? npk_file_sync(s->new_config.file, err) : status;
}

/* All that can fail for want of space is done before the first rename. */
static npk_status write_all(streamer *s, npk_error *err)
{
    if (!s->kept)
        NPK_TRY(begin_folder(s, err));
    if (!s->kept && !s->from && !s->just_built) /* or damage would get fresh checksums */
        NPK_TRY(npk_verify_before_use(s->job, s->model, err));
    NPK_TRY(stage_config(s, err));
    if (!s->kept) {
        NPK_TRY(npk_stream_write(&s->set, s->images.work.text, err));
        if (s->model)
            NPK_TRY(npk_files_check_unchanged(&s->model->arena, err));
        NPK_TRY(npk_commit_image_folder(&s->images, err));
    }
    return npk_output_commit_file(&s->new_config, err);
}

static void add_notices(const streamer *s)
{
    size_t overflowing = 0, differing = 0;
    const char *overflows = NULL, *differs = NULL;
    for (size_t i = 0; i < s->set.items.count; i++) {
        const npk_stream_item *item = s->set.items.items[i];
        if (item->entry.mode_1 && !npk_image_has_two_planes(item->entry.stem) && !overflowing++)
            overflows = item->entry.stem;
        if (item->differs && !differing++)
            differs = item->entry.stem;
    }
    npk_image_note_overflow(s->job, overflowing, overflows);
    if (differing)
        npk_notice(s->job,
                   "%s does not hold the container's weights (%zu such images): they are another "
                   "model's, or in another row order or t2s version; 'npu-pack verify' says where",
                   differs, differing);
    npk_images_note_idle_keys(s->job, s->config, s->set.layout);
    const char *override = npk_os_env(npk_engine(s->set.layout)->dir_variable);
    if (override && !npk_equal(override, s->final_folder.text))
        npk_notice(s->job, "%s is set, so the engine will look for the images in %s instead",
                   npk_engine(s->set.layout)->dir_variable, override);
}

static bool same_shape(const npk_stream_set *set, size_t a, size_t b)
{
    const npk_image_entry *left = &((npk_stream_item *)set->items.items[a])->entry;
    const npk_image_entry *right = &((npk_stream_item *)set->items.items[b])->entry;
    return left->cols == right->cols && left->rows == right->rows;
}

/* The engine needs a kernel for each shape. */
static npk_json *describe_shapes(const npk_stream_set *set)
{
    npk_json *shapes = npk_json_array();
    for (size_t i = 0; i < set->items.count; i++) {
        size_t first = 0, images = 0;
        while (!same_shape(set, first, i))
            first++;
        if (first < i)
            continue;
        for (size_t j = i; j < set->items.count; j++)
            images += same_shape(set, i, j);
        const npk_image_entry *entry = &((npk_stream_item *)set->items.items[i])->entry;
        npk_json *shape = npk_json_object();
        npk_json_put_int(shape, "K", entry->cols);
        npk_json_put_int(shape, "N", entry->rows);
        npk_json_put_int(shape, "images", images);
        npk_json_put_string(shape, "first", entry->stem);
        npk_json_push(shapes, shape);
    }
    return shapes;
}

static npk_json *describe(const streamer *s)
{
    const npk_layout *layout = s->set.layout;
    npk_json *report = npk_json_object(), *kernels = npk_json_object(), *needs = npk_json_array();
    npk_json_put_string(report, "directory", s->label);
    npk_json_put_string(report, "layout", layout->name);
    npk_json_put_int(report, "version", layout->version);
    npk_json_put_string(report, "image_dir", s->final_folder.text);
    npk_json_put_bool(report, "written", !s->kept && !s->job->options.dry_run);
    npk_json_put_bool(report, "dry_run", s->job->options.dry_run);
    npk_json_put_string(report, "source", s->set.from ? s->set.from : NPK_CONTAINER_FILE);
    npk_json_put_string(report, "source_layout", s->set.from ? s->set.from_layout->name : "t2");
    npk_json_put_string(report, "row_order", s->set.from ? "source" : "engine");
    npk_json_put_int(report, "images", s->set.items.count);
    npk_json_put_int(report, "bytes", npk_stream_bytes(&s->set));
    npk_json_put(report, "shapes", describe_shapes(&s->set));
    npk_json_put_string(kernels, "tag", npk_engine(layout)->kernel_tag);
    npk_json_put_string(kernels, "suffix", npk_engine(layout)->kernel_suffix);
    npk_json_put_bool(kernels, "found", s->kernels_found);
    npk_json_put(report, "kernels", kernels);
    npk_json_push(needs, npk_json_stringf("its closed kernels, one for each shape: "
                                          "full_i8_<ROLE>_K<K>_N<N>%s in kernels/ or kernels-m16/, "
                                          "or one sealed file under %s (%s)",
                                          npk_engine(layout)->kernel_suffix,
                                          npk_engine(layout)->sealed_keys[0],
                                          s->kernels_found ? "some are there" : "none is there"));
    npk_json_put(report, "engine_needs", needs);
    return report;
}

static npk_status stream(streamer *s, npk_json **report, npk_error *err)
{
    s->set = (npk_stream_set){.job = s->job, .arena = &s->arena};
    npk_status status = plan(s, err);
    if (status == NPK_OK && !s->job->options.dry_run)
        status = write_all(s, err);
    if (status == NPK_OK) {
        add_notices(s);
        *report = describe(s);
    }
    npk_output_release(&s->new_config);
    npk_output_release(&s->images);
    npk_arena_free(&s->arena);
    npk_model_free(s->model);
    npk_notes_free(&s->refusals);
    return status;
}

npk_status npk_stream_dir(npk_job *job, const char *dir, const npk_stream_source *from,
                          npk_json **report, npk_error *err)
{
    npk_path absolute;
    npk_file *lock;
    const npk_layout *layout;
    *report = NULL;
    NPK_TRY(npk_layout_choose(job->options.layout, &layout, err));
    if (npk_os_kind(dir) == NPK_REGULAR)
        return npk_refuse(
            err,
            "%s is a file; expected a model directory. This makes one, with its images: "
            "npu-pack import %s -o DIR --stream %s",
            dir, npk_shell_word(dir).text, layout->name);
    NPK_TRY(npk_os_resolve(&absolute, dir, err));
    streamer s = {.job = job,
                  .dir = dir,
                  .final_dir = absolute.text,
                  .label = dir,
                  .kernel_dir = dir,
                  .from = from && from->dir ? from : NULL};
    npk_status status = npk_output_lock(dir, &lock, err);
    if (status == NPK_OK)
        status = stream(&s, report, err);
    npk_file_close(lock);
    return status;
}

/* Kernels and a plan are the user's, and will be carried over from the directory being replaced,
 * unless the new one brings its own. */
npk_status npk_stream_built(npk_job *job, const char *work_dir, const char *final_dir,
                            npk_json **report, npk_error *err)
{
    bool own = npk_dir_has(work_dir, "kernels") || npk_dir_has(work_dir, "kernels-m16");
    streamer s = {.job = job,
                  .dir = work_dir,
                  .final_dir = final_dir,
                  .label = final_dir,
                  .kernel_dir = own ? work_dir : final_dir,
                  .just_built = true};
    *report = NULL;
    return stream(&s, report, err);
}

npk_status npk_stream_check(const npk_job *job, const npk_model *model, const char *dir,
                            npk_notes *refusals, uint64_t *bytes, npk_error *err)
{
    npk_arena arena = {0};
    npk_list specs = {0};
    npk_stream_set set = {.arena = &arena};
    npk_error why;
    bool found;
    NPK_TRY(npk_layout_choose(job->options.layout, &set.layout, err));
    NPK_TRY(npk_images_check_kernels(dir, NULL, set.layout, refusals, &found, err));
    if (npk_images_check_path(dir, &why) != NPK_OK)
        npk_notes_add(refusals, NULL, "%s", why.message);
    npk_status status = npk_image_plan(model, &arena, &specs, refusals, err);
    if (status == NPK_OK)
        status = npk_stream_list_chunks(&set, &specs, err);
    *bytes = npk_stream_bytes(&set);
    npk_arena_free(&arena);
    return status;
}
