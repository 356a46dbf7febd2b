/* One rendering: its budgets, its text and its failure.
 *
 * The first failure is remembered, as in npk_text. After it, functions return harmless values and
 * tpl_spend returns false, so every loop that pays for its work ends. */
#ifndef NPK_TEMPLATE_RUN_H
#define NPK_TEMPLATE_RUN_H

#include "base/checked.h"
#include "base/memory.h"
#include "base/text.h"

enum {
    TPL_MAX_SOURCE = 512 << 10,
    TPL_MAX_NESTING = 100,  /* of tags and brackets in the source */
    TPL_MAX_DEPTH = 400,    /* of statements, expressions and values while rendering */
    TPL_MAX_SLOTS = 4096,   /* local variables and arguments at one time */
    TPL_MAX_RANGE = 100000, /* as in Jinja's sandbox */
    TPL_MAX_TEXT = 32 << 20,
    TPL_MAX_MEMORY = 128 << 20,
    TPL_MAX_STEPS = 20000000,
    TPL_BYTES_PER_STEP = 16, /* a step is the work of one node, or of scanning this much */
    TPL_PRINTF_STEPS = 16
};

/* Parsing keeps its failure in the same way. */
typedef struct {
    npk_status status;
    npk_error *err;
    const char *origin;
    unsigned line;
} tpl_outcome;

typedef struct {
    tpl_outcome outcome;
    bool raised;
    int64_t steps_left; /* negative after a failure */
    size_t memory, depth;
    npk_arena arena;
    npk_text text; /* the output so far, and after it any strings that are being built */

    /* The variables; see scope.h. */
    struct tpl_value *globals;
    struct tpl_slot *slots;
    size_t slot_count, scopes_opened;
    struct tpl_scope *scope;
} tpl_run;

void npk_tpl_refuse(tpl_outcome *outcome, const char *format, ...) NPK_PRINTF(2, 3);
void npk_tpl_no_memory(tpl_outcome *outcome);

#define npk_tpl_fail(run, ...)                                                                     \
    ((run)->steps_left = -1, npk_tpl_refuse(&(run)->outcome, __VA_ARGS__))

/* For "%.*s": as much of a string as suits a message, cut between characters. */
#define TPL_QUOTED(string) npk_tpl_quoted_size((string).bytes, (string).size), (string).bytes
int npk_tpl_quoted_size(const char *bytes, size_t size);

static inline bool tpl_ok(const tpl_run *run)
{
    return run->steps_left >= 0;
}

static inline bool tpl_spend(tpl_run *run, size_t steps)
{
    run->steps_left -= (int64_t)steps;
    if (tpl_ok(run))
        return true;
    npk_tpl_fail(run, "the template takes more than the limit of %d steps", TPL_MAX_STEPS);
    return false;
}

static inline bool tpl_scan(tpl_run *run, size_t bytes)
{
    return tpl_spend(run, 1 + bytes / TPL_BYTES_PER_STEP);
}

/* Guards a recursion. If it returns true, call tpl_leave afterwards. */
static inline bool tpl_enter(tpl_run *run)
{
    if (run->depth == TPL_MAX_DEPTH)
        npk_tpl_fail(run, "the template goes deeper than the limit of %d levels", TPL_MAX_DEPTH);
    if (!tpl_spend(run, 1))
        return false;
    run->depth++;
    return true;
}

static inline void tpl_leave(tpl_run *run)
{
    run->depth--;
}

void npk_tpl_run_out_of_memory(tpl_run *run);
void *npk_tpl_alloc(tpl_run *run, size_t count, size_t item_size); /* NULL after any failure */
void npk_tpl_write(tpl_run *run, const char *bytes, size_t size);
void npk_tpl_puts(tpl_run *run, const char *word);
void npk_tpl_printf(tpl_run *run, const char *format, ...) NPK_PRINTF(2, 3); /* under 64 bytes */

#endif
