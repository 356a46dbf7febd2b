#include "forward/images.h"

#include "base/checked.h"
#include "format/image_file.h"
#include "format/image_index.h"
#include "q4nx/image_config.h"

/* The corner of an image that is compared with the container. Any two layouts differ in it. */
enum { CORNER_ROWS = 4, CORNER_COLS = NPK_T2_COLS };

typedef struct {
    npk_job *job;
    npk_arena *arena;
    npk_workspace space;
    npk_images_place place;
    npk_reader reader;
    npk_buffer band;
} mapper;

static bool corner_matches(const npk_layout *layout, const npk_image_spec *spec,
                           const uint8_t *tiles, const uint8_t *t2)
{
    for (uint32_t row = 0; row < CORNER_ROWS; row++) {
        for (uint32_t col = 0; col < CORNER_COLS; col++) {
            npk_position at = npk_image_locate(layout, spec->rows, spec->cols, row, col);
            int field = tiles[at.code_offset] >> at.shift & ((1 << at.bits) - 1);
            if ((at.bits == 4 ? (field ^ 8) - 8 : field - 1) != npk_t2_code(t2, row, col))
                return false;
        }
    }
    return true;
}

/* Nothing in a .t2s file says which version it is, and the wrong one gives noise. */
static npk_status check_corner(mapper *m, const npk_image_spec *spec, const uint8_t *tiles,
                               npk_error *err)
{
    const npk_layout *stated = m->place.layout;
    uint8_t *t2 = npk_buffer_reserve(&m->band, npk_t2_band_bytes(spec->cols));
    if (!t2)
        return npk_no_memory(err);
    NPK_TRY(npk_image_read_t2(spec, &m->reader, 0, t2, err));
    if (corner_matches(stated, spec, tiles, t2))
        return NPK_OK;
    for (const npk_layout *other = npk_layouts; other < npk_layouts + NPK_LAYOUTS; other++)
        if (other->tile_bytes == stated->tile_bytes && corner_matches(other, spec, tiles, t2))
            return npk_refuse(err,
                              "it is %s, but config.json says %s; 'npu-pack stream --force' "
                              "writes both again",
                              other->name, stated->name);
    return npk_refuse(err, "it does not hold the container's weights; 'npu-pack stream --force' "
                           "writes the images again");
}

static void close_image(void *image)
{
    npk_image_file_close(image);
}

static npk_status map_image(mapper *m, const npk_image_spec *spec, npk_list *images, npk_error *err)
{
    const npk_layout *layout = m->place.layout;
    npk_path path;
    NPK_TRY(npk_image_path(&path, m->place.dir.text, spec->stem, layout, err));
    if (npk_os_kind(path.text) == NPK_MISSING)
        return npk_refuse(err, "%s is missing; 'npu-pack stream --force' writes the images again",
                          path.text);
    npk_mapped_image *image = npk_arena_alloc(m->arena, 1, sizeof *image);
    npk_image_file *file = npk_arena_alloc(m->arena, 1, sizeof *file);
    if (!image || !file)
        return npk_no_memory(err);
    image->spec = spec;

    const uint8_t *tiles;
    NPK_TRY(npk_arena_own(m->arena, close_image, file, err));
    NPK_TRY(npk_image_file_open(file, path.text, layout, spec->rows, spec->cols, err));
    NPK_TRY(npk_file_map(file->file, &tiles, err));
    npk_status status = check_corner(m, spec, tiles, err);
    if (status == NPK_OK) /* an image's weights hold nothing to release */
        status = npk_weights_init(&image->weights, &m->space, layout, spec->rows, spec->cols, tiles,
                                  file->ref, err);
    if (status != NPK_OK) {
        npk_error_prefix(err, "%s", path.text);
        return status;
    }
    NPK_TRY(npk_job_advance(m->job, 0, 0, err));
    return npk_list_push(images, m->arena, image, err);
}

npk_status npk_images_map(npk_job *job, const npk_model *model, npk_arena *arena, npk_list *images,
                          npk_error *err)
{
    mapper m = {
        .job = job, .arena = arena, .space = npk_workspace_of(job), .reader = {.cpu = job->cpu}};
    if (!model->dir)
        return NPK_OK;
    NPK_TRY(npk_images_locate(model->dir, model->config, &m.place, err));
    if (!m.place.layout)
        return NPK_OK;
    if (!m.place.found)
        return npk_refuse(err,
                          "%s: config.json names %s images, but they are not there; "
                          "'npu-pack stream' writes them",
                          model->path, m.place.layout->name);

    npk_list specs = {0};
    npk_notes refusals = {0};
    npk_status status = npk_image_plan(model, arena, &specs, &refusals, err);
    if (status == NPK_OK)
        status = npk_notes_refuse(&refusals, model->path, err);
    for (size_t i = 0; status == NPK_OK && i < specs.count; i++)
        status = map_image(&m, specs.items[i], images, err);
    npk_notes_free(&refusals);
    npk_reader_free(&m.reader);
    npk_buffer_free(&m.band);
    return status;
}
