/* Filters, tests, methods and global functions. Each is a row in the table of its file. */
#ifndef NPK_TEMPLATE_BUILTIN_H
#define NPK_TEMPLATE_BUILTIN_H

#include "template/scope.h"

enum {
    TPL_MAX_PARAMETERS = 4,
    TPL_VARIADIC = -1, /* for `required`: the function reads `given` itself */
    TPL_MUTATES = -1,  /* for `variant`: a method that the sandbox hides */
    TPL_LOOKUP_STEPS = 4
};

typedef struct {
    const tpl_slot *slots; /* those without a name come first */
    size_t count;
} tpl_arguments;

typedef struct {
    tpl_value self;                    /* what is filtered or tested, or the method's owner */
    tpl_value arg[TPL_MAX_PARAMETERS]; /* by parameter; missing if not given */
    tpl_arguments given;
    int variant;
} tpl_call;

typedef tpl_value tpl_function(tpl_run *run, const tpl_call *call);

typedef struct tpl_builtin {
    const char *name;
    tpl_function *function; /* NULL if Python has it and we do not */
    int variant;            /* tells apart the rows that share a function */
    int required;
    const char *parameters[TPL_MAX_PARAMETERS];
} tpl_builtin;

/* Each returns NULL for a name that it does not know. */
const tpl_builtin *npk_tpl_lookup(const tpl_builtin *table, size_t count, tpl_value name);
const tpl_builtin *npk_tpl_filter(tpl_value name);
const tpl_builtin *npk_tpl_list_filter(tpl_value name);
const tpl_builtin *npk_tpl_test(tpl_value name);
const tpl_builtin *npk_tpl_function(tpl_value name);
const tpl_builtin *npk_tpl_method(tpl_run *run, tpl_value owner, tpl_value name);

tpl_value npk_tpl_call(tpl_run *run, const tpl_builtin *builtin, tpl_value self,
                       tpl_arguments given);

tpl_value npk_tpl_replace(tpl_run *run, tpl_value string, tpl_value old, tpl_value new_,
                          tpl_value count);
void npk_tpl_put_attribute(tpl_run *run, tpl_value *attributes, tpl_value name, tpl_value item);

#endif
