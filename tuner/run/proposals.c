/* The plans that families propose, ranked by the calibrated cost model. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "tuner/run/calibrate.h"
#include "tuner/run/stages.h"

/* Token tiles come in steps of 3% or more, so proposals change no faster than this many octaves. */
#define SHORTLIST_STRIDE (1.0 / 16)
#define SHORTLIST_KERNELS 4
#define SHORTLIST_MARGIN 1.08
#define RIVAL_MARGIN 1.15 /* a family this near a champion is asked for proposals next to it */

static bool is_rival_at(const bq_job *job, const bq_point *point, const bq_family *family)
{
    if (!point)
        return false;
    double limit_us =
        RIVAL_MARGIN * bq_contender_time(point->champion, (size_t)(point - job->points));
    for (size_t i = 0; i < point->timing_count; i++)
        if (point->timings[i]->contender->plan.family == family &&
            point->timings[i]->time_us <= limit_us)
            return true;
    return false;
}

static bool is_rival(const bq_job *job, size_t point, const bq_family *family)
{
    const bq_contender *untuned = job->points[point].untuned;
    return (untuned && untuned->plan.family == family) ||
           is_rival_at(job, bq_job_decided_beside(job, point, -1), family) ||
           is_rival_at(job, bq_job_decided_beside(job, point, 1), family);
}

bq_candidate *bq_proposals_at(bq_lane *lane, bq_job *job, size_t point, bool all_families,
                              size_t *count)
{
    const bq_session *session = lane->session;
    bq_subject subject = bq_job_subject(job, point);
    bq_candidate *all = NULL;
    *count = 0;
    for (size_t i = 0; i < session->family_count && bq_lane_going(lane, INFINITY); i++) {
        const bq_family *family = session->families[i];
        if (!bq_job_can_use(job, family) || !(all_families || is_rival(job, point, family)))
            continue;
        bq_candidate *proposed = NULL;
        size_t proposed_count = 0;
        bq_status status =
            bq_worker_candidates(lane->worker, &subject, family, &proposed, &proposed_count);
        if (!bq_lane_accept_at(lane, job, point, status))
            break;
        for (bq_candidate *each = proposed; each < proposed + proposed_count; each++) {
            if (!bq_workload_allows(job->workload, &each->plan))
                continue;
            each->estimate_us = exp(bq_predict_proposal(job, each, point));
            BQ_APPEND(all, *count, *each);
        }
        free(proposed);
    }
    return all;
}

/* The best-predicted plan of each of the few best kernels, best first. */
static bq_field likeliest(bq_lane *lane, bq_job *job, size_t point, size_t kernels)
{
    size_t count = 0;
    bq_candidate *proposals = bq_proposals_at(lane, job, point, false, &count);
    bq_field field = { .count = 0 };
    double limit_us = INFINITY;
    for (size_t looked = 0; field.count < kernels && looked < 16 * kernels; looked++) {
        bq_candidate *best = NULL;
        for (size_t i = 0; i < count; i++)
            if (proposals[i].estimate_us < (best ? best->estimate_us : limit_us))
                best = &proposals[i];
        if (!best)
            break;
        bq_contender *contender = bq_job_contender(job, &best->plan);
        bool fresh = !contender->failed;
        for (size_t i = 0; i < field.count; i++)
            fresh = fresh && field.entrants[i]->kernel != contender->kernel;
        if (fresh) {
            limit_us = fmin(limit_us, SHORTLIST_MARGIN * best->estimate_us);
            bq_field_add(&field, contender);
        }
        best->estimate_us = INFINITY;
    }
    free(proposals);
    return field;
}

/* Of the points from `point` on, the next whose proposals may differ from those at `*octave`. */
static size_t next_stop(const bq_job *job, size_t point, double stride, double *octave)
{
    for (; point < job->point_count; point++) {
        const bq_point *here = &job->points[point];
        if (here->closed)
            continue;
        bool far = here->tokens % 4 == 0 && here->octave >= *octave + stride;
        if (here->listed || (job->workload->token_range && far)) {
            *octave = here->octave;
            return point;
        }
    }
    return job->point_count;
}

void bq_shortlist(bq_lane *lane, bq_job *job, double until)
{
    if (!job->workload->token_range)
        return;
    bq_calibrate(job);
    job->shortlisted_timings = job->timing_count;
    double octave = 0;
    for (size_t point = next_stop(job, 0, SHORTLIST_STRIDE, &octave);
         point < job->point_count && bq_lane_going(lane, until);
         point = next_stop(job, point + 1, SHORTLIST_STRIDE, &octave)) {
        bq_field field = likeliest(lane, job, point, SHORTLIST_KERNELS);
        for (size_t rank = 0; rank < field.count; rank++) {
            field.entrants[rank]->shortlisted = true;
            if (rank < 2)
                bq_lane_request(lane, job, field.entrants[rank], BQ_GUESSED, rank);
        }
    }
}

void bq_prefetch(bq_lane *lane, bq_job *job, double until)
{
    bq_pool_counts counts = bq_pool_wait(job->pool, 0, 0);
    size_t total = counts.queued + counts.running + counts.ready;
    if (total == 0 || counts.queued > 16 * (size_t)bq_pool_processes(job->pool))
        return; /* this device compiles nothing, or the compilers have plenty to do */
    double octave = 0;
    for (size_t point = next_stop(job, 0, 2 * SHORTLIST_STRIDE, &octave);
         point < job->point_count && bq_lane_going(lane, until);
         point = next_stop(job, point + 1, 2 * SHORTLIST_STRIDE, &octave)) {
        bool listed = job->points[point].listed;
        bq_field field = likeliest(lane, job, point, listed ? 6 : 1);
        for (size_t rank = 0; rank < field.count; rank++)
            bq_lane_request(lane, job, field.entrants[rank], BQ_GUESSED, listed ? 2 + rank : 6);
    }
}

static void enter_entry(bq_job *job, const bq_table_entry *entry)
{
    size_t point = 0;
    for (const bq_table_range *range = entry->ranges; range < entry->ranges + entry->range_count;
         range++) {
        bq_plan plan;
        bq_contender *contender = NULL;
        if (bq_plan_from_json(range->family, range->params, &plan) == BQ_OK &&
            bq_job_can_use(job, plan.family) && bq_workload_allows(job->workload, &plan) &&
            !bq_plan_why_not(&job->site, &plan)) {
            contender = bq_job_contender(job, &plan);
            contender->shortlisted = true;
        }
        for (; point < job->point_count && job->points[point].tokens <= range->max_tokens; point++)
            job->points[point].incumbent = job->points[point].listed ? contender : NULL;
    }
}

void bq_enter_incumbents(const bq_lane *lane, bq_job *job)
{
    const bq_table *table = &lane->session->earlier.table;
    char problem[BQ_JSON_BYTES];
    if (!table->entry_count || strcmp(table->device, lane->session->caps.name) != 0 ||
        bq_workload_to_json(job->workload, problem) != BQ_OK)
        return;
    for (const bq_table_entry *entry = table->entries; entry < table->entries + table->entry_count;
         entry++)
        if (entry->max_tuned != BQ_FAILED && strcmp(entry->problem, problem) == 0 &&
            strcmp(entry->layout, job->site.layout->name) == 0)
            enter_entry(job, entry);
}
