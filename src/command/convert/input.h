/* The matrix that `convert` reads: a bare file, or a tensor of a model. */
#ifndef NPK_COMMAND_CONVERT_INPUT_H
#define NPK_COMMAND_CONVERT_INPUT_H

#include "codec/ternary_sources.h"
#include "command/convert/numbers.h"
#include "model/model.h"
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

    /* Or else anything that can be had as floats, if `tensor.store` is set. */
    npk_tensor tensor;
    npk_bare_store bare;
    atomic_bool narrowed;
    bool round_scale;
    const npk_model *model; /* if the tensor could only be found through it */
    bool by_model_name;     /* its rows are then in the runtimes' order */

    npk_loss *losses; /* of each band, for the caller to allocate and add to */
} npk_convert_input;

/* `input` starts zeroed and stays where it is; what it holds is released with `arena`. */
npk_status npk_convert_input_open(npk_convert_input *input, npk_job *job, npk_arena *arena,
                                  const npk_conversion *conversion, npk_error *err);

#endif
