#include "tower/tower.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/checked.h"
#include "tower/parts.h"

enum { HEADER_MULTIPLE = 8 };

static npk_status add_identity(npk_tower *tower, npk_error *err)
{
    uint32_t width = 4 * tower->dims.hidden;
    npk_tower_tensor *identity = npk_arena_alloc(&tower->arena, 1, sizeof *identity);
    NPK_TRY(npk_list_push(&tower->tensors, &tower->arena, identity, err));
    *identity = (npk_tower_tensor){{.name = "identity"}, 1, width, width, .tiled = true};
    return NPK_OK;
}

static int compare_names(const void *left, const void *right)
{
    return strcmp((*(const npk_tower_tensor *const *)left)->entry.name,
                  (*(const npk_tower_tensor *const *)right)->entry.name);
}

static void set_tiled_shape(npk_tower_tensor *tensor, uint64_t tile, bool flat)
{
    npk_safetensors_entry *entry = &tensor->entry;
    uint64_t rows = tensor->transposed ? tensor->cols : tensor->rows;
    uint64_t cols = tensor->transposed ? tensor->rows : tensor->cols;
    uint64_t down = NPK_ROUND_UP(rows, tile) / NPK_TOWER_TILE_ROWS, across = NPK_DIV_UP(cols, tile);
    entry->rank = 0;
    if (tensor->stack > 1)
        entry->shape[entry->rank++] = tensor->stack;
    if (!flat)
        entry->shape[entry->rank++] = down;
    entry->shape[entry->rank++] = flat ? down * across : across;
    entry->shape[entry->rank++] = NPK_TOWER_TILE_ROWS * tile;
}

npk_status npk_tower_plan(npk_tower *tower, uint64_t tile, npk_error *err)
{
    if (!npk_tower_is_tile(tile))
        return npk_fail(err, NPK_ERR_USAGE,
                        "the tile width is %" PRIu64
                        "; expected a multiple of %d up to %d, such as "
                        "256 or 512",
                        tile, NPK_TOWER_TILE_ROWS, NPK_TOWER_MAX_TILE);
    const npk_published_tower *like =
        tower->published && tower->published->tile == tile ? tower->published : NULL;
    npk_tower_oddity oddity = like ? like->oddity : NPK_TOWER_REGULAR;
    if (oddity == NPK_TOWER_WITH_IDENTITY)
        NPK_TRY(add_identity(tower, err));

    size_t count = tower->tensors.count;
    npk_safetensors_entry *entries = npk_arena_alloc(&tower->arena, count, sizeof *entries);
    if (!entries)
        return npk_no_memory(err);
    qsort(tower->tensors.items, count, sizeof(void *), compare_names);
    uint64_t end = 0;
    for (size_t i = 0; i < count; i++) {
        npk_tower_tensor *tensor = tower->tensors.items[i];
        npk_safetensors_entry *entry = &tensor->entry;
        if (tensor->tiled)
            set_tiled_shape(tensor, tile, oddity == NPK_TOWER_FLAT_SHAPES);
        entry->dtype = "BF16";
        entry->offset = end;
        entry->size = sizeof(uint16_t);
        for (uint32_t axis = 0; axis < entry->rank; axis++)
            entry->size *= entry->shape[axis];
        end += entry->size;
        entries[i] = *entry;
    }
    npk_safetensors_write_header(&tower->header, entries, count, NULL, HEADER_MULTIPLE);
    tower->tile = (uint32_t)tile;
    tower->bytes = tower->header.length + end;
    tower->as_published = like && (tower->bytes == like->bytes || oddity == NPK_TOWER_WITH_AUDIO);
    return npk_text_check(&tower->header, err);
}

static npk_status fill(npk_job *job, npk_tower *tower, const char *source, uint32_t tile,
                       npk_error *err)
{
    npk_tower_inventory inventory = {0};
    if (!(tower->path = npk_arena_printf(&tower->arena, "%s", source)))
        return npk_no_memory(err);
    NPK_TRY(npk_tower_read_source(job, tower, &inventory, err));
    if (!tower->family)
        return NPK_OK;
    NPK_TRY(npk_tower_match(tower, &inventory, err));
    tower->published = npk_tower_find_published(tower->family, &tower->dims);
    if (!tile && tower->published)
        tile = tower->published->tile;
    return tile ? npk_tower_plan(tower, tile, err) : NPK_OK;
}

npk_status npk_tower_open(npk_job *job, const char *source, uint32_t tile, npk_tower **tower,
                          npk_error *err)
{
    npk_tower *made = calloc(1, sizeof *made);
    npk_status status = made ? fill(job, made, source, tile, err) : npk_no_memory(err);
    *tower = status == NPK_OK && made->family ? made : NULL;
    if (!*tower)
        npk_tower_free(made);
    return status;
}

void npk_tower_free(npk_tower *tower)
{
    if (!tower)
        return;
    npk_text_free(&tower->header);
    npk_arena_free(&tower->arena);
    free(tower);
}

npk_status npk_tower_refuse_lacking(const char *source, npk_error *err)
{
    return npk_refuse(err,
                      "%s has no vision tower to convert. Give the model's Hugging Face "
                      "folder, or the mmproj file that comes with its GGUF",
                      source);
}

npk_status npk_tower_require_tile(const npk_tower *tower, npk_error *err)
{
    const npk_tower_dims *dims = &tower->dims;
    if (tower->tile)
        return NPK_OK;
    return npk_fail(err, NPK_ERR_USAGE,
                    "%s: no published model has this %s tower (hidden size %" PRIu32
                    ", depth %" PRIu32 ", output %" PRIu32
                    "), so its kernels' tile width is not known. Give it to 'npu-pack tower' as "
                    "--tile: it is vision_config.VISION_MM_TILE_K in the base model's config.json, "
                    "or the last dimension of a tiled matrix in its %s, divided by 64",
                    tower->path, tower->family->name, dims->hidden, dims->layers, dims->output,
                    tower->family->file_name);
}

static npk_json *describe_published(const npk_published_tower *published)
{
    npk_json *json = npk_json_object();
    npk_json_put_string(json, "tag", published->tag);
    npk_json_put_int(json, "tile", published->tile);
    npk_json_put_int(json, "bytes", published->bytes);
    return json;
}

npk_json *npk_tower_json(const npk_tower *tower)
{
    npk_json *report = npk_json_object();
    npk_json_put_string(report, "source", tower->path);
    npk_json_put_string(report, "source_format", tower->format);
    npk_json_put_string(report, "family", tower->family->name);
    npk_json_put_int(report, "hidden", tower->dims.hidden);
    npk_json_put_int(report, "ffn", tower->dims.ffn);
    npk_json_put_int(report, "layers", tower->dims.layers);
    npk_json_put_int(report, "output_width", tower->dims.output);
    npk_json_put_int(report, "tile", tower->tile);
    npk_json_put_int(report, "tensors", tower->tensors.count);
    npk_json_put_int(report, "bytes", tower->bytes);
    npk_json_put_string(report, "file_name", tower->family->file_name);
    if (tower->published)
        npk_json_put(report, "published", describe_published(tower->published));
    else
        npk_json_put_null(report, "published");
    npk_json_put_bool(report, "as_published", tower->as_published);
    return report;
}
