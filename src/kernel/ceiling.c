#include "kernel/ceiling.h"

#include "base/bytes.h"

enum { LINE = 64 };

static uint64_t read_runs(const uint8_t *data, size_t run_bytes, size_t streams)
{
    uint64_t sum = 0;
    for (size_t at = 0; at < run_bytes; at += LINE)
        for (size_t stream = 0; stream < streams; stream++)
            for (size_t i = 0; i < LINE; i += sizeof sum)
                sum += npk_load_u64(data + stream * run_bytes + at + i);
    return sum;
}

uint64_t npk_ceiling_read(npk_cpu cpu, const uint8_t *data, size_t size, size_t streams)
{
    uint64_t (*read)(const uint8_t *, size_t, size_t) = read_runs;
#ifdef NPK_X86
    if (cpu >= NPK_CPU_AVX2)
        read = npk_ceiling_read_avx2;
#else
    (void)cpu;
#endif
    size_t run_bytes = size / streams / LINE * LINE, covered = run_bytes * streams;
    return read(data, run_bytes, streams) + read(data + covered, size - covered, 1);
}

void npk_ceiling_copy(npk_cpu cpu, uint8_t *to, const uint8_t *from, size_t size)
{
#ifdef NPK_X86
    if (cpu >= NPK_CPU_AVX2) {
        npk_ceiling_copy_avx2(to, from, size);
        return;
    }
#else
    (void)cpu;
#endif
    memcpy(to, from, size);
}
