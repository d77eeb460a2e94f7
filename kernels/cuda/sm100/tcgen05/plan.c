#include "cuda/sm100/tcgen05/plan.h"

enum {
    ALL_COLUMNS = 512,
    LEAST_BUFFERS = 2,
    MOST_BUFFERS = 8,
    RESERVED_BYTES = 1024, /* of shared memory, for each resident block */
    MOST_SPLIT_TOKENS = 128,
    MOST_PROMOTED_TOKENS = 192,
};

int bq_tcgen05_x_bits(const bq_matmul *matmul)
{
    return matmul->x == BQ_X_CODES ? bq_format_describe(matmul->x_format)->code_bits : 16;
}

bool bq_tcgen05_promotes(const bq_matmul *matmul)
{
    return matmul->x == BQ_X_CODES && matmul->format == BQ_FORMAT_FP8_BLOCK;
}

/* Of both operands, in a stage; see scaled.cu. */
static int scale_tiles(const bq_matmul *matmul, const bq_tcgen05_plan *plan)
{
    const bq_format_info *info = bq_format_describe(matmul->format);
    if (matmul->x != BQ_X_CODES || info->scale_type == BQ_SCALE_F32)
        return 0;
    return (int)(plan->depth / (4 * info->block_columns) * (1 + bq_ceil_div(plan->tokens, 128)));
}

int bq_tcgen05_stage_scale_bytes(const bq_matmul *matmul, const bq_tcgen05_plan *plan)
{
    return bq_tcgen05_promotes(matmul) ? 4 * (int)bq_round_up(plan->tokens, 32)
                                       : 512 * scale_tiles(matmul, plan);
}

/* Half of the columns, where they will do, let the next kernel start beside this one. */
bq_tcgen05_columns bq_tcgen05_columns_of(const bq_matmul *matmul, const bq_tcgen05_plan *plan)
{
    int set = (int)bq_round_up(plan->tokens, 32),
        buffer = plan->depth * bq_tcgen05_x_bits(matmul) / 32;
    int scales = 4 * scale_tiles(matmul, plan), least = LEAST_BUFFERS * buffer + scales;
    bool overlaps = plan->finishers || bq_tcgen05_promotes(matmul);
    bq_tcgen05_columns use = { .sets = 1 + (overlaps && 2 * set + least <= ALL_COLUMNS) };
    bool narrow = plan->tokens <= 64 && use.sets * set + least <= ALL_COLUMNS / 2;
    use.allocated = narrow ? ALL_COLUMNS / 2 : ALL_COLUMNS;
    use.buffers = (int)bq_min((use.allocated - use.sets * set - scales) / buffer, MOST_BUFFERS);
    return use;
}

static int stage_bytes(const bq_matmul *matmul, const bq_tcgen05_plan *plan)
{
    int x_bytes = plan->tokens / plan->blocks * 8 * bq_tcgen05_x_bits(matmul);
    return plan->depth / 64 * (x_bytes + BQ_TCGEN05_ROWS / 64 * bq_matmul_record_bytes(matmul)) +
           bq_tcgen05_stage_scale_bytes(matmul, plan);
}

int bq_tcgen05_ring_bytes(const bq_matmul *matmul, const bq_tcgen05_plan *plan)
{
    bq_tma_plan dealing = bq_tcgen05_dealing(plan);
    return 1024 + bq_tma_groups(&dealing) * bq_tma_inbox_bytes(&dealing) +
           plan->stages * stage_bytes(matmul, plan);
}

int bq_tcgen05_least_bytes(const bq_matmul *matmul, const bq_tcgen05_plan *plan)
{
    int64_t whole = matmul->device->caps.shared_bytes + RESERVED_BYTES;
    return (int)(whole * bq_tcgen05_columns_of(matmul, plan).allocated / ALL_COLUMNS) -
           RESERVED_BYTES;
}

static const char *why_not_scaled(const bq_matmul *matmul, const bq_tcgen05_plan *plan)
{
    if (plan->depth * bq_tcgen05_x_bits(matmul) != 8 * 128 || plan->teams > 1)
        return "a stage is 128 bytes of each row, for one team";
    if (bq_tcgen05_promotes(matmul) && (plan->finishers || plan->tokens > MOST_PROMOTED_TOKENS))
        return "the decoders must hold the tile's totals";
    return bq_matmul_why_not_widened(matmul);
}

/* In F16, a far scale sends its whole stage another way. */
bq_gpu_order bq_tcgen05_order(const bq_matmul *matmul, const bq_params *params)
{
    bq_tcgen05_plan plan = { *params };
    const char *arithmetic = matmul->x == BQ_X_CODES ? "scaled" : "tcgen05";
    bool lifts = matmul->activation == BQ_DTYPE_F16 && matmul->x != BQ_X_CODES;
    return (bq_gpu_order){ arithmetic, plan.depth, 1, plan.split,
                           lifts ? plan.depth + 2 * plan.teams + plan.blocks : 0 };
}

const char *bq_tcgen05_why_not(const bq_matmul *matmul, const bq_params *params)
{
    bq_tcgen05_plan plan = { *params };
    bq_tma_plan dealing = bq_tcgen05_dealing(&plan);
    bool persistent = bq_tma_is_persistent(&dealing, matmul);
    const char *reason = bq_cuda_why_not_own_instructions(&matmul->device->caps);
    reason = reason ? reason : bq_matmul_why_not_order(matmul, bq_tcgen05_order(matmul, params));
    if (reason)
        return reason;
    if (matmul->activation == BQ_DTYPE_F32)
        return "needs 16-bit activations";
    if (matmul->row_records && bq_format_describe(matmul->format)->code_bits != 4)
        return "reads only FP4 from this layout";
    if (plan.depth < 64 * plan.teams || bq_ceil_div(matmul->k, plan.depth) < plan.split)
        return "K is divided too finely";
    if (!persistent && (plan.blocks > 1 || plan.finishers))
        return "pairs and finishers are for blocks that take several tiles";
    if (plan.blocks > 1 && plan.tokens % 32)
        return "a pair's tokens go in steps of 32";
    if (!persistent &&
        bq_ceil_div(bq_matmul_padded_rows(matmul), BQ_TCGEN05_ROWS) > BQ_GPU_MOST_GRID_HEIGHT)
        return "has too many rows to divide K";
    if (plan.split > 1 && plan.tokens * plan.teams > MOST_SPLIT_TOKENS)
        return "a divided tile exceeds the registers";
    if (bq_tcgen05_columns_of(matmul, &plan).buffers < LEAST_BUFFERS)
        return "the tile exceeds tensor memory";
    if (bq_tcgen05_ring_bytes(matmul, &plan) > matmul->device->caps.shared_bytes)
        return "the ring exceeds shared memory";
    reason = matmul->x == BQ_X_CODES ? why_not_scaled(matmul, &plan) : NULL;
    return reason ? reason : bq_matmul_why_not_tile(matmul, BQ_TCGEN05_ROWS);
}
