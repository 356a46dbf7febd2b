/* A parsed template: a tree of nodes. */
#ifndef NPK_TEMPLATE_SYNTAX_H
#define NPK_TEMPLATE_SYNTAX_H

#include "base/collections.h"
#include "template/value.h"

/* Each spelling has one of these, so names compare as pointers. */
typedef struct {
    const char *text;
    size_t number; /* its place among the globals */
} tpl_name;

/* Beside each kind: what it keeps in the node's fields. */
typedef enum {
    NODE_CONSTANT,  /* value */
    NODE_VARIABLE,  /* name */
    NODE_SEQUENCE,  /* a list, tuple or dict, as value.kind says, of `list` */
    NODE_ATTRIBUTE, /* a.name, with the name as a string in `value` */
    NODE_SUBSCRIPT, /* a[b] */
    NODE_SLICE,     /* a[list], of three bounds */
    NODE_CALL,      /* a(list) */
    NODE_FILTER,    /* a | name(list); `builtin` is NULL if there is no such filter */
    NODE_TEST,      /* a is name(list), likewise */
    NODE_KEYWORD,   /* name=a among arguments; a macro's parameter, with its default or NULL */
    NODE_NOT,       /* not a */
    NODE_SIGN,      /* op a */
    NODE_BINARY,    /* a op b */
    NODE_COMPARE,   /* a, then `list` of NODE_SIGN: a < b <= c */
    NODE_AND,       /* a and b */
    NODE_OR,        /* a or b */
    NODE_CHOICE,    /* b if a else c */
    NODE_BLOCK,     /* the text that the statements in `list` write */

    NODE_PRINT, /* {{ a }}, and plain text */
    NODE_IF,    /* if a: list; elif c, a NODE_IF; else is an elif without `a` */
    NODE_FOR,   /* for a in b if c: list, else `otherwise`; `name` is "loop" */
    NODE_SET,   /* a = b */
    NODE_MACRO, /* name(list): a, a NODE_BLOCK */
    NODE_BREAK,
    NODE_CONTINUE
} tpl_node_kind;

typedef struct tpl_node {
    tpl_node_kind kind;
    unsigned line;
    struct tpl_node *a, *b, *c, *list;
    struct tpl_node *next; /* in its parent's list */
    const tpl_name *name;
    union {
        tpl_value value;
        tpl_operator op;
        const struct tpl_builtin *builtin;
        struct tpl_node *otherwise;
    };
} tpl_node;

struct npk_template {
    const char *origin;
    npk_index names;
    tpl_node *body;
};

#endif
