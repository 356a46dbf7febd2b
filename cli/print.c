#include "print.h"

#include <inttypes.h>
#include <string.h>

#include "base/checked.h"

enum { LABEL_WIDTH = 14, MAX_COLUMNS = 12, GAP = 2 };

/* Prints up to `length` bytes, escaped, if `stream` is given. Returns the columns they take. */
static int put_escaped(FILE *stream, const char *text, size_t length)
{
    npk_text raw = {0}, escaped = {0};
    npk_text_add(&raw, text, length);
    npk_text_escape(&escaped, npk_text_get(&raw));
    int width = 0;
    for (const char *c = npk_text_get(&escaped); *c; c++)
        width += (*c & 0xC0) != 0x80;
    if (stream)
        fputs(npk_text_get(&escaped), stream);
    npk_text_free(&raw);
    npk_text_free(&escaped);
    return width;
}

void cli_wrap(FILE *stream, const char *text, int column, int indent)
{
    for (bool fresh = true; *text; fresh = false) {
        if (*text == '\n') {
            fputc(*text++, stream);
            column = 0;
        }
        size_t spaces = strspn(text, " "), length = strcspn(text + spaces, " \n");
        int width = put_escaped(NULL, text + spaces, length);
        if (!fresh && column > indent && column + (int)spaces + width > CLI_WIDTH)
            column = fprintf(stream, "\n%*s", indent, "") - 1;
        else
            column += fprintf(stream, "%*s", (int)spaces, "");
        column += put_escaped(stream, text + spaces, length);
        text += spaces + length;
    }
    fputc('\n', stream);
}

NPK_PRINTF(3, 0) static void wrap_format(int column, int indent, const char *format, va_list args)
{
    npk_text text = {0};
    npk_text_vprintf(&text, format, args);
    cli_wrap(stdout, npk_text_get(&text), column, indent);
    npk_text_free(&text);
}

void cli_line(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    wrap_format(0, 2, format, args);
    va_end(args);
}

void cli_field(const char *label, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    wrap_format(printf("%-*s ", LABEL_WIDTH - 1, label), LABEL_WIDTH, format, args);
    va_end(args);
}

void cli_step(const char *label, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    wrap_format(printf("%-*s ", LABEL_WIDTH - 1, label), CLI_NO_WRAP, format, args);
    va_end(args);
}

void cli_table_row(cli_table *table, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    npk_text_vprintf(&table->cells, format, args);
    va_end(args);
    npk_text_add(&table->cells, "", 1); /* a NUL ends the row */
}

/* The length of a cell. Surplus tabs can only come from a name, and stay in the first cell. */
static size_t cell_length(const char *cell, size_t cells_left)
{
    size_t tabs = 0, length = strcspn(cell, "\t");
    for (const char *c = cell; *c; c++)
        tabs += *c == '\t';
    for (; tabs >= cells_left; tabs--)
        length += 1 + strcspn(cell + length + 1, "\t");
    return length;
}

static void print_row(const char *cell, const char *align, const int *widths)
{
    int owed = 0; /* spaces, printed only if something follows */
    for (size_t i = 0, columns = strlen(align); i < columns && *cell; i++) {
        size_t length = cell_length(cell, columns - i);
        int slack = widths[i] - put_escaped(NULL, cell, length);
        printf("%*s", owed + (align[i] == 'r' && slack > 0 ? slack : 0), "");
        put_escaped(stdout, cell, length);
        cell += length + (cell[length] == '\t');
        owed = GAP + (align[i] == 'l' && slack > 0 ? slack : 0);
        if (slack < 0 && *cell) {
            printf("\n");
            owed = widths[0] + GAP;
        }
    }
    printf("\n");
}

void cli_table_print(cli_table *table)
{
    int widths[MAX_COLUMNS] = {0}, others = 0;
    size_t columns = strlen(table->align);
    const char *first = npk_text_get(&table->cells), *end = first + table->cells.length;
    for (const char *row = first; row < end; row += strlen(row) + 1) {
        const char *cell = row;
        for (size_t i = 0; i < columns && *cell; i++) {
            size_t length = cell_length(cell, columns - i);
            int width = put_escaped(NULL, cell, length);
            widths[i] = NPK_MAX(widths[i], width);
            cell += length + (cell[length] == '\t');
        }
    }
    for (size_t i = 1; i < columns; i++)
        others += GAP + widths[i];
    widths[0] = NPK_MIN(widths[0], NPK_MAX(CLI_WIDTH - others, 0));
    for (const char *row = first; row < end; row += strlen(row) + 1)
        print_row(row, table->align, widths);
    npk_text_free(&table->cells);
}

cli_word cli_bytes(int64_t bytes)
{
    static const char *const units[] = {"B", "kB", "MB", "GB", "TB"};
    double value = (double)bytes;
    size_t unit = 0;
    for (; value >= 999.95 && unit + 1 < NPK_COUNT(units); unit++)
        value /= 1000;
    cli_word word;
    snprintf(word.text, sizeof word.text, "%.*f %s", unit ? 1 : 0, value, units[unit]);
    return word;
}

cli_word cli_shape(const npk_json *array)
{
    cli_word word = {"-"};
    size_t used = 0;
    for (size_t i = 0; i < npk_json_length(array) && used < sizeof word.text; i++)
        used += (size_t)snprintf(word.text + used, sizeof word.text - used, "%s%" PRId64,
                                 i ? "x" : "", npk_json_as_int(npk_json_at(array, i), 0));
    return word;
}

void cli_print_problems(const npk_json *problems, size_t limit, const char *flag_for_all)
{
    size_t count = npk_json_length(problems);
    for (size_t i = 0; i < NPK_MIN(count, limit); i++)
        cli_line("%s: %s", npk_json_get_string(npk_json_at(problems, i), "tensor", ""),
                 npk_json_get_string(npk_json_at(problems, i), "message", ""));
    if (count > limit)
        printf("and %zu more problems; %s lists them\n", count - limit, flag_for_all);
}
