/* What every call shares: status, error, options and reports. */
#ifndef NPUPACK_CORE_H
#define NPUPACK_CORE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#if defined(_WIN32) && defined(NPK_BUILDING)
#define NPK_API __declspec(dllexport)
#elif defined(__GNUC__) && !defined(_WIN32)
#define NPK_API __attribute__((visibility("default")))
#else
#define NPK_API
#endif

/* The numbers are fixed; 0 to 4 are the program's exit statuses. */
typedef enum {
    NPK_OK = 0,
    NPK_ERR_CHECK = 1,    /* a check ran and failed */
    NPK_ERR_USAGE = 2,    /* a wrong argument, or an existing output without `force` */
    NPK_ERR_INPUT = 3,    /* damaged, incomplete, unsupported or not representable */
    NPK_ERR_SYSTEM = 4,   /* no such path; no space, permission or memory */
    NPK_ERR_CANCELLED = 5 /* the progress callback returned false */
} npk_status;

/* Filled only when a call fails. Every call accepts NULL for it. */
typedef struct {
    npk_status status;
    char message[4096]; /* UTF-8; several refusals stand on a line each */
} npk_error;

/* Called on the caller's thread; `done` and `total` count bytes. Return false to cancel. */
typedef bool (*npk_progress_fn)(void *user, const char *stage, uint64_t done, uint64_t total);

/* Gets each of a call's notices on the caller's thread as the call ends, even if it fails. A
 * calibration delivers those that it has before it starts. */
typedef void (*npk_notice_fn)(void *user, const char *message);

/* Start from NPK_OPTIONS_INIT or npk_options_init, or pass NULL for all defaults.
 *
 * This and every other struct that starts with `size` may grow at its end in a later release. A
 * field that the caller's struct lacks counts as zero, and one that the library lacks must be zero,
 * or the call is wrong usage. What they point to is borrowed for the length of the call. */
typedef struct {
    size_t size; /* sizeof(npk_options) as the caller was compiled */
    npk_progress_fn progress;
    void *progress_user;
    int threads; /* 0: every core. Results never depend on it. */

    bool force;            /* replace an existing output */
    bool dry_run;          /* report the plan and write nothing */
    bool pad;              /* pad ternary matrices that are not whole tiles */
    bool clamp;            /* turn +2 codes into +1, and count them */
    bool round_scale;      /* round an I2_S scale that fp16 cannot hold, and report the error */
    bool allow_incomplete; /* write what can be written, and record the gaps */
    bool list_tensors;     /* npk_describe: list every tensor */
    int q2_0_group;        /* 64 or 128, for a GGUF whose type 42 fits both */

    const char *target;      /* "flm", "oflm" or "1bit" */
    const char *encoding;    /* one of the family's encodings; the default is the newest */
    const char *layout;      /* image layout: "t2s2", "t2s1" or "pb16i" */
    const char *like;        /* an installed model to take kernel keys and encoding from */
    const char *rules;       /* a file of extra rows for marked Ryzen AI packs */
    const char *quantiser;   /* for new codes: "quick" (the default), "search" or "minmax" */
    const char *from_layout; /* npk_stream: the layout of `from`, if nothing records it */

    npk_notice_fn notice;
    void *notice_user;

    const char *weight_layout; /* npk_import: "b8", for the 1bit engine's kernels of that name */

    const char *imatrix;          /* npk_import: one of llama.cpp's importance files */
    const char *calibration_text; /* a file of text or JSON Lines; NULL has the model write it */
    uint64_t memory;              /* bytes that calibrating may take; 0 for 6 GB */
    uint32_t calibration_tokens;  /* the most to use; 0 for 32,768 */
    bool calibrate;               /* npk_import: choose codes by the full recipe */

    /* LoRA adapters, merged in this order into the source, or the model that is run. */
    const char *const *adapters;
    size_t adapter_count;

    const char *install, *install_base; /* npk_import: a tag and base, as in npk_install_request */
    const char *flm_dir;                /* as there, for that and wherever tags are looked up */

    const char *tower; /* npk_import, npk_verify: an mmproj or folder with the vision tower */
} npk_options;

/* clang-format off */
#define NPK_OPTIONS_INIT {sizeof(npk_options), NULL, NULL, 0, false, false, false, false, false, \
                          false, false, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, \
                          NULL, NULL, 0, 0, false, NULL, 0, NULL, NULL, NULL, NULL}
/* clang-format on */

/* NPK_OPTIONS_INIT for callers without macros. `size` is that of their npk_options. */
NPK_API void npk_options_init(npk_options *options, size_t size);

/* "major.minor.patch"; static. */
NPK_API const char *npk_version(void);

/* Releases a report. NULL is allowed. */
NPK_API void npk_report_free(char *report);

#ifdef __cplusplus
}
#endif

#endif
