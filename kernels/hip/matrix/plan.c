#include "hip/matrix/plan.h"

enum { MOST_WAVES = 8, MOST_REGISTERS = 248 /* of 256 */, MOST_RUNS = 4, MOST_BRANCHING_TURNS = 4 };

// clang-format off
static const bq_matrix_operands
    narrow = { .pieces = 1, .bytes = 2, .decode_registers = 32 },
    pieces = { .pieces = 3, .bytes = 2, .decode_registers = 56, .whole_scales = true },
    floats = { .pieces = 1, .bytes = 4, .decode_registers = 72, .whole_scales = true };
// clang-format on

const bq_matrix_operands *bq_matrix_operands_of(const bq_matmul *matmul)
{
    bq_dtype activation = matmul->activation;
    if (activation != BQ_DTYPE_BF16 && bq_hip_generation_of(&matmul->device->caps)->flushes_f16)
        return &floats;
    return activation == BQ_DTYPE_F32 ? &pieces : &narrow;
}

/* Of 16 columns of x, that each thread moves in a stage. */
static int runs_of(const bq_matmul *matmul, const bq_matrix_plan *plan)
{
    int threads = bq_hip_generation_of(&matmul->device->caps)->wave * bq_matrix_waves(plan);
    return (int)bq_ceil_div(4 * plan->tokens * bq_matrix_slabs(plan), threads);
}

/* A thread's, roughly: its sums, a stage of weights and of x, and operands. */
int bq_matrix_registers(const bq_matmul *matmul, const bq_matrix_plan *plan)
{
    const bq_hip_generation *generation = bq_hip_generation_of(&matmul->device->caps);
    int sums = 32 * plan->strips * plan->tokens / generation->wave;
    int slice = bq_matmul_record_bytes(matmul) / 512 + 2;
    int weights = plan->records * plan->strips * slice * 64 / generation->wave;
    int inputs = runs_of(matmul, plan) * (4 * (int)bq_dtype_bytes(matmul->activation) + 2);
    const bq_matrix_operands *kind = bq_matrix_operands_of(matmul);
    int operands = (2 * plan->strips + 2) * 4 * kind->bytes << generation->repeats_operands;
    return sums + weights + inputs + operands + kind->decode_registers;
}

/* Two stages of x, as in inputs.cuh, or else the sums that the groups add up in their place. */
int bq_matrix_shared_bytes(const bq_matmul *matmul, const bq_matrix_plan *plan)
{
    const bq_matrix_operands *kind = bq_matrix_operands_of(matmul);
    int slab_bytes = plan->tokens * (64 * kind->pieces * kind->bytes + 16) + 32;
    return (int)bq_max(2 * bq_matrix_slabs(plan) * slab_bytes,
                       (plan->k_groups - 1) * bq_matrix_rows(plan) * plan->tokens * 4);
}

int64_t bq_matrix_tiles(const bq_matmul *matmul, const bq_matrix_plan *plan, int64_t tokens)
{
    return bq_ceil_div(bq_matmul_padded_rows(matmul), bq_matrix_rows(plan)) *
           bq_ceil_div(tokens, plan->tokens);
}

int bq_matrix_split(const bq_matmul *matmul, const bq_matrix_plan *plan, int64_t tokens)
{
    int64_t room = BQ_MATRIX_MOST_SPLIT_BLOCKS * matmul->device->caps.units;
    return (int)bq_max(1, bq_min(plan->split, room / bq_matrix_tiles(matmul, plan, tokens)));
}

/* A split depends on the tokens. In F16, a far scale in any of a wave's strips halves a turn. */
bq_gpu_order bq_matrix_order(const bq_matmul *matmul, const bq_params *params)
{
    bq_matrix_plan plan = { *params };
    return (bq_gpu_order){ plan.split > 1 ? NULL : "matrix", 64 * bq_matrix_slabs(&plan),
                           plan.k_groups, 1, matmul->activation == BQ_DTYPE_F16 ? plan.strips : 0 };
}

const char *bq_matrix_why_not(const bq_matmul *matmul, const bq_params *params)
{
    const bq_caps *caps = &matmul->device->caps;
    bq_matrix_plan plan = { *params };
    if (bq_matrix_operands_of(matmul)->whole_scales && matmul->decoded)
        return "decoded operands need 16-bit products";
    if (bq_matrix_operands_of(matmul)->whole_scales && bq_format_is_integer(matmul->format))
        return "integers need 16-bit products";
    if (plan.split > 1 && (matmul->rows != BQ_ROWS_DENSE || matmul->function || matmul->f32_output))
        return "only a dense product with no epilogue divides K among blocks";
    /* Gate and up must lie in one wave, as if its two strips were records. */
    const char *reason = bq_matmul_why_not_tile(matmul, 64 * plan.strips);
    if (reason)
        return reason;
    if (bq_matrix_waves(&plan) > MOST_WAVES)
        return "has too many waves";
    if (bq_ceil_div(matmul->k, 64 * bq_matrix_slabs(&plan)) < plan.split)
        return "K is divided too finely";
    if (bq_matrix_shared_bytes(matmul, &plan) > caps->shared_bytes)
        return "the stages exceed LDS";
    /* A routed tile skips its empty chunks of tokens, and each such branch costs registers. */
    if (matmul->rows != BQ_ROWS_DENSE && plan.tokens > 16 &&
        plan.records * 64 / bq_hip_generation_of(caps)->wave > MOST_BRANCHING_TURNS)
        return "a stage has too many branches for the registers";
    if (runs_of(matmul, &plan) > MOST_RUNS || bq_matrix_registers(matmul, &plan) > MOST_REGISTERS)
        return "the tile exceeds the registers";
    return bq_matmul_why_not_order(matmul, bq_matrix_order(matmul, params));
}
