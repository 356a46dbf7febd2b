#include "q4nx/image_plan.h"

#include <stdio.h>

#include "base/checked.h"
#include "format/had1.h"

/* The engine fuses q, k and v, except in a model that has gated-delta-net layers. */
enum { DENSE = 1, HYBRID = 2, DELTA_NET = 4, EVERY_LAYER = 7 };

typedef struct {
    const char *name; /* in blk_<layer>_<name>_weight */
    unsigned layers;
    enum { WHOLE, FIRST_HALF, SECOND_HALF } share;
    bool two_planes;
    const char *tensors[NPK_IMAGE_MAX_PARTS];
} image_recipe;

#define ATTENTION(name) "self_attn." name "_proj.weight"

static const image_recipe recipes[] = {
    {"attn_qkv", DENSE, WHOLE, false, {ATTENTION("q"), ATTENTION("k"), ATTENTION("v")}},
    {"attn_q_h0", HYBRID, FIRST_HALF, true, {ATTENTION("q")}},
    {"attn_q_h1", HYBRID, SECOND_HALF, true, {ATTENTION("q")}},
    {"attn_k", HYBRID, WHOLE, false, {ATTENTION("k")}},
    {"attn_v", HYBRID, WHOLE, false, {ATTENTION("v")}},
    {"attn_output", DENSE | HYBRID, WHOLE, true, {ATTENTION("o")}},
    {"attn_qkv", DELTA_NET, WHOLE, false, {"linear_attn.qkv_proj.weight"}},
    {"attn_gate", DELTA_NET, WHOLE, false, {ATTENTION("gate")}},
    {"ssm_out", DELTA_NET, WHOLE, true, {"linear_attn.ssm_out_proj.weight"}},
    {"ffn_gate", EVERY_LAYER, WHOLE, false, {"mlp.gate_proj.weight"}},
    {"ffn_up", EVERY_LAYER, WHOLE, false, {"mlp.up_proj.weight"}},
    {"ffn_down", EVERY_LAYER, WHOLE, true, {"mlp.down_proj.weight"}},
};

typedef struct {
    const npk_model *model;
    npk_arena *arena;
    npk_list *images;
    npk_notes *refusals;
    uint32_t widest; /* N, among the images whose K is the hidden size */
} planner;

/* The engine rotates the input of a head's images in blocks of 1024 whatever the config says, so
 * they take a ternary head in a model that is folded just so. */
static bool has_head_images(const npk_model *model)
{
    const npk_tensor *head = npk_model_find(model, NPK_HEAD);
    return model->ternary && model->fold && model->fold_block == NPK_HEAD_FOLD_BLOCK && head &&
           npk_tensor_is_ternary(head);
}

bool npk_image_has_two_planes(const char *stem)
{
    for (size_t i = 0; i < NPK_COUNT(recipes); i++)
        if (recipes[i].two_planes && strstr(stem, recipes[i].name))
            return true;
    return false;
}

void npk_image_note_overflow(npk_job *job, size_t count, const char *first_stem)
{
    if (count)
        npk_notice(
            job,
            "%s has mode 1, but the engine's kernel for it returns 32-bit sums, which extreme "
            "activations can wrap unnoticed (%zu in all)",
            first_stem, count);
}

static npk_status add_image(planner *p, const npk_image_spec *image, npk_error *err)
{
    const npk_tensor *first = image->parts[0].tensor;
    npk_error why;
    if (npk_image_check_shape(image->rows, image->cols, &why) != NPK_OK) {
        npk_notes_add(p->refusals, first->name, "the image %s of %s. The model can only stay t2",
                      image->stem, why.message);
        return NPK_OK;
    }
    if (p->model->fold && !npk_had1_find(p->model->fold, image->cols)) {
        npk_notes_add(p->refusals, first->name,
                      "the engine rotates the input of every image, but the sign table has no "
                      "vector of width %u for %s",
                      image->cols, image->stem);
        return NPK_OK;
    }
    if (first->cols == p->model->dims.hidden)
        p->widest = NPK_MAX(p->widest, image->rows);
    npk_image_spec *copy = npk_arena_alloc(p->arena, 1, sizeof *copy);
    if (copy)
        *copy = *image;
    return npk_list_push(p->images, p->arena, copy, err);
}

/* Adds a tensor's share of rows to an image, or else a refusal. */
static bool add_part(planner *p, const image_recipe *recipe, const npk_tensor *tensor,
                     npk_image_spec *image)
{
    uint32_t rows = recipe->share == WHOLE ? tensor->rows : tensor->rows / 2;
    if (!npk_tensor_is_ternary(tensor)) {
        npk_notes_add(p->refusals, tensor->name,
                      "is %s; the image %s needs ternary weights. Use a file in which every layer "
                      "matrix is ternary",
                      tensor->store->type, image->stem);
        return false;
    }
    if (rows % NPK_T2_ROWS && (recipe->share != WHOLE || recipe->tensors[1])) {
        npk_notes_add(p->refusals, tensor->name,
                      "its %u rows in the image %s have no image geometry; expected a multiple of "
                      "%d. The model can only stay t2",
                      rows, image->stem, NPK_T2_ROWS);
        return false;
    }
    image->parts[image->part_count++] =
        (npk_image_part){tensor, recipe->share == SECOND_HALF ? rows : 0, rows, image->rows};
    image->rows += NPK_ROUND_UP(rows, NPK_T2_ROWS);
    image->cols = NPK_ROUND_UP(tensor->cols, NPK_T2_COLS);
    return true;
}

static npk_status plan_image(planner *p, const image_recipe *recipe, uint32_t layer, npk_error *err)
{
    npk_image_spec image = {0};
    snprintf(image.stem, sizeof image.stem, "blk_%u_%s_weight", layer, recipe->name);
    bool whole = true;
    for (size_t i = 0; i < NPK_IMAGE_MAX_PARTS && recipe->tensors[i]; i++) {
        const npk_tensor *tensor = npk_model_find_in_layer(p->model, layer, recipe->tensors[i]);
        if (!tensor)
            npk_notes_add(p->refusals, image.stem, "layer %u has no %s to make this image from",
                          layer, recipe->tensors[i]);
        whole &= tensor && add_part(p, recipe, tensor, &image);
    }
    return whole && image.part_count ? add_image(p, &image, err) : NPK_OK;
}

/* The head runs on the widest kernel there is for its K, a slice at a time. */
static npk_status plan_head(planner *p, npk_error *err)
{
    const npk_tensor *head = npk_model_find(p->model, NPK_HEAD);
    uint32_t width = p->widest;
    for (uint32_t row = 0; width && row < head->rows; row += width) {
        npk_image_spec image = {
            .rows = width,
            .cols = NPK_ROUND_UP(head->cols, NPK_T2_COLS),
            .parts = {{head, row, NPK_MIN(width, head->rows - row), 0}},
            .part_count = 1,
        };
        snprintf(image.stem, sizeof image.stem, "head_t%u_weight", row / width);
        NPK_TRY(add_image(p, &image, err));
    }
    return NPK_OK;
}

npk_status npk_image_plan(const npk_model *model, npk_arena *arena, npk_list *images,
                          npk_notes *refusals, npk_error *err)
{
    planner p = {model, arena, images, refusals, 0};
    if (!model->ternary) {
        npk_notes_add(refusals, NULL,
                      "the model is not ternary; only ternary models have images, and the engine "
                      "runs the others from their container");
        return NPK_OK;
    }
    for (uint32_t layer = 0; layer < model->dims.layers; layer++) {
        unsigned kind = model->dims.value_heads ? HYBRID : DENSE;
        if (model->dims.layer_kinds[layer] == NPK_LAYER_DELTA_NET)
            kind = DELTA_NET;
        for (size_t i = 0; i < NPK_COUNT(recipes); i++)
            if (recipes[i].layers & kind)
                NPK_TRY(plan_image(&p, &recipes[i], layer, err));
    }
    return has_head_images(model) ? plan_head(&p, err) : NPK_OK;
}

const npk_image_part *npk_image_part_at(const npk_image_spec *image, uint32_t band)
{
    uint32_t row = band * NPK_T2_ROWS;
    for (const npk_image_part *part = image->parts; part < image->parts + image->part_count; part++)
        if (row >= part->image_row && row - part->image_row < part->rows)
            return part;
    return NULL;
}

npk_status npk_image_read_t2(const npk_image_spec *image, npk_reader *reader, uint32_t band,
                             uint8_t *tiles, npk_error *err)
{
    const npk_image_part *part = npk_image_part_at(image, band);
    if (!part) {
        npk_t2_fill_padding(tiles, image->cols);
        return NPK_OK;
    }
    uint32_t row = part->first_row + band * NPK_T2_ROWS - part->image_row;
    return npk_tensor_t2(part->tensor, reader, row / NPK_T2_ROWS, tiles, err);
}
