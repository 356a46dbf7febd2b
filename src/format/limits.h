/* What a header may ask of us. Each limit is far above any released model, and together they keep
 * an open file well under 256 MiB. */
#ifndef NPK_FORMAT_LIMITS_H
#define NPK_FORMAT_LIMITS_H

enum {
    NPK_MAX_HEADER_BYTES = 64 << 20,  /* of one model, over all its parts or shards */
    NPK_MAX_METADATA_BYTES = 8 << 20, /* __metadata__, which is held as a tree */
    NPK_MAX_INDEX_BYTES = 32 << 20,   /* model.safetensors.index.json */
    NPK_MAX_TENSORS = 1 << 18,
    NPK_MAX_RANK = 8,
    NPK_MAX_NAME_BYTES = 1024, /* a tensor's name, a dtype or a metadata key */
    NPK_MAX_FILES = 1000,      /* parts or shards of one model, all open at once */

    NPK_GGUF_MAX_KEYS = 1 << 16,
    NPK_GGUF_MAX_STRINGS = 1 << 22, /* in all arrays together */
    NPK_GGUF_MAX_NESTING = 8,       /* of arrays */
    NPK_GGUF_MAX_ALIGNMENT = 1 << 24
};

#endif
