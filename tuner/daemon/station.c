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
    bq_status (*run)(bq_shift *shift);
} kinds[] = {
    { "tune", bq_shift_tune },
    { "bench", bq_shift_microbenchmark },
    { "drift", bq_shift_drift },
};

bool bq_station_abandons(void *station)
{
    const bq_station *own = station;
    return own->cancelled || own->daemon->stopping;
}

static bq_status run_shift(bq_shift *shift)
{
    const char *text = bq_field_text(shift->job, "config");
    if (bq_field_integer(shift->job, "attempts") > MOST_ATTEMPTS)
        return bq_fail(BQ_ERR_IO, "given up, after it was killed %d times", MOST_ATTEMPTS);
    if (*text)
        BQ_TRY(bq_admit_config(shift->station->daemon, text, strlen(text), &shift->config));
    for (size_t i = 0; i < BQ_COUNT(kinds); i++)
        if (strcmp(kinds[i].name, bq_field_text(shift->job, "kind")) == 0)
            return kinds[i].run(shift);
    return bq_fail(BQ_ERR_INPUT, "this bqtune has no such kind of job");
}

/* If the ending cannot be stored, the job stays pending, and is run again. */
static bq_status record(const bq_shift *shift, bq_status status, const char *result)
{
    bq_station *station = shift->station;
    char *message = status == BQ_OK ? NULL : bq_text("%s", bq_last_error());
    const bq_db_job_ending ending = { status == BQ_OK ? "done" : "failed", message,
                                      .result = result, .drifted = shift->drifted };
    bool resume = !station->cancelled && (station->daemon->stopping || shift->again);
    if (station->daemon->stopping)
        bq_queue_move(station, "queued"); /* which the next start does too, but as an attempt */
    const char *outcome = station->cancelled ? "cancelled" : resume ? "interrupted" : ending.state;
    fprintf(stderr, "Job %lld (%s on %s): %s.\n", (long long)station->job_id,
            bq_field_text(shift->job, "kind"), station->found.device, outcome);
    status = bq_queue_release(station, resume ? NULL : &ending);
    free(message);
    return status;
}

static bq_status work_on(bq_station *station, const json_t *job)
{
    char *result = NULL;
    size_t bytes = 0;
    bq_shift shift = { station, job, .result = bq_text_open(&result, &bytes), .drifted = -1 };
    bq_status status = run_shift(&shift);
    fclose(shift.result);
    bq_config_free(shift.config);
    if (status != BQ_OK)
        bq_station_cool_down(station);
    station->warm.used = bq_now();
    status = record(&shift, status, result);
    free(result);
    return status;
}

void *bq_station_work(void *station)
{
    bq_station *own = station;
    while (!own->daemon->stopping) {
        double warm_s = own->warm.used + own->daemon->settings.keep_warm_s - bq_now();
        json_t *job = NULL;
        bq_status status =
            bq_queue_claim(own, own->warm.worker ? fmax(warm_s, 0) : COLD_PATIENCE_S, &job);
        if (job)
            status = work_on(own, job);
        else
            bq_station_cool_down(own);
        json_decref(job);
        if (status != BQ_OK) {
            bq_cli_warn("%s", bq_last_error());
            bq_queue_pause(own, RETRY_S);
        }
    }
    bq_station_cool_down(own);
    return NULL;
}
