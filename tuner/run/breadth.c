/*
 * Families propose what their estimates favour, with the launch settings that suited the cards that
 * their authors had. Where those are wrong, the best plan may never be proposed, and a fit to what
 * is proposed would never find that out. Two things reach further, and know no axis by name.
 *
 * The rivals of a fit differ from it most in what has not been measured, so timing their favourites
 * settles just that. And a step along one axis from the leader may go where no estimate leads.
 */
#include <math.h>
#include <stdlib.h>

#include "tuner/run/learn.h"

#define HOPELESS 1.6 /* times the best estimate */

/* Its estimate is infinite if the family has no allowed plan. */
static bq_candidate favourite_of(const bq_study *study, size_t point, const bq_family *family,
                                 const bq_constants *constants)
{
    bq_site site = study->site;
    site.constants = constants;
    bq_candidate *proposals = NULL, best = { .estimate_us = INFINITY };
    size_t count = 0;
    if (bq_family_is_fitted_here(family) && bq_study_can_use(study, family))
        (void)bq_plan_candidates(&site, family, study->points[point].tokens, &proposals, &count);
    for (size_t i = 0; i < count && !best.plan.family; i++)
        if (bq_study_allows(study, &proposals[i].plan))
            best = proposals[i];
    free(proposals);
    return best;
}

static void add_favourites(const bq_session *session, bq_study *study, size_t point,
                           const bq_constants *constants, double margin, bq_candidate_set *set)
{
    bq_candidate *favourites = BQ_NEW(bq_candidate, session->family_count);
    double best_us = INFINITY;
    for (size_t i = 0; i < session->family_count; i++) {
        favourites[i] = favourite_of(study, point, session->families[i], constants);
        best_us = fmin(best_us, favourites[i].estimate_us);
    }
    for (size_t i = 0; i < session->family_count; i++)
        if (favourites[i].plan.family && favourites[i].estimate_us <= margin * best_us)
            bq_set_add(set, bq_study_candidate(study, &favourites[i].plan));
    free(favourites);
}

bq_candidate_set bq_long_shots(const bq_thread *thread, bq_study *study, size_t point)
{
    bq_candidate_set set = { .count = 0 };
    const bq_belief *belief = study->belief;
    if (!belief || !belief->poor)
        return set;
    add_favourites(thread->session, study, point, &belief->constants, HOPELESS, &set);
    for (size_t i = 0; i < BQ_RIVALS; i++)
        add_favourites(thread->session, study, point, &belief->rivals[i], 1, &set);
    return set;
}

bq_candidate_set bq_neighbours(bq_study *study, size_t point)
{
    bq_candidate_set set = { .count = 0 };
    const bq_run_candidate *leader = bq_study_leader(study, point);
    if (!leader || !study->belief || !study->belief->unfamiliar ||
        !bq_family_is_fitted_here(leader->plan.family))
        return set;
    for (size_t i = 0; i < leader->plan.family->axis_count; i++) {
        const bq_axis *axis = &leader->plan.family->axes[i];
        for (size_t j = 1; j < axis->count; j++) {
            bq_plan plan = leader->plan;
            int32_t own = plan.params.values[i], below = axis->values[j - 1],
                    above = axis->values[j];
            plan.params.values[i] = own == above ? below : above;
            if ((own == above || own == below) && bq_study_allows(study, &plan) &&
                !bq_plan_why_not(&study->site, &plan))
                bq_set_add(&set, bq_study_candidate(study, &plan));
        }
    }
    return set;
}
