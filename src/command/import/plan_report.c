/* A plan as JSON. */
#include "base/checked.h"
#include "command/import/plan.h"

enum { ERROR_DIGITS = 4, MAX_ROUTES = 256, MAX_LISTED = 50000 /* steps, for memory's sake */ };

/* The steps that take one source type to one kind. */
typedef struct {
    const npk_manifest_tensor *worst;
    size_t count;
    uint64_t bytes;
    double error_sum;
} route_total;

static bool same_route(const npk_manifest_tensor *a, const npk_manifest_tensor *b)
{
    return a->route == b->route && a->choice == b->choice && npk_equal(a->kind, b->kind) &&
           npk_equal(a->source_type, b->source_type);
}

static npk_json *route_json(const npk_manifest_tensor *record)
{
    npk_json *object = npk_json_object();
    npk_json_put_string(object, "source_type", record->source_type);
    npk_json_put_string(object, "kind", record->kind);
    npk_json_put_string(object, "route", npk_route_name(record->route));
    if (record->route == NPK_ROUTE_REQUANT)
        npk_json_put_string(object, "quantiser", npk_choice_name(record->choice));
    return object;
}

static npk_json *routes_json(const npk_plan *plan, bool ran)
{
    route_total totals[MAX_ROUTES] = {{0}};
    size_t count = 0;
    for (size_t i = 0; i < plan->count; i++) {
        const npk_manifest_tensor *record = &plan->steps[i].record;
        route_total *total = totals;
        while (total < totals + MAX_ROUTES - 1 && total->worst && !same_route(total->worst, record))
            total++;
        count += !total->worst;
        if (!total->worst || record->error > total->worst->error)
            total->worst = record;
        total->count++;
        total->bytes += plan->steps[i].slot->entry.size;
        total->error_sum += record->error;
    }

    npk_json *routes = npk_json_array();
    for (const route_total *total = totals; total < totals + count; total++) {
        npk_json *route = route_json(total->worst);
        npk_json_put_int(route, "tensors", total->count);
        npk_json_put_int(route, "bytes", total->bytes);
        if (ran) {
            npk_json_put(route, "mean_error",
                         npk_json_real(total->error_sum / (double)total->count, ERROR_DIGITS));
            npk_json_put(route, "worst_error", npk_json_real(total->worst->error, ERROR_DIGITS));
            npk_json_put_string(route, "worst_tensor", total->worst->name);
        }
        npk_json_push(routes, route);
    }
    return routes;
}

static npk_json *step_json(const npk_plan *plan, const npk_step *step)
{
    const npk_safetensors_entry *entry = &step->slot->entry;
    npk_json *object = route_json(&step->record);
    npk_json_put_string(object, "name", entry->name);
    npk_json_put_string(object, "source", step->record.source);
    npk_json_put_string(object, "dtype", entry->dtype);
    npk_json_put(object, "shape", npk_json_counts(entry->shape, entry->rank));
    npk_json_put_int(object, "offset", plan->header.length + entry->offset);
    npk_json_put_int(object, "bytes", entry->size);
    return object;
}

void npk_plan_report(const npk_plan *plan, npk_job *job, npk_json *report)
{
    bool ran = !job->options.dry_run;
    npk_json_put_int(report, "tensors", plan->count);
    npk_json_put_int(report, "container_bytes", plan->file_bytes);
    npk_json_put(report, "routes", routes_json(plan, ran));
    npk_json_put(report, "dropped", npk_json_strings(&plan->dropped));
    npk_json_put(report, "incomplete", npk_notes_json(&plan->gaps));
    if (ran)
        return;
    npk_json *steps = npk_json_array();
    if (plan->count > MAX_LISTED)
        npk_notice(job, "only the first %d of %zu tensors are listed", MAX_LISTED, plan->count);
    for (size_t i = 0; i < NPK_MIN(plan->count, MAX_LISTED); i++)
        npk_json_push(steps, step_json(plan, &plan->steps[i]));
    npk_json_put(report, "plan", steps);
}
