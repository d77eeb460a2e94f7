/* What the engines that load by TMA share on the host: a plan, its grid and its launch. */
#ifndef BQ_CUDA_TMA_H
#define BQ_CUDA_TMA_H

#include <stdio.h>

#include "cuda/driver/driver.h"
#include "gpu/matmul/engine.h"

/* As device code names it, so that the file is the same for both. */
#include "tma/arguments.h"

typedef union bq_tma_plan {
    bq_params params;
    struct {
        /* Constants of the kernel. */
        int32_t rows;      /* of weights, a block: one warpgroup for each 64 */
        int32_t tokens;    /* a block */
        int32_t depth;     /* columns of K in one stage of the ring */
        int32_t k_groups;  /* warpgroups that have the same rows and divide each stage */
        int32_t split;     /* blocks of a cluster that divide K */
        int32_t multicast; /* or blocks of a cluster that share their activations */
        /* Chosen at launch. */
        int32_t stages;
        int32_t prefetch_kb; /* of a block's weights, asked of L2 before its barriers exist */
        int32_t band;        /* token tiles that walk down the weights together */
        int32_t evict_first; /* weights leave L2 before anything else */
        int32_t tail;        /* waves, counted from the last, whose tiles may be cut along K */
    };
} bq_tma_plan;

static inline int bq_tma_groups(const bq_tma_plan *plan)
{
    return plan->rows / 64 * plan->k_groups;
}

static inline int bq_tma_parts(const bq_tma_plan *plan)
{
    return plan->split * plan->k_groups;
}

/* Or else a cluster takes one tile. */
static inline bool bq_tma_is_persistent(const bq_tma_plan *plan, const bq_matmul *matmul)
{
    return bq_tma_parts(plan) == 1 && matmul->rows != BQ_ROWS_DIRECT;
}

/* Rows of x in one copy, for a block that has room for `held`. TMA is slow past the end of x. */
static inline int bq_tma_box_tokens(int held, const bq_matmul_call *call)
{
    return (int)bq_min(held, bq_round_up(call->x.count, 8));
}

int bq_tma_inbox_bytes(const bq_tma_plan *plan);
int bq_tma_usable_units(const bq_caps *caps, const bq_tma_plan *plan);

/* How a call's tiles go to clusters, of which the GPU holds `resident` at once. */
typedef struct bq_tma_grid {
    bq_gpu_tiling tiling;
    bq_tma_deal deal;
    int64_t clusters;
} bq_tma_grid;

bq_tma_grid bq_tma_lay_out(const bq_tma_plan *plan, const bq_matmul *matmul, int64_t tokens,
                           int64_t resident);

/* `define` writes a kernel's constants and instructions. */
typedef void bq_definer(FILE *text, const bq_matmul *matmul, const bq_params *params);
bq_source_text bq_tma_source(const char *entry, const char *file, bq_definer *define,
                             const bq_matmul *matmul, const bq_params *params);
bq_status bq_tma_load(bq_matmul_plan *loaded, const bq_tma_plan *plan, int threads,
                      int shared_bytes);
size_t bq_tma_exchange_bytes(const bq_matmul_plan *loaded, const bq_tma_plan *plan, int groups);
/* Fills in `arguments`, and returns a launch that lacks them. */
bq_launch bq_tma_prepare(const bq_matmul_plan *loaded, const bq_tma_plan *plan,
                         const bq_matmul_call *call, bq_tma_call *arguments);

/* The whole launch of a kernel on records.cuh. */
bq_status bq_tma_launch_records(const bq_matmul_plan *loaded, const bq_tma_plan *plan,
                                int box_tokens, const bq_matmul_call *call, bq_stream stream);

/* An engine's hooks, where its plans are a bq_tma_plan with a warpgroup for each 64 rows. */
size_t bq_tma_workspace_bytes(const bq_matmul_plan *loaded, int64_t tokens);
bq_status bq_tma_launch(const bq_matmul_plan *loaded, const bq_matmul_call *call, bq_stream stream);

#endif
