/* A model writes its own calibration text. Many texts grow side by side, a token at a time, so that
 * each pass over the weights serves them all. */
#include "base/checked.h"
#include "command/import/corpus.h"
#include "forward/sampler.h"

enum { TEXT_TOKENS = NPK_OWN_TEXT_TOKENS, MOST_ABREAST = 64 };

/* Above 1, since what people write surprises a model more than its own words do. */
#define TEMPERATURE 1.15

typedef struct {
    npk_job *job;
    const npk_corpus *openings;
    npk_corpus *corpus;
    npk_net *net;
    uint32_t vocab;
    float *logits;
    size_t first_text; /* of those that are being written */
    uint32_t position;
    uint32_t latest[MOST_ABREAST];
} author;

/* A text's draws depend on its number alone, and not on which others grow beside it. */
static npk_status choose_token(void *context, size_t row, int worker, npk_error *err)
{
    (void)worker, (void)err;
    author *a = context;
    const npk_tokens *lengths = &a->openings->lengths;
    size_t text = a->first_text + row, opening = text % lengths->count, start = 0;
    for (size_t i = 0; i < opening; i++)
        start += lengths->ids[i];
    a->latest[row] = a->corpus->tokens.ids[text * TEXT_TOKENS + a->position] =
        a->position < lengths->ids[opening]
            ? a->openings->tokens.ids[start + a->position]
            : npk_sample_token(npk_ops_for(a->job->cpu),
                               &(npk_sampling){.temperature = TEMPERATURE, .seed = text},
                               a->position, a->logits + row * a->vocab, NULL, a->vocab);
    return NPK_OK;
}

static npk_status write_texts(author *a, uint32_t count, uint32_t layers, npk_error *err)
{
    npk_job *job = a->job;
    npk_run runs[MOST_ABREAST];
    for (a->position = 0;; a->position++) {
        NPK_TRY(npk_parallel_for(&job->pool, job->options.threads, count, choose_token, a, err));
        NPK_TRY(npk_job_advance(job, count * sizeof(uint32_t), 0, err));
        if (a->position + 1 == TEXT_TOKENS)
            return NPK_OK;
        for (uint32_t i = 0; i < count; i++)
            runs[i] = (npk_run){i, a->position, 1};
        NPK_TRY(npk_net_place(a->net, runs, count, a->latest, err));
        for (uint32_t layer = 0; layer < layers; layer++)
            NPK_TRY(npk_net_layer(a->net, layer, err));
        NPK_TRY(npk_net_logits(a->net, 0, count, a->logits, err));
    }
}

static npk_status write_all(author *a, const npk_model *model, size_t texts, uint64_t memory,
                            npk_arena *arena, npk_error *err)
{
    uint64_t affordable = memory / npk_net_text_bytes(model, TEXT_TOKENS);
    size_t turns = NPK_DIV_UP(texts, NPK_MAX(NPK_MIN(affordable, MOST_ABREAST), 1));
    uint32_t abreast = (uint32_t)NPK_DIV_UP(texts, turns);
    npk_net_room room = {.positions = TEXT_TOKENS, .texts = abreast, .batch = abreast};
    NPK_TRY(npk_net_open(a->job, model, room, NPK_PACKED, arena, &a->net, err));
    if (!(a->logits = npk_arena_alloc(arena, abreast, a->vocab * sizeof(float))))
        return npk_no_memory(err);
    for (size_t i = 0; i < texts * TEXT_TOKENS; i++)
        NPK_TRY(npk_tokens_push(&a->corpus->tokens, 0, err));
    for (size_t i = 0; i < texts; i++)
        NPK_TRY(npk_tokens_push(&a->corpus->lengths, TEXT_TOKENS, err));
    npk_job_begin(a->job, "write text", texts * TEXT_TOKENS * sizeof(uint32_t));
    for (; a->first_text < texts; a->first_text += abreast)
        NPK_TRY(write_texts(a, (uint32_t)NPK_MIN(texts - a->first_text, abreast),
                            model->dims.layers, err));
    return NPK_OK;
}

npk_status npk_corpus_write(npk_job *job, const npk_model *model, const npk_corpus *openings,
                            size_t tokens, uint64_t memory, npk_corpus *corpus, npk_error *err)
{
    npk_arena arena = {0};
    author a = {job, openings, corpus, .vocab = model->dims.vocab};
    corpus->origin = "own";
    npk_status status = write_all(&a, model, NPK_MAX(tokens / TEXT_TOKENS, 1), memory, &arena, err);
    npk_arena_free(&arena);
    return status;
}
