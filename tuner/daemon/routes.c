/* docs/openapi.yaml describes each route, and a test holds the two together. */
#include <stdlib.h>
#include <string.h>

#include "tuner/base/cli.h"
#include "tuner/base/text.h"
#include "tuner/daemon/http.h"

/* A path that ends with "/#" takes an id there. */
static const bq_http_route routes[] = {
    { "POST", "/v1/jobs", bq_post_job, .parameters = { "kind", "device", "budget", "compare" } },
    { "GET", "/v1/jobs", bq_get_jobs, .parameters = { "state", "before", "limit" } },
    { "GET", "/v1/jobs/#", bq_get_job, .parameters = { "wait" } },
    { "DELETE", "/v1/jobs/#", bq_delete_job, .essential = true },
    { "GET", "/v1/best", bq_get_best,
      .parameters = { "device", "timing", "op", "format", "activation", "n", "k", "tokens" } },
    { "GET", "/v1/table", bq_get_table,
      .parameters = { "format", "name", "device", "timing", "environment" } },
    { "GET", "/v1/devices", bq_get_devices, .parameters = { 0 } },
    { "GET", "/healthz", bq_get_health, .essential = true },
    { "GET", "/metrics", bq_get_metrics, .essential = true },
    { "GET", "/", bq_get_report, .parameters = { 0 } },
};

static bool matches(const char *pattern, const char *path, int64_t *id)
{
    size_t fixed = strcspn(pattern, "#");
    if (!pattern[fixed] || strncmp(pattern, path, fixed) != 0)
        return strcmp(pattern, path) == 0;
    return bq_cli_integer("the id", path + fixed, 1, INT64_MAX, id) == BQ_OK;
}

/* A misspelt filter would otherwise match everything, and a repeated one be passed over. */
static enum MHD_Result check_parameter(void *user, enum MHD_ValueKind kind, const char *name,
                                       const char *value)
{
    (void)kind;
    bq_exchange *exchange = user;
    const char *const *names = exchange->route->parameters;
    size_t count = 0;
    while (names[count] && strcmp(names[count], name) != 0)
        count++;
    bool first = bq_parameter(exchange, name) == value;
    if (names[count] && value && *value && first)
        return MHD_YES;
    const char *fault = first ? "has no value" : "is repeated";
    char *known = bq_text("%s", names[0] ? names[0] : "none");
    for (size_t i = 1; names[i]; i++)
        bq_text_add(&known, ", %s", names[i]);
    bq_fail(BQ_ERR_INPUT, "the parameter \"%s\" %s; this request takes %s", name,
            names[count] ? fault : "is unknown", known);
    free(known);
    exchange->route = NULL;
    return MHD_NO;
}

bq_status bq_route_find(bq_exchange *exchange, const char *method, const char *path)
{
    char *allowed = NULL;
    for (const bq_http_route *route = routes; route < routes + BQ_COUNT(routes); route++) {
        if (!matches(route->path, path, &exchange->id))
            continue;
        bq_text_add(&allowed, "%s%s", allowed ? ", " : "", route->method);
        if (strcmp(route->method, strcmp(method, "HEAD") == 0 ? "GET" : method) == 0)
            exchange->route = route;
    }
    bool known = allowed != NULL;
    if (known && !exchange->route)
        bq_reply_header(exchange, "Allow", "%s", allowed);
    free(allowed);
    if (!known)
        return bq_fail(BQ_ERR_MISS, "there is nothing at %.200s", path);
    if (!exchange->route)
        return bq_reject(exchange, MHD_HTTP_METHOD_NOT_ALLOWED, "that method is not allowed here");
    MHD_get_connection_values(exchange->connection, MHD_GET_ARGUMENT_KIND, check_parameter,
                              exchange);
    return exchange->route ? BQ_OK : BQ_ERR_INPUT;
}

const char *bq_parameter(const bq_exchange *exchange, const char *name)
{
    return MHD_lookup_connection_value(exchange->connection, MHD_GET_ARGUMENT_KIND, name);
}

bq_status bq_parameter_count(const bq_exchange *exchange, const char *name, int64_t most,
                             int64_t *value)
{
    return bq_cli_integer(name, bq_parameter(exchange, name), 1, most, value);
}
