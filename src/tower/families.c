#include "tower/family.h"

#include "base/checked.h"
#include "base/text.h"

enum {
    TILED = NPK_TOWER_TILED,
    BIAS = NPK_TOWER_BIAS,
    LINEAR = TILED | BIAS,
    TRANSPOSED = TILED | NPK_TOWER_TRANSPOSED,
    THIRD = LINEAR | NPK_TOWER_THIRD,
    SPLIT = NPK_TOWER_SPLIT_IN_TIME
};

/* clang-format off */
#define SIGLIP(name)       "vision_tower." name, "vision_tower.vision_model." name
#define SIGLIP_LAYER(name) SIGLIP("encoder.layers.#." name)

static const npk_tower_rule gemma3[] = {
    {"v.blk.#.ln1.*",      SIGLIP_LAYER("layer_norm1.*"),        "H",   BIAS,   NULL},
    {"v.blk.#.ln2.*",      SIGLIP_LAYER("layer_norm2.*"),        "H",   BIAS,   NULL},
    {"v.blk.#.attn_q.*",   SIGLIP_LAYER("self_attn.q_proj.*"),   "H H", LINEAR, NULL},
    {"v.blk.#.attn_k.*",   SIGLIP_LAYER("self_attn.k_proj.*"),   "H H", LINEAR, NULL},
    {"v.blk.#.attn_v.*",   SIGLIP_LAYER("self_attn.v_proj.*"),   "H H", LINEAR, NULL},
    {"v.blk.#.attn_out.*", SIGLIP_LAYER("self_attn.out_proj.*"), "H H", LINEAR, NULL},
    {"v.blk.#.ffn_up.*",   SIGLIP_LAYER("mlp.fc1.*"),            "F H", LINEAR, NULL},
    {"v.blk.#.ffn_down.*", SIGLIP_LAYER("mlp.fc2.*"),            "H F", LINEAR, NULL},
    {"v.patch_embd.*",     SIGLIP("embeddings.patch_embedding.*"),    "H 3 P P", BIAS, NULL},
    {"v.position_embd.*",  SIGLIP("embeddings.position_embedding.*"), "N H",     0,    NULL},
    {"v.post_ln.*",        SIGLIP("post_layernorm.*"),                "H",       BIAS, NULL},
    {"mm.soft_emb_norm.*", "multi_modal_projector.mm_soft_emb_norm.*", NULL,
     "H", NPK_TOWER_LESS_ONE, NULL},
    {"mm.input_projection.*", "multi_modal_projector.mm_input_projection_*", NULL,
     "H O", TRANSPOSED, NULL},
    {0},
};

#define GEMMA4(gguf, hf, file) "v.blk.#." gguf ".*", "vision_tower.encoder.layers.#." hf ".*", "#." file ".*"

static const npk_tower_rule gemma4[] = {
    {GEMMA4("ln1",            "input_layernorm",            "norm1"),              "H", 0, NULL},
    {GEMMA4("ln2",            "pre_feedforward_layernorm",  "norm2"),              "H", 0, NULL},
    {GEMMA4("attn_post_norm", "post_attention_layernorm",   "post_attn_norm"),     "H", 0, NULL},
    {GEMMA4("ffn_post_norm",  "post_feedforward_layernorm", "ffn_post_norm"),      "H", 0, NULL},
    {GEMMA4("attn_q_norm",    "self_attn.q_norm",           "vision_attn.q_norm"), "D", 0, NULL},
    {GEMMA4("attn_k_norm",    "self_attn.k_norm",           "vision_attn.k_norm"), "D", 0, NULL},
    {GEMMA4("attn_q",   "self_attn.q_proj", "vision_attn.q_proj"),   "H H", TILED, "#.vision_attn.q_*"},
    {GEMMA4("attn_k",   "self_attn.k_proj", "vision_attn.k_proj"),   "H H", TILED, "#.vision_attn.k_*"},
    {GEMMA4("attn_v",   "self_attn.v_proj", "vision_attn.v_proj"),   "H H", TILED, "#.vision_attn.v_*"},
    {GEMMA4("attn_out", "self_attn.o_proj", "vision_attn.out_proj"), "H H", TILED, "#.attn_out_*"},
    {GEMMA4("ffn_gate", "mlp.gate_proj",    "ffn.gate_proj"),        "F H", TILED, "#.ffn.gate_*"},
    {GEMMA4("ffn_up",   "mlp.up_proj",      "ffn.up_proj"),          "F H", TILED, "#.ffn.up_*"},
    {GEMMA4("ffn_down", "mlp.down_proj",    "ffn.down_proj"),        "H F", TILED, "#.ffn.down_*"},
    {"v.patch_embd.*", "vision_tower.patch_embedder.input_proj.*", "patch_embd.*",
     "H 3PP", TILED | NPK_TOWER_COLOUR_FIRST, NULL},
    {"v.position_embd.*", "vision_tower.patch_embedder.position_embedding_table",
     "patch_embedder.position_embedding_table", "2 N H", TRANSPOSED, NULL},
    {"mm.input_projection.*", "embed_vision.embedding_projection.*", "embedding_projection.*",
     "O H", TILED, NULL},
    {0},
};

static const npk_tower_rule qwen25[] = {
    {"v.blk.#.ln1.*",      "blocks.#.norm1.*",         "#.rmsnorm1.*",      "H",   0,      NULL},
    {"v.blk.#.ln2.*",      "blocks.#.norm2.*",         "#.rmsnorm2.*",      "H",   0,      NULL},
    {"v.blk.#.attn_q.*",   "blocks.#.attn.qkv.*",      "#.attn.q_proj.*",   "H H", THIRD,  NULL},
    {"v.blk.#.attn_k.*",   "blocks.#.attn.qkv.*",      "#.attn.k_proj.*",   "H H", THIRD,  NULL},
    {"v.blk.#.attn_v.*",   "blocks.#.attn.qkv.*",      "#.attn.v_proj.*",   "H H", THIRD,  NULL},
    {"v.blk.#.attn_out.*", "blocks.#.attn.proj.*",     "#.attn.o_proj.*",   "H H", LINEAR, NULL},
    {"v.blk.#.ffn_gate.*", "blocks.#.mlp.gate_proj.*", "#.mlp.gate_proj.*", "F H", LINEAR, NULL},
    {"v.blk.#.ffn_up.*",   "blocks.#.mlp.up_proj.*",   "#.mlp.up_proj.*",   "F H", LINEAR, NULL},
    {"v.blk.#.ffn_down.*", "blocks.#.mlp.down_proj.*", "#.mlp.down_proj.*", "H F", LINEAR, NULL},
    {"v.patch_embd.*",     "patch_embed.proj.*", NULL, "H 3 2 P P", SPLIT,  NULL},
    {"v.post_ln.*",        "merger.ln_q.*",      NULL, "H",         0,      NULL},
    {"mm.0.*",             "merger.mlp.0.*",     NULL, "4H 4H",     LINEAR, NULL},
    {"mm.2.*",             "merger.mlp.2.*",     NULL, "O 4H",      LINEAR, NULL},
    {0},
};

static const npk_tower_rule qwen3[] = {
    {"v.blk.#.ln1.*",        "blocks.#.norm1.*",          NULL, "H",         BIAS,         NULL},
    {"v.blk.#.ln2.*",        "blocks.#.norm2.*",          NULL, "H",         BIAS,         NULL},
    {"v.blk.#.attn_qkv.*",   "blocks.#.attn.qkv.*",       NULL, "3H H",      LINEAR,       NULL},
    {"v.blk.#.attn_out.*",   "blocks.#.attn.proj.*",      NULL, "H H",       LINEAR,       NULL},
    {"v.blk.#.ffn_up.*",     "blocks.#.mlp.linear_fc1.*", NULL, "F H",       LINEAR,       NULL},
    {"v.blk.#.ffn_down.*",   "blocks.#.mlp.linear_fc2.*", NULL, "H F",       LINEAR,       NULL},
    {"v.patch_embd.*",       "patch_embed.proj.*",        NULL, "H 3 2 P P", SPLIT | BIAS, NULL},
    {"v.position_embd.*",    "pos_embed.*",               NULL, "N H",       0,            NULL},
    {"v.post_ln.*",          "merger.norm.*",             NULL, "H",         BIAS,         NULL},
    {"mm.0.*",               "merger.linear_fc1.*",       NULL, "4H 4H",     LINEAR,       NULL},
    {"mm.2.*",               "merger.linear_fc2.*",       NULL, "O 4H",      LINEAR,       NULL},
    {"v.deepstack.@.norm.*", "deepstack_merger_list.@.norm.*",       NULL, "4H",    BIAS,   NULL},
    {"v.deepstack.@.fc1.*",  "deepstack_merger_list.@.linear_fc1.*", NULL, "4H 4H", LINEAR, NULL},
    {"v.deepstack.@.fc2.*",  "deepstack_merger_list.@.linear_fc2.*", NULL, "O 4H",  LINEAR, NULL},
    {0},
};

#define USUAL_NAME "vision_weight.q4nx"

const npk_tower_family npk_tower_families[] = {
    {"gemma3", "gemma3", USUAL_NAME, "gemma3", "gemma3", "", "", 14, false, gemma3},
    {"gemma4", "gemma4", USUAL_NAME, "gemma4v", "gemma4", "", "model.vision.", 16, false, gemma4},
    {"qwen25vl", "qwen2", "vision_weights.q4nx", "qwen2.5vl_merger", "qwen2_5_vl",
     "visual.", "model.visual.", 14, false, qwen25},
    {"qwen3vl", "qwen3 qwen3moe", USUAL_NAME, "qwen3vl_merger", "qwen3_vl qwen3_vl_moe",
     "visual.", "model.visual.", 16, true, qwen3},
    {"qwen35", "qwen35 qwen35moe", USUAL_NAME, "qwen3vl_merger", "qwen3_5 qwen3_5_moe",
     "visual.", "model.visual.", 16, false, qwen3},
    {0},
};

enum { DEEP = 1 << 5 | 1 << 11 | 1 << 17 };

static const npk_published_tower published[] = {
    /*                                   H     F     O     P   N      D   layers     C */
    {"gemma3:4b",           "gemma3",   {1152, 4304, 2560, 14, 4096,  0,  27, 0},    256, 973721768,  NPK_TOWER_REGULAR},
    {"gemma4-it:e2b",       "gemma4",   {768,  3072, 1536, 16, 10240, 64, 16, 0},    256, 337159264,  NPK_TOWER_REGULAR},
    {"gemma4-it:e4b",       "gemma4",   {768,  3072, 2560, 16, 10240, 64, 16, 0},    256, 956326592,  NPK_TOWER_WITH_AUDIO},
    {"qwen2.5vl-it:3b",     "qwen25vl", {1280, 3420, 2048, 14, 0,     0,  32, 0},    256, 1430158096, NPK_TOWER_WITH_IDENTITY},
    {"qwen3vl-it:4b",       "qwen3vl",  {1024, 4096, 2560, 16, 2304,  0,  24, DEEP}, 512, 830730584,  NPK_TOWER_FLAT_SHAPES},
    {"qwen3.5:0.8b",        "qwen35",   {768,  3072, 1024, 16, 2304,  0,  12, 0},    256, 201202552,  NPK_TOWER_REGULAR},
    {"qwen3.5:2b",          "qwen35",   {1024, 4096, 2048, 16, 2304,  0,  24, 0},    512, 662866216,  NPK_TOWER_REGULAR},
    {"qwen3.5:4b",          "qwen35",   {1024, 4096, 2560, 16, 2304,  0,  24, 0},    512, 667061544,  NPK_TOWER_REGULAR},
    {"qwen3.5:9b",          "qwen35",   {1152, 4304, 4096, 16, 2304,  0,  27, 0},    256, 1027737360, NPK_TOWER_REGULAR},
    {"qwen3.6-moe:35b-a3b", "qwen35",   {1152, 4304, 2048, 16, 2304,  0,  27, 0},    256, 1008858888, NPK_TOWER_REGULAR},
};
/* clang-format on */

const npk_published_tower *npk_tower_find_published(const npk_tower_family *family,
                                                    const npk_tower_dims *dims)
{
    for (size_t i = 0; i < NPK_COUNT(published); i++) {
        const npk_tower_dims *theirs = &published[i].dims;
        if (npk_equal(published[i].family, family->name) && theirs->hidden == dims->hidden &&
            theirs->ffn == dims->ffn && theirs->output == dims->output &&
            theirs->patch == dims->patch && theirs->positions == dims->positions &&
            theirs->head_dim == dims->head_dim && theirs->layers == dims->layers &&
            theirs->deepstack == dims->deepstack)
            return &published[i];
    }
    return NULL;
}

uint32_t npk_tower_usual_tile(const npk_tower_family *family)
{
    const npk_published_tower *row = published;
    while (!npk_equal(row->family, family->name))
        row++;
    return row->tile;
}
