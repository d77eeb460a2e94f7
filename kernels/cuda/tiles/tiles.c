#include "cuda/tiles/tiles.h"

#include <errno.h>
#include <math.h>
#include <string.h>
#include <sys/random.h>

const char *bq_cuda_tiles_decline(const bq_instance *instance, const bq_call *call)
{
    if (call->too_narrow)
        return "the scales along a row spread too widely for 16-bit products";
    if (call->tokens > 1 &&
        (call->y_stride >> (31 - instance->site.problem->f32_output) || call->x_stride >> 39))
        return "a stride is too long";
    return NULL;
}

size_t bq_cuda_exchange_bytes(int64_t blocks, int warps, int rows, int tokens)
{
    return blocks * (warps * BQ_CUDA_SLOT_HEAD_BYTES + rows * tokens * sizeof(float));
}

bq_status bq_cuda_password(unsigned long long *password)
{
    if (getrandom(password, sizeof *password, 0) != sizeof *password)
        return bq_fail(BQ_ERR_IO, "asking for random bytes: %s", strerror(errno));
    return BQ_OK;
}

double bq_cuda_decode_operations(const bq_problem *problem)
{
    static const double operations[][2] = {
        /* BF16, F16 */
        [BQ_FORMAT_FP8_TENSOR] = { 16, 6 }, [BQ_FORMAT_FP8_CHANNEL] = { 16, 6 },
        [BQ_FORMAT_FP8_BLOCK] = { 16, 10 }, [BQ_FORMAT_MXFP8] = { 17, 12 },
        [BQ_FORMAT_MXFP4] = { 13, 17 },     [BQ_FORMAT_NVFP4] = { 13.5, 17 },
    };
    return operations[problem->format][problem->activation == BQ_DTYPE_F16];
}

double bq_cuda_soft_maximum(double a, double b, double sharpness)
{
    double larger = fmax(a, b);
    return larger * pow(1 + pow(fmin(a, b) / larger, sharpness), 1 / sharpness);
}
