/* Checkpoints that another tool has quantised. Any module of one may have stayed in floats. */
#ifndef NPK_SOURCE_HF_QUANTISED_H
#define NPK_SOURCE_HF_QUANTISED_H

#include "source/hf/source.h"

typedef enum {
    NPK_UNQUANTISED,
    NPK_BY_GPTQ, /* and AutoRound */
    NPK_BY_AWQ,
    NPK_BY_COMPRESSED_TENSORS,
    NPK_BY_QUARK,
    NPK_BY_FP8,
    NPK_BY_MLX,
    NPK_BY_BITSANDBYTES
} npk_quant_method;

/* What shapes cannot tell. */
typedef struct {
    npk_quant_method method;
    const char *label;
    bool zeros_less_one; /* a word of zero points is stored with 1 taken from each field */
    bool interleaved;    /* the nibbles of a word are elements 0 2 4 6 1 3 5 7 */
    bool is_signed;      /* codes and zero points are two's complement */
    uint32_t group;      /* the usual columns to a scale, or 0 */
    uint32_t block_rows; /* and the rows, if scales are for blocks */
} npk_quant_scheme;

/* scheme.c. `dir` may hold a quantize_config.json in place of the config's own section. */
npk_status npk_quant_scheme_read(npk_quant_scheme *scheme, const npk_json *config, const char *dir,
                                 npk_arena *arena, npk_error *err);

/* The endings of the tensors that belong to a module's codes, or to its activations. */
#define NPK_QUANT_PARTS                                                                            \
    "*.qzeros *.scales *.g_idx *.biases *.weight_scale *.weight_scale_inv *.weight_zero_point "    \
    "*.weight_shape *.weight_g_idx *.absmax *.quant_map *.nested_absmax *.nested_quant_map "       \
    "*.bitsandbytes__nf4 *.bitsandbytes__fp4 *.input_scale *.input_scale_ub *.input_zero_point "   \
    "*.output_scale *.output_zero_point *.k_scale *.v_scale *.q_scale *.kv_scale *.prob_scale "    \
    "*.k_zero_point *.v_zero_point *.activation_scale"

/* One module's tensors, and the shape that the config gives its matrix. */
typedef struct {
    const npk_quant_scheme *scheme;
    const npk_safetensors *set;
    const npk_safetensors_entry *codes;
    uint32_t rows, cols;
    npk_arena *arena;
} npk_quant_module;

/* The tensor whose name has `ending` in place of the last part of the codes'; or NULL. */
const npk_safetensors_entry *npk_quant_part(const npk_quant_module *module, const char *ending);

/* A store for the module, whether it is quantised or not. Its `type` is the scheme's label. */
npk_status npk_quant_store(const npk_quant_module *module, const npk_store **store, npk_error *err);

/* packed.c: integers of 2 to 8 bits in 32-bit words, with a scale and a zero point for each group.
 */
npk_status npk_packed_store(const npk_quant_module *module, const npk_store **store,
                            npk_error *err);

/* levels.c: codes that stand for values in a table, times a scale. */
npk_status npk_byte_store(const npk_quant_module *module, const npk_store **store, npk_error *err);
npk_status npk_bitsandbytes_store(const npk_quant_module *module, const npk_store **store,
                                  npk_error *err);

/* Scales, which must be floats and `count` in number. */
npk_status npk_quant_check_floats(const npk_safetensors_entry *entry, uint64_t count,
                                  npk_float_type *type, npk_error *err);

#endif
