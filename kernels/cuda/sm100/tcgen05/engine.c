/* The engines of sm_100 and sm_103: tcgen05, dense.cu, is weight-only, and scaled.cu takes codes.
 */
#include "cuda/sm100/tcgen05/plan.h"
#include "ops/ops.h"

static int threads_of(const bq_matmul *matmul, const bq_tcgen05_plan *plan)
{
    return 256 * plan->teams + 128 * plan->finishers + (matmul->x == BQ_X_CODES ? 96 : 64);
}

static void define(FILE *text, const bq_matmul *matmul, const bq_params *params)
{
    bq_tcgen05_plan plan = { *params };
    bq_tma_plan dealing = bq_tcgen05_dealing(&plan);
    bq_tcgen05_columns use = bq_tcgen05_columns_of(matmul, &plan);
    fprintf(
        text,
        "#define CTA_GROUP \"%d\"\n"
        "[[maybe_unused]] constexpr int ROWS = %d, TOKENS = %d, DEPTH = %d, TEAMS = %d, FINISHERS "
        "= %d,\n"
        "MULTICAST = %d, SPLIT = %d, THREADS = %d, COLUMNS = %d, SETS = %d, BUFFERS = %d,\n"
        "INBOX_BYTES = %d, RAGGED_K = %d, FLAT_X = %d, HELD_TOKENS = TOKENS / MULTICAST,\n"
        "X_LINES = %d, PROMOTES = %d, STAGE_SCALE_BYTES = %d, K_GROUPS = 1, SHARES_TILES = 0;\n",
        plan.blocks, BQ_TCGEN05_ROWS, plan.tokens, plan.depth, plan.teams, plan.finishers,
        plan.blocks, plan.split, threads_of(matmul, &plan), use.allocated, use.sets, use.buffers,
        bq_tma_inbox_bytes(&dealing), bq_ceil_div(matmul->k, 64) % (plan.depth / 64) != 0,
        matmul->k % 64 != 0, plan.depth * bq_tcgen05_x_bits(matmul) / 1024,
        bq_tcgen05_promotes(matmul), bq_tcgen05_stage_scale_bytes(matmul, &plan));
}

static size_t sources(const bq_matmul *matmul, const bq_params *params,
                      bq_source_text sources[BQ_STEP_KERNELS])
{
    sources[0] = matmul->x == BQ_X_CODES
                     ? bq_tma_source("dense_scaled", "tcgen05/scaled.cu", define, matmul, params)
                     : bq_tma_source("dense_tcgen05", "tcgen05/dense.cu", define, matmul, params);
    return 1;
}

static bq_status load(bq_matmul_plan *loaded)
{
    bq_tcgen05_plan plan = { loaded->params };
    bq_tma_plan dealing = bq_tcgen05_dealing(&plan);
    int64_t bytes = bq_max(bq_tcgen05_ring_bytes(&loaded->matmul, &plan),
                           bq_tcgen05_least_bytes(&loaded->matmul, &plan));
    return bq_tma_load(loaded, &dealing, threads_of(&loaded->matmul, &plan), (int)bytes);
}

static bq_status launch(const bq_matmul_plan *loaded, const bq_matmul_call *call, bq_stream stream)
{
    bq_tcgen05_plan plan = { loaded->params };
    bq_tma_plan dealing = bq_tcgen05_dealing(&plan);
    int box_tokens = bq_tma_box_tokens(plan.tokens / plan.blocks, call);
    return bq_tma_launch_records(loaded, &dealing, box_tokens, call, stream);
}

static int width_step(int tokens)
{
    return tokens % 32 ? 16 : 32;
}

#define STAGES BQ_AXIS("stages", 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, BQ_TCGEN05_MOST_STAGES)

#define BOTH_ENGINES                                                                               \
    .code = BQ_CODE, .arch = 100, .epilogues = true, .needs_table = true,                          \
    .reads_row_records = true, .ends_blocks = true, .finishes_norms = true,                        \
    .axes = BQ_AXES(BQ_AXIS("tokens", 16, 32, 48, 64, 80, 96, 112, 128, 144, 160, 176, 192, 208,   \
                            224, 240, 256),                                                        \
                    BQ_AXIS("depth", 64, 128, 256), BQ_AXIS("teams", 1, 2),                        \
                    BQ_AXIS("finishers", 0, 1), BQ_AXIS("blocks", 1, 2),                           \
                    BQ_AXIS("split", 1, 2, 3, 4, 8), STAGES, BQ_AXIS("prefetch_kb", 0, 24, 56),    \
                    BQ_AXIS("band", 4, 8, 16), BQ_AXIS("evict_first", 0, 1)),                      \
    .experts = { BQ_AXES(BQ_AXIS("tokens", 16, 32, 64, 96, 128, 160, 192, 224, 256),               \
                         BQ_AXIS("band", 4, 8, 16), BQ_AXIS("evict_first", 0, 1)),                 \
                 BQ_AXES(BQ_AXIS("depth", 64, 128, 256), BQ_AXIS("teams", 1, 2),                   \
                         BQ_AXIS("finishers", 0, 1), BQ_AXIS("blocks", 1, 2), STAGES) },           \
    .why_not = bq_tcgen05_why_not, .estimate_us = bq_tcgen05_estimate_us,                          \
    .costs = &bq_tcgen05_costs, .launch = launch, .sources = sources,                              \
    .propose = bq_tcgen05_propose, .settle = bq_tcgen05_settle, .load = load,                      \
    .declines = bq_gpu_tiles_decline, .width_step = width_step, .order = bq_tcgen05_order

const bq_engine bq_tcgen05_engine = {
    .name = "tcgen05",
    BOTH_ENGINES,
    .formats = BQ_RECORD_FORMATS,
    .takes = 1U << BQ_X_VALUES | 1U << BQ_X_SCALED,
    .needs_aligned_x = true,
    .direct = { BQ_AXES(BQ_AXIS("tokens", 16), BQ_AXIS("evict_first", 0, 1)),
                BQ_AXES(BQ_AXIS("depth", 128, 256), BQ_AXIS("teams", 1, 2),
                        BQ_AXIS("split", 1, 2, 4), STAGES) },
};

const bq_engine bq_scaled_engine = {
    .name = "scaled",
    BOTH_ENGINES,
    .formats = BQ_BLOCK_FORMATS,
    .widens = true,
    .takes = 1U << BQ_X_CODES,
    .codes_by_steps = true,
};
