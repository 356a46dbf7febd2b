#include "support/host.h"

#include "base/windows/win32.h"

void host_set_variable(const char *name, const char *value)
{
    SetEnvironmentVariableA(name, value);
}

const char *host_special_file(const char *path)
{
    (void)path;
    return "NUL";
}

size_t host_page_bytes(void)
{
    return 4096;
}

void *host_guarded_alloc(size_t size)
{
    char *all = VirtualAlloc(NULL, size + 2 * host_page_bytes(), MEM_RESERVE, PAGE_NOACCESS);
    return all && (!size || VirtualAlloc(all + host_page_bytes(), size, MEM_COMMIT, PAGE_READWRITE))
               ? all + host_page_bytes()
               : NULL;
}

void host_guarded_free(void *memory, size_t size)
{
    (void)size;
    VirtualFree((char *)memory - host_page_bytes(), 0, MEM_RELEASE);
}
