/* What the 1bit engine calls each layout of images, and the kernels that read it. */
#ifndef NPK_TARGET_ONEBIT_IMAGES_H
#define NPK_TARGET_ONEBIT_IMAGES_H

#include "codec/image.h"

typedef struct {
    const char *config_name;    /* the value of q4nx_weight_layout */
    const char *dir_key;        /* the config key that holds the images' folder */
    const char *dir_variable;   /* the environment variable that overrides it */
    const char *sealed_keys[3]; /* config keys that name all-in-one kernel files */
    const char *kernel_tag;     /* kernels.tag in plan.json */
    const char *kernel_suffix;  /* how a kernel file's name ends */
} npk_engine_names;

const npk_engine_names *npk_engine(const npk_layout *layout);

#endif
