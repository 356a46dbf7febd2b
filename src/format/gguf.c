#include "format/gguf.h"

#include <inttypes.h>
#include <string.h>

#include "base/checked.h"
#include "base/notes.h"
#include "base/text.h"
#include "format/foreign.h"
#include "format/gguf_part.h"
#include "format/limits.h"
#include "format/regions.h"

enum { TYPE_I2_S = 36, TYPE_Q2_0 = 42, TYPE_PQ2_0 = 142, I2_S_TRAILER = 32, PART_DIGITS = 5 };

/* The files of one model. */
typedef struct {
    npk_gguf *items;
    size_t count;
} parts;

const char *npk_gguf_part_number(const char *path)
{
    const char *found = NULL;
    for (const char *dash = npk_path_file_name(path); (dash = strchr(dash, '-')); dash++) {
        const char *number = dash + 1;
        if (strspn(number, "0123456789") == PART_DIGITS &&
            npk_starts_with(number + PART_DIGITS, "-of-") &&
            strspn(number + PART_DIGITS + strlen("-of-"), "0123456789") == PART_DIGITS)
            found = number;
    }
    return found;
}

/* `given` has a part number. */
static npk_status name_part(npk_path *path, const char *given, size_t index, npk_error *err)
{
    const char *number = npk_gguf_part_number(given);
    return npk_path_printf(path, err, "%.*s%05zu%s", (int)(number - given), given, index + 1,
                           number + PART_DIGITS);
}

static npk_status refuse_missing_parts(const char *given, size_t count, npk_error *err)
{
    npk_notes missing = {0};
    npk_status status = NPK_OK;
    for (size_t i = 0; status == NPK_OK && i < count; i++) {
        npk_path path, name;
        status = name_part(&path, given, i, err);
        if (status == NPK_OK && npk_os_kind(path.text) == NPK_MISSING &&
            npk_path_name(&name, path.text, NULL) == NPK_OK)
            npk_notes_add(&missing, name.text,
                          "part %zu of %zu is missing; download it into the same folder", i + 1,
                          count);
    }
    if (status == NPK_OK)
        status = npk_notes_refuse(&missing, given, err);
    npk_notes_free(&missing);
    return status;
}

static npk_status check_part_number(const npk_gguf *part, const char *path, size_t index,
                                    size_t count, npk_error *err)
{
    int64_t stated_index = npk_gguf_get_int(part, "split.no", 0);
    int64_t stated_count = npk_gguf_get_int(part, "split.count", 1);
    if (stated_index == (int64_t)index && stated_count == (int64_t)count)
        return NPK_OK;
    return npk_refuse(err,
                      "%s calls itself part %" PRIu64 " of %" PRId64 "; expected part %zu of %zu",
                      path, (uint64_t)stated_index + 1, stated_count, index + 1, count);
}

static npk_status read_parts(npk_arena *arena, const char *given, parts *all, npk_error *err)
{
    npk_gguf_budget budget = {0};
    npk_gguf opened;
    NPK_TRY(npk_gguf_read_part(arena, given, &budget, &opened, err));
    int64_t count = npk_gguf_get_int(&opened, "split.count", 1);
    if (count > NPK_MAX_FILES)
        return npk_refuse(err, "%s has %" PRId64 " parts; the limit is %d", given, count,
                          NPK_MAX_FILES);
    all->count = (size_t)NPK_MAX(count, 1); /* merging parts leaves a count of 0 */
    all->items = npk_arena_alloc(arena, all->count, sizeof *all->items);
    if (!all->items)
        return npk_no_memory(err);
    all->items[0] = opened;
    if (all->count == 1)
        return NPK_OK;

    if (!npk_gguf_part_number(given))
        return npk_refuse(err,
                          "%s is one of %zu parts, but was renamed; the others can be found only "
                          "if it ends as in -00001-of-%05zu.gguf",
                          given, all->count, all->count);
    NPK_TRY(refuse_missing_parts(given, all->count, err));
    for (size_t i = 0; i < all->count; i++) {
        npk_path path;
        NPK_TRY(name_part(&path, given, i, err));
        if (npk_equal(path.text, given))
            all->items[i] = opened;
        else
            NPK_TRY(npk_gguf_read_part(arena, path.text, &budget, &all->items[i], err));
        NPK_TRY(check_part_number(&all->items[i], path.text, i, all->count, err));
    }
    return NPK_OK;
}

/* Moves a part's tensors to the end of the model's table. */
static npk_status join_part(npk_gguf *gguf, npk_arena *arena, const npk_gguf *part, npk_error *err)
{
    npk_regions *regions;
    npk_file *file = part->files.items[0];
    NPK_TRY(npk_list_push(&gguf->files, arena, file, err));
    NPK_TRY(npk_regions_add(&gguf->regions, arena, file, part->tensor_count, &regions, err));
    for (size_t i = 0; i < part->tensor_count; i++) {
        npk_gguf_tensor *tensor = &gguf->tensors[gguf->tensor_count++];
        *tensor = part->tensors[i];
        if (npk_gguf_find_tensor(gguf, tensor->name))
            return npk_refuse(err, "%s: tensor %s is listed twice", part->path,
                              npk_quoted(tensor->name).text);
        NPK_TRY(npk_index_put(&gguf->tensors_by_name, arena, tensor->name, tensor, err));
        uint64_t rows = tensor->weights ? tensor->weights / tensor->dims[0] : 0;
        /* Until the types are settled, the weights stand in for the size: enough to sort by. */
        regions->items[i] =
            (npk_region){tensor->name, tensor->offset, tensor->weights, rows, tensor};
    }
    npk_regions_sort(regions);
    return NPK_OK;
}

static npk_status join_parts(npk_gguf *gguf, npk_arena *arena, const parts *all, npk_error *err)
{
    const npk_gguf *first = &all->items[0];
    gguf->version = first->version;
    gguf->alignment = first->alignment;
    gguf->values = first->values;
    gguf->values_by_key = first->values_by_key;

    int64_t total = 0;
    for (size_t i = 0; i < all->count; i++)
        total += (int64_t)all->items[i].tensor_count;
    int64_t stated = npk_gguf_get_int(gguf, "split.tensors.count", total);
    if (all->count > 1 && stated != total)
        return npk_refuse(err,
                          "%s: the parts hold %" PRId64 " tensors; expected %" PRId64 ". They may "
                          "be of different models",
                          gguf->path, total, stated);
    gguf->tensors = all->count == 1 ? first->tensors
                                    : npk_arena_alloc(arena, (size_t)total, sizeof *gguf->tensors);
    if (!gguf->tensors)
        return npk_no_memory(err);
    for (size_t i = 0; i < all->count; i++)
        NPK_TRY(join_part(gguf, arena, &all->items[i], err));
    return NPK_OK;
}

static uint64_t room_after(const npk_regions *regions, size_t i)
{
    uint64_t next =
        i + 1 < regions->count ? regions->items[i + 1].offset : npk_file_size(regions->file);
    return next - NPK_MIN(next, regions->items[i].offset);
}

/* How well one block size explains the room that the tensors of type 42 take. A file's last tensor
 * counts for less, so that a truncated file is reported as such. */
typedef enum { FITS_NOT, FITS_BETWEEN_TENSORS, FITS } q2_0_fit;

static q2_0_fit fit_q2_0(const npk_gguf *gguf, const parts *all, const npk_block_type *type)
{
    q2_0_fit fit = FITS;
    for (size_t part = 0; part < all->count; part++) {
        const npk_regions *regions = gguf->regions.items[part];
        for (size_t i = 0; i < regions->count; i++) {
            const npk_gguf_tensor *tensor = regions->items[i].tensor;
            if (tensor->type_id != TYPE_Q2_0)
                continue;
            uint64_t size = tensor->weights / type->weights * type->bytes;
            uint64_t room = room_after(regions, i);
            bool snug = size <= room && room - size < all->items[part].alignment;
            if (tensor->dims[0] % type->weights || (!snug && i + 1 < regions->count))
                return FITS_NOT;
            if (!snug)
                fit = FITS_BETWEEN_TENSORS;
        }
    }
    return fit;
}

static bool has_q2_0(const npk_gguf *gguf)
{
    for (size_t i = 0; i < gguf->tensor_count; i++)
        if (gguf->tensors[i].type_id == TYPE_Q2_0)
            return true;
    return false;
}

/* Id 42 means 64 weights in 18 bytes to llama.cpp, and PQ2_0's 128 in 34 to older PrismML files.
 * OxiBonsai's have the scale last, which we do not read, so *type is then NULL. */
static npk_status choose_q2_0(npk_gguf *gguf, const parts *all, int asked,
                              const npk_block_type **type, npk_error *err)
{
    *type = NULL;
    if (!has_q2_0(gguf) || npk_gguf_find(gguf, "oxibonsai.quant_format") ||
        npk_equal(npk_gguf_get_string(gguf, "general.quantization_version", NULL), "TQ2_0_G128"))
        return NPK_OK;
    const npk_block_type *g64 = npk_block_type_find(TYPE_Q2_0);
    const npk_block_type *g128 = npk_block_type_find(TYPE_PQ2_0);
    q2_0_fit fit64 = fit_q2_0(gguf, all, g64), fit128 = fit_q2_0(gguf, all, g128);
    if (fit64 != fit128) {
        *type = fit64 > fit128 ? g64 : g128;
        if (asked > 0 && (uint32_t)asked != (*type)->weights)
            return npk_refuse(err,
                              "%s: the offsets show that type 42 has groups of %u here, not %d; "
                              "leave out --q2_0-group",
                              gguf->path, (*type)->weights, asked);
        return NPK_OK;
    }
    *type = asked == 64 ? g64 : g128;
    gguf->q2_0_undecided = asked == NPK_GGUF_ANY_GROUP;
    if (asked)
        return NPK_OK;
    return npk_refuse(err,
                      "%s: type 42 (Q2_0) may have groups of 64 or of 128, and the offsets fit %s. "
                      "Say which with --q2_0-group 64 or --q2_0-group 128",
                      gguf->path,
                      fit64 == FITS ? "both" : "neither exactly, so the file may be truncated");
}

static npk_status size_tensor(npk_gguf_tensor *tensor, npk_arena *arena, uint64_t room,
                              npk_error *err)
{
    const npk_block_type *type = tensor->type;
    if (!type) {
        tensor->size = room;
        tensor->type_name = tensor->type_id == TYPE_Q2_0
                                ? "type 42 as OxiBonsai writes it"
                                : npk_arena_printf(arena, "type %u", tensor->type_id);
        return tensor->type_name ? NPK_OK : npk_no_memory(err);
    }
    tensor->type_name = type->id == tensor->type_id ? type->name : "Q2_0_G128";
    tensor->block_weights = type->weights;
    tensor->block_bytes = type->bytes;
    bool flat = type->id == TYPE_I2_S; /* its blocks run on from one row into the next */
    uint64_t run = flat ? tensor->weights : tensor->dims[0];
    if (run % type->weights)
        return npk_refuse(err, "%s: tensor %s has %s%" PRIu64 " weights; %s needs a multiple of %u",
                          npk_file_path(tensor->file), npk_quoted(tensor->name).text,
                          flat ? "" : "rows of ", run, tensor->type_name, type->weights);
    tensor->size = tensor->weights / type->weights * type->bytes + (flat ? I2_S_TRAILER : 0);
    return NPK_OK;
}

static npk_status size_tensors(npk_regions *regions, npk_arena *arena, const npk_block_type *q2_0,
                               npk_error *err)
{
    for (size_t i = 0; i < regions->count; i++) {
        npk_gguf_tensor *tensor = regions->items[i].tensor;
        tensor->type = tensor->type_id == TYPE_Q2_0 ? q2_0 : npk_block_type_find(tensor->type_id);
        NPK_TRY(size_tensor(tensor, arena, room_after(regions, i), err));
        regions->items[i].size = tensor->size;
    }
    return npk_regions_check(regions, err);
}

npk_status npk_gguf_open(npk_arena *arena, const char *path, int q2_0_group, npk_gguf **gguf,
                         npk_error *err)
{
    npk_gguf *model = npk_arena_alloc(arena, 1, sizeof *model);
    *gguf = NULL;
    if (model)
        model->path = npk_arena_copy(arena, path, strlen(path));
    if (!model || !model->path)
        return npk_no_memory(err);

    parts all;
    const npk_block_type *q2_0;
    NPK_TRY(read_parts(arena, path, &all, err));
    NPK_TRY(join_parts(model, arena, &all, err));
    NPK_TRY(choose_q2_0(model, &all, q2_0_group, &q2_0, err));
    for (size_t i = 0; i < model->regions.count; i++)
        NPK_TRY(size_tensors(model->regions.items[i], arena, q2_0, err));
    *gguf = model;
    return NPK_OK;
}

npk_status npk_gguf_check_tail(const npk_gguf *gguf, npk_error *err)
{
    return npk_regions_check_tails(&gguf->regions, err);
}

const npk_gguf_tensor *npk_gguf_find_tensor(const npk_gguf *gguf, const char *name)
{
    return npk_index_get(&gguf->tensors_by_name, name);
}
