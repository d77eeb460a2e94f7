/*
 * The daemon's server.
 *
 *     sockets.c       opening what it listens on, and reading the token
 *     listener.c      connections and their deadlines
 *     requests.c      who gets in, reading a request, and sending the reply
 *     routes.c        which function answers what
 *     job_routes.c, result_routes.c, status_routes.c     those functions
 */
#ifndef BQ_TUNER_DAEMON_HTTP_H
#define BQ_TUNER_DAEMON_HTTP_H

#include <microhttpd.h>

#include "tuner/daemon/daemon.h"

enum { BQ_MOST_BODY_BYTES = 1 << 20, BQ_STATUS_CODES = 600 };

/* ---- sockets.c ---- */

/* Of mode 0600. It replaces a socket that nothing listens on. */
bq_status bq_socket_open_local(const char *path, int *file);
/* HOST:PORT. Without `secure` it must be a loopback address. `url` is for free(). */
bq_status bq_socket_open_tcp(const char *address, bool secure, int *file, char **url);
/* For free(). A byte order mark and white space around the token are no part of it. */
bq_status bq_token_read(const char *path, char **token);

/* ---- listener.c ---- */

typedef struct bq_server {
    bq_daemon *daemon;
    int64_t most_connections; /* of each listener */
    unsigned timeout_s;
    atomic_ullong responses[BQ_STATUS_CODES];
} bq_server;

/* Callers that wait on a job have places of their own, so that they keep no other out. */
typedef enum bq_place { BQ_PLACE_USUAL, BQ_PLACE_WAITING, BQ_PLACE_SPARE, BQ_PLACES } bq_place;

typedef struct bq_caller {
    struct bq_caller *next;
    int socket;
    bq_place place;
    _Atomic double deadline; /* for a whole request; infinite while one is being answered */
} bq_caller;

typedef struct bq_listener {
    bq_server *server;
    char *token;             /* NULL where the socket's mode decides who gets in */
    char *certificate, *key; /* in PEM; NULL without TLS */
    struct MHD_Daemon *http;
    pthread_mutex_t lock;
    bq_caller *callers;
    int64_t taken[BQ_PLACES];
} bq_listener;

/* Takes over the socket. */
bq_status bq_listener_start(bq_listener *listener, int socket);
/* Moves a caller to such a place, unless they are all taken. */
bool bq_listener_place(bq_listener *listener, bq_caller *caller, bq_place place);
/* Cuts off the connections that are past their deadlines. */
void bq_listener_sweep(bq_listener *listener);
/* Also frees its texts. It need not have started. */
void bq_listener_stop(bq_listener *listener);

/* ---- requests.c ---- */

typedef struct bq_exchange {
    bq_listener *listener;
    bq_daemon *daemon;
    struct MHD_Connection *connection;
    const struct bq_http_route *route;
    int64_t id; /* in the path */
    char *body;
    size_t body_bytes; /* that came, though the body may have been too long to keep */
    /* The reply: `file` if it is not -1, and otherwise what is written to `out`. */
    unsigned code;
    const char *type;
    FILE *out;
    int file;
    struct {
        const char *name;
        char value[96];
    } header;
} bq_exchange;

/* libmicrohttpd's callbacks. `user` is the listener. */
enum MHD_Result bq_request_advance(void *user, struct MHD_Connection *connection, const char *path,
                                   const char *method, const char *version, const char *bytes,
                                   size_t *count, void **context);
void bq_request_end(void *user, struct MHD_Connection *connection, void **context,
                    enum MHD_RequestTerminationCode reason);

bq_caller *bq_caller_of(struct MHD_Connection *connection);

/* A failure is sent with the code that fits its status, unless one is set, as by bq_reject. */
bq_status bq_reject(bq_exchange *exchange, unsigned code, const char *message);
void bq_reply_header(bq_exchange *exchange, const char *name, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
/* Takes over the value. */
bq_status bq_reply_json(bq_exchange *exchange, json_t *value);

/* ---- routes.c ---- */

typedef bq_status bq_handler(bq_exchange *exchange);

typedef struct bq_http_route {
    const char *method, *path;
    bq_handler *handle;
    const char *parameters[9];
    bool essential; /* answered even when the listener is full */
} bq_http_route;

/* Sets the route and the id, and refuses a parameter that the route does not take. */
bq_status bq_route_find(bq_exchange *exchange, const char *method, const char *path);

/* NULL if it is absent. */
const char *bq_parameter(const bq_exchange *exchange, const char *name);
/* From 1 to `most`. An absent one leaves `value` as it is. */
bq_status bq_parameter_count(const bq_exchange *exchange, const char *name, int64_t most,
                             int64_t *value);

bq_handler bq_post_job, bq_get_jobs, bq_get_job, bq_delete_job;
bq_handler bq_get_best, bq_get_table, bq_get_report;
bq_handler bq_get_devices, bq_get_health, bq_get_metrics;

#define BQ_JOB_STATES "queued", "waiting", "running", "done", "failed", "cancelled"

#endif
