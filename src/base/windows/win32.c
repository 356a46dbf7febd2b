#include "base/windows/win32.h"

#include <stdlib.h>
#include <string.h>
#include <wchar.h>

#include "base/checked.h"

enum { RETRIES = 20, RETRY_MILLISECONDS = 100 };

npk_wide_path npk_win32_path(const char *path)
{
    wchar_t given[sizeof(npk_path)], full[sizeof(npk_path)];
    npk_wide_path wide = {L""};
    DWORD length =
        MultiByteToWideChar(CP_UTF8, MB_ERR_INVALID_CHARS, path, -1, given, NPK_COUNT(given))
            ? GetFullPathNameW(given, NPK_COUNT(full), full, NULL)
            : 0;
    if (!length || length >= NPK_COUNT(full))
        return wide;
    bool has_drive = full[1] == L':', is_share = !has_drive && !wcschr(L"?.", full[2]);
    const wchar_t *prefix = has_drive ? L"\\\\?\\" : is_share ? L"\\\\?\\UNC" : L"";
    wmemcpy(wide.text, prefix, wcslen(prefix));
    wmemcpy(wide.text + wcslen(prefix), full + is_share, length + 1 - is_share);
    return wide;
}

npk_status npk_win32_narrow_path(npk_path *path, const wchar_t *wide, int length, npk_error *err)
{
    char text[sizeof(npk_path)] = "";
    if (!WideCharToMultiByte(CP_UTF8, 0, wide, length, text, sizeof text - 1, NULL, NULL))
        return npk_fail(err, NPK_ERR_SYSTEM, "%.200s...: the path is too long", text);
    for (char *slash = text; (slash = strchr(slash, '\\'));)
        *slash = '/';
    const char *rest = text + (npk_matches_any(text, "//?/* /?\?/*") ? strlen("//?/") : 0);
    return npk_starts_with(rest, "UNC/") ? npk_path_printf(path, err, "/%s", rest + strlen("UNC"))
                                         : npk_path_printf(path, err, "%s", rest);
}

char *npk_win32_narrow(const wchar_t *wide)
{
    int size = WideCharToMultiByte(CP_UTF8, 0, wide, -1, NULL, 0, NULL, NULL);
    char *text = malloc((size_t)size);
    if (text)
        WideCharToMultiByte(CP_UTF8, 0, wide, -1, text, size, NULL, NULL);
    return text;
}

HANDLE npk_win32_open(const char *path, DWORD access, DWORD disposition, DWORD flags)
{
    return CreateFileW(npk_win32_path(path).text, access,
                       FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE, NULL, disposition,
                       flags | FILE_FLAG_BACKUP_SEMANTICS, NULL);
}

/* Access is also denied to a directory with an open file in it, and to a file being removed. */
bool npk_win32_retry(int *tries)
{
    DWORD code = GetLastError();
    if (++*tries > RETRIES || (code != ERROR_SHARING_VIOLATION && code != ERROR_ACCESS_DENIED))
        return false;
    Sleep(RETRY_MILLISECONDS);
    return true;
}

/* The usual reasons are worded as on Linux; the rest are the system's, in the user's language. */
void npk_win32_error_set(npk_error *err, const char *path, const char *action)
{
    DWORD code = GetLastError();
    const char *known = code == ERROR_FILE_NOT_FOUND || code == ERROR_PATH_NOT_FOUND
                            ? "No such file or directory"
                        : code == ERROR_SHARING_VIOLATION || code == ERROR_LOCK_VIOLATION
                            ? "another program has it open; close that, and try again"
                        : code == ERROR_ACCESS_DENIED
                            ? "Permission denied, or another program has it or a file in it open"
                            : NULL;
    wchar_t wide[256] = L"";
    char reason[3 * NPK_COUNT(wide)] = "";
    FormatMessageW(FORMAT_MESSAGE_FROM_SYSTEM | FORMAT_MESSAGE_IGNORE_INSERTS, NULL, code, 0, wide,
                   NPK_COUNT(wide), NULL);
    WideCharToMultiByte(CP_UTF8, 0, wide, (int)wcscspn(wide, L".\r\n"), reason, sizeof reason - 1,
                        NULL, NULL);
    if (known)
        npk_error_set(err, NPK_ERR_SYSTEM, "%s: cannot %s: %s", path, action, known);
    else
        npk_error_set(err, NPK_ERR_SYSTEM, "%s: cannot %s: %s (error %lu)", path, action, reason,
                      code);
}
