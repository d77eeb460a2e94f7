/*
 * The fp8_swap engine, dense.cu: W8A8 on Hopper for few tokens. Its plans mean what those of the
 * wgmma engine do. Memory bounds both alike, so that one's cost model and proposals serve it too.
 */
#include "cuda/sm90/fp8/plan.h"

enum { MOST_PROPOSED_TOKENS = 64, OTHER_REGISTERS = 40 };

static int threads_of(const bq_tma_plan *plan)
{
    return 128 * bq_tma_groups(plan) + 64;
}

static int shared_bytes(const bq_tma_plan *plan)
{
    int span_bytes = (plan->rows + plan->tokens) * BQ_FP8_DEPTH + 4 * (plan->tokens + 4);
    return 1024 + bq_tma_groups(plan) * bq_tma_inbox_bytes(plan) +
           plan->stages * plan->depth / BQ_FP8_DEPTH * span_bytes;
}

static const char *why_not(const bq_matmul *matmul, const bq_params *params)
{
    bq_tma_plan plan = { *params };
    int spans = plan.depth / BQ_FP8_DEPTH / plan.k_groups, groups = bq_tma_groups(&plan);
    if (matmul->activation == BQ_DTYPE_F32)
        return "FP8 tensor cores add too coarsely for f32";
    if (!spans || bq_ceil_div(matmul->k, plan.depth) < plan.split)
        return "K is divided too finely";
    int registers = spans * (16 + plan.tokens * 3 / 4) + plan.tokens / 2 + OTHER_REGISTERS;
    if (groups > 4 || registers > 512 / (groups + 1) / 8 * 8)
        return "the tile exceeds the registers";
    if (bq_ceil_div(bq_matmul_padded_rows(matmul), plan.rows) > BQ_GPU_MOST_GRID_HEIGHT)
        return "has too many rows";
    if (shared_bytes(&plan) > matmul->device->caps.shared_bytes)
        return "the ring exceeds shared memory";
    return bq_matmul_why_not_tile(matmul, plan.rows);
}

/* With two tiles of tokens, the fp8 engine was 16 to 37% faster on an H200. */
static void propose(const bq_matmul *matmul, bq_proposals *proposals)
{
    if (proposals->tokens <= MOST_PROPOSED_TOKENS)
        bq_wgmma_propose(matmul, proposals);
}

static void define(FILE *text, const bq_matmul *matmul, const bq_params *params)
{
    (void)matmul;
    bq_tma_plan plan = { *params };
    fprintf(text,
            "constexpr int ROWS = %d, TOKENS = %d, DEPTH = %d, K_GROUPS = %d, SPLIT = %d,\n"
            "THREADS = %d, INBOX_BYTES = %d, MULTICAST = 1, SHARES_TILES = 0,\n"
            "CONSUMER_REGISTERS = 0, PRODUCER_REGISTERS = 0;\n#define STEP_ROWS TOKENS\n",
            plan.rows, plan.tokens, plan.depth, plan.k_groups, plan.split, threads_of(&plan),
            bq_tma_inbox_bytes(&plan));
    bq_fp8_write_instruction(text, plan.tokens, true);
}

static size_t sources(const bq_matmul *matmul, const bq_params *params,
                      bq_source_text sources[BQ_STEP_KERNELS])
{
    sources[0] = bq_tma_source("dense_fp8_swap", "fp8_swap/dense.cu", define, matmul, params);
    return 1;
}

static bq_status load(bq_matmul_plan *loaded)
{
    bq_tma_plan plan = { loaded->params };
    return bq_tma_load(loaded, &plan, threads_of(&plan), shared_bytes(&plan));
}

static bq_status launch(const bq_matmul_plan *loaded, const bq_matmul_call *call, bq_stream stream)
{
    return bq_fp8_launch(loaded, &(bq_tma_plan){ loaded->params }, false, call, stream);
}

/* It is the fp8 engine's, but for what the epilogues round differently: rows' scales, and norms. */
static bq_gpu_order order(const bq_matmul *matmul, const bq_params *params)
{
    bool fuses = matmul->residual || matmul->starts_norm || matmul->finishes_norm;
    bool shared = matmul->format == BQ_FORMAT_FP8_BLOCK && !fuses;
    return bq_wgmma_order_of(shared ? "fp8" : "fp8_swap", &(bq_tma_plan){ *params });
}

const bq_engine bq_fp8_swap_engine = {
    .name = "fp8_swap",
    .code = BQ_CODE,
    .arch = 90,
    .formats = BQ_FP8_FORMATS,
    .layout = &bq_cuda_rows,
    .takes = 1U << BQ_X_CODES,
    .epilogues = true,
    .ends_blocks = true,
    .finishes_norms = true,
    .axes = BQ_AXES(
        BQ_AXIS("rows", 64, 128, 192, 256), BQ_AXIS("tokens", 8, 16, 24, 32, 40, 48, 56, 64),
        BQ_AXIS("depth", 128, 256, 512), BQ_AXIS("k_groups", 1, 2), BQ_AXIS("split", 1, 2, 3, 4, 8),
        BQ_AXIS("multicast", 1), BQ_AXIS("stages", 2, 3, 4, 5, 6, 7, 8, 9, BQ_WGMMA_MOST_STAGES),
        BQ_AXIS("prefetch_kb", 0, 6, 12, 18, 24, 36, 56), BQ_AXIS("band", 4, 8, 16),
        BQ_AXIS("evict_first", 0, 1), BQ_AXIS("tail", 0)),
    .why_not = why_not,
    .estimate_us = bq_wgmma_estimate_us,
    .costs = &bq_wgmma_costs,
    .launch = launch,
    .sources = sources,
    .propose = propose,
    .load = load,
    .sums_squares = bq_wgmma_sums_squares,
    .order = order,
    .declines = bq_gpu_tiles_decline,
};
