/* FastFlowLM's model list, open for one change:
 *
 *     {"model_path": "models", "models": {"qwen3": {"0.6b": {"name": ..., "files": ...}}}} */
#ifndef NPK_COMMAND_INSTALL_FLM_LIST_H
#define NPK_COMMAND_INSTALL_FLM_LIST_H

#include "base/json.h"
#include "base/output.h"
#include "target/flm_home.h"

typedef struct {
    char model[64], size[32]; /* the size may be "" */
    char text[96];            /* "model:size" */
} npk_flm_tag;

npk_status npk_flm_tag_parse(npk_flm_tag *tag, const char *text, npk_error *err);

typedef struct {
    const char *tag;
    const char *name; /* of its folders; a single component */
    npk_json *json;
} npk_flm_entry;

/* The least version of the weights that it takes, or NULL. `entry` may be NULL too. */
const char *npk_flm_entry_version(const npk_flm_entry *entry);

typedef struct {
    npk_arena arena;
    npk_flm_home home;
    npk_path models; /* the folder that holds each model's */
    npk_json *tree;
    npk_list entries; /* of npk_flm_entry: the user's, then the stock ones that those lack */
    npk_output output;
} npk_flm_list;

/* Locks the user's list and reads it, or else the stock one. `list` starts zeroed; call
 * npk_flm_list_close whatever this returns. */
npk_status npk_flm_list_open(npk_flm_list *list, const npk_target *runtime, const char *share,
                             npk_error *err);
void npk_flm_list_close(npk_flm_list *list);

/* NULL if there is none. A tag without a size means that model's only one. */
const npk_flm_entry *npk_flm_list_find(const npk_flm_list *list, const npk_flm_tag *tag);

/* Sets the entry, which is borrowed, or with NULL removes it; then replaces the user's list. */
npk_status npk_flm_list_commit(npk_flm_list *list, const npk_flm_tag *tag, const npk_json *entry,
                               npk_error *err);

/* Whether a name from a list is one ordinary component of a path. */
bool npk_flm_is_plain_name(const char *name);

#endif
