/*
 * One socket's connections. libmicrohttpd's timeout starts anew with every byte, so a caller that
 * drips its request also has a deadline, which the daemon's main thread enforces.
 *
 * Callers past the limits get a spare place for one request, which is refused unless it is
 * essential. When those run out too, a connection is closed at once.
 */
#include <stdlib.h>

#include "tuner/base/cli.h"
#include "tuner/base/memory.h"
#include "tuner/daemon/http.h"

enum { WAITERS_PER_CONNECTION = 8, SPARE_CONNECTIONS = 32 };

static bool has_room(const bq_listener *listener, bq_place place)
{
    int64_t share = place == BQ_PLACE_WAITING ? WAITERS_PER_CONNECTION : 1;
    return listener->taken[place] < share * listener->server->most_connections;
}

bool bq_listener_place(bq_listener *listener, bq_caller *caller, bq_place place)
{
    pthread_mutex_lock(&listener->lock);
    if (has_room(listener, place)) {
        listener->taken[caller->place]--;
        listener->taken[caller->place = place]++;
    }
    pthread_mutex_unlock(&listener->lock);
    return caller->place == place;
}

static bq_caller *arrive(bq_listener *listener, struct MHD_Connection *connection)
{
    bq_caller *caller = BQ_NEW(bq_caller, 1);
    caller->socket =
        MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
    caller->deadline = bq_now() + listener->server->timeout_s;
    caller->place = has_room(listener, BQ_PLACE_USUAL) ? BQ_PLACE_USUAL : BQ_PLACE_SPARE;
    listener->taken[caller->place]++;
    caller->next = listener->callers;
    listener->callers = caller;
    return caller;
}

static void leave(bq_listener *listener, bq_caller *caller)
{
    bq_caller **link = &listener->callers;
    while (*link != caller)
        link = &(*link)->next;
    *link = caller->next;
    listener->taken[caller->place]--;
    free(caller);
}

/* A connection is reported as closed while its socket is still open. */
static void note_connection(void *user, struct MHD_Connection *connection, void **context,
                            enum MHD_ConnectionNotificationCode event)
{
    bq_listener *listener = user;
    pthread_mutex_lock(&listener->lock);
    if (event == MHD_CONNECTION_NOTIFY_STARTED)
        *context = arrive(listener, connection);
    else
        leave(listener, *context);
    pthread_mutex_unlock(&listener->lock);
}

void bq_listener_sweep(bq_listener *listener)
{
    double now = bq_now();
    pthread_mutex_lock(&listener->lock);
    for (const bq_caller *caller = listener->callers; caller; caller = caller->next)
        if (caller->deadline < now)
            shutdown(caller->socket, SHUT_RDWR);
    pthread_mutex_unlock(&listener->lock);
}

bq_status bq_listener_start(bq_listener *listener, int socket)
{
    const bq_server *server = listener->server;
    int64_t places = (1 + WAITERS_PER_CONNECTION) * server->most_connections + SPARE_CONNECTIONS;
    struct MHD_OptionItem options[] = {
        { MHD_OPTION_LISTEN_SOCKET, socket, NULL },
        { MHD_OPTION_CONNECTION_LIMIT, places, NULL },
        { MHD_OPTION_CONNECTION_TIMEOUT, server->timeout_s, NULL },
        { MHD_OPTION_NOTIFY_CONNECTION, (intptr_t)note_connection, listener },
        { MHD_OPTION_NOTIFY_COMPLETED, (intptr_t)bq_request_end, listener },
        { listener->key ? MHD_OPTION_HTTPS_MEM_KEY : MHD_OPTION_END, 0, listener->key },
        { MHD_OPTION_HTTPS_MEM_CERT, 0, listener->certificate },
        { MHD_OPTION_HTTPS_PRIORITIES, 0, "NORMAL:-VERS-TLS1.0:-VERS-TLS1.1" },
        { MHD_OPTION_END, 0, NULL },
    };
    unsigned flags = MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_THREAD_PER_CONNECTION | MHD_USE_ITC |
                     (listener->key ? MHD_USE_TLS : 0);
    listener->http = MHD_start_daemon(flags, 0, NULL, NULL, bq_request_advance, listener,
                                      MHD_OPTION_ARRAY, options, MHD_OPTION_END);
    if (listener->http)
        return BQ_OK;
    if (listener->key)
        return bq_fail(BQ_ERR_INPUT,
                       "TLS could not start; expected --tls-cert and --tls-key to be a "
                       "certificate and its key, in PEM and with no password");
    return bq_fail(BQ_ERR_IO, "the HTTP server could not start");
}

void bq_listener_stop(bq_listener *listener)
{
    if (listener->http)
        MHD_stop_daemon(listener->http);
    free(listener->token);
    free(listener->certificate);
    free(listener->key);
}
