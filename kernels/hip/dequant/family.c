/*
 * The hip_dequant family: decode all the weights to the workspace, then call rocBLAS. That library
 * adds no bias, and would wait for the GPU to read F16's scale from it, so such calls leave FP32
 * sums for a last kernel.
 */
#include <math.h>

#include "hip/dequant/gemm.h"
#include "hip/sums/sums.h"

enum { SOLUTION, VERSION };
enum { RECORDS_A_BLOCK = 2 /* as in decode.cu */, MOST_SOLUTIONS = 512 };

static const bq_axis axes[] = {
    [SOLUTION] = { .name = "solution" }, [VERSION] = { .name = "version" }
};

static const double UNRANKED = 1.1; /* how much slower a solution is expected to be */

static int64_t padded(int64_t extent)
{
    return bq_ceil_div(extent, 64) * 64;
}

static size_t decoded_bytes(const bq_problem *problem)
{
    return padded(problem->n) * padded(problem->k) * bq_dtype_bytes(problem->activation);
}

static const char *why_not(const bq_site *site, const bq_params *params)
{
    (void)params;
    const bq_problem *problem = site->problem;
    if (problem->activation == BQ_DTYPE_F16 &&
        bq_hip_generation_of(&site->device->caps)->flushes_f16)
        return "rocBLAS takes F16's subnormals for zero on this GPU";
    if (padded(problem->n) * padded(problem->k) > INT32_MAX)
        return "the weights span more than 2^31 elements";
    return site->device->offline || bq_hip_gemm_knows(site->device)
               ? NULL
               : "needs a rocBLAS with kernels for this GPU";
}

static double estimate_us(const bq_site *site, const bq_params *params, int64_t tokens)
{
    const bq_caps *caps = &site->device->caps;
    const bq_problem *problem = site->problem;
    const bq_hip_generation *generation = bq_hip_generation_of(caps);
    double flops_per_us = 0.85 * caps->flops_per_us;
    if (problem->activation == BQ_DTYPE_F32)
        flops_per_us *= (double)generation->float_rate / generation->matrix_rate;
    double weights_us = (double)decoded_bytes(problem) / caps->bytes_per_us;
    double sums_us =
        problem->activation == BQ_DTYPE_F16 ? 8.0 * tokens * problem->n / caps->bytes_per_us : 0;
    double gemm_us = hypot(weights_us, 2.0 * tokens * problem->n * problem->k / flops_per_us);
    return 10 + (double)bq_cuda_tail_offset(problem) / caps->bytes_per_us + weights_us + sums_us +
           gemm_us * (params->values[SOLUTION] ? UNRANKED : 1);
}

static bool leaves_sums(const bq_problem *problem, const bq_call *call)
{
    return call->bias || problem->activation == BQ_DTYPE_F16;
}

/* The workspace holds rocBLAS's scratch memory, the decoded weights, and the sums. */
static bq_hip_gemm gemm_of(const bq_problem *problem, const bq_call *call)
{
    char *decoded = (char *)call->workspace + BQ_HIP_GEMM_SCRATCH_BYTES;
    bool sums = leaves_sums(problem, call), strided = call->tokens > 1;
    return (bq_hip_gemm){
        .input = problem->activation,
        .output = sums ? BQ_DTYPE_F32 : problem->activation,
        .tokens = (int)call->tokens,
        .n = (int)problem->n,
        .k = (int)problem->k,
        .w = decoded,
        .x = call->x,
        .y = sums ? decoded + decoded_bytes(problem) : call->y,
        .w_stride = (int)padded(problem->k),
        .x_stride = (int)(strided ? call->x_stride : problem->k),
        .y_stride = (int)(strided && !sums ? call->y_stride : problem->n),
    };
}

/*
 * Starting the library takes long, so it is left alone where it cannot win. It does not rank its
 * solutions, so only a search gets them.
 */
static void propose(const bq_site *site, bq_proposals *proposals)
{
    bq_params params = { { 0 } };
    if (estimate_us(site, &params, proposals->tokens) > proposals->to_beat_us)
        return;
    bool searching = isinf(proposals->to_beat_us);
    params.values[VERSION] = bq_hip_gemm_version();
    proposals->add(proposals, &params);
    if (!searching || site->device->offline || why_not(site, &params))
        return;
    void *anywhere = site->device->state;
    bq_call call = { .tokens = proposals->tokens,
                     .x = anywhere,
                     .y = anywhere,
                     .x_stride = site->problem->k,
                     .y_stride = site->problem->n,
                     .workspace = anywhere };
    bq_hip_gemm gemm = gemm_of(site->problem, &call);
    int32_t solutions[MOST_SOLUTIONS];
    int count = bq_hip_gemm_solutions(site->device, &gemm, solutions, MOST_SOLUTIONS);
    for (int i = 0; i < count; i++) {
        params.values[SOLUTION] = solutions[i];
        proposals->add(proposals, &params);
    }
}

static size_t sources(const bq_site *site, const bq_params *params,
                      bq_source_text sources[BQ_MAX_KERNELS])
{
    (void)params;
    const bq_problem *problem = site->problem;
    sources[0].entry = "decode";
    sources[0].text = bq_cuda_source(problem->format, problem->activation, "dequant/decode.cu", "");
    sources[1] = bq_hip_finish_source(problem);
    return 2;
}

static bq_status load(bq_instance *instance)
{
    return bq_hip_gemm_open(instance->site.device);
}

static size_t workspace_bytes(const bq_instance *instance, int64_t tokens)
{
    const bq_problem *problem = instance->site.problem;
    return BQ_HIP_GEMM_SCRATCH_BYTES + decoded_bytes(problem) + tokens * problem->n * sizeof(float);
}

static const char *declines(const bq_instance *instance, const bq_call *call)
{
    const bq_problem *problem = instance->site.problem;
    if (call->too_narrow_across)
        return "the scales spread too widely for weights in F16";
    if (bq_most((call->tokens - 1) * call->x_stride + problem->k,
                (call->tokens - 1) * call->y_stride + problem->n) > INT32_MAX)
        return "x or y spans more than 2^31 elements";
    return NULL;
}

static bool carried_over(const bq_params *params)
{
    return params->values[VERSION] != bq_hip_gemm_version();
}

static bq_status launch(const bq_instance *instance, const bq_call *call, bq_stream stream)
{
    const bq_site *site = &instance->site;
    const bq_problem *problem = site->problem;
    bq_cuda_product product = bq_cuda_step_of(site, call).product;
    bq_hip_gemm gemm = gemm_of(problem, call);
    bq_launch decoding = {
        .blocks = { bq_ceil_div(problem->n, 64) * bq_ceil_div(product.slabs, RECORDS_A_BLOCK) },
        .threads = 128,
        .arguments = (void *[]){ &product.weights, &product.tail, &product.slabs, &gemm.w },
    };
    BQ_TRY(bq_cuda_launch(site->device, instance->kernels[0], &decoding, stream));
    /* A solution's number holds for one version of the library, and for one type of output. */
    bool as_found =
        !carried_over(&instance->params) && (!call->bias || problem->activation != BQ_DTYPE_BF16);
    BQ_TRY(bq_hip_gemm_run(site->device, &gemm, as_found ? instance->params.values[SOLUTION] : 0,
                           call->workspace, stream));
    if (!leaves_sums(problem, call))
        return BQ_OK;
    const bq_cuda_header *header = (const bq_cuda_header *)product.tail;
    return bq_hip_finish(site, instance->kernels[1], product, gemm.y, 1,
                         problem->activation == BQ_DTYPE_F16 ? &header->f16_alpha : NULL, stream);
}

const bq_family bq_hip_dequant = {
    .strategy = BQ_STRATEGY_DEQUANT,
    .axes = axes,
    .axis_count = BQ_COUNT(axes),
    .code = BQ_CODE,
    .why_not = why_not,
    .estimate_us = estimate_us,
    .launch = launch,
    .library = bq_hip_gemm_library,
    .carried_over = carried_over,
    .propose = propose,
    .sources = sources,
    .load = load,
    .workspace_bytes = workspace_bytes,
    .declines = declines,
};
