/*
 * The cheapest assignment of plans to points, with a charge for each change of plan, is a shortest
 * path, which dynamic programming finds exactly. A cap on kernels makes the problem hard (it is
 * k-median), so the set of kernels is pruned greedily, grown greedily, and the better of the two is
 * kept after improving each by swaps.
 */
#include "search/thresholds.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* It outweighs any sum of other costs, yet leaves those enough digits to be told apart. */
#define FORBIDDEN_COST 1e6
#define TOLERANCE 1e-7

typedef struct solver {
    const bq_fit *fit;
    double *costs;   /* [plan * point_count + point] */
    double *totals;  /* likewise: the least cost from that point on, starting with that plan */
    size_t *leaders; /* [point]: the plan with the least total */
    size_t *path;    /* [point]: the plan chosen */
    size_t *kernels; /* [plan]: the first plan with the same label */
    bool *open;      /* [kernel]: may be used */
    bool *saved;
    size_t *plans; /* those of open kernels */
    double unit;   /* of cost: the greatest weight, or 1 */
} solver;

static void solver_free(solver *s)
{
    free(s->costs);
    free(s->totals);
    free(s->leaders);
    free(s->kernels);
    free(s->open);
    free(s->saved);
    free(s->plans);
}

/* Free it even if this fails. */
static bool solver_init(solver *s, const bq_fit *fit, size_t *path)
{
    size_t plans = fit->plan_count, points = fit->point_count;
    *s = (solver){ .fit = fit,
                   .costs = calloc(plans * points, sizeof(double)),
                   .totals = calloc(plans * points, sizeof(double)),
                   .leaders = calloc(points, sizeof(size_t)),
                   .path = path,
                   .kernels = calloc(plans, sizeof(size_t)),
                   .open = calloc(plans, sizeof(bool)),
                   .saved = calloc(plans, sizeof(bool)),
                   .plans = calloc(plans, sizeof(size_t)) };
    if (!s->costs || !s->totals || !s->leaders || !s->kernels || !s->open || !s->saved || !s->plans)
        return false;
    for (size_t plan = 0; plan < plans; plan++) {
        size_t first = 0;
        while (fit->kernels[first] != fit->kernels[plan])
            first++;
        s->kernels[plan] = first;
    }
    s->unit = 1;
    for (size_t point = 0; point < points; point++)
        s->unit = fmax(s->unit, fit->weights[point]);
    return true;
}

/* Returns false if no plan may be used anywhere. */
static bool set_costs(solver *s)
{
    const bq_fit *fit = s->fit;
    size_t points = fit->point_count, cells = fit->plan_count * points;
    bool any = false;
    for (size_t point = 0; point < points; point++) {
        double least = INFINITY, weight = fit->weights[point] / s->unit;
        for (size_t cell = point; cell < cells; cell += points)
            least = fmin(least, fit->regrets[cell]);
        any |= isfinite(least);
        for (size_t cell = point; isfinite(least) && cell < cells; cell += points) {
            double excess = fit->regrets[cell] - least;
            s->costs[cell] = isfinite(excess) ? weight * excess : FORBIDDEN_COST;
        }
    }
    return any;
}

/* The cheapest path over the open kernels. Returns its cost; INFINITY if none is open. */
static double find_path(solver *s)
{
    size_t points = s->fit->point_count, count = 0;
    for (size_t plan = 0; plan < s->fit->plan_count; plan++)
        if (s->open[s->kernels[plan]])
            s->plans[count++] = plan;
    if (count == 0)
        return INFINITY;

    double least = 0, change = s->fit->range_cost / s->unit;
    for (size_t point = points; point-- > 0;) {
        double after_change = least + change;
        least = INFINITY;
        for (size_t i = 0; i < count; i++) {
            size_t cell = s->plans[i] * points + point;
            double rest = point + 1 < points ? s->totals[cell + 1] : 0;
            s->totals[cell] = s->costs[cell] + (rest < after_change ? rest : after_change);
            if (s->totals[cell] < least - TOLERANCE) {
                least = s->totals[cell];
                s->leaders[point] = s->plans[i];
            }
        }
    }
    size_t plan = s->leaders[0];
    for (size_t point = 0; point < points; point++) {
        double after_change = s->totals[s->leaders[point] * points + point] + change;
        if (after_change < s->totals[plan * points + point] - TOLERANCE)
            plan = s->leaders[point];
        s->path[point] = plan;
    }
    return least;
}

/* Leaves open only the kernels on the cheapest path, and returns how many. */
static size_t close_unused(solver *s)
{
    size_t count = 0;
    find_path(s);
    memset(s->open, 0, s->fit->plan_count * sizeof *s->open);
    for (size_t point = 0; point < s->fit->point_count; point++) {
        bool *open = &s->open[s->kernels[s->path[point]]];
        count += !*open;
        *open = true;
    }
    return count;
}

/* Opens, or closes, the one kernel that leaves the cheapest path. Returns that path's cost. */
static double flip_best(solver *s, bool open)
{
    size_t best = SIZE_MAX;
    double least = INFINITY;
    for (size_t kernel = 0; kernel < s->fit->plan_count; kernel++) {
        if (s->kernels[kernel] != kernel || s->open[kernel] == open)
            continue;
        s->open[kernel] = open;
        double cost = find_path(s);
        s->open[kernel] = !open;
        if (cost < least - TOLERANCE) {
            least = cost;
            best = kernel;
        }
    }
    if (best == SIZE_MAX)
        return find_path(s);
    s->open[best] = open;
    return least;
}

/* Trades one kernel for another for as long as that helps. Returns the cost. */
static double swap_kernels(solver *s)
{
    double cost = find_path(s), before;
    do {
        before = cost;
        for (size_t kernel = 0; kernel < s->fit->plan_count; kernel++) {
            if (!s->open[kernel])
                continue;
            s->open[kernel] = false;
            cost = flip_best(s, true);
        }
    } while (cost < before - TOLERANCE);
    return cost;
}

static bool uses_forbidden(const solver *s)
{
    for (size_t point = 0; point < s->fit->point_count; point++)
        if (s->costs[s->path[point] * s->fit->point_count + point] >= FORBIDDEN_COST)
            return true;
    return false;
}

/* Leaves the best path that it finds within the cap in s->path. */
static bq_fit_result solve(solver *s)
{
    size_t cap = s->fit->max_plans, bytes = s->fit->plan_count * sizeof *s->open;
    memset(s->open, true, bytes);
    size_t used = close_unused(s);
    if (cap == 0 || used <= cap)
        return BQ_FIT_DONE;

    for (; used > cap; used--)
        flip_best(s, false);
    double pruned = swap_kernels(s);
    memcpy(s->saved, s->open, bytes);

    memset(s->open, false, bytes);
    for (size_t i = 0; i < cap; i++)
        flip_best(s, true);
    if (swap_kernels(s) >= pruned - TOLERANCE)
        memcpy(s->open, s->saved, bytes);

    /* A plan that failed is worse than a broken cap. */
    bq_fit_result result = BQ_FIT_DONE;
    for (find_path(s); uses_forbidden(s) && used < s->fit->plan_count; find_path(s), used++) {
        flip_best(s, true);
        result = BQ_FIT_OVER_CAP;
    }
    return result;
}

bq_fit_result bq_fit_ranges(const bq_fit *fit, size_t *chosen)
{
    if (fit->plan_count == 0 || fit->point_count == 0)
        return BQ_FIT_EMPTY;
    solver s;
    bq_fit_result result = BQ_FIT_NO_MEMORY;
    if (solver_init(&s, fit, chosen))
        result = set_costs(&s) ? solve(&s) : BQ_FIT_EMPTY;
    solver_free(&s);
    return result;
}

/*
 * A plan's time rises just past a multiple of its tile, so two plans nearly always cross between a
 * round count and the next one. So probes go just past the count with the most factors of two,
 * where a plan is also at its worst, and then onto it.
 */
int64_t bq_threshold_probe(int64_t low, int64_t high)
{
    if (high - low <= 1)
        return 0;
    int64_t roundest = high - 1;
    while (roundest > 0 && (roundest & (roundest - 1)) >= low)
        roundest &= roundest - 1;
    return roundest + 1 < high ? roundest + 1 : roundest;
}
