/* Takes what is not ours from a directory into the one that will replace it. */
#ifndef NPK_BASE_CARRY_H
#define NPK_BASE_CARRY_H

#include "base/notes.h"

typedef enum {
    NPK_THEIRS,   /* stays where it is, unless the new directory needs its name */
    NPK_OUTDATED, /* ours once, and perhaps edited: kept, but no part of the new directory */
    NPK_OURS,     /* as we wrote it, so it may go */
} npk_owner;

/* Judges the file or link at the relative path `name` of `dir`. *owner starts as NPK_THEIRS. */
typedef struct {
    npk_status (*judge)(void *context, const char *dir, const char *name, npk_owner *owner,
                        npk_error *err);
    void *context;
} npk_ownership;

/* Links or copies the tree `from` into `to`, and changes nothing in `from`. Where both have a name:
 *
 *     two folders                    are merged
 *     the same bytes, or target      one is enough
 *     a link in `to` alone           gives way to the real file or folder
 *     otherwise                      the old one becomes NAME.kept, NAME.kept2 and so on
 *
 * With no judge, all is NPK_THEIRS. `notices` may be NULL. */
npk_status npk_carry(const char *from, const char *to, npk_ownership ownership, npk_notes *notices,
                     npk_error *err);

#endif
