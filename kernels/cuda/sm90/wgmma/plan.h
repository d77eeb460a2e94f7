/* A plan of the cuda_wgmma family, and what follows from it. */
#ifndef BQ_CUDA_WGMMA_PLAN_H
#define BQ_CUDA_WGMMA_PLAN_H

#include <stdio.h>

#include "cuda/driver/driver.h"
#include "gpu/matmul/engine.h"

/* As device code names it, so that the file is the same for both. */
#include "wgmma/arguments.h"

typedef union bq_wgmma_plan {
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
} bq_wgmma_plan;

enum { BQ_WGMMA_MOST_STAGES = 10 };

static inline int bq_wgmma_groups(const bq_wgmma_plan *plan)
{
    return plan->rows / 64 * plan->k_groups;
}

static inline int bq_wgmma_parts(const bq_wgmma_plan *plan)
{
    return plan->split * plan->k_groups;
}

/* Or else a cluster takes one tile. */
static inline bool bq_wgmma_is_persistent(const bq_wgmma_plan *plan, const bq_matmul *matmul)
{
    return bq_wgmma_parts(plan) == 1 && matmul->rows != BQ_ROWS_DIRECT;
}

/* Whether the kernel can cut tiles along K. Narrow ones gain nothing by it, where a cluster can
 * divide K. */
static inline bool bq_wgmma_shares_tiles(const bq_wgmma_plan *plan, const bq_matmul *matmul)
{
    return bq_wgmma_is_persistent(plan, matmul) &&
           (plan->tokens >= 48 || bq_matmul_is_listed(matmul));
}

/* plan.c */
int bq_wgmma_threads(const bq_wgmma_plan *plan);
/* Registers a thread after setmaxnreg, or 0 where the kernel does without. */
int bq_wgmma_consumer_registers(const bq_wgmma_plan *plan);
int bq_wgmma_producer_registers(const bq_wgmma_plan *plan);
int bq_wgmma_inbox_bytes(const bq_wgmma_plan *plan);
int bq_wgmma_stage_weight_bytes(const bq_wgmma_plan *plan, const bq_matmul *matmul);
int bq_wgmma_shared_bytes(const bq_wgmma_plan *plan, const bq_matmul *matmul);
const char *bq_wgmma_why_not(const bq_matmul *matmul, const bq_params *params);

/* How a call's tiles go to clusters, of which the GPU holds `resident` at once. */
typedef struct bq_wgmma_grid {
    bq_gpu_tiling tiling;
    bq_wgmma_deal deal;
    int64_t clusters;
} bq_wgmma_grid;

bq_wgmma_grid bq_wgmma_lay_out(const bq_wgmma_plan *plan, const bq_matmul *matmul, int64_t tokens,
                               int64_t resident);

/* launch.c. `define` writes a kernel's constants and instructions. */
typedef void bq_definer(FILE *text, const bq_matmul *matmul, const bq_params *params);
bq_source_text bq_hopper_source(const char *entry, const char *file, bq_definer *define,
                                const bq_matmul *matmul, const bq_params *params);
bq_status bq_wgmma_load(bq_matmul_plan *loaded, const bq_wgmma_plan *plan, int threads,
                        int shared_bytes);
size_t bq_wgmma_exchange_bytes(const bq_matmul_plan *loaded, const bq_wgmma_plan *plan, int groups);
/* Fills in `arguments`, and returns a launch that lacks them. */
bq_launch bq_wgmma_prepare(const bq_matmul_plan *loaded, const bq_wgmma_plan *plan,
                           const bq_matmul_call *call, bq_wgmma_call *arguments);

/* cost.c */
double bq_wgmma_estimate_us(const bq_matmul *matmul, const bq_params *params, int64_t tokens);
int64_t bq_wgmma_resident_clusters(const bq_matmul *matmul, const bq_wgmma_plan *plan);
/* The launch settings that usually do best with a plan's constants. */
void bq_wgmma_usual_settings(const bq_matmul *matmul, int64_t tokens, bq_wgmma_plan *plan);

/* propose.c */
void bq_wgmma_propose(const bq_matmul *matmul, bq_proposals *proposals);

#endif
