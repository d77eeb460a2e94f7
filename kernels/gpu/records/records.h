/* The layout cuda_records.1 or hip_records.1, as the host sees it. records.cuh describes it. */
#ifndef BQ_GPU_RECORDS_H
#define BQ_GPU_RECORDS_H

#include "gpu/kernel/kernel.h"
#include "gpu/records/arguments.h"
#include "gpu/tiles/arguments.h"

/* With no name or back end. Each back end registers a copy. */
extern const bq_layout bq_gpu_records;

int bq_gpu_record_bytes(bq_format format);
int64_t bq_gpu_tail_offset(bq_format format, int64_t n, int64_t k);
int64_t bq_gpu_records_bytes(bq_format format, int64_t n, int64_t k);
bq_gpu_tensor bq_gpu_tensor_of(const bq_tensor *tensor);

/* Decodes records to row-major values, padded to whole records, by the kernel of that source. */
bq_source_text bq_gpu_decoder_source(bq_format format, bq_dtype activation);
bq_status bq_gpu_decode(const bq_device *device, void *kernel, const bq_gpu_product *product,
                        void *decoded, bq_stream stream);

#endif
