/* Which of a repository's files a name stands for. */
#include "base/checked.h"
#include "format/foreign.h"
#include "format/gguf.h"
#include "hub/repository.h"

#define SMALL_FILES                                                                                \
    "config.json generation_config.json tokenizer.json tokenizer_config.json tokenizer.model "     \
    "special_tokens_map.json added_tokens.json vocab.json merges.txt chat_template.jinja "         \
    "chat_template.json additional_chat_templates/* quantize_config.json adapter_config.json "     \
    "npu-pack.json hadamard* README.md"

typedef struct {
    npk_repository *r;
    const char *folder; /* "" or "NAME/" */
    npk_list *chosen;
} chooser;

bool npk_hub_is_weights(const npk_hub_file *file)
{
    return npk_matches_any(file->name, "*.gguf *.safetensors *.q4nx *.bin") &&
           !npk_starts_with(npk_path_file_name(file->name), "hadamard");
}

/* Its name in the chooser's folder, or "" if it is elsewhere. */
static const char *name_at(const chooser *c, size_t i)
{
    const char *name = ((const npk_hub_file *)c->r->files.items[i])->name;
    return npk_starts_with(name, c->folder) ? name + strlen(c->folder) : "";
}

static bool has(const chooser *c, const char *patterns)
{
    for (size_t i = 0; i < c->r->files.count; i++)
        if (npk_matches_any(name_at(c, i), patterns) && !strchr(name_at(c, i), '/'))
            return true;
    return false;
}

/* Those that match `patterns`, and end in `ending`. */
static npk_status take(const chooser *c, const char *patterns, const char *ending, npk_error *err)
{
    for (size_t i = 0; i < c->r->files.count; i++)
        if (npk_matches_any(name_at(c, i), patterns) && npk_ends_with(name_at(c, i), ending))
            NPK_TRY(npk_list_push(c->chosen, &c->r->arena, c->r->files.items[i], err));
    return NPK_OK;
}

/* One copy of the weights, in the first form that there is. Many repositories have several. */
static npk_status take_weights(const chooser *c, npk_error *err)
{
    static const struct {
        const char *sign, *shards, *ending;
    } forms[] = {
        {"model.q4nx", "", ""},
        {"model.safetensors", "", ""},
        {"model.safetensors.index.json", "model*", ".safetensors"},
        {"pytorch_model.bin", "", ""},
        {"pytorch_model.bin.index.json", "pytorch_model-*", ".bin"},
    };
    for (size_t i = 0; i < NPK_COUNT(forms); i++) {
        if (has(c, forms[i].sign)) {
            NPK_TRY(take(c, forms[i].sign, "", err));
            return take(c, forms[i].shards, forms[i].ending, err);
        }
    }
    return NPK_OK;
}

static bool are_parts_of_one(const char *a, const char *b)
{
    const char *a_number = npk_gguf_part_number(a), *b_number = npk_gguf_part_number(b);
    return a_number && b_number
               ? a_number - a == b_number - b && !strncmp(a, b, (size_t)(a_number - a))
               : npk_equal(a, b);
}

static bool is_model_gguf(const char *name)
{
    const char *number = npk_gguf_part_number(name);
    return npk_has_extension(npk_path_file_name(name), ".gguf") &&
           (!number || npk_starts_with(number, "00001")) && !npk_name_has_word(name, "mmproj") &&
           !npk_name_has_word(name, "imatrix");
}

static npk_status refuse_choice(const npk_repository *r, npk_list *names, bool too_many,
                                npk_error *err)
{
    npk_text list = {0};
    if (!names->count)
        return npk_refuse(err, "%s holds no safetensors model, adapter or GGUF%s", r->given,
                          r->http ? "" : " in the cache");
    npk_list_ggufs(&list, names);
    npk_status status =
        npk_refuse(err, "%s %s; add its type, as in hf://%s:Q8_0, or /FILE:%s", r->given,
                   too_many ? "could be any of several GGUFs" : "is none of the repository's GGUFs",
                   r->id, npk_text_get(&list));
    npk_text_free(&list);
    return status;
}

static npk_status take_gguf(const chooser *c, const char *exact, const char **main, npk_error *err)
{
    npk_repository *r = c->r;
    npk_list all = {0}, matching = {0};
    for (size_t i = 0; i < r->files.count; i++) {
        const char *name = ((const npk_hub_file *)r->files.items[i])->name;
        if (is_model_gguf(name))
            NPK_TRY(npk_list_push(&all, &r->arena, (void *)name, err));
        if (exact
                ? npk_equal(name, exact)
                : is_model_gguf(name_at(c, i)) && (!r->quant || npk_name_has_word(name, r->quant)))
            NPK_TRY(npk_list_push(&matching, &r->arena, (void *)name, err));
    }
    if (matching.count != 1)
        return refuse_choice(r, matching.count ? &matching : &all, matching.count, err);
    *main = matching.items[0];
    for (size_t i = 0; i < r->files.count; i++)
        if (are_parts_of_one(((const npk_hub_file *)r->files.items[i])->name, *main))
            NPK_TRY(npk_list_push(c->chosen, &r->arena, r->files.items[i], err));
    return NPK_OK;
}

npk_status npk_repository_choose(npk_repository *r, bool as_adapter, npk_list *chosen,
                                 const char **main, npk_error *err)
{
    chooser c = {r, "", chosen};
    const char *inner = r->inner ? r->inner : "";
    if (npk_has_extension(npk_path_file_name(inner), ".gguf"))
        return take_gguf(&c, inner, main, err);

    /* Any other file stands for its folder. */
    bool is_file = npk_matches_any(inner, "*.safetensors *.bin *.q4nx *.json");
    int length = is_file ? (int)(npk_path_file_name(inner) - inner) : (int)strlen(inner);
    if (!(*main = c.folder =
              npk_arena_printf(&r->arena, "%.*s%s", length, inner, length && !is_file ? "/" : "")))
        return npk_no_memory(err);
    if (!r->quant && !as_adapter)
        NPK_TRY(take_weights(&c, err));
    if (!r->quant)
        NPK_TRY(take(&c,
                     has(&c, "adapter_model.safetensors") ? "adapter_model.safetensors"
                                                          : "adapter_model.bin",
                     "", err));
    return chosen->count ? take(&c, SMALL_FILES, "", err) : take_gguf(&c, NULL, main, err);
}
