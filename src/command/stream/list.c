#include "command/stream/images.h"

#include "base/files.h"
#include "format/image_file.h"
#include "q4nx/image_config.h"

static npk_status add_item(npk_stream_set *set, const npk_stream_item *item, npk_error *err)
{
    npk_stream_item *copy = npk_arena_alloc(set->arena, 1, sizeof *copy);
    if (copy)
        *copy = *item;
    return npk_list_push(&set->items, set->arena, copy, err);
}

npk_status npk_stream_list_chunks(npk_stream_set *set, const npk_list *specs, npk_error *err)
{
    for (size_t i = 0; i < specs->count; i++) {
        const npk_image_spec *spec = specs->items[i];
        npk_stream_item item = {
            .entry = {.stem = spec->stem, .rows = spec->rows, .cols = spec->cols}, .spec = spec};
        NPK_TRY(add_item(set, &item, err));
    }
    return NPK_OK;
}

uint64_t npk_stream_bytes(const npk_stream_set *set)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < set->items.count; i++) {
        const npk_image_entry *entry = &((npk_stream_item *)set->items.items[i])->entry;
        bytes += npk_image_bytes(set->layout, entry->rows, entry->cols) +
                 npk_image_ref_bytes(entry->rows);
    }
    return bytes;
}

/* The layout that the config of the model directory `dir` gives to the images in `folder`. */
static const npk_layout *layout_by_config(const char *dir, const npk_json *config,
                                          const char *folder)
{
    npk_images_place place;
    npk_path named, real;
    if (npk_images_locate(dir, config, &place, NULL) != NPK_OK || !place.layout ||
        npk_os_resolve(&real, folder, NULL) != NPK_OK)
        return NULL;
    const char *const candidates[] = {place.dir.text, place.recorded};
    for (size_t i = 0; i < 2; i++)
        if (npk_os_resolve(&named, candidates[i], NULL) == NPK_OK &&
            npk_equal(named.text, real.text))
            return place.layout;
    return NULL;
}

/* For a folder without an index. Nothing in a .t2s file shows its version. */
static npk_status infer_layout(npk_stream_set *set, const char *dir, const npk_json *config,
                               npk_error *err)
{
    npk_list t2s = {0}, pb16i = {0};
    set->from_layout = layout_by_config(dir, config, set->from);
    if (set->from_layout)
        return NPK_OK;
    NPK_TRY(npk_image_stems(set->from, &npk_layouts[NPK_T2S2], set->arena, &t2s, err));
    NPK_TRY(npk_image_stems(set->from, &npk_layouts[NPK_PB16I], set->arena, &pb16i, err));
    if (!t2s.count && !pb16i.count)
        return npk_refuse(err, "%s has no .pb16i or .t2s files; expected a folder of images",
                          set->from);
    if (t2s.count)
        return npk_refuse(err,
                          "%s has .t2s files, and nothing records their version; give "
                          "--from-layout t2s1 (version 5) or t2s2 (version 6)%s",
                          set->from, pb16i.count ? ", or pb16i to use its .pb16i files" : "");
    set->from_layout = &npk_layouts[NPK_PB16I];
    return NPK_OK;
}

static npk_status list_stems(npk_stream_set *set, const npk_image_index *index, npk_list *stems,
                             npk_error *err)
{
    for (size_t i = 0; i < index->entries.count; i++) {
        const npk_image_entry *entry = index->entries.items[i];
        NPK_TRY(npk_list_push(stems, set->arena, (char *)entry->stem, err));
    }
    npk_list files = {0};
    NPK_TRY(npk_image_stems(set->from, set->from_layout, set->arena, &files, err));
    for (size_t i = 0; i < files.count; i++) {
        /* Beside an index, a file that has neither an entry nor a side table is no image. */
        npk_path ref;
        NPK_TRY(npk_path_printf(&ref, err, "%s.ref", (const char *)files.items[i]));
        if (!index->layout ||
            (!npk_index_get(&index->by_stem, files.items[i]) && npk_dir_has(set->from, ref.text)))
            NPK_TRY(npk_list_push(stems, set->arena, files.items[i], err));
    }
    if (!stems->count)
        return npk_refuse(err, "%s has no %s files; expected a folder of %s images", set->from,
                          set->from_layout->extension, set->from_layout->name);
    return NPK_OK;
}

/* Takes the item's shape from its files. */
static npk_status measure(const npk_stream_set *set, npk_stream_item *item, npk_error *err)
{
    npk_path path;
    npk_image_file file;
    NPK_TRY(npk_image_path(&path, set->from, item->entry.stem, set->from_layout, err));
    if (npk_os_kind(path.text) == NPK_MISSING)
        return npk_refuse(err, "%s is in " NPK_IMAGE_INDEX_FILE " but is missing", path.text);
    npk_status status =
        npk_image_file_open(&file, path.text, set->from_layout, item->spec ? item->spec->rows : 0,
                            item->spec ? item->spec->cols : 0, err);
    item->entry.rows = file.rows;
    item->entry.cols = file.cols;
    npk_image_file_close(&file);
    return status;
}

static npk_status add_stems(npk_stream_set *set, const npk_list *stems,
                            const npk_image_index *index, const npk_list *specs,
                            npk_notes *refusals, npk_error *err)
{
    npk_index wanted = {0}, present = {0};
    for (size_t i = 0; i < specs->count; i++) {
        npk_image_spec *spec = specs->items[i];
        NPK_TRY(npk_index_put(&wanted, set->arena, spec->stem, spec, err));
    }
    for (size_t i = 0; i < stems->count; i++) {
        char *stem = stems->items[i];
        npk_stream_item item = {.entry.stem = stem,
                                .spec = npk_index_get(&wanted, stem),
                                .before = npk_index_get(&index->by_stem, stem)};
        npk_error why;
        npk_status status = measure(set, &item, &why);
        if (status == NPK_ERR_INPUT)
            npk_notes_add(refusals, stem, "%s", why.message);
        else if (status != NPK_OK)
            return npk_fail(err, status, "%s", why.message);
        NPK_TRY(add_item(set, &item, err));
        NPK_TRY(npk_index_put(&present, set->arena, stem, stem, err));
    }
    for (size_t i = 0; i < specs->count; i++) {
        const char *stem = ((const npk_image_spec *)specs->items[i])->stem;
        if (npk_index_get(&present, stem))
            continue;
        if (set->job->options.allow_incomplete)
            npk_notice(set->job, "%s has no image %s, which the engine needs", set->from, stem);
        else
            npk_notes_add(refusals, stem,
                          "the engine needs this image, and %s lacks it; stream without --from, or "
                          "give --allow-incomplete",
                          set->from);
    }
    return NPK_OK;
}

npk_status npk_stream_list_folder(npk_stream_set *set, const npk_stream_source *from,
                                  const char *dir, const npk_json *config, const npk_list *specs,
                                  npk_notes *refusals, npk_error *err)
{
    npk_image_index index;
    npk_list stems = {0};
    set->from = from->dir;
    if (from->layout)
        NPK_TRY(npk_layout_choose(from->layout, &set->from_layout, err));
    if (npk_os_kind(set->from) == NPK_REGULAR)
        return npk_refuse(err, "%s is a file; expected a folder of images. For one, use 'convert'",
                          set->from);
    NPK_TRY(npk_image_index_load(&index, set->arena, set->from, err));
    if (index.layout && set->from_layout && index.layout != set->from_layout)
        return npk_refuse(err, "%s holds %s images by its " NPK_IMAGE_INDEX_FILE ", not %s",
                          set->from, index.layout->name, set->from_layout->name);
    if (index.layout)
        set->from_layout = index.layout;
    if (!set->from_layout)
        NPK_TRY(infer_layout(set, dir, config, err));
    NPK_TRY(list_stems(set, &index, &stems, err));
    return add_stems(set, &stems, &index, specs, refusals, err);
}
