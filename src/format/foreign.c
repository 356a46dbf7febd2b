#include "format/foreign.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/bytes.h"
#include "base/checked.h"
#include "base/files.h"
#include "base/text.h"

enum { HEAD_BYTES = 512, EXCERPT_BYTES = 60 };

#define USE_SAFETENSORS "; use the model's safetensors files or a GGUF"
#define USE_GGUF        "a GGML file from before GGUF; download a GGUF of the model"

static const struct {
    const char *magic, *description;
} signatures[] = {
    {"PK\x03\x04", "a zip archive or a PyTorch checkpoint; unpack the one, or use the safetensors "
                   "files of the other"},
    {"\x80\x02", "a Python pickle, as old PyTorch checkpoints are" USE_SAFETENSORS},
    {"\x80\x04", "a Python pickle, as old PyTorch checkpoints are" USE_SAFETENSORS},
    {"\x89HDF", "an HDF5 file, as Keras writes" USE_SAFETENSORS},
    {"\x93NUMPY", "a NumPy array" USE_SAFETENSORS},
    {"\x1F\x8B", "compressed with gzip; unpack it first"},
    {"\x28\xB5\x2F\xFD", "compressed with zstd; unpack it first"},
    {"\xFD\x37zXZ", "compressed with xz; unpack it first"},
    {"7z\xBC\xAF", "a 7-Zip archive; unpack it first"},
    {"lmgg", USE_GGUF},
    {"fmgg", USE_GGUF},
    {"tjgg", USE_GGUF},
    {"MZqFpD", "a llamafile; unzip it and use the GGUF inside"},
    {"GGUF", "a GGUF; give that file itself"},
    {"HAD1", "a Hadamard sign table; give the directory that holds it"},
    {"xclbin2", "a compiled NPU kernel; give the model's directory"},
    {"/annex/objects/", "a git-annex pointer; run 'git annex get' on it"},
};

bool npk_has_extension(const char *name, const char *extension)
{
    const char *dot = strrchr(name, '.');
    return dot && !npk_starts_with(name, "._") && strcasecmp(dot, extension) == 0;
}

npk_quoted_name npk_quoted(const char *name)
{
    npk_quoted_name quoted;
    npk_text escaped = {0};
    npk_text_escape(&escaped, name);
    const char *text = npk_text_get(&escaped);
    size_t shown = NPK_MIN(escaped.length, sizeof quoted.text - sizeof "'...'");
    while (shown && (text[shown] & 0xC0) == 0x80)
        shown--;
    snprintf(quoted.text, sizeof quoted.text, "'%.*s%s'", (int)shown, text,
             shown < escaped.length ? "..." : "");
    npk_text_free(&escaped);
    return quoted;
}

static bool is_text(const char *head, size_t size)
{
    for (size_t i = 0; i < size; i++)
        if ((uint8_t)head[i] < 0x20 && !isspace((uint8_t)head[i]))
            return false;
    return true;
}

static npk_status refuse_text(const char *path, char *text, const char *expected, npk_error *err)
{
    if (npk_starts_with(text, "\xEF\xBB\xBF"))
        text += 3;
    text += strspn(text, " \t\r\n");
    if (npk_starts_with(text, "version https://git-lfs")) {
        const char *line = strstr(text, "\nsize ");
        uint64_t size = line ? strtoull(line + strlen("\nsize "), NULL, 10) : 0;
        double unit = size < 1000000000 ? 1e6 : 1e9;
        return npk_refuse(err,
                          "%s is a Git LFS pointer to a file of %.1f %s (%" PRIu64 " bytes); run "
                          "'git lfs pull'",
                          path, (double)size / unit, unit < 1e9 ? "MB" : "GB", size);
    }
    if (!*text)
        return npk_refuse(err, "%s is empty; download it again", path);
    if (*text == '<')
        return npk_refuse(err,
                          "%s is an HTML page, not %s. The download saved an error or a login "
                          "page; check the address and your access, and download it again",
                          path, expected);
    if (*text == '{' && !npk_starts_with(text, "{\"error\""))
        return npk_refuse(err, "%s is a JSON file, not %s; give the folder that holds the model",
                          path, expected);
    size_t line_length = strcspn(text, "\r\n");
    text[NPK_MIN(line_length, EXCERPT_BYTES)] = '\0';
    return npk_refuse(err,
                      "%s is a text file that starts with %s, not %s. If a download saved it, "
                      "check the address and download it again",
                      path, npk_quoted(text).text, expected);
}

npk_status npk_refuse_foreign(const npk_file *file, const char *expected, npk_error *err)
{
    const char *path = npk_file_path(file);
    char head[HEAD_BYTES + 1] = {0};
    size_t size = NPK_MIN(npk_file_size(file), HEAD_BYTES);
    if (!size)
        return npk_refuse(err, "%s is empty; download it again", path);
    NPK_TRY(npk_file_read(file, 0, head, size, err));

    for (size_t i = 0; i < NPK_COUNT(signatures); i++)
        if (npk_starts_with(head, signatures[i].magic))
            return npk_refuse(err, "%s is %s", path, signatures[i].description);
    if (npk_all_zero(head, size))
        return npk_refuse(err,
                          "%s starts with zeros. It looks like an unfinished download; download "
                          "it again",
                          path);
    if (is_text(head, size))
        return refuse_text(path, head, expected, err);
    if (size < 9)
        return npk_refuse(err, "%s is truncated: it has only %zu bytes. Download it again", path,
                          size);
    const uint8_t *bytes = (const uint8_t *)head;
    return npk_refuse(err, "%s is not %s: it starts with the bytes %02x %02x %02x %02x", path,
                      expected, bytes[0], bytes[1], bytes[2], bytes[3]);
}

static bool looks_like_failed_download(const char *head, size_t size)
{
    const char *text = head + (npk_starts_with(head, "\xEF\xBB\xBF") ? 3 : 0);
    text += strspn(text, " \t\r\n");
    bool blank = (size_t)(text - head) == size && size < HEAD_BYTES;
    return blank || npk_all_zero(head, size) || npk_starts_with(text, "version https://git-lfs") ||
           npk_starts_with(text, "/annex/objects/") || npk_starts_with(text, "{\"error\"") ||
           npk_starts_with(text, "Entry not found") || strncasecmp(text, "<!doctype ", 10) == 0 ||
           strncasecmp(text, "<html", 5) == 0;
}

npk_status npk_refuse_failed_download(const char *path, const char *expected, npk_error *err)
{
    npk_file *file;
    char head[HEAD_BYTES + 1] = {0};
    NPK_TRY(npk_file_open(path, &file, err));
    size_t size = NPK_MIN(npk_file_size(file), HEAD_BYTES);
    npk_status status = npk_file_read(file, 0, head, size, err);
    if (status == NPK_OK && looks_like_failed_download(head, size))
        status = npk_refuse_foreign(file, expected, err);
    npk_file_close(file);
    return status;
}

npk_status npk_read_model_text(const char *dir, const char *name, size_t limit, npk_arena *arena,
                               char **text, size_t *size, npk_error *err)
{
    npk_path path;
    *text = NULL;
    if (!npk_dir_has(dir, name))
        return NPK_OK;
    NPK_TRY(npk_path_join(&path, dir, name, err));
    NPK_TRY(npk_refuse_failed_download(path.text, "a model's text file", err));
    NPK_TRY(npk_read_text(path.text, limit, text, size, err));
    return npk_arena_own(arena, free, *text, err);
}

npk_status npk_read_model_json(const char *dir, const char *name, npk_arena *arena, npk_json **tree,
                               npk_error *err)
{
    npk_path path;
    *tree = NULL;
    if (!npk_dir_has(dir, name))
        return NPK_OK;
    NPK_TRY(npk_path_join(&path, dir, name, err));
    NPK_TRY(npk_refuse_failed_download(path.text, "a JSON object", err));
    return npk_json_load(path.text, arena, tree, err);
}
