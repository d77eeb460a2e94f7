/*
 * The times that are reported. A race holds a GPU at its power limit, which is fair to the plans
 * and makes them all look slow. So each listed count's champion and default are then timed in full,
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

static bool is_reported(const bq_job *job, size_t point)
{
    return job->site.device->driver->gpu && job->points[point].listed && !job->points[point].closed;
}

/* NULL if the untuned plan is not known to work. It is in the usual layout, the task's first. */
static bq_contender *default_at(const bq_task *task, size_t point)
{
    const bq_point *usual = &task->jobs[0]->points[point];
    return usual->champion && !usual->default_failed ? usual->untuned : NULL;
}

static bool is_due(const bq_contender *plan, size_t point)
{
    return isfinite(bq_contender_time(plan, point)) &&
           bq_contender_timing(plan, point)->full.median_us == 0;
}

/* NULL if there is none. */
static const bq_result *in_full(const bq_contender *plan, size_t point)
{
    const bq_timing *timing = plan ? bq_contender_timing(plan, point) : NULL;
    return timing && timing->full.median_us > 0 ? &timing->full : NULL;
}

/* Any champion may yet change, but only a large call's must then be timed in the same visit. */
double bq_full_timings_s(const bq_task *task, double visit_s)
{
    const bq_job *job = task->chosen;
    double large_s = 0;
    double all_s = 0;
    for (size_t i = 0; i < job->point_count; i++) {
        if (!is_reported(job, i))
            continue;
        bool large = job->points[i].tokens >= LARGE_TOKENS;
        int timings =
            (large || !in_full(job->points[i].champion, i)) + !in_full(default_at(task, i), i);
        double seconds = timings * bq_worker_time_s(bq_job_call_us(job, i), all_s == 0);
        large_s += large ? seconds : 0;
        all_s += seconds;
    }
    return fmax(fmin(large_s, LARGE_SHARE * visit_s), fmin(all_s, USUAL_SHARE * visit_s));
}

static bool time_plan(bq_lane *lane, bq_job *job, size_t point, bq_contender *plan, double until)
{
    if (!is_due(plan, point))
        return true;
    if (!bq_lane_going(lane, job->points[point].tokens >= LARGE_TOKENS ? INFINITY : until))
        return false;
    return bq_lane_run_heat(lane, job, BQ_HEAT_FULL, point, &(bq_field){ { plan }, 1 }, 1) &&
           !plan->failed;
}

bool bq_time_in_full(bq_lane *lane, double until)
{
    bq_task *task = lane->task;
    bq_job *job = task->chosen;
    bool complete = true;
    for (size_t i = job->point_count; i-- > 0;) {
        if (!is_reported(job, i) || !job->points[i].champion)
            continue;
        complete &= time_plan(lane, job, i, job->points[i].champion, until);
        if (is_reported(task->jobs[0], i))
            complete &= time_plan(lane, task->jobs[0], i, default_at(task, i), until);
    }
    return complete;
}

/* Short of a full timing, the race gives the ratio, and the best of what is known the scale. */
bq_result bq_task_result(const bq_task *task, size_t point)
{
    const bq_job *job = task->chosen;
    const bq_contender *champion = job->points[point].champion;
    const bq_contender *untuned = default_at(task, point);
    bq_result result = job->points[point].result;
    result.default_us = untuned ? task->jobs[0]->points[point].result.default_us : NAN;
    if (!job->site.device->driver->gpu)
        return result;

    const bq_result *own = in_full(champion, point);
    const bq_result *usual = in_full(untuned, point);
    double speedup = result.default_us / result.median_us;
    if (own)
        result = *own;
    else if (usual && speedup > 0)
        result.median_us = usual->median_us / speedup;
    else
        result.median_us = bq_contender_timing(champion, point)->least_us;
    result.default_us = usual ? usual->median_us : speedup * result.median_us;
    return result;
}

double bq_task_table_us(const bq_task *task, size_t point)
{
    const bq_job *job = task->chosen;
    double behind = bq_contender_time(bq_ranges_at(&job->table, point), point) /
                    bq_contender_time(job->points[point].champion, point);
    return bq_task_result(task, point).median_us * fmax(behind, 1);
}
