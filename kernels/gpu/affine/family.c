/* The cuda_affine family: dense and routed matmuls on a copy of affine weights, product.cu. */
#include <math.h>
#include <stdio.h>

#include "code_hashes.h"
#include "gpu/affine/affine.h"
#include "gpu/affine/arguments.h"
#include "ops/ops.h"

enum { TOKENS, ROWS };
enum { CELL_BYTES = 16 };

static const bq_axis axes[] = {
    [TOKENS] = BQ_AXIS("tokens", 1, 4, 8),
    [ROWS] = BQ_AXIS("rows", 2, 4),
};

static const char *why_not(const bq_site *site, const bq_params *params)
{
    (void)params;
    return site->problem->function ? "it applies no function" : NULL;
}

/* An octet costs a lane 36 instructions to decode, 10 for each token's x, and 9 for each product.
 */
static double estimate_us(const bq_site *site, const bq_params *params, int64_t tokens)
{
    const bq_caps *caps = &site->device->caps;
    const bq_problem *problem = site->problem;
    int tile = params->values[TOKENS], rows = params->values[ROWS];
    double experts = fmin(tokens, bq_problem_geometry(problem).experts);
    double passes = bq_ceil_div(tokens, tile) + experts - 1;
    double warps = (double)bq_ceil_div(problem->n, rows) * passes;
    double instructions =
        bq_ceil_div(problem->k, 256) * (36.0 * rows + tile * (10 + 9 * rows)) + 12.0 * tile * rows;
    double clocks = fmax(warps / (4 * caps->units), 4) * instructions;
    return 3 + fmax(clocks / caps->clock_mhz,
                    experts * bq_gpu_records_or_copy.bytes(problem) / caps->bytes_per_us);
}

static size_t sources(const bq_site *site, const bq_params *params,
                      bq_source_text sources[BQ_MAX_KERNELS])
{
    const bq_problem *problem = site->problem;
    char definitions[128];
    snprintf(definitions, sizeof definitions,
             "constexpr int TOKENS = %d, ROWS = %d, ROUTED = %d;\n#define Output %s\n",
             params->values[TOKENS], params->values[ROWS], problem->op != BQ_OP_DENSE,
             problem->f32_output ? "F32" : "Activation");
    sources[0].entry = "affine_product";
    sources[0].text =
        bq_gpu_source(problem->format, problem->activation, "affine/product.cu", definitions);
    return 1;
}

static bq_status launch(const bq_instance *instance, const bq_call *call, bq_stream stream)
{
    const bq_problem *problem = instance->site.problem;
    const int32_t *values = instance->params.values;
    size_t pitch = call->x_stride * bq_dtype_bytes(problem->activation);
    bq_gpu_affine_product product = {
        .weights = call->weights,
        .tail_offset = bq_gpu_affine_tail_offset(problem),
        .expert_bytes = bq_part_offset(instance->site.layout, problem, 1, 0),
        .x = call->x,
        .bias = call->bias,
        .y = call->y,
        .x_stride = call->x_stride,
        .y_stride = call->y_stride,
        .ids = call->ids,
        .x_ids = call->x_ids,
        .offsets = call->offsets,
        .m = (int)call->tokens,
        .n = (int)problem->n,
        .k = (int)problem->k,
        .experts = (int)problem->experts,
        .slot_rows = (int)call->slot_rows,
        .x_slots = (int)call->x_slots,
        .aligned = ((uintptr_t)call->x | pitch) % CELL_BYTES == 0,
    };
    bq_launch request = {
        .blocks = { bq_ceil_div(problem->n, values[ROWS] * BQ_GPU_AFFINE_WARPS),
                    bq_min(bq_ceil_div(call->tokens, values[TOKENS]), BQ_GPU_MOST_GRID_HEIGHT) },
        .threads = 32 * BQ_GPU_AFFINE_WARPS,
        .arguments = (void *[]){ &product },
    };
    return bq_gpu_launch(instance->site.device, instance->kernels[0], &request, stream);
}

const bq_family bq_gpu_affine = {
    .name = "affine",
    .strategy = BQ_STRATEGY_INLINE,
    .axes = axes,
    .axis_count = BQ_COUNT(axes),
    .code = BQ_CODE,
    .last_resort = true,
    .runs = BQ_RUNS_AFFINE_ONLY | BQ_RUNS_PLAIN | BQ_RUNS_DENSE_EPILOGUE | BQ_RUNS_BATCHED |
            BQ_RUNS_GROUPED | BQ_RUNS_GATHER,
    .why_not = why_not,
    .estimate_us = estimate_us,
    .launch = launch,
    .order = bq_one_order,
    .sources = sources,
};
