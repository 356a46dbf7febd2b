/* Where a Hugging Face checkpoint keeps a rule's tensor, for both reading and export. */
#ifndef NPK_MODEL_HF_NAMES_H
#define NPK_MODEL_HF_NAMES_H

#include "model/family.h"
#include "model/tensor.h"

/* Where one of our tensors is in a checkpoint, and how its values differ there. */
typedef struct {
    npk_name name;      /* "" if it is computed from the config instead */
    uint32_t first_row; /* of ours, in theirs: Phi keeps several in one */
    uint32_t all_rows;  /* of theirs */
    npk_order row_order;
    uint32_t experts; /* that theirs stacks, or 0 */
    bool transposed;  /* then each expert's part is stored columns first */
    float addend;     /* ours = theirs + addend */
    bool negate_exp;  /* ours = -exp(theirs) */
} npk_hf_place;

npk_hf_place npk_hf_locate(const npk_family *family, const npk_rule *rule, const npk_dims *dims,
                           int layer);

/* Makes a view of the checkpoint's whole tensor one of the rule's `rows`. */
void npk_hf_place_view(const npk_hf_place *place, uint32_t rows, npk_tensor *view);

/* Multimodal checkpoints nest the language model, torch.compile and PEFT wrap it, and a model saved
 * without its head has no prefix at all. This is the name without any. */
const char *npk_hf_bare_name(const char *name);
bool npk_hf_is_tower(const char *bare_name);

#endif
