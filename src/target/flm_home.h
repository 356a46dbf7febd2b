/* Where FastFlowLM keeps its model list, models and kernels; and OpenFlowLM, under its own name.
 *
 * What came with FastFlowLM is only ever read. It takes one list and one folder of kernels, so a
 * user's own must hold the stock entries too. FastFlowLM needs them named in the environment. */
#ifndef NPK_TARGET_FLM_HOME_H
#define NPK_TARGET_FLM_HOME_H

#include "base/collections.h"
#include "base/path.h"
#include "target/target.h"

typedef struct {
    const npk_target *runtime;          /* one with `places` */
    npk_path root;                      /* $FLM_MODEL_PATH, or ~/.config/flm (Windows: ~/.flm) */
    npk_path stock_list, stock_kernels; /* "" where there is none */
    npk_path list, kernels;             /* the user's, which need not exist yet */
    bool list_is_named,
        kernels_are_named; /* by $FLM_CONFIG_PATH and $FLM_XCLBIN_PATH, or need not be */
} npk_flm_home;

/* The key that marks an entry of the list as ours. */
#define NPK_FLM_OURS "npu_pack"

typedef struct {
    const npk_target *runtime;
    const char *tag, *dir;
    bool is_ours;
    const char *base; /* the tag that we installed it as a stand-in for, or NULL */
} npk_flm_installed;

/* Appends each model of the runtimes' lists whose folder is there. */
npk_status npk_flm_list_installed(const char *share, npk_arena *arena, npk_list *installed,
                                  npk_error *err);

npk_status npk_flm_root(const npk_target *runtime, npk_path *root, npk_error *err);

/* `share` is the folder with the stock model_list.json, or NULL to look in the usual places. */
npk_status npk_flm_home_find(npk_flm_home *home, const npk_target *runtime, const char *share,
                             npk_error *err);

/* The resolved folder of the kernels of the model `name`. */
npk_status npk_flm_find_kernels(const npk_flm_home *home, const char *name, npk_path *kernels,
                                npk_error *err);

/* Links `target` into the user's kernels as `name`, and every stock folder that they lack. */
npk_status npk_flm_link_kernels(const npk_flm_home *home, const char *name, const char *target,
                                npk_error *err);
npk_status npk_flm_unlink_kernels(const npk_flm_home *home, const char *name, npk_error *err);

#endif
