/* The tokenizer files of a model directory: built from a GGUF's metadata, or taken from a folder.
 */
#ifndef NPK_TEXT_FILES_H
#define NPK_TEXT_FILES_H

#include "text/language.h"

typedef struct npk_tokenizer_files npk_tokenizer_files;

/* Settles what will be written, and writes nothing. A tokenizer that cannot be carried over goes
 * into `refusals`, or with `allow_incomplete` is left out; a missing one is a notice. *files lives
 * in `arena` and borrows `model`. */
npk_status npk_tokenizer_files_plan(npk_job *job, const npk_model *model, npk_arena *arena,
                                    npk_notes *refusals, npk_tokenizer_files **files,
                                    npk_error *err);

/* Leaves the fillers at the end of a GGUF's vocabulary out. */
void npk_tokenizer_files_drop_fillers(npk_tokenizer_files *files);

/* An estimate from above of the space that they take. */
uint64_t npk_tokenizer_files_bytes(const npk_tokenizer_files *files);

/* Puts eos_token_id (every stop id), bos_token_id, add_bos_token and add_eos_token, where they are
 * known, into a config. */
void npk_tokenizer_files_configure(const npk_tokenizer_files *files, npk_json *config);

/* Makes new, flushed files in `dir`. */
npk_status npk_tokenizer_files_write(const npk_tokenizer_files *files, const char *dir,
                                     npk_error *err);

/* Its `settings` are the tokenizer_config.json that is written. */
const npk_language *npk_tokenizer_files_language(const npk_tokenizer_files *files);

/* Which of the usual files `dir` has, for `info`: {"present", "missing", "servable"}. */
npk_json *npk_tokenizer_files_json(const char *dir);

/* Every name that can be written, then NULL. */
extern const char *const npk_tokenizer_file_names[];

#endif
