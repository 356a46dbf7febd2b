/* Chat templates: the part of Jinja that released models use, with transformers' settings.
 *
 * A template is untrusted. It sees nothing but its variables and the clock, and its steps, depth,
 * memory and output are limited. docs/templates.md lists the language and the limits.
 * A refusal is NPK_ERR_INPUT and reads "<origin>: line <n>: <reason>". */
#ifndef NPK_TEMPLATE_TEMPLATE_H
#define NPK_TEMPLATE_TEMPLATE_H

#include "base/json.h"

typedef struct npk_template npk_template;

/* *out lives in `arena`, and may be rendered from many threads. `origin` names the text in errors.
 * Neither `text` nor `origin` is kept. */
npk_status npk_template_parse(const char *text, size_t size, const char *origin, npk_arena *arena,
                              npk_template **out, npk_error *err);

/* `variables` is a JSON object (messages, tools, add_generation_prompt, bos_token, ...), in which
 * null is none. Appends to `out`; a refusal appends nothing.
 *
 * *raised, unless `raised` is NULL, says whether the template itself refused the conversation by
 * calling raise_exception(); the reason is then the template's own words. Any other refusal is a
 * construct that is not supported, a limit, or an error that Jinja reports too. */
npk_status npk_template_render(const npk_template *template_, const npk_json *variables,
                               npk_text *out, bool *raised, npk_error *err);

#endif
