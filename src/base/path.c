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

static bool is_separator(char letter)
{
    return letter && strchr(npk_os.separators, letter);
}

npk_status npk_path_join(npk_path *path, const char *dir, const char *name, npk_error *err)
{
    size_t length = strlen(dir);
    bool is_joined = length && is_separator(dir[length - 1]);
    return npk_path_printf(path, err, "%s%s%s", dir, is_joined ? "" : "/", name);
}

npk_status npk_path_from(npk_path *path, const char *dir, const char *name, npk_error *err)
{
    return npk_path_is_absolute(name) ? npk_path_printf(path, err, "%s", name)
                                      : npk_path_join(path, dir, name, err);
}

/* Finds the last component as [*start, *end). */
static void last_component(const char *path, int *start, int *end)
{
    int root = (int)npk_os_root_length(path);
    *end = (int)strnlen(path, sizeof(npk_path));
    while (*end > root && is_separator(path[*end - 1]))
        --*end;
    *start = *end;
    while (*start > root && !is_separator(path[*start - 1]))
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
    return npk_path_printf(path, err, "%.*s", start - (start > (int)npk_os_root_length(of)), of);
}

const char *npk_path_file_name(const char *path)
{
    const char *name = path + strlen(path);
    while (name > path && !is_separator(name[-1]))
        name--;
    return name;
}

bool npk_path_is_absolute(const char *path)
{
    return npk_os_root_length(path) > 0;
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
    return npk_path_stays_inside(name) && !strpbrk(name, npk_os.separators) &&
           !npk_equal(name, ".");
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
