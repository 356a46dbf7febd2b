#include "q4nx/image_config.h"

#include <inttypes.h>

#include "base/checked.h"
#include "base/files.h"
#include "q4nx/container.h"
#include "target/onebit_images.h"

#define LAYOUT_KEY  "q4nx_weight_layout"
#define VERSION_KEY "q4nx_weight_layout_version"

enum { ASSUMED_VERSION = 4 };

static const char *const kernel_folders[] = {"kernels", "kernels-m16"};

/* *layout is NULL if the config names none that has images. */
static npk_status declared_layout(const npk_json *config, const npk_layout **layout, npk_error *err)
{
    const char *name = npk_json_get_string(config, LAYOUT_KEY, "");
    const npk_json *stated = npk_json_get(config, VERSION_KEY);
    int64_t version = stated ? npk_json_as_int(stated, -1) : ASSUMED_VERSION;
    bool known = false;
    for (*layout = npk_layouts; *layout < npk_layouts + NPK_LAYOUTS; ++*layout) {
        bool named = npk_equal(npk_engine(*layout)->config_name, name);
        if (named && (*layout)->version == version)
            return NPK_OK;
        known |= named;
    }
    *layout = NULL;
    if (!known)
        return NPK_OK;
    return npk_refuse(err,
                      LAYOUT_KEY " is '%s' and " VERSION_KEY " is %s%" PRId64 "; expected pb16i "
                                 "with 4, or t2s with 5 or 6. Run 'npu-pack stream --force'",
                      name, stated ? "" : "absent, which means ", version);
}

static bool engine_finds(const char *recorded, const char *dir)
{
    npk_path named, real;
    return npk_path_is_absolute(recorded) && !npk_path_goes_up(recorded) &&
           npk_os_resolve(&named, recorded, NULL) == NPK_OK &&
           npk_os_resolve(&real, dir, NULL) == NPK_OK && npk_equal(named.text, real.text);
}

npk_status npk_images_locate(const char *dir, const npk_json *config, npk_images_place *place,
                             npk_error *err)
{
    *place = (npk_images_place){.recorded = ""};
    NPK_TRY(declared_layout(config, &place->layout, err));
    if (!place->layout)
        return NPK_OK;
    const char *recorded = place->recorded =
        npk_json_get_string(config, npk_engine(place->layout)->dir_key, "");
    NPK_TRY(npk_path_join(&place->dir, dir, place->layout->name, err));
    if (npk_os_kind(place->dir.text) != NPK_DIRECTORY && recorded[0])
        NPK_TRY(npk_path_from(&place->dir, dir, recorded, err));
    place->found = npk_os_kind(place->dir.text) == NPK_DIRECTORY;
    place->stale = place->found && !engine_finds(recorded, place->dir.text);
    return NPK_OK;
}

npk_status npk_images_check_path(const char *path, npk_error *err)
{
    for (size_t at = 0, size = strlen(path), length; at < size; at += length) {
        length = npk_utf8_length(path + at, size - at);
        if (strchr(npk_os.separators, path[at]))
            continue; /* recorded as a forward slash */
        if (!length || (unsigned char)path[at] < ' ' || strchr("\"\\\x7F", path[at]))
            return npk_refuse(err,
                              "%s: the engine reads this path from config.json without JSON "
                              "escapes, so it must be UTF-8 with no quote, backslash or control "
                              "character; move the directory",
                              path);
    }
    return NPK_OK;
}

void npk_images_configure(npk_json *config, const npk_layout *layout, const char *path)
{
    for (size_t i = 0; i < NPK_LAYOUTS; i++)
        if (!npk_equal(npk_engine(&npk_layouts[i])->dir_key, npk_engine(layout)->dir_key))
            npk_json_remove(config, npk_engine(&npk_layouts[i])->dir_key);
    npk_json_put_string(config, LAYOUT_KEY, npk_engine(layout)->config_name);
    npk_json_put_int(config, VERSION_KEY, layout->version);
    npk_json_put_string(config, npk_engine(layout)->dir_key, path);
}

void npk_images_unconfigure(npk_json *config)
{
    for (size_t i = 0; i < NPK_LAYOUTS; i++)
        npk_json_remove(config, npk_engine(&npk_layouts[i])->dir_key);
    npk_json_remove(config, LAYOUT_KEY);
    npk_json_remove(config, VERSION_KEY);
}

typedef struct {
    const char *dir;
    const npk_json *config;
    const npk_layout *layout;
    npk_notes *problems;
    npk_arena arena;
    bool found;
} kernel_check;

/* The layout that a kernel file's name shows, or NULL. */
static const npk_layout *layout_by_suffix(const char *name)
{
    for (size_t i = 0; i < NPK_LAYOUTS; i++)
        if (npk_ends_with(name, npk_engine(&npk_layouts[i])->kernel_suffix))
            return &npk_layouts[i];
    return NULL;
}

/* A sealed kernel may have any name. A plain "t2s" in it does not say which version. */
static const npk_layout *layout_of_sealed(const char *path)
{
    const char *name = npk_path_file_name(path);
    const npk_layout *layout = layout_by_suffix(name);
    for (size_t i = 0; !layout && i < NPK_LAYOUTS; i++)
        if (strstr(name, npk_layouts[i].name))
            layout = &npk_layouts[i];
    return layout;
}

/* t2s v1 and v2 share their keys, so a sealed kernel belongs to the version that the directory had
 * when it last had one. */
static const npk_layout *earlier_t2s(const kernel_check *c)
{
    const npk_layout *declared;
    if (c->layout->id == NPK_PB16I || declared_layout(c->config, &declared, NULL) != NPK_OK ||
        !declared)
        return NULL;
    if (declared->id != NPK_PB16I)
        return declared;
    const npk_layout *other = &npk_layouts[c->layout->id == NPK_T2S1 ? NPK_T2S2 : NPK_T2S1];
    return npk_dir_has(c->dir, other->name) ? other : NULL;
}

static void check_sealed(kernel_check *c)
{
    for (size_t i = 0; i < NPK_COUNT(npk_engine(c->layout)->sealed_keys); i++) {
        const char *key = npk_engine(c->layout)->sealed_keys[i];
        const char *path = npk_json_get_string(c->config, key, "");
        if (!path[0])
            continue;
        const npk_layout *meant = layout_of_sealed(path);
        meant = meant ? meant : earlier_t2s(c);
        if (!meant || meant == c->layout)
            c->found = true;
        else
            npk_notes_add(c->problems, NPK_CONFIG_FILE,
                          "%s names %s, a kernel for %s images (version %d), which would misread "
                          "%s ones (version %d); remove the key, or stream with --layout %s",
                          key, path, meant->name, meant->version, c->layout->name,
                          c->layout->version, meant->name);
    }
}

static npk_status check_plan(kernel_check *c, npk_error *err)
{
    npk_path path;
    npk_json *plan;
    npk_error why;
    if (!npk_dir_has(c->dir, "plan.json"))
        return NPK_OK;
    NPK_TRY(npk_path_join(&path, c->dir, "plan.json", err));
    npk_status status = npk_json_load(path.text, &c->arena, &plan, &why);
    if (status == NPK_ERR_INPUT) {
        npk_notes_add(c->problems, "plan.json", "its kernels.tag cannot be read: %s", why.message);
        return NPK_OK;
    }
    if (status != NPK_OK)
        return npk_fail(err, status, "%s", why.message);

    const char *tag = npk_json_get_string(npk_json_get(plan, "kernels"), "tag", NULL);
    if (tag && !npk_equal(tag, npk_engine(c->layout)->kernel_tag))
        npk_notes_add(c->problems, "plan.json",
                      "kernels.tag is '%s'; %s images (version %d) need '%s'. Remove plan.json or "
                      "have the engine make it anew, or choose the layout of its kernels",
                      tag, c->layout->name, c->layout->version, npk_engine(c->layout)->kernel_tag);
    const char *sealed = npk_json_get_string(npk_json_get(plan, "decode"), "sealed_elf", "");
    const npk_layout *meant = layout_of_sealed(sealed);
    if (meant && meant != c->layout)
        npk_notes_add(c->problems, "plan.json",
                      "decode.sealed_elf names %s, a kernel for %s images; expected one for %s",
                      sealed, meant->name, c->layout->name);
    return NPK_OK;
}

/* Whether the kernel `name`, which is for `other`, has a counterpart for our layout. */
static bool has_counterpart(const kernel_check *c, const char *name, const npk_layout *other)
{
    int length = (int)(strlen(name) - strlen(npk_engine(other)->kernel_suffix));
    npk_path counterpart;
    for (size_t i = 0; i < NPK_COUNT(kernel_folders); i++)
        if (npk_path_printf(&counterpart, NULL, "%s/%.*s%s", kernel_folders[i], length, name,
                            npk_engine(c->layout)->kernel_suffix) == NPK_OK &&
            npk_dir_has(c->dir, counterpart.text))
            return true;
    return false;
}

/* The engine picks kernels by suffix, so another version's do no harm beside the right ones. */
static npk_status check_folder(kernel_check *c, const char *folder, npk_error *err)
{
    npk_path path;
    npk_list names;
    NPK_TRY(npk_path_join(&path, c->dir, folder, err));
    if (npk_os_kind(path.text) != NPK_DIRECTORY)
        return NPK_OK;
    NPK_TRY(npk_os_list(path.text, &c->arena, &names, err));
    for (size_t i = 0; i < names.count; i++) {
        const char *name = names.items[i];
        const npk_layout *meant = layout_by_suffix(name);
        if (!meant)
            continue;
        c->found |= meant == c->layout;
        if (meant != c->layout && !has_counterpart(c, name, meant))
            npk_notes_add(
                c->problems, folder,
                "%s is a kernel for %s images (version %d), and has no counterpart ending in %s "
                "for %s; add that, or stream with --layout %s",
                name, meant->name, meant->version, npk_engine(c->layout)->kernel_suffix,
                c->layout->name, meant->name);
    }
    return NPK_OK;
}

npk_status npk_images_check_kernels(const char *dir, const npk_json *config,
                                    const npk_layout *layout, npk_notes *problems, bool *found,
                                    npk_error *err)
{
    kernel_check c = {.dir = dir, .config = config, .layout = layout, .problems = problems};
    check_sealed(&c);
    npk_status status = check_plan(&c, err);
    for (size_t i = 0; status == NPK_OK && i < NPK_COUNT(kernel_folders); i++)
        status = check_folder(&c, kernel_folders[i], err);
    *found = c.found;
    npk_arena_free(&c.arena);
    return status;
}

void npk_images_note_idle_keys(npk_job *job, const npk_json *config, const npk_layout *layout)
{
    const npk_layout *other = &npk_layouts[layout->id == NPK_PB16I ? NPK_T2S2 : NPK_PB16I];
    for (size_t i = 0; i < NPK_COUNT(npk_engine(other)->sealed_keys); i++)
        if (npk_json_get_string(config, npk_engine(other)->sealed_keys[i], "")[0] &&
            !npk_json_get_string(config, npk_engine(layout)->sealed_keys[i], "")[0])
            npk_notice(job,
                       "config.json has %s, which the engine ignores with %s images; their sealed "
                       "kernel belongs under %s",
                       npk_engine(other)->sealed_keys[i], layout->name,
                       npk_engine(layout)->sealed_keys[i]);
}
