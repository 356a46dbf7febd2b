/* What torch.save writes: a ZIP of data.pkl, which describes each tensor as a view of a storage,
 * and data/KEY for each storage. */
#include <string.h>

#include "base/checked.h"
#include "base/files.h"
#include "format/foreign.h"
#include "format/pickle.h"
#include "format/safetensors.h"
#include "format/zip.h"

#define REBUILD "torch._utils._rebuild_tensor_v2"
#define ALLOWED                                                                                    \
    REBUILD " collections.OrderedDict torch.FloatStorage torch.HalfStorage torch.BFloat16Storage"

enum { MAX_PICKLE_BYTES = 16 << 20 };
enum { STORAGE, OFFSET, SHAPE, STRIDES }; /* the arguments of REBUILD */
enum { TYPE = 1, KEY };                   /* in a storage's id */

static const npk_pickle *item(const npk_pickle *list, size_t i, npk_pickle_kind kind)
{
    const npk_pickle *found = list && i < list->items.count ? list->items.items[i] : NULL;
    return found && found->kind == kind && found->number >= 0 ? found : NULL;
}

/* Sets the shape and strides, and *span to the items from the first to the last. */
static bool read_view(const npk_pickle *call, npk_safetensors_entry *entry, uint64_t *span)
{
    const npk_pickle *shape = item(call, SHAPE, NPK_PICKLE_TUPLE),
                     *strides = item(call, STRIDES, NPK_PICKLE_TUPLE);
    if (!shape || shape->items.count > NPK_MAX_RANK)
        return false;
    uint64_t count = *span = 1, steps[NPK_MAX_RANK], reach;
    bool dense = true;
    entry->rank = (uint32_t)shape->items.count;
    for (size_t i = entry->rank; i-- > 0;) {
        const npk_pickle *length = item(shape, i, NPK_PICKLE_NUMBER),
                         *stride = item(strides, i, NPK_PICKLE_NUMBER);
        if (!length || !stride || !length->number)
            return false;
        entry->shape[i] = (uint64_t)length->number;
        steps[i] = length->number > 1 ? (uint64_t)stride->number : count;
        dense &= steps[i] == count;
        if (!steps[i] || !npk_mul(count, entry->shape[i], &count) ||
            !npk_mul(steps[i], entry->shape[i] - 1, &reach) || !npk_add(*span, reach, span))
            return false;
    }
    if (!dense && entry->rank <= 2) {
        entry->row_stride = entry->rank == 2 ? steps[0] : 0;
        entry->col_stride = steps[entry->rank - 1];
    }
    entry->size = count * npk_safetensors_item_size(entry->dtype);
    return count <= *span && (dense || entry->rank <= 2);
}

static bool locate(const npk_index *members, const npk_pickle *call, npk_safetensors_entry *entry)
{
    const npk_pickle *storage = item(call, STORAGE, NPK_PICKLE_TUPLE),
                     *offset = item(call, OFFSET, NPK_PICKLE_NUMBER);
    const npk_pickle *type = item(storage, TYPE, NPK_PICKLE_NAME),
                     *key = item(storage, KEY, NPK_PICKLE_STRING);
    npk_path name;
    if (!type || !key || !offset || !npk_equal(call->text, REBUILD) ||
        npk_path_printf(&name, NULL, "data/%s", key->text) != NPK_OK)
        return false;
    entry->dtype = strstr(type->text, "BFloat") ? "BF16"
                   : strstr(type->text, "Half") ? "F16"
                                                : "F32";
    const npk_zip_member *member = npk_index_get(members, name.text);
    uint64_t bytes = npk_safetensors_item_size(entry->dtype), span;
    if (!member || !read_view(call, entry, &span) ||
        !npk_fits((uint64_t)offset->number, span, member->size / bytes))
        return false;
    entry->offset = member->offset + (uint64_t)offset->number * bytes;
    return true;
}

static npk_status read_dictionary(npk_arena *scratch, const npk_file *file,
                                  const npk_index *members, const npk_pickle **root, npk_error *err)
{
    const npk_zip_member *member = npk_index_get(members, "data.pkl");
    if (!member || member->size > MAX_PICKLE_BYTES)
        return npk_refuse(err, "expected a PyTorch checkpoint, with a data.pkl of at most %d MiB",
                          MAX_PICKLE_BYTES >> 20);
    uint8_t *bytes = npk_arena_alloc(scratch, member->size + 1, 1);
    NPK_TRY(bytes ? npk_file_read(file, member->offset, bytes, member->size, err)
                  : npk_no_memory(err));
    return npk_pickle_parse(scratch, bytes, member->size, ALLOWED, root, err);
}

static npk_status add_tensors(npk_safetensors *set, npk_arena *arena, npk_arena *scratch,
                              const npk_file *file, npk_error *err)
{
    npk_index members = {0};
    const npk_pickle *root;
    NPK_TRY(npk_zip_read(scratch, file, &members, err));
    npk_status status = read_dictionary(scratch, file, &members, &root, err);
    if (status != NPK_OK) {
        npk_error_prefix(err, "%s", npk_file_path(file));
        return status;
    }
    for (size_t i = 0; i < root->items.count; i += 2) {
        const npk_pickle *name = item(root, i, NPK_PICKLE_STRING),
                         *call = item(root, i + 1, NPK_PICKLE_CALL);
        npk_safetensors_entry *entry = npk_arena_alloc(arena, 1, sizeof *entry);
        NPK_TRY(npk_list_push(&set->entries, arena, entry, err));
        if (!name || strlen(name->text) > NPK_MAX_NAME_BYTES || !call ||
            !locate(&members, call, entry))
            return npk_refuse(err, "%s: %s is not a tensor that lies in the file",
                              npk_file_path(file), npk_quoted(name ? name->text : "").text);
        if (set->entries.count > NPK_MAX_TENSORS)
            return npk_refuse(err, "%s: too many tensors; the limit is %d", set->path,
                              NPK_MAX_TENSORS);
        entry->file = file;
        if (!(entry->name = npk_arena_copy(arena, name->text, strlen(name->text))))
            return npk_no_memory(err);
        NPK_TRY(npk_index_put(&set->by_name, arena, entry->name, entry, err));
    }
    return NPK_OK;
}

npk_status npk_torch_add_tensors(npk_safetensors *set, npk_arena *arena, const npk_file *file,
                                 npk_error *err)
{
    npk_arena scratch = {0};
    npk_status status = add_tensors(set, arena, &scratch, file, err);
    npk_arena_free(&scratch);
    return status;
}
