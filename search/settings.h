/*
 * The constants of the Bayesian search. Every search uses bq_search_defaults; they are a struct
 * only so that the study behind them (benchmarks/search_holdout.c) can try others.
 */
#ifndef BQ_SEARCH_SETTINGS_H
#define BQ_SEARCH_SETTINGS_H

#include "search/search.h"

typedef struct bq_search_settings {
    double reach;     /* distance between candidates that differ wholly along every axis */
    double roundness; /* what being a power of two or not adds to an axis's distance */
    /* These two apply where there are no priors. */
    double optimism; /* deviations added to the mean when ranking candidates */
    double floor;    /* slower candidates count as this share of the median speed */
} bq_search_settings;

extern const bq_search_settings bq_search_defaults;

bq_search *bq_search_create_with(const bq_search_settings *settings, bq_search_kind kind,
                                 uint64_t seed, const bq_search_candidate *candidates,
                                 size_t count);

#endif
