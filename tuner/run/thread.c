/* A device's thread, in its dealings with its worker and with the compilers. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "search/stats.h"
#include "tuner/run/record.h"
#include "tuner/run/session.h"

bool bq_thread_going(const bq_thread *thread, double until)
{
    const bq_session *session = thread->session;
    return thread->status == BQ_OK && !bq_stop_signal && !session->stopping &&
           bq_now() < fmin(until, session->cutoff);
}

bool bq_thread_accept(bq_thread *thread, bq_status status)
{
    if (status != BQ_OK && thread->status == BQ_OK) {
        thread->status = status;
        (void)snprintf(thread->message, sizeof thread->message, "%s", bq_last_error());
    }
    return status == BQ_OK;
}

bool bq_thread_accept_at(bq_thread *thread, bq_study *study, size_t point, bq_status status)
{
    if (status == BQ_OK || !bq_thread_going(thread, INFINITY))
        return status == BQ_OK; /* a request that we abandoned fails too, and is no error */
    if (status != BQ_ERR_MEMORY && status != BQ_ERR_UNSUPPORTED)
        return bq_thread_accept(thread, status);
    (void)snprintf(thread->task->trouble, sizeof thread->task->trouble, "at %lld tokens: %s",
                   (long long)study->points[point].tokens, bq_last_error());
    for (size_t i = point; i < study->point_count; i++)
        study->points[i].closed = true;
    return false;
}

bool bq_thread_has(const bq_thread *thread, const bq_run_candidate *candidate)
{
    return bq_compilers_state(thread->session->pool, candidate->kernel_key) >= BQ_BUILD_READY;
}

bool bq_thread_request(bq_thread *thread, const bq_study *study, const bq_run_candidate *candidate,
                       bq_urgency urgency, size_t rank)
{
    bq_build state = bq_compilers_state(study->pool, candidate->kernel_key);
    if (state >= BQ_BUILD_RUNNING)
        return state >= BQ_BUILD_READY;
    double recency = urgency == BQ_WANTED ? 20 * (bq_now() - thread->session->start) : 0;
    double priority = BQ_PRIORITY(urgency) + recency - (double)rank;
    bq_subject subject = bq_study_subject(study, 0);
    bq_thread_accept(thread,
                     bq_compilers_submit(study->pool, &subject, &candidate->plan, priority, NULL));
    return bq_thread_has(thread, candidate);
}

bool bq_thread_await(bq_thread *thread, double until)
{
    double began = bq_now();
    size_t seen = thread->kernels_seen;
    bq_compilers_counts counts = bq_compilers_wait(thread->session->pool, seen, 0);
    while (counts.ready + counts.failed == seen && counts.queued + counts.running > 0 &&
           bq_thread_going(thread, until))
        counts = bq_compilers_wait(thread->session->pool, seen, 0.02);
    thread->kernels_seen = counts.ready + counts.failed;
    thread->spent_s[BQ_SPENT_COMPILES] += bq_now() - began;
    return thread->kernels_seen != seen;
}

static void warn_of_conditions(bq_thread *thread, const bq_vitals *vitals)
{
    bq_session *session = thread->session;
    if (vitals->other_processes > 0 && !atomic_exchange(&session->warned_of_sharing, true))
        bq_cli_warn("another process is using %s, which can spoil the timings", thread->device);
    if (vitals->throttled && !atomic_exchange(&session->warned_of_throttling, true))
        bq_cli_warn("%s stays throttled (%.0f MHz, %.0f C), so times will be slow", thread->device,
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
static bool failed_to_compile(bq_thread *thread, const bq_run_candidate *candidate,
                              bq_measurement *result)
{
    bq_status status = bq_compilers_failure(thread->session->pool, candidate->kernel_key);
    if (status != BQ_ERR_COMPILE)
        return !bq_thread_accept(thread, status);
    *result = bq_unmeasured(BQ_OUTCOME_COMPILE, bq_last_error());
    return true;
}

static void charge(bq_thread *thread, bq_study *study, const bq_experiment *experiment,
                   size_t rounds, double seconds)
{
    static const bq_account accounts[] = {
        [BQ_EXPERIMENT_DEFAULT] = BQ_SPENT_DEFAULTS,  [BQ_EXPERIMENT_SCREEN] = BQ_SPENT_SCREENING,
        [BQ_EXPERIMENT_CHECK] = BQ_SPENT_THRESHOLDS,  [BQ_EXPERIMENT_BISECT] = BQ_SPENT_THRESHOLDS,
        [BQ_EXPERIMENT_RACE] = BQ_SPENT_RACING,       [BQ_EXPERIMENT_FINAL] = BQ_SPENT_RACING,
        [BQ_EXPERIMENT_FULL] = BQ_SPENT_FULL_TIMINGS,
    };
    thread->spent_s[accounts[experiment->kind]] += seconds;
    if (experiment->kind == BQ_EXPERIMENT_SCREEN) {
        double overrun = seconds / bq_study_experiment_s(study, experiment->point,
                                                         experiment->set.count, rounds);
        study->pace *= pow(fmin(fmax(overrun, 0.1), 4), 0.25); /* one hang must not set the pace */
    }
}

bool bq_thread_time(bq_thread *thread, bq_study *study, bq_experiment *experiment,
                    const bool *running, size_t rounds)
{
    bq_plan plans[BQ_MAX_RACED];
    size_t places[BQ_MAX_RACED];
    size_t count = 0;
    for (size_t i = 0; i < experiment->set.count; i++) {
        const bq_run_candidate *each = experiment->set.items[i];
        if ((running && !running[i]) || failed_to_compile(thread, each, &experiment->results[i]))
            continue;
        places[count] = i;
        plans[count++] = each->plan;
    }
    if (!bq_thread_going(thread, INFINITY) || study->points[experiment->point].closed)
        return false;
    if (count == 0)
        return true;

    double began = bq_now();
    bq_subject subject = bq_study_subject(study, experiment->point);
    bq_measurement *results = BQ_NEW(bq_measurement, count);
    bq_status status =
        experiment->kind == BQ_EXPERIMENT_FULL
            ? bq_worker_time(thread->worker, &subject, plans, results)
            : bq_worker_race(thread->worker, &subject, plans, count, rounds, results);
    charge(thread, study, experiment, rounds, bq_now() - began);
    bool timed = bq_thread_accept_at(thread, study, experiment->point, status);
    for (size_t i = 0; timed && i < count; i++) {
        timed = results[i].outcome != BQ_OUTCOME_ABANDONED;
        add_rounds(&experiment->results[places[i]], &results[i]);
        warn_of_conditions(thread, &results[i].vitals);
    }
    free(results);
    return timed;
}

bool bq_run_experiment(bq_thread *thread, bq_study *study, bq_experiment_kind kind, size_t point,
                       const bq_candidate_set *set, size_t rounds)
{
    bq_experiment *experiment = bq_experiment_create(kind, point, set);
    bool timed = set->count > 0 && bq_thread_time(thread, study, experiment, NULL, rounds) &&
                 bq_record_experiment(thread, study, experiment);
    free(experiment);
    return timed;
}
