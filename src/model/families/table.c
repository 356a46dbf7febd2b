/* The families. A new one costs a row of npk_families, and a rule set for what is its own. */
#include "model/family.h"

#define RULE(name, gguf, scope, rows, cols, storage, optional, reorder)                            \
    {                                                                                              \
        name, gguf, NPK_##scope, NPK_##rows, NPK_##cols, NPK_AS_##storage, optional, NPK_##reorder \
    }
#define MUST(name, gguf, scope, rows, cols, storage)                                               \
    RULE(name, gguf, scope, rows, cols, storage, false, SAME_ORDER)
#define MAY(name, gguf, scope, rows, cols, storage)                                                \
    RULE(name, gguf, scope, rows, cols, storage, true, SAME_ORDER)
#define MOVED(name, gguf, scope, rows, cols, storage, reorder)                                     \
    RULE(name, gguf, scope, rows, cols, storage, false, reorder)
#define NORM(name, gguf) MUST(name, gguf, IN_EVERY_LAYER, ONE, HIDDEN, VECTOR)

/* clang-format off */

static const npk_rule common[] = {
    MUST("model.embed_tokens.weight", "token_embd.weight",  ONCE, VOCAB, HIDDEN, EMBEDDING),
    MUST("lm_head.weight",            "output.weight",      ONCE, VOCAB, HIDDEN, HEAD),
    MUST("model.norm.weight",         "output_norm.weight", ONCE, ONE,   HIDDEN, VECTOR),
    MAY("rope_freqs.weight",          "rope_freqs.weight",  ONCE, ONE,   ANY,    VECTOR),
    NORM("input_layernorm.weight",          "attn_norm.weight"),
    NORM("post_attention_layernorm.weight", "ffn_norm.weight"),
    MUST("self_attn.q_proj.weight", "attn_q.weight",      IN_ATTENTION, QUERIES, HIDDEN,   MATRIX),
    MUST("self_attn.k_proj.weight", "attn_k.weight",      IN_ATTENTION, KEYS,    HIDDEN,   MATRIX),
    MUST("self_attn.v_proj.weight", "attn_v.weight",      IN_ATTENTION, KEYS,    HIDDEN,   MATRIX),
    MUST("self_attn.o_proj.weight", "attn_output.weight", IN_ATTENTION, HIDDEN,  QUERIES,  MATRIX),
    MAY("self_attn.q_proj.bias",    "attn_q.bias",        IN_ATTENTION, ONE,     QUERIES,  VECTOR),
    MAY("self_attn.k_proj.bias",    "attn_k.bias",        IN_ATTENTION, ONE,     KEYS,     VECTOR),
    MAY("self_attn.v_proj.bias",    "attn_v.bias",        IN_ATTENTION, ONE,     KEYS,     VECTOR),
    MAY("self_attn.o_proj.bias",    "attn_output.bias",   IN_ATTENTION, ONE,     HIDDEN,   VECTOR),
    MAY("self_attn.q_norm.weight",  "attn_q_norm.weight", IN_ATTENTION, ONE,     HEAD_DIM, VECTOR),
    MAY("self_attn.k_norm.weight",  "attn_k_norm.weight", IN_ATTENTION, ONE,     HEAD_DIM, VECTOR),
    {0},
};

static const npk_rule dense[] = {
    MUST("mlp.gate_proj.weight", "ffn_gate.weight", IN_EVERY_LAYER, FFN,    HIDDEN, MATRIX),
    MUST("mlp.up_proj.weight",   "ffn_up.weight",   IN_EVERY_LAYER, FFN,    HIDDEN, MATRIX),
    MUST("mlp.down_proj.weight", "ffn_down.weight", IN_EVERY_LAYER, HIDDEN, FFN,    MATRIX),
    MAY("mlp.gate_proj.bias",    "ffn_gate.bias",   IN_EVERY_LAYER, ONE,    FFN,    VECTOR),
    MAY("mlp.up_proj.bias",      "ffn_up.bias",     IN_EVERY_LAYER, ONE,    FFN,    VECTOR),
    MAY("mlp.down_proj.bias",    "ffn_down.bias",   IN_EVERY_LAYER, ONE,    HIDDEN, VECTOR),
    {0},
};

static const npk_rule qk_norms[] = {
    MUST("self_attn.q_norm.weight", "attn_q_norm.weight", IN_ATTENTION, ONE, HEAD_DIM, VECTOR),
    MUST("self_attn.k_norm.weight", "attn_k_norm.weight", IN_ATTENTION, ONE, HEAD_DIM, VECTOR),
    {0},
};

static const npk_rule llama[] = {
    MOVED("self_attn.q_proj.weight", "attn_q.weight", IN_ATTENTION, QUERIES, HIDDEN, MATRIX, ROPE_PAIRS),
    MOVED("self_attn.k_proj.weight", "attn_k.weight", IN_ATTENTION, KEYS,    HIDDEN, MATRIX, ROPE_PAIRS),
    RULE("self_attn.q_proj.bias", "attn_q.bias", IN_ATTENTION, ONE, QUERIES, VECTOR, true, ROPE_PAIRS),
    RULE("self_attn.k_proj.bias", "attn_k.bias", IN_ATTENTION, ONE, KEYS,    VECTOR, true, ROPE_PAIRS),
    {0},
};

/* q and k are in Hugging Face order already, and must not be moved as Llama's are. */
static const npk_rule phi4[] = {
    MUST("self_attn.q_proj.weight", "attn_qkv.weight", IN_ATTENTION,   QUERIES, HIDDEN, MATRIX),
    MUST("self_attn.k_proj.weight", "attn_qkv.weight", IN_ATTENTION,   KEYS,    HIDDEN, MATRIX),
    MUST("self_attn.v_proj.weight", "attn_qkv.weight", IN_ATTENTION,   KEYS,    HIDDEN, MATRIX),
    MUST("mlp.gate_proj.weight",    "ffn_up.weight",   IN_EVERY_LAYER, FFN,     HIDDEN, MATRIX),
    MUST("mlp.up_proj.weight",      "ffn_up.weight",   IN_EVERY_LAYER, FFN,     HIDDEN, MATRIX),
    MAY("rope.short.weight", "rope_factors_short.weight", ONCE, ONE, ANY, VECTOR),
    MAY("rope.long.weight",  "rope_factors_long.weight",  ONCE, ONE, ANY, VECTOR),
    {0},
};

static const npk_rule post_attention_norm[] = {
    NORM("post_attention_layernorm.weight", "post_attention_norm.weight"),
    {0},
};

static const npk_rule gemma3[] = {
    NORM("pre_feedforward_layernorm.weight",  "ffn_norm.weight"),
    NORM("post_feedforward_layernorm.weight", "post_ffw_norm.weight"),
    {0},
};

static const npk_rule gemma4[] = {
    MUST("model.per_layer_token_embd.weight", "per_layer_token_embd.weight", ONCE, VOCAB, PER_LAYER_ALL, EMBEDDING),
    MUST("model.per_layer_proj_norm.weight",  "per_layer_proj_norm.weight",  ONCE, ONE, PER_LAYER, VECTOR),
    MUST("model.per_layer_model_proj.weight", "per_layer_model_proj.weight", ONCE, PER_LAYER_ALL, HIDDEN, PER_LAYER_PROJECTION),
    MUST("inp_gate.weight",             "inp_gate.weight",           IN_EVERY_LAYER, PER_LAYER, HIDDEN, MV_AND_MM),
    MUST("per_layer_projection.weight", "proj.weight",               IN_EVERY_LAYER, HIDDEN, PER_LAYER, MV_AND_MM),
    MUST("layer_output_scale.weight",   "layer_output_scale.weight", IN_EVERY_LAYER, ONE, ONE, VECTOR),
    NORM("post_layernorm.weight",       "post_norm.weight"),
    {0},
};

static const npk_rule lfm2[] = {
    MUST("model.norm.weight",         "token_embd_norm.weight",    ONCE,           ONE,      HIDDEN, VECTOR),
    MUST("shortconv.in_proj.weight",  "shortconv.in_proj.weight",  IN_CONVOLUTION, HIDDEN_3, HIDDEN, MATRIX),
    MUST("shortconv.out_proj.weight", "shortconv.out_proj.weight", IN_CONVOLUTION, HIDDEN,   HIDDEN, MATRIX),
    MUST("shortconv.conv.weight",     "shortconv.conv.weight",     IN_CONVOLUTION, HIDDEN,   KERNEL, PLAIN),
    {0},
};

#define DELTA(name, gguf, rows, cols, storage)                                                     \
    MOVED(name, gguf, IN_DELTA_NET, rows, cols, storage, TILED_VALUES)

static const npk_rule qwen35[] = {
    MOVED("self_attn.q_proj.weight", "attn_q.weight", IN_ATTENTION, QUERIES_AND_GATES, HIDDEN, MATRIX, GATE_BY_HEAD),
    DELTA("linear_attn.qkv_proj.weight",       "attn_qkv.weight",   DELTA_CHANNELS, HIDDEN,       MATRIX),
    DELTA("self_attn.gate_proj.weight",        "attn_gate.weight",  DELTA_VALUES,   HIDDEN,       MATRIX),
    DELTA("linear_attn.ssm_out_proj.weight",   "ssm_out.weight",    HIDDEN,         DELTA_VALUES, DELTA_OUT),
    DELTA("linear_attn.ssm_alpha_proj.weight", "ssm_alpha.weight",  DELTA_HEADS,    HIDDEN,       DELTA_GATE),
    DELTA("linear_attn.ssm_beta_proj.weight",  "ssm_beta.weight",   DELTA_HEADS,    HIDDEN,       DELTA_GATE),
    DELTA("linear_attn.ssm_conv1d.weight",     "ssm_conv1d.weight", DELTA_CHANNELS, KERNEL,       TRANSPOSED),
    DELTA("linear_attn.ssm_a",                 "ssm_a",             ONE,            DELTA_HEADS,  F32_VECTOR),
    DELTA("linear_attn.ssm_dt.bias",           "ssm_dt.bias",       ONE,            DELTA_HEADS,  F32_VECTOR),
    MUST("linear_attn.ssm_norm.weight", "ssm_norm.weight", IN_DELTA_NET, ONE, DELTA_HEAD_DIM, VECTOR),
    {0},
};

static const npk_rule draft[] = {
    MAY("model.mtp.fc.weight",                    "nextn.eh_proj.weight",          WITH_DRAFT, HIDDEN, HIDDEN_2, MATRIX),
    MAY("model.mtp.norm.weight",                  "nextn.shared_head_norm.weight", WITH_DRAFT, ONE, HIDDEN, VECTOR),
    MAY("model.mtp.pre_fc_norm_embedding.weight", "nextn.enorm.weight",            WITH_DRAFT, ONE, HIDDEN, VECTOR),
    MAY("model.mtp.pre_fc_norm_hidden.weight",    "nextn.hnorm.weight",            WITH_DRAFT, ONE, HIDDEN, VECTOR),
    {0},
};

static const npk_rule qwen35_experts[] = {
    MUST("moe_router.weight",               "ffn_gate_inp.weight",       IN_EVERY_LAYER, EXPERTS,        HIDDEN,     TRANSPOSED),
    MUST("shared_expert_gate.weight",       "ffn_gate_inp_shexp.weight", IN_EVERY_LAYER, ONE,            HIDDEN,     VECTOR),
    MUST("mlp.gate_exps_proj.weight",       "ffn_gate_exps.weight",      IN_EVERY_LAYER, EXPERTS_FFN,    HIDDEN,     EXPERTS),
    MUST("mlp.up_exps_proj.weight",         "ffn_up_exps.weight",        IN_EVERY_LAYER, EXPERTS_FFN,    HIDDEN,     EXPERTS),
    MUST("mlp.down_exps_proj.weight",       "ffn_down_exps.weight",      IN_EVERY_LAYER, EXPERTS_HIDDEN, FFN,        EXPERTS),
    MUST("mlp.share_gate_exps_proj.weight", "ffn_gate_shexp.weight",     IN_EVERY_LAYER, SHARED_FFN,     HIDDEN,     MATRIX),
    MUST("mlp.share_up_exps_proj.weight",   "ffn_up_shexp.weight",       IN_EVERY_LAYER, SHARED_FFN,     HIDDEN,     MATRIX),
    MUST("mlp.share_down_exps_proj.weight", "ffn_down_shexp.weight",     IN_EVERY_LAYER, HIDDEN,         SHARED_FFN, MATRIX),
    {0},
};

static const npk_rule qwen3_experts[] = {
    MUST("mlp.gate.weight",                   "ffn_gate_inp.weight",       IN_EVERY_LAYER, EXPERTS,        HIDDEN,     PLAIN),
    MUST("mlp.experts.gate_proj.weight",      "ffn_gate_exps.weight",      IN_EVERY_LAYER, EXPERTS_FFN,    HIDDEN,     EXPERTS),
    MUST("mlp.experts.up_proj.weight",        "ffn_up_exps.weight",        IN_EVERY_LAYER, EXPERTS_FFN,    HIDDEN,     EXPERTS),
    MUST("mlp.experts.down_proj.weight",      "ffn_down_exps.weight",      IN_EVERY_LAYER, EXPERTS_HIDDEN, FFN,        EXPERTS),
    MAY("mlp.shared_expert.gate_proj.weight", "ffn_gate_shexp.weight",     IN_EVERY_LAYER, SHARED_FFN,     HIDDEN,     MATRIX),
    MAY("mlp.shared_expert.up_proj.weight",   "ffn_up_shexp.weight",       IN_EVERY_LAYER, SHARED_FFN,     HIDDEN,     MATRIX),
    MAY("mlp.shared_expert.down_proj.weight", "ffn_down_shexp.weight",     IN_EVERY_LAYER, HIDDEN,         SHARED_FFN, MATRIX),
    MAY("mlp.shared_expert_gate.weight",      "ffn_gate_inp_shexp.weight", IN_EVERY_LAYER, ONE,            HIDDEN,     VECTOR),
    {0},
};

static const npk_rule gpt_oss[] = {
    MUST("self_attn.sinks.weight",       "attn_sinks.weight",    IN_EVERY_LAYER, ONE,            HEADS,   VECTOR),
    MUST("mlp.router.weight",            "ffn_gate_inp.weight",  IN_EVERY_LAYER, EXPERTS,        HIDDEN,  ROUTER),
    MUST("mlp.router.bias",              "ffn_gate_inp.bias",    IN_EVERY_LAYER, ONE,            EXPERTS, VECTOR),
    MUST("mlp.experts.gate_proj_bias",   "ffn_gate_exps.bias",   IN_EVERY_LAYER, EXPERTS,        FFN,     PLAIN),
    MUST("mlp.experts.up_proj_bias",     "ffn_up_exps.bias",     IN_EVERY_LAYER, EXPERTS,        FFN,     PLAIN),
    MUST("mlp.experts.down_proj_bias",   "ffn_down_exps.bias",   IN_EVERY_LAYER, EXPERTS,        HIDDEN,  PLAIN),
    MUST("mlp.experts.gate_proj.weight", "ffn_gate_exps.weight", IN_EVERY_LAYER, EXPERTS_FFN,    HIDDEN,  FUSED_EXPERTS),
    MUST("mlp.experts.up_proj.weight",   "ffn_up_exps.weight",   IN_EVERY_LAYER, EXPERTS_FFN,    HIDDEN,  FUSED_EXPERTS),
    MUST("mlp.experts.down_proj.weight", "ffn_down_exps.weight", IN_EVERY_LAYER, EXPERTS_HIDDEN, FFN,     FUSED_EXPERTS),
    {0},
};

const npk_family npk_families[] = {
    {.name = "llama", .gguf_architecture = "llama",
     .model_types = {"llama", "mistral"}, .architecture = "LlamaForCausalLM",
     .rules = {llama, common, dense},
     .flm_encodings = {"q4_1"}, .engine_encodings = {"q4_1", "q4_1f", "t2"}},
    {.name = "nanbeige", .gguf_architecture = "llama",
     .model_types = {"llama"}, .architecture = "LlamaForCausalLM",
     .rules = {llama, common, dense},
     .flm_encodings = {"q4_1"}, .engine_encodings = {"q4_1", "q4_1f", "t2"},
     .pads_ffn = true},
    {.name = "qwen2", .gguf_architecture = "qwen2",
     .model_types = {"qwen2", "qwen2_5_vl", "qwen2_5_vl_text"}, .architecture = "Qwen2ForCausalLM",
     .rules = {common, dense},
     .flm_encodings = {"q4_0s", "q4_1"}, .engine_encodings = {"q4_1", "q4_1f", "t2"},
     .pads_ffn = true},
    {.name = "qwen3", .gguf_architecture = "qwen3",
     .model_types = {"qwen3", "qwen3_vl", "qwen3_vl_text"}, .architecture = "Qwen3ForCausalLM",
     .rules = {qk_norms, common, dense},
     .flm_encodings = {"q4_1", "q4_0"}, .engine_encodings = {"q4_1", "q4_1f", "t2"}},
    {.name = "qwen3moe", .gguf_architecture = "qwen3moe",
     .model_types = {"qwen3moe", "qwen3_moe"}, .architecture = "Qwen3MoeForCausalLM",
     .rules = {qk_norms, common, qwen3_experts},
     .engine_encodings = {"q4_1", "q4_1f"}},
    {.name = "qwen35", .gguf_architecture = "qwen35",
     .model_types = {"qwen3_5", "qwen3_5_text"}, .architecture = "Qwen3_5ForCausalLM",
     .rules = {qwen35, post_attention_norm, qk_norms, common, dense, draft},
     .flm_encodings = {"q4_k", "q4_k-mtp", "q4_1", "q8h"},
     .engine_encodings = {"q4_k", "q4_1", "q4_1f", "t2"}},
    {.name = "qwen35moe", .gguf_architecture = "qwen35moe",
     .model_types = {"qwen3_5_moe", "qwen3_5_moe_text"}, .architecture = "Qwen3_5MoeForCausalLM",
     .rules = {qwen35, post_attention_norm, qk_norms, common, qwen35_experts},
     .flm_encodings = {"q4_k", "q4_1"}, .engine_encodings = {"q4_k"},
     .layer_prefix = "model.layer."},
    {.name = "phi4", .gguf_architecture = "phi3",
     .model_types = {"phi3"}, .architecture = "Phi3ForCausalLM",
     .rules = {phi4, common, dense},
     .flm_encodings = {"q4_1"}, .engine_encodings = {"q4_1", "q4_1f"}},
    {.name = "gemma3", .gguf_architecture = "gemma3",
     .model_types = {"gemma3", "gemma3_text"}, .architecture = "Gemma3ForCausalLM",
     .rules = {gemma3, post_attention_norm, qk_norms, common, dense},
     .flm_encodings = {"q4_1"}, .engine_encodings = {"q4_1", "q4_1f"},
     .scales_embedding = true},
    {.name = "gemma4", .gguf_architecture = "gemma4",
     .model_types = {"gemma4", "gemma4_text"}, .architecture = "Gemma4ForCausalLM",
     .rules = {gemma4, gemma3, post_attention_norm, qk_norms, common, dense},
     .flm_encodings = {"q4_1-int8", "q4_1"}, .engine_encodings = {"q4_1"},
     .scales_embedding = true},
    {.name = "lfm2", .gguf_architecture = "lfm2",
     .model_types = {"lfm2"}, .architecture = "Lfm2ForCausalLM",
     .rules = {lfm2, qk_norms, common, dense},
     .flm_encodings = {"q4_0s"}, .engine_encodings = {"q4_1"},
     .embedding_name = "model.token_embd.weight"},
    {.name = "gpt-oss", .gguf_architecture = "gpt-oss",
     .model_types = {"gpt_oss"}, .architecture = "GptOssForCausalLM",
     .rules = {gpt_oss, post_attention_norm, common},
     .flm_encodings = {"mxfp4"}},
    {0},
};
