/* The qmma engine's plans are those of the mma engine. */
#ifndef BQ_CUDA_QMMA_H
#define BQ_CUDA_QMMA_H

#include "cuda/sm80/mma/plan.h"

extern const bq_engine bq_qmma_engine;

static inline bool bq_qmma_has_scales(const bq_caps *caps) /* in its instructions */
{
    return caps->arch / 10 == 12;
}

/* engine.c. A thread's, roughly. */
int bq_qmma_registers(const bq_matmul *matmul, const bq_mma_plan *plan);

/* cost.c */
extern const bq_cost_model bq_qmma_costs;
double bq_qmma_estimate_us(const bq_matmul *matmul, const bq_params *params, int64_t tokens);
void bq_qmma_propose(const bq_matmul *matmul, bq_proposals *proposals);

#endif
