/* Variables, and the walk over the tree that reads and sets them.
 *
 * What the template sets at its top level lies with the caller's variables in run->globals. Each
 * pass of a loop, each block and each call of a macro opens a scope, which keeps its variables on
 * the stack run->slots. The arguments of a call lie on that stack too. */
#ifndef NPK_TEMPLATE_SCOPE_H
#define NPK_TEMPLATE_SCOPE_H

#include "template/syntax.h"

typedef struct tpl_slot {
    const tpl_name *name; /* NULL for an argument given by position */
    tpl_value value;
} tpl_slot;

typedef struct tpl_scope {
    struct tpl_scope *outer;  /* the one around it in the source; NULL is the top level */
    struct tpl_scope *caller; /* the one that was current before */
    size_t serial, first, end;
} tpl_scope;

/* scope.c */
void npk_tpl_open(tpl_run *run, tpl_scope *scope, tpl_scope *outer);
void npk_tpl_close(tpl_run *run);
void npk_tpl_push_slot(tpl_run *run, const tpl_name *name, tpl_value value);
tpl_value npk_tpl_get(tpl_run *run, const tpl_name *name);
void npk_tpl_set(tpl_run *run, const tpl_name *name, tpl_value value);
void npk_tpl_assign(tpl_run *run, const tpl_node *target, tpl_value value);

/* evaluate.c */
tpl_value npk_tpl_evaluate(tpl_run *run, const tpl_node *node);

/* execute.c */
typedef enum { TPL_GO_ON, TPL_BREAK, TPL_CONTINUE } tpl_flow;

tpl_flow npk_tpl_execute(tpl_run *run, const tpl_node *statements);
tpl_flow npk_tpl_execute_scoped(tpl_run *run, const tpl_node *statements);
tpl_value npk_tpl_loop_attribute(tpl_run *run, struct tpl_loop *loop, tpl_value name);

#endif
