#include "base/path.h"

#include <stdio.h>
#include <string.h>

#include "base/text.h"

npk_status npk_path_printf(npk_path *path, npk_error *err, const char *format, ...)
{
    npk_path result;
    va_list args;
    va_start(args, format);
    int length = vsnprintf(result.text, sizeof result.text, format, args);
    va_end(args);
    if (length < 0 || (size_t)length >= sizeof result.text)
        return npk_fail(err, NPK_ERR_SYSTEM, "%.200s...: the path is too long", result.text);
    memcpy(path->text, result.text, (size_t)length + 1);
    return NPK_OK;
}

npk_status npk_path_join(npk_path *path, const char *dir, const char *name, npk_error *err)
{
    return npk_path_printf(path, err, "%s%s%s", dir, npk_ends_with(dir, "/") ? "" : "/", name);
}

/* Finds the last component as [*start, *end). */
static void last_component(const char *path, int *start, int *end)
{
    *end = (int)strnlen(path, sizeof(npk_path));
    while (*end > 1 && path[*end - 1] == '/')
        --*end;
    *start = *end;
    while (*start > 0 && path[*start - 1] != '/')
        --*start;
}

npk_status npk_path_name(npk_path *path, const char *of, npk_error *err)
{
    int start, end;
    last_component(of, &start, &end);
    return npk_path_printf(path, err, "%.*s", end - start, of + start);
}

npk_status npk_path_parent(npk_path *path, const char *of, npk_error *err)
{
    int start, end;
    last_component(of, &start, &end);
    if (start == 0)
        return npk_path_printf(path, err, ".");
    return npk_path_printf(path, err, "%.*s", start > 1 ? start - 1 : 1, of);
}

bool npk_path_stays_inside(const char *name)
{
    if (!*name || *name == '/' || *name == '\\')
        return false;
    while (*name) {
        size_t length = strcspn(name, "/\\");
        if (length == 2 && npk_starts_with(name, ".."))
            return false;
        name += length + (name[length] != '\0');
    }
    return true;
}

bool npk_path_contains(const char *outer, const char *inner)
{
    size_t length = strlen(outer);
    return npk_starts_with(inner, outer) &&
           (!inner[length] || inner[length] == '/' || npk_ends_with(outer, "/"));
}
