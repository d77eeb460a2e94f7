/* A plan of the cuda_wgmma family, and what follows from it. */
#ifndef BQ_CUDA_WGMMA_PLAN_H
#define BQ_CUDA_WGMMA_PLAN_H

#include "cuda/tma/tma.h"

enum { BQ_WGMMA_MOST_STAGES = 10 };

/* Whether the kernel can cut tiles along K. Narrow ones gain nothing by it, where a cluster can
 * divide K. */
static inline bool bq_wgmma_shares_tiles(const bq_tma_plan *plan, const bq_matmul *matmul)
{
    return bq_tma_is_persistent(plan, matmul) &&
           (plan->tokens >= 48 || bq_matmul_is_listed(matmul));
}

/*
 * Of a kernel on block.cuh. A cut tail depends on the tokens. Groups that divide a stage do not,
 * but are too slow at many tokens to serve every count.
 */
static inline bq_gpu_order bq_wgmma_order_of(const char *arithmetic, const bq_tma_plan *plan)
{
    return (bq_gpu_order){ plan->tail || plan->k_groups > 1 ? NULL : arithmetic, plan->depth, 1,
                           plan->split, 0 };
}

/* plan.c */
/* Whether the main loop is narrow.cuh's. */
bool bq_wgmma_is_narrow(const bq_tma_plan *plan, const bq_matmul *matmul);
int bq_wgmma_threads(const bq_tma_plan *plan);
/* Registers a thread after setmaxnreg, or 0 where the kernel does without. */
int bq_wgmma_consumer_registers(const bq_tma_plan *plan);
int bq_wgmma_producer_registers(const bq_tma_plan *plan);
int bq_wgmma_stage_weight_bytes(const bq_tma_plan *plan, const bq_matmul *matmul);
/* As HALVES in tma/records.cuh. */
bool bq_wgmma_halves_a_pair(const bq_tma_plan *plan, const bq_matmul *matmul);
int bq_wgmma_shared_bytes(const bq_tma_plan *plan, const bq_matmul *matmul);
/* The part of why_not that every kernel on block.cuh shares. */
const char *bq_wgmma_why_not_dealt(const bq_tma_plan *plan, const bq_matmul *matmul);
bool bq_wgmma_sums_squares(const bq_matmul *matmul, const bq_params *params);
const char *bq_wgmma_why_not(const bq_matmul *matmul, const bq_params *params);

/* cost.c */
extern const bq_cost_model bq_wgmma_costs;
double bq_wgmma_estimate_us(const bq_matmul *matmul, const bq_params *params, int64_t tokens);
int64_t bq_wgmma_resident_clusters(const bq_matmul *matmul, const bq_tma_plan *plan);
/* The launch settings that usually do best with a plan's constants. */
void bq_wgmma_usual_settings(const bq_matmul *matmul, int64_t tokens, bq_tma_plan *plan);

/* propose.c */
void bq_wgmma_propose(const bq_matmul *matmul, bq_proposals *proposals);

#endif
