#include "kernel/ceiling.h"

#include "base/bytes.h"

enum { LINE = 64 };

static uint64_t read_streams(const uint8_t *data, size_t stream_bytes, size_t streams)
{
    uint64_t sum = 0;
    for (size_t at = 0; at < stream_bytes; at += LINE)
        for (size_t stream = 0; stream < streams; stream++)
            for (size_t i = 0; i < LINE; i += sizeof sum)
                sum += npk_load_u64(data + stream * stream_bytes + at + i);
    return sum;
}

static void copy(uint8_t *to, const uint8_t *from, size_t size)
{
    memcpy(to, from, size);
}

static const npk_ceiling_ops *ops_for(npk_cpu cpu)
{
    static const npk_ceiling_ops plain = {read_streams, copy};
    return NPK_UP_TO_AVX2(cpu, &plain, &npk_ceiling_ops_avx2);
}

uint64_t npk_ceiling_read(npk_cpu cpu, const uint8_t *data, size_t size, size_t streams)
{
    const npk_ceiling_ops *ops = ops_for(cpu);
    size_t stream_bytes = size / streams / LINE * LINE, covered = stream_bytes * streams;
    return ops->read(data, stream_bytes, streams) + ops->read(data + covered, size - covered, 1);
}

void npk_ceiling_copy(npk_cpu cpu, uint8_t *to, const uint8_t *from, size_t size)
{
    ops_for(cpu)->copy(to, from, size);
}
