/*
 * What every family that runs experts or epilogues must do. The suite is a list of examples, known
 * before any runs, so that their kernels can all be compiled at once.
 *
 *     conformance.c   the options, and the examples that cross operations with formats and types
 *     plans.c         samples plans, and binds them
 *     scenarios.c     the calls that an ordinary example makes
 *     extremes.c      examples with many experts or rows, wide scales and float outputs
 *     streams.c       graphs and dependent launch
 *     bugs.c          failures that other projects have had
 */
#ifndef BQ_TESTS_EXPERTS_CONFORMANCE_H
#define BQ_TESTS_EXPERTS_CONFORMANCE_H

#include "tests/support/layers.h"

/* An initialiser, which a static table can hold. */
#define PROBLEM(...)                                                                               \
    {                                                                                              \
        .size = sizeof(bq_problem), __VA_ARGS__                                                    \
    }

enum { LEAST_OUTPUTS = 4096 }; /* for the L2 bound to be fair */

typedef struct choices {
    int plans, seed;
    bool small, vast;
    char **families; /* ends with NULL; all of them if it is empty */
} choices;

extern choices chosen;

/* An operation under test, and all of its outputs that were compared. */
typedef struct entrant {
    const bq_op *op;         /* NULL ends a list */
    const bq_family *family; /* NULL for the dispatched operation */
    size_t declined;
    bq_tally tally;
} entrant;

typedef enum extent { ALSO_SMALL = 1, ONLY_VAST } extent;

typedef struct example {
    const char *name; /* NULL ends a list */
    bq_problem problem;
    void (*check)(const struct example *self, const layer *weights, entrant *entrants);
    void (*prepare)(layer *weights); /* optional; before they are packed */
    int64_t tokens;                  /* of its largest call */
    bool dispatch;                   /* the dispatched operation takes part, with all its kernels */
    bool dependent_launch;
    extent extent;
} example;

extern const example extreme_examples[], stream_examples[], bug_examples[];

/* plans.c */
bool is_chosen(const char *family);
void preload(const example *examples, size_t count);
entrant *bind_entrants(const example *self, const layer *weights);

/* scenarios.c. Checks one call, and returns its outputs; NULL if a plan declines it. */
const float *check_call(const layer *self, entrant *who, const bq_args *args,
                        const bq_answer *answers, uint8_t garbage);
void check_entrants(const layer *self, entrant *entrants, const bq_args *args, uint8_t garbage);
void expect_same_bits(const layer *self, const entrant *who, const float *a, const float *b,
                      int64_t tokens);
void with_one_expert(const layer *self, bq_args *args);
void with_bad_ids(const layer *self, bq_args *args);
enum { SCENARIO_EXPERTS = 5, SCENARIO_TOKENS = 73 };
void check_scenarios(const example *self, const layer *weights, entrant *entrants);

/* streams.c */
void check_graph(const example *self, const layer *weights, entrant *entrants);

#endif
