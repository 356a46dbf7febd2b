/* Matching a source's tensors with a family's rules. */
#include <inttypes.h>
#include <string.h>

#include "base/checked.h"
#include "source/stores.h"
#include "tower/parts.h"

typedef enum { MISSING, MISSHAPEN, UNREADABLE, EXTRA, FAULT_KINDS } fault_kind;

typedef struct {
    npk_tower *tower;
    const npk_tower_inventory *inventory;
    struct {
        size_t count;
        const char *first, *reason;
    } faults[FAULT_KINDS];
    bool exchanged; /* the layer at hand has the names of ffn_up and ffn_down the other way round */
    uint32_t third; /* of the rule at hand */
    npk_error *err;
} matcher;

/* One tensor of a rule. */
typedef struct {
    const npk_tower_rule *rule;
    uint32_t layer;
    const char *suffix;
    enum { WEIGHT, BIAS, BOUND } role;
} wanted;

typedef struct {
    uint32_t rank;
    uint64_t sizes[NPK_MAX_RANK];
} shape;

/* `reason` is NULL if memory ran out. */
static npk_status add_fault(matcher *m, fault_kind kind, const char *name, const char *reason)
{
    if (!m->faults[kind].count++) {
        m->faults[kind].first = name;
        m->faults[kind].reason = reason;
    }
    return reason ? NPK_OK : npk_no_memory(m->err);
}

static npk_status refuse_faults(const matcher *m)
{
    npk_notes notes = {0};
    for (int kind = 0; kind < FAULT_KINDS; kind++) {
        size_t count = m->faults[kind].count;
        if (count > 1)
            npk_notes_add(&notes, m->faults[kind].first, "%s (%zu such tensors)",
                          m->faults[kind].reason, count);
        else if (count)
            npk_notes_add(&notes, m->faults[kind].first, "%s", m->faults[kind].reason);
    }
    npk_status status = npk_notes_refuse(&notes, m->tower->path, m->err);
    npk_notes_free(&notes);
    return status;
}

/* NULL if memory runs out. */
static const char *spell(npk_arena *arena, const char *prefix, const char *pattern, uint32_t number,
                         const char *suffix)
{
    int before = (int)strcspn(pattern, "#@"), length = (int)strcspn(pattern, "*");
    suffix = pattern[length] ? suffix : "";
    if (before >= length)
        return npk_arena_printf(arena, "%s%.*s%s", prefix, length, pattern, suffix);
    return npk_arena_printf(arena, "%s%.*s%" PRIu32 "%.*s%s", prefix, before, pattern, number,
                            length - before - 1, pattern + before + 1, suffix);
}

/* What stands for the layer in a name that is not a GGUF's. */
static uint32_t number_of(const matcher *m, const wanted *w)
{
    uint64_t earlier = m->tower->dims.deepstack & (((uint64_t)1 << w->layer) - 1);
    return strchr(w->rule->hf, '@') ? (uint32_t)__builtin_popcountll(earlier) : w->layer;
}

static const char *source_name(const matcher *m, const wanted *w)
{
    npk_tower *tower = m->tower;
    if (!tower->gguf)
        return spell(&tower->arena, tower->family->hf_prefix, w->rule->hf, number_of(m, w),
                     w->rule->bounds && w->role == WEIGHT ? "linear.weight" : w->suffix);
    const char *pattern = w->rule->gguf;
    if (m->exchanged && npk_ends_with(pattern, "ffn_up.*"))
        pattern = "v.blk.#.ffn_down.*";
    else if (m->exchanged && npk_ends_with(pattern, "ffn_down.*"))
        pattern = "v.blk.#.ffn_up.*";
    return spell(&tower->arena, "", pattern, w->layer, w->suffix);
}

static uint32_t *size_named(npk_tower_dims *dims, char letter)
{
    static const char letters[] = "HFOPND";
    uint32_t *const sizes[] = {&dims->hidden, &dims->ffn,       &dims->output,
                               &dims->patch,  &dims->positions, &dims->head_dim};
    const char *at = strchr(letters, letter);
    return at ? sizes[at - letters] : NULL;
}

/* A size that is not known yet becomes that of `found`, if it stands alone on its axis. */
static shape shape_of(npk_tower_dims *dims, const char *text, const npk_tower_found *found)
{
    shape result = {0};
    for (; *text; text += *text == ' ', result.rank++) {
        bool alone = strcspn(text, " ") == 1;
        uint64_t product = 1, theirs = found ? found->shape[result.rank] : 0;
        for (; *text && *text != ' '; text++) {
            uint32_t *size = size_named(dims, *text);
            if (size && !*size && alone && theirs <= NPK_TOWER_MAX_SIZE)
                *size = (uint32_t)theirs;
            product *= size ? *size : (uint32_t)(*text - '0');
        }
        result.sizes[result.rank] = product;
    }
    return result;
}

/* A size of 0 is one that no tensor could supply. */
static void print_expected(npk_text *text, uint32_t rank, const uint64_t *sizes)
{
    npk_text_printf(text, "[");
    for (uint32_t axis = 0; axis < rank; axis++) {
        npk_text_printf(text, "%s", axis ? "," : "");
        if (sizes[axis])
            npk_text_printf(text, "%" PRIu64, sizes[axis]);
        else
            npk_text_printf(text, "1..%d", NPK_TOWER_MAX_SIZE);
    }
    npk_text_printf(text, "]");
}

static bool has_shape(const npk_tower_found *found, const shape *expected)
{
    if (!found->rank) /* a scalar */
        return expected->rank == 1 && expected->sizes[0] == 1;
    bool same = found->rank == expected->rank;
    for (uint32_t axis = 0; same && axis < found->rank; axis++)
        same = found->shape[axis] && found->shape[axis] == expected->sizes[axis];
    return same;
}

static npk_status add_misshapen(matcher *m, const npk_tower_found *found, const shape *expected)
{
    npk_text text = {0};
    npk_text_printf(&text, "has the shape [");
    for (uint32_t axis = 0; axis < found->rank; axis++)
        npk_text_printf(&text, "%s%" PRIu64, axis ? "," : "", found->shape[axis]);
    npk_text_printf(&text, "]; expected ");
    print_expected(&text, expected->rank, expected->sizes);
    const char *reason =
        text.failed ? NULL : npk_arena_copy(&m->tower->arena, text.data, text.length);
    npk_text_free(&text);
    return add_fault(m, MISSHAPEN, found->name, reason);
}

/* The store of a GGUF's kernel has rows as long as the runs that keep their order in the file. */
static npk_status open_gguf_store(const matcher *m, const npk_gguf_tensor *tensor, unsigned flags,
                                  const npk_store **store, npk_error *err)
{
    npk_gguf_tensor *reshaped = npk_arena_alloc(&m->tower->arena, 1, sizeof *reshaped);
    if (!reshaped)
        return npk_no_memory(err);
    *reshaped = *tensor;
    if (tensor->rank == 4)
        reshaped->dims[0] *= tensor->dims[1] * (flags & NPK_TOWER_SPLIT_IN_TIME ? 1 : 3);
    return npk_gguf_store(&m->tower->arena, reshaped, false, store, err);
}

static npk_status open_hf_store(const matcher *m, const npk_safetensors_entry *entry,
                                unsigned flags, const npk_store **store, npk_error *err)
{
    npk_safetensors_entry *part = npk_arena_alloc(&m->tower->arena, 1, sizeof *part);
    if (!part)
        return npk_no_memory(err);
    *part = *entry;
    if (flags & NPK_TOWER_THIRD) {
        uint64_t stride = entry->rank == 1 ? entry->col_stride : entry->row_stride;
        part->shape[0] /= 3;
        part->offset +=
            m->third * (stride ? part->shape[0] * stride * npk_safetensors_item_size(entry->dtype)
                               : entry->size / 3);
    }
    return npk_hf_store(&m->tower->arena, part, store, err);
}

/* Leaves the view without a store if the tensor is at fault. */
static npk_status take(matcher *m, const wanted *w, const char *name, npk_tensor *view)
{
    npk_tower *tower = m->tower;
    unsigned flags = w->rule->flags;
    if (!name)
        return npk_no_memory(m->err);
    npk_tower_found *found = npk_index_get(&m->inventory->by_name, name);
    bool is_fused = !tower->gguf && flags & NPK_TOWER_THIRD;
    bool is_repeat = is_fused && m->third; /* its faults have been counted */
    if (!found)
        return is_repeat ? NPK_OK : add_fault(m, MISSING, name, "is missing");
    found->used = true;

    bool is_kernel = tower->gguf && flags & (NPK_TOWER_SPLIT_IN_TIME | NPK_TOWER_COLOUR_FIRST);
    shape expected = shape_of(&tower->dims,
                              w->role == BOUND ? "1"
                              : is_kernel      ? "H 3 P P"
                              : is_fused       ? "3H H"
                                               : w->rule->shape,
                              found);
    if (w->role == BIAS)
        expected.rank = 1;
    if (!has_shape(found, &expected))
        return is_repeat ? NPK_OK : add_misshapen(m, found, &expected);

    const npk_store *store = NULL;
    npk_error reason;
    npk_status status = found->gguf ? open_gguf_store(m, found->gguf, flags, &store, &reason)
                                    : open_hf_store(m, found->entry, flags, &store, &reason);
    if (status == NPK_ERR_INPUT)
        return is_repeat ? NPK_OK
                         : add_fault(m, UNREADABLE, found->name,
                                     npk_arena_printf(&tower->arena, "%s", reason.message));
    if (status != NPK_OK)
        return npk_fail(m->err, status, "%s", reason.message);
    *view = npk_tensor_of(found->name, store);
    view->addend = !tower->gguf && flags & NPK_TOWER_LESS_ONE ? 1 : 0;
    if (tower->gguf && flags & NPK_TOWER_COLOUR_FIRST)
        view->col_order = (npk_order){.unit = 1, .outer = store->cols / 3, .inner = 3};
    return NPK_OK;
}

static void set_shape(npk_tower_tensor *tensor, const shape *plain)
{
    uint32_t axis = 0;
    tensor->entry.rank = plain->rank;
    memcpy(tensor->entry.shape, plain->sizes, sizeof plain->sizes);
    tensor->stack = plain->rank == 3 ? (uint32_t)plain->sizes[axis++] : 1;
    tensor->rows = plain->rank > 1 ? (uint32_t)plain->sizes[axis++] : 1;
    for (tensor->cols = 1; axis < plain->rank; axis++)
        tensor->cols *= (uint32_t)plain->sizes[axis];
}

static npk_status add_tensor(matcher *m, wanted w)
{
    npk_tower *tower = m->tower;
    const npk_tower_rule *rule = w.rule;
    npk_tower_tensor *tensor = npk_arena_alloc(&tower->arena, 1, sizeof *tensor);
    NPK_TRY(npk_list_push(&tower->tensors, &tower->arena, tensor, m->err));
    const char *name = source_name(m, &w);
    NPK_TRY(take(m, &w, name, &tensor->frames[0]));
    if (tower->gguf && w.role == WEIGHT && rule->flags & NPK_TOWER_SPLIT_IN_TIME)
        NPK_TRY(take(m, &w, npk_arena_printf(&tower->arena, "%s.1", name), &tensor->frames[1]));

    shape plain = shape_of(&tower->dims, w.role == BOUND ? "1" : rule->shape, NULL);
    if (w.role == BIAS)
        plain.rank = 1;
    set_shape(tensor, &plain);
    tensor->tiled = w.role == WEIGHT && rule->flags & NPK_TOWER_TILED;
    tensor->transposed = w.role == WEIGHT && rule->flags & NPK_TOWER_TRANSPOSED;
    tensor->is_bound = w.role == BOUND;
    const char *pattern = w.role == BOUND ? rule->bounds : rule->file ? rule->file : rule->hf;
    tensor->entry.name =
        spell(&tower->arena, tower->family->file_prefix, pattern, number_of(m, &w), w.suffix);
    return tensor->entry.name ? NPK_OK : npk_no_memory(m->err);
}

/* llama.cpp once wrote each under the other's name, which their shapes give away. */
static bool is_exchanged(const matcher *m, uint32_t layer)
{
    char name[48];
    snprintf(name, sizeof name, "v.blk.%" PRIu32 ".ffn_down.weight", layer);
    const npk_tower_found *down = npk_index_get(&m->inventory->by_name, name);
    uint32_t hidden = m->tower->dims.hidden;
    return down && down->shape[1] == hidden && down->shape[0] != hidden;
}

static npk_status add_rule(matcher *m, const npk_tower_rule *rule, uint32_t layer)
{
    static const char *const bounds[] = {"input_min", "input_max", "output_min", "output_max"};
    m->exchanged = is_exchanged(m, layer);
    NPK_TRY(add_tensor(m, (wanted){rule, layer, "weight", WEIGHT}));
    if (rule->flags & NPK_TOWER_BIAS)
        NPK_TRY(add_tensor(m, (wanted){rule, layer, "bias", BIAS}));
    for (size_t i = 0; rule->bounds && i < NPK_COUNT(bounds); i++)
        NPK_TRY(add_tensor(m, (wanted){rule, layer, bounds[i], BOUND}));
    return NPK_OK;
}

/* For a config that leaves the depth to transformers' default. */
static npk_status count_layers(matcher *m)
{
    npk_tower_dims *dims = &m->tower->dims;
    for (dims->layers = 1; dims->layers < NPK_TOWER_MAX_LAYERS; dims->layers++) {
        const char *name =
            source_name(m, &(wanted){m->tower->family->rules, dims->layers, "weight", WEIGHT});
        if (!name)
            return npk_no_memory(m->err);
        if (!npk_index_get(&m->inventory->by_name, name))
            break;
    }
    return NPK_OK;
}

static bool applies(const npk_tower_rule *rule, const npk_tower_dims *dims, uint32_t layer)
{
    if (strchr(rule->hf, '@'))
        return dims->deepstack >> layer & 1;
    return layer < (strchr(rule->hf, '#') ? dims->layers : 1);
}

npk_status npk_tower_match(npk_tower *tower, const npk_tower_inventory *inventory, npk_error *err)
{
    matcher m = {tower, inventory, .err = err};
    if (!tower->dims.patch)
        tower->dims.patch = tower->family->patch;
    if (!tower->dims.layers)
        NPK_TRY(count_layers(&m));
    for (const npk_tower_rule *rule = tower->family->rules; rule->gguf; rule++) {
        for (uint32_t layer = 0; layer < NPK_TOWER_MAX_LAYERS; layer++)
            if (applies(rule, &tower->dims, layer))
                NPK_TRY(add_rule(&m, rule, layer));
        m.third = rule->flags & NPK_TOWER_THIRD ? m.third + 1 : 0;
    }
    for (size_t i = 0; i < inventory->all.count; i++) {
        const npk_tower_found *found = inventory->all.items[i];
        if (!found->used)
            NPK_TRY(add_fault(&m, EXTRA, found->name, "has no place in FastFlowLM's tower"));
    }
    return refuse_faults(&m);
}
