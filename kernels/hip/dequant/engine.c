/*
 * The dequant engine: decode all the weights to the workspace, then call rocBLAS. That library
 * adds no bias, and would wait for the GPU to read F16's scale from it, so such calls leave FP32
 * sums for a last kernel.
 */
#include <math.h>

#include "hip/dequant/gemm.h"
#include "hip/sums/sums.h"

enum { SOLUTION, VERSION };
enum { MOST_SOLUTIONS = 512 };

// clang-format off
#define CONSTANTS(X) \
    X(launch_us, 10) \
    X(efficiency, 0.85) \
    X(decode_scale, 1) \
    X(memory_scale, 1) \
    X(unranked, 0.1) /* how much slower than the library's own choice a solution is */
// clang-format on
BQ_COST_MODEL(bq_rocblas_costs, "rocblas", CONSTANTS);

static int64_t padded(int64_t extent)
{
    return bq_ceil_div(extent, 64) * 64;
}

static size_t decoded_bytes(const bq_matmul *matmul)
{
    return padded(matmul->n) * padded(matmul->k) * bq_dtype_bytes(matmul->activation);
}

static const char *why_not(const bq_matmul *matmul, const bq_params *params)
{
    (void)params;
    if (matmul->activation == BQ_DTYPE_F16 &&
        bq_hip_generation_of(&matmul->device->caps)->flushes_f16)
        return "rocBLAS takes F16's subnormals for zero on this GPU";
    if (matmul->activation == BQ_DTYPE_F16 && matmul->f32_output)
        return "its sums in F16 need a scale, which an epilogue lacks";
    if (padded(matmul->n) * padded(matmul->k) > INT32_MAX)
        return "the weights span more than 2^31 elements";
    return matmul->device->offline || bq_hip_gemm_knows(matmul->device)
               ? NULL
               : "needs a rocBLAS with kernels for this GPU";
}

static double estimate_us(const bq_matmul *matmul, const bq_params *params, int64_t tokens)
{
    const fitted *fit = bq_constants_of(matmul->constants, &bq_rocblas_costs);
    const bq_caps *caps = &matmul->device->caps;
    const bq_hip_generation *generation = bq_hip_generation_of(caps);
    double flops_per_us = fit->efficiency * caps->flops_per_us;
    if (matmul->activation == BQ_DTYPE_F32)
        flops_per_us *= (double)generation->float_rate / generation->matrix_rate;
    double weights_us = (double)decoded_bytes(matmul) / caps->bytes_per_us;
    double sums_us =
        matmul->activation == BQ_DTYPE_F16 ? 8.0 * tokens * matmul->n / caps->bytes_per_us : 0;
    double gemm_us =
        hypot(fit->memory_scale * weights_us, 2.0 * tokens * matmul->n * matmul->k / flops_per_us);
    double decode_us = (double)bq_matmul_weight_bytes(matmul) / caps->bytes_per_us + weights_us;
    return fit->launch_us + fit->decode_scale * decode_us + sums_us +
           gemm_us * (params->values[SOLUTION] ? 1 + fit->unranked : 1);
}

static bq_dtype type_of_y(const bq_matmul *matmul)
{
    return matmul->f32_output ? BQ_DTYPE_F32 : matmul->activation;
}

static int64_t stride_of_y(const bq_matmul *matmul, const bq_matmul_call *call)
{
    return call->y.pitch / (int64_t)bq_dtype_bytes(type_of_y(matmul));
}

static bool leaves_sums(const bq_matmul *matmul, const bq_matmul_call *call)
{
    return call->bias || matmul->activation == BQ_DTYPE_F16;
}

/* The workspace holds rocBLAS's scratch memory, the decoded weights, and the sums. */
static bq_hip_gemm gemm_of(const bq_matmul *matmul, const bq_matmul_call *call)
{
    char *decoded = (char *)call->workspace + BQ_HIP_GEMM_SCRATCH_BYTES;
    bool sums = leaves_sums(matmul, call), strided = call->tokens > 1;
    int64_t element = (int64_t)bq_dtype_bytes(matmul->activation);
    return (bq_hip_gemm){
        .input = matmul->activation,
        .output = sums ? BQ_DTYPE_F32 : type_of_y(matmul),
        .tokens = (int)call->tokens,
        .n = (int)matmul->n,
        .k = (int)matmul->k,
        .w = decoded,
        .x = call->x.start,
        .y = sums ? decoded + decoded_bytes(matmul) : (char *)call->y.start,
        .w_stride = (int)padded(matmul->k),
        .x_stride = (int)(strided ? call->x.pitch / element : matmul->k),
        .y_stride = (int)(strided && !sums ? stride_of_y(matmul, call) : matmul->n),
    };
}

/*
 * Starting the library takes long, so it is left alone where it cannot win. It does not rank its
 * solutions, so only a search gets them.
 */
static void propose(const bq_matmul *matmul, bq_proposals *proposals)
{
    bq_params params = { { 0 } };
    if (estimate_us(matmul, &params, proposals->tokens) > proposals->to_beat_us)
        return;
    bool searching = isinf(proposals->to_beat_us);
    params.values[VERSION] = bq_hip_gemm_version();
    proposals->add(proposals, &params);
    if (!searching || matmul->device->offline || why_not(matmul, &params))
        return;
    void *anywhere = matmul->device->state;
    int64_t element = (int64_t)bq_dtype_bytes(matmul->activation);
    bq_matmul_call call = { .x = { anywhere, .pitch = matmul->k * element },
                            .y = { anywhere, .pitch = matmul->n *
                                                      (int64_t)bq_dtype_bytes(type_of_y(matmul)) },
                            .tokens = proposals->tokens,
                            .workspace = anywhere };
    bq_hip_gemm gemm = gemm_of(matmul, &call);
    int32_t solutions[MOST_SOLUTIONS];
    int count = bq_hip_gemm_solutions(matmul->device, &gemm, solutions, MOST_SOLUTIONS);
    for (int i = 0; i < count; i++) {
        params.values[SOLUTION] = solutions[i];
        proposals->add(proposals, &params);
    }
}

static size_t sources(const bq_matmul *matmul, const bq_params *params,
                      bq_source_text sources[BQ_STEP_KERNELS])
{
    (void)params;
    sources[0] = bq_gpu_decoder_source(matmul->format, matmul->activation, false);
    sources[1] = bq_hip_finish_source(matmul->activation);
    return 2;
}

static bq_status load(bq_matmul_plan *loaded)
{
    return bq_hip_gemm_open(loaded->matmul.device);
}

static size_t workspace_bytes(const bq_matmul_plan *loaded, int64_t tokens)
{
    const bq_matmul *matmul = &loaded->matmul;
    size_t sums_bytes = matmul->f32_output ? 0 : tokens * matmul->n * sizeof(float);
    return BQ_HIP_GEMM_SCRATCH_BYTES + decoded_bytes(matmul) + sums_bytes;
}

static const char *declines(const bq_matmul_plan *loaded, const bq_matmul_call *call)
{
    const bq_matmul *matmul = &loaded->matmul;
    if (call->too_narrow_across)
        return "the scales spread too widely for weights in F16";
    int64_t element = (int64_t)bq_dtype_bytes(matmul->activation);
    if (bq_max((call->tokens - 1) * (call->x.pitch / element) + matmul->k,
               (call->tokens - 1) * stride_of_y(matmul, call) + matmul->n) > INT32_MAX)
        return "x or y spans more than 2^31 elements";
    return NULL;
}

static bool carried_over(const bq_params *params)
{
    return params->values[VERSION] != bq_hip_gemm_version();
}

static bq_status launch(const bq_matmul_plan *loaded, const bq_matmul_call *call, bq_stream stream)
{
    const bq_matmul *matmul = &loaded->matmul;
    bq_gpu_product product = bq_matmul_product(matmul, call);
    bq_hip_gemm gemm = gemm_of(matmul, call);
    BQ_TRY(bq_gpu_decode(matmul->device, loaded->kernels[0], &product, (void *)gemm.w, stream));
    /* A solution's number holds for one version of the library, and for one type of output. */
    bool as_found =
        !carried_over(&loaded->params) && (!call->bias || matmul->activation != BQ_DTYPE_BF16);
    BQ_TRY(bq_hip_gemm_run(matmul->device, &gemm, as_found ? loaded->params.values[SOLUTION] : 0,
                           call->workspace, stream));
    if (!leaves_sums(matmul, call))
        return BQ_OK;
    const bq_gpu_header *header = (const bq_gpu_header *)product.tail;
    return bq_hip_finish(matmul->device, loaded->kernels[1], product, gemm.y, 1,
                         matmul->activation == BQ_DTYPE_F16 ? &header->f16_alpha : NULL, stream);
}

const bq_engine bq_rocblas_engine = {
    .name = "dequant",
    .code = BQ_CODE,
    .strategy = BQ_STRATEGY_DEQUANT,
    .formats = BQ_RECORD_FORMATS,
    .takes = 1U << BQ_X_VALUES,
    .axes = BQ_AXES({ .name = "solution" }, { .name = "version" }),
    .why_not = why_not,
    .estimate_us = estimate_us,
    .costs = &bq_rocblas_costs,
    .launch = launch,
    .sources = sources,
    .propose = propose,
    .load = load,
    .workspace_bytes = workspace_bytes,
    .declines = declines,
    .library = bq_hip_gemm_library,
    .carried_over = carried_over,
};
