#include "format/bare/extension.h"

#include "base/checked.h"
#include "base/text.h"

/* Of several rows for one extension, the first that a command can write is the default. */
static const struct {
    const char *extension, *format;
} rows[] = {
    {".t2", "t2"},       {".t2s", "t2s2"},  {".t2s", "t2s1"}, {".t2s2", "t2s2"}, {".t2s1", "t2s1"},
    {".pb16i", "pb16i"}, {".q4_1", "q4_1"}, {".i8", "int8"},  {".i32", "int32"}, {".i64", "int64"},
    {".bf16", "bf16"},   {".f16", "f16"},   {".f32", "f32"},  {".npy", "int8"},  {".npy", "int64"},
    {".npy", "f32"},     {".npz", "npz"},
};

const char *npk_format_by_name(const char *path)
{
    const char *format = NULL;
    size_t count = 0;
    for (size_t i = 0; i < NPK_COUNT(rows); i++) {
        if (npk_has_extension(path, rows[i].extension)) {
            format = rows[i].format;
            count++;
        }
    }
    return count == 1 ? format : NULL;
}

npk_status npk_output_format(const char *path, const char *choices, const char *flag,
                             const char **format, npk_error *err)
{
    const char *named = NULL;
    for (size_t i = 0; i < NPK_COUNT(rows); i++) {
        if (!npk_has_extension(path, rows[i].extension))
            continue;
        named = named ? named : rows[i].format;
        if (*format ? npk_equal(*format, rows[i].format)
                    : npk_matches_any(rows[i].format, choices)) {
            *format = rows[i].format;
            return NPK_OK;
        }
    }
    if (!named)
        return NPK_OK;
    if (npk_has_extension(path, ".npy"))
        named = "plain numbers";
    if (*format)
        return npk_fail(err, NPK_ERR_USAGE,
                        "the extension of %s stands for %s, but %s is %s; change one of them", path,
                        named, flag, *format);
    return npk_fail(err, NPK_ERR_USAGE,
                    "the extension of %s stands for %s; here the formats are: %s", path, named,
                    choices);
}
