/* The kinds of vision tower, and those that FastFlowLM publishes. */
#ifndef NPK_TOWER_FAMILY_H
#define NPK_TOWER_FAMILY_H

#include "base/error.h"

enum { NPK_TOWER_MAX_LAYERS = 64 };

/* The letters stand for these in a rule's shape. */
typedef struct {
    uint32_t hidden;    /* H */
    uint32_t ffn;       /* F */
    uint32_t output;    /* O: the language model's hidden size */
    uint32_t patch;     /* P: pixels along a side */
    uint32_t positions; /* N; 0 without a table of them */
    uint32_t head_dim;  /* D; 0 where no tensor shows it */
    uint32_t layers;
    uint64_t deepstack; /* a bit for each layer that has a merger of its own */
} npk_tower_dims;

enum {
    NPK_TOWER_TILED = 1 << 0,
    NPK_TOWER_TRANSPOSED = 1 << 1, /* before it is tiled; of a stack, each matrix */
    NPK_TOWER_BIAS = 1 << 2,

    /* How a checkpoint differs from the file. */
    NPK_TOWER_LESS_ONE = 1 << 3,
    NPK_TOWER_THIRD = 1 << 4, /* three such rules in a row share the rows of one tensor */

    /* How a GGUF does. In both cases it has the shape [H, 3, P, P]. */
    NPK_TOWER_SPLIT_IN_TIME = 1 << 5, /* the second frame's kernel has ".1" after its name */
    NPK_TOWER_COLOUR_FIRST = 1 << 6   /* the file has [H, P, P, 3], as a matrix */
};

/* In a name, # is the layer and * is "weight", "bias" or the name of a bound. @ is a layer that has
 * a merger: in a GGUF its number, and elsewhere its place among those. */
typedef struct {
    const char *gguf;
    const char *hf;    /* after the family's prefix */
    const char *file;  /* the same; NULL if it is `hf` */
    const char *shape; /* in a checkpoint, as products: "4H 4H" */
    unsigned flags;
    const char *bounds; /* the file's name for the matrix's four clipping bounds, or NULL */
} npk_tower_rule;

typedef struct {
    const char *name;      /* "qwen3vl" */
    const char *languages; /* the families of model that take it, for npk_matches_any */
    const char *file_name; /* as FastFlowLM's configs give it */
    const char *projector; /* of a GGUF */
    const char *model_types;
    const char *hf_prefix, *file_prefix;
    uint32_t patch; /* where the source does not say */
    bool has_deepstack;
    const npk_tower_rule *rules; /* to one without names; the first is a layer's */
} npk_tower_family;

extern const npk_tower_family npk_tower_families[]; /* to one without a name */

/* What sets a published file apart from the rules. */
typedef enum {
    NPK_TOWER_REGULAR,
    NPK_TOWER_FLAT_SHAPES,   /* a tiled matrix is declared [tiles, 64 * C] */
    NPK_TOWER_WITH_IDENTITY, /* it has a tiled identity matrix of 4H rows, which no engine reads */
    NPK_TOWER_WITH_AUDIO     /* it has the audio tower too, which is read from another file */
} npk_tower_oddity;

typedef struct {
    const char *tag, *family;
    npk_tower_dims dims;
    uint32_t tile;
    uint64_t bytes;
    npk_tower_oddity oddity;
} npk_published_tower;

/* NULL if no published model has this geometry. */
const npk_published_tower *npk_tower_find_published(const npk_tower_family *family,
                                                    const npk_tower_dims *dims);

uint32_t npk_tower_usual_tile(const npk_tower_family *family); /* of its first published model */

#endif
