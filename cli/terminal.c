#include "terminal.h"

#include <signal.h>

#include "base/os.h"
#include "base/text.h"
#include "print.h"

#define REDRAW_SECONDS 0.1

static volatile sig_atomic_t pending_signal;

static struct {
    bool enabled, drawn;
    const char *stage;
    double started, last_drawn;
} meter;

static void remember_signal(int number)
{
    pending_signal = number;
}

void cli_terminal_begin(bool show_progress)
{
    npk_os_catch_interrupts(remember_signal);
    meter.enabled = show_progress && npk_os_is_terminal(stderr);
}

void cli_raise_pending_signal(void)
{
    if (pending_signal)
        npk_os_end_by_interrupt(pending_signal);
}

bool cli_progress(void *user, const char *stage, uint64_t done, uint64_t total)
{
    (void)user;
    double now = meter.enabled ? npk_os_seconds() : 0;
    if (stage != meter.stage) {
        meter.stage = stage;
        meter.started = meter.last_drawn = now;
    }
    if (now - meter.last_drawn >= REDRAW_SECONDS && done && total) {
        double rate = (double)done / (now - meter.started);
        long left = (long)((double)(total - done) / rate + 0.5);
        fprintf(stderr, "\r\033[K%s %3.0f%%  ", stage, 100.0 * (double)done / (double)total);
        if (npk_matches_any(stage, "eval prompt write*")) /* their bytes are those of token ids */
            fprintf(stderr, "%zu of %zu tokens  %.0f/s", (size_t)done / sizeof(uint32_t),
                    (size_t)total / sizeof(uint32_t), rate / sizeof(uint32_t));
        else
            fprintf(stderr, "%s of %s  %s/s", cli_bytes((int64_t)done).text,
                    cli_bytes((int64_t)total).text, cli_bytes((int64_t)rate).text);
        fprintf(stderr, "  %ld:%02ld left", left / 60, left % 60);
        meter.last_drawn = now;
        meter.drawn = true;
    }
    return !pending_signal;
}

void cli_progress_clear(void)
{
    if (meter.drawn)
        fputs("\r\033[K", stderr);
    meter.drawn = false;
}

/* Wrapped only on a terminal, so that a log keeps a message on one line. */
static void print_labelled(const char *label, int colour, const char *message)
{
    bool terminal = npk_os_is_terminal(stderr);
    cli_progress_clear();
    fflush(stdout);
    bool coloured = terminal && !npk_os_env("NO_COLOR");
    if (coloured)
        fprintf(stderr, "\033[1;%dm", colour);
    int column = fprintf(stderr, "%s: ", label);
    if (coloured)
        fputs("\033[0m", stderr);
    cli_wrap(stderr, message, column, terminal ? 4 : CLI_NO_WRAP);
}

void cli_print_notice(const char *message)
{
    print_labelled("note", 33, message);
}

void cli_print_error(const char *message)
{
    print_labelled("npu-pack", 31, message);
}
