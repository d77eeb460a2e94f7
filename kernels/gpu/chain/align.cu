/* Copies 16-bit rows of x to where the matmul kernels can read them. Blocks along x take rows. */
#include "target/sync.cuh"
#include "tiles/arguments.h"
#include "tiles/cells.cuh"

constexpr u32 THREADS = BQ_GPU_ALIGNING_THREADS;

extern "C" __global__ void __launch_bounds__(THREADS)
    align(const u8 *x, long long x_pitch, u8 *aligned, long long pitch, u32 k)
{
    wait_for_previous_kernel();
    start_next_kernel();
    uint4 *to = (uint4 *)(aligned + blockIdx.x * pitch);
    for (u32 cell = blockIdx.y * THREADS + threadIdx.x; 8 * cell < k; cell += gridDim.y * THREADS)
        to[cell] = gather_cell(x + blockIdx.x * x_pitch, cell, k);
}
