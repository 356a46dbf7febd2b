/* The checker that holds every vector function against its plain twin.
 *
 * A file in this folder adds its checks, and nothing else needs to know of it:
 *
 *     CHECKASM(hash)
 *     {
 *         for (size_t size = 0; size < 300; size++) {
 *             checkasm_case(c, "%zu bytes", size);
 *             const void *data = checkasm_random(c, size);
 *             uint64_t want = hash(NPK_CPU_SCALAR, data, size), got = hash(c->cpu, data, size);
 *             checkasm_same(c, &want, &got, sizeof want);
 *         }
 *     }
 *
 * Each check runs once for every level above plain C. `checkasm [PATTERN [SEED]]` picks checks
 * by name and changes the seed. */
#ifndef NPK_TESTS_CHECKASM_H
#define NPK_TESTS_CHECKASM_H

#include "base/checked.h"
#include "base/cpu.h"
#include "base/memory.h"
#include "support/test.h"

typedef struct {
    npk_cpu cpu; /* the level under test */
    uint64_t seed, draws;
    char label[160];   /* of the current case */
    npk_arena buffers; /* of the current case */
} checkasm;

#define CHECKASM(name)                                                                             \
    static void check_##name(checkasm *c);                                                         \
    __attribute__((constructor)) static void register_##name(void)                                 \
    {                                                                                              \
        checkasm_register(#name, check_##name);                                                    \
    }                                                                                              \
    static void check_##name(checkasm *c)

void checkasm_register(const char *name, void (*check)(checkasm *));

/* Starts a case: names it for failures, and releases the buffers made so far. */
void checkasm_case(checkasm *c, const char *format, ...) NPK_PRINTF(2, 3);

uint64_t checkasm_draw(checkasm *c);
float checkasm_draw_float(checkasm *c); /* in [-1, 1) */

/* Buffers that end where an unreadable page begins, so that a step past the end is a crash.
 * Each is aligned as far as its size is a multiple of a power of two. */
void *checkasm_output(checkasm *c, size_t size); /* filled with 0xA5 */
void *checkasm_random(checkasm *c, size_t size);
float *checkasm_floats(checkasm *c, size_t count, float magnitude);
void *checkasm_copy(checkasm *c, const void *data, size_t size);

/* Fails with the case, the seed and the first byte that differs. */
#define checkasm_same(c, want, got, size) checkasm_compare(c, want, got, size, #got)
void checkasm_compare(checkasm *c, const void *want, const void *got, size_t size,
                      const char *what);

#endif
