/*
 * Three things can be wrong with a table between its decided points, and each has its refinement.
 *
 * - A better plan may be missing: tiles and waves give many plans a narrow range of their own. The
 *   calibrated cost model names them, and each is tried where it should win by most.
 * - A threshold may be misplaced. It is probed on both sides of where the cost model puts it, and
 *   bisected once that has proved wrong.
 * - The cost model may be blind to something. So the table is checked in the widest untimed gaps,
 *   for as long as the checks nearby keep finding faults.
 *
 * A small table's kernels serve where others won. So they, and those that promise to replace them,
 * are timed at every decided point of their ranges, and rivals come from kernels that are compiled.
 */
#include "tuner/run/refinements.h"

#include <math.h>
#include <stdlib.h>

#include "search/thresholds.h"
#include "tuner/run/calibrate.h"
#include "tuner/run/ranges.h"
#include "tuner/run/stages.h"

#define RIVALS 2          /* further plans tried along with a promising one */
#define RIVAL_MARGIN 0.03 /* if predicted this near it */
#define CHECK_RIVALS 4
#define CHECK_MARGIN 0.25
#define UNCHECKED_REGRET 0.02 /* expected of a table until checks say otherwise */

typedef struct list {
    bq_study *study;
    bq_refinement *refinements;
    size_t count;
} list;

static void add(list *all, bq_refinement *refinement, double gain, size_t plans_to_race)
{
    const bq_study *study = all->study;
    if (!(gain >= BQ_LEAST_GAIN) || study->points[refinement->point].closed)
        return;
    refinement->rate = gain / (bq_study_experiment_s(study, refinement->point,
                                                     refinement->set.count, refinement->rounds) +
                               bq_study_experiment_s(study, refinement->point, plans_to_race, 4));
    BQ_APPEND(all->refinements, all->count, *refinement);
}

static double weight_of(const bq_study *study, size_t first, size_t last)
{
    double weight = 0;
    for (size_t point = first; point <= last; point++)
        weight += study->points[point].weight;
    return weight;
}

/* Adds the best predicted untimed plans of other kernels, if they are near the last one. */
static void add_rivals(const bq_study *study, bq_refinement *refinement, size_t count,
                       double margin)
{
    bq_candidate_set *set = &refinement->set;
    double limit = bq_predict(study, set->items[set->count - 1], refinement->point) + margin;
    bq_candidate_set near = { .count = 0 };
    double predictions[BQ_MAX_RACED];
    for (size_t i = 0; i < study->candidate_count; i++) {
        bq_run_candidate *each = study->candidates[i];
        if (!(each->shortlisted || each->wins) || each->failed)
            continue;
        double prediction = bq_predict(study, each, refinement->point);
        if (prediction > limit || bq_candidate_timing(each, refinement->point) ||
            !(each->timing_count || bq_is_worth_compiling(study, each)))
            continue;
        size_t place = near.count < BQ_MAX_RACED ? near.count++ : near.count - 1;
        for (; place > 0 && predictions[place - 1] > prediction; place--) {
            near.items[place] = near.items[place - 1];
            predictions[place] = predictions[place - 1];
        }
        near.items[place] = each;
        predictions[place] = prediction;
    }
    size_t wanted = set->count + count;
    for (size_t i = 0; i < near.count && set->count < wanted; i++) {
        bool fresh = true;
        for (size_t j = 0; j < set->count; j++)
            fresh = fresh && set->items[j]->kernel != near.items[i]->kernel;
        if (fresh)
            bq_set_add(set, near.items[i]);
    }
}

static bq_run_candidate *holder_at(const bq_study *study, size_t point)
{
    bq_run_candidate *winner = study->points[point].winner;
    return winner ? winner : bq_ranges_at(&study->table, point);
}

/* What ranges would be saved, or added, by giving a range to its plan. */
static double ranges_saved(const bq_study *study, const bq_range *range)
{
    double saved = -1;
    for (size_t i = 0; i < study->table.count; i++) {
        const bq_range *old = &study->table.items[i];
        bool overlaps = old->first <= range->last && old->last >= range->first;
        bool inside = old->first >= range->first && old->last <= range->last;
        saved += inside || (overlaps && old->candidate == range->candidate);
    }
    return saved;
}

/*
 * A plan is tried where it should win by most, and of equals at the top of its step. One that is
 * a winner already only lacks a timing at the decided points that it would take over.
 */
static void list_promising(list *all, const bq_range *range)
{
    const bq_study *study = all->study;
    bq_run_candidate *promising = range->candidate;
    double gain = 0;
    double best_edge = -INFINITY;
    size_t best = SIZE_MAX;
    for (size_t point = range->first; point <= range->last; point++) {
        const bq_run_candidate *holder = bq_ranges_at(&study->table, point);
        if (holder == promising)
            continue;
        double edge =
            fmin(1, bq_predict(study, holder, point) - bq_predict(study, promising, point));
        if (fabs(edge) > BQ_TIE)
            gain += study->points[point].weight * edge;
        bool extends = promising->wins && study->points[point].winner;
        if (bq_candidate_timing(promising, point) || !(extends || edge > 1.5 * BQ_TIE))
            continue;
        edge += extends ? 2 : 0;
        if (edge > best_edge - BQ_TIE / 2)
            best = point;
        best_edge = fmax(best_edge, edge);
    }
    if (best == SIZE_MAX)
        return;
    bq_refinement refinement = { BQ_EXPERIMENT_SCREEN, best, 2, .first = range->first,
                                 .last = range->last };
    bq_set_add(&refinement.set, holder_at(study, best));
    bq_set_add(&refinement.set, promising);
    refinement.essential = refinement.set.count;
    if (best_edge > 1.5) {
        refinement.rounds = 4;
    } else {
        add_rivals(study, &refinement, RIVALS, RIVAL_MARGIN);
    }
    add(all, &refinement, gain + BQ_RANGE_COST * (ranges_saved(study, range) + 0.5),
        best_edge > 1.5 ? 0 : 3);
}

/* Only a small table gives a decided point to a plan that was not timed there. */
static void list_guesses(list *all, const bq_range *range)
{
    const bq_study *study = all->study;
    for (size_t point = range->first; point <= range->last; point++) {
        if (!study->points[point].winner || bq_candidate_timing(range->candidate, point))
            continue;
        bq_refinement refinement = {
            BQ_EXPERIMENT_SCREEN, point,        3, { { study->points[point].winner }, 1 }, 2,
            .first = point,       .last = point
        };
        bq_set_add(&refinement.set, range->candidate);
        add(all, &refinement, BQ_RANGE_COST + 0.02 * study->points[point].weight, 0);
    }
}

static void list_promising_plans(list *all)
{
    bq_ranges promise = bq_fit_promise(all->study);
    for (size_t i = 0; i < promise.count; i++) {
        list_promising(all, &promise.items[i]);
        if (all->study->max_plans)
            list_guesses(all, &promise.items[i]);
    }
    free(promise.items);
}

static bool both_timed(const bq_range *lower, const bq_range *upper, size_t point)
{
    return bq_candidate_timing(lower->candidate, point) &&
           bq_candidate_timing(upper->candidate, point);
}

/* The threshold is known to lie from `low` to just below `high`. */
static size_t next_probe(const bq_study *study, size_t low, size_t high, size_t threshold)
{
    size_t probe = low < threshold ? threshold : threshold + 1;
    if (study->points[low].surprised || study->points[high].surprised) {
        size_t round = bq_study_point_from(
            study, bq_threshold_probe(study->points[low].tokens, study->points[high].tokens));
        probe = round > low && round < high ? round : low + (high - low) / 2;
    }
    return probe;
}

static void list_threshold(list *all, const bq_range *lower, const bq_range *upper)
{
    const bq_study *study = all->study;
    size_t low = lower->last;
    size_t high = upper->first;
    while (low > 0 && low >= lower->first && !both_timed(lower, upper, low) &&
           study->points[low].winner != lower->candidate)
        low--;
    while (high + 1 < study->point_count && high <= upper->last &&
           !both_timed(lower, upper, high) && study->points[high].winner != upper->candidate)
        high++;
    if (high - low < 2)
        return;
    size_t probe = next_probe(study, low, high, lower->last);
    if (both_timed(lower, upper, probe))
        return;

    double swing = 2 * BQ_TIE;
    for (size_t point = low; point <= high; point++) {
        double gap =
            bq_predict(study, lower->candidate, point) - bq_predict(study, upper->candidate, point);
        swing = fmax(swing, fmin(fabs(gap), 0.5));
    }
    bool surprised = study->points[low].surprised || study->points[high].surprised;
    double doubt = surprised ? 1 : (double)(study->surprises + 2) / (double)(study->probes + 3);
    bq_refinement refinement = { BQ_EXPERIMENT_BISECT, probe,           3, .essential = 2,
                                 .first = low + 1,     .last = high - 1 };
    bq_set_add(&refinement.set, probe <= lower->last ? lower->candidate : upper->candidate);
    bq_set_add(&refinement.set, lower->candidate);
    bq_set_add(&refinement.set, upper->candidate);
    add(all, &refinement,
        (study->points[high].octave - study->points[low].octave) * swing * doubt / 2, 0);
}

double bq_check_regret(const bq_study *study, size_t point)
{
    const bq_point *here = &study->points[point];
    double best_us = bq_candidate_time(here->winner, point);
    double regret = bq_candidate_time(here->checked, point) / best_us - 1;
    return isfinite(regret) && regret > 0 ? regret : 0;
}

static double expected_regret(const bq_study *study, double octave)
{
    double sum = UNCHECKED_REGRET;
    double weights = 1;
    for (size_t point = 0; point < study->point_count; point++) {
        if (!study->points[point].checked)
            continue;
        double distance = study->points[point].octave - octave;
        double weight = exp(-distance * distance / 4);
        sum += weight * fmin(bq_check_regret(study, point), 0.3);
        weights += weight;
    }
    return sum / weights;
}

static void list_check(list *all, size_t first, size_t last)
{
    const bq_study *study = all->study;
    double middle = (study->points[first].octave + study->points[last].octave) / 2;
    size_t best = SIZE_MAX;
    for (size_t point = first; point <= last; point++)
        if (study->points[point].timing_count == 0 &&
            (best == SIZE_MAX || fabs(study->points[point].octave - middle) <
                                     fabs(study->points[best].octave - middle)))
            best = point;
    if (best == SIZE_MAX)
        return;
    bq_refinement refinement = { BQ_EXPERIMENT_CHECK, best, 2, .first = first, .last = last };
    bq_set_add(&refinement.set, bq_ranges_at(&study->table, best));
    add_rivals(study, &refinement, CHECK_RIVALS, CHECK_MARGIN);
    refinement.essential = refinement.set.count < 3 ? refinement.set.count : 3;
    bq_set_add(&refinement.set, study->points[first - 1].winner);
    bq_set_add(&refinement.set, study->points[last + 1].winner);
    bq_set_add(&refinement.set, study->points[best].untuned);
    add(all, &refinement, weight_of(study, first, last) * expected_regret(study, middle) / 2, 1);
}

static void list_checks(list *all)
{
    const bq_study *study = all->study;
    size_t previous = study->table.items[0].first;
    for (size_t point = previous + 1; point <= study->table.items[study->table.count - 1].last;
         point++) {
        if (!study->points[point].winner && !study->points[point].checked)
            continue;
        if (point > previous + 1)
            list_check(all, previous + 1, point - 1);
        previous = point;
    }
}

static int by_rate(const void *left, const void *right)
{
    const bq_refinement *a = left;
    const bq_refinement *b = right;
    return (a->rate < b->rate) - (a->rate > b->rate);
}

bq_refinement *bq_list_refinements(bq_study *study, size_t *count)
{
    list all = { .study = study };
    bq_fit_table(study);
    if (study->table.count) {
        list_promising_plans(&all);
        for (size_t i = 0; i < study->table.count; i++) {
            list_guesses(&all, &study->table.items[i]);
            if (i > 0)
                list_threshold(&all, &study->table.items[i - 1], &study->table.items[i]);
        }
        if (study->workload->token_range)
            list_checks(&all);
    }
    if (all.count)
        qsort(all.refinements, all.count, sizeof *all.refinements, by_rate);
    *count = all.count;
    return all.refinements;
}
