/* /v1/jobs */
#include <string.h>

#include "tuner/base/cli.h"
#include "tuner/daemon/http.h"

enum { USUAL_LIMIT = 100, LONGEST_WAIT_S = 60 };

static bq_status reply_with_job(bq_exchange *exchange, double patience_s)
{
    json_t *job = NULL;
    int caller = bq_caller_of(exchange->connection)->socket;
    BQ_TRY(bq_queue_read(exchange->daemon, exchange->id, patience_s, caller, &job));
    return bq_reply_json(exchange, job);
}

bq_status bq_post_job(bq_exchange *exchange)
{
    if (exchange->body_bytes == 0)
        return bq_fail(BQ_ERR_INPUT, "the body is empty; expected a config");
    const bq_submission submission = { .origin = "client",
                                       .text = exchange->body,
                                       .bytes = exchange->body_bytes,
                                       .kind = bq_parameter(exchange, "kind"),
                                       .device = bq_parameter(exchange, "device"),
                                       .budget = bq_parameter(exchange, "budget"),
                                       .compare = bq_parameter(exchange, "compare") };
    BQ_TRY(bq_admit(exchange->daemon, &submission, &exchange->id));
    if (!exchange->id) {
        bq_reply_header(exchange, "Retry-After", "10");
        return bq_reject(exchange, MHD_HTTP_TOO_MANY_REQUESTS,
                         "the queue is full; try again later");
    }
    exchange->code = MHD_HTTP_ACCEPTED;
    bq_reply_header(exchange, "Location", "/v1/jobs/%lld", (long long)exchange->id);
    return reply_with_job(exchange, 0);
}

bq_status bq_get_jobs(bq_exchange *exchange)
{
    static const char *const states[] = { BQ_JOB_STATES };
    bq_daemon *daemon = exchange->daemon;
    const char *state = bq_parameter(exchange, "state");
    int64_t before = 0, limit = USUAL_LIMIT;
    int index = 0;
    json_t *jobs = NULL;
    BQ_TRY(bq_cli_choice("state", state, states, BQ_COUNT(states), &index));
    BQ_TRY(bq_parameter_count(exchange, "before", INT64_MAX, &before));
    BQ_TRY(bq_parameter_count(exchange, "limit", BQ_DB_JOBS_KEPT, &limit));
    BQ_TRY(BQ_WITH_JOBS(
        daemon, bq_db_jobs_list(daemon->jobs, state ? states[index] : NULL, before, limit, &jobs)));
    return bq_reply_json(exchange, jobs);
}

bq_status bq_get_job(bq_exchange *exchange)
{
    int64_t wait_s = 0;
    BQ_TRY(bq_parameter_count(exchange, "wait", LONGEST_WAIT_S, &wait_s));
    return reply_with_job(exchange, (double)wait_s);
}

bq_status bq_delete_job(bq_exchange *exchange)
{
    json_t *job = NULL;
    BQ_TRY(bq_queue_cancel(exchange->daemon, exchange->id));
    BQ_TRY(bq_queue_read(exchange->daemon, exchange->id, 0, -1, &job));
    if (strcmp(bq_column_text(job, "state"), "cancelled") == 0)
        return bq_reply_json(exchange, job);
    json_decref(job);
    return bq_reject(exchange, MHD_HTTP_CONFLICT, "that job has already ended");
}
