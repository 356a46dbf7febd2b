/* Model families: the tensors that each has, their names in each kind of file, and how a layer
 * uses them. Each family is a file in families/. */
#ifndef NPK_MODEL_FAMILY_H
#define NPK_MODEL_FAMILY_H

#include "model/dims.h"
#include "model/tensor.h"

/* Where a tensor occurs. */
typedef enum {
    NPK_ONCE,
    NPK_IN_EVERY_LAYER,
    NPK_IN_ATTENTION,
    NPK_WITH_VALUES, /* in attention, unless the keys serve as values */
    NPK_IN_DELTA_NET,
    NPK_IN_CONVOLUTION,
    NPK_WITH_DRAFT /* once, beside a multi-token-prediction block */
} npk_scope;

/* The length of one side, in terms of npk_dims. */
typedef enum {
    NPK_ONE,
    NPK_ANY,
    NPK_HIDDEN,
    NPK_HIDDEN_2,
    NPK_HIDDEN_3,
    NPK_VOCAB,
    NPK_FFN,
    NPK_HEADS,
    NPK_HEAD_DIM,
    NPK_QUERIES,
    NPK_QUERIES_AND_GATES,
    NPK_KEYS,
    NPK_EXPERTS,
    NPK_EXPERTS_FFN, /* stacked: experts times the width */
    NPK_EXPERTS_HIDDEN,
    NPK_SHARED_FFN,
    NPK_DELTA_CHANNELS,
    NPK_DELTA_VALUES,
    NPK_DELTA_HEADS,
    NPK_DELTA_HEAD_DIM,
    NPK_KERNEL,
    NPK_PER_LAYER,
    NPK_PER_LAYER_ALL
} npk_extent;

/* What a container makes of a tensor; q4nx/slots.c has the details. */
typedef enum {
    NPK_AS_VECTOR,
    NPK_AS_F32_VECTOR,
    NPK_AS_PLAIN,
    NPK_AS_TRANSPOSED,
    NPK_AS_EMBEDDING,
    NPK_AS_DELTA_GATE,
    NPK_AS_MV_AND_MM,
    NPK_AS_PER_LAYER_PROJECTION,
    NPK_AS_ROUTER,
    NPK_AS_MATRIX,
    NPK_AS_HEAD,
    NPK_AS_DELTA_OUT,
    NPK_AS_EXPERTS,
    NPK_AS_FUSED_EXPERTS
} npk_storage;

/* How a GGUF's order differs from the runtimes'. */
typedef enum {
    NPK_SAME_ORDER,
    NPK_ROPE_PAIRS,   /* the two halves of each head are interleaved */
    NPK_GATE_BY_HEAD, /* each head's gates follow its queries */
    NPK_TILED_VALUES  /* value head v belongs to key head v % key_heads */
} npk_reorder;

typedef struct npk_rule {
    const char *name; /* after "model.layers.N." unless it occurs once */
    const char *gguf; /* after "blk.N."; rules that share one are its row ranges, in order */
    npk_scope scope;
    npk_extent rows, cols;
    npk_storage storage;
    bool optional;
    npk_reorder reorder;
    const char *hf; /* in a checkpoint, if it is not `name`; shared as `gguf` is */
} npk_rule;

/* Whether its rows are those of every routed expert, one after the other. */
static inline bool npk_rule_is_routed(const npk_rule *rule)
{
    return rule->storage == NPK_AS_EXPERTS || rule->storage == NPK_AS_FUSED_EXPERTS;
}

/* Whether the tensor is one that tokens are multiplied by, and so is stored in chunks. */
static inline bool npk_rule_is_matrix(const npk_rule *rule)
{
    return rule->storage == NPK_AS_MATRIX || rule->storage == NPK_AS_HEAD ||
           rule->storage == NPK_AS_DELTA_OUT || npk_rule_is_routed(rule);
}

typedef enum {
    NPK_BLOCK_END,
    NPK_BLOCK_MIXER, /* attention, a delta net or a convolution, by the layer's kind; comes first */
    NPK_BLOCK_FEED_FORWARD,
    NPK_BLOCK_EXPERTS,
    NPK_BLOCK_LAYER_INPUT
} npk_block_kind;

/* A layer is a list of blocks, each of which adds to the residual stream. */
typedef struct {
    npk_block_kind kind;
    const char *norm, *post_norm; /* the rules that normalise its input and its output, or NULL */
} npk_block_recipe;

typedef enum { NPK_SILU, NPK_GELU_TANH, NPK_OTHER_ACTIVATION } npk_activation;

/* A config's "model_type". */
typedef struct {
    const char *name;
    const char
        *architecture;    /* if it is a model class of its own, and no alias of the first type */
    const char *gguf;     /* the architectures of its GGUFs, between spaces; or NULL */
    const char *defaults; /* JSON: where transformers' defaults depart from the family's */
} npk_model_type;

#define NPK_MINICPM_TYPE "minicpmv4_7"

struct npk_gguf_keys;
struct npk_model;

enum { NPK_MAX_RULE_SETS = 7, NPK_MAX_RULES = 48 };

typedef struct npk_family {
    const char *name;
    npk_model_type types[4];
    const npk_rule *rules[NPK_MAX_RULE_SETS]; /* of two rules with one name, the first counts */
    const npk_block_recipe *recipe;

    npk_activation activation;
    double local_theta;    /* the usual RoPE base of layers with a window, if they have their own */
    bool scales_embedding; /* by the root of its width; a container stores it so */
    bool unscaled_scores;  /* attention does not divide by the root of the head size */
    bool normalises_values;   /* each head of them, without weights */
    bool norms_after_rope;    /* those of the heads of queries and keys */
    bool clamps_gates;        /* a gate is (up + 1) * x * sigmoid(slope * x), within a limit */
    bool window_needs_switch; /* sliding_window counts only with use_sliding_window */

    /* Where a model type or architecture is shared: the family that a flat config is really of. */
    const struct npk_family *(*variant)(npk_json *config);
    /* Brings an open model's config and tensors into the form that the runtimes compute. */
    void (*settle)(struct npk_model *model);
    const char *own_keys; /* patterns for the config keys that it reads, or knows to be harmless */

    struct {
        const char *basename;     /* how general.basename starts, if the architecture is shared */
        const char *defaults;     /* JSON: config keys for what a file leaves out */
        const char *scaling_type; /* of RoPE, where a file gives a factor alone; NULL for linear */
        const char *splitter;     /* its pre-tokenizer, where a file says only "default" */
        bool strips_after_turns;  /* its special tokens swallow the white space that follows */
        bool has_scales;          /* `configure` takes attention.scale and its like */
        void (*configure)(const struct npk_gguf_keys *keys); /* adds the family's own keys */
        const char *(*layer_type)(const struct npk_gguf_keys *keys, size_t layer);
    } gguf;

    struct {
        const char *model_type; /* of the language model without its towers */
        const char *defaults;   /* JSON: what transformers assumes of a key that is left out */
        bool offsets_norms;     /* a norm's multiplier is 1 + weight */
        bool transposes_experts;
        npk_status (*adapt)(
            npk_json *config,
            npk_error *err); /* so that we and transformers read it alike; or NULL */
    } hf;

    const char *layer_prefix, *embedding_name; /* in a container, if not the usual ones */
} npk_family;

extern const npk_family *const npk_families[];      /* ends with NULL */
extern const npk_family *const npk_plainest_family; /* for a source that does not name its own */

/* Each returns NULL if there is none. */
const npk_family *npk_family_by_name(const char *name);
const npk_family *npk_family_by_model_type(const char *model_type);
const npk_family *npk_family_by_gguf(const char *architecture, const char *basename);
const npk_model_type *npk_family_gguf_type(const npk_family *family, const char *architecture);
const npk_model_type *npk_family_type(const npk_family *family, const char *model_type);

/* `family`, or the variant of it that `config` describes. */
const npk_family *npk_family_variant(const npk_family *family, npk_json *config);

/* Whether the two have the same files, and differ at most in what a runtime makes of them. */
bool npk_families_are_alike(const npk_family *a, const npk_family *b);

/* "llama, nanbeige, ..." and so on. */
typedef struct {
    char text[256];
} npk_family_names;

npk_family_names npk_family_list(void);
bool npk_family_has_draft(const npk_family *family);

/* The rules that count, ending with NULL. */
typedef struct {
    const npk_rule *at[NPK_MAX_RULES];
} npk_rules;

npk_rules npk_family_rules(const npk_family *family);
const npk_rule *npk_family_rule(const npk_family *family, const char *name); /* or NULL */

/* `layer` is -1 outside the layers, and dims->layers for the draft block. */
bool npk_rule_applies(const npk_rule *rule, const npk_dims *dims, int layer);
bool npk_rule_is_shared(const npk_rule *rule, const npk_dims *dims,
                        int layer); /* an earlier layer's serves */
bool npk_rule_is_required(const npk_rule *rule, const npk_dims *dims, int layer);
uint64_t npk_extent_length(npk_extent extent, const npk_dims *dims, int layer); /* 0: any */

/* One side of a GGUF's tensor, seen in the runtimes' order. */
npk_order npk_gguf_order(npk_reorder reorder, npk_extent extent, const npk_dims *dims);

typedef struct {
    char text[128];
} npk_name;

npk_name npk_rule_name(const npk_rule *rule, const npk_dims *dims, int layer);

/* Whether the tensor belongs to the multi-token-prediction block. */
bool npk_name_is_draft(const char *name);

#endif
