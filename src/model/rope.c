#include "model/rope.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "model/family.h"

#define FREQS "rope_freqs.weight"
#define SHORT "rope.short.weight"
#define LONG  "rope.long.weight"

#define ORIGINAL_LENGTH "original_max_position_embeddings"

enum { MAX_FREQUENCIES = 2048, F32_EXACT_DIGITS = 9 };

static const char *scaling_type(const npk_json *scaling)
{
    return npk_json_get_string(scaling, "rope_type",
                               npk_json_get_string(scaling, "type", "default"));
}

static void lift(npk_json *config, const char *key, const npk_json *from, const char *from_key)
{
    if (npk_json_get(from, from_key))
        npk_json_put_shared(config, key, npk_json_get(from, from_key));
}

void npk_hf_rope_flatten(npk_json *config)
{
    const npk_json *parameters = npk_json_get(config, "rope_parameters");
    lift(config, "rope_local_base_freq", npk_json_get(parameters, "sliding_attention"),
         "rope_theta");
    if (npk_json_get(parameters, "full_attention"))
        parameters = npk_json_get(parameters, "full_attention");
    if (parameters && !npk_json_get(config, "rope_scaling"))
        npk_json_put_shared(config, "rope_scaling", parameters);

    const npk_json *scaling = npk_json_get(config, "rope_scaling");
    lift(config, "rope_theta", scaling, "rope_theta");
    lift(config, "partial_rotary_factor", scaling, "partial_rotary_factor");
    /* On text alone, multimodal RoPE is the plain one. */
    if (npk_equal(scaling_type(scaling), "default") || npk_equal(scaling_type(scaling), "mrope"))
        npk_json_remove(config, "rope_scaling");
}

static uint32_t frequency_count(const npk_model *model)
{
    double part = npk_json_get_real(model->config, "partial_rotary_factor", 1);
    return (uint32_t)(model->dims.head_dim * (part > 0 && part < 1 ? part : 1)) / 2;
}

/* Llama 3 leaves the frequencies that turn often within the original context, divides those that
 * turn seldom by `factor`, and blends the ones between. */
static void llama3_divisors(const npk_model *model, const npk_json *scaling, float *divisors)
{
    double theta = npk_json_get_real(model->config, "rope_theta", 10000);
    double factor = npk_json_get_real(scaling, "factor", 8);
    double seldom = npk_json_get_real(scaling, "low_freq_factor", 1);
    double often = npk_json_get_real(scaling, "high_freq_factor", 4);
    double context = npk_json_get_real(scaling, ORIGINAL_LENGTH, 8192);
    for (uint32_t i = 0, count = frequency_count(model); i < count; i++) {
        double turns = context * pow(theta, -(double)i / count) / (2 * M_PI);
        double kept = turns >= often    ? 1
                      : turns <= seldom ? 0
                                        : (turns - seldom) / (often - seldom);
        divisors[i] = (float)(1 / (kept + (1 - kept) / factor));
    }
}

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

/* `key` names the list in `scaling`; without one the divisors are Llama 3's. */
static npk_status add_divisors(npk_model *model, const char *name, const npk_json *scaling,
                               const char *key, npk_error *err)
{
    static const npk_store_ops ops = {.floats = read_divisors};
    uint32_t count = frequency_count(model);
    divisor_store *self = npk_arena_alloc(&model->arena, 1, sizeof *self);
    if (!self)
        return npk_no_memory(err);
    self->store = (npk_store){&ops, model->path, "rope_scaling", "F32", 1, count, NPK_CODES_NONE};

    const npk_json *list = key ? npk_json_get(scaling, key) : NULL;
    if (!key)
        llama3_divisors(model, scaling, self->values);
    bool valid = !key || npk_json_length(list) == count;
    for (uint32_t i = 0; i < count; i++) {
        if (key)
            self->values[i] = (float)npk_json_as_real(npk_json_at(list, i), 0);
        valid = valid && self->values[i] > 0 && isfinite(self->values[i]);
    }
    if (valid)
        return npk_model_add(model, name, &self->store, NULL, err);
    npk_notes_add(&model->refusals, "config.json",
                  "the %s of rope_scaling does not give %" PRIu32 " positive numbers",
                  key ? key : "factor", count);
    return NPK_OK;
}

npk_status npk_hf_rope_add_tensors(npk_model *model, npk_error *err)
{
    const npk_json *scaling = npk_json_get(model->config, "rope_scaling");
    const char *type = scaling_type(scaling);
    /* Phi has called its two lists "longrope", "su" and "yarn". */
    if (scaling && npk_equal(model->family->name, "phi4")) {
        NPK_TRY(add_divisors(model, SHORT, scaling, "short_factor", err));
        return add_divisors(model, LONG, scaling, "long_factor", err);
    }
    if (npk_equal(type, "llama3"))
        return add_divisors(model, FREQS, scaling, NULL, err);
    if (npk_equal(type, "longrope") && npk_json_get_real(scaling, "attention_factor", 0) == 1 &&
        !npk_json_get(scaling, ORIGINAL_LENGTH)) /* as npk_hf_rope_state puts any divisors */
        return add_divisors(model, FREQS, scaling, "short_factor", err);
    /* "dynamic" changes nothing within max_position_embeddings. */
    if (scaling && !npk_equal(type, "linear") && !npk_equal(type, "yarn") &&
        !npk_equal(type, "dynamic"))
        npk_notes_add(&model->refusals, "config.json",
                      "a %s model cannot carry RoPE scaling of type '%.40s'", model->family->name,
                      type);
    return NPK_OK;
}

static npk_status read_tensor(const npk_model *model, const char *name, float *values,
                              npk_error *err)
{
    const npk_tensor *tensor = npk_model_find(model, name);
    if (!tensor || tensor->cols != frequency_count(model))
        return npk_refuse(err, "%s: expected %s to hold %" PRIu32 " values", model->path, name,
                          frequency_count(model));
    npk_reader reader = {.cpu = NPK_CPU_SCALAR};
    npk_status status = npk_tensor_floats(tensor, &reader, 0, 1, values, err);
    npk_reader_free(&reader);
    return status;
}

/* Whether `divisors`, which were stored as bf16, are those that Meta's own settings give. */
static bool state_as_llama3(const npk_model *model, const float *divisors, npk_json *scaling)
{
    float expected[MAX_FREQUENCIES] = {0};
    uint32_t count = frequency_count(model);
    npk_json_put_string(scaling, "rope_type", "llama3");
    npk_json_put(scaling, "factor", npk_json_real(divisors[count - 1], F32_EXACT_DIGITS));
    npk_json_put(scaling, "low_freq_factor", npk_json_real(1, 1));
    npk_json_put(scaling, "high_freq_factor", npk_json_real(4, 1));
    npk_json_put_int(scaling, ORIGINAL_LENGTH, 8192);
    llama3_divisors(model, scaling, expected);
    for (uint32_t i = 0; i < count; i++)
        if (!(fabsf(divisors[i] - expected[i]) <= expected[i] / 256))
            return false;
    return true;
}

static npk_json *list_of(const float *values, uint32_t count)
{
    npk_json *list = npk_json_array();
    for (uint32_t i = 0; i < count; i++)
        npk_json_push(list, npk_json_real(values[i], F32_EXACT_DIGITS));
    return list;
}

npk_status npk_hf_rope_state(const npk_model *model, npk_json *config, npk_error *err)
{
    bool one_list = npk_model_find(model, FREQS) != NULL;
    if (npk_json_get(config, "rope_scaling") || !(one_list || npk_model_find(model, SHORT)))
        return NPK_OK;
    float near[MAX_FREQUENCIES], far[MAX_FREQUENCIES];
    NPK_TRY(read_tensor(model, one_list ? FREQS : SHORT, near, err));
    NPK_TRY(read_tensor(model, one_list ? FREQS : LONG, far, err));

    npk_json *scaling = npk_json_object();
    if (!one_list || !state_as_llama3(model, near, scaling)) {
        /* With equal lists and no gain, "longrope" states any divisors. */
        npk_json_free(scaling);
        scaling = npk_json_object();
        npk_json_put_string(scaling, one_list ? "rope_type" : "type", "longrope");
        npk_json_put(scaling, "short_factor", list_of(near, frequency_count(model)));
        npk_json_put(scaling, "long_factor", list_of(far, frequency_count(model)));
        if (one_list)
            npk_json_put(scaling, "attention_factor", npk_json_real(1, 1));
    }
    npk_json_put(config, "rope_scaling", scaling);
    return NPK_OK;
}
