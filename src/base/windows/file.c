/* Open files, and locks. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/checked.h"
#include "base/windows/win32.h"

#include <winioctl.h>
#include <winternl.h>

enum { LONGEST_TRANSFER = 1 << 30 };

struct npk_file {
    HANDLE handle;
    BY_HANDLE_FILE_INFORMATION info; /* when it was opened */
    bool locked;
    void *mapping;
    char path[];
};

static npk_status open_file(const char *path, DWORD access, DWORD disposition, npk_file **out,
                            npk_error *err)
{
    size_t length = strlen(path);
    npk_file *file = calloc(1, sizeof *file + length + 1);
    *out = NULL;
    if (!file)
        return npk_no_memory(err);
    memcpy(file->path, path, length + 1);
    bool creates = disposition != OPEN_EXISTING;
    int tries = 0;
    do
        file->handle =
            npk_win32_open(path, access, disposition, creates ? FILE_FLAG_OPEN_REPARSE_POINT : 0);
    while (file->handle == INVALID_HANDLE_VALUE && npk_win32_retry(&tries));
    if (file->handle == INVALID_HANDLE_VALUE ||
        !GetFileInformationByHandle(file->handle, &file->info)) {
        npk_status status = npk_win32_fail(err, path, creates ? "create" : "open");
        npk_file_close(file);
        return status;
    }
    *out = file;
    return NPK_OK;
}

npk_status npk_file_open(const char *path, npk_file **file, npk_error *err)
{
    npk_entry_kind kind = npk_os_kind(path);
    *file = NULL;
    if (kind == NPK_DANGLING)
        return npk_refuse(err, "%s is a link to a file that is gone; download it again", path);
    if (kind == NPK_DIRECTORY || kind == NPK_SPECIAL)
        return npk_refuse(err, "%s is %s; expected a file", path,
                          kind == NPK_DIRECTORY ? "a directory" : "a pipe or device");
    return open_file(path, GENERIC_READ, OPEN_EXISTING, file, err);
}

npk_status npk_file_create(const char *path, npk_file **file, npk_error *err)
{
    return open_file(path, GENERIC_READ | GENERIC_WRITE, CREATE_NEW, file, err);
}

npk_status npk_file_resume(const char *path, npk_file **file, npk_error *err)
{
    return open_file(path, GENERIC_READ | GENERIC_WRITE, OPEN_ALWAYS, file, err);
}

void npk_file_close(npk_file *file)
{
    if (!file)
        return;
    if (file->mapping)
        UnmapViewOfFile(file->mapping);
    if (file->handle != INVALID_HANDLE_VALUE)
        CloseHandle(file->handle);
    free(file);
}

const char *npk_file_path(const npk_file *file)
{
    return file->path;
}

uint64_t npk_file_size(const npk_file *file)
{
    return (uint64_t)file->info.nFileSizeHigh << 32 | file->info.nFileSizeLow;
}

bool npk_file_has_changed(const npk_file *file)
{
    BY_HANDLE_FILE_INFORMATION now;
    return !GetFileInformationByHandle(file->handle, &now) ||
           now.nFileSizeHigh != file->info.nFileSizeHigh ||
           now.nFileSizeLow != file->info.nFileSizeLow ||
           CompareFileTime(&now.ftLastWriteTime, &file->info.ftLastWriteTime) != 0;
}

/* ReadFile and WriteFile take an offset only with a request to signal completion, for which Wine
 * calls its server each time. These two, which they are built on, do not. */
typedef NTSTATUS NTAPI transfer_call(HANDLE file, HANDLE event, void *routine, void *context,
                                     IO_STATUS_BLOCK *result, void *data, ULONG size,
                                     LARGE_INTEGER *offset, ULONG *key);
transfer_call NtReadFile, NtWriteFile;

static bool transfer(transfer_call *call, const npk_file *file, uint64_t offset, void *data,
                     size_t size, size_t *moved)
{
    IO_STATUS_BLOCK result = {0};
    NTSTATUS status =
        call(file->handle, NULL, NULL, NULL, &result, data, (ULONG)NPK_MIN(size, LONGEST_TRANSFER),
             &(LARGE_INTEGER){.QuadPart = (LONGLONG)offset}, NULL);
    *moved = result.Information;
    SetLastError(RtlNtStatusToDosError(status));
    return NT_SUCCESS(status);
}

npk_status npk_file_read(const npk_file *file, uint64_t offset, void *data, size_t size,
                         npk_error *err)
{
    for (size_t done = 0, got; done < size; done += got) {
        if (!transfer(NtReadFile, file, offset + done, (char *)data + done, size - done, &got) &&
            GetLastError() != ERROR_HANDLE_EOF)
            return npk_win32_fail(err, file->path, "read");
        if (!got)
            return npk_refuse(
                err, "%s: the file ends before byte %" PRIu64 "%s", file->path, offset + size,
                offset + size <= npk_file_size(file) ? "; it shrank while being read" : "");
    }
    return NPK_OK;
}

npk_status npk_file_write(npk_file *file, uint64_t offset, const void *data, size_t size,
                          npk_error *err)
{
    for (size_t done = 0, put; done < size; done += put)
        if (!transfer(NtWriteFile, file, offset + done, (char *)data + done, size - done, &put))
            return npk_win32_fail(err, file->path, "write");
    return NPK_OK;
}

void npk_file_allow_holes(npk_file *file)
{
    DWORD unused;
    DeviceIoControl(file->handle, FSCTL_SET_SPARSE, NULL, 0, NULL, 0, &unused, NULL);
}

npk_status npk_file_sync(npk_file *file, npk_error *err)
{
    return FlushFileBuffers(file->handle) ? NPK_OK : npk_win32_fail(err, file->path, "flush");
}

npk_status npk_file_map(npk_file *file, const uint8_t **data, npk_error *err)
{
    npk_status status = NPK_OK;
    if (!file->mapping && npk_file_size(file)) {
        HANDLE section = CreateFileMappingW(file->handle, NULL, PAGE_READONLY, 0, 0, NULL);
        file->mapping =
            section ? MapViewOfFile(section, FILE_MAP_READ, 0, 0, npk_file_size(file)) : NULL;
        if (!file->mapping)
            status = npk_win32_fail(err, file->path, "map");
        if (section)
            CloseHandle(section);
    }
    *data = file->mapping;
    return status;
}

/* A directory takes no lock, so the lock is an event that is named after it. That holds for this
 * machine, and ends with the process. Returns whether another has it. */
static bool lock_directory(npk_file *dir)
{
    char name[64];
    snprintf(name, sizeof name, "Global\\npu-pack-%lx-%lx-%lx", dir->info.dwVolumeSerialNumber,
             dir->info.nFileIndexHigh, dir->info.nFileIndexLow);
    CloseHandle(dir->handle);
    HANDLE event = CreateEventA(NULL, FALSE, FALSE, name);
    bool busy = GetLastError() == (event ? ERROR_ALREADY_EXISTS : ERROR_ACCESS_DENIED);
    dir->locked = event && !busy;
    dir->handle = event ? event : INVALID_HANDLE_VALUE;
    return busy;
}

/* The first byte, as the hub's Python client locks it. Any other failure means a file system
 * without locks, where we go on unlocked. */
static bool lock_file(npk_file *file)
{
    file->locked = LockFile(file->handle, 0, 0, 1, 0);
    return !file->locked && GetLastError() == ERROR_LOCK_VIOLATION;
}

static bool is_still_named(const npk_file *file)
{
    npk_file *named;
    bool same = open_file(file->path, 0, OPEN_EXISTING, &named, NULL) == NPK_OK &&
                named->info.nFileIndexHigh == file->info.nFileIndexHigh &&
                named->info.nFileIndexLow == file->info.nFileIndexLow;
    npk_file_close(named);
    return same;
}

npk_status npk_os_try_lock(const char *path, npk_file **lock, npk_error *err)
{
    for (;;) {
        bool is_directory = npk_os_kind(path) == NPK_DIRECTORY;
        NPK_TRY(is_directory ? open_file(path, 0, OPEN_EXISTING, lock, err)
                             : npk_file_resume(path, lock, err));
        bool busy = is_directory ? lock_directory(*lock) : lock_file(*lock);
        /* The last holder may have removed or replaced it between our open and our lock. */
        if (!busy && is_still_named(*lock))
            return NPK_OK;
        npk_file_close(*lock);
        *lock = NULL;
        if (busy)
            return NPK_OK;
    }
}

bool npk_file_is_locked(const npk_file *lock)
{
    return lock->locked;
}

npk_status npk_os_read_stream(const char *path, size_t limit, npk_text *text, npk_error *err)
{
    bool is_input = npk_equal(path, "-");
    HANDLE stream = is_input ? GetStdHandle(STD_INPUT_HANDLE)
                             : npk_win32_open(path, GENERIC_READ, OPEN_EXISTING, 0);
    if (stream == INVALID_HANDLE_VALUE)
        return npk_win32_fail(err, path, "open");
    char part[1 << 14];
    DWORD got;
    npk_status status = NPK_OK;
    do {
        if (!ReadFile(stream, part, sizeof part, &got, NULL) && GetLastError() != ERROR_BROKEN_PIPE)
            status = npk_win32_fail(err, path, "read");
        npk_text_add(text, part, got);
    } while (got && !text->failed && text->length <= limit);
    if (!is_input)
        CloseHandle(stream);
    return status == NPK_OK ? npk_text_check(text, err) : status;
}
