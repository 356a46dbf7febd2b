/* How two models differ, in any formats: in their weights, their arithmetic and their text. */
#include <stdlib.h>
#include <string.h>

#include "base/checked.h"
#include "base/pieces.h"
#include "codec/floats.h"
#include "command/verify/band.h"
#include "command/verify/tokenizers.h"
#include "command/verify/verify.h"
#include "source/open.h"

/* Relative RMS. Files round a few tensors differently on the way to the same values. */
#define SAME_WEIGHTS 1e-6

enum { MAX_LISTED = 4096, ERROR_DIGITS = 4 };

typedef struct {
    npk_tensor sides[2];
    npk_loss loss;
} pair;

typedef struct {
    npk_verifier v; /* the second model stands as the first one's source */
    npk_json *differences;
    size_t count;
    pair *pairs;
    npk_pieces items;
    npk_loss *losses;
    npk_comparer *comparers;
} differ;

static npk_json *add(differ *d, const char *kind, const char *subject, npk_json *message)
{
    npk_json *row = npk_json_object();
    npk_json_put_string(row, "kind", kind);
    npk_json_put_string(row, "subject", subject);
    npk_json_put(row, "message", message);
    if (d->count++ < MAX_LISTED)
        npk_json_push(d->differences, row);
    else
        npk_json_free(row);
    return npk_json_at(d->differences, d->count - 1);
}

/* Takes over what verify's passes have found, in which the second model is "the source". */
static npk_status add_problems(differ *d, const char *kind, npk_error *err)
{
    static const char source[] = "the source";
    for (size_t i = 0; i < npk_notes_count(&d->v.problems); i++) {
        const npk_note *note = npk_notes_at(&d->v.problems, i);
        const char *text = note->message, *at = strstr(text, source);
        add(d, kind, note->subject,
            at ? npk_json_stringf("%.*sthe second%s", (int)(at - text), text, at + strlen(source))
               : npk_json_string(text));
    }
    bool lost = d->v.problems.failed;
    npk_notes_free(&d->v.problems);
    return lost ? npk_no_memory(err) : NPK_OK;
}

static npk_status compare_text(differ *d, npk_error *err)
{
    npk_verifier *v = &d->v;
    npk_language a, b;
    NPK_TRY(npk_language_read(&a, v->job, v->model, &v->arena, err));
    NPK_TRY(npk_language_read(&b, v->job, v->source, &v->arena, err));
    if (a.has_vocabulary != b.has_vocabulary)
        npk_notes_add(&v->problems, "tokenizer", "only the %s has one",
                      a.has_vocabulary ? "first" : "second");
    if (!a.has_vocabulary || !b.has_vocabulary)
        return add_problems(d, "text", err);
    if ((a.chat_template || b.chat_template) && !npk_equal(a.chat_template, b.chat_template))
        npk_notes_add(&v->problems, "chat template", "is not the same in both");
    bool same_stops = a.stop_count == b.stop_count;
    for (size_t i = 0; i < a.stop_count; i++)
        same_stops &= npk_language_stops_at(&b, a.stops[i]);
    if (!same_stops)
        npk_notes_add(&v->problems, "stop tokens", "are not the same in both");
    if (a.add_bos != b.add_bos || (a.add_bos && a.bos != b.bos))
        npk_notes_add(&v->problems, "BOS", "they do not start a prompt alike");
    NPK_TRY(npk_compare_tokenizers(v, &a, &b, err));
    return add_problems(d, "text", err);
}

static npk_status compare_item(void *context, size_t index, int worker, npk_error *err)
{
    const differ *d = context;
    npk_piece item = d->items.pieces[index];
    const npk_tensor *sides = d->pairs[item.owner].sides;
    npk_comparer *own = &d->comparers[worker];
    size_t bytes = sizeof(float) * NPK_BAND_ROWS * sides->cols;
    float *a = npk_buffer_reserve(&own->got, bytes), *b = npk_buffer_reserve(&own->want, bytes);
    for (uint32_t band = item.first; band < item.first + item.count; band++) {
        uint32_t first = band * NPK_BAND_ROWS, rows = NPK_MIN(sides->rows - first, NPK_BAND_ROWS);
        NPK_TRY(a && b ? npk_tensor_floats(&sides[0], &own->reader, first, rows, a, err)
                       : npk_no_memory(err));
        NPK_TRY(npk_tensor_floats(&sides[1], &own->reader, first, rows, b, err));
        npk_floats_compare(own->reader.cpu, a, b, (size_t)rows * sides->cols, &d->losses[index]);
    }
    return npk_job_advance(d->v.job, bytes * item.count, worker, err);
}

/* RoPE's tensors belong to the arithmetic, and some files leave out what no layer uses. */
static bool may_be_alone(const npk_model *model, const npk_tensor *tensor)
{
    return npk_starts_with(tensor->name, "rope") ||
           npk_rule_is_shared(tensor->rule, &model->dims, tensor->layer);
}

static npk_status pair_up(differ *d, size_t *count, size_t *widest, npk_error *err)
{
    const npk_model *a = d->v.model, *b = d->v.source;
    uint64_t bytes = 0;
    for (size_t i = 0; i < b->tensors.count; i++) {
        const npk_tensor *tensor = b->tensors.items[i];
        if (!npk_model_find(a, tensor->name) && !may_be_alone(b, tensor))
            add(d, "weights", tensor->name, npk_json_string("is only in the second"));
    }
    for (size_t i = 0; i < a->tensors.count; i++) {
        const npk_tensor *left = a->tensors.items[i], *right = npk_model_find(b, left->name);
        if (right && (right->rows != left->rows || right->cols != left->cols))
            add(d, "weights", left->name,
                npk_json_stringf("is [%u, %u] in the first, and [%u, %u] in the second", left->rows,
                                 left->cols, right->rows, right->cols));
        else if (!right && !may_be_alone(a, left))
            add(d, "weights", left->name, npk_json_string("is only in the first"));
        if (!right || right->rows != left->rows || right->cols != left->cols)
            continue;
        size_t bands = NPK_DIV_UP(left->rows, NPK_BAND_ROWS),
               band = sizeof(float) * NPK_BAND_ROWS * left->cols;
        d->pairs[*count] =
            (pair){.sides = {npk_model_unfolded(a, left), npk_model_unfolded(b, right)}};
        NPK_TRY(npk_pieces_add(&d->items, (*count)++, bands, band / 8, err));
        *widest = NPK_MAX(*widest, band);
        bytes += bands * band;
    }
    npk_job_begin(d->v.job, "compare", bytes);
    return NPK_OK;
}

static int furthest_first(const void *left, const void *right)
{
    const pair *a = left, *b = right;
    double x = npk_relative_error(&a->loss), y = npk_relative_error(&b->loss);
    return x != y ? (x < y) - (x > y) : strcmp(a->sides->name, b->sides->name);
}

static npk_status compare_weights(differ *d, npk_error *err)
{
    npk_job *job = d->v.job;
    size_t count = 0, widest = 0;
    d->pairs = npk_arena_alloc(&d->v.arena, d->v.model->tensors.count + 1, sizeof *d->pairs);
    d->comparers = npk_arena_alloc(&d->v.arena, (size_t)job->options.threads, sizeof *d->comparers);
    NPK_TRY(d->pairs && d->comparers ? pair_up(d, &count, &widest, err) : npk_no_memory(err));
    if (!(d->losses = npk_arena_alloc(&d->v.arena, d->items.count + 1, sizeof *d->losses)))
        return npk_no_memory(err);
    for (int i = 0; i < job->options.threads; i++)
        d->comparers[i].reader = (npk_reader){.cpu = job->cpu, .clamp = job->options.clamp};
    NPK_TRY(npk_parallel_for(&job->pool, npk_job_threads(job, 5 * widest), d->items.count,
                             compare_item, d, err));
    for (size_t i = 0; i < d->items.count; i++) {
        d->pairs[d->items.pieces[i].owner].loss.error += d->losses[i].error;
        d->pairs[d->items.pieces[i].owner].loss.norm += d->losses[i].norm;
    }
    qsort(d->pairs, count, sizeof *d->pairs, furthest_first);
    for (const pair *p = d->pairs;
         p < d->pairs + count && npk_relative_error(&p->loss) > SAME_WEIGHTS; p++) {
        double error = npk_relative_error(&p->loss);
        npk_json *row = add(d, "weights", p->sides->name,
                            npk_json_stringf("differs by %.3g relative RMS (%s, %s)", error,
                                             p->sides[0].store->type, p->sides[1].store->type));
        if (row)
            npk_json_put(row, "error", npk_json_real(error, ERROR_DIGITS));
    }
    return NPK_OK;
}

static npk_status compare(differ *d, const char *first, const char *second, npk_error *err)
{
    npk_verifier *v = &d->v;
    v->faults = &v->problems;
    NPK_TRY(npk_source_open(v->job, first, npk_open_options_of(v->job), &v->model, err));
    NPK_TRY(npk_source_open(v->job, second,
                            npk_with_adapters(npk_source_options(v->job, NULL), v->job), &v->source,
                            err));
    NPK_TRY(npk_notes_refuse(&v->model->refusals, first, err));
    NPK_TRY(npk_notes_refuse(&v->source->refusals, second, err));
    if (!npk_families_are_alike(v->model->family, v->source->family))
        npk_notes_add(&v->problems, "family", "is %s in the first, and %s in the second",
                      v->model->family->name, v->source->family->name);
    NPK_TRY(npk_compare_configs(v, err));
    NPK_TRY(add_problems(d, "arithmetic", err));
    NPK_TRY(compare_text(d, err));
    return compare_weights(d, err);
}

npk_status npk_diff_models(npk_job *job, const char *first, const char *second, npk_json **out,
                           npk_error *err)
{
    differ d = {{.job = job}, .differences = npk_json_array()};
    npk_status status = compare(&d, first, second, err);
    *out = status == NPK_OK ? npk_json_object() : NULL;
    if (*out) {
        npk_json_put_bool(*out, "same", !d.count);
        npk_json_put_string(*out, "first", first);
        npk_json_put_string(*out, "second", second);
        npk_json_put_int(*out, "count", d.count);
        npk_json_put(*out, "differences", npk_json_share(d.differences));
    }
    for (int i = 0; d.comparers && i < job->options.threads; i++)
        npk_comparer_free(&d.comparers[i]);
    free(d.items.pieces);
    npk_json_free(d.differences);
    npk_notes_free(&d.v.problems);
    npk_arena_free(&d.v.arena);
    npk_model_free(d.v.model);
    npk_model_free(d.v.source);
    if (status != NPK_OK || !*out)
        return status == NPK_OK ? npk_no_memory(err) : status;
    return d.count ? npk_fail(err, NPK_ERR_CHECK, "%s and %s differ", first, second) : NPK_OK;
}
