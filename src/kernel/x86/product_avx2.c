#include "codec/x86/lanes_avx2.h"

enum { TILE_ROWS = 6 };

#include "kernel/product_body.h"

void npk_transpose_avx2(npk_rows to, npk_rows from, size_t rows, size_t cols)
{
    transpose(to, from, rows, cols);
}

const npk_product_ops npk_product_ops_avx2 = {add_panel, npk_transpose_avx2};
