#include "base/json.h"

#include <errno.h>
#include <float.h>
#include <inttypes.h>
#include <json-c/json.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/files.h"
#include "base/json_scan.h"

/* json-c spends about 750 bytes on an object and 100 on any other value, so a tree is priced as
 * it is built. Its own parser is not used: it clamps integers and loses failed allocations. */
enum { OBJECT_COST = 800, VALUE_COST = 128, MAX_TREE_COST = 128 << 20, MAX_FILE_BYTES = 64 << 20 };

static const char failure_mark = 0; /* its address marks a container that lost a member */

static void mark_failed(npk_json *container)
{
    if (container)
        json_object_set_userdata(container, (void *)&failure_mark, NULL);
}

static bool has_failed(const npk_json *container)
{
    return json_object_get_userdata((npk_json *)container) == &failure_mark;
}

/* A real keeps its spelling, which is what gets printed. */
static npk_json *real_from_text(const char *spelling)
{
    return json_object_new_double_s(npk_os_parse_real(spelling, NULL), spelling);
}

typedef struct {
    npk_json_scanner scanner;
    npk_text word;
    size_t cost;
    bool bounded; /* by MAX_TREE_COST */
} parser;

static npk_status parse_value(parser *p, npk_json **value, npk_error *err);

static npk_status parse_members(parser *p, char open, npk_json *container, npk_text *key,
                                npk_error *err)
{
    for (bool more, first = true;; first = false) {
        NPK_TRY(npk_json_step(&p->scanner, open, first, key, &more, err));
        if (!more)
            return NPK_OK;
        if (strlen(npk_text_get(key)) != key->length)
            return npk_json_expected(&p->scanner, "a key without a NUL character", err);
        npk_json *value;
        npk_status status = parse_value(p, &value, err);
        if (status == NPK_OK && (open == '{' ? json_object_object_add(container, key->data, value)
                                             : json_object_array_add(container, value)) != 0)
            status = npk_no_memory(err);
        if (status != NPK_OK) {
            json_object_put(value);
            return status;
        }
    }
}

static npk_json *scalar_from_text(const char *word)
{
    if (*word == 't' || *word == 'f')
        return npk_json_bool(*word == 't');
    char *end;
    errno = 0;
    long long integer = strtoll(word, &end, 10);
    return *end || errno ? real_from_text(word) : npk_json_int(integer);
}

/* On failure *value may hold a part of the tree, for the caller to free. */
static npk_status parse_value(parser *p, npk_json **value, npk_error *err)
{
    char next = npk_json_peek(&p->scanner);
    *value = NULL;
    p->cost += next == '{' ? OBJECT_COST : VALUE_COST;
    if (p->bounded && p->cost > MAX_TREE_COST)
        return npk_refuse(err, "%s: too many JSON values; they would take over %d MiB",
                          p->scanner.origin, MAX_TREE_COST >> 20);
    if (next == '{' || next == '[') {
        *value = next == '{' ? npk_json_object() : npk_json_array();
        npk_text key = {0};
        npk_status status = *value ? parse_members(p, next, *value, &key, err) : npk_no_memory(err);
        npk_text_free(&key);
        return status;
    }
    if (next == '"') {
        NPK_TRY(npk_json_scan_string(&p->scanner, &p->word, err));
        *value = json_object_new_string_len(p->word.data, (int)p->word.length);
    } else {
        const char *start;
        NPK_TRY(npk_json_skip(&p->scanner, &start, err));
        if (next == 'n')
            return NPK_OK;
        p->word.length = 0;
        npk_text_add(&p->word, start, (size_t)(p->scanner.at - start));
        *value = p->word.failed ? NULL : scalar_from_text(p->word.data);
    }
    return *value ? NPK_OK : npk_no_memory(err);
}

static npk_status parse(npk_json_scanner scanner, bool bounded, npk_json **tree, npk_error *err)
{
    parser p = {.scanner = scanner, .bounded = bounded};
    npk_json_scanner check = p.scanner; /* bounds the depth before anything is built */
    *tree = NULL;
    NPK_TRY(npk_json_skip(&check, NULL, err));
    NPK_TRY(npk_json_scan_end(&check, err));
    npk_status status = parse_value(&p, tree, err);
    npk_text_free(&p.word);
    if (status != NPK_OK) {
        npk_json_free(*tree);
        *tree = NULL;
    }
    return status;
}

npk_status npk_json_parse(const char *text, size_t size, const char *origin, npk_json **tree,
                          npk_error *err)
{
    return parse(npk_json_scan(text, size, origin), true, tree, err);
}

npk_status npk_json_parse_report(const char *report, npk_json **tree, npk_error *err)
{
    return parse(npk_json_scan(report, strlen(report), "the report"), false, tree, err);
}

npk_status npk_json_load(const char *path, npk_arena *owner, npk_json **tree, npk_error *err)
{
    char *text;
    size_t size;
    *tree = NULL;
    NPK_TRY(npk_read_text(path, MAX_FILE_BYTES, &text, &size, err));
    npk_json *parsed;
    npk_status status = npk_json_parse(text, size, path, &parsed, err);
    free(text);
    NPK_TRY(status);
    if (npk_json_type_of(parsed) != NPK_JSON_OBJECT) {
        npk_json_free(parsed);
        return npk_refuse(err, "%s: expected a JSON object", path);
    }
    if (owner)
        NPK_TRY(npk_json_own(owner, parsed, err));
    *tree = parsed;
    return NPK_OK;
}

npk_status npk_json_load_in(const char *dir, const char *name, npk_arena *owner, npk_json **tree,
                            npk_error *err)
{
    npk_path path;
    *tree = NULL;
    NPK_TRY(npk_path_join(&path, dir, name, err));
    return npk_os_kind(path.text) == NPK_MISSING ? NPK_OK
                                                 : npk_json_load(path.text, owner, tree, err);
}

void npk_json_free(npk_json *tree)
{
    json_object_put(tree);
}

static void release_tree(void *tree)
{
    npk_json_free(tree);
}

npk_status npk_json_own(npk_arena *arena, npk_json *tree, npk_error *err)
{
    return tree ? npk_arena_own(arena, release_tree, tree, err) : npk_no_memory(err);
}

npk_json *npk_json_share(const npk_json *tree)
{
    return json_object_get((npk_json *)tree);
}

npk_json_type npk_json_type_of(const npk_json *value)
{
    static const npk_json_type types[] = {
        [json_type_null] = NPK_JSON_ABSENT,   [json_type_boolean] = NPK_JSON_BOOL,
        [json_type_double] = NPK_JSON_REAL,   [json_type_int] = NPK_JSON_INTEGER,
        [json_type_object] = NPK_JSON_OBJECT, [json_type_array] = NPK_JSON_ARRAY,
        [json_type_string] = NPK_JSON_STRING,
    };
    return types[json_object_get_type(value)];
}

npk_json *npk_json_get(const npk_json *object, const char *key)
{
    return json_object_object_get(object, key);
}

bool npk_json_has(const npk_json *object, const char *key)
{
    return json_object_object_get_ex(object, key, NULL);
}

size_t npk_json_length(const npk_json *array)
{
    return npk_json_type_of(array) == NPK_JSON_ARRAY ? json_object_array_length(array) : 0;
}

npk_json *npk_json_at(const npk_json *array, size_t i)
{
    return i < npk_json_length(array) ? json_object_array_get_idx(array, i) : NULL;
}

const char *npk_json_as_string(const npk_json *value, const char *fallback)
{
    bool is_string = npk_json_type_of(value) == NPK_JSON_STRING;
    return is_string ? json_object_get_string((npk_json *)value) : fallback;
}

size_t npk_json_string_size(const npk_json *value)
{
    return (size_t)json_object_get_string_len(value);
}

int64_t npk_json_as_int(const npk_json *value, int64_t fallback)
{
    if (npk_json_type_of(value) == NPK_JSON_INTEGER)
        return json_object_get_int64(value);
    double real = npk_json_as_real(value, NAN);
    return fabs(real) <= 0x1p53 && real == floor(real) ? (int64_t)real : fallback;
}

double npk_json_as_real(const npk_json *value, double fallback)
{
    npk_json_type type = npk_json_type_of(value);
    bool is_number = type == NPK_JSON_REAL || type == NPK_JSON_INTEGER;
    return is_number ? json_object_get_double(value) : fallback;
}

bool npk_json_as_bool(const npk_json *value, bool fallback)
{
    return npk_json_type_of(value) == NPK_JSON_BOOL ? json_object_get_boolean(value) : fallback;
}

bool npk_json_next(const npk_json *object, npk_json_member *member)
{
    if (npk_json_type_of(object) != NPK_JSON_OBJECT)
        return false;
    const struct lh_entry *entry = member->position;
    entry = entry ? entry->next : json_object_get_object(object)->head;
    if (entry)
        *member = (npk_json_member){entry->k, (npk_json *)entry->v, entry};
    return entry;
}

npk_json *npk_json_object(void)
{
    return json_object_new_object();
}

npk_json *npk_json_array(void)
{
    return json_object_new_array_ext(2);
}

npk_json *npk_json_string(const char *text)
{
    return text ? json_object_new_string(text) : NULL;
}

npk_json *npk_json_stringf(const char *format, ...)
{
    npk_text text = {0};
    va_list args;
    va_start(args, format);
    npk_text_vprintf(&text, format, args);
    va_end(args);
    npk_json *value = text.failed ? NULL : npk_json_string(npk_text_get(&text));
    npk_text_free(&text);
    return value;
}

npk_json *npk_json_int(int64_t value)
{
    return json_object_new_int64(value);
}

npk_json *npk_json_counts(const uint64_t *values, size_t count)
{
    npk_json *array = npk_json_array();
    for (size_t i = 0; i < count; i++)
        npk_json_push(array, npk_json_int((int64_t)values[i]));
    return array;
}

npk_json *npk_json_real(double value, int digits)
{
    npk_text spelling = {0};
    if (value == floor(value) && fabs(value) < 1e15)
        npk_text_printf(&spelling, "%.1f", value);
    else
        npk_text_printf(&spelling, "%.*g", digits, value);
    npk_json *real = spelling.failed ? NULL : real_from_text(spelling.data);
    npk_text_free(&spelling);
    return real;
}

npk_json *npk_json_copy(const npk_json *object)
{
    npk_json *copy = npk_json_object();
    for (npk_json_member m = {0}; npk_json_next(object, &m);)
        npk_json_put_shared(copy, m.key, m.value);
    return copy;
}

npk_json *npk_json_exact(double value)
{
    for (int digits = 1;; digits++) {
        npk_json *real = npk_json_real(value, digits);
        if (!real || digits == DBL_DECIMAL_DIG || npk_json_as_real(real, 0) == value)
            return real;
        npk_json_free(real);
    }
}

npk_json *npk_json_bool(bool value)
{
    return json_object_new_boolean(value);
}

static void put_member(npk_json *object, const char *key, npk_json *value)
{
    if (!object || json_object_object_add(object, key, value) != 0) {
        mark_failed(object);
        json_object_put(value);
    }
}

void npk_json_put(npk_json *object, const char *key, npk_json *value)
{
    if (value)
        put_member(object, key, value);
    else
        mark_failed(object);
}

void npk_json_put_null(npk_json *object, const char *key)
{
    put_member(object, key, NULL);
}

void npk_json_put_optional(npk_json *object, const char *key, const char *text)
{
    if (text)
        npk_json_put_string(object, key, text);
    else
        npk_json_put_null(object, key);
}

void npk_json_put_shared(npk_json *object, const char *key, const npk_json *value)
{
    put_member(object, key, npk_json_share(value));
}

void npk_json_push(npk_json *array, npk_json *value)
{
    if (!array || !value || json_object_array_add(array, value) != 0) {
        mark_failed(array);
        json_object_put(value);
    }
}

void npk_json_remove(npk_json *object, const char *key)
{
    if (npk_json_type_of(object) == NPK_JSON_OBJECT)
        json_object_object_del(object, key);
}

bool npk_json_is_whole(const npk_json *tree)
{
    npk_json_type type = npk_json_type_of(tree);
    if (type != NPK_JSON_OBJECT && type != NPK_JSON_ARRAY)
        return true;
    bool whole = !has_failed(tree);
    for (size_t i = 0; whole && i < npk_json_length(tree); i++)
        whole = npk_json_is_whole(npk_json_at(tree, i));
    for (npk_json_member m = {0}; whole && npk_json_next(tree, &m);)
        whole = npk_json_is_whole(m.value);
    return whole;
}

/* `depth` is negative for compact text. */
static void print_break(npk_text *text, int depth)
{
    if (depth >= 0)
        npk_text_printf(text, "\n%*s", 2 * depth, "");
}

static void print_value(npk_text *text, const npk_json *value, int depth);

static const char *spelling_of(const npk_json *real)
{
    double value = npk_json_as_real(real, 0);
    if (isinf(value))
        return value < 0 ? "-1.7976931348623157e308" : "1.7976931348623157e308";
    return isnan(value) ? "null" : json_object_get_userdata((npk_json *)real);
}

static void print_object(npk_text *text, const npk_json *object, int depth)
{
    int inner = depth < 0 ? depth : depth + 1;
    size_t count = 0;
    npk_text_add(text, "{", 1);
    for (npk_json_member m = {0}; npk_json_next(object, &m); count++) {
        npk_text_add(text, ",", count > 0);
        print_break(text, inner);
        npk_text_quote(text, m.key, strlen(m.key));
        npk_text_add(text, ": ", depth < 0 ? 1 : 2);
        print_value(text, m.value, inner);
    }
    print_break(text, count ? depth : -1);
    npk_text_add(text, "}", 1);
}

static void print_array(npk_text *text, const npk_json *array, int depth)
{
    bool one_line = depth < 0 || npk_json_type_of(npk_json_at(array, 0)) < NPK_JSON_STRING;
    int inner = one_line ? -1 : depth + 1;
    npk_text_add(text, "[", 1);
    for (size_t i = 0; i < npk_json_length(array); i++) {
        if (i)
            npk_text_add(text, ", ", one_line && depth >= 0 ? 2 : 1);
        print_break(text, inner);
        print_value(text, npk_json_at(array, i), inner);
    }
    print_break(text, one_line ? -1 : depth);
    npk_text_add(text, "]", 1);
}

static void print_value(npk_text *text, const npk_json *value, int depth)
{
    switch (npk_json_type_of(value)) {
    case NPK_JSON_ABSENT:
        npk_text_printf(text, "null");
        break;
    case NPK_JSON_BOOL:
        npk_text_printf(text, "%s", npk_json_as_bool(value, false) ? "true" : "false");
        break;
    case NPK_JSON_INTEGER:
        npk_text_printf(text, "%" PRId64, npk_json_as_int(value, 0));
        break;
    case NPK_JSON_REAL:
        npk_text_printf(text, "%s", spelling_of(value));
        break;
    case NPK_JSON_STRING:
        npk_text_quote(text, npk_json_as_string(value, ""), npk_json_string_size(value));
        break;
    case NPK_JSON_ARRAY:
        print_array(text, value, depth);
        break;
    case NPK_JSON_OBJECT:
        print_object(text, value, depth);
        break;
    }
}

void npk_json_print(npk_text *text, const npk_json *tree, npk_json_style style)
{
    text->failed |= !npk_json_is_whole(tree);
    print_value(text, tree, style == NPK_JSON_INDENTED ? 0 : -1);
    npk_text_add(text, "\n", style == NPK_JSON_INDENTED);
}

npk_status npk_json_save(const char *path, const npk_json *tree, npk_error *err)
{
    npk_text text = {.failed = !tree};
    npk_json_print(&text, tree, NPK_JSON_INDENTED);
    npk_status status = npk_text_check(&text, err);
    if (status == NPK_OK)
        status = npk_write_whole(path, text.data, text.length, err);
    npk_text_free(&text);
    return status;
}

bool npk_json_is_set(const npk_json *value)
{
    npk_json_type type = npk_json_type_of(value);
    if (type == NPK_JSON_ARRAY || type == NPK_JSON_OBJECT)
        return npk_json_length(value) || npk_json_next(value, &(npk_json_member){0});
    return value && npk_json_as_bool(value, true) && npk_json_as_real(value, 1) != 0;
}

npk_json *npk_json_strings(const npk_list *strings)
{
    npk_json *array = npk_json_array();
    for (size_t i = 0; i < strings->count; i++)
        npk_json_push(array, npk_json_string(strings->items[i]));
    return array;
}
