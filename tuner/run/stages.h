/* The stages of tuning a study. Each works until a time at the latest, and may be called again. */
#ifndef BQ_TUNER_RUN_STAGES_H
#define BQ_TUNER_RUN_STAGES_H

#include "tuner/run/session.h"

/* Gains are fractions of the time saved, multiplied by octaves. Below this, work is not worth it.
 */
#define BQ_LEAST_GAIN (BQ_RANGE_COST / 2)

/* ---- proposals.c ---- */

/* The allowed proposals at a point, family by family, for free(). `estimate_us` is as predicted. */
bq_candidate *bq_proposals_at(bq_thread *thread, bq_study *study, size_t point, bool all_families,
                              size_t *count);

/* Marks the plans that are predicted best, at counts all along the study's range. */
void bq_shortlist(bq_thread *thread, bq_study *study, double until);

/* Has the plans of the table that the run will write over compete for their counts. */
void bq_enter_incumbents(const bq_thread *thread, bq_study *study);

/* Gives idle compilers the kernels that the study is most likely to want. */
void bq_prefetch(bq_thread *thread, bq_study *study, double until);

/* ---- defaults.c ---- */

/* Asks libbq for every point's default. */
bool bq_learn_defaults(bq_thread *thread, bq_study *study);
/* Finds substitutes for defaults that have failed or are not allowed. */
void bq_replace_defaults(bq_thread *thread, bq_study *study);
void bq_request_defaults(bq_thread *thread, const bq_study *study);
/*
 * Checks and times the defaults, fewest tokens first, and returns whether all are done. Unless
 * `patient`, it waits for a compiler only while the study has no answer at all.
 */
bool bq_time_defaults(bq_thread *thread, bq_study *study, double until, bool patient);

/* ---- settle.c ---- */

/* Races a point's finalists and its default, and confirms the winner. */
void bq_settle(bq_thread *thread, bq_study *study, size_t point);
void bq_settle_all(bq_thread *thread, bq_study *study, double until);
/* Roughly how long bq_settle_all would take. */
double bq_settling_s(const bq_study *study);

/* ---- explore.c and refine.c: both return the gain per second of the best work left, or 0 ---- */

/* Searches the decided points. It stops early enough for settling to be over by `settled_by`. */
double bq_explore(bq_thread *thread, bq_study *study, double until, double settled_by);

/* Improves and checks the table between the decided points. */
double bq_refine(bq_thread *thread, bq_study *study, double until);

/* ---- full.c: both need a chosen layout ---- */

/* Gives the task's winners and defaults the timings that are reported. False if any are left. */
bool bq_time_in_full(bq_thread *thread, double until);
/* How much of a visit to keep for that. */
double bq_full_timings_s(const bq_task *task, double visit_s);

/* ---- visit.c ---- */

typedef struct bq_outlook {
    bool done;
    double promise;
} bq_outlook;

/* Loads the thread's task, and gives it a usable answer. */
bq_outlook bq_first_visit(bq_thread *thread, double until);
/* Makes the first visit too, if the task has no answer in this run. */
bq_outlook bq_visit(bq_thread *thread, double until);

#endif
