#include "command/install/entry.h"

#include "target/flm_prompt.h"
#include "tower/tower.h"

/* What `oflm add` gives an entry that has no stock one to follow. */
#define OPEN_VERSION "0.9.45"
enum { OPEN_PREFILL = 4096, OPEN_CONTEXT = 8192 };

const char *npk_install_version(const npk_install_base *base)
{
    const char *version = npk_flm_entry_version(base->entry);
    return version ? version : OPEN_VERSION;
}

static npk_json *details_for(const npk_json *base_details, const char *family)
{
    npk_json *details = npk_json_object();
    bool changed = !npk_equal(family, npk_json_get_string(base_details, "family", NULL));
    for (npk_json_member m = {0}; npk_json_next(base_details, &m);)
        npk_json_put_shared(details, m.key, m.value);
    if (changed && *family) {
        npk_json_put_string(details, "family", family);
        npk_json_put_bool(details, "think", npk_matches_any(family, "qwen3 *-tk"));
        npk_json_put_bool(details, "think_toggleable", npk_equal(family, "qwen3"));
    }
    return details;
}

static void complete_for_oflm(npk_json *entry, const npk_model *model, const npk_install_base *base)
{
    uint64_t weights = 0;
    for (size_t i = 0; i < model->tensors.count; i++) {
        const npk_tensor *tensor = model->tensors.items[i];
        if (!model->tied || !npk_equal(tensor->name, NPK_HEAD))
            weights += (uint64_t)tensor->rows * tensor->cols;
    }
    npk_json_put_int(entry, "size", weights);
    npk_json_put_string(entry, "url", "");
    npk_json_put_string(entry, "file_url", "");
    npk_json_put_string(entry, "ms_url", "");
    npk_json_put_string(entry, "flm_min_version", npk_install_version(base));
    npk_json_put_string(entry, "oflm_min_version", npk_install_version(base));
    npk_json_put_int(entry, "max_prefill_len",
                     npk_json_get_int(entry, "max_prefill_len", OPEN_PREFILL));
    npk_json_put_int(entry, "default_context_length",
                     npk_json_get_int(entry, "default_context_length", OPEN_CONTEXT));
    npk_json_put_bool(entry, "vlm", npk_json_get(base->model.config, NPK_TOWER_KEY) != NULL);
    npk_json_put_string(npk_json_get(entry, "details"), "format", "NPU2");
    npk_json_put_string(npk_json_get(entry, "details"), "quantization_level", "Q4_1");
}

/* A copy of the base's entry without what leads to the hub's files. With that, the runtime would
 * find that ours differ from them, and delete ours. */
npk_json *npk_install_entry(npk_job *job, const npk_flm_model *model, const npk_install_base *base,
                            const char *name)
{
    const npk_json *stock = base->entry ? base->entry->json : NULL;
    const npk_json *details = npk_json_get(stock, "details");
    const char *chat = base->open ? npk_oflm_recipe_for(model->opened->family)->chat : "";
    const char *family = npk_prompt_family(job, npk_json_get_string(details, "family", chat),
                                           model->language->chat_template);
    npk_json *entry = npk_json_object(), *mark = npk_json_object();
    for (npk_json_member m = {0}; npk_json_next(stock, &m);) {
        if (npk_matches_any(m.key, "url *_url"))
            npk_json_put_string(entry, m.key, "");
        else if (!npk_matches_any(m.key, "model_info_key file_sources preferred_source") &&
                 (base->kernels.text[0] || !npk_equal(m.key, "xclbin_folder")))
            npk_json_put_shared(entry, m.key, m.value);
    }
    if (details || base->open)
        npk_json_put(entry, "details", details_for(details, family));
    if (base->open)
        complete_for_oflm(entry, model->opened, base);
    npk_json_put_optional(mark, "base",
                          base->entry && base->kernels.text[0] ? base->entry->tag : NULL);
    npk_json_put_string(entry, "name", name);
    npk_json_put(entry, "files", npk_json_array());
    npk_json_put(entry, NPK_FLM_OURS, mark);
    return entry;
}
