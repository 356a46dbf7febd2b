/* Preloaded, this renames as Windows does: never an exchange, never a folder with an open file in
 * it, and never onto an open file. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { DESCRIPTORS = 1024 };

/* Whether `path`, with `next` after it, is the start of an open file's name. */
static bool is_open(const char *path, char next)
{
    char real[PATH_MAX], link[32];
    for (int fd = realpath(path, real) ? 0 : DESCRIPTORS; fd < DESCRIPTORS; fd++) {
        char name[PATH_MAX + 1] = "";
        snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
        if (readlink(link, name, PATH_MAX) > 0 && strncmp(name, real, strlen(real)) == 0 &&
            name[strlen(real)] == next)
            return true;
    }
    return false;
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */
int rename(const char *from, const char *to)
{
    bool refused = is_open(from, '/') || is_open(to, '\0');
    errno = EACCES;
    return refused ? -1 : renameat(AT_FDCWD, from, AT_FDCWD, to);
}

int renameat2(int from_dir, const char *from, int to_dir, const char *to, unsigned flags)
{
    (void)from_dir, (void)from, (void)to_dir, (void)to, (void)flags;
    errno = EINVAL;
    return -1;
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
