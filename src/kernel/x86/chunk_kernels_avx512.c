/* Chunks times up to eight tokens, with vpdpbusd.
 *
 * One vector has a tile's even rows and another its odd ones. Each int32 gets four columns of its
 * row as unsigned bytes, so the four activations are a broadcast. A nibble is left where it lies,
 * which makes an odd row's sum 16 times too large until the group ends. */
#include "base/checked.h"
#include "kernel/chunk_kernels.h"
#include "kernel/x86/common_avx512.h"

enum { HALF = NPK_CHUNK_ROWS / 2, QUADS = NPK_GROUP / 4 };

/* Constants, for each mix of which the compiler makes a loop. */
typedef struct {
    npk_codes codes;
    bool split; /* into two runs of 16 rows */
    bool lone;  /* there is one token, and memory sets the pace */
} form;

/* The 32 rows that are multiplied at once, as two halves. Those of a split kind need not come from
 * one chunk. */
typedef struct {
    const uint8_t *chunk[2];
    size_t row[2];
} halves;

typedef struct {
    float32x16 even, odd;
} row_floats;

typedef struct {
    __m512i even, odd;
} row_codes;

typedef struct {
    int32x16 even, odd;
} row_dots;

NPK_INLINE float32x16 to_floats(int32x16 whole)
{
    return __builtin_convertvector(whole, float32x16);
}

/* Where each half starts in an array of `size` bytes a row, at `offset` in its chunk. */
NPK_INLINE const uint8_t *half_at(halves of, size_t half, size_t offset, size_t size)
{
    return of.chunk[half] + offset + size * of.row[half];
}

NPK_INLINE row_floats load_bf16(halves of, size_t offset)
{
    __m512i pairs = join(load(half_at(of, 0, offset, 2)), load(half_at(of, 1, offset, 2)));
    return (row_floats){(float32x16)_mm512_slli_epi32(pairs, 16),
                        (float32x16)((int32x16)pairs & ~0xFFFF)};
}

NPK_INLINE row_floats load_f32(halves of, size_t offset)
{
#define EVEN(j) (2 * (j))
#define ODD(j)  (2 * (j) + 1)
    __m512i top = _mm512_loadu_si512(half_at(of, 0, offset, 4));
    __m512i bottom = _mm512_loadu_si512(half_at(of, 1, offset, 4));
    return (row_floats){(float32x16)_mm512_permutex2var_epi32(top, FOR_EACH_INT32(EVEN), bottom),
                        (float32x16)_mm512_permutex2var_epi32(top, FOR_EACH_INT32(ODD), bottom)};
}

NPK_INLINE row_floats load_multiples(halves of, size_t offset, size_t factors_at)
{
    row_floats rows = load_bf16(of, factors_at);
    int32x16 pairs = (int32x16)_mm512_cvtepu16_epi32(
        load_halves(half_at(of, 0, offset, 1), half_at(of, 1, offset, 1)));
    return (row_floats){rows.even * to_floats(pairs & 255), rows.odd * to_floats(pairs >> 8)};
}

/* Plane 0 has the scales and plane 1 the zeros. */
NPK_INLINE row_floats load_plane(const npk_chunk_kind *kind, halves of, size_t plane, size_t g)
{
    size_t entry = (plane * (kind->cols / NPK_GROUP) + g) * kind->rows;
    if (kind->planes == NPK_PLANES_BF16)
        return load_bf16(of, 2 * entry);
    if (kind->planes == NPK_PLANES_F32)
        return load_f32(of, 4 * entry);
    if (kind->planes == NPK_PLANES_FACTORED)
        return load_multiples(of, entry, NPK_CHUNK_FACTORS_AT + 2 * plane * kind->rows);
    return plane == 0 ? load_bf16(of, 2 * entry) : (row_floats){0};
}

/* Flipping a signed code's top bit adds the bias. */
NPK_INLINE __m512i load_unsigned(const uint8_t *codes, size_t line, form f)
{
    int top_bits = f.codes == NPK_CODES_S8 ? 0x80 : f.codes == NPK_CODES_S4 ? 0x88 : 0;
    return _mm512_xor_si512(_mm512_loadu_si512(codes + LINE * line),
                            _mm512_set1_epi8((char)top_bits));
}

NPK_INLINE __m512i pick_from_two(__m512i first, __m512i second, __m512i index, size_t further)
{
    return _mm512_permutex2var_epi8(first, _mm512_add_epi8(index, _mm512_set1_epi8((char)further)),
                                    second);
}

/* The bytes of a group in one run of codes. */
NPK_INLINE size_t group_bytes(form f)
{
    return (size_t)NPK_GROUP * (f.split ? 8 : 16) * (f.codes == NPK_CODES_S8 ? 2 : 1);
}

NPK_INLINE const uint8_t *codes_of(const npk_chunk_kind *kind, halves of, size_t half, size_t g,
                                   form f)
{
    return half_at(of, half, kind->codes_at + g * group_bytes(f),
                   kind->cols / (f.codes == NPK_CODES_S8 ? 1 : 2));
}

/* Columns 4 q to 4 q + 3 of group g. A lone token saves a mask: its odd nibbles keep the even ones
 * below them. */
NPK_INLINE row_codes unpack(const npk_chunk_kind *kind, halves of, size_t g, size_t q, form f)
{
    const uint8_t *codes = codes_of(kind, of, 0, g, f), *lower = codes_of(kind, of, 1, g, f);
#define SPLIT_NIBBLES(j) (BYTES((j) % 8 + (j) / 8 * LINE) + 0x18100800)
#define WHOLE_NIBBLES(j) (BYTES(j) + 0x30201000)
#define SPLIT_BYTES(j)   (BYTES((j) % 8 * 2 + (j) / 8 * LINE) + 0x30201000)
#define WHOLE_BYTES(j)   (BYTES(2 * (j)) + 0x60402000)
    if (f.codes == NPK_CODES_S8) {
        __m512i first = load_unsigned(codes, f.split ? q : 2 * q, f);
        __m512i second = f.split ? load_unsigned(lower, q, f) : load_unsigned(codes, 2 * q + 1, f);
        __m512i index = f.split ? FOR_EACH_INT32(SPLIT_BYTES) : FOR_EACH_INT32(WHOLE_BYTES);
        return (row_codes){pick_from_two(first, second, index, 0),
                           pick_from_two(first, second, index, 1)};
    }
    __m512i bytes =
        f.split ? pick_from_two(load_unsigned(codes, q / 2, f), load_unsigned(lower, q / 2, f),
                                FOR_EACH_INT32(SPLIT_NIBBLES), 32 * (q % 2))
                : pick(load_unsigned(codes, q, f), FOR_EACH_INT32(WHOLE_NIBBLES), 0);
    return (row_codes){keep_bits(bytes, 0x0F), f.lone ? bytes : keep_bits(bytes, 0xF0)};
}

NPK_INLINE row_dots add_quad(row_dots dots, row_codes codes, const npk_chunk_input *input, size_t q)
{
    __m512i a = repeat_int32(input->narrow.codes + 4 * q);
    dots.even = add_dots_in_order(dots.even, codes.even, a);
    dots.odd = add_dots_in_order(dots.odd, codes.odd, a);
    return dots;
}

NPK_INLINE void add_terms(float *sums, int32x16 dots, float32x16 scale, float32x16 zero,
                          const npk_chunk_input *input, form f)
{
    if (f.codes != NPK_CODES_U4)
        dots -= input->narrow.bias_sum;
    float32x16 terms = to_floats(dots) * input->scale * scale + zero * input->sum;
    _mm512_storeu_ps(sums, (__m512)((float32x16)_mm512_loadu_ps(sums) + terms));
}

NPK_INLINE void end_group(float *sums, row_dots dots, row_floats scale, row_floats zero,
                          const npk_chunk_input *input, form f)
{
    if (f.codes != NPK_CODES_S8)
        dots.odd = (f.lone ? dots.odd - dots.even : dots.odd) >> 4;
    add_terms(sums, dots.even, scale.even, zero.even, input, f);
    add_terms(sums + HALF, dots.odd, scale.odd, zero.odd, input, f);
}

/* One group, unpacked. It stays in registers while the tokens pass. */
typedef struct {
    row_codes quads[QUADS];
    row_floats scale, zero;
} group;

/* `count` tokens from `first` on. Two keep the multipliers busy. */
NPK_INLINE void multiply_tokens(const npk_chunk_product *p, const group *of, size_t g, size_t first,
                                size_t count, form f)
{
    const npk_chunk_input *inputs = p->inputs + first * p->input_stride + g;
    row_dots dots[2] = {0};
    NPK_UNROLL
    for (size_t at = 0; at < QUADS * count; at++) {
        size_t q = at / count, k = at % count;
        dots[k] = add_quad(dots[k], of->quads[q], inputs + k * p->input_stride, q);
    }
    NPK_UNROLL
    for (size_t k = 0; k < count; k++)
        end_group(p->sums[first + k], dots[k], of->scale, of->zero, inputs + k * p->input_stride,
                  f);
}

/* A kind of 16 rows is taken twice; nothing reads the second sums. */
NPK_INLINE void multiply_one_chunk(const npk_chunk_product *product, npk_codes codes, bool split)
{
    const npk_chunk_kind kind = *product->kind; /* copies, which storing a sum cannot change */
    const npk_chunk_product p = *product;
    const form f = {codes, split, false};
    const halves of = {{p.chunk, p.chunk}, {0, kind.rows - HALF}};
    size_t share = kind.width / (kind.cols / NPK_GROUP), fetched = 0;
    size_t early = share - NPK_MIN(share, LINE * (size_t)(p.tokens & ~1u)); /* the rest is spread */
    for (size_t g = 0; g < p.groups; g++) {
        for (; fetched < g * share + early; fetched += LINE)
            fetch_far(p.upcoming + fetched);
        group unpacked = {.scale = load_plane(&kind, of, 0, g),
                          .zero = load_plane(&kind, of, 1, g)};
        NPK_UNROLL
        for (size_t q = 0; q < QUADS; q++)
            unpacked.quads[q] = unpack(&kind, of, g, q, f);
        for (size_t k = 0; k + 2 <= p.tokens; k += 2) {
            for (size_t i = 0; i < 2 && fetched < (g + 1) * share; i++, fetched += LINE)
                fetch_far(p.upcoming + fetched);
            multiply_tokens(&p, &unpacked, g, k, 2, f);
        }
        if (p.tokens % 2)
            multiply_tokens(&p, &unpacked, g, p.tokens - 1, 1, f);
    }
}

NPK_INLINE void fetch_after(const uint8_t *line, leads lead)
{
    fetch_far(line + lead.second);
    __builtin_prefetch(line + lead.first);
}

/* Group g of two chunks: of a split kind, the 16 rows from `row` on of both, into one set of sums;
 * otherwise all rows, into a set each. Each line that is read fetches one a little further on. */
NPK_INLINE void multiply_lone_token(const npk_chunk_kind *kind, const uint8_t *const chunks[2],
                                    size_t row, size_t g, const npk_chunk_input *input,
                                    float (*sums)[NPK_CHUNK_ROWS], leads lead, form f)
{
    size_t sets = f.split ? 1 : 2, quad_bytes = group_bytes(f) / QUADS;
    halves of[2] = {{{chunks[0], chunks[f.split]}, {row, f.split ? row : HALF}},
                    {{chunks[1], chunks[1]}, {row, HALF}}};
    row_dots dots[2] = {0};
    NPK_UNROLL
    for (size_t q = 0; q < QUADS; q++) {
        NPK_UNROLL
        for (size_t i = 0; i < 2; i++) {
            const uint8_t *line = codes_of(kind, of[i], 0, g, f) + quad_bytes * q;
            if (quad_bytes * q % LINE == 0)
                fetch_after(line, lead);
            if (quad_bytes > LINE)
                fetch_after(line + LINE, lead);
            if (i < sets)
                dots[i] = add_quad(dots[i], unpack(kind, of[i], g, q, f), input, q);
        }
    }
    NPK_UNROLL
    for (size_t i = 0; i < sets; i++)
        end_group(sums[i], dots[i], load_plane(kind, of[i], 0, g), load_plane(kind, of[i], 1, g),
                  input, f);
}

/* To read in the order of addresses, a chunk's planes are touched first, and a split kind's runs
 * are taken one after the other. */
NPK_INLINE void multiply_two_bands(const npk_chunk_product *product, npk_codes codes, bool split)
{
    const npk_chunk_kind kind = *product->kind;
    const uint8_t *chunks[2] = {product->chunk, product->partner};
    const npk_chunk_input *inputs = product->inputs;
    float(*sums)[NPK_CHUNK_ROWS] = product->sums;
    bool factored = kind.planes == NPK_PLANES_FACTORED;
    leads lead = one_row_leads();
    if (factored) /* factors lie last in a chunk and are needed first */
        lead.second = kind.width;
    for (size_t left = product->groups, groups; left; left -= groups, inputs += groups) {
        groups = NPK_MIN(left, kind.cols / NPK_GROUP);
        for (size_t at = 0; at < kind.codes_at; at += LINE) {
            NPK_UNROLL
            for (size_t i = 0; i < 2; i++) {
                fetch_after(chunks[i] + at, lead);
                (void)*(const volatile uint8_t *)(chunks[i] + at);
            }
        }
        for (size_t row = 0; row < (split ? kind.rows : HALF); row += HALF)
            for (size_t g = 0; g < groups; g++)
                multiply_lone_token(&kind, chunks, row, g, inputs + g, sums + row / HALF, lead,
                                    (form){codes, split, true});
        for (size_t at = NPK_CHUNK_FACTORS_AT; factored && at < kind.width; at += LINE) {
            fetch_after(chunks[0] + at, lead);
            fetch_after(chunks[1] + at, lead);
        }
        chunks[0] += kind.width;
        chunks[1] += kind.width;
    }
    for (size_t at = 0; split && at < NPK_CHUNK_ROWS; at += HALF) { /* a set for each band */
        __m256i top_of_second = load(sums[0] + at + HALF / 2);
        store(sums[0] + at + HALF / 2, load(sums[1] + at));
        store(sums[1] + at, top_of_second);
    }
}

#define DEFINE_FOR_EVERY_KIND(name, multiply)                                                      \
    static void name(const npk_chunk_product *p)                                                   \
    {                                                                                              \
        bool split = p->kind->order == NPK_CHUNK_SPLIT || p->kind->rows < NPK_CHUNK_ROWS;          \
        if (p->kind->codes == NPK_CODES_S8)                                                        \
            split ? multiply(p, NPK_CODES_S8, true) : multiply(p, NPK_CODES_S8, false);            \
        else if (p->kind->codes == NPK_CODES_S4)                                                   \
            split ? multiply(p, NPK_CODES_S4, true) : multiply(p, NPK_CODES_S4, false);            \
        else                                                                                       \
            split ? multiply(p, NPK_CODES_U4, true) : multiply(p, NPK_CODES_U4, false);            \
    }

DEFINE_FOR_EVERY_KIND(multiply, multiply_one_chunk)
DEFINE_FOR_EVERY_KIND(multiply_bands, multiply_two_bands)

const npk_chunk_kernel npk_chunk_kernel_avx512 = {NPK_INPUT_NARROW, NPK_CHUNK_TOKENS, multiply,
                                                  multiply_bands};
