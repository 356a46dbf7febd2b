/* The tensors of a Token file whose layout is known. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/checked.h"
#include "model/family.h"
#include "source/ryzen/pack.h"

enum { ZERO_SCAN_BYTES = 256 << 10 };

static npk_name join(const char *stem, const char *part, const char *suffix)
{
    npk_name name;
    snprintf(name.text, sizeof name.text, "%.80s%s%s", stem, part, suffix);
    return name;
}

/* Makes the store of the matrix `stem`, and adds or refuses its bias. */
static npk_status open_matrix(npk_ryzen_pack *pack, const char *stem, const npk_ryzen_units *matrix,
                              bool may_have_bias, const npk_store **store)
{
    bool has_bias;
    uint64_t stray;
    *store = NULL;
    NPK_TRY(npk_ryzen_probe_bias(pack, matrix, &has_bias, &stray));
    if (stray)
        return npk_ryzen_lacks(pack, "the padding of a unit's lead is not zero at offset %" PRIu64,
                               stray);

    npk_name name = join(stem, "", ".bias");
    if (has_bias && may_have_bias) {
        const npk_store *bias;
        pack->has_bias = true;
        NPK_TRY(npk_ryzen_bias_store(pack, name.text, matrix, &bias));
        NPK_TRY(npk_ryzen_add(pack, name.text, bias, 0, 1));
    } else if (has_bias) {
        npk_notes_add(&pack->model->refusals, name.text, NPK_RYZEN_NO_BIAS);
    }
    return npk_ryzen_units_store(pack, join(stem, "", ".weight").text, matrix, store);
}

/* Reordering never splits a norm, so it is read in one piece. Where the layout has a gap that may
 * hold gains, only the values tell whether it does. */
static npk_status add_norm(npk_ryzen_pack *pack, const char *name, const npk_fconst_map *map,
                           uint64_t plain, uint32_t length, bool is_in_gap)
{
    uint64_t run;
    npk_ryzen_bytes at = {map->file, npk_fconst_locate(map, plain, &run), NPK_FLOAT_BF16};
    const npk_store *store;
    bool is_finite = true, is_zero = false;
    NPK_TRY(npk_ryzen_float_store(pack, name, at, 1, length, &store));
    if (is_in_gap)
        NPK_TRY(npk_ryzen_probe_vector(pack, store, &is_finite, &is_zero));
    if (is_zero || !is_finite) {
        npk_ryzen_lacks(pack, "the gains at offset %" PRIu64 " are %s", at.offset,
                        is_zero ? "all zero" : "not finite");
        store = NULL;
    }
    return npk_ryzen_add(pack, name, store, 0, 1);
}

static npk_status add_layer(npk_ryzen_pack *pack, const npk_fconst_layout *layout,
                            const npk_fconst_map *map, uint32_t layer)
{
    const npk_dims *dims = &pack->model->dims;
    uint32_t hidden = dims->hidden, q_rows = dims->heads * dims->head_dim;
    uint32_t kv_rows = dims->kv_heads * dims->head_dim;
    uint64_t block = layer * layout->stride;
    npk_name prefix;
    snprintf(prefix.text, sizeof prefix.text, "model.layers.%" PRIu32 ".", layer);

    enum role { BIASED, PLAIN, GATE, UP };
    const struct {
        const char *name;
        uint64_t offset;
        uint32_t rows, cols;
        enum role role;
    } matrices[] = {
        {"self_attn.q_proj", layout->q, q_rows, hidden, BIASED},
        {"self_attn.k_proj", layout->k, kv_rows, hidden, BIASED},
        {"self_attn.v_proj", layout->v, kv_rows, hidden, BIASED},
        {"self_attn.o_proj", layout->o, hidden, q_rows, PLAIN},
        {"mlp.gate_proj", layout->gate_up, dims->ffn, hidden, GATE},
        {"mlp.up_proj", layout->gate_up, dims->ffn, hidden, UP},
        {"mlp.down_proj", layout->down, hidden, dims->ffn, PLAIN},
    };
    for (size_t i = 0; i < NPK_COUNT(matrices); i++) {
        enum role role = matrices[i].role;
        npk_ryzen_units units = {
            map, npk_fconst_unit_of(matrices[i].cols, pack->block, role >= GATE),
            block + matrices[i].offset, matrices[i].rows, role == UP ? NPK_BAND_ROWS : 0};
        npk_name stem = join(prefix.text, matrices[i].name, "");
        const npk_store *store;
        NPK_TRY(open_matrix(pack, stem.text, &units, role == BIASED, &store));
        NPK_TRY(npk_ryzen_add(pack, join(stem.text, "", ".weight").text, store, 0, units.rows));
    }

    const struct {
        const char *name;
        uint64_t offset;
        uint32_t length;
    } norms[] = {
        {"input_layernorm", NPK_FCONST_ANCHOR, hidden},
        {"post_attention_layernorm", layout->post_anchor + NPK_FCONST_ANCHOR, hidden},
        {"self_attn.q_norm", layout->q_norm, dims->head_dim},
        {"self_attn.k_norm", layout->k_norm, dims->head_dim},
    };
    for (size_t i = 0; i < NPK_COUNT(norms) && norms[i].offset; i++)
        NPK_TRY(add_norm(pack, join(prefix.text, norms[i].name, ".weight").text, map,
                         block + norms[i].offset, norms[i].length,
                         i >= 2 && layout->gains == NPK_GAINS_GAP));
    return NPK_OK;
}

/* *found gets the offset of the first byte from `start` on that is not zero, or 0. */
static npk_status find_nonzero(npk_ryzen_pack *pack, const npk_file *file, uint64_t start,
                               uint64_t *found)
{
    uint8_t *bytes = malloc(ZERO_SCAN_BYTES);
    npk_status status = bytes ? NPK_OK : npk_no_memory(pack->err);
    *found = 0;
    while (status == NPK_OK && !*found && start < npk_file_size(file)) {
        size_t size = (size_t)NPK_MIN(ZERO_SCAN_BYTES, npk_file_size(file) - start);
        status = npk_file_read(file, start, bytes, size, pack->err);
        const uint8_t *byte = status == NPK_OK ? npk_first_nonzero(bytes, size) : NULL;
        *found = byte ? start + (uint64_t)(byte - bytes) : 0;
        start += size;
        if (status == NPK_OK)
            status = npk_job_advance(pack->job, size, 0, pack->err);
    }
    free(bytes);
    return status;
}

/* Nothing in the tail says what it holds, so the head is taken only if the rest makes sense. */
static npk_status add_tail_head(npk_ryzen_pack *pack, const npk_ryzen_units *units, uint64_t spare)
{
    const npk_file *file = units->map->file;
    bool said_tied = npk_json_get_bool(pack->config, "tie_word_embeddings", false), is_tied = false;
    uint64_t stray = 0;
    const npk_store *store;
    npk_json_put_string(pack->facts, "head_source", "token");
    NPK_TRY(open_matrix(pack, "lm_head", units, false, &store));
    if (store)
        NPK_TRY(npk_ryzen_check_head(pack, store, &is_tied));
    if (store && pack->head_block == 32)
        NPK_TRY(find_nonzero(pack, file, npk_file_size(file) - spare, &stray));

    if (!store)
        return npk_ryzen_add(pack, NPK_HEAD, NULL, 0, 0);
    if (said_tied && pack->embedding && !is_tied)
        npk_ryzen_lacks(pack, "the pack declares a tied head, but the Token file's tail does not "
                              "correlate with the embedding");
    else if (stray)
        npk_ryzen_lacks(pack, "expected zeros after it, and the byte at offset %" PRIu64 " is not",
                        stray);
    else if (spare && pack->head_block != 32 && !(said_tied && is_tied))
        npk_ryzen_lacks(pack,
                        "%" PRIu64 " bytes follow it in the Token file, and it is not a tied head "
                        "that the embedding could vouch for",
                        spare);
    else
        return npk_ryzen_add(pack, NPK_HEAD, store, 0, units->rows);
    return npk_ryzen_add(pack, NPK_HEAD, NULL, 0, 0);
}

static npk_status add_tail(npk_ryzen_pack *pack, const npk_fconst_layout *layout,
                           const npk_fconst_map *map)
{
    const npk_dims *dims = &pack->model->dims;
    uint64_t tail = map->layers * map->stride, size = npk_file_size(map->file), run;
    npk_ryzen_units head = {map, npk_fconst_unit_of(dims->hidden, pack->head_block, false),
                            tail + layout->envelope_bytes, dims->vocab, 0};
    uint64_t start = npk_fconst_locate(map, head.offset, &run);
    uint64_t end = start + npk_fconst_matrix_bytes(&head.unit, dims->vocab);
    const npk_onnx_tensor *in_graph = npk_ryzen_find_graph_head(pack);
    npk_json_put_int(npk_json_get(pack->facts, "token"), "tail_bytes",
                     size - (start - layout->envelope_bytes));
    if (size < start || (in_graph && size > start && size < end))
        return npk_refuse(pack->err,
                          "%s: the file is cut short in its tail: it has %" PRIu64
                          " bytes, and needs %" PRIu64 "; download it again",
                          pack->token_path, size, size < start ? start : end);
    NPK_TRY(
        add_norm(pack, "model.norm.weight", map, tail + NPK_FCONST_ANCHOR, dims->hidden, false));

    if (in_graph)
        return npk_ryzen_add_graph_head(pack, in_graph);
    if (size >= end) {
        npk_region units = {NPK_HEAD, start, end - start, (end - start) / head.unit.bytes, NULL};
        NPK_TRY(npk_ryzen_note_matrix(pack, map->file, units));
        return add_tail_head(pack, &head, size - end);
    }
    pack->cut_short = size > start;
    npk_ryzen_lacks(pack,
                    "it is not in the graph, and the Token file is cut short: it has %" PRIu64
                    " bytes, and the head ends at %" PRIu64 "; download it again",
                    size, end);
    return npk_ryzen_add(pack, NPK_HEAD, NULL, 0, 0);
}

npk_status npk_ryzen_add_token_tensors(npk_ryzen_pack *pack, const npk_fconst_survey *survey)
{
    npk_fconst_map *map = npk_arena_alloc(pack->arena, 1, sizeof *map);
    if (!map)
        return npk_no_memory(pack->err);
    *map = survey->map;
    if (survey->layout.gains == NPK_GAINS_NONE &&
        npk_json_get_bool(pack->config, "use_qk_norm", false))
        return npk_ryzen_unsupported(pack, "%s says use_qk_norm, but %s holds no QK gains",
                                     pack->config_path, pack->token_path);

    npk_job_begin(pack->job, "probing", npk_file_size(map->file));
    for (uint32_t layer = 0; layer < map->layers; layer++)
        NPK_TRY(add_layer(pack, &survey->layout, map, layer));
    return add_tail(pack, &survey->layout, map);
}
