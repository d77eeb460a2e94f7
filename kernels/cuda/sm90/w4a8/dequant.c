/*
 * The w4a8_dequant engine, for hundreds of tokens or more. fold.cu decodes the weights once, to
 * fp8_channel in the workspace, and the fp8 engine multiplies those. Its plans are that engine's.
 */
#include "cuda/sm90/w4a8/plan.h"
#include "ops/ops.h"

/* As device code names it, so that the file is the same for both. */
#include "w4a8/arguments.h"

enum { LEAST_PROPOSED_TOKENS = 128 };

// clang-format off
#define CONSTANTS(X) \
    X(launch_us, 0.5) \
    X(efficiency, 1.3) /* L2 keeps some of what it writes */
// clang-format on
BQ_COST_MODEL(bq_fold_costs, "fold", CONSTANTS);

static bq_matmul on_folded(const bq_matmul *matmul)
{
    bq_matmul inner = *matmul;
    inner.format = BQ_FORMAT_FP8_CHANNEL;
    return inner;
}

static bq_matmul_plan plan_on_folded(const bq_matmul_plan *plan)
{
    bq_matmul_plan inner = *plan;
    inner.matmul = on_folded(&plan->matmul);
    return inner;
}

static bq_cuda_rows_shape shape_of(const bq_matmul *matmul)
{
    return bq_cuda_rows_shape_of(BQ_FORMAT_FP8_CHANNEL, matmul->n / bq_matmul_parts(matmul),
                                 matmul->k);
}

static int64_t all_parts(const bq_matmul *matmul)
{
    return matmul->experts * bq_matmul_parts(matmul);
}

static int64_t part_pitch(const bq_matmul *matmul)
{
    return bq_round_up(bq_cuda_rows_bytes(shape_of(matmul)), BQ_ALIGNMENT);
}

static const char *why_not(const bq_matmul *matmul, const bq_params *params)
{
    bq_matmul inner = on_folded(matmul);
    if (!(BQ_FP8_FORMATS & BQ_FORMAT_BIT(matmul->x_format)))
        return "needs activations in an fp8_ format";
    return all_parts(matmul) > BQ_GPU_MOST_GRID_HEIGHT ? "has too many experts"
                                                       : bq_fp8_why_not(&inner, params);
}

/* A routed matmul has the rows of the active experts. With few tokens each, most may be idle. */
static double estimate_us(const bq_matmul *matmul, const bq_params *params, int64_t tokens)
{
    const fitted *fit = bq_constants_of(matmul->constants, &bq_fold_costs);
    bq_matmul inner = on_folded(matmul);
    double bytes = bq_matmul_weight_bytes(matmul) + bq_matmul_weight_bytes(&inner);
    bytes *= tokens < LEAST_PROPOSED_TOKENS ? matmul->experts : 1;
    return fit->launch_us + bytes / (fit->efficiency * matmul->device->caps.bytes_per_us) +
           bq_fp8_estimate_us(&inner, params, tokens);
}

static void propose(const bq_matmul *matmul, bq_proposals *proposals)
{
    bq_matmul inner = on_folded(matmul);
    if (proposals->tokens >= LEAST_PROPOSED_TOKENS)
        bq_fp8_propose(&inner, proposals);
}

static void settle(const bq_matmul *matmul, int64_t tokens, bq_params *params)
{
    bq_matmul inner = on_folded(matmul);
    bq_fp8_settle(&inner, tokens, params);
}

static int width_step(int tokens)
{
    return bq_fp8_engine.width_step(tokens);
}

static size_t sources(const bq_matmul *matmul, const bq_params *params,
                      bq_source_text sources[BQ_STEP_KERNELS])
{
    bq_matmul inner = on_folded(matmul);
    bq_fp8_engine.sources(&inner, params, sources);
    sources[1] = (bq_source_text){ "fold", bq_gpu_source(matmul->format, BQ_DTYPE_BF16,
                                                         "w4a8/fold.cu", "") };
    return 2;
}

static bq_status load(bq_matmul_plan *loaded)
{
    bq_matmul_plan inner = plan_on_folded(loaded);
    BQ_TRY(bq_fp8_engine.load(&inner));
    loaded->state = inner.state;
    return BQ_OK;
}

/* The folded weights come first. */
static size_t workspace_bytes(const bq_matmul_plan *loaded, int64_t tokens)
{
    bq_matmul_plan inner = plan_on_folded(loaded);
    return all_parts(&loaded->matmul) * part_pitch(&loaded->matmul) +
           bq_fp8_engine.workspace_bytes(&inner, tokens);
}

static bq_status launch(const bq_matmul_plan *loaded, const bq_matmul_call *call, bq_stream stream)
{
    const bq_matmul *matmul = &loaded->matmul;
    bq_cuda_rows_shape shape = shape_of(matmul);
    bq_gpu_product product = bq_matmul_product(matmul, call);
    int parts = bq_matmul_parts(matmul);
    bq_w4a8_folding job = {
        .records = product.weights,
        .tail = product.tail,
        .codes = call->workspace,
        .records_pitch = product.tail_pitch / parts,
        .codes_pitch = part_pitch(matmul),
        .row_pitch = shape.pitch,
        .scales_offset = shape.scales_offset,
        .n = (int)matmul->n / parts,
        .k = product.k,
    };
    bq_launch request = {
        .blocks = { bq_ceil_div(job.n, 64) * bq_ceil_div(product.slabs, 2), all_parts(matmul) },
        .threads = 128,
        .dependent = call->dependent,
        .arguments = (void *[]){ &job },
    };
    BQ_TRY(bq_gpu_launch(matmul->device, loaded->kernels[1], &request, stream));
    bq_matmul_plan inner = plan_on_folded(loaded);
    bq_matmul_call rest = *call;
    rest.weights = job.codes;
    rest.workspace = job.codes + all_parts(matmul) * job.codes_pitch;
    rest.dependent = true;
    rest.early = false;
    return bq_fp8_engine.launch(&inner, &rest, stream);
}

static const char *declines(const bq_matmul_plan *plan, const bq_matmul_call *call)
{
    (void)plan;
    return call->unfoldable & BQ_UNFOLDABLE_ROW
               ? "the scales along a row spread too widely to fold into E4M3"
               : NULL;
}

const bq_engine bq_w4a8_dequant_engine = {
    .name = "w4a8_dequant",
    .code = BQ_CODE,
    .strategy = BQ_STRATEGY_DEQUANT,
    .arch = 90,
    .formats = BQ_FORMAT_BIT(BQ_FORMAT_MXFP4),
    .widens = true,
    .takes = 1U << BQ_X_CODES,
    .epilogues = true,
    .axes = BQ_FP8_AXES,
    .experts = BQ_FP8_EXPERTS_AXES,
    .why_not = why_not,
    .estimate_us = estimate_us,
    .costs = &bq_fold_costs,
    .launch = launch,
    .sources = sources,
    .propose = propose,
    .settle = settle,
    .load = load,
    .workspace_bytes = workspace_bytes,
    .declines = declines,
    .width_step = width_step,
};
