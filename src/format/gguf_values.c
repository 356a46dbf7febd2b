/* Typed access to a GGUF's metadata. */
#include "base/bytes.h"
#include "format/gguf_part.h"

size_t npk_gguf_item_size(npk_gguf_kind kind)
{
    static const uint8_t sizes[] = {
        [NPK_GGUF_U8] = 1,  [NPK_GGUF_I8] = 1,  [NPK_GGUF_BOOL] = 1, [NPK_GGUF_U16] = 2,
        [NPK_GGUF_I16] = 2, [NPK_GGUF_U32] = 4, [NPK_GGUF_I32] = 4,  [NPK_GGUF_F32] = 4,
        [NPK_GGUF_U64] = 8, [NPK_GGUF_I64] = 8, [NPK_GGUF_F64] = 8};
    return kind < sizeof sizes ? sizes[kind] : 0;
}

const npk_gguf_value *npk_gguf_find(const npk_gguf *gguf, const char *key)
{
    return npk_index_get(&gguf->values_by_key, key);
}

static const uint8_t *number_at(const npk_gguf_value *value, size_t i)
{
    bool exists = value && value->numbers && i < value->count;
    return exists ? value->numbers + i * npk_gguf_item_size(value->kind) : NULL;
}

bool npk_gguf_int_at(const npk_gguf_value *value, size_t i, int64_t *out)
{
    const uint8_t *item = number_at(value, i);
    if (!item || value->kind == NPK_GGUF_F32 || value->kind == NPK_GGUF_F64)
        return false;
    bool is_signed = value->kind == NPK_GGUF_I8 || value->kind == NPK_GGUF_I16 ||
                     value->kind == NPK_GGUF_I32 || value->kind == NPK_GGUF_I64;
    size_t size = npk_gguf_item_size(value->kind);
    int64_t number = is_signed && item[size - 1] & 0x80 ? -1 : 0; /* the sign, extended */
    memcpy(&number, item, size);
    if (number < 0 && !is_signed)
        return false;
    *out = number;
    return true;
}

bool npk_gguf_real_at(const npk_gguf_value *value, size_t i, double *out)
{
    const uint8_t *item = number_at(value, i);
    int64_t whole;
    if (npk_gguf_int_at(value, i, &whole))
        *out = (double)whole;
    else if (item && value->kind == NPK_GGUF_F32)
        *out = npk_load_f32(item);
    else if (item && value->kind == NPK_GGUF_F64)
        memcpy(out, item, sizeof *out);
    else
        return false;
    return true;
}

const npk_gguf_string *npk_gguf_string_at(const npk_gguf_value *value, size_t i)
{
    return value && value->strings && i < value->count ? &value->strings[i] : NULL;
}

static const npk_gguf_value *find_scalar(const npk_gguf *gguf, const char *key)
{
    const npk_gguf_value *value = npk_gguf_find(gguf, key);
    return value && !value->is_array ? value : NULL;
}

int64_t npk_gguf_get_int(const npk_gguf *gguf, const char *key, int64_t fallback)
{
    npk_gguf_int_at(find_scalar(gguf, key), 0, &fallback);
    return fallback;
}

double npk_gguf_get_real(const npk_gguf *gguf, const char *key, double fallback)
{
    npk_gguf_real_at(find_scalar(gguf, key), 0, &fallback);
    return fallback;
}

bool npk_gguf_get_bool(const npk_gguf *gguf, const char *key, bool fallback)
{
    return npk_gguf_get_int(gguf, key, fallback) != 0;
}

const char *npk_gguf_get_string(const npk_gguf *gguf, const char *key, const char *fallback)
{
    const npk_gguf_string *string = npk_gguf_string_at(find_scalar(gguf, key), 0);
    return string ? string->text : fallback;
}
