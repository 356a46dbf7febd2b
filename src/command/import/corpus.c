#include "command/import/corpus.h"

#include <stdlib.h>
#include <string.h>

#include "base/checked.h"
#include "base/files.h"
#include "base/random.h"
#include "text/chat.h"
#include "text/passage.h"

enum {
    MAX_FILE_BYTES = 1 << 30,
    PLAIN_PIECE_BYTES = 2000, /* about a batch of tokens */
    MAX_PIECE_BYTES = 8000,   /* so that no one conversation fills the sample */
    SHORTEST_REST = 16,       /* tokens; less than that left over from a piece is no text */
    PLAIN_TOKENS = 64,        /* the most in a built-in text, */
    CHAT_TOKENS = 128,        /* and in one that has the template around it */
};

typedef struct {
    npk_arena arena;
    npk_encoder encoder;
    npk_text prompt;
    npk_tokens piece;
    npk_corpus *corpus;
} gatherer;

void npk_corpus_free(npk_corpus *corpus)
{
    npk_tokens_free(&corpus->tokens);
    npk_tokens_free(&corpus->lengths);
}

static npk_status end_gathering(gatherer *g, npk_status status)
{
    npk_text_free(&g->prompt);
    npk_tokens_free(&g->piece);
    npk_arena_free(&g->arena);
    return status;
}

/* What there is to say about the tokenizer, the import has said. */
static npk_status open_encoder(gatherer *g, const npk_job *job, const npk_model *model,
                               npk_error *err)
{
    npk_job quiet = {.options = job->options, .cpu = job->cpu};
    npk_status status =
        npk_encoder_open(&g->encoder, &quiet, model, &(npk_passage){.text = ""}, &g->arena, err);
    npk_job_free(&quiet);
    if (status == NPK_OK && !g->encoder.tokenizer)
        return npk_refuse(err, "%s has no tokenizer, so it cannot be given a text", model->path);
    return status;
}

static size_t character_start(const char *text, size_t at)
{
    while (at && (text[at] & 0xC0) == 0x80)
        at--;
    return at;
}

/* Sets g->piece. `text` ends in NUL at or after `size`. */
static npk_status encode(gatherer *g, const char *text, size_t size, bool with_lead, npk_error *err)
{
    g->piece.count = 0;
    if (with_lead && g->encoder.lead >= 0)
        NPK_TRY(npk_tokens_push(&g->piece, (uint32_t)g->encoder.lead, err));
    if (size > MAX_PIECE_BYTES)
        size = character_start(text, MAX_PIECE_BYTES);
    return npk_encode_passage(&g->encoder, &(npk_passage){"the text", text, size, NULL, 0},
                              &g->piece, err);
}

static npk_status encode_chat(gatherer *g, const npk_json *messages, npk_error *err)
{
    if (!g->encoder.language.chat_template)
        return npk_refuse(err, "the model has no chat template for these messages");
    g->prompt.length = 0;
    NPK_TRY(npk_chat_render(&g->encoder.language, messages, false, &g->prompt, NULL, err));
    return encode(g, npk_text_get(&g->prompt), g->prompt.length, false, err);
}

/* Makes a text of the piece's tokens [first, first + count). */
static npk_status add_text(gatherer *g, size_t first, size_t count, npk_error *err)
{
    for (size_t i = first; i < first + count; i++)
        NPK_TRY(npk_tokens_push(&g->corpus->tokens, g->piece.ids[i], err));
    return count ? npk_tokens_push(&g->corpus->lengths, (uint32_t)count, err) : NPK_OK;
}

/* Without a template that takes it, a message is a plain text. */
static npk_status encode_built_in(gatherer *g, const npk_built_in_text *text, npk_error *err)
{
    if (text->plain)
        return encode(g, text->plain, strlen(text->plain), true, err);
    npk_json *messages = npk_json_array();
    NPK_TRY(npk_json_own(&g->arena, messages, err));
    npk_chat_add(messages, "user", text->user);
    if (text->answer)
        npk_chat_add(messages, "assistant", text->answer);
    npk_status status = encode_chat(g, messages, err);
    const char *plain = text->answer ? text->answer : text->user;
    return status == NPK_ERR_INPUT ? encode(g, plain, strlen(plain), true, err) : status;
}

static npk_status gather_built_in(gatherer *g, npk_job *job, const npk_model *model,
                                  const npk_built_in_text *texts, size_t random_tokens,
                                  npk_error *err)
{
    npk_corpus *corpus = g->corpus;
    npk_status opened = open_encoder(g, job, model, err);
    corpus->origin = opened == NPK_OK ? "built-in" : "random";
    for (const npk_built_in_text *text = texts; text->plain || text->user; text++) {
        npk_status status = opened == NPK_OK ? encode_built_in(g, text, err) : opened;
        if (status != NPK_OK && status != NPK_ERR_INPUT)
            return status;
        if (status != NPK_OK || !g->piece.count) {
            g->piece.count = 0;
            for (size_t i = 0; i < random_tokens; i++) {
                uint64_t draw = npk_draw(0, 0, corpus->tokens.count + i);
                NPK_TRY(npk_tokens_push(&g->piece, (uint32_t)(draw % model->dims.vocab), err));
            }
        }
        size_t longest = text->user ? CHAT_TOKENS : PLAIN_TOKENS;
        NPK_TRY(add_text(g, 0, NPK_MIN(g->piece.count, longest), err));
    }
    return NPK_OK;
}

npk_status npk_corpus_built_in(npk_job *job, const npk_model *model, npk_corpus *corpus,
                               npk_error *err)
{
    gatherer g = {.corpus = corpus};
    return end_gathering(&g, gather_built_in(&g, job, model, npk_quick_texts, PLAIN_TOKENS, err));
}

npk_status npk_corpus_openings(npk_job *job, const npk_model *model, npk_corpus *corpus,
                               npk_error *err)
{
    gatherer g = {.corpus = corpus};
    return end_gathering(&g, gather_built_in(&g, job, model, npk_openings, 2, err));
}

static npk_status encode_line(gatherer *g, const char *line, size_t size, npk_error *err)
{
    npk_json *tree;
    NPK_TRY(npk_json_parse(line, size, "its JSON", &tree, err));
    const npk_json *messages = npk_json_length(tree) ? tree : npk_json_get(tree, "messages");
    const char *text = npk_json_get_string(tree, "text", NULL);
    npk_status status =
        npk_json_get(npk_json_at(messages, 0), "role") ? encode_chat(g, messages, err)
        : text                                         ? encode(g, text, strlen(text), true, err)
               : npk_refuse(err, "expected {\"messages\": [{\"role\": ..., \"content\": "
                                 "...}]} or {\"text\": ...}");
    npk_json_free(tree);
    return status;
}

/* By its name, or by a first line that is a list or an object. */
static bool is_json_lines(const char *path, const char *text)
{
    npk_json *tree = NULL;
    text += strspn(text, " \t\r\n");
    bool parses = (*text == '{' || npk_starts_with(text, "[{")) &&
                  npk_json_parse(text, strcspn(text, "\n"), path, &tree, NULL) == NPK_OK;
    npk_json_free(tree);
    return parses || npk_matches_any(path, "*.jsonl *.json");
}

/* Where each line, or each stretch of plain text, starts; and then the end. */
static npk_status cut(const char *text, size_t size, bool lines, npk_tokens *starts, npk_error *err)
{
    for (size_t at = 0; at < size;) {
        NPK_TRY(npk_tokens_push(starts, (uint32_t)at, err));
        size_t end = lines ? size : NPK_MIN(at + PLAIN_PIECE_BYTES, size);
        size_t from = lines ? at : end - NPK_MIN(end - at, PLAIN_PIECE_BYTES / 4);
        const char *newline = end < size || lines ? memchr(text + from, '\n', end - from) : NULL;
        end = newline ? (size_t)(newline + 1 - text) : character_start(text, end);
        at = NPK_MAX(end, at + 1);
    }
    return npk_tokens_push(starts, (uint32_t)size, err);
}

static npk_status gather_pieces(gatherer *g, const char *path, const char *text, size_t size,
                                size_t most, npk_tokens *starts, npk_error *err)
{
    /* A prime above any count of pieces, so that its multiples visit each once. */
    static const uint64_t stride = 2654435761;
    npk_tokens *all = &g->corpus->tokens;
    bool lines = is_json_lines(path, text);
    NPK_TRY(cut(text, size, lines, starts, err));
    for (size_t i = 0, count = starts->count - 1; i < count && all->count < most; i++) {
        size_t index = i * stride % count, length = starts->ids[index + 1] - starts->ids[index];
        const char *piece = text + starts->ids[index];
        if (strspn(piece, " \t\r\n") >= length)
            continue;
        npk_status status =
            lines ? encode_line(g, piece, length, err) : encode(g, piece, length, true, err);
        if (status == NPK_ERR_INPUT)
            npk_error_prefix(err, "%s, %s %zu", path, lines ? "line" : "after byte",
                             lines ? index + 1 : starts->ids[index]);
        NPK_TRY(status);
        for (size_t at = 0; !at || at + SHORTEST_REST <= g->piece.count; at += NPK_LARGEST_BATCH) {
            size_t room = NPK_MIN(most - all->count, NPK_LARGEST_BATCH);
            NPK_TRY(add_text(g, at, NPK_MIN(g->piece.count - at, room), err));
        }
    }
    if (all->count - g->corpus->lengths.count < SHORTEST_REST)
        return npk_refuse(err, "%s is too short to calibrate on: it has %zu tokens", path,
                          all->count);
    return NPK_OK;
}

npk_status npk_corpus_read(npk_job *job, const npk_model *model, const char *path, size_t most,
                           npk_corpus *corpus, npk_error *err)
{
    char *text;
    size_t size;
    NPK_TRY(npk_read_user_text(path, MAX_FILE_BYTES, &text, &size, err));
    gatherer g = {.corpus = corpus};
    npk_tokens starts = {0};
    corpus->origin = npk_path_file_name(path);
    npk_status status = open_encoder(&g, job, model, err);
    if (status == NPK_OK)
        status = gather_pieces(&g, path, text, size, most, &starts, err);
    npk_tokens_free(&starts);
    free(text);
    return end_gathering(&g, status);
}
