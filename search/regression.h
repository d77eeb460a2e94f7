/*
 * Robust nonlinear regression, for fitting a model's parameters to logarithms of times. It knows
 * the model only through `predict`. The same input gives the same result.
 */
#ifndef BQ_SEARCH_REGRESSION_H
#define BQ_SEARCH_REGRESSION_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define BQ_EVERY_PARAMETER SIZE_MAX

/* Those of a group lie side by side, and share an offset that the model need not explain. */
typedef struct bq_observation {
    size_t group;
    double value;
    double weight; /* 1 for an observation whose error is its own alone */
} bq_observation;

typedef struct bq_regression {
    const bq_observation *observations;
    size_t count;
    size_t parameter_count; /* each is expected to be near 0 */
    const double *least, *most;
    /* Writes every prediction. It may skip those that do not depend on the `changed` parameter. */
    void (*predict)(void *user, const double *parameters, size_t changed, double *predictions);
    void *user;
} bq_regression;

typedef struct bq_solution {
    double *parameters; /* where to start, and then the result */
    double breadth;     /* how far they lie from 0, as a deviation; likewise */
    /* Optional: [draw][parameter], other solutions that the observations do not rule out. */
    double *draws;
    size_t draw_count;
} bq_solution;

/* Takes up to so many steps. False if out of memory. */
bool bq_regress(const bq_regression *regression, int steps, bq_solution *solution);

#endif
