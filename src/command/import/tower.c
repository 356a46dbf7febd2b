#include "command/import/tower.h"

#include <inttypes.h>

static npk_status check_fit(const npk_tower *tower, const npk_model *model, npk_error *err)
{
    if (!npk_matches_any(model->family->name, tower->family->languages))
        return npk_refuse(err, "%s has a %s tower, which no %s model takes", tower->path,
                          tower->family->name, model->family->name);
    if (tower->dims.output != model->dims.hidden)
        return npk_refuse(err,
                          "the tower of %s feeds a model of hidden size %" PRIu32
                          ", and this one's is %" PRIu32,
                          tower->path, tower->dims.output, model->dims.hidden);
    return NPK_OK;
}

static npk_status open_tower(npk_job *job, const char *source, const npk_model *model,
                             const npk_model *like, npk_tower **tower, npk_error *err)
{
    NPK_TRY(npk_tower_open(job, source, 0, tower, err));
    if (!*tower)
        return job->options.tower ? npk_tower_refuse_lacking(source, err) : NPK_OK;
    NPK_TRY(check_fit(*tower, model, err));
    if ((*tower)->tile)
        return NPK_OK;
    const npk_json *theirs = npk_json_get(like ? like->config : NULL, "vision_config");
    int64_t tile = npk_json_get_int(theirs, "VISION_MM_TILE_K", 0);
    if (!tile) {
        tile = npk_tower_usual_tile((*tower)->family);
        npk_notice(job,
                   "no published model has this vision tower's geometry, so its tile width of "
                   "%" PRId64 " is a guess; 'npu-pack tower --tile' writes another",
                   tile);
    }
    return npk_tower_plan(*tower, (uint64_t)tile, err);
}

npk_status npk_import_tower(npk_job *job, const npk_plan *plan, const npk_model *like,
                            npk_json *config, npk_tower **tower, npk_error *err)
{
    const npk_model *model = plan->model;
    const npk_target *target = plan->encoding->target;
    const char *given = job->options.tower;
    *tower = NULL;
    if (given && !target->reads_towers)
        return npk_fail(err, NPK_ERR_USAGE, "%s reads no vision tower", target->label);
    if (!given && (!plan->dropped.count || !target->reads_towers))
        return NPK_OK;

    /* The language model is of use without a tower that nobody asked for. */
    npk_error why;
    npk_status status = open_tower(job, given ? given : model->path, model, like, tower, &why);
    if (status == NPK_OK && *tower)
        npk_json_put_string(config, NPK_TOWER_KEY, (*tower)->family->file_name);
    if (status == NPK_OK)
        return NPK_OK;
    if (given || status != NPK_ERR_INPUT)
        return npk_fail(err, status, "%s", why.message);
    npk_notice(job, "the source's vision tower is left out: %s", why.message);
    npk_tower_free(*tower);
    *tower = NULL;
    return NPK_OK;
}
