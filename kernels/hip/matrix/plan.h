/* A plan of the hip_matrix family, and what follows from it. */
#ifndef BQ_HIP_MATRIX_PLAN_H
#define BQ_HIP_MATRIX_PLAN_H

#include "hip/sums/sums.h"

typedef union bq_matrix_plan {
    bq_params params;
    struct {
        int32_t tokens;    /* of a block's tile */
        int32_t strips;    /* of 32 rows, in one wave */
        int32_t row_waves; /* that divide the rows */
        int32_t k_groups;  /* of such waves, that divide each stage */
        int32_t records;   /* of a stage, for each group */
        int32_t streaming; /* weights pass the caches by */
        int32_t split;     /* blocks that divide K; chosen at launch */
        int32_t band;      /* token tiles that walk down the weights together; chosen at launch */
    };
} bq_matrix_plan;

/* How the numbers reach the instruction: in 16 bits, as pieces.cuh has it, or as floats. */
typedef struct bq_matrix_operands {
    int pieces, bytes;    /* of a value of x, and of each piece */
    int decode_registers; /* a thread's, roughly */
    bool whole_scales;    /* no reference is split off, so they may spread any distance */
} bq_matrix_operands;

/* Blocks a unit beyond which K is no longer divided. It bounds the workspace. */
enum { BQ_MATRIX_MOST_SPLIT_BLOCKS = 4 };

extern const bq_engine bq_matrix_engine;

/* For experts, on tiles of so many tokens. */
#define BQ_MATRIX_ROUTED_AXES(...)                                                                 \
    {                                                                                              \
        BQ_AXES(BQ_AXIS("tokens", __VA_ARGS__), BQ_AXIS("streaming", 0, 1)),                       \
            BQ_AXES(BQ_AXIS("strips", 1, 2), BQ_AXIS("row_waves", 1, 2, 4, 8),                     \
                    BQ_AXIS("k_groups", 1, 2, 4, 8), BQ_AXIS("records", 1, 2, 4))                  \
    }

static inline int bq_matrix_rows(const bq_matrix_plan *plan)
{
    return 32 * plan->strips * plan->row_waves;
}

static inline int bq_matrix_waves(const bq_matrix_plan *plan)
{
    return plan->row_waves * plan->k_groups;
}

static inline int bq_matrix_slabs(const bq_matrix_plan *plan) /* of 64 columns, in a stage */
{
    return plan->records * plan->k_groups;
}

/* plan.c */
const bq_matrix_operands *bq_matrix_operands_of(const bq_matmul *matmul);
int bq_matrix_registers(const bq_matmul *matmul, const bq_matrix_plan *plan);
int bq_matrix_shared_bytes(const bq_matmul *matmul, const bq_matrix_plan *plan);
int64_t bq_matrix_tiles(const bq_matmul *matmul, const bq_matrix_plan *plan, int64_t tokens);
int bq_matrix_split(const bq_matmul *matmul, const bq_matrix_plan *plan, int64_t tokens);
bq_gpu_order bq_matrix_order(const bq_matmul *matmul, const bq_params *params);
const char *bq_matrix_why_not(const bq_matmul *matmul, const bq_params *params);

/* cost.c */
extern const bq_cost_model bq_matrix_costs;
double bq_matrix_estimate_us(const bq_matmul *matmul, const bq_params *params, int64_t tokens);
void bq_matrix_propose(const bq_matmul *matmul, bq_proposals *proposals);

#endif
