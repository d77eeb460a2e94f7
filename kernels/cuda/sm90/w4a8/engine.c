/* The w4a8 engine, dense.cu: FP8 activations on 4-bit weights, on Hopper. */
#include "cuda/sm90/w4a8/plan.h"
#include "ops/ops.h"

enum {
    THREAD_REGISTERS = 512, /* of a multiprocessor, for each of a warpgroup's 128 threads */
    OTHER_REGISTERS = 56,   /* besides the sums and totals: codes, operands and addresses */
    ROOMY_REGISTERS = 80,
    PRODUCER_REGISTERS = 40,
};

static int even_registers(const bq_tma_plan *plan)
{
    return (int)bq_min(248, THREAD_REGISTERS / (bq_tma_groups(plan) + 1) / 8 * 8);
}

/* Where the sums need it, the producers are a whole warpgroup, which gives its registers away. */
static bool borrows(const bq_tma_plan *plan)
{
    return bq_tma_groups(plan) > 1 && plan->tokens + ROOMY_REGISTERS > even_registers(plan);
}

static int consumer_registers(const bq_tma_plan *plan)
{
    int groups = bq_tma_groups(plan), even = even_registers(plan);
    return borrows(plan) ? ((groups + 1) * even - PRODUCER_REGISTERS) / groups / 8 * 8 : even;
}

static int threads_of(const bq_tma_plan *plan)
{
    return 128 * bq_tma_groups(plan) + (borrows(plan) ? 128 : 64);
}

static int sixteens(const bq_tma_plan *plan)
{
    return (plan->tokens + 15) / 16;
}

int bq_w4a8_shared_bytes(const bq_matmul *matmul, const bq_tma_plan *plan)
{
    int x_bytes = plan->depth / BQ_FP8_DEPTH * (plan->tokens * BQ_FP8_DEPTH + 64 * sixteens(plan));
    return 1024 + bq_tma_groups(plan) * bq_tma_inbox_bytes(plan) +
           plan->stages * (x_bytes + bq_wgmma_stage_weight_bytes(plan, matmul));
}

int bq_w4a8_blocks_per_unit(const bq_matmul *matmul, const bq_tma_plan *plan)
{
    int by_memory = (int)(matmul->device->caps.shared_bytes + 1024) /
                    (bq_w4a8_shared_bytes(matmul, plan) + 1024);
    int by_registers = 65536 / (threads_of(plan) * (plan->tokens + ROOMY_REGISTERS));
    return borrows(plan) ? 1 : (int)bq_max(1, bq_min(by_memory, by_registers));
}

const char *bq_w4a8_why_not(const bq_matmul *matmul, const bq_params *params)
{
    bq_tma_plan plan = { *params };
    if (!(BQ_FP8_FORMATS & BQ_FORMAT_BIT(matmul->x_format)))
        return "needs activations in an fp8_ format";
    if (matmul->activation == BQ_DTYPE_F32)
        return "FP8 tensor cores add too coarsely for f32";
    if (plan.depth < BQ_FP8_DEPTH * plan.k_groups ||
        bq_ceil_div(matmul->k, plan.depth) < plan.split)
        return "K is divided too finely";
    const char *reason = bq_wgmma_why_not_dealt(&plan, matmul);
    if (reason)
        return reason;
    if (bq_tma_groups(&plan) > 4 || plan.tokens + OTHER_REGISTERS > consumer_registers(&plan))
        return "the tile exceeds the registers";
    if (plan.tokens > 128 && (matmul->gating || bq_matmul_is_listed(matmul)))
        return "a gate or a list leaves too few registers for the tile";
    if (bq_w4a8_shared_bytes(matmul, &plan) > matmul->device->caps.shared_bytes)
        return "the ring exceeds shared memory";
    return bq_matmul_why_not_tile(matmul, plan.rows);
}

static void define(FILE *text, const bq_matmul *matmul, const bq_params *params)
{
    bq_tma_plan plan = { *params };
    int spare = consumer_registers(&plan) - plan.tokens - OTHER_REGISTERS;
    fprintf(text,
            "constexpr int ROWS = %d, TOKENS = %d, DEPTH = %d, K_GROUPS = %d, SPLIT = %d,\n"
            "MULTICAST = %d, THREADS = %d, CONSUMER_REGISTERS = %d, PRODUCER_REGISTERS = %d,\n"
            "INBOX_BYTES = %d, SHARES_TILES = %d, RAGGED_K = %d, X_BY_BLOCK = %d,\n"
            "EARLY_SIXTEENS = %d, HELD_TOKENS = TOKENS, X_LINES = DEPTH / 128;\n"
            "#define FLAT_X 0\n#define STEP_ROWS TOKENS\n",
            plan.rows, plan.tokens, plan.depth, plan.k_groups, plan.split, plan.multicast,
            threads_of(&plan), borrows(&plan) ? consumer_registers(&plan) : 0, PRODUCER_REGISTERS,
            bq_tma_inbox_bytes(&plan), bq_wgmma_shares_tiles(&plan, matmul),
            bq_ceil_div(matmul->k, 64) % (plan.depth / 64) != 0,
            matmul->x_format == BQ_FORMAT_FP8_BLOCK, (int)bq_min(sixteens(&plan), 2 + spare / 4));
    bq_fp8_write_instruction(text, plan.tokens, true);
}

static size_t sources(const bq_matmul *matmul, const bq_params *params,
                      bq_source_text sources[BQ_STEP_KERNELS])
{
    sources[0] = bq_tma_source("dense_w4a8", "w4a8/dense.cu", define, matmul, params);
    return 1;
}

static bq_status load(bq_matmul_plan *loaded)
{
    bq_tma_plan plan = { loaded->params };
    return bq_tma_load(loaded, &plan, threads_of(&plan),
                       bq_w4a8_shared_bytes(&loaded->matmul, &plan));
}

static const char *declines(const bq_matmul_plan *plan, const bq_matmul_call *call)
{
    return call->unfoldable & BQ_UNFOLDABLE_SPAN
               ? "the scales of 128 columns spread too widely to fold into E4M3"
               : bq_gpu_tiles_decline(plan, call);
}

static int whole_width(int tokens)
{
    return tokens;
}

static bq_gpu_order order(const bq_matmul *matmul, const bq_params *params)
{
    (void)matmul;
    return bq_wgmma_order_of("w4a8", &(bq_tma_plan){ *params });
}

const bq_engine bq_w4a8_engine = {
    .name = "w4a8",
    .code = BQ_CODE,
    .arch = 90,
    .formats = BQ_FORMAT_BIT(BQ_FORMAT_MXFP4) | BQ_FORMAT_BIT(BQ_FORMAT_INT4_G128),
    .widens = true,
    .takes = 1U << BQ_X_CODES,
    .epilogues = true,
    .ends_blocks = true,
    .finishes_norms = true,
    .axes = BQ_AXES(BQ_AXIS("rows", 64, 128, 192, 256),
                    BQ_AXIS("tokens", 8, 16, 24, 32, 48, 64, 80, 88, 96, 112, 128, 144, 152, 160),
                    BQ_AXIS("depth", 128, 256, 512), BQ_AXIS("k_groups", 1, 2, 4),
                    BQ_AXIS("split", 1, 2, 4), BQ_AXIS("multicast", 1, 2),
                    BQ_AXIS("stages", 2, 3, 4, 5, 6, 7, 8, 9, BQ_WGMMA_MOST_STAGES),
                    BQ_AXIS("prefetch_kb", 0, 6, 12, 18, 24, 36, 56), BQ_AXIS("band", 4, 8, 16),
                    BQ_AXIS("evict_first", 0, 1), BQ_AXIS("tail", 0, 1, 2)),
    .experts = { BQ_AXES(BQ_AXIS("tokens", 8, 16, 32, 48, 64, 80, 96, 112, 128),
                         BQ_AXIS("band", 4, 8, 16), BQ_AXIS("evict_first", 0, 1)),
                 BQ_AXES(BQ_AXIS("rows", 64, 128, 192, 256), BQ_AXIS("depth", 128, 256),
                         BQ_AXIS("multicast", 1, 2), BQ_AXIS("stages", 2, 3, 4, 5, 6, 7, 8, 9, 10),
                         BQ_AXIS("tail", 0, 1, 2)) },
    .why_not = bq_w4a8_why_not,
    .estimate_us = bq_w4a8_estimate_us,
    .costs = &bq_w4a8_costs,
    .launch = bq_tma_launch,
    .sources = sources,
    .propose = bq_w4a8_propose,
    .settle = bq_w4a8_settle,
    .load = load,
    .order = order,
    .workspace_bytes = bq_tma_workspace_bytes,
    .sums_squares = bq_wgmma_sums_squares,
    .declines = declines,
    .width_step = whole_width,
};
