/* PEFT's adapters. The tensors' names say what changes; the config gives the scales. */
#include <math.h>
#include <string.h>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "base/checked.h"
#include "format/foreign.h"
#include "model/hf_names.h"
#include "source/adapter/change.h"
#include "source/stores.h"

#define CONFIG "adapter_config.json"

enum { MAX_RANK = 4096, MAX_PATTERNS = 4096, MATCH_LIMIT = 100000 };

typedef struct {
    const npk_safetensors_entry *entry;
    bool used;
} part;

typedef struct {
    pcre2_code *code;
    double value;
} pattern;

typedef struct {
    npk_adapter *adapter;
    npk_arena *arena; /* the model's */
    npk_json *config;
    npk_list parts;
    npk_index by_name;      /* of part, by its bare name */
    npk_list ranks, alphas; /* of pattern */
} reading;

/* The module that one of the model's tensors comes from. */
typedef struct {
    const npk_tensor *tensor;
    npk_hf_place place;
    npk_name module;   /* bare */
    const char *field; /* "weight" or "bias" */
} site;

static npk_status check_config(const reading *r, npk_error *err)
{
    static const char *const variants[] = {"alora_invocation_tokens",
                                           "layer_replication",
                                           "target_parameters",
                                           "use_qalora",
                                           "use_bdlora",
                                           "arrow_config",
                                           "kasa_config",
                                           "monteclora_config",
                                           "velora_config"};
    const char *path = r->adapter->path,
               *type = npk_json_get_string(r->config, "peft_type", "missing");
    const char *task = npk_json_get_string(r->config, "task_type", "CAUSAL_LM"),
               *start = npk_json_get_string(r->config, "init_lora_weights", "");
    if (!npk_equal(type, "LORA") || !npk_equal(task, "CAUSAL_LM"))
        return npk_refuse(err,
                          "%s: peft_type is %.40s and task_type %.40s; expected LORA and CAUSAL_LM",
                          path, type, task);
    if (npk_matches_any(start, "pissa* olora* corda* astra* loftq* lora_ga*"))
        return npk_refuse(err,
                          "%s: init_lora_weights is '%.40s', which changed the base too. Save it "
                          "as a plain LoRA, or merge it with PEFT",
                          path, start);
    for (size_t i = 0; i < NPK_COUNT(variants); i++)
        if (npk_json_is_set(npk_json_get(r->config, variants[i])))
            return npk_refuse(err, "%s sets %s, which we cannot merge; merge it with PEFT", path,
                              variants[i]);
    return NPK_OK;
}

static void free_code(void *code)
{
    pcre2_code_free(code);
}

static npk_status compile_patterns(reading *r, const char *key, npk_list *patterns, npk_error *err)
{
    for (npk_json_member m = {0}; npk_json_next(npk_json_get(r->config, key), &m);) {
        const char *whole = npk_arena_printf(r->arena, "(.*\\.)?(%s)$", m.key);
        pattern *p = npk_arena_alloc(r->arena, 1, sizeof *p);
        int error;
        PCRE2_SIZE at;
        NPK_TRY(npk_list_push(patterns, r->arena, whole ? p : NULL, err));
        *p = (pattern){pcre2_compile((PCRE2_SPTR)whole, PCRE2_ZERO_TERMINATED, PCRE2_ANCHORED,
                                     &error, &at, NULL),
                       npk_json_as_real(m.value, NAN)};
        if (!p->code || patterns->count > MAX_PATTERNS)
            return npk_refuse(err, "%s: %s: %s is no regular expression, or one of over %d",
                              r->adapter->path, key, npk_quoted(m.key).text, MAX_PATTERNS);
        NPK_TRY(npk_arena_own(r->arena, free_code, p->code, err));
    }
    return NPK_OK;
}

/* Leaves *value alone unless a pattern matches the module, as the loaded model names it. */
static npk_status apply_patterns(const npk_list *patterns, const char *module, size_t length,
                                 double *value, npk_error *err)
{
    pcre2_match_data *data = pcre2_match_data_create(1, NULL);
    pcre2_match_context *limits = pcre2_match_context_create(NULL);
    int found = data && limits ? PCRE2_ERROR_NOMATCH : PCRE2_ERROR_NOMEMORY;
    if (limits)
        pcre2_set_match_limit(limits, MATCH_LIMIT);
    for (size_t i = 0; i < patterns->count && found == PCRE2_ERROR_NOMATCH; i++) {
        const pattern *p = patterns->items[i];
        found = pcre2_match(p->code, (PCRE2_SPTR)module, length, 0, 0, data, limits);
        *value = found >= 0 ? p->value : *value;
    }
    pcre2_match_data_free(data);
    pcre2_match_context_free(limits);
    if (found == PCRE2_ERROR_NOMEMORY)
        return npk_no_memory(err);
    return found >= PCRE2_ERROR_NOMATCH
               ? NPK_OK
               : npk_refuse(err, "a pattern of " CONFIG " takes too long to match");
}

static npk_status find_scale(const reading *r, const npk_safetensors_entry *a, uint32_t rank,
                             float *scale, npk_error *err)
{
    const char *module =
        a->name + (npk_starts_with(a->name, "base_model.model.") ? strlen("base_model.model.") : 0);
    size_t length = (size_t)(strstr(module, ".lora_") - module);
    double stated = npk_json_get_real(r->config, "r", 8),
           alpha = npk_json_get_real(r->config, "lora_alpha", 8);
    NPK_TRY(apply_patterns(&r->ranks, module, length, &stated, err));
    NPK_TRY(apply_patterns(&r->alphas, module, length, &alpha, err));
    *scale =
        (float)(alpha / (npk_json_get_bool(r->config, "use_rslora", false) ? sqrt(rank) : rank));
    if (stated != rank || !rank || rank > MAX_RANK || !isfinite(*scale))
        return npk_refuse(err, "has the rank %u, but " CONFIG " gives it %g, and an alpha of %g",
                          rank, stated, alpha);
    return NPK_OK;
}

static const npk_safetensors_entry *take(const reading *r, const site *s, const char *middle,
                                         const char *last)
{
    npk_path name;
    part *found = npk_path_printf(&name, NULL, "%s.%s%s", s->module.text, middle, last) == NPK_OK
                      ? npk_index_get(&r->by_name, name.text)
                      : NULL;
    if (found)
        found->used = true;
    return found ? found->entry : NULL;
}

/* A view of an entry, which must be [rows][cols]; 0 stands for any. */
static npk_status view_of(const reading *r, const npk_safetensors_entry *entry, bool transposed,
                          uint64_t rows, uint64_t cols, npk_tensor *view, npk_error *err)
{
    const npk_store *store;
    NPK_TRY((transposed ? npk_hf_store_transposed : npk_hf_store)(r->arena, entry, &store, err));
    *view = npk_tensor_of(entry->name, store);
    if (!store->rows || !store->cols || (rows && store->rows != rows) ||
        (cols && store->cols != cols))
        return npk_refuse(err, "%s is [%u, %u], which does not fit this model; it is for another",
                          npk_quoted(entry->name).text, store->rows, store->cols);
    return NPK_OK;
}

/* Narrows a view of the module's rows to those of the site's tensor. */
static void take_own_rows(const site *s, uint32_t rows, npk_tensor *view)
{
    npk_hf_place rows_only = {.first_row = s->place.first_row, .row_order = s->place.row_order};
    npk_hf_place_view(&rows_only, rows, view);
}

static npk_status read_whole(const reading *r, const site *s, npk_change *change, npk_error *err)
{
    static const char *const holders[] = {"token_adapter.base_layer.", "base_layer.", ""};
    const npk_safetensors_entry *entry = NULL;
    for (size_t i = 0; i < NPK_COUNT(holders); i++) {
        const npk_safetensors_entry *found = take(r, s, holders[i], s->field);
        entry = found ? found : entry;
    }
    if (!entry)
        return NPK_OK;
    bool may_grow = s->tensor->rule->rows == NPK_VOCAB;
    NPK_TRY(view_of(r, entry, false, may_grow ? 0 : s->place.all_rows, s->tensor->cols,
                    &change->whole, err));
    npk_hf_place_view(&s->place, may_grow ? change->whole.rows : s->tensor->rows, &change->whole);
    return NPK_OK;
}

/* The ids are a list, or a list for the end of each module's name. */
static npk_status read_token_rows(const reading *r, const site *s, npk_change *change,
                                  npk_error *err)
{
    const npk_safetensors_entry *entry = take(r, s, "token_adapter.trainable_tokens_delta", "");
    const npk_json *stated = npk_json_get(r->config, "trainable_token_indices"), *ids = stated;
    if (!entry)
        return NPK_OK;
    for (npk_json_member m = {0}; npk_json_next(stated, &m);)
        if (ids == stated || npk_ends_with(s->module.text, npk_hf_bare_name(m.key)))
            ids = m.value;
    size_t count = npk_json_length(ids);
    uint32_t *tokens = npk_arena_alloc(r->arena, count + 1, sizeof *tokens);
    if (!tokens)
        return npk_no_memory(err);
    for (size_t i = 0; i < count; i++)
        tokens[i] =
            (uint32_t)NPK_MIN((uint64_t)npk_json_as_int(npk_json_at(ids, i), -1), UINT32_MAX);
    change->tokens = tokens;
    return count ? view_of(r, entry, false, count, s->tensor->cols, &change->token_rows, err)
                 : npk_refuse(err, "has trained tokens, but " CONFIG " does not list them");
}

static npk_status read_lengths(const reading *r, const site *s, uint64_t count, npk_change *change,
                               npk_error *err)
{
    const npk_safetensors_entry *entry = take(r, s, "lora_magnitude_vector", "");
    entry = entry ? entry : take(r, s, "lora_magnitude_vector", ".weight");
    if (!entry != !npk_json_get_bool(r->config, "use_dora", false))
        return npk_refuse(err, "%s a magnitude vector, which is at odds with use_dora",
                          entry ? "has" : "lacks");
    if (!entry)
        return NPK_OK;
    npk_safetensors_entry row = *entry;
    row.shape[1] = entry->size / NPK_MAX(npk_safetensors_item_size(entry->dtype), 1);
    row.shape[0] = 1;
    row.rank = 2;
    NPK_TRY(view_of(r, &row, true, count, 1, &change->lengths, err));
    if (!change->by_column)
        take_own_rows(s, change->b.rows, &change->lengths);
    return NPK_OK;
}

/* An embedding's pair is that of its transpose. */
static npk_status read_pair(const reading *r, const site *s, npk_change *change, npk_error *err)
{
    bool turned = change->by_column = s->tensor->rule->storage == NPK_AS_EMBEDDING;
    const npk_safetensors_entry *a = take(r, s, turned ? "lora_embedding_B" : "lora_A.weight", "");
    const npk_safetensors_entry *b = take(r, s, turned ? "lora_embedding_A" : "lora_B.weight", "");
    if (!a || !b)
        return a || b ? npk_refuse(err, "has half of a pair") : NPK_OK;
    bool may_grow = s->tensor->rule->rows == NPK_VOCAB;
    NPK_TRY(view_of(r, a, turned, 0, s->tensor->cols, &change->a, err));
    NPK_TRY(
        view_of(r, b, turned, may_grow ? 0 : s->place.all_rows, change->a.rows, &change->b, err));
    uint32_t all_rows = change->b.rows;
    take_own_rows(s, may_grow ? all_rows : s->tensor->rows, &change->b);
    NPK_TRY(find_scale(r, a, change->a.rows, &change->scale, err));
    return read_lengths(r, s, turned ? s->tensor->cols : all_rows, change, err);
}

static npk_status read_bias(const reading *r, const site *s, npk_change *change, npk_error *err)
{
    const npk_safetensors_entry *bias = take(r, s, "lora_B.bias", ""),
                                *a = bias ? take(r, s, "lora_A.weight", "") : NULL;
    if (!a)
        return bias ? npk_refuse(err, "has a bias, but no pair") : NPK_OK;
    NPK_TRY(view_of(r, bias, false, 1, s->tensor->cols, &change->a, err));
    return find_scale(r, a, (uint32_t)NPK_MIN(a->shape[0], UINT32_MAX), &change->scale, err);
}

static npk_status read_site(const reading *r, const site *s, npk_change *change, npk_error *err)
{
    NPK_TRY(read_whole(r, s, change, err));
    if (npk_equal(s->field, "bias"))
        return read_bias(r, s, change, err);
    if (!npk_equal(s->field, "weight"))
        return NPK_OK;
    NPK_TRY(read_token_rows(r, s, change, err));
    return read_pair(r, s, change, err);
}

static npk_status read_tensor(const reading *r, size_t index, npk_error *err)
{
    const npk_model *model = r->adapter->model;
    site s = {.tensor = model->tensors.items[index]};
    s.place = npk_hf_locate(model->family, s.tensor->rule, &model->dims, s.tensor->layer);
    const char *name = npk_hf_bare_name(s.place.name.text), *dot = strrchr(name, '.');
    if (!dot || s.place.transposed)
        return NPK_OK;
    memcpy(s.module.text, name, (size_t)(dot - name));
    s.field = dot + 1;
    npk_error why;
    return npk_notes_absorb(&r->adapter->refusals, s.module.text,
                            read_site(r, &s, &r->adapter->changes[index], &why), &why, err);
}

static bool is_saved_apart(const reading *r, const char *module)
{
    const npk_json *names = npk_json_get(r->config, "modules_to_save");
    for (size_t i = 0; i < npk_json_length(names); i++)
        if (npk_ends_with(module, npk_hf_bare_name(npk_json_as_string(npk_json_at(names, i), "?"))))
            return true;
    return false;
}

/* In a tied model, what replaces the shared matrix shows in both uses. A pair, or a copy that
 * modules_to_save made, is one module's own. */
static void share_between_ends(const reading *r, npk_change *from, npk_change *to,
                               const char *module)
{
    if (!from || !to || !r->adapter->model->tied)
        return;
    if (!to->whole.store && !is_saved_apart(r, module))
        to->whole = from->whole;
    if (!to->token_rows.store) {
        to->token_rows = from->token_rows;
        to->tokens = from->tokens;
    }
}

static void check_rows(npk_adapter *adapter, const npk_tensor *tensor, const npk_change *change)
{
    uint32_t rows = change->whole.store ? change->whole.rows : tensor->rows;
    bool fits = !change->b.store || change->b.rows == rows;
    for (uint32_t i = 0; change->token_rows.store && i < change->token_rows.rows; i++)
        fits &= change->tokens[i] < rows;
    if (!fits)
        npk_notes_add(&adapter->refusals, tensor->name,
                      "has %u rows, and the adapter is for another vocabulary", rows);
}

static npk_status index_parts(reading *r, const char *weights, npk_error *err)
{
    npk_safetensors *set;
    size_t in_towers = 0;
    NPK_TRY(npk_safetensors_open(r->arena, weights, &set, err));
    for (size_t i = 0; i < set->entries.count; i++) {
        const npk_safetensors_entry *entry = set->entries.items[i];
        const char *name = npk_hf_bare_name(entry->name);
        in_towers += npk_hf_is_tower(name);
        if (npk_hf_is_tower(name) || strstr(name, ".original_module.") ||
            strstr(name, ".modules_to_save."))
            continue;
        part *p = npk_arena_alloc(r->arena, 1, sizeof *p);
        NPK_TRY(npk_list_push(&r->parts, r->arena, p, err));
        p->entry = entry;
        NPK_TRY(npk_index_put(&r->by_name, r->arena, name, p, err));
    }
    if (in_towers)
        npk_notice(r->adapter->job,
                   "%zu tensors of the adapter are for a vision or audio tower, and are left out",
                   in_towers);
    return NPK_OK;
}

npk_status npk_peft_read(npk_adapter *adapter, const char *dir, const char *weights, npk_error *err)
{
    npk_model *model = adapter->model;
    reading r = {adapter, .arena = &model->arena};
    NPK_TRY(npk_read_model_json(dir, CONFIG, r.arena, &r.config, err));
    if (!r.config)
        return npk_refuse(err, "%s has no " CONFIG "; expected a PEFT folder or a GGUF adapter",
                          adapter->path);
    NPK_TRY(check_config(&r, err));
    NPK_TRY(compile_patterns(&r, "rank_pattern", &r.ranks, err));
    NPK_TRY(compile_patterns(&r, "alpha_pattern", &r.alphas, err));
    NPK_TRY(index_parts(&r, weights, err));
    for (size_t i = 0; i < model->tensors.count; i++)
        NPK_TRY(read_tensor(&r, i, err));
    npk_change *embedding = npk_change_of(adapter, NPK_EMBEDDING),
               *head = npk_change_of(adapter, NPK_HEAD);
    share_between_ends(&r, embedding, head, "embed_tokens");
    share_between_ends(&r, head, embedding, "lm_head");
    if (npk_notes_count(&adapter->refusals))
        return NPK_OK;
    for (size_t i = 0; i < model->tensors.count; i++)
        check_rows(adapter, model->tensors.items[i], &adapter->changes[i]);
    for (size_t i = 0; i < r.parts.count; i++)
        if (!((const part *)r.parts.items[i])->used)
            npk_notes_add(&adapter->refusals, ((const part *)r.parts.items[i])->entry->name,
                          "is for nothing that this model has");
    return NPK_OK;
}
