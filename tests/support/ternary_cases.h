/* The seeded ternary matrices for which reference digests exist. */
#ifndef NPK_TESTS_TERNARY_CASES_H
#define NPK_TESTS_TERNARY_CASES_H

#include "codec/ternary_sources.h"
#include "support/test.h"

enum { TERNARY_CASES = 11, TERNARY_CASE_ACTIVATION_ROWS = 16 };

typedef struct {
    const char *name;
    uint32_t cols, rows; /* K and N, before padding */
    uint64_t seed;
    unsigned exponent_low, exponent_span, exponent_skew;
    bool negative;        /* half the scales are */
    unsigned zero_one_in; /* so many groups have one that is all zeros, or 0 */
    bool paired;          /* two neighbouring groups share a scale */
} ternary_case;

extern const ternary_case ternary_cases[TERNARY_CASES];

const ternary_case *ternary_case_named(const char *name);

uint32_t ternary_case_padded_rows(const ternary_case *c);
uint32_t ternary_case_padded_cols(const ternary_case *c);
size_t ternary_case_t2_bytes(const ternary_case *c);

/* One group: writes its 128 codes and returns its scale. */
uint16_t ternary_case_group(const ternary_case *c, uint32_t row, uint32_t group, int8_t *codes);

/* The caller frees what these return. */
uint8_t *ternary_case_t2(const ternary_case *c); /* padded */
uint8_t *ternary_case_source(const ternary_case *c, const npk_ternary_type *type, size_t *size);
int8_t *ternary_case_activations(const ternary_case *c); /* [16][padded cols], zero-extended */

#endif
