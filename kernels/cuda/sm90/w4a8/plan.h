/* A plan of the w4a8 engine is a bq_tma_plan, whose axes mean what those of wgmma do. */
#ifndef BQ_CUDA_W4A8_PLAN_H
#define BQ_CUDA_W4A8_PLAN_H

#include "cuda/sm90/fp8/plan.h"

/* engine.c */
extern const bq_engine bq_w4a8_engine;
int bq_w4a8_shared_bytes(const bq_matmul *matmul, const bq_tma_plan *plan);
int bq_w4a8_blocks_per_unit(const bq_matmul *matmul, const bq_tma_plan *plan);
const char *bq_w4a8_why_not(const bq_matmul *matmul, const bq_params *params);

/* cost.c */
extern const bq_cost_model bq_w4a8_costs;
double bq_w4a8_estimate_us(const bq_matmul *matmul, const bq_params *params, int64_t tokens);
void bq_w4a8_settle(const bq_matmul *matmul, int64_t tokens, bq_params *params);
void bq_w4a8_propose(const bq_matmul *matmul, bq_proposals *proposals);

#endif
