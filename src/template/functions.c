/* The global functions. */
#include <time.h>

#include "template/builtin.h"

enum { CLOCK_STEPS = 256 };

static tpl_value range(tpl_run *run, const tpl_call *call)
{
    int64_t bounds[3] = {0, 0, 1}, span;
    for (size_t i = 0; i < call->given.count; i++) {
        if (!tpl_is_whole(call->arg[i]))
            return npk_tpl_mismatch(run, call->arg[i], "an integer");
        bounds[call->given.count == 1 ? 1 : i] = call->arg[i].integer;
    }
    int64_t step = bounds[2];
    if (!step)
        return tpl_fail(run, "the step of a range is zero");
    if (__builtin_sub_overflow(bounds[1], bounds[0], &span) || span == INT64_MIN)
        return tpl_fail(run, "integers past 64 bits are not supported");
    int64_t count = (span < 0) == (step < 0) ? NPK_DIV_UP(span, step) : 0;
    if (count > TPL_MAX_RANGE)
        return tpl_fail(run, "a range has more than the limit of %d items", TPL_MAX_RANGE);
    return (tpl_value){
        .kind = TPL_RANGE, .size = (size_t)count, .integer = bounds[0], .step = step};
}

void npk_tpl_put_attribute(tpl_run *run, tpl_value *attributes, tpl_value name, tpl_value item)
{
    if (name.kind == TPL_STRING && name.size && *name.bytes == '_')
        npk_tpl_fail(run, "a namespace cannot hold '%.*s', which starts with an underscore",
                     TPL_QUOTED(name));
    npk_tpl_put(run, attributes, name, item);
}

/* dict() and namespace(): a dict or a list of pairs, and then keywords. */
static tpl_value mapping(tpl_run *run, const tpl_call *call)
{
    bool is_namespace = call->variant == TPL_NAMESPACE;
    void (*put)(tpl_run *, tpl_value *, tpl_value, tpl_value) =
        is_namespace ? npk_tpl_put_attribute : npk_tpl_put;
    tpl_value dict = tpl_empty(TPL_DICT);
    for (size_t i = 0; i < call->given.count; i++) {
        tpl_slot given = call->given.slots[i];
        if (given.name) {
            tpl_value name = tpl_word(given.name->text);
            tpl_scan(run, name.size);
            put(run, &dict, name, given.value);
            continue;
        }
        if (i || given.value.kind == TPL_UNDEFINED)
            return npk_tpl_mismatch(run, given.value, "one dict or list of pairs");
        tpl_value pairs =
            (given.value.kind == TPL_DICT ? npk_tpl_pairs : npk_tpl_items)(run, given.value);
        for (size_t j = 0; j < pairs.size && tpl_spend(run, 1); j++) {
            tpl_value pair = npk_tpl_items(run, tpl_at(pairs, j));
            if (pair.size != 2)
                return tpl_fail(run, "found %zu values; expected a key and a value", pair.size);
            put(run, &dict, tpl_at(pair, 0), tpl_at(pair, 1));
        }
    }
    return is_namespace ? npk_tpl_box(run, TPL_NAMESPACE, dict) : dict;
}

static tpl_value raise_exception(tpl_run *run, const tpl_call *call)
{
    tpl_value message = npk_tpl_str(run, call->arg[0]);
    run->raised = tpl_ok(run);
    return tpl_fail(run, "%.*s", TPL_QUOTED(message));
}

/* Names are spelt here, in English, as strftime's follow the locale of the caller's program. */
static void write_date_field(tpl_run *run, const struct tm *now, char letter, bool padded)
{
    static const char *const days[] = {"Sunday",   "Monday", "Tuesday", "Wednesday",
                                       "Thursday", "Friday", "Saturday"};
    static const char *const months[] = {"January",   "February", "March",    "April",
                                         "May",       "June",     "July",     "August",
                                         "September", "October",  "November", "December"};
    char digits[32];
    if (letter == 'a' || letter == 'A') {
        npk_tpl_printf(run, letter == 'a' ? "%.3s" : "%s", days[now->tm_wday]);
    } else if (letter == 'b' || letter == 'B') {
        npk_tpl_printf(run, letter == 'b' ? "%.3s" : "%s", months[now->tm_mon]);
    } else if (letter == 'p') {
        npk_tpl_puts(run, now->tm_hour < 12 ? "AM" : "PM");
    } else if (letter == 'e') { /* Windows' strftime lacks this, and F, R and T */
        npk_tpl_printf(run, padded ? "%2d" : "%d", now->tm_mday);
    } else if (letter && strchr(padded ? "dHIjmMSyYFRT%" : "dHIjmMSyY", letter)) {
        const char *format = letter == 'F'   ? "%Y-%m-%d"
                             : letter == 'R' ? "%H:%M"
                             : letter == 'T' ? "%H:%M:%S"
                                             : (char[]){'%', letter, '\0'};
        size_t size = strftime(digits, sizeof digits, format, now), start = 0;
        while (!padded && start + 1 < size && digits[start] == '0')
            start++;
        npk_tpl_write(run, digits + start, size - start);
    } else {
        npk_tpl_fail(run, "'%%%c' in strftime_now is not supported",
                     letter > ' ' && letter <= '~' ? letter : '?');
    }
}

static tpl_value strftime_now(tpl_run *run, const tpl_call *call)
{
    tpl_value format = npk_tpl_need_string(run, call->arg[0]);
    time_t seconds = time(NULL);
    struct tm now;
    if (!tpl_spend(run, CLOCK_STEPS) || !localtime_r(&seconds, &now))
        return tpl_fail(run, "the date is not known");
    size_t mark = run->text.length;
    for (const char *at = format.bytes, *end = at + format.size; at < end && tpl_ok(run); at++) {
        if (*at != '%' || at + 1 == end) {
            npk_tpl_write(run, at, 1);
        } else if (tpl_spend(run, TPL_PRINTF_STEPS)) {
            bool padded = at[1] != '-' || at + 2 == end;
            at += padded ? 1 : 2;
            write_date_field(run, &now, *at, padded);
        }
    }
    return npk_tpl_take(run, mark);
}

static const tpl_builtin functions[] = {
    {"range", range, 0, 1, {"start", "stop", "step"}},
    {"dict", mapping, TPL_DICT, TPL_VARIADIC, {0}},
    {"namespace", mapping, TPL_NAMESPACE, TPL_VARIADIC, {0}},
    {"raise_exception", raise_exception, 0, 1, {"message"}},
    {"strftime_now", strftime_now, 0, 1, {"format"}},
    {.name = "cycler"},
    {.name = "joiner"},
    {.name = "lipsum"},
};

const tpl_builtin *npk_tpl_function(tpl_value name)
{
    return npk_tpl_lookup(functions, NPK_COUNT(functions), name);
}
