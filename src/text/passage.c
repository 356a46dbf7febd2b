#include "text/passage.h"

npk_status npk_language_tokenizer(const npk_language *language, const npk_model *model,
                                  npk_tokenizer **tokenizer, npk_error *err)
{
    const npk_vocab *vocab = &language->vocab;
    const char *origin = vocab->json ? vocab->outline.vocab.scanner.origin : model->path;
    if (vocab->json && (model->container || !vocab->edited))
        return npk_tokenizer_parse(vocab->json, vocab->json_size, origin, tokenizer, err);
    npk_text json = {0};
    npk_status status = npk_vocab_write(vocab, &json, NULL, err);
    if (status == NPK_OK)
        status = npk_tokenizer_parse(json.data, json.length, origin, tokenizer, err);
    npk_text_free(&json);
    return status;
}

static void free_tokenizer(void *tokenizer)
{
    npk_tokenizer_free(tokenizer);
}

npk_status npk_encoder_open(npk_encoder *encoder, npk_job *job, const npk_model *model,
                            const npk_passage *passage, npk_arena *arena, npk_error *err)
{
    *encoder = (npk_encoder){.model = model, .lead = -1};
    const npk_language *language = &encoder->language;
    npk_error why;
    npk_status status = npk_language_read(&encoder->language, job, model, arena, &why);
    if (status == NPK_OK && language->has_vocabulary)
        status = npk_language_tokenizer(language, model, &encoder->tokenizer, &why);
    if (status == NPK_ERR_INPUT && !passage->text)
        npk_notice(job, "going on without a tokenizer: %s", why.message);
    else if (status != NPK_OK)
        return npk_fail(err, status, "%s", why.message);
    if (passage->text && language->add_bos && language->bos < model->dims.vocab)
        encoder->lead = language->bos;
    return npk_arena_own(arena, free_tokenizer, encoder->tokenizer, err);
}

npk_status npk_encode_passage(const npk_encoder *encoder, const npk_passage *passage,
                              npk_tokens *tokens, npk_error *err)
{
    const npk_model *model = encoder->model;
    if (passage->text && !encoder->tokenizer)
        return npk_refuse(err,
                          "%s has no tokenizer: copy the model's tokenizer.json there, or give "
                          "token ids with --tokens",
                          model->path);
    npk_status status = NPK_OK;
    if (passage->text)
        status =
            npk_tokenizer_encode(encoder->tokenizer, passage->text, passage->size, tokens, err);
    for (size_t i = 0; status == NPK_OK && passage->ids && i < passage->id_count; i++)
        status = npk_tokens_push(tokens, passage->ids[i], err);
    for (size_t i = 0; status == NPK_OK && i < tokens->count; i++)
        if (tokens->ids[i] >= model->dims.vocab)
            status = npk_refuse_token_id(model, tokens->ids[i], model->dims.vocab, err);
    if (status != NPK_OK && passage->text)
        npk_error_prefix(err, "%s", passage->origin);
    return status;
}
