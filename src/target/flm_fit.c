/* How far a model may depart from a base, and still run on its kernels. */
#include <inttypes.h>

#include "base/checked.h"
#include "target/flm_bases.h"

const char *const npk_flm_field_names[NPK_FLM_FIELDS] = {"hidden_size",
                                                         "intermediate_size",
                                                         "num_hidden_layers",
                                                         "num_attention_heads",
                                                         "num_key_value_heads",
                                                         "head_dim",
                                                         "vocab_size",
                                                         "num_experts",
                                                         "linear_num_value_heads",
                                                         "hidden_size_per_layer_input"};

enum { HIDDEN_SIZE = 0, DELTA_NET_PERIOD = 4 };

/* Host and kernel pad a vocabulary to a multiple, so all that pad to one count are alike. The host
 * calls one kernel for each layer, so depth is free unless it has a table of them. */
typedef struct {
    const char *families;
    uint32_t vocab_multiple;
    bool free_depth;
} engine;

static const engine engines[] = {
    {"llama nanbeige qwen2 qwen3 phi4 gemma3", HIDDEN_SIZE, true},
    {"qwen35* hunyuan gemma4-12b", 1024, true},
    {"gpt-oss", 1, true},
    {"*", 1, false},
};

static engine engine_of(const npk_flm_base *base)
{
    uint32_t hidden = base->geometry[NPK_FLM_HIDDEN];
    const engine *row = engines;
    while (!npk_matches_any(base->family, row->families))
        row++;
    /* The two smallest Gemmas have an engine of their own. */
    bool is_small_gemma = npk_equal(base->family, "gemma3") && (hidden == 640 || hidden == 1152);
    uint32_t multiple = row->vocab_multiple == HIDDEN_SIZE ? hidden : row->vocab_multiple;
    return (engine){row->families, is_small_gemma ? 4096 : multiple, row->free_depth};
}

npk_flm_window npk_flm_window_of(const npk_flm_base *base)
{
    uint32_t multiple = engine_of(base).vocab_multiple;
    uint32_t most = NPK_ROUND_UP(base->geometry[NPK_FLM_VOCAB], multiple);
    return (npk_flm_window){most - multiple + 1, most};
}

bool npk_flm_depth_is_free(const npk_flm_base *base)
{
    return engine_of(base).free_depth;
}

npk_flm_base npk_flm_base_of(const char *tag, const char *family, const npk_dims *dims)
{
    npk_flm_base base = {tag, family,
                         .geometry = {dims->hidden, dims->ffn, dims->layers, dims->heads,
                                      dims->kv_heads, dims->head_dim, dims->vocab, dims->experts,
                                      dims->value_heads, dims->per_layer_input}};
    for (uint32_t i = 0; dims->conv_kernel && !dims->value_heads && i < NPK_MIN(dims->layers, 64);
         i++)
        base.attending |= (uint64_t)(dims->layer_kinds[i] != NPK_LAYER_CONVOLUTION) << i;
    return base;
}

static int first_odd_layer(const npk_flm_base *base, const npk_dims *dims)
{
    for (uint32_t i = 0; (base->attending || dims->value_heads) && i < dims->layers; i++) {
        bool expected =
            base->attending ? i < 64 && base->attending >> i & 1 : (i + 1) % DELTA_NET_PERIOD == 0;
        if (expected != (dims->layer_kinds[i] == NPK_LAYER_ATTENTION))
            return (int)i;
    }
    return -1;
}

npk_flm_match npk_flm_fit(const npk_flm_base *base, const npk_dims *dims)
{
    npk_flm_base own = npk_flm_base_of(NULL, base->family, dims);
    npk_flm_window window = npk_flm_window_of(base);
    npk_flm_match match = {base, .odd_layer = first_odd_layer(base, dims)};
    const bool forgiven[NPK_FLM_FIELDS] = {
        [NPK_FLM_FFN] = dims->ffn < base->geometry[NPK_FLM_FFN] && !dims->experts,
        [NPK_FLM_LAYERS] = npk_flm_depth_is_free(base),
        [NPK_FLM_VOCAB] = dims->vocab <= window.most,
    };
    for (size_t i = 0; i < NPK_FLM_FIELDS; i++) {
        match.found[i] = own.geometry[i];
        match.differing |= (unsigned)(own.geometry[i] != base->geometry[i] && !forgiven[i]) << i;
    }
    match.matches = !match.differing && match.odd_layer < 0;
    match.sizes.ffn = base->geometry[NPK_FLM_FFN];
    match.sizes.vocab = dims->vocab < window.least ? base->geometry[NPK_FLM_VOCAB] : dims->vocab;
    return match;
}

npk_flm_match npk_flm_fit_like(const npk_model *like, const npk_dims *dims, npk_flm_base *base)
{
    *base = npk_flm_base_of(like->name, like->family->name, &like->dims);
    base->geometry[NPK_FLM_FFN] = like->stated.ffn;
    base->geometry[NPK_FLM_VOCAB] = like->stated.vocab;
    return npk_flm_fit(base, dims);
}

static uint32_t stored_size(const npk_flm_match *match, size_t field)
{
    return field == NPK_FLM_FFN     ? match->sizes.ffn
           : field == NPK_FLM_VOCAB ? match->sizes.vocab
                                    : match->found[field];
}

static bool is_adjusted(const npk_flm_match *match, size_t field)
{
    return match->matches && match->found[field] != match->base->geometry[field];
}

static void add_clause(npk_text *text, const npk_flm_match *match, size_t field)
{
    uint32_t found = match->found[field], expected = match->base->geometry[field];
    npk_flm_window window = npk_flm_window_of(match->base);
    npk_text_printf(text, " %s is %" PRIu32, npk_flm_field_names[field], found);
    if (!match->matches && field == NPK_FLM_VOCAB)
        npk_text_printf(text, ", and the kernels take at most %" PRIu32, window.most);
    else if (!match->matches)
        npk_text_printf(text, ", not %" PRIu32, expected);
    else if (stored_size(match, field) != found)
        npk_text_printf(text, ", and is %s to %" PRIu32,
                        field == NPK_FLM_FFN ? "padded with zeros" : "filled up", expected);
    else if (field == NPK_FLM_VOCAB)
        npk_text_printf(text, ", within its window of %" PRIu32 " to %" PRIu32, window.least,
                        window.most);
    else
        npk_text_printf(text, ", and the engine takes any depth");
}

void npk_flm_match_text(npk_text *text, const npk_flm_match *match)
{
    if (!match->base) {
        npk_text_printf(text, "FastFlowLM has no kernels for this family.");
        return;
    }
    npk_text_printf(text,
                    match->matches ? "The shape matches %s"
                                   : "No base model has this shape. The nearest is %s",
                    match->base->tag);
    const char *separator = ":";
    for (size_t i = 0; i < NPK_FLM_FIELDS; i++) {
        if (!(match->differing >> i & 1) && !is_adjusted(match, i))
            continue;
        npk_text_printf(text, "%s", separator);
        add_clause(text, match, i);
        separator = ";";
    }
    if (match->odd_layer >= 0)
        npk_text_printf(text, "%s layer %d is not of the kind that its engine has there", separator,
                        match->odd_layer);
    npk_text_printf(text, ".");
}

static npk_json *difference_of(const char *field, int64_t found, int64_t expected)
{
    npk_json *difference = npk_json_object();
    npk_json_put_string(difference, "field", field);
    npk_json_put_int(difference, "found", found);
    npk_json_put_int(difference, "expected", expected);
    return difference;
}

npk_json *npk_flm_match_json(const npk_flm_match *match)
{
    npk_json *object = npk_json_object(), *differences = npk_json_array(),
             *adjustments = npk_json_array();
    for (size_t i = 0; i < NPK_FLM_FIELDS; i++) {
        if (!(match->differing >> i & 1) && !is_adjusted(match, i))
            continue;
        npk_json *difference =
            difference_of(npk_flm_field_names[i], match->found[i], match->base->geometry[i]);
        if (match->matches)
            npk_json_put_int(difference, "stored", stored_size(match, i));
        npk_json_push(match->matches ? adjustments : differences, difference);
    }
    if (match->odd_layer >= 0)
        npk_json_push(differences, difference_of("first_odd_layer", match->odd_layer, -1));
    npk_text summary = {0};
    npk_flm_match_text(&summary, match);
    npk_json_put_bool(object, "matches", match->matches);
    npk_json_put_optional(object, "tag", match->base ? match->base->tag : NULL);
    npk_json_put_optional(object, "encoding", match->base ? match->base->encoding : NULL);
    npk_json_put(object, "differences", differences);
    npk_json_put(object, "adjustments", adjustments);
    npk_json_put(object, "summary", summary.failed ? NULL : npk_json_string(summary.data));
    npk_text_free(&summary);
    return object;
}
