#include "base/text.h"

#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

#include "base/checked.h"
#include "base/os.h"

static bool make_room(npk_text *text, size_t extra)
{
    if (!text->failed && extra >= text->capacity - text->length) {
        size_t capacity = 2 * text->capacity + extra + 64;
        char *data = realloc(text->data, capacity);
        text->failed = !data;
        if (data) {
            text->data = data;
            text->capacity = capacity;
        }
    }
    return !text->failed;
}

void npk_text_add(npk_text *text, const void *bytes, size_t length)
{
    if (!make_room(text, length))
        return;
    if (length)
        memcpy(text->data + text->length, bytes, length);
    text->length += length;
    text->data[text->length] = '\0';
}

void npk_text_add_code_point(npk_text *text, uint32_t point)
{
    utf8proc_uint8_t bytes[4];
    npk_text_add(text, bytes, (size_t)utf8proc_encode_char((utf8proc_int32_t)point, bytes));
}

void npk_text_vprintf(npk_text *text, const char *format, va_list args)
{
    if (!make_room(text, 0))
        return;
    va_list copy;
    va_copy(copy, args);
    size_t room = text->capacity - text->length;
    int length = npk_os_format(text->data + text->length, room, format, copy);
    va_end(copy);
    text->failed |= length < 0;
    if ((size_t)length >= room && make_room(text, (size_t)length))
        npk_os_format(text->data + text->length, (size_t)length + 1, format, args);
    text->length += text->failed ? 0 : (size_t)length;
    text->data[text->length] = '\0';
}

void npk_text_printf(npk_text *text, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    npk_text_vprintf(text, format, args);
    va_end(args);
}

size_t npk_utf8_length(const char *bytes, size_t available)
{
    utf8proc_int32_t point;
    utf8proc_ssize_t length =
        utf8proc_iterate((const utf8proc_uint8_t *)bytes, (utf8proc_ssize_t)available, &point);
    return (size_t)NPK_MAX(length, 0);
}

/* How many bytes, from the first on, a JSON string holds as they are. */
static size_t unescaped_length(const char *bytes, size_t length)
{
    size_t at = 0;
    for (size_t run = 1; run && at < length; at += run) {
        uint8_t byte = (uint8_t)bytes[at];
        run = byte < 0x80 ? byte >= ' ' && byte != 0x7F && byte != '"' && byte != '\\'
                          : npk_utf8_length(bytes + at, length - at);
    }
    return at;
}

void npk_text_quote(npk_text *text, const char *bytes, size_t length)
{
    static const char special[] = "\"\\\n\r\t", letters[] = "\"\\nrt";
    npk_text_add(text, "\"", 1);
    for (size_t at = 0; at < length; at++) {
        size_t run = unescaped_length(bytes + at, length - at);
        npk_text_add(text, bytes + at, run);
        if ((at += run) == length)
            break;
        const char *found = memchr(special, bytes[at], sizeof special - 1);
        if (found)
            npk_text_printf(text, "\\%c", letters[found - special]);
        else
            npk_text_printf(text, "\\u%04x", (uint8_t)bytes[at] < 0x80 ? bytes[at] : 0xFFFD);
    }
    npk_text_add(text, "\"", 1);
}

size_t npk_printable_length(const char *at, size_t left)
{
    const uint8_t *byte = (const uint8_t *)at;
    size_t run = npk_utf8_length(at, left);
    bool c1_control = run == 2 && byte[0] == 0xC2 && byte[1] < 0xA0;
    return c1_control || *byte < 0x20 || *byte == 0x7F ? 0 : run;
}

void npk_text_escape(npk_text *text, const char *name)
{
    for (size_t at = 0, length = strlen(name); at < length;) {
        const uint8_t *byte = (const uint8_t *)name + at;
        size_t run = npk_printable_length(name + at, length - at);
        if (!run) {
            npk_text_printf(text, "\\x%02x", *byte);
            run = 1;
        } else {
            npk_text_add(text, byte, run);
        }
        at += run;
    }
}

npk_status npk_text_check(const npk_text *text, npk_error *err)
{
    return text->failed ? npk_no_memory(err) : NPK_OK;
}

const char *npk_text_get(const npk_text *text)
{
    return text->length ? text->data : "";
}

void npk_text_free(npk_text *text)
{
    free(text->data);
    *text = (npk_text){0};
}

bool npk_equal(const char *a, const char *b)
{
    return a && b && strcmp(a, b) == 0;
}

bool npk_bytes_hold(const char *bytes, size_t size, const char *word)
{
    for (size_t at = 0, length = strlen(word); at + length <= size; at++)
        if (bytes[at] == *word && memcmp(bytes + at, word, length) == 0)
            return true;
    return false;
}

bool npk_starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

bool npk_ends_with(const char *text, const char *suffix)
{
    size_t length = strlen(text), tail = strlen(suffix);
    return length >= tail && memcmp(text + length - tail, suffix, tail) == 0;
}

static bool matches(const char *text, const char *pattern, size_t size)
{
    bool open_start = *pattern == '*', open_end = size > 1 && pattern[size - 1] == '*';
    size_t length = strlen(text), wanted = size - open_start - open_end;
    for (size_t at = 0; at + wanted <= length && (open_start || !at); at++)
        if ((open_end || at + wanted == length) &&
            memcmp(text + at, pattern + open_start, wanted) == 0)
            return true;
    return false;
}

bool npk_matches_any(const char *text, const char *patterns)
{
    for (size_t size; *patterns; patterns += size + (patterns[size] == ' ')) {
        size = strcspn(patterns, " ");
        if (matches(text, patterns, size))
            return true;
    }
    return false;
}
