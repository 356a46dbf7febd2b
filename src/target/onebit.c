/* The 1bit engine. */
#include <math.h>
#include <stdlib.h>

#include "base/checked.h"
#include "codec/t2.h"
#include "target/target.h"

/* clang-format off */
static const npk_support families[] = {
    {"llama", {"q4_1", "q4_1f", "t2", "q4_k"}, false},
    {"nanbeige", {"q4_1", "q4_1f", "t2"}, false},
    {"qwen2", {"q4_1", "q4_1f", "t2"}, false},
    {"qwen3", {"q4_1", "q4_1f", "t2"}, false},
    {"qwen3moe", {"q4_1", "q4_1f"}, false},
    {"qwen35", {"q4_k", "q4_1", "q4_1f", "t2"}, false},
    {"qwen35moe", {"q4_k"}, false},
    {"phi4", {"q4_1", "q4_1f"}, false},
    {"gemma3", {"q4_1", "q4_1f"}, false},
    {"gemma4", {"q4_1"}, false},
    {"hunyuan", {"q4_1", "q4_1f"}, false},
    {"lfm2", {"q4_1"}, false},
    {"gpt-oss", {"mxfp4"}, false},
    {0},
};

static const npk_encoding encodings[] = {
    /* The engine goes by a chunk's width alone, and reads 8704 in column order. */
    {"q4_k",  &npk_onebit, "qwen35moe", 3, NPK_Q4_K_KINDS, .gates_form = NPK_GATES_TRANSPOSED},
    {"q4_k",  &npk_onebit, NULL, 3, NPK_Q4_K_KINDS, .gates_form = NPK_GATES_CHUNKS_AND_PLAIN},
    {"q4_1",  &npk_onebit, NULL, 3, NPK_ALL(Q4_1, Q8_COL), .gates_form = NPK_GATES_CHUNKS_AND_PLAIN},
    {"q4_1f", &npk_onebit, NULL, 2, NPK_ALL(Q4_1F, Q8_COL),
     .gates_form = NPK_GATES_CHUNKS_AND_PLAIN,
     .caveat = "the 1bit engine rounds the f32 scales of q4_1f to bf16 for the NPU, and keeps that "
               "second container under ~/.cache/1bit/q4nx; --encoding q4_1 spares it the copy"},
    {"t2",    &npk_onebit, NULL, 3, NPK_ALL(Q4_1, Q8_COL), .ternary = true, .doubles_head = true},
    {"mxfp4", &npk_onebit, NULL, 4, NPK_KINDS(Q4_1H, MXFP4, Q4_1H, Q4_1H, Q8_SPLIT)},
    {0},
};
/* clang-format on */

/* Only the engine's containers have metadata, t2 or q4_1f. Gemma 4's int8 tables may have rows of
 * those widths by chance. */
static bool recognise(const npk_model *model, const npk_safetensors *header)
{
    if (npk_json_get(header->metadata, "layout") ||
        npk_equal(npk_json_get_string(header->metadata, "format", NULL), "q4nx"))
        return true;
    if (!npk_encoding_find(model->family, &npk_onebit, NULL) || model->dims.per_layer_input)
        return false;
    for (size_t i = 0; i < header->entries.count; i++) {
        uint64_t width = npk_chunk_width(header->entries.items[i]);
        if (width == NPK_T2_TILE_BYTES || width == npk_chunk_kinds[NPK_CHUNK_Q4_1F].width)
            return true;
    }
    return false;
}

/* Two kinds of source are stored exactly here, and nowhere else. */
static const char *prefer(const npk_model *model)
{
    if (model->ternary && npk_encoding_find(model->family, &npk_onebit, "t2"))
        return "t2";
    return model->has_f32_scales ? "q4_1f" : NULL;
}

static bool claims(const npk_model *model)
{
    return prefer(model) != NULL;
}

/* The engine guesses from this one tensor whether Qwen3.5's norms still lack their 1. */
static bool norms_look_offset(const npk_model *model, npk_cpu cpu)
{
    const npk_tensor *norm = npk_model_find_in_layer(model, 0, "input_layernorm.weight");
    npk_reader reader = {.cpu = cpu};
    float *gains = norm ? malloc(norm->cols * sizeof *gains) : NULL;
    bool read = gains && npk_tensor_floats(norm, &reader, 0, 1, gains, NULL) == NPK_OK;
    double sum = 0, least = 0;
    for (uint32_t i = 0; read && i < norm->cols; i++) {
        sum += gains[i];
        least = fmin(least, gains[i]);
    }
    free(gains);
    npk_reader_free(&reader);
    return read && (least < 0 || sum < 0.5 * norm->cols);
}

static void configure(npk_job *job, const npk_model *model, const npk_encoding *encoding,
                      npk_json *config)
{
    (void)encoding, (void)config;
    if (model->dims.value_heads && norms_look_offset(model, job->cpu))
        npk_notice(job,
                   "the first norm has a negative gain or a mean below 0.5, so the 1bit engine "
                   "will add 1 to every norm a second time, and answer wrongly");
}

static void check(npk_job *job, const npk_model *model, npk_notes *faults)
{
    (void)job;
    const npk_tensor *head = npk_model_find(model, NPK_HEAD);
    if (head && !model->tied && npk_tensor_is_ternary(head) &&
        npk_equal(head->store->name, NPK_HEAD))
        npk_notes_add(faults, NPK_HEAD,
                      "is t2, which the 1bit engine cannot decode when it starts; "
                      "import the model again");
    npk_check_rope_is_stated(model, faults);
}

/* Its kernels are closed, so nobody else can build any. These are the shapes that its manual names.
 */
static const struct {
    const char *name, *family;
    uint32_t hidden, ffn, heads, kv_heads;
    bool ternary;
} served[] = {
    {"Qwen3-0.6B", "qwen3", 1024, 3072, 16, 8, false},
    {"Qwen3-1.7B", "qwen3", 2048, 6144, 16, 8, false},
    {"Qwen3-4B", "qwen3", 2560, 9728, 32, 8, false},
    {"Bonsai 2 27B", "qwen35", 5120, 17408, 24, 4, true},
};

static npk_json *judge(npk_job *job, const npk_model *model)
{
    (void)job;
    const npk_dims *dims = &model->dims;
    const char *shape = NULL;
    for (size_t i = 0; i < NPK_COUNT(served); i++)
        if (npk_equal(served[i].family, model->family->name) && served[i].hidden == dims->hidden &&
            served[i].ffn == dims->ffn && served[i].heads == dims->heads &&
            served[i].kv_heads == dims->kv_heads && served[i].ternary == model->ternary)
            shape = served[i].name;
    bool loads = npk_target_support(&npk_onebit, model->family->name)->family;
    npk_json *verdict = npk_json_object();
    npk_json_put_bool(verdict, "loads", loads);
    npk_json_put_optional(verdict, "kernels", shape);
    npk_json_put(
        verdict, "summary",
        !loads  ? npk_json_stringf("Cannot run: it lacks the family %s.", model->family->name)
        : shape ? npk_json_stringf("The shape matches its kernels for %s; 'import --target "
                                   "1bit --like DIR' links them.",
                                   shape)
                : npk_json_string("It loads the family, but we know of no kernels for "
                                  "this shape, and only its makers can build them."));
    return verdict;
}

const npk_target npk_onebit = {
    .name = "1bit",
    .verdict_key = "onebit",
    .label = "the 1bit engine",
    .families = families,
    .encodings = encodings,
    .header_multiple = 64,
    .labels_header = true,
    .no_fold_reason = "the engine rotates activations for ternary images only",
    .recognise = recognise,
    .claims = claims,
    .prefer = prefer,
    .judge = judge,
    .configure = configure,
    .check = check,
};
