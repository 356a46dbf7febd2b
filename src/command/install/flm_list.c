#include "command/install/flm_list.h"

#include <stdio.h>
#include <string.h>

#define TAG_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-"

npk_status npk_flm_tag_parse(npk_flm_tag *tag, const char *text, npk_error *err)
{
    size_t model = strspn(text, TAG_CHARACTERS);
    const char *size = text + model + (text[model] == ':');
    if (!model || strchr("._-", *text) || size[strspn(size, TAG_CHARACTERS)] ||
        model >= sizeof tag->model || strlen(size) >= sizeof tag->size)
        return npk_fail(err, NPK_ERR_USAGE,
                        "'%s' is not a tag; expected NAME or NAME:SIZE in letters, digits and "
                        "._-, such as my-tune:4b",
                        text);
    npk_flm_tag parsed; /* `text` may point into `tag` */
    snprintf(parsed.model, sizeof parsed.model, "%.*s", (int)model, text);
    snprintf(parsed.size, sizeof parsed.size, "%s", size);
    snprintf(parsed.text, sizeof parsed.text, "%s%s%s", parsed.model, *size ? ":" : "",
             parsed.size);
    *tag = parsed;
    return NPK_OK;
}

bool npk_flm_is_plain_name(const char *name)
{
    return name && *name != '.' && npk_path_is_entry_name(name);
}

const char *npk_flm_entry_version(const npk_flm_entry *entry)
{
    const npk_json *json = entry ? entry->json : NULL;
    return npk_json_get_string(json, "flm_min_version",
                               npk_json_get_string(json, "oflm_min_version", NULL));
}

static npk_status load(npk_flm_list *list, const char *path, npk_json **tree, npk_error *err)
{
    NPK_TRY(npk_json_load(path, &list->arena, tree, err));
    if (npk_json_type_of(npk_json_get(*tree, "models")) == NPK_JSON_OBJECT)
        return NPK_OK;
    return npk_refuse(err, "%s is not a %s model list: it has no \"models\" object", path,
                      list->home.runtime->label);
}

static void put_entry(npk_json *tree, const char *model, const char *size, const npk_json *entry)
{
    npk_json *models = npk_json_get(tree, "models");
    if (npk_json_type_of(npk_json_get(models, model)) != NPK_JSON_OBJECT)
        npk_json_put(models, model, npk_json_object());
    npk_json_put_shared(npk_json_get(models, model), size, entry);
}

/* A list that we made holds a copy of the stock entries, which an upgrade of FastFlowLM outdates.
 */
static void refresh(npk_json *tree, const npk_json *stock)
{
    for (npk_json_member model = {0}; npk_json_next(npk_json_get(stock, "models"), &model);) {
        for (npk_json_member size = {0}; npk_json_next(model.value, &size);) {
            const npk_json *own =
                npk_json_get(npk_json_get(npk_json_get(tree, "models"), model.key), size.key);
            if (!npk_json_get(own, NPK_FLM_OURS))
                put_entry(tree, model.key, size.key, size.value);
        }
    }
}

/* Lists the entries of `tree`: all, or if it is not the user's, those that the user's lacks. */
static npk_status gather(npk_flm_list *list, const npk_json *tree, npk_error *err)
{
    const npk_json *own = npk_json_get(list->tree, "models");
    for (npk_json_member model = {0}; npk_json_next(npk_json_get(tree, "models"), &model);) {
        for (npk_json_member size = {0}; npk_json_next(model.value, &size);) {
            if (tree != list->tree && npk_json_get(npk_json_get(own, model.key), size.key))
                continue;
            npk_flm_entry *entry = npk_arena_alloc(&list->arena, 1, sizeof *entry);
            char *tag = npk_arena_printf(&list->arena, "%s:%s", model.key, size.key);
            if (!entry || !tag)
                return npk_no_memory(err);
            const char *name = npk_json_get_string(size.value, "name", NULL);
            *entry = (npk_flm_entry){tag, npk_flm_is_plain_name(name) ? name : NULL, size.value};
            NPK_TRY(npk_list_push(&list->entries, &list->arena, entry, err));
        }
    }
    return NPK_OK;
}

static npk_status read_lists(npk_flm_list *list, npk_error *err)
{
    const npk_flm_home *home = &list->home;
    bool exists = npk_os_kind(home->list.text) != NPK_MISSING;
    NPK_TRY(load(list, exists ? home->list.text : home->stock_list.text, &list->tree, err));
    if (!exists)
        npk_json_put_string(list->tree, NPK_FLM_OURS, "the stock entries, and those installed");
    npk_json *stock = NULL;
    if (exists && home->stock_list.text[0])
        NPK_TRY(load(list, home->stock_list.text, &stock, err));
    if (npk_json_get(list->tree, NPK_FLM_OURS))
        refresh(list->tree, stock);
    NPK_TRY(gather(list, list->tree, err));
    NPK_TRY(gather(list, stock, err));
    const char *models = npk_json_get_string(list->tree, "model_path", "models");
    return npk_path_from(&list->models, home->root.text, models, err);
}

npk_status npk_flm_list_open(npk_flm_list *list, const npk_target *runtime, const char *share,
                             npk_error *err)
{
    NPK_TRY(npk_flm_home_find(&list->home, runtime, share, err));
    NPK_TRY(npk_output_begin_file(&list->output, list->home.list.text, true, 0, err));
    return read_lists(list, err);
}

void npk_flm_list_close(npk_flm_list *list)
{
    npk_output_release(&list->output);
    npk_arena_free(&list->arena);
}

const npk_flm_entry *npk_flm_list_find(const npk_flm_list *list, const npk_flm_tag *tag)
{
    const npk_flm_entry *found = NULL;
    size_t length = strlen(tag->text), count = 0;
    for (size_t i = 0; i < list->entries.count; i++) {
        const npk_flm_entry *entry = list->entries.items[i];
        if (npk_starts_with(entry->tag, tag->text) &&
            entry->tag[length] == (*tag->size ? '\0' : ':')) {
            found = entry;
            count++;
        }
    }
    return count == 1 ? found : NULL;
}

npk_status npk_flm_list_commit(npk_flm_list *list, const npk_flm_tag *tag, const npk_json *entry,
                               npk_error *err)
{
    npk_json *models = npk_json_get(list->tree, "models");
    if (entry) {
        put_entry(list->tree, tag->model, tag->size, entry);
    } else {
        npk_json_member any = {0};
        npk_json_remove(npk_json_get(models, tag->model), tag->size);
        if (!npk_json_next(npk_json_get(models, tag->model), &any))
            npk_json_remove(models, tag->model);
    }
    npk_text text = {0};
    npk_json_print(&text, list->tree, NPK_JSON_INDENTED);
    npk_status status = npk_text_check(&text, err);
    if (status == NPK_OK)
        status = npk_file_write(list->output.file, 0, text.data, text.length, err);
    npk_text_free(&text);
    return status == NPK_OK ? npk_output_commit_file(&list->output, err) : status;
}
