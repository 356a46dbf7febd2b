/* Matches a container's entries with the slots that its config implies. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/checked.h"
#include "codec/t2.h"
#include "q4nx/container.h"

enum { SPARE_VOCAB_ROWS = 64 }; /* others pad a vocabulary by less than this */

typedef struct {
    npk_model *model;
    npk_container *container;
    npk_slot_context context;
    npk_list shells; /* the tensors that the config implies, without stores */
    npk_list slots;  /* of the shell in hand */
    npk_index shells_by_name, claimed;
} matcher;

static const npk_safetensors_entry *find_entry(const matcher *m, const char *name,
                                               const char *suffix)
{
    char whole[2 * sizeof(npk_name)];
    snprintf(whole, sizeof whole, "%s%s", npk_stored_name(m->model->family, name).text, suffix);
    return npk_safetensors_find(m->container->header, whole);
}

static npk_status add_shell(matcher *m, const npk_rule *rule, int layer, npk_error *err)
{
    npk_model *model = m->model;
    npk_name name = npk_rule_name(rule, &model->dims, layer);
    const npk_safetensors_entry *entry = find_entry(m, name.text, "");
    uint64_t rows = npk_extent_length(rule->rows, &model->dims, layer);
    uint64_t cols = npk_extent_length(rule->cols, &model->dims, layer);
    if (rule->cols == NPK_ANY && entry && entry->rank == 1)
        cols = entry->shape[0];
    if (!entry && !npk_rule_is_required(rule, &model->dims, layer))
        return NPK_OK;
    if (!rows || !cols || rows > NPK_MAX_ROWS || cols > NPK_MAX_WIDTH)
        return npk_refuse(
            err, "%s: config.json gives %s the impossible shape [%" PRIu64 ", %" PRIu64 "]",
            model->path, name.text, rows, cols);

    npk_tensor *shell = npk_arena_alloc(&model->arena, 1, sizeof *shell);
    const char *copy = npk_arena_printf(&model->arena, "%s", name.text);
    if (!shell || !copy)
        return npk_no_memory(err);
    *shell = (npk_tensor){copy, (uint32_t)rows, (uint32_t)cols, .rule = rule, .layer = layer};
    NPK_TRY(npk_list_push(&m->shells, &model->arena, shell, err));
    return npk_index_put(&m->shells_by_name, &model->arena, copy, shell, err);
}

static npk_status add_shells(matcher *m, npk_error *err)
{
    const npk_model *model = m->model;
    npk_rules rules = npk_family_rules(model->family);
    size_t entries = m->container->header->entries.count;
    if (model->dims.layers > entries + 256)
        return npk_refuse(err, "%s has %zu tensors, but its config.json states %" PRIu32 " layers",
                          model->path, entries, model->dims.layers);
    for (int layer = -1; layer <= (int)model->dims.layers; layer++)
        for (const npk_rule **rule = rules.at; *rule; rule++)
            if (npk_rule_applies(*rule, &model->dims, layer))
                NPK_TRY(add_shell(m, *rule, layer, err));
    return NPK_OK;
}

static npk_table_form table_form(const matcher *m, const char *name)
{
    if (find_entry(m, name, ".scale"))
        return NPK_TABLE_INT8;
    return npk_chunk_width(find_entry(m, name, "")) ? NPK_TABLE_CHUNKS : NPK_TABLE_PLAIN;
}

/* Converters have mixed the forms of tables and gates, so those are taken from the header. */
static npk_encoding encoding_for(const matcher *m, const npk_tensor *shell)
{
    npk_encoding encoding = *m->model->encoding;
    const npk_safetensors_entry *entry = find_entry(m, shell->name, "");
    encoding.keeps_draft = true;
    encoding.doubles_head = find_entry(m, NPK_T2_HEAD, "") != NULL;
    if (shell->rule->storage == NPK_AS_EMBEDDING && entry)
        encoding.embedding = table_form(m, shell->name);
    if (shell->rule->storage == NPK_AS_DELTA_GATE && entry) {
        npk_name stem;
        snprintf(stem.text, sizeof stem.text, "%.*s", (int)(strlen(shell->name) - strlen("weight")),
                 shell->name);
        encoding.gates_form = !npk_chunk_width(entry)                   ? NPK_GATES_TRANSPOSED
                              : find_entry(m, stem.text, "bf16.weight") ? NPK_GATES_CHUNKS_AND_PLAIN
                                                                        : NPK_GATES_CHUNKS;
    }
    return encoding;
}

/* The 2-D and 3-D shapes of one run of chunks are the same bytes. */
static bool same_shape(const npk_slot *slot, const npk_safetensors_entry *entry)
{
    const npk_safetensors_entry *ours = &slot->entry;
    if (!npk_equal(ours->dtype, entry->dtype) || ours->size != entry->size)
        return false;
    if (npk_slot_is_tiled(slot) && ours->rank <= 3 && entry->rank <= 3)
        return npk_chunk_width(entry) == npk_chunk_width(ours) &&
               (entry->rank == 2 ||
                entry->shape[1] ==
                    slot->stored_cols / (slot->kind ? slot->kind->cols : NPK_T2_COLS));
    return ours->rank == entry->rank &&
           memcmp(ours->shape, entry->shape, entry->rank * sizeof *entry->shape) == 0;
}

static bool fits_as(npk_slot *slot, const npk_chunk_kind *kind, const npk_safetensors_entry *entry)
{
    bool has_vocab = slot->parts[0]->rule->rows == NPK_VOCAB;
    if (kind ? kind->rows != NPK_BAND_ROWS && slot->group > 1
             : slot->group > 1 || slot->cols % NPK_T2_GROUP)
        return false;
    for (uint32_t spare = 0; spare < (has_vocab ? SPARE_VOCAB_ROWS : 1); spare += NPK_BAND_ROWS) {
        npk_slot trial = *slot;
        npk_slot_retile(&trial, kind, slot->stored_rows + spare);
        if (same_shape(&trial, entry)) {
            *slot = trial;
            return true;
        }
    }
    return false;
}

/* A width stands for several kinds, so the encoding's own are tried first. */
static bool fit_tiles(const npk_encoding *encoding, npk_slot *slot,
                      const npk_safetensors_entry *entry)
{
    const npk_chunk_id likely[] = {encoding->matrix, encoding->gates, encoding->other_q4_1};
    if (fits_as(slot, slot->kind, entry) || fits_as(slot, NULL, entry))
        return true;
    for (size_t i = 0; i < NPK_COUNT(likely) + NPK_CHUNK_KINDS; i++)
        if (fits_as(slot,
                    &npk_chunk_kinds[i < NPK_COUNT(likely) ? likely[i] : i - NPK_COUNT(likely)],
                    entry))
            return true;
    return false;
}

static bool fit(const npk_encoding *encoding, npk_slot *slot, const npk_safetensors_entry *entry)
{
    if (npk_slot_is_tiled(slot))
        return fit_tiles(encoding, slot, entry);
    bool padded_table = slot->form == NPK_FORM_ROWS && slot->parts[0]->rule->rows == NPK_VOCAB &&
                        entry->rank == 2 &&
                        entry->shape[0] == NPK_ROUND_UP(slot->stored_rows, NPK_BAND_ROWS);
    if (padded_table) {
        slot->entry.size = slot->entry.size / slot->stored_rows * entry->shape[0];
        slot->entry.shape[0] = slot->stored_rows = (uint32_t)entry->shape[0];
    }
    return same_shape(slot, entry);
}

static void describe(npk_text *text, const npk_safetensors_entry *entry)
{
    npk_text_printf(text, "%.32s [", entry->dtype);
    for (uint32_t i = 0; i < entry->rank; i++)
        npk_text_printf(text, "%s%" PRIu64, i ? ", " : "", entry->shape[i]);
    npk_text_printf(text, "]");
}

static void refuse_shape(const matcher *m, const npk_slot *slot, const npk_safetensors_entry *entry)
{
    npk_notes *refusals = &m->model->refusals;
    if (npk_slot_is_tiled(slot) && npk_refuse_unknown_width(entry, refusals))
        return;
    npk_text found = {0}, implied = {0};
    describe(&found, entry);
    describe(&implied, &slot->entry);
    npk_notes_add(refusals, entry->name, "is %s, but %s implies %s", npk_text_get(&found),
                  m->container->has_config ? NPK_CONFIG_FILE : "the source",
                  npk_text_get(&implied));
    refusals->failed |= found.failed || implied.failed;
    npk_text_free(&found);
    npk_text_free(&implied);
}

/* Gives each of one tensor's slots its entry. *whole is false if any has none that fits. */
static npk_status claim_entries(matcher *m, const npk_list *slots, bool *whole, npk_error *err)
{
    npk_model *model = m->model;
    *whole = true;
    for (size_t i = 0; i < slots->count; i++) {
        npk_slot *slot = slots->items[i];
        const npk_safetensors_entry *entry =
            npk_safetensors_find(m->container->header, slot->entry.name);
        bool fits = entry && fit(&m->context.encoding, slot, entry);
        if (fits)
            slot->entry = *entry;
        else if (entry)
            refuse_shape(m, slot, entry);
        else
            npk_notes_add(&model->refusals, slot->entry.name, "is missing from the container");
        if (entry)
            NPK_TRY(npk_index_put(&m->claimed, &model->arena, entry->name, slot, err));
        *whole &= fits;
    }
    return NPK_OK;
}

static npk_status add_views(npk_model *model, const npk_slot *slot, npk_error *err)
{
    for (uint32_t part = 0; part < NPK_SLOT_PARTS && slot->parts[part]; part++) {
        npk_slot_store *store = npk_arena_alloc(&model->arena, 1, sizeof *store);
        if (!store)
            return npk_no_memory(err);
        *store = npk_slot_store_of(slot, part);
        npk_tensor *view, whole = npk_slot_view(store);
        NPK_TRY(npk_model_add(model, whole.name, &store->store, &view, err));
        *view = whole;
    }
    return NPK_OK;
}

static npk_status match_shell(matcher *m, const npk_tensor *shell, npk_error *err)
{
    npk_model *model = m->model;
    npk_list *slots = &m->slots;
    bool whole;
    slots->count = 0;
    m->context.encoding = encoding_for(m, shell);
    NPK_TRY(npk_slots_add(&m->context, shell, slots, &model->refusals, err));
    NPK_TRY(claim_entries(m, slots, &whole, err));
    if (!whole || !slots->count)
        return NPK_OK;
    for (size_t i = 0; i < slots->count; i++)
        NPK_TRY(npk_list_push(&m->container->slots, &model->arena, slots->items[i], err));
    return add_views(model, slots->items[0], err);
}

/* How well an encoding explains the header, by the tensors that tell the encodings apart. */
static int score(const matcher *m, const npk_encoding *encoding)
{
    npk_table_form form = table_form(m, NPK_EMBEDDING);
    int points = form == encoding->embedding ||
                 (form == NPK_TABLE_PLAIN && encoding->embedding == NPK_TABLE_UNLESS_TIED);
    for (size_t i = 0; i < m->shells.count; i++) {
        const npk_tensor *shell = m->shells.items[i];
        const npk_safetensors_entry *entry = find_entry(m, shell->name, "");
        uint32_t matrix =
            encoding->ternary ? NPK_T2_TILE_BYTES : npk_chunk_kinds[encoding->matrix].width;
        if (shell->rule->storage == NPK_AS_MATRIX)
            points += npk_chunk_width(entry) == matrix;
        else if (shell->rule->storage == NPK_AS_DELTA_GATE)
            points += npk_chunk_width(entry) == npk_chunk_kinds[encoding->gates].width;
        points += encoding->ternary && npk_chunk_width(entry) == NPK_T2_TILE_BYTES ? 2 : 0;
    }
    return points;
}

static npk_status take_manifests_encoding(matcher *m, npk_job *job, npk_error *err)
{
    npk_model *model = m->model;
    const npk_manifest *manifest = m->container->manifest;
    const npk_open_options *asked = &model->options;
    const npk_target *target = NULL;
    if (npk_target_parse(manifest->target, &target, NULL) == NPK_OK && target)
        model->encoding = npk_encoding_find(model->family, target, manifest->encoding);
    if (!model->encoding)
        return npk_refuse(err,
                          "%s: the manifest names the encoding '%s' for '%s', which this "
                          "release does not know",
                          model->path, manifest->encoding, manifest->target);
    if ((asked->target && !npk_equal(asked->target, manifest->target)) ||
        (asked->encoding && !npk_equal(asked->encoding, manifest->encoding)))
        npk_notice(job, "%s is read as its manifest says, with --target %s --encoding %s",
                   model->name, manifest->target, manifest->encoding);
    return NPK_OK;
}

static npk_status choose_encoding(matcher *m, npk_job *job, npk_error *err)
{
    npk_model *model = m->model;
    const npk_encoding **best = &model->encoding;
    if (m->container->manifest)
        return take_manifests_encoding(m, job, err);
    const npk_target *target = npk_likely_target(model, m->container->header);
    NPK_TRY(npk_target_parse(model->options.target, &target, err));
    NPK_TRY(npk_encoding_choose(model, target, model->options.encoding, NULL, best, err));
    if (model->options.encoding)
        return NPK_OK;
    for (const char *const *name = npk_target_support(target, model->family->name)->encodings;
         *name; name++) {
        const npk_encoding *candidate = npk_encoding_find(model->family, target, *name);
        if (score(m, candidate) > score(m, *best))
            *best = candidate;
    }
    npk_notice(job, "%s has no manifest; assuming --target %s --encoding %s", model->name,
               target->name, (*best)->name);
    return NPK_OK;
}

/* In some encodings the head of a tied model serves as its embedding too. */
static npk_status tie_embedding(npk_model *model, npk_error *err)
{
    const npk_tensor *head = npk_model_find(model, NPK_HEAD);
    if (!head || npk_model_find(model, NPK_EMBEDDING) || !model->tied ||
        model->encoding->embedding != NPK_TABLE_UNLESS_TIED)
        return NPK_OK;
    return npk_model_add(model, NPK_EMBEDDING, head->store, NULL, err);
}

npk_status npk_container_match(npk_model *model, npk_container *container, npk_job *job,
                               npk_error *err)
{
    matcher m = {.model = model, .container = container};
    NPK_TRY(add_shells(&m, err));
    NPK_TRY(choose_encoding(&m, job, err));

    model->tied = npk_json_get_bool(model->config, "tie_word_embeddings", false);
    if (!container->has_config)
        model->stated = npk_padded_sizes(model, model->encoding->target);
    m.context = (npk_slot_context){
        .model = model,
        .sizes = model->stated,
        .tensors = &m.shells_by_name,
        .arena = &model->arena,
    };
    for (size_t i = 0; i < m.shells.count; i++)
        NPK_TRY(match_shell(&m, m.shells.items[i], err));
    for (size_t i = 0; i < container->header->entries.count; i++) {
        const npk_safetensors_entry *entry = container->header->entries.items[i];
        if (!npk_index_get(&m.claimed, entry->name))
            npk_notes_add(&model->refusals, entry->name,
                          "is in the container, but not in the %s model that %s describes",
                          model->family->name,
                          container->has_config ? NPK_CONFIG_FILE : "the source");
    }
    return tie_embedding(model, err);
}
