/* Every call to the operating system. os_posix.c and windows/ implement it. All text is UTF-8. */
#ifndef NPK_BASE_OS_H
#define NPK_BASE_OS_H

#include <stdarg.h>
#include <stdio.h>

#include "base/collections.h"
#include "base/path.h"
#include "base/text.h"

typedef struct {
    bool is_windows;
    const char *separators;     /* within a path; '/' is always one */
    const char *list_separator; /* between the folders of PATH */
    const char *program_suffix, *home_variable, *temporary_variable;
} npk_os_customs;

extern const npk_os_customs npk_os;

/* The length of "/", or on Windows also of "C:", "C:\" or "\\server\share\"; 0 if `path` has none.
 */
size_t npk_os_root_length(const char *path);

/* Reads and writes name their offset, so many threads may share a file. */
typedef struct npk_file npk_file;

/* Opens a regular file to read, or creates a new one to write. On failure *file is NULL. */
npk_status npk_file_open(const char *path, npk_file **file, npk_error *err);
npk_status npk_file_create(const char *path, npk_file **file, npk_error *err);
npk_status npk_file_resume(const char *path, npk_file **file, npk_error *err); /* made if missing */
void npk_file_close(npk_file *file); /* NULL is allowed; unmaps and unlocks */

const char *npk_file_path(const npk_file *file);
uint64_t npk_file_size(const npk_file *file); /* when it was opened */

/* Whether it has been written to since it was opened. */
bool npk_file_has_changed(const npk_file *file);

/* All `size` bytes or an error; a file that ends early is refused as input. */
npk_status npk_file_read(const npk_file *file, uint64_t offset, void *data, size_t size,
                         npk_error *err);
npk_status npk_file_write(npk_file *file, uint64_t offset, const void *data, size_t size,
                          npk_error *err);
npk_status npk_file_sync(npk_file *file, npk_error *err);
void npk_file_allow_holes(npk_file *file); /* what is never written then takes no room */

/* The whole file, read-only, until it is closed. For the kernels' callers alone. */
npk_status npk_file_map(npk_file *file, const uint8_t **data, npk_error *err);

/* Locks a directory, or a file that is made if missing, until *lock is closed. If another
 * process holds it, *lock is NULL and the status is NPK_OK. */
npk_status npk_os_try_lock(const char *path, npk_file **lock, npk_error *err);
bool npk_file_is_locked(const npk_file *lock); /* false on a file system without locks */

/* Reads a file, a pipe or, for "-", standard input, up to its end or past `limit` bytes. */
npk_status npk_os_read_stream(const char *path, size_t limit, npk_text *text, npk_error *err);

typedef enum { NPK_MISSING, NPK_REGULAR, NPK_DIRECTORY, NPK_DANGLING, NPK_SPECIAL } npk_entry_kind;

npk_entry_kind npk_os_kind(const char *path); /* follows links */
bool npk_os_is_link(const char *path);
bool npk_os_is_mount_point(const char *path);

/* The names in `dir` as strings in `arena`, sorted, without "." and "..". */
npk_status npk_os_list(const char *dir, npk_arena *arena, npk_list *names, npk_error *err);

/* An existing path, made absolute and free of links, and with forward slashes. */
npk_status npk_os_resolve(npk_path *resolved, const char *path, npk_error *err);

npk_status npk_os_make_dir(const char *path, npk_error *err);
npk_status npk_os_sync_dir(const char *path, npk_error *err);
npk_status npk_os_remove(const char *path, npk_error *err); /* a file, link or empty directory */
npk_status npk_os_rename(const char *from, const char *to, npk_error *err);
npk_status npk_os_read_link(npk_path *target, const char *path, npk_error *err);

/* Both do what they can: some file systems have no permissions. */
void npk_os_copy_permissions(const char *from, const char *to);
void npk_os_make_writable(const char *dir);

/* These three clear *supported, and succeed, on a file system that cannot do it. */
npk_status npk_os_exchange(const char *a, const char *b, bool *supported, npk_error *err);
npk_status npk_os_hard_link(const char *from, const char *to, bool *supported, npk_error *err);
npk_status npk_os_symlink(const char *target, const char *path, bool *supported, npk_error *err);

uint64_t npk_os_free_bytes(const char *dir); /* UINT64_MAX if unknown */
const char *npk_os_env(const char *name);    /* NULL if unset or empty */
uint64_t npk_os_unique_number(void);         /* on any machine, for all practical purposes */
void npk_os_sleep(double seconds);           /* a signal may end it early */
double npk_os_seconds(void);                 /* monotonic */

/* `size` is a multiple of `alignment`. NULL if memory runs out. */
void *npk_os_alloc_aligned(size_t alignment, size_t size);
void npk_os_free_aligned(void *memory);

/* vsnprintf and strtod with a point for decimals, whatever locale the caller's program has set. */
int npk_os_format(char *to, size_t size, const char *format, va_list args) NPK_PRINTF(3, 0);
double npk_os_parse_real(const char *text, char **end);

/* Starts body(argument), and returns NULL if the system refuses. Joining frees the thread. */
typedef struct npk_thread npk_thread;
npk_thread *npk_thread_start(void (*body)(void *), void *argument);
void npk_thread_join(npk_thread *thread);

/* A lock, and a condition to wait for under it. */
typedef struct npk_monitor npk_monitor;
npk_monitor *npk_monitor_new(void); /* NULL if memory runs out */
void npk_monitor_free(npk_monitor *monitor);
void npk_monitor_enter(npk_monitor *monitor);
void npk_monitor_leave(npk_monitor *monitor);
void npk_monitor_wait(npk_monitor *monitor); /* may return early */
void npk_monitor_wake_all(npk_monitor *monitor);

int npk_os_core_count(void); /* that this process may use */

/* The rest is for the program alone. This sets up the console, and returns main's arguments as
 * UTF-8, or NULL if memory runs out. */
char **npk_os_begin_program(int *argc, char **argv);

/* The handler gets the first Ctrl-C or request to end; a second kills. */
void npk_os_catch_interrupts(void (*handler)(int number));
void npk_os_end_by_interrupt(int number);

int npk_os_next_input(void); /* as getchar */
bool npk_os_is_terminal(FILE *stream);

#endif
