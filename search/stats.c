/*
 * Timings have a tight core and a tail of interruptions, so comparisons work on the log ratios of
 * paired samples, trimmed by a fifth at each end, with the standard error of Tukey and McLaughlin.
 * The bounds are one-sided at 99%, because callers look again after every round.
 */
#include "search/stats.h"

#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { LEAST_ROUNDS = 3, LEAST_PAIRS = 4 };

static int ascending(const void *left, const void *right)
{
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

double bq_median(const double *samples, size_t count)
{
    double sorted[count + 1];
    size_t present = 0;
    for (size_t i = 0; i < count; i++)
        if (!isnan(samples[i]))
            sorted[present++] = samples[i];
    if (present == 0)
        return NAN;
    qsort(sorted, present, sizeof *sorted, ascending);
    return present % 2 ? sorted[present / 2]
                       : sorted[present / 2 - 1] / 2 + sorted[present / 2] / 2;
}

double bq_spread(const double *samples, size_t count)
{
    double median = bq_median(samples, count), distances[count + 1];
    for (size_t i = 0; i < count; i++)
        distances[i] = fabs(samples[i] - median);
    return 2 * bq_median(distances, count) / median;
}

/* Student's t at 99%, one-sided. Beyond the table, a fit that is good to 1%. */
static double critical_value(size_t degrees)
{
    static const double table[] = { INFINITY, 31.82, 6.965, 4.541, 3.747, 3.365, 3.143, 2.998 };
    if (degrees < sizeof table / sizeof *table)
        return table[degrees];
    return 2.326 + 3.73 / ((double)degrees - 1.45);
}

typedef struct interval {
    double low, middle, high;
} interval;

/* How much slower `a` is than `b`, as a log ratio. `count` is from 1 to BQ_RACE_MAX_ROUNDS. */
static interval compare(const double *a, const double *b, size_t count)
{
    double ratios[BQ_RACE_MAX_ROUNDS] = { 0 };
    for (size_t i = 0; i < count; i++)
        ratios[i] = log(a[i] / b[i]);
    size_t cut = count / 5, kept = count - 2 * cut;
    double sorted[BQ_RACE_MAX_ROUNDS];
    qsort(memcpy(sorted, ratios, sizeof sorted), count, sizeof *sorted, ascending);
    double least = sorted[cut], most = sorted[count - 1 - cut];
    double sum = 0, squares = 0;
    for (size_t i = 0; i < count; i++) {
        ratios[i] = fmin(fmax(ratios[i], least), most);
        sum += ratios[i];
    }
    for (size_t i = 0; i < count; i++)
        squares += pow(ratios[i] - sum / (double)count, 2);
    double middle = (sum - (double)cut * (least + most)) / (double)kept;
    double error = kept < 2
                       ? INFINITY
                       : critical_value(kept - 1) * sqrt(squares / (double)(kept * (kept - 1)));
    return (interval){ middle - error, middle, middle + error };
}

static bool is_time(double time)
{
    return time > 0 && isfinite(time);
}

void bq_race_start(bq_race *race, size_t count, double tie, size_t max_rounds)
{
    race->count = count < BQ_RACE_MAX_PLANS ? count : BQ_RACE_MAX_PLANS;
    race->max_rounds = max_rounds < BQ_RACE_MAX_ROUNDS ? max_rounds : BQ_RACE_MAX_ROUNDS;
    race->rounds = 0;
    race->tie = tie;
    for (size_t i = 0; i < BQ_RACE_MAX_PLANS; i++)
        race->running[i] = i < race->count;
}

static interval lag(const bq_race *race, size_t plan, size_t other)
{
    return compare(race->samples[plan], race->samples[other], race->rounds);
}

static size_t find_leader(const bq_race *race)
{
    size_t leader = SIZE_MAX;
    for (size_t i = 0; i < race->count; i++)
        if (race->running[i] &&
            (leader == SIZE_MAX || (race->rounds > 0 && lag(race, i, leader).middle < 0)))
            leader = i;
    return leader;
}

size_t bq_race_winner(const bq_race *race)
{
    size_t leader = find_leader(race);
    for (size_t i = 0; race->rounds > 0 && i < race->count && i < leader; i++)
        if (race->running[i] && lag(race, i, leader).middle <= log1p(race->tie))
            return i;
    return leader;
}

/* Drops those that cannot win. True if the first that remains surely ties with or beats the rest.
 */
static bool drop_beaten(bq_race *race)
{
    size_t leader = find_leader(race), first = SIZE_MAX;
    double tie = log1p(race->tie);
    bool settled = true;
    for (size_t i = 0; i < race->count; i++) {
        /* One listed after the leader would lose a tie, so being slower at all is enough. */
        if (race->running[i] && i != leader && lag(race, i, leader).low > (i < leader ? tie : 0))
            race->running[i] = false;
        if (!race->running[i])
            continue;
        if (first == SIZE_MAX)
            first = i;
        else if (lag(race, first, i).high > tie)
            settled = false;
    }
    return settled;
}

bool bq_race_round(bq_race *race, const double *times)
{
    if (race->rounds == BQ_RACE_MAX_ROUNDS)
        return false;
    size_t running = 0;
    for (size_t i = 0; i < race->count; i++) {
        race->running[i] = race->running[i] && is_time(times[i]);
        race->samples[i][race->rounds] = race->running[i] ? times[i] : NAN;
        running += race->running[i];
    }
    race->rounds++;
    if (running == 0 || (race->rounds >= LEAST_ROUNDS && drop_beaten(race)))
        return false;
    return race->rounds < race->max_rounds;
}

bq_confirmation bq_confirm(const double *challenger, const double *incumbent, size_t count,
                           double margin)
{
    count = count < BQ_RACE_MAX_ROUNDS ? count : BQ_RACE_MAX_ROUNDS;
    bool incumbent_failed = false;
    for (size_t i = 0; i < count; i++) {
        if (!is_time(challenger[i]))
            return BQ_REFUTED;
        incumbent_failed |= !is_time(incumbent[i]);
    }
    if (count < LEAST_PAIRS)
        return BQ_UNSURE;
    if (incumbent_failed)
        return BQ_CONFIRMED;
    interval lead = compare(incumbent, challenger, count);
    if (lead.low > log1p(margin))
        return BQ_CONFIRMED;
    return lead.high <= log1p(margin) ? BQ_REFUTED : BQ_UNSURE;
}
