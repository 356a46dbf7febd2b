/* All that a model's files say about its text. Import writes it out; run and eval go by it. */
#ifndef NPK_TEXT_LANGUAGE_H
#define NPK_TEXT_LANGUAGE_H

#include "model/model.h"
#include "text/gguf_vocab.h"

enum { NPK_MAX_STOPS = 64 };

typedef struct {
    /* The vocabulary is in one of these two, if the model has any. */
    bool has_vocabulary;
    npk_gguf_vocab gguf_vocab;
    const char *folder;

    npk_json *settings;        /* the folder's tokenizer_config.json, or NULL */
    const char *chat_template; /* or NULL */

    int64_t bos; /* -1 for none */
    bool add_bos, add_eos;
    int64_t stops[NPK_MAX_STOPS]; /* every id that ends a turn; the first is the EOS */
    size_t stop_count;
    const char *bos_token, *eos_token; /* their texts, or NULL */
} npk_language;

/* What it holds lives in `arena` or is the model's. After a failure it knows only the stops that
 * the config names. */
npk_status npk_language_read(npk_language *language, npk_job *job, const npk_model *model,
                             npk_arena *arena, npk_error *err);

bool npk_language_stops_at(const npk_language *language, int64_t id);

#endif
