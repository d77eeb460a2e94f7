/* A client of the daemon. */
#ifndef BQ_TUNER_DAEMON_CLIENT_H
#define BQ_TUNER_DAEMON_CLIENT_H

#include <curl/curl.h>

#include "tuner/daemon/daemon.h"

/* Start from all zeros, and set the first members as the options give them. */
typedef struct bq_client {
    const char *folder, *socket, *url, *token_file, *authority, *patience;
    CURL *curl;
    char *place; /* the socket or the URL */
    struct curl_slist *headers;
    double patience_s; /* with a daemon that is full, or away */
} bq_client;

/* clang-format off */
#define BQ_CLIENT_OPTIONS(client)                                                                  \
    { "state", 0, "the daemon's folder, which holds its socket", "DIR", .value = &(client).folder }, \
    { "socket", 0, "or its socket", "PATH", .value = &(client).socket },                           \
    { "url", 0, "or its address, as https://HOST:PORT", "URL", .value = &(client).url },           \
    { "token-file", 0, "holds the token for --url", "FILE", .value = &(client).token_file },       \
    { "cacert", 0, "trust this certificate for --url", "FILE", .value = &(client).authority },     \
    { "patience", 0, "with a daemon that is full or restarting (default: 15m)", "TIME",            \
      .value = &(client).patience }
/* clang-format on */

/* Close it whatever the result. */
bq_status bq_client_open(bq_client *client);
void bq_client_close(bq_client *client);

typedef struct bq_client_request {
    const char *method, *path;
    const char *parameters[4][2]; /* names and values; one with no value is left out */
    const char *body;
    size_t body_bytes;
    bool outlasts_restart; /* it is asked again if no daemon answers */
} bq_client_request;

/* Frees and replaces *reply, which starts as NULL. A refusal is a failure, in the daemon's words.
 */
bq_status bq_client_ask(bq_client *client, const bq_client_request *request, json_t **reply);

#endif
