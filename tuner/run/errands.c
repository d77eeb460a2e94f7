/*
 * Three things can be wrong with a table between its decided points, and each has its errand.
 *
 * A better plan may be missing: tiles and waves give many plans a narrow stretch of their own. The
 * calibrated model names them, and each is tried where it should win by most.
 * A threshold may be misplaced. It is probed on both sides of where the model puts it, and bisected
 * once the model has proved wrong there.
 * The model may be blind to something. So the table is checked in the widest untimed gaps, for as
 * long as the checks nearby keep finding faults.
 */
#include "tuner/run/errands.h"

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
    bq_job *job;
    bq_errand *errands;
    size_t count;
} list;

static void add(list *all, bq_errand *errand, double gain, size_t plans_to_race)
{
    const bq_job *job = all->job;
    if (!(gain >= BQ_LEAST_GAIN) || job->points[errand->point].closed)
        return;
    errand->rate = gain / (bq_job_heat_s(job, errand->point, errand->field.count, errand->rounds) +
                           bq_job_heat_s(job, errand->point, plans_to_race, 4));
    BQ_APPEND(all->errands, all->count, *errand);
}

static double weight_of(const bq_job *job, size_t first, size_t last)
{
    double weight = 0;
    for (size_t point = first; point <= last; point++)
        weight += job->points[point].weight;
    return weight;
}

/* Adds the untimed plans of other kernels that are predicted best, if they are near the last one.
 */
static void add_rivals(const bq_job *job, bq_errand *errand, size_t count, double margin)
{
    bq_field *field = &errand->field;
    double limit = bq_predict(job, field->entrants[field->count - 1], errand->point) + margin;
    bq_field near = { .count = 0 };
    double predictions[BQ_MAX_ENTRANTS];
    for (size_t i = 0; i < job->contender_count; i++) {
        bq_contender *each = job->contenders[i];
        if (!(each->shortlisted || each->crowns) || each->failed)
            continue;
        double prediction = bq_predict(job, each, errand->point);
        if (prediction > limit || bq_contender_timing(each, errand->point))
            continue;
        size_t place = near.count < BQ_MAX_ENTRANTS ? near.count++ : near.count - 1;
        for (; place > 0 && predictions[place - 1] > prediction; place--) {
            near.entrants[place] = near.entrants[place - 1];
            predictions[place] = predictions[place - 1];
        }
        near.entrants[place] = each;
        predictions[place] = prediction;
    }
    size_t wanted = field->count + count;
    for (size_t i = 0; i < near.count && field->count < wanted; i++) {
        bool fresh = true;
        for (size_t j = 0; j < field->count; j++)
            fresh = fresh && field->entrants[j]->kernel != near.entrants[i]->kernel;
        if (fresh)
            bq_field_add(field, near.entrants[i]);
    }
}

static bq_contender *holder_at(const bq_job *job, size_t point)
{
    bq_contender *champion = job->points[point].champion;
    return champion ? champion : bq_ranges_at(&job->table, point);
}

/* What ranges would be saved, or added, by giving a stretch to its plan. */
static double ranges_saved(const bq_job *job, const bq_stretch *stretch)
{
    double saved = -1;
    for (size_t i = 0; i < job->table.count; i++)
        saved += job->table.items[i].first >= stretch->first &&
                 job->table.items[i].last <= stretch->last;
    for (size_t i = 0; i < job->table.count; i++) {
        const bq_stretch *range = &job->table.items[i];
        bool overlaps = range->first <= stretch->last && range->last >= stretch->first;
        bool inside = range->first >= stretch->first && range->last <= stretch->last;
        saved += overlaps && !inside && range->contender == stretch->contender;
    }
    return saved;
}

/*
 * A plan is tried where it should win by most, and of equals at the top of its step. One that is
 * a champion already only lacks a timing at the decided points that it would take over.
 */
static void list_prospect(list *all, const bq_stretch *stretch)
{
    const bq_job *job = all->job;
    bq_contender *prospect = stretch->contender;
    double gain = 0;
    double best_edge = -INFINITY;
    size_t best = SIZE_MAX;
    for (size_t point = stretch->first; point <= stretch->last; point++) {
        const bq_contender *holder = bq_ranges_at(&job->table, point);
        if (holder == prospect)
            continue;
        double edge = fmin(1, bq_predict(job, holder, point) - bq_predict(job, prospect, point));
        if (fabs(edge) > BQ_TIE)
            gain += job->points[point].weight * edge;
        bool extends = prospect->crowns && job->points[point].champion;
        if (bq_contender_timing(prospect, point) || !(extends || edge > 1.5 * BQ_TIE))
            continue;
        edge += extends ? 2 : 0;
        if (edge > best_edge - BQ_TIE / 2)
            best = point;
        best_edge = fmax(best_edge, edge);
    }
    if (best == SIZE_MAX)
        return;
    bq_errand errand = { BQ_HEAT_SCREEN, best, 2, .first = stretch->first, .last = stretch->last };
    bq_field_add(&errand.field, holder_at(job, best));
    bq_field_add(&errand.field, prospect);
    errand.essential = errand.field.count;
    if (best_edge > 1.5) {
        errand.rounds = 4;
    } else {
        add_rivals(job, &errand, RIVALS, RIVAL_MARGIN);
    }
    add(all, &errand, gain + BQ_RANGE_COST * (ranges_saved(job, stretch) + 0.5),
        best_edge > 1.5 ? 0 : 3);
}

static void list_prospects(list *all)
{
    bq_job *job = all->job;
    if (job->capped)
        return;
    bq_ranges promise = bq_fit_promise(job);
    for (size_t i = 0; i < promise.count; i++)
        list_prospect(all, &promise.items[i]);
    free(promise.items);
}

/* Only max_plans gives a decided point to a plan that was not timed there. */
static void list_guesses(list *all, const bq_stretch *range)
{
    const bq_job *job = all->job;
    for (size_t point = range->first; point <= range->last; point++) {
        if (!job->points[point].champion || bq_contender_timing(range->contender, point))
            continue;
        bq_errand errand = {
            BQ_HEAT_SCREEN, point,        3, { { job->points[point].champion }, 1 }, 2,
            .first = point, .last = point
        };
        bq_field_add(&errand.field, range->contender);
        add(all, &errand, BQ_RANGE_COST + 0.02 * job->points[point].weight, 0);
    }
}

static bool both_timed(const bq_stretch *lower, const bq_stretch *upper, size_t point)
{
    return bq_contender_timing(lower->contender, point) &&
           bq_contender_timing(upper->contender, point);
}

/* The threshold is known to lie from `low` to just below `high`. */
static size_t next_probe(const bq_job *job, size_t low, size_t high, size_t threshold)
{
    size_t probe = low < threshold ? threshold : threshold + 1;
    if (job->points[low].surprised || job->points[high].surprised) {
        size_t round = bq_job_point_from(
            job, bq_threshold_probe(job->points[low].tokens, job->points[high].tokens));
        probe = round > low && round < high ? round : low + (high - low) / 2;
    }
    return probe;
}

static void list_threshold(list *all, const bq_stretch *lower, const bq_stretch *upper)
{
    const bq_job *job = all->job;
    size_t low = lower->last;
    size_t high = upper->first;
    while (low > 0 && low >= lower->first && !both_timed(lower, upper, low) &&
           job->points[low].champion != lower->contender)
        low--;
    while (high + 1 < job->point_count && high <= upper->last && !both_timed(lower, upper, high) &&
           job->points[high].champion != upper->contender)
        high++;
    if (high - low < 2)
        return;
    size_t probe = next_probe(job, low, high, lower->last);
    if (both_timed(lower, upper, probe))
        return;

    double swing = 2 * BQ_TIE;
    for (size_t point = low; point <= high; point++) {
        double gap =
            bq_predict(job, lower->contender, point) - bq_predict(job, upper->contender, point);
        swing = fmax(swing, fmin(fabs(gap), 0.5));
    }
    bool surprised = job->points[low].surprised || job->points[high].surprised;
    double doubt = surprised ? 1 : (double)(job->surprises + 2) / (double)(job->probes + 3);
    bq_errand errand = { BQ_HEAT_BISECT,   probe,           3, .essential = 2,
                         .first = low + 1, .last = high - 1 };
    bq_field_add(&errand.field, probe <= lower->last ? lower->contender : upper->contender);
    bq_field_add(&errand.field, lower->contender);
    bq_field_add(&errand.field, upper->contender);
    add(all, &errand, (job->points[high].octave - job->points[low].octave) * swing * doubt / 2, 0);
}

double bq_check_regret(const bq_job *job, size_t point)
{
    const bq_point *here = &job->points[point];
    double best_us = bq_contender_time(here->champion, point);
    double regret = bq_contender_time(here->checked, point) / best_us - 1;
    return isfinite(regret) && regret > 0 ? regret : 0;
}

static double expected_regret(const bq_job *job, double octave)
{
    double sum = UNCHECKED_REGRET;
    double weights = 1;
    for (size_t point = 0; point < job->point_count; point++) {
        if (!job->points[point].checked)
            continue;
        double distance = job->points[point].octave - octave;
        double weight = exp(-distance * distance / 4);
        sum += weight * fmin(bq_check_regret(job, point), 0.3);
        weights += weight;
    }
    return sum / weights;
}

static void list_check(list *all, size_t first, size_t last)
{
    const bq_job *job = all->job;
    double middle = (job->points[first].octave + job->points[last].octave) / 2;
    size_t best = SIZE_MAX;
    for (size_t point = first; point <= last; point++)
        if (job->points[point].timing_count == 0 &&
            (best == SIZE_MAX ||
             fabs(job->points[point].octave - middle) < fabs(job->points[best].octave - middle)))
            best = point;
    if (best == SIZE_MAX)
        return;
    bq_errand errand = { BQ_HEAT_CHECK, best, 2, .first = first, .last = last };
    bq_field_add(&errand.field, bq_ranges_at(&job->table, best));
    add_rivals(job, &errand, CHECK_RIVALS, CHECK_MARGIN);
    errand.essential = errand.field.count < 3 ? errand.field.count : 3;
    bq_field_add(&errand.field, job->points[first - 1].champion);
    bq_field_add(&errand.field, job->points[last + 1].champion);
    bq_field_add(&errand.field, job->points[best].untuned);
    add(all, &errand, weight_of(job, first, last) * expected_regret(job, middle) / 2, 1);
}

static void list_checks(list *all)
{
    const bq_job *job = all->job;
    size_t previous = job->table.items[0].first;
    for (size_t point = previous + 1; point <= job->table.items[job->table.count - 1].last;
         point++) {
        if (!job->points[point].champion && !job->points[point].checked)
            continue;
        if (point > previous + 1)
            list_check(all, previous + 1, point - 1);
        previous = point;
    }
}

static int by_rate(const void *left, const void *right)
{
    const bq_errand *a = left;
    const bq_errand *b = right;
    return (a->rate < b->rate) - (a->rate > b->rate);
}

bq_errand *bq_list_errands(bq_job *job, size_t *count)
{
    list all = { .job = job };
    bq_fit_table(job);
    if (job->table.count) {
        list_prospects(&all);
        for (size_t i = 0; i < job->table.count; i++) {
            list_guesses(&all, &job->table.items[i]);
            if (i > 0)
                list_threshold(&all, &job->table.items[i - 1], &job->table.items[i]);
        }
        if (job->workload->token_range)
            list_checks(&all);
    }
    if (all.count)
        qsort(all.errands, all.count, sizeof *all.errands, by_rate);
    *count = all.count;
    return all.errands;
}
