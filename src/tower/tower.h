/* A vision tower: from an mmproj or a checkpoint to the file that FastFlowLM reads.
 *
 * That file is framed as a container is, and holds bf16 in the order of the names. A tiled matrix
 * W[N][K] is padded with zeros to multiples of the tile width C both ways, and stored as
 *
 *     tiles[n / 64][k / C][(n % 64) * C + k % C] = W[n][k]
 *
 * C belongs to the model's kernels, and does not follow from any shape. */
#ifndef NPK_TOWER_TOWER_H
#define NPK_TOWER_TOWER_H

#include "base/job.h"
#include "base/json.h"
#include "base/os.h"
#include "tower/family.h"

#define NPK_TOWER_KEY "vision_model_weight" /* of a config: the name of the file */

typedef struct {
    const char *path;   /* as given */
    const char *format; /* "gguf" or "safetensors" */
    const npk_tower_family *family;
    npk_tower_dims dims;
    const npk_published_tower *published; /* the one of this geometry, or NULL */

    /* Zero until C is known. */
    uint32_t tile;
    uint64_t bytes;    /* of the file */
    bool as_published; /* the layout accounts for the published length, to the byte */

    npk_arena arena;  /* holds the source's open files too */
    npk_list tensors; /* of npk_tower_tensor, in the file's order */
    npk_text header;
    const struct npk_gguf *gguf; /* one of these two */
    const struct npk_safetensors *checkpoint;
} npk_tower;

/* Reads headers only. `source` is whatever stands for a model; if it has no vision tower, *tower is
 * NULL and the status NPK_OK. A tower that we cannot convert is refused as input. `tile` is C, or 0
 * for that of the published model, if there is one. */
npk_status npk_tower_open(npk_job *job, const char *source, uint32_t tile, npk_tower **tower,
                          npk_error *err);
void npk_tower_free(npk_tower *tower); /* NULL is allowed */

npk_status npk_tower_refuse_lacking(const char *source, npk_error *err);

/* Sets C, and with it the shapes, offsets and header. For a tower that has no C yet. */
npk_status npk_tower_plan(npk_tower *tower, uint64_t tile, npk_error *err);

/* Fails as wrong usage if C is not known, and says where to find it. */
npk_status npk_tower_require_tile(const npk_tower *tower, npk_error *err);

npk_json *npk_tower_json(const npk_tower *tower); /* its source, geometry and file */

/* Whether a source's tensor of this name is a vision tower's. */
bool npk_tower_has_name(const char *name);

/* Writes the whole file, and leaves it unflushed. *error is the relative RMS error of rounding the
 * source's values to bf16. */
npk_status npk_tower_write(npk_job *job, const npk_tower *tower, npk_file *file, double *error,
                           npk_error *err);

/* The same into a new, flushed file of `dir`, under the name that FastFlowLM expects. */
npk_status npk_tower_write_in(npk_job *job, const npk_tower *tower, const char *dir, double *error,
                              npk_error *err);

/* Reads the file at `path` back, and adds a note to `problems` for each tensor that is not the
 * source's, rounded to bf16, in the file's order. If C is not known, it becomes the file's. */
npk_status npk_tower_check(npk_job *job, npk_tower *tower, const char *path, npk_notes *problems,
                           npk_error *err);

#endif
