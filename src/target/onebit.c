/* The 1bit engine. */
#include "codec/t2.h"
#include "target/target.h"

/* clang-format off */
static const npk_support families[] = {
    {"llama", {"q4_1", "q4_1f", "t2"}, false},
    {"nanbeige", {"q4_1", "q4_1f", "t2"}, false},
    {"qwen2", {"q4_1", "q4_1f", "t2"}, false},
    {"qwen3", {"q4_1", "q4_1f", "t2"}, false},
    {"qwen3moe", {"q4_1", "q4_1f"}, false},
    {"qwen35", {"q4_k", "q4_1", "q4_1f", "t2"}, false},
    {"qwen35moe", {"q4_k"}, false},
    {"phi4", {"q4_1", "q4_1f"}, false},
    {"gemma3", {"q4_1", "q4_1f"}, false},
    {"gemma4", {"q4_1"}, false},
    {"lfm2", {"q4_1"}, false},
    {0},
};

static const npk_encoding encodings[] = {
    /* The engine goes by a chunk's width alone, and reads 8704 in column order. */
    {"q4_k",  &npk_onebit, "qwen35moe", 3, NPK_Q4_K_KINDS, .gates_form = NPK_GATES_TRANSPOSED},
    {"q4_k",  &npk_onebit, NULL, 3, NPK_Q4_K_KINDS, .gates_form = NPK_GATES_CHUNKS_AND_PLAIN},
    {"q4_1",  &npk_onebit, NULL, 3, NPK_ALL(Q4_1, Q8_COL), .gates_form = NPK_GATES_CHUNKS_AND_PLAIN},
    {"q4_1f", &npk_onebit, NULL, 2, NPK_ALL(Q4_1F, Q8_COL), .gates_form = NPK_GATES_CHUNKS_AND_PLAIN},
    {"t2",    &npk_onebit, NULL, 3, NPK_ALL(Q4_1F, Q8_COL), .ternary = true},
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

static void configure(npk_job *job, const npk_model *model, const npk_encoding *encoding,
                      npk_json *config)
{
    (void)encoding, (void)config;
    if (model->arch.rope.type == NPK_ROPE_YARN)
        npk_notice(job,
                   "the model declares YaRN RoPE scaling, which config.json carries and the "
                   "1bit engine refuses; without rope_scaling it runs at its original context");
    if (model->family->scales_embedding)
        npk_notice(job, "the embedding is stored scaled and the norms as 1 + w; whether the 1bit "
                        "engine applies both a second time is unconfirmed");
}

const npk_target npk_onebit = {
    .name = "1bit",
    .label = "the 1bit engine",
    .families = families,
    .encodings = encodings,
    .header_multiple = 64,
    .labels_header = true,
    .no_fold_reason = "the engine rotates activations for ternary images only",
    .recognise = recognise,
    .claims = claims,
    .prefer = prefer,
    .configure = configure,
};
