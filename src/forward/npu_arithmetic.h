/* A simulation of how FastFlowLM's kernels round in decoding, as read from their source. Nothing
 * here has been compared with a device. */
#ifndef NPK_FORWARD_NPU_ARITHMETIC_H
#define NPK_FORWARD_NPU_ARITHMETIC_H

#include "codec/groups.h"
#include "kernel/ops.h"

/* Rounds to bf16, toward minus infinity. */
void npk_npu_round(float *x, size_t count);

/* Block floating point, in `width` columns: up to eight neighbouring rows share their largest
 * exponent e, and each value is floored to a multiple of 2^(e - 6). */
void npk_npu_share_exponents(npk_rows x, size_t rows, size_t width);

/* The same along one row. */
void npk_npu_share_exponents_along(float *x, size_t count);

/* y = x W^T for a band of integer codes and up to NPK_NPU_TOKENS rows of x, which are bf16. No
 * weight is formed: each group adds scale * R(sum q x) + zero * R(sum x). With `halves`, the even
 * and the odd columns are summed and rounded apart, as the q4_1 kernel does. */
enum { NPK_NPU_TOKENS = 128 };
void npk_npu_multiply(const npk_ops *ops, const npk_groups *weights, bool halves, npk_rows x,
                      size_t tokens, npk_rows y);

#endif
