/* A file or directory that appears under its name whole, or not at all.
 *
 * Beside the output NAME stand, while it is being written:
 *
 *     .NAME.npk-lock      keeps a second run out
 *     .NAME.npk-new-RUN   this run's work; after the exchange, the old output on its way out
 *     .NAME.npk-old       the old directory, for a moment, where two cannot be exchanged
 *
 * The next run clears up what a killed one left, and puts .npk-old back unless it had been
 * replaced. An output that replaces another keeps its permissions. */
#ifndef NPK_BASE_OUTPUT_H
#define NPK_BASE_OUTPUT_H

#include "base/carry.h"
#include "base/os.h"

typedef struct {
    npk_path final; /* absolute */
    npk_path work;  /* write here */
    npk_file *file; /* `work`, open, if the output is a file */
    npk_file *lock, *old_lock;
    npk_notes *notices; /* or NULL */
    bool committed;
} npk_output;

/* Each makes the folders above `path`, checks for `bytes` of free space, and wants `force` to
 * replace anything but an empty directory. If `path` is a link, what it leads to is replaced. Call
 * npk_output_release whatever they return. */
npk_status npk_output_begin_file(npk_output *out, const char *path, bool force, uint64_t bytes,
                                 npk_error *err);
npk_status npk_output_begin_dir(npk_output *out, const char *path, bool force, uint64_t bytes,
                                npk_notes *notices, npk_error *err);

/* A new version of a file that the user did not name. If it is a link, the link is replaced. */
npk_status npk_output_begin_update(npk_output *out, const char *dir, const char *name,
                                   uint64_t bytes, npk_error *err);

npk_status npk_output_commit_file(npk_output *out, npk_error *err);

/* The files in `work` must be flushed. What is not ours in the old directory is carried over. */
npk_status npk_output_commit_dir(npk_output *out, npk_ownership ownership, npk_error *err);

/* Removes whatever was not committed. */
void npk_output_release(npk_output *out);

/* Keeps other runs from changing or replacing `dir` until *lock is closed, and clears up what
 * killed ones left inside it. */
npk_status npk_output_lock(const char *dir, npk_file **lock, npk_error *err);

#endif
