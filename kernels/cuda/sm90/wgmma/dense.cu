/* y = x W^T + bias on Hopper, for any token count, in any form of tiles/form.cuh. */
#if NARROW
#include "wgmma/narrow.cuh"
#else
#include "wgmma/ring.cuh"
#endif

#include "wgmma/block.cuh"

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    dense_wgmma(const __grid_constant__ Call call, const __grid_constant__ Inputs inputs)
{
    run_block(call, inputs);
}
