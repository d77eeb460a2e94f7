/* The cuda_dequant family: decode all the weights to the workspace, then call cuBLASLt. */
#include "code_hashes.h"
#include "cuda/dequant/gemm.h"

enum { RECORDS_A_BLOCK = 2 }; /* as in decode.cu */

static double estimate_us(const bq_site *site, const bq_params *params, int64_t tokens)
{
    double bytes = (double)bq_cuda_tail_offset(site->problem) + bq_gemm_weight_bytes(site->problem);
    return 2 + 1.05 * bytes / site->device->caps.bytes_per_us +
           bq_gemm_estimate_us(site, params, tokens);
}

/* Asking the library takes long the first time, so it is not asked where it cannot win. */
static void propose(const bq_site *site, bq_proposals *proposals)
{
    if (estimate_us(site, NULL, proposals->tokens) <= proposals->to_beat_us)
        bq_gemm_propose(site, proposals);
}

static size_t sources(const bq_site *site, const bq_params *params,
                      bq_source_text sources[BQ_MAX_KERNELS])
{
    (void)params;
    sources[0].entry = "decode";
    sources[0].text =
        bq_cuda_source(site->problem->format, site->problem->activation, "dequant/decode.cu", "");
    return 1;
}

static size_t workspace_bytes(const bq_instance *instance, int64_t tokens)
{
    (void)tokens;
    return BQ_GEMM_WORKSPACE_BYTES + bq_gemm_weight_bytes(instance->site.problem);
}

static const char *declines(const bq_instance *instance, const bq_call *call)
{
    if (call->too_narrow_across)
        return "the scales spread too widely for weights in F16";
    return bq_gemm_declines(instance, call);
}

bq_status bq_cuda_decode(const bq_site *site, void *kernel, const void *records, void *decoded,
                         bq_stream stream)
{
    const char *tail = (const char *)records + bq_cuda_tail_offset(site->problem);
    unsigned slabs = bq_ceil_div(site->problem->k, 64);
    bq_launch request = {
        .blocks = { bq_ceil_div(site->problem->n, 64) * bq_ceil_div(slabs, RECORDS_A_BLOCK) },
        .threads = 128,
        .arguments = (void *[]){ &records, &tail, &slabs, &decoded },
    };
    return bq_cuda_launch(site->device, kernel, &request, stream);
}

static bq_status launch(const bq_instance *instance, const bq_call *call, bq_stream stream)
{
    const bq_site *site = &instance->site;
    char *decoded = (char *)call->workspace + BQ_GEMM_WORKSPACE_BYTES;
    const void *header = (const char *)call->weights + bq_cuda_tail_offset(site->problem);
    bq_status status = bq_cuda_decode(site, instance->kernels[0], call->weights, decoded, stream);
    if (status != BQ_OK)
        return status;
    return bq_gemm_run(instance, call, decoded, header, call->workspace, stream);
}

const bq_family bq_cuda_dequant = {
    .name = "cuda_dequant",
    .backend = "cuda",
    .strategy = BQ_STRATEGY_DEQUANT,
    .layouts = bq_cuda_reads_records,
    .axes = bq_gemm_axes,
    .axis_count = BQ_GEMM_AXES,
    .code = BQ_CODE,
    .why_not = bq_gemm_why_not,
    .estimate_us = estimate_us,
    .launch = launch,
    .library = bq_gemm_library,
    .carried_over = bq_gemm_carried_over,
    .propose = propose,
    .sources = sources,
    .load = bq_gemm_load,
    .unload = bq_gemm_unload,
    .workspace_bytes = workspace_bytes,
    .declines = declines,
};
