/* Describing, importing, streaming, verifying, exporting and installing models.
 *
 * Each call does what the program's command of that name does. If `report` is not NULL, it gets
 * the text that the command prints under --json, to be released with npk_report_free; after a
 * failure other than NPK_ERR_CHECK it gets NULL. Calls share no state, and may run side by side.
 *
 * A model that is read may be named as on the command line: "hf://ORG/NAME", "ollama://NAME" or an
 * installed tag. Only a name on the hub causes a request. */
#ifndef NPUPACK_PACK_H
#define NPUPACK_PACK_H

#include "npupack/core.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The command `info`: what a GGUF, safetensors model, Ryzen AI pack, container or model directory
 * holds, from its headers. */
NPK_API npk_status npk_describe(const char *path, const npk_options *options, char **report,
                                npk_error *err);

/* Writes the model directory `dir`, whole or not at all. With options->layout it gets images too.
 * `dir` may be NULL under options->dry_run or options->install. */
NPK_API npk_status npk_import(const char *source, const char *dir, const npk_options *options,
                              char **report, npk_error *err);

/* Adds the images of options->layout to a ternary directory: from its t2 chunks, or from the
 * images in the folder `from` if that is not NULL. */
NPK_API npk_status npk_stream(const char *dir, const char *from, const npk_options *options,
                              char **report, npk_error *err);

/* Checks a directory or bare container, and with `against` its every weight. NPK_ERR_CHECK means
 * that the report lists problems. */
NPK_API npk_status npk_verify(const char *path, const char *against, const npk_options *options,
                              char **report, npk_error *err);

/* How two models in any formats differ. NPK_ERR_CHECK means that they do. */
NPK_API npk_status npk_diff(const char *first, const char *second, const npk_options *options,
                            char **report, npk_error *err);

/* The command `list`: what npk_install has installed, and with `bases` what kernels exist for. */
NPK_API npk_status npk_list_installed(bool bases, const npk_options *options, char **report,
                                      npk_error *err);

/* Zero it, and set `size`. */
typedef struct {
    size_t size;
    const char *path;  /* a model directory or container */
    const char *dir;   /* the folder to write */
    const char *dtype; /* "bf16", which NULL means too, or "f32" */
} npk_export_request;

/* Decodes a model into a Hugging Face folder, whole or not at all. */
NPK_API npk_status npk_export(const npk_export_request *request, const npk_options *options,
                              char **report, npk_error *err);

/* Zero it, and set `size`. */
typedef struct {
    size_t size;
    const char *dir;     /* the model directory */
    const char *tag;     /* NAME:SIZE, or NAME to take the base's size */
    const char *base;    /* the tag of the model that it was tuned from; NULL to look for it */
    const char *flm_dir; /* the folder of the runtime's own model_list.json; NULL to look for it */
    const char *runtime; /* "flm" or "oflm"; NULL for the one that `dir` was made for */
} npk_install_request;

/* Registers a directory with a runtime. options->force replaces a tag that was installed this way,
 * and no other. */
NPK_API npk_status npk_install(const npk_install_request *request, const npk_options *options,
                               char **report, npk_error *err);

/* Undoes that. `dir` and `base` are not used. */
NPK_API npk_status npk_uninstall(const npk_install_request *request, const npk_options *options,
                                 char **report, npk_error *err);

#ifdef __cplusplus
}
#endif

#endif
