#include "base/json_scan.h"

#include <ctype.h>
#include <string.h>

#include "base/checked.h"

npk_json_scanner npk_json_scan(const char *text, size_t size, const char *origin)
{
    size_t bom = size >= 3 && memcmp(text, "\xEF\xBB\xBF", 3) == 0 ? 3 : 0;
    return (npk_json_scanner){text + bom, text + bom, text + size, origin};
}

npk_status npk_json_expected(const npk_json_scanner *scanner, const char *what, npk_error *err)
{
    size_t line = 1, column = 1;
    for (const char *c = scanner->start; c < scanner->at; c++) {
        line += *c == '\n';
        column = *c == '\n' ? 1 : column + ((*c & 0xC0) != 0x80);
    }
    return npk_refuse(err, "%s: bad JSON at line %zu, column %zu: expected %s%s", scanner->origin,
                      line, column, what, scanner->at == scanner->end ? ", but the text ends" : "");
}

char npk_json_peek(npk_json_scanner *scanner)
{
    for (; scanner->at < scanner->end; scanner->at++) {
        char c = *scanner->at;
        if (c != ' ' && c != '\n' && c != '\r' && c != '\t')
            return c;
    }
    return '\0';
}

/* Passes `word` if it comes next, with no white space before it. */
static bool accept(npk_json_scanner *scanner, const char *word)
{
    size_t length = strlen(word);
    if (length > (size_t)(scanner->end - scanner->at) || memcmp(scanner->at, word, length) != 0)
        return false;
    scanner->at += length;
    return true;
}

static bool accept_mark(npk_json_scanner *scanner, char mark)
{
    bool found = npk_json_peek(scanner) == mark;
    scanner->at += found;
    return found;
}

static bool accept_digits(npk_json_scanner *scanner)
{
    const char *first = scanner->at;
    while (scanner->at < scanner->end && isdigit((unsigned char)*scanner->at))
        scanner->at++;
    return scanner->at > first;
}

static bool accept_hex4(npk_json_scanner *scanner, uint32_t *value)
{
    *value = 0;
    for (int i = 0; i < 4; i++, scanner->at++) {
        if (scanner->at == scanner->end || !isxdigit((unsigned char)*scanner->at))
            return false;
        uint32_t c = (unsigned char)*scanner->at;
        *value = *value << 4 | (c <= '9' ? c - '0' : (c | 0x20) - 'a' + 10);
    }
    return true;
}

/* Reads what follows a backslash. Half a surrogate pair becomes U+FFFD. */
static bool accept_escape(npk_json_scanner *scanner, uint32_t *point)
{
    static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
    if (!accept(scanner, "u")) {
        const char *found =
            scanner->at < scanner->end ? memchr(letters, *scanner->at, sizeof letters - 1) : NULL;
        scanner->at += found != NULL;
        *point = found ? (uint8_t)meanings[found - letters] : 0;
        return found;
    }
    if (!accept_hex4(scanner, point))
        return false;
    if (*point < 0xD800 || *point > 0xDFFF)
        return true;
    npk_json_scanner ahead = *scanner;
    uint32_t low;
    if (*point < 0xDC00 && accept(&ahead, "\\u") && accept_hex4(&ahead, &low) &&
        (low & 0xFC00) == 0xDC00) {
        *point = 0x10000 + ((*point & 0x3FF) << 10 | (low & 0x3FF));
        *scanner = ahead;
    } else {
        *point = 0xFFFD;
    }
    return true;
}

npk_status npk_json_scan_string(npk_json_scanner *scanner, npk_text *text, npk_error *err)
{
    if (!accept_mark(scanner, '"'))
        return npk_json_expected(scanner, "a string", err);
    if (text)
        text->length = 0;
    for (;;) {
        const char *end = scanner->at; /* a copy, which stays in a register */
        while (end < scanner->end && (uint8_t)*end >= 0x20 && *end != '"' && *end != '\\')
            end++;
        if (text)
            npk_text_add(text, scanner->at, (size_t)(end - scanner->at));
        scanner->at = end;
        if (accept(scanner, "\""))
            return text ? npk_text_check(text, err) : NPK_OK;
        if (!accept(scanner, "\\"))
            return npk_json_expected(scanner, "a closing quote", err);
        uint32_t point;
        if (!accept_escape(scanner, &point))
            return npk_json_expected(scanner, "an escape such as \\n or \\u00e9", err);
        if (text)
            npk_text_add_code_point(text, point);
    }
}

npk_status npk_json_scan_count(npk_json_scanner *scanner, uint64_t *value, npk_error *err)
{
    npk_json_peek(scanner);
    npk_json_scanner start = *scanner;
    bool valid = accept_digits(scanner);
    *value = 0;
    for (const char *c = start.at; valid && c < scanner->at; c++)
        valid = npk_mul(*value, 10, value) && npk_add(*value, (uint64_t)(*c - '0'), value);
    if (valid && *value <= INT64_MAX && !accept(scanner, ".") && !accept(scanner, "e"))
        return NPK_OK;
    return npk_json_expected(&start, "a whole number from 0 to 2^63 - 1", err);
}

npk_status npk_json_step(npk_json_scanner *scanner, char open, bool first, npk_text *key,
                         bool *more, npk_error *err)
{
    bool object = open == '{';
    *more = false;
    if (first && !accept_mark(scanner, open))
        return npk_json_expected(scanner, object ? "an object" : "an array", err);
    if (accept_mark(scanner, object ? '}' : ']'))
        return NPK_OK;
    if (!first && !accept_mark(scanner, ','))
        return npk_json_expected(scanner, object ? "',' or '}'" : "',' or ']'", err);
    *more = true;
    if (!object)
        return NPK_OK;
    NPK_TRY(npk_json_scan_string(scanner, key, err));
    return accept_mark(scanner, ':') ? NPK_OK : npk_json_expected(scanner, "':'", err);
}

static bool accept_number(npk_json_scanner *scanner)
{
    accept(scanner, "-");
    if (accept(scanner, "Infinity"))
        return true;
    if (!accept(scanner, "0") && !accept_digits(scanner))
        return false;
    if (accept(scanner, ".") && !accept_digits(scanner))
        return false;
    if (!accept(scanner, "e") && !accept(scanner, "E"))
        return true;
    if (!accept(scanner, "+"))
        accept(scanner, "-");
    return accept_digits(scanner);
}

static npk_status skip_value(npk_json_scanner *scanner, int depth, npk_error *err)
{
    char next = npk_json_peek(scanner);
    if (next == '"')
        return npk_json_scan_string(scanner, NULL, err);
    if (next != '{' && next != '[') {
        bool valid = accept(scanner, "true") || accept(scanner, "false") ||
                     accept(scanner, "null") || accept(scanner, "NaN") || accept_number(scanner);
        return valid ? NPK_OK : npk_json_expected(scanner, "a value", err);
    }
    if (depth == NPK_JSON_MAX_DEPTH)
        return npk_json_expected(scanner, "at most 64 levels of nesting", err);
    for (bool more, first = true;; first = false) {
        NPK_TRY(npk_json_step(scanner, next, first, NULL, &more, err));
        if (!more)
            return NPK_OK;
        NPK_TRY(skip_value(scanner, depth + 1, err));
    }
}

npk_status npk_json_skip(npk_json_scanner *scanner, const char **value, npk_error *err)
{
    npk_json_peek(scanner);
    if (value)
        *value = scanner->at;
    return skip_value(scanner, 0, err);
}

npk_status npk_json_scan_end(npk_json_scanner *scanner, npk_error *err)
{
    npk_json_peek(scanner);
    return scanner->at == scanner->end ? NPK_OK : npk_json_expected(scanner, "the end", err);
}
