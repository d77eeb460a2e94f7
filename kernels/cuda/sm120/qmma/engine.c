/*
 * The qmma engine, dense.cu: quantized activations on mma.sync. sm_120 and sm_121 take all six
 * formats, and sm_89 those with float scales.
 *
 * Hopper makes 16-bit products of sm_89's instruction, at a fraction of wgmma's rate. So it runs a
 * plan that it is given, by which the conformance suite checks this kernel, and is proposed none.
 */
#include "cuda/sm120/qmma/qmma.h"
#include "ops/ops.h"

static const char *why_not_here(const bq_caps *caps, bq_format format)
{
    int arch = caps->arch;
    if (bq_qmma_has_scales(caps))
        return bq_cuda_why_not_own_instructions(caps);
    if (arch != 89 && arch != 90)
        return "its instructions are another GPU's";
    if (bq_format_describe(format)->scale_type != BQ_SCALE_F32)
        return "the card's tensor cores do not take this format";
    return bq_cuda_compiler_is_before(12, 4) ? "needs NVRTC 12.4" : NULL;
}

static bool is_proposed(const bq_caps *caps, bq_format format)
{
    return caps->arch != 90 && !why_not_here(caps, format);
}

static int line_bytes(const bq_matmul *matmul, const bq_mma_plan *plan)
{
    return plan->depth * bq_format_describe(matmul->x_format)->code_bits / 8;
}

/*
 * A longer stage needs addresses for more copies, and ptxas promotes its sums later. On Ada, so
 * does a team that makes all the copies alone.
 */
int bq_qmma_registers(const bq_matmul *matmul, const bq_mma_plan *plan)
{
    bool is_ada = !bq_qmma_has_scales(&matmul->device->caps);
    bool promotes = matmul->format == BQ_FORMAT_FP8_BLOCK || is_ada;
    int sums = plan->rows / plan->row_teams * plan->tokens / 128, lagging = plan->tokens / 4;
    int doublings = line_bytes(matmul, plan) / 128;
    return bq_mma_registers(plan) + lagging +
           12 * (plan->k_groups - 1 + (is_ada && plan->row_teams == 1)) +
           doublings * (12 + promotes * sums / 2);
}

static const char *why_not(const bq_matmul *matmul, const bq_params *params)
{
    bq_mma_plan plan = { *params };
    const char *reason = why_not_here(&matmul->device->caps, matmul->format);
    reason = reason ? reason : bq_matmul_why_not_widened(matmul);
    reason = reason ? reason : bq_mma_why_not_ring(matmul, &plan);
    if (reason)
        return reason;
    if (matmul->row_records && bq_format_describe(matmul->format)->code_bits != 4)
        return "reads only FP4 from this layout";
    if (line_bytes(matmul, &plan) < 64 || line_bytes(matmul, &plan) > 256)
        return "a stage has 64 to 256 bytes of each row";
    return bq_qmma_registers(matmul, &plan) > bq_min(65536 / bq_mma_threads(&plan), 255)
               ? "the tile exceeds the registers"
               : NULL;
}

static size_t sources(const bq_matmul *matmul, const bq_params *params,
                      bq_source_text sources[BQ_STEP_KERNELS])
{
    sources[0] = (bq_source_text){ "dense_qmma", bq_mma_source(matmul, params, "qmma/dense.cu") };
    return 1;
}

/* The main loop has no branch, so a routed tile takes as long however few its tokens. */
static int width_step(int tokens)
{
    return tokens;
}

#define TOKENS BQ_AXIS("tokens", 16, 32, 48, 64, 96, 128)
#define DEPTH BQ_AXIS("depth", 64, 128, 256, 512)

static bq_gpu_order order(const bq_matmul *matmul, const bq_params *params)
{
    (void)matmul;
    return bq_mma_order_of("qmma", &(bq_mma_plan){ *params });
}

const bq_engine bq_qmma_engine = {
    .name = "qmma",
    .code = BQ_CODE,
    .formats = BQ_BLOCK_FORMATS,
    .widens = true,
    .takes = 1U << BQ_X_CODES,
    .epilogues = true,
    .ends_blocks = true,
    .finishes_norms = true,
    .reads_row_records = true,
    .needs_table = true,
    .codes_by_steps = true,
    .axes = BQ_AXES(BQ_AXIS("rows", 64, 128, 256), TOKENS, DEPTH, BQ_AXIS("row_teams", 1, 2),
                    BQ_AXIS("k_groups", 1, 2), BQ_AXIS("stages", 2, 3, 4, 5),
                    BQ_AXIS("split", 1, 2, 3, 4, 6, 8)),
    .experts = { BQ_AXES(TOKENS),
                 BQ_AXES(BQ_AXIS("rows", 64, 128, 256), DEPTH, BQ_AXIS("row_teams", 1, 2),
                         BQ_AXIS("stages", 2, 3, 4, 5), BQ_AXIS("split", 1, 2, 4)) },
    .direct = { BQ_AXES(BQ_AXIS("tokens", 16)),
                BQ_AXES(BQ_AXIS("rows", 64, 128), BQ_AXIS("depth", 128, 256, 512),
                        BQ_AXIS("row_teams", 1, 2), BQ_AXIS("k_groups", 1, 2),
                        BQ_AXIS("stages", 3, 4, 5), BQ_AXIS("split", 1, 2, 4)) },
    .why_not = why_not,
    .estimate_us = bq_qmma_estimate_us,
    .costs = &bq_qmma_costs,
    .launch = bq_mma_launch,
    .sources = sources,
    .propose = bq_qmma_propose,
    .is_proposed = is_proposed,
    .load = bq_mma_load,
    .order = order,
    .workspace_bytes = bq_mma_workspace_bytes,
    .declines = bq_gpu_tiles_decline,
    .width_step = width_step,
};
