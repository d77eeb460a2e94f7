/*
 * The epilogue as a kernel of its own, for a stacked gate that ends inside a record. A block takes
 * one token tile.
 */
#include "experts/arguments.h"
#include "tiles/epilogue.cuh"

extern "C" __global__ void __launch_bounds__(BQ_GPU_FINISHING_THREADS)
    finish(const __grid_constant__ bq_gpu_finishing call)
{
    if (blockIdx.x >= call.list->count)
        return;
    bq_gpu_token_tile tile = call.list->tiles[blockIdx.x];
    Epilogue function = { call.alpha, call.limit };
    for (u32 output = blockIdx.y * BQ_GPU_FINISHING_THREADS + threadIdx.x; output < call.outputs;
         output += gridDim.y * BQ_GPU_FINISHING_THREADS) {
#pragma unroll 4
        for (int row = tile.first; row < tile.first + tile.count; row++) {
            const float *sums = (const float *)(call.sums + row * call.sums_pitch) + output;
            u8 *y = call.y + (call.y_rows ? call.y_rows[row] : row) * call.y_pitch;
            ((Output::Bits *)y)[output] = Output::encode(function.of(sums[0], sums[call.outputs]));
        }
    }
}
