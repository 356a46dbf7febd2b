#include "base/shell.h"

#include <stdio.h>
#include <string.h>

/* Single quotes hold anything that prints. $'..' spells the rest. */
npk_word npk_shell_word(const char *path)
{
    static const char plain[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+.,:/@";
    npk_word word;
    size_t length = strlen(path), printed = 0, run;
    while (printed < length && (run = npk_printable_length(path + printed, length - printed)))
        printed += run;
    bool spelt = printed < length, quoted = !length || strspn(path, plain) < length;
    char *to = word.text, *end = word.text + sizeof word.text - 8;
    to += snprintf(to, 8, "%s%s", spelt ? "$'" : quoted ? "'" : "", *path == '-' ? "./" : "");
    for (const uint8_t *byte = (const uint8_t *)path; *byte && to < end; byte++) {
        if (spelt && !strchr(plain, *byte))
            to += snprintf(to, 5, "\\%03o", *byte);
        else if (*byte == '\'')
            to += snprintf(to, 5, "'\\''");
        else
            *to++ = (char)*byte;
    }
    snprintf(to, 2, "%s", quoted ? "'" : "");
    return word;
}

void npk_shell_add_below(npk_text *command, const char *dir, const char *name)
{
    npk_text_printf(command, "%s/%s", npk_shell_word(dir).text, name);
}

void npk_shell_add_export(npk_text *command, const char *name, const char *value)
{
    npk_text_printf(command, "export %s=%s", name, npk_shell_word(value).text);
}

void npk_shell_add_setting(npk_text *command, const char *name, const char *value)
{
    npk_text_printf(command, "%s=%s ", name, npk_shell_word(value).text);
}
