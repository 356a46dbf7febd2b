/* FastFlowLM edits the end of every prompt without looking at it, as the entry's details.family
 * says. The wrong family for a template cuts off the assistant's header. */
#ifndef NPK_COMMAND_INSTALL_PROMPT_H
#define NPK_COMMAND_INSTALL_PROMPT_H

#include "base/job.h"

/* The family for `chat_template`, among those that share an engine with `base_family`. Adds a
 * notice if none suits it. */
const char *npk_prompt_family(npk_job *job, const char *base_family, const char *chat_template);

#endif
