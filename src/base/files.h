/* Whole files and trees, built on os.h. */
#ifndef NPK_BASE_FILES_H
#define NPK_BASE_FILES_H

#include "base/job.h"
#include "base/os.h"

/* Opens a file that is closed with `arena`. */
npk_status npk_file_open_in(npk_arena *arena, const char *path, npk_file **file, npk_error *err);

/* Of the files opened so: refuses if one has been written to since, or if `output` is one. */
npk_status npk_files_check_unchanged(const npk_arena *arena, npk_error *err);
npk_status npk_files_check_spared(const npk_arena *arena, const char *output, npk_error *err);

/* Reads a file of at most `limit` bytes and appends a NUL. The caller frees *data. */
npk_status npk_read_whole(const char *path, size_t limit, char **data, size_t *size,
                          npk_error *err);

/* The same for text as editors save it: a BOM is dropped, and UTF-16 becomes UTF-8. */
npk_status npk_read_text(const char *path, size_t limit, char **text, size_t *size, npk_error *err);

/* The same for a text that the user names: it may be a pipe, or "-" for standard input. */
npk_status npk_read_user_text(const char *path, size_t limit, char **text, size_t *size,
                              npk_error *err);

/* The checksum (base/checksum.h) of a span. */
npk_status npk_file_checksum(const npk_file *file, uint64_t offset, uint64_t size,
                             size_t piece_bytes, uint64_t *sum, npk_error *err);

/* Whether both are links with one target, or regular files with the same bytes. */
npk_status npk_compare_entries(const char *a, const char *b, bool *same, npk_error *err);

/* Makes the folder, and those above it, where they are missing. */
npk_status npk_make_dirs(const char *path, npk_error *err);

/* Makes a new file and flushes it. */
npk_status npk_write_whole(const char *path, const void *data, size_t size, npk_error *err);

/* A hard link, or a copy where there can be none. With a job, a copy shows progress. */
npk_status npk_link_or_copy(npk_job *job, const char *from, const char *to, npk_error *err);

/* Fails, naming `name`, unless the file system of `where` has that much room. */
npk_status npk_check_space(const char *where, const char *name, uint64_t bytes, npk_error *err);

/* Whether both exist, and are one file once links are followed. */
bool npk_is_same_file(const char *a, const char *b);

/* Whether `dir` has an entry `name`; a dangling link counts, so that opening it names it. */
bool npk_dir_has(const char *dir, const char *name);

bool npk_is_real_directory(const char *path); /* and no link to one */

/* Neither follows links or enters another file system. A missing tree is removed already. */
npk_status npk_remove_tree(const char *path, npk_error *err);
npk_status npk_link_tree(const char *from, const char *to, npk_error *err); /* or copies */

/* A link at `path` to `target`. Where there can be none, a stand-in made of hard links or copies;
 * a folder made so is marked as one. */
npk_status npk_make_link(const char *target, const char *path, npk_error *err);
bool npk_is_stand_in(const char *dir);

#endif
