#include "command/import/quantiser.h"

#include <stdlib.h>
#include <string.h>

#include "base/checked.h"
#include "command/import/importance.h"
#include "command/import/recipe.h"
#include "kernel/product.h"
#include "source/open.h"

#define USUAL_MEMORY 6e9
enum { USUAL_TOKENS = 32768, FEWEST_TOKENS = 256, MOST_TOKENS = 1 << 20 };

npk_status npk_quantiser_parse(npk_quantiser *q, npk_job *job, npk_error *err)
{
    const npk_options *o = &job->options;
    q->job = job;
    if (o->quantiser && !npk_matches_any(o->quantiser, "quick search minmax"))
        return npk_fail(err, NPK_ERR_USAGE, "--quantiser is '%s'; expected quick, search or minmax",
                        o->quantiser);
    if (o->calibrate + !!o->imatrix + !!o->quantiser > 1)
        return npk_fail(err, NPK_ERR_USAGE,
                        "give only one of --calibrate, --imatrix and --quantiser");
    if (!o->calibrate && (o->calibration_text || o->calibration_tokens || o->memory))
        return npk_fail(err, NPK_ERR_USAGE,
                        "--text, --calibration-tokens and --memory need --calibrate");
    if (o->calibration_tokens &&
        (o->calibration_tokens < FEWEST_TOKENS || o->calibration_tokens > MOST_TOKENS))
        return npk_fail(err, NPK_ERR_USAGE, "--calibration-tokens is %u; expected %d to %d",
                        o->calibration_tokens, FEWEST_TOKENS, MOST_TOKENS);
    q->choice = o->calibrate                        ? NPK_CHOSEN_BY_CALIBRATION
                : o->imatrix                        ? NPK_CHOSEN_BY_IMATRIX
                : npk_equal(o->quantiser, "search") ? NPK_CHOSEN_BY_SEARCH
                : npk_equal(o->quantiser, "minmax") ? NPK_CHOSEN_BY_MINMAX
                                                    : NPK_CHOSEN_QUICKLY;
    return NPK_OK;
}

void npk_quantiser_free(npk_quantiser *q)
{
    npk_corpus_free(&q->corpus);
}

static double memory_limit(const npk_quantiser *q)
{
    return q->job->options.memory ? (double)q->job->options.memory : USUAL_MEMORY;
}

/* Operations a second, from the fastest product in a fifth of a second. It can take that long for
 * new threads to get cores of their own. */
static npk_status measure_speed(npk_job *job, double *speed, npk_error *err)
{
    enum { SIDE = 768, DEPTH = 256 };
    npk_rows c = {calloc((size_t)2 * SIDE * SIDE, sizeof(float)), SIDE};
    npk_status status = c.at ? NPK_OK : npk_no_memory(err);
    *speed = 1;
    for (double end = npk_os_seconds() + 0.2; status == NPK_OK && npk_os_seconds() < end;) {
        npk_rows zeros = {npk_row(c, SIDE), SIDE};
        double start = npk_os_seconds();
        status = npk_product_add(job, &(npk_product){c, zeros, zeros, SIDE, SIDE, .k = DEPTH}, err);
        *speed = fmax(*speed, 2.0 * SIDE * SIDE * DEPTH / (npk_os_seconds() - start + 1e-6));
    }
    free(c.at);
    return status;
}

/* Takes fewer tokens than asked for if they would not fit. */
static npk_status prepare_calibration(npk_quantiser *q, npk_error *err)
{
    static const double efficiency = 0.8; /* attention, decoding and waiting are not in the flops */
    const npk_model *model = q->plan->model;
    const npk_options *o = &q->job->options;
    NPK_TRY(npk_net_check(model, err));
    npk_recipe_cost cost = npk_full_recipe_cost(model);
    double affordable = (memory_limit(q) - cost.fixed_bytes) / cost.bytes_per_token, speed;
    if (affordable < FEWEST_TOKENS)
        return npk_fail(err, NPK_ERR_USAGE,
                        "calibrating this model takes at least %.0f MB; raise --memory, or leave "
                        "out --calibrate",
                        ceil((cost.fixed_bytes + FEWEST_TOKENS * cost.bytes_per_token) / 1e6));
    q->tokens = o->calibration_tokens ? o->calibration_tokens : USUAL_TOKENS;
    bool cut = affordable < (double)q->tokens;
    if (cut)
        q->tokens = (size_t)affordable;
    if (o->calibration_text)
        NPK_TRY(npk_corpus_read(q->job, model, o->calibration_text, q->tokens, &q->corpus, err));
    cut &= !o->calibration_text || q->corpus.tokens.count == q->tokens;
    q->tokens =
        o->calibration_text ? q->corpus.tokens.count : q->tokens - q->tokens % NPK_OWN_TEXT_TOKENS;

    NPK_TRY(measure_speed(q->job, &speed, err));
    double tokens = (double)q->tokens, writing = o->calibration_text ? 0 : cost.forward_flops;
    q->seconds =
        (cost.fixed_flops + tokens * (cost.flops_per_token + writing)) / (efficiency * speed);
    q->bytes = cost.fixed_bytes + tokens * cost.bytes_per_token;
    npk_notice(q->job, "calibrating on %zu tokens%s should take about %.0f %s and %.1f GB",
               q->tokens, cut ? ", as many as --memory holds," : "",
               ceil(q->seconds < 120 ? q->seconds : q->seconds / 60),
               q->seconds < 120 ? "s" : "minutes", ceil(q->bytes / 1e8) / 10);
    return NPK_OK;
}

npk_status npk_quantiser_prepare(npk_quantiser *q, npk_plan *plan, npk_error *err)
{
    npk_job *job = q->job;
    q->plan = plan;
    for (size_t i = 0; i < plan->count; i++)
        if (npk_slot_takes_guide(plan->steps[i].slot, 0))
            q->guided_bytes += plan->steps[i].slot->entry.size;
    if (job->options.imatrix)
        NPK_TRY(npk_importance_open(plan, job->options.imatrix, &q->importance, err));
    if (!q->guided_bytes && (job->options.calibrate || job->options.imatrix))
        npk_notice(job, "no matrix gets new 4-bit codes, so --%s changes nothing",
                   job->options.calibrate ? "calibrate" : "imatrix");
    if (!q->guided_bytes)
        q->choice = NPK_MIN(q->choice, NPK_CHOSEN_BY_SEARCH);
    for (size_t i = 0; i < plan->count; i++)
        plan->steps[i].record.choice = npk_slot_takes_guide(plan->steps[i].slot, 0)
                                           ? q->choice
                                           : NPK_MIN(q->choice, NPK_CHOSEN_BY_SEARCH);
    return q->choice == NPK_CHOSEN_BY_CALIBRATION ? prepare_calibration(q, err) : NPK_OK;
}

/* A model that cannot be run still imports. If its file is at fault, the search will say so. */
static npk_status guide_quickly(npk_quantiser *q, npk_writer *writer, npk_error *err)
{
    const npk_model *model = q->plan->model;
    npk_error why;
    npk_status status = npk_corpus_built_in(q->job, model, &q->corpus, &why);
    q->tokens = q->corpus.tokens.count;
    if (status == NPK_OK)
        status =
            npk_follow_recipe(q->job, q->plan, writer, &q->corpus, false, &q->rare_experts, &why);
    if (status != NPK_ERR_INPUT)
        return status == NPK_OK ? NPK_OK : npk_fail(err, status, "%s", why.message);
    npk_notice(q->job, "the model cannot be run, so codes are chosen by the plain search: %.*s",
               (int)strcspn(why.message, "\n"), why.message);
    q->choice = q->choice == NPK_CHOSEN_QUICKLY ? NPK_CHOSEN_BY_SEARCH : q->choice;
    return NPK_OK;
}

static npk_status guide(npk_quantiser *q, npk_choice choice, npk_writer *writer, npk_error *err)
{
    bool done = choice <= NPK_CHOSEN_BY_SEARCH;
    if (!done)
        npk_job_begin(q->job, choice == NPK_CHOSEN_BY_CALIBRATION ? "calibrate" : "quantise",
                      q->guided_bytes);
    if (choice == NPK_CHOSEN_BY_CALIBRATION)
        return npk_follow_recipe(q->job, q->plan, writer, &q->corpus, true, &q->rare_experts, err);
    if (choice == NPK_CHOSEN_BY_IMATRIX)
        NPK_TRY(npk_importance_write(q->plan, &q->importance, writer, &done, err));
    return done ? NPK_OK : guide_quickly(q, writer, err);
}

static npk_status write_by(npk_quantiser *q, npk_choice choice, npk_file *file, uint64_t *clamped,
                           npk_error *err)
{
    npk_arena arena = {0};
    npk_writer *writer;
    npk_requant method = choice == NPK_CHOSEN_BY_MINMAX ? NPK_REQUANT_MINMAX : NPK_REQUANT_SEARCH;
    npk_status status = npk_writer_open(q->plan, q->job, method, file, &arena, &writer, err);
    if (status == NPK_OK)
        status = guide(q, choice, writer, err);
    if (status == NPK_OK)
        status = npk_write_rest(writer, clamped, err);
    npk_arena_free(&arena);
    return status;
}

/* The text comes from a first, quick import, which is a third of the source's size: every token
 * reads all the weights, and those must stay in memory. */
static npk_status write_own_text(npk_quantiser *q, const char *dir, npk_file *file, npk_error *err)
{
    const npk_encoding *encoding = q->plan->encoding;
    size_t tokens = q->tokens;
    uint64_t clamped;
    NPK_TRY(write_by(q, NPK_CHOSEN_QUICKLY, file, &clamped, err));
    npk_corpus_free(&q->corpus);
    q->tokens = tokens;

    npk_job quiet = {.options = q->job->options, .cpu = q->job->cpu};
    npk_open_options as_written = {.target = encoding->target->name, .encoding = encoding->name};
    npk_corpus openings = {0};
    npk_model *draft;
    npk_status status = npk_source_open(&quiet, dir, as_written, &draft, err);
    npk_job_free(&quiet);
    if (status == NPK_OK)
        status = npk_corpus_openings(q->job, q->plan->model, &openings, err);
    /* The draft is mapped, and counts too, though the system can take its pages back. */
    double caches = fmax(q->bytes - (double)q->guided_bytes - 64e6, q->bytes / 4);
    if (status == NPK_OK)
        status =
            npk_corpus_write(q->job, draft, &openings, tokens, (uint64_t)caches, &q->corpus, err);
    npk_corpus_free(&openings);
    npk_model_free(draft);
    return status;
}

npk_status npk_quantiser_write(npk_quantiser *q, const char *dir, npk_file *file, uint64_t *clamped,
                               npk_error *err)
{
    if (q->choice == NPK_CHOSEN_BY_CALIBRATION) {
        npk_job_deliver_notices(q->job);
        if (!q->corpus.tokens.count)
            NPK_TRY(write_own_text(q, dir, file, err));
    }
    NPK_TRY(write_by(q, q->choice, file, clamped, err));
    return npk_file_sync(file, err);
}

void npk_quantiser_describe(const npk_quantiser *q, bool costs, npk_json *object)
{
    const npk_options *o = &q->job->options;
    npk_json_put_null(object, "calibration");
    if (q->choice <= NPK_CHOSEN_BY_SEARCH)
        return;
    npk_json *found = npk_json_object();
    npk_json_put_string(found, "quantiser", npk_choice_name(q->choice));
    npk_json_put_optional(found, "text", q->corpus.origin);
    npk_json_put_int(found, "tokens", q->tokens);
    npk_json_put_optional(found, "imatrix", o->imatrix ? npk_path_file_name(o->imatrix) : NULL);
    npk_json_put_int(found, "rare_experts", q->rare_experts);
    if (costs && o->calibrate) {
        npk_json_put(found, "expected_seconds", npk_json_real(q->seconds, 2));
        npk_json_put_int(found, "expected_bytes", q->bytes);
    }
    npk_json_put(object, "calibration", found);
}
