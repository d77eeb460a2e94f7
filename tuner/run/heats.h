/* A descent's dealings with the worker: checking plans, and timing lineups side by side. */
#ifndef BQ_TUNER_RUN_HEATS_H
#define BQ_TUNER_RUN_HEATS_H

#include "tuner/run/descent.h"

/* Lineups to be timed together. The first is the one to beat. */
typedef struct bq_heat {
    bq_way ways[BQ_MAX_LINEUPS][BQ_MAX_CALLS];
    size_t offers[BQ_MAX_LINEUPS]; /* in a step, what each of the others changes */
    size_t count;
    bq_measurement results[BQ_MAX_LINEUPS];
} bq_heat;

/* One turn of a descent, on one thread. */
typedef struct bq_walk {
    bq_thread *thread;
    bq_descent *descent;
    bq_ranges tables[BQ_MAX_CALLS]; /* each seat's, with its picks */
    bq_heat heat;
    bool halted; /* nothing more can be timed in this turn */
} bq_walk;

bool bq_walk_going(const bq_walk *self, double until);
void bq_walk_give_up(bq_walk *self, const char *reason);
size_t bq_heat_add(bq_walk *self, const bq_way *ways);
bool bq_heat_run(bq_walk *self, size_t rounds);
bool bq_heat_is_ok(const bq_heat *all, size_t i);
/* Of a lineup's time to another's, round by round. */
double bq_heat_ratio(const bq_heat *all, size_t i, size_t other);
bool bq_heat_beats(const bq_heat *all, size_t i, size_t other, double margin);
/* A failure is a trial like any other, and bars the plan. A table that had it is made again. */
void bq_walk_drop(bq_walk *self, bq_seat *seat, bq_offer *offer, const bq_measurement *failure,
                  const char *where);
/* Alone, and launched as it will be, so that a fault is blamed on the right plan. */
bool bq_walk_check(bq_walk *self, bq_seat *seat, bq_offer *offer);
/* Waits for a lineup's kernels, and checks its plans. */
bool bq_walk_can_use(bq_walk *self, const bq_way *ways, double until);

#endif
