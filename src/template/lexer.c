/* Cuts a template into tokens, one at a time. trim_blocks and lstrip_blocks happen here. */
#include <errno.h>
#include <stdlib.h>
#include <utf8proc.h>

#include "base/os.h"
#include "template/parser.h"
#include "template/unicode.h"

#define DIGITS  "0123456789"
#define LETTERS "_abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"

static bool is_one_of(char c, const char *set)
{
    return c && strchr(set, c);
}

static const char *here(const tpl_parser *p)
{
    return p->source.bytes + p->at;
}

static bool skip(tpl_parser *p, const char *word)
{
    bool found = npk_starts_with(here(p), word);
    p->at += found ? strlen(word) : 0;
    return found;
}

static void skip_spaces(tpl_parser *p)
{
    for (size_t next = p->at; npk_tpl_is_space(npk_tpl_next_point(p->source, &next));)
        p->at = next;
}

static void count_lines(tpl_parser *p)
{
    for (; p->counted < p->at; p->counted++)
        p->outcome.line += p->source.bytes[p->counted] == '\n';
}

static void run_out_of_memory(tpl_parser *p)
{
    npk_tpl_no_memory(&p->outcome);
    p->kind = TOKEN_END;
}

void *npk_tpl_parser_alloc(tpl_parser *p, size_t size)
{
    void *memory = npk_arena_alloc(p->arena, size, 1);
    if (!memory)
        run_out_of_memory(p);
    return memory;
}

/* Passes the end of a tag, if it is here, and the white space that goes with it. */
static bool skip_closer(tpl_parser *p, const char *closer)
{
    bool is_block = *closer != '}';
    bool strips = *here(p) == '-', keeps = is_block && *here(p) == '+';
    size_t sign = strips || keeps;
    if (!npk_starts_with(here(p) + sign, closer))
        return false;
    p->at += sign + strlen(closer);
    if (strips)
        skip_spaces(p);
    else if (is_block && !keeps)
        skip(p, "\n");
    return true;
}

/* Where the text from `start` ends, once the tag that follows it has taken its white space. */
static size_t trimmed_end(const tpl_parser *p, size_t start)
{
    const char *tag = here(p), *source = p->source.bytes;
    if (p->at == p->source.size || tag[2] == '+' || (tag[2] != '-' && tag[1] == '{'))
        return p->at;
    size_t end = p->at;
    for (size_t before = end; end > start; end = before) {
        int32_t point = npk_tpl_previous_point(p->source, &before);
        if (!npk_tpl_is_space(point) || (point == '\n' && tag[2] != '-'))
            break;
    }
    return tag[2] == '-' || !end || source[end - 1] == '\n' ? end : p->at;
}

static void skip_comment(tpl_parser *p)
{
    for (; !skip_closer(p, "#}"); p->at++)
        if (p->at == p->source.size) {
            tpl_parse_fail(p, "a comment has no end");
            return;
        }
}

/* Returns false if it only passed a comment. */
static bool read_outside_tag(tpl_parser *p)
{
    size_t start = p->at;
    while (p->at < p->source.size && !(*here(p) == '{' && is_one_of(here(p)[1], "{%#")))
        p->at++;
    if (p->at > start || p->at == p->source.size) {
        p->kind = p->at > start ? TOKEN_TEXT : TOKEN_END;
        p->literal = tpl_substring(p->source, start, trimmed_end(p, start));
        return true;
    }
    char opener = here(p)[1];
    p->at += is_one_of(here(p)[2], "-+") ? 3 : 2;
    if (opener == '#') {
        skip_comment(p);
        return false;
    }
    p->kind = TOKEN_SYMBOL;
    p->spelling = tpl_substring(p->source, start, start + 2);
    p->closer = opener == '{' ? "}}" : "%}";
    return true;
}

/* Reads up to `most` digits, and returns -1 if there are fewer than `least`. */
static int64_t read_digits(tpl_parser *p, int base, size_t least, size_t most)
{
    char digits[9] = {0};
    size_t count = 0;
    while (count < most && is_one_of(*here(p), base == 8 ? "01234567" : DIGITS "abcdefABCDEF"))
        digits[count++] = p->source.bytes[p->at++];
    return count < least ? -1 : strtoll(digits, NULL, base);
}

/* Decodes what follows a backslash into `to`, and returns the number of bytes. */
static size_t read_escape(tpl_parser *p, char *to)
{
    static const char letters[] = "\\'\"abfnrtv", meanings[] = "\\'\"\a\b\f\n\r\t\v";
    char c = *here(p);
    int64_t point = '\\'; /* Python keeps the backslash of an escape that it does not know */
    if (skip(p, "\n"))
        return 0;
    if (is_one_of(c, letters)) {
        point = (unsigned char)meanings[strchr(letters, c) - letters];
        p->at++;
    } else if (is_one_of(c, "01234567")) {
        point = read_digits(p, 8, 1, 3);
    } else if (is_one_of(c, "xuU")) {
        size_t count = c == 'x' ? 2 : c == 'u' ? 4 : 8;
        p->at++;
        point = read_digits(p, 16, count, count);
    }
    if (c == 'N' || c & 0x80 || point > INT32_MAX || !utf8proc_codepoint_valid((int32_t)point)) {
        tpl_parse_fail(p, "a string has an escape that is not supported");
        return 0;
    }
    return (size_t)utf8proc_encode_char((int32_t)point, (utf8proc_uint8_t *)to);
}

static void read_string(tpl_parser *p)
{
    char quote = p->source.bytes[p->at++];
    size_t size = 0, end = p->at;
    while (end < p->source.size && p->source.bytes[end] != quote)
        end += p->source.bytes[end] == '\\' ? 2 : 1;
    if (end >= p->source.size) {
        tpl_parse_fail(p, "a string has no end");
        return;
    }
    char *decoded = npk_tpl_parser_alloc(p, end - p->at + 1); /* an escape never grows */
    while (decoded && p->at < end) {
        if (skip(p, "\\"))
            size += read_escape(p, decoded + size);
        else
            decoded[size++] = p->source.bytes[p->at++];
    }
    p->at = end + 1;
    p->literal = decoded ? tpl_string(decoded, size) : tpl_empty(TPL_STRING);
}

static void read_number(tpl_parser *p)
{
    const char *start = here(p), *whole = start + strspn(start, DIGITS), *end = whole;
    if (start[-1] != '.') { /* pairs.0.1 is two indices */
        if (*end == '.' && is_one_of(end[1], DIGITS))
            end += 1 + strspn(end + 1, DIGITS);
        if (is_one_of(*end, "eE")) {
            const char *exponent = end + 1 + is_one_of(end[1], "+-");
            end = is_one_of(*exponent, DIGITS) ? exponent + strspn(exponent, DIGITS) : end;
        }
    }
    p->at += (size_t)(end - start);
    errno = 0;
    p->literal =
        end == whole ? tpl_int(strtoll(start, NULL, 10)) : tpl_real(npk_os_parse_real(start, NULL));
    if (end == whole && errno)
        tpl_parse_fail(p, "integers past 64 bits are not supported");
}

static void read_symbol(tpl_parser *p)
{
    if (skip(p, "**")) {
        tpl_parse_fail(p, "the operator '**' is not supported");
    } else if (!skip(p, "//") && !skip(p, "==") && !skip(p, "!=") && !skip(p, "<=") &&
               !skip(p, ">=")) {
        p->brackets += is_one_of(*here(p), "([{");
        p->brackets -= p->brackets && is_one_of(*here(p), ")]}");
        npk_tpl_next_point(p->source, &p->at);
    }
}

static void read_inside_tag(tpl_parser *p)
{
    size_t start = p->at;
    p->kind = TOKEN_SYMBOL;
    if (!p->brackets && skip_closer(p, p->closer)) {
        p->spelling = tpl_word(p->closer);
        p->closer = NULL;
        return;
    }
    if (p->at == p->source.size) {
        p->kind = TOKEN_END;
    } else if (is_one_of(*here(p), LETTERS)) {
        p->kind = TOKEN_NAME;
        p->at += strspn(here(p), LETTERS DIGITS);
    } else if (is_one_of(*here(p), DIGITS "'\"")) {
        p->kind = TOKEN_LITERAL;
        (is_one_of(*here(p), DIGITS) ? read_number : read_string)(p);
    } else {
        read_symbol(p);
    }
    p->spelling = tpl_substring(p->source, start, p->at);
}

void npk_tpl_advance(tpl_parser *p)
{
    for (bool found = false; !found && p->outcome.status == NPK_OK;) {
        found = p->closer != NULL;
        if (found)
            skip_spaces(p);
        count_lines(p);
        if (found)
            read_inside_tag(p);
        else
            found = read_outside_tag(p);
    }
}

/* Jinja makes every line end in \n, and drops the last line's. */
void npk_tpl_start(tpl_parser *p, const char *text, size_t size)
{
    char *copy = npk_tpl_parser_alloc(p, size + 1);
    if (!copy)
        return;
    size_t length = 0;
    for (size_t i = 0; i < size; i++)
        if (text[i] != '\n' || !i || text[i - 1] != '\r')
            copy[length++] = (char)(text[i] == '\r' ? '\n' : text[i]);
    if (length && copy[length - 1] == '\n')
        copy[--length] = '\0';
    p->source = tpl_string(copy, length);
    size_t valid = npk_tpl_valid_prefix(p->source);
    if (valid < length) {
        p->at = valid;
        count_lines(p);
        tpl_parse_fail(p, "the template is not UTF-8");
    }
    npk_tpl_advance(p);
}

bool npk_tpl_accept(tpl_parser *p, const char *word)
{
    bool found = tpl_sees(p, word);
    if (found)
        npk_tpl_advance(p);
    return found;
}

void npk_tpl_unexpected(tpl_parser *p, const char *wanted)
{
    if (p->kind == TOKEN_END)
        tpl_parse_fail(p, "the template ends; expected %s", wanted);
    else
        tpl_parse_fail(p, "found '%.*s'; expected %s", TPL_QUOTED(p->spelling), wanted);
}

void npk_tpl_expect(tpl_parser *p, const char *word)
{
    if (!npk_tpl_accept(p, word))
        npk_tpl_unexpected(p, word);
}

const tpl_name *npk_tpl_intern(tpl_parser *p, tpl_value spelling)
{
    static const tpl_name after_failure = {"", 0};
    tpl_name *name = npk_tpl_parser_alloc(p, sizeof *name + spelling.size + 1);
    if (!name)
        return &after_failure;
    *name = (tpl_name){memcpy(name + 1, spelling.bytes, spelling.size), p->names->count};
    const tpl_name *known = npk_index_get(p->names, name->text);
    if (!known && npk_index_put(p->names, p->arena, name->text, name, NULL) != NPK_OK)
        run_out_of_memory(p);
    return known ? known : name;
}

const tpl_name *npk_tpl_expect_name(tpl_parser *p)
{
    if (p->kind != TOKEN_NAME)
        npk_tpl_unexpected(p, "a name");
    const tpl_name *name = npk_tpl_intern(p, p->kind == TOKEN_NAME ? p->spelling : tpl_word(""));
    npk_tpl_advance(p);
    return name;
}
