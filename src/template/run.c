#include "template/run.h"

#include <string.h>

#include "base/os.h"

enum { MAX_QUOTED = 500, ALLOCATION_OVERHEAD = 16 };

void npk_tpl_refuse(tpl_outcome *outcome, const char *format, ...)
{
    if (outcome->status != NPK_OK)
        return;
    char reason[2 * MAX_QUOTED];
    va_list args;
    va_start(args, format);
    npk_os_format(reason, sizeof reason, format, args);
    va_end(args);
    outcome->status =
        npk_refuse(outcome->err, "%s: line %u: %s", outcome->origin, outcome->line, reason);
}

void npk_tpl_no_memory(tpl_outcome *outcome)
{
    if (outcome->status == NPK_OK)
        outcome->status = npk_no_memory(outcome->err);
}

int npk_tpl_quoted_size(const char *bytes, size_t size)
{
    size_t shown = NPK_MIN(size, MAX_QUOTED);
    while (shown && shown < size && (bytes[shown] & 0xC0) == 0x80)
        shown--;
    return (int)shown;
}

void npk_tpl_run_out_of_memory(tpl_run *run)
{
    run->steps_left = -1;
    npk_tpl_no_memory(&run->outcome);
}

void *npk_tpl_alloc(tpl_run *run, size_t count, size_t item_size)
{
    uint64_t size;
    if (!npk_mul(count, item_size, &size) ||
        !npk_fits(run->memory + ALLOCATION_OVERHEAD, size, TPL_MAX_MEMORY))
        npk_tpl_fail(run, "the template takes more than the limit of %d MiB of memory",
                     TPL_MAX_MEMORY >> 20);
    if (!tpl_ok(run) || !tpl_scan(run, size))
        return NULL;
    run->memory += size + ALLOCATION_OVERHEAD;
    void *memory = npk_arena_alloc(&run->arena, count, item_size);
    if (!memory)
        npk_tpl_run_out_of_memory(run);
    return memory;
}

void npk_tpl_write(tpl_run *run, const char *bytes, size_t size)
{
    if (!npk_fits(run->text.length, size, TPL_MAX_TEXT))
        npk_tpl_fail(run, "the template writes more than the limit of %d MiB of text",
                     TPL_MAX_TEXT >> 20);
    if (tpl_scan(run, size))
        npk_text_add(&run->text, bytes, size);
    if (run->text.failed)
        npk_tpl_run_out_of_memory(run);
}

void npk_tpl_puts(tpl_run *run, const char *word)
{
    npk_tpl_write(run, word, strlen(word));
}

void npk_tpl_printf(tpl_run *run, const char *format, ...)
{
    char word[64];
    va_list args;
    va_start(args, format);
    npk_os_format(word, sizeof word, format, args);
    va_end(args);
    if (tpl_spend(run, TPL_PRINTF_STEPS))
        npk_tpl_puts(run, word);
}
