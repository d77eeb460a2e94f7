/* The fp8 engine, dense.cu: W8A8 on Hopper. */
#include "cuda/sm90/fp8/plan.h"

enum { OTHER_REGISTERS = 32 };

static int consumer_registers(const bq_fp8_plan *plan)
{
    return bq_fp8_groups(plan) == 3 ? 160 : 232;
}

static int threads_of(const bq_fp8_plan *plan)
{
    return 128 * bq_fp8_groups(plan) + (bq_fp8_borrows(plan) ? 128 : 96);
}

int bq_fp8_staged_bytes(const bq_matmul *matmul, const bq_fp8_plan *plan)
{
    int bytes = plan->tokens * plan->rows * (matmul->gating ? 1 : 2);
    bool suits = plan->rows % 64 == 0 && !matmul->f32_output &&
                 matmul->gating != BQ_GATING_INTERLEAVED && matmul->rows != BQ_ROWS_SCATTERED &&
                 !bq_fp8_requantizes(matmul, &plan->params);
    bool fits = bq_fp8_ring_bytes(plan) + bytes <= matmul->device->caps.shared_bytes;
    return suits && fits && bq_fp8_borrows(plan) && plan->split == 1 ? bytes : 0;
}

/* `gather` starts from the owner's part, and the owner depends on the token. Two parts commute. */
static bq_gpu_order order(const bq_matmul *matmul, const bq_params *params)
{
    (void)matmul;
    bq_fp8_plan plan = { *params };
    return (bq_gpu_order){ plan.tail || plan.split > 2 ? NULL : "fp8", BQ_FP8_DEPTH, 1, plan.split,
                           0 };
}

const char *bq_fp8_why_not(const bq_matmul *matmul, const bq_params *params)
{
    bq_fp8_plan plan = { *params };
    if (matmul->activation == BQ_DTYPE_F32)
        return "FP8 tensor cores add too coarsely for f32";
    if (bq_fp8_floats(&plan) > consumer_registers(&plan) - OTHER_REGISTERS)
        return "the tile exceeds the registers";
    if (plan.rows == 256 && bq_fp8_groups(&plan) == 1)
        return "two halves need a second warpgroup to multiply while one scales";
    if (plan.split > 1 && (plan.multicast > 1 || plan.tail))
        return "a cluster that divides K takes one tile, and shares nothing";
    if (bq_ceil_div(matmul->k, BQ_FP8_DEPTH) < plan.split)
        return "K is divided too finely";
    if (plan.split > 1 &&
        bq_ceil_div(bq_matmul_padded_rows(matmul), plan.rows) > BQ_GPU_MOST_GRID_HEIGHT)
        return "has too many rows to divide K";
    if (bq_fp8_ring_bytes(&plan) > matmul->device->caps.shared_bytes)
        return "the ring exceeds shared memory";
    const char *reason = bq_matmul_why_not_order(matmul, order(matmul, params));
    if (reason)
        return reason;
    if (plan.rows % 64)
        return matmul->gating ? "a gated tile must be whole records" : NULL;
    return bq_matmul_why_not_tile(matmul, plan.rows);
}

void bq_fp8_write_instruction(FILE *text, int width, bool holds_x)
{
    int sums = width / 2;
    fprintf(text, "#define FP8_HOLDS_X %d\n#define FP8_SUMS \"+f\"(sums[0])", holds_x);
    for (int i = 1; i < sums; i++)
        fprintf(text, ",\"+f\"(sums[%d])", i);
    fprintf(text,
            "\n#define FP8_TEXT(adds) \"wgmma.mma_async.sync.aligned.m64n%dk32.f32.e4m3.e4m3 {%%0",
            2 * sums);
    for (int i = 1; i < sums; i++)
        fprintf(text, ",%%%d", i);
    if (holds_x)
        fprintf(text, "}, {%%%d,%%%d,%%%d,%%%d}", sums + 1, sums + 2, sums + 3, sums + 4);
    else
        fprintf(text, "}, %%%d", sums + 1);
    fprintf(text, ", %%%d, \" #adds \", 1, 1;\"\n", sums);
}

static void define(FILE *text, const bq_matmul *matmul, const bq_params *params)
{
    const bq_fp8_plan *plan = &(bq_fp8_plan){ *params };
    int boxes = bq_fp8_staged_bytes(matmul, plan) / BQ_FP8_BOX_BYTES / (4 * bq_fp8_groups(plan));
    fprintf(text,
            "constexpr int ROWS = %d, TOKENS = %d, STRIPS = %d, STEP_ROWS = %d, BOXES = %d,\n"
            "MULTICAST = %d, SPLIT = %d, THREADS = %d, CONSUMER_REGISTERS = %d,\n"
            "PRODUCER_REGISTERS = %d, DEPTH = %d, K_GROUPS = 1, SHARES_TILES = 1;\n",
            plan->rows, plan->tokens, bq_fp8_strips(plan), bq_fp8_step_rows(plan), boxes,
            plan->multicast, plan->split, threads_of(plan),
            bq_fp8_borrows(plan) ? consumer_registers(plan) : 0, bq_fp8_groups(plan) == 3 ? 32 : 40,
            BQ_FP8_DEPTH);
    bq_fp8_write_instruction(text, bq_fp8_step_rows(plan), bq_fp8_step_rows(plan) < plan->rows);
}

static size_t sources(const bq_matmul *matmul, const bq_params *params,
                      bq_source_text sources[BQ_STEP_KERNELS])
{
    sources[0] = bq_tma_source("dense_fp8", "fp8/dense.cu", define, matmul, params);
    return 1;
}

static bq_status load(bq_matmul_plan *loaded)
{
    bq_fp8_plan plan = { loaded->params };
    bq_tma_plan dealing = bq_fp8_dealing(&plan);
    int shared_bytes = bq_fp8_ring_bytes(&plan) + bq_fp8_staged_bytes(&loaded->matmul, &plan);
    return bq_tma_load(loaded, &dealing, threads_of(&plan), shared_bytes);
}

static size_t workspace_bytes(const bq_matmul_plan *loaded, int64_t tokens)
{
    (void)tokens;
    bq_fp8_plan plan = { loaded->params };
    bq_tma_plan dealing = bq_fp8_dealing(&plan);
    return bq_tma_exchange_bytes(loaded, &dealing, bq_fp8_groups(&plan));
}

static bq_status launch(const bq_matmul_plan *loaded, const bq_matmul_call *call, bq_stream stream)
{
    bq_fp8_plan plan = { loaded->params };
    bq_tma_plan dealing = bq_fp8_dealing(&plan);
    return bq_fp8_launch(loaded, &dealing, bq_fp8_staged_bytes(&loaded->matmul, &plan), call,
                         stream);
}

/* A strip for each warpgroup: fewer take nearly as long. */
static int width_step(int tokens)
{
    return BQ_FP8_STRIP_TOKENS * bq_fp8_groups(&(bq_fp8_plan){ .tokens = tokens });
}

const bq_engine bq_fp8_engine = {
    .name = "fp8",
    .code = BQ_CODE,
    .arch = 90,
    .formats = BQ_FP8_FORMATS,
    .layout = &bq_cuda_rows,
    .takes = 1U << BQ_X_CODES,
    .epilogues = true,
    .ends_blocks = true,
    .finishes_norms = true,
    .reads_row_records = true,
    .axes = BQ_FP8_AXES,
    .experts = BQ_FP8_EXPERTS_AXES,
    .defaults = "{\"split\":1}",
    .why_not = bq_fp8_why_not,
    .estimate_us = bq_fp8_estimate_us,
    .costs = &bq_fp8_costs,
    .launch = launch,
    .sources = sources,
    .propose = bq_fp8_propose,
    .settle = bq_fp8_settle,
    .load = load,
    .order = order,
    .workspace_bytes = workspace_bytes,
    .width_step = width_step,
    .requantizes = bq_fp8_requantizes,
};
