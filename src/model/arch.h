/* A model's arithmetic: all that its config says about the computation, beyond the sizes.
 *
 * Two configs that mean the same give the same numbers here: defaults are filled in, and what has
 * no effect is 0. */
#ifndef NPK_MODEL_ARCH_H
#define NPK_MODEL_ARCH_H

#include "model/family.h"
#include "model/rope.h"

typedef struct {
    npk_activation activation;
    const char *activation_name; /* as the config spells it */
    double epsilon;              /* of the norms */
    double context;              /* in tokens; 0 if it is not stated */

    double window;        /* in tokens */
    double window_period; /* every nth layer has no window */
    double first_window_layer;
    bool lists_layers; /* npk_dims says which layers have one, so those two do not */

    npk_rope rope;
    double local_theta; /* for layers with a window, whose RoPE is then not scaled */

    double query_scalar;           /* scores are divided by its root */
    double score_cap, logit_cap;   /* x becomes cap * tanh(x / cap) */
    double gate_limit, gate_slope; /* of a family that clamps its gates */
    double active_experts, normalises_routing;

    uint32_t unstated;        /* a bit for each key that took its default */
    const char *contradicted; /* a key that the config has twice, with two values; or NULL */
} npk_arch;

/* Borrows from `config`. What makes no sense is added to `refusals`, which may be NULL. */
npk_arch npk_arch_read(const npk_json *config, const npk_family *family, const npk_dims *dims,
                       npk_notes *refusals);

/* Whether a layer is of the kind that has a window, even one as long as the context. */
bool npk_layer_slides(const npk_arch *arch, const npk_dims *dims, uint32_t layer);

/* The tokens that a layer's attention sees, or 0 for all. */
double npk_layer_window(const npk_arch *arch, const npk_dims *dims, uint32_t layer);

/* The number, from 1, of the first layer that the list of layer types gives no window. */
uint32_t npk_listed_period(const npk_dims *dims);

/* Adds a note for each way in which a directory's config departs from its source's. */
void npk_arch_compare(const npk_arch *stated, const npk_dims *stated_dims, const npk_arch *source,
                      const npk_dims *source_dims, npk_notes *differences);

/* Whether npk_arch_read knows a key of a config, and one of its rope_scaling. */
bool npk_arch_has_key(const char *key);
bool npk_rope_has_key(const char *key);

const char *npk_activation_name(npk_activation activation); /* of one that a family has */

#endif
