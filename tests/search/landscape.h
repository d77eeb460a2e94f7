/*
 * A made-up GPU for testing searches : two families of tiled matmul, whose times are
 * staircases in the token count, and a cost model that is wrong about them in systematic ways.
 */
#ifndef BQ_TESTS_SEARCH_LANDSCAPE_H
#define BQ_TESTS_SEARCH_LANDSCAPE_H

#include "search/search.h"

enum { LANDSCAPE_AXES = 4, LANDSCAPE_PLANS = 540 };

typedef struct landscape {
    uint64_t seed; /* of the cost model's errors */
    int32_t values[LANDSCAPE_PLANS][LANDSCAPE_AXES];
    size_t kernels[LANDSCAPE_PLANS];
    bq_search_candidate candidates[LANDSCAPE_PLANS];
} landscape;

/* The candidates' priors are the estimates at `tokens`. */
void landscape_init(landscape *land, uint64_t seed, int64_t tokens);
/* INFINITY for the plans that fail. */
double landscape_time(const landscape *land, size_t plan, int64_t tokens);
double landscape_estimate(const landscape *land, size_t plan, int64_t tokens);
size_t landscape_best(const landscape *land, int64_t tokens);

/* Seeded draws: from 0 to just under 1, and standard normal. */
double draw_uniform(uint64_t *state);
double draw_normal(uint64_t *state);

#endif
