/*
 * Deciding a point. The finalists and the default race in interleaved rounds, and ties go to the
 * default, then by a fixed order. Any other winner must beat the default again on fresh samples,
 * since the samples that picked it flatter it. The favourite needs no second heat: it was picked
 * before the race, so the race's samples are fresh.
 */
#include <math.h>
#include <stdlib.h>

#include "search/stats.h"
#include "tuner/run/ranges.h"
#include "tuner/run/record.h"
#include "tuner/run/stages.h"

#define FIRST_ROUNDS 4 /* the fewest that can confirm anything */
#define MORE_ROUNDS 2

typedef struct rules {
    size_t finalists, rounds;
    double margin; /* a finalist was screened within this factor of the leader */
} rules;

static rules rules_at(const bq_lane *lane, const bq_point *point)
{
    if (!point->listed)
        return (rules){ 3, 8, 1.02 };
    if (lane->session->config->search == BQ_SEARCH_EXHAUSTIVE)
        return (rules){ 16, 24, 1.08 };
    return (rules){ 5, 16, 1.04 };
}

static int by_time(const void *left, const void *right)
{
    const bq_timing *a = *(bq_timing *const *)left;
    const bq_timing *b = *(bq_timing *const *)right;
    if (a->time_us != b->time_us)
        return a->time_us < b->time_us ? -1 : 1;
    return bq_contender_order(&a->contender, &b->contender);
}

/* Of the plans that tie with the leader, the first in order is always a finalist. */
static bq_field finalists(const bq_job *job, size_t point, rules limits)
{
    const bq_point *here = &job->points[point];
    bq_timing **ranked = BQ_NEW(bq_timing *, here->timing_count);
    for (size_t i = 0; i < here->timing_count; i++)
        ranked[i] = here->timings[i];
    qsort(ranked, here->timing_count, sizeof(bq_timing *), by_time);

    bq_field field = { .count = 0 };
    bq_field_add(&field, here->untuned);
    size_t fixed = field.count;
    bq_contender *first = bq_job_leader(job, point);
    double best_us = bq_contender_time(first, point);
    for (size_t i = 0; first && i < here->timing_count; i++) {
        bq_contender *contender = ranked[i]->contender;
        double ratio = bq_contender_time(contender, point) / best_us;
        if (ratio <= limits.margin && field.count < fixed + limits.finalists)
            bq_field_add(&field, contender);
        if (ratio <= 1 + BQ_TIE && bq_contender_order(&contender, &first) < 0)
            first = contender;
    }
    bq_field_add(&field, first);
    bq_field_add(&field, here->champion);
    qsort(field.entrants + fixed, field.count - fixed, sizeof(bq_contender *), bq_contender_order);
    free(ranked);
    return field;
}

static bool is_ok(const bq_heat *heat, size_t i)
{
    return heat->results[i].outcome == BQ_OUTCOME_OK;
}

/* The winner's place, or SIZE_MAX if none finished. `timed` is false if the race broke off. */
static size_t race(bq_lane *lane, bq_job *job, bq_heat *heat, size_t most_rounds, bool *timed)
{
    bq_race *state = BQ_NEW(bq_race, 1);
    bq_race_start(state, heat->field.count, BQ_TIE, most_rounds);
    bool undecided = true;
    for (size_t done = 0, rounds = FIRST_ROUNDS; undecided; rounds = MORE_ROUNDS) {
        *timed = bq_lane_time(lane, job, heat, state->running, rounds);
        undecided = *timed;
        for (size_t end = done + rounds; undecided && done < end; done++) {
            double times[BQ_MAX_ENTRANTS];
            for (size_t i = 0; i < heat->field.count; i++) {
                const bq_measurement *result = &heat->results[i];
                times[i] =
                    is_ok(heat, i) && done < result->sample_count ? result->samples_us[done] : NAN;
            }
            undecided = bq_race_round(state, times);
        }
    }
    size_t winner = bq_race_winner(state);
    free(state);
    return winner;
}

/* Whether a plan has beaten the default, which is the heat's first. */
static bq_verdict verdict_on(const bq_heat *heat, size_t place)
{
    if (!is_ok(heat, 0) || !is_ok(heat, place))
        return BQ_VERDICT_NO_WIN;
    const bq_measurement *challenger = &heat->results[place];
    size_t pairs = heat->results[0].sample_count;
    pairs = challenger->sample_count < pairs ? challenger->sample_count : pairs;
    return bq_confirm(challenger->samples_us, heat->results[0].samples_us, pairs, BQ_TIE);
}

static bool record(bq_lane *lane, bq_job *job, bq_heat *heat, bq_heat_kind kind, size_t lead)
{
    bq_contender *entrant = heat->field.entrants[lead];
    bq_measurement result = heat->results[lead];
    heat->field.entrants[lead] = heat->field.entrants[0];
    heat->results[lead] = heat->results[0];
    heat->field.entrants[0] = entrant;
    heat->results[0] = result;
    heat->kind = kind;
    return bq_record_heat(lane, job, heat);
}

static bq_heat *new_heat(size_t point, const bq_field *field)
{
    bq_heat *heat = BQ_NEW(bq_heat, 1);
    heat->kind = BQ_HEAT_RACE;
    heat->point = point;
    heat->field = *field;
    return heat;
}

/* If the challenger cannot prove itself, the point stays with whoever had it. */
static void confirm(bq_lane *lane, bq_job *job, size_t point, bq_contender *challenger,
                    size_t most_rounds)
{
    bq_field field = { { job->points[point].untuned, challenger }, 2 };
    bq_field_add(&field, job->points[point].champion);
    bq_heat *heat = new_heat(point, &field);
    bq_verdict verdict = BQ_VERDICT_UNSURE;
    bool timed = true;
    for (size_t done = 0; timed && verdict == BQ_VERDICT_UNSURE && done < most_rounds;) {
        size_t rounds = done ? MORE_ROUNDS : FIRST_ROUNDS;
        bool running[] = { true, true, is_ok(heat, 2) };
        timed = bq_lane_time(lane, job, heat, running, rounds);
        verdict = verdict_on(heat, 1);
        done += rounds;
    }
    size_t holder = field.count > 2 && is_ok(heat, 2) ? 2 : 0;
    if (timed)
        record(lane, job, heat, BQ_HEAT_FINAL, verdict == BQ_VERDICT_WIN ? 1 : holder);
    free(heat);
}

static void hold_race(bq_lane *lane, bq_job *job, size_t point)
{
    const bq_point *here = &job->points[point];
    rules limits = rules_at(lane, here);
    const bq_contender *favourite = bq_job_leader(job, point);
    bq_field field = finalists(job, point, limits);
    bq_heat *heat = new_heat(point, &field);
    bool timed = false;
    size_t place = race(lane, job, heat, limits.rounds, &timed);
    if (timed && (place == SIZE_MAX || !is_ok(heat, place) || !is_ok(heat, 0))) {
        record(lane, job, heat, BQ_HEAT_RACE, 0);
    } else if (timed) {
        bq_contender *winner = field.entrants[place];
        bool proven = place == 0 || winner == here->champion ||
                      (winner == favourite && verdict_on(heat, place) == BQ_VERDICT_WIN);
        if (record(lane, job, heat, proven ? BQ_HEAT_FINAL : BQ_HEAT_RACE, place) && !proven)
            confirm(lane, job, point, winner, limits.rounds);
    }
    free(heat);
}

static bool needs_settling(const bq_point *point)
{
    return point->contested && point->untuned && !point->closed;
}

/* A fault in a heat leaves the point contested, with one plan fewer. */
void bq_settle(bq_lane *lane, bq_job *job, size_t point)
{
    bq_replace_defaults(lane, job);
    while (needs_settling(&job->points[point]) && bq_lane_going(lane, INFINITY)) {
        if (bq_lane_request(lane, job, job->points[point].untuned, BQ_ESSENTIAL, 0))
            hold_race(lane, job, point);
        else
            bq_lane_await(lane, INFINITY);
        bq_replace_defaults(lane, job);
    }
}

void bq_settle_all(bq_lane *lane, bq_job *job, double until)
{
    for (size_t point = 0; point < job->point_count && bq_lane_going(lane, until); point++)
        if (job->points[point].contested)
            bq_settle(lane, job, point);
}

double bq_settling_s(const bq_job *job)
{
    double seconds = 0;
    for (size_t point = 0; point < job->point_count; point++)
        if (needs_settling(&job->points[point]))
            seconds += bq_job_heat_s(job, point, 5, 6);
    return seconds;
}
