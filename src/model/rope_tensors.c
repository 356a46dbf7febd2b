#include "model/rope_tensors.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "model/family.h"

#define FREQS NPK_ROPE_DIVISORS
#define SHORT "rope.short.weight"
#define LONG  "rope.long.weight"

#define ORIGINAL_LENGTH "original_max_position_embeddings"

enum { MAX_FREQUENCIES = 2048, F32_EXACT_DIGITS = 9 };

typedef struct {
    npk_store store;
    float values[MAX_FREQUENCIES];
} divisor_store;

static npk_status read_divisors(const npk_store *store, npk_reader *reader, uint32_t first,
                                uint32_t count, float *out, npk_error *err)
{
    (void)reader, (void)first, (void)count, (void)err;
    memcpy(out, ((const divisor_store *)store)->values, store->cols * sizeof *out);
    return NPK_OK;
}

static npk_status add_divisors(npk_model *model, const npk_rope *rope, const char *name,
                               bool long_text, npk_error *err)
{
    static const npk_store_ops ops = {.floats = read_divisors};
    const npk_dims *dims = &model->dims;
    uint32_t pairs =
        npk_rope_pairs(rope, dims->global_head_dim ? dims->global_head_dim : dims->head_dim);
    divisor_store *self = npk_arena_alloc(&model->arena, 1, sizeof *self);
    if (!self)
        return npk_no_memory(err);
    self->store = (npk_store){&ops, model->path, "rope_scaling", "F32", 1, pairs, NPK_CODES_NONE};

    bool valid = true;
    for (uint32_t i = 0; i < pairs; i++) {
        double divisor = npk_rope_divisor(rope, i, pairs, long_text);
        self->values[i] =
            rope->type == NPK_ROPE_PROPORTIONAL && isinf(divisor) ? 1e30f : (float)divisor;
        valid = valid && self->values[i] > 0 && isfinite(self->values[i]);
    }
    if (valid)
        return npk_model_add(model, name, &self->store, NULL, err);
    const char *list = long_text ? "long_factor" : "short_factor";
    npk_notes_add(&model->refusals, "config.json",
                  "the %s of rope_scaling does not give %" PRIu32 " positive numbers",
                  rope->type == NPK_ROPE_LONG ? list : "factor", pairs);
    return NPK_OK;
}

npk_status npk_rope_add_tensors(npk_model *model, npk_error *err)
{
    npk_rope rope = npk_arch_read(model->config, model->family, &model->dims, NULL).rope;
    if (rope.type == NPK_ROPE_LONG && npk_family_rule(model->family, SHORT)) {
        NPK_TRY(add_divisors(model, &rope, SHORT, false, err));
        return add_divisors(model, &rope, LONG, true, err);
    }
    /* The second form is the one in which npk_rope_state writes any other divisors. */
    bool has_one_length =
        !npk_json_get(npk_json_get(model->config, "rope_scaling"), ORIGINAL_LENGTH);
    if (rope.type == NPK_ROPE_LLAMA3 ||
        (rope.type == NPK_ROPE_PROPORTIONAL && model->family->local_theta != 0) ||
        (rope.type == NPK_ROPE_LONG && rope.gain == 1 && has_one_length))
        return add_divisors(model, &rope, FREQS, false, err);
    if (rope.type != NPK_ROPE_PLAIN && rope.type != NPK_ROPE_LINEAR && rope.type != NPK_ROPE_YARN)
        npk_notes_add(&model->refusals, "config.json",
                      "a %s model cannot carry RoPE scaling of type '%.40s'", model->family->name,
                      rope.type_name);
    return NPK_OK;
}

/* A model's divisors for short texts and for long ones. `pairs` is 0 if it has none. */
typedef struct {
    uint32_t pairs;
    bool one_list;
    float values[2][MAX_FREQUENCIES];
} divisor_lists;

static npk_status read_lists(const npk_model *model, divisor_lists *lists, npk_error *err)
{
    const npk_dims *dims = &model->dims;
    lists->pairs = 0;
    lists->one_list = npk_model_find(model, FREQS) != NULL;
    if (!lists->one_list && !npk_model_find(model, SHORT))
        return NPK_OK;
    lists->pairs = npk_rope_pairs(&model->arch.rope,
                                  dims->global_head_dim ? dims->global_head_dim : dims->head_dim);
    for (size_t i = 0; i < 2; i++) {
        const char *name = lists->one_list ? FREQS : i ? LONG : SHORT;
        const npk_tensor *tensor = npk_model_find(model, name);
        if (!tensor || tensor->cols != lists->pairs)
            return npk_refuse(err, "%s: expected %s to hold %" PRIu32 " values", model->path, name,
                              lists->pairs);
        npk_reader reader = {.cpu = NPK_CPU_SCALAR};
        npk_status status = npk_tensor_floats(tensor, &reader, 0, 1, lists->values[i], err);
        npk_reader_free(&reader);
        NPK_TRY(status);
    }
    return NPK_OK;
}

/* The lists may have been stored as bf16, and have 1e30 for a pair that stands still. */
static bool lists_match(const divisor_lists *lists, const npk_rope *rope)
{
    for (size_t list = 0; list < 2; list++) {
        for (uint32_t i = 0; i < lists->pairs; i++) {
            double wanted = fmin(npk_rope_divisor(rope, i, lists->pairs, list == 1), 1e20);
            if (!(fabs(fmin(lists->values[list][i], 1e20) - wanted) <= fabs(wanted) / 256))
                return false;
        }
    }
    return lists->pairs > 0;
}

npk_status npk_rope_matches_tensors(const npk_rope *rope, const npk_model *model, bool *matches,
                                    npk_error *err)
{
    divisor_lists lists;
    NPK_TRY(read_lists(model, &lists, err));
    *matches = lists_match(&lists, rope);
    return NPK_OK;
}

static npk_json *list_of(const float *values, uint32_t count)
{
    npk_json *list = npk_json_array();
    for (uint32_t i = 0; i < count; i++)
        npk_json_push(list, npk_json_real(values[i], F32_EXACT_DIGITS));
    return list;
}

/* Meta's own settings, with the factor that the slowest pair shows. */
static bool state_as_llama3(const npk_model *model, const divisor_lists *lists, npk_json *config)
{
    npk_rope rope = {.type = NPK_ROPE_LLAMA3,
                     .theta = model->arch.rope.theta,
                     .factor = lists->values[0][lists->pairs - 1],
                     .original_context = 8192,
                     .low_turns = 1,
                     .high_turns = 4};
    if (!lists_match(lists, &rope))
        return false;
    npk_json *scaling = npk_json_object();
    npk_json_put_string(scaling, "rope_type", "llama3");
    npk_json_put(scaling, "factor", npk_json_real(rope.factor, F32_EXACT_DIGITS));
    npk_json_put(scaling, "low_freq_factor", npk_json_real(rope.low_turns, 1));
    npk_json_put(scaling, "high_freq_factor", npk_json_real(rope.high_turns, 1));
    npk_json_put_int(scaling, ORIGINAL_LENGTH, rope.original_context);
    npk_json_put(config, "rope_scaling", scaling);
    return true;
}

static npk_json *rope_parameters(const char *type, double theta)
{
    npk_json *parameters = npk_json_object();
    npk_json_put_string(parameters, "rope_type", type);
    npk_json_put(parameters, "rope_theta", npk_json_real(theta, F32_EXACT_DIGITS));
    return parameters;
}

/* Divisors of 1, and then ones so large that their pairs stand still. */
static bool state_as_proportional(const npk_model *model, const divisor_lists *lists,
                                  npk_json *config)
{
    uint32_t turning = 0;
    while (turning < lists->pairs && lists->values[0][turning] == 1)
        turning++;
    npk_rope rope = {
        .type = NPK_ROPE_PROPORTIONAL, .factor = 1, .share = (double)turning / lists->pairs};
    if (!turning || model->arch.local_theta == 0 || !lists_match(lists, &rope))
        return false;
    npk_json *both = npk_json_object(),
             *full = rope_parameters("proportional", model->arch.rope.theta);
    npk_json_put(full, "partial_rotary_factor", npk_json_real(rope.share, 17));
    npk_json_put(both, "full_attention", full);
    npk_json_put(both, "sliding_attention", rope_parameters("default", model->arch.local_theta));
    npk_json_put(config, "rope_parameters", both);
    return true;
}

static void state_as_lists(const divisor_lists *lists, npk_json *config)
{
    npk_json *scaling = npk_json_object();
    npk_json_put_string(scaling, "rope_type", "longrope");
    npk_json_put_string(scaling, "type", "longrope");
    npk_json_put(scaling, "short_factor", list_of(lists->values[0], lists->pairs));
    npk_json_put(scaling, "long_factor", list_of(lists->values[1], lists->pairs));
    if (lists->one_list)
        npk_json_put(scaling, "attention_factor", npk_json_real(1, 1));
    npk_json_put(config, "rope_scaling", scaling);
}

npk_status npk_rope_state(const npk_model *model, npk_json *config, bool *stated, npk_error *err)
{
    divisor_lists lists;
    bool done = model->arch.rope.type != NPK_ROPE_PLAIN;
    if (!done) {
        NPK_TRY(read_lists(model, &lists, err));
        done = !lists.pairs || (lists.one_list && (lists_match(&lists, &model->arch.rope) ||
                                                   state_as_proportional(model, &lists, config) ||
                                                   state_as_llama3(model, &lists, config)));
    }
    if (!done && (!lists.one_list || !stated)) {
        state_as_lists(&lists, config);
        done = true;
    }
    if (stated)
        *stated = done;
    return NPK_OK;
}

npk_status npk_rope_stated_arch(const npk_model *model, npk_arena *arena, bool *stated,
                                npk_arch *arch, npk_error *err)
{
    npk_json *config = npk_json_copy(model->config);
    NPK_TRY(npk_json_own(arena, config, err));
    NPK_TRY(npk_rope_state(model, config, stated, err));
    *arch = npk_arch_read(config, model->family, &model->dims, NULL);
    return npk_json_is_whole(config) ? NPK_OK : npk_no_memory(err);
}
