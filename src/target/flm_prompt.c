#include "target/flm_prompt.h"

#include <string.h>

/* Earlier turns may mention the tag too, so only the part that opens the answer is looked at. */
static bool opens_with_thinking(const char *chat_template)
{
    const char *last = chat_template;
    for (const char *at = last; (at = strstr(at, "add_generation_prompt")); at++)
        last = at;
    return strstr(last, "<think>") != NULL;
}

const char *npk_prompt_family(npk_job *job, const char *base_family, const char *chat_template)
{
    bool thinks = opens_with_thinking(chat_template);
    if (strstr(chat_template, "| truncate") || strstr(chat_template, "|truncate"))
        npk_notice(job, "the chat template uses the filter truncate, on which FastFlowLM fails");
    if (npk_matches_any(base_family, "qwen3 qwen3-tk qwen3-it"))
        return strstr(chat_template, "enable_thinking") ? "qwen3"
               : thinks                                 ? "qwen3-tk"
                                                        : "qwen3-it";
    if (npk_matches_any(base_family, "lfm2 lfm2.5-tk"))
        return thinks ? "lfm2.5-tk" : "lfm2";
    if (npk_matches_any(base_family, "qwen3.5 qwen3.6-moe") && !thinks)
        npk_notice(job,
                   "the chat template does not open the answer with <think>, but FastFlowLM's %s "
                   "engine drops the last 2 or 4 tokens of each prompt for that block, so it will "
                   "cut off the assistant's header; use the base model's template",
                   base_family);
    return base_family;
}

npk_prompt_edit npk_flm_prompt_edit(npk_job *job, const char *family, const char *chat_template,
                                    bool no_think)
{
    const char *chosen = npk_prompt_family(
        job, npk_starts_with(family, "qwen35") ? "qwen3.5" : family, chat_template);
    if (no_think && npk_matches_any(chosen, "qwen3 qwen3.5"))
        return (npk_prompt_edit){4, "<think>\n\n</think>\n\n"};
    if (npk_matches_any(chosen, "*-tk qwen3.5"))
        return (npk_prompt_edit){2, "<think>\n"};
    return (npk_prompt_edit){0, ""};
}
