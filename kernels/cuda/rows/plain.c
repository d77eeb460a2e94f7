/* The cuda_rows_plain family: this layout's last resort. Batches keep its workspace small. */
#include "code_hashes.h"
#include "cuda/rows/rows.h"
#include "gpu/quantize/quantize.h"
#include "ops/ops.h"

enum { QUANTIZER, MATMUL };
enum { BATCH = 256, ROWS_A_BLOCK = 8, TOKENS_A_BLOCK = 8, THREADS = 128 }; /* as in plain.cu */

static bq_gpu_quantizer quantizer_of(const bq_problem *problem)
{
    bq_gpu_quantizer quantizer = bq_gpu_quantizer_of(problem, BQ_GPU_WRITES_VALUES, 1);
    quantizer.decoded = BQ_DTYPE_F32;
    return quantizer;
}

static const char *why_not(const bq_site *site, const bq_params *params)
{
    (void)params;
    return bq_cuda_rows_why_not(site);
}

/* A multiprocessor decodes about 12 weights a clock, and does about 20 products. */
static double estimate_us(const bq_site *site, const bq_params *params, int64_t tokens)
{
    (void)params;
    const bq_caps *caps = &site->device->caps;
    double clocks = (double)bq_ceil_div(tokens, TOKENS_A_BLOCK) / 12 + (double)tokens / 20;
    return 30 + clocks * site->problem->n * site->problem->k / (caps->units * caps->clock_mhz);
}

static size_t sources(const bq_site *site, const bq_params *params,
                      bq_source_text sources[BQ_MAX_KERNELS])
{
    (void)params;
    const bq_problem *problem = site->problem;
    bq_gpu_quantizer quantizer = quantizer_of(problem);
    sources[QUANTIZER] = bq_gpu_quantizer_source(&quantizer);
    sources[MATMUL].entry = "rows_plain";
    sources[MATMUL].text = bq_gpu_source(problem->format, problem->activation, "rows/plain.cu", "");
    return 2;
}

static size_t workspace_bytes(const bq_instance *instance, int64_t tokens)
{
    return bq_min(tokens, BATCH) * bq_round_up(instance->site.problem->k, 16) * sizeof(float);
}

static bq_status launch_batch(const bq_instance *instance, bq_call call, const bq_activations *x,
                              bq_stream stream)
{
    const bq_site *site = &instance->site;
    bq_gpu_quantizer quantizer = quantizer_of(site->problem);
    bq_gpu_quantizing job = bq_gpu_quantizing_of(x);
    job.out = call.workspace;
    job.out_pitch = (int64_t)workspace_bytes(instance, 1);
    BQ_TRY(bq_gpu_quantize(site->device, instance->kernels[QUANTIZER], &quantizer, &job, false,
                           stream));
    struct {
        const void *packed;
        bq_cuda_rows_shape shape;
    } weights = { call.weights, bq_cuda_rows_shape_of(site->problem->format, site->problem->n,
                                                      site->problem->k) };
    int n = (int)site->problem->n;
    bq_launch request = {
        .blocks = { bq_ceil_div(n, ROWS_A_BLOCK), bq_ceil_div(job.rows, TOKENS_A_BLOCK) },
        .threads = THREADS,
        .arguments = (void *[]){ &weights, &job.out, &call.bias, &call.y, &call.y_stride, &job.rows,
                                 &n, &job.k },
    };
    return bq_gpu_launch(site->device, instance->kernels[MATMUL], &request, stream);
}

static bq_status launch(const bq_instance *instance, const bq_call *call, bq_stream stream)
{
    const bq_problem *problem = instance->site.problem;
    bq_activations all = bq_call_activations(problem, call);
    for (int64_t first = 0; first < call->tokens; first += BATCH) {
        bq_activations x = bq_activations_rows(&all, first, bq_min(BATCH, call->tokens - first));
        bq_call batch = *call;
        batch.y = (char *)call->y + first * call->y_stride * bq_dtype_bytes(problem->activation);
        BQ_TRY(launch_batch(instance, batch, &x, stream));
    }
    return BQ_OK;
}

const bq_family bq_cuda_rows_plain = {
    .name = "rows_plain",
    .strategy = BQ_STRATEGY_INLINE,
    .layouts = bq_cuda_reads_rows,
    .code = BQ_CODE,
    .last_resort = true,
    .why_not = why_not,
    .estimate_us = estimate_us,
    .launch = launch,
    .order = bq_one_order,
    .sources = sources,
    .workspace_bytes = workspace_bytes,
    .runs = BQ_RUNS_PLAIN | BQ_RUNS_QUANTIZED_ONLY,
};
