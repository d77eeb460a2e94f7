/*
 * The grid and the contenders of a job.
 *
 * Times are staircases that step just past multiples of a tile, so the grid holds round counts:
 * each is the top of its step. They are 8 apart up to 1024, and under 2% apart from there.
 */
#include "tuner/run/job.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "tuner/run/calibrate.h"

/* A listed count matters this many octaves more than its width, in a range and in a list. */
#define LISTED_IN_RANGE 0.25
#define LISTED_IN_LIST 1.0
#define BETWEEN_IN_LIST 0.1 /* of its width */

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

static void add_point(bq_job *job, bq_counts listed, bq_counts earlier, int64_t tokens)
{
    bool ranged = job->workload->token_range;
    bq_point point = { .tokens = tokens, .octave = log2((double)tokens) };
    point.listed = count_after(listed, tokens - 1) == tokens;
    point.closed = tokens < listed.items[0] || tokens > listed.items[listed.count - 1];
    if (job->point_count)
        point.width = point.octave - job->points[job->point_count - 1].octave;
    point.weight = point.width * (ranged || point.closed ? 1 : BETWEEN_IN_LIST);
    if (point.listed || count_after(earlier, tokens - 1) == tokens)
        point.weight +=
            (ranged || !point.listed) && job->point_count ? LISTED_IN_RANGE : LISTED_IN_LIST;
    BQ_APPEND(job->points, job->point_count, point);
}

bq_job *bq_job_create(const bq_workload *workload, bq_counts earlier, const bq_site *site,
                      bq_pool *pool)
{
    bq_job *job = BQ_NEW(bq_job, 1);
    *job = (bq_job){ .workload = workload, .site = *site, .pool = pool, .pace = 1 };
    bq_counts listed = { workload->tokens, workload->token_count };
    for (int64_t tokens = 0;;) {
        int64_t named = bq_min(count_after(listed, tokens), count_after(earlier, tokens));
        if (named == INT64_MAX)
            return job;
        tokens = tokens ? bq_min(named, next_round_count(tokens)) : named;
        add_point(job, listed, earlier, tokens);
    }
}

void bq_job_destroy(bq_job *job)
{
    for (size_t i = 0; i < job->contender_count; i++) {
        bq_contender *contender = job->contenders[i];
        for (size_t j = 0; j < contender->timing_count; j++)
            free(contender->timings[j]);
        free(contender->timings);
        free(contender->log_estimates);
        free(contender);
    }
    for (size_t i = 0; i < job->point_count; i++)
        free(job->points[i].timings);
    bq_numbering_free(&job->plans);
    bq_numbering_free(&job->kernels);
    bq_numbering_free(&job->features);
    bq_calibration_free(job->calibration);
    free(job->table.items);
    free(job->contenders);
    free(job->points);
    free(job);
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

bool bq_job_can_use(const bq_job *job, const bq_family *family)
{
    return bq_workload_can_use(job->workload, job->site.layout, family);
}

bool bq_job_is_answered(const bq_job *job)
{
    for (const bq_point *point = job->points; point < job->points + job->point_count; point++)
        if (point->champion && !point->closed)
            return true;
    return false;
}

bq_subject bq_job_subject(const bq_job *job, size_t point)
{
    return (bq_subject){ job->workload->problem, job->site.layout, job->points[point].tokens,
                         job->workload->routing };
}

size_t bq_job_point_from(const bq_job *job, int64_t tokens)
{
    size_t low = 0;
    size_t high = job->point_count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (job->points[middle].tokens < tokens)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

const bq_point *bq_job_decided_beside(const bq_job *job, size_t point, int direction)
{
    for (size_t i = point + (size_t)direction; i < job->point_count; i += (size_t)direction)
        if (job->points[i].champion)
            return &job->points[i];
    return NULL;
}

double bq_job_call_us(const bq_job *job, size_t point)
{
    const bq_point *here = &job->points[point];
    if (here->champion)
        return here->result.median_us;
    const bq_point *above = bq_job_decided_beside(job, point, 1);
    const bq_point *known = above ? above : bq_job_decided_beside(job, point, -1);
    return known ? known->result.median_us * (double)here->tokens / (double)known->tokens : 0;
}

double bq_job_heat_s(const bq_job *job, size_t point, size_t plans, size_t rounds)
{
    double sample_s = fmax(1e-3, bq_job_call_us(job, point) * 1e-6);
    return job->pace * sample_s * (double)(plans * (rounds + 2)); /* a check and a warm-up too */
}

static size_t family_rank(const bq_family *family)
{
    size_t rank = 0;
    while (bq_family_at(rank) != family)
        rank++;
    return rank;
}

size_t bq_job_plain_features(bq_job *job, const bq_plan *plan, size_t *features)
{
    uint64_t family = bq_mix(0, (uintptr_t)plan->family);
    features[0] = bq_number(&job->features, family);
    for (size_t axis = 0; axis < plan->family->axis_count; axis++) {
        uint64_t value = axis << 32 | (uint32_t)plan->params.values[axis];
        features[1 + axis] = bq_number(&job->features, bq_mix(family, value));
    }
    return 1 + plan->family->axis_count;
}

bq_contender *bq_job_contender(bq_job *job, const bq_plan *plan)
{
    uint64_t key = bq_mix(1, (uintptr_t)plan->family);
    for (size_t axis = 0; axis < plan->family->axis_count; axis++)
        key = bq_mix(key, (uint32_t)plan->params.values[axis]);
    size_t number = bq_number(&job->plans, key);
    if (number < job->contender_count)
        return job->contenders[number];

    bq_contender *contender = BQ_NEW(bq_contender, 1);
    contender->plan = *plan;
    contender->family_rank = family_rank(plan->family);
    bq_subject subject = bq_job_subject(job, 0);
    /* With no key it counts as ready, and the worker reports what is wrong with it. */
    if (bq_pool_key(job->pool, &subject, plan, &contender->kernel_key) != BQ_OK)
        contender->kernel_key = 0;
    contender->kernel =
        bq_number(&job->kernels, contender->kernel_key ? contender->kernel_key : key);

    size_t count = bq_job_plain_features(job, plan, contender->features);
    contender->features[count++] = bq_number(&job->features, bq_mix(2, contender->kernel));
    contender->features[count++] = bq_number(&job->features, key);
    contender->feature_count = count;
    BQ_APPEND(job->contenders, job->contender_count, contender);
    return contender;
}

int bq_contender_order(const void *left, const void *right)
{
    const bq_contender *a = *(bq_contender *const *)left;
    const bq_contender *b = *(bq_contender *const *)right;
    if (a->family_rank != b->family_rank)
        return a->family_rank < b->family_rank ? -1 : 1;
    for (size_t axis = 0; axis < a->plan.family->axis_count; axis++)
        if (a->plan.params.values[axis] != b->plan.params.values[axis])
            return a->plan.params.values[axis] < b->plan.params.values[axis] ? -1 : 1;
    return 0;
}

bq_timing *bq_contender_timing(const bq_contender *contender, size_t point)
{
    for (size_t i = 0; i < contender->timing_count; i++)
        if (contender->timings[i]->point == point)
            return contender->timings[i];
    return NULL;
}

double bq_contender_time(const bq_contender *contender, size_t point)
{
    const bq_timing *timing = contender ? bq_contender_timing(contender, point) : NULL;
    return timing && !contender->failed ? timing->time_us : INFINITY;
}

bq_contender *bq_job_leader(const bq_job *job, size_t point)
{
    const bq_point *here = &job->points[point];
    bq_contender *leader = NULL;
    double fastest = INFINITY;
    for (size_t i = 0; i < here->timing_count; i++) {
        const bq_timing *timing = here->timings[i];
        if (!timing->contender->failed && timing->time_us < fastest) {
            fastest = timing->time_us;
            leader = timing->contender;
        }
    }
    return leader;
}

void bq_field_add(bq_field *field, bq_contender *contender)
{
    if (!contender || contender->failed || field->count == BQ_MAX_ENTRANTS)
        return;
    for (size_t i = 0; i < field->count; i++)
        if (field->entrants[i] == contender)
            return;
    field->entrants[field->count++] = contender;
}
