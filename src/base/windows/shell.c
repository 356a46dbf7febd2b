/* PowerShell's syntax. */
#include "base/shell.h"

#include <stdio.h>
#include <string.h>

/* In single quotes only those are special, the curly ones too, and they are doubled. What does not
 * print is shown as a question mark. */
static npk_word quote(const char *text, const char *prefix, bool quoted)
{
    npk_word word;
    char *to = word.text, *end = word.text + sizeof word.text - 16;
    to += snprintf(to, 8, "%s%s", quoted ? "'" : "", prefix);
    for (size_t left = strlen(text), run; left && to < end; text += run, left -= run) {
        char letter[5] = "?";
        run = npk_printable_length(text, left);
        memcpy(letter, text, run);
        run += !run;
        bool is_quote = npk_matches_any(letter, "' \u2018 \u2019 \u201A \u201B");
        to += snprintf(to, 9, "%s%s", letter, is_quote ? letter : "");
    }
    snprintf(to, 2, "%s", quoted ? "'" : "");
    return word;
}

npk_word npk_shell_word(const char *path)
{
    static const char plain[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+.:/\\";
    return quote(path, *path == '-' ? "./" : "", !*path || path[strspn(path, plain)]);
}

void npk_shell_add_below(npk_text *command, const char *dir, const char *name)
{
    npk_word path;
    snprintf(path.text, sizeof path.text, "%s/%s", dir, name);
    npk_text_printf(command, "%s", npk_shell_word(path.text).text);
}

void npk_shell_add_export(npk_text *command, const char *name, const char *value)
{
    npk_text_printf(command, "$env:%s = %s", name, quote(value, "", true).text);
}

void npk_shell_add_setting(npk_text *command, const char *name, const char *value)
{
    npk_shell_add_export(command, name, value);
    npk_text_printf(command, "; ");
}
