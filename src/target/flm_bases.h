/* The models that FastFlowLM has kernels for. Each kernel is compiled for one geometry, so a
 * converted model runs only as a stand-in for one of these. */
#ifndef NPK_TARGET_FLM_BASES_H
#define NPK_TARGET_FLM_BASES_H

#include "model/model.h"

enum { NPK_FLM_FIELDS = 10, NPK_FLM_ADDRESSES = 5 };

typedef struct {
    const char *tag;      /* "qwen3:0.6b" */
    const char *family;   /* ours */
    const char *encoding; /* of its newest release; NULL if we do not write its chunks */
    const char *version;  /* the flm_min_version of that release */
    uint32_t geometry[NPK_FLM_FIELDS];
    uint32_t addresses[NPK_FLM_ADDRESSES]; /* the config's addr_* keys; 0 where unknown */
} npk_flm_base;

typedef struct {
    const char *field; /* as a config spells it */
    uint32_t found, expected;
} npk_flm_difference;

typedef struct {
    const npk_flm_base *base; /* the family's nearest; NULL if FastFlowLM lacks the family */
    bool matches;
    size_t difference_count;
    npk_flm_difference differences[NPK_FLM_FIELDS];
} npk_flm_match;

npk_flm_match npk_flm_find_base(const char *family, const npk_dims *dims);

/* Of the families that a source cannot tell from `family`, the one with a base of this shape; or
 * else `family`. */
const npk_family *npk_flm_family_by_shape(const npk_family *family, const npk_dims *dims);

/* {"matches", "tag", "encoding", "differences": [{"field", "found", "expected"}], "summary"}.
 * The summary is a sentence to print; the tag is null if there is no base. */
npk_json *npk_flm_match_json(const npk_flm_match *match);

/* A list of {"tag", "family", "encoding", "flm_min_version", "geometry"}. */
npk_json *npk_flm_bases_json(void);

/* Sets flm_version, and on a match the addr_* keys that are known and not set already. */
void npk_flm_put_keys(npk_json *config, const npk_flm_match *match, const char *encoding);

/* The RoPE that FastFlowLM would give a model of this shape. False if we do not know of one. */
bool npk_flm_built_in_rope(const npk_model *model, npk_rope *rope, double *local_theta);

/* Warns if the RoPE that is built into the base's engine is not the model's. */
void npk_flm_notice_rope(npk_job *job, const npk_model *model, const npk_flm_base *base);

#endif
