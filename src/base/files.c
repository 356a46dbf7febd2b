#include "base/files.h"

#include <stdlib.h>
#include <string.h>

#include "base/checked.h"
#include "base/checksum.h"
#include "base/text.h"

enum { COPY_BYTES = 256 << 10 };
#define STAND_IN_MARK "npu-pack-copy.txt"

static void close_file(void *file)
{
    npk_file_close(file);
}

npk_status npk_file_open_in(npk_arena *arena, const char *path, npk_file **file, npk_error *err)
{
    NPK_TRY(npk_file_open(path, file, err));
    return npk_arena_own(arena, close_file, *file, err);
}

static bool has_changed(const void *file, const void *unused)
{
    (void)unused;
    return npk_file_has_changed(file);
}

npk_status npk_files_check_unchanged(const npk_arena *arena, npk_error *err)
{
    const npk_file *file = npk_arena_find(arena, close_file, has_changed, NULL);
    return file ? npk_refuse(err, "%s changed while it was being read; try again once it is whole",
                             npk_file_path(file))
                : NPK_OK;
}

static bool is_at(const void *file, const void *path)
{
    return npk_is_same_file(npk_file_path(file), path);
}

npk_status npk_files_check_spared(const npk_arena *arena, const char *output, npk_error *err)
{
    if (!npk_arena_find(arena, close_file, is_at, output))
        return NPK_OK;
    return npk_fail(err, NPK_ERR_USAGE, "writing %s would replace an input; choose another name",
                    output);
}

npk_status npk_read_whole(const char *path, size_t limit, char **data, size_t *size, npk_error *err)
{
    npk_file *file;
    *data = NULL;
    NPK_TRY(npk_file_open(path, &file, err));
    *size = npk_file_size(file);
    char *bytes = *size <= limit ? malloc(*size + 1) : NULL;
    npk_status status;
    if (*size > limit)
        status = npk_refuse(err, "%s has %zu bytes; the limit is %zu", path, *size, limit);
    else
        status = bytes ? npk_file_read(file, 0, bytes, *size, err) : npk_no_memory(err);
    npk_file_close(file);
    if (status != NPK_OK) {
        free(bytes);
        return status;
    }
    bytes[*size] = '\0';
    *data = bytes;
    return NPK_OK;
}

/* `bytes` start with a byte order mark. */
static void decode_utf16(npk_text *text, const uint8_t *bytes, size_t size)
{
    size_t high = bytes[0] == 0xFF;
    uint32_t lead = 0;
    npk_text_add(text, "", 0);
    for (size_t at = 2; at + 1 < size; at += 2) {
        uint32_t unit = (uint32_t)bytes[at + high] << 8 | bytes[at + !high];
        if ((unit & 0xFC00) == 0xD800)
            lead = unit & 0x3FF;
        else if ((unit & 0xFC00) == 0xDC00)
            npk_text_add_code_point(text, 0x10000 + (lead << 10 | (unit & 0x3FF)));
        else
            npk_text_add_code_point(text, unit);
    }
}

static npk_status decode(char **text, size_t *size, npk_error *err)
{
    if (npk_starts_with(*text, "\xEF\xBB\xBF")) {
        *size -= 3;
        memmove(*text, *text + 3, *size + 1);
    } else if (npk_starts_with(*text, "\xFF\xFE") || npk_starts_with(*text, "\xFE\xFF")) {
        npk_text utf8 = {0};
        decode_utf16(&utf8, (const uint8_t *)*text, *size);
        free(*text);
        if (utf8.failed)
            npk_text_free(&utf8);
        *text = utf8.data;
        *size = utf8.length;
    }
    return *text ? NPK_OK : npk_no_memory(err);
}

npk_status npk_read_text(const char *path, size_t limit, char **text, size_t *size, npk_error *err)
{
    NPK_TRY(npk_read_whole(path, limit, text, size, err));
    return decode(text, size, err);
}

npk_status npk_read_user_text(const char *path, size_t limit, char **text, size_t *size,
                              npk_error *err)
{
    npk_text bytes = {0};
    npk_status status = npk_os_read_stream(path, limit, &bytes, err);
    if (status == NPK_OK && bytes.length > limit)
        status = npk_refuse(err, "%s has more than the limit of %zu bytes", path, limit);
    if (status != NPK_OK)
        npk_text_free(&bytes);
    *text = bytes.data;
    *size = bytes.length;
    return status == NPK_OK ? decode(text, size, err) : status;
}

npk_status npk_file_checksum(const npk_file *file, uint64_t offset, uint64_t size,
                             size_t piece_bytes, uint64_t *sum, npk_error *err)
{
    size_t step = NPK_DIV_UP(COPY_BYTES, piece_bytes) * piece_bytes;
    void *buffer = malloc(step);
    npk_status status = buffer ? NPK_OK : npk_no_memory(err);
    *sum = 0;
    for (uint64_t at = 0; status == NPK_OK && at < size; at += step) {
        size_t bytes = NPK_MIN(size - at, step);
        status = npk_file_read(file, offset + at, buffer, bytes, err);
        if (status == NPK_OK)
            *sum += npk_checksum(NPK_CPU_SCALAR, buffer, bytes, piece_bytes, at / piece_bytes);
    }
    free(buffer);
    return status;
}

static npk_status compare_files(npk_arena *arena, const char *a, const char *b, bool *same,
                                npk_error *err)
{
    npk_file *left, *right;
    NPK_TRY(npk_file_open_in(arena, a, &left, err));
    NPK_TRY(npk_file_open_in(arena, b, &right, err));
    char *buffer = npk_arena_alloc(arena, 2, COPY_BYTES);
    if (!buffer)
        return npk_no_memory(err);
    uint64_t size = npk_file_size(left);
    *same = size == npk_file_size(right);
    for (uint64_t at = 0; *same && at < size; at += COPY_BYTES) {
        size_t bytes = NPK_MIN(size - at, COPY_BYTES);
        NPK_TRY(npk_file_read(left, at, buffer, bytes, err));
        NPK_TRY(npk_file_read(right, at, buffer + COPY_BYTES, bytes, err));
        *same = memcmp(buffer, buffer + COPY_BYTES, bytes) == 0;
    }
    return NPK_OK;
}

npk_status npk_compare_entries(const char *a, const char *b, bool *same, npk_error *err)
{
    int links = npk_os_is_link(a) + npk_os_is_link(b);
    *same = false;
    if (links == 2) {
        npk_path left, right;
        NPK_TRY(npk_os_read_link(&left, a, err));
        NPK_TRY(npk_os_read_link(&right, b, err));
        *same = npk_equal(left.text, right.text);
    }
    if (links || npk_os_kind(a) != NPK_REGULAR || npk_os_kind(b) != NPK_REGULAR)
        return NPK_OK;
    npk_arena arena = {0};
    npk_status status = compare_files(&arena, a, b, same, err);
    npk_arena_free(&arena);
    return status;
}

npk_status npk_make_dirs(const char *path, npk_error *err)
{
    if (npk_os_kind(path) == NPK_DIRECTORY)
        return NPK_OK;
    npk_path parent;
    NPK_TRY(npk_path_parent(&parent, path, err));
    if (strlen(parent.text) < strlen(path))
        NPK_TRY(npk_make_dirs(parent.text, err));
    npk_status status = npk_os_make_dir(path, err);
    return npk_os_kind(path) == NPK_DIRECTORY ? NPK_OK : status; /* another run may be making it */
}

npk_status npk_write_whole(const char *path, const void *data, size_t size, npk_error *err)
{
    npk_file *file;
    NPK_TRY(npk_file_create(path, &file, err));
    npk_status status = npk_file_write(file, 0, data, size, err);
    if (status == NPK_OK)
        status = npk_file_sync(file, err);
    npk_file_close(file);
    return status;
}

static npk_status copy_bytes(npk_job *job, const npk_file *from, npk_file *to, void *buffer,
                             npk_error *err)
{
    uint64_t size = npk_file_size(from);
    if (job) {
        NPK_TRY(npk_check_space(npk_file_path(to), npk_file_path(from), size, err));
        npk_job_begin(job, "copying", size);
    }
    for (uint64_t at = 0; at < size; at += COPY_BYTES) {
        size_t step = NPK_MIN(size - at, COPY_BYTES);
        NPK_TRY(npk_file_read(from, at, buffer, step, err));
        NPK_TRY(npk_file_write(to, at, buffer, step, err));
        if (job)
            NPK_TRY(npk_job_advance(job, step, 0, err));
    }
    return npk_file_sync(to, err);
}

static npk_status copy_file(npk_job *job, const char *from, const char *to, npk_error *err)
{
    npk_file *source, *copy = NULL;
    NPK_TRY(npk_file_open(from, &source, err));
    void *buffer = malloc(COPY_BYTES);
    npk_status status = buffer ? npk_file_create(to, &copy, err) : npk_no_memory(err);
    if (status == NPK_OK)
        status = copy_bytes(job, source, copy, buffer, err);
    free(buffer);
    npk_file_close(copy);
    npk_file_close(source);
    return status;
}

npk_status npk_check_space(const char *where, const char *name, uint64_t bytes, npk_error *err)
{
    uint64_t free_bytes = npk_os_free_bytes(where);
    if (bytes <= free_bytes)
        return NPK_OK;
    return npk_fail(err, NPK_ERR_SYSTEM, "%s: not enough space: needs %.1f MB, %.1f MB free", name,
                    (double)bytes / 1e6, (double)free_bytes / 1e6);
}

bool npk_is_same_file(const char *a, const char *b)
{
    npk_path first, second;
    return npk_os_resolve(&first, a, NULL) == NPK_OK &&
           npk_os_resolve(&second, b, NULL) == NPK_OK && npk_equal(first.text, second.text);
}

bool npk_dir_has(const char *dir, const char *name)
{
    npk_path path;
    return npk_path_join(&path, dir, name, NULL) == NPK_OK && npk_os_kind(path.text) != NPK_MISSING;
}

bool npk_is_real_directory(const char *path)
{
    return npk_os_kind(path) == NPK_DIRECTORY && !npk_os_is_link(path);
}

npk_status npk_remove_tree(const char *path, npk_error *err)
{
    if (!npk_is_real_directory(path) || npk_os_is_mount_point(path))
        return npk_os_remove(path, err);
    npk_os_make_writable(path);
    npk_arena arena = {0};
    npk_list names;
    npk_status status = npk_os_list(path, &arena, &names, err);
    for (size_t i = 0, count = status == NPK_OK ? names.count : 0; i < count; i++) {
        char *child = npk_arena_printf(&arena, "%s/%s", path, (char *)names.items[i]);
        npk_status removed = child ? npk_remove_tree(child, err) : npk_no_memory(err);
        status = removed == NPK_OK ? status : removed; /* the others go all the same */
    }
    npk_arena_free(&arena);
    return status == NPK_OK ? npk_os_remove(path, err) : status;
}

npk_status npk_link_or_copy(npk_job *job, const char *from, const char *to, npk_error *err)
{
    bool linked;
    NPK_TRY(npk_os_hard_link(from, to, &linked, err));
    if (linked)
        return NPK_OK;
    if (npk_os_is_link(from)) {
        npk_path target;
        NPK_TRY(npk_os_read_link(&target, from, err));
        return npk_make_link(target.text, to, err);
    }
    NPK_TRY(copy_file(job, from, to, err));
    npk_os_copy_permissions(from, to);
    return NPK_OK;
}

npk_status npk_link_tree(const char *from, const char *to, npk_error *err)
{
    if (npk_os_is_mount_point(from))
        return npk_fail(err, NPK_ERR_SYSTEM, "%s is a mount point; unmount it first", from);
    if (!npk_is_real_directory(from))
        return npk_link_or_copy(NULL, from, to, err);
    NPK_TRY(npk_os_make_dir(to, err));
    npk_arena arena = {0};
    npk_list names;
    npk_status status = npk_os_list(from, &arena, &names, err);
    for (size_t i = 0; status == NPK_OK && i < names.count; i++) {
        char *source = npk_arena_printf(&arena, "%s/%s", from, (char *)names.items[i]);
        char *copy = npk_arena_printf(&arena, "%s/%s", to, (char *)names.items[i]);
        status = source && copy ? npk_link_tree(source, copy, err) : npk_no_memory(err);
    }
    npk_arena_free(&arena);
    npk_os_copy_permissions(from, to);
    return status == NPK_OK ? npk_os_sync_dir(to, err) : status;
}

npk_status npk_make_link(const char *target, const char *path, npk_error *err)
{
    static const char words[] = "This copy stands in for a link. npu-pack may replace all of it.\n";
    bool linked;
    npk_path original, mark;
    NPK_TRY(npk_os_symlink(target, path, &linked, err));
    if (linked)
        return NPK_OK;
    NPK_TRY(npk_path_parent(&original, path, err));
    NPK_TRY(npk_path_from(&original, original.text, target, err));
    NPK_TRY(npk_os_resolve(&original, original.text, err));
    NPK_TRY(npk_link_tree(original.text, path, err));
    if (npk_os_kind(path) != NPK_DIRECTORY || npk_is_stand_in(path))
        return NPK_OK;
    NPK_TRY(npk_path_join(&mark, path, STAND_IN_MARK, err));
    return npk_write_whole(mark.text, words, strlen(words), err);
}

bool npk_is_stand_in(const char *dir)
{
    return npk_is_real_directory(dir) && npk_dir_has(dir, STAND_IN_MARK);
}
