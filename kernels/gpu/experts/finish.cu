/*
 * The epilogue as a kernel of its own, where the engine lacks some of it, or a stacked gate ends
 * inside a record. A block takes one token tile.
 */
#include "experts/arguments.h"
#include "tiles/epilogue.cuh"
#include "tiles/fusion.cuh"

DEVICE bq_gpu_token_tile tile_of(const bq_gpu_finishing &call)
{
    int first = blockIdx.x * BQ_GPU_FINISHED_ROWS;
    if (!call.list)
        return { 0, 0, first, min((int)BQ_GPU_FINISHED_ROWS, (int)call.rows - first) };
    return blockIdx.x < call.list->count ? call.list->tiles[blockIdx.x] : bq_gpu_token_tile{};
}

typedef Activation::Bits Element;

/* Every lane takes part. Those past the last output hold a y of 0. */
DEVICE void start_norm(const bq_gpu_finishing &call, int row, u32 output, float y)
{
    const bq_gpu_fusion &fusion = call.fusion;
    float other = __shfl_xor_sync(~0u, y, 1);
    float sum = output % 2 ? squares_of(other, y) : squares_of(y, other);
    for (int distance = 2; distance < BQ_GPU_SQUARED_COLUMNS; distance *= 2)
        sum += __shfl_xor_sync(~0u, sum, distance);
    if (output >= call.outputs)
        return;
    float gain = Activation::decode(((const Element *)fusion.gain)[output]) + fusion.gain_offset;
    ((Element *)(fusion.gained + row * fusion.gained_pitch))[output] = Activation::encode(y * gain);
    if (output % BQ_GPU_SQUARED_COLUMNS == 0)
        fusion.y_squares[(u64)row * square_count(call.outputs) + output / BQ_GPU_SQUARED_COLUMNS] =
            sum;
}

extern "C" __global__ void __launch_bounds__(BQ_GPU_FINISHING_THREADS)
    finish(const __grid_constant__ bq_gpu_finishing call)
{
    constexpr bool INTERLEAVED = GATE == BQ_GPU_GATE_INTERLEAVED;
    bq_gpu_token_tile tile = tile_of(call);
    Epilogue function = { call.alpha, call.limit };
    auto bias_of = [&](u32 column) {
        return call.bias ? Activation::decode(((const Element *)call.bias)[column]) : 0;
    };
    for (u32 own = blockIdx.y * BQ_GPU_FINISHING_THREADS + threadIdx.x;
         own - (STARTS_NORM ? threadIdx.x : 0) < call.outputs;
         own += gridDim.y * BQ_GPU_FINISHING_THREADS) {
        bool inside = !STARTS_NORM || own < call.outputs;
        u32 output = inside ? own : 0;
        u32 gate = output << INTERLEAVED, up = gate + (INTERLEAVED ? 1 : GATE ? call.outputs : 0);
        float gate_bias = bias_of(gate), up_bias = bias_of(up);
#pragma unroll 4
        for (int row = tile.first; row < tile.first + tile.count; row++) {
            const float *sums = (const float *)(call.sums + row * call.sums_pitch);
            u8 *y = call.y + (call.y_rows ? call.y_rows[row] : row) * call.y_pitch;
            float factor = FINISHES_NORM ? call.fusion.x_squares[row] : 1;
            float first = fmaf(sums[gate], factor, gate_bias);
            float result =
                GATE ? function.of(first, fmaf(sums[up], factor, up_bias)) : function.of(first);
            if (RESIDUAL && inside)
                result +=
                    Activation::decode(((const Element *)(call.fusion.residual +
                                                          row * call.fusion.residual_pitch))[own]);
            Output::Bits rounded = Output::encode(result);
            if (inside)
                ((Output::Bits *)y)[own] = rounded;
            if (STARTS_NORM)
                start_norm(call, row, own, inside ? Output::decode(rounded) : 0);
        }
    }
}
