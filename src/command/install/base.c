#include "command/install/base.h"

#include <inttypes.h>
#include <string.h>

#include "base/checked.h"
#include "base/files.h"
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
    if ((model->manifest && !npk_equal(model->manifest->target, npk_flm.name)) ||
        npk_dir_has(dir, NPK_HAD1_FILE))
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

static void note_shapes(npk_notes *differences, const npk_safetensors_entry *ours,
                        const npk_safetensors_entry *theirs)
{
    npk_text found = {0}, expected = {0};
    npk_safetensors_shape_text(&found, ours);
    npk_safetensors_shape_text(&expected, theirs);
    if (!npk_equal(found.data, expected.data))
        npk_notes_add(differences, ours->name, "is %s; the base has %s", npk_text_get(&found),
                      npk_text_get(&expected));
    differences->failed |= found.failed || expected.failed;
    npk_text_free(&found);
    npk_text_free(&expected);
}

/* No engine reads RoPE's tensors, and Qwen3.5's takes the head where there is no embedding. */
static bool is_optional(const npk_safetensors *container, const char *name)
{
    return npk_starts_with(name, "rope") ||
           (npk_equal(name, NPK_EMBEDDING) &&
            npk_safetensors_find(container, "model.layers.0.linear_attn.ssm_a"));
}

static void compare_tensors(const npk_safetensors *ours, const npk_safetensors *theirs,
                            npk_notes *differences)
{
    for (size_t i = 0; i < ours->entries.count; i++) {
        const npk_safetensors_entry *entry = ours->entries.items[i];
        const npk_safetensors_entry *same_name = npk_safetensors_find(theirs, entry->name);
        if (same_name)
            note_shapes(differences, entry, same_name);
        else if (!is_optional(theirs, entry->name))
            npk_notes_add(differences, entry->name, "the base has no such tensor");
    }
    for (size_t i = 0; i < theirs->entries.count; i++) {
        const npk_safetensors_entry *entry = theirs->entries.items[i];
        if (!npk_safetensors_find(ours, entry->name) && !is_optional(ours, entry->name))
            npk_notes_add(differences, entry->name, "is missing; the base has it");
    }
}

/* What a count of chunks does not show: how a width is shared among heads, and signed codes. */
static void compare_settings(const npk_flm_model *model, const npk_install_base *base,
                             npk_notes *differences)
{
    static const char *const keys[] = {"hidden_size", "num_attention_heads", "num_key_value_heads",
                                       "head_dim"};
    for (size_t i = 0; i < NPK_COUNT(keys); i++) {
        int64_t found = npk_json_get_int(model->config, keys[i], 0);
        int64_t expected = npk_json_get_int(base->model.config, keys[i], 0);
        if (found && expected && found != expected)
            npk_notes_add(differences, keys[i], "is %" PRId64 "; the base has %" PRId64, found,
                          expected);
    }
    const char *encoding = model->manifest ? model->manifest->encoding : NULL;
    const char *level =
        npk_json_get_string(npk_json_get(base->entry->json, "details"), "quantization_level", "");
    if ((npk_equal(encoding, "q4_1") && npk_equal(level, "Q4_0")) ||
        (npk_equal(encoding, "q4_0s") && npk_equal(level, "Q4_1")))
        npk_notes_add(differences, "encoding", "is %s; the base's kernels read %s", encoding,
                      level);
}

static npk_status refuse_differences(const npk_flm_model *model, const npk_install_base *base,
                                     npk_error *err)
{
    npk_notes differences = {0};
    compare_settings(model, base, &differences);
    compare_tensors(model->container, base->model.container, &differences);
    npk_status status = npk_notes_refuse(&differences, model->path, err);
    npk_notes_free(&differences);
    if (status != NPK_ERR_INPUT || !err)
        return status;
    return npk_refuse(err,
                      "%s\nThe kernels of %s cannot run it. If only chunk widths or the encoding "
                      "differ, import it again with --like %s",
                      err->message, base->entry->tag, base->model.path);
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
            "flm pull %s",
            entry->tag, list->models.text, npk_shell_word(entry->tag).text);
    base->entry = entry;
    NPK_TRY(open_model(&list->arena, dir.text, &base->model, err));
    return refuse_differences(model, base, err);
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
                      "the base model %s is not one of this FastFlowLM's own; 'flm list' shows "
                      "them, as NAME:SIZE",
                      text);
}

/* The match in our own table, which is empty if the config says too little. */
static npk_status look_up(npk_arena *arena, const npk_flm_model *model, npk_flm_match *match,
                          npk_error *err)
{
    const npk_family *family =
        model->manifest
            ? npk_family_by_name(model->manifest->family)
            : npk_family_by_model_type(npk_json_get_string(model->config, "model_type", ""));
    npk_dims dims;
    npk_status status = npk_dims_read(&dims, model->config, model->path, arena, err);
    *match =
        family && status == NPK_OK ? npk_flm_find_base(family->name, &dims) : (npk_flm_match){0};
    return status == NPK_ERR_INPUT ? NPK_OK : status;
}

/* The table's base if it is downloaded; or else any downloaded model that fits, since FastFlowLM
 * has fine-tunes of its own, and releases that are newer than our table. */
static npk_status search(npk_flm_list *list, const npk_flm_model *model, npk_install_base *base,
                         npk_error *err)
{
    npk_flm_match match;
    npk_flm_tag known;
    npk_path dir;
    NPK_TRY(look_up(&list->arena, model, &match, err));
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
    npk_json *verdict = npk_flm_match_json(&match);
    npk_status status = npk_refuse(
        err,
        "%s fits no model in %s. %s%sPull the model that it was tuned from; "
        "--base TAG lists the differences from one",
        model->path, list->models.text,
        match.base ? npk_json_get_string(verdict, "summary", "") : "", match.base ? " " : "");
    npk_json_free(verdict);
    return status;
}

npk_status npk_install_find_base(npk_flm_list *list, const npk_flm_model *model, const char *tag,
                                 npk_install_base *base, npk_error *err)
{
    NPK_TRY(tag ? try_tag(list, model, tag, base, err) : search(list, model, base, err));
    if (!npk_json_get_string(base->entry->json, "flm_min_version", NULL))
        return npk_refuse(err, "the model list's entry %s has no flm_min_version",
                          base->entry->tag);
    return npk_flm_find_kernels(&list->home, base->entry->name, &base->kernels, err);
}
