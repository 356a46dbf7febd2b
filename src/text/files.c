#include "text/files.h"

#include <stdlib.h>
#include <string.h>

#include "base/checked.h"
#include "base/files.h"
#include "text/language.h"

enum { JSON_BYTES_PER_STRING = 160 };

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

struct npk_tokenizer_files {
    npk_language language; /* its settings become the tokenizer_config.json that we write */
    uint64_t bytes;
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
    const npk_gguf_vocab *vocab = &language->gguf_vocab;
    npk_json *settings = language->settings;
    npk_json_put_string(settings, "tokenizer_class", "PreTrainedTokenizerFast");
    npk_json_put_bool(settings, "clean_up_tokenization_spaces", false);
    npk_json_put_bool(settings, "add_bos_token", language->add_bos);
    npk_json_put_bool(settings, "add_eos_token", language->add_eos);
    const char *unknown = npk_gguf_vocab_token(vocab, vocab->unknown);
    const char *pad =
        npk_gguf_vocab_token(vocab, npk_gguf_get_int(gguf, "tokenizer.ggml.padding_token_id", -1));
    if (unknown)
        npk_json_put_string(settings, "unk_token", unknown);
    if (pad)
        npk_json_put_string(settings, "pad_token", pad);
}

/* FastFlowLM wants plain strings, the ids beside them, and the template as one string. */
static npk_status compose_settings(npk_language *language, const npk_model *model, npk_arena *arena,
                                   npk_error *err)
{
    if (!language->settings) {
        language->settings = npk_json_object();
        NPK_TRY(npk_json_own(arena, language->settings, err));
    }
    npk_json *settings = language->settings;
    if (model->gguf)
        put_gguf_settings(language, model->gguf);
    npk_json_put(settings, "eos_token_id", stop_array(language));
    if (language->eos_token)
        npk_json_put_string(settings, "eos_token", language->eos_token);
    if (language->bos_token && language->bos >= 0) {
        npk_json_put_string(settings, "bos_token", language->bos_token);
        npk_json_put_int(settings, "bos_token_id", language->bos);
    } else {
        npk_json_put_null(settings, "bos_token");
    }
    if (language->chat_template)
        npk_json_put_string(settings, "chat_template", language->chat_template);
    return npk_json_is_whole(settings) ? NPK_OK : npk_no_memory(err);
}

static npk_status measure(const npk_language *language, uint64_t *bytes, npk_error *err)
{
    *bytes = (uint64_t)language->gguf_vocab.count * JSON_BYTES_PER_STRING +
             (language->chat_template ? 3 * strlen(language->chat_template) : 0);
    for (const char *const *name = npk_tokenizer_file_names; language->folder && *name; name++) {
        npk_path path;
        npk_file *file;
        if (!npk_dir_has(language->folder, *name))
            continue;
        NPK_TRY(npk_path_join(&path, language->folder, *name, err));
        NPK_TRY(npk_file_open(path.text, &file, err));
        *bytes += npk_file_size(file);
        npk_file_close(file);
    }
    return NPK_OK;
}

static void notice_gaps(npk_job *job, const npk_language *language, const npk_model *model)
{
    if (!language->has_vocabulary) {
        npk_notice(job,
                   "%s has no %s, and the runtimes need one: copy the model's tokenizer.json "
                   "and tokenizer_config.json into the directory",
                   model->name, model->gguf ? "tokenizer" : "tokenizer.json");
        return;
    }
    if (language->gguf_vocab.count > model->dims.vocab)
        npk_notice(job, "the tokenizer has %zu tokens, but the embedding only %u rows",
                   language->gguf_vocab.count, model->dims.vocab);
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
        status = measure(language, &planned->bytes, &why);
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
    const npk_language *language = &files->language;
    npk_path from, to;
    if (language->settings) {
        NPK_TRY(npk_path_join(&to, dir, "tokenizer_config.json", err));
        NPK_TRY(npk_json_save(to.text, language->settings, err));
    }
    if (language->chat_template) {
        NPK_TRY(npk_path_join(&to, dir, "chat_template.jinja", err));
        NPK_TRY(npk_write_whole(to.text, language->chat_template, strlen(language->chat_template),
                                err));
    }
    if (language->gguf_vocab.count) {
        NPK_TRY(npk_path_join(&to, dir, "tokenizer.json", err));
        NPK_TRY(write_vocab(&language->gguf_vocab, to.text, err));
    }
    for (size_t i = COMPOSED; language->folder && npk_tokenizer_file_names[i]; i++) {
        if (!npk_dir_has(language->folder, npk_tokenizer_file_names[i]))
            continue;
        NPK_TRY(npk_path_join(&from, language->folder, npk_tokenizer_file_names[i], err));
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
