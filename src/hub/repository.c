#include "hub/repository.h"

#include <stdlib.h>
#include <strings.h>

#include "base/files.h"
#include "format/foreign.h"

enum {
    MAX_ANSWER_BYTES = 16 << 20,
    MAX_FILES = 100000,
    MAX_PAGES = 1000,
    MAX_DEPTH = 8,
    MAX_TOKEN_BYTES = 8192
};

/* The first of two variables that is set, or else `name` in the hub's home. */
static npk_status find_place(npk_path *path, const char *variable, const char *older,
                             const char *name, npk_error *err)
{
    const char *named = npk_os_env(variable) || !older ? npk_os_env(variable) : npk_os_env(older);
    const char *own = npk_os_env("HF_HOME"), *caches = npk_os_env("XDG_CACHE_HOME"),
               *home = npk_os_env(npk_os.home_variable);
    const char *base = named ? named : own ? own : caches ? caches : "~/.cache";
    if (*base == '~' && !home)
        return npk_fail(err, NPK_ERR_SYSTEM, "neither HF_HOME nor %s is set", npk_os.home_variable);
    return npk_path_printf(path, err, "%s%s%s%s", *base == '~' ? home : "", base + (*base == '~'),
                           named || own ? "" : "/huggingface", named ? "" : name);
}

static bool is_switched_on(const char *variable)
{
    const char *value = npk_os_env(variable);
    return value && (npk_equal(value, "1") || !strcasecmp(value, "true") ||
                     !strcasecmp(value, "yes") || !strcasecmp(value, "on"));
}

/* A small file's only word, or NULL. */
static npk_status read_word(npk_arena *arena, const char *path, const char **word, npk_error *err)
{
    char *text;
    size_t size;
    *word = NULL;
    if (npk_os_kind(path) != NPK_REGULAR)
        return NPK_OK;
    NPK_TRY(npk_read_text(path, MAX_TOKEN_BYTES, &text, &size, err));
    *word = npk_arena_copy(arena, text, strcspn(text, " \t\r\n"));
    free(text);
    return *word ? NPK_OK : npk_no_memory(err);
}

static npk_status read_token(npk_repository *r, npk_error *err)
{
    npk_path path;
    const char *token =
        npk_os_env("HF_TOKEN") ? npk_os_env("HF_TOKEN") : npk_os_env("HUGGING_FACE_HUB_TOKEN");
    if (!token && find_place(&path, "HF_TOKEN_PATH", NULL, "/token", NULL) == NPK_OK)
        NPK_TRY(read_word(&r->arena, path.text, &token, err));
    token = token ? token + strspn(token, " \t\r\n") : "";
    if (!*token || is_switched_on("HF_HUB_DISABLE_IMPLICIT_TOKEN"))
        return NPK_OK;
    r->token = npk_arena_copy(&r->arena, token, strcspn(token, " \t\r\n"));
    return r->token ? NPK_OK : npk_no_memory(err);
}

static npk_status explain(const npk_repository *r, const npk_http_reply *reply, npk_error *err)
{
    const char *log_in =
        r->token ? "check that your token may read it" : "set HF_TOKEN, or run 'hf auth login'";
    if (npk_equal(reply->code, "GatedRepo") || reply->status == 403)
        return npk_fail(
            err, NPK_ERR_SYSTEM,
            "%s is gated, or closed to you. Accept its terms at https://huggingface.co/%s, and %s",
            r->given, r->id, log_in);
    if (npk_equal(reply->code, "RevisionNotFound"))
        return npk_fail(err, NPK_ERR_SYSTEM, "%s has no revision %s; leave it out for the latest",
                        r->id, npk_quoted(r->revision).text);
    if (reply->status == 401 || reply->status == 404)
        return npk_fail(err, NPK_ERR_SYSTEM,
                        "%s was not found on the hub. Check the spelling; if it is private, %s",
                        r->given, log_in);
    return npk_fail(
        err, NPK_ERR_SYSTEM,
        "%s: the hub did not answer (%s). Run the command again, and it goes on from where it was",
        r->given, reply->reason);
}

/* A page's link may lead anywhere, but the token goes to the endpoint alone. */
static npk_status get(npk_repository *r, npk_http_request request, npk_http_reply *reply,
                      npk_error *err)
{
    if (npk_starts_with(request.url, r->endpoint) && request.url[strlen(r->endpoint)] == '/')
        request.token = r->token;
    NPK_TRY(npk_http_get(r->http, &request, reply, err));
    return reply->status == 200 ? NPK_OK : explain(r, reply, err);
}

static npk_status into_text(void *text, uint64_t offset, const void *data, size_t size,
                            npk_error *err)
{
    if (offset > MAX_ANSWER_BYTES)
        return npk_refuse(err, "the hub's answer is longer than %d MiB", MAX_ANSWER_BYTES >> 20);
    ((npk_text *)text)->length = offset;
    npk_text_add(text, data, size);
    return npk_text_check(text, err);
}

static npk_status get_json(npk_repository *r, const char *url, npk_json **tree,
                           npk_http_reply *reply, npk_error *err)
{
    npk_text body = {0};
    npk_status status =
        get(r, (npk_http_request){url, .sink = into_text, .user = &body}, reply, err);
    *tree = NULL;
    if (status == NPK_OK)
        status = npk_json_parse(npk_text_get(&body), body.length, "the hub's answer", tree, err);
    npk_text_free(&body);
    return status;
}

typedef struct {
    npk_job *job;
    npk_file *file;
} destination;

static npk_status into_file(void *user, uint64_t offset, const void *data, size_t size,
                            npk_error *err)
{
    const destination *to = user;
    NPK_TRY(npk_file_write(to->file, offset, data, size, err));
    return npk_job_advance(to->job, size, 0, err);
}

npk_status npk_repository_fetch(npk_repository *r, const npk_hub_file *file, uint64_t from,
                                uint64_t to, npk_file *into, npk_error *err)
{
    npk_text url = {0};
    npk_http_reply reply;
    npk_text_printf(&url, "%s/%s/resolve/%s/", r->endpoint, r->id, r->commit);
    for (const char *part = file->name, *end; part; part = *end ? end + 1 : NULL) {
        end = part + strcspn(part, "/");
        npk_http_escape(&url, part, (size_t)(end - part));
        npk_text_add(&url, end, *end != '\0');
    }
    npk_status status = npk_text_check(&url, err);
    if (status == NPK_OK && from < to)
        status = get(
            r,
            (npk_http_request){url.data, NULL, from, to, into_file, &(destination){r->job, into}},
            &reply, err);
    npk_text_free(&url);
    return status;
}

static npk_status add_file(npk_repository *r, const char *name, const char *digest, uint64_t size,
                           npk_error *err)
{
    if (r->files.count == MAX_FILES)
        return npk_refuse(err, "%s has over %d files", r->given, MAX_FILES);
    npk_hub_file *file = npk_arena_alloc(&r->arena, 1, sizeof *file);
    NPK_TRY(npk_list_push(&r->files, &r->arena, file, err));
    *file = (npk_hub_file){npk_arena_printf(&r->arena, "%s", name),
                           digest ? npk_arena_printf(&r->arena, "%s", digest) : NULL, size};
    return file->name && (file->digest || !digest) ? NPK_OK : npk_no_memory(err);
}

static npk_status add_page(npk_repository *r, const npk_json *page, npk_error *err)
{
    for (size_t i = 0; i < npk_json_length(page); i++) {
        const npk_json *entry = npk_json_at(page, i), *large = npk_json_get(entry, "lfs");
        const char *name = npk_json_get_string(entry, "path", "");
        int64_t size = npk_json_get_int(large ? large : entry, "size", -1);
        if (!npk_equal(npk_json_get_string(entry, "type", NULL), "file"))
            continue;
        if (!npk_path_stays_inside(name) || strpbrk(name, "\\:") || strstr(name, "//") ||
            strstr(name, "./") || size < 0)
            npk_notice(r->job,
                       "the hub lists %s, which is no file inside the repository; it is left out",
                       npk_quoted(name).text);
        else
            NPK_TRY(add_file(r, name, npk_json_get_string(large ? large : entry, "oid", ""),
                             (uint64_t)size, err));
    }
    return NPK_OK;
}

static npk_status ask_for_commit(npk_repository *r, npk_http_reply *reply, npk_error *err)
{
    npk_text url = {0};
    npk_json *tree = NULL;
    npk_text_printf(&url, "%s/api/models/%s/revision/", r->endpoint, r->id);
    npk_http_escape(&url, r->revision, strlen(r->revision));
    npk_status status = url.failed ? npk_no_memory(err) : get_json(r, url.data, &tree, reply, err);
    r->commit = npk_arena_printf(&r->arena, "%s", npk_json_get_string(tree, "sha", ""));
    npk_json_free(tree);
    npk_text_free(&url);
    if (status == NPK_OK && !npk_is_hex(r->commit, NPK_SHA1_DIGITS))
        return r->commit ? npk_refuse(err, "the hub names no commit for %s", r->given)
                         : npk_no_memory(err);
    return status;
}

static npk_status list_remote(npk_repository *r, npk_error *err)
{
    npk_http_reply reply;
    NPK_TRY(npk_path_printf(&r->snapshot, err, "%s/snapshots/%s", r->folder.text, r->commit));
    NPK_TRY(npk_path_printf(&reply.next, err,
                            "%s/api/models/%s/tree/%s?recursive=true&expand=false", r->endpoint,
                            r->id, r->commit));
    for (int pages = 0; *reply.next.text; pages++) {
        npk_path url = reply.next;
        npk_json *page;
        if (pages == MAX_PAGES)
            return npk_refuse(err, "the hub's listing of %s has over %d pages", r->given,
                              MAX_PAGES);
        NPK_TRY(get_json(r, url.text, &page, &reply, err));
        npk_status status = add_page(r, page, err);
        npk_json_free(page);
        NPK_TRY(status);
    }
    return NPK_OK;
}

static npk_status list_cached(npk_repository *r, const char *prefix, int depth, npk_error *err)
{
    npk_path dir, name;
    npk_list names;
    NPK_TRY(npk_path_join(&dir, r->snapshot.text, prefix, err));
    NPK_TRY(npk_os_list(dir.text, &r->arena, &names, err));
    for (size_t i = 0; i < names.count; i++) {
        npk_path path;
        NPK_TRY(npk_path_join(&path, dir.text, names.items[i], err));
        bool is_folder = npk_is_real_directory(path.text);
        NPK_TRY(npk_path_printf(&name, err, "%s%s%s", prefix, (const char *)names.items[i],
                                is_folder ? "/" : ""));
        if (is_folder && depth < MAX_DEPTH)
            NPK_TRY(list_cached(r, name.text, depth + 1, err));
        else if (npk_os_kind(path.text) == NPK_REGULAR)
            NPK_TRY(add_file(r, name.text, NULL, 0, err));
    }
    return NPK_OK;
}

/* Leaves *snapshot "" if the folder has none of that revision. */
static npk_status find_snapshot(npk_arena *arena, const char *folder, const char *revision,
                                npk_path *snapshot, npk_error *err)
{
    const char *commit = revision;
    NPK_TRY(npk_path_printf(snapshot, err, "%s/refs/%s", folder, revision));
    if (!npk_is_hex(revision, NPK_SHA1_DIGITS))
        NPK_TRY(read_word(arena, snapshot->text, &commit, err));
    bool named = commit && npk_path_is_entry_name(commit);
    if (named)
        NPK_TRY(npk_path_printf(snapshot, err, "%s/snapshots/%s", folder, commit));
    if (!named || npk_os_kind(snapshot->text) != NPK_DIRECTORY)
        *snapshot->text = '\0';
    return NPK_OK;
}

npk_status npk_repository_open(npk_repository *r, npk_error *err)
{
    const char *endpoint =
        npk_os_env("HF_ENDPOINT") ? npk_os_env("HF_ENDPOINT") : "https://huggingface.co";
    size_t owner = strcspn(r->id, "/");
    if (!(r->endpoint =
              npk_arena_copy(&r->arena, endpoint, strlen(endpoint) - npk_ends_with(endpoint, "/"))))
        return npk_no_memory(err);
    NPK_TRY(find_place(&r->cache, "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "/hub", err));
    NPK_TRY(npk_path_printf(&r->folder, err, "%s/models--%.*s--%s", r->cache.text, (int)owner,
                            r->id, r->id + owner + 1));
    NPK_TRY(find_snapshot(&r->arena, r->folder.text, r->revision, &r->snapshot, err));
    if (!is_switched_on("HF_HUB_OFFLINE")) {
        npk_http_reply reply = {.status = -1};
        NPK_TRY(read_token(r, err));
        NPK_TRY(npk_http_open(r->job, &r->arena, &r->http, err));
        npk_status status = ask_for_commit(r, &reply, err);
        if (status != NPK_ERR_SYSTEM || (reply.status && reply.status < 500) || !*r->snapshot.text)
            return status == NPK_OK ? list_remote(r, err) : status;
        npk_notice(r->job, "the hub did not answer (%s), so %s is taken from the cache",
                   reply.reason, r->given);
        r->http = NULL;
    }
    if (!*r->snapshot.text)
        return npk_fail(err, NPK_ERR_SYSTEM, "%s is not in the cache %s, and HF_HUB_OFFLINE is set",
                        r->given, r->cache.text);
    return list_cached(r, "", 0, err);
}

static npk_status enter(npk_arena *arena, npk_path *path, npk_error *err)
{
    npk_path snapshot, all;
    npk_list names;
    NPK_TRY(find_snapshot(arena, path->text, "main", &snapshot, err));
    NPK_TRY(npk_path_join(&all, path->text, "snapshots", err));
    NPK_TRY(npk_os_list(all.text, arena, &names, err));
    if (!*snapshot.text && names.count != 1)
        return npk_refuse(
            err, "%s has %zu snapshots, and none is the main one; give one of the folders in %s",
            path->text, names.count, all.text);
    return *snapshot.text ? npk_path_printf(path, err, "%s", snapshot.text)
                          : npk_path_join(path, all.text, names.items[0], err);
}

npk_status npk_hub_enter_cache(npk_path *path, npk_error *err)
{
    npk_path name;
    NPK_TRY(npk_path_name(&name, path->text, err));
    if (!npk_starts_with(name.text, "models--") || !npk_dir_has(path->text, "snapshots"))
        return NPK_OK;
    npk_arena arena = {0};
    npk_status status = enter(&arena, path, err);
    npk_arena_free(&arena);
    return status;
}

static npk_status locate(npk_repository *r, bool as_adapter, npk_path *path, npk_error *err)
{
    npk_list chosen = {0};
    const char *main;
    NPK_TRY(npk_repository_parse(r, err));
    NPK_TRY(npk_repository_open(r, err));
    NPK_TRY(npk_repository_choose(r, as_adapter, &chosen, &main, err));
    bool is_cached = true;
    for (size_t i = 0; i < chosen.count; i++)
        is_cached &= npk_repository_has(r, chosen.items[i]);
    *path = r->snapshot;
    if (r->http && r->job->need != NPK_NEEDS_ALL && !as_adapter && !is_cached)
        NPK_TRY(npk_repository_outline(r, &chosen, path, err));
    else if (r->http)
        NPK_TRY(npk_repository_download(r, &chosen, err));
    return *main ? npk_path_join(path, path->text, main, err) : NPK_OK;
}

npk_status npk_hub_locate(npk_job *job, const char *name, bool as_adapter, npk_path *path,
                          npk_error *err)
{
    npk_repository repository = {job, .given = name};
    npk_status status = locate(&repository, as_adapter, path, err);
    npk_arena_free(&repository.arena);
    return status;
}
