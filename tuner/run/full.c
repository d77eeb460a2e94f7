/*
 * The times that are reported. A race holds a GPU at its power limit, which is fair to the plans
 * and makes them all look slow. So each listed count's winner and default are then timed in full,
 * by the same request as `bench` makes. A CPU's races already time calls as `bench` does.
 *
 * Large calls draw the most power, so they come first, and may overrun a visit. A full timing never
 * picks a plan.
 */
#include <math.h>

#include "tuner/run/ranges.h"
#include "tuner/run/stages.h"

#define LARGE_TOKENS 256
#define LARGE_SHARE 0.5  /* of a visit, at most */
#define USUAL_SHARE 0.25 /* for small calls, what the large ones leave of this */

static bool is_reported(const bq_study *study, size_t point)
{
    return study->site.device->driver->gpu && study->points[point].listed &&
           !study->points[point].closed;
}

/* NULL if the untuned plan is not known to work. It is in the usual layout, the task's first. */
static bq_run_candidate *default_at(const bq_task *task, size_t point)
{
    const bq_point *usual = &task->studies[0]->points[point];
    return usual->winner && !usual->default_failed ? usual->untuned : NULL;
}

static bool is_due(const bq_run_candidate *plan, size_t point)
{
    return isfinite(bq_candidate_time(plan, point)) &&
           bq_candidate_timing(plan, point)->full.median_us == 0;
}

/* NULL if there is none. */
static const bq_result *in_full(const bq_run_candidate *plan, size_t point)
{
    const bq_timing *timing = plan ? bq_candidate_timing(plan, point) : NULL;
    return timing && timing->full.median_us > 0 ? &timing->full : NULL;
}

/* Any winner may yet change, but only a large call's must then be timed in the same visit. */
double bq_full_timings_s(const bq_task *task, double visit_s)
{
    const bq_study *study = task->chosen;
    double large_s = 0;
    double all_s = 0;
    for (size_t i = 0; i < study->point_count; i++) {
        if (!is_reported(study, i))
            continue;
        bool large = study->points[i].tokens >= LARGE_TOKENS;
        int timings =
            (large || !in_full(study->points[i].winner, i)) + !in_full(default_at(task, i), i);
        double seconds = timings * bq_worker_time_s(bq_study_call_us(study, i), all_s == 0);
        large_s += large ? seconds : 0;
        all_s += seconds;
    }
    return fmax(fmin(large_s, LARGE_SHARE * visit_s), fmin(all_s, USUAL_SHARE * visit_s));
}

static bool time_plan(bq_thread *thread, bq_study *study, size_t point, bq_run_candidate *plan,
                      double until)
{
    if (!is_due(plan, point))
        return true;
    if (!bq_thread_going(thread, study->points[point].tokens >= LARGE_TOKENS ? INFINITY : until))
        return false;
    return bq_run_experiment(thread, study, BQ_EXPERIMENT_FULL, point,
                             &(bq_candidate_set){ { plan }, 1 }, 1) &&
           !plan->failed;
}

bool bq_time_in_full(bq_thread *thread, double until)
{
    bq_task *task = thread->task;
    bq_study *study = task->chosen;
    bool complete = true;
    for (size_t i = study->point_count; i-- > 0;) {
        if (!is_reported(study, i) || !study->points[i].winner)
            continue;
        complete &= time_plan(thread, study, i, study->points[i].winner, until);
        if (is_reported(task->studies[0], i))
            complete &= time_plan(thread, task->studies[0], i, default_at(task, i), until);
    }
    return complete;
}

/* Short of a full timing, the race gives the ratio, and the best of what is known the scale. */
bq_result bq_task_result(const bq_task *task, size_t point)
{
    const bq_study *study = task->chosen;
    const bq_run_candidate *winner = study->points[point].winner;
    const bq_run_candidate *untuned = default_at(task, point);
    bq_result result = study->points[point].result;
    result.default_us = untuned ? task->studies[0]->points[point].result.default_us : NAN;
    if (!study->site.device->driver->gpu)
        return result;

    const bq_result *own = in_full(winner, point);
    const bq_result *usual = in_full(untuned, point);
    double speedup = result.default_us / result.median_us;
    if (own)
        result = *own;
    else if (usual && speedup > 0)
        result.median_us = usual->median_us / speedup;
    else
        result.median_us = bq_candidate_timing(winner, point)->least_us;
    result.default_us = usual ? usual->median_us : speedup * result.median_us;
    return result;
}

bool bq_task_is_timed_in_full(const bq_task *task, size_t point)
{
    const bq_study *study = task->chosen;
    return !study->site.device->driver->gpu || in_full(study->points[point].winner, point);
}

double bq_task_table_us(const bq_task *task, size_t point)
{
    const bq_study *study = task->chosen;
    double behind = bq_candidate_time(bq_ranges_at(&study->table, point), point) /
                    bq_candidate_time(study->points[point].winner, point);
    return bq_task_result(task, point).median_us * fmax(behind, 1);
}
