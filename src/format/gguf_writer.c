#include "format/gguf_writer.h"

#include "base/bytes.h"
#include "base/checked.h"

static void add_u32(npk_text *text, uint32_t value)
{
    npk_text_add(text, &value, sizeof value);
}

static void add_u64(npk_text *text, uint64_t value)
{
    npk_text_add(text, &value, sizeof value);
}

static void add_string(npk_text *text, const char *value)
{
    add_u64(text, strlen(value));
    npk_text_add(text, value, strlen(value));
}

static npk_text *begin_value(npk_gguf_writer *writer, const char *key, npk_gguf_kind kind)
{
    writer->value_count++;
    add_string(&writer->values, key);
    add_u32(&writer->values, kind);
    return &writer->values;
}

void npk_gguf_put_u32(npk_gguf_writer *writer, const char *key, uint32_t value)
{
    add_u32(begin_value(writer, key, NPK_GGUF_U32), value);
}

void npk_gguf_put_f32(npk_gguf_writer *writer, const char *key, float value)
{
    add_u32(begin_value(writer, key, NPK_GGUF_F32), npk_load_u32(&value));
}

void npk_gguf_put_bool(npk_gguf_writer *writer, const char *key, bool value)
{
    uint8_t byte = value;
    npk_text_add(begin_value(writer, key, NPK_GGUF_BOOL), &byte, 1);
}

void npk_gguf_put_string(npk_gguf_writer *writer, const char *key, const char *value)
{
    add_string(begin_value(writer, key, NPK_GGUF_STRING), value);
}

void npk_gguf_put_array(npk_gguf_writer *writer, const char *key, npk_gguf_kind kind, size_t count)
{
    add_u32(begin_value(writer, key, NPK_GGUF_ARRAY), kind);
    add_u64(&writer->values, count);
}

void npk_gguf_push_i32(npk_gguf_writer *writer, int32_t value)
{
    add_u32(&writer->values, (uint32_t)value);
}

void npk_gguf_push_string(npk_gguf_writer *writer, const char *value)
{
    add_string(&writer->values, value);
}

uint64_t npk_gguf_put_tensor(npk_gguf_writer *writer, const char *name, uint32_t type_id,
                             uint32_t rows, uint32_t cols, uint64_t size)
{
    uint64_t offset = writer->data_bytes;
    writer->tensor_count++;
    writer->data_bytes += NPK_ROUND_UP(size, NPK_GGUF_WRITER_ALIGNMENT);
    add_string(&writer->table, name);
    add_u32(&writer->table, rows ? 2 : 1);
    add_u64(&writer->table, cols);
    if (rows)
        add_u64(&writer->table, rows);
    add_u32(&writer->table, type_id);
    add_u64(&writer->table, offset);
    return offset;
}

npk_status npk_gguf_writer_finish(npk_gguf_writer *writer, npk_text *header, npk_error *err)
{
    static const uint8_t zeros[NPK_GGUF_WRITER_ALIGNMENT];
    npk_text_add(header, "GGUF", 4);
    add_u32(header, 3);
    add_u64(header, writer->tensor_count);
    add_u64(header, writer->value_count);
    npk_text_add(header, npk_text_get(&writer->values), writer->values.length);
    npk_text_add(header, npk_text_get(&writer->table), writer->table.length);
    npk_text_add(header, zeros, NPK_ROUND_UP(header->length, sizeof zeros) - header->length);
    header->failed |= writer->values.failed || writer->table.failed;
    npk_text_free(&writer->values);
    npk_text_free(&writer->table);
    return npk_text_check(header, err);
}
