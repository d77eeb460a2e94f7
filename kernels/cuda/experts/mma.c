/* The cuda_experts_mma family: experts on the inline kernel for every GPU from sm_80. */
#include "cuda/experts/hooks.h"

#define MATMUL_AXES(prefix)                                                                        \
    BQ_AXIS(prefix "rows", 64, 128, 256), BQ_AXIS(prefix "depth", 64, 128, 256),                   \
        BQ_AXIS(prefix "row_teams", 1, 2), BQ_AXIS(prefix "stages", 3, 4),                         \
        BQ_AXIS(prefix "split", 1, 2, 4)

static const bq_axis axes[] = {
    BQ_AXIS("tokens", 8, 16, 24, 32, 48, 64, 96, 128),
    MATMUL_AXES(""),
    MATMUL_AXES("down_"),
};

static bq_recipe recipe_for(const bq_site *site)
{
    (void)site;
    return (bq_recipe){ &bq_cuda_experts_mma, &bq_engine_mma, false };
}

const bq_family bq_cuda_experts_mma = {
    .name = "cuda_experts_mma",
    .strategy = BQ_STRATEGY_INLINE,
    .layouts = bq_cuda_reads_records,
    .code = BQ_CODE,
    .declines = bq_chain_declines,
    .runs = BQ_RUNS_CHAINS | BQ_RUNS_QUANTIZED,
    BQ_CHAIN_MEMBERS,
};
