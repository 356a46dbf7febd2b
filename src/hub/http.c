#include "hub/http.h"

#include <curl/curl.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/checked.h"
#include "hub/sha.h"

enum { TRIES = 5, LONGEST_WAIT = 330, CONNECT_SECONDS = 20, STALL_SECONDS = 60, REDIRECTS = 8 };
#define FIRST_WAIT 0.25 /* seconds; it doubles with each try that brings nothing */

struct npk_http {
    npk_job *job;
    CURL *curl;
};

typedef struct {
    npk_http *http;
    const npk_http_request *request;
    uint64_t reached; /* the sink has had all before this */
    uint64_t at;      /* of the next byte that arrives; UINT64_MAX before the first */
    npk_status status;
    npk_error *err;
} transfer;

static void close_handle(void *curl)
{
    curl_easy_cleanup(curl);
}

npk_status npk_http_open(npk_job *job, npk_arena *arena, npk_http **http, npk_error *err)
{
    if (!(*http = npk_arena_alloc(arena, 1, sizeof **http)))
        return npk_no_memory(err);
    **http = (npk_http){job, curl_easy_init()};
    return (*http)->curl ? npk_arena_own(arena, close_handle, (*http)->curl, err)
                         : npk_no_memory(err);
}

static const char *header_of(CURL *curl, const char *name)
{
    struct curl_header *header;
    return curl_easy_header(curl, name, 0, CURLH_HEADER, -1, &header) == CURLHE_OK ? header->value
                                                                                   : "";
}

static long status_of(CURL *curl)
{
    long status = 0;
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
    return status;
}

/* A server may ignore the range, and send the whole. Returning less than `size` ends the transfer.
 */
static size_t receive(char *data, size_t one, size_t size, void *context)
{
    transfer *t = context;
    const char *range = header_of(t->http->curl, "Content-Range");
    long status = status_of(t->http->curl);
    if (status != 200 && status != 206)
        return 0;
    if (t->at == UINT64_MAX)
        t->at = status == 206 && npk_starts_with(range, "bytes ")
                    ? strtoull(range + strlen("bytes "), NULL, 10)
                    : 0;
    uint64_t start = t->at, end = t->at += one * size,
             last = t->request->to ? NPK_MIN(end, t->request->to) : end;
    if (start > t->reached)
        return 0;
    if (last > t->reached) {
        t->status = t->request->sink(t->request->user, t->reached, data + (t->reached - start),
                                     last - t->reached, t->err);
        t->reached = last;
    }
    return t->status == NPK_OK && last == end ? size : 0;
}

static int look_up(void *context, curl_off_t a, curl_off_t b, curl_off_t c, curl_off_t d)
{
    (void)a, (void)b, (void)c, (void)d;
    transfer *t = context;
    if (t->status == NPK_OK)
        t->status = npk_job_advance(t->http->job, 0, 0, t->err);
    return t->status != NPK_OK;
}

static CURLcode perform(transfer *t)
{
    CURL *curl = t->http->curl;
    const npk_http_request *request = t->request;
    char range[48];
    snprintf(range, sizeof range, "%" PRIu64 "-%" PRIu64, t->reached, request->to - 1);
    curl_easy_reset(curl);
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "npu-pack/" NPK_VERSION);
    curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 1L);
    curl_easy_setopt(curl, CURLOPT_MAXREDIRS, (long)REDIRECTS);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_SECONDS);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, (long)STALL_SECONDS);
    curl_easy_setopt(curl, CURLOPT_HTTPAUTH, request->token ? CURLAUTH_BEARER : CURLAUTH_BASIC);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, receive);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, t);
    curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, look_up);
    curl_easy_setopt(curl, CURLOPT_XFERINFODATA, t);
    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
    if (npk_os_env("SSL_CERT_FILE")) /* a bundled libcurl knows only its own system's place */
        curl_easy_setopt(curl, CURLOPT_CAINFO, npk_os_env("SSL_CERT_FILE"));
    if (curl_easy_setopt(curl, CURLOPT_URL, request->url) ||
        curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https") ||
        curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, request->token) ||
        curl_easy_setopt(curl, CURLOPT_RANGE, request->to ? range : NULL))
        return CURLE_OUT_OF_MEMORY;
    return curl_easy_perform(curl);
}

static void read_reply(CURL *curl, CURLcode result, bool whole, npk_http_reply *reply)
{
    long status = status_of(curl);
    *reply = (npk_http_reply){.status = whole ? 200 : status >= 300 ? status : 0};
    if (reply->status)
        snprintf(reply->reason, sizeof reply->reason, "HTTP status %ld", status);
    else
        snprintf(reply->reason, sizeof reply->reason, "%s",
                 result && result != CURLE_WRITE_ERROR ? curl_easy_strerror(result)
                                                       : "the answer was incomplete");
    snprintf(reply->code, sizeof reply->code, "%s", header_of(curl, "X-Error-Code"));
    const char *links = header_of(curl, "Link"), *end = strstr(links, ">; rel=\"next\""),
               *start = end;
    while (start && start > links && start[-1] != '<')
        start--;
    if (start)
        npk_path_printf(&reply->next, NULL, "%.*s", (int)(end - start), start);
}

/* The hub says when its limit resets as in: RateLimit: "api";r=0;t=55 */
static double wait_asked_for(CURL *curl)
{
    curl_off_t after = 0;
    curl_easy_getinfo(curl, CURLINFO_RETRY_AFTER, &after);
    const char *reset = status_of(curl) == 429 ? strstr(header_of(curl, "RateLimit"), "t=") : NULL;
    return after || !reset ? (double)after : (double)strtol(reset + 2, NULL, 10);
}

npk_status npk_http_get(npk_http *http, const npk_http_request *request, npk_http_reply *reply,
                        npk_error *err)
{
    transfer t = {http, request, request->from, .err = err};
    for (int failures = 1;; failures++) {
        uint64_t before = t.reached = request->to ? t.reached : 0;
        t.at = UINT64_MAX;
        CURLcode result = perform(&t);
        NPK_TRY(t.status);
        read_reply(http->curl, result,
                   request->to ? t.reached == request->to : !result && status_of(http->curl) == 200,
                   reply);
        if (request->to && t.reached > before)
            failures = 1;
        double wait = fmax(ldexp(FIRST_WAIT, failures - 1), wait_asked_for(http->curl));
        bool may_pass =
            !reply->status || reply->status == 408 || reply->status == 429 || reply->status >= 500;
        if (!may_pass || failures == TRIES || wait > LONGEST_WAIT)
            return NPK_OK;
        for (double until = npk_os_seconds() + wait; npk_os_seconds() < until; npk_os_sleep(0.05))
            NPK_TRY(npk_job_advance(http->job, 0, 0, err));
    }
}

void npk_http_escape(npk_text *url, const char *part, size_t length)
{
    char *escaped = curl_easy_escape(NULL, part, (int)length);
    url->failed |= !escaped;
    npk_text_printf(url, "%s", escaped ? escaped : "");
    curl_free(escaped);
}

npk_status npk_http_unescape(char *text, npk_error *err)
{
    char *plain = curl_easy_unescape(NULL, text, 0, NULL);
    if (!plain)
        return npk_no_memory(err);
    memcpy(text, plain, strlen(plain) + 1);
    curl_free(plain);
    return NPK_OK;
}

static npk_status hash(npk_job *job, npk_sha *state, const npk_file *file, uint64_t size,
                       npk_error *err)
{
    char piece[1 << 16];
    for (uint64_t at = 0, count; at < size; at += count) {
        count = NPK_MIN(size - at, sizeof piece);
        NPK_TRY(npk_file_read(file, at, piece, count, err));
        npk_sha_add(state, piece, count);
        NPK_TRY(npk_job_advance(job, 0, 0, err));
    }
    return NPK_OK;
}

static void end_in_hex(npk_sha *state, size_t digits, char *hex)
{
    uint8_t digest[NPK_SHA256_DIGITS / 2] = {0};
    npk_sha_end(state, digest, digits / 2);
    for (size_t i = 0; i < digits / 2; i++)
        snprintf(hex + 2 * i, 3, "%02x", digest[i]);
}

npk_status npk_file_digest(npk_job *job, const npk_file *file, uint64_t size, bool as_git_blob,
                           char hex[NPK_SHA256_DIGITS + 1], npk_error *err)
{
    char header[32];
    npk_sha *state = npk_sha_begin(as_git_blob);
    if (!state)
        return npk_no_memory(err);
    if (as_git_blob)
        npk_sha_add(state, header,
                    (size_t)snprintf(header, sizeof header, "blob %" PRIu64, size) + 1);
    npk_status status = hash(job, state, file, size, err);
    end_in_hex(state, as_git_blob ? NPK_SHA1_DIGITS : NPK_SHA256_DIGITS, hex);
    return status;
}

npk_status npk_sha256(const void *data, size_t size, char hex[NPK_SHA256_DIGITS + 1],
                      npk_error *err)
{
    npk_sha *state = npk_sha_begin(false);
    if (!state)
        return npk_no_memory(err);
    npk_sha_add(state, data, size);
    end_in_hex(state, NPK_SHA256_DIGITS, hex);
    return NPK_OK;
}
