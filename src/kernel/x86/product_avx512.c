#include "codec/x86/lanes_avx512.h"

/* Rows that lie a multiple of 4 KiB apart share a set of the cache, which has eight ways. */
enum { TILE_ROWS = 8 };

#define BORROWS_TRANSPOSE
#include "kernel/product_body.h"

const npk_product_ops npk_product_ops_avx512 = {add_panel, npk_transpose_avx2};
