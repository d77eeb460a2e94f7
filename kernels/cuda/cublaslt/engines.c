/*
 * Two engines that are cuBLASLt on decoded weights. dequant decodes all of them to the workspace in
 * each call. resident, the yardstick, finds them decoded in its layout.
 */
#include <math.h>

#include "cuda/cublaslt/cublaslt.h"
#include "gpu/matmul/engine.h"

static int64_t decoded_bytes(const bq_matmul *matmul)
{
    return bq_lt_decoded_bytes(matmul->activation, matmul->n, matmul->k);
}

/* `header` is on the device. */
static bq_lt_product product_of(const bq_matmul *matmul, const bq_matmul_call *call,
                                const void *decoded, const bq_gpu_header *header)
{
    int64_t element = (int64_t)bq_dtype_bytes(matmul->activation);
    bq_dtype output = matmul->f32_output ? BQ_DTYPE_F32 : matmul->activation;
    bool strided = call->tokens > 1 && call->x.pitch;
    return (bq_lt_product){
        .type = bq_lt_type(matmul->activation),
        .output = output,
        .tokens = call->tokens,
        .n = matmul->n,
        .k = matmul->k,
        .w = { .data = decoded, .stride = bq_round_up(matmul->k, 64) },
        .x = { .data = call->x.start, .stride = strided ? call->x.pitch / element : matmul->k },
        .bias = call->bias,
        .y = call->y.start,
        .y_stride = strided ? call->y.pitch / (int64_t)bq_dtype_bytes(output) : matmul->n,
        .alpha_beta = matmul->activation == BQ_DTYPE_F16 ? &header->f16_alpha : NULL,
    };
}

static bq_lt_product typical_product(const bq_matmul *matmul, int64_t tokens)
{
    return product_of(matmul, &(bq_matmul_call){ .tokens = tokens }, NULL, BQ_LT_SOME_ADDRESS);
}

static const char *why_not(const bq_matmul *matmul, const bq_params *params)
{
    return bq_lt_why_not(matmul->device, params);
}

// clang-format off
#define CONSTANTS(X) \
    X(launch_us, 4) \
    X(efficiency, 0.96) \
    X(float_rate, 180) /* a clock and multiprocessor */ \
    X(memory_scale, 1) \
    X(decode_us, 2) \
    X(decode_scale, 1.05)
// clang-format on
BQ_COST_MODEL(bq_cublaslt_costs, "cublaslt", CONSTANTS);

static double resident_us(const bq_matmul *matmul, const bq_params *params, int64_t tokens)
{
    const fitted *fit = bq_constants_of(matmul->constants, &bq_cublaslt_costs);
    (void)params;
    const bq_caps *caps = &matmul->device->caps;
    double flops_per_us = matmul->activation == BQ_DTYPE_F32
                              ? fit->float_rate * caps->clock_mhz * caps->units
                              : fit->efficiency * caps->flops_per_us;
    double memory_us = fit->memory_scale * decoded_bytes(matmul) / caps->bytes_per_us;
    double math_us = 2.0 * tokens * matmul->n * matmul->k / flops_per_us;
    if (matmul->activation != BQ_DTYPE_F32 && (matmul->n | matmul->k) % 8)
        math_us *= 2; /* the library's fast kernels need rows of x and y aligned to 16 bytes */
    return fit->launch_us + cbrt(pow(memory_us, 3) + pow(math_us, 3));
}

static double dequant_us(const bq_matmul *matmul, const bq_params *params, int64_t tokens)
{
    const fitted *fit = bq_constants_of(matmul->constants, &bq_cublaslt_costs);
    double bytes = bq_matmul_weight_bytes(matmul) + decoded_bytes(matmul);
    return fit->decode_us + fit->decode_scale * bytes / matmul->device->caps.bytes_per_us +
           resident_us(matmul, params, tokens);
}

static void propose(const bq_matmul *matmul, bq_proposals *proposals)
{
    bq_lt_product product = typical_product(matmul, proposals->tokens);
    bq_params algorithms[BQ_GEMM_PROPOSALS];
    int count = bq_lt_algorithms(matmul->device, proposals, &product, algorithms);
    for (int i = 0; i < count; i++)
        proposals->add(proposals, &algorithms[i]);
}

/* Asking the library takes long the first time, so it is not asked where it cannot win. */
static void dequant_propose(const bq_matmul *matmul, bq_proposals *proposals)
{
    if (dequant_us(matmul, NULL, proposals->tokens) <= proposals->to_beat_us)
        propose(matmul, proposals);
}

static size_t dequant_sources(const bq_matmul *matmul, const bq_params *params,
                              bq_source_text sources[BQ_STEP_KERNELS])
{
    (void)params;
    sources[0] = bq_gpu_decoder_source(matmul->format, matmul->activation, matmul->row_records);
    return 1;
}

static bq_status load(bq_matmul_plan *plan)
{
    return bq_lt_load(plan->matmul.device, &plan->params, typical_product(&plan->matmul, 1),
                      &plan->state);
}

static size_t resident_workspace(const bq_matmul_plan *plan, int64_t tokens)
{
    (void)plan, (void)tokens;
    return BQ_GEMM_WORKSPACE_BYTES;
}

static size_t dequant_workspace(const bq_matmul_plan *plan, int64_t tokens)
{
    return resident_workspace(plan, tokens) + decoded_bytes(&plan->matmul);
}

static const char *declines(const bq_matmul_plan *plan, const bq_matmul_call *call)
{
    bq_lt_product product = product_of(&plan->matmul, call, NULL, BQ_LT_SOME_ADDRESS);
    return bq_lt_declines(plan->state, &product);
}

static const char *dequant_declines(const bq_matmul_plan *plan, const bq_matmul_call *call)
{
    return call->too_narrow_across ? "the scales spread too widely for weights in F16"
                                   : declines(plan, call);
}

static const char *resident_declines(const bq_matmul_plan *plan, const bq_matmul_call *call)
{
    return call->too_narrow ? "the decoded weights do not suit this activation type"
                            : declines(plan, call);
}

static bq_status dequant_launch(const bq_matmul_plan *plan, const bq_matmul_call *call,
                                bq_stream stream)
{
    bq_gpu_product packed = bq_matmul_product(&plan->matmul, call);
    char *decoded = (char *)call->workspace + BQ_GEMM_WORKSPACE_BYTES;
    BQ_TRY(bq_gpu_decode(plan->matmul.device, plan->kernels[0], &packed, decoded, stream));
    bq_lt_product product = product_of(&plan->matmul, call, decoded, (const void *)packed.tail);
    return bq_lt_run(plan->state, &product, call->workspace, stream);
}

static bq_status resident_launch(const bq_matmul_plan *plan, const bq_matmul_call *call,
                                 bq_stream stream)
{
    const void *header = (const char *)call->weights + decoded_bytes(&plan->matmul);
    bq_lt_product product = product_of(&plan->matmul, call, call->weights, header);
    return bq_lt_run(plan->state, &product, call->workspace, stream);
}

const bq_engine bq_dequant_engine = {
    .name = "dequant",
    .code = BQ_CODE,
    .strategy = BQ_STRATEGY_DEQUANT,
    .formats = BQ_RECORD_FORMATS,
    .takes = 1U << BQ_X_VALUES,
    .reads_row_records = true,
    .axes = BQ_AXES(BQ_GEMM_AXIS_LIST),
    .why_not = why_not,
    .estimate_us = dequant_us,
    .costs = &bq_cublaslt_costs,
    .launch = dequant_launch,
    .sources = dequant_sources,
    .propose = dequant_propose,
    .load = load,
    .workspace_bytes = dequant_workspace,
    .declines = dequant_declines,
    .library = bq_lt_library,
    .carried_over = bq_lt_carried_over,
};

const bq_engine bq_resident_engine = {
    .name = "resident",
    .code = BQ_CODE,
    .strategy = BQ_STRATEGY_RESIDENT,
    .formats = BQ_RECORD_FORMATS,
    .layout = &bq_cuda_resident_layout,
    .takes = 1U << BQ_X_VALUES,
    .axes = BQ_AXES(BQ_GEMM_AXIS_LIST),
    .why_not = why_not,
    .estimate_us = resident_us,
    .launch = resident_launch,
    .propose = propose,
    .load = load,
    .workspace_bytes = resident_workspace,
    .declines = resident_declines,
    .library = bq_lt_library,
};
