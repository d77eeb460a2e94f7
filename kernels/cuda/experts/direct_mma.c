/* The cuda_direct_mma family: a few rows, unsorted, on the inline kernel for every GPU from sm_80.
 */
#include "cuda/experts/hooks.h"

#define MATMUL_AXES(prefix)                                                                        \
    BQ_AXIS(prefix "rows", 64, 128), BQ_AXIS(prefix "depth", 128, 256, 512),                       \
        BQ_AXIS(prefix "row_teams", 1, 2), BQ_AXIS(prefix "k_groups", 1, 2, 4),                    \
        BQ_AXIS(prefix "stages", 3, 4, 6), BQ_AXIS(prefix "split", 1, 2, 4)

static const bq_axis axes[] = {
    BQ_AXIS("tokens", 8),
    MATMUL_AXES(""),
    MATMUL_AXES("down_"),
};

static bq_recipe recipe_for(const bq_site *site)
{
    (void)site;
    return (bq_recipe){ &bq_cuda_direct_mma, &bq_engine_mma, true };
}

const bq_family bq_cuda_direct_mma = {
    .name = "cuda_direct_mma",
    .strategy = BQ_STRATEGY_INLINE,
    .layouts = bq_cuda_reads_records,
    .code = BQ_CODE,
    .declines = bq_chain_declines,
    .runs = BQ_RUNS_SLOTS,
    BQ_CHAIN_MEMBERS,
};
