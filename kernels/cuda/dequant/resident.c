/*
 * The yardstick: cuBLASLt on weights that were decoded once and kept. Its layout holds them in the
 * activation type that they were packed for, followed by a bq_cuda_header.
 */
#include "code_hashes.h"
#include "cuda/dequant/gemm.h"

#define LAYOUT "cuda_resident.1"

static size_t packed_bytes(const bq_problem *problem)
{
    return bq_gemm_weight_bytes(problem) + sizeof(bq_cuda_header);
}

static bq_status survey(const bq_site *site, const bq_tensor *tensor, bq_survey *survey,
                        bq_stream stream)
{
    bq_status status = bq_cuda_records.survey(site, tensor, survey, stream);
    unsigned own = 1u << site->problem->activation;
    survey->too_narrow = ~own | survey->too_narrow_across;
    return status;
}

static bq_status decode_records(const bq_site *site, const char *records, char *packed,
                                bq_stream stream)
{
    const bq_device *device = site->device;
    const bq_problem *problem = site->problem;
    void *kernel;
    bq_status status = bq_cuda_kernel(device, problem->format, problem->activation,
                                      "dequant/decode.cu", "decode", &kernel);
    if (status == BQ_OK)
        status = bq_cuda_decode(site, kernel, records, packed, stream);
    if (status == BQ_OK)
        status = device->driver->copy(device, packed + bq_gemm_weight_bytes(problem),
                                      records + bq_cuda_tail_offset(problem),
                                      sizeof(bq_cuda_header), stream);
    return status == BQ_OK ? device->driver->synchronize(device, stream) : status;
}

static bq_status pack(const bq_site *site, const bq_tensor *tensor, const bq_survey *survey,
                      void *packed, bq_stream stream)
{
    const bq_device *device = site->device;
    void *records;
    bq_status status =
        device->driver->allocate(device, bq_cuda_records.bytes(site->problem), &records);
    if (status != BQ_OK)
        return status;
    status = bq_cuda_records.pack(site, tensor, survey, records, stream);
    if (status == BQ_OK)
        status = decode_records(site, records, packed, stream);
    device->driver->release(device, records);
    return status;
}

const bq_layout bq_cuda_resident_layout = {
    .name = LAYOUT,
    .backend = "cuda",
    .bytes = packed_bytes,
    .survey = survey,
    .pack = pack,
};

static size_t workspace_bytes(const bq_instance *instance, int64_t tokens)
{
    (void)instance, (void)tokens;
    return BQ_GEMM_WORKSPACE_BYTES;
}

static const char *declines(const bq_instance *instance, const bq_call *call)
{
    return call->too_narrow ? "the decoded weights do not suit this activation type"
                            : bq_gemm_declines(instance, call);
}

static bq_status launch(const bq_instance *instance, const bq_call *call, bq_stream stream)
{
    const void *header = (const char *)call->weights + bq_gemm_weight_bytes(instance->site.problem);
    return bq_gemm_run(instance, call, call->weights, header, call->workspace, stream);
}

const bq_family bq_cuda_resident = {
    .name = "cuda_resident",
    .backend = "cuda",
    .strategy = BQ_STRATEGY_RESIDENT,
    .layouts = (const char *const[]){ LAYOUT, NULL },
    .axes = bq_gemm_axes,
    .axis_count = BQ_GEMM_AXES,
    .code = BQ_CODE,
    .why_not = bq_gemm_why_not,
    .estimate_us = bq_gemm_estimate_us,
    .launch = launch,
    .library = bq_gemm_library,
    .propose = bq_gemm_propose,
    .load = bq_gemm_load,
    .unload = bq_gemm_unload,
    .workspace_bytes = workspace_bytes,
    .declines = declines,
};
