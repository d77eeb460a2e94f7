/*
 * Searching for faster plans at the decided points.
 *
 * Each point has a search of its own, whose priors are the calibrated cost model and whose hints
 * are the winners next to it and on other shapes and devices. The next heat goes to the point that
 * promises the most gain per second. A search only picks plans that are compiled, and names the
 * kernels that it would like next, so the device never waits while any point has something to time.
 */
#include <math.h>
#include <stdlib.h>

#include "search/search.h"
#include "tuner/run/calibrate.h"
#include "tuner/run/stages.h"

#define SCREEN_ROUNDS 2
#define LEAST_TRIALS 24 /* at a listed count, however sure the search is */
#define WORTH_WAITING 4 /* it waits for kernels that promise this many times the gain */

typedef struct hunt {
    size_t point;
    bq_search_kind kind;
    bq_search *search;
    size_t built_at; /* the job's timings when its priors were set */
    bq_contender **plans;
    size_t count;
    size_t *kernels;
    double *told;
    bool *mask;
    double gain;
    bool blocked; /* until another kernel is ready */
} hunt;

static void release(hunt *one)
{
    bq_search_destroy(one->search);
    free(one->plans);
    free(one->kernels);
    free(one->told);
    free(one->mask);
    *one = (hunt){ .point = one->point, .kind = one->kind, .gain = one->gain };
}

static size_t place_of(const hunt *one, const bq_contender *contender)
{
    size_t place = 0;
    while (place < one->count && one->plans[place] != contender)
        place++;
    return place;
}

static int by_estimate(const void *left, const void *right)
{
    const bq_candidate *a = left;
    const bq_candidate *b = right;
    return (a->estimate_us > b->estimate_us) - (a->estimate_us < b->estimate_us);
}

/* Of a large space it leaves out what the model is sure of, but keeps each family's best. */
static void gather(bq_lane *lane, bq_job *job, hunt *one)
{
    bool listed = job->points[one->point].listed;
    size_t count = 0;
    bq_candidate *proposals = bq_proposals_at(lane, job, one->point, listed, &count);
    if (count)
        qsort(proposals, count, sizeof *proposals, by_estimate);
    size_t least = one->kind != BQ_SEARCH_MODEL ? count : listed ? 256 : 32;
    size_t most = listed ? 1024 : 192;
    size_t *kept = BQ_NEW(size_t, count);
    bq_numbering families = { 0 };
    for (size_t i = 0; i < count; i++) {
        bool near = i < most && proposals[i].estimate_us < 1.3 * proposals[0].estimate_us;
        size_t family = bq_number(&families, (uintptr_t)proposals[i].plan.family);
        if (kept[family]++ < 24 || i < least || near)
            BQ_APPEND(one->plans, one->count, bq_job_contender(job, &proposals[i].plan));
    }
    bq_numbering_free(&families);
    free(kept);
    free(proposals);
}

/* The leaders at the decided points on either side, and the winners elsewhere near this count. */
static bq_field hints_for(bq_job *job, size_t point)
{
    bq_field field = { .count = 0 };
    bq_field_add(&field, job->points[point].incumbent);
    for (int direction = -1; direction <= 1; direction += 2) {
        const bq_point *beside = bq_job_decided_beside(job, point, direction);
        bq_contender *leader = beside ? bq_job_leader(job, (size_t)(beside - job->points)) : NULL;
        const bq_contender *holder = job->points[point].champion;
        if (leader &&
            (!holder || bq_predict(job, leader, point) < bq_predict(job, holder, point) + 0.2))
            bq_field_add(&field, leader);
    }
    double reach = job->points[point].listed ? 0.6 : 0.1;
    for (const bq_point *near = job->points; near < job->points + job->point_count; near++) {
        if (fabs(near->octave - job->points[point].octave) > reach)
            continue;
        for (size_t i = 0; i < BQ_HINTS_PER_POINT && field.count < 8; i++)
            if (near->hints[i].plan.family)
                bq_field_add(&field, bq_job_contender(job, &near->hints[i].plan));
    }
    return field;
}

static void include(hunt *one, bq_contender *contender)
{
    if (place_of(one, contender) == one->count)
        BQ_APPEND(one->plans, one->count, contender);
}

static void build(bq_lane *lane, bq_job *job, hunt *one)
{
    release(one);
    const bq_point *here = &job->points[one->point];
    gather(lane, job, one);
    bq_field hints = hints_for(job, one->point);
    for (size_t i = 0; i < hints.count; i++)
        include(one, hints.entrants[i]);
    for (size_t i = 0; i < here->timing_count; i++)
        include(one, here->timings[i]->contender);
    if (one->count)
        qsort(one->plans, one->count, sizeof(bq_contender *), bq_contender_order);

    bq_search_candidate *candidates = BQ_NEW(bq_search_candidate, one->count);
    one->kernels = BQ_NEW(size_t, one->count);
    one->told = BQ_NEW(double, one->count);
    one->mask = BQ_NEW(bool, one->count);
    for (size_t i = 0; i < one->count; i++) {
        const bq_contender *each = one->plans[i];
        double prior = exp(bq_predict(job, each, one->point) + here->offset);
        candidates[i] =
            (bq_search_candidate){ each->family_rank, each->plan.family->axis_count,
                                   each->plan.params.values, isfinite(prior) ? prior : 0 };
        one->kernels[i] = each->kernel;
    }
    uint64_t seed = bq_mix(lane->session->config->seed, (uint64_t)here->tokens);
    one->search = bq_search_create(one->kind, seed, candidates, one->count);
    bq_need_memory(one->search != NULL);
    one->built_at = job->timing_count;
    free(candidates);
}

static void bring_up_to_date(hunt *one)
{
    for (size_t i = 0; i < one->count; i++) {
        const bq_contender *each = one->plans[i];
        double time_us = bq_contender_time(each, one->point);
        if ((each->failed || bq_contender_timing(each, one->point)) && one->told[i] != time_us) {
            one->told[i] = time_us;
            bq_search_tell(one->search, i, time_us);
        }
    }
}

static bool is_untried(const hunt *one, size_t place)
{
    return one->told[place] == 0;
}

/* How many more trials a strategy is owed here: few where it is hopeless, more where it is near. */
static bool strategy_is_owed(const bq_job *job, const hunt *one, bq_strategy strategy)
{
    size_t timed = 0;
    size_t tried = 0;
    double best_us = INFINITY;
    for (size_t i = 0; i < one->count; i++) {
        if (one->plans[i]->plan.family->strategy != strategy || is_untried(one, i))
            continue;
        tried++;
        timed += isfinite(one->told[i]);
        best_us = fmin(best_us, one->told[i]);
    }
    double ratio = best_us / bq_contender_time(bq_job_leader(job, one->point), one->point);
    return timed ? timed < (ratio < 1.3 ? 6 : ratio < 3 ? 3 : 1) : tried < 8;
}

static bool family_is_owed(const bq_job *job, const bq_family *family)
{
    for (const bq_point *point = job->points; point < job->points + job->point_count; point++)
        for (size_t i = 0; i < point->timing_count; i++)
            if (point->timings[i]->contender->plan.family == family)
                return false;
    return true;
}

/* The most promising untried plan of a family or, with NULL, of a strategy. */
static bq_contender *best_untried(hunt *one, const bq_family *family, bq_strategy strategy)
{
    for (size_t i = 0; i < one->count; i++) {
        const bq_family *its = one->plans[i]->plan.family;
        one->mask[i] = family ? its == family : its->strategy == strategy;
    }
    size_t place = 0;
    return bq_search_wanted(one->search, one->mask, NULL, &place, 1) ? one->plans[place] : NULL;
}

/*
 * Plans that are timed whatever the search thinks. Each strategy has its own best at every listed
 * count, and each family is timed somewhere, since its cost model may be far out.
 */
static bq_field owed(const bq_lane *lane, bq_job *job, hunt *one)
{
    bq_field field = { .count = 0 };
    if (job->points[one->point].listed) {
        for (int strategy = 0; strategy < BQ_STRATEGY_RESIDENT; strategy++)
            if (strategy_is_owed(job, one, (bq_strategy)strategy))
                bq_field_add(&field, best_untried(one, NULL, (bq_strategy)strategy));
        for (size_t i = 0; i < lane->session->family_count; i++) {
            const bq_family *family = lane->session->families[i];
            if (bq_job_can_use(job, family) && family_is_owed(job, family))
                bq_field_add(&field, best_untried(one, family, family->strategy));
        }
    }
    bq_field hints = hints_for(job, one->point);
    for (size_t i = 0; i < hints.count && one->kind == BQ_SEARCH_MODEL; i++)
        if (!bq_contender_timing(hints.entrants[i], one->point))
            bq_field_add(&field, hints.entrants[i]);
    return field;
}

static double search_gain(const bq_job *job, hunt *one, const bool *mask)
{
    double gain = bq_search_gain(one->search, mask);
    const bq_point *here = &job->points[one->point];
    bool stubborn =
        one->kind != BQ_SEARCH_MODEL || (here->listed && here->timing_count < LEAST_TRIALS);
    return gain > 0 && stubborn ? fmax(gain, 4 * BQ_LEAST_GAIN) : gain;
}

/* The octaves over which a better plan at this point should pay. */
static double reach(const bq_job *job, size_t point)
{
    const bq_point *here = &job->points[point];
    if (here->listed)
        return job->workload->token_range ? here->weight + 0.5 : here->weight;
    const bq_point *below = bq_job_decided_beside(job, point, -1);
    const bq_point *above = bq_job_decided_beside(job, point, 1);
    return below && above ? (above->octave - below->octave) / 2 : here->width;
}

static size_t heat_size(const hunt *one)
{
    return one->kind == BQ_SEARCH_EXHAUSTIVE ? 16 : 7;
}

static double rate_of(const bq_job *job, const hunt *one)
{
    double gain = one->gain * reach(job, one->point);
    if (gain < BQ_LEAST_GAIN || job->points[one->point].closed)
        return 0;
    return gain / bq_job_heat_s(job, one->point, heat_size(one), SCREEN_ROUNDS);
}

/* Asks the search for compiled plans, and the compilers for those that it would like next. */
static void pick(bq_lane *lane, bq_job *job, hunt *one, bq_field *field)
{
    size_t missing = 0;
    for (size_t i = 0; i < one->count; i++) {
        one->mask[i] = is_untried(one, i) && !bq_lane_has(lane, one->plans[i]);
        missing += one->mask[i];
    }
    size_t wanted[BQ_MAX_ENTRANTS];
    size_t limit = one->kind != BQ_SEARCH_MODEL     ? BQ_MAX_ENTRANTS
                   : job->points[one->point].listed ? 3
                                                    : 1;
    size_t count =
        missing ? bq_search_wanted(one->search, one->mask, one->kernels, wanted, limit) : 0;
    for (size_t rank = 0; rank < count; rank++)
        bq_lane_request(lane, job, one->plans[wanted[rank]], BQ_WANTED, 8 * (rank + 1));

    for (size_t i = 0; i < one->count; i++)
        one->mask[i] = !one->mask[i];
    if (missing && one->kind == BQ_SEARCH_MODEL &&
        WORTH_WAITING * search_gain(job, one, one->mask) < one->gain)
        return;
    while (field->count < heat_size(one)) {
        size_t place = bq_search_ask(one->search, one->mask);
        if (place == BQ_SEARCH_NONE)
            break;
        bq_field_add(field, one->plans[place]);
    }
}

static void step(bq_lane *lane, bq_job *job, hunt *one)
{
    const bq_point *here = &job->points[one->point];
    if (!one->search || (one->kind == BQ_SEARCH_MODEL && job->timing_count > 2 * one->built_at)) {
        if (!job->calibration || 4 * job->timing_count > 5 * job->calibrated_timings)
            bq_calibrate(job);
        build(lane, job, one);
    }
    bring_up_to_date(one);
    one->gain = search_gain(job, one, NULL);

    bq_field field = { .count = 0 };
    bq_field_add(&field, here->champion ? here->champion : bq_job_leader(job, one->point));
    size_t known = field.count;
    bq_field debts = owed(lane, job, one);
    for (size_t i = 0; i < debts.count; i++)
        if (bq_lane_request(lane, job, debts.entrants[i], BQ_WANTED, 0))
            bq_field_add(&field, debts.entrants[i]);
    if (rate_of(job, one) > 0)
        pick(lane, job, one, &field);

    one->blocked = field.count == known;
    if (!one->blocked &&
        bq_lane_run_heat(lane, job, BQ_HEAT_SCREEN, one->point, &field, SCREEN_ROUNDS)) {
        bring_up_to_date(one);
        one->gain = search_gain(job, one, NULL);
    }
    if (debts.count)
        one->gain = fmax(one->gain, here->listed ? 0.05 : 0.01);
}

static hunt *list_hunts(const bq_lane *lane, const bq_job *job, size_t *count)
{
    hunt *hunts = NULL;
    for (size_t point = 0; point < job->point_count; point++) {
        const bq_point *here = &job->points[point];
        if (!here->champion || !(here->listed || job->workload->token_range))
            continue;
        hunt one = { .point = point,
                     .kind = here->listed ? lane->session->config->search : BQ_SEARCH_MODEL,
                     .gain = here->listed ? 1 : 0.02 };
        BQ_APPEND(hunts, *count, one);
    }
    return hunts;
}

static hunt *most_promising(const bq_job *job, hunt *hunts, size_t count, bool blocked_too)
{
    hunt *best = NULL;
    double best_rate = 0;
    for (size_t i = 0; i < count; i++) {
        double rate = blocked_too || !hunts[i].blocked ? rate_of(job, &hunts[i]) : 0;
        if (rate > best_rate) {
            best = &hunts[i];
            best_rate = rate;
        }
    }
    return best;
}

double bq_explore(bq_lane *lane, bq_job *job, double until, double settled_by)
{
    size_t count = 0;
    hunt *hunts = list_hunts(lane, job, &count);
    bq_calibrate(job);
    while (bq_lane_going(lane, fmin(until, settled_by - bq_settling_s(job)))) {
        hunt *next = most_promising(job, hunts, count, false);
        if (next)
            step(lane, job, next);
        else if (!most_promising(job, hunts, count, true))
            break;
        bool arrived = bq_lane_await(lane, next ? 0 : until);
        if (!next && !arrived)
            break;
        for (size_t i = 0; arrived && i < count; i++)
            hunts[i].blocked = false;
    }

    const hunt *left = most_promising(job, hunts, count, true);
    double rate = left ? rate_of(job, left) : 0;
    for (size_t i = 0; i < count; i++)
        release(&hunts[i]);
    free(hunts);
    return rate;
}
