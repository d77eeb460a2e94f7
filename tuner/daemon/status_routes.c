/* How the daemon is doing: its devices, its health, and metrics in Prometheus's text format. */
#include <string.h>

#include "tuner/daemon/http.h"

static json_t *describe(const bq_executor *executor)
{
    const bq_caps *caps = &executor->found.caps;
    const char *state = executor->waiting ? "waiting" : executor->job_id ? "running" : "idle";
    return json_pack("{s:s, s:o, s:s, s:i, s:I, s:s, s:s, s:s, s:o, s:b}", "device",
                     executor->found.device, "name", bq_json_string(caps->name), "target",
                     caps->target, "units", caps->units, "memory_bytes",
                     (json_int_t)caps->memory_bytes, "driver", caps->driver, "compiler",
                     caps->compiler, "state", state, "job",
                     executor->job_id ? json_integer(executor->job_id) : json_null(), "warm",
                     (int)executor->is_warm);
}

static json_t *describe_all(bq_daemon *daemon)
{
    json_t *devices = json_array();
    pthread_mutex_lock(&daemon->lock);
    for (size_t i = 0; i < daemon->executor_count; i++)
        json_array_append_new(devices, describe(&daemon->executors[i]));
    pthread_mutex_unlock(&daemon->lock);
    return devices;
}

bq_status bq_get_devices(bq_exchange *exchange)
{
    return bq_reply_json(exchange, describe_all(exchange->daemon));
}

bq_status bq_get_health(bq_exchange *exchange)
{
    bq_daemon *daemon = exchange->daemon;
    bq_db_bookmark unused;
    BQ_TRY(BQ_WITH_JOBS(daemon, bq_db_bookmark_read(daemon->jobs, &unused)));
    return bq_reply_json(exchange,
                         json_pack("{s:s, s:s}", "status", "ok", "version", bq_version()));
}

static void begin_metric(FILE *out, const char *name, const char *type, const char *help)
{
    fprintf(out, "# HELP bqtune_%s %s\n# TYPE bqtune_%s %s\n", name, help, name, type);
}

static long long count_in(const json_t *counts, const char *device, const char *state)
{
    for (size_t i = 0; i < json_array_size(counts); i++) {
        const json_t *row = json_array_get(counts, i);
        if (strcmp(bq_column_text(row, "device"), device) == 0 &&
            strcmp(bq_column_text(row, "state"), state) == 0)
            return bq_column_integer(row, "count");
    }
    return 0;
}

static bq_status write_jobs(bq_daemon *daemon, FILE *out)
{
    static const char *const states[] = { BQ_JOB_STATES };
    json_t *counts = NULL;
    BQ_TRY(BQ_WITH_JOBS(daemon, bq_db_jobs_count(daemon->jobs, &counts)));
    begin_metric(out, "jobs", "gauge", "Jobs on record.");
    for (size_t i = 0; i < daemon->executor_count; i++) {
        const char *device = daemon->executors[i].found.device;
        for (size_t j = 0; j < BQ_COUNT(states); j++)
            fprintf(out, "bqtune_jobs{device=\"%s\",state=\"%s\"} %lld\n", device, states[j],
                    count_in(counts, device, states[j]));
    }
    json_decref(counts);
    return BQ_OK;
}

static bq_status write_drift(bq_daemon *daemon, FILE *out)
{
    json_t *counts = NULL;
    BQ_TRY(BQ_WITH_JOBS(daemon, bq_db_jobs_drift(daemon->jobs, &counts)));
    begin_metric(out, "drifted_problems", "gauge", "Problems that the latest re-timing flagged.");
    for (size_t i = 0; i < json_array_size(counts); i++)
        fprintf(out, "bqtune_drifted_problems{device=\"%s\"} %lld\n",
                bq_column_text(json_array_get(counts, i), "device"),
                bq_column_integer(json_array_get(counts, i), "drifted"));
    json_decref(counts);
    return BQ_OK;
}

bq_status bq_get_metrics(bq_exchange *exchange)
{
    bq_daemon *daemon = exchange->daemon;
    const bq_server *server = exchange->listener->server;
    FILE *out = exchange->out;
    exchange->type = "text/plain; version=0.0.4; charset=utf-8";
    begin_metric(out, "build_info", "gauge", "The daemon's version.");
    fprintf(out, "bqtune_build_info{version=\"%s\"} 1\n", bq_version());
    begin_metric(out, "worker_warm", "gauge", "Whether a worker holds the device open.");
    for (size_t i = 0; i < daemon->executor_count; i++)
        fprintf(out, "bqtune_worker_warm{device=\"%s\"} %d\n", daemon->executors[i].found.device,
                (int)daemon->executors[i].is_warm);
    begin_metric(out, "http_responses_total", "counter", "Responses since the daemon started.");
    for (int code = 0; code < BQ_STATUS_CODES; code++)
        if (server->responses[code])
            fprintf(out, "bqtune_http_responses_total{code=\"%d\"} %llu\n", code,
                    (unsigned long long)server->responses[code]);
    BQ_TRY(write_jobs(daemon, out));
    return write_drift(daemon, out);
}
