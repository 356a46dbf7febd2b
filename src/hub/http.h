/* HTTP, and the digests that the hub names files by. Only http.c knows libcurl. */
#ifndef NPK_HUB_HTTP_H
#define NPK_HUB_HTTP_H

#include "base/job.h"
#include "base/os.h"

typedef struct npk_http npk_http;

/* Keeps its connections, and lives in `arena`. The environment's proxies are used. */
npk_status npk_http_open(npk_job *job, npk_arena *arena, npk_http **http, npk_error *err);

typedef struct {
    const char *url;
    const char *token; /* or NULL. No other host gets it, whatever redirects there. */
    uint64_t from, to; /* the bytes wanted. With `to` at 0, all of a body of unknown length. */

    /* Gets each piece with its place in the whole. Such a body starts again after a cut. */
    npk_status (*sink)(void *user, uint64_t offset, const void *data, size_t size, npk_error *err);
    void *user;
} npk_http_request;

typedef struct {
    long status;      /* 200 for a range too; 0 if the server could not be reached */
    char reason[256]; /* for people */
    char code[64];    /* the hub's X-Error-Code, or "" */
    npk_path next;    /* the next page, or "" */
} npk_http_reply;

/* Follows redirects, resumes after a cut, and tries a busy server again. Fails only if the sink
 * does or the user cancels; the server's word is in `reply`. */
npk_status npk_http_get(npk_http *http, const npk_http_request *request, npk_http_reply *reply,
                        npk_error *err);

/* Appends one part of a path, escaped; and undoes that in place. */
void npk_http_escape(npk_text *url, const char *part, size_t length);
npk_status npk_http_unescape(char *text, npk_error *err);

/* In hex. With `as_git_blob` it is Git's SHA-1 of the file, and otherwise its SHA-256. */
enum { NPK_SHA1_DIGITS = 40, NPK_SHA256_DIGITS = 64 };
npk_status npk_file_digest(npk_job *job, const npk_file *file, uint64_t size, bool as_git_blob,
                           char hex[NPK_SHA256_DIGITS + 1], npk_error *err);
npk_status npk_sha256(const void *data, size_t size, char hex[NPK_SHA256_DIGITS + 1],
                      npk_error *err);

#endif
