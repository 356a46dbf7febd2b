#include "template/builtin.h"

const tpl_builtin *npk_tpl_lookup(const tpl_builtin *table, size_t count, tpl_value name)
{
    for (size_t i = 0; i < count; i++)
        if (tpl_is_word(name, table[i].name))
            return &table[i];
    return NULL;
}

static size_t parameter_named(const tpl_builtin *builtin, const tpl_name *name)
{
    size_t i = 0;
    while (i < TPL_MAX_PARAMETERS && !npk_equal(builtin->parameters[i], name->text))
        i++;
    return i;
}

static void bind(tpl_run *run, const tpl_builtin *builtin, tpl_call *call)
{
    for (size_t i = 0; i < call->given.count && tpl_spend(run, 1); i++) {
        const tpl_slot *slot = &call->given.slots[i];
        size_t to = slot->name ? parameter_named(builtin, slot->name) : i;
        if (to < TPL_MAX_PARAMETERS && builtin->parameters[to] && call->arg[to].kind == TPL_MISSING)
            call->arg[to] = slot->value;
        else if (slot->name)
            npk_tpl_fail(run, "the argument '%s' of '%s' is not supported", slot->name->text,
                         builtin->name);
        else
            npk_tpl_fail(run, "'%s' with %zu arguments is not supported", builtin->name,
                         call->given.count);
    }
    for (int i = 0; i < builtin->required; i++)
        if (call->arg[i].kind == TPL_MISSING)
            npk_tpl_fail(run, "'%s' lacks its argument '%s'", builtin->name,
                         builtin->parameters[i]);
}

tpl_value npk_tpl_call(tpl_run *run, const tpl_builtin *builtin, tpl_value self,
                       tpl_arguments given)
{
    if (!builtin->function)
        return tpl_fail(run, "the function '%s' is not supported", builtin->name);
    tpl_call call = {.self = self, .given = given, .variant = builtin->variant};
    if (builtin->required != TPL_VARIADIC)
        bind(run, builtin, &call);
    if (!tpl_spend(run, 1 + given.count) || !tpl_enter(run)) /* map can call map */
        return tpl_empty(TPL_UNDEFINED);
    tpl_value result = builtin->function(run, &call);
    tpl_leave(run);
    return result;
}
