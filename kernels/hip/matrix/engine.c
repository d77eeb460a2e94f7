/* The matrix engine, dense.cu: weight-only on MFMA or WMMA. */
#include <stdio.h>

#include "hip/matrix/plan.h"

static size_t sources(const bq_matmul *matmul, const bq_params *params,
                      bq_source_text sources[BQ_STEP_KERNELS])
{
    bq_matrix_plan plan = { *params };
    const bq_matrix_operands *kind = bq_matrix_operands_of(matmul);
    char definitions[256];
    snprintf(
        definitions, sizeof definitions,
        "constexpr int TOKENS = %d, STRIPS = %d, ROW_WAVES = %d, K_GROUPS = %d, RECORDS = %d,\n"
        "STREAMING = %d, FLOAT_OPERANDS = %d, PIECES = %d, RAGGED_K = %d, SHARED_BYTES = %d;\n",
        plan.tokens, plan.strips, plan.row_waves, plan.k_groups, plan.records, plan.streaming,
        kind->bytes == 4, kind->pieces, matmul->k % 16 != 0, bq_matrix_shared_bytes(matmul, &plan));
    sources[0].entry = "dense_matrix";
    sources[0].text = bq_matmul_source(matmul, "matrix/dense.cu", definitions);
    if (plan.split == 1)
        return 1;
    sources[1] = bq_hip_finish_source(matmul->activation);
    return 2;
}

static size_t workspace_bytes(const bq_matmul_plan *loaded, int64_t tokens)
{
    const bq_matmul *matmul = &loaded->matmul;
    bq_matrix_plan plan = { loaded->params };
    int64_t blocks = bq_min(bq_matrix_tiles(matmul, &plan, tokens) * plan.split,
                            BQ_MATRIX_MOST_SPLIT_BLOCKS * matmul->device->caps.units);
    return plan.split > 1 ? blocks * bq_matrix_rows(&plan) * plan.tokens * sizeof(float) : 0;
}

static const char *declines(const bq_matmul_plan *loaded, const bq_matmul_call *call)
{
    return call->too_narrow && !bq_matrix_operands_of(&loaded->matmul)->whole_scales
               ? "the scales along a row spread too widely for 16-bit products"
               : NULL;
}

static bq_status launch(const bq_matmul_plan *loaded, const bq_matmul_call *call, bq_stream stream)
{
    const bq_matmul *matmul = &loaded->matmul;
    bq_matrix_plan plan = { loaded->params };
    bq_gpu_product product = bq_matmul_product(&loaded->matmul, call);
    bq_gpu_tiling tiling = { bq_matrix_tiles(matmul, &plan, 1),
                             bq_ceil_div(call->tokens, plan.tokens), plan.band };
    unsigned split = bq_matrix_split(matmul, &plan, call->tokens);
    float *parts = call->workspace;
    bq_launch request = {
        .blocks = { tiling.row_tiles * tiling.token_tiles, split },
        .threads = bq_hip_generation_of(&matmul->device->caps)->wave * bq_matrix_waves(&plan),
        .shared_bytes = bq_matrix_shared_bytes(matmul, &plan),
        .arguments = (void *[]){ &product, &tiling, &split, &parts },
    };
    BQ_TRY(bq_gpu_launch(matmul->device, loaded->kernels[0], &request, stream));
    return split > 1 ? bq_hip_finish(matmul->device, loaded->kernels[1], product, parts, split,
                                     NULL, stream)
                     : BQ_OK;
}

const bq_engine bq_matrix_engine = {
    .name = "matrix",
    .code = BQ_CODE,
    .formats = BQ_RECORD_FORMATS,
    .takes = 1U << BQ_X_VALUES | 1U << BQ_X_SCALED,
    .epilogues = true,
    .finishes_norms = true,
    .reads_decoded = true,
    .axes = BQ_AXES(BQ_AXIS("tokens", 16, 32, 64, 128), BQ_AXIS("strips", 1, 2),
                    BQ_AXIS("row_waves", 1, 2, 4, 8), BQ_AXIS("k_groups", 1, 2, 4, 8),
                    BQ_AXIS("records", 1, 2, 4), BQ_AXIS("streaming", 0, 1),
                    BQ_AXIS("split", 1, 2, 3, 4, 8), BQ_AXIS("band", 8, 1)),
    .experts = BQ_MATRIX_ROUTED_AXES(16, 32, 64, 128),
    .direct = BQ_MATRIX_ROUTED_AXES(16),
    .why_not = bq_matrix_why_not,
    .estimate_us = bq_matrix_estimate_us,
    .costs = &bq_matrix_costs,
    .launch = launch,
    .sources = sources,
    .propose = bq_matrix_propose,
    .workspace_bytes = workspace_bytes,
    .declines = declines,
    .order = bq_matrix_order,
};
