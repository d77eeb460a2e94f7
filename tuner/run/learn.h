/* The cost models' constants, as a run learns them. On a device that has none, all this does
 * nothing. */
#ifndef BQ_TUNER_RUN_LEARN_H
#define BQ_TUNER_RUN_LEARN_H

#include "bq_costs.h"
#include "tuner/run/session.h"

enum { BQ_RIVALS = 4 };

/* One fit. It never changes, and lasts as long as the session. */
typedef struct bq_belief {
    bq_constants constants;
    bq_constants rivals[BQ_RIVALS]; /* which the timings so far would allow as well */
    bool poor;                      /* the fit before it did not foresee the timings since */
    bool unfamiliar;                /* nor do the shipped constants explain them */
    struct bq_belief *earlier;
} bq_belief;

/* ---- learn.c ---- */

void bq_learning_start(bq_session *session);
void bq_learning_free(struct bq_learning *learning);

/* Fits again if enough is new, and gives the study the latest belief. True if that is a change. */
bool bq_learn(bq_thread *thread, bq_study *study);

/* What the budget keeps for bq_record_fit. */
double bq_last_fit_s(const bq_session *session);
/* Once the threads have ended: makes the fit for the table, and stores it. */
bq_status bq_record_fit(bq_session *session);
void bq_print_fit(const bq_session *session);

/* ---- breadth.c: plans that the fitted proposals may hide ---- */

/* While the fit is poor: the favourites of its rivals, and of each family that is not hopeless. */
bq_candidate_set bq_long_shots(const bq_thread *thread, bq_study *study, size_t point);
/* On an unfamiliar device: the legal plans that are one step along one axis from the leader. */
bq_candidate_set bq_neighbours(bq_study *study, size_t point);

/* Whether the tuner itself can ask for a family's proposals, and so under any constants. */
static inline bool bq_family_is_fitted_here(const bq_family *family)
{
    return family->costs && !family->library;
}

#endif
