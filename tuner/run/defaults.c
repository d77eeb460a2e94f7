/*
 * The plans that libbq would use with no table. They are timed first: at each listed count, and
 * once in each range between that has a default of its own. From then on the study has a table that
 * is checked and no worse than having none.
 */
#include <math.h>
#include <stdlib.h>

#include "tuner/run/stages.h"

#define DEFAULT_ROUNDS 3

bool bq_learn_defaults(bq_thread *thread, bq_study *study)
{
    for (size_t point = 0; point < study->point_count; point++) {
        bq_subject subject = bq_study_subject(study, point);
        bq_plan plan;
        bq_status status = bq_worker_default(thread->worker, &subject, &plan);
        if (status == BQ_ERR_UNSUPPORTED)
            break;
        if (!bq_thread_accept_at(thread, study, point, status))
            return false;
        if (bq_study_allows(study, &plan))
            study->points[point].untuned = bq_study_candidate(study, &plan);
    }
    return true;
}

static bool is_usable(const bq_run_candidate *candidate, size_t point)
{
    const bq_timing *timing = candidate ? bq_candidate_timing(candidate, point) : NULL;
    return candidate && !candidate->failed && (!timing || isfinite(timing->time_us));
}

/* A fault tends to lie in a kernel or a family, so the relatives of a failed plan come last. */
static double suspicion(const bq_study *study, const bq_run_candidate *candidate)
{
    double factor = 1;
    for (size_t i = 0; i < study->candidate_count; i++) {
        const bq_run_candidate *other = study->candidates[i];
        if (other->failed && other->plan.family == candidate->plan.family)
            factor *= other->kernel == candidate->kernel ? 4 : 1.25;
    }
    return fmin(factor, 1e6);
}

static bq_run_candidate *find_substitute(bq_thread *thread, bq_study *study, size_t point)
{
    size_t count = 0;
    bq_candidate *proposals = bq_proposals_at(thread, study, point, true, &count);
    bq_run_candidate *best = NULL;
    double best_us = INFINITY;
    bq_site shipped = study->site;
    shipped.constants = NULL;
    for (size_t i = 0; i < count; i++) {
        const bq_plan *plan = &proposals[i].plan;
        double time_us = bq_plan_estimate_us(&shipped, plan, study->points[point].tokens);
        if (best && !(time_us < best_us))
            continue;
        bq_run_candidate *candidate = bq_study_candidate(study, plan);
        time_us *= suspicion(study, candidate);
        if (is_usable(candidate, point) && (!best || time_us < best_us)) {
            best = candidate;
            best_us = time_us;
        }
    }
    free(proposals);
    return best;
}

/* The points below a listed count share its substitute, so that it is one more kernel at most. */
void bq_replace_defaults(bq_thread *thread, bq_study *study)
{
    size_t listed = study->point_count - 1;
    bq_run_candidate *shared = NULL;
    bool sought = false;
    for (size_t point = study->point_count; point-- > 0;) {
        bq_point *here = &study->points[point];
        if (here->listed) {
            listed = point;
            sought = false;
        }
        if (is_usable(here->untuned, point) || here->closed || (!here->untuned && here->barren))
            continue;
        here->default_failed |= here->untuned != NULL;
        if (here->default_failed && here->winner) {
            here->untuned = here->winner;
            continue;
        }
        if (!sought)
            shared = find_substitute(thread, study, listed);
        sought = true;
        here->untuned = is_usable(shared, point) ? shared : NULL;
        here->barren = !here->untuned && bq_thread_going(thread, INFINITY);
    }
}

static bool needs_timing(const bq_study *study, size_t point)
{
    const bq_point *here = &study->points[point];
    if (!here->untuned || here->closed)
        return false;
    if (here->listed)
        return !here->winner || !bq_candidate_timing(here->untuned, point);
    if (here[1].untuned == here->untuned || here->winner)
        return false;
    for (size_t i = point; i-- > 0 && study->points[i].untuned == here->untuned;)
        if (study->points[i].winner || study->points[i].listed)
            return false;
    return true;
}

static size_t next_needed(const bq_study *study, size_t point)
{
    while (point < study->point_count && !needs_timing(study, point))
        point++;
    return point;
}

void bq_request_defaults(bq_thread *thread, const bq_study *study)
{
    size_t rank = 0;
    for (size_t i = next_needed(study, 0); i < study->point_count; i = next_needed(study, i + 1))
        bq_thread_request(thread, study, study->points[i].untuned, BQ_ESSENTIAL, rank++);
}

bool bq_time_defaults(bq_thread *thread, bq_study *study, double until, bool patient)
{
    for (;;) {
        bq_replace_defaults(thread, study);
        size_t first = next_needed(study, 0);
        if (first == study->point_count)
            return true;
        bq_request_defaults(thread, study);

        bool answered = bq_study_is_answered(study);
        double limit = answered ? until : INFINITY;
        double experiment_s = patient ? 0 : bq_study_experiment_s(study, first, 1, DEFAULT_ROUNDS);
        if (!bq_thread_going(thread, limit - experiment_s))
            return false;
        bq_candidate_set set = { { study->points[first].untuned }, 1 };
        if (bq_thread_has(thread, set.items[0]))
            bq_run_experiment(thread, study, BQ_EXPERIMENT_DEFAULT, first, &set, DEFAULT_ROUNDS);
        else if (answered && !patient)
            return false;
        else
            bq_thread_await(thread, limit);
    }
}
