/* Tags. Each rule starts after the tag's name, and stops before the "%}" that ends the whole. */
#include "template/parser.h"

static tpl_node *parse_body(tpl_parser *p)
{
    npk_tpl_expect(p, "%}");
    return npk_tpl_nested(p, npk_tpl_parse_statements);
}

/* A body whose text is a value. No break leads out of it. */
static void parse_block(tpl_parser *p, tpl_node *block, const char *end)
{
    bool in_loop = p->in_loop;
    p->in_loop = false;
    block->list = parse_body(p);
    p->in_loop = in_loop;
    npk_tpl_expect(p, end);
}

static tpl_node *parse_if(tpl_parser *p)
{
    tpl_node *first = NULL, **tail = &first;
    do {
        *tail = npk_tpl_node(p, NODE_IF, npk_tpl_parse_tuple(p, npk_tpl_parse_or));
        (*tail)->list = parse_body(p);
        tail = &(*tail)->c;
    } while (npk_tpl_accept(p, "elif"));
    if (npk_tpl_accept(p, "else")) {
        *tail = npk_tpl_node(p, NODE_IF, NULL);
        (*tail)->list = parse_body(p);
    }
    npk_tpl_expect(p, "endif");
    return first;
}

static bool is_target(const tpl_node *node)
{
    if (node->kind == NODE_ATTRIBUTE)
        return node->a->kind == NODE_VARIABLE;
    if (node->kind != NODE_SEQUENCE || node->value.kind != TPL_TUPLE)
        return node->kind == NODE_VARIABLE;
    for (node = node->list; node; node = node->next)
        if (!is_target(node))
            return false;
    return true;
}

static tpl_node *parse_target(tpl_parser *p)
{
    tpl_node *target = npk_tpl_parse_tuple(p, npk_tpl_parse_postfix);
    if (p->outcome.status == NPK_OK && !is_target(target))
        tpl_parse_fail(p, "only a name, a namespace's attribute or a tuple can be assigned to");
    return target;
}

static tpl_node *parse_for(tpl_parser *p)
{
    tpl_node *node = npk_tpl_node(p, NODE_FOR, parse_target(p));
    node->name = npk_tpl_intern(p, tpl_word("loop"));
    npk_tpl_expect(p, "in");
    node->b = npk_tpl_parse_tuple(p, npk_tpl_parse_or);
    if (npk_tpl_accept(p, "if"))
        node->c = npk_tpl_parse_expression(p);
    if (tpl_sees(p, "recursive"))
        tpl_parse_fail(p, "a 'recursive' loop is not supported");
    bool in_loop = p->in_loop;
    p->in_loop = true;
    node->list = parse_body(p);
    p->in_loop = in_loop;
    if (npk_tpl_accept(p, "else"))
        node->otherwise = parse_body(p);
    npk_tpl_expect(p, "endfor");
    return node;
}

static tpl_node *parse_filtered_block(tpl_parser *p, bool has_filter, const char *end)
{
    tpl_node *block = npk_tpl_node(p, NODE_BLOCK, NULL), *node = block;
    for (; has_filter; has_filter = npk_tpl_accept(p, "|"))
        node = npk_tpl_parse_filter(p, node);
    parse_block(p, block, end);
    return node;
}

static tpl_node *parse_set(tpl_parser *p)
{
    tpl_node *node = npk_tpl_node(p, NODE_SET, parse_target(p));
    node->b = npk_tpl_accept(p, "=") ? npk_tpl_parse_tuple(p, npk_tpl_parse_expression)
                                     : parse_filtered_block(p, npk_tpl_accept(p, "|"), "endset");
    return node;
}

static tpl_node *parse_macro(tpl_parser *p)
{
    tpl_node *node = npk_tpl_node(p, NODE_MACRO, NULL);
    node->name = npk_tpl_expect_name(p);
    npk_tpl_expect(p, "(");
    node->list = npk_tpl_parse_arguments(p);
    for (const tpl_node *parameter = node->list; parameter; parameter = parameter->next)
        if (parameter->kind != NODE_VARIABLE && parameter->kind != NODE_KEYWORD)
            tpl_parse_fail(p, "a parameter of '%s' is not a name", node->name->text);
    bool in_macro = p->in_macro;
    p->in_macro = true;
    node->a = parse_filtered_block(p, false, "endmacro");
    p->in_macro = in_macro;
    return node;
}

static tpl_node *parse_tag(tpl_parser *p)
{
    if (npk_tpl_accept(p, "if"))
        return parse_if(p);
    if (npk_tpl_accept(p, "for"))
        return parse_for(p);
    if (npk_tpl_accept(p, "set"))
        return parse_set(p);
    if (npk_tpl_accept(p, "macro"))
        return parse_macro(p);
    if (npk_tpl_accept(p, "filter"))
        return npk_tpl_node(p, NODE_PRINT, parse_filtered_block(p, true, "endfilter"));
    if (npk_tpl_accept(p, "generation"))
        return npk_tpl_node(p, NODE_PRINT, parse_filtered_block(p, false, "endgeneration"));
    if (p->in_loop && npk_tpl_accept(p, "break"))
        return npk_tpl_node(p, NODE_BREAK, NULL);
    if (p->in_loop && npk_tpl_accept(p, "continue"))
        return npk_tpl_node(p, NODE_CONTINUE, NULL);
    if (p->kind != TOKEN_NAME)
        npk_tpl_unexpected(p, "the name of a tag");
    else if (tpl_sees(p, "break") || tpl_sees(p, "continue"))
        tpl_parse_fail(p, "'%.*s' must stand directly in a loop", TPL_QUOTED(p->spelling));
    else
        tpl_parse_fail(p, "the tag '%.*s' is not supported", TPL_QUOTED(p->spelling));
    return &p->spare;
}

static bool sees_end_of_block(const tpl_parser *p)
{
    return p->nesting && p->kind == TOKEN_NAME &&
           (tpl_sees(p, "else") || tpl_sees(p, "elif") ||
            npk_starts_with(p->spelling.bytes, "end"));
}

tpl_node *npk_tpl_parse_statements(tpl_parser *p)
{
    tpl_node *list = NULL;
    for (tpl_node **tail = &list; p->kind != TOKEN_END; tail = &(*tail)->next) {
        if (p->kind == TOKEN_TEXT) {
            tpl_node *text = npk_tpl_node(p, NODE_CONSTANT, NULL);
            text->value = p->literal;
            *tail = npk_tpl_node(p, NODE_PRINT, text);
            npk_tpl_advance(p);
        } else if (npk_tpl_accept(p, "{{")) {
            *tail = npk_tpl_node(p, NODE_PRINT, npk_tpl_parse_tuple(p, npk_tpl_parse_expression));
            npk_tpl_expect(p, "}}");
        } else {
            npk_tpl_expect(p, "{%");
            if (sees_end_of_block(p))
                break;
            *tail = parse_tag(p);
            npk_tpl_expect(p, "%}");
        }
    }
    return list;
}
