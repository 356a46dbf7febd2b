#include "support/host.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

void host_set_variable(const char *name, const char *value)
{
    setenv(name, value, 1);
}

const char *host_special_file(const char *path)
{
    mkfifo(path, 0600);
    return path;
}

size_t host_page_bytes(void)
{
    return (size_t)sysconf(_SC_PAGESIZE);
}

void *host_guarded_alloc(size_t size)
{
    char *all =
        mmap(NULL, size + 2 * host_page_bytes(), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return all != MAP_FAILED && mprotect(all + host_page_bytes(), size, PROT_READ | PROT_WRITE) == 0
               ? all + host_page_bytes()
               : NULL;
}

void host_guarded_free(void *memory, size_t size)
{
    munmap((char *)memory - host_page_bytes(), size + 2 * host_page_bytes());
}
