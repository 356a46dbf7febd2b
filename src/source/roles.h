/* What a tensor is for, going by its name alone. The roles are those of the 1bit engine's report.
 */
#ifndef NPK_SOURCE_ROLES_H
#define NPK_SOURCE_ROLES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A static string, or NULL if the name has no role. */
const char *npk_role_of(const char *name);

/* The same, for the names that only GGUF files and Hugging Face checkpoints have: their experts,
 * routers and draft blocks, which the engine's table files under other roles or none. */
const char *npk_source_role_of(const char *name);

/* The digits after the first ".layers.", or else after the first ".layer.". */
typedef struct {
    size_t start, length; /* within the name */
    uint64_t number;      /* UINT64_MAX if it is larger */
} npk_layer_number;

bool npk_find_layer_number(const char *name, npk_layer_number *layer);

#endif
