/* A container does not say which of the kinds of one width it holds, but the planes often do. */
#include "base/bytes.h"
#include "codec/chunk_tile.h"

enum { Q8H_PLANE = 256, Q8H_SPARE = 512 };

static bool like_q8h(const npk_chunk_kind *kind, const uint8_t *chunk)
{
    return kind->width == npk_chunk_kinds[NPK_CHUNK_Q8H].width &&
           memcmp(chunk, chunk + Q8H_PLANE, Q8H_PLANE) == 0 && !npk_all_zero(chunk, Q8H_PLANE) &&
           npk_all_zero(chunk + kind->width - Q8H_SPARE, Q8H_SPARE);
}

/* Reads the chunk as having a plane of bf16 scales and one of zeros, in its first fifth. */
static void survey_planes(npk_survey *survey, const npk_chunk_kind *kind, const uint8_t *chunk)
{
    size_t plane = kind->width / 10;
    int any_scale = 0, any_zero = 0, any_negative = 0;
    for (size_t at = 0; at < plane; at += 2) {
        uint16_t scale = npk_load_u16(chunk + at);
        any_scale |= scale & 0x7FFF;
        any_negative |= scale > 0x8000;
        any_zero |= npk_load_u16(chunk + plane + at) & 0x7FFF;
    }
    if (!any_scale && !any_zero) {
        survey->blank++;
        return;
    }
    survey->like_q8h += like_q8h(kind, chunk);
    survey->equal_planes += memcmp(chunk, chunk + plane, plane) == 0;
    survey->without_zeros += !any_zero;
    survey->negative_scales += any_negative != 0;
}

void npk_survey_add(npk_survey *survey, const npk_chunk_kind *kind, const void *chunks,
                    size_t count)
{
    npk_chunk_tile tile;
    for (size_t i = 0; i < count; i++) {
        const uint8_t *chunk = (const uint8_t *)chunks + i * kind->width;
        npk_chunk_load_planes(kind, chunk, &tile);
        survey->chunks++;
        survey->nonfinite += !npk_chunk_planes_are_finite(kind, &tile);
        if (kind->planes == NPK_PLANES_BF16 || kind->planes == NPK_PLANES_SCALE_TWICE)
            survey_planes(survey, kind, chunk);
        else
            survey->blank++;
    }
}

npk_looks npk_survey_verdict(const npk_survey *survey)
{
    uint64_t telling = survey->chunks - survey->blank;
    if (telling == 0)
        return NPK_LOOKS_UNCLEAR;
    if (survey->like_q8h == telling)
        return NPK_LOOKS_Q8H;
    if (survey->equal_planes == telling)
        return NPK_LOOKS_CUT_Q8;
    if (survey->without_zeros == telling)
        return survey->negative_scales ? NPK_LOOKS_SIGNED : NPK_LOOKS_UNCLEAR;
    return NPK_LOOKS_UNSIGNED;
}
