/* Finds the installed model whose kernels can run a directory. */
#ifndef NPK_COMMAND_INSTALL_BASE_H
#define NPK_COMMAND_INSTALL_BASE_H

#include "command/install/flm_list.h"
#include "format/manifest.h"
#include "format/safetensors.h"
#include "target/oflm_kernels.h"
#include "text/files.h"

/* A model directory, ours or FastFlowLM's. */
typedef struct {
    const char *path;
    npk_json *config;
    npk_safetensors *container;
    npk_manifest *manifest; /* or NULL */

    /* Of the one that is being installed. */
    const npk_model *opened;      /* NULL for a kind of model that we do not know */
    const npk_language *language; /* with the settings that FastFlowLM wants */
} npk_flm_model;

typedef struct {
    const npk_flm_entry *entry;
    npk_flm_model model;
    npk_path kernels;

    /* A model that is made for OpenFlowLM's own kernels may lack any of the three above. */
    const npk_oflm_kernels *open; /* or NULL */
} npk_install_base;

/* Opens and verifies `dir`, and refuses what FastFlowLM cannot load whatever the base. */
npk_status npk_install_open_model(npk_job *job, npk_arena *arena, const char *dir,
                                  npk_flm_model *model, npk_error *err);

/* Takes the entry `tag`, or with NULL looks for one. It must be downloaded, and have the tensors
 * of `model` in shapes and chunk widths that its kernels take alike. Everything lives in the list's
 * arena. */
npk_status npk_install_find_base(npk_flm_list *list, const npk_flm_model *model, const char *tag,
                                 npk_install_base *base, npk_error *err);

/* The same for a model that needs no base: it takes from one whatever is there and is safe. */
npk_status npk_install_find_open_base(npk_job *job, npk_flm_list *list, const npk_flm_model *model,
                                      const char *tag, npk_install_base *base, npk_error *err);

#endif
