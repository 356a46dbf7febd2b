/* Ollama's store: manifests/HOST/OWNER/NAME/TAG lists layers, and blobs/sha256-DIGEST holds each.
 */
#include "base/checked.h"
#include "base/files.h"
#include "hub/repository.h"

/* Ollama leaves out its own host, and then its own models' owner. */
static npk_status find_manifest(const char *name, npk_path *store, npk_path *manifest,
                                npk_error *err)
{
    const char *tag = strchr(npk_path_file_name(name), ':'), *slash = strchr(name, '/');
    const char *prefix = !slash                    ? "registry.ollama.ai/library/"
                         : !strchr(slash + 1, '/') ? "registry.ollama.ai/"
                                                   : "";
    const char *named = npk_os_env("OLLAMA_MODELS"),
               *homes[] = {npk_os_env(npk_os.home_variable), "/usr/share/ollama"};
    for (size_t i = 0; i < (named ? 1 : NPK_COUNT(homes)); i++) {
        NPK_TRY(named ? npk_path_printf(store, err, "%s", named)
                      : npk_path_printf(store, err, "%s/.ollama/models", homes[i] ? homes[i] : ""));
        NPK_TRY(npk_path_printf(manifest, err, "%s/manifests/%s%.*s/%s", store->text, prefix,
                                (int)(tag ? (size_t)(tag - name) : strlen(name)), name,
                                tag ? tag + 1 : "latest"));
        if (!npk_path_goes_up(name) && npk_os_kind(manifest->text) == NPK_REGULAR)
            return NPK_OK;
    }
    return npk_fail(err, NPK_ERR_SYSTEM,
                    "Ollama has no model %s here; 'ollama list' shows the names, and OLLAMA_MODELS "
                    "says where its store is",
                    name);
}

/* Leaves *path "" if there is no such layer. */
static npk_status find_layer(const npk_json *manifest, const char *store, const char *kind,
                             npk_path *path, npk_error *err)
{
    const npk_json *layers = npk_json_get(manifest, "layers");
    *path->text = '\0';
    for (size_t i = 0; i < npk_json_length(layers); i++) {
        const char *digest = npk_json_get_string(npk_json_at(layers, i), "digest", "");
        if (npk_ends_with(npk_json_get_string(npk_json_at(layers, i), "mediaType", ""), kind) &&
            npk_starts_with(digest, "sha256:") &&
            npk_is_hex(digest + strlen("sha256:"), NPK_SHA256_DIGITS))
            return npk_path_printf(path, err, "%s/blobs/sha256-%s", store,
                                   digest + strlen("sha256:"));
    }
    return NPK_OK;
}

npk_status npk_ollama_locate(npk_job *job, const char *name, npk_path *path, npk_error *err)
{
    npk_path store, listing, adapter;
    npk_json *manifest;
    NPK_TRY(find_manifest(name + strlen("ollama://"), &store, &listing, err));
    NPK_TRY(npk_json_load(listing.text, &job->arena, &manifest, err));
    NPK_TRY(find_layer(manifest, store.text, ".image.model", path, err));
    NPK_TRY(find_layer(manifest, store.text, ".image.adapter", &adapter, err));
    if (!*path->text)
        return npk_refuse(err, "%s lists no GGUF for %s", listing.text, name);
    if (*adapter.text && !job->options.adapter_count)
        return npk_refuse(err, "%s has a LoRA adapter too. To merge it, add --lora %s", name,
                          npk_shell_word(adapter.text).text);
    return NPK_OK;
}
