/* The mma engine, dense.cu: weight-only on mma.sync, for every GPU from sm_80. */
#include <stdio.h>
#include <stdlib.h>

#include "cuda/sm80/mma/plan.h"

enum { BAND = 8, EARLY_BYTES = 32768, MOST_SUMS = 96 /* a thread; 128 spill */ };

const char *bq_mma_why_not_ring(const bq_matmul *matmul, const bq_mma_plan *plan)
{
    if (matmul->activation == BQ_DTYPE_F32)
        return "needs 16-bit activations";
    if (plan->rows < 64 * plan->row_teams || bq_mma_threads(plan) > 512)
        return "has too many warps";
    if (plan->depth < 64 * plan->k_groups || bq_ceil_div(matmul->k, plan->depth) < plan->split)
        return "K is divided too finely";
    if (bq_mma_shared_bytes(plan, matmul) > matmul->device->caps.shared_bytes)
        return "the ring exceeds shared memory";
    const char *reason = bq_matmul_why_not_order(matmul, bq_mma_order_of("", plan));
    return reason ? reason : bq_matmul_why_not_tile(matmul, plan->rows);
}

const char *bq_mma_why_not(const bq_matmul *matmul, const bq_params *params)
{
    bq_mma_plan plan = { *params };
    const char *reason = bq_mma_why_not_ring(matmul, &plan);
    if (!reason && (plan.rows / plan.row_teams * plan.tokens / 128 > MOST_SUMS ||
                    bq_mma_registers(&plan) > 65536 / bq_mma_threads(&plan)))
        return "the tile exceeds the registers";
    return reason;
}

char *bq_mma_source(const bq_matmul *matmul, const bq_params *params, const char *file)
{
    bq_mma_plan plan = { *params };
    char definitions[320];
    snprintf(definitions, sizeof definitions,
             "constexpr int ROWS = %d, TOKENS = %d, DEPTH = %d, ROW_TEAMS = %d, K_GROUPS = %d,\n"
             "STAGES = %d, RAGGED_K = %d, X_BYTES = %d, X_HAS_CODES = %d;\n"
             "#define RAGGED_CELL %d\n#define PTX_TYPE \"%s\"\n",
             plan.rows, plan.tokens, plan.depth, plan.row_teams, plan.k_groups, plan.stages,
             matmul->k % plan.depth != 0, bq_mma_x_bytes(&plan, matmul), matmul->x == BQ_X_CODES,
             matmul->k % 8 != 0, bq_dtype_name(matmul->activation));
    return bq_matmul_source(matmul, file, definitions);
}

static size_t sources(const bq_matmul *matmul, const bq_params *params,
                      bq_source_text sources[BQ_STEP_KERNELS])
{
    sources[0] = (bq_source_text){ "dense_mma", bq_mma_source(matmul, params, "mma/dense.cu") };
    return 1;
}

/* The state is the exchange's password. */
bq_status bq_mma_load(bq_matmul_plan *loaded)
{
    loaded->state = malloc(sizeof(unsigned long long));
    return loaded->state ? bq_gpu_password(loaded->state) : bq_no_memory();
}

size_t bq_mma_workspace_bytes(const bq_matmul_plan *loaded, int64_t tokens)
{
    const bq_matmul *matmul = &loaded->matmul;
    bq_mma_plan plan = { loaded->params };
    int64_t blocks = bq_min(bq_mma_tiles(&plan, matmul, tokens) * plan.split,
                            BQ_MMA_MOST_SPLIT_WAVES * matmul->device->caps.units);
    return bq_gpu_exchange_bytes(plan.split > 1 ? blocks : 0, 4 * plan.row_teams, plan.rows,
                                 plan.tokens);
}

bq_status bq_mma_launch(const bq_matmul_plan *loaded, const bq_matmul_call *call, bq_stream stream)
{
    const bq_matmul *matmul = &loaded->matmul;
    bq_mma_plan plan = { loaded->params };
    bq_gpu_product product = bq_matmul_product(&loaded->matmul, call);
    bq_gpu_tiling tiling = { bq_ceil_div(bq_matmul_padded_rows(matmul), plan.rows),
                             bq_ceil_div(call->tokens, plan.tokens), BAND };
    bq_gpu_exchange exchange = { call->workspace, *(unsigned long long *)loaded->state };
    unsigned split = bq_mma_split(&plan, matmul, call->tokens);
    int early_bytes =
        call->early && matmul->rows == BQ_ROWS_DENSE ? EARLY_BYTES * 64 / plan.rows : 0;
    bq_launch request = {
        .blocks = { tiling.row_tiles * tiling.token_tiles * split },
        .threads = bq_mma_threads(&plan),
        .shared_bytes = bq_mma_shared_bytes(&plan, matmul),
        .dependent = call->dependent,
        .arguments = (void *[]){ &product, &tiling, &exchange, &split, &early_bytes },
    };
    return bq_gpu_launch(matmul->device, loaded->kernels[0], &request, stream);
}

static bq_gpu_order order(const bq_matmul *matmul, const bq_params *params)
{
    (void)matmul;
    return bq_mma_order_of("mma", &(bq_mma_plan){ *params });
}

const bq_engine bq_mma_engine = {
    .name = "mma",
    .code = BQ_CODE,
    .formats = BQ_RECORD_FORMATS,
    .takes = 1U << BQ_X_VALUES | 1U << BQ_X_SCALED,
    .epilogues = true,
    .ends_blocks = true,
    .finishes_norms = true,
    .reads_row_records = true,
    .reads_decoded = true,
    .needs_aligned_x = true,
    .axes =
        BQ_AXES(BQ_AXIS("rows", 64, 128, 256), BQ_AXIS("tokens", 8, 16, 24, 32, 48, 64, 96, 128),
                BQ_AXIS("depth", 64, 128, 256, 512), BQ_AXIS("row_teams", 1, 2),
                BQ_AXIS("k_groups", 1, 2, 4), BQ_AXIS("stages", 3, 4, 6),
                BQ_AXIS("split", 1, 2, 3, 4, 5, 6, 8)),
    .experts = { BQ_AXES(BQ_AXIS("tokens", 8, 16, 24, 32, 48, 64, 96, 128)),
                 BQ_AXES(BQ_AXIS("rows", 64, 128, 256), BQ_AXIS("depth", 64, 128, 256),
                         BQ_AXIS("row_teams", 1, 2), BQ_AXIS("stages", 3, 4),
                         BQ_AXIS("split", 1, 2, 4)) },
    .direct = { BQ_AXES(BQ_AXIS("tokens", 8)),
                BQ_AXES(BQ_AXIS("rows", 64, 128), BQ_AXIS("depth", 128, 256, 512),
                        BQ_AXIS("row_teams", 1, 2), BQ_AXIS("k_groups", 1, 2, 4),
                        BQ_AXIS("stages", 3, 4, 6), BQ_AXIS("split", 1, 2, 4)) },
    .why_not = bq_mma_why_not,
    .estimate_us = bq_mma_estimate_us,
    .costs = &bq_mma_costs,
    .launch = bq_mma_launch,
    .sources = sources,
    .propose = bq_mma_propose,
    .load = bq_mma_load,
    .order = order,
    .workspace_bytes = bq_mma_workspace_bytes,
    .declines = bq_gpu_tiles_decline,
};
