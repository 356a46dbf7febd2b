/* The int8 table of Gemma 4's embeddings: scale = max(largest magnitude / 127, 1e-8). */
#include <math.h>

#include "base/checked.h"
#include "codec/chunk_tile.h"

enum { STEP = 32 * NPK_GROUP };

void npk_int8_table_encode(npk_cpu cpu, const float *from, size_t count, void *codes, void *scales,
                           npk_loss *loss)
{
    for (size_t first = 0; first < count; first += STEP) {
        size_t some = NPK_MIN(count - first, STEP);
        uint8_t *own_codes = (uint8_t *)codes + first;
        uint8_t *own_scales = (uint8_t *)scales + first / NPK_GROUP * sizeof(float);
        for (size_t at = 0; at < some; at += NPK_GROUP) {
            float scale =
                npk_chunk_ops_for(cpu)->group_to_int8(from + first + at, 1e-8f, own_codes + at);
            npk_store_f32(own_scales + at / NPK_GROUP * sizeof(float), scale);
        }
        float decoded[STEP];
        npk_int8_table_decode(cpu, own_codes, own_scales, some, decoded);
        npk_floats_compare(cpu, decoded, from + first, some, loss);
    }
}

void npk_int8_table_decode(npk_cpu cpu, const void *codes, const void *scales, size_t count,
                           float *to)
{
    float scale[STEP / NPK_GROUP];
    for (size_t first = 0; first < count; first += STEP) {
        size_t some = NPK_MIN(count - first, STEP);
        memcpy(scale, (const uint8_t *)scales + first / NPK_GROUP * sizeof(float),
               some / NPK_GROUP * sizeof(float));
        npk_spans runs = {(const uint8_t *)codes + first, NULL, scale, NULL, NPK_GROUP};
        npk_spans_to_floats(cpu, &runs, some, to + first);
    }
}
