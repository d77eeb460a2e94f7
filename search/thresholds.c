/*
 * The cheapest assignment of plans to points, with a charge for each change of plan, is a shortest
 * path, which dynamic programming finds exactly. A price or a cap on kernels makes the problem hard
 * (it is facility location), so the set of kernels is pruned greedily, grown greedily, and the
 * better of the two is kept after improving each by swaps. Each step ranks the kernels as if ranges
 * were free, which is quick, and finds the paths of the best few.
 */
#include "search/thresholds.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* It outweighs any sum of other costs, yet leaves those enough digits to be told apart. */
#define FORBIDDEN_COST 1e6
#define TOLERANCE 1e-7
#define OPENINGS_TRIED 3
#define REMEMBERED 1021 /* sets of kernels, since swaps come back to the same ones */

typedef struct solver {
    const bq_fit *fit;
    double *costs;   /* [plan * point_count + point] */
    double *totals;  /* [point][place in `plans`]: the least cost from there on */
    double *lows;    /* [kernel * point_count + point]: the least cost of its plans */
    double *gains;   /* [kernel]: of a flip, roughly */
    double *floors;  /* [point]: the least cost among open kernels, and then [point] the next */
    size_t *leaders; /* [point]: the place with the least total */
    size_t *path;    /* [point]: the plan chosen */
    size_t *kernels; /* [plan]: the first plan with the same label */
    bool *open;      /* [kernel]: may be used */
    bool *saved;
    size_t *plans; /* those of open kernels */
    double unit;   /* of cost: the greatest weight, or 1 */
    struct known {
        uint64_t digest; /* of the open kernels */
        double cost;
    } known[REMEMBERED];
} solver;

static double lesser(double a, double b) /* fmin is a call, and this is the inner loop */
{
    return a < b ? a : b;
}

static void solver_free(solver *s)
{
    free(s->costs);
    free(s->totals);
    free(s->lows);
    free(s->gains);
    free(s->floors);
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
                   .totals = calloc(plans * (points + 1), sizeof(double)),
                   .lows = calloc(plans * points, sizeof(double)),
                   .gains = calloc(plans, sizeof(double)),
                   .floors = calloc(2 * points, sizeof(double)),
                   .leaders = calloc(points, sizeof(size_t)),
                   .path = path,
                   .kernels = calloc(plans, sizeof(size_t)),
                   .open = calloc(plans, sizeof(bool)),
                   .saved = calloc(plans, sizeof(bool)),
                   .plans = calloc(plans, sizeof(size_t)) };
    if (!s->costs || !s->totals || !s->lows || !s->gains || !s->floors || !s->leaders ||
        !s->kernels || !s->open || !s->saved || !s->plans)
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
            least = lesser(fit->regrets[cell], least);
        any |= isfinite(least);
        for (size_t cell = point; isfinite(least) && cell < cells; cell += points) {
            double excess = fit->regrets[cell] - least;
            s->costs[cell] = isfinite(excess) ? weight * excess : FORBIDDEN_COST;
        }
    }
    memcpy(s->lows, s->costs, cells * sizeof *s->lows);
    for (size_t cell = 0; cell < cells; cell++) {
        double *low = &s->lows[s->kernels[cell / points] * points + cell % points];
        *low = lesser(*low, s->costs[cell]);
    }
    return any;
}

/* Lists the plans of the open kernels, and returns how many. */
static size_t list_plans(solver *s)
{
    size_t count = 0;
    for (size_t plan = 0; plan < s->fit->plan_count; plan++)
        if (s->open[s->kernels[plan]])
            s->plans[count++] = plan;
    return count;
}

/* Fills in the totals and leaders of the open kernels. Returns the least cost; INFINITY if none. */
static double find_totals(solver *s)
{
    size_t points = s->fit->point_count, count = list_plans(s);
    double least = count ? 0 : INFINITY, change = s->fit->range_cost / s->unit;
    memset(s->totals + points * count, 0, count * sizeof *s->totals);
    for (size_t point = points; count && point-- > 0;) {
        double after_change = least + change, *totals = s->totals + point * count;
        double to_beat = INFINITY;
        size_t leader = 0;
        for (size_t i = 0; i < count; i++) {
            totals[i] =
                s->costs[s->plans[i] * points + point] + lesser(totals[count + i], after_change);
            if (totals[i] < to_beat) {
                to_beat = totals[i] - TOLERANCE;
                leader = i;
            }
        }
        least = totals[s->leaders[point] = leader];
    }
    return least;
}

/* The cheapest path over the open kernels. */
static void find_path(solver *s)
{
    find_totals(s);
    size_t count = list_plans(s), place = s->leaders[0];
    double change = s->fit->range_cost / s->unit;
    for (size_t point = 0; point < s->fit->point_count; point++) {
        const double *totals = s->totals + point * count;
        if (totals[s->leaders[point]] + change < totals[place] - TOLERANCE)
            place = s->leaders[point];
        s->path[point] = s->plans[place];
    }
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

static size_t count_open(const solver *s)
{
    size_t count = 0;
    for (size_t kernel = 0; kernel < s->fit->plan_count; kernel++)
        count += s->open[kernel];
    return count;
}

static double total_cost(solver *s)
{
    uint64_t digest = 1;
    for (size_t kernel = 0; kernel < s->fit->plan_count; kernel++)
        if (s->open[kernel])
            digest = (digest ^ digest >> 29) * UINT64_C(0x9e3779b97f4a7c15) + kernel;
    struct known *known = &s->known[digest % REMEMBERED];
    if (known->digest != digest)
        *known = (struct known){ digest, find_totals(s) + s->fit->kernel_cost / s->unit *
                                                              (double)count_open(s) };
    return known->cost;
}

/* What opening, or closing, each kernel would gain if ranges were free. */
static void estimate_gains(solver *s, bool open)
{
    size_t points = s->fit->point_count;
    double *best = s->floors, *next = s->floors + points;
    for (size_t i = 0; i < 2 * points; i++)
        s->floors[i] = 2 * FORBIDDEN_COST;
    for (size_t kernel = 0; kernel < s->fit->plan_count; kernel++) {
        const double *lows = s->lows + kernel * points;
        for (size_t i = 0; s->open[kernel] && i < points; i++) {
            next[i] = lesser(next[i], best[i] > lows[i] ? best[i] : lows[i]);
            best[i] = lesser(best[i], lows[i]);
        }
    }
    for (size_t kernel = 0; kernel < s->fit->plan_count; kernel++) {
        const double *lows = s->lows + kernel * points;
        bool flips = s->kernels[kernel] == kernel && s->open[kernel] != open;
        double gain = flips ? 0 : -INFINITY;
        for (size_t i = 0; flips && open && i < points; i++)
            gain += best[i] - lesser(lows[i], best[i]);
        for (size_t i = 0; flips && !open && i < points; i++)
            gain += lows[i] <= best[i] ? best[i] - next[i] : 0;
        s->gains[kernel] = gain;
    }
}

/* Opens, or closes, the one kernel that leaves the least total cost, if that is under `limit`. */
static bool flip_best(solver *s, bool open, double limit)
{
    estimate_gains(s, open);
    size_t best = SIZE_MAX;
    for (size_t tried = 0; tried < (open ? OPENINGS_TRIED : 1); tried++) {
        size_t kernel = 0;
        for (size_t other = 1; other < s->fit->plan_count; other++)
            kernel = s->gains[other] > s->gains[kernel] ? other : kernel;
        if (s->gains[kernel] == -INFINITY)
            break;
        s->gains[kernel] = -INFINITY;
        s->open[kernel] = open;
        double cost = total_cost(s);
        s->open[kernel] = !open;
        if (cost < limit - TOLERANCE) {
            limit = cost;
            best = kernel;
        }
    }
    if (best != SIZE_MAX)
        s->open[best] = open;
    return best != SIZE_MAX;
}

/* Adds, drops and trades kernels for as long as that helps. Returns the total cost. */
static double improve(solver *s, size_t cap)
{
    for (double before = INFINITY;;) {
        while (count_open(s) < cap && flip_best(s, true, total_cost(s)))
            continue;
        for (size_t kernel = 0; kernel < s->fit->plan_count; kernel++) {
            if (!s->open[kernel])
                continue;
            double with = total_cost(s);
            s->open[kernel] = false;
            double without = total_cost(s);
            if (!flip_best(s, true, fmin(with, without)))
                s->open[kernel] = with < without;
        }
        double cost = total_cost(s);
        if (cost >= before - TOLERANCE)
            return cost;
        before = cost;
    }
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
    size_t cap = s->fit->max_plans ? s->fit->max_plans : SIZE_MAX;
    size_t bytes = s->fit->plan_count * sizeof *s->open;
    memset(s->open, true, bytes);
    size_t used = close_unused(s);
    if (used <= cap && s->fit->kernel_cost == 0)
        return BQ_FIT_DONE;

    for (; used > cap; used--)
        flip_best(s, false, INFINITY);
    double pruned = improve(s, cap);
    memcpy(s->saved, s->open, bytes);

    memset(s->open, false, bytes);
    if (improve(s, cap) >= pruned - TOLERANCE)
        memcpy(s->open, s->saved, bytes);

    /* A plan that failed is worse than a broken cap. */
    for (find_path(s); uses_forbidden(s) && flip_best(s, true, INFINITY);)
        find_path(s);
    return close_unused(s) > cap ? BQ_FIT_OVER_CAP : BQ_FIT_DONE;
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
