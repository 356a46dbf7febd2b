/* A pack's files, and its geometry from up to three configs. A later source only fills gaps. */
#include <string.h>

#include "base/checked.h"
#include "base/files.h"
#include "format/foreign.h"
#include "model/config.h"
#include "source/ryzen/pack.h"

#define TOKEN_PREFIX "dd_metastate_Llm_Token_"

npk_status npk_ryzen_open_file(npk_arena *arena, const char *path, npk_file **file, npk_error *err)
{
    if (npk_os_kind(path) == NPK_MISSING)
        return npk_refuse(err, "%s is missing; download the whole pack", path);
    NPK_TRY(npk_file_open_in(arena, path, file, err));

    /* Raw weights can start with any bytes, so only the leavings of a failed download are
     * recognised. */
    char head[16] = "";
    size_t size = (size_t)NPK_MIN(npk_file_size(*file), sizeof head - 1);
    NPK_TRY(npk_file_read(*file, 0, head, size, err));
    if (!size || npk_starts_with(head, "version https:/") || npk_starts_with(head, "<!DOCTYPE ") ||
        npk_starts_with(head, "<!doctype ") || npk_starts_with(head, "<html"))
        return npk_refuse_foreign(*file, "part of a Ryzen AI pack", err);
    return NPK_OK;
}

static void fill(npk_json *config, const char *key, const npk_json *value)
{
    if (value && !npk_json_get(config, key))
        npk_json_put_shared(config, key, value);
}

static void fill_all(npk_json *config, const npk_json *from)
{
    for (npk_json_member m = {0}; npk_json_next(from, &m);)
        if (!npk_equal(m.key, "text_config"))
            fill(config, m.key, m.value);
}

static void fill_from_genai(npk_json *config, const npk_json *model)
{
    static const struct {
        bool in_decoder;
        const char *from, *to;
    } keys[] = {
        {true, "hidden_size", "hidden_size"},
        {true, "num_hidden_layers", "num_hidden_layers"},
        {true, "num_attention_heads", "num_attention_heads"},
        {true, "num_key_value_heads", "num_key_value_heads"},
        {true, "head_size", "head_dim"},
        {false, "vocab_size", "vocab_size"},
        {false, "context_length", "max_position_embeddings"},
        {false, "type", "model_type"},
        {false, "bos_token_id", "bos_token_id"},
        {false, "eos_token_id", "eos_token_id"},
        {false, "pad_token_id", "pad_token_id"},
    };
    const npk_json *decoder = npk_json_get(model, "decoder");
    for (size_t i = 0; i < NPK_COUNT(keys); i++)
        fill(config, keys[i].to, npk_json_get(keys[i].in_decoder ? decoder : model, keys[i].from));

    const char *type = npk_json_get_string(model, "type", "");
    if (*type && !npk_json_get(config, "architectures")) {
        npk_json *names = npk_json_array();
        int initial = *type >= 'a' && *type <= 'z' ? *type - 'a' + 'A' : *type;
        npk_json_push(names, npk_json_stringf("%c%sForCausalLM", initial, type + 1));
        npk_json_put(config, "architectures", names);
    }
}

static npk_status merge_configs(npk_ryzen_pack *pack)
{
    npk_json *hf = NULL, *components = NULL, *config = pack->config = npk_json_object();
    NPK_TRY(npk_json_own(pack->arena, config, pack->err));
    NPK_TRY(npk_json_load_in(pack->dir, "genai_config.json", pack->arena, &pack->genai, pack->err));
    NPK_TRY(npk_json_load_in(pack->dir, "config.json", pack->arena, &hf, pack->err));
    NPK_TRY(npk_json_load_in(pack->dir, "model_config.json", pack->arena, &components, pack->err));

    bool has_hf = npk_json_next(hf, &(npk_json_member){0});
    fill_all(config, hf);
    static const char *const extras[] = {"rope_theta", "rms_norm_eps", "intermediate_size"};
    for (size_t i = 0; i < NPK_COUNT(extras); i++)
        fill(config, extras[i], npk_json_get(pack->genai, extras[i]));
    fill_all(config, npk_json_get(hf, "text_config"));
    if (!has_hf)
        fill_from_genai(config, npk_json_get(pack->genai, "model"));

    const npk_json *outer = npk_json_get(components, "config");
    const npk_json *attributes = npk_json_get(outer, "model_attributes");
    if (!attributes)
        attributes = npk_json_get(components, "model_attributes");
    const npk_json *text = npk_json_get(attributes, "text_config");
    fill_all(config, text ? text : attributes);
    npk_config_flatten(config);
    npk_rope_flatten(config);

    const char *first = has_hf                       ? "config.json"
                        : components && !pack->genai ? "model_config.json"
                                                     : "genai_config.json";
    pack->config_path = npk_arena_printf(pack->arena, "%s/%s", pack->dir, first);
    return pack->config_path && npk_json_is_whole(config) ? NPK_OK : npk_no_memory(pack->err);
}

npk_status npk_ryzen_require_geometry(npk_ryzen_pack *pack)
{
    static const char *const keys[] = {"hidden_size", "num_hidden_layers", "num_attention_heads"};
    if (npk_os_kind(pack->config_path) == NPK_MISSING)
        return npk_refuse(pack->err,
                          "%s has no genai_config.json or config.json to give the model's "
                          "hidden_size; expected the folder of a whole pack",
                          pack->dir);
    for (size_t i = 0; i < NPK_COUNT(keys); i++) {
        int64_t value = npk_json_get_int(pack->config, keys[i], 0);
        if (value < 1 || value > NPK_MAX_WIDTH)
            return npk_refuse(pack->err, "%s: %s is %s; expected a whole number from 1 to %d",
                              pack->config_path, keys[i],
                              npk_json_get(pack->config, keys[i]) ? "impossible" : "missing",
                              NPK_MAX_WIDTH);
    }
    return NPK_OK;
}

npk_status npk_ryzen_file_name(const npk_ryzen_pack *pack, const char *part, const char *fallback,
                               const char **name)
{
    const npk_json *settings = npk_json_get(npk_json_get(pack->genai, "model"), part);
    *name = npk_json_get_string(settings, "filename", fallback);
    if (npk_path_stays_inside(*name))
        return NPK_OK;
    return npk_refuse(pack->err,
                      "%s/genai_config.json: model.%s.filename is %s, which is outside the pack; "
                      "expected a relative path without '..'",
                      pack->dir, part, npk_quoted(*name).text);
}

/* Adds the Token files of `dir` to candidates[1] if they have the 1.8 name, else to [0]. */
static npk_status list_tokens(npk_ryzen_pack *pack, const char *dir, npk_list candidates[2])
{
    npk_list names = {0};
    if (npk_os_kind(dir) == NPK_DIRECTORY)
        NPK_TRY(npk_os_list(dir, pack->arena, &names, pack->err));
    for (size_t i = 0; i < names.count; i++) {
        const char *name = names.items[i];
        if (npk_starts_with(name, TOKEN_PREFIX) && npk_ends_with(name, ".fconst"))
            NPK_TRY(npk_list_push(&candidates[npk_starts_with(name, TOKEN_PREFIX "Token_")],
                                  pack->arena, npk_arena_printf(pack->arena, "%s/%s", dir, name),
                                  pack->err));
    }
    return NPK_OK;
}

static npk_status find_token(npk_ryzen_pack *pack)
{
    npk_list candidates[2] = {{0}};
    npk_path below;
    NPK_TRY(list_tokens(pack, pack->dir, candidates));
    NPK_TRY(npk_path_parent(&below, pack->graph_name, pack->err));
    if (!npk_equal(below.text, ".")) {
        NPK_TRY(npk_path_join(&below, pack->dir, below.text, pack->err));
        NPK_TRY(list_tokens(pack, below.text, candidates));
    }
    const npk_list *found = &candidates[candidates[1].count > 0];
    if (found->count <= 1) {
        pack->token_path = found->count ? found->items[0] : NULL;
        return NPK_OK;
    }
    npk_text list = {0};
    for (size_t i = 0; i < found->count; i++)
        npk_text_printf(&list, "\n  %s", (const char *)found->items[i] + strlen(pack->dir) + 1);
    npk_status status = npk_refuse(pack->err, "%s has %zu Token files; keep only one of:%s",
                                   pack->dir, found->count, npk_text_get(&list));
    npk_text_free(&list);
    return status;
}

npk_status npk_ryzen_read_config(npk_ryzen_pack *pack)
{
    NPK_TRY(merge_configs(pack));
    if (!pack->graph_name)
        NPK_TRY(npk_ryzen_file_name(pack, "decoder", "model.onnx", &pack->graph_name));
    return find_token(pack);
}

npk_status npk_ryzen_open_token(const char *dir, npk_arena *arena, npk_file **token,
                                npk_fconst_order *key, npk_error *err)
{
    npk_ryzen_pack pack = {.arena = arena, .err = err, .dir = dir};
    npk_entry_kind kind = npk_os_kind(dir);
    if (kind == NPK_MISSING)
        return npk_fail(err, NPK_ERR_SYSTEM, "%s does not exist", dir);
    if (kind != NPK_DIRECTORY)
        return npk_refuse(err, "%s is not a folder; expected that of a Ryzen AI pack", dir);
    NPK_TRY(npk_ryzen_read_config(&pack));
    if (!pack.token_path)
        return npk_refuse(err, "%s has no " TOKEN_PREFIX "*.fconst; expected an NPU pack", dir);
    if (key) {
        NPK_TRY(npk_ryzen_require_geometry(&pack));
        key->hidden = (uint64_t)npk_json_get_int(pack.config, "hidden_size", 0);
        key->heads = (uint64_t)npk_json_get_int(pack.config, "num_attention_heads", 0);
        key->layers = (uint64_t)npk_json_get_int(pack.config, "num_hidden_layers", 0);
    }
    return npk_ryzen_open_file(arena, pack.token_path, token, err);
}
