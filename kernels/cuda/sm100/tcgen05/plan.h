/* A plan of the tcgen05 or the scaled engine, and what follows from it. */
#ifndef BQ_CUDA_TCGEN05_PLAN_H
#define BQ_CUDA_TCGEN05_PLAN_H

#include "cuda/tma/tma.h"

typedef union bq_tcgen05_plan {
    bq_params params;
    struct {
        /* Constants of the kernel. */
        int32_t tokens;
        int32_t depth;     /* columns of K in a stage, and so for each barrier */
        int32_t teams;     /* pairs of warpgroups that decode, and divide each stage */
        int32_t finishers; /* 1 if a warpgroup of its own does the epilogue */
        int32_t blocks;    /* that multiply as one: 2 for cta_group::2 */
        int32_t split;
        /* Chosen at launch, and as in bq_tma_plan. */
        int32_t stages, prefetch_kb, band, evict_first;
    };
} bq_tcgen05_plan;

enum { BQ_TCGEN05_ROWS = 128, BQ_TCGEN05_MOST_STAGES = 12 };

static inline bq_tma_plan bq_tcgen05_dealing(const bq_tcgen05_plan *plan)
{
    return (bq_tma_plan){ .rows = BQ_TCGEN05_ROWS,
                          .tokens = plan->tokens,
                          .depth = plan->depth,
                          .k_groups = 1,
                          .split = plan->split,
                          .multicast = plan->blocks,
                          .stages = plan->stages,
                          .prefetch_kb = plan->prefetch_kb,
                          .band = plan->band,
                          .evict_first = plan->evict_first };
}

/* How a block uses tensor memory; see memory.cuh. */
typedef struct bq_tcgen05_columns {
    int allocated, sets, buffers;
} bq_tcgen05_columns;

/* plan.c */
bq_tcgen05_columns bq_tcgen05_columns_of(const bq_matmul *matmul, const bq_tcgen05_plan *plan);
int bq_tcgen05_x_bits(const bq_matmul *matmul); /* of each operand, as the tensor cores get it */
/* Whether each stage's sums are scaled and added up in registers. */
bool bq_tcgen05_promotes(const bq_matmul *matmul);
int bq_tcgen05_stage_scale_bytes(const bq_matmul *matmul, const bq_tcgen05_plan *plan);
int bq_tcgen05_ring_bytes(const bq_matmul *matmul, const bq_tcgen05_plan *plan);
/* The block's share of shared memory, which is at least its share of tensor memory. */
int bq_tcgen05_least_bytes(const bq_matmul *matmul, const bq_tcgen05_plan *plan);
bq_gpu_order bq_tcgen05_order(const bq_matmul *matmul, const bq_params *params);
const char *bq_tcgen05_why_not(const bq_matmul *matmul, const bq_params *params);

/* cost.c */
extern const bq_cost_model bq_tcgen05_costs;
double bq_tcgen05_estimate_us(const bq_matmul *matmul, const bq_params *params, int64_t tokens);
void bq_tcgen05_settle(const bq_matmul *matmul, int64_t tokens, bq_params *params);
void bq_tcgen05_propose(const bq_matmul *matmul, bq_proposals *proposals);

#endif
