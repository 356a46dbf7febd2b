#include "template/scope.h"

#include "template/builtin.h"

enum { SLOTS_PER_STEP = 8 };

void npk_tpl_open(tpl_run *run, tpl_scope *scope, tpl_scope *outer)
{
    *scope = (tpl_scope){outer, run->scope, ++run->scopes_opened, run->slot_count, run->slot_count};
    run->scope = scope;
}

void npk_tpl_close(tpl_run *run)
{
    run->slot_count = run->scope->first;
    run->scope = run->scope->caller;
}

void npk_tpl_push_slot(tpl_run *run, const tpl_name *name, tpl_value value)
{
    if (run->slot_count < TPL_MAX_SLOTS)
        run->slots[run->slot_count++] = (tpl_slot){name, value};
    else
        npk_tpl_fail(run, "the template holds more than the limit of %d variables", TPL_MAX_SLOTS);
}

static tpl_value *find_in(tpl_run *run, const tpl_scope *scope, const tpl_name *name)
{
    tpl_spend(run, (scope->end - scope->first) / SLOTS_PER_STEP);
    for (size_t i = scope->first; i < scope->end; i++)
        if (run->slots[i].name == name)
            return &run->slots[i].value;
    return NULL;
}

tpl_value npk_tpl_get(tpl_run *run, const tpl_name *name)
{
    size_t passed = 0;
    const tpl_value *local = NULL;
    for (const tpl_scope *scope = run->scope; scope && !local; scope = scope->outer, passed++)
        local = find_in(run, scope, name);
    tpl_spend(run, passed / 2);
    if (local)
        return *local;
    tpl_value *global = &run->globals[name->number];
    if (global->kind == TPL_MISSING) {
        *global = tpl_word(name->text);
        const tpl_builtin *function = npk_tpl_function(*global);
        global->kind = TPL_UNDEFINED;
        if (function)
            *global = (tpl_value){.kind = TPL_FUNCTION, .builtin = function};
    }
    return *global;
}

void npk_tpl_set(tpl_run *run, const tpl_name *name, tpl_value value)
{
    tpl_value *place = run->scope ? find_in(run, run->scope, name) : &run->globals[name->number];
    if (place) {
        *place = value;
    } else if (run->scope) {
        npk_tpl_push_slot(run, name, value);
        run->scope->end = run->slot_count;
    }
}

static void unpack(tpl_run *run, const tpl_node *tuple, tpl_value items)
{
    if (items.size != tuple->value.size)
        npk_tpl_fail(run, "found %zu values to unpack; expected %zu", items.size,
                     tuple->value.size);
    size_t i = 0;
    for (const tpl_node *target = tuple->list; target && tpl_spend(run, 1); target = target->next)
        npk_tpl_assign(run, target, tpl_at(items, i++));
}

void npk_tpl_assign(tpl_run *run, const tpl_node *target, tpl_value value)
{
    if (target->kind == NODE_VARIABLE) {
        npk_tpl_set(run, target->name, value);
    } else if (target->kind == NODE_SEQUENCE) {
        unpack(run, target, npk_tpl_items(run, value));
    } else {
        tpl_value owner = npk_tpl_get(run, target->a->name);
        if (owner.kind == TPL_NAMESPACE)
            npk_tpl_put_attribute(run, owner.cell, target->value, value);
        else
            npk_tpl_mismatch(run, owner, "a namespace");
    }
}
