#include "codec/chunks.h"

/* clang-format off */
#define KIND(id, name, dtype, width, rows, cols, order, codes, planes, codes_at) \
    [NPK_CHUNK_##id] = {name, dtype, NPK_CHUNK_##id, width, rows, cols,          \
                        NPK_CHUNK_##order, NPK_CODES_##codes, NPK_PLANES_##planes, codes_at}
/* clang-format on */

const npk_chunk_kind npk_chunk_kinds[NPK_CHUNK_KINDS] = {
    KIND(Q4_1, "q4_1", "I8", 5120, 32, 256, SPLIT, U4, BF16, 1024),
    KIND(Q4_1_COL, "q4_1/col", "I8", 5120, 32, 256, COL, U4, BF16, 1024),
    KIND(Q4_0S, "q4_0s", "I8", 5120, 32, 256, SPLIT, S4, BF16, 1024),
    KIND(Q4_0S_COL, "q4_0s/col", "I8", 5120, 32, 256, COL, S4, BF16, 1024),
    KIND(Q8H, "q8h", "I8", 5120, 32, 128, SPLIT, S8, SCALE_TWICE, 512),
    KIND(Q4_1F, "q4_1f", "I8", 6144, 32, 256, SPLIT, U4, F32, 2048),
    KIND(Q4_K, "q4_k", "I8", 4736, 32, 256, COL, U4_KB, FACTORED, 512),
    KIND(Q4_0, "q4_0", "I8", 4608, 32, 256, COL, S4, SCALE, 512),
    KIND(Q8_SPLIT, "q8/split", "I8", 8704, 32, 256, SPLIT, S8, SCALE, 512),
    KIND(Q8_COL, "q8/col", "I8", 8704, 32, 256, COL, S8, SCALE, 512),
    KIND(Q4_1H, "q4_1h", "I8", 2560, 32, 128, SPLIT, U4, BF16, 512),
    KIND(Q4_0SH, "q4_0sh", "I8", 2560, 32, 128, SPLIT, S4, BF16, 512),
    KIND(MXFP4, "mxfp4", "U8", 2560, 32, 128, SPLIT, MXFP4, EXPONENT, 512),
    KIND(Q4_0R16, "q4_0r16", "I8", 2304, 16, 256, COL, S4, SCALE, 256),
    KIND(Q8R16, "q8r16", "I8", 4352, 16, 256, COL, S8, SCALE, 256),
    KIND(Q4_1R16, "q4_1r16", "I8", 1280, 16, 128, COL, U4, BF16, 256),
};

npk_fit npk_chunk_fit(const npk_chunk_kind *kind, npk_codes codes)
{
    if (codes == NPK_CODES_NONE)
        return NPK_FIT_NONE;
    if (codes == NPK_CODES_MXFP4) /* doubled, its values are whole numbers */
        return kind->codes == codes || kind->codes == NPK_CODES_S8 ? NPK_FIT_EXACT : NPK_FIT_NONE;

    bool fits = codes != NPK_CODES_S8;
    if (kind->codes == NPK_CODES_S8)
        fits = npk_codes_are_signed(codes);
    else if (kind->codes == NPK_CODES_S4 || kind->codes == NPK_CODES_MXFP4)
        fits = codes == kind->codes;
    if (!fits)
        return NPK_FIT_NONE;
    return kind->planes == NPK_PLANES_F32 ? NPK_FIT_EXACT : NPK_FIT_ROUNDED;
}
