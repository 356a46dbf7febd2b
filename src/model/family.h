/* Model families as tables: which tensors each has, their shapes, and how they are stored. */
#ifndef NPK_MODEL_FAMILY_H
#define NPK_MODEL_FAMILY_H

#include "model/dims.h"

/* Where a tensor occurs. */
typedef enum {
    NPK_ONCE,
    NPK_IN_EVERY_LAYER,
    NPK_IN_ATTENTION,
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

/* What a container makes of a tensor; model/slots.c has the details. */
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
    NPK_AS_MATRIX, /* from here on, chunks */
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
} npk_rule;

enum { NPK_MAX_RULE_SETS = 7, NPK_MAX_RULES = 48 };

typedef struct npk_family {
    const char *name;
    const char *gguf_architecture;
    const char *model_types[4];               /* the first is the one that we write */
    const char *architecture;                 /* for the config's "architectures" */
    const npk_rule *rules[NPK_MAX_RULE_SETS]; /* of two rules with one name, the first counts */
    const char *flm_encodings[5], *engine_encodings[5]; /* rows of encoding.c, newest first */
    const char *layer_prefix;                           /* in a container, if not "model.layers." */
    const char *embedding_name;                         /* in a container, if not the usual one */
    bool pads_ffn;         /* FastFlowLM wants the width a multiple of 512 */
    bool scales_embedding; /* it is stored times the root of its width */
} npk_family;

extern const npk_family npk_families[]; /* ends with a NULL name */

/* Each returns NULL if there is none. */
const npk_family *npk_family_by_name(const char *name);
const npk_family *npk_family_by_model_type(const char *model_type);
const npk_family *npk_family_by_architecture(const char *gguf_architecture);

void npk_family_list(npk_text *text); /* "llama, nanbeige, ..." */

/* The rules that count, ending with NULL. */
typedef struct {
    const npk_rule *at[NPK_MAX_RULES];
} npk_rules;

npk_rules npk_family_rules(const npk_family *family);

/* `layer` is -1 outside the layers, and dims->layers for the draft block. */
bool npk_rule_applies(const npk_rule *rule, const npk_dims *dims, int layer);
bool npk_rule_is_required(const npk_rule *rule, const npk_dims *dims, int layer);
uint64_t npk_extent_length(npk_extent extent, const npk_dims *dims, int layer); /* 0: any */

typedef struct {
    char text[128];
} npk_name;

npk_name npk_rule_name(const npk_rule *rule, const npk_dims *dims, int layer);

/* Whether the tensor belongs to the multi-token-prediction block. */
bool npk_name_is_draft(const char *name);

#endif
