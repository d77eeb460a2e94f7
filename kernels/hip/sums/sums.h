/* Finishing a product whose sums another kernel has left in FP32, finish.cu. */
#ifndef BQ_HIP_SUMS_H
#define BQ_HIP_SUMS_H

#include "gpu/matmul/engine.h"
#include "hip/driver/driver.h"

bq_source_text bq_hip_finish_source(bq_dtype activation);
/* `scale` is on the device, or NULL. */
bq_status bq_hip_finish(const bq_device *device, void *kernel, bq_gpu_product product,
                        const float *sums, int parts, const float *scale, bq_stream stream);

#endif
