/* The hip_direct_matrix family: a few rows, unsorted, on the inline kernel. */
#include "hip/experts/engine.h"

static const bq_axis axes[] = {
    BQ_AXIS("tokens", 16),
    BQ_AXIS("streaming", 0, 1),
    MATMUL_AXES(""),
    MATMUL_AXES("down_"),
};

const bq_family bq_hip_direct_matrix = {
    .strategy = BQ_STRATEGY_INLINE,
    .code = BQ_CODE,
    .declines = bq_chain_declines,
    .runs = BQ_RUNS_SLOTS,
    BQ_CHAIN_MEMBERS,
};

static bq_recipe recipe_for(const bq_site *site)
{
    (void)site;
    return (bq_recipe){ &bq_hip_direct_matrix, &engine, true };
}
