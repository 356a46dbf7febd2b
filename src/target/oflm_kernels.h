/* Whether OpenFlowLM has kernels for a model, or can build them. */
#ifndef NPK_TARGET_OFLM_KERNELS_H
#define NPK_TARGET_OFLM_KERNELS_H

#include "target/flm_home.h"
#include "target/oflm_spec.h"

/* The folder of a set, in a model's folder or in one of xclbins. */
#define NPK_OFLM_SET "open_kernels"

typedef struct {
    npk_sizes sizes;
    npk_error refusal;   /* why no kernels can compute it, if its status says so */
    npk_error unchecked; /* likewise, what nobody has built yet */
    npk_oflm_hash hash;  /* "" if it cannot be known */
    const char *stock;   /* the model whose set it can use, of those that come with OpenFlowLM */
    npk_path set;        /* an installed set that it can use, or "" */
} npk_oflm_kernels;

/* `home` may be NULL. Fails only if the system does. */
npk_status npk_oflm_find_kernels(npk_job *job, const npk_model *model, const npk_flm_home *home,
                                 npk_oflm_kernels *kernels, npk_error *err);

/* {"spec_hash", "buildable", "kernels", "command", "summary"}, for the model in the folder `dir`.
 */
npk_json *npk_oflm_kernels_json(const npk_oflm_kernels *kernels, const npk_model *model,
                                const char *dir);

#endif
