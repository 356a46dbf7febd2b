/* render_template TEMPLATE VARIABLES prints what the first file makes of the JSON in the second.
 * It exits with 3 for a refusal, 4 for the template's own exception, and 1 for anything else. */
#include <stdio.h>

#include "template/template.h"

static npk_status read_file(const char *path, npk_text *text, npk_error *err)
{
    FILE *file = fopen(path, "rb");
    if (!file)
        return npk_fail(err, NPK_ERR_SYSTEM, "cannot open %s", path);
    char piece[4096];
    for (size_t size; (size = fread(piece, 1, sizeof piece, file));)
        npk_text_add(text, piece, size);
    fclose(file);
    return npk_text_check(text, err);
}

int main(int argc, char **argv)
{
    if (argc != 3)
        return 1;
    npk_arena arena = {0};
    npk_text source = {0}, out = {0};
    npk_json *variables;
    npk_template *parsed;
    npk_error err;
    bool raised = false;
    npk_status status = read_file(argv[1], &source, &err);
    if (status == NPK_OK)
        status = npk_json_load(argv[2], &arena, &variables, &err);
    if (status == NPK_OK)
        status = npk_template_parse(source.data, source.length, "chat", &arena, &parsed, &err);
    npk_text_free(&source);
    if (status == NPK_OK)
        status = npk_template_render(parsed, variables, &out, &raised, &err);
    fwrite(npk_text_get(&out), 1, out.length, stdout);
    if (status != NPK_OK)
        fputs(err.message, stderr);
    npk_text_free(&out);
    npk_arena_free(&arena);
    return status == NPK_OK ? 0 : raised ? 4 : status == NPK_ERR_INPUT ? 3 : 1;
}
