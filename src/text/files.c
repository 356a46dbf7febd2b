#include "text/files.h"

#include <stdlib.h>
#include <string.h>

#include "base/checked.h"
#include "base/files.h"
#include "text/gguf_vocab.h"
#include "text/outline.h"

enum { MAX_STOPS = 64, MAX_TEMPLATE_BYTES = 4 << 20, JSON_BYTES_PER_STRING = 160 };

/* We compose the first COMPOSED of them. A folder's others are copied as they are. */
enum { COMPOSED = 2 };
const char *const npk_tokenizer_file_names[] = {
    "tokenizer_config.json",
    "chat_template.jinja",
    "tokenizer.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "generation_config.json",
    "vocab.json",
    "merges.txt",
    "tokenizer.model",
    NULL,
};

/* Added tokens with which some family ends a turn or a text. Files often name only one of them. */
static const char *const turn_ends[] = {
    "<|im_end|>", "<|eot_id|>",       "<|eom_id|>",      "<end_of_turn>",
    "<turn|>",    "<|tool_response>", "<|end|>",         "<|return|>",
    "<|call|>",   "<|endoftext|>",    "<|end_of_text|>", "<eos>",
};

struct npk_tokenizer_files {
    const char *folder;
    npk_gguf_vocab vocab;
    npk_json *settings; /* tokenizer_config.json, or NULL if there is no tokenizer */
    const char *chat_template;
    int64_t stops[MAX_STOPS], bos;
    size_t stop_count;
    bool add_bos, add_eos;
    uint64_t bytes;
};

/* What planning works from. `scratch` goes when it is done. */
typedef struct {
    npk_tokenizer_files *files;
    const npk_model *model;
    npk_arena *arena, scratch;
    npk_tokenizer_outline outline; /* of a folder's tokenizer.json */
    npk_text token;
} planner;

static void add_stop(planner *p, int64_t id)
{
    npk_tokenizer_files *files = p->files;
    for (size_t i = 0; i < files->stop_count; i++)
        if (files->stops[i] == id)
            return;
    if (id >= 0 && id < p->model->dims.vocab && files->stop_count < MAX_STOPS)
        files->stops[files->stop_count++] = id;
}

static void add_stops_of(planner *p, const npk_json *config)
{
    const npk_json *ids = npk_json_get(config, "eos_token_id");
    add_stop(p, npk_json_as_int(ids, -1));
    for (size_t i = 0; i < npk_json_length(ids); i++)
        add_stop(p, npk_json_as_int(npk_json_at(ids, i), -1));
}

static npk_status add_turn_ends(planner *p, npk_error *err)
{
    const npk_gguf_vocab *vocab = &p->files->vocab;
    const npk_json *added = npk_json_get(p->outline.settings, "added_tokens");
    int64_t ids[NPK_COUNT(turn_ends)];
    npk_index found = {0};
    for (size_t i = 0; i < NPK_COUNT(turn_ends); i++) {
        ids[i] = -1;
        NPK_TRY(npk_index_put(&found, &p->scratch, turn_ends[i], &ids[i], err));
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
            add_stop(p, ids[i]);
    return NPK_OK;
}

/* Finds a folder's token by its text, or else by its id, and fills in the other. If there is no
 * such token, *text ends up NULL or *id -1. */
static npk_status complete_token(planner *p, const char **text, int64_t *id, npk_error *err)
{
    const npk_json *added = npk_json_get(p->outline.settings, "added_tokens");
    for (size_t i = 0; i < npk_json_length(added); i++) {
        const char *content = npk_json_get_string(npk_json_at(added, i), "content", NULL);
        int64_t number = npk_json_get_int(npk_json_at(added, i), "id", -1);
        if (*text ? npk_equal(*text, content) : *id == number) {
            *text = content;
            *id = number;
            return NPK_OK;
        }
    }
    npk_json_scanner vocab = p->outline.vocab.scanner;
    size_t count = npk_json_peek(&vocab) == '{' && (*text || *id >= 0) ? p->outline.vocab.count : 0;
    for (size_t i = 0; i < count; i++) {
        uint32_t number;
        NPK_TRY(npk_tokenizer_outline_token(&vocab, i, &p->token, &number, err));
        if (*text ? npk_equal(*text, npk_text_get(&p->token)) : *id == number) {
            *id = number;
            *text = npk_arena_copy(&p->scratch, npk_text_get(&p->token), p->token.length);
            return *text ? NPK_OK : npk_no_memory(err);
        }
    }
    *id = -1;
    return NPK_OK;
}

static npk_json *stop_array(const npk_tokenizer_files *files)
{
    npk_json *array = npk_json_array();
    for (size_t i = 0; i < files->stop_count; i++)
        npk_json_push(array, npk_json_int(files->stops[i]));
    return array;
}

/* FastFlowLM wants plain strings, the ids beside them, and the template as one string. */
static npk_status finish_settings(planner *p, const char *bos, const char *eos, npk_error *err)
{
    npk_tokenizer_files *files = p->files;
    npk_json_put(files->settings, "eos_token_id", stop_array(files));
    if (eos)
        npk_json_put_string(files->settings, "eos_token", eos);
    if (bos && files->bos >= 0) {
        npk_json_put_string(files->settings, "bos_token", bos);
        npk_json_put_int(files->settings, "bos_token_id", files->bos);
    } else {
        npk_json_put_null(files->settings, "bos_token");
    }
    if (files->chat_template)
        npk_json_put_string(files->settings, "chat_template", files->chat_template);
    return npk_json_is_whole(files->settings) ? NPK_OK : npk_no_memory(err);
}

static const char *gguf_token(const npk_gguf_vocab *vocab, int64_t id)
{
    return id >= 0 && (uint64_t)id < vocab->count ? vocab->tokens[id].text : NULL;
}

static npk_status plan_from_gguf(planner *p, npk_job *job, npk_error *err)
{
    npk_tokenizer_files *files = p->files;
    const npk_gguf *gguf = p->model->gguf;
    const npk_gguf_vocab *vocab = &files->vocab;
    NPK_TRY(npk_gguf_vocab_read(&files->vocab, gguf, job, err));
    if (!vocab->count)
        return NPK_OK;

    add_stop(p, vocab->eos);
    add_stop(p, npk_gguf_get_int(gguf, "tokenizer.ggml.eot_token_id", -1));
    add_stop(p, npk_gguf_get_int(gguf, "tokenizer.ggml.eom_token_id", -1));
    NPK_TRY(add_turn_ends(p, err));
    files->bos = vocab->bos;
    files->add_bos = vocab->add_bos;
    files->add_eos = vocab->add_eos;
    files->chat_template = npk_gguf_get_string(gguf, "tokenizer.chat_template", NULL);
    files->bytes = (uint64_t)vocab->count * JSON_BYTES_PER_STRING;

    npk_json *settings = npk_json_object();
    NPK_TRY(npk_json_own(p->arena, settings, err));
    files->settings = settings;
    npk_json_put_string(settings, "tokenizer_class", "PreTrainedTokenizerFast");
    npk_json_put_bool(settings, "clean_up_tokenization_spaces", false);
    npk_json_put_bool(settings, "add_bos_token", vocab->add_bos);
    npk_json_put_bool(settings, "add_eos_token", vocab->add_eos);
    const char *unknown = gguf_token(vocab, vocab->unknown);
    const char *pad =
        gguf_token(vocab, npk_gguf_get_int(gguf, "tokenizer.ggml.padding_token_id", -1));
    if (unknown)
        npk_json_put_string(settings, "unk_token", unknown);
    if (pad)
        npk_json_put_string(settings, "pad_token", pad);
    return finish_settings(p, gguf_token(vocab, vocab->bos),
                           gguf_token(vocab, files->stop_count ? files->stops[0] : -1), err);
}

static npk_status read_outline(planner *p, npk_error *err)
{
    npk_path *path = npk_arena_alloc(&p->scratch, 1, sizeof *path); /* the outline borrows it */
    if (!path)
        return npk_no_memory(err);
    char *text;
    size_t size;
    NPK_TRY(npk_path_join(path, p->files->folder, "tokenizer.json", err));
    NPK_TRY(npk_read_whole(path->text, NPK_MAX_TOKENIZER_BYTES, &text, &size, err));
    NPK_TRY(npk_arena_own(&p->scratch, free, text, err));
    return npk_tokenizer_outline_read(&p->outline, text, size, path->text, &p->scratch, err);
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

static npk_status find_template(planner *p, npk_error *err)
{
    npk_tokenizer_files *files = p->files;
    if (npk_dir_has(files->folder, "chat_template.jinja")) {
        npk_path path;
        char *text;
        size_t size;
        NPK_TRY(npk_path_join(&path, files->folder, "chat_template.jinja", err));
        NPK_TRY(npk_read_text(path.text, MAX_TEMPLATE_BYTES, &text, &size, err));
        NPK_TRY(npk_arena_own(p->arena, free, text, err));
        files->chat_template = text;
        return NPK_OK;
    }
    npk_json *holder = files->settings;
    if (!template_in(holder))
        NPK_TRY(npk_json_load_in(files->folder, "chat_template.json", &p->scratch, &holder, err));
    const char *found = template_in(holder);
    files->chat_template = found ? npk_arena_printf(p->arena, "%s", found) : NULL;
    return found && !files->chat_template ? npk_no_memory(err) : NPK_OK;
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

static bool has_tokenizer(const npk_tokenizer_files *files)
{
    return files->vocab.count || (files->folder && npk_dir_has(files->folder, "tokenizer.json"));
}

static npk_status measure_folder(npk_tokenizer_files *files, npk_error *err)
{
    for (const char *const *name = npk_tokenizer_file_names; *name; name++) {
        npk_path path;
        npk_file *file;
        if (!npk_dir_has(files->folder, *name))
            continue;
        NPK_TRY(npk_path_join(&path, files->folder, *name, err));
        NPK_TRY(npk_file_open(path.text, &file, err));
        files->bytes += npk_file_size(file);
        npk_file_close(file);
    }
    return NPK_OK;
}

static npk_status plan_from_folder(planner *p, npk_error *err)
{
    npk_tokenizer_files *files = p->files;
    files->folder = p->model->dir;
    NPK_TRY(measure_folder(files, err));
    npk_json *map, *generation;
    NPK_TRY(
        npk_json_load_in(files->folder, "generation_config.json", &p->scratch, &generation, err));
    NPK_TRY(npk_json_load_in(files->folder, "special_tokens_map.json", &p->scratch, &map, err));
    NPK_TRY(
        npk_json_load_in(files->folder, "tokenizer_config.json", p->arena, &files->settings, err));
    bool present = has_tokenizer(files);
    if (present)
        NPK_TRY(read_outline(p, err));
    if (present && !files->settings) {
        files->settings = npk_json_object();
        NPK_TRY(npk_json_own(p->arena, files->settings, err));
    }
    NPK_TRY(find_template(p, err));

    const char *eos = special_token(files->settings, map, "eos_token");
    int64_t eos_id = -1;
    if (eos)
        NPK_TRY(complete_token(p, &eos, &eos_id, err));
    add_stop(p, eos_id);
    add_stops_of(p, files->settings);
    add_stops_of(p, generation);
    add_stops_of(p, p->model->config);
    NPK_TRY(add_turn_ends(p, err));
    if (!present)
        return NPK_OK;
    if (!eos && files->stop_count)
        NPK_TRY(complete_token(p, &eos, &(int64_t){files->stops[0]}, err));

    const char *bos = special_token(files->settings, map, "bos_token");
    files->bos = npk_tokenizer_outline_frame(&p->outline, false);
    files->add_bos = npk_json_get_bool(files->settings, "add_bos_token", files->bos >= 0);
    files->add_eos = npk_json_get_bool(files->settings, "add_eos_token",
                                       npk_tokenizer_outline_frame(&p->outline, true) >= 0);
    NPK_TRY(complete_token(p, &bos, &files->bos, err));
    files->add_bos &= files->bos >= 0;
    return finish_settings(p, bos, eos, err);
}

static void notice_gaps(npk_job *job, const npk_tokenizer_files *files, const npk_model *model)
{
    if (!has_tokenizer(files)) {
        npk_notice(job,
                   "%s has no %s, and the runtimes need one: copy the model's tokenizer.json "
                   "and tokenizer_config.json into the directory",
                   model->name, model->gguf ? "tokenizer" : "tokenizer.json");
        return;
    }
    if (files->vocab.count > model->dims.vocab)
        npk_notice(job, "the tokenizer has %zu tokens, but the embedding only %u rows",
                   files->vocab.count, model->dims.vocab);
    if (!files->stop_count)
        npk_notice(job, "the tokenizer names no stop token, so generation will not stop: set "
                        "eos_token and eos_token_id in tokenizer_config.json");
    if (!files->chat_template)
        npk_notice(job, "the source has no chat template, which FastFlowLM needs: put one into "
                        "the directory as chat_template.jinja");
}

npk_status npk_tokenizer_files_plan(npk_job *job, const npk_model *model, npk_arena *arena,
                                    npk_notes *refusals, npk_tokenizer_files **files,
                                    npk_error *err)
{
    const npk_tokenizer_files none = {.bos = -1};
    planner p = {.files = npk_arena_alloc(arena, 1, sizeof none), .model = model, .arena = arena};
    *files = p.files;
    if (!p.files)
        return npk_no_memory(err);
    *p.files = none;

    npk_error why;
    npk_status status = model->gguf  ? plan_from_gguf(&p, job, &why)
                        : model->dir ? plan_from_folder(&p, &why)
                                     : NPK_OK;
    npk_arena_free(&p.scratch);
    npk_text_free(&p.token);
    if (status == NPK_OK) {
        notice_gaps(job, p.files, model);
        return NPK_OK;
    }
    *p.files = none;
    if (status != NPK_ERR_INPUT)
        return npk_fail(err, status, "%s", why.message);
    if (job->options.allow_incomplete)
        npk_notice(job, "no tokenizer files are written: %s", why.message);
    else
        npk_notes_add(refusals, NULL,
                      "%s; pass --allow-incomplete, and copy the model's own "
                      "tokenizer files into the directory",
                      why.message);
    return NPK_OK;
}

uint64_t npk_tokenizer_files_bytes(const npk_tokenizer_files *files)
{
    return files->bytes + (files->chat_template ? 3 * strlen(files->chat_template) : 0);
}

void npk_tokenizer_files_configure(const npk_tokenizer_files *files, npk_json *config)
{
    if (files->stop_count == 1 && !npk_json_length(npk_json_get(config, "eos_token_id")))
        npk_json_put_int(config, "eos_token_id", files->stops[0]);
    else if (files->stop_count)
        npk_json_put(config, "eos_token_id", stop_array(files));
    if (files->bos >= 0)
        npk_json_put_int(config, "bos_token_id", files->bos);
    if (has_tokenizer(files)) {
        npk_json_put_bool(config, "add_bos_token", files->add_bos);
        npk_json_put_bool(config, "add_eos_token", files->add_eos);
    }
}

static npk_status write_vocab(const npk_gguf_vocab *vocab, const char *path, npk_error *err)
{
    npk_file *file;
    npk_text text = {0};
    NPK_TRY(npk_file_create(path, &file, err));
    npk_status status = npk_gguf_vocab_write(vocab, &text, file, err);
    if (status == NPK_OK)
        status = npk_file_sync(file, err);
    npk_text_free(&text);
    npk_file_close(file);
    return status;
}

npk_status npk_tokenizer_files_write(const npk_tokenizer_files *files, const char *dir,
                                     npk_error *err)
{
    npk_path from, to;
    if (files->settings) {
        NPK_TRY(npk_path_join(&to, dir, "tokenizer_config.json", err));
        NPK_TRY(npk_json_save(to.text, files->settings, err));
    }
    if (files->chat_template) {
        NPK_TRY(npk_path_join(&to, dir, "chat_template.jinja", err));
        NPK_TRY(npk_write_whole(to.text, files->chat_template, strlen(files->chat_template), err));
    }
    if (files->vocab.count) {
        NPK_TRY(npk_path_join(&to, dir, "tokenizer.json", err));
        NPK_TRY(write_vocab(&files->vocab, to.text, err));
    }
    for (size_t i = COMPOSED; files->folder && npk_tokenizer_file_names[i]; i++) {
        if (!npk_dir_has(files->folder, npk_tokenizer_file_names[i]))
            continue;
        NPK_TRY(npk_path_join(&from, files->folder, npk_tokenizer_file_names[i], err));
        NPK_TRY(npk_path_join(&to, dir, npk_tokenizer_file_names[i], err));
        NPK_TRY(npk_copy_file(from.text, to.text, err));
    }
    return NPK_OK;
}

npk_json *npk_tokenizer_files_json(const char *dir)
{
    static const char *const names[] = {"tokenizer.json",      "tokenizer_config.json",
                                        "vocab.json",          "merges.txt",
                                        "added_tokens.json",   "special_tokens_map.json",
                                        "chat_template.jinja", "generation_config.json"};
    npk_json *files = npk_json_object(), *present = npk_json_array(), *missing = npk_json_array();
    for (size_t i = 0; i < NPK_COUNT(names); i++)
        npk_json_push(npk_dir_has(dir, names[i]) ? present : missing, npk_json_string(names[i]));
    npk_json_put(files, "present", present);
    npk_json_put(files, "missing", missing);
    npk_json_put_bool(files, "servable", npk_dir_has(dir, names[0]));
    return files;
}
