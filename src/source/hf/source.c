#include "source/hf/source.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/checked.h"
#include "base/files.h"
#include "model/hf_names.h"
#include "model/rope_tensors.h"
#include "source/hf/config.h"
#include "source/roles.h"

typedef struct {
    const npk_safetensors_entry *entry;
    const npk_store *store;                 /* NULL if it was refused */
    const npk_safetensors_entry *exponents; /* of MXFP4 codes */
    bool claimed;
} source_tensor;

typedef struct {
    npk_model *model;
    npk_quant_scheme scheme;
    bool from_mlx;     /* whose Qwen3.5 has its norms as plain multipliers */
    npk_list tensors;  /* of source_tensor: the language model's */
    npk_index by_name; /* as the language model alone would name them */
} loading;

static const char *after(const char *name, const char *prefix)
{
    return npk_starts_with(name, prefix) ? name + strlen(prefix) : name;
}

/* One shard stands for all. */
static npk_status open_weights(npk_arena *arena, const npk_input *input, npk_safetensors **set,
                               npk_error *err)
{
    bool shard = strstr(npk_path_file_name(input->file.text), "-of-") &&
                 (npk_dir_has(input->dir.text, "model.safetensors.index.json") ||
                  npk_dir_has(input->dir.text, "pytorch_model.bin.index.json"));
    if (input->is_folder || shard)
        return npk_safetensors_open_folder(arena, input->dir.text, set, err);
    return npk_safetensors_open(arena, input->file.text, set, err);
}

static npk_status gather(loading *l, npk_safetensors_entry *entry, npk_error *err)
{
    npk_model *model = l->model;
    const char *name = npk_hf_bare_name(entry->name);
    if (npk_hf_is_tower(name))
        return npk_list_push(&model->dropped, &model->arena, (void *)entry->name, err);
    if (npk_ends_with(name, "rotary_emb.inv_freq")) /* a cache that old releases saved */
        return NPK_OK;
    if (npk_matches_any(name, NPK_QUANT_PARTS)) /* found through the codes, or of no use */
        return NPK_OK;
    if (npk_matches_any(name, "*.qweight *.weight_packed"))
        name =
            npk_arena_printf(&model->arena, "%.*s.weight", (int)(strrchr(name, '.') - name), name);
    if (!name)
        return npk_no_memory(err);
    if (npk_matches_any(name, "*conv1d.weight *.conv.weight") && entry->rank == 3 &&
        entry->shape[1] > 1 && entry->shape[2] == 1) {
        entry->rank = 2; /* MLX has [channels, kernel, 1] */
        l->from_mlx = true;
    }
    if (npk_index_get(&l->by_name, name)) {
        npk_notes_add(&model->refusals, entry->name, "is there twice, under two prefixes");
        return NPK_OK;
    }
    source_tensor *tensor = npk_arena_alloc(&model->arena, 1, sizeof *tensor);
    NPK_TRY(npk_list_push(&l->tensors, &model->arena, tensor, err));
    tensor->entry = entry;
    return npk_index_put(&l->by_name, &model->arena, name, tensor, err);
}

/* Makes the store of a tensor that a rule has named for the first time, or notes why not. */
static npk_status claim(const loading *l, source_tensor *tensor, const npk_hf_place *place,
                        uint64_t cols, npk_error *err)
{
    npk_model *model = l->model;
    npk_quant_module module = {&l->scheme,      model->safetensors, tensor->entry,
                               place->all_rows, (uint32_t)cols,     &model->arena};
    npk_error why;
    const npk_store *store = NULL;
    tensor->claimed = true;
    npk_status status =
        tensor->exponents
            ? npk_hf_mxfp4(&model->arena, tensor->entry, tensor->exponents, &store, &why)
        : place->transposed
            ? npk_hf_transpose(&model->arena, tensor->entry, (uint32_t)cols, &store, &why)
        : module.rows && module.cols ? npk_quant_store(&module, &store, &why)
                                     : npk_hf_store(&model->arena, tensor->entry, &store, &why);
    if (status != NPK_OK)
        return npk_notes_absorb(&model->refusals, tensor->entry->name, status, &why, err);
    if (store->rows != place->all_rows || store->cols != cols)
        npk_notes_add(&model->refusals, tensor->entry->name,
                      "has shape [%" PRIu32 ", %" PRIu32 "], but config.json implies [%" PRIu32
                      ", %" PRIu64 "]",
                      store->rows, store->cols, place->all_rows, cols);
    else
        tensor->store = store;
    return NPK_OK;
}

static bool is_tied(const npk_model *model)
{
    return npk_json_get_bool(model->config, "tie_word_embeddings", false);
}

static void note_missing(npk_model *model, const npk_rule *rule, const npk_hf_place *place)
{
    if (!npk_equal(rule->name, NPK_HEAD))
        npk_notes_add(&model->refusals, place->name.text, "is missing; a %s model needs it",
                      model->family->name);
    else if (!is_tied(model))
        npk_notes_add(&model->refusals, NPK_HEAD,
                      "is missing, and config.json does not set tie_word_embeddings; set that if "
                      "the embedding is meant to be the head");
}

static source_tensor *find(const loading *l, const char *stem, const char *suffix)
{
    npk_path name;
    return npk_path_printf(&name, NULL, "%s%s", stem, suffix) == NPK_OK
               ? npk_index_get(&l->by_name, name.text)
               : NULL;
}

/* Makes "experts.gate_up_proj" of "experts.0.gate_proj.weight" and its like. */
static npk_status join_experts(loading *l, const npk_hf_place *place, uint64_t cols,
                               source_tensor *whole, npk_error *err)
{
    npk_model *model = l->model;
    const char *name = npk_hf_bare_name(place->name.text), *last = strrchr(name, '.') + 1;
    uint32_t matrices = npk_equal(last, "down_proj") ? 1 : 2,
             count = model->dims.experts * matrices, found = 0;
    const npk_store **pieces = npk_arena_alloc(&model->arena, count, sizeof(const npk_store *));
    if (!pieces)
        return npk_no_memory(err);
    for (uint32_t i = 0; i < count; i++) {
        npk_path own;
        NPK_TRY(npk_path_printf(&own, err, "%.*s%" PRIu32 ".%s_proj.weight", (int)(last - name),
                                name, i / matrices,
                                matrices == 1 ? "down"
                                : i % 2       ? "up"
                                              : "gate"));
        source_tensor *piece = npk_index_get(&l->by_name, own.text);
        if (piece)
            NPK_TRY(
                claim(l, piece, &(npk_hf_place){.all_rows = place->all_rows / count}, cols, err));
        else
            npk_notes_add(&model->refusals, own.text, "is missing; a %s model needs it",
                          model->family->name);
        if (piece && piece->store)
            pieces[found++] = piece->store;
    }
    return found == count ? npk_hf_join(&model->arena, pieces, count, &whole->store, err) : NPK_OK;
}

/* A stack of experts that the checkpoint has under other names. *source stays NULL if it does not.
 */
static npk_status find_experts(loading *l, const npk_hf_place *place, uint64_t cols,
                               source_tensor **source, npk_error *err)
{
    npk_arena *arena = &l->model->arena;
    const char *name = npk_hf_bare_name(place->name.text);
    char *key = npk_arena_printf(arena, "%s", name), *folder = npk_arena_printf(arena, "%s", name);
    if (!key || !folder)
        return npk_no_memory(err);
    *strrchr(folder, '.') = '\0';
    source_tensor *codes = find(l, name, "_blocks"), *exponents = find(l, name, "_scales");
    if (codes && exponents) {
        *source = codes;
        codes->exponents = exponents->entry;
        exponents->claimed = true;
    } else if (!place->transposed && find(l, folder, ".0.down_proj.weight")) {
        *source = npk_arena_alloc(arena, 1, sizeof **source);
        if (!*source)
            return npk_no_memory(err);
        (*source)->claimed = true;
        NPK_TRY(join_experts(l, place, cols, *source, err));
    }
    return npk_index_put(&l->by_name, arena, key, *source, err);
}

static npk_status add_view(loading *l, const npk_rule *rule, int layer, npk_error *err)
{
    npk_model *model = l->model;
    const npk_dims *dims = &model->dims;
    npk_hf_place place = npk_hf_locate(model->family, rule, dims, layer);
    source_tensor *source = npk_index_get(&l->by_name, npk_hf_bare_name(place.name.text));
    uint64_t cols = npk_extent_length(rule->cols, dims, layer);
    if (!source && place.experts)
        NPK_TRY(find_experts(l, &place, cols, &source, err));
    if (!source || !place.name.text[0]) {
        if (npk_rule_is_required(rule, dims, layer) && place.first_row == 0)
            note_missing(model, rule, &place);
        return NPK_OK;
    }
    if (!source->claimed)
        NPK_TRY(claim(l, source, &place, cols, err));
    if (!source->store)
        return NPK_OK;

    npk_tensor *view;
    NPK_TRY(npk_model_add(model, npk_rule_name(rule, dims, layer).text, source->store, &view, err));
    npk_hf_place_view(&place, (uint32_t)npk_extent_length(rule->rows, dims, layer), view);
    view->addend = l->from_mlx ? 0 : view->addend;
    return NPK_OK;
}

static npk_status add_views(loading *l, npk_error *err)
{
    const npk_dims *dims = &l->model->dims;
    npk_rules rules = npk_family_rules(l->model->family);
    bool has_draft = npk_family_has_draft(l->model->family);
    for (int layer = -1; layer < (int)dims->layers + has_draft; layer++)
        for (const npk_rule **rule = rules.at; *rule; rule++)
            if (npk_rule_applies(*rule, dims, layer))
                NPK_TRY(add_view(l, *rule, layer, err));
    return NPK_OK;
}

/* Prediction blocks have a prefix of their own, or follow the last layer if the config says so. */
static bool is_draft(const npk_model *model, const char *name)
{
    int64_t drafts = npk_json_get_int(model->config, "num_nextn_predict_layers", 0);
    if (!npk_starts_with(name, "layers."))
        return npk_starts_with(name, "mtp.") || npk_starts_with(name, "mtp_layers.");
    uint64_t layer = strtoull(after(name, "layers."), NULL, 10);
    return drafts > 0 && layer >= model->dims.layers &&
           layer - model->dims.layers < (uint64_t)drafts;
}

static npk_status account_for_the_rest(const loading *l, npk_error *err)
{
    npk_model *model = l->model;
    for (size_t i = 0; i < l->tensors.count; i++) {
        const source_tensor *tensor = l->tensors.items[i];
        if (!tensor->claimed && is_draft(model, npk_hf_bare_name(tensor->entry->name)))
            NPK_TRY(
                npk_list_push(&model->dropped, &model->arena, (void *)tensor->entry->name, err));
        else if (!tensor->claimed)
            npk_notes_add(&model->refusals, tensor->entry->name,
                          "a %s model of %" PRIu32 " layers has no such tensor",
                          model->family->name, model->dims.layers);
    }
    return NPK_OK;
}

/* Of two tied tensors safetensors keeps one, and not always the embedding. */
static npk_status take_head_as_embedding(loading *l, npk_error *err)
{
    const char *embedding = npk_hf_bare_name(NPK_EMBEDDING);
    source_tensor *head = npk_index_get(&l->by_name, NPK_HEAD);
    if (!head || !is_tied(l->model) || npk_index_get(&l->by_name, embedding))
        return NPK_OK;
    NPK_TRY(npk_index_put(&l->by_name, &l->model->arena, embedding, head, err));
    return npk_index_put(&l->by_name, &l->model->arena, NPK_HEAD, NULL, err);
}

/* transformers would apply it, so the weights alone are another model. */
static npk_status refuse_adapter(const npk_model *model, npk_error *err)
{
    if (model->options.takes_adapters || (!npk_dir_has(model->dir, "adapter_model.safetensors") &&
                                          !npk_dir_has(model->dir, "adapter_model.bin")))
        return NPK_OK;
    return npk_refuse(err,
                      "%s holds a LoRA adapter beside the weights. To merge it, add --lora %s; or, "
                      "if the weights have it already, move the adapter_* files away",
                      model->dir,
                      npk_shell_word(model->input.is_folder ? model->path : model->dir).text);
}

static void prefer_own_head(npk_model *model, npk_job *job)
{
    if (is_tied(model) && npk_model_find(model, NPK_HEAD)) {
        npk_notice(job,
                   "config.json sets tie_word_embeddings, but the checkpoint has its own " NPK_HEAD
                   ", which is used");
        npk_json_put_bool(model->config, "tie_word_embeddings", false);
    }
}

static npk_status load(npk_model *model, npk_job *job, npk_error *err)
{
    loading l = {.model = model};
    npk_safetensors *set;

    model->dir = model->input.dir.text;
    NPK_TRY(refuse_adapter(model, err));
    NPK_TRY(npk_hf_read_config(model, job, &l.scheme, err));
    NPK_TRY(open_weights(&model->arena, &model->input, &set, err));
    model->safetensors = set;
    for (size_t i = 0; i < set->entries.count; i++)
        NPK_TRY(gather(&l, set->entries.items[i], err));
    NPK_TRY(take_head_as_embedding(&l, err));
    NPK_TRY(add_views(&l, err));
    NPK_TRY(account_for_the_rest(&l, err));
    prefer_own_head(model, job);
    return npk_rope_add_tensors(model, err);
}

static bool takes_file(const npk_file_probe *file)
{
    return file->framed ||
           (memcmp(file->head, "PK\3\4", 4) == 0 && npk_ends_with(file->path, ".bin"));
}

static npk_status find_models(const npk_folder_probe *folder, npk_list *models, npk_error *err)
{
    bool has_torch = !npk_first_with_extension(folder, ".gguf") &&
                     (npk_dir_has(folder->dir, "pytorch_model.bin") ||
                      npk_dir_has(folder->dir, "pytorch_model.bin.index.json"));
    return npk_has_safetensors(folder) || has_torch ? npk_list_push(models, folder->arena, "", err)
                                                    : NPK_OK;
}

static npk_status check_tail(const npk_model *model, npk_error *err)
{
    return npk_safetensors_check_tail(model->safetensors, err);
}

static npk_status list(npk_listing *listing, const npk_input *input, const npk_model *model,
                       npk_error *err)
{
    npk_safetensors *opened = NULL;
    if (!model)
        NPK_TRY(input->is_folder
                    ? npk_safetensors_open_folder(&listing->arena, input->dir.text, &opened, err)
                    : npk_safetensors_open(&listing->arena, input->file.text, &opened, err));
    listing->section_key = "safetensors";
    listing->stated = model ? model->config : NULL;
    return npk_list_framed(listing, input, model ? model->safetensors : opened, npk_source_role_of,
                           err);
}

const npk_source npk_hf_source = {
    .name = "safetensors",
    .takes_file = takes_file,
    .find_models = find_models,
    .load = load,
    .check_tail = check_tail,
    .list = list,
};
