/*
 * Ask/tell search for the fastest of an explicit list of candidates.
 *
 * The search never measures anything: it names a candidate, and the caller reports its time. So a
 * device and a recorded space drive the very same code. The same candidates, seed and calls give
 * the same answers. Times may be in any one unit. One thread at a time may use a search.
 */
#ifndef BQ_SEARCH_SEARCH_H
#define BQ_SEARCH_SEARCH_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define BQ_SEARCH_NONE SIZE_MAX

typedef enum bq_search_kind {
    BQ_SEARCH_BAYESIAN,   /* "model": a Gaussian process picks each trial */
    BQ_SEARCH_RANDOM,     /* a seeded shuffle */
    BQ_SEARCH_EXHAUSTIVE, /* best prior first, then list order */
    BQ_SEARCH_KINDS,
} bq_search_kind;

extern const char *const bq_search_kind_names[BQ_SEARCH_KINDS];

typedef struct bq_search_candidate {
    size_t group;          /* any label; candidates with the same one have the same axes */
    size_t axis_count;     /* may be 0 */
    const int32_t *values; /* as the kernel sees them: 128, not "the third" */
    double prior;          /* an estimate of the time; 0 if there is none */
} bq_search_candidate;

typedef struct bq_search bq_search;

/* Copies what it needs. NULL if out of memory; no later call can fail. */
bq_search *bq_search_create(bq_search_kind kind, uint64_t seed,
                            const bq_search_candidate *candidates, size_t count);
void bq_search_destroy(bq_search *search);

/*
 * The candidate to time next, among those with allowed[index] set (NULL allows all): those that are
 * compiled, say, or those of one strategy. BQ_SEARCH_NONE if every one of them has been asked or
 * told. Several asks may be outstanding.
 */
size_t bq_search_ask(bq_search *search, const bool *allowed);

/*
 * A time that is not positive and finite (NAN, say) is a failure. The candidate need not have been
 * asked, which is how a run resumes. Telling it again replaces its time.
 */
void bq_search_tell(bq_search *search, size_t index, double time);

/*
 * What to compile next: writes up to `limit` untried candidates with allowed[index] set, most
 * promising first, and returns how many. `kernels`, if not NULL, labels each candidate with what it
 * needs compiled, and no two results share a label. Marks nothing as asked.
 */
size_t bq_search_wanted(bq_search *search, const bool *allowed, const size_t *kernels,
                        size_t *wanted, size_t limit);

/*
 * The fraction of the best time so far that the best next trial among `allowed` is expected to
 * save: 0.01 is 1%. It is 1 until something has succeeded, and 0 only when nothing is left to ask.
 * Random and exhaustive searches predict nothing, and give the fraction of candidates untried.
 */
double bq_search_gain(bq_search *search, const bool *allowed);

#endif
