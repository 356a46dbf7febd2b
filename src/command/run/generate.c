#include "command/run/generate.h"

#include <string.h>

#include "base/checked.h"
#include "command/run/speaker.h"
#include "format/bare/array.h"
#include "format/bare/extension.h"

static npk_status encode(const npk_encoder *encoder, const npk_passage *prompt, npk_tokens *tokens,
                         npk_error *err)
{
    if (encoder->lead >= 0)
        NPK_TRY(npk_tokens_push(tokens, (uint32_t)encoder->lead, err));
    NPK_TRY(npk_encode_passage(encoder, prompt, tokens, err));
    /* The text may spell the lead out itself. */
    if (tokens->count > 1 && tokens->ids[1] == encoder->lead)
        memmove(tokens->ids, tokens->ids + 1, --tokens->count * sizeof *tokens->ids);
    return NPK_OK;
}

/* Not even `force` lets the logits replace a file of the model that is being read. */
static npk_status check_logits_path(const npk_model *model, const char *path, npk_error *err)
{
    static const char *const endings[] = {".q4nx",  ".json", ".jinja",       ".had1", ".t2s",
                                          ".pb16i", ".ref",  ".safetensors", ".gguf", ".onnx"};
    if (npk_os_kind(path) != NPK_REGULAR)
        return NPK_OK;
    npk_path output, input;
    NPK_TRY(npk_os_resolve(&output, path, err));
    NPK_TRY(npk_os_resolve(&input, model->dir ? model->dir : model->input.file.text, err));
    bool in_use = npk_equal(input.text, output.text);
    for (size_t i = 0; i < NPK_COUNT(endings); i++)
        in_use |= npk_path_contains(input.text, output.text) && npk_ends_with(path, endings[i]);
    if (in_use)
        return npk_fail(err, NPK_ERR_USAGE, "%s is part of the model; give --logits another path",
                        path);
    return NPK_OK;
}

static npk_status generate(npk_speaker *s, const npk_generate_request *request, npk_tokens *tokens,
                           npk_output *logits, npk_error *err)
{
    npk_passage prompt = {"the prompt", request->text, request->text_size, request->tokens,
                          request->token_count};
    if (!request->path || !request->text == !request->tokens)
        return npk_fail(err, NPK_ERR_USAGE, "a prompt needs `path`, and either `text` or `tokens`");
    NPK_TRY(npk_speaker_open(s, request->path, request->in_float, request->as, &prompt, err));
    NPK_TRY(encode(&s->encoder, &prompt, tokens, err));
    if (request->logits_path) {
        NPK_TRY(check_logits_path(s->model, request->logits_path, err));
        const char *format = NULL;
        NPK_TRY(npk_output_format(request->logits_path, "f32", NULL, &format, err));
        NPK_TRY(npk_array_begin(logits, request->logits_path, s->job->options.force, NPK_ITEM_F32,
                                tokens->count, s->model->dims.vocab, &s->logits_at, err));
        s->logits_file = logits->file;
    }
    NPK_TRY(npk_speaker_answer(s, tokens, 0, err));
    if (request->text && !s->text.length && npk_equal(s->end, "stop") &&
        s->encoder.language.chat_template)
        npk_notice(s->job,
                   "the model stopped at once. It is a chat model, so ask it through its template: "
                   "npu-pack chat %s",
                   npk_shell_word(request->path).text);
    return logits->file ? npk_output_commit_file(logits, err) : NPK_OK;
}

npk_status npk_generate_text(npk_job *job, const npk_generate_request *request, npk_json **report,
                             npk_error *err)
{
    npk_speaker speaker = {
        .job = job,
        .sampling = {request->temperature, request->top_k, request->top_p, request->min_p,
                     request->seed},
        .max_tokens = request->max_tokens,
        .ignore_stops = request->ignore_stops,
        .emit = request->emit,
        .emit_user = request->emit_user,
    };
    npk_tokens tokens = {0};
    npk_output logits = {0};
    npk_status status = generate(&speaker, request, &tokens, &logits, err);
    *report = status == NPK_OK ? npk_speaker_report(&speaker) : NULL;
    npk_output_release(&logits);
    npk_tokens_free(&tokens);
    npk_speaker_close(&speaker);
    return status;
}
