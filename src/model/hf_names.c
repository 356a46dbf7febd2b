#include "model/hf_names.h"

#include <string.h>

static uint32_t rows_of(const npk_rule *rule, const npk_dims *dims, int layer)
{
    return (uint32_t)npk_extent_length(rule->rows, dims, layer);
}

/* Counts the rows of everything that shares `own`'s tensor, and of what comes before it. */
static void find_row_range(npk_hf_place *place, const npk_family *family, const npk_rule *own,
                           const npk_dims *dims, int layer)
{
    npk_rules rules = npk_family_rules(family);
    place->all_rows = 0;
    for (const npk_rule **part = rules.at; *part; part++) {
        if (*part == own)
            place->first_row = place->all_rows;
        if (npk_equal((*part)->hf, own->hf))
            place->all_rows += rows_of(*part, dims, layer);
    }
}

/* Each expert has its gate and then its up projection, or the rows of the two in turn. */
static void place_among_experts(npk_hf_place *place, const npk_family *family, uint32_t rows,
                                uint32_t experts)
{
    place->experts = experts;
    place->transposed = family->hf.transposes_experts;
    if (place->all_rows == rows || !experts)
        return;
    uint32_t unit = place->transposed ? 1 : rows / experts;
    place->first_row = place->first_row ? unit : 0;
    place->row_order = (npk_order){.unit = unit, .outer = 2, .inner = rows / unit};
}

npk_hf_place npk_hf_locate(const npk_family *family, const npk_rule *rule, const npk_dims *dims,
                           int layer)
{
    npk_hf_place place = {.all_rows = rows_of(rule, dims, layer)};
    if (npk_starts_with(rule->name, "rope"))
        return place;

    npk_rule renamed = *rule;
    if (rule->hf) {
        renamed.name = rule->hf;
        find_row_range(&place, family, rule, dims, layer);
    }
    place.name = npk_rule_name(&renamed, dims, layer);
    char *name = place.name.text;
    if (npk_name_is_draft(name)) /* the prediction block stands beside "model", not in it */
        memmove(name, name + strlen("model."), strlen(name) - strlen("model.") + 1);

    if (strstr(name, ".experts."))
        place_among_experts(&place, family, rows_of(rule, dims, layer), dims->experts);
    if (rule->reorder == NPK_GATE_BY_HEAD)
        place.row_order = (npk_order){.unit = dims->head_dim, .outer = 2, .inner = dims->heads};
    bool offset = family->hf.offsets_norms && strstr(name, "norm") && !strstr(name, "linear_attn");
    place.addend = offset ? 1 : 0;
    place.negate_exp = npk_ends_with(name, ".A_log");
    return place;
}

const char *npk_hf_bare_name(const char *name)
{
    while (npk_matches_any(name, "model.* language_model.* _orig_mod.* base_model.* module.*"))
        name = strchr(name, '.') + 1;
    return name;
}

bool npk_hf_is_tower(const char *bare_name)
{
    return npk_matches_any(bare_name, "visual.* vision_tower.* vision_model.* audio_tower.* "
                                      "multi_modal_projector.* embed_vision.* embed_audio.* "
                                      "vision_embedder.* merger.*");
}

void npk_hf_place_view(const npk_hf_place *place, uint32_t rows, npk_tensor *view)
{
    view->first_row = place->first_row;
    view->rows = rows;
    view->row_order = place->row_order;
    view->addend = place->addend;
    view->negate_exp = place->negate_exp;
}
