/* The cuda_mma family: the inline kernel for every GPU from sm_80, dense.cu. */
#include <stdio.h>
#include <stdlib.h>

#include "cuda/mma/plan.h"

static const bq_axis axes[] = {
    BQ_AXIS("rows", 64, 128, 256),         BQ_AXIS("tokens", 8, 16, 24, 32, 48, 64, 96, 128),
    BQ_AXIS("depth", 64, 128, 256, 512),   BQ_AXIS("row_teams", 1, 2),
    BQ_AXIS("k_groups", 1, 2, 4),          BQ_AXIS("stages", 3, 4, 6),
    BQ_AXIS("split", 1, 2, 3, 4, 5, 6, 8),
};

enum { BAND = 8, EARLY_BYTES = 32768, MOST_SUMS = 96 /* a thread; 128 spill */ };

static const char *why_not(const bq_site *site, const bq_params *params)
{
    bq_mma_plan plan = { *params };
    int threads = bq_mma_threads(&plan);
    if (site->problem->activation == BQ_DTYPE_F32)
        return "needs 16-bit activations";
    if (plan.rows < 64 * plan.row_teams || threads > 512)
        return "has too many warps";
    if (plan.depth < 64 * plan.k_groups || bq_ceil_div(site->problem->k, plan.depth) < plan.split)
        return "K is divided too finely";
    if (plan.rows / plan.row_teams * plan.tokens / 128 > MOST_SUMS ||
        bq_mma_registers(&plan) > 65536 / threads)
        return "the tile exceeds the registers";
    if (bq_mma_shared_bytes(&plan, site) > site->device->caps.shared_bytes)
        return "the ring exceeds shared memory";
    return bq_cuda_why_not_form(site->problem, plan.rows);
}

static size_t sources(const bq_site *site, const bq_params *params,
                      bq_source_text sources[BQ_MAX_KERNELS])
{
    const bq_problem *problem = site->problem;
    bq_mma_plan plan = { *params };
    char definitions[256];
    snprintf(definitions, sizeof definitions,
             "constexpr int ROWS = %d, TOKENS = %d, DEPTH = %d, ROW_TEAMS = %d, K_GROUPS = %d,\n"
             "STAGES = %d, RAGGED_K = %d;\n#define PTX_TYPE \"%s\"\n",
             plan.rows, plan.tokens, plan.depth, plan.row_teams, plan.k_groups, plan.stages,
             problem->k % plan.depth != 0, bq_dtype_name(problem->activation));
    sources[0].entry = "dense_mma";
    sources[0].text = bq_cuda_form_source(site, "mma/dense.cu", definitions);
    sources[1] = bq_cuda_align_source();
    return 2;
}

/* The state is the exchange's password. */
static bq_status load(bq_instance *instance)
{
    unsigned long long password;
    bq_status status = bq_cuda_password(&password);
    if (status != BQ_OK)
        return status;
    if (!(instance->state = malloc(sizeof password)))
        return bq_fail(BQ_ERR_MEMORY, "out of memory");
    *(unsigned long long *)instance->state = password;
    return BQ_OK;
}

static void unload(bq_instance *instance)
{
    free(instance->state);
}

static size_t workspace_bytes(const bq_instance *instance, int64_t tokens)
{
    const bq_site *site = &instance->site;
    bq_mma_plan plan = { instance->params };
    int64_t blocks = bq_least(bq_mma_tiles(&plan, site, tokens) * plan.split,
                              BQ_MMA_MOST_SPLIT_WAVES * site->device->caps.units);
    return bq_cuda_exchange_bytes(plan.split > 1 ? blocks : 0, 4 * plan.row_teams, plan.rows,
                                  plan.tokens);
}

bq_status bq_mma_launch_step(const bq_instance *instance, const bq_cuda_step *step,
                             bq_stream stream)
{
    const bq_site *site = &instance->site;
    bq_mma_plan plan = { instance->params };
    bq_cuda_product product = step->product;
    bq_cuda_tiling tiling = { bq_ceil_div(bq_cuda_padded_rows(site->problem), plan.rows),
                              bq_ceil_div(step->tokens, plan.tokens), BAND };
    bq_cuda_exchange exchange = { step->workspace, *(unsigned long long *)instance->state };
    unsigned split = bq_mma_split(&plan, site, step->tokens);
    int early_bytes = step->early && !bq_cuda_is_routed(site) ? EARLY_BYTES * 64 / plan.rows : 0;
    bq_launch request = {
        .blocks = { tiling.row_tiles * tiling.token_tiles * split },
        .threads = bq_mma_threads(&plan),
        .shared_bytes = bq_mma_shared_bytes(&plan, site),
        .dependent = step->dependent,
        .arguments = (void *[]){ &product, &tiling, &exchange, &split, &early_bytes },
    };
    return bq_cuda_launch(site->device, instance->kernels[0], &request, stream);
}

static bq_status launch(const bq_instance *instance, const bq_call *call, bq_stream stream)
{
    return bq_cuda_launch_aligned(instance, bq_mma_launch_step, call, stream);
}

const bq_family bq_cuda_mma = {
    .name = "cuda_mma",
    .backend = "cuda",
    .strategy = BQ_STRATEGY_INLINE,
    .layouts = bq_cuda_reads_records,
    .axes = axes,
    .axis_count = BQ_COUNT(axes),
    .code = BQ_CODE,
    .why_not = why_not,
    .estimate_us = bq_mma_estimate_us,
    .launch = launch,
    .propose = bq_mma_propose,
    .sources = sources,
    .load = load,
    .unload = unload,
    .workspace_bytes = workspace_bytes,
    .declines = bq_cuda_tiles_decline,
    .runs = BQ_RUNS_PLAIN | BQ_RUNS_DENSE_EPILOGUE,
    .staging_bytes = bq_cuda_staging_bytes,
};
