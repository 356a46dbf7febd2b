/* What a pack's own data can vouch for: a finished download, a tied head, and rope_theta. */
#include <math.h>

#include "base/checked.h"
#include "source/ryzen/pack.h"

#define ALIKE 0.99 /* the correlation above which two samples are the same thing */

npk_status npk_ryzen_note_matrix(npk_ryzen_pack *pack, const npk_file *file, npk_region matrix)
{
    npk_regions *last = NULL;
    for (size_t i = 0; i < pack->last_matrices.count; i++) {
        npk_regions *other = pack->last_matrices.items[i];
        last = other->file == file ? other : last;
    }
    if (!last)
        NPK_TRY(npk_regions_add(&pack->last_matrices, pack->arena, file, 1, &last, pack->err));
    if (matrix.offset >= last->items->offset)
        *last->items = matrix;
    last->count = 1;
    return NPK_OK;
}

typedef struct {
    double count, x, y, xx, yy, xy;
} moments;

static inline void add_pair(moments *m, double x, double y)
{
    m->count++;
    m->x += x;
    m->y += y;
    m->xx += x * x;
    m->yy += y * y;
    m->xy += x * y;
}

static double ratio(double a, double b)
{
    return b > 0 ? a / b : 0;
}

static double correlation(const moments *m)
{
    double spread = (m->count * m->xx - m->x * m->x) * (m->count * m->yy - m->y * m->y);
    return ratio(m->count * m->xy - m->x * m->y, sqrt(NPK_MAX(spread, 0)));
}

/* The head. A wrong layout spoils every band, so bands spread from the first to the last tell as
 * much as all of them would. */

enum { SAMPLED_WEIGHTS = 1 << 19, FEWEST_BANDS = 8 };

typedef struct {
    moments moments; /* x is the head, y the embedding */
    double error;    /* sums of magnitudes: of x - y, */
    double floor;    /* of what rounding y to 16 levels a block loses, */
    double size;     /* and of y */
} comparison;

static void compare_block(comparison *c, const float *head, const float *embedding, size_t count)
{
    float low = embedding[0], high = low;
    for (size_t i = 0; i < count; i++) {
        low = NPK_MIN(low, embedding[i]);
        high = NPK_MAX(high, embedding[i]);
    }
    double step = ((double)high - low) / 15, per_step = ratio(1, step);
    comparison sums = *c;
    for (size_t i = 0; i < count; i++) {
        double x = head[i], y = embedding[i], above = y - low;
        add_pair(&sums.moments, x, y);
        sums.error += fabs(x - y);
        sums.floor += fabs(above - (int)(above * per_step + 0.5) * step);
        sums.size += fabs(y);
    }
    *c = sums;
}

static npk_status compare_head(npk_ryzen_pack *pack, const npk_store *store, npk_reader *reader,
                               npk_buffer *scratch, comparison *c)
{
    npk_tensor head = npk_tensor_of(NPK_HEAD, store);
    npk_tensor embedding = npk_tensor_of(NPK_EMBEDDING, pack->embedding);
    size_t band_size = (size_t)NPK_BAND_ROWS * head.cols;
    float *x = npk_buffer_reserve(scratch, 2 * band_size * sizeof *x);
    if (!x)
        return npk_no_memory(pack->err);
    float *y = x + band_size;
    uint64_t bands = NPK_DIV_UP(head.rows, NPK_BAND_ROWS);
    uint64_t sampled = NPK_MIN(bands, NPK_MAX(FEWEST_BANDS, SAMPLED_WEIGHTS / band_size));
    for (uint64_t i = 0; i < sampled; i++) {
        uint32_t first = (uint32_t)(i ? i * (bands - 1) / (sampled - 1) : 0) * NPK_BAND_ROWS;
        uint32_t rows = NPK_MIN(NPK_BAND_ROWS, head.rows - first);
        NPK_TRY(npk_tensor_floats(&head, reader, first, rows, x, pack->err));
        NPK_TRY(npk_tensor_floats(&embedding, reader, first, rows, y, pack->err));
        for (size_t at = 0; at < (size_t)rows * head.cols; at += pack->head_block)
            compare_block(c, x + at, y + at, pack->head_block);
    }
    return NPK_OK;
}

static npk_status judge_head(npk_ryzen_pack *pack, const comparison *c, bool *is_tied)
{
    const moments *m = &c->moments;
    double corr = correlation(m), scale = ratio(m->xy, m->xx), rms = sqrt(ratio(m->xx, m->yy));
    double rel = ratio(c->error, c->size), limit = NPK_MAX(0.02, 1.5 * ratio(c->floor, c->size));
    *is_tied = corr > ALIKE;

    npk_json *facts = npk_json_object();
    npk_json_put_bool(facts, "matches_embedding", *is_tied);
    npk_json_put_int(facts, "rows_compared", m->count / pack->model->dims.hidden);
    npk_json_put(facts, "corr", npk_json_real(corr, 6));
    npk_json_put(facts, "scale", npk_json_real(scale, 4));
    npk_json_put(facts, "rms_ratio", npk_json_real(rms, 4));
    npk_json_put(facts, "rel", npk_json_real(rel, 4));
    npk_json_put(facts, "rel_limit", npk_json_real(limit, 4));
    npk_json_put(pack->facts, "head_check", facts);

    if (*is_tied && (fabs(scale - 1) > 0.05 || fabs(rms - 1) > 0.05 || rel > limit))
        return npk_ryzen_unsupported(pack,
                                     "%s: " NPK_HEAD
                                     " follows the embedding (correlation %.4f) but "
                                     "does not equal it, so its scales are misread or damaged: "
                                     "scale %.3f and RMS ratio %.3f, expected within 0.05 of 1; "
                                     "relative error %.3f, expected at most %.3f",
                                     pack->dir, corr, scale, rms, rel, limit);
    if (!npk_json_get(pack->config, "tie_word_embeddings")) {
        npk_json_put_bool(pack->config, "tie_word_embeddings", *is_tied);
        npk_json_put(pack->config, "q4nx_tie_note",
                     npk_json_stringf("not stated by the pack; the head's correlation with the "
                                      "embedding is %.4f",
                                      corr));
    }
    return NPK_OK;
}

npk_status npk_ryzen_check_head(npk_ryzen_pack *pack, const npk_store *head, bool *is_tied)
{
    npk_status status = NPK_OK;
    *is_tied = false;
    if (pack->embedding) {
        npk_reader reader = {.cpu = pack->job->cpu};
        npk_buffer scratch = {0};
        comparison c = {0};
        status = compare_head(pack, head, &reader, &scratch, &c);
        npk_buffer_free(&scratch);
        npk_reader_free(&reader);
        if (status == NPK_OK)
            status = judge_head(pack, &c, is_tied);
    }
    if (!*is_tied)
        npk_json_put_string(pack->config, "q4nx_head_note",
                            "unverified: the pack holds no second copy of the head");
    return status;
}

/* rope_theta. The graph's cos_cache[p][i] is cos(p * theta^(-i / columns)). */

enum { MAX_POSITIONS = 4096, MAX_FREQUENCIES = 512 };

static double fit_of_theta(const float *table, uint32_t rows, uint32_t cols, double theta)
{
    moments m = {0};
    for (uint32_t i = 0; i < cols; i++) {
        /* cos((p + 1) a) = 2 cos(a) cos(p a) - cos((p - 1) a) */
        double turn = cos(pow(theta, -(double)i / cols)), before = turn, now = 1;
        for (size_t p = 0; p < rows; p++) {
            add_pair(&m, table[p * cols + i], now);
            double next = 2 * turn * now - before;
            before = now;
            now = next;
        }
    }
    return correlation(&m);
}

/* Replaces *theta with a usual value that fits the table better. */
static npk_status fit_table(npk_ryzen_pack *pack, const npk_store *store, double *theta,
                            double *fit)
{
    static const double usual[] = {1e4, 5e4, 1e5, 5e5, 1e6, 1.6e6, 3.2e6, 5e6, 1e7};
    npk_tensor tensor = npk_tensor_of(store->name, store);
    uint32_t rows = NPK_MIN(store->rows, MAX_POSITIONS), cols = store->cols;
    npk_reader reader = {.cpu = pack->job->cpu};
    npk_buffer scratch = {0};
    float *table = npk_buffer_reserve(&scratch, (size_t)rows * cols * sizeof *table);
    npk_status status = table ? npk_tensor_floats(&tensor, &reader, 0, rows, table, pack->err)
                              : npk_no_memory(pack->err);
    if (status == NPK_OK)
        *fit = fit_of_theta(table, rows, cols, *theta);
    for (size_t i = 0; status == NPK_OK && i < NPK_COUNT(usual) && *fit < 0.999999; i++) {
        double other = fit_of_theta(table, rows, cols, usual[i]);
        if (other > *fit) {
            *fit = other;
            *theta = usual[i];
        }
    }
    npk_buffer_free(&scratch);
    npk_reader_free(&reader);
    return status;
}

static npk_status find_table(npk_ryzen_pack *pack, const npk_store **store)
{
    const npk_onnx_tensor *t = npk_ryzen_take(&pack->graph, "cos_cache", "");
    npk_ryzen_bytes at;
    *store = NULL;
    if (!t || t->rank != 2 || t->dims[0] > NPK_MAX_ROWS || t->dims[1] > MAX_FREQUENCIES ||
        (t->location && !npk_index_get(&pack->graph.data_files, t->location)))
        return NPK_OK;
    return npk_ryzen_graph_floats(pack, &pack->graph, t, (uint32_t)t->dims[0], (uint32_t)t->dims[1],
                                  &at, store);
}

npk_status npk_ryzen_check_rope(npk_ryzen_pack *pack)
{
    double stated = npk_json_get_real(pack->config, "rope_theta", 0);
    double assumed = stated > 0 ? stated : 1e4, theta = assumed, fit = 0;
    const npk_store *table = NULL;
    /* Scaling bends the table, so that it no longer shows the stated value. */
    if (stated <= 0 || !npk_json_get(pack->config, "rope_scaling"))
        NPK_TRY(find_table(pack, &table));
    if (table)
        NPK_TRY(fit_table(pack, table, &theta, &fit));
    if (!(fit > ALIKE))
        theta = assumed;
    if (theta == stated && (!table || fit > ALIKE))
        return NPK_OK;

    npk_json *note =
        fit > ALIKE
            ? npk_json_stringf(
                  "rope_theta is %.0f by the graph's cos_cache (correlation %.6f); the "
                  "pack states %s",
                  theta, fit, stated > 0 ? "another value" : "none")
            : npk_json_stringf("rope_theta is %s %.0f, and %s; check it against the original "
                               "model's config.json",
                               stated > 0 ? "stated as" : "not stated, so it is taken as", theta,
                               table ? "the graph's cos_cache fits no usual value"
                                     : "the graph has no cos_cache to show it");
    npk_notice(pack->job, "%s", npk_json_as_string(note, ""));
    npk_json_put(pack->config, "q4nx_rope_note", note);
    if (theta != stated)
        npk_json_put(pack->config, "rope_theta", npk_json_real(theta, 17));
    return NPK_OK;
}
