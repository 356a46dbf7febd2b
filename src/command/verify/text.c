/* The pass over a directory's tokenizer files and templates. */
#include <inttypes.h>
#include <string.h>

#include "base/checked.h"
#include "base/files.h"
#include "command/verify/passes.h"
#include "command/verify/tokenizers.h"
#include "format/foreign.h"
#include "q4nx/records.h"
#include "text/chat.h"
#include "text/files.h"

/* A reason starts with the path of the file that it is about. */
static const char *file_named_in(const char *reason)
{
    const char *found = "tokenizer.json", *earliest = NULL;
    for (const char *const *name = npk_tokenizer_file_names; *name; name++) {
        const char *at = strstr(reason, *name);
        if (at && (!earliest || at < earliest)) {
            earliest = at;
            found = *name;
        }
    }
    return strstr(reason, NPK_TEMPLATE_FOLDER) ? NPK_TEMPLATE_FOLDER : found;
}

/* The user may edit the files that a runtime reads. Nobody edits the others, or swaps two. */
static npk_status check_records(npk_verifier *v, npk_error *err)
{
    const npk_json *records = v->manifest ? v->manifest->file_checksums : NULL;
    const char *dir = v->model->dir;
    for (npk_json_member m = {0}; npk_json_next(records, &m);) {
        bool is_text = npk_starts_with(m.key, NPK_TEMPLATE_FOLDER "/");
        for (const char *const *name = npk_tokenizer_file_names; *name; name++)
            is_text |= npk_equal(*name, m.key);
        npk_path path;
        const char *meant;
        /* Files may have become links, as in the hub's cache, and the record of a link is its
         * target. */
        if (!is_text || !npk_dir_has(dir, m.key) ||
            npk_path_join(&path, dir, m.key, NULL) != NPK_OK || npk_os_is_link(path.text))
            continue;
        NPK_TRY(npk_record_find(records, dir, m.key, &meant, err));
        if (npk_equal(meant, m.key))
            continue;
        if (meant)
            npk_notes_add(&v->problems, m.key, "holds what the import wrote as %s", meant);
        else if (npk_matches_any(m.key, "vocab.json merges.txt tokenizer.model"))
            npk_notes_add(&v->problems, m.key, "is not the file that the import wrote");
        else if (!v->will_be_installed)
            npk_notice(v->job, "%s has been changed since the import", m.key);
    }
    return NPK_OK;
}

static bool lists_id(const npk_json *ids, int64_t id)
{
    bool found = npk_json_as_int(ids, -1) == id;
    for (size_t i = 0; i < npk_json_length(ids); i++)
        found |= npk_json_as_int(npk_json_at(ids, i), -1) == id;
    return found;
}

/* FastFlowLM throws on these, or never stops. */
static void check_settings(npk_verifier *v, const npk_language *language)
{
    const npk_json *settings = language->settings, *eos = npk_json_get(settings, "eos_token");
    const npk_json *ids = npk_json_get(settings, "eos_token_id");
    if (eos && !npk_json_as_string(eos, NULL))
        npk_notes_add(v->faults, NPK_SETTINGS_FILE,
                      "eos_token is not a plain string, on which FastFlowLM fails");
    if (npk_json_get(settings, "bos_token") && npk_json_get_int(settings, "bos_token_id", -1) < 0)
        npk_notes_add(v->faults, NPK_SETTINGS_FILE,
                      "has bos_token without bos_token_id, on which FastFlowLM fails");
    if (language->stop_count && !npk_json_length(ids))
        npk_notes_add(v->faults, NPK_SETTINGS_FILE,
                      "has no list eos_token_id, so FastFlowLM would exit or never stop");
}

/* Other converters' lists are often shorter than ours, and their models do stop. */
static void check_stop_lists(npk_verifier *v, const npk_language *language)
{
    const npk_json *listed = npk_json_get(language->settings, "eos_token_id");
    const npk_json *configured = npk_json_get(v->model->config, "eos_token_id");
    for (size_t i = 0; v->manifest && npk_json_length(listed) && i < language->stop_count; i++) {
        int64_t id = language->stops[i];
        const char *missing_in = !lists_id(listed, id)       ? NPK_SETTINGS_FILE
                                 : !lists_id(configured, id) ? NPK_CONFIG_FILE
                                                             : NULL;
        const char *named_in = lists_id(configured, id) ? NPK_CONFIG_FILE
                               : lists_id(listed, id)   ? NPK_SETTINGS_FILE
                               : lists_id(npk_json_get(language->generation, "eos_token_id"), id)
                                   ? "generation_config.json"
                                   : "tokenizer.json or special_tokens_map.json";
        if (missing_in)
            npk_notes_add(v->faults, missing_in,
                          "eos_token_id lacks the stop token %" PRId64 ", which %s has", id,
                          named_in);
    }
}

static void check_tokens(npk_verifier *v, const npk_language *language)
{
    const npk_vocab *vocab = &language->vocab;
    for (size_t i = 0; vocab->count >= vocab->outline.vocab.count && i < language->stop_count; i++)
        if (!npk_vocab_text(vocab, language->stops[i]))
            npk_notes_add(v->faults, "tokenizer.json",
                          "has no token %" PRId64 ", which eos_token_id names as a stop",
                          language->stops[i]);
    for (size_t id = v->model->dims.vocab; id < vocab->count; id++) {
        if (vocab->tokens[id].text && !(vocab->tokens[id].flags & NPK_TOKEN_ADDED)) {
            npk_notes_add(v->faults, "tokenizer.json",
                          "has %zu tokens, but the embedding only %" PRIu32
                          " rows, so plain text can give ids that the model cannot read",
                          vocab->count, v->model->dims.vocab);
            break;
        }
    }

    const char *bos = npk_named_token(npk_json_get(language->settings, "bos_token"));
    int64_t id = npk_vocab_find(vocab, bos);
    if (bos && npk_json_get_int(language->settings, "bos_token_id", id) != id)
        npk_notes_add(v->faults, NPK_SETTINGS_FILE,
                      "bos_token_id is not the id that tokenizer.json gives %s",
                      npk_quoted(bos).text);
    if (npk_json_get_bool(v->model->config, "add_bos_token", false) && language->bos < 0)
        npk_notes_add(v->faults, NPK_CONFIG_FILE,
                      "add_bos_token is true, but there is no such token");
    if (id >= 0 && v->manifest && npk_json_get_int(v->model->config, "bos_token_id", id) != id)
        npk_notes_add(v->faults, NPK_CONFIG_FILE, "bos_token_id is not %" PRId64 ", the id of %s",
                      id, npk_quoted(bos).text);
}

static void check_alone(npk_verifier *v, const npk_language *language)
{
    for (size_t i = 0; i < npk_notes_count(language->mended); i++) {
        const npk_note *note = npk_notes_at(language->mended, i);
        npk_notes_add(v->faults, note->subject, "%s", note->message);
    }
    check_tokens(v, language);
    if (v->will_be_installed)
        return;
    if (v->model->encoding->target->needs_token_ids || v->manifest)
        check_settings(v, language);
    check_stop_lists(v, language);
    const char *copy = npk_default_template(language->settings);
    if (copy && !npk_equal(copy, language->chat_template) && v->manifest)
        npk_notes_add(&v->problems, NPK_TEMPLATE_FILE,
                      "differs from the chat_template of " NPK_SETTINGS_FILE
                      ", and some engines read that; make them equal, or remove that key");
}

/* A template may ask for more than we give it, or use more of Jinja than we have. */
static npk_status render_template(npk_verifier *v, const npk_language *language, npk_error *err)
{
    npk_json *messages = npk_json_array();
    npk_text prompt = {0};
    npk_error why;
    bool raised = false;
    npk_chat_add(messages, "user", "Hello");
    npk_status status = npk_chat_render(language, messages, false, &prompt, &raised, &why);
    if (status == NPK_ERR_INPUT && (raised || strstr(why.message, "not supported")))
        npk_notice(v->job, "could not try %s", why.message);
    else if (status == NPK_ERR_INPUT)
        npk_notes_add(v->faults,
                      npk_dir_has(language->folder, NPK_TEMPLATE_FILE) ? NPK_TEMPLATE_FILE
                                                                       : NPK_SETTINGS_FILE,
                      "%s", why.message);
    else if (status == NPK_OK && !strstr(npk_text_get(&prompt), "Hello"))
        npk_notice(v->job, "the chat template leaves the user's message out of the prompt");
    npk_text_free(&prompt);
    npk_json_free(messages);
    return status == NPK_OK || status == NPK_ERR_INPUT ? NPK_OK
                                                       : npk_fail(err, status, "%s", why.message);
}

static void compare_templates(npk_verifier *v, const npk_language *ours, const npk_language *source)
{
    if (source->chat_template && !npk_equal(ours->chat_template, source->chat_template))
        npk_notes_add(&v->problems,
                      npk_dir_has(ours->folder, NPK_TEMPLATE_FILE) || !ours->chat_template
                          ? NPK_TEMPLATE_FILE
                          : NPK_SETTINGS_FILE,
                      ours->chat_template ? "its chat template is not the source's"
                                          : "is missing; the source has a chat template");
    for (npk_json_member m = {0}; npk_json_next(source->other_templates, &m);)
        if (!npk_equal(npk_json_get_string(ours->other_templates, m.key, NULL),
                       npk_json_as_string(m.value, "")))
            npk_notes_add(v->faults, NPK_TEMPLATE_FOLDER,
                          "%s.jinja is missing, or is not the source's", m.key);
}

static void compare_stops(npk_verifier *v, const npk_language *ours, const npk_language *source)
{
    for (size_t i = 0; i < source->stop_count; i++)
        if (!npk_language_stops_at(ours, source->stops[i]))
            npk_notes_add(v->faults, NPK_SETTINGS_FILE,
                          "eos_token_id lacks the source's stop token %" PRId64, source->stops[i]);
    for (size_t i = 0; source->stop_count && i < ours->stop_count; i++)
        if (!npk_language_stops_at(source, ours->stops[i]) &&
            !(v->source->gguf && ours->generation))
            npk_notes_add(v->faults, NPK_SETTINGS_FILE,
                          "eos_token_id has %" PRId64 ", at which the source does not stop",
                          ours->stops[i]);
    if (ours->add_bos != source->add_bos || (ours->add_bos && ours->bos != source->bos))
        npk_notes_add(v->faults, NPK_CONFIG_FILE,
                      "add_bos_token and bos_token_id do not start a prompt as the source does");
    if (ours->add_eos != source->add_eos)
        npk_notes_add(v->faults, NPK_CONFIG_FILE, "add_eos_token is not the source's");
}

static npk_status compare_with_source(npk_verifier *v, const npk_language *ours, npk_arena *arena,
                                      npk_error *err)
{
    npk_language source;
    npk_error why;
    npk_status status = npk_language_read(&source, v->job, v->source, arena, &why);
    if (status != NPK_OK && status != NPK_ERR_INPUT)
        return npk_fail(err, status, "%s", why.message);
    if (!source.has_vocabulary) {
        npk_notice(v->job,
                   "the tokenizer was not compared, since the source has none that can be read");
        return NPK_OK;
    }
    compare_templates(v, ours, &source);
    compare_stops(v, ours, &source);
    return npk_compare_tokenizers(v, ours, &source, err);
}

static npk_status check_text(npk_verifier *v, npk_arena *arena, npk_error *err)
{
    npk_language language;
    npk_error why;
    NPK_TRY(check_records(v, err));
    npk_status status = npk_language_read(&language, v->job, v->model, arena, &why);
    if (status != NPK_OK)
        return npk_notes_absorb(&v->problems, file_named_in(why.message), status, &why, err);
    if (!language.vocab.json) {
        npk_notice(v->job, "there is no tokenizer.json, which the runtimes need");
        return NPK_OK;
    }
    check_alone(v, &language);
    if (language.chat_template)
        NPK_TRY(render_template(v, &language, err));
    return v->source ? compare_with_source(v, &language, arena, err) : NPK_OK;
}

npk_status npk_verify_text(npk_verifier *v, npk_error *err)
{
    npk_arena arena = {0};
    npk_status status = check_text(v, &arena, err);
    npk_arena_free(&arena);
    return status;
}
