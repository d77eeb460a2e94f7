/*
 * Whether a problem became faster or slower, from pairs of timings at its token counts.
 *
 * A change must exceed the tolerance, which stands for what varies between runs, plus the noise
 * within them. That is asked of each count, and of their geometric mean, whose noise is less. One
 * slower count makes the problem slower, whatever the others gained.
 */
#ifndef BQ_TUNER_COMPARE_VERDICT_H
#define BQ_TUNER_COMPARE_VERDICT_H

#include "bq_base.h"

typedef struct bq_timed {
    double median_us, spread; /* the spread may be NaN */
} bq_timed;

/* Start with the tolerance, as a fraction, and the rest zero. Ratios are new over old. */
typedef struct bq_change {
    double tolerance;
    size_t counts;
    double log_ratio_sum, variance_sum;
    bool any_slower, any_faster;
    int64_t worst_tokens; /* the count that is slower by most, beyond its noise */
    double worst_ratio, worst_excess;
} bq_change;

void bq_change_add(bq_change *change, int64_t tokens, bq_timed before, bq_timed after);

/* The geometric mean; NaN with no counts. */
double bq_change_ratio(const bq_change *change);

typedef enum bq_compare_verdict {
    BQ_VERDICT_SAME,
    BQ_VERDICT_FASTER,
    BQ_VERDICT_SLOWER
} bq_compare_verdict;

bq_compare_verdict bq_change_verdict(const bq_change *change);
const char *bq_verdict_name(bq_compare_verdict verdict);

/* "5" or "5%" gives 0.05. A percentage under 1 needs its sign. */
bq_status bq_tolerance_parse(const char *what, const char *text, double *tolerance);

#endif
