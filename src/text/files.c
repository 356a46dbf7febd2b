#include "text/files.h"

#include <stdlib.h>
#include <string.h>

#include "base/checked.h"
#include "base/files.h"
#include "format/foreign.h"
#include "text/language.h"

enum { JSON_BYTES_PER_STRING = 160, MAX_TOLD = 8 };

const char *const npk_tokenizer_file_names[] = {
    NPK_SETTINGS_FILE,
    NPK_TEMPLATE_FILE,
    "tokenizer.json",
    "special_tokens_map.json",
    "generation_config.json",
    "added_tokens.json",
    "vocab.json",
    "merges.txt",
    "tokenizer.model",
    NULL,
};

/* From this one on they are copied, less any byte order mark. No runtime reads those. */
enum { FIRST_COPIED = 5 };

struct npk_tokenizer_files {
    npk_language language; /* its settings become the tokenizer_config.json that we write */
    uint64_t bytes;
    bool skipped[NPK_COUNT(npk_tokenizer_file_names)];
};

static npk_json *stop_array(const npk_language *language)
{
    npk_json *array = npk_json_array();
    for (size_t i = 0; i < language->stop_count; i++)
        npk_json_push(array, npk_json_int(language->stops[i]));
    return array;
}

static void put_gguf_settings(const npk_language *language, const npk_gguf *gguf)
{
    const npk_vocab *vocab = &language->vocab;
    npk_json *settings = language->settings;
    npk_json_put_string(settings, "tokenizer_class", "PreTrainedTokenizerFast");
    npk_json_put_bool(settings, "clean_up_tokenization_spaces", false);
    npk_json_put_bool(settings, "add_bos_token", language->add_bos);
    npk_json_put_bool(settings, "add_eos_token", language->add_eos);
    const char *unknown = npk_vocab_text(vocab, vocab->unknown);
    const char *pad =
        npk_vocab_text(vocab, npk_gguf_get_int(gguf, "tokenizer.ggml.padding_token_id", -1));
    if (unknown)
        npk_json_put_string(settings, "unk_token", unknown);
    if (pad)
        npk_json_put_string(settings, "pad_token", pad);
}

/* Their stops become ours where they name one that the model cannot make. */
static void mend_side_files(npk_language *language, const npk_model *model, const char *eos)
{
    const npk_json *ids = npk_json_get(language->generation, "eos_token_id");
    bool past = npk_json_as_int(ids, 0) >= model->dims.vocab;
    for (size_t i = 0; i < npk_json_length(ids); i++)
        past |= npk_json_as_int(npk_json_at(ids, i), 0) >= model->dims.vocab;
    if (past)
        npk_json_put(language->generation, "eos_token_id", stop_array(language));
    const char *named = npk_named_token(npk_json_get(language->special_tokens, "eos_token"));
    if (eos && named && !npk_language_stops_at(language, npk_vocab_find(&language->vocab, named)))
        npk_json_put_string(language->special_tokens, "eos_token", eos);

    /* The ids that tokenizer.json has are the ones that count. */
    npk_json *listed = npk_json_get(language->settings, "added_tokens_decoder");
    bool agree = true;
    for (npk_json_member m = {0}; npk_json_next(listed, &m);)
        agree &= npk_vocab_find(&language->vocab, npk_json_get_string(m.value, "content", "")) ==
                 strtoll(m.key, NULL, 10);
    if (!agree)
        npk_json_remove(language->settings, "added_tokens_decoder");
}

/* FastFlowLM wants plain strings, the ids beside them, and the template as one string. */
static const char *folder_of(const npk_language *language, size_t file)
{
    return npk_equal(npk_tokenizer_file_names[file], "generation_config.json")
               ? language->generation_folder
               : language->folder;
}

static npk_status compose_settings(npk_language *language, const npk_model *model, npk_arena *arena,
                                   npk_error *err)
{
    if (!language->settings) {
        language->settings = npk_json_object();
        NPK_TRY(npk_json_own(arena, language->settings, err));
    }
    npk_json *settings = language->settings;
    if (npk_model_text_gguf(model))
        put_gguf_settings(language, model->gguf);
    npk_json_put(settings, "eos_token_id", stop_array(language));
    const char *bos = npk_vocab_text(&language->vocab, language->bos);
    const char *eos =
        npk_vocab_text(&language->vocab, language->stop_count ? language->stops[0] : -1);
    if (eos)
        npk_json_put_string(settings, "eos_token", eos);
    if (bos) {
        npk_json_put_string(settings, "bos_token", bos);
        npk_json_put_int(settings, "bos_token_id", language->bos);
    } else {
        npk_json_put_null(settings, "bos_token");
    }
    npk_json_remove(settings, "chat_template");
    if (language->chat_template)
        npk_json_put_string(settings, "chat_template", language->chat_template);
    mend_side_files(language, model, eos);
    return npk_json_is_whole(settings) ? NPK_OK : npk_no_memory(err);
}

/* A file that is only copied is left out if its download failed. */
static npk_status survey(npk_tokenizer_files *files, npk_job *job, npk_error *err)
{
    const npk_language *language = &files->language;
    files->bytes = (uint64_t)language->vocab.count * JSON_BYTES_PER_STRING +
                   (language->chat_template ? 3 * strlen(language->chat_template) : 0);
    for (size_t i = 0; language->folder && npk_tokenizer_file_names[i]; i++) {
        npk_path path;
        npk_file *file;
        npk_error why;
        NPK_TRY(npk_path_join(&path, folder_of(language, i), npk_tokenizer_file_names[i], err));
        files->skipped[i] = npk_os_kind(path.text) == NPK_MISSING;
        if (files->skipped[i])
            continue;
        NPK_TRY(npk_file_open(path.text, &file, err));
        files->bytes += npk_file_size(file);
        npk_file_close(file);
        files->skipped[i] =
            npk_refuse_failed_download(path.text, "a tokenizer's file", &why) == NPK_ERR_INPUT;
        if (files->skipped[i])
            npk_notice(job, "%s; it is left out, since no runtime reads it", why.message);
    }
    return NPK_OK;
}

static void notice_gaps(npk_job *job, const npk_language *language, const npk_model *model)
{
    if (!language->has_vocabulary) {
        npk_notice(job,
                   "%s has no %s, and the runtimes need one: copy the model's tokenizer.json "
                   "and tokenizer_config.json into the directory",
                   model->name, npk_model_text_gguf(model) ? "tokenizer" : "tokenizer.json");
        return;
    }
    for (size_t i = 0; i < NPK_MIN(npk_notes_count(language->mended), MAX_TOLD); i++)
        npk_notice(job, "in the source, %s: %s; the output is mended",
                   npk_notes_at(language->mended, i)->subject,
                   npk_notes_at(language->mended, i)->message);
    npk_vocab_notice_repeats(&language->vocab, job);
    if (language->vocab.count > model->dims.vocab)
        npk_notice(job, "the tokenizer has %zu tokens, but the embedding only %u rows",
                   language->vocab.count, model->dims.vocab);
    if (!language->stop_count)
        npk_notice(job, "the tokenizer names no stop token, so generation will not stop: set "
                        "eos_token and eos_token_id in tokenizer_config.json");
    if (!language->chat_template)
        npk_notice(job, "the source has no chat template, which FastFlowLM needs: put one into "
                        "the directory as chat_template.jinja");
}

npk_status npk_tokenizer_files_plan(npk_job *job, const npk_model *model, npk_arena *arena,
                                    npk_notes *refusals, npk_tokenizer_files **files,
                                    npk_error *err)
{
    npk_tokenizer_files *planned = *files = npk_arena_alloc(arena, 1, sizeof *planned);
    if (!planned)
        return npk_no_memory(err);
    npk_language *language = &planned->language;

    npk_error why;
    npk_status status = npk_language_read(language, job, model, arena, &why);
    if (status == NPK_OK)
        status = survey(planned, job, &why);
    if (status == NPK_OK) {
        notice_gaps(job, language, model);
        return language->has_vocabulary ? compose_settings(language, model, arena, err) : NPK_OK;
    }
    *planned = (npk_tokenizer_files){.language = {.bos = -1}};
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

void npk_tokenizer_files_drop_fillers(npk_tokenizer_files *files)
{
    npk_vocab *vocab = &files->language.vocab;
    if (files->language.folder)
        return;
    vocab->count = npk_vocab_used(vocab);
    vocab->merges_are_sound = false; /* one might have made a filler */
}

uint64_t npk_tokenizer_files_bytes(const npk_tokenizer_files *files)
{
    return files->bytes;
}

void npk_tokenizer_files_configure(const npk_tokenizer_files *files, npk_json *config)
{
    const npk_language *language = &files->language;
    if (language->stop_count == 1 && !npk_json_length(npk_json_get(config, "eos_token_id")))
        npk_json_put_int(config, "eos_token_id", language->stops[0]);
    else if (language->stop_count)
        npk_json_put(config, "eos_token_id", stop_array(language));
    if (language->bos >= 0)
        npk_json_put_int(config, "bos_token_id", language->bos);
    if (language->has_vocabulary) {
        npk_json_put_bool(config, "add_bos_token", language->add_bos);
        npk_json_put_bool(config, "add_eos_token", language->add_eos);
    }
}

static npk_status write_vocab(const npk_vocab *vocab, const char *path, npk_error *err)
{
    npk_file *file;
    npk_text text = {0};
    NPK_TRY(npk_file_create(path, &file, err));
    npk_status status = npk_vocab_write(vocab, &text, file, err);
    if (status == NPK_OK)
        status = npk_file_sync(file, err);
    npk_text_free(&text);
    npk_file_close(file);
    return status;
}

static npk_status save_json(const char *dir, const char *name, const npk_json *tree, npk_error *err)
{
    npk_path path;
    NPK_TRY(npk_path_join(&path, dir, name, err));
    return tree ? npk_json_save(path.text, tree, err) : NPK_OK;
}

static npk_status save_template(const char *dir, const char *name, const char *extension,
                                const char *text, npk_error *err)
{
    npk_path path;
    NPK_TRY(npk_path_printf(&path, err, "%s/%s%s", dir, name, extension));
    return text ? npk_write_whole(path.text, text, strlen(text), err) : NPK_OK;
}

static npk_status write_templates(const npk_language *language, const char *dir, npk_error *err)
{
    npk_path folder;
    NPK_TRY(save_template(dir, NPK_TEMPLATE_FILE, "", language->chat_template, err));
    if (!npk_json_next(language->other_templates, &(npk_json_member){0}))
        return NPK_OK;
    NPK_TRY(npk_path_join(&folder, dir, NPK_TEMPLATE_FOLDER, err));
    NPK_TRY(npk_os_make_dir(folder.text, err));
    for (npk_json_member m = {0}; npk_json_next(language->other_templates, &m);)
        NPK_TRY(
            save_template(folder.text, m.key, ".jinja", npk_json_as_string(m.value, NULL), err));
    return npk_os_sync_dir(folder.text, err);
}

static npk_status copy_file(const char *from_dir, const char *name, const char *dir, npk_error *err)
{
    npk_path from, to;
    char *data;
    size_t size;
    NPK_TRY(npk_path_join(&from, from_dir, name, err));
    NPK_TRY(npk_path_join(&to, dir, name, err));
    NPK_TRY((npk_ends_with(name, ".model") ? npk_read_whole : npk_read_text)(
        from.text, NPK_MAX_TOKENIZER_BYTES, &data, &size, err));
    npk_status status = npk_write_whole(to.text, data, size, err);
    free(data);
    return status;
}

npk_status npk_tokenizer_files_write(const npk_tokenizer_files *files, const char *dir,
                                     npk_error *err)
{
    const npk_language *language = &files->language;
    npk_path path;
    NPK_TRY(save_json(dir, NPK_SETTINGS_FILE, language->settings, err));
    NPK_TRY(save_json(dir, "special_tokens_map.json", language->special_tokens, err));
    NPK_TRY(save_json(dir, "generation_config.json", language->generation, err));
    NPK_TRY(write_templates(language, dir, err));
    NPK_TRY(npk_path_join(&path, dir, "tokenizer.json", err));
    if (language->has_vocabulary)
        NPK_TRY(write_vocab(&language->vocab, path.text, err));
    for (size_t i = FIRST_COPIED; language->folder && npk_tokenizer_file_names[i]; i++)
        if (!files->skipped[i])
            NPK_TRY(copy_file(folder_of(language, i), npk_tokenizer_file_names[i], dir, err));
    return NPK_OK;
}

const npk_language *npk_tokenizer_files_language(const npk_tokenizer_files *files)
{
    return &files->language;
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
