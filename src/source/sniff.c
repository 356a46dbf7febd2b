#include "source/sniff.h"

#include <string.h>

#include "base/checked.h"
#include "base/files.h"
#include "format/foreign.h"
#include "format/gguf.h"
#include "format/safetensors.h"

#define CONTAINER_NAME "model.q4nx"
#define ADAPTER_ADVICE                                                                             \
    "%s is a LoRA adapter, which holds only changes to another model. Merge it into that model "   \
    "(PEFT's merge_and_unload) and use the result"

enum { NARROWEST_CHUNK = 1280, MAX_LISTED = 12 };

/* Field 1, a small ir_version, then the tag of one of the fields that writers put next. */
static bool starts_like_onnx(const uint8_t *head)
{
    return head[0] == 0x08 && head[1] > 0 && head[1] < 32 && head[2] &&
           strchr("\x12\x1A\x22\x28\x32\x3A\x42", head[2]);
}

static bool could_be_chunks(const npk_safetensors_entry *entry)
{
    bool bytes = npk_equal(entry->dtype, "I8") || npk_equal(entry->dtype, "U8");
    return npk_equal(entry->dtype, "Q4NX") ||
           (bytes && entry->rank > 1 && entry->shape[entry->rank - 1] >= NARROWEST_CHUNK);
}

/* Chunks carry their own scales; the 8-bit matrices of other quantisers have them alongside. */
static bool is_foreign_scale(const char *name)
{
    return strstr(name, ".weight_scale") || strstr(name, ".SCB") || strstr(name, ".absmax");
}

static npk_status sniff_framed(npk_arena *arena, const char *path, npk_input *input, npk_error *err)
{
    npk_safetensors *set;
    NPK_TRY(npk_safetensors_open(arena, path, &set, err));
    bool chunks = false, foreign = false;
    for (size_t i = 0; i < set->entries.count; i++) {
        const npk_safetensors_entry *entry = set->entries.items[i];
        if (strstr(entry->name, ".lora_A."))
            return npk_refuse(err, ADAPTER_ADVICE, path);
        chunks |= could_be_chunks(entry);
        foreign |= is_foreign_scale(entry->name);
    }
    /* Without chunks the two formats are the same bytes, and only a label can tell them apart. */
    bool labelled = npk_equal(npk_json_get_string(set->metadata, "format", NULL), "q4nx") ||
                    npk_has_extension(path, ".q4nx");
    bool container = (chunks && !foreign) || labelled || !set->entries.count;
    input->kind = container ? NPK_INPUT_Q4NX_FILE : NPK_INPUT_SAFETENSORS_FILE;
    return NPK_OK;
}

static npk_status sniff_file(npk_arena *arena, const char *path, npk_input *input, npk_error *err)
{
    npk_file *file;
    uint8_t head[NPK_SAFETENSORS_HEAD_BYTES] = {0};
    NPK_TRY(npk_file_open_in(arena, path, &file, err));
    NPK_TRY(npk_file_read(file, 0, head, NPK_MIN(npk_file_size(file), sizeof head), err));
    NPK_TRY(npk_path_printf(&input->file, err, "%s", path));
    if (memcmp(head, "GGUF", 4) == 0)
        input->kind = NPK_INPUT_GGUF;
    else if (npk_safetensors_starts(head))
        return sniff_framed(arena, path, input, err);
    else if (starts_like_onnx(head) && npk_file_size(file) > sizeof head)
        input->kind = NPK_INPUT_RYZEN_PACK;
    else
        return npk_refuse_foreign(file, "a GGUF, safetensors file or Q4NX container", err);
    return NPK_OK;
}

static const char *first_with_extension(const npk_list *names, const char *extension)
{
    for (size_t i = 0; i < names->count; i++) {
        const char *name = names->items[i];
        if (*name != '.' && npk_has_extension(name, extension) &&
            !npk_starts_with(name, "adapter_model."))
            return name;
    }
    return NULL;
}

static bool has_gguf_magic(const char *dir, const char *name)
{
    npk_path path;
    npk_file *file = NULL;
    char magic[4];
    bool found = npk_path_join(&path, dir, name, NULL) == NPK_OK &&
                 npk_os_kind(path.text) == NPK_REGULAR &&
                 npk_file_open(path.text, &file, NULL) == NPK_OK &&
                 npk_file_read(file, 0, magic, sizeof magic, NULL) == NPK_OK &&
                 memcmp(magic, "GGUF", sizeof magic) == 0;
    npk_file_close(file);
    return found;
}

static bool are_parts_of_one_model(const char *a, const char *b)
{
    const char *number = npk_gguf_part_number(a), *other = npk_gguf_part_number(b);
    return number && other && number - a == other - b && strncmp(a, b, (size_t)(number - a)) == 0;
}

/* One name for each model. A vision projector counts only if there is nothing else. */
static npk_status list_ggufs(npk_arena *arena, const char *dir, const npk_list *names,
                             npk_list *models, npk_error *err)
{
    char *projector = NULL;
    for (size_t i = 0; i < names->count; i++) {
        char *name = names->items[i];
        if (!npk_has_extension(name, ".gguf") && (*name == '.' || !has_gguf_magic(dir, name)))
            continue;
        if (strstr(name, "mmproj"))
            projector = name;
        else if (!models->count || !are_parts_of_one_model(models->items[models->count - 1], name))
            NPK_TRY(npk_list_push(models, arena, name, err));
    }
    return !models->count && projector ? npk_list_push(models, arena, projector, err) : NPK_OK;
}

static npk_status refuse_several(const char *dir, const npk_list *models, npk_error *err)
{
    npk_text list = {0};
    for (size_t i = 0; i < NPK_MIN(models->count, MAX_LISTED); i++) {
        npk_text_printf(&list, "\n  ");
        npk_text_escape(&list, models->items[i]);
    }
    npk_status status =
        npk_refuse(err, "%s holds %zu GGUF models; give one of them:%s%s", dir, models->count,
                   npk_text_get(&list), models->count > MAX_LISTED ? "\n  ..." : "");
    npk_text_free(&list);
    return status;
}

static npk_status refuse_folder(const char *dir, const npk_list *names, npk_error *err)
{
    static const char *const checkpoints[] = {".bin", ".pth", ".pt", ".ckpt", ".h5", ".msgpack"};
    static const char *const partial[] = {".incomplete", ".part", ".crdownload", ".aria2"};
    if (npk_dir_has(dir, "adapter_config.json") || npk_dir_has(dir, "adapter_model.safetensors"))
        return npk_refuse(err, ADAPTER_ADVICE, dir);
    for (size_t i = 0; i < NPK_COUNT(partial); i++) {
        const char *name = first_with_extension(names, partial[i]);
        if (name)
            return npk_refuse(err, "%s holds only the unfinished download %s; finish it first", dir,
                              npk_quoted(name).text);
    }
    for (size_t i = 0; i < NPK_COUNT(checkpoints); i++) {
        const char *name = first_with_extension(names, checkpoints[i]);
        if (name)
            return npk_refuse(err,
                              "%s holds the checkpoint %s, but no safetensors files. Download "
                              "those or a GGUF, or save the model again with transformers",
                              dir, npk_quoted(name).text);
    }
    if (npk_dir_has(dir, "snapshots"))
        return npk_refuse(err,
                          "%s is a model's place in the hub's cache; give one of the folders "
                          "in its snapshots folder",
                          dir);
    if (npk_dir_has(dir, "config.json"))
        return npk_refuse(err,
                          "%s has a config.json but no weights: expected " CONTAINER_NAME
                          ", model.safetensors or a GGUF. Download them",
                          dir);
    return npk_refuse(err,
                      "%s %s: expected " CONTAINER_NAME ", safetensors files, a GGUF or a Ryzen AI "
                      "pack",
                      dir, names->count ? "holds no model" : "is an empty directory");
}

static npk_status settle(npk_input *input, npk_input_kind kind, const char *name, npk_error *err)
{
    input->kind = kind;
    return name ? npk_path_join(&input->file, input->dir.text, name, err) : NPK_OK;
}

static npk_status sniff_folder(npk_arena *arena, const char *dir, npk_input *input, npk_error *err)
{
    npk_list names = {0}, ggufs = {0};
    NPK_TRY(npk_os_list(dir, arena, &names, err));
    const char *graph = first_with_extension(&names, ".onnx");
    if (npk_dir_has(dir, CONTAINER_NAME) && !graph)
        return settle(input, NPK_INPUT_Q4NX_DIR, CONTAINER_NAME, err);

    /* Many Hugging Face folders carry an ONNX export beside their weights. */
    bool weights = first_with_extension(&names, ".safetensors") ||
                   npk_dir_has(dir, "model.safetensors.index.json");
    if (npk_dir_has(dir, "genai_config.json") ||
        (!weights && (graph || npk_dir_has(dir, "model_config.json") ||
                      first_with_extension(&names, ".fconst"))))
        return settle(input, NPK_INPUT_RYZEN_PACK, graph, err);
    if (weights)
        return settle(input, NPK_INPUT_HF_FOLDER, NULL, err);

    NPK_TRY(list_ggufs(arena, dir, &names, &ggufs, err));
    if (ggufs.count != 1)
        return ggufs.count ? refuse_several(dir, &ggufs, err) : refuse_folder(dir, &names, err);
    npk_path path;
    NPK_TRY(npk_path_join(&path, dir, ggufs.items[0], err));
    return sniff_file(arena, path.text, input, err);
}

npk_status npk_sniff(const char *path, npk_input *input, npk_error *err)
{
    *input = (npk_input){0};
    bool folder = npk_os_kind(path) == NPK_DIRECTORY;
    NPK_TRY(folder ? npk_path_printf(&input->dir, err, "%s", path)
                   : npk_path_parent(&input->dir, path, err));
    npk_arena arena = {0};
    npk_status status =
        folder ? sniff_folder(&arena, path, input, err) : sniff_file(&arena, path, input, err);
    npk_arena_free(&arena);
    return status;
}
