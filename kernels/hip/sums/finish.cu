/* y from FP32 sums that lie as [part][token][row]: added in order, scaled, biased and rounded. */
#include "target/numbers.cuh"
#include "tiles/arguments.h"

typedef Activation::Bits Element;

extern "C" __global__ void __launch_bounds__(256)
    finish(const bq_gpu_product product, const float *sums, int parts, const float *scale)
{
    int row = blockIdx.x * 256 + threadIdx.x;
    if (row >= product.n)
        return;
    float bias = product.bias ? Activation::decode(((const Element *)product.bias)[row]) : 0;
    float by = scale ? *scale : 1;
#pragma unroll 4
    for (int token = blockIdx.y; token < product.m; token += gridDim.y) {
        float sum = 0;
#pragma unroll 4
        for (int part = 0; part < parts; part++)
            sum += sums[((u64)part * product.m + token) * product.n + row];
        ((Element *)(product.y + token * product.y_pitch))[row] =
            Activation::encode(fmaf(sum, by, bias));
    }
}
