/* The plans that families propose, ranked by the calibrated cost model. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "tuner/run/calibrate.h"
#include "tuner/run/learn.h"
#include "tuner/run/stages.h"

/* Token tiles come in steps of 3% or more, so proposals change no faster than this many octaves. */
#define SHORTLIST_STRIDE (1.0 / 16)
#define SHORTLIST_KERNELS 4
#define SHORTLIST_MARGIN 1.08
#define RIVAL_MARGIN 1.15 /* a family this near a winner is asked for proposals next to it */

static bool is_rival_at(const bq_study *study, const bq_point *point, const bq_family *family)
{
    if (!point)
        return false;
    double limit_us =
        RIVAL_MARGIN * bq_candidate_time(point->winner, (size_t)(point - study->points));
    for (size_t i = 0; i < point->timing_count; i++)
        if (point->timings[i]->candidate->plan.family == family &&
            point->timings[i]->time_us <= limit_us)
            return true;
    return false;
}

static bool is_rival(const bq_study *study, size_t point, const bq_family *family)
{
    const bq_run_candidate *untuned = study->points[point].untuned;
    return (untuned && untuned->plan.family == family) ||
           is_rival_at(study, bq_study_decided_beside(study, point, -1), family) ||
           is_rival_at(study, bq_study_decided_beside(study, point, 1), family);
}

/* A library proposes only on the device, where the worker has the shipped constants. */
static bq_status propose(bq_thread *thread, const bq_study *study, size_t point,
                         const bq_family *family, bq_candidate **proposed, size_t *count)
{
    bq_subject subject = bq_study_subject(study, point);
    if (study->belief && bq_family_is_fitted_here(family))
        return bq_plan_candidates(&study->site, family, subject.tokens, proposed, count);
    BQ_TRY(bq_worker_candidates(thread->worker, &subject, family, proposed, count));
    for (size_t i = 0; study->belief && family->costs && i < *count; i++)
        (*proposed)[i].estimate_us =
            bq_plan_estimate_us(&study->site, &(*proposed)[i].plan, subject.tokens);
    return BQ_OK;
}

bq_candidate *bq_proposals_at(bq_thread *thread, bq_study *study, size_t point, bool all_families,
                              size_t *count)
{
    const bq_session *session = thread->session;
    bq_candidate *all = NULL;
    *count = 0;
    for (size_t i = 0; i < session->family_count && bq_thread_going(thread, INFINITY); i++) {
        const bq_family *family = session->families[i];
        if (!bq_study_can_use(study, family) || !(all_families || is_rival(study, point, family)))
            continue;
        bq_candidate *proposed = NULL;
        size_t proposed_count = 0;
        bq_status status = propose(thread, study, point, family, &proposed, &proposed_count);
        if (!bq_thread_accept_at(thread, study, point, status))
            break;
        for (bq_candidate *each = proposed; each < proposed + proposed_count; each++) {
            if (!bq_study_allows(study, &each->plan))
                continue;
            each->estimate_us = exp(bq_predict_proposal(study, each, point));
            BQ_APPEND(all, *count, *each);
        }
        free(proposed);
    }
    return all;
}

/* The best-predicted plan of each of the few best kernels, best first. */
static bq_candidate_set likeliest(bq_thread *thread, bq_study *study, size_t point, size_t kernels)
{
    size_t count = 0;
    bq_candidate *proposals = bq_proposals_at(thread, study, point, false, &count);
    bq_candidate_set set = { .count = 0 };
    double limit_us = INFINITY;
    for (size_t looked = 0; set.count < kernels && looked < 16 * kernels; looked++) {
        bq_candidate *best = NULL;
        for (size_t i = 0; i < count; i++)
            if (proposals[i].estimate_us < (best ? best->estimate_us : limit_us))
                best = &proposals[i];
        if (!best)
            break;
        bq_run_candidate *candidate = bq_study_candidate(study, &best->plan);
        bool fresh = !candidate->failed;
        for (size_t i = 0; i < set.count; i++)
            fresh = fresh && set.items[i]->kernel != candidate->kernel;
        if (fresh) {
            limit_us = fmin(limit_us, SHORTLIST_MARGIN * best->estimate_us);
            bq_set_add(&set, candidate);
        }
        best->estimate_us = INFINITY;
    }
    free(proposals);
    return set;
}

/* Of the points from `point` on, the next whose proposals may differ from those at `*octave`. */
static size_t next_stop(const bq_study *study, size_t point, double stride, double *octave)
{
    for (; point < study->point_count; point++) {
        const bq_point *here = &study->points[point];
        if (here->closed)
            continue;
        bool far = here->tokens % 4 == 0 && here->octave >= *octave + stride;
        if (here->listed || (study->workload->token_range && far)) {
            *octave = here->octave;
            return point;
        }
    }
    return study->point_count;
}

void bq_shortlist(bq_thread *thread, bq_study *study, double until)
{
    if (!study->workload->token_range)
        return;
    bq_learn(thread, study);
    bq_calibrate(study);
    study->shortlisted_timings = study->timing_count;
    double octave = 0;
    for (size_t point = next_stop(study, 0, SHORTLIST_STRIDE, &octave);
         point < study->point_count && bq_thread_going(thread, until);
         point = next_stop(study, point + 1, SHORTLIST_STRIDE, &octave)) {
        bq_candidate_set set = likeliest(thread, study, point, SHORTLIST_KERNELS);
        for (size_t rank = 0; rank < set.count; rank++) {
            set.items[rank]->shortlisted = true;
            if (rank < 2 && !study->max_plans)
                bq_thread_request(thread, study, set.items[rank], BQ_GUESSED, rank);
        }
    }
}

void bq_prefetch(bq_thread *thread, bq_study *study, double until)
{
    bq_compilers_counts counts = bq_compilers_wait(study->pool, 0, 0);
    size_t total = counts.queued + counts.running + counts.ready;
    if (total == 0 || counts.queued > 16 * (size_t)bq_compilers_processes(study->pool))
        return; /* this device compiles nothing, or the compilers have plenty to do */
    double octave = 0, stride = (study->max_plans ? 8 : 2) * SHORTLIST_STRIDE;
    for (size_t point = next_stop(study, 0, stride, &octave);
         point < study->point_count && bq_thread_going(thread, until);
         point = next_stop(study, point + 1, stride, &octave)) {
        bool listed = study->points[point].listed;
        bq_candidate_set set = likeliest(thread, study, point, listed ? 6 : 1);
        for (size_t rank = 0; rank < set.count; rank++)
            bq_thread_request(thread, study, set.items[rank], BQ_GUESSED, listed ? 2 + rank : 6);
    }
}

static void enter_entry(bq_study *study, const bq_table_entry *entry)
{
    size_t point = 0;
    for (const bq_table_range *range = entry->ranges; range < entry->ranges + entry->range_count;
         range++) {
        bq_plan plan;
        bq_run_candidate *candidate = NULL;
        if (bq_plan_from_json(range->family, range->params, &plan) == BQ_OK &&
            bq_study_can_use(study, plan.family) && bq_study_allows(study, &plan) &&
            !bq_plan_why_not(&study->site, &plan)) {
            candidate = bq_study_candidate(study, &plan);
            candidate->shortlisted = true;
        }
        for (; point < study->point_count && study->points[point].tokens <= range->max_tokens;
             point++)
            study->points[point].incumbent = study->points[point].listed ? candidate : NULL;
    }
}

void bq_enter_incumbents(const bq_thread *thread, bq_study *study)
{
    const bq_table *table = &thread->session->earlier.table;
    char problem[BQ_JSON_BYTES];
    if (!table->entry_count || strcmp(table->device, thread->session->caps.name) != 0 ||
        bq_workload_to_json(study->workload, problem) != BQ_OK)
        return;
    for (const bq_table_entry *entry = table->entries; entry < table->entries + table->entry_count;
         entry++)
        if (entry->max_tuned != BQ_FAILED && strcmp(entry->problem, problem) == 0 &&
            strcmp(entry->layout, study->site.layout->name) == 0)
            enter_entry(study, entry);
}
