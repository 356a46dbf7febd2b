#include "model/arch.h"

#include <inttypes.h>
#include <math.h>

#include "base/checked.h"

#define SUBJECT "config.json"

/* Where a key stands: at the top, in the object that describes RoPE, or in either. */
enum { TOP = 1, ROPE = 2 };

typedef enum {
    ANY_NUMBER,
    POSITIVE,
    NEEDED /* positive, and FastFlowLM takes 0 for it if it is missing */
} demand;

typedef struct {
    const char *key;
    size_t field;
    double fallback;
    unsigned places;
    demand demand;
    unsigned rope_types; /* a bit for each type that uses it; 0 for all */
} number_key;

#define FIELD(name) offsetof(npk_arch, name)
#define IN(type)    (1u << NPK_ROPE_##type)

/* clang-format off */
static const number_key number_keys[] = {
    {"rms_norm_eps",            FIELD(epsilon),            1e-6,  TOP,        NEEDED,     0},
    {"max_position_embeddings", FIELD(context),            0,     TOP,        ANY_NUMBER, 0},
    {"sliding_window",          FIELD(window),             0,     TOP,        ANY_NUMBER, 0},
    {"sliding_window_pattern",  FIELD(window_period),      0,     TOP,        ANY_NUMBER, 0},
    {"max_window_layers",       FIELD(first_window_layer), 0,     TOP,        ANY_NUMBER, 0},
    {"query_pre_attn_scalar",   FIELD(query_scalar),       0,     TOP,        ANY_NUMBER, 0},
    {"attn_logit_softcapping",  FIELD(score_cap),          0,     TOP,        ANY_NUMBER, 0},
    {"final_logit_softcapping", FIELD(logit_cap),          0,     TOP,        ANY_NUMBER, 0},
    {"num_experts_per_tok",     FIELD(active_experts),     0,     TOP,        ANY_NUMBER, 0},
    {"norm_topk_prob",          FIELD(normalises_routing), 1,     TOP,        ANY_NUMBER, 0},
    {"swiglu_limit",            FIELD(gate_limit),         7,     TOP,        POSITIVE,   0},
    {"swiglu_alpha",            FIELD(gate_slope),         1.702, TOP,        POSITIVE,   0},
    {"rope_local_base_freq",    FIELD(local_theta),        0,     TOP,        POSITIVE,   0},
    {"rope_theta",              FIELD(rope.theta),         10000, TOP | ROPE, NEEDED,     0},
    {"partial_rotary_factor",   FIELD(rope.share),         1,     TOP | ROPE, POSITIVE,   0},
    {"low_freq_factor",         FIELD(rope.low_turns),     1,     ROPE,       POSITIVE,   IN(LLAMA3)},
    {"high_freq_factor",        FIELD(rope.high_turns),    4,     ROPE,       POSITIVE,   IN(LLAMA3)},
    {"beta_slow",               FIELD(rope.beta_slow),     1,     ROPE,       POSITIVE,   IN(YARN)},
    {"beta_fast",               FIELD(rope.beta_fast),     32,    ROPE,       POSITIVE,   IN(YARN)},
    {"truncate",                FIELD(rope.truncate),      1,     ROPE,       ANY_NUMBER, IN(YARN)},
    {"attention_factor", FIELD(rope.gain), 0, ROPE, POSITIVE, IN(YARN) | IN(LONG)},
    {"factor", FIELD(rope.factor), NAN, ROPE, POSITIVE, ~(IN(PLAIN) | IN(UNKNOWN))},
    {"original_max_position_embeddings", FIELD(rope.original_context), 0, TOP | ROPE, POSITIVE,
     IN(LLAMA3) | IN(YARN) | IN(LONG)},
};
/* clang-format on */

static double *field_of(const npk_arch *arch, const number_key *row)
{
    return (double *)((char *)arch + row->field);
}

bool npk_rope_has_key(const char *key)
{
    bool found = npk_matches_any(
        key, "type rope_type short_factor long_factor mscale mscale_all_dim mrope_* interleaved");
    for (size_t i = 0; i < NPK_COUNT(number_keys); i++)
        found |= number_keys[i].places & ROPE && npk_equal(number_keys[i].key, key);
    return found;
}

bool npk_arch_has_key(const char *key)
{
    bool found = npk_matches_any(key, "rope_scaling rope_parameters hidden_act hidden_activation "
                                      "use_sliding_window _sliding_window_pattern layer_types "
                                      "is_causal use_bidirectional_attention");
    for (size_t i = 0; i < NPK_COUNT(number_keys); i++)
        found |= number_keys[i].places & TOP && npk_equal(number_keys[i].key, key);
    return found;
}

const char *npk_activation_name(npk_activation activation)
{
    return activation == NPK_GELU_TANH ? "gelu_pytorch_tanh" : "silu";
}

/* Gemma's configs call the key hidden_activation. */
static void read_activation(npk_arch *arch, const npk_json *config, const npk_family *family)
{
    const char *name =
        npk_json_get_string(config, "hidden_activation", npk_activation_name(family->activation));
    name = arch->activation_name = npk_json_get_string(config, "hidden_act", name);
    if (npk_equal(name, npk_activation_name(NPK_GELU_TANH)))
        arch->activation = NPK_GELU_TANH;
    else
        arch->activation =
            npk_equal(name, "silu") || npk_equal(name, "swish") ? NPK_SILU : NPK_OTHER_ACTIVATION;
}

/* The object that describes the RoPE of layers without a window, or NULL. */
static const npk_json *find_scaling(const npk_json *config)
{
    const npk_json *scaling = npk_json_get(config, "rope_scaling");
    const npk_json *parameters = npk_json_get(config, "rope_parameters");
    const npk_json *global = npk_json_get(parameters, "full_attention");
    return scaling ? scaling : global ? global : parameters;
}

static void read_rope_type(npk_rope *rope, const npk_json *scaling, const npk_family *family)
{
    /* Dynamic scaling starts beyond the context, and on text alone M-RoPE is the plain kind. */
    static const struct {
        const char *name;
        npk_rope_type type;
    } types[] = {
        {"default", NPK_ROPE_PLAIN}, {"dynamic", NPK_ROPE_PLAIN},
        {"mrope", NPK_ROPE_PLAIN},   {"linear", NPK_ROPE_LINEAR},
        {"llama3", NPK_ROPE_LLAMA3}, {"yarn", NPK_ROPE_YARN},
        {"longrope", NPK_ROPE_LONG}, {"proportional", NPK_ROPE_PROPORTIONAL},
    };
    rope->type_name =
        npk_json_get_string(scaling, "rope_type", npk_json_get_string(scaling, "type", "default"));
    rope->type = NPK_ROPE_UNKNOWN;
    for (size_t i = 0; i < NPK_COUNT(types); i++)
        if (npk_equal(types[i].name, rope->type_name))
            rope->type = types[i].type;
    /* Phi has also called its two lists "su" and "yarn". */
    if (rope->type != NPK_ROPE_PLAIN && npk_family_rule(family, "rope.short.weight"))
        rope->type = NPK_ROPE_LONG;
    if (rope->type == NPK_ROPE_LONG) {
        rope->lists[0] = npk_json_get(scaling, "short_factor");
        rope->lists[1] = npk_json_get(scaling, "long_factor");
    }
}

static bool differ(double a, double b)
{
    return fabs(a - b) > 1e-5 * fabs(b); /* a GGUF's numbers are f32 */
}

static void read_number(npk_arch *arch, const number_key *row, const npk_json *config,
                        const npk_json *scaling, npk_notes *refusals)
{
    const npk_json *top = row->places & TOP ? npk_json_get(config, row->key) : NULL;
    const npk_json *nested = row->places & ROPE ? npk_json_get(scaling, row->key) : NULL;
    const npk_json *value = top ? top : nested;
    double number = npk_json_as_real(value, NAN);
    if (row->demand != ANY_NUMBER && value && !(isfinite(number) && number > 0) && refusals)
        npk_notes_add(refusals, SUBJECT, "%s is not a positive number", row->key);
    if (row->rope_types && !(row->rope_types >> arch->rope.type & 1))
        return;
    if (differ(npk_json_as_real(nested, NAN), number))
        arch->contradicted = row->key;
    if (npk_json_type_of(value) == NPK_JSON_BOOL)
        number = npk_json_as_bool(value, false);
    *field_of(arch, row) = isfinite(number) ? number : row->fallback;
    arch->unstated |= (uint32_t)!value << (row - number_keys);
}

static double yarn_gain(const npk_json *scaling, double factor)
{
    double rise = factor > 1 ? 0.1 * log(factor) : 0;
    double own = npk_json_get_real(scaling, "mscale", 0);
    double all = npk_json_get_real(scaling, "mscale_all_dim", 0);
    return own != 0 && all != 0 ? (1 + own * rise) / (1 + all * rise) : 1 + rise;
}

/* The defaults that depend on the type or on other keys.  */
static void settle_rope(npk_rope *rope, const npk_json *scaling, double context)
{
    bool stretches = rope->type == NPK_ROPE_YARN || rope->type == NPK_ROPE_LONG;
    if (rope->original_context == 0 && (stretches || rope->type == NPK_ROPE_LLAMA3))
        rope->original_context = context;
    if (isnan(rope->factor) && stretches && rope->original_context > 0)
        rope->factor = context / rope->original_context;
    if (isnan(rope->factor))
        rope->factor = rope->type == NPK_ROPE_LLAMA3 ? 8 : 1;
    if (rope->gain == 0 && rope->type == NPK_ROPE_YARN)
        rope->gain = yarn_gain(scaling, rope->factor);
    if (rope->gain == 0 && rope->type == NPK_ROPE_LONG && rope->factor > 1)
        rope->gain = sqrt(1 + log(rope->factor) / log(rope->original_context));
    if (rope->gain == 0)
        rope->gain = 1;
}

uint32_t npk_listed_period(const npk_dims *dims)
{
    uint32_t layer = 0;
    while (layer < dims->layers && dims->layer_kinds[layer] == NPK_LAYER_SLIDING)
        layer++;
    return layer + 1;
}

static void settle_window(npk_arch *arch, const npk_json *config, const npk_family *family,
                          const npk_dims *dims)
{
    const npk_json *local =
        npk_json_get(npk_json_get(config, "rope_parameters"), "sliding_attention");
    if (arch->local_theta == 0)
        arch->local_theta = npk_json_get_real(local, "rope_theta", family->local_theta);
    arch->lists_layers = npk_json_get(config, "layer_types") != NULL;
    if (arch->window_period == 0)
        arch->window_period = npk_json_get_real(config, "_sliding_window_pattern",
                                                arch->lists_layers ? npk_listed_period(dims) : 0);
    if (!npk_json_get_bool(config, "use_sliding_window", !family->window_needs_switch) ||
        arch->window < 1 || (arch->context > 0 && arch->window >= arch->context))
        arch->window = 0;
    if (arch->window == 0 || arch->lists_layers)
        arch->first_window_layer = 0;
    /* Beside a list of layers, only Gemma's runtime looks at the period. */
    if ((arch->window == 0 || arch->lists_layers) && arch->local_theta == 0)
        arch->window_period = 0;
    arch->window_period = NPK_MIN(arch->window_period, dims->layers + 1);
}

npk_arch npk_arch_read(const npk_json *config, const npk_family *family, const npk_dims *dims,
                       npk_notes *refusals)
{
    npk_arch arch = {0};
    read_activation(&arch, config, family);
    const npk_json *scaling = find_scaling(config);
    read_rope_type(&arch.rope, scaling, family);
    for (const number_key *row = number_keys; row < number_keys + NPK_COUNT(number_keys); row++)
        read_number(&arch, row, config, scaling, refusals);
    if (refusals &&
        (!npk_json_get_bool(config, "is_causal", true) ||
         npk_json_get_bool(config, "use_bidirectional_attention", false) ||
         npk_equal(npk_json_get_string(config, "use_bidirectional_attention", NULL), "all")))
        npk_notes_add(refusals, SUBJECT, "%s, but the runtimes attend causally",
                      npk_json_get_bool(config, "is_causal", true)
                          ? "use_bidirectional_attention is set"
                          : "is_causal is false");
    settle_rope(&arch.rope, scaling, arch.context);
    settle_window(&arch, config, family, dims);
    if (arch.query_scalar == 0)
        arch.query_scalar = family->unscaled_scores ? 1 : dims->head_dim;
    if (!dims->experts)
        arch.active_experts = arch.normalises_routing = 0;
    return arch;
}

bool npk_layer_slides(const npk_arch *arch, const npk_dims *dims, uint32_t layer)
{
    return arch->lists_layers
               ? dims->layer_kinds[layer] == NPK_LAYER_SLIDING
               : layer >= arch->first_window_layer &&
                     (arch->window_period == 0 || fmod(layer + 1, arch->window_period) != 0);
}

double npk_layer_window(const npk_arch *arch, const npk_dims *dims, uint32_t layer)
{
    return npk_layer_slides(arch, dims, layer) ? arch->window : 0;
}

static bool lists_differ(const npk_json *stated, const npk_json *source)
{
    bool different = npk_json_length(stated) != npk_json_length(source);
    for (size_t i = 0; i < npk_json_length(source); i++)
        different |= differ(npk_json_as_real(npk_json_at(stated, i), 0),
                            npk_json_as_real(npk_json_at(source, i), 0));
    return different;
}

static void compare_numbers(const npk_arch *stated, const npk_arch *source, npk_notes *differences)
{
    for (size_t i = 0; i < NPK_COUNT(number_keys); i++) {
        const number_key *row = &number_keys[i];
        double found = *field_of(stated, row), wanted = *field_of(source, row);
        if (row->rope_types && stated->rope.type != source->rope.type)
            continue;
        bool left_out = (stated->unstated & ~source->unstated) >> i & 1;
        if (left_out && (row->demand == NEEDED || differ(found, wanted)))
            npk_notes_add(differences, SUBJECT, "%s is missing; the source has %g", row->key,
                          wanted);
        else if (differ(found, wanted))
            npk_notes_add(differences, SUBJECT, "%s%s is %g, but %g in the source",
                          row->places == ROPE ? "rope_scaling." : "", row->key, found, wanted);
    }
}

void npk_arch_compare(const npk_arch *stated, const npk_dims *stated_dims, const npk_arch *source,
                      const npk_dims *source_dims, npk_notes *differences)
{
    const npk_rope *rope = &stated->rope;
    if (stated->contradicted && !source->contradicted)
        npk_notes_add(differences, SUBJECT, "%s is there twice, with different values",
                      stated->contradicted);
    if (stated->activation != source->activation)
        npk_notes_add(differences, SUBJECT, "hidden_act is '%.40s', but '%.40s' in the source",
                      stated->activation_name, source->activation_name);
    if (rope->type != source->rope.type)
        npk_notes_add(differences, SUBJECT,
                      "the type of rope_scaling is '%.40s', but '%.40s' in the source",
                      rope->type_name, source->rope.type_name);
    else if (lists_differ(rope->lists[0], source->rope.lists[0]) ||
             lists_differ(rope->lists[1], source->rope.lists[1]))
        npk_notes_add(differences, SUBJECT, "the lists of rope_scaling are not the source's");
    compare_numbers(stated, source, differences);

    for (uint32_t layer = 0; layer < NPK_MIN(stated_dims->layers, source_dims->layers); layer++) {
        bool slides = npk_layer_window(stated, stated_dims, layer) != 0;
        if (stated->window == source->window &&
            slides != (npk_layer_window(source, source_dims, layer) != 0)) {
            npk_notes_add(differences, SUBJECT,
                          "layer %" PRIu32 " has %s window, unlike the source's", layer,
                          slides ? "a" : "no");
            return;
        }
    }
}
