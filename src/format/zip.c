#include "format/zip.h"

#include <string.h>

#include "base/bytes.h"
#include "base/checked.h"
#include "format/limits.h"

/* The fixed parts of the records, in bytes. A file ends with END, and over 4 GiB or 65,535 members
 * has END_64 and its LOCATOR before that. */
enum { LOCAL = 30, CENTRAL = 46, END = 22, LOCATOR = 20, END_64 = 56 };
enum { MAX_DIRECTORY_BYTES = 64 << 20 };

static npk_status damaged(const npk_file *file, npk_error *err)
{
    return npk_refuse(err,
                      "%s is not a whole archive as PyTorch 1.6 and later save them; "
                      "download it again, or use the model's safetensors",
                      npk_file_path(file));
}

static npk_status find_directory(const npk_file *file, npk_zip_member *directory, npk_error *err)
{
    uint8_t tail[LOCATOR + END], wide[END_64];
    uint64_t size = npk_file_size(file);
    if (size < sizeof tail)
        return damaged(file, err);
    NPK_TRY(npk_file_read(file, size - sizeof tail, tail, sizeof tail, err));
    if (memcmp(tail + LOCATOR, "PK\5\6", 4) != 0)
        return damaged(file, err);
    *directory =
        (npk_zip_member){npk_load_u32(tail + LOCATOR + 16), npk_load_u32(tail + LOCATOR + 12)};
    if (memcmp(tail, "PK\6\7", 4) == 0 && npk_fits(npk_load_u64(tail + 8), END_64, size)) {
        NPK_TRY(npk_file_read(file, npk_load_u64(tail + 8), wide, END_64, err));
        *directory = (npk_zip_member){npk_load_u64(wide + 48), npk_load_u64(wide + 40)};
    }
    bool sound = npk_fits(directory->offset, directory->size, size) &&
                 directory->size <= MAX_DIRECTORY_BYTES;
    return sound ? NPK_OK : damaged(file, err);
}

/* The size, the compressed size and the offset. One that is all ones is in extra field 1. */
static void read_numbers(const uint8_t *record, const uint8_t *extra, const uint8_t *end,
                         uint64_t numbers[3])
{
    static const size_t places[] = {24, 20, 42};
    while (end - extra >= 4 && npk_load_u16(extra) != 1)
        extra += NPK_MIN(4 + npk_load_u16(extra + 2), end - extra);
    extra += NPK_MIN(4, end - extra);
    for (size_t i = 0; i < 3; i++) {
        numbers[i] = npk_load_u32(record + places[i]);
        if (numbers[i] == UINT32_MAX && end - extra >= 8) {
            numbers[i] = npk_load_u64(extra);
            extra += 8;
        }
    }
}

npk_status npk_zip_read(npk_arena *arena, const npk_file *file, npk_index *members, npk_error *err)
{
    npk_zip_member directory;
    NPK_TRY(find_directory(file, &directory, err));
    uint8_t *record = npk_arena_alloc(arena, directory.size + 1, 1), local[LOCAL];
    if (!record)
        return npk_no_memory(err);
    NPK_TRY(npk_file_read(file, directory.offset, record, directory.size, err));
    for (size_t left = directory.size, length; left; left -= length, record += length) {
        if (left < CENTRAL || memcmp(record, "PK\1\2", 4) != 0 || members->count > NPK_MAX_TENSORS)
            return damaged(file, err);
        size_t name = npk_load_u16(record + 28), extra = npk_load_u16(record + 30);
        length = CENTRAL + name + extra + npk_load_u16(record + 32);
        if (length > left)
            return damaged(file, err);
        uint64_t numbers[3];
        read_numbers(record, record + CENTRAL + name, record + CENTRAL + name + extra, numbers);
        if (npk_load_u16(record + 10) || !npk_fits(numbers[2], LOCAL, npk_file_size(file)))
            return damaged(file, err);
        NPK_TRY(npk_file_read(file, numbers[2], local, LOCAL, err));
        npk_zip_member *member = npk_arena_alloc(arena, 1, sizeof *member);
        const char *path = npk_arena_copy(arena, (const char *)record + CENTRAL, name);
        if (!member || !path)
            return npk_no_memory(err);
        *member = (npk_zip_member){
            numbers[2] + LOCAL + npk_load_u16(local + 26) + npk_load_u16(local + 28), numbers[0]};
        if (!npk_fits(member->offset, member->size, npk_file_size(file)))
            return damaged(file, err);
        NPK_TRY(npk_index_put(members, arena, strchr(path, '/') ? strchr(path, '/') + 1 : path,
                              member, err));
    }
    return NPK_OK;
}
