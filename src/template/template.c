#include "template/template.h"

#include "template/parser.h"
#include "template/scope.h"
#include "template/unicode.h"

npk_status npk_template_parse(const char *text, size_t size, const char *origin, npk_arena *arena,
                              npk_template **out, npk_error *err)
{
    *out = NULL;
    if (size > TPL_MAX_SOURCE)
        return npk_refuse(err, "%s: the template has %zu bytes; the limit is %d KiB", origin, size,
                          TPL_MAX_SOURCE >> 10);
    npk_template *parsed = npk_arena_alloc(arena, 1, sizeof *parsed);
    origin = npk_arena_copy(arena, origin, strlen(origin));
    if (!parsed || !origin)
        return npk_no_memory(err);
    tpl_parser p = {.outcome = {NPK_OK, err, origin, 1}, .arena = arena, .names = &parsed->names};
    npk_tpl_start(&p, text, size);
    tpl_node *body = npk_tpl_parse_statements(&p);
    NPK_TRY(p.outcome.status);
    parsed->origin = origin;
    parsed->body = body;
    *out = parsed;
    return NPK_OK;
}

static tpl_value checked_string(tpl_run *run, tpl_value string)
{
    if (npk_tpl_valid_prefix(string) == string.size)
        return string;
    return tpl_fail(run, "the template is given a string that is not UTF-8");
}

/* An integer past 64 bits, as in the bounds of a schema, has to be printed as it was spelt. */
static tpl_value real_from_json(tpl_run *run, const npk_json *json)
{
    tpl_value real = tpl_real(npk_json_as_real(json, 0));
    if (real.real > -0x1p63 && real.real < 0x1p63)
        return real;
    npk_text spelling = {0};
    npk_json_print(&spelling, json, NPK_JSON_COMPACT);
    if (spelling.failed) {
        npk_tpl_run_out_of_memory(run);
    } else if (strspn(spelling.data, "-0123456789") == spelling.length) {
        char *digits = npk_tpl_alloc(run, spelling.length + 1, 1);
        real.digits = digits ? memcpy(digits, spelling.data, spelling.length) : NULL;
    }
    npk_text_free(&spelling);
    return real;
}

static tpl_value from_json(tpl_run *run, const npk_json *json);

static tpl_value members_from_json(tpl_run *run, const npk_json *json)
{
    size_t count = npk_json_length(json), pairs = 0;
    for (npk_json_member m = {0};
         npk_json_type_of(json) == NPK_JSON_OBJECT && npk_json_next(json, &m);)
        pairs++;
    tpl_value *items = npk_tpl_alloc(run, count + 2 * pairs, sizeof *items), *item = items;
    if (!items || !tpl_enter(run))
        return tpl_empty(TPL_UNDEFINED);
    for (size_t i = 0; i < count; i++)
        *item++ = from_json(run, npk_json_at(json, i));
    for (npk_json_member m = {0}; pairs && npk_json_next(json, &m);) {
        *item++ = checked_string(run, tpl_word(m.key));
        *item++ = from_json(run, m.value);
    }
    tpl_leave(run);
    return tpl_sequence(npk_json_type_of(json) == NPK_JSON_ARRAY ? TPL_LIST : TPL_DICT, items,
                        count + pairs);
}

/* Strings are borrowed from the tree. */
static tpl_value from_json(tpl_run *run, const npk_json *json)
{
    switch (npk_json_type_of(json)) {
    case NPK_JSON_ABSENT:
        return tpl_empty(TPL_NONE);
    case NPK_JSON_BOOL:
        return tpl_bool(npk_json_as_bool(json, false));
    case NPK_JSON_INTEGER:
        return tpl_int(npk_json_as_int(json, 0));
    case NPK_JSON_REAL:
        return real_from_json(run, json);
    case NPK_JSON_STRING:
        return checked_string(run,
                              tpl_string(npk_json_as_string(json, ""), npk_json_string_size(json)));
    default:
        return members_from_json(run, json);
    }
}

static void render(tpl_run *run, const npk_template *template_, const npk_json *variables)
{
    run->globals = npk_tpl_alloc(run, template_->names.count, sizeof *run->globals);
    run->slots = npk_tpl_alloc(run, TPL_MAX_SLOTS, sizeof *run->slots);
    if (!run->globals || !run->slots)
        return;
    for (npk_json_member m = {0}; npk_json_next(variables, &m);) {
        const tpl_name *name = npk_index_get(&template_->names, m.key);
        if (name)
            run->globals[name->number] = from_json(run, m.value);
    }
    npk_tpl_execute(run, template_->body);
}

npk_status npk_template_render(const npk_template *template_, const npk_json *variables,
                               npk_text *out, bool *raised, npk_error *err)
{
    tpl_run run = {.outcome = {NPK_OK, err, template_->origin, 1}, .steps_left = TPL_MAX_STEPS};
    render(&run, template_, variables);
    npk_arena_free(&run.arena);
    if (tpl_ok(&run))
        npk_text_add(out, run.text.data, run.text.length);
    npk_text_free(&run.text);
    if (raised)
        *raised = run.raised;
    return tpl_ok(&run) ? npk_text_check(out, err) : run.outcome.status;
}
