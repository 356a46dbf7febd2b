#include "text/language.h"

#include <inttypes.h>
#include <string.h>

#include "base/checked.h"
#include "base/files.h"
#include "format/foreign.h"
#include "model/family.h"

/* Tokens with which some family ends a turn or a text. Files often name only one of them. */
static const char *const turn_ends[] = {
    "<|im_end|>", "<|eot_id|>",       "<|eom_id|>",      "<end_of_turn>",
    "<turn|>",    "<|tool_response>", "<|end|>",         "<|return|>",
    "<|call|>",   "<|endoftext|>",    "<|end_of_text|>", "<eos>",
};

typedef struct {
    npk_language *language;
    npk_vocab *vocab;
    const npk_model *model;
} reading;

/* The length of the marker, such as <|im_end|> or [INST], that `text` starts with; or 0. */
static size_t marker_length(const char *text)
{
    enum { LONGEST = 64 };
    bool has_letter = false;
    for (size_t at = 1;
         (*text == '<' || *text == '[') && at < LONGEST && text[at] && !strchr("<[ \n", text[at]);
         at++) {
        if (text[at] == (*text == '<' ? '>' : ']'))
            return has_letter ? at + 1 : 0;
        has_letter |= (text[at] | 0x20) >= 'a' && (text[at] | 0x20) <= 'z';
    }
    return 0;
}

static void make_one_token(const reading *r, int64_t id)
{
    npk_vocab *vocab = r->vocab;
    if (npk_vocab_make_special(vocab, id) && vocab->json)
        npk_notes_add(r->language->mended, vocab->file,
                      "%s is no added token, so a prompt would spell it in pieces",
                      npk_quoted(vocab->tokens[id].text).text);
}

/* `file` is what names it. */
static void add_stop(const reading *r, int64_t id, const char *file)
{
    npk_language *language = r->language;
    const char *text = npk_vocab_text(r->vocab, id);
    if (id < 0 || language->stop_count == NPK_MAX_STOPS || npk_language_stops_at(language, id))
        return;
    if (id >= r->model->dims.vocab) {
        if (language->mended)
            npk_notes_add(language->mended, file,
                          "the stop token %s has the id %" PRId64 ", past the embedding's %" PRIu32
                          " rows, so the model cannot make it",
                          text ? npk_quoted(text).text : "without a text", id,
                          r->model->dims.vocab);
        return;
    }
    language->stops[language->stop_count++] = id;
    if (text && *text == '<' && marker_length(text) == strlen(text))
        make_one_token(r, id);
}

static void add_stops_of(const reading *r, const npk_json *holder, const char *file)
{
    const npk_json *ids = npk_json_get(holder, "eos_token_id");
    add_stop(r, npk_json_as_int(ids, -1), file);
    for (size_t i = 0; i < npk_json_length(ids); i++)
        add_stop(r, npk_json_as_int(npk_json_at(ids, i), -1), file);
}

static bool has_flag(const npk_vocab *vocab, int64_t id, uint32_t flag)
{
    return id >= 0 && vocab->tokens[id].flags & flag;
}

static void add_turn_ends(const reading *r)
{
    const npk_vocab *vocab = r->vocab;
    const char *template = r->language->chat_template;
    /* In gpt-oss, which has <|return|>, <|end|> closes one message of several in a turn. */
    bool harmony = npk_vocab_find(vocab, "<|return|>") >= 0;
    for (size_t i = 0; i < NPK_COUNT(turn_ends); i++) {
        int64_t id = npk_vocab_find(vocab, turn_ends[i]);
        bool meant = npk_model_text_gguf(r->model) || has_flag(vocab, id, NPK_TOKEN_ADDED) ||
                     (template && strstr(template, turn_ends[i]));
        if (meant && id < r->model->dims.vocab && !(harmony && npk_equal(turn_ends[i], "<|end|>")))
            add_stop(r, id, vocab->file);
    }
    /* Qwen and Gemma have this one too, as a piece of HTML. */
    int64_t end = npk_vocab_find(vocab, "</s>");
    if (has_flag(vocab, end, NPK_TOKEN_SPECIAL) && end < r->model->dims.vocab)
        add_stop(r, end, vocab->file);
}

/* Converters have typed turn markers as plain tokens in GGUFs. */
static void look_at_template_markers(const reading *r, npk_job *job)
{
    bool told = false;
    for (const char *at = r->language->chat_template; at && *at; at++) {
        npk_name marker = {""};
        strncat(marker.text, at, marker_length(at));
        int64_t id = *marker.text ? npk_vocab_find(r->vocab, marker.text) : -1;
        if (npk_model_text_gguf(r->model) && *at == '<')
            make_one_token(r, id);
        if (id >= r->model->dims.vocab && !told)
            npk_notice(job,
                       "the chat template uses %s, whose id %" PRId64
                       " is past the embedding's %" PRIu32 " rows, so the model cannot read it",
                       npk_quoted(marker.text).text, id, r->model->dims.vocab);
        told |= id >= r->model->dims.vocab;
    }
}

static npk_status read_gguf(const reading *r, npk_job *job, npk_error *err)
{
    npk_language *language = r->language;
    const npk_gguf *gguf = npk_model_text_gguf(r->model);
    npk_vocab *vocab = r->vocab;
    NPK_TRY(npk_vocab_read_gguf(vocab, gguf, r->model->family, job, err));
    language->has_vocabulary = vocab->count > 0;
    if (!vocab->count)
        return NPK_OK;

    NPK_TRY(npk_templates_read(language, r->model, vocab->arena, err));
    add_stop(r, vocab->eos, vocab->file);
    add_stop(r, npk_gguf_get_int(gguf, "tokenizer.ggml.eot_token_id", -1), vocab->file);
    add_stop(r, npk_gguf_get_int(gguf, "tokenizer.ggml.eom_token_id", -1), vocab->file);
    int64_t id; /* Ollama lists them all */
    for (size_t i = 0; npk_gguf_int_at(npk_gguf_find(gguf, "tokenizer.ggml.eos_token_ids"), i, &id);
         i++)
        add_stop(r, id, vocab->file);
    language->bos = vocab->bos;
    language->add_bos = vocab->add_bos;
    language->add_eos = vocab->add_eos;
    return NPK_OK;
}

const char *npk_named_token(const npk_json *value)
{
    return npk_json_as_string(value, npk_json_get_string(value, "content", NULL));
}

/* The settings have the say over special_tokens_map.json, even with a null. */
static int64_t named_id(const npk_language *language, const char *key)
{
    const npk_json *holder =
        npk_json_has(language->settings, key) ? language->settings : language->special_tokens;
    return npk_vocab_find(&language->vocab, npk_named_token(npk_json_get(holder, key)));
}

/* transformers matches every token that the settings name as a whole. */
static void make_named_tokens_special(const reading *r, const npk_json *holder)
{
    for (npk_json_member m = {0}; npk_json_next(holder, &m);) {
        if (npk_ends_with(m.key, "_token"))
            make_one_token(r, npk_vocab_find(r->vocab, npk_named_token(m.value)));
        for (size_t i = 0; npk_ends_with(m.key, "_special_tokens") && i < npk_json_length(m.value);
             i++)
            make_one_token(r, npk_vocab_find(r->vocab, npk_named_token(npk_json_at(m.value, i))));
    }
}

static void add_named_stop(const reading *r, const npk_json *holder, const char *file)
{
    const char *text = npk_named_token(npk_json_get(holder, "eos_token"));
    int64_t id = npk_vocab_find(r->vocab, text);
    if (text && id < 0 && r->vocab->count && r->vocab->outline.vocab.count <= r->vocab->count)
        npk_notes_add(r->language->mended, file, "eos_token is %s, which %s does not have",
                      npk_quoted(text).text, r->vocab->file);
    add_stop(r, id, file);
}

static void find_frame(const reading *r)
{
    npk_language *language = r->language;
    npk_vocab *vocab = r->vocab;
    int64_t framed = npk_tokenizer_outline_frame(&vocab->outline, false),
            named = named_id(language, "bos_token");
    language->bos = named >= 0 ? named : npk_vocab_text(vocab, framed) ? framed : -1;
    language->add_bos = npk_json_get_bool(language->settings, "add_bos_token", framed >= 0);
    language->add_eos = npk_json_get_bool(language->settings, "add_eos_token",
                                          npk_tokenizer_outline_frame(&vocab->outline, true) >= 0);

    /* The runtimes take these from a model directory's config.json; transformers does not. */
    const npk_json *config = r->model->container ? r->model->config : NULL;
    language->add_bos = npk_json_get_bool(config, "add_bos_token", language->add_bos);
    language->add_eos = npk_json_get_bool(config, "add_eos_token", language->add_eos);
    if (language->add_bos)
        language->bos = npk_json_get_int(config, "bos_token_id", language->bos);
    language->add_bos &= language->bos >= 0;

    /* For the post-processor of a tokenizer.json that is built. */
    vocab->bos = language->bos;
    vocab->eos = named_id(language, "eos_token");
    vocab->add_bos = language->add_bos && npk_vocab_text(vocab, vocab->bos);
    vocab->add_eos = language->add_eos && vocab->eos >= 0;
}

static npk_status read_folder(const reading *r, npk_error *err)
{
    npk_language *language = r->language;
    npk_arena *arena = r->vocab->arena;
    const char *folder = language->folder =
        r->model->adapter_dir ? r->model->adapter_dir : r->model->dir;
    NPK_TRY(npk_read_model_json(folder, NPK_SETTINGS_FILE, arena, &language->settings, err));
    NPK_TRY(npk_read_model_json(folder, "special_tokens_map.json", arena, &language->special_tokens,
                                err));
    language->generation_folder =
        npk_dir_has(folder, "generation_config.json") || !r->model->dir ? folder : r->model->dir;
    NPK_TRY(npk_read_model_json(language->generation_folder, "generation_config.json", arena,
                                &language->generation, err));
    NPK_TRY(npk_vocab_read_folder(r->vocab, folder, language->settings,
                                  npk_json_get_string(r->model->config, "model_type", ""), err));
    NPK_TRY(npk_templates_read(language, r->model, arena, err));
    language->has_vocabulary = r->vocab->count || r->vocab->json;
    if (language->has_vocabulary)
        find_frame(r);

    make_named_tokens_special(r, language->settings);
    make_named_tokens_special(r, language->special_tokens);
    add_named_stop(r, language->settings, NPK_SETTINGS_FILE);
    add_stops_of(r, language->settings, NPK_SETTINGS_FILE);
    add_named_stop(r, language->special_tokens, "special_tokens_map.json");
    add_stops_of(r, language->generation, "generation_config.json");
    add_stops_of(r, r->model->config, "config.json");
    return NPK_OK;
}

static void free_notes(void *notes)
{
    npk_notes_free(notes);
}

npk_status npk_language_skim(npk_language *language, npk_job *job, const npk_model *model,
                             npk_arena *arena, npk_error *err)
{
    const reading r = {language, &language->vocab, model};
    npk_notes *mended = npk_arena_alloc(arena, 1, sizeof *mended);
    *language =
        (npk_language){.vocab = {.arena = arena, .mended = mended}, .mended = mended, .bos = -1};
    if (!mended)
        return npk_no_memory(err);
    NPK_TRY(npk_arena_own(arena, free_notes, mended, err));
    NPK_TRY(npk_model_text_gguf(model) ? read_gguf(&r, job, err) : read_folder(&r, err));
    add_turn_ends(&r);
    look_at_template_markers(&r, job);
    return mended->failed ? npk_no_memory(err) : NPK_OK;
}

npk_status npk_language_read(npk_language *language, npk_job *job, const npk_model *model,
                             npk_arena *arena, npk_error *err)
{
    npk_status status = npk_language_skim(language, job, model, arena, err);
    if (status == NPK_OK)
        status = npk_vocab_check_merges(&language->vocab, err);
    if (status == NPK_OK && language->mended->failed)
        status = npk_no_memory(err);
    if (status != NPK_OK) {
        *language = (npk_language){.bos = -1};
        add_stops_of(&(reading){language, &language->vocab, model}, model->config, "config.json");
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
