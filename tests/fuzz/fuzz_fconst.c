/* A .fconst is large and nearly all weights, so the input is a recipe for one:
 *
 *     7 bytes of geometry | gains | marked | change of length | edits: u32 offset, u32 value
 *
 * The file starts as zeros with every anchor and marker in place. */
#include <unistd.h>

#include "base/bytes.h"
#include "format/fconst.h"
#include "harness.h"

enum { RECIPE_BYTES = 10, EDIT_BYTES = 8, BF16_EPSILON = 0x3586 };

static void put(npk_file *file, uint64_t offset, uint32_t value)
{
    fuzz_require(npk_file_write(file, offset, &value, sizeof value, NULL) == NPK_OK);
}

static npk_file *write_file(const npk_fconst_geometry *geometry, const uint8_t *data, size_t size)
{
    npk_fconst_layout layout = npk_fconst_lay_out(geometry, (npk_fconst_gains)(data[7] % 3));
    uint32_t marks = data[8] & 1 ? geometry->heads : 0;
    uint64_t marker_bytes = marks * NPK_FCONST_MARK, stride = layout.stride + marker_bytes;
    uint64_t length = geometry->layers * stride + layout.envelope_bytes;
    npk_path path = fuzz_path("token.fconst");
    npk_file *file;
    fuzz_require(npk_os_remove(path.text, NULL) == NPK_OK);
    fuzz_require(npk_file_create(path.text, &file, NULL) == NPK_OK);
    for (uint64_t block = 0; block < geometry->layers * stride; block += stride) {
        put(file, block, BF16_EPSILON);
        put(file, block + layout.post_anchor + marker_bytes, BF16_EPSILON);
        if (layout.gains == NPK_GAINS_SECTIONS) {
            put(file, block + layout.q_norm - NPK_FCONST_ANCHOR, BF16_EPSILON);
            put(file, block + layout.k_norm - NPK_FCONST_ANCHOR, BF16_EPSILON);
        }
        for (uint32_t i = 0; i < marks; i++)
            put(file, block + layout.o + i * NPK_FCONST_MARK, 0xFF7F0000);
    }
    put(file, geometry->layers * stride, BF16_EPSILON);
    for (size_t at = RECIPE_BYTES; at + EDIT_BYTES <= size; at += EDIT_BYTES)
        put(file, npk_load_u32(data + at) % length, npk_load_u32(data + at + 4));
    npk_file_close(file);
    uint64_t changed = data[9] < 128 ? length + data[9] : length * (data[9] - 128u) / 128;
    fuzz_require(truncate(path.text, (off_t)changed) == 0);
    fuzz_require(npk_file_open(path.text, &file, NULL) == NPK_OK);
    return file;
}

/* Reads and decodes the first unit of the last layer's o. */
static void decode_unit(npk_job *job, const npk_fconst_survey *survey,
                        const npk_fconst_geometry *geometry)
{
    uint32_t cols = geometry->heads * geometry->head_dim;
    npk_fconst_unit unit = npk_fconst_unit_of(cols, geometry->block, false);
    uint8_t *bytes = malloc(unit.bytes), *groups = malloc(npk_groups_bytes(NPK_BAND_ROWS, cols));
    float bias[NPK_FCONST_UNIT_ROWS];
    fuzz_require(bytes && groups);
    uint64_t offset = (geometry->layers - 1) * survey->layout.stride + survey->layout.o;
    fuzz_require(npk_fconst_read(&survey->map, offset, bytes, unit.bytes, NULL) == NPK_OK);
    npk_groups out = npk_groups_over(groups, NPK_CODES_U4, NPK_BAND_ROWS, cols);
    npk_fconst_decode(job->cpu, &unit, bytes, 1, 0, &out);
    npk_fconst_bias(&unit, bytes, 0, bias);
    free(groups);
    free(bytes);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size < RECIPE_BYTES)
        return 0;
    uint32_t block = data[0] & 1 ? 128 : 32, unit = block == 32 ? 64 : 128;
    npk_fconst_geometry geometry = {.hidden = unit * (1 + data[1] % 2u),
                                    .ffn = unit * (1 + data[2] % 2u),
                                    .layers = 1 + data[3] % 3u,
                                    .heads = 1 + data[4] % 3u,
                                    .kv_heads = 1 + data[5] % 2u,
                                    .head_dim = unit * (1 + data[6] % 2u),
                                    .block = block};
    npk_file *file = write_file(&geometry, data, size);
    npk_job job;
    npk_error err;
    npk_fconst_survey survey;
    npk_fconst_markers markers;
    fuzz_require(npk_job_init(&job, NULL, &err) == NPK_OK);
    if (data[8] & 2)
        fuzz_accepted(npk_fconst_find_markers(&job, file, geometry.heads, &markers, &err), &err);
    if (fuzz_accepted(npk_fconst_fit(file, &geometry, &survey, &err), &err))
        decode_unit(&job, &survey, &geometry);
    npk_job_free(&job);
    npk_file_close(file);
    return 0;
}
