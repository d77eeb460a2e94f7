/*
 * Both fits run over the whole grid, from the first decided point to the last, so a threshold falls
 * where the calibrated cost model puts the step and not merely halfway between two timed counts.
 *
 * The table takes only winners: defaults that passed their check, and plans confirmed to beat the
 * default somewhere. Each may serve only next to a decided point where it was timed, and was no
 * slower than the default. So where nothing wins, the table is the untuned one.
 *
 * Unless max_plans is unlimited, kernels then have a price and a cap. The few that stay must serve
 * where others won, so those rules become a price too, which keeps them from being broken lightly.
 *
 * On a noisy device small differences are chance. So the tie, and the price of a range and of a
 * kernel, grow with the noise.
 */
#include "tuner/run/ranges.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "search/thresholds.h"
#include "tuner/run/calibrate.h"

#define UNPROVEN 0.05     /* the price at a listed count, as a fraction of the time */
#define HOPELESS 0.03     /* a plan never predicted this near the best is left out of the promise */
#define USUAL_NOISE 0.015 /* up to which BQ_TIE and the prices hold as they are */
#define WIDEST_TIE 0.08   /* beyond which it would hide what the cost model knows too */

typedef struct sheet {
    bq_study *study;
    double tie;
    size_t first, width; /* the points covered */
    bq_run_candidate **plans;
    size_t count;
    double *costs; /* [plan][point of the study], as logarithms */
} sheet;

/* On a noisy device it is about twice the standard error of a short race. */
double bq_ranges_tie(const bq_study *study)
{
    return fmin(BQ_TIE + fmax(0, bq_study_noise(study) - USUAL_NOISE), WIDEST_TIE);
}

static double *row(const sheet *costs, size_t plan)
{
    return costs->costs + plan * costs->study->point_count;
}

static sheet predict(bq_study *study, bool (*takes)(const bq_study *, const bq_run_candidate *))
{
    bq_calibrate(study);
    sheet costs = { .study = study, .tie = bq_ranges_tie(study) };
    for (size_t point = 0; point < study->point_count; point++) {
        if (!study->points[point].winner)
            continue;
        if (costs.width == 0)
            costs.first = point;
        costs.width = point - costs.first + 1;
    }
    for (size_t i = 0; i < study->candidate_count; i++)
        if (!study->candidates[i]->failed && takes(study, study->candidates[i]))
            BQ_APPEND(costs.plans, costs.count, study->candidates[i]);
    if (costs.count)
        qsort(costs.plans, costs.count, sizeof(bq_run_candidate *), bq_candidate_order);
    costs.costs = BQ_NEW(double, costs.count * study->point_count);
    for (size_t plan = 0; plan < costs.count; plan++)
        bq_predict_all(study, costs.plans[plan], row(&costs, plan));
    return costs;
}

/* Near ties become exact, less a nudge towards the default, so that noise moves no threshold. */
static void turn_into_regrets(sheet *costs)
{
    for (size_t point = costs->first; point < costs->first + costs->width; point++) {
        double best = INFINITY;
        for (size_t plan = 0; plan < costs->count; plan++)
            best = fmin(best, row(costs, plan)[point]);
        const bq_point *here = &costs->study->points[point];
        for (size_t plan = 0; plan < costs->count && isfinite(best); plan++) {
            double regret = row(costs, plan)[point] - best;
            if (regret < costs->tie)
                regret = costs->plans[plan] == here->untuned ? 0 : 1e-4 + 1e-8 * (double)plan;
            row(costs, plan)[point] = regret;
        }
    }
}

/* Consumes the sheet, leaving out the plans whose least regret is over `cut`. */
static bq_ranges fit(sheet *costs, size_t max_plans, double cut)
{
    turn_into_regrets(costs);
    size_t width = costs->width;
    double *table = BQ_NEW(double, width * costs->count);
    size_t *kernels = BQ_NEW(size_t, costs->count);
    size_t kept = 0;
    bool compiles = false;
    for (size_t plan = 0; plan < costs->count; plan++) {
        const double *regrets = row(costs, plan) + costs->first;
        double least = INFINITY;
        for (size_t i = 0; i < width; i++)
            least = regrets[i] < least ? regrets[i] : least;
        if (least > cut)
            continue;
        memcpy(table + kept * width, regrets, width * sizeof *table);
        compiles |= costs->plans[plan]->kernel_key != 0;
        kernels[kept] = costs->plans[plan]->kernel;
        costs->plans[kept++] = costs->plans[plan];
    }
    double *weights = BQ_NEW(double, width);
    for (size_t i = 0; i < width; i++)
        weights[i] = costs->study->points[costs->first + i].weight;

    size_t *chosen = BQ_NEW(size_t, width);
    double scale = costs->tie / BQ_TIE;
    bq_fit_result result = bq_fit_ranges(
        &(bq_fit){ width, kept, table, weights, kernels, max_plans, scale * BQ_RANGE_COST,
                   max_plans && compiles ? scale * BQ_KERNEL_COST : 0 },
        chosen);
    bq_need_memory(result != BQ_FIT_NO_MEMORY);
    bq_ranges ranges = { .over_cap = result == BQ_FIT_OVER_CAP };
    for (size_t i = 0; kept && result != BQ_FIT_EMPTY && i < width; i++) {
        bq_range next = { costs->plans[chosen[i]], .first = costs->first + i };
        if (i == 0 || chosen[i] != chosen[i - 1])
            BQ_APPEND(ranges.items, ranges.count, next);
        ranges.items[ranges.count - 1].last = next.first;
    }
    free(chosen);
    free(weights);
    free(kernels);
    free(table);
    free(costs->costs);
    free(costs->plans);
    return ranges;
}

static bool is_winner(const bq_study *study, const bq_run_candidate *candidate)
{
    (void)study;
    return candidate->wins > 0;
}

/* Under a cap, the best compromise may be a plan that raced well and won nowhere. */
static bool is_finalist(const bq_study *study, const bq_run_candidate *candidate)
{
    for (size_t i = 0; i < candidate->timing_count; i++) {
        const bq_timing *timing = candidate->timings[i];
        const bq_run_candidate *winner = study->points[timing->point].winner;
        if (winner && timing->samples > 2 &&
            timing->time_us < (1 + UNPROVEN) * bq_candidate_time(winner, timing->point))
            return true;
    }
    return candidate->wins > 0;
}

static bool holds_its_own(const bq_study *study, const bq_run_candidate *candidate, size_t point,
                          double tie)
{
    const bq_point *here = &study->points[point];
    double time_us = bq_candidate_time(candidate, point);
    return candidate == here->winner ||
           (isfinite(time_us) && time_us <= (1 + tie) * bq_candidate_time(here->untuned, point));
}

static bool has_beaten_a_default(const bq_study *study, const bq_run_candidate *candidate)
{
    for (size_t i = 0; i < candidate->timing_count; i++) {
        const bq_point *point = &study->points[candidate->timings[i]->point];
        if (point->winner == candidate && (point->untuned != candidate || point->default_failed))
            return true;
    }
    return false;
}

/* A plan that is merely the default somewhere stays out of the other defaults' counts. */
static void bar_trespass(const sheet *costs, size_t plan)
{
    const bq_run_candidate *candidate = costs->plans[plan];
    if (has_beaten_a_default(costs->study, candidate))
        return;
    for (size_t point = costs->first; point < costs->first + costs->width; point++) {
        const bq_run_candidate *untuned = costs->study->points[point].untuned;
        if (untuned && untuned != candidate && untuned->wins)
            row(costs, plan)[point] = INFINITY;
    }
}

static void charge_unproven(const sheet *costs, size_t plan, double price)
{
    const bq_study *study = costs->study;
    const bq_run_candidate *candidate = costs->plans[plan];
    double *cost = row(costs, plan);
    size_t previous = costs->first;
    bool held = false;
    for (size_t point = costs->first; point < costs->first + costs->width; point++) {
        if (!study->points[point].winner)
            continue;
        bool holds = holds_its_own(study, candidate, point, costs->tie);
        for (size_t between = previous + 1; between < point; between++)
            if (!held && !holds && candidate != study->points[between].untuned)
                cost[between] += price;
        if (!holds)
            cost[point] += study->points[point].listed ? fmax(price, UNPROVEN) : price;
        previous = point;
        held = holds;
    }
}

static bq_ranges fit_proven(bq_study *study, size_t max_plans)
{
    sheet costs = predict(study, max_plans ? is_finalist : is_winner);
    for (size_t plan = 0; plan < costs.count; plan++) {
        charge_unproven(&costs, plan, max_plans ? 1.5 * costs.tie : INFINITY);
        if (!max_plans)
            bar_trespass(&costs, plan);
    }
    return fit(&costs, max_plans, INFINITY);
}

void bq_fit_table(bq_study *study)
{
    free(study->table.items);
    study->table = fit_proven(study, 0);
    bool untuned = true;
    for (size_t i = 0; i < study->table.count; i++)
        untuned &= !has_beaten_a_default(study, study->table.items[i].candidate);
    if (study->max_plans && (!untuned || bq_ranges_kernels(&study->table) > study->max_plans)) {
        free(study->table.items);
        study->table = fit_proven(study, study->max_plans);
    }
}

static bool is_promising(const bq_study *study, const bq_run_candidate *candidate)
{
    return (candidate->shortlisted && study->workload->token_range) ||
           (study->max_plans ? is_finalist : is_winner)(study, candidate);
}

bq_ranges bq_fit_promise(bq_study *study)
{
    sheet costs = predict(study, is_promising);
    /* A newcomer is only worth a trial if it promises more than a tie. */
    for (size_t plan = 0; plan < costs.count; plan++)
        for (size_t point = 0; costs.plans[plan]->wins == 0 && point < study->point_count; point++)
            row(&costs, plan)[point] += BQ_TIE / 2;
    return fit(&costs, study->max_plans, HOPELESS);
}

const bq_range *bq_range_at(const bq_ranges *ranges, size_t point)
{
    for (size_t i = 0; i < ranges->count; i++)
        if (point <= ranges->items[i].last || i + 1 == ranges->count)
            return &ranges->items[i];
    return NULL;
}

bq_run_candidate *bq_ranges_at(const bq_ranges *ranges, size_t point)
{
    const bq_range *range = bq_range_at(ranges, point);
    return range ? range->candidate : NULL;
}

bool bq_is_worth_compiling(const bq_study *study, const bq_run_candidate *candidate)
{
    for (size_t i = 0; study->max_plans && i < study->table.count; i++)
        if (study->table.items[i].candidate->kernel == candidate->kernel)
            return true;
    return !study->max_plans;
}

size_t bq_ranges_kernels(const bq_ranges *ranges)
{
    bq_numbering kernels = { 0 };
    for (size_t i = 0; i < ranges->count; i++)
        bq_number(&kernels, ranges->items[i].candidate->kernel);
    size_t count = kernels.count;
    bq_numbering_free(&kernels);
    return count;
}
