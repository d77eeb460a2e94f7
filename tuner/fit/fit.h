/*
 * Fitting the cost models' constants to a device's timings, and judging the result. It knows no
 * model or family by name. `run` and `fit` both use it.
 */
#ifndef BQ_TUNER_FIT_FIT_H
#define BQ_TUNER_FIT_FIT_H

#include <jansson.h>

#include "tuner/fit/evidence.h"

/* ---- fit.c ---- */

typedef struct bq_fitted {
    bq_constants constants;
    double breadth; /* their typical distance from the shipped ones, as a logarithm */
} bq_fitted;

/* The shipped constants, as where to start. */
bq_fitted bq_fit_start(const bq_evidence *evidence);

/* Shapes are dealt into `count` folds, and this is one of them. All zero stands for none. */
typedef struct bq_fold {
    size_t index, count;
} bq_fold;

static inline bool bq_fold_has(bq_fold fold, const bq_contest *contest)
{
    return fold.count && contest->shape % fold.count == fold.index;
}

/* Improves a fit by up to so many steps. `rivals` get other constants that the timings allow. */
void bq_fit_improve(const bq_evidence *evidence, bq_fold left_out, int steps, bq_fitted *fit,
                    bq_constants *rivals, size_t rival_count);

/*
 * How much each of a contest's samples counts, from 0 to 1: most if it is near the best, whether by
 * its time or by its estimate. Also writes the estimates.
 */
void bq_contest_weigh(const bq_evidence *evidence, const bq_contest *contest,
                      const bq_constants *constants, double *estimates, double *weights);

/* ---- judge.c. Errors and regrets are logarithms of ratios, and NaN if nothing shows them. ---- */

/* How far the estimates err in comparing a contest's plans, over the samples from a serial on. */
double bq_fit_error(const bq_evidence *evidence, const bq_constants *constants,
                    size_t first_serial);

typedef struct bq_score {
    double error;
    double regret; /* of the favourite among each contest's timed plans, on average */
} bq_score;

typedef struct bq_judgement {
    size_t timings, shapes;
    bq_score shipped, fitted; /* the latter on shapes that were left out, if there are several */
    const char *lacking;      /* NULL if there is enough to judge by */
    const char *why_not;      /* NULL if the fit is shown to serve other shapes better */
} bq_judgement;

/* Fits to the end, and judges the result. */
bq_judgement bq_fit_finish(const bq_evidence *evidence, bq_fitted *fit);
/* Two sentences, on one line. */
void bq_judgement_print(const bq_judgement *judgement, FILE *out);

/* What is known of a family. Its `timings` are 0 if nothing is. */
typedef struct bq_standing {
    bq_family_fit fit;
    size_t timings;
    uint64_t models;
} bq_standing;

bq_standing bq_family_standing(const bq_evidence *evidence, const bq_constants *constants,
                               const bq_family *family);

/* ---- files.c ---- */

/* An object of the constants of the models whose bits are set, by name. */
json_t *bq_constants_object(const bq_constants *constants, uint64_t models);
/* A table's `fit`, as text for free(). */
char *bq_fit_text(const bq_evidence *evidence, const bq_constants *constants);

/* For json_dumps. More digits would only be noise. */
#define BQ_CONSTANT_DIGITS JSON_REAL_PRECISION(5)

#endif
