/* The cuda_direct_wgmma family: a few rows, unsorted, on Hopper's inline kernel. */
#include "cuda/experts/hooks.h"

#define MATMUL_AXES(prefix)                                                                        \
    BQ_AXIS(prefix "rows", 64, 128, 192, 256), BQ_AXIS(prefix "depth", 128, 256, 512),             \
        BQ_AXIS(prefix "k_groups", 1, 2), BQ_AXIS(prefix "split", 1, 2, 4),                        \
        BQ_AXIS(prefix "stages", 2, 3, 4, 5, 6, 7, 8, 9, 10)

static const bq_axis axes[] = {
    BQ_AXIS("tokens", 8),
    BQ_AXIS("evict_first", 0, 1),
    MATMUL_AXES(""),
    MATMUL_AXES("down_"),
};

static bq_recipe recipe_for(const bq_site *site)
{
    (void)site;
    return (bq_recipe){ &bq_cuda_direct_wgmma, &bq_engine_wgmma, true };
}

const bq_family bq_cuda_direct_wgmma = {
    .name = "cuda_direct_wgmma",
    .strategy = BQ_STRATEGY_INLINE,
    .layouts = bq_cuda_reads_records,
    .code = BQ_CODE,
    .declines = bq_chain_declines,
    .runs = BQ_RUNS_SLOTS,
    BQ_CHAIN_MEMBERS,
};
