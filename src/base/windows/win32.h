/* What the files of the Windows port share. */
#ifndef NPK_BASE_WINDOWS_WIN32_H
#define NPK_BASE_WINDOWS_WIN32_H

#define WIN32_LEAN_AND_MEAN
#include <windows.h>

#include "base/os.h"

typedef struct {
    wchar_t text[sizeof(npk_path) + 8];
} npk_wide_path;

/* Absolute and behind \\?\, which lifts the limit of 260 letters. What is too long, or is no UTF-8,
 * becomes "", which no call finds. */
npk_wide_path npk_win32_path(const char *path);

/* A path from the system, as UTF-8 with forward slashes. A `length` of -1 means up to the NUL. */
npk_status npk_win32_narrow_path(npk_path *path, const wchar_t *wide, int length, npk_error *err);

/* As UTF-8, for the caller to free. NULL if memory runs out. */
char *npk_win32_narrow(const wchar_t *wide);

/* Opens a file or a directory, and lets others read, write, rename and remove it meanwhile. */
HANDLE npk_win32_open(const char *path, DWORD access, DWORD disposition, DWORD flags);

/* After a call has failed: if another program may be in its way, waits a little and says to try
 * again, for two seconds in all. Virus scanners and indexers open each new file for a moment. */
bool npk_win32_retry(int *tries);

/* Words the last error. A macro, like npk_fail, so that the analyser sees the status. */
#define npk_win32_fail(err, path, action) (npk_win32_error_set(err, path, action), NPK_ERR_SYSTEM)
void npk_win32_error_set(npk_error *err, const char *path, const char *action);

#endif
