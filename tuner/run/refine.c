/*
 * Runs refinements in rounds. A refit costs as much as an experiment or two, so each round does all
 * the good refinements that are compiled and that bear on different counts.
 */
#include <math.h>
#include <stdlib.h>

#include "tuner/run/refinements.h"
#include "tuner/run/stages.h"

#define ROUND_SPAN                                                                                 \
    6 /* a round goes down to refinements of this fraction of its first one's rate                 \
       */

static bool request(bq_thread *thread, const bq_study *study, const bq_refinement *refinement,
                    size_t rank)
{
    bool ready = true;
    for (size_t i = 0; i < refinement->set.count; i++) {
        bool essential = i < refinement->essential;
        const bq_run_candidate *each = refinement->set.items[i];
        if (!bq_thread_request(thread, study, each, essential ? BQ_WANTED : BQ_GUESSED,
                               essential ? rank : 2))
            ready = ready && !essential;
    }
    return ready;
}

static bool claim(bool *taken, const bq_refinement *refinement)
{
    for (size_t point = refinement->first; point <= refinement->last; point++)
        if (taken[point])
            return false;
    for (size_t point = refinement->first; point <= refinement->last; point++)
        taken[point] = true;
    return true;
}

static void perform(bq_thread *thread, bq_study *study, const bq_refinement *refinement)
{
    bq_candidate_set set = { .count = 0 };
    for (size_t i = 0; i < refinement->set.count; i++)
        if (bq_thread_has(thread, refinement->set.items[i]))
            bq_set_add(&set, refinement->set.items[i]);
    if (bq_run_experiment(thread, study, refinement->kind, refinement->point, &set,
                          refinement->rounds))
        bq_settle(thread, study, refinement->point);
}

/* Returns how many were done. */
static size_t run_round(bq_thread *thread, bq_study *study, const bq_refinement *refinements,
                        size_t count, double until)
{
    for (size_t i = 0; i < count; i++)
        request(thread, study, &refinements[i], i);
    bool *taken = BQ_NEW(bool, study->point_count);
    size_t done = 0;
    double least_rate = 0;
    for (size_t i = 0;
         i < count && refinements[i].rate >= least_rate && bq_thread_going(thread, until); i++) {
        if (!request(thread, study, &refinements[i], i) || !claim(taken, &refinements[i]))
            continue;
        perform(thread, study, &refinements[i]);
        if (++done == 3)
            least_rate = refinements[i].rate / ROUND_SPAN;
    }
    free(taken);
    return done;
}

double bq_refine(bq_thread *thread, bq_study *study, double until)
{
    double rate = INFINITY;
    do {
        bq_settle_all(thread, study, until);
        size_t count = 0;
        bq_refinement *refinements = bq_list_refinements(study, &count);
        rate = count ? refinements[0].rate : 0;
        bool waiting = count > 0;
        while (waiting && run_round(thread, study, refinements, count, until) == 0)
            waiting = bq_thread_await(thread, until) && bq_thread_going(thread, until);
        free(refinements);
        if (!waiting)
            break;
    } while (bq_thread_going(thread, until));
    return rate;
}
