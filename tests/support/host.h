/* What tests want of the operating system, and the product does not. */
#ifndef NPK_TESTS_HOST_H
#define NPK_TESTS_HOST_H

#include "base/path.h"

void host_set_variable(const char *name, const char *value); /* "" stands for unset */

/* Something to open that is neither file nor directory; made at `path` if it has to be made. */
const char *host_special_file(const char *path);

size_t host_page_bytes(void);

/* `size` bytes, of whole pages, between two pages that fault. NULL on failure. */
void *host_guarded_alloc(size_t size);
void host_guarded_free(void *memory, size_t size);

#endif
