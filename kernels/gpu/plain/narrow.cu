/*
 * A block scales one row of floats until its largest is just under 2^15, and rounds it to F16. Only
 * values that are then subnormal lose more than F16's precision. Their losses, times the largest
 * weight, are the row's doubt. The routing is read before the wait, as a kernel further back made
 * it.
 */
#include "plain/places.cuh"

constexpr float LEAST_NORMAL = 0x1p-14f, NO_DOUBT = 0x1p-25f; /* half of F16's least */

/* Every thread must come here, with a `scratch` that it has not used. */
template <class Value, class Join> DEVICE Value across_block(Value mine, Value *scratch, Join join)
{
    for (int distance = 16; distance; distance /= 2)
        mine = join(mine, __shfl_xor_sync(~0u, mine, distance));
    if (threadIdx.x % 32 == 0)
        scratch[threadIdx.x / 32] = mine;
    __syncthreads();
    mine = scratch[0];
    for (int warp = 1; warp < THREADS / 32; warp++)
        mine = join(mine, scratch[warp]);
    return mine;
}

template <class Use> DEVICE void for_each_four(const float4 *row, int k, Use use)
{
#pragma unroll 4
    for (int column = 4 * threadIdx.x; column < k; column += 4 * THREADS) {
        float4 v = row[column / 4];
        use(column / 4, float4{ v.x, column + 1 < k ? v.y : 0, column + 2 < k ? v.z : 0,
                                column + 3 < k ? v.w : 0 });
    }
}

DEVICE u32 size_of(float value) /* orders as the magnitudes do, with NaN above them all */
{
    return __float_as_uint(fabsf(value));
}

extern "C" __global__ void __launch_bounds__(THREADS, 1024 / THREADS)
    narrow(const __grid_constant__ bq_gpu_floats call)
{
    const bq_gpu_product &product = call.product;
    bq_gpu_token_tile row = row_at(call, blockIdx.x);
    const u8 *tail = product.tail + (row.count ? row.expert : 0) * product.tail_pitch;
    float alpha = fmaxf(((const bq_gpu_header *)tail)->f16_alpha,
                        ((const bq_gpu_header *)(tail + product.up_tail))->f16_alpha);
    wait_for_previous_kernel();
    start_next_kernel();
    if (!row.count) {
        if (threadIdx.x == 0)
            call.doubts[blockIdx.x] = 0;
        return;
    }
    const float4 *from = (const float4 *)(product.x + row.first * product.x_pitch);
    u32 largest = 0;
    for_each_four(from, product.k, [&](int, float4 v) {
        largest =
            max(max(largest, max(size_of(v.x), size_of(v.y))), max(size_of(v.z), size_of(v.w)));
    });
    largest = across_block(largest, (u32 *)shared, [](u32 a, u32 b) { return max(a, b); });
    int exponent = max((int)(largest >> 23) - 127 - 14, -126);
    float scale = power_of_two(exponent), inverse = power_of_two(-exponent), lost = 0;
    auto round = [&](float value) {
        u16 bits = F16::encode(value * inverse);
        if (fabsf(value * inverse) < LEAST_NORMAL)
            lost += fabsf(value - F16::decode(bits) * scale);
        return (u32)bits;
    };
    uint2 *to = (uint2 *)(call.narrow_x + row.first * call.narrow_pitch);
    for_each_four(from, product.k, [&](int index, float4 v) {
        to[index] = { round(v.x) | round(v.y) << 16, round(v.z) | round(v.w) << 16 };
    });
    lost =
        across_block(lost, (float *)shared + THREADS / 32, [](float a, float b) { return a + b; });
    float doubt = lost * alpha * 0x1p15f;
    if (threadIdx.x == 0) {
        call.scales[row.first] = scale;
        call.doubts[blockIdx.x] = doubt > NO_DOUBT ? doubt : 0;
    }
}
