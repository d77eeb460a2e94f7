/* The cuda_experts_plain family: FP32 arithmetic for the calls that the others decline. */
#include "cuda/experts/hooks.h"

static const bq_axis axes[] = {
    BQ_AXIS("tokens", 1, 4, 16, 32),
    BQ_AXIS("k_groups", 1, 2, 4, 8),
};

static bq_recipe recipe_for(const bq_site *site)
{
    (void)site;
    static const bq_engine engine = { .family = &bq_cuda_plain, .launch = bq_plain_launch_step };
    return (bq_recipe){ &bq_cuda_experts_plain, &engine, false };
}

const bq_family bq_cuda_experts_plain = {
    .name = "cuda_experts_plain",
    .strategy = BQ_STRATEGY_INLINE,
    .layouts = bq_cuda_reads_records,
    .code = BQ_CODE,
    .last_resort = true,
    .runs = BQ_RUNS_CHAINS | BQ_RUNS_QUANTIZED,
    BQ_CHAIN_MEMBERS,
};
