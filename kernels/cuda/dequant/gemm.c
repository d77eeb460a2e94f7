#include "cuda/dequant/gemm.h"

#include <math.h>

const bq_axis bq_gemm_axes[BQ_GEMM_AXES] = { BQ_GEMM_AXIS_LIST };

static int64_t padded(int64_t extent)
{
    return bq_ceil_div(extent, 64) * 64;
}

size_t bq_gemm_weight_bytes(const bq_problem *problem)
{
    return padded(problem->n) * padded(problem->k) * bq_dtype_bytes(problem->activation);
}

static bq_lt_product product_of(const bq_problem *problem, const bq_call *call, const void *decoded,
                                const bq_cuda_header *header)
{
    return (bq_lt_product){
        .type = bq_lt_type(problem->activation),
        .output = problem->activation,
        .tokens = call->tokens,
        .n = problem->n,
        .k = problem->k,
        .w = { .data = decoded, .stride = padded(problem->k) },
        .x = { .data = call->x, .stride = call->x_stride },
        .bias = call->bias,
        .y = call->y,
        .y_stride = call->y_stride,
        .alpha_beta = problem->activation == BQ_DTYPE_F16 ? &header->f16_alpha : NULL,
    };
}

static bq_lt_product typical_product(const bq_problem *problem, int64_t tokens)
{
    bq_call call = { .tokens = tokens, .x_stride = problem->k, .y_stride = problem->n };
    return product_of(problem, &call, NULL, BQ_LT_SOME_ADDRESS);
}

void bq_gemm_propose(const bq_site *site, bq_proposals *proposals)
{
    bq_lt_product product = typical_product(site->problem, proposals->tokens);
    bq_params algorithms[BQ_GEMM_PROPOSALS];
    int count = bq_lt_algorithms(site, proposals, &product, algorithms);
    for (int i = 0; i < count; i++)
        proposals->add(proposals, &algorithms[i]);
}

double bq_gemm_estimate_us(const bq_site *site, const bq_params *params, int64_t tokens)
{
    (void)params;
    const bq_caps *caps = &site->device->caps;
    const bq_problem *problem = site->problem;
    double flops_per_us = problem->activation == BQ_DTYPE_F32 ? 180 * caps->clock_mhz * caps->units
                                                              : 0.96 * caps->flops_per_us;
    double memory_us = bq_gemm_weight_bytes(problem) / caps->bytes_per_us;
    double math_us = 2.0 * tokens * problem->n * problem->k / flops_per_us;
    if (problem->activation != BQ_DTYPE_F32 && (problem->n | problem->k) % 8)
        math_us *= 2; /* the library's fast kernels need rows of x and y aligned to 16 bytes */
    return 4 + cbrt(pow(memory_us, 3) + pow(math_us, 3));
}

bq_status bq_gemm_load(bq_instance *instance)
{
    return bq_lt_load(instance, typical_product(instance->site.problem, 1));
}

const char *bq_gemm_declines(const bq_instance *instance, const bq_call *call)
{
    bq_lt_product product = product_of(instance->site.problem, call, NULL, BQ_LT_SOME_ADDRESS);
    return bq_lt_declines(instance, &product);
}

bq_status bq_gemm_run(const bq_instance *instance, const bq_call *call, const void *decoded,
                      const bq_cuda_header *header, void *scratch, bq_stream stream)
{
    bq_lt_product product = product_of(instance->site.problem, call, decoded, header);
    return bq_lt_run(instance, &product, scratch, stream);
}
