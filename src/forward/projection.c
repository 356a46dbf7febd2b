#include "forward/projection.h"

#include <string.h>

#include "base/checked.h"
#include "base/parallel.h"
#include "format/had1.h"
#include "forward/images.h"
#include "forward/npu_arithmetic.h"
#include "kernel/chunk_matmul.h"
#include "kernel/hadamard.h"
#include "kernel/matmul.h"
#include "kernel/product.h"
#include "q4nx/container.h"

_Static_assert((int)NPK_NET_BATCH <= (int)NPK_NPU_TOKENS, "a batch is simulated at once");

enum { PANEL_DEPTH = 2048 }; /* columns that are turned into a panel at once */

typedef struct {
    npk_reader reader;
    npk_buffer band;
} decoder;

struct npk_projector {
    npk_job *job;
    const npk_model *model;
    npk_arena *arena;
    const uint8_t *container; /* mapped; NULL if everything is decoded */
    npk_list images;          /* of npk_mapped_image */
    bool noticed_unfit, simulates;

    npk_workspace workspace;
    npk_activations activations;

    npk_buffer rotated;
    decoder *decoders; /* one a thread */
};

/* For `count` tokens, y is cut into blocks of float [count][stride], one after the other. A block
 * is one matrix's outputs, or those of the matrices that an image fuses. */
typedef struct {
    size_t block; /* the strides of the blocks before it, together */
    size_t stride, column;
} place;

/* One product. It has ternary weights, or else chunks, or else a tensor to decode. */
typedef struct {
    const npk_weights *ternary;
    npk_chunk_matrix chunks;
    const npk_tensor *tensor;
    bool rotated;
    uint32_t rows;
    place to;
} step;

struct npk_projection {
    npk_projector *projector;
    npk_list steps;
    place outputs[NPK_MAX_PROJECTED];
    size_t count, width;
    uint32_t cols;
    const float *signs; /* NULL unless some step is rotated */
};

static void release_projector(void *object)
{
    npk_projector *p = object;
    npk_workspace_free(&p->workspace);
    npk_activations_free(&p->activations);

    npk_buffer_free(&p->rotated);
    for (int i = 0; i < p->job->options.threads; i++) {
        npk_reader_free(&p->decoders[i].reader);
        npk_buffer_free(&p->decoders[i].band);
    }
}

npk_status npk_projector_open(npk_job *job, const npk_model *model, npk_arithmetic arithmetic,
                              npk_arena *arena, npk_projector **projector, npk_error *err)
{
    int threads = job->options.threads;
    npk_projector *p = *projector = npk_arena_alloc(arena, 1, sizeof *p);
    decoder *decoders = npk_arena_alloc(arena, (size_t)threads, sizeof *decoders);
    if (!p || !decoders)
        return npk_no_memory(err);
    *p = (npk_projector){
        .job = job,
        .model = model,
        .arena = arena,
        .workspace = npk_workspace_of(job),
        .decoders = decoders,
        .simulates = arithmetic == NPK_AS_FLM,
    };
    for (int i = 0; i < threads; i++)
        decoders[i].reader = (npk_reader){.cpu = job->cpu, .clamp = model->options.clamp};
    NPK_TRY(npk_arena_own(arena, release_projector, p, err));
    if (arithmetic != NPK_PACKED || !model->container || model->adapters.count)
        return NPK_OK;
    NPK_TRY(npk_file_map(model->container->file, &p->container, err));
    return npk_images_map(job, model, arena, &p->images, err);
}

const char *npk_projector_weights(const npk_projector *p)
{
    if (p->images.count)
        return ((const npk_mapped_image *)p->images.items[0])->weights.layout->name;
    return p->simulates ? "chunks" : !p->container ? "float" : p->model->ternary ? "t2" : "chunks";
}

static npk_status add_step(npk_projection *projection, step s, npk_error *err)
{
    const npk_projector *p = projection->projector;
    if (s.rotated) {
        projection->signs = npk_had1_find(p->model->fold, projection->cols);
        if (!projection->signs || !npk_is_hadamard_block(p->model->fold_block, projection->cols))
            return npk_refuse(err,
                              "%s: %s has %u columns, which the sign table, or its block of %u, "
                              "does not fit",
                              p->model->path, s.tensor->name, projection->cols,
                              p->model->fold_block);
    }
    step *kept = npk_arena_alloc(p->arena, 1, sizeof s);
    if (kept)
        *kept = s;
    return npk_list_push(&projection->steps, p->arena, kept, err);
}

static place new_block(npk_projection *projection, size_t stride)
{
    projection->width += stride;
    return (place){projection->width - stride, stride, 0};
}

/* Adds the images that start with matrix i: the several that it is cut into, or the one that fuses
 * it with the matrices after it. */
static npk_status add_images(npk_projection *projection, const npk_tensor *const *matrices,
                             size_t i, npk_error *err)
{
    const npk_projector *p = projection->projector;
    place *output = &projection->outputs[i];
    for (size_t j = 0; j < p->images.count; j++) {
        const npk_mapped_image *image = p->images.items[j];
        const npk_image_part *parts = image->spec->parts,
                             *last = &parts[image->spec->part_count - 1];
        if (parts->tensor != matrices[i])
            continue;
        uint32_t rows = last->image_row + last->rows;
        if (!output->stride)
            *output = new_block(projection, NPK_MAX(rows, matrices[i]->rows));
        for (size_t k = 1; k < image->spec->part_count; k++) {
            if (i + k >= projection->count || parts[k].tensor != matrices[i + k])
                return npk_refuse(err, "%s: the image %s fuses matrices that do not share an input",
                                  p->model->path, image->spec->stem);
            output[k] = (place){output->block, output->stride, parts[k].image_row};
        }
        step s = {&image->weights, .tensor = matrices[i], .rotated = p->model->fold != NULL,
                  .rows = rows, .to = {output->block, output->stride, parts->first_row}};
        NPK_TRY(add_step(projection, s, err));
    }
    return NPK_OK;
}

static void release_weights(void *weights)
{
    npk_weights_release(weights);
}

static npk_status open_t2(npk_projector *p, const npk_slot *slot, step *s, npk_error *err)
{
    npk_weights *weights = npk_arena_alloc(p->arena, 1, sizeof *weights);
    if (!weights)
        return npk_no_memory(err);
    s->ternary = weights;
    NPK_TRY(npk_arena_own(p->arena, release_weights, weights, err));
    npk_status status =
        npk_weights_init(weights, &p->workspace, NULL, slot->stored_rows, slot->stored_cols,
                         p->container + slot->entry.offset, NULL, err);
    if (status != NPK_OK) {
        npk_error_prefix(err, "%s: %s", p->model->path, s->tensor->name);
        return status;
    }
    if (weights->unfit_rows && !p->noticed_unfit)
        npk_notice(p->job,
                   "%s: row %u has scales that no image can hold; such rows are summed in "
                   "float32, a group at a time",
                   s->tensor->name, weights->first_unfit_row);
    p->noticed_unfit |= weights->unfit_rows > 0;
    return npk_job_advance(p->job, 0, 0, err);
}

static npk_status add_matrix(npk_projection *projection, const npk_tensor *tensor, place *output,
                             npk_error *err)
{
    npk_projector *p = projection->projector;
    const npk_slot *slot = p->container ? npk_container_slot(tensor) : NULL;
    *output = new_block(projection, tensor->rows);
    step s = {.tensor = tensor,
              .rotated = p->model->fold && npk_tensor_is_ternary(tensor),
              .rows = tensor->rows,
              .to = *output};
    /* A slot may hold only a part of its tensor, and an expert is only a part of its slot. */
    if (slot && (slot->experts || tensor->first_row % NPK_BAND_ROWS ||
                 tensor->first_row + tensor->rows > slot->rows))
        slot = NULL;
    if (slot && slot->form == NPK_FORM_T2 && tensor->rows == tensor->store->rows)
        NPK_TRY(open_t2(p, slot, &s, err));
    else if (slot && slot->form == NPK_FORM_CHUNKS && slot->group == 1)
        s.chunks =
            (npk_chunk_matrix){slot->kind,
                               p->container + slot->entry.offset +
                                   tensor->first_row / NPK_BAND_ROWS * slot->band_bytes,
                               tensor->rows, tensor->cols, slot->stored_cols / slot->kind->cols};
    else if (slot && slot->form == NPK_FORM_ROWS && slot->stored_cols == tensor->cols &&
             slot->gain == 0)
        s.chunks = (npk_chunk_matrix){NULL, p->container + slot->entry.offset, tensor->rows,
                                      tensor->cols, 0};
    return add_step(projection, s, err);
}

npk_status npk_projection_open(npk_projector *projector, const npk_tensor *const *matrices,
                               size_t count, npk_projection **out, npk_error *err)
{
    npk_projection *projection = *out = npk_arena_alloc(projector->arena, 1, sizeof *projection);
    if (!projection)
        return npk_no_memory(err);
    *projection =
        (npk_projection){.projector = projector, .count = count, .cols = matrices[0]->cols};
    for (size_t i = 0; i < count; i++) {
        NPK_TRY(add_images(projection, matrices, i, err));
        if (!projection->outputs[i].stride)
            NPK_TRY(add_matrix(projection, matrices[i], &projection->outputs[i], err));
    }
    return NPK_OK;
}

size_t npk_projection_width(const npk_projection *projection)
{
    return projection->width;
}

typedef struct {
    const npk_projector *projector;
    const npk_tensor *tensor;
    npk_rows x, y;
    uint32_t count;
} decoding;

static npk_status multiply_band(void *context, size_t band, int worker, npk_error *err)
{
    const decoding *d = context;
    decoder *own = &d->projector->decoders[worker];
    uint32_t first = (uint32_t)band * NPK_BAND_ROWS, cols = d->tensor->cols;
    uint32_t rows = NPK_MIN(d->tensor->rows - first, NPK_BAND_ROWS);
    float *weights = npk_buffer_reserve(&own->band, ((size_t)cols + PANEL_DEPTH + d->count) *
                                                        NPK_BAND_ROWS * sizeof *weights);
    if (!weights)
        return npk_no_memory(err);
    npk_codes codes = npk_tensor_codes(d->tensor);
    if (d->projector->simulates && codes != NPK_CODES_NONE && codes != NPK_CODES_MXFP4) {
        npk_groups groups = npk_groups_over(weights, codes, rows, cols);
        NPK_TRY(npk_tensor_groups(d->tensor, &own->reader, first, &groups, err));
        bool halves = codes != NPK_CODES_S8 && !npk_equal(d->tensor->store->type, "q4_k");
        npk_npu_multiply(npk_ops_for(own->reader.cpu), &groups, halves, d->x, d->count,
                         (npk_rows){d->y.at + first, d->y.stride});
        return NPK_OK;
    }
    NPK_TRY(npk_tensor_floats(d->tensor, &own->reader, first, rows, weights, err));
    float *panel = weights + (size_t)NPK_BAND_ROWS * cols;
    npk_rows sums = {panel + (size_t)PANEL_DEPTH * NPK_PANEL, NPK_PANEL};
    memset(sums.at, 0, (size_t)d->count * NPK_PANEL * sizeof(float));
    for (size_t at = 0; at < cols; at += PANEL_DEPTH) {
        size_t depth = NPK_MIN(cols - at, PANEL_DEPTH);
        npk_panel_of_rows(own->reader.cpu, panel, (npk_rows){weights + at, cols}, rows, depth);
        npk_product_ops_for(own->reader.cpu)
            ->add_panel(sums, (npk_rows){d->x.at + at, d->x.stride}, panel, d->count, depth);
    }
    for (size_t token = 0; token < d->count; token++)
        memcpy(npk_row(d->y, token) + first, npk_row(sums, token), rows * sizeof(float));
    return NPK_OK;
}

static npk_status multiply_decoded(const npk_projection *projection, const step *s, const float *x,
                                   uint32_t count, npk_rows y, npk_error *err)
{
    npk_projector *p = projection->projector;
    size_t cols = projection->cols;
    decoding d = {p, s->tensor, {(float *)x, cols}, y, count};
    if (s->rotated) {
        d.x.at = npk_buffer_reserve(&p->rotated, count * cols * sizeof *x);
        if (!d.x.at)
            return npk_no_memory(err);
        memcpy(d.x.at, x, count * cols * sizeof *x);
        for (size_t i = 0; i < count; i++)
            npk_rotate(p->job->cpu, npk_row(d.x, i), projection->signs, cols, p->model->fold_block);
    }
    /* A thread holds a band as floats, and its reader up to as much twice more. Both sides of an
     * evaluation do so at once. */
    int threads = npk_job_threads(p->job, sizeof(float) * NPK_BAND_ROWS * cols * 3 * 4);
    return npk_parallel_for(&p->job->pool, threads, NPK_DIV_UP(s->rows, NPK_BAND_ROWS),
                            multiply_band, &d, err);
}

static npk_rows locate(place at, float *y, uint32_t count)
{
    return (npk_rows){y + at.block * count + at.column, at.stride};
}

npk_status npk_projection_apply(const npk_projection *projection, const float *x, uint32_t count,
                                float *y, npk_rows *parts, npk_error *err)
{
    npk_projector *p = projection->projector;
    for (size_t i = 0; i < projection->count; i++)
        parts[i] = locate(projection->outputs[i], y, count);
    bool quantised = false;
    for (size_t i = 0; i < projection->steps.count; i++) {
        const step *s = projection->steps.items[i];
        npk_rows to = locate(s->to, y, count);
        if (s->ternary && !quantised)
            NPK_TRY(npk_activations_set(&p->activations, &p->workspace, x, count, projection->cols,
                                        projection->signs, s->rotated ? p->model->fold_block : 0,
                                        err));
        quantised |= s->ternary != NULL;
        if (s->ternary)
            NPK_TRY(npk_kernel_project(&p->workspace, s->ternary, &p->activations, s->rows, to.at,
                                       to.stride, err));
        else if (s->chunks.data)
            NPK_TRY(npk_chunk_matmul(&p->workspace, &s->chunks, x, count, to.at, err));
        else
            NPK_TRY(multiply_decoded(projection, s, x, count, to, err));
    }
    return NPK_OK;
}
