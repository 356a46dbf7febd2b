/* The images that one run of `stream` writes: listing them, and writing them. */
#ifndef NPK_COMMAND_STREAM_IMAGES_H
#define NPK_COMMAND_STREAM_IMAGES_H

#include "command/stream/stream.h"
#include "format/image_index.h"

typedef struct {
    npk_image_entry entry;         /* writing fills in the mode and the checksums */
    const npk_image_spec *spec;    /* its rows in the container; NULL if it has none there */
    const npk_image_entry *before; /* what the source folder's index has for it, or NULL */
    bool differs;                  /* a restreamed image is not what the container holds */
} npk_stream_item;

typedef struct {
    npk_job *job;
    npk_arena *arena;
    const npk_layout *layout;
    const char *from; /* the folder to restream, or NULL for the container */
    const npk_layout *from_layout;
    npk_list items; /* of npk_stream_item */
} npk_stream_set;

/* Both fill `items`. `specs` are those of npk_image_plan, if the container has t2 chunks. */
npk_status npk_stream_list_chunks(npk_stream_set *set, const npk_list *specs, npk_error *err);

/* `config` is that of the model directory `dir`, and may tell which t2s version `from` holds. */
npk_status npk_stream_list_folder(npk_stream_set *set, const npk_stream_source *from,
                                  const char *dir, const npk_json *config, const npk_list *specs,
                                  npk_notes *refusals, npk_error *err);

/* With the side tables. */
uint64_t npk_stream_bytes(const npk_stream_set *set);

/* Makes new, flushed files in `folder`: every image, its side table, and the index. */
npk_status npk_stream_write(npk_stream_set *set, const char *folder, npk_error *err);

#endif
