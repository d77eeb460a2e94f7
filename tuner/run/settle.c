/*
 * Deciding a point. The finalists and the default race in interleaved rounds, and ties go to the
 * default, then by a fixed order. Any other plan that comes first must beat the default again on
 * fresh samples, since the samples that picked it flatter it. The favourite needs no second
 * experiment: it was picked before the race, so the race's samples are fresh.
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

static rules rules_at(const bq_thread *thread, const bq_point *point)
{
    if (!point->listed)
        return (rules){ 3, 8, 1.02 };
    if (thread->session->config->search == BQ_SEARCH_EXHAUSTIVE)
        return (rules){ 16, 24, 1.08 };
    return (rules){ 5, 16, 1.04 };
}

static int by_time(const void *left, const void *right)
{
    const bq_timing *a = *(bq_timing *const *)left;
    const bq_timing *b = *(bq_timing *const *)right;
    if (a->time_us != b->time_us)
        return a->time_us < b->time_us ? -1 : 1;
    return bq_candidate_order(&a->candidate, &b->candidate);
}

/* Of the plans that tie with the leader, the first in order is always a finalist. */
static bq_candidate_set finalists(const bq_study *study, size_t point, rules limits)
{
    const bq_point *here = &study->points[point];
    bq_timing **ranked = BQ_NEW(bq_timing *, here->timing_count);
    for (size_t i = 0; i < here->timing_count; i++)
        ranked[i] = here->timings[i];
    qsort(ranked, here->timing_count, sizeof(bq_timing *), by_time);

    bq_candidate_set set = { .count = 0 };
    bq_set_add(&set, here->untuned);
    size_t fixed = set.count;
    bq_run_candidate *first = bq_study_leader(study, point);
    double best_us = bq_candidate_time(first, point);
    for (size_t i = 0; first && i < here->timing_count; i++) {
        bq_run_candidate *candidate = ranked[i]->candidate;
        double ratio = bq_candidate_time(candidate, point) / best_us;
        if (ratio <= limits.margin && set.count < fixed + limits.finalists)
            bq_set_add(&set, candidate);
        if (ratio <= 1 + BQ_TIE && bq_candidate_order(&candidate, &first) < 0)
            first = candidate;
    }
    bq_set_add(&set, first);
    bq_set_add(&set, here->winner);
    qsort(set.items + fixed, set.count - fixed, sizeof(bq_run_candidate *), bq_candidate_order);
    free(ranked);
    return set;
}

static bool is_ok(const bq_experiment *experiment, size_t i)
{
    return experiment->results[i].outcome == BQ_OUTCOME_OK;
}

/* The place that came first, or SIZE_MAX if none finished. `timed` is false if it broke off. */
static size_t race(bq_thread *thread, bq_study *study, bq_experiment *experiment,
                   size_t most_rounds, bool *timed)
{
    bq_race *state = BQ_NEW(bq_race, 1);
    bq_race_start(state, experiment->set.count, BQ_TIE, most_rounds);
    bool undecided = true;
    for (size_t done = 0, rounds = FIRST_ROUNDS; undecided; rounds = MORE_ROUNDS) {
        *timed = bq_thread_time(thread, study, experiment, state->running, rounds);
        undecided = *timed;
        for (size_t end = done + rounds; undecided && done < end; done++) {
            double times[BQ_MAX_RACED];
            for (size_t i = 0; i < experiment->set.count; i++) {
                const bq_measurement *result = &experiment->results[i];
                times[i] = is_ok(experiment, i) && done < result->sample_count
                               ? result->samples_us[done]
                               : NAN;
            }
            undecided = bq_race_round(state, times);
        }
    }
    size_t winner = bq_race_winner(state);
    free(state);
    return winner;
}

/*
 * Whether a plan has beaten the default, which is the experiment's first. A run asks this so often
 * that on a noisy device some would by chance, so the margin grows half as fast as the table's tie.
 */
static bq_confirmation verdict_on(const bq_study *study, const bq_experiment *experiment,
                                  size_t place)
{
    if (!is_ok(experiment, 0) || !is_ok(experiment, place))
        return BQ_REFUTED;
    const bq_measurement *challenger = &experiment->results[place];
    size_t pairs = experiment->results[0].sample_count;
    pairs = challenger->sample_count < pairs ? challenger->sample_count : pairs;
    double margin = (BQ_TIE + bq_ranges_tie(study)) / 2;
    return bq_confirm(challenger->samples_us, experiment->results[0].samples_us, pairs, margin);
}

static bool record(bq_thread *thread, bq_study *study, bq_experiment *experiment,
                   bq_experiment_kind kind, size_t lead)
{
    bq_run_candidate *each = experiment->set.items[lead];
    bq_measurement result = experiment->results[lead];
    experiment->set.items[lead] = experiment->set.items[0];
    experiment->results[lead] = experiment->results[0];
    experiment->set.items[0] = each;
    experiment->results[0] = result;
    experiment->kind = kind;
    return bq_record_experiment(thread, study, experiment);
}

/* If the challenger cannot prove itself, the point stays with whoever had it. */
static void confirm(bq_thread *thread, bq_study *study, size_t point, bq_run_candidate *challenger,
                    size_t most_rounds)
{
    bq_candidate_set set = { { study->points[point].untuned, challenger }, 2 };
    bq_set_add(&set, study->points[point].winner);
    bq_experiment *experiment = bq_experiment_create(BQ_EXPERIMENT_RACE, point, &set);
    bq_confirmation verdict = BQ_UNSURE;
    bool timed = true;
    for (size_t done = 0; timed && verdict == BQ_UNSURE && done < most_rounds;) {
        size_t rounds = done ? MORE_ROUNDS : FIRST_ROUNDS;
        bool running[] = { true, true, is_ok(experiment, 2) };
        timed = bq_thread_time(thread, study, experiment, running, rounds);
        verdict = verdict_on(study, experiment, 1);
        done += rounds;
    }
    size_t holder = set.count > 2 && is_ok(experiment, 2) ? 2 : 0;
    if (timed)
        record(thread, study, experiment, BQ_EXPERIMENT_FINAL,
               verdict == BQ_CONFIRMED ? 1 : holder);
    free(experiment);
}

static void hold_race(bq_thread *thread, bq_study *study, size_t point)
{
    const bq_point *here = &study->points[point];
    rules limits = rules_at(thread, here);
    const bq_run_candidate *favourite = bq_study_leader(study, point);
    bq_candidate_set set = finalists(study, point, limits);
    bq_experiment *experiment = bq_experiment_create(BQ_EXPERIMENT_RACE, point, &set);
    bool timed = false;
    size_t place = race(thread, study, experiment, limits.rounds, &timed);
    if (timed && (place == SIZE_MAX || !is_ok(experiment, place) || !is_ok(experiment, 0))) {
        record(thread, study, experiment, BQ_EXPERIMENT_RACE, 0);
    } else if (timed) {
        bq_run_candidate *first = set.items[place];
        bool proven = place == 0 || first == here->winner ||
                      (first == favourite && verdict_on(study, experiment, place) == BQ_CONFIRMED);
        if (record(thread, study, experiment, proven ? BQ_EXPERIMENT_FINAL : BQ_EXPERIMENT_RACE,
                   place) &&
            !proven)
            confirm(thread, study, point, first, limits.rounds);
    }
    free(experiment);
}

static bool needs_settling(const bq_point *point)
{
    return point->contested && point->untuned && !point->closed;
}

/* A fault in an experiment leaves the point contested, with one plan fewer. */
void bq_settle(bq_thread *thread, bq_study *study, size_t point)
{
    bq_replace_defaults(thread, study);
    while (needs_settling(&study->points[point]) && bq_thread_going(thread, INFINITY)) {
        if (bq_thread_request(thread, study, study->points[point].untuned, BQ_ESSENTIAL, 0))
            hold_race(thread, study, point);
        else
            bq_thread_await(thread, INFINITY);
        bq_replace_defaults(thread, study);
    }
}

void bq_settle_all(bq_thread *thread, bq_study *study, double until)
{
    for (size_t point = 0; point < study->point_count && bq_thread_going(thread, until); point++)
        if (study->points[point].contested)
            bq_settle(thread, study, point);
}

double bq_settling_s(const bq_study *study)
{
    double seconds = 0;
    for (size_t point = 0; point < study->point_count; point++)
        if (needs_settling(&study->points[point]))
            seconds += bq_study_experiment_s(study, point, 5, 6);
    return seconds;
}
