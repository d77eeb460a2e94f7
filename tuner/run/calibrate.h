/*
 * The cost model, corrected by a study's timings. Predictions are logarithms of times, and are only
 * for comparing plans at one point. Where a plan was timed, they agree with its timing.
 */
#ifndef BQ_TUNER_RUN_CALIBRATE_H
#define BQ_TUNER_RUN_CALIBRATE_H

#include "tuner/run/study.h"

/* Takes in the timings so far. Before the first call, predictions are the cost model's own. */
void bq_calibrate(bq_study *study);
/* The same, after the estimates have changed. */
void bq_recalibrate(bq_study *study);
void bq_calibration_free(struct bq_calibration *calibration);

double bq_predict(const bq_study *study, const bq_run_candidate *candidate, size_t point);
/* bq_predict at every point. */
void bq_predict_all(const bq_study *study, bq_run_candidate *candidate, double *predictions);
/* A quicker prediction for a proposal, from its family and axes alone. */
double bq_predict_proposal(bq_study *study, const bq_candidate *proposal, size_t point);

#endif
