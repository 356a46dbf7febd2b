/* The shape gate. A marked file read in a wrong order keeps every anchor and every unit intact, and
 * gives a wrong model. So it is read only by a measured row that also fits this very pack. */
#include <inttypes.h>
#include <string.h>

#include "base/checked.h"
#include "source/ryzen/pack.h"

static npk_status find_row(npk_ryzen_pack *pack, const npk_fconst_order **row)
{
    const npk_dims *dims = &pack->model->dims;
    npk_fconst_order key = {.hidden = dims->hidden, .heads = dims->heads, .layers = dims->layers};
    NPK_TRY(npk_fconst_order_find(&pack->orders, &key, row, pack->err));
    if (*row)
        return NPK_OK;
    return npk_ryzen_unsupported(
        pack,
        "%s is a marked (1.9) pack, and no row has been measured for its geometry %" PRIu32
        "/%" PRIu32 "/%" PRIu32 " (hidden/heads/layers). It needs a 1.8 twin, the same model's 1.8 "
        "pack, to show the order of its weights. Run\n  npu-pack twin --pack-1-8 DIR --pack-1-9 "
        "%s\n"
        "and put the row that it prints in a file for --rules",
        pack->dir, dims->hidden, dims->heads, dims->layers, pack->dir);
}

/* An order leaves the first `size` bytes of q, k and v where they are, so those must be alike.
 * *layer gets the first layer in which they are not, or the number of layers. */
static npk_status compare_starts(npk_ryzen_pack *pack, const npk_fconst_survey *survey,
                                 uint64_t size, uint64_t *layer)
{
    const npk_fconst_layout *layout = &survey->layout;
    const npk_fconst_map *map = &survey->map;
    const uint64_t starts[] = {layout->envelope_bytes, layout->envelope_bytes + layout->q_bytes,
                               layout->v};
    uint8_t bytes[NPK_COUNT(starts)][4096];
    for (*layer = 0; *layer < map->layers; ++*layer) {
        uint64_t block = *layer * (map->stride + map->marker_bytes);
        for (uint64_t done = 0; done < size; done += sizeof *bytes) {
            size_t piece = (size_t)NPK_MIN(sizeof *bytes, size - done);
            for (size_t i = 0; i < NPK_COUNT(starts); i++) {
                NPK_TRY(
                    npk_file_read(map->file, block + starts[i] + done, bytes[i], piece, pack->err));
                if (memcmp(bytes[i], bytes[0], piece) != 0)
                    return NPK_OK;
            }
        }
    }
    return NPK_OK;
}

/* The second gate: a row's key leaves out the key/value heads and the head size. */
static npk_status check_row(npk_ryzen_pack *pack, const npk_fconst_survey *survey,
                            const npk_fconst_order *row)
{
    const npk_fconst_layout *layout = &survey->layout;
    uint64_t shift = npk_fconst_shift(row), span = npk_fconst_span(row);
    if (shift != layout->kv_bytes || span != layout->kv_bytes + layout->q_bytes)
        return npk_ryzen_unsupported(
            pack,
            "it has shift %" PRIu64 " and span %" PRIu64 ", but this pack's k has %" PRIu64
            " bytes, and k with q %" PRIu64,
            shift, span, layout->kv_bytes, layout->kv_bytes + layout->q_bytes);
    if (row->prefix < layout->envelope_bytes)
        return npk_ryzen_unsupported(
            pack, "its prefix, %" PRIu64 ", is below the envelope's size, %" PRIu64, row->prefix,
            layout->envelope_bytes);
    uint64_t kept = row->prefix - layout->envelope_bytes, layer;
    if (kept > layout->kv_bytes)
        return npk_ryzen_unsupported(pack, "its prefix, %" PRIu64 ", lies past the end of k",
                                     row->prefix);
    NPK_TRY(compare_starts(pack, survey, kept, &layer));
    if (layer < survey->map.layers)
        return npk_ryzen_unsupported(pack,
                                     "its prefix, %" PRIu64 ", needs the first %" PRIu64
                                     " bytes of q, k and v to be equal, and in layer %" PRIu64
                                     " they are not",
                                     row->prefix, kept, layer);
    return NPK_OK;
}

static npk_status pass_gate(npk_ryzen_pack *pack, npk_fconst_survey *survey, npk_json *facts)
{
    const npk_fconst_order *row;
    NPK_TRY(find_row(pack, &row));
    npk_json_put_string(facts, "row", npk_fconst_order_line(row).text);
    npk_json_put_string(facts, "row_origin", row->origin);
    npk_status status = check_row(pack, survey, row);
    if (status != NPK_OK && pack->unsupported)
        npk_error_prefix(pack->err,
                         "%s needs a row measured against its own 1.8 twin, with 'npu-pack twin "
                         "--pack-1-8 DIR --pack-1-9 %s'. The row '%s' (%s) does not fit it",
                         pack->dir, pack->dir, npk_fconst_order_line(row).text, row->origin);
    survey->map.prefix = row->prefix;
    survey->map.shift = npk_fconst_shift(row);
    survey->map.span = npk_fconst_span(row);
    return status;
}

/* No layout fits. Looks for markers anywhere, in case they tell more than the failure in `err`. */
static npk_status explain_misfit(npk_ryzen_pack *pack, const npk_file *file, npk_json *facts)
{
    const npk_dims *dims = &pack->model->dims;
    const npk_fconst_order *row;
    npk_fconst_markers markers;
    NPK_TRY(npk_fconst_find_markers(pack->job, file, dims->heads, &markers, pack->err));
    if (dims->layers < 2 || markers.count != dims->layers)
        return NPK_ERR_INPUT;
    npk_json_put_string(facts, "form", "marked");
    npk_json_put_int(facts, "marker_offset", markers.first);
    if (markers.min_gap != markers.max_gap)
        return npk_ryzen_unsupported(
            pack,
            "%s has a variable stride: its %" PRIu32 " markers are from %" PRIu64 " to %" PRIu64
            " bytes apart, and no such layout is known",
            npk_file_path(file), dims->layers, markers.min_gap, markers.max_gap);
    npk_json_put_int(facts, "stride", markers.min_gap);
    bool is_cut = npk_file_size(file) / dims->layers < markers.min_gap;
    if (!is_cut)
        NPK_TRY(find_row(pack, &row));
    return NPK_ERR_INPUT;
}

static npk_status check_geometry(npk_ryzen_pack *pack, const npk_fconst_geometry *g)
{
    const struct {
        const char *name;
        uint64_t size;
        uint32_t unit;
    } sides[] = {
        {"hidden_size", g->hidden, NPK_MAX(g->block, NPK_FCONST_UNIT_ROWS)},
        {"intermediate_size", g->ffn, NPK_MAX(g->block, NPK_FCONST_UNIT_ROWS)},
        {"the width of q", (uint64_t)g->heads * g->head_dim,
         NPK_MAX(g->block, NPK_FCONST_UNIT_ROWS)},
        {"the width of k and v", (uint64_t)g->kv_heads * g->head_dim, NPK_FCONST_UNIT_ROWS},
    };
    for (size_t i = 0; i < NPK_COUNT(sides); i++)
        if (sides[i].size % sides[i].unit || sides[i].size > NPK_MAX_WIDTH)
            return npk_ryzen_unsupported(pack,
                                         "%s: %s is %" PRIu64 "; at a block size of %" PRIu32
                                         ", a Token file holds multiples of %" PRIu32 " up to %d",
                                         pack->config_path, sides[i].name, sides[i].size, g->block,
                                         sides[i].unit, NPK_MAX_WIDTH);
    return NPK_OK;
}

static void describe_layout(const npk_fconst_survey *survey, npk_json *facts)
{
    static const char *const gains[] = {"none", "sections", "gap"};
    const npk_fconst_layout *layout = &survey->layout;
    const npk_fconst_map *map = &survey->map;
    npk_json_put_string(facts, "form", map->marker_bytes ? "marked" : "plain");
    npk_json_put_string(facts, "qk_gains", gains[layout->gains]);
    npk_json_put_int(facts, "stride", map->stride + map->marker_bytes);
    if (map->marker_bytes)
        npk_json_put_int(facts, "marker_offset", map->marker_at);

    npk_json *sections = npk_json_object();
    npk_json_put_int(sections, "q_off", layout->q);
    npk_json_put_int(sections, "k_off", layout->k);
    npk_json_put_int(sections, "v_off", layout->v);
    npk_json_put_int(sections, "qnorm_off", layout->q_norm);
    npk_json_put_int(sections, "knorm_off", layout->k_norm);
    npk_json_put_int(sections, "o_off", layout->o);
    npk_json_put_int(sections, "mlp_off", layout->gate_up);
    npk_json_put_int(sections, "down_off", layout->down);
    npk_json_put(facts, "plain_sections", sections);
}

npk_status npk_ryzen_survey(npk_ryzen_pack *pack, npk_fconst_survey *survey)
{
    const npk_dims *dims = &pack->model->dims;
    const char *name = pack->token_path + strlen(pack->dir) + 1;
    npk_fconst_geometry geometry = {dims->hidden,   dims->ffn,      dims->layers, dims->heads,
                                    dims->kv_heads, dims->head_dim, pack->block};
    npk_file *file;
    NPK_TRY(npk_ryzen_open_file(pack->arena, pack->token_path, &file, pack->err));
    npk_json_put(pack->facts, "token", npk_json_object());
    npk_json *facts = npk_json_get(pack->facts, "token");
    if (!facts)
        return npk_no_memory(pack->err);
    npk_json_put_string(facts, "file", name);
    npk_json_put_int(facts, "bytes", npk_file_size(file));

    NPK_TRY(check_geometry(pack, &geometry));
    npk_status status = npk_fconst_fit(file, &geometry, survey, pack->err);
    if (status != NPK_OK)
        return status == NPK_ERR_INPUT ? explain_misfit(pack, file, facts) : status;
    describe_layout(survey, facts);

    if (survey->map.marker_bytes)
        return pass_gate(pack, survey, facts);
    if (survey->layout.gains != NPK_GAINS_GAP && !strstr(name, "_Llm_Token_Token_"))
        return npk_ryzen_unsupported(pack,
                                     "%s has no markers, and not the Token_Token_ name of a 1.8 "
                                     "file, so nothing shows whether q or k comes first. Use this "
                                     "model's 1.8 pack",
                                     pack->token_path);
    return NPK_OK;
}
