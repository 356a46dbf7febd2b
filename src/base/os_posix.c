#include "base/checked.h"
#include "base/os.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <locale.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <time.h>
#include <unistd.h>

struct npk_file {
    int fd;
    uint64_t size;
    struct timespec modified;
    bool locked;
    void *mapping;
    char path[];
};

const npk_os_customs npk_os = {
    .separators = "/",
    .list_separator = ":",
    .program_suffix = "",
    .home_variable = "HOME",
    .temporary_variable = "TMPDIR",
};

size_t npk_os_root_length(const char *path)
{
    return *path == '/';
}

static npk_status fail_errno(npk_error *err, const char *path, const char *action)
{
    char reason[128];
    const char *text = strerror_r(errno, reason, sizeof reason);
    return npk_fail(err, NPK_ERR_SYSTEM, "%s: cannot %s: %s", path, action, text);
}

static npk_status open_file(const char *path, int flags, struct stat *info, npk_file **out,
                            npk_error *err)
{
    size_t length = strlen(path);
    npk_file *file = calloc(1, sizeof *file + length + 1);
    *out = NULL;
    if (!file)
        return npk_no_memory(err);
    memcpy(file->path, path, length + 1);
    /* O_NONBLOCK, or opening a named pipe would wait for its writer. */
    file->fd = open(path, flags | O_CLOEXEC | O_NONBLOCK, 0666);
    if (file->fd < 0 || fstat(file->fd, info) != 0) {
        npk_status status = fail_errno(err, path, flags & O_CREAT ? "create" : "open");
        npk_file_close(file);
        return status;
    }
    file->size = (uint64_t)info->st_size;
    file->modified = info->st_mtim;
    *out = file;
    return NPK_OK;
}

npk_status npk_file_open(const char *path, npk_file **file, npk_error *err)
{
    struct stat info;
    npk_status status = open_file(path, O_RDONLY, &info, file, err);
    if (status != NPK_OK && npk_os_kind(path) == NPK_DANGLING)
        return npk_refuse(err, "%s is a link to a file that is gone; download it again", path);
    if (status != NPK_OK || S_ISREG(info.st_mode))
        return status;
    npk_file_close(*file);
    *file = NULL;
    return npk_refuse(err, "%s is %s; expected a file", path,
                      S_ISDIR(info.st_mode) ? "a directory" : "a pipe or device");
}

npk_status npk_file_create(const char *path, npk_file **file, npk_error *err)
{
    struct stat info;
    return open_file(path, O_RDWR | O_CREAT | O_EXCL, &info, file, err);
}

npk_status npk_file_resume(const char *path, npk_file **file, npk_error *err)
{
    struct stat info;
    return open_file(path, O_RDWR | O_CREAT | O_NOFOLLOW, &info, file, err);
}

void npk_file_close(npk_file *file)
{
    if (!file)
        return;
    if (file->mapping)
        munmap(file->mapping, file->size);
    if (file->fd >= 0)
        close(file->fd);
    free(file);
}

const char *npk_file_path(const npk_file *file)
{
    return file->path;
}

uint64_t npk_file_size(const npk_file *file)
{
    return file->size;
}

bool npk_file_has_changed(const npk_file *file)
{
    struct stat now;
    return fstat(file->fd, &now) != 0 || (uint64_t)now.st_size != file->size ||
           now.st_mtim.tv_sec != file->modified.tv_sec ||
           now.st_mtim.tv_nsec != file->modified.tv_nsec;
}

bool npk_file_is_locked(const npk_file *lock)
{
    return lock->locked;
}

npk_status npk_os_read_stream(const char *path, size_t limit, npk_text *text, npk_error *err)
{
    FILE *stream = npk_equal(path, "-") ? stdin : fopen(path, "rbe");
    if (!stream)
        return fail_errno(err, path, "open");
    char part[1 << 14];
    do
        npk_text_add(text, part, fread(part, 1, sizeof part, stream));
    while (!feof(stream) && !ferror(stream) && !text->failed && text->length <= limit);
    npk_status status = ferror(stream) ? fail_errno(err, path, "read") : npk_text_check(text, err);
    if (stream != stdin)
        fclose(stream);
    return status;
}

uint64_t npk_os_unique_number(void)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return (uint64_t)getpid() << 42 ^ ((uint64_t)now.tv_sec << 30 | (uint64_t)now.tv_nsec);
}

npk_status npk_file_read(const npk_file *file, uint64_t offset, void *data, size_t size,
                         npk_error *err)
{
    for (size_t done = 0; done < size;) {
        ssize_t got = pread(file->fd, (char *)data + done, size - done, (off_t)(offset + done));
        if (got < 0 && errno != EINTR)
            return fail_errno(err, file->path, "read");
        if (got == 0)
            return npk_refuse(err, "%s: the file ends before byte %" PRIu64 "%s", file->path,
                              offset + size,
                              offset + size <= file->size ? "; it shrank while being read" : "");
        done += got > 0 ? (size_t)got : 0;
    }
    return NPK_OK;
}

npk_status npk_file_write(npk_file *file, uint64_t offset, const void *data, size_t size,
                          npk_error *err)
{
    for (size_t done = 0; done < size;) {
        ssize_t put =
            pwrite(file->fd, (const char *)data + done, size - done, (off_t)(offset + done));
        if (put < 0 && errno != EINTR)
            return fail_errno(err, file->path, "write");
        done += put > 0 ? (size_t)put : 0;
    }
    return NPK_OK;
}

npk_status npk_file_sync(npk_file *file, npk_error *err)
{
    /* EINVAL: this file system has nothing to flush. */
    return fsync(file->fd) == 0 || errno == EINVAL ? NPK_OK : fail_errno(err, file->path, "flush");
}

void npk_file_allow_holes(npk_file *file)
{
    (void)file; /* every file may have them */
}

npk_status npk_file_map(npk_file *file, const uint8_t **data, npk_error *err)
{
    if (!file->mapping && file->size) {
        void *mapping = mmap(NULL, file->size, PROT_READ, MAP_SHARED, file->fd, 0);
        if (mapping == MAP_FAILED)
            return fail_errno(err, file->path, "map");
        file->mapping = mapping;
    }
    *data = file->mapping;
    return NPK_OK;
}

npk_status npk_os_try_lock(const char *path, npk_file **lock, npk_error *err)
{
    for (;;) {
        struct stat held, named;
        int flags = npk_os_kind(path) == NPK_DIRECTORY ? O_RDONLY : O_RDWR | O_CREAT | O_NOFOLLOW;
        NPK_TRY(open_file(path, flags, &held, lock, err));
        /* Any other failure means a file system without locks, where we go on unlocked. */
        (*lock)->locked = flock((*lock)->fd, LOCK_EX | LOCK_NB) == 0;
        bool busy = !(*lock)->locked && errno == EWOULDBLOCK;
        /* The last holder may have removed or replaced it between our open and our lock. */
        if (!busy && stat(path, &named) == 0 && named.st_ino == held.st_ino)
            return NPK_OK;
        npk_file_close(*lock);
        *lock = NULL;
        if (busy)
            return NPK_OK;
    }
}

npk_entry_kind npk_os_kind(const char *path)
{
    struct stat info;
    if (stat(path, &info) != 0)
        return npk_os_is_link(path) ? NPK_DANGLING : NPK_MISSING;
    if (S_ISDIR(info.st_mode))
        return NPK_DIRECTORY;
    return S_ISREG(info.st_mode) ? NPK_REGULAR : NPK_SPECIAL;
}

bool npk_os_is_link(const char *path)
{
    struct stat info;
    return lstat(path, &info) == 0 && S_ISLNK(info.st_mode);
}

bool npk_os_is_mount_point(const char *path)
{
    struct statx info;
    return statx(AT_FDCWD, path, AT_SYMLINK_NOFOLLOW, 0, &info) == 0 &&
           (info.stx_attributes & STATX_ATTR_MOUNT_ROOT);
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(*(void *const *)a, *(void *const *)b);
}

npk_status npk_os_list(const char *dir, npk_arena *arena, npk_list *names, npk_error *err)
{
    *names = (npk_list){0};
    DIR *stream = opendir(dir);
    if (!stream)
        return fail_errno(err, dir, "list");
    npk_status status = NPK_OK;
    while (status == NPK_OK) {
        errno = 0;
        const struct dirent *entry = readdir(stream);
        if (!entry) {
            status = errno ? fail_errno(err, dir, "list") : NPK_OK;
            break;
        }
        const char *name = entry->d_name;
        if (strcmp(name, ".") != 0 && strcmp(name, "..") != 0)
            status = npk_list_push(names, arena, npk_arena_copy(arena, name, strlen(name)), err);
    }
    closedir(stream);
    if (names->count)
        qsort(names->items, names->count, sizeof *names->items, compare_names);
    return status;
}

npk_status npk_os_resolve(npk_path *resolved, const char *path, npk_error *err)
{
    npk_path result;
    if (!realpath(path, result.text))
        return fail_errno(err, path, "open");
    *resolved = result;
    return NPK_OK;
}

npk_status npk_os_make_dir(const char *path, npk_error *err)
{
    return mkdir(path, 0777) == 0 ? NPK_OK : fail_errno(err, path, "create");
}

npk_status npk_os_sync_dir(const char *path, npk_error *err)
{
    struct stat info;
    npk_file *dir;
    NPK_TRY(open_file(path, O_RDONLY | O_DIRECTORY, &info, &dir, err));
    npk_status status = npk_file_sync(dir, err);
    npk_file_close(dir);
    return status;
}

npk_status npk_os_remove(const char *path, npk_error *err)
{
    return remove(path) == 0 || errno == ENOENT ? NPK_OK : fail_errno(err, path, "remove");
}

npk_status npk_os_rename(const char *from, const char *to, npk_error *err)
{
    return rename(from, to) == 0 ? NPK_OK : fail_errno(err, to, "move into place");
}

npk_status npk_os_symlink(const char *target, const char *path, bool *supported, npk_error *err)
{
    *supported = true;
    return symlink(target, path) == 0 ? NPK_OK : fail_errno(err, path, "link");
}

npk_status npk_os_read_link(npk_path *target, const char *path, npk_error *err)
{
    ssize_t length = readlink(path, target->text, sizeof target->text - 1);
    if (length < 0)
        return fail_errno(err, path, "read");
    target->text[length] = '\0';
    return NPK_OK;
}

void npk_os_copy_permissions(const char *from, const char *to)
{
    struct stat info;
    if (stat(from, &info) == 0)
        chmod(to, info.st_mode & (S_ISDIR(info.st_mode) ? ALLPERMS : ACCESSPERMS));
}

void npk_os_make_writable(const char *dir)
{
    if (access(dir, R_OK | W_OK | X_OK) != 0)
        chmod(dir, S_IRWXU);
}

npk_status npk_os_exchange(const char *a, const char *b, bool *supported, npk_error *err)
{
    *supported = renameat2(AT_FDCWD, a, AT_FDCWD, b, RENAME_EXCHANGE) == 0;
    if (*supported || errno == EINVAL || errno == ENOSYS || errno == EOPNOTSUPP)
        return NPK_OK;
    return fail_errno(err, b, "replace");
}

npk_status npk_os_hard_link(const char *from, const char *to, bool *supported, npk_error *err)
{
    *supported = linkat(AT_FDCWD, from, AT_FDCWD, to, 0) == 0;
    if (*supported || errno == EPERM || errno == EXDEV || errno == EMLINK || errno == EOPNOTSUPP)
        return NPK_OK;
    return fail_errno(err, to, "link");
}

uint64_t npk_os_free_bytes(const char *dir)
{
    struct statvfs info;
    if (statvfs(dir, &info) != 0 || info.f_blocks == 0)
        return UINT64_MAX;
    return (uint64_t)info.f_bavail * info.f_frsize;
}

const char *npk_os_env(const char *name)
{
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

void npk_os_sleep(double seconds)
{
    time_t whole = (time_t)seconds;
    nanosleep(&(struct timespec){whole, (long)((seconds - (double)whole) * 1e9)}, NULL);
}

double npk_os_seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

void *npk_os_alloc_aligned(size_t alignment, size_t size)
{
    return aligned_alloc(alignment, size);
}

void npk_os_free_aligned(void *memory)
{
    free(memory);
}

/* The C locale is built into the C library, so asking for it allocates nothing. */
static locale_t enter_c_locale(void)
{
    return uselocale(newlocale(LC_ALL_MASK, "C", (locale_t)0));
}

static void leave_c_locale(locale_t previous)
{
    freelocale(uselocale(previous));
}

int npk_os_format(char *to, size_t size, const char *format, va_list args)
{
    locale_t previous = enter_c_locale();
    int length = vsnprintf(to, size, format, args);
    leave_c_locale(previous);
    return length;
}

double npk_os_parse_real(const char *text, char **end)
{
    locale_t previous = enter_c_locale();
    double value = strtod(text, end);
    leave_c_locale(previous);
    return value;
}

struct npk_thread {
    pthread_t id;
    void (*body)(void *);
    void *argument;
};

static void *enter_thread(void *self)
{
    const npk_thread *thread = self;
    thread->body(thread->argument);
    return NULL;
}

npk_thread *npk_thread_start(void (*body)(void *), void *argument)
{
    npk_thread *thread = malloc(sizeof *thread);
    if (!thread)
        return NULL;
    *thread = (npk_thread){.body = body, .argument = argument};
    if (pthread_create(&thread->id, NULL, enter_thread, thread) == 0)
        return thread;
    free(thread);
    return NULL;
}

void npk_thread_join(npk_thread *thread)
{
    pthread_join(thread->id, NULL);
    free(thread);
}

struct npk_monitor {
    pthread_mutex_t lock;
    pthread_cond_t changed;
};

npk_monitor *npk_monitor_new(void)
{
    npk_monitor *monitor = malloc(sizeof *monitor);
    if (monitor)
        *monitor = (npk_monitor){PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER};
    return monitor;
}

void npk_monitor_free(npk_monitor *monitor)
{
    pthread_cond_destroy(&monitor->changed);
    pthread_mutex_destroy(&monitor->lock);
    free(monitor);
}

void npk_monitor_enter(npk_monitor *monitor)
{
    pthread_mutex_lock(&monitor->lock);
}

void npk_monitor_leave(npk_monitor *monitor)
{
    pthread_mutex_unlock(&monitor->lock);
}

void npk_monitor_wait(npk_monitor *monitor)
{
    pthread_cond_wait(&monitor->changed, &monitor->lock);
}

void npk_monitor_wake_all(npk_monitor *monitor)
{
    pthread_cond_broadcast(&monitor->changed);
}

int npk_os_core_count(void)
{
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) == 0)
        return CPU_COUNT(&allowed);
    return (int)NPK_MAX(sysconf(_SC_NPROCESSORS_ONLN), 1); /* more cores than the set holds */
}

char **npk_os_begin_program(int *argc, char **argv)
{
    (void)argc;
    return argv;
}

void npk_os_catch_interrupts(void (*handler)(int number))
{
    struct sigaction action = {.sa_handler = handler, .sa_flags = (int)SA_RESETHAND};
    const int numbers[] = {SIGINT, SIGTERM, SIGHUP};
    for (size_t i = 0; i < NPK_COUNT(numbers); i++) {
        struct sigaction old;
        sigaction(numbers[i], NULL, &old);
        if (old.sa_handler != SIG_IGN || numbers[i] != SIGHUP) /* respect nohup */
            sigaction(numbers[i], &action, NULL);
    }
    signal(SIGXFSZ, SIG_IGN); /* a file size limit becomes an ordinary write error */
}

void npk_os_end_by_interrupt(int number)
{
    raise(number);
}

int npk_os_next_input(void)
{
    return getchar();
}

bool npk_os_is_terminal(FILE *stream)
{
    return isatty(fileno(stream));
}
