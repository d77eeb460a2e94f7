/*
 * Runs errands in rounds. A refit costs as much as a heat or two, so each round does all the good
 * errands that are compiled and that bear on different counts.
 */
#include <math.h>
#include <stdlib.h>

#include "tuner/run/errands.h"
#include "tuner/run/stages.h"

#define ROUND_SPAN 6 /* a round goes down to errands of this fraction of its first one's rate */

static bool request(bq_lane *lane, const bq_job *job, const bq_errand *errand, size_t rank)
{
    bool ready = true;
    for (size_t i = 0; i < errand->field.count; i++) {
        bool essential = i < errand->essential;
        const bq_contender *entrant = errand->field.entrants[i];
        if (!bq_lane_request(lane, job, entrant, essential ? BQ_WANTED : BQ_GUESSED,
                             essential ? rank : 2))
            ready = ready && !essential;
    }
    return ready;
}

static bool claim(bool *taken, const bq_errand *errand)
{
    for (size_t point = errand->first; point <= errand->last; point++)
        if (taken[point])
            return false;
    for (size_t point = errand->first; point <= errand->last; point++)
        taken[point] = true;
    return true;
}

static void perform(bq_lane *lane, bq_job *job, const bq_errand *errand)
{
    bq_field field = { .count = 0 };
    for (size_t i = 0; i < errand->field.count; i++)
        if (bq_lane_has(lane, errand->field.entrants[i]))
            bq_field_add(&field, errand->field.entrants[i]);
    if (bq_lane_run_heat(lane, job, errand->kind, errand->point, &field, errand->rounds))
        bq_settle(lane, job, errand->point);
}

/* Returns how many were done. */
static size_t run_round(bq_lane *lane, bq_job *job, const bq_errand *errands, size_t count,
                        double until)
{
    for (size_t i = 0; i < count; i++)
        request(lane, job, &errands[i], i);
    bool *taken = BQ_NEW(bool, job->point_count);
    size_t done = 0;
    double least_rate = 0;
    for (size_t i = 0; i < count && errands[i].rate >= least_rate && bq_lane_going(lane, until);
         i++) {
        if (!request(lane, job, &errands[i], i) || !claim(taken, &errands[i]))
            continue;
        perform(lane, job, &errands[i]);
        if (++done == 3)
            least_rate = errands[i].rate / ROUND_SPAN;
    }
    free(taken);
    return done;
}

double bq_refine(bq_lane *lane, bq_job *job, double until)
{
    double rate = INFINITY;
    do {
        bq_settle_all(lane, job, until);
        size_t count = 0;
        bq_errand *errands = bq_list_errands(job, &count);
        rate = count ? errands[0].rate : 0;
        bool waiting = count > 0;
        while (waiting && run_round(lane, job, errands, count, until) == 0)
            waiting = bq_lane_await(lane, until) && bq_lane_going(lane, until);
        free(errands);
        if (!waiting)
            break;
    } while (bq_lane_going(lane, until));
    return rate;
}
