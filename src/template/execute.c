/* Statements, and the loop that `loop` describes. */
#include "template/scope.h"

/* The `if` of a loop may read a namespace that the body sets, so it is tried on an item only when
 * that item is wanted, as in Jinja. */
typedef struct tpl_loop {
    const tpl_node *node; /* NULL once the loop has ended */
    tpl_scope *outer;
    tpl_value source, kept;
    size_t tried, index;
} tpl_loop;

static bool has_item(tpl_run *run, tpl_loop *loop, size_t index)
{
    while (index >= loop->kept.size && loop->tried < loop->source.size && tpl_spend(run, 2)) {
        tpl_scope scope;
        tpl_value item = tpl_at(loop->source, loop->tried++);
        npk_tpl_open(run, &scope, loop->outer);
        npk_tpl_assign(run, loop->node->a, item);
        if (npk_tpl_is_true(npk_tpl_evaluate(run, loop->node->c)))
            npk_tpl_push(run, &loop->kept, item);
        npk_tpl_close(run);
    }
    return index < loop->kept.size;
}

static int64_t length_of(tpl_run *run, tpl_loop *loop)
{
    has_item(run, loop, SIZE_MAX);
    return (int64_t)loop->kept.size;
}

tpl_value npk_tpl_loop_attribute(tpl_run *run, tpl_loop *loop, tpl_value name)
{
    size_t i = loop->index;
    if (!loop->node)
        return tpl_fail(run, "using 'loop' after its end is not supported");
    if (tpl_is_word(name, "index0") || tpl_is_word(name, "index"))
        return tpl_int((int64_t)i + tpl_is_word(name, "index"));
    if (tpl_is_word(name, "first"))
        return tpl_bool(i == 0);
    if (tpl_is_word(name, "last"))
        return tpl_bool(!has_item(run, loop, i + 1));
    if (tpl_is_word(name, "previtem") || tpl_is_word(name, "nextitem")) {
        size_t other = *name.bytes == 'n' ? i + 1 : i - 1;
        bool exists = other != SIZE_MAX && has_item(run, loop, other);
        return exists ? tpl_at(loop->kept, other) : tpl_empty(TPL_MISSING);
    }
    if (tpl_is_word(name, "length"))
        return tpl_int(length_of(run, loop));
    if (tpl_is_word(name, "revindex") || tpl_is_word(name, "revindex0"))
        return tpl_int(length_of(run, loop) - (int64_t)i - tpl_is_word(name, "revindex0"));
    if (tpl_is_word(name, "cycle") || tpl_is_word(name, "changed") || tpl_is_word(name, "depth") ||
        tpl_is_word(name, "depth0"))
        return tpl_fail(run, "'loop.%.*s' is not supported", TPL_QUOTED(name));
    return tpl_empty(TPL_MISSING);
}

static tpl_flow execute_for(tpl_run *run, const tpl_node *node)
{
    tpl_value items = npk_tpl_items(run, npk_tpl_evaluate(run, node->b));
    tpl_loop *loop = npk_tpl_alloc(run, 1, sizeof *loop); /* a namespace may keep it */
    if (!loop)
        return TPL_GO_ON;
    *loop = (tpl_loop){.node = node, .outer = run->scope};
    loop->source = node->c ? items : tpl_empty(TPL_LIST);
    loop->kept = node->c ? tpl_empty(TPL_LIST) : items;

    bool completed = false; /* Jinja runs `else` unless some pass reached the end of the body */
    tpl_flow flow = TPL_GO_ON;
    for (; flow != TPL_BREAK && tpl_spend(run, 2) && has_item(run, loop, loop->index);
         loop->index++) {
        tpl_scope scope;
        npk_tpl_open(run, &scope, run->scope);
        npk_tpl_set(run, node->name, (tpl_value){.kind = TPL_LOOP, .loop = loop});
        npk_tpl_assign(run, node->a, tpl_at(loop->kept, loop->index));
        flow = npk_tpl_execute(run, node->list);
        completed |= flow == TPL_GO_ON;
        npk_tpl_close(run);
    }
    loop->node = NULL;
    return completed ? TPL_GO_ON : npk_tpl_execute_scoped(run, node->otherwise);
}

static tpl_flow execute_if(tpl_run *run, const tpl_node *branch)
{
    while (branch && branch->a && !npk_tpl_is_true(npk_tpl_evaluate(run, branch->a)))
        branch = branch->c;
    return branch ? npk_tpl_execute(run, branch->list) : TPL_GO_ON;
}

static tpl_flow execute_one(tpl_run *run, const tpl_node *node)
{
    switch (node->kind) {
    case NODE_PRINT:
        npk_tpl_print(run, npk_tpl_evaluate(run, node->a));
        return TPL_GO_ON;
    case NODE_SET:
        npk_tpl_assign(run, node->a, npk_tpl_evaluate(run, node->b));
        return TPL_GO_ON;
    case NODE_MACRO: {
        size_t serial = run->scope ? run->scope->serial : 0;
        npk_tpl_set(run, node->name,
                    (tpl_value){.kind = TPL_MACRO, .macro = node, .scope = serial});
        return TPL_GO_ON;
    }
    case NODE_IF:
        return execute_if(run, node);
    case NODE_FOR:
        return execute_for(run, node);
    default:
        return node->kind == NODE_BREAK ? TPL_BREAK : TPL_CONTINUE;
    }
}

tpl_flow npk_tpl_execute(tpl_run *run, const tpl_node *statements)
{
    tpl_flow flow = TPL_GO_ON;
    for (const tpl_node *node = statements; node && flow == TPL_GO_ON && tpl_enter(run);
         node = node->next) {
        run->outcome.line = node->line;
        flow = execute_one(run, node);
        tpl_leave(run);
    }
    return flow;
}

tpl_flow npk_tpl_execute_scoped(tpl_run *run, const tpl_node *statements)
{
    tpl_scope scope;
    npk_tpl_open(run, &scope, run->scope);
    tpl_flow flow = npk_tpl_execute(run, statements);
    npk_tpl_close(run);
    return flow;
}
