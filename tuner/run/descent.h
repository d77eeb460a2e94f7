/*
 * Tuning a sequence of calls at one token count. Each distinct problem of the sequence is a seat,
 * and a lineup gives every seat a way: a plan, and whether it starts by dependent launch.
 *
 *     sequences.c   which sequences and counts, and their share of the budget
 *     descent.c     coordinate descent over the seats
 *     offers.c      the ways that a seat tries
 *     heats.c       checking and timing them
 *     picks.c       the table that results
 */
#ifndef BQ_TUNER_RUN_DESCENT_H
#define BQ_TUNER_RUN_DESCENT_H

#include "tuner/run/picks.h"
#include "tuner/run/session.h"

typedef struct bq_offer {
    bq_way way;
    bool checked, dropped, raced;
    bool favoured;    /* a variation of the seat's present way */
    uint64_t company; /* a digest of the other seats' ways when it was last timed; 0 before that */
    double ratio;     /* of the sequence's time then, to that with the seat's present way */
} bq_offer;

typedef struct bq_seat {
    bq_task *task;
    bq_study *study;
    size_t point, position; /* the latter is that of its first call */
    bool own;               /* or else an earlier sequence decides it */
    bool follows, leads;    /* some call of it comes directly after one of ours, or before one */
    bq_offer *offers;       /* the likeliest first */
    size_t offer_count;
    bool has_finalists;
    bq_run_candidate
        *usual; /* the cost model's plan under dependent launch, if it is one of them */
} bq_seat;

/* A descent stops at the first lineup that no one change improves, so with time to spare it goes
 * on. */
typedef enum bq_attempt {
    BQ_FROM_ALONE, /* from the plans that were tuned alone */
    BQ_WIDER,      /* on from the best so far, varying rival kernels too, and forgetting no offer */
    BQ_FROM_USUAL, /* from the cost model's plans, which all leave their neighbours room */
    BQ_ATTEMPTS,
} bq_attempt;

typedef struct bq_descent {
    const bq_config_sequence *sequence;
    int64_t tokens;
    bq_seat seats[BQ_MAX_CALLS];
    size_t seat_count, seat_of[BQ_MAX_CALLS];
    bq_way ways[BQ_MAX_CALLS]; /* where the descent has got to; unset before it starts */
    size_t steps, calm_steps;  /* the latter in a row, each complete and with no change */
    size_t trials;             /* since they were last recorded */
    bq_attempt attempt;
    bool over; /* it is finished, or cannot be done */
} bq_descent;

/* ---- offers.c ---- */

/* The way that a seat starts from, whether or not it wins: a gain may need two seats to move. */
bq_way bq_opening_way(const bq_seat *seat, bq_run_candidate *candidate);
/* Finds the seat's offer or adds it. The pointer lasts until the next is added. */
bq_offer *bq_offer_way(bq_seat *seat, bq_way way);
/* The plans that did well alone, and those proposed for dependent launch. Queues their kernels. */
void bq_offer_finalists(bq_thread *thread, bq_seat *seat);
/* Forgets the seat's offers, and how they did. */
void bq_withdraw_offers(bq_seat *seat);
/* The way's other launch settings and, if `either_launch`, ways that start as it does not. */
void bq_offer_variations(bq_seat *seat, bq_way way, bool either_launch);
/* The launch settings of the few other kernels that have come nearest to the way. */
void bq_offer_rivals(bq_seat *seat, bq_way way);

/* ---- descent.c ---- */

/* Sets its attempt, and whether it is over, from its picks. Each seat must have its study. */
void bq_descent_resume(bq_descent *descent);
/* The pick of its first seat, which has the same times as the others. NULL if there is none. */
const bq_pick *bq_descent_pick(const bq_descent *descent);
/* Goes on until `until`, then confirms and records what it has. False if it could time nothing. */
bool bq_descend(bq_thread *thread, bq_descent *descent, double until);

#endif
