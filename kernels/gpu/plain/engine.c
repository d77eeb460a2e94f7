/* The plain engine, dense.cu: FP32 arithmetic for the calls that the others decline. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "gpu/matmul/engine.h"

typedef union plain_plan {
    bq_params params;
    struct {
        int32_t tokens, k_groups;
    };
} plain_plan;

#define TOKENS_AXIS BQ_AXIS("tokens", 1, 4, 16, 32)
#define GROUPS_AXIS BQ_AXIS("k_groups", 1, 2, 4, 8)

static const char *why_not(const bq_matmul *matmul, const bq_params *params)
{
    plain_plan plan = { *params };
    if (plan.tokens * plan.k_groups > 64 || (plan.k_groups == 8 && plan.tokens > 1))
        return "the tile exceeds the registers";
    return bq_matmul_why_not_tile(matmul, 128); /* two blocks divide a pair of records */
}

// clang-format off
#define CONSTANTS(X) \
    X(launch, 6000) \
    X(decode, 200) \
    X(token, 55) \
    X(wait, 900)
// clang-format on
BQ_COST_MODEL(bq_plain_costs, "plain", CONSTANTS);

/* A record costs each scheduler its decoding and 36 instructions a token, and a wait on memory. */
static double estimate_us(const bq_matmul *matmul, const bq_params *params, int64_t tokens)
{
    const fitted *fit = bq_constants_of(matmul->constants, &bq_plain_costs);
    const bq_caps *caps = &matmul->device->caps;
    plain_plan plan = { *params };
    double blocks = (double)bq_matmul_padded_rows(matmul) / 64 * bq_ceil_div(tokens, plan.tokens);
    double busiest = ceil(blocks / caps->units);
    double together = fmin(busiest * plan.k_groups, plan.tokens > 4 ? 4 : 8);
    double record_clocks = fit->decode + fit->token * plan.tokens + fit->wait / together;
    double clocks = fit->launch + busiest * bq_ceil_div(matmul->k, 64) * record_clocks;
    return fmax(clocks / caps->clock_mhz, 3 + bq_matmul_weight_bytes(matmul) / caps->bytes_per_us);
}

static size_t sources(const bq_matmul *matmul, const bq_params *params,
                      bq_source_text sources[BQ_STEP_KERNELS])
{
    plain_plan plan = { *params };
    char definitions[64];
    snprintf(definitions, sizeof definitions, "constexpr int TOKENS = %d, K_GROUPS = %d;\n",
             plan.tokens, plan.k_groups);
    sources[0].entry = "dense_plain";
    sources[0].text = bq_matmul_source(matmul, "plain/dense.cu", definitions);
    return 1;
}

static bq_status launch(const bq_matmul_plan *loaded, const bq_matmul_call *call, bq_stream stream)
{
    plain_plan plan = { loaded->params };
    bq_gpu_product product = bq_matmul_product(&loaded->matmul, call);
    bq_launch request = {
        .blocks = { bq_matmul_padded_rows(&loaded->matmul) / 64,
                    bq_min(bq_ceil_div(call->tokens, plan.tokens), BQ_GPU_MOST_GRID_HEIGHT) },
        .threads = 128 * plan.k_groups,
        .shared_bytes = sizeof(float) * 64 * plan.tokens * plan.k_groups,
        .arguments = (void *[]){ &product },
    };
    return bq_gpu_launch(loaded->matmul.device, loaded->kernels[0], &request, stream);
}

static bq_gpu_order order(const bq_matmul *matmul, const bq_params *params)
{
    (void)matmul;
    plain_plan plan = { *params };
    return (bq_gpu_order){ "plain", 64 * plan.k_groups, plan.k_groups, 1, 0 };
}

const bq_engine bq_plain_engine = {
    .name = "plain",
    .code = BQ_CODE,
    .formats = BQ_RECORD_FORMATS,
    .takes = 1U << BQ_X_VALUES | 1U << BQ_X_FLOATS,
    .epilogues = true,
    .finishes_norms = true,
    .reads_row_records = true,
    .axes = BQ_AXES(TOKENS_AXIS, GROUPS_AXIS),
    .experts = { .shared = BQ_AXES(TOKENS_AXIS, GROUPS_AXIS) },
    .why_not = why_not,
    .estimate_us = estimate_us,
    .costs = &bq_plain_costs,
    .launch = launch,
    .order = order,
    .sources = sources,
};
