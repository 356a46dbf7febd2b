/* All that a model's files say about its text. Import writes it out; run and eval go by it, and
 * verify checks it. */
#ifndef NPK_TEXT_LANGUAGE_H
#define NPK_TEXT_LANGUAGE_H

#include "model/model.h"
#include "text/vocab.h"

#define NPK_TEMPLATE_FILE   "chat_template.jinja"
#define NPK_TEMPLATE_FOLDER "additional_chat_templates"
#define NPK_SETTINGS_FILE   "tokenizer_config.json"

enum { NPK_MAX_STOPS = 64 };

typedef struct {
    bool has_vocabulary;
    npk_vocab vocab;
    npk_notes *mended; /* how the files fall short, by file name; what import writes does not */

    const char *folder; /* NULL for a GGUF; then so are the next three */
    npk_json *settings, *special_tokens, *generation; /* its JSON files, where it has them */
    const char *generation_folder; /* the base's, if `folder` is an adapter's without that file */

    const char *chat_template; /* or NULL */
    npk_json *other_templates; /* an object of texts by name */

    int64_t bos; /* -1 for none */
    bool add_bos, add_eos;
    int64_t stops[NPK_MAX_STOPS]; /* every id that ends a turn; the first is the EOS */
    size_t stop_count;
} npk_language;

/* What it holds lives in `arena` or is the model's. After a failure it knows only the stops that
 * the config names. */
npk_status npk_language_read(npk_language *language, npk_job *job, const npk_model *model,
                             npk_arena *arena, npk_error *err);

/* The same without checking the merges, which takes most of the time. It is not to be written. */
npk_status npk_language_skim(npk_language *language, npk_job *job, const npk_model *model,
                             npk_arena *arena, npk_error *err);

bool npk_language_stops_at(const npk_language *language, int64_t id);

/* A token as the settings name one: a string or {content}. NULL for anything else. */
const char *npk_named_token(const npk_json *value);

/* templates.c: sets `chat_template` and `other_templates`. */
npk_status npk_templates_read(npk_language *language, const npk_model *model, npk_arena *arena,
                              npk_error *err);
const char *npk_default_template(const npk_json *settings); /* or NULL */

#endif
