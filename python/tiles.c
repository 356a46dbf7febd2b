/* Arrays of codes and scales as t2 tiles. */
#include "base/error.h"
#include "bridge.h"
#include "codec/t2.h"
#include "kernel/matmul.h"

npk_status npk_python_t2_size(size_t k, size_t n, size_t *size, npk_error *err)
{
    NPK_TRY(npk_weights_check_shape(NULL, n, k, err));
    *size = n / NPK_T2_ROWS * npk_t2_band_bytes((uint32_t)k);
    return NPK_OK;
}

npk_status npk_python_t2(const int8_t *codes, const uint16_t *scales, size_t k, size_t n,
                         uint8_t *tiles, npk_error *err)
{
    for (uint32_t row = 0; row < n; row++) {
        uint8_t *band = tiles + row / NPK_T2_ROWS * npk_t2_band_bytes((uint32_t)k);
        for (uint32_t col = 0; col < k; col++, codes++) {
            if (*codes < -1 || *codes > 1)
                return npk_refuse(err, "row %u, column %u has the code %d; expected -1, 0 or 1",
                                  row, col, *codes);
            npk_t2_set_code(band, row % NPK_T2_ROWS, col, *codes);
        }
        for (uint32_t group = 0; group < k / NPK_T2_GROUP; group++)
            npk_t2_set_scale(band, row % NPK_T2_ROWS, group, *scales++);
    }
    return NPK_OK;
}
