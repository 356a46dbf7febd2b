/* What follows `is`. */
#include "template/builtin.h"

#define KIND(name) (1 << TPL_##name)

enum {
    /* Jinja asks for a length and an index, which its undefined value has too. */
    SEQUENCES = KIND(UNDEFINED) | KIND(STRING) | KIND(LIST) | KIND(TUPLE) | KIND(RANGE) | KIND(DICT)
};

static tpl_value is_kind(tpl_run *run, const tpl_call *call)
{
    (void)run;
    tpl_kind kind = call->self.kind == TPL_REAL && call->self.digits ? TPL_INT : call->self.kind;
    return tpl_bool(call->variant & (1 << kind));
}

static tpl_value is_bool(tpl_run *run, const tpl_call *call)
{
    (void)run;
    return tpl_bool(call->self.kind == TPL_BOOL && call->self.integer == call->variant);
}

/* Whether two equal numbers or strings are one object is up to the Python that runs. */
static tpl_value is_same(tpl_run *run, const tpl_call *call)
{
    tpl_value a = call->self, b = call->arg[0];
    if (a.kind == b.kind && a.kind != TPL_NONE && a.kind != TPL_BOOL)
        return tpl_fail(run, "'sameas' is supported for true, false and none only");
    return tpl_bool(a.kind == b.kind && npk_tpl_equal(run, a, b));
}

static tpl_value compares(tpl_run *run, const tpl_call *call)
{
    return tpl_bool(npk_tpl_compare(run, (tpl_operator)call->variant, call->self, call->arg[0]));
}

static tpl_value has_remainder(tpl_run *run, const tpl_call *call)
{
    tpl_value divisor = call->given.count ? call->arg[0] : tpl_int(2);
    tpl_value remainder = npk_tpl_operate(run, TPL_MODULO, call->self, divisor);
    return tpl_bool(npk_tpl_equal(run, remainder, tpl_int(call->variant)));
}

static const tpl_builtin tests[] = {
    {"defined", is_kind, ~KIND(UNDEFINED), 0, {0}},
    {"undefined", is_kind, KIND(UNDEFINED), 0, {0}},
    {"none", is_kind, KIND(NONE), 0, {0}},
    {"boolean", is_kind, KIND(BOOL), 0, {0}},
    {"integer", is_kind, KIND(INT), 0, {0}},
    {"float", is_kind, KIND(REAL), 0, {0}},
    {"number", is_kind, KIND(BOOL) | KIND(INT) | KIND(REAL), 0, {0}},
    {"string", is_kind, KIND(STRING), 0, {0}},
    {"mapping", is_kind, KIND(DICT), 0, {0}},
    {"sequence", is_kind, SEQUENCES, 0, {0}},
    {"iterable", is_kind, SEQUENCES | KIND(VIEW) | KIND(GENERATOR) | KIND(LOOP), 0, {0}},
    {"callable", is_kind, KIND(UNDEFINED) | KIND(LOOP) | KIND(MACRO) | KIND(FUNCTION), 0, {0}},
    {"true", is_bool, true, 0, {0}},
    {"false", is_bool, false, 0, {0}},
    {"sameas", is_same, 0, 1, {"other"}},
    {"even", has_remainder, 0, 0, {0}},
    {"odd", has_remainder, 1, 0, {0}},
    {"divisibleby", has_remainder, 0, 1, {"num"}},
    {"in", compares, TPL_IN, 1, {"seq"}},
    {"equalto", compares, TPL_EQ, 1, {"other"}},
    {"eq", compares, TPL_EQ, 1, {"other"}},
    {"==", compares, TPL_EQ, 1, {"other"}},
    {"ne", compares, TPL_NE, 1, {"other"}},
    {"!=", compares, TPL_NE, 1, {"other"}},
    {"lt", compares, TPL_LT, 1, {"other"}},
    {"<", compares, TPL_LT, 1, {"other"}},
    {"le", compares, TPL_LE, 1, {"other"}},
    {"<=", compares, TPL_LE, 1, {"other"}},
    {"gt", compares, TPL_GT, 1, {"other"}},
    {">", compares, TPL_GT, 1, {"other"}},
    {"ge", compares, TPL_GE, 1, {"other"}},
    {">=", compares, TPL_GE, 1, {"other"}},
};

const tpl_builtin *npk_tpl_test(tpl_value name)
{
    return npk_tpl_lookup(tests, NPK_COUNT(tests), name);
}
