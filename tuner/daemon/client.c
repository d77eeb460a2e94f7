#include "tuner/daemon/client.h"

#include <math.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "tuner/base/cli.h"
#include "tuner/base/memory.h"
#include "tuner/base/text.h"
#include "tuner/daemon/http.h"

enum { CONNECT_S = 10, ANSWER_S = 120, FIRST_PAUSE_MS = 50, LONGEST_PAUSE_MS = 2000 };

static bq_status add_token(bq_client *client)
{
    char *token = NULL;
    bq_status status = bq_token_read(client->token_file, &token);
    if (status == BQ_OK) {
        curl_easy_setopt(client->curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
        curl_easy_setopt(client->curl, CURLOPT_XOAUTH2_BEARER, token);
    }
    free(token);
    return status;
}

bq_status bq_client_open(bq_client *client)
{
    if (!client->folder + !client->socket + !client->url != 2)
        return bq_fail(BQ_ERR_INPUT,
                       "say where the daemon is, by one of --state, --socket and --url");
    BQ_TRY(bq_duration_parse("--patience", client->patience ? client->patience : "15m",
                             &client->patience_s));
    client->place = client->folder ? bq_text("%s/" BQ_SOCKET_NAME, client->folder)
                                   : bq_text("%s", client->url ? client->url : client->socket);
    CURL *curl = client->curl = curl_easy_init();
    client->headers = curl_slist_append(NULL, "Content-Type: application/yaml");
    bq_need_memory(curl && client->headers);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, client->headers);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_S);
    curl_easy_setopt(curl, CURLOPT_TIMEOUT, (long)ANSWER_S);
    if (!client->url)
        curl_easy_setopt(curl, CURLOPT_UNIX_SOCKET_PATH, client->place);
    /* Only loopback is served without TLS, and a proxy would be sent the token in the clear. */
    if (!client->url || strncasecmp(client->url, "https:", strlen("https:")) != 0)
        curl_easy_setopt(curl, CURLOPT_PROXY, "");
    if (client->authority)
        curl_easy_setopt(curl, CURLOPT_CAINFO, client->authority);
    return client->token_file ? add_token(client) : BQ_OK;
}

void bq_client_close(bq_client *client)
{
    curl_easy_cleanup(client->curl);
    curl_slist_free_all(client->headers);
    free(client->place);
}

static char *url_for(const bq_client *client, const bq_client_request *request)
{
    const char *base = client->url ? client->url : "http://localhost";
    char *url =
        bq_text("%.*s%s", (int)strlen(base) - (base[strlen(base) - 1] == '/'), base, request->path);
    for (size_t i = 0, given = 0; i < BQ_COUNT(request->parameters); i++) {
        if (!request->parameters[i][1])
            continue;
        char *value = curl_easy_escape(client->curl, request->parameters[i][1], 0);
        bq_text_add(&url, "%s%s=%s", given++ ? "&" : "?", request->parameters[i][0], value);
        curl_free(value);
    }
    return url;
}

static bq_status transfer(bq_client *client, const bq_client_request *request, FILE *out)
{
    CURL *curl = client->curl;
    char *url = url_for(client, request), cause[CURL_ERROR_SIZE] = "";
    curl_easy_setopt(curl, CURLOPT_URL, url);
    curl_easy_setopt(curl, CURLOPT_POSTFIELDSIZE, (long)request->body_bytes);
    curl_easy_setopt(curl, CURLOPT_POSTFIELDS, request->body);
    curl_easy_setopt(curl, CURLOPT_HTTPGET, (long)!request->body);
    curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST, request->method);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, out);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, cause);
    CURLcode code = curl_easy_perform(curl);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, NULL);
    free(url);
    if (code == CURLE_OK)
        return BQ_OK;
    return bq_fail(BQ_ERR_IO, "no answer from a daemon at %s: %s", client->place,
                   client->url && *cause ? cause : curl_easy_strerror(code));
}

static bq_status judge(const bq_client *client, const json_t *reply)
{
    enum { NO_DEVICE = 422 };
    long code = 0;
    curl_easy_getinfo(client->curl, CURLINFO_RESPONSE_CODE, &code);
    if (reply && code < MHD_HTTP_MULTIPLE_CHOICES)
        return BQ_OK;
    if (!*bq_column_text(reply, "error"))
        return bq_fail(BQ_ERR_IO, "%s answered %ld, and not as a bqtune daemon does", client->place,
                       code);
    if (code == MHD_HTTP_UNAUTHORIZED)
        return bq_fail(BQ_ERR_INPUT, "%s needs a --token-file that holds its token", client->place);
    bq_status status = code == NO_DEVICE ? BQ_ERR_NO_DEVICE : BQ_ERR_INPUT;
    return bq_fail(code >= MHD_HTTP_TOO_MANY_REQUESTS ? BQ_ERR_IO : status, "%s",
                   bq_column_text(reply, "error"));
}

static bq_status ask_once(bq_client *client, const bq_client_request *request, json_t **reply)
{
    char *text = NULL;
    size_t bytes = 0;
    FILE *out = bq_text_open(&text, &bytes);
    bq_status status = transfer(client, request, out);
    fclose(out);
    json_decref(*reply);
    *reply = json_loadb(text, bytes, 0, NULL);
    free(text);
    return status == BQ_OK ? judge(client, *reply) : status;
}

/* A daemon that is full has done nothing, so any request can be repeated. */
static bool may_pass(const bq_client *client, const bq_client_request *request, const json_t *reply)
{
    long code = 0;
    curl_easy_getinfo(client->curl, CURLINFO_RESPONSE_CODE, &code);
    if (reply && code == MHD_HTTP_SERVICE_UNAVAILABLE)
        return true;
    return request->outlasts_restart && (!reply || code >= MHD_HTTP_BAD_GATEWAY);
}

bq_status bq_client_ask(bq_client *client, const bq_client_request *request, json_t **reply)
{
    bq_status status = ask_once(client, request, reply);
    double until = bq_now() + client->patience_s;
    for (int pause_ms = FIRST_PAUSE_MS;
         status != BQ_OK && may_pass(client, request, *reply) && bq_now() < until;
         pause_ms = (int)fmin(2 * pause_ms, LONGEST_PAUSE_MS)) {
        char patience[BQ_DURATION_BYTES];
        if (pause_ms == FIRST_PAUSE_MS)
            bq_cli_warn("%s; waiting up to %s", bq_last_error(),
                        bq_duration_text(client->patience_s, patience));
        poll(NULL, 0, pause_ms);
        status = ask_once(client, request, reply);
    }
    return status;
}
