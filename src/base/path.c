#include "base/path.h"

#include <string.h>

#include "base/os.h"
#include "base/text.h"

npk_status npk_path_printf(npk_path *path, npk_error *err, const char *format, ...)
{
    npk_path result;
    va_list args;
    va_start(args, format);
    int length = npk_os_format(result.text, sizeof result.text, format, args);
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

npk_status npk_path_from(npk_path *path, const char *dir, const char *name, npk_error *err)
{
    return npk_path_is_absolute(name) ? npk_path_printf(path, err, "%s", name)
                                      : npk_path_join(path, dir, name, err);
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

const char *npk_path_file_name(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

bool npk_path_is_absolute(const char *path)
{
    return *path == '/';
}

bool npk_path_goes_up(const char *path)
{
    while (*path) {
        size_t length = strcspn(path, "/\\");
        if (length == 2 && npk_starts_with(path, ".."))
            return true;
        path += length + (path[length] != '\0');
    }
    return false;
}

bool npk_path_is_entry_name(const char *name)
{
    return npk_path_stays_inside(name) && !strchr(name, '/') && !npk_equal(name, ".");
}

bool npk_path_stays_inside(const char *name)
{
    return *name && !npk_path_is_absolute(name) && *name != '\\' && !npk_path_goes_up(name);
}

bool npk_path_contains(const char *outer, const char *inner)
{
    size_t length = strlen(outer);
    return npk_starts_with(inner, outer) &&
           (!inner[length] || inner[length] == '/' || npk_ends_with(outer, "/"));
}
