/* The wgmma engine, dense.cu: weight-only on Hopper. */
#include "cuda/sm90/wgmma/plan.h"

enum { MOST_X_RUNS = 4 };

static void write_instruction(FILE *text, int tokens, const char *type)
{
    int sums = tokens / 2;
    fprintf(text, " WGMMA_FORM(%d, \"wgmma.mma_async.sync.aligned.m64n%dk16.f32.%s.%s {%%0", tokens,
            tokens, type, type);
    for (int i = 1; i < sums; i++)
        fprintf(text, ",%%%d", i);
    fprintf(text, "}, {%%%d,%%%d,%%%d,%%%d}, %%%d, 1, 1, 1, 0;\"", sums, sums + 1, sums + 2,
            sums + 3, sums + 4);
    for (int i = 0; i < sums; i++)
        fprintf(text, ",\"+f\"(sums[%d])", i);
    fputc(')', text);
}

/* The runs of 16 columns that each thread would quantize; see quantize_x.cuh. */
static int64_t x_runs(const bq_matmul *matmul, const bq_tma_plan *plan)
{
    int64_t pieces = bq_ceil_div(bq_ceil_div(matmul->k, plan->depth), plan->split);
    return bq_ceil_div(pieces * plan->depth, 16 * 128 * (int64_t)bq_tma_groups(plan));
}

static bool quantizes(const bq_matmul *matmul, const bq_params *params)
{
    bq_tma_plan plan = { *params };
    int64_t room = (int64_t)plan.stages * plan.tokens * plan.depth;
    return matmul->rows == BQ_ROWS_DIRECT && x_runs(matmul, &plan) <= MOST_X_RUNS &&
           matmul->k <= room * plan.split;
}

static void define(FILE *text, const bq_matmul *matmul, const bq_params *params)
{
    bq_tma_plan plan = { *params };
    int step = bq_matmul_is_listed(matmul) ? bq_gpu_width_step(plan.tokens) : plan.tokens;
    fprintf(text,
            "constexpr int ROWS = %d, TOKENS = %d, DEPTH = %d, K_GROUPS = %d, SPLIT = %d,\n"
            "MULTICAST = %d, THREADS = %d, CONSUMER_REGISTERS = %d, PRODUCER_REGISTERS = %d,\n"
            "INBOX_BYTES = %d, SHARES_TILES = %d, RAGGED_K = %d, FLAT_X = %d,\n"
            "HELD_TOKENS = TOKENS, X_LINES = DEPTH / 64;\n"
            "#define WIDTH_STEP %d\n#define WGMMA_FORMS",
            plan.rows, plan.tokens, plan.depth, plan.k_groups, plan.split, plan.multicast,
            bq_wgmma_threads(&plan), bq_wgmma_consumer_registers(&plan),
            bq_wgmma_producer_registers(&plan), bq_tma_inbox_bytes(&plan),
            bq_wgmma_shares_tiles(&plan, matmul),
            bq_ceil_div(matmul->k, 64) % (plan.depth / 64) != 0, matmul->k % 64 != 0, step);
    for (int width = step; width <= plan.tokens; width += step)
        write_instruction(text, width, bq_dtype_name(matmul->activation));
    fprintf(text, "\n#define X_RUNS %d\n", matmul->quantizes ? (int)x_runs(matmul, &plan) : 0);
    fprintf(text, "#define NARROW %d\n#define PTX_TYPE \"%s\"\n", bq_wgmma_is_narrow(&plan, matmul),
            bq_dtype_name(matmul->activation));
    if (matmul->quantizes)
        fprintf(text, "#define Decoded Activation\nconstexpr int SCALING = %d;\n", matmul->scaling);
}

static size_t sources(const bq_matmul *matmul, const bq_params *params,
                      bq_source_text sources[BQ_STEP_KERNELS])
{
    sources[0] = bq_tma_source("dense_wgmma", "wgmma/dense.cu", define, matmul, params);
    return 1;
}

static void settle(const bq_matmul *matmul, int64_t tokens, bq_params *params)
{
    bq_tma_plan plan = { *params };
    bq_wgmma_usual_settings(matmul, tokens, &plan);
    *params = plan.params;
}

static bq_status load(bq_matmul_plan *loaded)
{
    bq_tma_plan plan = { loaded->params };
    return bq_tma_load(loaded, &plan, bq_wgmma_threads(&plan),
                       bq_wgmma_shared_bytes(&plan, &loaded->matmul));
}

/* F16's far path scales sums by powers of two, and so changes no bit of the near blocks' share. */
static bq_gpu_order order(const bq_matmul *matmul, const bq_params *params)
{
    (void)matmul;
    return bq_wgmma_order_of("wgmma", &(bq_tma_plan){ *params });
}

const bq_engine bq_wgmma_engine = {
    .name = "wgmma",
    .code = BQ_CODE,
    .arch = 90,
    .formats = BQ_RECORD_FORMATS,
    .takes = 1U << BQ_X_VALUES | 1U << BQ_X_SCALED,
    .epilogues = true,
    .ends_blocks = true,
    .finishes_norms = true,
    .reads_row_records = true,
    .reads_decoded = true,
    .needs_aligned_x = true,
    .axes = BQ_AXES(BQ_AXIS("rows", 64, 128, 192, 256),
                    BQ_AXIS("tokens", 8, 16, 24, 32, 40, 48, 56, 64, 72, 80, 88, 96, 104, 112, 120,
                            128, 136, 144, 152, 160, 168, 176, 184, 192, 200, 208, 216, 224, 232,
                            240, 248, 256),
                    BQ_AXIS("depth", 64, 128, 256, 512), BQ_AXIS("k_groups", 1, 2),
                    BQ_AXIS("split", 1, 2, 3, 4, 8), BQ_AXIS("multicast", 1, 2),
                    BQ_AXIS("stages", 2, 3, 4, 5, 6, 7, 8, 9, BQ_WGMMA_MOST_STAGES),
                    BQ_AXIS("prefetch_kb", 0, 6, 12, 18, 24, 36, 56), BQ_AXIS("band", 4, 8, 16),
                    BQ_AXIS("evict_first", 0, 1), BQ_AXIS("tail", 0, 1, 2)),
    .experts = { BQ_AXES(BQ_AXIS("tokens", 8, 16, 24, 32, 48, 64, 80, 96, 128, 160, 192, 224, 256),
                         BQ_AXIS("band", 4, 8, 16), BQ_AXIS("evict_first", 0, 1)),
                 BQ_AXES(BQ_AXIS("rows", 64, 128, 192, 256), BQ_AXIS("depth", 64, 128, 256),
                         BQ_AXIS("multicast", 1, 2), BQ_AXIS("stages", 2, 3, 4, 5, 6, 7, 8, 9, 10),
                         BQ_AXIS("tail", 0, 1, 2)) },
    .direct = { BQ_AXES(BQ_AXIS("tokens", 8), BQ_AXIS("evict_first", 0, 1)),
                BQ_AXES(BQ_AXIS("rows", 64, 128, 192, 256), BQ_AXIS("depth", 128, 256, 512),
                        BQ_AXIS("k_groups", 1, 2), BQ_AXIS("split", 1, 2, 4),
                        BQ_AXIS("stages", 2, 3, 4, 5, 6, 7, 8, 9, 10)) },
    .why_not = bq_wgmma_why_not,
    .estimate_us = bq_wgmma_estimate_us,
    .costs = &bq_wgmma_costs,
    .launch = bq_tma_launch,
    .sources = sources,
    .propose = bq_wgmma_propose,
    .settle = settle,
    .load = load,
    .order = order,
    .workspace_bytes = bq_tma_workspace_bytes,
    .sums_squares = bq_wgmma_sums_squares,
    .declines = bq_gpu_tiles_decline,
    .quantizes = quantizes,
};
