/* The hip_matrix family: the inline kernel on MFMA or WMMA, dense.cu. */
#include <stdio.h>

#include "hip/matrix/plan.h"

static const bq_axis axes[] = {
    BQ_AXIS("tokens", 16, 32, 64, 128), BQ_AXIS("strips", 1, 2),
    BQ_AXIS("row_waves", 1, 2, 4, 8),   BQ_AXIS("k_groups", 1, 2, 4, 8),
    BQ_AXIS("records", 1, 2, 4),        BQ_AXIS("streaming", 0, 1),
    BQ_AXIS("split", 1, 2, 3, 4, 8),    BQ_AXIS("band", 8, 1),
};

static size_t sources(const bq_site *site, const bq_params *params,
                      bq_source_text sources[BQ_MAX_KERNELS])
{
    const bq_problem *problem = site->problem;
    bq_matrix_plan plan = { *params };
    const bq_matrix_operands *kind = bq_matrix_operands_of(site);
    char definitions[256];
    snprintf(
        definitions, sizeof definitions,
        "constexpr int TOKENS = %d, STRIPS = %d, ROW_WAVES = %d, K_GROUPS = %d, RECORDS = %d,\n"
        "STREAMING = %d, FLOAT_OPERANDS = %d, PIECES = %d, RAGGED_K = %d, SHARED_BYTES = %d;\n",
        plan.tokens, plan.strips, plan.row_waves, plan.k_groups, plan.records, plan.streaming,
        kind->bytes == 4, kind->pieces, problem->k % 16 != 0, bq_matrix_shared_bytes(site, &plan));
    sources[0].entry = "dense_matrix";
    sources[0].text = bq_cuda_form_source(site, "matrix/dense.cu", definitions);
    if (plan.split == 1)
        return 1;
    sources[1] = bq_hip_finish_source(problem);
    return 2;
}

static size_t workspace_bytes(const bq_instance *instance, int64_t tokens)
{
    const bq_site *site = &instance->site;
    bq_matrix_plan plan = { instance->params };
    int64_t blocks = bq_least(bq_matrix_tiles(site, &plan, tokens) * plan.split,
                              BQ_MATRIX_MOST_SPLIT_BLOCKS * site->device->caps.units);
    return plan.split > 1 ? blocks * bq_matrix_rows(&plan) * plan.tokens * sizeof(float) : 0;
}

static const char *declines(const bq_instance *instance, const bq_call *call)
{
    return call->too_narrow && !bq_matrix_operands_of(&instance->site)->whole_scales
               ? "the scales along a row spread too widely for 16-bit products"
               : NULL;
}

bq_status bq_matrix_launch_step(const bq_instance *instance, const bq_cuda_step *step,
                                bq_stream stream)
{
    const bq_site *site = &instance->site;
    bq_matrix_plan plan = { instance->params };
    bq_cuda_product product = step->product;
    bq_cuda_tiling tiling = { bq_matrix_tiles(site, &plan, 1),
                              bq_ceil_div(step->tokens, plan.tokens), plan.band };
    unsigned split = bq_matrix_split(site, &plan, step->tokens);
    float *parts = step->workspace;
    bq_launch request = {
        .blocks = { tiling.row_tiles * tiling.token_tiles, split },
        .threads = bq_hip_generation_of(&site->device->caps)->wave * bq_matrix_waves(&plan),
        .shared_bytes = bq_matrix_shared_bytes(site, &plan),
        .arguments = (void *[]){ &product, &tiling, &split, &parts },
    };
    BQ_TRY(bq_cuda_launch(site->device, instance->kernels[0], &request, stream));
    return split > 1
               ? bq_hip_finish(site, instance->kernels[1], product, parts, split, NULL, stream)
               : BQ_OK;
}

static bq_status launch(const bq_instance *instance, const bq_call *call, bq_stream stream)
{
    bq_cuda_step step = bq_cuda_step_of(&instance->site, call);
    return bq_matrix_launch_step(instance, &step, stream);
}

const bq_family bq_hip_matrix = {
    .strategy = BQ_STRATEGY_INLINE,
    .axes = axes,
    .axis_count = BQ_COUNT(axes),
    .code = BQ_CODE,
    .why_not = bq_matrix_why_not,
    .estimate_us = bq_matrix_estimate_us,
    .launch = launch,
    .propose = bq_matrix_propose,
    .sources = sources,
    .workspace_bytes = workspace_bytes,
    .declines = declines,
    .runs = BQ_RUNS_PLAIN | BQ_RUNS_DENSE_EPILOGUE,
};
