#include "command/import/card.h"

#include <stdlib.h>
#include <string.h>

#include "base/files.h"
#include "format/gguf.h"
#include "q4nx/records.h"
#include "target/flm_bases.h"

#define CARD "README.md"

enum { MAX_CARD_BYTES = 1 << 20 };

/* From a GGUF, or from the YAML at the top of the source's own card, where a value follows its key
 * or is the first of a list. NULL if it is not stated. */
static const char *stated(const npk_model *model, const char *card, const char *key,
                          const char *gguf_key, npk_arena *arena)
{
    if (model->gguf)
        return npk_gguf_get_string(model->gguf, gguf_key, NULL);
    const char *end = card && npk_starts_with(card, "---") ? strstr(card, "\n---") : NULL,
               *at = end ? strstr(card, key) : NULL;
    if (!at || at > end)
        return NULL;
    at += strlen(key);
    at += strspn(at, " \r\n-\"'");
    return at < end ? npk_arena_copy(arena, at, strcspn(at, "\r\n\"'")) : NULL;
}

/* As code, which nothing in the value can end. */
static void add_row(npk_text *text, const char *label, const char *value)
{
    if (!value)
        return;
    npk_text_printf(text, "- %s: `", label);
    size_t start = text->length;
    npk_text_escape(text, value);
    for (size_t i = start; i < text->length; i++)
        if (text->data[i] == '`')
            text->data[i] = '\'';
    npk_text_printf(text, "`\n");
}

static void describe(npk_text *text, const npk_manifest *manifest, npk_plan *plan, const char *card)
{
    const npk_model *model = plan->model;
    const char *licence = stated(model, card, "\nlicense:", "general.license", &plan->arena);
    const npk_target *target = plan->encoding->target;
    npk_flm_match match = npk_flm_find_base(model);
    bool has_base = target->places && !target->builds_kernels && match.matches;
    npk_choice best = NPK_CHOSEN_BY_MINMAX;
    size_t requantised = 0;
    for (const npk_step *step = plan->steps; step < plan->steps + plan->count; step++) {
        requantised += step->record.route == NPK_ROUTE_REQUANT;
        best = step->record.route == NPK_ROUTE_REQUANT && step->record.choice > best
                   ? step->record.choice
                   : best;
    }

    npk_text_printf(text, "# A %s model for %s\n\n", model->family->name, target->label);
    add_row(text, "Source",
            manifest->source_repository ? manifest->source_repository : model->name);
    add_row(text, "Revision", manifest->source_revision);
    for (size_t i = 0; i < model->adapters.count; i++)
        add_row(text, "Adapter", model->adapters.items[i]);
    add_row(text, "Tuned from",
            stated(model, card, "\nbase_model:", "general.base_model.0.name", &plan->arena));
    add_row(text, "Licence of the source", licence ? licence : "not stated; see the source");
    add_row(text, "Kernels", has_base ? match.base->tag : NULL);
    add_row(text, "Encoding", plan->encoding->name);
    npk_text_printf(text,
                    "\nMade by npu-pack " NPK_VERSION ". %zu of its %zu tensors got new codes",
                    requantised, plan->count);
    if (requantised)
        npk_text_printf(text, " (`%s`)", npk_choice_name(best));
    npk_text_printf(text, "; " NPK_MANIFEST_FILE
                          " has the error of each.\nnpu-pack has not run it on an NPU.\n\n"
                          "In this folder:\n\n    npu-pack verify .\n    npu-pack chat .\n");
    if (has_base)
        npk_text_printf(text, "    %s pull %s\n    npu-pack install . --as NAME\n", target->name,
                        match.base->tag);
    else if (target->builds_kernels)
        npk_text_printf(text, "    npu-pack install . --as NAME:SIZE\n");
}

static npk_status is_users(const char *dir, npk_arena *arena, bool *theirs, npk_error *err)
{
    npk_manifest *old = NULL;
    const char *recorded_as = NULL;
    if (!(*theirs = npk_dir_has(dir, CARD)))
        return NPK_OK;
    npk_status status = npk_manifest_load(arena, dir, &old, err);
    if (status == NPK_OK && old)
        status = npk_record_find(old->file_checksums, dir, CARD, &recorded_as, err);
    *theirs = !npk_equal(recorded_as, CARD);
    return status == NPK_ERR_INPUT ? NPK_OK : status;
}

npk_status npk_write_card(const npk_manifest *manifest, npk_plan *plan, const npk_output *output,
                          npk_error *err)
{
    npk_arena arena = {0};
    bool theirs;
    npk_status status = is_users(output->final.text, &arena, &theirs, err);
    npk_arena_free(&arena);
    if (status != NPK_OK || theirs)
        return status;

    npk_path path;
    npk_text text = {0};
    char *card = NULL;
    size_t size;
    if (plan->model->dir && npk_dir_has(plan->model->dir, CARD) &&
        npk_path_join(&path, plan->model->dir, CARD, NULL) == NPK_OK)
        npk_read_text(path.text, MAX_CARD_BYTES, &card, &size, NULL);
    describe(&text, manifest, plan, card);
    free(card);
    status = text.failed ? npk_no_memory(err) : npk_path_join(&path, output->work.text, CARD, err);
    if (status == NPK_OK)
        status = npk_write_whole(path.text, text.data, text.length, err);
    npk_text_free(&text);
    return status;
}
