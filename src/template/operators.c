/* Comparison and arithmetic, with Python's rules. */
#include "template/unicode.h"

static tpl_value refuse_operands(tpl_run *run, const char *verb, tpl_value a, tpl_value b)
{
    if (a.kind == TPL_UNDEFINED || b.kind == TPL_UNDEFINED)
        return npk_tpl_mismatch(run, a.kind == TPL_UNDEFINED ? a : b, "an operand");
    return tpl_fail(run, "cannot %s %s and %s", verb, npk_tpl_kind_name(a), npk_tpl_kind_name(b));
}

/* The number of items at the start of `a` that `b` has too; of a dict, in any order. */
static size_t common_items(tpl_run *run, tpl_value a, tpl_value b)
{
    size_t i = 0;
    if (!tpl_enter(run))
        return 0;
    while (i < a.size && i < b.size &&
           (a.kind == TPL_DICT
                ? npk_tpl_equal(run, a.items[2 * i + 1], npk_tpl_find(run, b, tpl_at(a, i)))
                : npk_tpl_equal(run, tpl_at(a, i), tpl_at(b, i))))
        i++;
    tpl_leave(run);
    return i;
}

bool npk_tpl_equal(tpl_run *run, tpl_value a, tpl_value b)
{
    if (!tpl_spend(run, 1))
        return false;
    if (tpl_is_whole(a) && tpl_is_whole(b))
        return a.integer == b.integer;
    if (tpl_is_number(a) && tpl_is_number(b))
        return tpl_as_real(a) == tpl_as_real(b);
    if (a.kind != b.kind || a.kind <= TPL_NONE)
        return a.kind == b.kind;
    if (a.kind == TPL_STRING)
        return a.size == b.size && tpl_spend(run, a.size / TPL_BYTES_PER_STEP) &&
               memcmp(a.bytes, b.bytes, a.size) == 0;
    if (a.kind <= TPL_DICT)
        return a.size == b.size && common_items(run, a, b) == a.size;
    if (a.kind != TPL_NAMESPACE)
        refuse_operands(run, "compare", a, b);
    return a.cell == b.cell;
}

#define SIGN(a, b) (((a) > (b)) - ((a) < (b)))

/* Negative, zero or positive; NaN if a float is. UTF-8 sorts by byte as it does by code point. */
static double order(tpl_run *run, tpl_value a, tpl_value b)
{
    if (tpl_is_whole(a) && tpl_is_whole(b))
        return SIGN(a.integer, b.integer);
    if (tpl_is_number(a) && tpl_is_number(b))
        return tpl_as_real(a) == tpl_as_real(b) ? 0 : tpl_as_real(a) - tpl_as_real(b);
    if (a.kind != b.kind || a.kind < TPL_STRING || a.kind > TPL_TUPLE) {
        refuse_operands(run, "order", a, b);
        return 0;
    }
    size_t shorter = NPK_MIN(a.size, b.size);
    if (a.kind == TPL_STRING) {
        int sign = tpl_scan(run, shorter) ? memcmp(a.bytes, b.bytes, shorter) : 0;
        return sign ? sign : SIGN(a.size, b.size);
    }
    size_t i = common_items(run, a, b);
    if (i == shorter || !tpl_enter(run))
        return SIGN(a.size, b.size);
    double sign = order(run, a.items[i], b.items[i]);
    tpl_leave(run);
    return sign;
}

static bool contains(tpl_run *run, tpl_value whole, tpl_value part)
{
    if (whole.kind == TPL_STRING)
        return npk_tpl_search(run, whole, npk_tpl_need_string(run, part), 0) != SIZE_MAX;
    if (whole.kind == TPL_DICT)
        return npk_tpl_find(run, whole, part).kind != TPL_MISSING;
    tpl_value items = npk_tpl_items(run, whole);
    for (size_t i = 0; i < items.size && tpl_ok(run); i++)
        if (npk_tpl_equal(run, tpl_at(items, i), part))
            return true;
    return false;
}

bool npk_tpl_compare(tpl_run *run, tpl_operator op, tpl_value a, tpl_value b)
{
    if (op == TPL_EQ || op == TPL_NE)
        return npk_tpl_equal(run, a, b) == (op == TPL_EQ);
    if (op == TPL_IN || op == TPL_NOT_IN)
        return contains(run, b, a) == (op == TPL_IN);
    double sign = order(run, a, b);
    return op == TPL_LT ? sign < 0 : op == TPL_LE ? sign <= 0 : op == TPL_GT ? sign > 0 : sign >= 0;
}

static void merge_sort(tpl_run *run, tpl_value *pairs, tpl_value *spare, size_t count,
                       tpl_operator precedes)
{
    if (count < 2 || !tpl_spend(run, 2 * count))
        return;
    size_t half = count / 2;
    merge_sort(run, pairs, spare, half, precedes);
    merge_sort(run, pairs + 2 * half, spare, count - half, precedes);
    memcpy(spare, pairs, 2 * half * sizeof *pairs);
    for (size_t left = 0, right = half, to = 0; left < half; to++) {
        bool overtakes =
            right < count && npk_tpl_compare(run, precedes, pairs[2 * right], spare[2 * left]);
        memcpy(&pairs[2 * to], overtakes ? &pairs[2 * right++] : &spare[2 * left++],
               2 * sizeof *pairs);
    }
}

void npk_tpl_sort(tpl_run *run, tpl_value *pairs, size_t count, bool descending)
{
    tpl_value *spare = npk_tpl_alloc(run, count, sizeof *spare);
    if (spare)
        merge_sort(run, pairs, spare, count, descending ? TPL_GT : TPL_LT);
}

static tpl_value integer_arithmetic(tpl_run *run, tpl_operator op, int64_t a, int64_t b)
{
    int64_t result = 0;
    bool wraps = op == TPL_ADD        ? __builtin_add_overflow(a, b, &result)
                 : op == TPL_SUBTRACT ? __builtin_sub_overflow(a, b, &result)
                 : op == TPL_MULTIPLY ? __builtin_mul_overflow(a, b, &result)
                                      : a == INT64_MIN && b == -1;
    if (wraps)
        return tpl_fail(run, "integers past 64 bits are not supported");
    if (op != TPL_FLOOR_DIVIDE && op != TPL_MODULO)
        return tpl_int(result);
    bool rounded_up = a % b && (a < 0) != (b < 0); /* C rounds to zero, and Python down */
    return tpl_int(op == TPL_MODULO ? a % b + (rounded_up ? b : 0) : a / b - rounded_up);
}

static tpl_value arithmetic(tpl_run *run, tpl_operator op, tpl_value a, tpl_value b)
{
    double x = tpl_as_real(a), y = tpl_as_real(b);
    if (op >= TPL_DIVIDE && !npk_tpl_is_true(b))
        return tpl_fail(run, "division by zero");
    if ((a.kind == TPL_REAL && a.digits) || (b.kind == TPL_REAL && b.digits))
        return tpl_fail(run, "integers past 64 bits are not supported");
    if (op == TPL_DIVIDE)
        return tpl_real(x / y);
    if (tpl_is_whole(a) && tpl_is_whole(b))
        return integer_arithmetic(run, op, a.integer, b.integer);
    if (op > TPL_DIVIDE)
        return tpl_fail(run, "'//' and '%%' on floats are not supported");
    return tpl_real(op == TPL_ADD ? x + y : op == TPL_SUBTRACT ? x - y : x * y);
}

static tpl_value repeat(tpl_run *run, tpl_value sequence, int64_t times)
{
    tpl_value result = tpl_empty(sequence.kind);
    for (; times > 0 && sequence.size && tpl_spend(run, 1); times--)
        result = npk_tpl_join(run, result, sequence);
    result.safe = sequence.safe;
    return result;
}

static tpl_value escape_html(tpl_run *run, tpl_value string)
{
    static const char marks[] = "&<>'\"";
    static const char *const entities[] = {"&amp;", "&lt;", "&gt;", "&#39;", "&#34;"};
    if (string.safe)
        return string;
    size_t mark = run->text.length;
    for (size_t i = 0; i < string.size && tpl_ok(run); i++) {
        const char *found = memchr(marks, string.bytes[i], NPK_COUNT(entities));
        if (found)
            npk_tpl_puts(run, entities[found - marks]);
        else
            npk_tpl_write(run, string.bytes + i, 1);
    }
    string = npk_tpl_take(run, mark);
    string.safe = true;
    return string;
}

static bool is_joinable(tpl_value v)
{
    return v.kind >= TPL_STRING && v.kind <= TPL_TUPLE;
}

tpl_value npk_tpl_operate(tpl_run *run, tpl_operator op, tpl_value a, tpl_value b)
{
    static const char *const verbs[] = {"add",    "subtract", "join",  "multiply",
                                        "divide", "divide",   "divide"};
    if (op == TPL_CONCAT) {
        tpl_value left = npk_tpl_str(run, a), joined = npk_tpl_join(run, left, npk_tpl_str(run, b));
        joined.safe = false;
        return joined;
    }
    if (tpl_is_number(a) && tpl_is_number(b))
        return arithmetic(run, op, a, b);
    if (op == TPL_ADD && a.kind == b.kind && is_joinable(a))
        return a.safe || b.safe ? npk_tpl_join(run, escape_html(run, a), escape_html(run, b))
                                : npk_tpl_join(run, a, b);
    if (op == TPL_MULTIPLY && is_joinable(a) && tpl_is_whole(b))
        return repeat(run, a, b.integer);
    if (op == TPL_MULTIPLY && is_joinable(b) && tpl_is_whole(a))
        return repeat(run, b, a.integer);
    if (op == TPL_MODULO && a.kind == TPL_STRING)
        return tpl_fail(run, "formatting a string with '%%' is not supported");
    return refuse_operands(run, verbs[op], a, b);
}
