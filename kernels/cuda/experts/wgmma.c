/* The cuda_experts_wgmma family: experts on Hopper's inline kernel. */
#include "cuda/experts/hooks.h"

#define MATMUL_AXES(prefix)                                                                        \
    BQ_AXIS(prefix "rows", 64, 128, 192, 256), BQ_AXIS(prefix "depth", 64, 128, 256),              \
        BQ_AXIS(prefix "multicast", 1, 2), BQ_AXIS(prefix "stages", 2, 3, 4, 5, 6, 7, 8, 9, 10),   \
        BQ_AXIS(prefix "tail", 0, 1, 2)

static const bq_axis axes[] = {
    BQ_AXIS("tokens", 8, 16, 24, 32, 48, 64, 80, 96, 128, 160, 192, 224, 256),
    BQ_AXIS("band", 4, 8, 16),
    BQ_AXIS("evict_first", 0, 1),
    MATMUL_AXES(""),
    MATMUL_AXES("down_"),
};

static bq_recipe recipe_for(const bq_site *site)
{
    (void)site;
    return (bq_recipe){ &bq_cuda_experts_wgmma, &bq_engine_wgmma, false };
}

const bq_family bq_cuda_experts_wgmma = {
    .name = "cuda_experts_wgmma",
    .strategy = BQ_STRATEGY_INLINE,
    .layouts = bq_cuda_reads_records,
    .code = BQ_CODE,
    .declines = bq_chain_declines,
    .runs = BQ_RUNS_CHAINS | BQ_RUNS_QUANTIZED,
    BQ_CHAIN_MEMBERS,
};
