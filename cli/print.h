/* Text for people: wrapped lines, tables that fit 80 columns, and sizes. */
#ifndef NPK_CLI_PRINT_H
#define NPK_CLI_PRINT_H

#include <stdio.h>

#include "base/json.h"

enum { CLI_WIDTH = 80, CLI_NO_WRAP = INT32_MAX /* as an indent */ };

/* Prints `text` and a newline, starting in `column` and breaking at spaces to `indent`. Control
 * characters, which a file's names may hold, are escaped; newlines are kept. */
void cli_wrap(FILE *stream, const char *text, int column, int indent);

/* A wrapped line on stdout; and one of the form "label      text". */
void cli_line(const char *format, ...) NPK_PRINTF(1, 2);
void cli_field(const char *label, const char *format, ...) NPK_PRINTF(2, 3);

/* A field that holds a command to type, and so is never wrapped. */
void cli_step(const char *label, const char *format, ...) NPK_PRINTF(2, 3);

/* Cells are separated by tabs, and a row ends at the end of each call. `align` has an 'l' or 'r'
 * for each column. A first cell too wide for the table gets a line of its own. */
typedef struct {
    const char *align;
    npk_text cells;
} cli_table;

void cli_table_row(cli_table *table, const char *format, ...) NPK_PRINTF(2, 3);
void cli_table_print(cli_table *table); /* and frees it */

/* Small strings returned by value, to use in a printf's arguments: cli_bytes(n).text */
typedef struct {
    char text[96];
} cli_word;

cli_word cli_bytes(int64_t bytes);         /* "683.8 MB" */
cli_word cli_shape(const npk_json *array); /* "4096x1024" */

void cli_print_problems(const npk_json *problems, size_t limit, const char *flag_for_all);

#endif
