/* A chunk runs down its rows, so a vector holds two columns of all 32 rows, rows 0-15 in its low
 * half. Interleaving the columns lets one multiply-add take both, and no sum crosses lanes.
 * Even and odd rows share a byte or a word, and come apart with a shift. */
#include "codec/x86/lanes_avx2.h"
#include "kernel/chunk_kernels.h"

#define SPECIALISED static inline __attribute__((always_inline))

enum { TOKENS = 4 };

/* Sums have these types because GCC copies and spills an __m256i that is added to in a loop. */
typedef uint16_t words __attribute__((vector_size(32)));
typedef int32_t dwords __attribute__((vector_size(32)));

/* Constants, for each mix of which the compiler makes a loop. */
typedef struct {
    npk_codes codes;
    bool split;
    size_t tokens;
} form;

/* A float for each row: the even and the odd rows of the top half, then of the bottom half. */
typedef struct {
    __m256 part[4];
} row_floats;

SPECIALISED __m256i load(const uint8_t *from)
{
    return _mm256_loadu_si256((const __m256i *)from);
}

SPECIALISED __m256i load_halves(const uint8_t *low, const uint8_t *high)
{
    return _mm256_loadu2_m128i((const __m128i *)high, (const __m128i *)low);
}

SPECIALISED row_floats load_bf16(const uint8_t *from)
{
    row_floats rows;
    for (size_t half = 0; half < 2; half++) {
        __m256i pairs = load(from + 32 * half);
        rows.part[2 * half] = _mm256_castsi256_ps(_mm256_slli_epi32(pairs, 16));
        rows.part[2 * half + 1] =
            _mm256_castsi256_ps(_mm256_andnot_si256(_mm256_set1_epi32(0xFFFF), pairs));
    }
    return rows;
}

SPECIALISED row_floats load_f32(const uint8_t *from)
{
    row_floats rows;
    for (size_t half = 0; half < 2; half++) {
        const uint8_t *at = from + 64 * half;
        __m256 a = _mm256_castsi256_ps(load_halves(at, at + 32));
        __m256 b = _mm256_castsi256_ps(load_halves(at + 16, at + 48));
        rows.part[2 * half] = _mm256_shuffle_ps(a, b, 0x88);
        rows.part[2 * half + 1] = _mm256_shuffle_ps(a, b, 0xDD);
    }
    return rows;
}

SPECIALISED row_floats load_multiples(const uint8_t *from, const uint8_t *factors)
{
    row_floats rows = load_bf16(factors);
    for (size_t half = 0; half < 2; half++) {
        __m256i pairs = _mm256_cvtepu16_epi32(_mm_loadu_si128((const __m128i *)from + half));
        rows.part[2 * half] *= _mm256_cvtepi32_ps(_mm256_and_si256(pairs, _mm256_set1_epi32(255)));
        rows.part[2 * half + 1] *= _mm256_cvtepi32_ps(_mm256_srli_epi32(pairs, 8));
    }
    return rows;
}

/* Plane 0 has the scales and plane 1 the zeros. */
SPECIALISED row_floats load_plane(const npk_chunk_kind *kind, const uint8_t *chunk, size_t plane,
                                  size_t g)
{
    size_t entry = plane * kind->cols + g * NPK_CHUNK_ROWS;
    if (kind->planes == NPK_PLANES_BF16)
        return load_bf16(chunk + 2 * entry);
    if (kind->planes == NPK_PLANES_F32)
        return load_f32(chunk + 4 * entry);
    if (kind->planes == NPK_PLANES_FACTORED)
        return load_multiples(chunk + entry, chunk + NPK_CHUNK_FACTORS_AT + 64 * plane);
    return plane == 0 ? load_bf16(chunk + 2 * entry) : (row_floats){0};
}

SPECIALISED __m256i broadcast_pair(const npk_chunk_input *input, size_t pair)
{
    return _mm256_set1_epi32((int32_t)npk_load_u32(input->twice[pair]));
}

/* The sums wrap in 16 bits on the way. Less 8 times the inputs' sum, they end within 32 * 8 * 127,
 * which fits; for unsigned codes that is given back after widening. */
SPECIALISED void dot_nibbles(const npk_chunk_product *p, size_t g, form f, row_floats dots[TOKENS])
{
    const __m256i interleave = _mm256_broadcastsi128_si256(
        _mm_setr_epi8(0, 8, 1, 9, 2, 10, 3, 11, 4, 12, 5, 13, 6, 14, 7, 15));
    const __m256i low_nibbles = _mm256_set1_epi8(15);
    bool is_signed = f.codes == NPK_CODES_S4;
    const uint8_t *codes = p->chunk + p->kind->codes_at + g * (f.split ? 256 : 512);
    const uint8_t *lower_rows = codes + 8 * p->kind->cols;
    const npk_chunk_input *inputs = p->inputs + g;

    words even[TOKENS], odd[TOKENS];
    for (size_t k = 0; k < f.tokens; k++)
        even[k] = odd[k] =
            (words)_mm256_set1_epi16((int16_t)(-8 * inputs[k * p->input_stride].code_sum));
#pragma GCC unroll 4
    for (size_t pair = 0; pair < NPK_GROUP / 2; pair++) {
        __m256i bytes = f.split ? load_halves(codes + 16 * pair, lower_rows + 16 * pair)
                                : _mm256_permute4x64_epi64(load(codes + 32 * pair), 0xD8);
        bytes = _mm256_shuffle_epi8(bytes, interleave);
        if (is_signed)
            bytes = _mm256_xor_si256(bytes, _mm256_set1_epi8((char)0x88));
        __m256i low = _mm256_and_si256(bytes, low_nibbles);
        __m256i high = _mm256_and_si256(_mm256_srli_epi16(bytes, 4), low_nibbles);
        for (size_t k = 0; k < f.tokens; k++) {
            __m256i x = broadcast_pair(&inputs[k * p->input_stride], pair);
            even[k] += (words)_mm256_maddubs_epi16(low, x);
            odd[k] += (words)_mm256_maddubs_epi16(high, x);
        }
    }
    for (size_t k = 0; k < f.tokens; k++) {
        __m256i back = _mm256_set1_epi32(is_signed ? 0 : 8 * inputs[k * p->input_stride].code_sum);
        for (size_t parity = 0; parity < 2; parity++) {
            __m256i sums = (__m256i)(parity ? odd[k] : even[k]);
            __m256i upper = _mm256_cvtepi16_epi32(_mm256_castsi256_si128(sums));
            __m256i lower = _mm256_cvtepi16_epi32(_mm256_extracti128_si256(sums, 1));
            dots[k].part[parity] = _mm256_cvtepi32_ps(_mm256_add_epi32(upper, back));
            dots[k].part[2 + parity] = _mm256_cvtepi32_ps(_mm256_add_epi32(lower, back));
        }
    }
}

/* Sixteen rows at a time, so that four tokens' sums stay in registers. */
SPECIALISED void dot_bytes(const npk_chunk_product *p, size_t g, form f, row_floats dots[TOKENS])
{
    size_t column = f.split ? 16 : 32, half_stride = f.split ? 16 * (size_t)p->kind->cols : 16;
    const npk_chunk_input *inputs = p->inputs + g;
    for (size_t half = 0; half < 2; half++) {
        const uint8_t *codes =
            p->chunk + p->kind->codes_at + g * NPK_GROUP * column + half * half_stride;
        dwords even[TOKENS], odd[TOKENS];
        for (size_t k = 0; k < f.tokens; k++)
            even[k] = odd[k] = (dwords){0};
#pragma GCC unroll 4
        for (size_t pair = 0; pair < NPK_GROUP / 2; pair++, codes += 2 * column) {
            __m256i first = _mm256_cvtepu16_epi32(_mm_loadu_si128((const __m128i *)codes));
            __m256i second =
                _mm256_cvtepu16_epi32(_mm_loadu_si128((const __m128i *)(codes + column)));
            __m256i both = _mm256_or_si256(first, _mm256_slli_epi32(second, 16));
            __m256i low = _mm256_srai_epi16(_mm256_slli_epi16(both, 8), 8);
            __m256i high = _mm256_srai_epi16(both, 8);
            for (size_t k = 0; k < f.tokens; k++) {
                __m256i x = broadcast_pair(&inputs[k * p->input_stride], pair);
                even[k] += (dwords)_mm256_madd_epi16(low, x);
                odd[k] += (dwords)_mm256_madd_epi16(high, x);
            }
        }
        for (size_t k = 0; k < f.tokens; k++) {
            dots[k].part[2 * half] = _mm256_cvtepi32_ps((__m256i)even[k]);
            dots[k].part[2 * half + 1] = _mm256_cvtepi32_ps((__m256i)odd[k]);
        }
    }
}

SPECIALISED void multiply(const npk_chunk_product *p, form f)
{
    size_t share = p->kind->width / (p->kind->cols / NPK_GROUP);
    for (size_t g = 0; g < p->groups; g++) {
        /* The hardware prefetcher does not follow a chunk's several strands. The first loop
         * is unrolled; the second is for kinds with more than 640 bytes to a group. */
        const uint8_t *ahead = p->upcoming + g * share;
        size_t lines = f.codes == NPK_CODES_S8 ? 17 : 10;
        for (size_t line = 0; line < lines; line++)
            __builtin_prefetch(ahead + 64 * line);
        for (size_t at = 64 * lines; at < share; at += 64)
            __builtin_prefetch(ahead + at);

        row_floats dots[TOKENS];
        if (f.codes == NPK_CODES_S8)
            dot_bytes(p, g, f, dots);
        else
            dot_nibbles(p, g, f, dots);
        row_floats scale = load_plane(p->kind, p->chunk, 0, g);
        row_floats zero = load_plane(p->kind, p->chunk, 1, g);
        for (size_t k = 0; k < f.tokens; k++) {
            const npk_chunk_input *input = &p->inputs[k * p->input_stride + g];
            lanes input_scale = lanes_of(input->scale), input_sum = lanes_of(input->sum);
            for (size_t i = 0; i < 4; i++) {
                float *sums = p->sums[k] + npk_chunk_sum_index(i / 2 * 16 + i % 2);
                lanes term =
                    dots[k].part[i] * input_scale * scale.part[i] + zero.part[i] * input_sum;
                lanes_store(sums, lanes_load(sums) + term);
            }
        }
    }
}

/* The copies tell the compiler that storing a sum changes neither. */
SPECIALISED void multiply_tokens(const npk_chunk_product *product, npk_codes codes, bool split)
{
    npk_chunk_kind kind = *product->kind;
    npk_chunk_product p = *product;
    p.kind = &kind;
    if (p.tokens == TOKENS) {
        multiply(&p, (form){codes, split, TOKENS});
        return;
    }
    for (size_t k = 0; k < p.tokens; k++) {
        p.inputs = product->inputs + k * p.input_stride;
        p.sums = product->sums + k;
        multiply(&p, (form){codes, split, 1});
    }
}

SPECIALISED void multiply_nibbles(const npk_chunk_product *product, npk_codes codes)
{
    if (product->kind->order == NPK_CHUNK_SPLIT)
        multiply_tokens(product, codes, true);
    else
        multiply_tokens(product, codes, false);
}

static void nibble_multiply(const npk_chunk_product *product)
{
    if (product->kind->codes == NPK_CODES_S4)
        multiply_nibbles(product, NPK_CODES_S4);
    else
        multiply_nibbles(product, NPK_CODES_U4);
}

static void byte_multiply(const npk_chunk_product *product)
{
    multiply_tokens(product, NPK_CODES_S8, product->kind->order == NPK_CHUNK_SPLIT);
}

const npk_chunk_kernel npk_nibble_kernel_avx2 = {NPK_INPUT_TWICE, TOKENS, nibble_multiply, NULL};
const npk_chunk_kernel npk_byte_kernel_avx2 = {NPK_INPUT_WIDE, TOKENS, byte_multiply, NULL};

/* `rows` from `row` on, by `tokens` from `token` on. */
SPECIALISED void multiply_bf16(npk_bf16_product *p, size_t row, size_t rows, size_t token,
                               size_t tokens)
{
    lanes sums[NPK_BF16_TOKENS][NPK_BF16_ROWS];
    for (size_t k = 0; k < tokens; k++)
        for (size_t r = 0; r < rows; r++)
            sums[k][r] = lanes_of(0);
    for (size_t c = 0; c < p->cols; c += LANES) {
        for (size_t r = 0; r < rows; r++) {
            lanes weights =
                widen_bf16(_mm_loadu_si128((const __m128i *)(p->weights[row + r] + 2 * c)));
            for (size_t k = 0; k < tokens; k++)
                sums[k][r] += weights * lanes_load(p->x + (token + k) * p->x_stride + c);
        }
    }
    for (size_t k = 0; k < tokens; k++)
        for (size_t r = 0; r < rows; r++)
            lanes_store(p->sums[token + k][row + r], sums[k][r]);
}

void npk_bf16_multiply_avx2(npk_bf16_product *product)
{
    if (product->tokens == NPK_BF16_TOKENS) {
        for (size_t row = 0; row < NPK_BF16_ROWS; row += 2)
            multiply_bf16(product, row, 2, 0, NPK_BF16_TOKENS);
    } else {
        for (size_t token = 0; token < product->tokens; token++)
            multiply_bf16(product, 0, NPK_BF16_ROWS, token, 1);
    }
}
