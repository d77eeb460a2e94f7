/*
 * The step that turns x's sums of squares into a factor for each token. A narrow tile does that
 * itself, while it waits for x. Every wide tile along n would have to repeat it for many tokens.
 */
#include "gpu/chain/chain.h"

enum { THREADS = BQ_GPU_FACTORING_THREADS };

static const double FACTORS_US = 1.5;

static size_t sources(const bq_chain *chain, const bq_stage *stage,
                      bq_source_text texts[BQ_STEP_KERNELS])
{
    (void)stage;
    bq_matmul norm = { .k = chain->first.k, .finishes_norm = true };
    texts[0] = (bq_source_text){ "factors", bq_matmul_source(&norm, "chain/factors.cu", "") };
    return 1;
}

static double estimate_us(const bq_chain *chain, const bq_stage *stage, const bq_demand *demand)
{
    (void)stage;
    double row_bytes = (double)bq_square_count(chain->first.k) * sizeof(float);
    return FACTORS_US + bq_copy_us(chain, demand->rows * row_bytes);
}

static void reserve(const bq_chain *chain, const bq_stage *stage, const bq_extent *extent,
                    int64_t bytes[BQ_SLOTS])
{
    (void)chain, (void)stage;
    bq_reserve(bytes, BQ_SLOT_FACTORS, extent->rows * (int64_t)sizeof(float));
}

bq_gpu_fusion bq_flow_fusion(const bq_flow *flow)
{
    const bq_fused_args *given = flow->call->fusion;
    if (!given)
        return (bq_gpu_fusion){ 0 };
    int64_t element = (int64_t)bq_dtype_bytes(flow->chain->problem->activation);
    bool several = flow->call->tokens > 1; /* a single row's stride means nothing */
    return (bq_gpu_fusion){
        .residual = given->residual,
        .gain = given->gain,
        .gained = given->gained,
        .y_squares = given->y_squares,
        .x_squares = flow->factors ? flow->factors : given->x_squares,
        .residual_pitch = several * given->residual_stride * element,
        .gained_pitch = several * given->gained_stride * element,
        .gain_offset = given->gain_offset,
        .epsilon = given->epsilon,
    };
}

static bq_status launch(bq_flow *flow, const bq_stage *stage, void *const *kernels)
{
    (void)stage;
    bq_gpu_fusion fusion = bq_flow_fusion(flow);
    unsigned tokens = flow->call->tokens;
    flow->factors = (float *)flow->slots[BQ_SLOT_FACTORS];
    bq_launch request = { .blocks = { bq_ceil_div(tokens, THREADS / 32) },
                          .threads = THREADS,
                          .arguments = (void *[]){ &fusion, &flow->factors, &tokens } };
    return bq_flow_launch(flow, kernels[0], request, true);
}

const bq_step_kind bq_factors_step = { sources, estimate_us, reserve, launch };
