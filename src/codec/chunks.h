/* Q4NX chunks: one tile of a matrix each, written and read a band of tiles at a time.
 *
 * Nothing here allocates or does I/O, chunks may have any alignment, and results, sums included,
 * are the same at every CPU level. Functions add to an npk_loss; they never reset it. */
#ifndef NPK_CODEC_CHUNKS_H
#define NPK_CODEC_CHUNKS_H

#include "base/cpu.h"
#include "codec/groups.h"

typedef enum {
    NPK_CHUNK_Q4_1,
    NPK_CHUNK_Q4_1_COL,
    NPK_CHUNK_Q4_0S,
    NPK_CHUNK_Q4_0S_COL,
    NPK_CHUNK_Q8H,
    NPK_CHUNK_Q4_1F,
    NPK_CHUNK_Q4_K,
    NPK_CHUNK_Q4_0,
    NPK_CHUNK_Q8_SPLIT,
    NPK_CHUNK_Q8_COL,
    NPK_CHUNK_Q4_1H,
    NPK_CHUNK_Q4_0SH,
    NPK_CHUNK_MXFP4,
    NPK_CHUNK_Q4_0R16,
    NPK_CHUNK_Q8R16,
    NPK_CHUNK_Q4_1R16,
    NPK_CHUNK_KINDS
} npk_chunk_id;

/* Where the code of row r and column c lies in a tile of R rows and C columns. Two 4-bit codes
 * share a byte, the even one in the low nibble. */
typedef enum {
    NPK_CHUNK_SPLIT, /* (r / 16) * 16 * C + c * 16 + r % 16 */
    NPK_CHUNK_COL,   /* c * R + r */
} npk_chunk_order;

/* What a chunk holds beside its codes. A plane has an entry per group, at (c / 32) * R + r. */
typedef enum {
    NPK_PLANES_SCALE,       /* | bf16 scales | */
    NPK_PLANES_SCALE_TWICE, /* | bf16 scales | the same again | */
    NPK_PLANES_BF16,        /* | bf16 scales | bf16 zeros | */
    NPK_PLANES_F32,         /* | f32 scales | f32 zeros | */
    NPK_PLANES_FACTORED,    /* | u8 s | u8 m | codes | bf16 S[R] | bf16 M[R] |: S * s and M * m */
    NPK_PLANES_EXPONENT,    /* | u8 exponents | bf16 bias[R] | */
} npk_chunk_planes;

typedef struct {
    const char *name;  /* "q4_1", "q8/col" */
    const char *dtype; /* in a container's header: "I8" or "U8" */
    npk_chunk_id id;
    uint32_t width;      /* bytes */
    uint32_t rows, cols; /* of a tile */
    npk_chunk_order order;
    npk_codes codes; /* what it decodes to; S4 is stored as two's complement */
    npk_chunk_planes planes;
    uint32_t codes_at; /* byte offset */
} npk_chunk_kind;

/* Indexed by npk_chunk_id. Of the kinds with one width and dtype, the usual one comes first. */
extern const npk_chunk_kind npk_chunk_kinds[NPK_CHUNK_KINDS];

typedef enum {
    NPK_FIT_NONE,    /* the weights have to be requantised */
    NPK_FIT_ROUNDED, /* codes are kept; parameters are rounded, unless they are short enough */
    NPK_FIT_EXACT,   /* every weight is kept */
} npk_fit;

npk_fit npk_chunk_fit(const npk_chunk_kind *kind, npk_codes codes);

/* One row of tiles, which holds up to 32 rows and tiles * kind->cols columns. Chunk t starts
 * t * stride bytes after the first; bytes between chunks are left alone. Column counts are whole
 * groups throughout.
 *
 * A kind of 16 rows has any further ones in a second row of tiles, which follows at once and is
 * touched only if a call names such rows. */
typedef struct {
    const npk_chunk_kind *kind;
    uint32_t tiles;
    size_t stride;
} npk_band;

/* The two ways to write a band. Both fill what the rows (there may be none) and columns leave
 * of it with zero bytes, and return false if a parameter is not finite as stored. */

/* Keeps the codes, which must fit. The one exception is a q4_k tile in which a row has zeros of
 * both signs: that tile is requantised. */
bool npk_band_encode(npk_cpu cpu, const npk_band *band, const npk_groups *from, void *chunks,
                     npk_loss *loss);

typedef enum {
    NPK_REQUANT_SEARCH, /* the stored parameters with the least squared error of those tried */
    NPK_REQUANT_MINMAX, /* parameters straight from each group's extremes, for comparison */
} npk_requant;

/* From finite float [rows][cols]. */
bool npk_band_requantise(npk_cpu cpu, const npk_band *band, npk_requant method, const float *from,
                         uint32_t rows, uint32_t cols, void *chunks, npk_loss *loss);

/* Rows from `first_row` of the band on, and its leading columns: as many as `to` has, in
 * kind->codes, or as float [rows][cols]. Neither looks for NaN or infinity. */
void npk_band_to_groups(npk_cpu cpu, const npk_band *band, const void *chunks, uint32_t first_row,
                        const npk_groups *to);
void npk_band_to_floats(npk_cpu cpu, const npk_band *band, const void *chunks, uint32_t first_row,
                        uint32_t rows, uint32_t cols, float *to);

/* Whether all that lies outside the first `rows` rows and `cols` columns decodes to zero. */
bool npk_band_padding_is_zero(npk_cpu cpu, const npk_band *band, const void *chunks, uint32_t rows,
                              uint32_t cols);

/* If every zero of a q4_1 chunk is 0x0000, makes one -0, so that it cannot pass for q4_0s. */
void npk_mark_unsigned(void *chunk);

/* The first chunk of an mxfp4 band carries the bias of the band's rows. Set it after writing the
 * band; false if a value is not finite as a bf16. */
bool npk_mxfp4_set_bias(void *first_chunk, const float *bias, uint32_t rows, npk_loss *loss);
void npk_mxfp4_get_bias(const void *first_chunk, float bias[NPK_BAND_ROWS]);

/* An int8 table is not tiled: `count` codes in row-major order, and one f32 scale per group. */
void npk_int8_table_encode(npk_cpu cpu, const float *from, size_t count, void *codes, void *scales,
                           npk_loss *loss);
void npk_int8_table_decode(npk_cpu cpu, const void *codes, const void *scales, size_t count,
                           float *to);

/* What chunks give away about themselves, as counts of chunks. Start from zero, and add the
 * chunks of a tensor in any number of calls. */
typedef struct {
    uint64_t chunks;
    uint64_t nonfinite; /* a parameter is NaN or infinite */
    uint64_t blank;     /* all parameters are 0, or no other kind has this width */
    /* Of the others, read as a plane of scales and one of zeros: */
    uint64_t like_q8h;        /* the scales come twice, and the last 512 bytes are zero */
    uint64_t equal_planes;    /* each zero equals its scale */
    uint64_t without_zeros;   /* each zero is 0 */
    uint64_t negative_scales; /* some scale is below 0 */
} npk_survey;

/* `count` chunks, one after the other. */
void npk_survey_add(npk_survey *survey, const npk_chunk_kind *kind, const void *chunks,
                    size_t count);

typedef enum {
    NPK_LOOKS_UNCLEAR,  /* blank, or with neither zeros nor negative scales */
    NPK_LOOKS_UNSIGNED, /* q4_1, in either order */
    NPK_LOOKS_SIGNED,   /* q4_0s, in either order */
    NPK_LOOKS_Q8H,
    NPK_LOOKS_CUT_Q8, /* 8-bit codes of which only the low nibble was written */
} npk_looks;

npk_looks npk_survey_verdict(const npk_survey *survey);

#endif
