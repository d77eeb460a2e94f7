/*
 * The residual, and the halves of RMSNorm, which ops/fusion.c explains. The host defines these only
 * for a kernel that has any of them:
 *
 *     RESIDUAL, STARTS_NORM   as in the problem
 *     NORMED_COLUMNS          k, where the kernel finishes a norm
 *     SUMS_SQUARES            it finds each token's factor itself; otherwise a kernel before it has
 */
#pragma once
#include "target/numbers.cuh"
#include "tiles/arguments.h"

#ifndef RESIDUAL
#define RESIDUAL false
#define STARTS_NORM false
#define NORMED_COLUMNS 0
#define SUMS_SQUARES false
#endif

constexpr bool FINISHES_NORM = NORMED_COLUMNS > 0;

DEVICE constexpr u32 square_count(u32 columns)
{
    return (columns + BQ_GPU_SQUARED_COLUMNS - 1) / BQ_GPU_SQUARED_COLUMNS;
}

/* Of two neighbouring outputs: the leaves of the tree that adds up a sum of squares. */
DEVICE float squares_of(float even, float odd)
{
    return fmaf(odd, odd, even * even);
}

/*
 * 32 lanes find the factors of COUNT tokens that lie `step` apart, and wait for memory once. Those
 * from `end` on are not read. The order of the sum is the same in every kernel, and so are its
 * bits.
 */
template <int COUNT>
DEVICE void find_factors(const bq_gpu_fusion &fusion, u32 first, u32 step, u32 end,
                         float (&factors)[COUNT])
{
    constexpr u32 COLUMNS = FINISHES_NORM ? NORMED_COLUMNS : 1, SQUARES = square_count(COLUMNS);
    constexpr u32 TURNS = (SQUARES + 31) / 32, RUN = TURNS < 16 ? TURNS : 16;
    const float *from = fusion.x_squares + (u64)first * SQUARES + threadIdx.x % 32;
    float sums[COUNT] = {};
#pragma unroll 1
    for (u32 start = 0; start < 32 * TURNS; start += 32 * RUN) {
        float terms[COUNT][RUN];
#pragma unroll
        for (u32 i = 0; i < COUNT * RUN; i++) {
            u32 token = i / RUN * step, place = start + i % RUN * 32;
            bool inside = first + token < end && place + threadIdx.x % 32 < SQUARES;
            terms[i / RUN][i % RUN] = inside ? __ldcg(from + (u64)token * SQUARES + place) : 0;
        }
#pragma unroll
        for (u32 i = 0; i < COUNT * RUN; i++)
            sums[i / RUN] += terms[i / RUN][i % RUN];
    }
#pragma unroll
    for (int i = 0; i < 5 * COUNT; i++)
        sums[i % COUNT] += __shfl_xor_sync(~0u, sums[i % COUNT], 1 << i / COUNT);
#pragma unroll
    for (int i = 0; i < COUNT; i++)
        factors[i] = rsqrtf(fmaf(sums[i], 1.0f / COLUMNS, fusion.epsilon));
}
