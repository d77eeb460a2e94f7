/* The cuda_experts_fp8 family: experts on Hopper's W8A8 kernel. It declines no call. */
#include "cuda/experts/hooks.h"
#include "cuda/fp8/plan.h"

#define MATMUL_AXES(prefix)                                                                        \
    BQ_AXIS(prefix "rows", 64, 128, 192, 256), BQ_AXIS(prefix "multicast", 1, 2),                  \
        BQ_AXIS(prefix "stages", 3, 4, 5, 6, 7, 8, 9, 10, 11), BQ_AXIS(prefix "tail", 0, 1, 2)

static const bq_axis axes[] = {
    BQ_AXIS("tokens", 64, 128, 192, 256),
    BQ_AXIS("band", 4, 8, 16),
    BQ_AXIS("evict_first", 0, 1),
    BQ_CUDA_QUANTIZER_AXIS,
    MATMUL_AXES(""),
    MATMUL_AXES("down_"),
};

/* A strip for each warpgroup: fewer take nearly as long. */
static int width_step(int tokens)
{
    return BQ_FP8_STRIP_TOKENS * bq_fp8_groups(&(bq_fp8_plan){ .tokens = tokens });
}

static bq_recipe recipe_for(const bq_site *site)
{
    (void)site;
    static const bq_engine engine = { &bq_cuda_fp8,   bq_fp8_launch_step, bq_fp8_settle,
                                      bq_fp8_step_of, width_step,         bq_fp8_requantizes };
    return (bq_recipe){ &bq_cuda_experts_fp8, &engine, false };
}

const bq_family bq_cuda_experts_fp8 = {
    .name = "cuda_experts_fp8",
    .strategy = BQ_STRATEGY_INLINE,
    .layouts = bq_cuda_reads_rows,
    .code = BQ_CODE,
    .last_resort = true,
    .runs = BQ_RUNS_CHAINS | BQ_RUNS_QUANTIZED_ONLY,
    BQ_CHAIN_MEMBERS,
};
