/*
 * The cuda_experts_dequant family: decode the active experts, then a 16-bit grouped GEMM. cuBLASLt
 * has none whose groups are on the device, so it is the device's best inline kernel with nothing
 * left to decode.
 */
#include "cuda/experts/hooks.h"

#define MATMUL_AXES(prefix)                                                                        \
    BQ_AXIS(prefix "rows", 64, 128, 256), BQ_AXIS(prefix "depth", 64, 128),                        \
        BQ_AXIS(prefix "stages", 3, 4, 6)

static const bq_axis axes[] = {
    BQ_AXIS("tokens", 16, 32, 64, 96, 128, 192, 256),
    MATMUL_AXES(""),
    MATMUL_AXES("down_"),
};

static bq_recipe recipe_for(const bq_site *site)
{
    return (bq_recipe){ &bq_cuda_experts_dequant,
                        site->device->caps.arch == 90 ? &bq_engine_wgmma : &bq_engine_mma, false };
}

const bq_family bq_cuda_experts_dequant = {
    .name = "cuda_experts_dequant",
    .strategy = BQ_STRATEGY_DEQUANT,
    .layouts = bq_cuda_reads_records,
    .code = BQ_CODE,
    .declines = bq_chain_declines,
    .runs = BQ_RUNS_CHAINS,
    BQ_CHAIN_MEMBERS,
};
