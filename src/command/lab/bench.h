/* The kernels and the converter, timed beside this machine's memory. */
#ifndef NPK_COMMAND_LAB_BENCH_H
#define NPK_COMMAND_LAB_BENCH_H

#include "codec/image.h"
#include "command/lab/trials.h"

/* Weights are taken in turn from copies that fill more than this, so that no cache holds them. */
enum { NPK_BENCH_POOL_BYTES = 280 << 20 };

/* What a rival needs to do the same work. All of it lasts as long as the trials. */
typedef struct {
    uint32_t rows, cols;
    const uint8_t *t2;
    const float *x; /* [m][cols] */
    uint32_t m;
    int threads;
} npk_bench_case;

/* Zero is the default throughout. */
typedef struct {
    uint32_t rows, cols; /* 17408, 5120 */
    uint32_t m;          /* 1, 16 and 128 */
    const char *format;  /* all that the shape allows */
    double seconds;      /* for everything, setting up included; 10 */
    bool beside_avx2;    /* above that level, q4_1 is also timed at it, under the name "avx2" */

    /* Called for each M and thread count, to add trials of its own. */
    npk_status (*add_rivals)(void *user, const npk_bench_case *work, npk_trials *trials,
                             npk_error *err);
    void *user;
} npk_bench_request;

/* Times one thread, and the job's thread count. A "matmul" is the whole projection from floats.
 * gb_per_s counts the weights' bytes; for "copy" and "convert", the bytes written. */
npk_status npk_bench(npk_job *job, const npk_bench_request *request, npk_json **report,
                     npk_error *err);

#endif
