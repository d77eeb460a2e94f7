/* The yardstick's layout: weights decoded to their activation type, then a bq_gpu_header. */
#include "cuda/cublaslt/cublaslt.h"

static size_t packed_bytes(const bq_problem *problem)
{
    return bq_lt_decoded_bytes(problem->activation, problem->n, problem->k) + sizeof(bq_gpu_header);
}

static bq_status survey(const bq_site *site, const bq_tensor *tensor, bq_survey *survey,
                        bq_stream stream)
{
    bq_status status = bq_gpu_records.survey(site, tensor, survey, stream);
    unsigned own = 1u << site->problem->activation;
    survey->too_narrow = ~own | survey->too_narrow_across;
    return status;
}

static bq_status decode_records(const bq_site *site, const unsigned char *records, char *packed,
                                bq_stream stream)
{
    const bq_device *device = site->device;
    const bq_problem *problem = site->problem;
    bq_gpu_product from = {
        .weights = records,
        .tail = records + bq_gpu_tail_offset(problem->format, problem->n, problem->k),
        .n = (int)problem->n,
        .slabs = (int)bq_ceil_div(problem->k, 64),
    };
    char *header = packed + packed_bytes(problem) - sizeof(bq_gpu_header);
    void *kernel;
    BQ_TRY(bq_gpu_load(device, bq_gpu_decoder_source(problem->format, problem->activation, false),
                       &kernel));
    BQ_TRY(bq_gpu_decode(device, kernel, &from, packed, stream));
    BQ_TRY(device->driver->copy(device, header, from.tail, sizeof(bq_gpu_header), stream));
    return device->driver->synchronize(device, stream);
}

static bq_status pack(const bq_site *site, const bq_tensor *tensor, const bq_survey *survey,
                      void *packed, bq_stream stream)
{
    const bq_device *device = site->device;
    void *records;
    bq_status status =
        device->driver->allocate(device, bq_gpu_records.bytes(site->problem), &records);
    if (status != BQ_OK)
        return status;
    status = bq_gpu_records.pack(site, tensor, survey, records, stream);
    if (status == BQ_OK)
        status = decode_records(site, records, packed, stream);
    device->driver->release(device, records);
    return status;
}

const bq_layout bq_cuda_resident_layout = {
    .name = "cuda_resident.1",
    .backend = "cuda",
    .bytes = packed_bytes,
    .survey = survey,
    .pack = pack,
};
