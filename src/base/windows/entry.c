/* The entries of directories, by name. */
#include <stdlib.h>
#include <string.h>
#include <wchar.h>

#include "base/checked.h"
#include "base/windows/win32.h"

#include <winioctl.h>

/* What a junction holds. In a symbolic link, four bytes of flags stand before the names. */
typedef struct {
    DWORD tag;
    WORD size, reserved; /* of what follows these two */
    WORD target_offset, target_bytes, label_offset, label_bytes;
    wchar_t names[MAXIMUM_REPARSE_DATA_BUFFER_SIZE / sizeof(wchar_t) - 8];
} reparse_point;

/* Those of a link itself; none if nothing is there. */
static DWORD attributes_of(const char *path)
{
    DWORD attributes = GetFileAttributesW(npk_win32_path(path).text);
    return attributes == INVALID_FILE_ATTRIBUTES ? 0 : attributes | FILE_ATTRIBUTE_NORMAL;
}

static bool control_reparse_point(const char *path, DWORD code, reparse_point *point)
{
    bool sets = code == FSCTL_SET_REPARSE_POINT;
    HANDLE handle =
        npk_win32_open(path, sets ? GENERIC_WRITE : 0, OPEN_EXISTING, FILE_FLAG_OPEN_REPARSE_POINT);
    if (handle == INVALID_HANDLE_VALUE)
        return false;
    DWORD got;
    bool done = sets ? DeviceIoControl(handle, code, point,
                                       offsetof(reparse_point, target_offset) + point->size, NULL,
                                       0, &got, NULL)
                     : DeviceIoControl(handle, code, NULL, 0, point, sizeof *point, &got, NULL);
    CloseHandle(handle);
    return done;
}

/* Other reparse points, such as OneDrive's, are ordinary files and folders. */
bool npk_os_is_link(const char *path)
{
    reparse_point point;
    return (attributes_of(path) & FILE_ATTRIBUTE_REPARSE_POINT) &&
           control_reparse_point(path, FSCTL_GET_REPARSE_POINT, &point) &&
           (point.tag == IO_REPARSE_TAG_SYMLINK || point.tag == IO_REPARSE_TAG_MOUNT_POINT);
}

npk_status npk_os_read_link(npk_path *target, const char *path, npk_error *err)
{
    reparse_point point;
    if (!control_reparse_point(path, FSCTL_GET_REPARSE_POINT, &point))
        return npk_win32_fail(err, path, "read");
    size_t start = point.target_offset + (point.tag == IO_REPARSE_TAG_SYMLINK ? sizeof(DWORD) : 0);
    return npk_win32_narrow_path(target, point.names + start / sizeof(wchar_t),
                                 point.target_bytes / (int)sizeof(wchar_t), err);
}

/* A symbolic link takes a privilege. A junction takes none, but leads only to a local directory. */
npk_status npk_os_symlink(const char *target, const char *path, bool *supported, npk_error *err)
{
    npk_path absolute;
    *supported = false;
    NPK_TRY(npk_path_parent(&absolute, path, err));
    NPK_TRY(npk_path_from(&absolute, absolute.text, target, err));
    npk_wide_path wide = npk_win32_path(absolute.text);
    if (npk_os_kind(absolute.text) != NPK_DIRECTORY || wide.text[5] != L':')
        return NPK_OK;

    /* The target is spelt \??\C:\..., and an empty label follows it. Each ends in NUL. */
    WORD bytes = (WORD)(wcslen(wide.text) * sizeof(wchar_t));
    reparse_point point = {.tag = IO_REPARSE_TAG_MOUNT_POINT,
                           .size = (WORD)(4 * sizeof(WORD) + bytes + 2 * sizeof(wchar_t)),
                           .target_bytes = bytes,
                           .label_offset = (WORD)(bytes + sizeof(wchar_t))};
    memcpy(point.names, wide.text, bytes);
    point.names[1] = L'?';
    NPK_TRY(npk_os_make_dir(path, err));
    *supported =
        control_reparse_point(path, FSCTL_SET_REPARSE_POINT, &point) && npk_os_is_link(path);
    return *supported ? NPK_OK : npk_os_remove(path, err);
}

npk_entry_kind npk_os_kind(const char *path)
{
    if (wcsncmp(npk_win32_path(path).text, L"\\\\.\\", 4) == 0) /* NUL, CON or a pipe */
        return NPK_SPECIAL;
    DWORD attributes = attributes_of(path);
    npk_path target;
    if ((attributes & FILE_ATTRIBUTE_REPARSE_POINT) && npk_os_is_link(path) &&
        npk_os_resolve(&target, path, NULL) != NPK_OK)
        return NPK_DANGLING;
    return !attributes                             ? NPK_MISSING
           : attributes & FILE_ATTRIBUTE_DIRECTORY ? NPK_DIRECTORY
                                                   : NPK_REGULAR;
}

/* A volume that is mounted in a folder is a junction, and so a link. */
bool npk_os_is_mount_point(const char *path)
{
    return *path && !path[npk_os_root_length(path)];
}

size_t npk_os_root_length(const char *path)
{
    size_t slashes = strspn(path, npk_os.separators), length = 0;
    if (slashes == 2) { /* \\server\share, or \\?\C: */
        length = slashes + strcspn(path + slashes, npk_os.separators);
        length += path[length] ? 1 + strcspn(path + length + 1, npk_os.separators) : 0;
    } else if (!slashes && *path && path[1] == ':') {
        length = 2;
    }
    return length + (strspn(path + length, npk_os.separators) > 0);
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(*(void *const *)a, *(void *const *)b);
}

npk_status npk_os_list(const char *dir, npk_arena *arena, npk_list *names, npk_error *err)
{
    npk_path name;
    WIN32_FIND_DATAW entry;
    *names = (npk_list){0};
    NPK_TRY(npk_path_join(&name, dir, "*", err));
    HANDLE search = FindFirstFileW(npk_win32_path(name.text).text, &entry);
    if (search == INVALID_HANDLE_VALUE) /* an empty drive has not even the two dots */
        return GetLastError() == ERROR_FILE_NOT_FOUND && attributes_of(dir)
                   ? NPK_OK
                   : npk_win32_fail(err, dir, "list");
    npk_status status;
    do {
        status = npk_win32_narrow_path(&name, entry.cFileName, -1, err);
        if (status == NPK_OK && !npk_matches_any(name.text, ". .."))
            status = npk_list_push(names, arena, npk_arena_printf(arena, "%s", name.text), err);
    } while (status == NPK_OK && FindNextFileW(search, &entry));
    if (status == NPK_OK && GetLastError() != ERROR_NO_MORE_FILES)
        status = npk_win32_fail(err, dir, "list");
    FindClose(search);
    if (names->count)
        qsort(names->items, names->count, sizeof *names->items, compare_names);
    return status;
}

npk_status npk_os_resolve(npk_path *resolved, const char *path, npk_error *err)
{
    npk_wide_path wide;
    HANDLE handle = npk_win32_open(path, 0, OPEN_EXISTING, 0);
    if (handle == INVALID_HANDLE_VALUE)
        return npk_win32_fail(err, path, "open");
    DWORD length = GetFinalPathNameByHandleW(handle, wide.text, NPK_COUNT(wide.text), 0);
    CloseHandle(handle);
    if (!length || length >= NPK_COUNT(wide.text)) /* some RAM disks, and long paths under Wine */
        wide = npk_win32_path(path);
    return npk_win32_narrow_path(resolved, wide.text, -1, err);
}

npk_status npk_os_make_dir(const char *path, npk_error *err)
{
    return CreateDirectoryW(npk_win32_path(path).text, NULL) ? NPK_OK
                                                             : npk_win32_fail(err, path, "create");
}

/* NTFS journals its directories, and npk_os_rename writes through. */
npk_status npk_os_sync_dir(const char *path, npk_error *err)
{
    (void)path, (void)err;
    return NPK_OK;
}

npk_status npk_os_remove(const char *path, npk_error *err)
{
    npk_wide_path wide = npk_win32_path(path);
    DWORD attributes = attributes_of(path);
    if (attributes & FILE_ATTRIBUTE_READONLY)
        SetFileAttributesW(wide.text, FILE_ATTRIBUTE_NORMAL);
    for (int tries = 0;
         attributes && !(attributes & FILE_ATTRIBUTE_DIRECTORY ? RemoveDirectoryW(wide.text)
                                                               : DeleteFileW(wide.text));)
        if (!npk_win32_retry(&tries))
            return npk_win32_fail(err, path, "remove");
    return NPK_OK;
}

npk_status npk_os_rename(const char *from, const char *to, npk_error *err)
{
    npk_wide_path source = npk_win32_path(from), place = npk_win32_path(to);
    if (attributes_of(from) & attributes_of(to) & FILE_ATTRIBUTE_DIRECTORY)
        NPK_TRY(npk_os_remove(to, err)); /* a move replaces no junction or empty directory */
    bool replaces = attributes_of(to);
    for (int tries = 0;
         !MoveFileExW(source.text, place.text, MOVEFILE_REPLACE_EXISTING | MOVEFILE_WRITE_THROUGH);)
        if (!npk_win32_retry(&tries))
            return npk_win32_fail(err, replaces ? to : from, replaces ? "replace" : "move");
    return NPK_OK;
}

/* Access lists are inherited from the folder above. */
void npk_os_copy_permissions(const char *from, const char *to)
{
    DWORD kept = attributes_of(from) & (FILE_ATTRIBUTE_READONLY | FILE_ATTRIBUTE_HIDDEN);
    if (kept)
        SetFileAttributesW(npk_win32_path(to).text, kept);
}

/* A read-only folder can be listed and emptied as it is. */
void npk_os_make_writable(const char *dir)
{
    (void)dir;
}

npk_status npk_os_exchange(const char *a, const char *b, bool *supported, npk_error *err)
{
    (void)a, (void)b, (void)err;
    *supported = false;
    return NPK_OK;
}

/* All names of a file share its read-only mark, which removing one of them would clear. File
 * systems refuse a link with many codes; a copy meets any real fault again, and reports it. */
npk_status npk_os_hard_link(const char *from, const char *to, bool *supported, npk_error *err)
{
    (void)err;
    *supported = !(attributes_of(from) & FILE_ATTRIBUTE_READONLY) &&
                 CreateHardLinkW(npk_win32_path(to).text, npk_win32_path(from).text, NULL);
    return NPK_OK;
}

uint64_t npk_os_free_bytes(const char *dir)
{
    npk_path folder;
    ULARGE_INTEGER bytes;
    npk_status status = npk_os_kind(dir) == NPK_REGULAR ? npk_path_parent(&folder, dir, NULL)
                                                        : npk_path_join(&folder, dir, "", NULL);
    return status == NPK_OK &&
                   GetDiskFreeSpaceExW(npk_win32_path(folder.text).text, &bytes, NULL, NULL)
               ? bytes.QuadPart
               : UINT64_MAX;
}
