/* A pack while it is being opened; shared by the files of this folder alone.
 *
 * Opening can go wrong in three ways. A damaged file fails it. A pack that is whole but that we
 * cannot import fails it through npk_ryzen_unsupported, and `info` still describes it. A single
 * tensor that cannot be had becomes one of the model's refusals. */
#ifndef NPK_SOURCE_RYZEN_PACK_H
#define NPK_SOURCE_RYZEN_PACK_H

#include "codec/floats.h"
#include "format/fconst.h"
#include "format/onnx.h"
#include "format/regions.h"
#include "source/ryzen/source.h"

/* An ONNX file with its external data. All zero is a graph without tensors. */
typedef struct {
    npk_onnx onnx;
    npk_file *file;
    const char *dir;
    npk_index data_files; /* by location */
    npk_index node_of;    /* by the name of the codes that it takes */
    npk_index codes_of;   /* by stem, as "model.layers.0.attn.o_proj" */
    bool *taken;          /* by number: whether a tensor has been accounted for */
    uint64_t external_bytes;
} npk_ryzen_graph;

typedef struct {
    npk_job *job;
    npk_model *model;
    npk_arena *arena;
    npk_error *err;

    const char *dir, *graph_name;
    const char *token_path;  /* NULL if there is none */
    const char *config_path; /* the first source of `config` */
    npk_json *genai, *config;
    npk_list orders; /* of npk_fconst_order */
    npk_ryzen_graph graph, embedding_graph;

    npk_list last_matrices; /* of npk_regions: the last in each file */
    const npk_store *embedding;
    uint32_t block, head_block; /* columns that share a scale; 0 if unknown or mixed */
    bool has_bias, mixed_blocks;
    bool rounds_zeros; /* f32 scales with zero points, whose product an f32 may not hold */

    npk_json *facts;  /* what has been found, for `info` */
    bool unsupported; /* the failure is no sign of damage */
    bool cut_short;   /* one of the model's refusals is */
    char lack[512];   /* why the last store could not be made */
} npk_ryzen_pack;

#define NPK_RYZEN_NO_BIAS "is not zero, and the runtimes add a bias to q, k and v only"

#define npk_ryzen_unsupported(pack, ...)                                                           \
    ((pack)->unsupported = true, npk_refuse((pack)->err, __VA_ARGS__))

/* ryzen.c */

/* Fills `model`, and `facts` as far as it gets. `pack` starts with its first four members set. */
npk_status npk_ryzen_open(npk_ryzen_pack *pack);

/* config.c */

/* Opens a file of the pack. One that is missing makes the pack incomplete, and so is refused. */
npk_status npk_ryzen_open_file(npk_arena *arena, const char *path, npk_file **file, npk_error *err);

/* Finds the files and merges the configs, given `arena`, `err`, `dir` and perhaps `graph_name`. */
npk_status npk_ryzen_read_config(npk_ryzen_pack *pack);
npk_status npk_ryzen_require_geometry(npk_ryzen_pack *pack);

/* A file named at model.<part>.filename of genai_config.json, or else `fallback`. */
npk_status npk_ryzen_file_name(const npk_ryzen_pack *pack, const char *part, const char *fallback,
                               const char **name);

/* declared.c: checks cache/<name>_meta.json, and takes a Token file's block sizes from it. */
npk_status npk_ryzen_read_declarations(npk_ryzen_pack *pack);

/* store.c. A store that cannot be made is NULL, with NPK_OK and the reason in `lack`. */

npk_status npk_ryzen_lacks(npk_ryzen_pack *pack, const char *format, ...) NPK_PRINTF(2, 3);

/* Adds `rows` rows of `store` from `first_row` on, or, without a store, refuses the tensor. */
npk_status npk_ryzen_add(npk_ryzen_pack *pack, const char *name, const npk_store *store,
                         uint32_t first_row, uint32_t rows);

typedef struct {
    const npk_file *file;
    uint64_t offset;
    npk_float_type type; /* if they are floats */
} npk_ryzen_bytes;

npk_status npk_ryzen_float_store(npk_ryzen_pack *pack, const char *name, npk_ryzen_bytes at,
                                 uint32_t rows, uint32_t cols, const npk_store **store);

/* A matrix as MatMulNBits takes it. Without zero points, they are 8. */
typedef struct {
    npk_ryzen_bytes codes, scales, zero_points;
    uint32_t rows, cols, block;
    bool is_signed; /* the codes are two's complement */
} npk_ryzen_nbits;

npk_status npk_ryzen_nbits_store(npk_ryzen_pack *pack, const char *name,
                                 const npk_ryzen_nbits *matrix, const npk_store **store);

/* A run of units at a plain offset of the Token file. */
typedef struct {
    const npk_fconst_map *map;
    npk_fconst_unit unit;
    uint64_t offset;
    uint32_t rows, first_slot;
} npk_ryzen_units;

npk_status npk_ryzen_units_store(npk_ryzen_pack *pack, const char *name,
                                 const npk_ryzen_units *matrix, const npk_store **store);
npk_status npk_ryzen_bias_store(npk_ryzen_pack *pack, const char *name,
                                const npk_ryzen_units *matrix, const npk_store **store);

/* Whether the matrix has a bias; *stray gets the file offset of a byte that should be 0, or 0. */
npk_status npk_ryzen_probe_bias(npk_ryzen_pack *pack, const npk_ryzen_units *matrix, bool *has_bias,
                                uint64_t *stray);

/* Whether a vector is finite and whether it is all zero. */
npk_status npk_ryzen_probe_vector(npk_ryzen_pack *pack, const npk_store *vector, bool *is_finite,
                                  bool *is_zero);

/* onnx.c */

/* Reads the graph `name`, and checks that its tensors lie within their files. */
npk_status npk_ryzen_graph_open(npk_ryzen_pack *pack, const char *name, npk_ryzen_graph *graph);

/* The length of a name's stem if it is that of a matrix's codes, or else 0. */
size_t npk_ryzen_stem_length(const char *name);

/* The tensor called `stem` followed by `suffix`, if it has bytes. It counts as taken. */
const npk_onnx_tensor *npk_ryzen_take(npk_ryzen_graph *graph, const char *stem, const char *suffix);

/* A store of all of a float tensor that should be [rows, cols]. */
npk_status npk_ryzen_graph_floats(npk_ryzen_pack *pack, npk_ryzen_graph *graph,
                                  const npk_onnx_tensor *tensor, uint32_t rows, uint32_t cols,
                                  npk_ryzen_bytes *at, const npk_store **store);

typedef struct {
    const npk_store *store;
    const npk_onnx_tensor *bias; /* or NULL */
    uint32_t block;
} npk_ryzen_matrix;

/* The matrix with these codes, which should be [rows, cols]. */
npk_status npk_ryzen_graph_matrix(npk_ryzen_pack *pack, npk_ryzen_graph *graph,
                                  const npk_onnx_tensor *codes, uint32_t rows, uint32_t cols,
                                  npk_ryzen_matrix *matrix);

/* genre.c */

/* Sets the fact "genre", and refuses all but the graph and fconst genres. */
npk_status npk_ryzen_find_genre(npk_ryzen_pack *pack);

/* Sets intermediate_size from the graph, if it shows it. */
npk_status npk_ryzen_infer_ffn(npk_ryzen_pack *pack);

/* graph.c */

/* The embedding's floats or codes, in the main graph or in one of its own; or NULL. */
npk_status npk_ryzen_find_embedding(npk_ryzen_pack *pack, npk_ryzen_graph **graph,
                                    const npk_onnx_tensor **tensor);
npk_status npk_ryzen_add_embedding(npk_ryzen_pack *pack, npk_ryzen_graph *graph,
                                   const npk_onnx_tensor *tensor);

const npk_onnx_tensor *npk_ryzen_find_graph_head(npk_ryzen_pack *pack); /* its codes, or NULL */
npk_status npk_ryzen_add_graph_head(npk_ryzen_pack *pack, const npk_onnx_tensor *codes);

/* Everything but the embedding. */
npk_status npk_ryzen_add_graph_tensors(npk_ryzen_pack *pack);

/* gate.c: finds the Token file's layout and, for a marked one, a row that fits it. */
npk_status npk_ryzen_survey(npk_ryzen_pack *pack, npk_fconst_survey *survey);

/* token.c: everything but the embedding. */
npk_status npk_ryzen_add_token_tensors(npk_ryzen_pack *pack, const npk_fconst_survey *survey);

/* checks.c */

/* Remembers a matrix if it is the last of its file so far, to tell an unfinished download by. */
npk_status npk_ryzen_note_matrix(npk_ryzen_pack *pack, const npk_file *file, npk_region matrix);

/* Compares the head with the embedding and settles tie_word_embeddings. */
npk_status npk_ryzen_check_head(npk_ryzen_pack *pack, const npk_store *head, bool *is_tied);

/* Settles rope_theta, from the graph's table of cosines if it has one. */
npk_status npk_ryzen_check_rope(npk_ryzen_pack *pack);

/* report.c: what `info` prints. A pack that is whole but cannot be imported is described too, with
 * `importable` false and the reason in `refusal`. A damaged one is refused. */
npk_status npk_ryzen_describe(npk_job *job, const char *path, const npk_input *input,
                              npk_json **report, npk_error *err);

#endif
