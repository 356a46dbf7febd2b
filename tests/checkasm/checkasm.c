#include "checkasm/checkasm.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/random.h"

enum { MAX_RUNS = 256, FILL = 0xA5, SKIPPED = 77 };

/* One check at one level. */
typedef struct {
    char name[64];
    void (*check)(checkasm *);
    checkasm state;
} run;

static run runs[MAX_RUNS];
static size_t run_count;

#ifdef NPK_EMULATE_AVX512 /* this program's AVX-512 functions are SIMDe's, on top of AVX2 */
static const npk_cpu first_level = NPK_CPU_AVX512, needed_below = 1;
#else
static const npk_cpu first_level = NPK_CPU_AVX2, needed_below = 0;
#endif

static bool can_run(npk_cpu level)
{
    return level - needed_below <= npk_cpu_native();
}

void checkasm_register(const char *name, void (*check)(checkasm *))
{
    for (npk_cpu level = first_level; level <= NPK_CPU_AVX512; level++) {
        if (run_count == MAX_RUNS)
            abort();
        run *r = &runs[run_count++];
        snprintf(r->name, sizeof r->name, "%s_%s", name, npk_cpu_name(level));
        r->check = check;
        r->state.cpu = level;
    }
}

void checkasm_case(checkasm *c, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    vsnprintf(c->label, sizeof c->label, format, args);
    va_end(args);
    npk_arena_free(&c->buffers);
}

uint64_t checkasm_draw(checkasm *c)
{
    return npk_draw(c->seed, 0, c->draws++);
}

float checkasm_draw_float(checkasm *c)
{
    return (float)((int32_t)(checkasm_draw(c) >> 40) - (1 << 23)) * 0x1p-23f;
}

typedef struct {
    uint8_t *start;
    size_t size;
} mapping;

static void unmap(void *object)
{
    mapping *map = object;
    host_guarded_free(map->start, map->size);
}

void *checkasm_output(checkasm *c, size_t size)
{
    npk_error err;
    mapping *map = npk_arena_alloc(&c->buffers, 1, sizeof *map);
    require(map);
    map->size = NPK_ROUND_UP(size, host_page_bytes());
    map->start = host_guarded_alloc(map->size);
    require(map->start);
    assert_ok(npk_arena_own(&c->buffers, unmap, map, &err));
    memset(map->start, FILL, map->size);
    return map->start + map->size - size;
}

void *checkasm_random(checkasm *c, size_t size)
{
    uint8_t *bytes = checkasm_output(c, size);
    for (size_t at = 0; at < size; at += 8) {
        uint64_t bits = checkasm_draw(c);
        memcpy(bytes + at, &bits, NPK_MIN(sizeof bits, size - at));
    }
    return bytes;
}

float *checkasm_floats(checkasm *c, size_t count, float magnitude)
{
    float *values = checkasm_output(c, count * sizeof *values);
    for (size_t i = 0; i < count; i++)
        values[i] = checkasm_draw_float(c) * magnitude;
    return values;
}

void *checkasm_copy(checkasm *c, const void *data, size_t size)
{
    return memcpy(checkasm_output(c, size), data, size);
}

void checkasm_compare(checkasm *c, const void *want, const void *got, size_t size, const char *what)
{
    if (memcmp(want, got, size) == 0)
        return;
    const uint8_t *plain = want, *fast = got;
    size_t at = 0;
    while (plain[at] == fast[at])
        at++;
    fail_msg("%s, seed %" PRIu64 ": byte %zu of %zu in '%s' is 0x%02X; plain C gives 0x%02X",
             c->label, c->seed, at, size, what, fast[at], plain[at]);
}

static void start_run(void **state)
{
    run *r = *state;
    if (!can_run(r->state.cpu))
        skip();
    r->check(&r->state);
}

static int finish_run(void **state)
{
    run *r = *state;
    npk_arena_free(&r->state.buffers);
    return 0;
}

int main(int argc, char **argv)
{
    static struct CMUnitTest tests[MAX_RUNS];
    uint64_t seed = argc > 2 ? strtoull(argv[2], NULL, 0) : 1;
    size_t count = 0;
    for (run *r = runs; r < runs + run_count; r++) {
        r->state.seed = seed;
        if (argc < 2 || strstr(r->name, argv[1]))
            tests[count++] = (struct CMUnitTest){r->name, start_run, NULL, finish_run, r};
    }
    if (!count) {
        fprintf(stderr, "checkasm: no check has '%s' in its name\n", argv[1]);
        return EXIT_FAILURE;
    }
    printf("checkasm: seed %" PRIu64 ", on a CPU of level %s\n", seed,
           npk_cpu_name(npk_cpu_native()));
    if (_cmocka_run_group_tests("checkasm", tests, count, NULL, NULL))
        return EXIT_FAILURE;
    return can_run(first_level) ? EXIT_SUCCESS : SKIPPED;
}
