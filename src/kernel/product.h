/* Float matrix products, for many rows at once.
 *
 * Each entry takes its terms one after the other, by fused multiply-adds, so its bits depend on
 * neither the blocks, the threads nor the CPU level. */
#ifndef NPK_KERNEL_PRODUCT_H
#define NPK_KERNEL_PRODUCT_H

#include "base/job.h"
#include "kernel/ops.h"

enum { NPK_PANEL = 32 };

typedef struct {
    /* c[m][NPK_PANEL] += a[m][k] panel[k][NPK_PANEL] */
    void (*add_panel)(npk_rows c, npk_rows a, const float *panel, size_t m, size_t k);
    /* to[cols][rows] = from[rows][cols] */
    void (*transpose)(npk_rows to, npk_rows from, size_t rows, size_t cols);
} npk_product_ops;

const npk_product_ops *npk_product_ops_for(npk_cpu cpu);
extern const npk_product_ops npk_product_ops_avx2, npk_product_ops_avx512;
void npk_transpose_avx2(npk_rows to, npk_rows from, size_t rows, size_t cols);

/* panel[cols][NPK_PANEL] = from[rows][cols], with zeros for the rows that it lacks. */
void npk_panel_of_rows(npk_cpu cpu, float *panel, npk_rows from, size_t rows, size_t cols);

/* c[m][n] += a[m][k] b[k][n] */
typedef struct {
    npk_rows c, a, b;
    size_t m, n, k;
    bool a_transposed, b_transposed; /* it is stored as [k][m], or as [n][k] */
    bool lower; /* only entries up to column i + n - m of row i are needed; others may change */
} npk_product;

npk_status npk_product_add(npk_job *job, const npk_product *product, npk_error *err);

#endif
