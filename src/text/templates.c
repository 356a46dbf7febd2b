/* Finding a model's chat templates. Of several with one name, a file wins over a setting. */
#include <string.h>

#include "base/files.h"
#include "format/foreign.h"
#include "text/language.h"

enum { MAX_TEMPLATE_BYTES = 4 << 20, MAX_TEMPLATES = 64 };

/* "chat_template" is a string, or a list of {name, template}. */
const char *npk_default_template(const npk_json *settings)
{
    const npk_json *value = npk_json_get(settings, "chat_template");
    for (size_t i = 0; i < npk_json_length(value); i++)
        if (npk_equal(npk_json_get_string(npk_json_at(value, i), "name", NULL), "default"))
            return npk_json_get_string(npk_json_at(value, i), "template", NULL);
    return npk_json_as_string(value, NULL);
}

/* The name will be a file's. */
static npk_status keep(npk_language *language, const char *name, const char *text, npk_error *err)
{
    size_t count = 0;
    if (!text || npk_equal(name, "default"))
        return NPK_OK;
    for (npk_json_member m = {0}; npk_json_next(language->other_templates, &m);)
        count++;
    if (!npk_path_is_entry_name(name) || strlen(name) > 128 || count == MAX_TEMPLATES)
        return npk_refuse(err,
                          "the chat template %s cannot be kept: expected at most %d, with names "
                          "that a file can have",
                          npk_quoted(name).text, MAX_TEMPLATES);
    npk_json_put_string(language->other_templates, name, text);
    return NPK_OK;
}

static npk_status keep_listed(npk_language *language, const npk_json *settings, npk_error *err)
{
    const npk_json *list = npk_json_get(settings, "chat_template");
    if (npk_default_template(settings))
        language->chat_template = npk_default_template(settings);
    for (size_t i = 0; i < npk_json_length(list); i++) {
        const npk_json *item = npk_json_at(list, i);
        NPK_TRY(keep(language, npk_json_get_string(item, "name", ""),
                     npk_json_get_string(item, "template", NULL), err));
    }
    return NPK_OK;
}

static npk_status keep_files(npk_language *language, npk_arena *arena, npk_error *err)
{
    npk_path folder;
    npk_list names = {0};
    char *text;
    size_t size;
    NPK_TRY(npk_read_model_text(language->folder, NPK_TEMPLATE_FILE, MAX_TEMPLATE_BYTES, arena,
                                &text, &size, err));
    language->chat_template = text ? text : language->chat_template;

    NPK_TRY(npk_path_join(&folder, language->folder, NPK_TEMPLATE_FOLDER, err));
    if (npk_os_kind(folder.text) == NPK_DIRECTORY)
        NPK_TRY(npk_os_list(folder.text, arena, &names, err));
    for (size_t i = 0; i < names.count; i++) {
        char *name = names.items[i];
        if (!npk_has_extension(name, ".jinja"))
            continue;
        NPK_TRY(
            npk_read_model_text(folder.text, name, MAX_TEMPLATE_BYTES, arena, &text, &size, err));
        *strrchr(name, '.') = '\0';
        NPK_TRY(keep(language, name, text, err));
    }
    return NPK_OK;
}

static npk_status read_folder(npk_language *language, npk_arena *arena, npk_error *err)
{
    npk_json *processor = NULL;
    if (!npk_default_template(language->settings) &&
        !npk_dir_has(language->folder, NPK_TEMPLATE_FILE))
        NPK_TRY(
            npk_read_model_json(language->folder, "chat_template.json", arena, &processor, err));
    NPK_TRY(keep_listed(language, processor, err));
    NPK_TRY(keep_listed(language, language->settings, err));
    NPK_TRY(keep_files(language, arena, err));
    /* Composing the settings replaces the string that this may point into. */
    const char *text = language->chat_template;
    return !text || (language->chat_template = npk_arena_printf(arena, "%s", text))
               ? NPK_OK
               : npk_no_memory(err);
}

static npk_status read_gguf(npk_language *language, const npk_gguf *gguf, npk_error *err)
{
    static const char named[] = "tokenizer.chat_template.";
    language->chat_template = npk_gguf_get_string(gguf, "tokenizer.chat_template", NULL);
    for (size_t i = 0; i < gguf->values.count; i++) {
        const char *key = ((const npk_gguf_value *)gguf->values.items[i])->key;
        if (npk_starts_with(key, named))
            NPK_TRY(keep(language, key + strlen(named), npk_gguf_get_string(gguf, key, NULL), err));
    }
    return NPK_OK;
}

npk_status npk_templates_read(npk_language *language, const npk_model *model, npk_arena *arena,
                              npk_error *err)
{
    language->other_templates = npk_json_object();
    NPK_TRY(npk_json_own(arena, language->other_templates, err));
    NPK_TRY(npk_model_text_gguf(model) ? read_gguf(language, model->gguf, err)
                                       : read_folder(language, arena, err));
    if (language->chat_template && !*language->chat_template)
        language->chat_template = NULL;
    return npk_json_is_whole(language->other_templates) ? NPK_OK : npk_no_memory(err);
}
