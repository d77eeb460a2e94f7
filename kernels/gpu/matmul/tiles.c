/* What the engines on tensor cores share. */
#include <errno.h>
#include <math.h>
#include <string.h>
#include <sys/random.h>

#include "gpu/matmul/engine.h"

/* Choosing among widths costs a few branches in each step, which a narrow tile cannot hide. */
int bq_gpu_width_step(int tokens)
{
    return tokens <= 48 ? tokens : tokens <= 160 ? 16 : 32;
}

const char *bq_gpu_tiles_decline(const bq_matmul_plan *plan, const bq_matmul_call *call)
{
    (void)plan;
    if (call->too_narrow)
        return "the scales along a row spread too widely for 16-bit products";
    int64_t pitches = call->y.pitch | call->fusion.residual_pitch | call->fusion.gained_pitch;
    return pitches >> 32 || call->x.pitch >> 40 ? "a stride is too long" : NULL;
}

size_t bq_gpu_exchange_bytes(int64_t blocks, int warps, int rows, int tokens)
{
    return blocks * (warps * BQ_GPU_SLOT_HEAD_BYTES + rows * tokens * sizeof(float));
}

bq_status bq_gpu_password(unsigned long long *password)
{
    if (getrandom(password, sizeof *password, 0) != sizeof *password)
        return bq_fail(BQ_ERR_IO, "asking for random bytes: %s", strerror(errno));
    return BQ_OK;
}

double bq_gpu_decode_operations(const bq_matmul *matmul)
{
    static const double operations[][2] = {
        /* BF16, F16 */
        [BQ_FORMAT_FP8_TENSOR] = { 16, 6 }, [BQ_FORMAT_FP8_CHANNEL] = { 16, 6 },
        [BQ_FORMAT_FP8_BLOCK] = { 16, 10 }, [BQ_FORMAT_MXFP8] = { 17, 12 },
        [BQ_FORMAT_MXFP4] = { 13, 17 },     [BQ_FORMAT_NVFP4] = { 13.5, 17 },
    };
    /* Symmetric BF16 takes 10.5, but on an H200 the tiles that mxfp4's 13 picks are the faster. */
    static const double integers[][2] = {
        [BQ_SCALE_SYMMETRIC] = { 13, 13 },
        [BQ_SCALE_ZERO_POINT] = { 14.5, 13.5 },
        [BQ_SCALE_AFFINE] = { 15.5, 14 },
    };
    const bq_format_info *info = bq_format_describe(matmul->format);
    if (bq_format_is_integer(matmul->format))
        return integers[info->scale_type][matmul->activation == BQ_DTYPE_F16] +
               1.5 * (info->block_columns == 32);
    bool nibbles = matmul->row_records && info->code_bits == 4;
    return operations[matmul->format][matmul->activation == BQ_DTYPE_F16] + 6 * nibbles;
}

double bq_gpu_soft_maximum(double a, double b, double sharpness)
{
    double larger = fmax(a, b);
    return larger * pow(1 + pow(fmin(a, b) / larger, sharpness), 1 / sharpness);
}
