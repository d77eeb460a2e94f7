/* Packing affine weights is a copy. Any code is valid, so a survey reads only the scales. */
#include <stdlib.h>

#include "gpu/affine/affine.h"

enum { TAIL_ALIGNMENT = 16 };

static size_t codes_bytes(const bq_problem *problem)
{
    return bq_codes_bytes(problem->format, problem->n, problem->k);
}

static size_t scales_bytes(const bq_problem *problem)
{
    return bq_scales_bytes(problem->format, problem->n, problem->k);
}

size_t bq_gpu_affine_tail_offset(const bq_problem *problem)
{
    return bq_ceil_div(codes_bytes(problem), TAIL_ALIGNMENT) * TAIL_ALIGNMENT;
}

static size_t packed_bytes(const bq_problem *problem)
{
    return bq_gpu_affine_tail_offset(problem) + scales_bytes(problem);
}

static bq_status survey(const bq_site *site, const bq_tensor *tensor, bq_survey *survey,
                        bq_stream stream)
{
    const bq_device *device = site->device;
    bq_tensor host = *tensor;
    host.on_device = false;
    host.scales = malloc(scales_bytes(site->problem));
    if (!host.scales)
        return bq_no_memory();
    bq_status status = device->driver->copy(device, host.scales, tensor->scales,
                                            scales_bytes(site->problem), stream);
    if (status == BQ_OK)
        status = device->driver->synchronize(device, stream);
    if (status == BQ_OK)
        status = bq_tensor_check(&host);
    free(host.scales);
    *survey = (bq_survey){ 0 };
    return status;
}

static bq_tensor view_of(const bq_problem *problem, const void *packed)
{
    return (bq_tensor){ .codes = (void *)packed,
                        .scales = (char *)packed + bq_gpu_affine_tail_offset(problem) };
}

static bq_status copy(const bq_site *site, bq_tensor to, bq_tensor from, bq_stream stream)
{
    const bq_device *device = site->device;
    BQ_TRY(device->driver->copy(device, to.codes, from.codes, codes_bytes(site->problem), stream));
    return device->driver->copy(device, to.scales, from.scales, scales_bytes(site->problem),
                                stream);
}

static bq_status pack(const bq_site *site, const bq_tensor *tensor, const bq_survey *survey,
                      void *packed, bq_stream stream)
{
    (void)survey;
    return copy(site, view_of(site->problem, packed), *tensor, stream);
}

static bq_status unpack(const bq_site *site, const void *packed, bq_tensor *tensor,
                        bq_stream stream)
{
    return copy(site, *tensor, view_of(site->problem, packed), stream);
}

const bq_layout bq_gpu_affine_storage = {
    .bytes = packed_bytes,
    .survey = survey,
    .pack = pack,
    .unpack = unpack,
};
