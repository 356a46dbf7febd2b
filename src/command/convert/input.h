/* The matrix that `convert` reads: a bare file, or a tensor of a GGUF or a container. */
#ifndef NPK_COMMAND_CONVERT_INPUT_H
#define NPK_COMMAND_CONVERT_INPUT_H

#include "codec/ternary_sources.h"
#include "npupack/convert.h"
#include "q4nx/image_work.h"

typedef struct {
    npk_matrix_source source;
    const char *format;
    uint32_t rows, cols; /* before any padding */

    npk_image_file image;
    const npk_file *file; /* or else the blocks or t2 tiles, from `offset` on */
    uint64_t offset;
    const npk_ternary_type *type; /* NULL for t2 */
    uint16_t tensor_scale;
    double scale_error; /* relative, if I2_S's scale was rounded */
} npk_convert_input;

/* `input` starts zeroed and stays where it is; what it holds is released with `arena`. */
npk_status npk_convert_input_open(npk_convert_input *input, npk_job *job, npk_arena *arena,
                                  const npk_conversion *conversion, npk_error *err);

#endif
