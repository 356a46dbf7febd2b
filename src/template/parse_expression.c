/* Expressions, from the tightest binding to the loosest. */
#include "template/builtin.h"
#include "template/parser.h"

typedef enum { COMPARISON, SUM, CONCATENATION, PRODUCT, OPERAND } precedence;

static const struct {
    const char *word;
    precedence level;
} operators[] = {
    [TPL_ADD] = {"+", SUM},
    [TPL_SUBTRACT] = {"-", SUM},
    [TPL_CONCAT] = {"~", CONCATENATION},
    [TPL_MULTIPLY] = {"*", PRODUCT},
    [TPL_DIVIDE] = {"/", PRODUCT},
    [TPL_FLOOR_DIVIDE] = {"//", PRODUCT},
    [TPL_MODULO] = {"%", PRODUCT},
    [TPL_EQ] = {"==", COMPARISON},
    [TPL_NE] = {"!=", COMPARISON},
    [TPL_LT] = {"<", COMPARISON},
    [TPL_LE] = {"<=", COMPARISON},
    [TPL_GT] = {">", COMPARISON},
    [TPL_GE] = {">=", COMPARISON},
    [TPL_IN] = {"in", COMPARISON},
    [TPL_NOT_IN] = {"not", COMPARISON},
};

tpl_node *npk_tpl_node(tpl_parser *p, tpl_node_kind kind, tpl_node *a)
{
    tpl_node *node = npk_tpl_parser_alloc(p, sizeof *node);
    if (!node)
        return &p->spare;
    *node = (tpl_node){.kind = kind, .line = p->outcome.line, .a = a};
    return node;
}

tpl_node *npk_tpl_nested(tpl_parser *p, tpl_rule *rule)
{
    if (p->nesting == TPL_MAX_NESTING)
        tpl_parse_fail(p, "the template nests deeper than the limit of %d", TPL_MAX_NESTING);
    if (p->outcome.status != NPK_OK)
        return &p->spare;
    p->nesting++;
    tpl_node *node = rule(p);
    p->nesting--;
    return node;
}

static tpl_node *constant(tpl_parser *p, tpl_value value)
{
    tpl_node *node = npk_tpl_node(p, NODE_CONSTANT, NULL);
    node->value = value;
    return node;
}

/* A list of constants is made once, here, so that `role in ['a', 'b']` takes no memory. */
static tpl_node *sequence(tpl_parser *p, tpl_kind kind, tpl_node *list)
{
    tpl_node *node = npk_tpl_node(p, NODE_SEQUENCE, NULL);
    if (p->outcome.status != NPK_OK)
        return node;
    bool is_constant = kind != TPL_DICT;
    node->list = list;
    node->value = tpl_empty(kind);
    for (const tpl_node *item = list; item; item = item->next, node->value.size++)
        is_constant &= item->kind == NODE_CONSTANT;
    tpl_value *items =
        is_constant ? npk_tpl_parser_alloc(p, node->value.size * sizeof *items) : NULL;
    if (items) {
        node->kind = NODE_CONSTANT;
        node->value.items = items;
        for (; list; list = list->next)
            *items++ = list->value;
    }
    return node;
}

/* Items between commas, up to and including `closer`. A dict's come as key, value, key, value. */
static tpl_node *parse_items(tpl_parser *p, tpl_rule *item, const char *closer)
{
    tpl_node *list = NULL, **tail = &list;
    while (!tpl_sees(p, closer)) {
        *tail = item(p);
        tail = &(*tail)->next;
        if (*closer == '}') {
            npk_tpl_expect(p, ":");
            *tail = item(p);
            tail = &(*tail)->next;
        }
        if (!npk_tpl_accept(p, ","))
            break;
    }
    npk_tpl_expect(p, closer);
    return p->outcome.status == NPK_OK ? list : NULL;
}

tpl_node *npk_tpl_parse_tuple(tpl_parser *p, tpl_rule *item)
{
    tpl_node *first = item(p), *last = first;
    if (!tpl_sees(p, ","))
        return first;
    while (npk_tpl_accept(p, ",") && !tpl_sees(p, ")") && !tpl_sees(p, "}}") && !tpl_sees(p, "%}"))
        last = last->next = item(p);
    return sequence(p, TPL_TUPLE, first);
}

/* Strings that stand side by side are one. */
static tpl_node *parse_literal(tpl_parser *p)
{
    tpl_node *node = constant(p, p->literal);
    bool is_string = p->literal.kind == TPL_STRING;
    npk_tpl_advance(p);
    while (is_string && p->kind == TOKEN_LITERAL && p->literal.kind == TPL_STRING) {
        node = npk_tpl_node(p, NODE_BINARY, node);
        node->op = TPL_CONCAT;
        node->b = constant(p, p->literal);
        npk_tpl_advance(p);
    }
    return node;
}

static tpl_node *parse_word(tpl_parser *p)
{
    if (npk_tpl_accept(p, "true") || npk_tpl_accept(p, "True"))
        return constant(p, tpl_bool(true));
    if (npk_tpl_accept(p, "false") || npk_tpl_accept(p, "False"))
        return constant(p, tpl_bool(false));
    if (npk_tpl_accept(p, "none") || npk_tpl_accept(p, "None"))
        return constant(p, tpl_empty(TPL_NONE));
    if (p->in_macro && (tpl_sees(p, "varargs") || tpl_sees(p, "kwargs") || tpl_sees(p, "caller")))
        tpl_parse_fail(p, "'%.*s' in a macro is not supported", TPL_QUOTED(p->spelling));
    tpl_node *node = npk_tpl_node(p, NODE_VARIABLE, NULL);
    node->name = npk_tpl_expect_name(p);
    return node;
}

static tpl_node *parse_primary(tpl_parser *p)
{
    if (p->kind == TOKEN_NAME)
        return parse_word(p);
    if (p->kind == TOKEN_LITERAL)
        return parse_literal(p);
    if (npk_tpl_accept(p, "["))
        return sequence(p, TPL_LIST, parse_items(p, npk_tpl_parse_expression, "]"));
    if (npk_tpl_accept(p, "{"))
        return sequence(p, TPL_DICT, parse_items(p, npk_tpl_parse_expression, "}"));
    if (!npk_tpl_accept(p, "(")) {
        npk_tpl_unexpected(p, "an expression");
        return &p->spare;
    }
    tpl_node *node = tpl_sees(p, ")") ? sequence(p, TPL_TUPLE, NULL)
                                      : npk_tpl_parse_tuple(p, npk_tpl_parse_expression);
    npk_tpl_expect(p, ")");
    return node;
}

static tpl_node *parse_argument(tpl_parser *p)
{
    if (tpl_sees(p, "*"))
        tpl_parse_fail(p, "unpacking arguments with '*' is not supported");
    tpl_node *node = npk_tpl_parse_expression(p);
    if (node->kind == NODE_VARIABLE && npk_tpl_accept(p, "=")) {
        node->kind = NODE_KEYWORD;
        node->a = npk_tpl_parse_expression(p);
    }
    return node;
}

tpl_node *npk_tpl_parse_arguments(tpl_parser *p)
{
    tpl_node *list = parse_items(p, parse_argument, ")");
    for (const tpl_node *node = list; node && node->next; node = node->next)
        if (node->kind == NODE_KEYWORD && node->next->kind != NODE_KEYWORD)
            tpl_parse_fail(p, "an argument without a name follows '%s='", node->name->text);
    return list;
}

static tpl_node *parse_bound(tpl_parser *p)
{
    bool omitted = tpl_sees(p, ":") || tpl_sees(p, "]");
    return omitted ? constant(p, tpl_empty(TPL_NONE)) : npk_tpl_parse_expression(p);
}

static tpl_node *parse_subscript(tpl_parser *p, tpl_node *operand)
{
    tpl_node *node = npk_tpl_node(p, NODE_SUBSCRIPT, operand);
    tpl_node *start = node->b = parse_bound(p);
    if (npk_tpl_accept(p, ":")) {
        tpl_node *stop = start->next = parse_bound(p);
        stop->next = npk_tpl_accept(p, ":") ? parse_bound(p) : constant(p, tpl_empty(TPL_NONE));
        node->kind = NODE_SLICE;
        node->list = start;
    }
    npk_tpl_expect(p, "]");
    return node;
}

static tpl_node *parse_attribute(tpl_parser *p, tpl_node *operand)
{
    tpl_node *node = npk_tpl_node(p, NODE_ATTRIBUTE, operand);
    if (p->kind == TOKEN_LITERAL && p->literal.kind == TPL_INT) {
        node->kind = NODE_SUBSCRIPT;
        node->b = parse_literal(p);
    } else {
        node->name = npk_tpl_expect_name(p);
        node->value = tpl_word(node->name->text);
    }
    return node;
}

tpl_node *npk_tpl_parse_postfix(tpl_parser *p)
{
    for (tpl_node *node = parse_primary(p);;) {
        if (npk_tpl_accept(p, ".")) {
            node = parse_attribute(p, node);
        } else if (npk_tpl_accept(p, "[")) {
            node = parse_subscript(p, node);
        } else if (npk_tpl_accept(p, "(")) {
            node = npk_tpl_node(p, NODE_CALL, node);
            node->list = npk_tpl_parse_arguments(p);
        } else {
            return node;
        }
    }
}

static tpl_node *parse_signed(tpl_parser *p)
{
    bool minus = npk_tpl_accept(p, "-");
    if (!minus && !npk_tpl_accept(p, "+"))
        return npk_tpl_parse_postfix(p);
    tpl_node *node = npk_tpl_node(p, NODE_SIGN, npk_tpl_nested(p, parse_signed));
    node->op = minus ? TPL_SUBTRACT : TPL_ADD;
    return node;
}

/* An unknown filter or test is refused when it is reached: released templates name some in
 * branches that transformers never takes. */
tpl_node *npk_tpl_parse_filter(tpl_parser *p, tpl_node *operand)
{
    tpl_node *node = npk_tpl_node(p, NODE_FILTER, operand);
    node->name = npk_tpl_expect_name(p);
    node->builtin = npk_tpl_filter(tpl_word(node->name->text));
    if (npk_tpl_accept(p, "("))
        node->list = npk_tpl_parse_arguments(p);
    return node;
}

static bool sees_bare_argument(const tpl_parser *p)
{
    if (p->kind == TOKEN_NAME)
        return !tpl_sees(p, "else") && !tpl_sees(p, "or") && !tpl_sees(p, "and");
    return p->kind == TOKEN_LITERAL || tpl_sees(p, "[") || tpl_sees(p, "{");
}

static tpl_node *parse_test(tpl_parser *p, tpl_node *operand)
{
    bool negated = npk_tpl_accept(p, "not");
    tpl_node *node = npk_tpl_node(p, NODE_TEST, operand);
    node->name = npk_tpl_expect_name(p);
    node->builtin = npk_tpl_test(tpl_word(node->name->text));
    if (npk_tpl_accept(p, "("))
        node->list = npk_tpl_parse_arguments(p);
    else if (sees_bare_argument(p))
        node->list = npk_tpl_parse_postfix(p);
    return negated ? npk_tpl_node(p, NODE_NOT, node) : node;
}

static tpl_node *parse_filtered(tpl_parser *p)
{
    for (tpl_node *node = parse_signed(p);;) {
        if (npk_tpl_accept(p, "|"))
            node = npk_tpl_parse_filter(p, node);
        else if (npk_tpl_accept(p, "is"))
            node = parse_test(p, node);
        else
            return node;
    }
}

static bool accept_operator(tpl_parser *p, precedence level, tpl_operator *op)
{
    for (*op = 0; *op < NPK_COUNT(operators); ++*op)
        if (operators[*op].level == level && npk_tpl_accept(p, operators[*op].word))
            return true;
    return false;
}

static tpl_node *parse_binary(tpl_parser *p, precedence level)
{
    if (level == OPERAND)
        return parse_filtered(p);
    tpl_node *node = parse_binary(p, level + 1);
    for (tpl_operator op; accept_operator(p, level, &op);) {
        node = npk_tpl_node(p, NODE_BINARY, node);
        node->op = op;
        node->b = parse_binary(p, level + 1);
    }
    return node;
}

static tpl_node *parse_comparison(tpl_parser *p)
{
    tpl_node *node = parse_binary(p, SUM), **tail = NULL;
    for (tpl_operator op; accept_operator(p, COMPARISON, &op); tail = &(*tail)->next) {
        if (op == TPL_NOT_IN)
            npk_tpl_expect(p, "in");
        if (!tail) {
            node = npk_tpl_node(p, NODE_COMPARE, node);
            tail = &node->list;
        }
        *tail = npk_tpl_node(p, NODE_SIGN, parse_binary(p, SUM));
        (*tail)->op = op;
    }
    return node;
}

static tpl_node *parse_not(tpl_parser *p)
{
    if (npk_tpl_accept(p, "not"))
        return npk_tpl_node(p, NODE_NOT, npk_tpl_nested(p, parse_not));
    return parse_comparison(p);
}

static tpl_node *parse_logic(tpl_parser *p, const char *word, tpl_node_kind kind, tpl_rule *operand)
{
    tpl_node *node = operand(p);
    while (npk_tpl_accept(p, word)) {
        node = npk_tpl_node(p, kind, node);
        node->b = operand(p);
    }
    return node;
}

static tpl_node *parse_and(tpl_parser *p)
{
    return parse_logic(p, "and", NODE_AND, parse_not);
}

tpl_node *npk_tpl_parse_or(tpl_parser *p)
{
    return parse_logic(p, "or", NODE_OR, parse_and);
}

static tpl_node *parse_choice(tpl_parser *p)
{
    tpl_node *node = npk_tpl_parse_or(p);
    while (npk_tpl_accept(p, "if")) {
        tpl_node *choice = npk_tpl_node(p, NODE_CHOICE, npk_tpl_parse_or(p));
        choice->b = node;
        choice->c = npk_tpl_accept(p, "else") ? npk_tpl_parse_expression(p)
                                              : constant(p, tpl_empty(TPL_UNDEFINED));
        node = choice;
    }
    return node;
}

tpl_node *npk_tpl_parse_expression(tpl_parser *p)
{
    return npk_tpl_nested(p, parse_choice);
}
