/* A device's thread: it takes a job, runs it, and records how it ended. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "tuner/base/cli.h"
#include "tuner/base/text.h"
#include "tuner/daemon/daemon.h"

/* A job that is killed this often may be the cause. */
enum { MOST_ATTEMPTS = 5 };
static const double RETRY_S = 5, COLD_PATIENCE_S = 3600;

static const struct {
    const char *name;
    bq_status (*run)(bq_attempt *attempt);
} kinds[] = {
    { "tune", bq_attempt_tune },
    { "bench", bq_attempt_microbenchmark },
    { "drift", bq_attempt_drift },
};

bool bq_executor_abandons(void *executor)
{
    const bq_executor *own = executor;
    return own->cancelled || own->daemon->stopping;
}

static bq_status run_attempt(bq_attempt *attempt)
{
    const char *text = bq_column_text(attempt->job, "config");
    if (bq_column_integer(attempt->job, "attempts") > MOST_ATTEMPTS)
        return bq_fail(BQ_ERR_IO, "given up, after it was killed %d times", MOST_ATTEMPTS);
    if (*text)
        BQ_TRY(bq_admit_config(attempt->executor->daemon, text, strlen(text), &attempt->config));
    for (size_t i = 0; i < BQ_COUNT(kinds); i++)
        if (strcmp(kinds[i].name, bq_column_text(attempt->job, "kind")) == 0)
            return kinds[i].run(attempt);
    return bq_fail(BQ_ERR_INPUT, "this bqtune has no such kind of job");
}

/* If the ending cannot be stored, the job stays pending, and is run again. */
static bq_status record(const bq_attempt *attempt, bq_status status, const char *result)
{
    bq_executor *executor = attempt->executor;
    char *message = status == BQ_OK ? NULL : bq_text("%s", bq_last_error());
    const bq_db_job_ending ending = { status == BQ_OK ? "done" : "failed", message,
                                      .result = result, .drifted = attempt->drifted };
    bool resume = !executor->cancelled && (executor->daemon->stopping || attempt->again);
    if (executor->daemon->stopping)
        bq_queue_move(executor, "queued"); /* which the next start does too, but as an attempt */
    const char *outcome = executor->cancelled ? "cancelled" : resume ? "interrupted" : ending.state;
    fprintf(stderr, "Job %lld (%s on %s): %s.\n", (long long)executor->job_id,
            bq_column_text(attempt->job, "kind"), executor->found.device, outcome);
    status = bq_queue_release(executor, resume ? NULL : &ending);
    free(message);
    return status;
}

static bq_status work_on(bq_executor *executor, const json_t *job)
{
    char *result = NULL;
    size_t bytes = 0;
    bq_attempt attempt = { executor, job, .result = bq_text_open(&result, &bytes), .drifted = -1 };
    bq_status status = run_attempt(&attempt);
    fclose(attempt.result);
    bq_config_free(attempt.config);
    if (status != BQ_OK)
        bq_executor_cool_down(executor);
    executor->warm.used = bq_now();
    status = record(&attempt, status, result);
    free(result);
    return status;
}

void *bq_executor_work(void *executor)
{
    bq_executor *own = executor;
    while (!own->daemon->stopping) {
        double warm_s = own->warm.used + own->daemon->settings.keep_warm_s - bq_now();
        json_t *job = NULL;
        bq_status status =
            bq_queue_claim(own, own->warm.worker ? fmax(warm_s, 0) : COLD_PATIENCE_S, &job);
        if (job)
            status = work_on(own, job);
        else
            bq_executor_cool_down(own);
        json_decref(job);
        if (status != BQ_OK) {
            bq_cli_warn("%s", bq_last_error());
            bq_queue_pause(own, RETRY_S);
        }
    }
    bq_executor_cool_down(own);
    return NULL;
}
