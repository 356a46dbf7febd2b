#include "codec/x86/lanes_avx2.h"

#include "codec/requant_tile.h"

bool npk_chunk_requantise_avx2(const npk_chunk_kind *kind, npk_requant method,
                               const npk_chunk_floats *from, npk_chunk_tile *tile,
                               npk_row_loss *loss)
{
    return requantise_tile(kind, method, from, tile, loss);
}
