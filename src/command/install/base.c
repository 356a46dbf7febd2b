#include "command/install/base.h"

#include "base/checked.h"
#include "base/files.h"
#include "command/install/compare.h"
#include "command/verify/verify.h"
#include "format/had1.h"
#include "q4nx/container.h"
#include "source/open.h"
#include "target/flm_bases.h"

static npk_status open_model(npk_arena *arena, const char *dir, npk_flm_model *model,
                             npk_error *err)
{
    npk_path path;
    *model = (npk_flm_model){.path = npk_arena_printf(arena, "%s", dir)};
    if (!model->path)
        return npk_no_memory(err);
    NPK_TRY(npk_path_join(&path, dir, NPK_CONTAINER_FILE, err));
    NPK_TRY(npk_safetensors_open(arena, path.text, &model->container, err));
    NPK_TRY(npk_path_join(&path, dir, NPK_CONFIG_FILE, err));
    NPK_TRY(npk_json_load(path.text, arena, &model->config, err));
    return npk_manifest_load(arena, dir, &model->manifest, err);
}

static void free_model(void *model)
{
    npk_model_free(model);
}

/* FastFlowLM exits without a template, and never stops generating without the ids. */
static npk_status read_language(npk_job *job, npk_arena *arena, npk_flm_model *model,
                                npk_error *err)
{
    npk_model unknown = {.path = model->path,
                         .name = model->path,
                         .dir = model->path,
                         .config = model->config,
                         .dims = {.vocab = NPK_MAX_ROWS}};
    npk_notes refusals = {0};
    npk_tokenizer_files *files;
    npk_status status = npk_tokenizer_files_plan(job, model->opened ? model->opened : &unknown,
                                                 arena, &refusals, &files, err);
    if (status == NPK_OK)
        status = npk_notes_refuse(&refusals, model->path, err);
    npk_notes_free(&refusals);
    NPK_TRY(status);
    model->language = npk_tokenizer_files_language(files);
    if (!model->language->chat_template)
        return npk_refuse(err,
                          "%s has no chat template, which FastFlowLM needs; put one there as "
                          "chat_template.jinja",
                          model->path);
    if (!model->language->stop_count)
        return npk_refuse(err,
                          "%s/tokenizer_config.json has no list eos_token_id, so FastFlowLM would "
                          "never stop generating; add the ids of the stop tokens",
                          model->path);
    return NPK_OK;
}

npk_status npk_install_open_model(npk_job *job, npk_arena *arena, const char *dir,
                                  npk_flm_model *model, npk_error *err)
{
    static const char *const needed[] = {NPK_CONFIG_FILE, "tokenizer.json",
                                         "tokenizer_config.json"};
    npk_input input;
    NPK_TRY(npk_sniff(job, dir, &input, err));
    if (input.is_folder && !(dir = npk_arena_printf(arena, "%s", input.dir.text)))
        return npk_no_memory(err);
    if (input.source != &npk_q4nx_source || !input.is_folder)
        return npk_refuse(err, "%s is not a model directory; make one with 'npu-pack import'", dir);
    for (size_t i = 0; i < NPK_COUNT(needed); i++)
        if (!npk_dir_has(dir, needed[i]))
            return npk_refuse(err, "%s has no %s, which FastFlowLM needs", dir, needed[i]);
    NPK_TRY(open_model(arena, dir, model, err));
    const npk_target *target = npk_target_named(model->manifest ? model->manifest->target : NULL);
    if ((target && !target->places) || npk_dir_has(dir, NPK_HAD1_FILE))
        return npk_refuse(err,
                          "%s was made for the 1bit engine, which needs no installing. For "
                          "FastFlowLM, import the model with --target flm",
                          dir);

    npk_model *opened;
    npk_status status = npk_verify_before_install(job, dir, &opened, err);
    NPK_TRY(npk_arena_own(arena, free_model, opened, err));
    NPK_TRY(status);
    model->opened = opened;
    return read_language(job, arena, model, err);
}

static bool is_downloaded(const npk_flm_list *list, const npk_flm_entry *entry, npk_path *dir)
{
    return entry && entry->name &&
           npk_path_join(dir, list->models.text, entry->name, NULL) == NPK_OK &&
           npk_dir_has(dir->text, NPK_CONTAINER_FILE) && npk_dir_has(dir->text, NPK_CONFIG_FILE);
}

static npk_status try_entry(npk_flm_list *list, const npk_flm_model *model,
                            const npk_flm_entry *entry, npk_install_base *base, npk_error *err)
{
    npk_path dir;
    if (!is_downloaded(list, entry, &dir))
        return npk_refuse(
            err,
            "the base model %s is not in %s, so its shapes cannot be compared; first run: "
            "%s pull %s",
            entry->tag, list->models.text, list->home.runtime->name,
            npk_shell_word(entry->tag).text);
    base->entry = entry;
    NPK_TRY(open_model(&list->arena, dir.text, &base->model, err));
    return npk_install_compare(list, model, base, err);
}

static npk_status try_tag(npk_flm_list *list, const npk_flm_model *model, const char *text,
                          npk_install_base *base, npk_error *err)
{
    npk_flm_tag tag;
    NPK_TRY(npk_flm_tag_parse(&tag, text, err));
    const npk_flm_entry *entry = npk_flm_list_find(list, &tag);
    if (entry && !npk_json_get(entry->json, NPK_FLM_OURS))
        return try_entry(list, model, entry, base, err);
    return npk_refuse(err,
                      "the base model %s is not one of this %s's own; '%s list' shows "
                      "them, as NAME:SIZE",
                      text, list->home.runtime->label, list->home.runtime->name);
}

/* The table's base if it is downloaded; or else any downloaded model that fits, since FastFlowLM
 * has fine-tunes of its own, and releases that are newer than our table. */
static npk_status search(npk_flm_list *list, const npk_flm_model *model, npk_install_base *base,
                         npk_error *err)
{
    npk_flm_match match = model->opened ? npk_flm_find_base(model->opened) : (npk_flm_match){0};
    npk_flm_tag known;
    npk_path dir;
    if (match.matches) {
        NPK_TRY(npk_flm_tag_parse(&known, match.base->tag, err));
        if (is_downloaded(list, npk_flm_list_find(list, &known), &dir))
            return try_tag(list, model, known.text, base, err);
    }
    for (size_t i = 0; i < list->entries.count; i++) {
        const npk_flm_entry *entry = list->entries.items[i];
        if (npk_json_get(entry->json, NPK_FLM_OURS))
            continue;
        npk_status status = try_entry(list, model, entry, base, err);
        if (status != NPK_ERR_INPUT)
            return status;
    }
    if (match.matches)
        return try_tag(list, model, known.text, base, err);
    npk_text verdict = {0};
    if (match.base)
        npk_flm_match_text(&verdict, &match);
    npk_status status =
        npk_refuse(err,
                   "%s fits no model in %s. %s%sPull the model that it was tuned "
                   "from; --base TAG lists the differences from one",
                   model->path, list->models.text, npk_text_get(&verdict), match.base ? " " : "");
    npk_text_free(&verdict);
    return status;
}

npk_status npk_install_find_base(npk_flm_list *list, const npk_flm_model *model, const char *tag,
                                 npk_install_base *base, npk_error *err)
{
    NPK_TRY(tag ? try_tag(list, model, tag, base, err) : search(list, model, base, err));
    if (!npk_flm_entry_version(base->entry))
        return npk_refuse(err, "the model list's entry %s has no flm_min_version",
                          base->entry->tag);
    return npk_flm_find_kernels(&list->home, base->entry->name, &base->kernels, err);
}

/* The stock model of this shape, if there is one, or else any with the same chat code. */
static const npk_flm_entry *nearest_entry(const npk_flm_list *list, const char *tag,
                                          const char *chat, bool *has_shape)
{
    const npk_flm_entry *alike = NULL;
    for (size_t i = 0; i < list->entries.count; i++) {
        const npk_flm_entry *entry = list->entries.items[i];
        const npk_json *details = npk_json_get(entry->json, "details");
        if (!entry->name || npk_json_get(entry->json, NPK_FLM_OURS))
            continue;
        if ((*has_shape = npk_equal(entry->tag, tag)))
            return entry;
        if (!alike && npk_equal(npk_json_get_string(details, "family", NULL), chat))
            alike = entry;
    }
    return alike;
}

npk_status npk_install_find_open_base(npk_job *job, npk_flm_list *list, const npk_flm_model *model,
                                      const char *tag, npk_install_base *base, npk_error *err)
{
    npk_oflm_kernels *open = npk_arena_alloc(&list->arena, 1, sizeof *open);
    if (!(base->open = open))
        return npk_no_memory(err);
    NPK_TRY(npk_oflm_find_kernels(job, model->opened, &list->home, open, err));
    if (open->refusal.status != NPK_OK)
        return npk_refuse(err, "%s: %s", model->path, open->refusal.message);

    npk_flm_match match = npk_flm_find_base(model->opened);
    npk_path dir;
    bool has_shape = false;
    base->entry = nearest_entry(list,
                                tag             ? tag
                                : match.matches ? match.base->tag
                                                : NULL,
                                npk_oflm_recipe_for(model->opened->family)->chat, &has_shape);
    if (tag && !has_shape)
        return npk_refuse(err, "the base model %s is not one of this OpenFlowLM's own", tag);
    if (!has_shape)
        return NPK_OK;
    /* Without a set, OpenFlowLM falls back on FastFlowLM's kernels, which must read it rightly.
     */
    bool is_safe = open->set.text[0];
    if (is_downloaded(list, base->entry, &dir)) {
        NPK_TRY(open_model(&list->arena, dir.text, &base->model, err));
        is_safe = is_safe || (!npk_json_get(model->config, NPK_FOLDED_SIGNS) &&
                              npk_install_compare(list, model, base, NULL) == NPK_OK);
    }
    if (!is_safe ||
        npk_flm_find_kernels(&list->home, base->entry->name, &base->kernels, NULL) != NPK_OK)
        base->kernels.text[0] = '\0';
    return NPK_OK;
}
