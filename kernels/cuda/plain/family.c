/* The cuda_plain family: FP32 arithmetic for the calls that the others decline, dense.cu. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "cuda/tiles/tiles.h"

typedef union plain_plan {
    bq_params params;
    struct {
        int32_t tokens, k_groups;
    };
} plain_plan;

static const bq_axis axes[] = {
    BQ_AXIS("tokens", 1, 4, 16, 32),
    BQ_AXIS("k_groups", 1, 2, 4, 8),
};

enum { MOST_BLOCKS_ALONG_Y = 65535 };

static const char *why_not(const bq_site *site, const bq_params *params)
{
    plain_plan plan = { *params };
    if (plan.tokens * plan.k_groups > 64 || (plan.k_groups == 8 && plan.tokens > 1))
        return "the tile exceeds the registers";
    return bq_cuda_why_not_form(site->problem, 128); /* two blocks divide a pair of records */
}

/* A record costs each scheduler its decoding and 36 instructions a token, and a wait on memory. */
static double estimate_us(const bq_site *site, const bq_params *params, int64_t tokens)
{
    const bq_caps *caps = &site->device->caps;
    plain_plan plan = { *params };
    double blocks =
        (double)bq_cuda_padded_rows(site->problem) / 64 * bq_ceil_div(tokens, plan.tokens);
    double busiest = ceil(blocks / caps->units);
    double together = fmin(busiest * plan.k_groups, plan.tokens > 4 ? 4 : 8);
    double record_clocks = 200 + 55.0 * plan.tokens + 900 / together;
    double clocks = 6000 + busiest * bq_ceil_div(site->problem->k, 64) * record_clocks;
    return fmax(clocks / caps->clock_mhz, 3 + bq_cuda_weight_bytes(site) / caps->bytes_per_us);
}

static size_t sources(const bq_site *site, const bq_params *params,
                      bq_source_text sources[BQ_MAX_KERNELS])
{
    plain_plan plan = { *params };
    char definitions[64];
    snprintf(definitions, sizeof definitions, "constexpr int TOKENS = %d, K_GROUPS = %d;\n",
             plan.tokens, plan.k_groups);
    sources[0].entry = "dense_plain";
    sources[0].text = bq_cuda_form_source(site, "plain/dense.cu", definitions);
    return 1;
}

bq_status bq_plain_launch_step(const bq_instance *instance, const bq_cuda_step *step,
                               bq_stream stream)
{
    plain_plan plan = { instance->params };
    bq_cuda_product product = step->product;
    bq_launch request = {
        .blocks = { bq_cuda_padded_rows(instance->site.problem) / 64,
                    bq_least(bq_ceil_div(step->tokens, plan.tokens), MOST_BLOCKS_ALONG_Y) },
        .threads = 128 * plan.k_groups,
        .shared_bytes = sizeof(float) * 64 * plan.tokens * plan.k_groups,
        .arguments = (void *[]){ &product },
    };
    return bq_cuda_launch(instance->site.device, instance->kernels[0], &request, stream);
}

static bq_status launch(const bq_instance *instance, const bq_call *call, bq_stream stream)
{
    bq_cuda_step step = bq_cuda_step_of(&instance->site, call);
    return bq_plain_launch_step(instance, &step, stream);
}

const bq_family bq_cuda_plain = {
    .name = "cuda_plain",
    .backend = "cuda",
    .strategy = BQ_STRATEGY_INLINE,
    .layouts = bq_cuda_reads_records,
    .axes = axes,
    .axis_count = BQ_COUNT(axes),
    .code = BQ_CODE,
    .last_resort = true,
    .why_not = why_not,
    .estimate_us = estimate_us,
    .launch = launch,
    .sources = sources,
    .runs = BQ_RUNS_PLAIN | BQ_RUNS_DENSE_EPILOGUE,
};
