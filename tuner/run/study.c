/*
 * The grid and the candidates of a study.
 *
 * Times are staircases that step just past multiples of a tile, so the grid holds round counts:
 * each is the top of its step. They are 8 apart up to 1024, and under 2% apart from there.
 */
#include "tuner/run/study.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "search/stats.h"
#include "tuner/run/calibrate.h"

/* A listed count matters this many octaves more than its width, in a range and in a list. */
#define LISTED_IN_RANGE 0.25
#define LISTED_IN_LIST 1.0
#define BETWEEN_IN_LIST 0.1 /* of its width */

enum { LEAST_JITTERS = 12, NOISE_WINDOW = 512 };

static int64_t next_round_count(int64_t tokens)
{
    int64_t power = 1;
    while (power <= tokens / 2)
        power *= 2;
    int64_t step = power < 32 ? 1 : power < 128 ? power / 16 : power < 512 ? 8 : power / 64;
    return (tokens / step + 1) * step;
}

/* The first count above `tokens`, or INT64_MAX. */
static int64_t count_after(bq_counts counts, int64_t tokens)
{
    for (size_t i = 0; i < counts.count; i++)
        if (counts.items[i] > tokens)
            return counts.items[i];
    return INT64_MAX;
}

static void add_point(bq_study *study, bq_counts listed, bq_counts earlier, int64_t tokens)
{
    bool ranged = study->workload->token_range;
    bq_point point = { .tokens = tokens, .octave = log2((double)tokens) };
    point.listed = count_after(listed, tokens - 1) == tokens;
    point.closed = tokens < listed.items[0] || tokens > listed.items[listed.count - 1];
    if (study->point_count)
        point.width = point.octave - study->points[study->point_count - 1].octave;
    point.weight = point.width * (ranged || point.closed ? 1 : BETWEEN_IN_LIST);
    if (point.listed || count_after(earlier, tokens - 1) == tokens)
        point.weight +=
            (ranged || !point.listed) && study->point_count ? LISTED_IN_RANGE : LISTED_IN_LIST;
    BQ_APPEND(study->points, study->point_count, point);
}

bq_study *bq_study_create(const bq_workload *workload, bq_counts earlier, const bq_site *site,
                          bq_compilers *pool)
{
    bq_study *study = BQ_NEW(bq_study, 1);
    *study = (bq_study){ .workload = workload, .site = *site, .pool = pool, .pace = 1 };
    bq_counts listed = { workload->tokens, workload->token_count };
    for (int64_t tokens = 0;;) {
        int64_t named = bq_min(count_after(listed, tokens), count_after(earlier, tokens));
        if (named == INT64_MAX)
            return study;
        tokens = tokens ? bq_min(named, next_round_count(tokens)) : named;
        add_point(study, listed, earlier, tokens);
    }
}

void bq_study_destroy(bq_study *study)
{
    for (size_t i = 0; i < study->candidate_count; i++) {
        bq_run_candidate *candidate = study->candidates[i];
        for (size_t j = 0; j < candidate->timing_count; j++)
            free(candidate->timings[j]);
        free(candidate->timings);
        free(candidate->log_estimates);
        free(candidate);
    }
    for (size_t i = 0; i < study->point_count; i++)
        free(study->points[i].timings);
    bq_numbering_free(&study->plans);
    bq_numbering_free(&study->kernels);
    bq_numbering_free(&study->features);
    bq_calibration_free(study->calibration);
    free(study->table.items);
    free(study->jitters);
    free(study->candidates);
    free(study->points);
    free(study);
}

/*
 * Under `auto` a layout of one form is no rival to one of both, and elsewhere it is the reverse.
 * But on an untried device nothing says that the latter is slower, so it has its turn.
 */
bool bq_layout_is_rival(const bq_layout *layout, const bq_caps *caps, const bq_problem *problem)
{
    const bq_layout *usual = bq_layout_for(caps, problem);
    if (layout == usual || strcmp(layout->backend, caps->backend) != 0)
        return false;
    if (bq_layout_serves_both(usual, caps, problem))
        return bq_layout_serves_both(layout, caps, problem);
    bq_problem either = *problem;
    either.quantize_auto = problem->quantize_activations;
    either.scaling = BQ_SCALING_DYNAMIC;
    return !bq_layout_is_for_auto(layout) ||
           (caps->untried && bq_layout_serves_both(layout, caps, &either));
}

bool bq_workload_can_use(const bq_workload *workload, const bq_layout *layout,
                         const bq_family *family)
{
    bool reads = false;
    for (const char *const *name = family->layouts; *name; name++)
        reads = reads || strcmp(*name, layout->name) == 0;
    return reads && family->strategy != BQ_STRATEGY_RESIDENT &&
           bq_workload_allows_family(workload, family);
}

bool bq_study_can_use(const bq_study *study, const bq_family *family)
{
    return bq_workload_can_use(study->workload, study->site.layout, family);
}

bool bq_study_allows(const bq_study *study, const bq_plan *plan)
{
    return bq_workload_allows(study->workload, plan) &&
           (!study->order || (!bq_plan_why_not(&study->site, plan) &&
                              bq_keeps_order(&study->site, plan, study->order)));
}

bool bq_study_is_answered(const bq_study *study)
{
    for (const bq_point *point = study->points; point < study->points + study->point_count; point++)
        if (point->winner && !point->closed)
            return true;
    return false;
}

bq_subject bq_study_subject(const bq_study *study, size_t point)
{
    return (bq_subject){ study->workload->problem, study->site.layout, study->points[point].tokens,
                         study->workload->routing };
}

size_t bq_study_point_from(const bq_study *study, int64_t tokens)
{
    size_t low = 0;
    size_t high = study->point_count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (study->points[middle].tokens < tokens)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

const bq_point *bq_study_decided_beside(const bq_study *study, size_t point, int direction)
{
    for (size_t i = point + (size_t)direction; i < study->point_count; i += (size_t)direction)
        if (study->points[i].winner)
            return &study->points[i];
    return NULL;
}

double bq_study_call_us(const bq_study *study, size_t point)
{
    const bq_point *here = &study->points[point];
    if (here->winner)
        return here->result.median_us;
    const bq_point *above = bq_study_decided_beside(study, point, 1);
    const bq_point *known = above ? above : bq_study_decided_beside(study, point, -1);
    return known ? known->result.median_us * (double)here->tokens / (double)known->tokens : 0;
}

double bq_study_experiment_s(const bq_study *study, size_t point, size_t plans, size_t rounds)
{
    double sample_s = fmax(1e-3, bq_study_call_us(study, point) * 1e-6);
    return study->pace * sample_s * (double)(plans * (rounds + 2)); /* a check and a warm-up too */
}

double bq_study_noise(const bq_study *study)
{
    size_t count = study->jitter_count < NOISE_WINDOW ? study->jitter_count : NOISE_WINDOW;
    double evenly[NOISE_WINDOW];
    for (size_t i = 0; i < count; i++)
        evenly[i] = study->jitters[i * study->jitter_count / count];
    return count >= LEAST_JITTERS ? bq_median(evenly, count) : 0;
}

static size_t family_rank(const bq_family *family)
{
    size_t rank = 0;
    while (bq_family_at(rank) != family)
        rank++;
    return rank;
}

size_t bq_study_axis_features(bq_study *study, const bq_plan *plan, size_t *features)
{
    uint64_t family = bq_mix(0, (uintptr_t)plan->family);
    features[0] = bq_number(&study->features, family);
    for (size_t axis = 0; axis < plan->family->axis_count; axis++) {
        uint64_t value = axis << 32 | (uint32_t)plan->params.values[axis];
        features[1 + axis] = bq_number(&study->features, bq_mix(family, value));
    }
    return 1 + plan->family->axis_count;
}

bq_run_candidate *bq_study_candidate(bq_study *study, const bq_plan *plan)
{
    uint64_t key = bq_mix(1, (uintptr_t)plan->family);
    for (size_t axis = 0; axis < plan->family->axis_count; axis++)
        key = bq_mix(key, (uint32_t)plan->params.values[axis]);
    size_t number = bq_number(&study->plans, key);
    if (number < study->candidate_count)
        return study->candidates[number];

    bq_run_candidate *candidate = BQ_NEW(bq_run_candidate, 1);
    candidate->plan = *plan;
    candidate->family_rank = family_rank(plan->family);
    bq_subject subject = bq_study_subject(study, 0);
    /* With no key it counts as ready, and the worker reports what is wrong with it. */
    if (bq_compilers_key(study->pool, &subject, plan, &candidate->kernel_key) != BQ_OK)
        candidate->kernel_key = 0;
    candidate->kernel =
        bq_number(&study->kernels, candidate->kernel_key ? candidate->kernel_key : key);

    size_t count = bq_study_axis_features(study, plan, candidate->features);
    candidate->features[count++] = bq_number(&study->features, bq_mix(2, candidate->kernel));
    candidate->features[count++] = bq_number(&study->features, key);
    candidate->feature_count = count;
    BQ_APPEND(study->candidates, study->candidate_count, candidate);
    return candidate;
}

int bq_candidate_order(const void *left, const void *right)
{
    const bq_run_candidate *a = *(bq_run_candidate *const *)left;
    const bq_run_candidate *b = *(bq_run_candidate *const *)right;
    if (a->family_rank != b->family_rank)
        return a->family_rank < b->family_rank ? -1 : 1;
    for (size_t axis = 0; axis < a->plan.family->axis_count; axis++)
        if (a->plan.params.values[axis] != b->plan.params.values[axis])
            return a->plan.params.values[axis] < b->plan.params.values[axis] ? -1 : 1;
    return 0;
}

bq_timing *bq_candidate_timing(const bq_run_candidate *candidate, size_t point)
{
    for (size_t i = 0; i < candidate->timing_count; i++)
        if (candidate->timings[i]->point == point)
            return candidate->timings[i];
    return NULL;
}

double bq_candidate_time(const bq_run_candidate *candidate, size_t point)
{
    const bq_timing *timing = candidate ? bq_candidate_timing(candidate, point) : NULL;
    return timing && !candidate->failed ? timing->time_us : INFINITY;
}

bq_run_candidate *bq_study_leader(const bq_study *study, size_t point)
{
    const bq_point *here = &study->points[point];
    bq_run_candidate *leader = NULL;
    double fastest = INFINITY;
    for (size_t i = 0; i < here->timing_count; i++) {
        const bq_timing *timing = here->timings[i];
        if (!timing->candidate->failed && timing->time_us < fastest) {
            fastest = timing->time_us;
            leader = timing->candidate;
        }
    }
    return leader;
}

void bq_set_add(bq_candidate_set *set, bq_run_candidate *candidate)
{
    if (!candidate || candidate->failed || set->count == BQ_MAX_RACED)
        return;
    for (size_t i = 0; i < set->count; i++)
        if (set->items[i] == candidate)
            return;
    set->items[set->count++] = candidate;
}

bq_experiment *bq_experiment_create(bq_experiment_kind kind, size_t point,
                                    const bq_candidate_set *set)
{
    bq_experiment *experiment = BQ_NEW(bq_experiment, 1);
    experiment->kind = kind;
    experiment->point = point;
    experiment->set = *set;
    return experiment;
}
