/* A plan of the cuda_fp8 family, and what follows from it. */
#ifndef BQ_CUDA_FP8_PLAN_H
#define BQ_CUDA_FP8_PLAN_H

#include "cuda/rows/rows.h"
#include "cuda/sm90/wgmma/plan.h"

/* As device code names it, so that the file is the same for both. */
#include "fp8/arguments.h"

/* The axes mean what those of cuda_wgmma do. */
typedef union bq_fp8_plan {
    bq_params params;
    struct {
        int32_t rows, tokens, multicast, stages, band, evict_first, tail, split;
    };
} bq_fp8_plan;

#define BQ_FP8_FORMATS                                                                             \
    (BQ_FORMAT_BIT(BQ_FORMAT_FP8_TENSOR) | BQ_FORMAT_BIT(BQ_FORMAT_FP8_CHANNEL) |                  \
     BQ_FORMAT_BIT(BQ_FORMAT_FP8_BLOCK))

enum { BQ_FP8_MOST_STAGES = 12, BQ_FP8_STRIP_TOKENS = 64, BQ_FP8_CELL_BYTES = 16 };

#define BQ_FP8_AXES                                                                                \
    BQ_AXES(BQ_AXIS("rows", 64, 96, 128, 192, 256), BQ_AXIS("tokens", 64, 128, 192, 256),          \
            BQ_AXIS("multicast", 1, 2),                                                            \
            BQ_AXIS("stages", 3, 4, 5, 6, 7, 8, 9, 10, 11, BQ_FP8_MOST_STAGES),                    \
            BQ_AXIS("band", 4, 8, 16), BQ_AXIS("evict_first", 0, 1), BQ_AXIS("tail", 0, 1, 2),     \
            BQ_AXIS("split", 1, 2, 4))
#define BQ_FP8_EXPERTS_AXES                                                                        \
    {                                                                                              \
        BQ_AXES(BQ_AXIS("tokens", 64, 128, 192, 256), BQ_AXIS("band", 4, 8, 16),                   \
                BQ_AXIS("evict_first", 0, 1)),                                                     \
            BQ_AXES(BQ_AXIS("rows", 64, 128, 192, 256), BQ_AXIS("multicast", 1, 2),                \
                    BQ_AXIS("stages", 3, 4, 5, 6, 7, 8, 9, 10, 11), BQ_AXIS("tail", 0, 1, 2))      \
    }

extern const bq_engine bq_fp8_engine;

static inline bool bq_fp8_suits_tma(const void *rows, int64_t pitch)
{
    return ((uintptr_t)rows | pitch) % BQ_FP8_CELL_BYTES == 0 && !(pitch >> 40);
}

static inline int bq_fp8_groups(const bq_fp8_plan *plan)
{
    return plan->tokens > 192 ? 2 : plan->tokens / BQ_FP8_STRIP_TOKENS;
}

static inline int bq_fp8_strips(const bq_fp8_plan *plan)
{
    return plan->tokens / BQ_FP8_STRIP_TOKENS / bq_fp8_groups(plan);
}

/* That one instruction takes. */
static inline int bq_fp8_step_rows(const bq_fp8_plan *plan)
{
    return plan->rows == 256 ? 128 : plan->rows;
}

/* A thread's totals, and the sums of one step. */
static inline int bq_fp8_floats(const bq_fp8_plan *plan)
{
    return (bq_fp8_strips(plan) * plan->rows + bq_fp8_step_rows(plan)) / 2;
}

/* Whether the warps that move data are a whole warpgroup, which gives its registers away. */
static inline bool bq_fp8_borrows(const bq_fp8_plan *plan)
{
    return bq_fp8_groups(plan) > 1 && bq_fp8_floats(plan) > 64;
}

static inline int bq_fp8_ring_bytes(const bq_fp8_plan *plan)
{
    return 1024 + plan->stages * ((plan->rows + plan->tokens) * BQ_FP8_DEPTH + 4 * plan->tokens);
}

/* For the code that deals out tiles. */
static inline bq_tma_plan bq_fp8_dealing(const bq_fp8_plan *plan)
{
    return (bq_tma_plan){ .rows = plan->rows,
                          .tokens = plan->tokens,
                          .depth = BQ_FP8_DEPTH,
                          .k_groups = 1,
                          .split = plan->split,
                          .multicast = plan->multicast,
                          .stages = plan->stages,
                          .band = plan->band,
                          .evict_first = plan->evict_first,
                          .tail = plan->tail };
}

/* Whether a tile's outputs are one block of the next matmul's x. output.cuh has the same rule. */
static inline bool bq_fp8_requantizes(const bq_matmul *matmul, const bq_params *params)
{
    return matmul->rows == BQ_ROWS_LISTED && matmul->format == BQ_FORMAT_FP8_BLOCK &&
           matmul->function &&
           (bq_fp8_plan){ *params }.rows == (matmul->gating ? 2 : 1) * BQ_FP8_DEPTH;
}

/* engine.c. The room for a tile of y, where its form suits TMA and the ring leaves that; or 0. */
int bq_fp8_staged_bytes(const bq_matmul *matmul, const bq_fp8_plan *plan);

const char *bq_fp8_why_not(const bq_matmul *matmul, const bq_params *params);

/* Defines ptx.cuh's wgmma, for a second operand of this width. The first may be in registers. */
void bq_fp8_write_instruction(FILE *text, int width, bool holds_x);

/* launch.c. The codes of x are aligned to 16 bytes, like their pitch. `staged` is for y. */
bq_status bq_fp8_launch(const bq_matmul_plan *loaded, const bq_tma_plan *dealing, bool staged,
                        const bq_matmul_call *call, bq_stream stream);

/* cost.c */
extern const bq_cost_model bq_fp8_costs;
double bq_fp8_estimate_us(const bq_matmul *matmul, const bq_params *params, int64_t tokens);
/* Sets all but the tile, `multicast`, `tail` and `split` to what usually does best. */
void bq_fp8_settle(const bq_matmul *matmul, int64_t tokens, bq_params *params);
void bq_fp8_propose(const bq_matmul *matmul, bq_proposals *proposals);

#endif
