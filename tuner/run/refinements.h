/* Experiments that could improve a study's table between its decided points. */
#ifndef BQ_TUNER_RUN_REFINEMENTS_H
#define BQ_TUNER_RUN_REFINEMENTS_H

#include "tuner/run/study.h"

typedef struct bq_refinement {
    bq_experiment_kind kind;
    size_t point, rounds;
    bq_candidate_set set;
    size_t essential;   /* so many of them must take part; the rest may if they are compiled */
    size_t first, last; /* the points that it bears on */
    double rate;        /* its expected gain per second */
} bq_refinement;

/* Refits the table, and lists what is worth doing, best first, for free(). */
bq_refinement *bq_list_refinements(bq_study *study, size_t *count);

/* How much slower the table's plan proved than the best at a checked point, as a fraction. */
double bq_check_regret(const bq_study *study, size_t point);

#endif
