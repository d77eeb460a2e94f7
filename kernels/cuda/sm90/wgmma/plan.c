#include "cuda/sm90/wgmma/plan.h"

enum {
    THREAD_REGISTERS = 512, /* of a multiprocessor, for each of a warpgroup's 128 threads */
    FIRST_SUM = 24,         /* the register at which ptxas starts the sums */
};

/*
 * On an H200 it gains nothing with 16 tokens of 8-bit weights. It has no path for far scales, nor
 * for a row of x that the block quantized, and it adds in an order that no wide tile has.
 */
bool bq_wgmma_is_narrow(const bq_tma_plan *plan, const bq_matmul *matmul)
{
    const bq_format_info *format = bq_format_describe(matmul->format);
    bool lifts = matmul->activation == BQ_DTYPE_F16 &&
                 (format->scale_type == BQ_SCALE_E8M0 || matmul->format == BQ_FORMAT_FP8_BLOCK);
    return plan->tokens * format->code_bits <= 64 && !lifts && !matmul->decoded &&
           !matmul->quantizes && !matmul->batch_invariant;
}

/* The cap at entry, when the producer is a whole warpgroup. */
static int even_registers(const bq_tma_plan *plan)
{
    return THREAD_REGISTERS / (bq_tma_groups(plan) + 1) / 8 * 8;
}

/* Where the sums need it, the producer is a whole warpgroup, which can give its registers away. */
static bool borrows(const bq_tma_plan *plan)
{
    return plan->tokens / 2 + 72 > even_registers(plan);
}

int bq_wgmma_threads(const bq_tma_plan *plan)
{
    return bq_tma_groups(plan) * 128 + (borrows(plan) ? 128 : 32);
}

int bq_wgmma_producer_registers(const bq_tma_plan *plan)
{
    return bq_tma_groups(plan) == 2 ? 40 : 32;
}

int bq_wgmma_consumer_registers(const bq_tma_plan *plan)
{
    int groups = bq_tma_groups(plan);
    int left = (groups + 1) * even_registers(plan) - bq_wgmma_producer_registers(plan);
    return borrows(plan) ? left / groups / 8 * 8 : 0;
}

int bq_wgmma_stage_weight_bytes(const bq_tma_plan *plan, const bq_matmul *matmul)
{
    return plan->rows / 64 * (plan->depth / 64) * bq_matmul_record_bytes(matmul);
}

bool bq_wgmma_halves_a_pair(const bq_tma_plan *plan, const bq_matmul *matmul)
{
    return plan->rows == 192 && !matmul->decoded && bq_matmul_why_not_tile(matmul, 64);
}

int bq_wgmma_shared_bytes(const bq_tma_plan *plan, const bq_matmul *matmul)
{
    int weight_bytes = bq_wgmma_stage_weight_bytes(plan, matmul);
    int unused_bytes = bq_wgmma_halves_a_pair(plan, matmul) ? weight_bytes / 3 : 0;
    int stage_bytes = plan->tokens * plan->depth * 2 + weight_bytes + unused_bytes;
    return 1024 + bq_tma_groups(plan) * bq_tma_inbox_bytes(plan) + plan->stages * stage_bytes;
}

/* The sums must fit the cap at entry; they and a stage's codes must fit the one after it. */
static bool fits_registers(const bq_tma_plan *plan, const bq_matmul *matmul)
{
    int records = plan->depth / 64 / plan->k_groups;
    int selectors = matmul->row_records ? 5 : 0; /* and the address of its second cell */
    int words = bq_gpu_scale_words(matmul->format);
    /* An integer's offset is live beside its scale. A listed kernel holds more operands. */
    int offsets =
        bq_format_is_integer(matmul->format) && (words > 1 || bq_matmul_is_listed(matmul)) ? 2 : 0;
    int held =
        records * (bq_format_describe(matmul->format)->code_bits + words) + selectors + offsets;
    int limit = borrows(plan) ? bq_wgmma_consumer_registers(plan) : even_registers(plan);
    return records <= 4 && plan->tokens / 2 + FIRST_SUM + 8 <= even_registers(plan) &&
           plan->tokens / 2 + FIRST_SUM + 14 + held <= limit;
}

/* As many as shared_factors() has room for. */
bool bq_wgmma_sums_squares(const bq_matmul *matmul, const bq_params *params)
{
    (void)matmul;
    return (bq_tma_plan){ *params }.tokens <= 64;
}

const char *bq_wgmma_why_not_dealt(const bq_tma_plan *plan, const bq_matmul *matmul)
{
    if (plan->multicast > 1 && bq_tma_parts(plan) > 1)
        return "blocks either divide K or share activations";
    if (!bq_tma_is_persistent(plan, matmul) &&
        bq_ceil_div(bq_matmul_padded_rows(matmul), plan->rows) > BQ_GPU_MOST_GRID_HEIGHT)
        return "has too many rows to divide K";
    if (plan->tail > 0 && !bq_wgmma_shares_tiles(plan, matmul))
        return "only wide, undivided tiles are cut in the last wave";
    return bq_matmul_why_not_order(matmul, bq_wgmma_order_of("", plan));
}

const char *bq_wgmma_why_not(const bq_matmul *matmul, const bq_params *params)
{
    bq_tma_plan plan = { *params };
    if (matmul->activation == BQ_DTYPE_F32)
        return "needs 16-bit activations";
    if (bq_tma_groups(&plan) > 4)
        return "has more than four warpgroups";
    if (plan.depth < 64 * plan.k_groups || bq_ceil_div(matmul->k, plan.depth) < plan.split)
        return "K is divided too finely";
    if (matmul->row_records && matmul->format == BQ_FORMAT_FP8_BLOCK && matmul->k <= 64 &&
        plan.depth > 64)
        return "K has no odd record to fill a stage with";
    const char *reason = bq_wgmma_why_not_dealt(&plan, matmul);
    if (reason)
        return reason;
    if (!fits_registers(&plan, matmul))
        return "the tile exceeds the registers";
    if (bq_wgmma_shared_bytes(&plan, matmul) > matmul->device->caps.shared_bytes)
        return "the ring exceeds shared memory";
    return bq_matmul_why_not_tile(matmul, bq_wgmma_halves_a_pair(&plan, matmul) ? 256 : plan.rows);
}
