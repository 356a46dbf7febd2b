#include "text/language.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/files.h"
#include "text/gguf_vocab.h"
#include "text/outline.h"

static npk_status add_stop(npk_language *language, int64_t id, npk_error *err)
{
    return id >= 0 && id <= UINT32_MAX ? npk_tokens_push(&language->stops, (uint32_t)id, err)
                                       : NPK_OK;
}

static npk_status add_stops(npk_language *language, const npk_json *config, npk_error *err)
{
    const npk_json *ids = npk_json_get(config, "eos_token_id");
    for (size_t i = 0; i < npk_json_length(ids); i++)
        NPK_TRY(add_stop(language, npk_json_as_int(npk_json_at(ids, i), -1), err));
    return add_stop(language, npk_json_as_int(ids, -1), err);
}

static npk_status open_gguf(npk_language *language, npk_job *job, npk_error *err)
{
    npk_gguf_vocab vocab;
    NPK_TRY(npk_gguf_vocab_read(&vocab, language->model->gguf, job, err));
    if (!vocab.count)
        return NPK_OK;
    language->bos = vocab.add_bos ? vocab.bos : -1;
    npk_text json = {0};
    npk_status status = npk_gguf_vocab_write(&vocab, &json, NULL, err);
    if (status == NPK_OK)
        status = npk_tokenizer_parse(json.data, json.length, language->model->path,
                                     &language->tokenizer, err);
    npk_text_free(&json);
    return status == NPK_OK ? add_stop(language, vocab.eos, err) : status;
}

static npk_status read_tokenizer(npk_language *language, npk_error *err)
{
    npk_path path;
    char *json;
    size_t size;
    NPK_TRY(npk_path_join(&path, language->model->dir, "tokenizer.json", err));
    NPK_TRY(npk_read_whole(path.text, NPK_MAX_TOKENIZER_BYTES, &json, &size, err));
    npk_status status = npk_tokenizer_parse(json, size, path.text, &language->tokenizer, err);
    free(json);
    return status;
}

/* config.json has the first say on BOS, then tokenizer_config.json, then tokenizer.json. */
static void choose_bos(npk_language *language, const npk_json *settings)
{
    const npk_json *config = language->model->config;
    int64_t framed = npk_tokenizer_bos(language->tokenizer);
    bool add = npk_json_get_bool(config, "add_bos_token",
                                 npk_json_get_bool(settings, "add_bos_token", framed >= 0));
    int64_t id = npk_json_get_int(config, "bos_token_id",
                                  npk_json_get_int(settings, "bos_token_id", framed));
    language->bos = add && id >= 0 && id < language->model->dims.vocab ? id : -1;
}

static npk_status open_folder(npk_language *language, npk_error *err)
{
    const char *dir = language->model->dir;
    if (npk_dir_has(dir, "tokenizer.json"))
        NPK_TRY(read_tokenizer(language, err));
    npk_json *settings;
    NPK_TRY(npk_json_load_in(dir, "tokenizer_config.json", NULL, &settings, err));
    if (language->tokenizer)
        choose_bos(language, settings);
    npk_status status = add_stops(language, settings, err);
    npk_json_free(settings);
    return status;
}

npk_status npk_language_open(npk_language *language, npk_job *job, const npk_model *model,
                             const npk_passage *passage, npk_error *err)
{
    *language = (npk_language){.model = model, .bos = -1};
    NPK_TRY(add_stops(language, model->config, err));
    npk_error why;
    npk_status status = model->gguf  ? open_gguf(language, job, &why)
                        : model->dir ? open_folder(language, &why)
                                     : NPK_OK;
    if (status == NPK_ERR_INPUT && !passage->text)
        npk_notice(job, "going on without a tokenizer: %s", why.message);
    else if (status != NPK_OK)
        return npk_fail(err, status, "%s", why.message);
    return NPK_OK;
}

void npk_language_close(npk_language *language)
{
    npk_tokenizer_free(language->tokenizer);
    npk_tokens_free(&language->stops);
    language->tokenizer = NULL;
}

static npk_status parse_ids(const npk_model *model, const char *list, npk_tokens *tokens,
                            npk_error *err)
{
    for (const char *at = list;;) {
        char *end;
        at += strspn(at, " ");
        unsigned long long id = strtoull(at, &end, 10);
        if (!isdigit((uint8_t)*at) || (*end && *end != ','))
            return npk_fail(err, NPK_ERR_USAGE,
                            "expected token ids such as 1,2,3, but found '%.20s'", at);
        if (id >= model->dims.vocab)
            return npk_refuse_token_id(model, id, model->dims.vocab, err);
        NPK_TRY(npk_tokens_push(tokens, (uint32_t)id, err));
        if (!*end)
            return NPK_OK;
        at = end + 1;
    }
}

npk_status npk_language_encode(const npk_language *language, const npk_passage *passage,
                               npk_tokens *tokens, npk_error *err)
{
    const npk_model *model = language->model;
    if (!passage->text)
        return parse_ids(model, passage->ids, tokens, err);
    if (!language->tokenizer)
        return npk_refuse(err,
                          "%s has no tokenizer: copy the model's tokenizer.json there, or give "
                          "token ids with --tokens",
                          model->path);
    npk_status status =
        npk_tokenizer_encode(language->tokenizer, passage->text, passage->size, tokens, err);
    for (size_t i = 0; status == NPK_OK && i < tokens->count; i++)
        if (tokens->ids[i] >= model->dims.vocab)
            status = npk_refuse_token_id(model, tokens->ids[i], model->dims.vocab, err);
    if (status != NPK_OK)
        npk_error_prefix(err, "%s", passage->origin);
    return status;
}

bool npk_language_stops_at(const npk_language *language, uint32_t id)
{
    for (size_t i = 0; i < language->stops.count; i++)
        if (language->stops.ids[i] == id)
            return true;
    return false;
}
