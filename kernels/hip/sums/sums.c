#include "hip/sums/sums.h"

enum { THREADS = 256, BLOCKS_A_UNIT = 16 };

bq_source_text bq_hip_finish_source(bq_dtype activation)
{
    return (bq_source_text){ "finish", bq_gpu_source(0, activation, "sums/finish.cu", "") };
}

bq_status bq_hip_finish(const bq_device *device, void *kernel, bq_gpu_product product,
                        const float *sums, int parts, const float *scale, bq_stream stream)
{
    int64_t across = bq_ceil_div(product.n, THREADS);
    int64_t down = bq_ceil_div(BLOCKS_A_UNIT * device->caps.units, across);
    bq_launch request = {
        .blocks = { across, bq_min(product.m, down) },
        .threads = THREADS,
        .arguments = (void *[]){ &product, &sums, &parts, &scale },
    };
    return bq_gpu_launch(device, kernel, &request, stream);
}
