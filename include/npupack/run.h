/* Running a model on the CPU: the commands `run`, `chat` and `eval`. Reports are as in pack.h. */
#ifndef NPUPACK_RUN_H
#define NPUPACK_RUN_H

#include "npupack/core.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Zero it, and set `size`, `path`, and either `text` or `tokens`. */
typedef struct {
    size_t size;
    const char *path; /* a model directory, or a source to run in float */

    const char *text; /* the prompt, in UTF-8 */
    size_t text_size;
    const uint32_t *tokens;
    size_t token_count;

    uint32_t max_tokens; /* to make; with 0 the prompt is only read */
    bool in_float;       /* multiply decoded weights by unquantised activations */
    bool ignore_stops;
    double temperature; /* 0 takes the likeliest token */
    uint64_t seed;
    const char *logits_path; /* gets the prompt's f32 [positions][vocabulary], raw or .npy */

    /* Gets the text as it comes: whole characters of UTF-8, or ids if there is no tokenizer. */
    void (*emit)(void *user, const char *text, size_t size);
    void *emit_user;

    uint32_t top_k; /* these three are off at 0 */
    double top_p, min_p;
    const char *as; /* "flm" simulates FastFlowLM's arithmetic; or NULL */
} npk_generate_request;

/* Continues a prompt. */
NPK_API npk_status npk_generate(const npk_generate_request *request, const npk_options *options,
                                char **report, npk_error *err);

/* Zero it, and set `size`, `path`, `max_tokens`, and at least one of `messages`, `text` and `ask`.
 */
typedef struct {
    size_t size;
    const char *path;

    /* The conversation so far, in this order. Each is UTF-8, or NULL. */
    const char *system;
    const char *messages; /* JSON: a list of {"role", "content"} */
    const char *text;     /* the user's */

    uint32_t max_tokens; /* of each answer */
    bool no_think;       /* sets the template's enable_thinking to false */
    bool in_float;
    const char *as; /* as in npk_generate_request */

    /* NULL takes the value of the model's generation_config.json. */
    const double *temperature, *top_p, *min_p;
    const uint32_t *top_k;
    uint64_t seed;

    void (*emit)(void *user, const char *text, size_t size); /* as in npk_generate_request */
    const char *(*ask)(void *user); /* gives the user's next turn, or NULL to end */
    void *user;
} npk_chat_request;

/* Answers through the model's own template. The report is that of the last answer. */
NPK_API npk_status npk_chat(const npk_chat_request *request, const npk_options *options,
                            char **report, npk_error *err);

/* Zero it, and set `size`, `path` and `source`. Without `text` or `tokens`, a built-in text is
 * used. */
typedef struct {
    size_t size;
    const char *path, *source; /* a model directory, and what it was made from */

    const char *text; /* UTF-8 */
    size_t text_size;
    const char *text_name; /* for errors; may be NULL */
    const uint32_t *tokens;
    size_t token_count;

    uint32_t window; /* tokens, after which both models start afresh; 0 for 2048 */
    bool in_float;   /* leave the directory's activations unquantised */
    bool by_layer;   /* also report how far apart the two are after each layer */
    bool has_max_kl;
    double max_kl;  /* nats a token */
    const char *as; /* for `path`, as in npk_generate_request */
} npk_evaluate_request;

/* Runs both models on the same tokens, and reports perplexity and KL divergence. With `has_max_kl`,
 * NPK_ERR_CHECK means that the mean divergence is higher, or that the tokenizers disagree. */
NPK_API npk_status npk_evaluate(const npk_evaluate_request *request, const npk_options *options,
                                char **report, npk_error *err);

#ifdef __cplusplus
}
#endif
#endif
