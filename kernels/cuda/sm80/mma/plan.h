/* A plan of the mma or the qmma engine, and what follows from it. */
#ifndef BQ_CUDA_MMA_PLAN_H
#define BQ_CUDA_MMA_PLAN_H

#include "cuda/driver/driver.h"
#include "gpu/matmul/engine.h"

typedef union bq_mma_plan {
    bq_params params;
    struct {
        int32_t rows, tokens; /* of a block's tile */
        int32_t depth;        /* columns of K in one stage of the ring */
        int32_t row_teams;    /* of four warps, that divide the rows */
        int32_t k_groups;     /* of such teams, that divide each stage */
        int32_t stages;
        int32_t split; /* blocks that divide K; chosen at launch */
    };
} bq_mma_plan;

/* Blocks a multiprocessor beyond which K is no longer divided. It bounds the workspace. */
enum { BQ_MMA_MOST_SPLIT_WAVES = 4 };

static inline int bq_mma_threads(const bq_mma_plan *plan)
{
    return 128 * plan->row_teams * plan->k_groups;
}

/* A thread's registers, roughly: its sums, then codes and operands for each strip of 16 rows. */
static inline int bq_mma_registers(const bq_mma_plan *plan)
{
    int strips = plan->rows / 64 / plan->row_teams;
    return strips * (plan->tokens / 2 + 20) + 44;
}

/* In a stage. Codes come with a word of scales for each token and four blocks, or one float. */
static inline int bq_mma_x_bytes(const bq_mma_plan *plan, const bq_matmul *matmul)
{
    if (matmul->x != BQ_X_CODES)
        return plan->tokens * plan->depth * 2;
    const bq_format_info *info = bq_format_describe(matmul->x_format);
    int64_t word_columns = info->block_columns * (info->scale_type == BQ_SCALE_F32 ? 1 : 4);
    int words = word_columns ? (int)bq_ceil_div(plan->depth, word_columns) : 0;
    return plan->tokens * (plan->depth * info->code_bits / 8 + 4 * words);
}

/* The ring, or else the sums that the groups add up in its place. */
static inline int bq_mma_shared_bytes(const bq_mma_plan *plan, const bq_matmul *matmul)
{
    int records = plan->rows / 64 * (plan->depth / 64);
    int stage_bytes = bq_mma_x_bytes(plan, matmul) + records * bq_matmul_record_bytes(matmul);
    return (int)bq_max(plan->stages * bq_ceil_div(stage_bytes, 128) * 128,
                       (plan->k_groups - 1) * plan->rows * plan->tokens * 4);
}

static inline int64_t bq_mma_tiles(const bq_mma_plan *plan, const bq_matmul *matmul, int64_t tokens)
{
    return bq_ceil_div(bq_matmul_padded_rows(matmul), plan->rows) *
           bq_ceil_div(tokens, plan->tokens);
}

static inline int bq_mma_split(const bq_mma_plan *plan, const bq_matmul *matmul, int64_t tokens)
{
    int64_t room = BQ_MMA_MOST_SPLIT_WAVES * matmul->device->caps.units;
    return (int)bq_max(1, bq_min(plan->split, room / bq_mma_tiles(plan, matmul, tokens)));
}

/* A split depends on the tokens, as above. */
static inline bq_gpu_order bq_mma_order_of(const char *arithmetic, const bq_mma_plan *plan)
{
    return (bq_gpu_order){ plan->split > 1 ? NULL : arithmetic, plan->depth, plan->k_groups, 1, 0 };
}

extern const bq_engine bq_mma_engine;

/* engine.c: all of why_not but the registers, and the hooks that both engines have. */
const char *bq_mma_why_not_ring(const bq_matmul *matmul, const bq_mma_plan *plan);
const char *bq_mma_why_not(const bq_matmul *matmul, const bq_params *params);
char *bq_mma_source(const bq_matmul *matmul, const bq_params *params, const char *file);
bq_status bq_mma_load(bq_matmul_plan *loaded);
size_t bq_mma_workspace_bytes(const bq_matmul_plan *loaded, int64_t tokens);
bq_status bq_mma_launch(const bq_matmul_plan *loaded, const bq_matmul_call *call, bq_stream stream);

/* cost.c. `slab_clocks` is a block's time for 64 columns, with a multiprocessor to itself. */
double bq_mma_time_us(const bq_matmul *matmul, const bq_mma_plan *plan, int64_t tokens,
                      double slab_clocks, int registers);
extern const bq_cost_model bq_mma_costs;
double bq_mma_estimate_us(const bq_matmul *matmul, const bq_params *params, int64_t tokens);
/* Steps through every combination of the engine's axes. False past the last. */
bool bq_mma_plan_at(const bq_engine *engine, size_t index, bq_mma_plan *plan);
/* Whether its tile suits this many tokens, and its division of K would be kept. */
bool bq_mma_suits(const bq_matmul *matmul, const bq_mma_plan *plan, int64_t tokens);
void bq_mma_propose(const bq_matmul *matmul, bq_proposals *proposals);

#endif
