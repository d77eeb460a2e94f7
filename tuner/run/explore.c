/*
 * Searching for faster plans at the decided points.
 *
 * Each point has a search of its own, whose priors are the calibrated cost model and whose hints
 * are the winners next to it and on other shapes and devices. The next experiment goes to the point
 * that promises the most gain per second. A search only picks plans that are compiled, and names
 * the kernels that it would like next, so the device never waits while any point has something to
 * time. A new fit of the cost model changes the proposals, so the searches are then built again.
 */
#include <math.h>
#include <stdlib.h>

#include "search/search.h"
#include "tuner/run/calibrate.h"
#include "tuner/run/learn.h"
#include "tuner/run/ranges.h"
#include "tuner/run/stages.h"

#define SCREEN_ROUNDS 2
#define LEAST_TRIALS 24 /* at a listed count, however sure the search is */
#define WORTH_WAITING 4 /* it waits for kernels that promise this many times the gain */

typedef struct point_search {
    size_t point;
    bq_search_kind kind;
    bq_search *search;
    size_t built_at; /* the study's timings when its priors were set */
    bq_run_candidate **plans;
    size_t count;
    size_t *kernels;
    double *told;
    bool *mask;
    bq_candidate_set long_shots;
    double gain;
    bool blocked; /* until another kernel is ready */
} point_search;

static void release(point_search *one)
{
    bq_search_destroy(one->search);
    free(one->plans);
    free(one->kernels);
    free(one->told);
    free(one->mask);
    *one = (point_search){ .point = one->point, .kind = one->kind, .gain = one->gain };
}

static size_t place_of(const point_search *one, const bq_run_candidate *candidate)
{
    size_t place = 0;
    while (place < one->count && one->plans[place] != candidate)
        place++;
    return place;
}

static int by_estimate(const void *left, const void *right)
{
    const bq_candidate *a = left;
    const bq_candidate *b = right;
    return (a->estimate_us > b->estimate_us) - (a->estimate_us < b->estimate_us);
}

/* Of a large space it leaves out what the cost model is sure of, but keeps each family's best. */
static void gather(bq_thread *thread, bq_study *study, point_search *one)
{
    bool listed = study->points[one->point].listed;
    size_t count = 0;
    bq_candidate *proposals = bq_proposals_at(thread, study, one->point, listed, &count);
    if (count)
        qsort(proposals, count, sizeof *proposals, by_estimate);
    size_t least = one->kind != BQ_SEARCH_BAYESIAN ? count : listed ? 256 : 32;
    size_t most = listed ? 1024 : 192;
    size_t *kept = BQ_NEW(size_t, count);
    bq_numbering families = { 0 };
    for (size_t i = 0; i < count; i++) {
        bool near = i < most && proposals[i].estimate_us < 1.3 * proposals[0].estimate_us;
        near |=
            listed && bq_family_is_unproven(proposals[i].plan.family, &study->site.device->caps);
        size_t family = bq_number(&families, (uintptr_t)proposals[i].plan.family);
        if (kept[family]++ >= 24 && i >= least && !near)
            continue;
        bq_run_candidate *candidate = bq_study_candidate(study, &proposals[i].plan);
        if (listed || bq_is_worth_compiling(study, candidate))
            BQ_APPEND(one->plans, one->count, candidate);
    }
    bq_numbering_free(&families);
    free(kept);
    free(proposals);
}

/* The leaders at the decided points on either side, and the winners elsewhere near this count. */
static bq_candidate_set hints_for(bq_study *study, size_t point)
{
    bq_candidate_set set = { .count = 0 };
    bq_set_add(&set, study->points[point].incumbent);
    for (int direction = -1; direction <= 1; direction += 2) {
        const bq_point *beside = bq_study_decided_beside(study, point, direction);
        bq_run_candidate *leader =
            beside ? bq_study_leader(study, (size_t)(beside - study->points)) : NULL;
        const bq_run_candidate *holder = study->points[point].winner;
        if (leader &&
            (!holder || bq_predict(study, leader, point) < bq_predict(study, holder, point) + 0.2))
            bq_set_add(&set, leader);
    }
    double reach = study->points[point].listed ? 0.6 : 0.1;
    for (const bq_point *near = study->points; near < study->points + study->point_count; near++) {
        if (fabs(near->octave - study->points[point].octave) > reach)
            continue;
        for (size_t i = 0; i < BQ_HINTS_PER_POINT && set.count < 8; i++)
            if (near->hints[i].plan.family)
                bq_set_add(&set, bq_study_candidate(study, &near->hints[i].plan));
    }
    return set;
}

static void include(point_search *one, bq_run_candidate *candidate)
{
    if (place_of(one, candidate) == one->count)
        BQ_APPEND(one->plans, one->count, candidate);
}

static void include_all(point_search *one, bq_candidate_set set)
{
    for (size_t i = 0; i < set.count; i++)
        include(one, set.items[i]);
}

static void build(bq_thread *thread, bq_study *study, point_search *one)
{
    release(one);
    const bq_point *here = &study->points[one->point];
    gather(thread, study, one);
    include_all(one, hints_for(study, one->point));
    if (here->listed && one->kind == BQ_SEARCH_BAYESIAN) {
        one->long_shots = bq_long_shots(thread, study, one->point);
        include_all(one, one->long_shots);
        include_all(one, bq_neighbours(study, one->point));
    }
    for (size_t i = 0; i < here->timing_count; i++)
        include(one, here->timings[i]->candidate);
    if (one->count)
        qsort(one->plans, one->count, sizeof(bq_run_candidate *), bq_candidate_order);

    bq_search_candidate *candidates = BQ_NEW(bq_search_candidate, one->count);
    one->kernels = BQ_NEW(size_t, one->count);
    one->told = BQ_NEW(double, one->count);
    one->mask = BQ_NEW(bool, one->count);
    for (size_t i = 0; i < one->count; i++) {
        const bq_run_candidate *each = one->plans[i];
        double prior = exp(bq_predict(study, each, one->point) + here->offset);
        candidates[i] =
            (bq_search_candidate){ each->family_rank, each->plan.family->axis_count,
                                   each->plan.params.values, isfinite(prior) ? prior : 0 };
        one->kernels[i] = each->kernel;
    }
    uint64_t seed = bq_mix(thread->session->config->seed, (uint64_t)here->tokens);
    one->search = bq_search_create(one->kind, seed, candidates, one->count);
    bq_need_memory(one->search != NULL);
    one->built_at = study->timing_count;
    free(candidates);
}

static void bring_up_to_date(point_search *one)
{
    for (size_t i = 0; i < one->count; i++) {
        const bq_run_candidate *each = one->plans[i];
        double time_us = bq_candidate_time(each, one->point);
        if ((each->failed || bq_candidate_timing(each, one->point)) && one->told[i] != time_us) {
            one->told[i] = time_us;
            bq_search_tell(one->search, i, time_us);
        }
    }
}

static bool is_untried(const point_search *one, size_t place)
{
    return one->told[place] == 0;
}

/* Families that compete as one: those of a strategy and, under `auto`, of a form. */
static bool are_alike(const bq_study *study, const bq_family *a, const bq_family *b)
{
    return a->strategy == b->strategy && (!study->site.problem->quantize_auto ||
                                          bq_family_is_native(a) == bq_family_is_native(b));
}

/* Whether a family's like are owed more trials here: few where hopeless, more where near. */
static bool like_is_owed(const bq_study *study, const point_search *one, const bq_family *family)
{
    size_t timed = 0;
    size_t tried = 0;
    double best_us = INFINITY;
    for (size_t i = 0; i < one->count; i++) {
        if (!are_alike(study, one->plans[i]->plan.family, family) || is_untried(one, i))
            continue;
        tried++;
        timed += isfinite(one->told[i]);
        best_us = fmin(best_us, one->told[i]);
    }
    double ratio = best_us / bq_candidate_time(bq_study_leader(study, one->point), one->point);
    return timed ? timed < (ratio < 1.3 ? 6 : ratio < 3 ? 3 : 1) : tried < 8;
}

static bool family_is_owed(const bq_study *study, const bq_family *family)
{
    for (const bq_point *point = study->points; point < study->points + study->point_count; point++)
        for (size_t i = 0; i < point->timing_count; i++)
            if (point->timings[i]->candidate->plan.family == family)
                return false;
    return true;
}

/* The most promising untried plan of a family, or of its like too. */
static bq_run_candidate *best_untried(const bq_study *study, point_search *one,
                                      const bq_family *family, bool like_too)
{
    for (size_t i = 0; i < one->count; i++) {
        const bq_family *its = one->plans[i]->plan.family;
        one->mask[i] = like_too ? are_alike(study, its, family) : its == family;
    }
    size_t place = 0;
    return bq_search_wanted(one->search, one->mask, NULL, &place, 1) ? one->plans[place] : NULL;
}

/* The axes in which a plan has a value that none of its family's tried plans has. */
static size_t untried_values(const point_search *one, const bq_plan *plan)
{
    unsigned tried = 0;
    for (size_t i = 0; i < one->count; i++) {
        const bq_plan *other = &one->plans[i]->plan;
        if (other->family != plan->family || is_untried(one, i))
            continue;
        for (size_t axis = 0; axis < plan->family->axis_count; axis++)
            tried |= (unsigned)(other->params.values[axis] == plan->params.values[axis]) << axis;
    }
    return plan->family->axis_count - (size_t)__builtin_popcount(tried);
}

/* The family's plan with the most of those, or NULL once every value has been tried. */
static bq_run_candidate *least_tried(const point_search *one, const bq_family *family)
{
    bq_run_candidate *newest = NULL;
    size_t most = 0;
    for (size_t i = 0; i < one->count; i++) {
        const bq_plan *plan = &one->plans[i]->plan;
        size_t values = plan->family == family ? untried_values(one, plan) : 0;
        if (values > most) {
            most = values;
            newest = one->plans[i];
        }
    }
    return newest;
}

/*
 * Plans that are timed whatever the search thinks. Each strategy and form has its own best at
 * every listed count, and each family is timed somewhere, since its cost model may be far out. An
 * unproven family has every value of its axes tried.
 */
static bq_candidate_set owed(const bq_thread *thread, bq_study *study, point_search *one)
{
    bq_candidate_set set = { .count = 0 };
    for (size_t i = 0; study->points[one->point].listed && i < thread->session->family_count; i++) {
        const bq_family *family = thread->session->families[i];
        if (!bq_study_can_use(study, family))
            continue;
        if (like_is_owed(study, one, family))
            bq_set_add(&set, best_untried(study, one, family, true));
        if (family_is_owed(study, family))
            bq_set_add(&set, best_untried(study, one, family, false));
        if (bq_family_is_unproven(family, &study->site.device->caps))
            bq_set_add(&set, least_tried(one, family));
    }
    bq_candidate_set hints = hints_for(study, one->point);
    for (size_t i = 0; i < hints.count && one->kind == BQ_SEARCH_BAYESIAN; i++)
        if (!bq_candidate_timing(hints.items[i], one->point))
            bq_set_add(&set, hints.items[i]);
    for (size_t i = 0; i < one->long_shots.count; i++)
        if (!bq_candidate_timing(one->long_shots.items[i], one->point))
            bq_set_add(&set, one->long_shots.items[i]);
    return set;
}

static double search_gain(const bq_study *study, point_search *one, const bool *mask)
{
    double gain = bq_search_gain(one->search, mask);
    const bq_point *here = &study->points[one->point];
    bool stubborn =
        one->kind != BQ_SEARCH_BAYESIAN || (here->listed && here->timing_count < LEAST_TRIALS);
    return gain > 0 && stubborn ? fmax(gain, 4 * BQ_LEAST_GAIN) : gain;
}

/* The octaves over which a better plan at this point should pay. */
static double reach(const bq_study *study, size_t point)
{
    const bq_point *here = &study->points[point];
    if (here->listed)
        return study->workload->token_range ? here->weight + 0.5 : here->weight;
    const bq_point *below = bq_study_decided_beside(study, point, -1);
    const bq_point *above = bq_study_decided_beside(study, point, 1);
    return below && above ? (above->octave - below->octave) / 2 : here->width;
}

static size_t experiment_size(const point_search *one)
{
    return one->kind == BQ_SEARCH_EXHAUSTIVE ? 16 : 7;
}

static double rate_of(const bq_study *study, const point_search *one)
{
    double gain = one->gain * reach(study, one->point);
    if (gain < BQ_LEAST_GAIN || study->points[one->point].closed)
        return 0;
    return gain / bq_study_experiment_s(study, one->point, experiment_size(one), SCREEN_ROUNDS);
}

/* Asks the search for compiled plans, and the compilers for those that it would like next. */
static void pick(bq_thread *thread, bq_study *study, point_search *one, bq_candidate_set *set)
{
    size_t missing = 0;
    for (size_t i = 0; i < one->count; i++) {
        one->mask[i] = is_untried(one, i) && !bq_thread_has(thread, one->plans[i]);
        missing += one->mask[i];
    }
    size_t wanted[BQ_MAX_RACED];
    size_t limit = one->kind != BQ_SEARCH_BAYESIAN    ? BQ_MAX_RACED
                   : study->points[one->point].listed ? 3
                                                      : 1;
    size_t count =
        missing ? bq_search_wanted(one->search, one->mask, one->kernels, wanted, limit) : 0;
    for (size_t rank = 0; rank < count; rank++)
        bq_thread_request(thread, study, one->plans[wanted[rank]], BQ_WANTED, 8 * (rank + 1));

    for (size_t i = 0; i < one->count; i++)
        one->mask[i] = !one->mask[i];
    if (missing && one->kind == BQ_SEARCH_BAYESIAN &&
        WORTH_WAITING * search_gain(study, one, one->mask) < one->gain)
        return;
    while (set->count < experiment_size(one)) {
        size_t place = bq_search_ask(one->search, one->mask);
        if (place == BQ_SEARCH_NONE)
            break;
        bq_set_add(set, one->plans[place]);
    }
}

static void screen_next(bq_thread *thread, bq_study *study, point_search *one)
{
    const bq_point *here = &study->points[one->point];
    if (!one->search ||
        (one->kind == BQ_SEARCH_BAYESIAN && study->timing_count > 2 * one->built_at)) {
        if (!study->calibration || 4 * study->timing_count > 5 * study->calibrated_timings)
            bq_calibrate(study);
        build(thread, study, one);
    }
    bring_up_to_date(one);
    one->gain = search_gain(study, one, NULL);

    bq_candidate_set set = { .count = 0 };
    bq_set_add(&set, here->winner ? here->winner : bq_study_leader(study, one->point));
    size_t known = set.count;
    bq_candidate_set debts = owed(thread, study, one);
    for (size_t i = 0; i < debts.count; i++)
        if (bq_thread_request(thread, study, debts.items[i], BQ_WANTED, 0))
            bq_set_add(&set, debts.items[i]);
    if (rate_of(study, one) > 0)
        pick(thread, study, one, &set);

    one->blocked = set.count == known;
    if (!one->blocked &&
        bq_run_experiment(thread, study, BQ_EXPERIMENT_SCREEN, one->point, &set, SCREEN_ROUNDS)) {
        bring_up_to_date(one);
        one->gain = search_gain(study, one, NULL);
    }
    if (debts.count)
        one->gain = fmax(one->gain, here->listed ? 0.05 : 0.01);
}

static point_search *list_searches(const bq_thread *thread, const bq_study *study, size_t *count)
{
    point_search *searches = NULL;
    for (size_t point = 0; point < study->point_count; point++) {
        const bq_point *here = &study->points[point];
        if (!here->winner || !(here->listed || study->workload->token_range))
            continue;
        point_search one = { .point = point,
                             .kind = here->listed ? thread->session->config->search
                                                  : BQ_SEARCH_BAYESIAN,
                             .gain = here->listed ? 1 : 0.02 };
        BQ_APPEND(searches, *count, one);
    }
    return searches;
}

static point_search *most_promising(const bq_study *study, point_search *searches, size_t count,
                                    bool blocked_too)
{
    point_search *best = NULL;
    double best_rate = 0;
    for (size_t i = 0; i < count; i++) {
        double rate = blocked_too || !searches[i].blocked ? rate_of(study, &searches[i]) : 0;
        if (rate > best_rate) {
            best = &searches[i];
            best_rate = rate;
        }
    }
    return best;
}

/* Each listed count gets another look, since its favourites may be new. */
static void start_over(const bq_study *study, point_search *searches, size_t count)
{
    for (point_search *one = searches; one < searches + count; one++) {
        release(one);
        if (study->points[one->point].listed)
            one->gain = fmax(one->gain, 4 * BQ_LEAST_GAIN);
    }
}

double bq_explore(bq_thread *thread, bq_study *study, double until, double settled_by)
{
    size_t count = 0;
    point_search *searches = list_searches(thread, study, &count);
    bq_calibrate(study);
    while (bq_thread_going(thread, fmin(until, settled_by - bq_settling_s(study)))) {
        if (bq_learn(thread, study))
            start_over(study, searches, count);
        point_search *next = most_promising(study, searches, count, false);
        if (next)
            screen_next(thread, study, next);
        else if (!most_promising(study, searches, count, true))
            break;
        bool arrived = bq_thread_await(thread, next ? 0 : until);
        if (!next && !arrived)
            break;
        for (size_t i = 0; arrived && i < count; i++)
            searches[i].blocked = false;
    }

    const point_search *left = most_promising(study, searches, count, true);
    double rate = left ? rate_of(study, left) : 0;
    for (size_t i = 0; i < count; i++)
        release(&searches[i]);
    free(searches);
    return rate;
}
