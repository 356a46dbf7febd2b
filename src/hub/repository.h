/* One repository of the hub, and its place in the cache that the hub's own client uses:
 *
 *     models--ORG--NAME/blobs/DIGEST                 a file's bytes
 *     models--ORG--NAME/snapshots/COMMIT/FILE        a link to them
 *     models--ORG--NAME/refs/REVISION                a commit
 *     .locks/models--ORG--NAME/DIGEST.lock           held while a blob is downloaded */
#ifndef NPK_HUB_REPOSITORY_H
#define NPK_HUB_REPOSITORY_H

#include <string.h>

#include "hub/http.h"
#include "hub/hub.h"

typedef struct {
    const char *name;   /* stays inside the snapshot */
    const char *digest; /* as the server gave it; NULL in a listing of the cache */
    uint64_t size;
} npk_hub_file;

typedef struct {
    npk_job *job;
    npk_arena arena;
    const char *given;                         /* the user's name for it */
    const char *id, *revision, *quant, *inner; /* parts of that; the last two may be NULL */

    const char *endpoint, *token;
    npk_http *http; /* NULL while offline */
    npk_path cache, folder, snapshot;
    const char *commit;
    npk_list files; /* of npk_hub_file */
} npk_repository;

/* name.c: sets the parts of `given`. */
npk_status npk_repository_parse(npk_repository *repository, npk_error *err);

/* repository.c: finds the commit and lists its files, or those in the cache if we are offline. */
npk_status npk_repository_open(npk_repository *repository, npk_error *err);

/* Bytes [from, to) of a file, into the same place of `into`. */
npk_status npk_repository_fetch(npk_repository *repository, const npk_hub_file *file, uint64_t from,
                                uint64_t to, npk_file *into, npk_error *err);

/* choose.c: the files that the name stands for. *main is the one to open, or "" for all. */
npk_status npk_repository_choose(npk_repository *repository, bool as_adapter, npk_list *chosen,
                                 const char **main, npk_error *err);
bool npk_hub_is_weights(const npk_hub_file *file);

/* download.c: puts files in the snapshot, each whole and checked, or not at all. */
npk_status npk_repository_download(npk_repository *repository, const npk_list *files,
                                   npk_error *err);
bool npk_repository_has(const npk_repository *repository, const npk_hub_file *file);

/* headers.c: makes a folder that lasts as long as the job, in which weights are holes. */
npk_status npk_repository_outline(npk_repository *repository, const npk_list *files, npk_path *dir,
                                  npk_error *err);

/* quants.c: what a GGUF's name says. Lower is a better source; -1 is no type that we know. */
int npk_quant_rank(const char *name);
bool npk_name_has_word(const char *name, const char *word); /* in any case */

static inline bool npk_is_hex(const char *text, size_t digits)
{
    return text && strlen(text) == digits && strspn(text, "0123456789abcdef") == digits;
}

#endif
