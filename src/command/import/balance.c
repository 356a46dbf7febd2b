/* A group's step follows its largest weight, so one large column coarsens 31 others. The columns of
 * a matrix that follows a norm can be evened out for nothing, since the norm's weights undo it. */
#include <stdlib.h>
#include <string.h>

#include "base/checked.h"
#include "base/half.h"
#include "command/import/streams.h"

enum { SAMPLED_ROWS = 4096 };
#define WIDEST_GAIN 4.0f

/* Adds the squares of each column, with every row at one size. Of the head, it takes the rows of
 * the corpus's tokens, since the common ones decide. */
static npk_status add_squares(const npk_streams *s, const npk_tensor *matrix, float *row,
                              float *squares, npk_error *err)
{
    bool is_head = matrix->layer < 0;
    size_t rows = is_head ? s->count : matrix->rows;
    for (size_t i = 0; i < rows; i += NPK_DIV_UP(rows, SAMPLED_ROWS)) {
        NPK_TRY(npk_tensor_floats(matrix, &s->net->reader,
                                  is_head ? s->corpus->tokens.ids[i] : (uint32_t)i, 1, row, err));
        float weight = npk_weight_against(s, row);
        for (size_t j = 0; j < s->width; j++)
            squares[j] += weight * row[j] * row[j];
    }
    return NPK_OK;
}

static int ascending(const void *left, const void *right)
{
    float a = *(const float *)left, b = *(const float *)right;
    return (a > b) - (a < b);
}

/* `gains` holds the columns' squares, and gets inputs^(1/16) / squares^(3/8), with a median of 1.
 * Square roots give the same bits everywhere. */
static void find_gains(const npk_streams *s, float *gains, float *inputs)
{
    memset(inputs, 0, s->width * sizeof *inputs);
    for (size_t token = 0; token < s->count; token++)
        for (size_t j = 0; j < s->width && !s->is_first[token]; j++)
            inputs[j] += s->inputs[token * s->width + j] * s->inputs[token * s->width + j];
    for (size_t j = 0; j < s->width; j++) {
        float eighth = sqrtf(sqrtf(sqrtf(gains[j] + 0x1p-40f)));
        inputs[j] = gains[j] = sqrtf(sqrtf(sqrtf(sqrtf(fminf(inputs[j], 0x1p100f) + 0x1p-40f)))) /
                               (eighth * eighth * eighth);
    }
    qsort(inputs, s->width, sizeof *inputs, ascending);
    for (size_t j = 0; j < s->width; j++)
        gains[j] = fminf(fmaxf(gains[j] / inputs[s->width / 2], 1 / WIDEST_GAIN), WIDEST_GAIN);
}

static void set_gains(const npk_tensor *tensor, const float *gains, const npk_tensor *norm)
{
    npk_tensor *own = (npk_tensor *)tensor; /* the model is this import's */
    own->column_gains = gains;
    own->balanced_by = norm->name;
}

npk_status npk_balance(npk_streams *s, const npk_block *block, npk_error *err)
{
    npk_model *model = (npk_model *)s->net->model;
    const npk_linear *linear = &block->in;
    int layer = linear->matrices[0]->layer;
    bool possible = block->norm && (layer >= 0 || s->may_balance_head);
    for (size_t i = 0; i < linear->count; i++)
        possible &= npk_writer_wants(s->writer, (npk_matrix){linear->matrices[i], 0});
    if (!possible)
        return NPK_OK;
    float *gains = npk_arena_alloc(&model->arena, s->width, 2 * sizeof *gains),
          *norm = (float *)block->norm;
    if (!gains)
        return npk_no_memory(err);
    float *inverses = gains + s->width;
    for (size_t i = 0; i < linear->count; i++)
        NPK_TRY(add_squares(s, linear->matrices[i], inverses, gains, err));
    find_gains(s, gains, inverses);

    /* The norm is stored in bf16, so the gains follow from what that can hold. */
    for (size_t j = 0; j < s->width; j++) {
        float stored = npk_bf16_to_f32(npk_f32_to_bf16(norm[j] / gains[j]));
        gains[j] = isnormal(stored) ? norm[j] / stored : 1;
        inverses[j] = 1 / gains[j];
        norm[j] *= inverses[j];
    }
    for (size_t at = 0; at < s->count * s->width; at += s->width) {
        for (size_t j = 0; j < s->width; j++) {
            s->inputs[at + j] *= inverses[j];
            s->misses[at + j] *= inverses[j];
        }
    }
    const npk_tensor *tensor =
        layer < 0 ? npk_model_find(model, block->norm_name)
                  : npk_model_find_in_layer(model, (uint32_t)layer, block->norm_name);
    set_gains(tensor, inverses, tensor);
    for (size_t i = 0; i < linear->count; i++)
        set_gains(linear->matrices[i], gains, tensor);
    return NPK_OK;
}
