/* How Hugging Face keeps each family: the one table behind both reading and export. */
#ifndef NPK_MODEL_HF_NAMES_H
#define NPK_MODEL_HF_NAMES_H

#include "model/family.h"
#include "model/tensor.h"

typedef struct {
    const char *ours, *theirs; /* neither with the layer's prefix */
} npk_hf_rename;

typedef struct {
    const char *family;
    const char *model_type; /* of the language model alone */
    const char *defaults;   /* JSON: what transformers assumes of a key that a config leaves out */
    const npk_hf_rename *renames;
    bool offsets_norms; /* a norm's multiplier is 1 + weight */
} npk_hf_family;

/* NULL for a family that we have only from GGUF. */
const npk_hf_family *npk_hf_family_of(const npk_family *family);
void npk_hf_family_list(npk_text *text); /* "llama, qwen2, ..." */

/* Where one of our tensors is in a checkpoint, and how its values differ there. */
typedef struct {
    npk_name name;      /* "" if it is computed from the config instead */
    uint32_t first_row; /* of ours, in theirs: Phi keeps several in one */
    uint32_t all_rows;  /* of theirs */
    npk_order row_order;
    float addend;    /* ours = theirs + addend */
    bool negate_exp; /* ours = -exp(theirs) */
} npk_hf_place;

npk_hf_place npk_hf_locate(const npk_family *family, const npk_rule *rule, const npk_dims *dims,
                           int layer);

#endif
