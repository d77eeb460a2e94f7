/* From the regrets of plans at some token counts to a few token ranges. */
#ifndef BQ_SEARCH_THRESHOLDS_H
#define BQ_SEARCH_THRESHOLDS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/*
 * A plan's regret at a point is log(its time / the best time there). A fit minimises the weighted
 * sum of regrets plus range_cost for each range and kernel_cost for each kernel. Ties go to the
 * plan listed first.
 */
typedef struct bq_fit {
    size_t point_count, plan_count;
    const double *regrets; /* [plan * point_count + point]; not finite where it may not be used */
    const double *weights; /* [point] */
    const size_t *kernels; /* [plan]: plans with one label are one kernel */
    size_t max_plans;      /* 0 for no cap */
    double range_cost;     /* 0.01: a further range must save 1% at one point, or 0.5% at two */
    double kernel_cost;
} bq_fit;

typedef enum bq_fit_result {
    BQ_FIT_DONE,
    BQ_FIT_OVER_CAP, /* it found no max_plans plans that cover every point, and uses more */
    BQ_FIT_EMPTY,    /* no plan may be used anywhere */
    BQ_FIT_NO_MEMORY,
} bq_fit_result;

/* Writes each point's plan. A point where none may be used joins a neighbour's range. */
bq_fit_result bq_fit_ranges(const bq_fit *fit, size_t *chosen);

/*
 * One plan wins at `low` tokens and another at `high`. Returns the count between at which to time
 * both next, or 0 if there is none.
 */
int64_t bq_threshold_probe(int64_t low, int64_t high);

#endif
