/* The file in which an image folder records its layout and its checksums. */
#ifndef NPK_FORMAT_IMAGE_INDEX_H
#define NPK_FORMAT_IMAGE_INDEX_H

#include "base/collections.h"
#include "base/path.h"
#include "codec/image.h"

#define NPK_IMAGE_INDEX_FILE "npu-pack-images.json"

typedef struct {
    const char *stem;
    uint32_t rows, cols;
    bool mode_1;
    uint64_t checksum, ref_checksum;
} npk_image_entry;

typedef struct {
    const npk_layout *layout;
    npk_list entries; /* of npk_image_entry */
    npk_index by_stem;
} npk_image_index;

/* Borrows `entry`. */
npk_status npk_image_index_add(npk_image_index *index, npk_arena *arena, npk_image_entry *entry,
                               npk_error *err);

/* index->layout is NULL if the folder has no such file, or if this fails. */
npk_status npk_image_index_load(npk_image_index *index, npk_arena *arena, const char *folder,
                                npk_error *err);
npk_status npk_image_index_save(const npk_image_index *index, const char *folder, npk_error *err);

/* Appends the stems of the files in `folder` that have the layout's extension, sorted. */
npk_status npk_image_stems(const char *folder, const npk_layout *layout, npk_arena *arena,
                           npk_list *stems, npk_error *err);

npk_status npk_image_path(npk_path *path, const char *folder, const char *stem,
                          const npk_layout *layout, npk_error *err);

#endif
