/*
 * A Gaussian process (GP) over a fixed list of candidates, kept up to date for all of them at once.
 */
#ifndef BQ_SEARCH_GP_H
#define BQ_SEARCH_GP_H

#include "search/features.h"

#define BQ_GP_CAPACITY 256
/* The variance that no neighbour explains, in units of the process's own. */
#define BQ_GP_NOISE 0.003f

typedef struct bq_gp {
    bq_features features;
    /* The caller writes these three. A target is NAN while it is unknown. */
    size_t point_count;
    size_t points[BQ_GP_CAPACITY];
    double targets[BQ_GP_CAPACITY];

    float *means, *variances; /* [candidate]; variances are in units of the process's own */
    double surprise;          /* the sum of the targets' squared errors, in those units */

    size_t factored; /* points that `rows` and `factor` cover */
    float *rows;     /* [point * count + candidate]: covariances, solved against `factor` */
    float *factor;   /* the Cholesky factor of the points' covariance, packed by rows */
} bq_gp;

/* Free the GP even if this fails, which it does only for want of memory. */
bool bq_gp_init(bq_gp *gp, const bq_search_settings *settings,
                const bq_search_candidate *candidates, size_t count);
void bq_gp_free(bq_gp *gp);

/* Call this after changing the points in any way but appending. */
void bq_gp_reset(bq_gp *gp);
/* Takes a candidate out of the points, if it is one. */
void bq_gp_remove(bq_gp *gp, size_t index);
/* Brings means, variances and surprise up to date with the points and targets. */
void bq_gp_update(bq_gp *gp);

#endif
