/* A chunk unpacked: the one form between every kind's bytes and groups or floats.
 *
 * Like a chunk, it runs down the rows first, so a vector holds one column of several rows. */
#ifndef NPK_CODEC_CHUNK_TILE_H
#define NPK_CODEC_CHUNK_TILE_H

#include "codec/chunks.h"
#include "codec/float_ops.h"

enum {
    NPK_CHUNK_ROWS = NPK_BAND_ROWS,
    NPK_CHUNK_COLS = 256,
    NPK_CHUNK_GROUPS = NPK_CHUNK_COLS / NPK_GROUP,
    NPK_CHUNK_FACTORS_AT = 4608, /* in q4_k */
    NPK_CHUNK_BIAS_AT = 128,     /* in mxfp4 */
};

/* A parameter of each group. */
typedef struct {
    float at[NPK_CHUNK_GROUPS][NPK_CHUNK_ROWS];
} npk_plane;

/* w = code * scale + zero, with int8 codes; in mxfp4, w = npk_e2m1_doubled[code] * scale. */
typedef struct {
    _Alignas(32) uint8_t codes[NPK_CHUNK_COLS][NPK_CHUNK_ROWS];
    npk_plane scale, zero;
    float scale_factor[NPK_CHUNK_ROWS], zero_factor[NPK_CHUNK_ROWS]; /* when writing q4_k */
} npk_chunk_tile;

/* Both touch only the kind's own rows and columns. The parameters to be stored have been through
 * npk_chunk_round. Loading gives a kind without zeros -0, which changes no sum. */
void npk_chunk_load(const npk_chunk_kind *kind, const uint8_t *chunk, npk_chunk_tile *tile);
void npk_chunk_load_planes(const npk_chunk_kind *kind, const uint8_t *chunk, npk_chunk_tile *tile);
void npk_chunk_store(npk_cpu cpu, const npk_chunk_kind *kind, const npk_chunk_tile *tile,
                     uint8_t *chunk);

/* The same for the first `rows` rows of a band's tile `t`, which may be two chunks. Storing spoils
 * the tile. */
void npk_band_load(const npk_band *band, const void *chunks, size_t t, uint32_t rows,
                   npk_chunk_tile *tile);
void npk_band_store(npk_cpu cpu, const npk_band *band, npk_chunk_tile *tile, uint32_t rows,
                    void *chunks, size_t t);

/* Moves the parameters to values that the kind can store; false if one is not finite. With
 * `refactor`, q4_k first looks for factors that give them exactly. */
bool npk_chunk_round(const npk_chunk_kind *kind, bool refactor, npk_chunk_tile *tile);

/* The q4_k step of that: finds a factor for each row and leaves the plane byte multiples of it. */
void npk_chunk_factor(bool refactor, npk_plane *plane, float factors[NPK_CHUNK_ROWS]);

bool npk_chunk_planes_are_finite(const npk_chunk_kind *kind, const npk_chunk_tile *tile);

/* Floats for one tile, or for its top left corner. */
typedef struct {
    const float *first;
    size_t stride; /* in floats */
    uint32_t rows, groups;
} npk_chunk_floats;

/* Sums of squares by row, so that their order does not depend on the width of a vector. */
typedef struct {
    double error[NPK_CHUNK_ROWS], norm[NPK_CHUNK_ROWS];
} npk_row_loss;

/* False if a weight has overflowed. */
bool npk_row_loss_add(const npk_row_loss *rows, npk_loss *loss);

/* One group of every row, from mxfp4 codes to int8 ones; it may work in place. */
void npk_double_e2m1(const uint8_t *nibbles, uint8_t *values);

/* Over one group of each row of a tile: the sums of the int8 codes and of their squares. */
typedef struct {
    int32_t codes[NPK_CHUNK_ROWS], squares[NPK_CHUNK_ROWS];
} npk_code_sums;

typedef struct {
    /* A tile's codes, in the kind's width and order. */
    void (*store_codes)(const npk_chunk_kind *kind, const uint8_t *codes, uint8_t *to);
    /* 32 rows of 32 bytes become 32 columns. */
    void (*transpose_codes)(const uint8_t *from, size_t from_stride, uint8_t *to, size_t to_stride);
    void (*sum_codes)(const uint8_t *columns, npk_code_sums *sums);
    /* One group to int8 codes, as an int8 table has them. Returns the scale. */
    float (*group_to_int8)(const float *from, float least_scale, uint8_t *codes);
} npk_chunk_ops;

const npk_chunk_ops *npk_chunk_ops_for(npk_cpu cpu);
extern const npk_chunk_ops npk_chunk_ops_avx2;

typedef struct {
    /* Fills the tile, padding included; false if a parameter is not finite. */
    bool (*requantise)(const npk_chunk_kind *kind, npk_requant method, const npk_chunk_floats *from,
                       npk_chunk_tile *tile, npk_row_loss *loss);
} npk_requant_ops;

const npk_requant_ops *npk_requant_ops_for(npk_cpu cpu);
extern const npk_requant_ops npk_requant_ops_avx2;

#endif
