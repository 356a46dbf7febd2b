/* What a user may write for a repository. */
#include "base/checked.h"
#include "hub/repository.h"

#define NAME_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-"

static const char *past_host(const char *name)
{
    static const char *const hosts[] = {"huggingface.co/", "www.huggingface.co/", "hf.co/"};
    if (npk_matches_any(name, "https://* http://*"))
        name = strchr(name, '/') + 2;
    for (size_t i = 0; i < NPK_COUNT(hosts); i++)
        if (npk_starts_with(name, hosts[i]))
            return name + strlen(hosts[i]);
    return NULL;
}

bool npk_is_hub_name(const char *name)
{
    return npk_starts_with(name, "hf://") || past_host(name);
}

/* Of "ORG/NAME" at the start of `text`; 0 if it is not there. */
static size_t id_length(const char *text)
{
    size_t owner = strspn(text, NAME_LETTERS),
           name = text[owner] == '/' ? strspn(text + owner + 1, NAME_LETTERS) : 0;
    return owner && name && *text != '.' && text[owner + 1] != '.' ? owner + 1 + name : 0;
}

bool npk_is_repository_name(const char *name)
{
    return id_length(name) && !name[id_length(name)];
}

/* Ends a part at `at`, and returns what follows; *mark is the character that stood between. */
static char *cut(char *at, char *mark)
{
    *mark = *at;
    *at = '\0';
    return *mark ? at + 1 : at;
}

npk_status npk_repository_parse(npk_repository *r, npk_error *err)
{
    bool address = !npk_starts_with(r->given, "hf://");
    const char *start = address ? past_host(r->given) : r->given + strlen("hf://");
    if (!start)
        return npk_fail(err, NPK_ERR_USAGE, "%s is not a name on the hub", r->given);
    char *text = npk_arena_copy(&r->arena, start, strcspn(start, address ? "?#" : "")), mark;
    if (!text)
        return npk_no_memory(err);
    r->id = text;
    r->revision = "main";
    char *rest = cut(text + id_length(text), &mark);
    if (address && mark == '/' && npk_matches_any(rest, "tree/* blob/* resolve/*")) {
        rest = strchr(rest, '/') + 1;
        mark = '@';
    }
    if (mark == '@') {
        char *revision = rest;
        rest += npk_starts_with(rest, "refs/pr/") ? strlen("refs/pr/") : 0;
        rest = cut(rest + strcspn(rest, ":/"), &mark);
        NPK_TRY(npk_http_unescape(revision, err));
        r->revision = revision;
    }
    if (address)
        NPK_TRY(npk_http_unescape(rest, err));
    for (size_t length = strlen(rest); length && rest[length - 1] == '/';)
        rest[--length] = '\0';
    r->quant = mark == ':' ? rest : NULL;
    r->inner = mark == '/' && *rest ? rest : NULL;
    if (!*r->id || strstr(r->id, "--") || (mark && !strchr(":/", mark)) ||
        (r->quant && !*r->quant) || !*r->revision || !npk_path_stays_inside(r->revision) ||
        (r->inner && !npk_path_stays_inside(r->inner)))
        return npk_fail(err, NPK_ERR_USAGE,
                        "%s is no name on the hub; expected hf://ORG/NAME, and perhaps @REVISION, "
                        "then :QUANT or /FILE",
                        r->given);
    return NPK_OK;
}
