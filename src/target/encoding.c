#include "target/encoding.h"

#include "base/checked.h"

#define KINDS(matrices, of_experts, of_delta_out, of_head, of_gates)                               \
    .matrix = NPK_CHUNK_##matrices, .experts = NPK_CHUNK_##of_experts,                             \
    .delta_out = NPK_CHUNK_##of_delta_out, .head = NPK_CHUNK_##of_head,                            \
    .gates = NPK_CHUNK_##of_gates
#define ALL(kind, of_gates) KINDS(kind, kind, kind, kind, of_gates)
#define Q4_K_KINDS          KINDS(Q4_K, Q4_K, Q4_K, Q8_COL, Q8_COL)

/* The first row that fits counts, so one for a single family stands before its namesake. */
/* clang-format off */
static const npk_encoding encodings[] = {
    /* Qwen3.5 and 3.6: FastFlowLM 1.0.3 on, then 0.9.45 to 1.0.2, then April 2026. */
    {"q4_k", NPK_TARGET_FLM, "qwen35", 3, Q4_K_KINDS,
     .embedding = NPK_TABLE_UNLESS_TIED, .gates_form = NPK_GATES_CHUNKS_AND_PLAIN},
    {"q4_k-mtp", NPK_TARGET_FLM, "qwen35", 3, Q4_K_KINDS,
     .embedding = NPK_TABLE_CHUNKS, .gates_form = NPK_GATES_CHUNKS_AND_PLAIN, .keeps_draft = true},
    {"q4_k", NPK_TARGET_FLM, "qwen35moe", 3, Q4_K_KINDS, .gates_form = NPK_GATES_TRANSPOSED},
    {"q4_1", NPK_TARGET_FLM, "qwen35", 3, KINDS(Q4_1, Q4_1, Q8_SPLIT, Q8_SPLIT, Q8_SPLIT),
     .gates_form = NPK_GATES_CHUNKS_AND_PLAIN},
    {"q4_1", NPK_TARGET_FLM, "qwen35moe", 3, KINDS(Q8_SPLIT, Q4_1, Q8_SPLIT, Q8_SPLIT, Q8_SPLIT),
     .gates_form = NPK_GATES_TRANSPOSED},
    {"q8h", NPK_TARGET_FLM, "qwen35", 3, KINDS(Q4_1, Q4_1, Q8H, Q8H, Q8H),
     .gates_form = NPK_GATES_CHUNKS_AND_PLAIN, .read_only = true},

    {"q4_1",      NPK_TARGET_FLM, NULL, 2, ALL(Q4_1, Q8_SPLIT)},
    {"q4_1-int8", NPK_TARGET_FLM, NULL, 2, ALL(Q4_1, Q8_SPLIT), .embedding = NPK_TABLE_INT8},
    {"q4_0s",     NPK_TARGET_FLM, NULL, 2, ALL(Q4_0S, Q8_SPLIT)},
    {"q4_0",      NPK_TARGET_FLM, NULL, 2, ALL(Q4_0, Q8_COL)},
    {"mxfp4",     NPK_TARGET_FLM, NULL, 4, KINDS(Q4_1H, MXFP4, Q4_1H, Q4_1H, Q8_SPLIT)},

    /* The engine goes by a chunk's width alone, and reads 8704 in column order. */
    {"q4_k",  NPK_TARGET_1BIT, "qwen35moe", 3, Q4_K_KINDS, .gates_form = NPK_GATES_TRANSPOSED},
    {"q4_k",  NPK_TARGET_1BIT, NULL, 3, Q4_K_KINDS, .gates_form = NPK_GATES_CHUNKS_AND_PLAIN},
    {"q4_1",  NPK_TARGET_1BIT, NULL, 3, ALL(Q4_1, Q8_COL), .gates_form = NPK_GATES_CHUNKS_AND_PLAIN},
    {"q4_1f", NPK_TARGET_1BIT, NULL, 2, ALL(Q4_1F, Q8_COL), .gates_form = NPK_GATES_CHUNKS_AND_PLAIN},
    {"t2",    NPK_TARGET_1BIT, NULL, 3, ALL(Q4_1F, Q8_COL), .ternary = true},
};
/* clang-format on */

const char *const *npk_encoding_names(const npk_family *family, npk_target target)
{
    return target == NPK_TARGET_FLM ? family->flm_encodings : family->engine_encodings;
}

const char *npk_encoding_implied(const npk_json *config)
{
    const char *model_type = npk_json_get_string(config, "model_type", "");
    return npk_starts_with(model_type, "qwen2_5_vl") ? "q4_1" : NULL;
}

const npk_encoding *npk_encoding_find(const npk_family *family, npk_target target, const char *name)
{
    const char *const *listed = npk_encoding_names(family, target);
    while (name && *listed && !npk_equal(*listed, name))
        listed++;
    for (size_t i = 0; i < NPK_COUNT(encodings); i++) {
        const npk_encoding *row = &encodings[i];
        if (row->target == target && npk_equal(row->name, *listed) &&
            (!row->only_for || npk_equal(row->only_for, family->name)))
            return row;
    }
    return NULL;
}

npk_status npk_encoding_choose(const npk_family *family, npk_target target, const char *name,
                               const npk_encoding **encoding, npk_error *err)
{
    *encoding = npk_encoding_find(family, target, name);
    if (*encoding)
        return NPK_OK;
    const char *const *names = npk_encoding_names(family, target);
    if (!*names)
        return npk_refuse(
            err, "a %s model cannot be made for the target %s; use --target %s", family->name,
            npk_target_name(target),
            npk_target_name(target == NPK_TARGET_FLM ? NPK_TARGET_1BIT : NPK_TARGET_FLM));
    npk_text choices = {0};
    for (size_t i = 0; names[i]; i++)
        npk_text_printf(&choices, "%s%s", i ? ", " : "", names[i]);
    npk_status status =
        npk_fail(err, NPK_ERR_USAGE, "%s has no encoding '%s' for the target %s; it has %s",
                 family->name, name, npk_target_name(target), npk_text_get(&choices));
    npk_text_free(&choices);
    return status;
}
