/* A conversation as the text that a model's own template makes of it. */
#ifndef NPK_TEXT_CHAT_H
#define NPK_TEXT_CHAT_H

#include "text/language.h"

/* Appends {role, content} to a list. */
void npk_chat_add(npk_json *messages, const char *role, const char *content);

/* Appends the prompt for the next answer, given the variables that transformers gives. `language`
 * has a template. *raised, if that is not NULL, says whether the template itself refused. */
npk_status npk_chat_render(const npk_language *language, const npk_json *messages, bool no_think,
                           npk_text *prompt, bool *raised, npk_error *err);

#endif
