/* What the lexer and the two halves of the parser share.
 *
 * The first failure is remembered. After it every token is TOKEN_END, and a node that could not be
 * allocated is `spare`, so the grammar reads without checks. */
#ifndef NPK_TEMPLATE_PARSER_H
#define NPK_TEMPLATE_PARSER_H

#include "template/syntax.h"

typedef enum {
    TOKEN_END,
    TOKEN_TEXT,    /* between tags, its white space already trimmed */
    TOKEN_LITERAL, /* a string or a number */
    TOKEN_NAME,
    TOKEN_SYMBOL /* an operator, a bracket, or one of {{ }} {% %} */
} tpl_token_kind;

typedef struct {
    tpl_outcome outcome; /* its line is the token's */
    npk_arena *arena;
    npk_index *names;

    tpl_value source;   /* followed by a NUL */
    size_t at, counted; /* where the next token starts, and how far lines have been counted */
    const char *closer; /* of the tag that is open, or NULL */
    size_t brackets;    /* inside them, }} does not close a tag */
    tpl_token_kind kind;
    tpl_value spelling, literal;

    unsigned nesting;
    bool in_loop, in_macro;
    tpl_node spare;
} tpl_parser;

static inline bool tpl_sees(const tpl_parser *p, const char *word)
{
    return p->kind >= TOKEN_NAME && tpl_is_word(p->spelling, word);
}

#define tpl_parse_fail(p, ...) ((p)->kind = TOKEN_END, npk_tpl_refuse(&(p)->outcome, __VA_ARGS__))

/* lexer.c */
void npk_tpl_start(tpl_parser *p, const char *text, size_t size);
void npk_tpl_advance(tpl_parser *p);
void *npk_tpl_parser_alloc(tpl_parser *p, size_t size);
bool npk_tpl_accept(tpl_parser *p, const char *word);
void npk_tpl_expect(tpl_parser *p, const char *word);
void npk_tpl_unexpected(tpl_parser *p, const char *wanted);
const tpl_name *npk_tpl_expect_name(tpl_parser *p);
const tpl_name *npk_tpl_intern(tpl_parser *p, tpl_value spelling);

/* parse_expression.c */
typedef tpl_node *tpl_rule(tpl_parser *p);

tpl_node *npk_tpl_node(tpl_parser *p, tpl_node_kind kind, tpl_node *a);
tpl_node *npk_tpl_nested(tpl_parser *p, tpl_rule *rule);      /* guards a recursion */
tpl_node *npk_tpl_parse_tuple(tpl_parser *p, tpl_rule *item); /* or one item with no comma */
tpl_node *npk_tpl_parse_arguments(tpl_parser *p);             /* after the "(" */
tpl_node *npk_tpl_parse_filter(tpl_parser *p, tpl_node *operand);
tpl_rule npk_tpl_parse_expression, npk_tpl_parse_or, npk_tpl_parse_postfix;

/* parse_statement.c. Stops after the "{%" of a tag that ends a block, or at the end. */
tpl_rule npk_tpl_parse_statements;

#endif
