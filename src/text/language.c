#include "text/language.h"

#include <stdlib.h>

#include "base/checked.h"
#include "base/files.h"
#include "text/outline.h"

enum { MAX_TEMPLATE_BYTES = 4 << 20 };

/* Added tokens with which some family ends a turn or a text. Files often name only one of them. */
static const char *const turn_ends[] = {
    "<|im_end|>", "<|eot_id|>",       "<|eom_id|>",      "<end_of_turn>",
    "<turn|>",    "<|tool_response>", "<|end|>",         "<|return|>",
    "<|call|>",   "<|endoftext|>",    "<|end_of_text|>", "<eos>",
};

/* What reading works from. `scratch` goes when it is done. */
typedef struct {
    npk_language *language;
    const npk_model *model;
    npk_arena *arena, scratch;
    npk_tokenizer_outline outline; /* of a folder's tokenizer.json */
    npk_text token;
} reading;

static void add_stop(reading *r, int64_t id)
{
    npk_language *language = r->language;
    if (id >= 0 && id < r->model->dims.vocab && language->stop_count < NPK_MAX_STOPS &&
        !npk_language_stops_at(language, id))
        language->stops[language->stop_count++] = id;
}

static void add_stops_of(reading *r, const npk_json *config)
{
    const npk_json *ids = npk_json_get(config, "eos_token_id");
    add_stop(r, npk_json_as_int(ids, -1));
    for (size_t i = 0; i < npk_json_length(ids); i++)
        add_stop(r, npk_json_as_int(npk_json_at(ids, i), -1));
}

static npk_status add_turn_ends(reading *r, npk_error *err)
{
    const npk_gguf_vocab *vocab = &r->language->gguf_vocab;
    const npk_json *added = npk_json_get(r->outline.settings, "added_tokens");
    int64_t ids[NPK_COUNT(turn_ends)];
    npk_index found = {0};
    for (size_t i = 0; i < NPK_COUNT(turn_ends); i++) {
        ids[i] = -1;
        NPK_TRY(npk_index_put(&found, &r->scratch, turn_ends[i], &ids[i], err));
    }
    for (size_t id = 0; id < vocab->count; id++) {
        int64_t *slot = npk_gguf_vocab_is_added(vocab, id)
                            ? npk_index_get(&found, vocab->tokens[id].text)
                            : NULL;
        if (slot)
            *slot = (int64_t)id;
    }
    for (size_t i = 0; i < npk_json_length(added); i++) {
        const npk_json *token = npk_json_at(added, i);
        int64_t *slot = npk_index_get(&found, npk_json_get_string(token, "content", ""));
        if (slot)
            *slot = npk_json_get_int(token, "id", -1);
    }
    /* In gpt-oss, which has <|return|>, <|end|> closes one message of several in a turn. */
    bool harmony = *(int64_t *)npk_index_get(&found, "<|return|>") >= 0;
    for (size_t i = 0; i < NPK_COUNT(turn_ends); i++)
        if (!harmony || !npk_equal(turn_ends[i], "<|end|>"))
            add_stop(r, ids[i]);
    return NPK_OK;
}

/* Finds a folder's token by its text, or else by its id, and fills in the other. If there is no
 * such token, *text ends up NULL or *id -1. */
static npk_status complete_token(reading *r, const char **text, int64_t *id, npk_error *err)
{
    const npk_json *added = npk_json_get(r->outline.settings, "added_tokens");
    for (size_t i = 0; i < npk_json_length(added); i++) {
        const char *content = npk_json_get_string(npk_json_at(added, i), "content", NULL);
        int64_t number = npk_json_get_int(npk_json_at(added, i), "id", -1);
        if (*text ? npk_equal(*text, content) : *id == number) {
            *text = content;
            *id = number;
            return NPK_OK;
        }
    }
    npk_json_scanner vocab = r->outline.vocab.scanner;
    size_t count = npk_json_peek(&vocab) == '{' && (*text || *id >= 0) ? r->outline.vocab.count : 0;
    for (size_t i = 0; i < count; i++) {
        uint32_t number;
        NPK_TRY(npk_tokenizer_outline_token(&vocab, i, &r->token, &number, err));
        if (*text ? npk_equal(*text, npk_text_get(&r->token)) : *id == number) {
            *id = number;
            *text = npk_arena_copy(&r->scratch, npk_text_get(&r->token), r->token.length);
            return *text ? NPK_OK : npk_no_memory(err);
        }
    }
    *id = -1;
    return NPK_OK;
}

static npk_status read_outline(reading *r, npk_error *err)
{
    npk_path *path = npk_arena_alloc(&r->scratch, 1, sizeof *path); /* the outline borrows it */
    if (!path)
        return npk_no_memory(err);
    char *text;
    size_t size;
    NPK_TRY(npk_path_join(path, r->language->folder, "tokenizer.json", err));
    NPK_TRY(npk_read_whole(path->text, NPK_MAX_TOKENIZER_BYTES, &text, &size, err));
    NPK_TRY(npk_arena_own(&r->scratch, free, text, err));
    return npk_tokenizer_outline_read(&r->outline, text, size, path->text, &r->scratch, err);
}

/* A template is a string, or one of a list of {name, template}. */
static const char *template_in(const npk_json *config)
{
    const npk_json *value = npk_json_get(config, "chat_template");
    for (size_t i = 0; i < npk_json_length(value); i++)
        if (npk_equal(npk_json_get_string(npk_json_at(value, i), "name", NULL), "default"))
            return npk_json_get_string(npk_json_at(value, i), "template", NULL);
    return npk_json_as_string(value, NULL);
}

static npk_status find_template(reading *r, npk_error *err)
{
    npk_language *language = r->language;
    if (npk_dir_has(language->folder, "chat_template.jinja")) {
        npk_path path;
        char *text;
        size_t size;
        NPK_TRY(npk_path_join(&path, language->folder, "chat_template.jinja", err));
        NPK_TRY(npk_read_text(path.text, MAX_TEMPLATE_BYTES, &text, &size, err));
        NPK_TRY(npk_arena_own(r->arena, free, text, err));
        language->chat_template = text;
        return NPK_OK;
    }
    npk_json *holder = language->settings;
    if (!template_in(holder))
        NPK_TRY(
            npk_json_load_in(language->folder, "chat_template.json", &r->scratch, &holder, err));
    const char *found = template_in(holder);
    language->chat_template = found ? npk_arena_printf(r->arena, "%s", found) : NULL;
    return found && !language->chat_template ? npk_no_memory(err) : NPK_OK;
}

/* A special token is a string or {content}. The settings have the say, even if that is null. */
static const char *special_token(const npk_json *settings, const npk_json *map, const char *key)
{
    const npk_json *value = npk_json_get(map, key);
    for (npk_json_member m = {0}; npk_json_next(settings, &m);)
        if (npk_equal(m.key, key))
            value = m.value;
    return npk_json_as_string(value, npk_json_get_string(value, "content", NULL));
}

static npk_status read_gguf(reading *r, npk_job *job, npk_error *err)
{
    npk_language *language = r->language;
    const npk_gguf *gguf = r->model->gguf;
    const npk_gguf_vocab *vocab = &language->gguf_vocab;
    NPK_TRY(npk_gguf_vocab_read(&language->gguf_vocab, gguf, job, err));
    if (!vocab->count)
        return NPK_OK;

    add_stop(r, vocab->eos);
    add_stop(r, npk_gguf_get_int(gguf, "tokenizer.ggml.eot_token_id", -1));
    add_stop(r, npk_gguf_get_int(gguf, "tokenizer.ggml.eom_token_id", -1));
    NPK_TRY(add_turn_ends(r, err));
    language->has_vocabulary = true;
    language->bos = vocab->bos;
    language->add_bos = vocab->add_bos;
    language->add_eos = vocab->add_eos;
    language->bos_token = npk_gguf_vocab_token(vocab, vocab->bos);
    language->eos_token =
        npk_gguf_vocab_token(vocab, language->stop_count ? language->stops[0] : -1);
    language->chat_template = npk_gguf_get_string(gguf, "tokenizer.chat_template", NULL);
    return NPK_OK;
}

static npk_status find_stops(reading *r, const npk_json *map, npk_error *err)
{
    npk_language *language = r->language;
    npk_json *generation;
    int64_t eos = -1;
    NPK_TRY(npk_json_load_in(language->folder, "generation_config.json", &r->scratch, &generation,
                             err));
    language->eos_token = special_token(language->settings, map, "eos_token");
    if (language->eos_token)
        NPK_TRY(complete_token(r, &language->eos_token, &eos, err));
    add_stop(r, eos);
    add_stops_of(r, language->settings);
    add_stops_of(r, generation);
    add_stops_of(r, r->model->config);
    NPK_TRY(add_turn_ends(r, err));
    if (language->eos_token || !language->stop_count)
        return NPK_OK;
    return complete_token(r, &language->eos_token, &(int64_t){language->stops[0]}, err);
}

static npk_status find_bos(reading *r, const npk_json *map, npk_error *err)
{
    npk_language *language = r->language;
    language->bos_token = special_token(language->settings, map, "bos_token");
    language->bos = npk_tokenizer_outline_frame(&r->outline, false);
    language->add_bos = npk_json_get_bool(language->settings, "add_bos_token", language->bos >= 0);
    language->add_eos = npk_json_get_bool(language->settings, "add_eos_token",
                                          npk_tokenizer_outline_frame(&r->outline, true) >= 0);
    NPK_TRY(complete_token(r, &language->bos_token, &language->bos, err));

    /* The runtimes take these two from a model directory's config.json; transformers does not. */
    const npk_json *config = r->model->container ? r->model->config : NULL;
    language->add_bos = npk_json_get_bool(config, "add_bos_token", language->add_bos);
    if (language->add_bos)
        language->bos = npk_json_get_int(config, "bos_token_id", language->bos);
    language->add_bos &= language->bos >= 0;
    return NPK_OK;
}

static npk_status keep(npk_arena *arena, const char **text, npk_error *err)
{
    return !*text || (*text = npk_arena_printf(arena, "%s", *text)) ? NPK_OK : npk_no_memory(err);
}

static npk_status read_folder(reading *r, npk_error *err)
{
    npk_language *language = r->language;
    const char *folder = language->folder = r->model->dir;
    npk_json *map;
    NPK_TRY(npk_json_load_in(folder, "special_tokens_map.json", &r->scratch, &map, err));
    NPK_TRY(npk_json_load_in(folder, "tokenizer_config.json", r->arena, &language->settings, err));
    language->has_vocabulary = npk_dir_has(folder, "tokenizer.json");
    if (language->has_vocabulary) {
        NPK_TRY(read_outline(r, err));
        NPK_TRY(find_bos(r, map, err));
    }
    NPK_TRY(find_template(r, err));
    NPK_TRY(find_stops(r, map, err));
    NPK_TRY(keep(r->arena, &language->bos_token, err));
    return keep(r->arena, &language->eos_token, err);
}

npk_status npk_language_read(npk_language *language, npk_job *job, const npk_model *model,
                             npk_arena *arena, npk_error *err)
{
    reading r = {.language = language, .model = model, .arena = arena};
    *language = (npk_language){.bos = -1};
    npk_status status = model->gguf ? read_gguf(&r, job, err) : read_folder(&r, err);
    npk_arena_free(&r.scratch);
    npk_text_free(&r.token);
    if (status != NPK_OK) {
        *language = (npk_language){.bos = -1};
        add_stops_of(&r, model->config);
    }
    return status;
}

bool npk_language_stops_at(const npk_language *language, int64_t id)
{
    for (size_t i = 0; i < language->stop_count; i++)
        if (language->stops[i] == id)
            return true;
    return false;
}
