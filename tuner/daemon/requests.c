/* A request is judged on its headers, so a refused one is answered before its body is read. */
#include <math.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "tuner/base/cli.h"
#include "tuner/base/memory.h"
#include "tuner/base/text.h"
#include "tuner/daemon/http.h"

bq_status bq_reject(bq_exchange *exchange, unsigned code, const char *message)
{
    exchange->code = code;
    return bq_fail(BQ_ERR_INPUT, "%s", message);
}

void bq_reply_header(bq_exchange *exchange, const char *name, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    exchange->header.name = name;
    vsnprintf(exchange->header.value, sizeof exchange->header.value, format, arguments);
    va_end(arguments);
}

bq_status bq_reply_json(bq_exchange *exchange, json_t *value)
{
    int failed = json_dumpf(value, exchange->out, JSON_COMPACT | JSON_REAL_PRECISION(10));
    putc('\n', exchange->out);
    json_decref(value);
    return failed ? bq_fail(BQ_ERR_IO, "the reply cannot be written as JSON") : BQ_OK;
}

static const char *header_of(const bq_exchange *exchange, const char *name)
{
    const char *value = MHD_lookup_connection_value(exchange->connection, MHD_HEADER_KIND, name);
    return value ? value : "";
}

bq_caller *bq_caller_of(struct MHD_Connection *connection)
{
    return MHD_get_connection_info(connection, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
}

/* Its time does not depend on where they differ. */
static bool is_token(const char *given, const char *token)
{
    size_t given_length = strlen(given), length = strlen(token);
    volatile size_t difference = given_length ^ length;
    for (size_t i = 0; i < given_length; i++)
        difference |= (unsigned char)(given[i] ^ token[i % length]);
    return difference == 0;
}

/* A browser can send only a password, and sends it unasked, so a password opens only the report. */
static bq_status check_token(bq_exchange *exchange, const char *path)
{
    static const char scheme[] = "Bearer ";
    const char *token = exchange->listener->token, *given = header_of(exchange, "Authorization");
    bool page = strcmp(path, "/") == 0;
    char *password = NULL;
    if (page)
        MHD_free(MHD_basic_auth_get_username_password(exchange->connection, &password));
    if (strncasecmp(given, scheme, strlen(scheme)) == 0)
        given += strlen(scheme) + strspn(given + strlen(scheme), " ");
    else
        given = password ? password : "";
    bool known = is_token(given, token);
    MHD_free(password);
    if (known)
        return BQ_OK;
    bq_reply_header(exchange, "WWW-Authenticate", "%s realm=\"bqtune\"", page ? "Basic" : "Bearer");
    return bq_reject(exchange, MHD_HTTP_UNAUTHORIZED,
                     "expected the daemon's token, as \"Authorization: Bearer TOKEN\"");
}

static bq_status check_size(bq_exchange *exchange, unsigned long long bytes)
{
    enum { TOO_LARGE = 413 };
    if (bytes <= BQ_MOST_BODY_BYTES)
        return BQ_OK;
    exchange->code = TOO_LARGE;
    return bq_fail(BQ_ERR_INPUT, "the body is over the limit of %d MiB", BQ_MOST_BODY_BYTES >> 20);
}

static bq_status find_place(bq_exchange *exchange)
{
    bq_place place = bq_parameter(exchange, "wait") ? BQ_PLACE_WAITING : BQ_PLACE_USUAL;
    if (exchange->route->essential ||
        bq_listener_place(exchange->listener, bq_caller_of(exchange->connection), place))
        return BQ_OK;
    bq_reply_header(exchange, "Retry-After", "1");
    return bq_reject(exchange, MHD_HTTP_SERVICE_UNAVAILABLE, "too many connections; try again");
}

static bq_status screen(bq_exchange *exchange, const char *method, const char *path)
{
    if (exchange->listener->token)
        BQ_TRY(check_token(exchange, path));
    BQ_TRY(check_size(exchange, strtoull(header_of(exchange, "Content-Length"), NULL, 10)));
    BQ_TRY(bq_route_find(exchange, method, path));
    return find_place(exchange);
}

/* A chunked body cannot be refused halfway, so what is over the limit is dropped as it comes. */
static void take_bytes(bq_exchange *exchange, const char *bytes, size_t count)
{
    size_t start = exchange->body_bytes;
    exchange->body_bytes += count;
    if (exchange->body_bytes > BQ_MOST_BODY_BYTES)
        return;
    exchange->body = bq_obtained(realloc(exchange->body, exchange->body_bytes));
    memcpy(exchange->body + start, bytes, count);
}

static void describe_failure(bq_exchange *exchange, bq_status status)
{
    enum { UNPROCESSABLE = 422 };
    static const unsigned codes[] = { [BQ_ERR_INPUT] = MHD_HTTP_BAD_REQUEST,
                                      [BQ_ERR_NO_DEVICE] = UNPROCESSABLE,
                                      [BQ_ERR_MISS] = MHD_HTTP_NOT_FOUND };
    if (exchange->code < MHD_HTTP_BAD_REQUEST)
        exchange->code = status < BQ_COUNT(codes) && codes[status] ? codes[status]
                                                                   : MHD_HTTP_INTERNAL_SERVER_ERROR;
    exchange->type = "application/json";
    rewind(exchange->out);
    bq_reply_json(exchange, json_pack("{s:o}", "error", bq_json_string(bq_last_error())));
}

static struct MHD_Response *respond(bq_exchange *exchange, bq_status status)
{
    char *text = NULL;
    size_t bytes = 0;
    exchange->out = bq_text_open(&text, &bytes);
    if (status == BQ_OK)
        status = exchange->route->handle(exchange);
    if (status != BQ_OK)
        describe_failure(exchange, status);
    fclose(exchange->out);
    if (exchange->file < 0)
        return MHD_create_response_from_buffer(bytes, text, MHD_RESPMEM_MUST_FREE);
    free(text);
    return MHD_create_response_from_fd((size_t)lseek(exchange->file, 0, SEEK_END), exchange->file);
}

/* The time that the answer takes is not the caller's idleness. */
static enum MHD_Result reply(bq_exchange *exchange, bq_status status)
{
    struct MHD_Connection *connection = exchange->connection;
    bq_server *server = exchange->listener->server;
    bq_caller_of(connection)->deadline = INFINITY;
    MHD_set_connection_option(connection, MHD_CONNECTION_OPTION_TIMEOUT, 0U);
    struct MHD_Response *response = respond(exchange, status);
    MHD_set_connection_option(connection, MHD_CONNECTION_OPTION_TIMEOUT, server->timeout_s);
    bq_need_memory(response != NULL);

    MHD_add_response_header(response, "Content-Type", exchange->type);
    MHD_add_response_header(response, "X-Content-Type-Options", "nosniff");
    MHD_add_response_header(response, "Cache-Control", "no-cache");
    if (bq_caller_of(connection)->place == BQ_PLACE_SPARE)
        MHD_add_response_header(response, "Connection", "close");
    if (exchange->header.name)
        MHD_add_response_header(response, exchange->header.name, exchange->header.value);
    server->responses[exchange->code]++;
    enum MHD_Result result = MHD_queue_response(connection, exchange->code, response);
    MHD_destroy_response(response);
    return result;
}

enum MHD_Result bq_request_advance(void *user, struct MHD_Connection *connection, const char *path,
                                   const char *method, const char *version, const char *bytes,
                                   size_t *count, void **context)
{
    (void)version;
    bq_listener *listener = user;
    bq_exchange *exchange = *context;
    if (!exchange) {
        *context = exchange = BQ_NEW(bq_exchange, 1);
        *exchange = (bq_exchange){ listener,
                                   listener->server->daemon,
                                   connection,
                                   .code = MHD_HTTP_OK,
                                   .type = "application/json",
                                   .file = -1 };
        bq_status status = screen(exchange, method, path);
        return status == BQ_OK ? MHD_YES : reply(exchange, status);
    }
    if (*count == 0)
        return reply(exchange, check_size(exchange, exchange->body_bytes));
    take_bytes(exchange, bytes, *count);
    *count = 0;
    return MHD_YES;
}

void bq_request_end(void *user, struct MHD_Connection *connection, void **context,
                    enum MHD_RequestTerminationCode reason)
{
    (void)reason;
    const bq_listener *listener = user;
    bq_exchange *exchange = *context;
    bq_caller_of(connection)->deadline = bq_now() + listener->server->timeout_s;
    if (exchange)
        free(exchange->body);
    free(exchange);
    *context = NULL;
}
