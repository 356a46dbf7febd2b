#include "kernel/chunk_kernels.h"

static void multiply_group(const npk_chunk_tile *tile, size_t g, const npk_chunk_input *input,
                           float *sums)
{
    int32_t dots[NPK_CHUNK_ROWS] = {0};
    for (size_t c = 0; c < NPK_GROUP; c++)
        for (size_t r = 0; r < NPK_CHUNK_ROWS; r++)
            dots[r] += (int16_t)((int8_t)tile->codes[g * NPK_GROUP + c][r] * input->wide[c]);
    for (size_t r = 0; r < NPK_CHUNK_ROWS; r++)
        sums[npk_chunk_sum_index(r)] +=
            (float)dots[r] * input->scale * tile->scale.at[g][r] + tile->zero.at[g][r] * input->sum;
}

static void chunk_multiply(const npk_chunk_product *product)
{
    npk_chunk_tile tile;
    npk_chunk_load(product->kind, product->chunk, &tile);
    for (size_t g = 0; g < product->groups; g++) {
        if (product->kind->codes == NPK_CODES_MXFP4)
            npk_double_e2m1(tile.codes[g * NPK_GROUP], tile.codes[g * NPK_GROUP]);
        for (size_t token = 0; token < product->tokens; token++)
            multiply_group(&tile, g, &product->inputs[token * product->input_stride + g],
                           product->sums[token]);
    }
}

const npk_chunk_kernel *npk_chunk_kernel_for(npk_cpu cpu, const npk_chunk_kind *kind)
{
    static const npk_chunk_kernel plain = {NPK_INPUT_WIDE, NPK_CHUNK_TOKENS, chunk_multiply, NULL};
    if (kind->codes == NPK_CODES_MXFP4 || (kind->rows < NPK_CHUNK_ROWS && cpu < NPK_CPU_AVX512))
        return &plain;
    return NPK_UP_TO_AVX512(
        cpu, &plain, kind->codes == NPK_CODES_S8 ? &npk_byte_kernel_avx2 : &npk_nibble_kernel_avx2,
        &npk_chunk_kernel_avx512);
}

static void bf16_multiply(npk_bf16_product *product)
{
    for (size_t token = 0; token < product->tokens; token++) {
        const float *x = product->x + token * product->x_stride;
        for (size_t r = 0; r < NPK_BF16_ROWS; r++) {
            const uint8_t *weights = product->weights[r];
            float sums[NPK_BF16_LANES] = {0};
            for (size_t first = 0; first < product->cols; first += NPK_BF16_LANES)
                for (size_t i = 0, c = first; i < NPK_BF16_LANES; i++, c++)
                    sums[i] += npk_bf16_to_f32(npk_load_u16(weights + 2 * c)) * x[c];
            memcpy(product->sums[token][r], sums, sizeof sums);
        }
    }
}

void npk_bf16_multiply(npk_cpu cpu, npk_bf16_product *product)
{
    NPK_UP_TO_AVX2(cpu, bf16_multiply, npk_bf16_multiply_avx2)(product);
}
