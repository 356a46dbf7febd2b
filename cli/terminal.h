/* Standard error and signals: progress, notices, errors and Ctrl-C. */
#ifndef NPK_CLI_TERMINAL_H
#define NPK_CLI_TERMINAL_H

#include "npupack/core.h"

/* From now on Ctrl-C cancels the job at its next progress call, so that it can clear up. */
void cli_terminal_begin(bool show_progress);

/* An npk_progress_fn. */
bool cli_progress(void *user, const char *stage, uint64_t done, uint64_t total);
void cli_progress_clear(void);

void cli_print_notice(const char *message);
void cli_print_error(const char *message);

/* Dies by the signal that cancelled the job, as a shell expects. */
void cli_raise_pending_signal(void);

#endif
