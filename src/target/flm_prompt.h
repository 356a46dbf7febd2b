/* FastFlowLM edits the end of every prompt without looking at it, as the entry's details.family
 * says. The wrong family for a template cuts off the assistant's header. */
#ifndef NPK_TARGET_FLM_PROMPT_H
#define NPK_TARGET_FLM_PROMPT_H

#include "base/job.h"

/* The family for `chat_template`, among those that share an engine with `base_family`. Adds a
 * notice if none suits it. */
const char *npk_prompt_family(npk_job *job, const char *base_family, const char *chat_template);

typedef struct {
    size_t dropped;  /* tokens, from the end of the rendered prompt */
    const char *fed; /* in their place */
} npk_prompt_edit;

/* What FastFlowLM does to each prompt of a model of our family `family`, once it is installed. */
npk_prompt_edit npk_flm_prompt_edit(npk_job *job, const char *family, const char *chat_template,
                                    bool no_think);

#endif
