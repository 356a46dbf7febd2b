#include "support/test.h"

#include "base/checked.h"
#include "source/roles.h"

static void check_roles(const char *(*role_of)(const char *), const char *const (*cases)[2],
                        size_t count)
{
    for (size_t i = 0; i < count; i++) {
        const char *role = role_of(cases[i][0]);
        if (strcmp(role ? role : "", cases[i][1]) != 0)
            fail_msg("%s has the role '%s'; expected '%s'", cases[i][0], role ? role : "",
                     cases[i][1]);
    }
}

static void the_first_hit_decides(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"model.layers.0.self_attn.q_proj.bias", "q_proj"},
        {"model.embed_tokens.weight.scale", "weight_scale"},
        {".scale", ""},
        {"model.layers.0.linear_attn.ssm_alpha_proj.bf16.weight", "dtype_variant"},
        {"blk.0.attn_q_norm.weight", "q_norm"},
        {"blk.0.attn_output.weight", "o_proj"},
        {"output.weight", "lm_head"},
        {"model.output.weight", "lm_head"},
        {"model.layer.0.self_attn.gate_proj.weight", "self_attn_gate_proj"},
        {"model.layer.0.linear_attn.qkv_proj.weight", "qkv_proj"},
        {"model.layer.3.linear_attn.ssm_norm.weight", "ssm"},
        {"model.layer.0.mlp.share_up_exps_proj.weight", "share_up_exps"},
        {"model.layers.0.post_layernorm.weight", "gemma_local"},
        {"model.visual.blocks.0.attn.q_proj.weight", "vision"},
        {"vpm.encoder.weight", "vision"},
        {"model.vision_tower.layers.0.self_attn.q_proj.weight", "q_proj"},
        {"model.norm.weight", "final_norm"},
        {"output_norm.weight", "final_norm"},
        {"model.per_layer_proj_norm.weight", "per_layer_proj_norm"},
        {"model.mtp.fc.weight", "mtp"},
        {"model.layers.0.mlp.gate.weight", ""},
        {"model.layers.0.shortconv.out_proj.weight", ""},
    };
    check_roles(npk_role_of, cases, NPK_COUNT(cases));
}

static void sources_have_names_of_their_own(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"token_embd.weight", "embed"},
        {"per_layer_token_embd.weight", "container_extra"},
        {"blk.0.ffn_gate_exps.weight", "gate_exps"},
        {"blk.0.ffn_gate_inp.weight", "moe_router"},
        {"blk.0.ffn_gate.weight", "gate_proj"},
        {"blk.0.post_attention_norm.weight", "post_norm"},
        {"blk.0.ssm_norm.weight", "ssm"},
        {"v.blk.0.attn_q.weight", "vision"},
        {"model.vision_tower.layers.0.self_attn.q_proj.weight", "vision"},
    };
    check_roles(npk_source_role_of, cases, NPK_COUNT(cases));
}

static void layer_numbers_follow_either_spelling(void **state)
{
    (void)state;
    npk_layer_number layer;
    require(npk_find_layer_number("model.layer.7.x.layers.31.y", &layer));
    assert_true(layer.number == 31 && layer.start == 23 && layer.length == 2);
    require(npk_find_layer_number("model.layer.99999999999999999999999.y", &layer));
    assert_true(layer.number == UINT64_MAX);
    assert_false(npk_find_layer_number("model.layers.last.y", &layer));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_first_hit_decides),
        cmocka_unit_test(sources_have_names_of_their_own),
        cmocka_unit_test(layer_numbers_follow_either_spelling),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
