/* The value of an expression. */
#include "template/builtin.h"

static bool holds(tpl_run *run, const tpl_node *node)
{
    return npk_tpl_is_true(npk_tpl_evaluate(run, node));
}

static tpl_value make_sequence(tpl_run *run, const tpl_node *node)
{
    tpl_value *items = npk_tpl_alloc(run, node->value.size, sizeof *items), *item = items;
    for (const tpl_node *child = node->list; items && child; child = child->next)
        *item++ = npk_tpl_evaluate(run, child);
    return tpl_sequence(node->value.kind, items, node->value.size);
}

static tpl_value make_dict(tpl_run *run, const tpl_node *node)
{
    tpl_value dict = tpl_empty(TPL_DICT);
    for (node = node->list; node && tpl_ok(run); node = node->next->next) {
        tpl_value key = npk_tpl_evaluate(run, node);
        npk_tpl_put(run, &dict, key, npk_tpl_evaluate(run, node->next));
    }
    return dict;
}

/* The argument for parameter number `position`. */
static const tpl_slot *argument_for(tpl_run *run, const tpl_name *name, size_t position,
                                    tpl_arguments given)
{
    if (position < given.count && !given.slots[position].name)
        return &given.slots[position];
    for (size_t i = 0; i < given.count && tpl_spend(run, 1); i++)
        if (given.slots[i].name == name)
            return &given.slots[i];
    return NULL;
}

static void bind_parameters(tpl_run *run, const tpl_node *macro, tpl_arguments given)
{
    size_t position = 0, used = 0;
    for (const tpl_node *p = macro->list; p && tpl_spend(run, 1); p = p->next) {
        const tpl_slot *argument = argument_for(run, p->name, position++, given);
        used += argument != NULL;
        npk_tpl_set(run, p->name,
                    argument ? argument->value
                    : p->a   ? npk_tpl_evaluate(run, p->a)
                             : tpl_empty(TPL_UNDEFINED));
    }
    if (used < given.count)
        npk_tpl_fail(run, "the macro '%s' is given an argument that it does not take",
                     macro->name->text);
}

static tpl_value call_macro(tpl_run *run, tpl_value macro, tpl_arguments given)
{
    tpl_scope scope, *home = macro.scope ? run->scope : NULL;
    while (home && home->serial != macro.scope && tpl_spend(run, 1))
        home = home->caller;
    if (macro.scope && !home)
        return tpl_fail(run, "calling '%s' after the block that defined it is not supported",
                        macro.macro->name->text);
    npk_tpl_open(run, &scope, home);
    bind_parameters(run, macro.macro, given);
    tpl_value text = npk_tpl_evaluate(run, macro.macro->a);
    npk_tpl_close(run);
    return text;
}

/* Calls a function, a filter or a test. `operand` is the function, or what the others apply to. */
static tpl_value apply(tpl_run *run, const tpl_node *node, tpl_value operand)
{
    size_t first = run->slot_count;
    for (const tpl_node *arg = node->list; arg && tpl_ok(run); arg = arg->next) {
        bool is_named = arg->kind == NODE_KEYWORD;
        tpl_value value = npk_tpl_evaluate(run, is_named ? arg->a : arg);
        npk_tpl_push_slot(run, is_named ? arg->name : NULL, value);
    }
    tpl_arguments given = {run->slots + first, run->slot_count - first};
    tpl_value result;
    if (node->kind != NODE_CALL && node->builtin)
        result = npk_tpl_call(run, node->builtin, operand, given);
    else if (node->kind != NODE_CALL)
        result = tpl_fail(run, "the %s '%s' is not supported",
                          node->kind == NODE_TEST ? "test" : "filter", node->name->text);
    else if (operand.kind == TPL_FUNCTION)
        result = npk_tpl_call(run, operand.builtin, operand.self ? *operand.self : operand, given);
    else if (operand.kind == TPL_MACRO)
        result = call_macro(run, operand, given);
    else
        result = npk_tpl_mismatch(run, operand, "a macro, or a function that the sandbox allows");
    run->slot_count = first;
    return result;
}

static tpl_value slice(tpl_run *run, tpl_value operand, const tpl_node *bound)
{
    tpl_value bounds[3];
    for (size_t i = 0; i < 3; i++, bound = bound->next)
        bounds[i] = npk_tpl_evaluate(run, bound);
    return npk_tpl_slice(run, operand, bounds);
}

static bool compare_chain(tpl_run *run, tpl_value left, const tpl_node *link)
{
    for (; link; link = link->next) {
        tpl_value right = npk_tpl_evaluate(run, link->a);
        if (!npk_tpl_compare(run, link->op, left, right))
            return false;
        left = right;
    }
    return true;
}

static tpl_value evaluate_with(tpl_run *run, const tpl_node *node, tpl_value a)
{
    switch (node->kind) {
    case NODE_ATTRIBUTE:
        return npk_tpl_attribute(run, a, node->value);
    case NODE_SUBSCRIPT:
        return npk_tpl_subscript(run, a, npk_tpl_evaluate(run, node->b));
    case NODE_SLICE:
        return slice(run, a, node->list);
    case NODE_NOT:
        return tpl_bool(!npk_tpl_is_true(a));
    case NODE_SIGN:
        if (!tpl_is_number(a))
            return npk_tpl_mismatch(run, a, "a number");
        return npk_tpl_operate(run, TPL_MULTIPLY, a, tpl_int(node->op == TPL_ADD ? 1 : -1));
    case NODE_BINARY:
        return npk_tpl_operate(run, node->op, a, npk_tpl_evaluate(run, node->b));
    case NODE_COMPARE:
        return tpl_bool(compare_chain(run, a, node->list));
    case NODE_AND:
    case NODE_OR:
        return npk_tpl_is_true(a) == (node->kind == NODE_OR) ? a : npk_tpl_evaluate(run, node->b);
    default:
        return apply(run, node, a);
    }
}

static tpl_value evaluate_node(tpl_run *run, const tpl_node *node)
{
    size_t mark = run->text.length;
    switch (node->kind) {
    case NODE_CONSTANT:
        return node->value;
    case NODE_VARIABLE:
        return npk_tpl_get(run, node->name);
    case NODE_SEQUENCE:
        return node->value.kind == TPL_DICT ? make_dict(run, node) : make_sequence(run, node);
    case NODE_CHOICE:
        return npk_tpl_evaluate(run, holds(run, node->a) ? node->b : node->c);
    case NODE_BLOCK:
        npk_tpl_execute_scoped(run, node->list);
        return npk_tpl_take(run, mark);
    default:
        return evaluate_with(run, node, npk_tpl_evaluate(run, node->a));
    }
}

tpl_value npk_tpl_evaluate(tpl_run *run, const tpl_node *node)
{
    if (!tpl_enter(run))
        return tpl_empty(TPL_UNDEFINED);
    unsigned line = run->outcome.line;
    run->outcome.line = node->line;
    tpl_value value = evaluate_node(run, node);
    run->outcome.line = line;
    tpl_leave(run);
    return value;
}
