/* Models by name: on the Hugging Face hub, in its cache, and in Ollama's store. */
#ifndef NPK_HUB_HUB_H
#define NPK_HUB_HUB_H

#include "base/job.h"
#include "base/path.h"

/* "hf://ORG/NAME[@REVISION][:QUANT | /FILE]", or an address on huggingface.co. */
bool npk_is_hub_name(const char *name);
bool npk_is_repository_name(const char *name); /* a bare "ORG/NAME" */

/* Gives a file or folder that has what job->need asks for. It is in the hub's cache, or lasts as
 * long as the job. */
npk_status npk_hub_locate(npk_job *job, const char *name, bool as_adapter, npk_path *path,
                          npk_error *err);

/* Makes a cache's "models--ORG--NAME" the snapshot in it. Leaves any other path alone. */
npk_status npk_hub_enter_cache(npk_path *path, npk_error *err);

/* ollama.c: "ollama://NAME[:TAG]" */
npk_status npk_ollama_locate(npk_job *job, const char *name, npk_path *path, npk_error *err);

/* quants.c: appends a line for each name of a GGUF, best source first, and a word of advice. */
void npk_list_ggufs(npk_text *text, npk_list *names);

#endif
