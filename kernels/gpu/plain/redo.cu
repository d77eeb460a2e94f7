/*
 * Multiplies again, from the floats, the rows whose narrowing may have moved an output too far.
 * Blocks along x take 64 rows of W, and those along y divide the places. The doubts are read before
 * the wait, as they are two kernels old.
 */
#include "plain/places.cuh"
#include "plain/tile.cuh"

constexpr u32 THREADS = 128 * K_GROUPS;

/* With no function, an output that dwarfs the doubt is right. Nearly all do. */
DEVICE bool is_in_doubt(const bq_gpu_floats &call, u32 place, float doubt)
{
    if (FUNCTION || SCATTERED)
        return true;
    const bq_gpu_product &product = call.product;
    auto *y = (const Output::Bits *)(product.y + row_at(call, place).first * product.y_pitch);
    bool found = false;
#pragma unroll 8
    for (int i = 64 * blockIdx.x; i < min(64 * (int)blockIdx.x + 64, product.n); i++) {
        float size = fabsf(Output::decode(y[i]));
        found |= size < doubt * 0x1p12f || (!F32_OUTPUT && size > 65504);
    }
    return found;
}

extern "C" __global__ void __launch_bounds__(THREADS)
    redo(const __grid_constant__ bq_gpu_floats call)
{
    __shared__ u32 count, places[THREADS];
    auto doubt_at = [&](u32 place) {
        return place < call.places ? __ldcg(call.doubts + place) : 0;
    };
    u32 first = blockIdx.y * THREADS, step = gridDim.y * THREADS;
    float next = doubt_at(first + threadIdx.x);
    start_next_kernel();
    wait_for_previous_kernel();
    for (; first < call.places; first += step) {
        float doubt = next;
        next = doubt_at(first + step + threadIdx.x);
        if (threadIdx.x == 0)
            count = 0;
        __syncthreads();
        if (doubt > 0 && is_in_doubt(call, first + threadIdx.x, doubt))
            places[atomicAdd(&count, 1u)] = first + threadIdx.x;
        __syncthreads();
        for (u32 i = 0; i < count; i++) {
            bq_gpu_token_tile row = row_at(call, places[i]);
            multiply_tile(narrowed(call.product, row), row.first);
        }
        __syncthreads();
    }
}
