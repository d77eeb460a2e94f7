/*
 * How a workload's tokens are spread over experts, and calls drawn from that.
 */
#ifndef BQ_TUNER_PROBLEM_ROUTING_H
#define BQ_TUNER_PROBLEM_ROUTING_H

#include "bq_rows.h"

enum { BQ_MAX_COUNTED_EXPERTS = 1024 };

/* It holds no pointer, so it can be sent to a worker. All zeros is uniform. */
typedef struct bq_routing {
    char name[32]; /* "skew 1.2", "counts 5f0c..."; equal names are equal routings */
    double skew;   /* expert e is picked in proportion to (e + 1)^-skew */
    size_t count;  /* if not 0, in proportion to these instead */
    float counts[BQ_MAX_COUNTED_EXPERTS];
} bq_routing;

static inline const char *bq_routing_name(const bq_routing *routing)
{
    return routing ? routing->name : "uniform";
}

/* How many weights one expert has. A dense problem is one expert. */
static inline double bq_expert_weights(const bq_problem *problem)
{
    bq_geometry sizes = bq_problem_geometry(problem);
    if (!sizes.inputs)
        return (double)problem->n * (double)problem->k;
    return (double)sizes.inputs * (double)(sizes.width + problem->intermediate);
}

/*
 * The share of the experts that a call is expected to read; 1 with no experts. It is exact for
 * uniform routing, which NULL stands for.
 */
double bq_routing_reach(const bq_routing *routing, const bq_problem *problem, int64_t tokens);

/* One call's. Whatever the operation, `ids` has each pick's expert: for grouped, in order. */
typedef struct bq_draw {
    int32_t *ids;     /* [tokens, picks] */
    float *weights;   /* the same */
    int32_t *offsets; /* [experts + 1] */
} bq_draw;

/* A token's picks differ. Where too few experts can be picked, the rest are -1. */
bq_status bq_routing_draw(const bq_routing *routing, const bq_problem *problem, int64_t tokens,
                          uint64_t seed, const bq_draw *draw);

#endif
