/* Parts of commands that the user will paste: into sh, or on Windows into PowerShell. One argument
 * is npk_shell_word, in text.h. */
#ifndef NPK_BASE_SHELL_H
#define NPK_BASE_SHELL_H

#include "base/text.h"

/* As one argument, the path of `name`, which needs no quotes, in `dir`. */
void npk_shell_add_below(npk_text *command, const char *dir, const char *name);

/* A whole command that sets a variable; and what sets it in front of another command. */
void npk_shell_add_export(npk_text *command, const char *name, const char *value);
void npk_shell_add_setting(npk_text *command, const char *name, const char *value);

#endif
