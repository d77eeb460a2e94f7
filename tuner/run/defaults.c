/*
 * The plans that libbq would use with no table. They are timed first: at each listed count, and
 * once in each stretch between that has a default of its own. From then on the job has a table that
 * is checked and no worse than having none.
 */
#include <math.h>
#include <stdlib.h>

#include "tuner/run/stages.h"

#define DEFAULT_ROUNDS 3

bool bq_learn_defaults(bq_lane *lane, bq_job *job)
{
    for (size_t point = 0; point < job->point_count; point++) {
        bq_subject subject = bq_job_subject(job, point);
        bq_plan plan;
        bq_status status = bq_worker_default(lane->worker, &subject, &plan);
        if (status == BQ_ERR_UNSUPPORTED)
            break;
        if (!bq_lane_accept_at(lane, job, point, status))
            return false;
        if (bq_workload_allows(job->workload, &plan))
            job->points[point].untuned = bq_job_contender(job, &plan);
    }
    return true;
}

static bool is_usable(const bq_contender *contender, size_t point)
{
    const bq_timing *timing = contender ? bq_contender_timing(contender, point) : NULL;
    return contender && !contender->failed && (!timing || isfinite(timing->time_us));
}

/* A fault tends to lie in a kernel or a family, so the relatives of a failed plan come last. */
static double suspicion(const bq_job *job, const bq_contender *contender)
{
    double factor = 1;
    for (size_t i = 0; i < job->contender_count; i++) {
        const bq_contender *other = job->contenders[i];
        if (other->failed && other->plan.family == contender->plan.family)
            factor *= other->kernel == contender->kernel ? 4 : 1.25;
    }
    return fmin(factor, 1e6);
}

static bq_contender *stand_in(bq_lane *lane, bq_job *job, size_t point)
{
    size_t count = 0;
    bq_candidate *proposals = bq_proposals_at(lane, job, point, true, &count);
    bq_contender *best = NULL;
    double best_us = INFINITY;
    for (size_t i = 0; i < count; i++) {
        const bq_plan *plan = &proposals[i].plan;
        double time_us =
            plan->family->estimate_us(&job->site, &plan->params, job->points[point].tokens);
        if (best && !(time_us < best_us))
            continue;
        bq_contender *contender = bq_job_contender(job, plan);
        time_us *= suspicion(job, contender);
        if (is_usable(contender, point) && (!best || time_us < best_us)) {
            best = contender;
            best_us = time_us;
        }
    }
    free(proposals);
    return best;
}

/* The points below a listed count share its stand-in, so that it is one more kernel at most. */
void bq_replace_defaults(bq_lane *lane, bq_job *job)
{
    size_t listed = job->point_count - 1;
    bq_contender *shared = NULL;
    bool sought = false;
    for (size_t point = job->point_count; point-- > 0;) {
        bq_point *here = &job->points[point];
        if (here->listed) {
            listed = point;
            sought = false;
        }
        if (is_usable(here->untuned, point) || here->closed || (!here->untuned && here->barren))
            continue;
        here->default_failed |= here->untuned != NULL;
        if (here->default_failed && here->champion) {
            here->untuned = here->champion;
            continue;
        }
        if (!sought)
            shared = stand_in(lane, job, listed);
        sought = true;
        here->untuned = is_usable(shared, point) ? shared : NULL;
        here->barren = !here->untuned && bq_lane_going(lane, INFINITY);
    }
}

static bool needs_timing(const bq_job *job, size_t point)
{
    const bq_point *here = &job->points[point];
    if (!here->untuned || here->closed)
        return false;
    if (here->listed)
        return !here->champion || !bq_contender_timing(here->untuned, point);
    if (here[1].untuned == here->untuned || here->champion)
        return false;
    for (size_t i = point; i-- > 0 && job->points[i].untuned == here->untuned;)
        if (job->points[i].champion || job->points[i].listed)
            return false;
    return true;
}

static size_t next_needed(const bq_job *job, size_t point)
{
    while (point < job->point_count && !needs_timing(job, point))
        point++;
    return point;
}

void bq_request_defaults(bq_lane *lane, const bq_job *job)
{
    size_t rank = 0;
    for (size_t i = next_needed(job, 0); i < job->point_count; i = next_needed(job, i + 1))
        bq_lane_request(lane, job, job->points[i].untuned, BQ_ESSENTIAL, rank++);
}

bool bq_time_defaults(bq_lane *lane, bq_job *job, double until, bool patient)
{
    for (;;) {
        bq_replace_defaults(lane, job);
        size_t first = next_needed(job, 0);
        if (first == job->point_count)
            return true;
        bq_request_defaults(lane, job);

        bool answered = bq_job_is_answered(job);
        double limit = answered ? until : INFINITY;
        double heat_s = patient ? 0 : bq_job_heat_s(job, first, 1, DEFAULT_ROUNDS);
        if (!bq_lane_going(lane, limit - heat_s))
            return false;
        bq_field field = { { job->points[first].untuned }, 1 };
        if (bq_lane_has(lane, field.entrants[0]))
            bq_lane_run_heat(lane, job, BQ_HEAT_DEFAULT, first, &field, DEFAULT_ROUNDS);
        else if (answered && !patient)
            return false;
        else
            bq_lane_await(lane, limit);
    }
}
