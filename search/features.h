/*
 * How alike two candidates are: the covariance function of the search's Gaussian process.
 *
 * Each axis becomes up to three features: which value it has, how far up its values that is, and
 * whether that is a power of two, which hardware tends to favour. The distance between two
 * candidates of one group is the weighted sum of their features' gaps, each gap at most 1.
 * Candidates of different groups share only a common level and the reliability of their priors.
 */
#ifndef BQ_SEARCH_FEATURES_H
#define BQ_SEARCH_FEATURES_H

#include "search/settings.h"

/* Loops over every candidate get an AVX2 copy, which rounds exactly as the usual one does. */
#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__SANITIZE_THREAD__)
#define BQ_WIDE __attribute__((target_clones("avx2", "default")))
#else
#define BQ_WIDE
#endif

typedef struct bq_features {
    size_t count, group_count;
    size_t width;     /* features of the widest group; other groups' spare ones weigh nothing */
    uint32_t *groups; /* [candidate], numbered from 0 */
    float *columns;   /* [feature * count + candidate] */
    float *weights;   /* [group * width + feature] */
    float
        *log_priors; /* [candidate]: log(prior / least_prior), a middling one where it is missing */
    double least_prior; /* 0 if no candidate has a prior */
} bq_features;

/* Free the features even if this fails, which it does only for want of memory. */
bool bq_features_init(bq_features *features, const bq_search_settings *settings,
                      const bq_search_candidate *candidates, size_t count);
void bq_features_free(bq_features *features);

float bq_features_variance(const bq_features *features, size_t index);
/* The covariance of one candidate with each. */
void bq_features_covariances(const bq_features *features, size_t index, float *row);

#endif
