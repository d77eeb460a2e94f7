/*
 * Clocks drift between experiments, so each has an offset of its own: that which best ties its
 * plans to those that its contest already knows. A plan's time is then the mean over its rounds.
 */
#include "tuner/fit/evidence.h"

#include <math.h>
#include <stdlib.h>

#include "search/stats.h"

enum { MOST_ROWS = 60000, MOST_RACED = 32 };

/* As tuner/run/record.c writes them. Times of any other phase were taken in another way. */
static const char *const leads[] = {
    "default", "anchor", "check", "threshold", "leader", "winner"
};
static const char *const followers[] = { "screen", "bisect", "race", "final" };

typedef struct reader {
    bq_evidence *evidence;
    bq_contest *contest; /* of the experiment being read */
    int64_t run_id;
    bq_sample timed[MOST_RACED];
    size_t count;
    bq_constants *moved; /* [model]: the shipped ones, with all of that model's changed */
} reader;

double bq_sample_estimate(const bq_evidence *evidence, const bq_contest *contest,
                          const bq_sample *sample, const bq_constants *constants)
{
    bq_site site = { evidence->device, &contest->problem, contest->layout,
                     evidence->dependent_launch, .constants = constants };
    return log(fmin(fmax(bq_plan_estimate_us(&site, &sample->plan, contest->tokens), 1e-6), 1e15));
}

static bool is_among(const char *word, const char *const *words, size_t count)
{
    for (size_t i = 0; word && i < count; i++)
        if (strcmp(word, words[i]) == 0)
            return true;
    return false;
}

static bq_sample *find_sample(const bq_contest *contest, const bq_plan *plan)
{
    for (size_t i = 0; i < contest->count; i++)
        if (bq_plan_equal(&contest->samples[i].plan, plan))
            return &contest->samples[i];
    return NULL;
}

static void add_sample(const reader *state, bq_sample sample)
{
    bq_evidence *evidence = state->evidence;
    bq_contest *contest = state->contest;
    double estimate = bq_sample_estimate(evidence, contest, &sample, evidence->shipped);
    for (size_t model = 0; model < evidence->shipped->model_count; model++)
        if (bq_sample_estimate(evidence, contest, &sample, &state->moved[model]) != estimate)
            sample.models |= UINT64_C(1) << model;
    sample.serial = evidence->sample_count++;
    BQ_APPEND(contest->samples, contest->count, sample);
}

static void finish_experiment(reader *state)
{
    double shifts[MOST_RACED];
    size_t known = 0;
    for (const bq_sample *each = state->timed; each < state->timed + state->count; each++) {
        const bq_sample *before = find_sample(state->contest, &each->plan);
        if (before)
            shifts[known++] = before->log_us - each->log_us;
    }
    double shift = known ? bq_median(shifts, known) : 0;
    for (bq_sample *each = state->timed; each < state->timed + state->count; each++) {
        bq_sample *before = find_sample(state->contest, &each->plan);
        each->log_us += shift;
        if (!before) {
            add_sample(state, *each);
            continue;
        }
        before->rounds += each->rounds;
        before->log_us += (each->log_us - before->log_us) * each->rounds / before->rounds;
    }
    state->count = 0;
}

static uint64_t half_octaves(int64_t size)
{
    return (uint64_t)lround(2 * log2((double)bq_max(size, 1)));
}

/* Its layout is NULL if it is of no use: estimates know only uniform routing. */
static bq_contest new_contest(bq_evidence *evidence, const bq_db_timing *row)
{
    bq_contest contest = { BQ_INIT(bq_problem), NULL, row->problem_id, .tokens = row->tokens };
    if (row->tokens < 1 || row->tokens > BQ_MAX_EXTENT || strstr(row->problem, "\"routing\":") ||
        bq_problem_from_json(row->problem, &contest.problem) != BQ_OK)
        return contest;
    bq_geometry sizes = bq_problem_geometry(&contest.problem);
    uint64_t shape = bq_mix(bq_mix(half_octaves(sizes.width), half_octaves(sizes.inputs)),
                            half_octaves(sizes.experts));
    contest.shape = bq_number(&evidence->shapes, shape);
    contest.layout = bq_layout_find(row->plan.layout);
    return contest;
}

static void take_row(void *user, const bq_db_timing *row)
{
    reader *state = user;
    bq_evidence *evidence = state->evidence;
    evidence->last_id = row->id;
    bool follows = is_among(row->phase, followers, BQ_COUNT(followers));
    if (!(follows || is_among(row->phase, leads, BQ_COUNT(leads))) ||
        !(row->median_us > 0 && row->median_us < INFINITY))
        return;
    uint64_t key = bq_mix_text(bq_mix(bq_mix(0, (uint64_t)row->problem_id), (uint64_t)row->tokens),
                               row->plan.layout);
    size_t number = bq_number(&evidence->contest_numbers, key);
    if (!follows || state->count == MOST_RACED || row->run_id != state->run_id || !state->contest ||
        number != (size_t)(state->contest - evidence->contests))
        finish_experiment(state);
    if (number == evidence->contest_count)
        BQ_APPEND(evidence->contests, evidence->contest_count, new_contest(evidence, row));
    bq_contest *contest = state->contest = &evidence->contests[number];
    state->run_id = row->run_id;

    bq_site site = { evidence->device, &contest->problem, contest->layout,
                     evidence->dependent_launch, .constants = evidence->shipped };
    bq_sample sample = { .log_us = log(row->median_us), .rounds = fmax(row->sample_count, 1) };
    if (contest->layout &&
        bq_plan_from_json(row->plan.family, row->plan.params, &sample.plan) == BQ_OK &&
        !bq_plan_why_not(&site, &sample.plan))
        state->timed[state->count++] = sample;
}

bq_status bq_evidence_read(bq_evidence *evidence, const bq_db_run *run)
{
    const bq_constants *shipped = evidence->shipped;
    reader state = { evidence, .moved = BQ_NEW(bq_constants, shipped->model_count) };
    for (size_t model = 0; model < shipped->model_count; model++) {
        state.moved[model] = *shipped;
        for (size_t i = 0; i < shipped->models[model]->count; i++)
            state.moved[model].values[shipped->starts[model] + i] *= 1.5 + 0.01 * (double)i;
    }
    bq_status status =
        bq_from_db(bq_db_timings_read(run, evidence->last_id, MOST_ROWS, take_row, &state));
    finish_experiment(&state);
    free(state.moved);
    return status;
}

void bq_evidence_free(bq_evidence *evidence)
{
    for (size_t i = 0; i < evidence->contest_count; i++)
        free(evidence->contests[i].samples);
    free(evidence->contests);
    bq_numbering_free(&evidence->contest_numbers);
    bq_numbering_free(&evidence->shapes);
}
