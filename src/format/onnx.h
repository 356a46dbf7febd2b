/* The parts of an ONNX model that hold weights. Tensor data is located, never read. */
#ifndef NPK_FORMAT_ONNX_H
#define NPK_FORMAT_ONNX_H

#include "base/os.h"

enum { NPK_ONNX_MAX_DEPTH = 16, NPK_ONNX_MAX_RANK = 8, NPK_ONNX_MAX_INPUTS = 6 };

/* The numbers are ONNX's. */
enum {
    NPK_ONNX_F32 = 1,
    NPK_ONNX_U8 = 2,
    NPK_ONNX_F16 = 10,
    NPK_ONNX_BF16 = 16,
    NPK_ONNX_U4 = 21,
    NPK_ONNX_I4 = 22
};

typedef struct {
    const char *name;
    size_t number; /* its place in the list */
    uint32_t type, rank;
    uint64_t dims[NPK_ONNX_MAX_RANK];
    uint64_t count; /* of elements; 0 for a placeholder */

    const char *location; /* a file in or below the graph's directory; NULL for the graph itself */
    uint64_t offset;
    uint64_t length; /* at least what `count` needs, for the types above, if `is_raw` */
    bool is_raw;     /* false if the values are missing or spelt out as varints */
} npk_onnx_tensor;

typedef enum {
    NPK_ONNX_MATMUL,       /* MatMulNBits */
    NPK_ONNX_MATMUL_RYZEN, /* MatMulNBitsBf */
    NPK_ONNX_FUSED,        /* SSMLP, GQO */
    NPK_ONNX_GATHER        /* GatherBlockQuantized */
} npk_onnx_op;

/* An input that is left out is "", and an attribute that is left out is 0. */
typedef struct {
    npk_onnx_op op;
    const char *inputs[NPK_ONNX_MAX_INPUTS];
    uint64_t k, n, bits, block_size, gate_n, up_n, down_k;
    bool in_then_branch; /* the one-token path */
} npk_onnx_node;

/* The name of the codes that a node takes; "" for a fused one, whose inputs are not known. */
static inline const char *npk_onnx_codes_input(const npk_onnx_node *node)
{
    return node->op == NPK_ONNX_FUSED ? "" : node->inputs[node->op != NPK_ONNX_GATHER];
}

/* The top level and all subgraphs together. */
typedef struct {
    npk_list tensors; /* of npk_onnx_tensor, one for each name */
    npk_index by_name;
    npk_list nodes; /* of npk_onnx_node */
    float epsilon;  /* of the first normalising node, or 0 */
} npk_onnx;

/* Both leave the result in `arena`, and keep nothing of their input. */
npk_status npk_onnx_read(const npk_file *file, npk_arena *arena, npk_onnx *graph, npk_error *err);
npk_status npk_onnx_parse(const void *data, size_t size, const char *origin, npk_arena *arena,
                          npk_onnx *graph, npk_error *err);

/* By name, or by a node's spelling of it ("/model/layers.0/…"). NULL if there is none. */
const npk_onnx_tensor *npk_onnx_find(const npk_onnx *graph, const char *name);

/* Whether `tensor` exists and is not a placeholder. */
static inline bool npk_onnx_has_bytes(const npk_onnx_tensor *tensor)
{
    return tensor && tensor->count;
}

#endif
