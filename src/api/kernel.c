/* The public calls: checks on what a caller passes, around the internal ones. */
#include "npupack/kernel.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "base/job.h"
#include "kernel/hadamard.h"
#include "kernel/matmul.h"
#include "kernel/quantise.h"

static npk_status require(const void *pointer, const char *name, npk_error *err)
{
    return pointer ? NPK_OK : npk_fail(err, NPK_ERR_USAGE, "`%s` is NULL", name);
}

/* An array may be NULL if it is empty. */
#define REQUIRE(pointer, count) NPK_TRY((count) ? require(pointer, #pointer, err) : NPK_OK)

static npk_status check_sizes(const npk_layout *layout, uint32_t rows, uint32_t cols,
                              size_t tiles_size, size_t ref_size, npk_error *err)
{
    uint64_t tiles_wanted = npk_weights_bytes(layout, rows, cols);
    size_t ref_wanted = layout ? npk_image_ref_bytes(rows) : 0;
    if (tiles_size == tiles_wanted && ref_size == ref_wanted)
        return NPK_OK;
    return npk_refuse(err,
                      "the tiles have %zu bytes and the side table %zu; expected %" PRIu64
                      " and %zu for %s of K = %u, N = %u",
                      tiles_size, ref_size, tiles_wanted, ref_wanted,
                      npk_weights_format_name(layout), cols, rows);
}

static npk_status open_weights(npk_job *job, npk_weights *weights, const npk_layout *layout,
                               uint32_t rows, uint32_t cols, const void *tiles, const void *ref,
                               npk_error *err)
{
    const npk_workspace space = npk_workspace_of(job);
    NPK_TRY(npk_weights_init(weights, &space, layout, rows, cols, tiles, ref, err));
    return npk_weights_require_fit(weights, err);
}

npk_status npk_weights_open(const char *format, size_t k, size_t n, const void *tiles,
                            size_t tiles_size, const void *ref, size_t ref_size,
                            const npk_options *options, npk_weights **weights, npk_error *err)
{
    REQUIRE(weights, 1);
    *weights = NULL;
    REQUIRE(format, 1);
    const npk_layout *layout;
    NPK_TRY(npk_weights_format(format, &layout, err));
    NPK_TRY(npk_weights_check_shape(layout, n, k, err));
    uint32_t rows = (uint32_t)n, cols = (uint32_t)k;
    NPK_TRY(check_sizes(layout, rows, cols, tiles ? tiles_size : 0, ref ? ref_size : 0, err));

    npk_weights *opened = calloc(1, sizeof *opened);
    if (!opened)
        return npk_no_memory(err);
    npk_job job;
    npk_status status = npk_job_init(&job, options, err);
    if (status == NPK_OK)
        status = open_weights(&job, opened, layout, rows, cols, tiles, ref, err);
    npk_job_free(&job);
    if (status == NPK_OK)
        *weights = opened;
    else
        npk_weights_close(opened);
    return status;
}

void npk_weights_close(npk_weights *weights)
{
    if (weights)
        npk_weights_release(weights);
    free(weights);
}

npk_status npk_matmul(const npk_weights *weights, const int8_t *a, size_t m, int64_t *sums,
                      const npk_options *options, npk_error *err)
{
    REQUIRE(weights, 1);
    REQUIRE(a, m);
    REQUIRE(sums, m);
    npk_job job;
    npk_status status = npk_job_init(&job, options, err);
    npk_workspace space = npk_workspace_of(&job);
    if (status == NPK_OK)
        status = npk_kernel_sums(&space, weights, a, m, sums, err);
    npk_workspace_free(&space);
    npk_job_free(&job);
    return status;
}

npk_status npk_project(const npk_weights *weights, const float *x, size_t m, const float *signs,
                       size_t block, float *y, const npk_options *options, npk_error *err)
{
    REQUIRE(weights, 1);
    REQUIRE(x, m);
    REQUIRE(y, m);
    npk_job job;
    npk_status status = npk_job_init(&job, options, err);
    npk_workspace space = npk_workspace_of(&job);
    npk_activations a = {0};
    if (status == NPK_OK)
        status = npk_activations_set(&a, &space, x, m, weights->cols, signs, block, err);
    if (status == NPK_OK)
        status = npk_kernel_project(&space, weights, &a, weights->rows, y, weights->rows, err);
    npk_activations_free(&a);
    npk_workspace_free(&space);
    npk_job_free(&job);
    return status;
}

float npk_quantise(const float *x, size_t count, int8_t *q)
{
    if (count && (!x || !q))
        return NAN;
    npk_cpu cpu;
    if (npk_cpu_choose(&cpu, NULL) != NPK_OK) /* every level gives the same result */
        cpu = NPK_CPU_SCALAR;
    return npk_quantise_activations(cpu, x, count, q);
}

npk_status npk_hadamard(float *x, size_t count, const float *signs, size_t block, npk_error *err)
{
    REQUIRE(x, count);
    npk_cpu cpu;
    NPK_TRY(npk_cpu_choose(&cpu, err));
    NPK_TRY(npk_check_hadamard_block(block, count, err));
    npk_rotate(cpu, x, signs, count, block);
    return NPK_OK;
}

npk_status npk_hadamard_inverse(float *x, size_t count, const float *signs, size_t block,
                                npk_error *err)
{
    REQUIRE(x, count);
    npk_cpu cpu;
    NPK_TRY(npk_cpu_choose(&cpu, err));
    NPK_TRY(npk_check_hadamard_block(block, count, err));
    npk_unrotate(cpu, x, signs, count, block);
    return NPK_OK;
}
