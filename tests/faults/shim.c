/* Preloaded into the program by tests/python/test_faults.py, to make one call go wrong.
 *
 *     FAULT_CALLS   the calls to count: "change" (any that changes the disk), "read" or "alloc"
 *     FAULT_AT      which of them goes wrong, from 1
 *     FAULT_ACTION  "fail" it; fail it and "all" later ones that need space; raise the
 *                   signal of this number before it; or "slow" it down by 0.2 s
 *     FAULT_LACKS   what the system is without: "exchange", "links", "locks", "space", "threads"
 *     FAULT_TOTAL   a file that gets, at exit, the numbers of the calls that were renames and
 *                   then that of the last call */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

/* The C library's headers give these parameters reserved names. */
/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */

#define REAL(name) ((__typeof__(&(name)))dlsym(RTLD_NEXT, #name))

static const char *calls = "", *action = "", *lacks = "";
static long fault_at;
static atomic_long counted;
static long renames[64]; /* only the main thread renames */
static size_t rename_count;

static const char *setting(const char *name)
{
    const char *value = getenv(name);
    return value ? value : "";
}

__attribute__((constructor)) static void read_settings(void)
{
    fault_at = strtol(setting("FAULT_AT"), NULL, 10);
    action = setting("FAULT_ACTION");
    lacks = setting("FAULT_LACKS");
    calls = setting("FAULT_CALLS");
}

__attribute__((destructor)) static void write_total(void)
{
    calls = "";
    FILE *file = fopen(setting("FAULT_TOTAL"), "w");
    if (file) {
        for (size_t i = 0; i < rename_count; i++)
            fprintf(file, "%ld ", renames[i]);
        fprintf(file, "%ld", atomic_load(&counted));
        fclose(file);
    }
}

/* Counts a call, and says whether it is to fail with `error`. */
static bool fails(const char *kind, int error)
{
    if (strcmp(kind, calls) != 0)
        return false;
    long number = atomic_fetch_add(&counted, 1) + 1;
    if (!fault_at || number < fault_at)
        return false;
    int signal_number = (int)strtol(action, NULL, 10);
    if (signal_number && number == fault_at)
        kill(getpid(), signal_number);
    if (strcmp(action, "slow") == 0 && number == fault_at)
        usleep(200000);
    bool failing = strcmp(action, "all") == 0 ? number == fault_at || error == ENOSPC
                                              : number == fault_at && strcmp(action, "fail") == 0;
    if (failing)
        errno = error;
    return failing;
}

static bool rename_fails(void)
{
    if (strcmp(calls, "change") == 0 && rename_count < sizeof renames / sizeof *renames)
        renames[rename_count++] = atomic_load(&counted) + 1;
    return fails("change", EIO);
}

static bool is_lacking(const char *feature, int error)
{
    if (!strstr(lacks, feature))
        return false;
    errno = error;
    return true;
}

int open64(const char *path, int flags, ...)
{
    va_list args;
    va_start(args, flags);
    mode_t mode = flags & O_CREAT ? va_arg(args, mode_t) : 0;
    va_end(args);
    return flags & O_CREAT && fails("change", ENOSPC) ? -1 : REAL(open64)(path, flags, mode);
}

ssize_t pwrite64(int fd, const void *data, size_t size, off64_t offset)
{
    return fails("change", ENOSPC) ? -1 : REAL(pwrite64)(fd, data, size, offset);
}

ssize_t pread64(int fd, void *data, size_t size, off64_t offset)
{
    return fails("read", EIO) ? -1 : REAL(pread64)(fd, data, size, offset);
}

int fsync(int fd)
{
    (void)fd; /* no test loses power, and thousands of runs would wait for the disk */
    return fails("change", ENOSPC) ? -1 : 0;
}

int mkdir(const char *path, mode_t mode)
{
    return fails("change", ENOSPC) ? -1 : REAL(mkdir)(path, mode);
}

int remove(const char *path)
{
    return fails("change", EIO) ? -1 : REAL(remove)(path);
}

int rename(const char *from, const char *to)
{
    return rename_fails() ? -1 : REAL(rename)(from, to);
}

int renameat2(int from_dir, const char *from, int to_dir, const char *to, unsigned flags)
{
    if (is_lacking("exchange", EINVAL) || rename_fails())
        return -1;
    return REAL(renameat2)(from_dir, from, to_dir, to, flags);
}

int linkat(int from_dir, const char *from, int to_dir, const char *to, int flags)
{
    if (is_lacking("links", EPERM) || fails("change", ENOSPC))
        return -1;
    return REAL(linkat)(from_dir, from, to_dir, to, flags);
}

int symlink(const char *target, const char *path)
{
    return fails("change", ENOSPC) ? -1 : REAL(symlink)(target, path);
}

int statvfs64(const char *path, struct statvfs64 *info)
{
    int result = REAL(statvfs64)(path, info);
    if (strstr(lacks, "space"))
        info->f_bavail = 1;
    return result;
}

int flock(int fd, int operation)
{
    return is_lacking("locks", ENOLCK) ? -1 : REAL(flock)(fd, operation);
}

int pthread_create(pthread_t *thread, const pthread_attr_t *settings, void *(*work)(void *),
                   void *argument)
{
    if (!is_lacking("threads", EAGAIN))
        return REAL(pthread_create)(thread, settings, work, argument);
    fputs("a thread was refused\n", stderr);
    return EAGAIN;
}

/* dlsym may allocate, so the allocator is reached by glibc's second names for it. */
void *real_malloc(size_t size) __asm__("__libc_malloc");
void *real_calloc(size_t count, size_t size) __asm__("__libc_calloc");
void *real_realloc(void *old, size_t size) __asm__("__libc_realloc");
void *real_memalign(size_t alignment, size_t size) __asm__("__libc_memalign");

void *malloc(size_t size)
{
    return fails("alloc", ENOMEM) ? NULL : real_malloc(size);
}

void *calloc(size_t count, size_t size)
{
    return fails("alloc", ENOMEM) ? NULL : real_calloc(count, size);
}

void *realloc(void *old, size_t size)
{
    return fails("alloc", ENOMEM) ? NULL : real_realloc(old, size);
}

void *aligned_alloc(size_t alignment, size_t size)
{
    return fails("alloc", ENOMEM) ? NULL : real_memalign(alignment, size);
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
