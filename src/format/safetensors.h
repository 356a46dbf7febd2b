/* The safetensors framing, which a Q4NX container shares:
 *
 *     u64 L | L bytes of JSON: name -> {dtype, shape, data_offsets} | data
 *
 * No order or alignment is assumed, and gaps are allowed. Everything lives in the caller's arena,
 * open files included, and may be read by many threads. */
#ifndef NPK_FORMAT_SAFETENSORS_H
#define NPK_FORMAT_SAFETENSORS_H

#include "base/json.h"
#include "base/os.h"
#include "format/limits.h"

typedef struct {
    const char *name;
    const char *dtype; /* as the header spells it, known to us or not */
    uint32_t rank;
    uint64_t shape[NPK_MAX_RANK];
    const npk_file *file;
    uint64_t offset; /* from the start of `file` */
    uint64_t size;
    uint64_t row_stride, col_stride; /* in items, if it is a view into its bytes; or both 0 */
} npk_safetensors_entry;

typedef struct npk_safetensors {
    const char *path; /* as given */
    npk_list files;   /* of npk_file: one, or the shards in the order of their names */
    npk_list entries; /* of npk_safetensors_entry, in the order of the headers */
    npk_index by_name;
    const npk_json *metadata; /* the first file's __metadata__, or NULL */
    npk_list regions;         /* of npk_regions, one for each file */
    uint64_t header_bytes;    /* L, summed over the files */
} npk_safetensors;

/* One file. Every entry is known to lie inside it, to overlap no other, and, if we know its dtype,
 * to have the size of its shape. */
npk_status npk_safetensors_open(npk_arena *arena, const char *path, npk_safetensors **set,
                                npk_error *err);

/* A Hugging Face folder: the shards that model.safetensors.index.json lists, or else
 * model.safetensors, or else its only .safetensors file, or else pytorch_model.bin or its shards.
 * Every missing shard is named. */
npk_status npk_safetensors_open_folder(npk_arena *arena, const char *dir, npk_safetensors **set,
                                       npk_error *err);

/* The steps of both. The first makes an empty set, or returns NULL for want of memory. The second
 * adds a file, whose names displace earlier ones. */
npk_safetensors *npk_safetensors_new(npk_arena *arena, const char *path);
npk_status npk_safetensors_add_file(npk_safetensors *set, npk_arena *arena, const char *path,
                                    npk_error *err);

/* torch.c: a file whose name ends in .bin is PyTorch's, and gives the same entries. Its tensors may
 * overlap. */
npk_status npk_torch_add_tensors(npk_safetensors *set, npk_arena *arena, const npk_file *file,
                                 npk_error *err);

/* Whether a file that starts with these bytes has this framing, sound or not. */
enum { NPK_SAFETENSORS_HEAD_BYTES = 9 };
bool npk_safetensors_starts(const uint8_t head[NPK_SAFETENSORS_HEAD_BYTES]);

const npk_safetensors_entry *npk_safetensors_find(const npk_safetensors *set, const char *name);

/* Refuses a file that ends in zeros where weights should be, as an unfinished download does. */
npk_status npk_safetensors_check_tail(const npk_safetensors *set, npk_error *err);

/* The bytes of one item, or 0 for a dtype that we do not know. */
size_t npk_safetensors_item_size(const char *dtype);

/* Appends the shape and dtype, as in "[16,8,4736] I8". */
void npk_safetensors_shape_text(npk_text *text, const npk_safetensors_entry *entry);

/* Appends L and the JSON for `entries`, in their order, without white space, and padded with spaces
 * until L is a multiple of `multiple`. Here an entry's `offset` counts from the end of the header,
 * and `file` is ignored. `metadata` is NULL or an object of strings, and comes last. */
void npk_safetensors_write_header(npk_text *text, const npk_safetensors_entry *entries,
                                  size_t count, const npk_json *metadata, size_t multiple);

#endif
