/*
 * Deciding between plans from noisy timings. Every function is pure, and none can fail.
 *
 * Comparisons are paired: sample r of every plan comes from round r, in which the plans ran back to
 * back. Clock drift then cancels in their ratio. Samples are positive times in any one unit.
 */
#ifndef BQ_SEARCH_STATS_H
#define BQ_SEARCH_STATS_H

#include <stdbool.h>
#include <stddef.h>

#define BQ_RACE_MAX_PLANS 32
#define BQ_RACE_MAX_ROUNDS 64

/* Both copy the samples to the stack, skip those that are NAN, and give NAN if there are no others.
 */
double bq_median(const double *samples, size_t count);
/* Twice the median distance from the median, over the median. */
double bq_spread(const double *samples, size_t count);

/*
 * A race among finalists, listed in the fixed order that breaks ties: the default first.
 *
 *     bq_race race;
 *     bq_race_start(&race, count, 0.01, 16);
 *     do {
 *         for (size_t i = 0; i < count; i++)
 *             times[i] = race.running[i] ? measure(i) : NAN;
 *     } while (bq_race_round(&race, times));
 *     winner = bq_race_winner(&race);
 */
typedef struct bq_race {
    size_t count, rounds, max_rounds;
    double tie; /* times within this fraction of each other count as equal */
    bool running[BQ_RACE_MAX_PLANS];
    double samples[BQ_RACE_MAX_PLANS][BQ_RACE_MAX_ROUNDS]; /* NAN once dropped */
} bq_race;

/* `count` and `max_rounds` are cut to the limits above. */
void bq_race_start(bq_race *race, size_t count, double tie, size_t max_rounds);

/*
 * Records a time for each running plan, and drops those that are surely beaten or that failed
 * (NAN). Returns true if another round is needed. A decision takes at least three rounds.
 */
bool bq_race_round(bq_race *race, const double *times);

/* The first running plan that ties with the fastest. SIZE_MAX if all failed. */
size_t bq_race_winner(const bq_race *race);

typedef enum bq_confirmation {
    BQ_UNSURE,    /* take more samples or, if there is no time, keep the incumbent */
    BQ_CONFIRMED, /* the challenger is faster by more than the margin */
    BQ_REFUTED,
} bq_confirmation;

/*
 * Whether a challenger beats the incumbent by more than `margin` (0.01 is 1%), on `count` fresh
 * pairs: samples that chose the challenger would flatter it. Unsure below four pairs; reads at most
 * BQ_RACE_MAX_ROUNDS. It may be called again after every new pair.
 */
bq_confirmation bq_confirm(const double *challenger, const double *incumbent, size_t count,
                           double margin);

#endif
