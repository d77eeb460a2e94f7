/* A lane's dealings with its worker and with the compilers. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "search/stats.h"
#include "tuner/run/record.h"
#include "tuner/run/session.h"

bool bq_lane_going(const bq_lane *lane, double until)
{
    const bq_session *session = lane->session;
    return lane->status == BQ_OK && !bq_stop_signal && !session->stopping &&
           bq_now() < fmin(until, session->cutoff);
}

bool bq_lane_accept(bq_lane *lane, bq_status status)
{
    if (status != BQ_OK && lane->status == BQ_OK) {
        lane->status = status;
        (void)snprintf(lane->message, sizeof lane->message, "%s", bq_last_error());
    }
    return status == BQ_OK;
}

bool bq_lane_accept_at(bq_lane *lane, bq_job *job, size_t point, bq_status status)
{
    if (status == BQ_OK || !bq_lane_going(lane, INFINITY))
        return status == BQ_OK; /* a request that we abandoned fails too, and is no error */
    if (status != BQ_ERR_MEMORY && status != BQ_ERR_UNSUPPORTED)
        return bq_lane_accept(lane, status);
    (void)snprintf(lane->task->trouble, sizeof lane->task->trouble, "at %lld tokens: %s",
                   (long long)job->points[point].tokens, bq_last_error());
    for (size_t i = point; i < job->point_count; i++)
        job->points[i].closed = true;
    return false;
}

bool bq_lane_has(const bq_lane *lane, const bq_contender *contender)
{
    return bq_pool_state(lane->session->pool, contender->kernel_key) >= BQ_BUILD_READY;
}

bool bq_lane_request(bq_lane *lane, const bq_job *job, const bq_contender *contender,
                     bq_urgency urgency, size_t rank)
{
    bq_build state = bq_pool_state(job->pool, contender->kernel_key);
    if (state >= BQ_BUILD_RUNNING)
        return state >= BQ_BUILD_READY;
    double recency = urgency == BQ_WANTED ? 20 * (bq_now() - lane->session->start) : 0;
    double priority = BQ_PRIORITY(urgency) + recency - (double)rank;
    bq_subject subject = bq_job_subject(job, 0);
    bq_lane_accept(lane, bq_pool_submit(job->pool, &subject, &contender->plan, priority, NULL));
    return bq_lane_has(lane, contender);
}

bool bq_lane_await(bq_lane *lane, double until)
{
    double began = bq_now();
    size_t seen = lane->kernels_seen;
    bq_pool_counts counts = bq_pool_wait(lane->session->pool, seen, 0);
    while (counts.ready + counts.failed == seen && counts.queued + counts.running > 0 &&
           bq_lane_going(lane, until))
        counts = bq_pool_wait(lane->session->pool, seen, 0.02);
    lane->kernels_seen = counts.ready + counts.failed;
    lane->spent_s[BQ_SPENT_COMPILES] += bq_now() - began;
    return lane->kernels_seen != seen;
}

static void warn_of_conditions(bq_lane *lane, const bq_vitals *vitals)
{
    bq_session *session = lane->session;
    if (vitals->other_processes > 0 && !atomic_exchange(&session->warned_of_sharing, true))
        bq_cli_warn("another process is using %s, which can spoil the timings", lane->device);
    if (vitals->throttled && !atomic_exchange(&session->warned_of_throttling, true))
        bq_cli_warn("%s stays throttled (%.0f MHz, %.0f C), so times will be slow", lane->device,
                    vitals->clock_mhz, vitals->celsius);
}

static void add_rounds(bq_measurement *total, const bq_measurement *more)
{
    if (total->sample_count == 0 || more->outcome != BQ_OUTCOME_OK) {
        *total = *more;
        return;
    }
    for (size_t i = 0; i < more->sample_count && total->sample_count < BQ_MAX_SAMPLES; i++)
        total->samples_us[total->sample_count++] = more->samples_us[i];
    total->median_us = bq_median(total->samples_us, total->sample_count);
    total->spread = bq_spread(total->samples_us, total->sample_count);
    total->dropped += more->dropped;
    total->vitals = more->vitals;
}

/* The worker would only compile it again, to fail the same way. */
static bool failed_to_compile(bq_lane *lane, const bq_contender *contender, bq_measurement *result)
{
    bq_status status = bq_pool_failure(lane->session->pool, contender->kernel_key);
    if (status != BQ_ERR_COMPILE)
        return !bq_lane_accept(lane, status);
    *result = bq_unmeasured(BQ_OUTCOME_COMPILE, bq_last_error());
    return true;
}

static void charge(bq_lane *lane, bq_job *job, const bq_heat *heat, size_t rounds, double seconds)
{
    static const bq_account accounts[] = {
        [BQ_HEAT_DEFAULT] = BQ_SPENT_DEFAULTS,  [BQ_HEAT_SCREEN] = BQ_SPENT_SCREENING,
        [BQ_HEAT_CHECK] = BQ_SPENT_THRESHOLDS,  [BQ_HEAT_BISECT] = BQ_SPENT_THRESHOLDS,
        [BQ_HEAT_RACE] = BQ_SPENT_RACING,       [BQ_HEAT_FINAL] = BQ_SPENT_RACING,
        [BQ_HEAT_FULL] = BQ_SPENT_FULL_TIMINGS,
    };
    lane->spent_s[accounts[heat->kind]] += seconds;
    if (heat->kind == BQ_HEAT_SCREEN) {
        double overrun = seconds / bq_job_heat_s(job, heat->point, heat->field.count, rounds);
        job->pace *= pow(fmin(fmax(overrun, 0.1), 4), 0.25); /* one hang must not set the pace */
    }
}

bool bq_lane_time(bq_lane *lane, bq_job *job, bq_heat *heat, const bool *running, size_t rounds)
{
    bq_plan plans[BQ_MAX_ENTRANTS];
    size_t places[BQ_MAX_ENTRANTS];
    size_t count = 0;
    for (size_t i = 0; i < heat->field.count; i++) {
        const bq_contender *entrant = heat->field.entrants[i];
        if ((running && !running[i]) || failed_to_compile(lane, entrant, &heat->results[i]))
            continue;
        places[count] = i;
        plans[count++] = entrant->plan;
    }
    if (!bq_lane_going(lane, INFINITY) || job->points[heat->point].closed)
        return false;
    if (count == 0)
        return true;

    double began = bq_now();
    bq_subject subject = bq_job_subject(job, heat->point);
    bq_measurement *results = BQ_NEW(bq_measurement, count);
    bq_status status = heat->kind == BQ_HEAT_FULL
                           ? bq_worker_time(lane->worker, &subject, plans, results)
                           : bq_worker_race(lane->worker, &subject, plans, count, rounds, results);
    charge(lane, job, heat, rounds, bq_now() - began);
    bool timed = bq_lane_accept_at(lane, job, heat->point, status);
    for (size_t i = 0; timed && i < count; i++) {
        timed = results[i].outcome != BQ_OUTCOME_ABANDONED;
        add_rounds(&heat->results[places[i]], &results[i]);
        warn_of_conditions(lane, &results[i].vitals);
    }
    free(results);
    return timed;
}

bool bq_lane_run_heat(bq_lane *lane, bq_job *job, bq_heat_kind kind, size_t point,
                      const bq_field *field, size_t rounds)
{
    bq_heat *heat = BQ_NEW(bq_heat, 1);
    heat->kind = kind;
    heat->point = point;
    heat->field = *field;
    bool timed = field->count > 0 && bq_lane_time(lane, job, heat, NULL, rounds) &&
                 bq_record_heat(lane, job, heat);
    free(heat);
    return timed;
}
