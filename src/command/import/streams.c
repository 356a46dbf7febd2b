#include "command/import/streams.h"

#include <float.h>
#include <string.h>

#include "base/checked.h"

/* A batch's activations are four times this many floats. */
enum { BATCH_FLOATS = 4 << 20 };

static npk_status cut_batches(npk_streams *s, uint32_t room, npk_arena *arena, npk_error *err)
{
    const npk_tokens *lengths = &s->corpus->lengths;
    npk_batch *batch = s->batches = npk_arena_alloc(arena, lengths->count, sizeof *batch);
    npk_run *runs = npk_arena_alloc(arena, 2 * lengths->count, sizeof *runs);
    if (!batch || !runs || !(s->is_first = npk_arena_alloc(arena, s->count, sizeof(bool))))
        return npk_no_memory(err);
    s->runs[NPK_EXACT] = runs;
    s->runs[NPK_WRITTEN] = runs + lengths->count;
    for (size_t text = 0, token = 0; text < lengths->count; token += lengths->ids[text++]) {
        for (size_t id = text; id < 2 * lengths->count; id += lengths->count)
            runs[id] = (npk_run){(uint32_t)id, 0, lengths->ids[text]};
        if (batch->tokens + lengths->ids[text] > room)
            *++batch = (npk_batch){.first_text = text, .first_token = token};
        batch->texts++;
        batch->tokens += lengths->ids[text];
        s->is_first[token] = true;
    }
    s->batches_end = batch + 1;
    return NPK_OK;
}

static npk_status place(npk_streams *s, npk_stream_id stream, const npk_batch *batch, bool embed,
                        npk_error *err)
{
    return npk_net_place(s->net, s->runs[stream] + batch->first_text, batch->texts,
                         embed ? s->corpus->tokens.ids + batch->first_token : NULL, err);
}

static void take_back(npk_streams *s, npk_stream_id stream, const npk_batch *batch)
{
    memcpy(s->streams[stream] + batch->first_token * s->width, s->net->hidden,
           batch->tokens * s->width * sizeof(float));
}

npk_status npk_streams_open(npk_streams *s, const npk_model *model, npk_arena *arena,
                            npk_error *err)
{
    const npk_tokens *lengths = &s->corpus->lengths;
    bool full = s->last == NPK_WRITTEN;
    s->count = s->corpus->tokens.count;
    s->width = model->dims.hidden;
    npk_net_room room = {.texts = (uint32_t)lengths->count * (s->last + 1), .by_layer = true};
    for (size_t i = 0; i < lengths->count; i++)
        room.positions = NPK_MAX(room.positions, lengths->ids[i]);
    size_t affordable = full ? s->count : BATCH_FLOATS / NPK_MAX(model->dims.ffn, s->width);
    room.batch = (uint32_t)NPK_MAX(room.positions, NPK_MIN(affordable, NPK_LARGEST_BATCH));
    NPK_TRY(npk_net_open(s->job, model, room, NPK_IN_FLOAT, arena, &s->net, err));
    NPK_TRY(cut_batches(s, room.batch, arena, err));

    s->streams[NPK_EXACT] = npk_net_allocate(s->net, s->count, s->width);
    s->streams[NPK_WRITTEN] = npk_net_allocate(s->net, full * s->count, s->width);
    s->misses = npk_net_allocate(s->net, full * s->count, s->width);
    s->inputs = npk_net_allocate(s->net, s->count, s->net->widest_mixed);
    s->weights = npk_net_allocate(s->net, s->count, 1);
    if (!s->streams[0] || !s->streams[1] || !s->misses || !s->inputs || !s->weights)
        return npk_no_memory(err);
    for (const npk_batch *batch = s->batches; batch < s->batches_end; batch++) {
        NPK_TRY(place(s, NPK_EXACT, batch, true, err));
        for (npk_stream_id stream = NPK_EXACT; stream <= s->last; stream++)
            take_back(s, stream, batch);
    }
    return NPK_OK;
}

npk_status npk_streams_load(npk_streams *s, const npk_block *block, npk_stream_id stream,
                            const npk_batch *batch, npk_error *err)
{
    /* Embedding is what makes the layers' own inputs. */
    NPK_TRY(place(s, stream, batch, block->kind == NPK_BLOCK_LAYER_INPUT, err));
    memcpy(s->net->hidden, s->streams[stream] + batch->first_token * s->width,
           batch->tokens * s->width * sizeof(float));
    npk_block_normalise(s->net, block);
    return npk_job_advance(s->job, 0, 0, err);
}

void npk_streams_keep(npk_streams *s, const npk_block *block, npk_stream_id stream,
                      const npk_batch *batch)
{
    npk_block_add(s->net, block);
    take_back(s, stream, batch);
}

npk_status npk_streams_advance(npk_streams *s, const npk_block *block, npk_stream_id stream,
                               npk_error *err)
{
    for (const npk_batch *batch = s->batches; batch < s->batches_end; batch++) {
        NPK_TRY(npk_streams_load(s, block, stream, batch, err));
        NPK_TRY(block->run(s->net, block, err));
        npk_streams_keep(s, block, stream, batch);
    }
    return NPK_OK;
}

bool npk_streams_want(const npk_streams *s, const npk_linear *linear, uint32_t expert)
{
    for (size_t i = 0; i < linear->count; i++)
        if (npk_writer_wants(s->writer, (npk_matrix){linear->matrices[i], expert}))
            return true;
    return false;
}

static npk_status write_matrices(npk_streams *s, const npk_linear *linear, uint32_t expert,
                                 const npk_guide *guide, npk_choice choice, npk_linear *written,
                                 npk_error *err)
{
    const npk_tensor *views[NPK_MAX_PROJECTED];
    for (size_t i = 0; i < linear->count; i++) {
        npk_matrix matrix = {views[i] = linear->matrices[i], expert};
        if (!npk_writer_wants(s->writer, matrix))
            continue;
        NPK_TRY(npk_write_guided(s->writer, matrix, guide, choice, err));
        if (written)
            NPK_TRY(npk_read_back(s->writer, matrix, &views[i], err));
    }
    return written ? npk_linear_of(s->net, views, linear->count, written, err) : NPK_OK;
}

npk_status npk_streams_fit(npk_streams *s, const npk_linear *linear, uint32_t expert,
                           const npk_sample *sample, bool full, npk_linear *written, npk_error *err)
{
    if (written)
        *written = *linear;
    if (!npk_streams_want(s, linear, expert))
        return NPK_OK;
    npk_arena arena = {0};
    npk_guide guide;
    npk_status status =
        (full ? npk_guide_of_moments : npk_guide_of_sketch)(s->job, sample, &arena, &guide, err);
    if (status == NPK_OK)
        status =
            write_matrices(s, linear, expert, &guide,
                           full ? NPK_CHOSEN_BY_CALIBRATION : NPK_CHOSEN_QUICKLY, written, err);
    npk_arena_free(&arena);
    return status;
}

float npk_weight_against(const npk_streams *s, const float *row)
{
    float squares;
    npk_rows one = {(float *)row, 0};
    s->net->ops->dots((npk_rows){&squares, 0}, one, one, 1, 1, s->width);
    return squares > 0x1p-60f ? (float)s->width / squares : 0;
}
