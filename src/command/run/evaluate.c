#include "command/run/evaluate.h"

#include <math.h>
#include <string.h>

#include "base/checked.h"
#include "base/parallel.h"
#include "codec/floats.h"
#include "command/run/eval_text.h"
#include "forward/net.h"
#include "kernel/ops.h"
#include "q4nx/container.h"
#include "source/open.h"
#include "text/passage.h"

/* Two models have parted where their hidden states first differ by this relative RMS error.
 * Four-bit weights stay below it. */
static const double PARTED = 0.5;

/* A head may have this many more rows than its source, as padding. */
enum { VOCAB_PADDING = 256 };
enum { DEFAULT_WINDOW = 2048 };

/* Neighbouring tokens are not independent, so the standard error is taken over runs of this many.
 */
enum { RUN = 16 };

enum { PACKED, SOURCE, SIDES };

typedef struct {
    double surprise[SIDES]; /* -log of the next token's probability */
    double divergence;
    bool agree;
} score;

typedef struct {
    npk_job *job;
    const npk_evaluate_request *request;
    npk_arena arena;
    npk_model *models[SIDES];
    npk_net *nets[SIDES];
    float *logits[SIDES];
    uint32_t vocab; /* the ids that both have */

    npk_tokens tokens;
    int64_t bos;
    bool tokenizers_compared, tokenizers_agree;

    const uint32_t *targets; /* of the rows being scored */
    score rows[NPK_LOGIT_ROWS], total;
    size_t scored, agreed;
    double worst;
    double run_sum, run_squares; /* of the divergence over runs of RUN tokens */
    npk_loss *by_layer;          /* the embedding, then each layer; or NULL */
} trial;

static npk_status check_sizes(trial *t, npk_error *err)
{
    const npk_dims *a = &t->models[PACKED]->dims, *b = &t->models[SOURCE]->dims;
    const char *packed = t->models[PACKED]->path, *source = t->models[SOURCE]->path;
    t->vocab = NPK_MIN(a->vocab, b->vocab);
    if (NPK_MAX(a->vocab, b->vocab) - t->vocab >= VOCAB_PADDING)
        return npk_refuse(err, "%s has %u tokens and %s has %u; is that its source?", packed,
                          a->vocab, source, b->vocab);
    if (t->request->by_layer && (a->layers != b->layers || a->hidden != b->hidden))
        return npk_refuse(err,
                          "%s has %u layers of width %u and %s has %u of width %u, so they "
                          "cannot be compared by layer",
                          packed, a->layers, a->hidden, source, b->layers, b->hidden);
    return NPK_OK;
}

static npk_status encode_with(trial *t, int side, const npk_passage *passage, npk_tokens *tokens,
                              npk_error *err)
{
    npk_encoder encoder;
    npk_arena arena = {0};
    npk_status status = npk_encoder_open(&encoder, t->job, t->models[side], passage, &arena, err);
    if (status == NPK_OK)
        status = npk_encode_passage(&encoder, passage, tokens, err);
    if (side == PACKED)
        t->bos = encoder.lead;
    npk_arena_free(&arena);
    return status;
}

/* The models share their tokens, so a broken tokenizer would not show in the divergence. */
static npk_status compare_tokenizers(trial *t, const npk_passage *passage, npk_error *err)
{
    npk_tokens theirs = {0};
    npk_error why;
    npk_status status = encode_with(t, SOURCE, passage, &theirs, &why);
    size_t same = 0;
    while (same < NPK_MIN(theirs.count, t->tokens.count) && theirs.ids[same] == t->tokens.ids[same])
        same++;
    t->tokenizers_compared = status == NPK_OK;
    t->tokenizers_agree = same == theirs.count && same == t->tokens.count;
    npk_tokens_free(&theirs);
    if (status == NPK_ERR_INPUT)
        npk_notice(t->job,
                   "the tokenizers were not compared: the source has none that can be used");
    else if (status != NPK_OK)
        return npk_fail(err, status, "%s", why.message);
    else if (!t->tokenizers_agree)
        npk_notice(t->job,
                   "the directory's tokenizer and the source's part at token %zu of the "
                   "text; both models were given the directory's tokens",
                   same);
    return NPK_OK;
}

static npk_status read_tokens(trial *t, npk_error *err)
{
    const npk_evaluate_request *request = t->request;
    npk_passage passage = {request->text_name ? request->text_name : "the text", request->text,
                           request->text_size, request->tokens, request->token_count};
    if (!passage.text && !passage.ids) {
        const char *text = npk_eval_text(&t->arena);
        if (!text)
            return npk_no_memory(err);
        passage = (npk_passage){"the built-in text", text, strlen(text), NULL, 0};
    }
    NPK_TRY(encode_with(t, PACKED, &passage, &t->tokens, err));
    if (t->tokens.count + (t->bos >= 0) < 2)
        return npk_refuse(err, "%s is too short: it takes two tokens to predict one",
                          passage.origin);
    for (size_t i = 0; i < t->tokens.count; i++)
        if (t->tokens.ids[i] >= t->vocab)
            return npk_refuse_token_id(t->models[SOURCE], t->tokens.ids[i], t->vocab, err);
    return passage.text ? compare_tokenizers(t, &passage, err) : NPK_OK;
}

/* With p the source's probabilities and q the packed model's, the divergence is
 * sum p (log p - log q). */
static npk_status score_row(void *context, size_t row, int worker, npk_error *err)
{
    (void)worker, (void)err;
    trial *t = context;
    const float *packed = t->logits[PACKED] + row * t->models[PACKED]->dims.vocab;
    const float *source = t->logits[SOURCE] + row * t->models[SOURCE]->dims.vocab;
    uint32_t packed_top = npk_largest(packed, t->vocab), source_top = npk_largest(source, t->vocab);
    double packed_sum = 0, source_sum = 0, gap = 0;
    for (uint32_t id = 0; id < t->vocab; id++) {
        float p = source[id] - source[source_top], q = packed[id] - packed[packed_top];
        double weight = expf(p);
        source_sum += weight;
        packed_sum += expf(q);
        gap += weight * ((double)p - q);
    }
    uint32_t target = t->targets[row];
    t->rows[row] = (score){
        .surprise = {log(packed_sum) + packed[packed_top] - packed[target],
                     log(source_sum) + source[source_top] - source[target]},
        .divergence = fmax(gap / source_sum + log(packed_sum / source_sum), 0),
        .agree = packed_top == source_top,
    };
    return NPK_OK;
}

static npk_status score_batch(trial *t, const uint32_t *targets, uint32_t count, npk_error *err)
{
    for (uint32_t at = 0; at < count; at += NPK_LOGIT_ROWS) {
        uint32_t rows = NPK_MIN(count - at, NPK_LOGIT_ROWS);
        for (int side = 0; side < SIDES; side++)
            NPK_TRY(npk_net_logits(t->nets[side], at, rows, t->logits[side], err));
        t->targets = targets + at;
        NPK_TRY(npk_parallel_for(&t->job->pool, t->job->options.threads, rows, score_row, t, err));
        for (const score *row = t->rows; row < t->rows + rows; row++) {
            for (int side = 0; side < SIDES; side++)
                t->total.surprise[side] += row->surprise[side];
            t->total.divergence += row->divergence;
            t->worst = fmax(t->worst, row->divergence);
            t->agreed += row->agree;
            t->run_sum += row->divergence;
            if (++t->scored % RUN == 0) {
                t->run_squares += t->run_sum * t->run_sum;
                t->run_sum = 0;
            }
        }
    }
    return NPK_OK;
}

/* Every token counts alike, or the first, whose state is far larger than the rest, would decide. */
static void compare_hidden(trial *t, uint32_t count, npk_loss *sum)
{
    size_t width = t->models[PACKED]->dims.hidden;
    for (size_t i = 0; i < count; i++) {
        npk_loss loss = {0};
        npk_floats_compare(t->job->cpu, npk_net_hidden(t->nets[PACKED]) + i * width,
                           npk_net_hidden(t->nets[SOURCE]) + i * width, width, &loss);
        sum->error += loss.norm > 0 ? loss.error / loss.norm : loss.error > 0;
        sum->norm++;
    }
}

static npk_status feed_both(trial *t, const uint32_t *tokens, uint32_t count, npk_error *err)
{
    if (!t->by_layer) {
        NPK_TRY(npk_net_feed(t->nets[PACKED], tokens, count, err));
        return npk_net_feed(t->nets[SOURCE], tokens, count, err);
    }
    for (uint32_t step = 0; step <= t->models[PACKED]->dims.layers; step++) {
        for (int side = 0; side < SIDES; side++)
            NPK_TRY(step ? npk_net_layer(t->nets[side], step - 1, err)
                         : npk_net_embed(t->nets[side], tokens, count, err));
        compare_hidden(t, count, &t->by_layer[step]);
    }
    return NPK_OK;
}

/* Each token but the first is predicted from those before it. */
static npk_status score_window(trial *t, const uint32_t *tokens, uint32_t count, npk_error *err)
{
    for (int side = 0; side < SIDES; side++)
        npk_net_resume(t->nets[side], 0, count);
    for (uint32_t at = 0; at + 1 < count; at += NPK_NET_BATCH) {
        uint32_t batch = NPK_MIN(count - 1 - at, NPK_NET_BATCH);
        NPK_TRY(feed_both(t, tokens + at, batch, err));
        NPK_TRY(score_batch(t, tokens + at + 1, batch, err));
        NPK_TRY(npk_job_advance(t->job, batch * sizeof *tokens, 0, err));
    }
    return NPK_OK;
}

static npk_status choose_window(const trial *t, uint32_t *window, npk_error *err)
{
    uint32_t context =
        NPK_MIN(npk_net_context(t->models[PACKED]), npk_net_context(t->models[SOURCE]));
    *window = t->request->window ? t->request->window : NPK_MIN(context, DEFAULT_WINDOW);
    if (*window > context || *window < 2)
        return npk_refuse(err,
                          "a window of %u tokens does not fit: it takes 2, and the context "
                          "holds %u",
                          *window, context);
    *window = (uint32_t)NPK_MIN(*window, t->tokens.count + (t->bos >= 0));
    return NPK_OK;
}

static npk_status compare(trial *t, npk_error *err)
{
    const npk_evaluate_request *request = t->request;
    if (!request->path || !request->source || (request->text && request->tokens))
        return npk_fail(
            err, NPK_ERR_USAGE,
            "an evaluation needs `path` and `source`, and takes `text` or `tokens` but not both");
    NPK_TRY(npk_source_open(t->job, request->path, npk_open_options_of(t->job), &t->models[PACKED],
                            err));
    NPK_TRY(npk_net_check(t->models[PACKED], err));
    npk_arithmetic arithmetic;
    NPK_TRY(
        npk_arithmetic_choose(t->models[PACKED], request->in_float, request->as, &arithmetic, err));
    const npk_container *container = t->models[PACKED]->container;
    const npk_manifest *manifest = container ? container->manifest : NULL;

    NPK_TRY(npk_source_open(t->job, t->request->source,
                            npk_with_adapters(npk_source_options(t->job, manifest), t->job),
                            &t->models[SOURCE], err));
    npk_notice_missing_adapters(t->job, manifest);
    NPK_TRY(npk_net_check(t->models[SOURCE], err));
    NPK_TRY(check_sizes(t, err));
    NPK_TRY(read_tokens(t, err));

    uint32_t window, lead = t->bos >= 0;
    NPK_TRY(choose_window(t, &window, err));
    for (int side = 0; side < SIDES; side++) {
        const npk_model *model = t->models[side];
        NPK_TRY(npk_net_open(t->job, model, (npk_net_room){.positions = window},
                             side == SOURCE ? NPK_IN_FLOAT : arithmetic, &t->arena, &t->nets[side],
                             err));
        t->logits[side] =
            npk_arena_alloc(&t->arena, model->dims.vocab, NPK_LOGIT_ROWS * sizeof(float));
    }
    uint32_t *tokens = npk_arena_alloc(&t->arena, window, sizeof *tokens);
    npk_loss *by_layer =
        npk_arena_alloc(&t->arena, t->models[PACKED]->dims.layers + 1, sizeof *by_layer);
    if (!tokens || !by_layer || !t->logits[PACKED] || !t->logits[SOURCE])
        return npk_no_memory(err);
    t->by_layer = t->request->by_layer ? by_layer : NULL;

    npk_job_begin(t->job, "eval", t->tokens.count * sizeof *tokens);
    tokens[0] = (uint32_t)t->bos;
    for (size_t at = 0; at < t->tokens.count; at += window - lead) {
        uint32_t count = (uint32_t)NPK_MIN(t->tokens.count - at, window - lead);
        memcpy(tokens + lead, t->tokens.ids + at, count * sizeof *tokens);
        NPK_TRY(score_window(t, tokens, lead + count, err));
    }
    return NPK_OK;
}

static void put_layers(npk_json *report, const trial *t)
{
    npk_json *errors = npk_json_array();
    int64_t parted = INT64_MAX;
    for (uint32_t step = 0; step <= t->models[PACKED]->dims.layers; step++) {
        double error = sqrt(t->by_layer[step].error / t->by_layer[step].norm);
        if (error > PARTED)
            parted = NPK_MIN(parted, (int64_t)step - 1);
        if (step)
            npk_json_push(errors, npk_json_real(error, 4));
        else
            npk_json_put(report, "embedding_error", npk_json_real(error, 4));
    }
    npk_json_put(report, "layer_errors", errors);
    if (parted == INT64_MAX)
        npk_json_put_null(report, "parts_at_layer");
    else
        npk_json_put_int(report, "parts_at_layer", parted);
}

static npk_json *perplexity(const trial *t, int side)
{
    return npk_json_real(exp(fmin(t->total.surprise[side] / (double)t->scored, 700)), 7);
}

/* Null for a text of less than two runs. */
static void put_standard_error(npk_json *report, const trial *t)
{
    double runs = floor((double)t->scored / RUN), mean = (t->total.divergence - t->run_sum) / runs;
    if (runs < 2)
        npk_json_put_null(report, "kl_standard_error");
    else
        npk_json_put(report, "kl_standard_error",
                     npk_json_real(
                         sqrt(fmax(t->run_squares / runs - mean * mean, 0) / (runs - 1)) / RUN, 3));
}

static npk_json *describe(const trial *t)
{
    npk_json *report = npk_json_object();
    double count = (double)t->scored;
    npk_json_put_string(report, "model", t->models[PACKED]->path);
    npk_json_put_int(report, "tokens", t->scored);
    npk_json_put(report, "perplexity", perplexity(t, PACKED));
    npk_json_put(report, "source_perplexity", perplexity(t, SOURCE));
    npk_json_put(report, "kl_mean", npk_json_real(t->total.divergence / count, 6));
    put_standard_error(report, t);
    npk_json_put_optional(report, "as", t->request->as);
    npk_json_put(report, "kl_max", npk_json_real(t->worst, 6));
    npk_json_put(report, "top1_agreement", npk_json_real((double)t->agreed / count, 6));
    npk_json_put_string(report, "weights", npk_net_weights(t->nets[PACKED]));
    if (t->tokenizers_compared)
        npk_json_put_bool(report, "tokenizers_agree", t->tokenizers_agree);
    else
        npk_json_put_null(report, "tokenizers_agree");
    if (t->by_layer)
        put_layers(report, t);
    return report;
}

static npk_status judge(const trial *t, npk_error *err)
{
    double limit = t->request->max_kl, mean = t->total.divergence / (double)t->scored;
    if (t->request->has_max_kl && mean > limit)
        return npk_fail(err, NPK_ERR_CHECK,
                        "the mean KL divergence is %.4g, above the limit of %g%s", mean, limit,
                        t->by_layer ? "" : "; --layers shows where the models part");
    if (t->request->has_max_kl && t->tokenizers_compared && !t->tokenizers_agree)
        return npk_fail(err, NPK_ERR_CHECK,
                        "the directory's tokenizer gives other tokens than the "
                        "source's; import it again, or copy the model's own tokenizer.json");
    return NPK_OK;
}

npk_status npk_evaluate_model(npk_job *job, const npk_evaluate_request *request, npk_json **report,
                              npk_error *err)
{
    trial t = {.job = job, .request = request};
    npk_status status = compare(&t, err);
    *report = status == NPK_OK ? describe(&t) : NULL;
    if (status == NPK_OK)
        status = *report ? judge(&t, err) : npk_no_memory(err);
    npk_tokens_free(&t.tokens);
    npk_arena_free(&t.arena);
    for (int side = 0; side < SIDES; side++)
        npk_model_free(t.models[side]);
    return status;
}
