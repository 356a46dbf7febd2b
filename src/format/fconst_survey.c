/* What a Token file shows of its own layout: markers and anchors. */
#include <inttypes.h>
#include <stdlib.h>

#include "base/checked.h"
#include "base/half.h"
#include "format/fconst.h"

enum { SCAN_BYTES = 256 << 10 };

/* 00 00 7f ff as a little-endian word. */
#define MARK 0xFF7F0000u

/* Markers */

static bool is_marker(const uint8_t *bytes, size_t size)
{
    return npk_load_u32(bytes) == MARK &&
           memcmp(bytes, bytes + NPK_FCONST_MARK, size - NPK_FCONST_MARK) == 0;
}

static bool is_inside_marker(uint32_t word)
{
    return word == MARK || word == 0x00FF7F00 || word == 0x0000FF7F || word == 0x7F0000FF;
}

static void count_marker(npk_fconst_markers *markers, uint64_t at, uint64_t previous)
{
    if (!markers->count++) {
        markers->first = at;
        return;
    }
    uint64_t gap = at - previous;
    markers->min_gap = markers->count == 2 ? gap : NPK_MIN(markers->min_gap, gap);
    markers->max_gap = NPK_MAX(markers->max_gap, gap);
}

/* The first marker that starts at `from` or later and lies within `size` bytes, or `size`. Any
 * marker that starts from `from` to `probe` covers the word at `probe`, so one word rules out
 * nearly a marker's length of starts. */
static size_t next_marker(const uint8_t *bytes, size_t size, size_t from, size_t marker_bytes)
{
    for (size_t step = marker_bytes - 3; from + marker_bytes <= size; from += step) {
        size_t probe = from + step - 1;
        if (!is_inside_marker(npk_load_u32(bytes + probe)))
            continue;
        for (size_t at = from; at <= probe && at + marker_bytes <= size; at++)
            if (is_marker(bytes + at, marker_bytes))
                return at;
    }
    return size;
}

static npk_status scan(npk_job *job, const npk_file *file, size_t marker_bytes, uint8_t *buffer,
                       npk_fconst_markers *markers, npk_error *err)
{
    uint64_t size = npk_file_size(file), previous = 0;
    for (uint64_t start = 0; start + marker_bytes <= size;) {
        size_t filled = (size_t)NPK_MIN(SCAN_BYTES + marker_bytes, size - start), from = 0;
        NPK_TRY(npk_file_read(file, start, buffer, filled, err));
        for (size_t at; (at = next_marker(buffer, filled, from, marker_bytes)) < filled;) {
            count_marker(markers, start + at, previous);
            previous = start + at;
            from = at + marker_bytes;
        }
        size_t done = NPK_MAX(from, filled - marker_bytes + 1);
        start += done;
        NPK_TRY(npk_job_advance(job, done, 0, err));
    }
    return NPK_OK;
}

npk_status npk_fconst_find_markers(npk_job *job, const npk_file *file, uint32_t heads,
                                   npk_fconst_markers *markers, npk_error *err)
{
    size_t marker_bytes = (size_t)NPK_FCONST_MARK * heads;
    uint8_t *buffer = malloc(SCAN_BYTES + marker_bytes);
    *markers = (npk_fconst_markers){0};
    npk_job_begin(job, "scanning", npk_file_size(file));
    npk_status status =
        buffer ? scan(job, file, marker_bytes, buffer, markers, err) : npk_no_memory(err);
    free(buffer);
    return status;
}

/* Anchors. They are checked where the geometry puts them and never searched for, since a row of
 * zero points followed by its padding can look like one. */

typedef struct {
    npk_fconst_survey survey;
    uint64_t passed; /* checks, before the first that failed */
    uint64_t failed_at;
    const char *expected; /* there; NULL while all is well */
} trial;

/* Checks that the file repeats the word `first`, and then `rest`, over `size` bytes. */
static npk_status expect(trial *t, uint64_t at, uint64_t size, uint32_t first, uint32_t rest,
                         const char *what, npk_error *err)
{
    if (t->expected)
        return NPK_OK;
    const npk_file *file = t->survey.map.file;
    uint32_t words[NPK_FCONST_ANCHOR];
    bool found = npk_fits(at, size, npk_file_size(file));
    for (uint64_t done = 0; found && done < size; done += sizeof words) {
        size_t piece = (size_t)NPK_MIN(sizeof words, size - done);
        NPK_TRY(npk_file_read(file, at + done, words, piece, err));
        for (size_t i = 0; i < piece / sizeof *words; i++)
            found &= words[i] == (done || i ? rest : first);
    }
    t->passed += found;
    t->failed_at = at;
    t->expected = found ? NULL : what;
    return NPK_OK;
}

static npk_status expect_anchor(trial *t, uint64_t plain, uint16_t value, npk_error *err)
{
    uint64_t run, at = npk_fconst_locate(&t->survey.map, plain, &run);
    return expect(t, at, NPK_FCONST_ANCHOR, value, 0, value ? "a norm's anchor" : "64 zero bytes",
                  err);
}

static npk_status try_layout(trial *t, npk_error *err)
{
    const npk_fconst_layout *layout = &t->survey.layout;
    const npk_fconst_map *map = &t->survey.map;
    uint16_t epsilon = t->survey.epsilon;
    uint16_t before_gains = layout->gains == NPK_GAINS_SECTIONS ? epsilon : 0;
    for (uint64_t layer = 0; layer < map->layers && !t->expected; layer++) {
        uint64_t block = layer * layout->stride;
        NPK_TRY(expect_anchor(t, block + layout->post_anchor, epsilon, err));
        if (map->marker_bytes)
            NPK_TRY(expect(t, block + layer * map->marker_bytes + map->marker_at, map->marker_bytes,
                           MARK, MARK, "a marker", err));
        if (layout->gains != NPK_GAINS_NONE) {
            NPK_TRY(
                expect_anchor(t, block + layout->k_norm - NPK_FCONST_ANCHOR, before_gains, err));
            NPK_TRY(
                expect_anchor(t, block + layout->q_norm - NPK_FCONST_ANCHOR, before_gains, err));
        }
        NPK_TRY(expect_anchor(t, block + layout->stride, epsilon, err));
    }
    return NPK_OK;
}

static npk_status read_epsilon(const npk_file *file, uint16_t *epsilon, npk_error *err)
{
    uint8_t anchor[NPK_FCONST_ANCHOR];
    NPK_TRY(npk_file_read(file, 0, anchor, sizeof anchor, err));
    *epsilon = npk_load_u16(anchor);
    float value = npk_bf16_to_f32(*epsilon);
    if (value > 0 && value < 1 && !npk_first_nonzero(anchor + 2, sizeof anchor - 2))
        return NPK_OK;
    return npk_refuse(err,
                      "%s: expected a norm's anchor at offset 0 (a bf16 epsilon and 62 zeros); "
                      "the file is damaged, or not a Token file",
                      npk_file_path(file));
}

static npk_status refuse_nearest(const trial *t, npk_error *err)
{
    const npk_fconst_map *map = &t->survey.map;
    uint64_t size = npk_file_size(map->file), stride = map->stride + map->marker_bytes;
    if (!npk_fits(t->failed_at, NPK_MAX(map->marker_bytes, NPK_FCONST_ANCHOR), size))
        return npk_refuse(err,
                          "%s: the file is cut short in layer %" PRIu64 ": it has %" PRIu64
                          " bytes, and the layers and the final norm need %" PRIu64
                          "; download it again",
                          npk_file_path(map->file), NPK_MIN(size / stride, map->layers - 1), size,
                          map->layers * stride + t->survey.layout.envelope_bytes);
    return npk_refuse(err,
                      "%s: expected %s at offset %" PRIu64 ", in blocks of %" PRIu64
                      " bytes; the file is damaged, or does not have the geometry and block size "
                      "that the pack declares",
                      npk_file_path(map->file), t->expected, t->failed_at, stride);
}

npk_status npk_fconst_fit(const npk_file *file, const npk_fconst_geometry *geometry,
                          npk_fconst_survey *survey, npk_error *err)
{
    /* Which side of the gain sections a marker takes is not known, so each place is tried. */
    static const struct {
        npk_fconst_gains gains;
        int sections_before_marker; /* -1 without one */
    } forms[] = {{NPK_GAINS_NONE, -1},   {NPK_GAINS_SECTIONS, -1}, {NPK_GAINS_GAP, -1},
                 {NPK_GAINS_NONE, 0},    {NPK_GAINS_SECTIONS, 0},  {NPK_GAINS_SECTIONS, 1},
                 {NPK_GAINS_SECTIONS, 2}};
    uint16_t epsilon;
    NPK_TRY(read_epsilon(file, &epsilon, err));

    trial nearest = {0};
    for (size_t i = 0; i < NPK_COUNT(forms); i++) {
        npk_fconst_layout layout = npk_fconst_lay_out(geometry, forms[i].gains);
        npk_fconst_map map = {.file = file, .layers = geometry->layers, .stride = layout.stride};
        if (forms[i].sections_before_marker >= 0) {
            uint64_t section = (layout.o - layout.v_end) / 2;
            map.marker_at = layout.v_end + (uint64_t)forms[i].sections_before_marker * section;
            map.marker_bytes = (uint64_t)NPK_FCONST_MARK * geometry->heads;
        }
        trial t = {.survey = {layout, map, epsilon}};
        NPK_TRY(try_layout(&t, err));
        if (!t.expected) {
            *survey = t.survey;
            return NPK_OK;
        }
        if (!i || t.passed > nearest.passed)
            nearest = t;
    }
    return refuse_nearest(&nearest, err);
}
