/* npu-pack.json: what a container cannot say about itself. docs/formats.md lists the keys. */
#ifndef NPK_FORMAT_MANIFEST_H
#define NPK_FORMAT_MANIFEST_H

#include "base/collections.h"
#include "base/json.h"

#define NPK_MANIFEST_FILE "npu-pack.json"

enum { NPK_MANIFEST_VERSION = 2 };

typedef enum {
    NPK_ROUTE_EXACT,  /* no value changes */
    NPK_ROUTE_REPACK, /* codes are kept; floats and parameters are rounded to bf16 */
    NPK_ROUTE_REQUANT /* new codes are chosen */
} npk_route;

const char *npk_route_name(npk_route route);

/* How the codes of a requantised tensor were chosen, from the plainest way to the best. */
typedef enum {
    NPK_CHOSEN_BY_MINMAX,
    NPK_CHOSEN_BY_SEARCH,
    NPK_CHOSEN_BY_IMATRIX,
    NPK_CHOSEN_QUICKLY,
    NPK_CHOSEN_BY_CALIBRATION
} npk_choice;

const char *npk_choice_name(npk_choice choice);

typedef struct {
    const char *name, *kind;
    uint64_t rows, cols; /* unpadded */
    const char *source, *source_type;
    npk_route route;
    npk_choice choice;
    const char *balanced_by; /* see npk_tensor; or NULL */
    double error;            /* relative RMS, against the source */
    uint64_t checksum, piece_bytes;
    uint64_t source_digest; /* see npk_reader_digest; 0 if there is none */
} npk_manifest_tensor;

typedef struct {
    int version; /* filled by parsing */
    const char *source_name, *source_format;
    const char *source_repository, *source_revision; /* on the hub, or NULL; only written */
    const npk_json *options, *calibration;           /* only written */
    const char *family, *target, *encoding;
    uint32_t ffn, vocab; /* before padding; `vocab` is 0 unless that was filled up */
    uint32_t fold_block; /* 0 if the model is not folded */
    uint64_t fold_checksum, header_checksum; /* of the sign table, and of the container's header */
    uint64_t clamped;                        /* +2 codes written as +1 */
    npk_list files;                          /* the names that import wrote */
    const npk_json *file_checksums;          /* by path; NULL in version 1 */
    npk_list adapters;                       /* the names of those that were merged in */
    npk_list incomplete;                     /* a sentence for each gap */
    npk_list tensors;                        /* of npk_manifest_tensor */
    npk_index by_name;                       /* filled by parsing */
} npk_manifest;

/* Everything lives in `arena`. */
npk_status npk_manifest_parse(npk_arena *arena, const char *text, size_t size, const char *origin,
                              npk_manifest **out, npk_error *err);

/* *manifest is NULL if `dir` has none. */
npk_status npk_manifest_load(npk_arena *arena, const char *dir, npk_manifest **manifest,
                             npk_error *err);

npk_status npk_manifest_save(const npk_manifest *manifest, const char *dir, npk_error *err);

#endif
