/* Token ranges fitted to a study's calibrated predictions. Both functions calibrate first. */
#ifndef BQ_TUNER_RUN_RANGES_H
#define BQ_TUNER_RUN_RANGES_H

#include "tuner/run/study.h"

/* Sets study->table from plans that have earned their place. It is empty if none has. */
void bq_fit_table(bq_study *study);

/* The table that the shortlist promises, were it all timed. The caller frees `items`. */
bq_ranges bq_fit_promise(bq_study *study);

/* The plan for a point, which may lie beyond the ends of the ranges. NULL if there are none. */
const bq_range *bq_range_at(const bq_ranges *ranges, size_t point);
bq_run_candidate *bq_ranges_at(const bq_ranges *ranges, size_t point); /* its plan */

/* Whether a mere guess between the listed counts could enter the table with no further kernel. */
bool bq_is_worth_compiling(const bq_study *study, const bq_run_candidate *candidate);

/* The fraction within which the table takes times as equal: BQ_TIE, or more on a noisy device. */
double bq_ranges_tie(const bq_study *study);

/* How many kernels the ranges need. */
size_t bq_ranges_kernels(const bq_ranges *ranges);

#endif
