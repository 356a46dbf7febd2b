/* What a path holds, judged by its bytes. */
#include "source/open.h"

#include <string.h>

#include "base/checked.h"
#include "base/files.h"
#include "format/foreign.h"
#include "hub/hub.h"
#include "q4nx/container.h"
#include "source/adapter.h"

/* The first that takes a file or a folder has it. */
static const npk_source *const sources[] = {&npk_q4nx_source, &npk_ryzen_source, &npk_hf_source,
                                            &npk_gguf_source};

const char *npk_first_with_extension(const npk_folder_probe *folder, const char *extension)
{
    for (size_t i = 0; i < folder->names.count; i++) {
        const char *name = folder->names.items[i];
        if (*name != '.' && npk_has_extension(name, extension) &&
            !npk_starts_with(name, "adapter_model."))
            return name;
    }
    return NULL;
}

bool npk_has_safetensors(const npk_folder_probe *folder)
{
    return npk_first_with_extension(folder, ".safetensors") ||
           npk_dir_has(folder->dir, "model.safetensors.index.json");
}

static npk_status read_framed(npk_arena *arena, const char *given, const char *dir,
                              npk_file_probe *probe, npk_error *err)
{
    npk_safetensors *set;
    NPK_TRY(npk_safetensors_open(arena, probe->path, &set, err));
    for (size_t i = 0; i < set->entries.count; i++)
        if (strstr(((const npk_safetensors_entry *)set->entries.items[i])->name, ".lora_A."))
            return npk_refuse_adapter_alone(given, dir, err);
    probe->framed = set;
    return NPK_OK;
}

static const npk_source *source_of(const npk_file_probe *probe)
{
    for (size_t i = 0; i < NPK_COUNT(sources); i++)
        if (sources[i]->takes_file(probe))
            return sources[i];
    return NULL;
}

static npk_status sniff_file(npk_arena *arena, const char *given, const char *path,
                             npk_input *input, npk_error *err)
{
    npk_file *file;
    NPK_TRY(npk_file_open_in(arena, path, &file, err));
    npk_file_probe probe = {.path = path, .size = npk_file_size(file)};
    NPK_TRY(npk_file_read(file, 0, probe.head, NPK_MIN(probe.size, sizeof probe.head), err));
    NPK_TRY(npk_path_printf(&input->file, err, "%s", path));
    if (npk_equal(npk_path_file_name(path), "adapter_model.bin"))
        return npk_refuse_adapter_alone(given, input->dir.text, err);
    /* A GGUF's first bytes could pass for the length of a header. */
    if (!npk_gguf_source.takes_file(&probe) && npk_safetensors_starts(probe.head))
        NPK_TRY(read_framed(arena, given, input->dir.text, &probe, err));
    input->source = source_of(&probe);
    return input->source
               ? NPK_OK
               : npk_refuse_foreign(file, "a GGUF, safetensors file or Q4NX container", err);
}

static npk_status refuse_several(const char *dir, npk_list *models, npk_error *err)
{
    npk_text list = {0};
    npk_list_ggufs(&list, models);
    npk_status status = npk_refuse(err, "%s holds %zu GGUF models; give one of them:%s", dir,
                                   models->count, npk_text_get(&list));
    npk_text_free(&list);
    return status;
}

static npk_status refuse_folder(const char *given, const npk_folder_probe *folder, npk_error *err)
{
    const char *dir = folder->dir;
    static const char *const checkpoints[] = {".bin", ".pth", ".pt", ".ckpt", ".h5", ".msgpack"};
    static const char *const partial[] = {".incomplete", ".part", ".crdownload", ".aria2"};
    if (npk_dir_has(dir, "adapter_config.json") || npk_dir_has(dir, "adapter_model.safetensors"))
        return npk_refuse_adapter_alone(given, dir, err);
    for (size_t i = 0; i < NPK_COUNT(partial); i++) {
        const char *name = npk_first_with_extension(folder, partial[i]);
        if (name)
            return npk_refuse(err, "%s holds only the unfinished download %s; finish it first", dir,
                              npk_quoted(name).text);
    }
    for (size_t i = 0; i < NPK_COUNT(checkpoints); i++) {
        const char *name = npk_first_with_extension(folder, checkpoints[i]);
        if (name)
            return npk_refuse(err,
                              "%s holds the checkpoint %s, but no safetensors files. Download "
                              "those or a GGUF, or save the model again with transformers",
                              dir, npk_quoted(name).text);
    }
    if (npk_dir_has(dir, "config.json"))
        return npk_refuse(err,
                          "%s has a config.json but no weights: expected " NPK_CONTAINER_FILE
                          ", model.safetensors or a GGUF. Download them",
                          dir);
    return npk_refuse(err,
                      "%s %s: expected " NPK_CONTAINER_FILE
                      ", safetensors files, a GGUF or a Ryzen AI "
                      "pack",
                      dir, folder->names.count ? "holds no model" : "is an empty directory");
}

static npk_status sniff_folder(npk_arena *arena, const char *given, const char *dir,
                               npk_input *input, npk_error *err)
{
    npk_folder_probe folder = {.dir = dir, .arena = arena};
    npk_list models = {0};
    NPK_TRY(npk_os_list(dir, arena, &folder.names, err));
    for (size_t i = 0; i < NPK_COUNT(sources) && !models.count; i++) {
        input->source = sources[i];
        NPK_TRY(sources[i]->find_models(&folder, &models, err));
    }
    if (models.count != 1)
        return models.count ? refuse_several(dir, &models, err)
                            : refuse_folder(given, &folder, err);
    const char *name = models.items[0];
    return *name ? npk_path_join(&input->file, dir, name, err) : NPK_OK;
}

npk_status npk_sniff(npk_job *job, const char *name, npk_input *input, npk_error *err)
{
    npk_path located;
    NPK_TRY(npk_locate(job, name, false, &located, err));
    const char *path = located.text;
    bool folder = npk_os_kind(path) == NPK_DIRECTORY;
    *input = (npk_input){.is_folder = folder};
    NPK_TRY(folder ? npk_path_printf(&input->dir, err, "%s", path)
                   : npk_path_parent(&input->dir, path, err));
    npk_arena arena = {0};
    npk_status status = folder ? sniff_folder(&arena, name, path, input, err)
                               : sniff_file(&arena, name, path, input, err);
    npk_arena_free(&arena);
    return status;
}
