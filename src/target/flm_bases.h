/* The models that FastFlowLM has kernels for. Each kernel is compiled for one geometry, so a
 * converted model runs only as a stand-in for one of these, though it need not be quite as large.
 */
#ifndef NPK_TARGET_FLM_BASES_H
#define NPK_TARGET_FLM_BASES_H

#include "model/model.h"

typedef enum {
    NPK_FLM_HIDDEN,
    NPK_FLM_FFN,
    NPK_FLM_LAYERS,
    NPK_FLM_HEADS,
    NPK_FLM_KV_HEADS,
    NPK_FLM_HEAD_DIM,
    NPK_FLM_VOCAB,
    NPK_FLM_EXPERTS,
    NPK_FLM_VALUE_HEADS,
    NPK_FLM_LAYER_INPUT,
    NPK_FLM_FIELDS
} npk_flm_field;

enum { NPK_FLM_ADDRESSES = 5 };

extern const char *const npk_flm_field_names[NPK_FLM_FIELDS]; /* as a config spells them */

typedef struct {
    const char *tag;      /* "qwen3:0.6b" */
    const char *family;   /* ours */
    const char *encoding; /* of its newest release */
    const char *version;  /* the flm_min_version of that release */
    uint32_t geometry[NPK_FLM_FIELDS];
    uint32_t addresses[NPK_FLM_ADDRESSES]; /* the config's addr_* keys; 0 where unknown */
    uint64_t attending;                    /* LFM2: a bit for each layer that is no convolution */
    const char *model_type; /* a pattern, where that alone tells it from another base */
} npk_flm_base;

/* How a model stands to a base. */
typedef struct {
    const npk_flm_base *base; /* NULL if FastFlowLM lacks the family */
    bool matches;             /* its kernels can run the model, */
    npk_sizes sizes;          /* if that is stored in these sizes */
    uint32_t found[NPK_FLM_FIELDS];
    unsigned differing; /* a bit for each field that is in the way */
    int odd_layer;      /* the first that is not of the kind that the engine expects, or -1 */
} npk_flm_match;

/* flm_fit.c */

/* The vocabularies that a base's kernels take as they are. */
typedef struct {
    uint32_t least, most;
} npk_flm_window;

npk_flm_window npk_flm_window_of(const npk_flm_base *base);
bool npk_flm_depth_is_free(const npk_flm_base *base);

/* For a model that is installed, and that our table need not know. */
npk_flm_base npk_flm_base_of(const char *tag, const char *family, const npk_dims *dims);

npk_flm_match npk_flm_fit(const npk_flm_base *base, const npk_dims *dims);

/* The same for the kernels that run the directory `like`. *base holds what the match points to. */
npk_flm_match npk_flm_fit_like(const npk_model *like, const npk_dims *dims, npk_flm_base *base);

/* A sentence on what fits and what is done to make it fit, or on what is in the way. */
void npk_flm_match_text(npk_text *text, const npk_flm_match *match);

/* {"matches", "tag", "encoding", "differences", "adjustments", "summary"}. The two lists hold
 * {"field", "found", "expected"}, and an adjustment has "stored" too. */
npk_json *npk_flm_match_json(const npk_flm_match *match);

/* flm_bases.c */

/* The nearest base that can run the model, or else the nearest of its family. */
npk_flm_match npk_flm_find_base(const npk_model *model);

/* Of the families that a source cannot tell from the model's, the one with a base that fits; or
 * else its own. */
const npk_family *npk_flm_family_by_shape(const npk_model *model);

/* A list of {"tag", "family", "encoding", "flm_min_version", "geometry", "vocab_window",
 * "free_depth", "rope"}. */
npk_json *npk_flm_bases_json(void);

/* Sets flm_version, and on a match the addr_* keys that are known and not set already. */
void npk_flm_put_keys(npk_json *config, const npk_flm_match *match, const char *encoding);

/* The RoPE that FastFlowLM would give a model of this shape. False if we do not know of one. */
bool npk_flm_built_in_rope(const npk_model *model, npk_rope *rope, double *local_theta);

/* Warns if the RoPE that is built into the base's engine is not the model's. */
void npk_flm_notice_rope(npk_job *job, const npk_model *model, const npk_flm_base *base);

#endif
