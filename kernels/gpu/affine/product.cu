/*
 * y = x W^T + bias on affine weights, in FP32. A warp takes ROWS rows of W and TOKENS tokens, and
 * its lanes take octets of columns in turn. Neighbouring tokens that have one expert share its
 * decoded weights, so sorted ids are faster, and any order is right.
 */
#include "affine/arguments.h"
#include "affine/octets.cuh"

typedef Activation::Bits Element;
typedef bq_gpu_affine_product Product;

/* A row of y, with its expert and its row of x. The expert is -1 if the row is skipped. */
struct Route {
    int expert, x_row;
};

/* A row belongs to the expert before the first offset that lies beyond it. */
DEVICE int group_of(const Product &call, int token)
{
    int beyond = 0;
    while (beyond <= call.experts && call.offsets[beyond] <= token)
        beyond++;
    return beyond - 1;
}

DEVICE Route route_of(const Product &call, int token)
{
    if (!ROUTED)
        return { 0, token };
    int slot = token / call.slot_rows;
    int x_slot = call.x_ids ? call.x_ids[slot] : slot / (call.m / call.slot_rows / call.x_slots);
    int expert = call.offsets ? group_of(call, token)
                 : call.ids   ? call.ids[slot]
                              : slot % call.experts;
    if (expert < 0 || expert >= call.experts || x_slot < 0 || x_slot >= call.x_slots)
        return { -1, 0 };
    return { expert, x_slot * call.slot_rows + token % call.slot_rows };
}

DEVICE void load_x(const Element *from, bool aligned, float (&x)[8])
{
    struct alignas(16) Cell {
        Element elements[8];
    } cell;
    if (aligned)
        cell = *(const Cell *)from;
#pragma unroll
    for (int i = 0; i < 8; i++)
        x[i] = Activation::decode(aligned ? cell.elements[i] : from[i]);
}

/* Each octet's products are added up apart, which keeps the rounding error of a long row small. */
template <bool ALIGNED>
DEVICE void accumulate(const Product &call, int expert, int first_row,
                       const Route (&routes)[TOKENS], float (&sums)[TOKENS][ROWS])
{
    const u8 *codes = call.weights + expert * call.expert_bytes;
#pragma unroll(TOKENS == 1 ? 4 : 1)
    for (int column = threadIdx.x % 32 * 8; column < call.k; column += 32 * 8) {
        float w[ROWS][8];
#pragma unroll
        for (int row = 0; row < ROWS; row++) {
            u64 index = (u64)min(first_row + row, call.n - 1) * call.k + column;
            Octet::load(codes, codes + call.tail_offset, index).decode(w[row]);
        }
#pragma unroll
        for (int token = 0; token < TOKENS; token++) {
            if (ROUTED && routes[token].expert != expert)
                continue;
            float x[8];
            load_x((const Element *)call.x + routes[token].x_row * call.x_stride + column, ALIGNED,
                   x);
#pragma unroll
            for (int row = 0; row < ROWS; row++) {
                float part = 0;
#pragma unroll
                for (int i = 0; i < 8; i++)
                    part = fmaf(x[i], w[row][i], part);
                sums[token][row] += part;
            }
        }
    }
}

DEVICE void store(const Product &call, int expert, int token, int row, float sum)
{
    for (int distance = 16; distance; distance /= 2)
        sum += __shfl_xor_sync(~0u, sum, distance);
    if (threadIdx.x % 32 || row >= call.n || token >= call.m)
        return;
    if (call.bias)
        sum += Activation::decode(((const Element *)call.bias)[(u64)expert * call.n + row]);
    ((Output::Bits *)call.y)[token * call.y_stride + row] = Output::encode(sum);
}

/* Serves the tile's tokens that have this expert, and marks them as done. */
DEVICE void multiply(const Product &call, int expert, int first_token, int first_row,
                     Route (&routes)[TOKENS])
{
    float sums[TOKENS][ROWS] = {};
    if (call.aligned)
        accumulate<true>(call, expert, first_row, routes, sums);
    else
        accumulate<false>(call, expert, first_row, routes, sums);
#pragma unroll
    for (int token = 0; token < TOKENS; token++) {
        if (routes[token].expert != expert)
            continue;
#pragma unroll
        for (int row = 0; row < ROWS; row++)
            store(call, expert, first_token + token, first_row + row, sums[token][row]);
        routes[token].expert = -1;
    }
}

DEVICE int next_expert(const Route (&routes)[TOKENS])
{
    int expert = -1;
#pragma unroll
    for (int token = 0; token < TOKENS; token++)
        expert = max(expert, routes[token].expert);
    return expert;
}

extern "C" __global__ void __launch_bounds__(32 * BQ_GPU_AFFINE_WARPS, 1)
    affine_product(const Product call)
{
    int first_row = (blockIdx.x * BQ_GPU_AFFINE_WARPS + threadIdx.x / 32) * ROWS;
    for (int first = blockIdx.y * TOKENS; first < call.m; first += gridDim.y * TOKENS) {
        Route routes[TOKENS];
#pragma unroll
        for (int token = 0; token < TOKENS; token++)
            routes[token] = route_of(call, min(first + token, call.m - 1));
        for (int expert; (expert = next_expert(routes)) >= 0;)
            multiply(call, expert, first, first_row, routes);
    }
}
