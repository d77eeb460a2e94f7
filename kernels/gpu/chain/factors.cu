/* Each token's factor for the norm that a matmul finishes. 32 lanes take a token. */
#include "target/sync.cuh"
#include "tiles/fusion.cuh"

extern "C" __global__ void __launch_bounds__(BQ_GPU_FACTORING_THREADS)
    factors(const bq_gpu_fusion fusion, float *factors, u32 tokens)
{
    wait_for_previous_kernel();
    start_next_kernel();
    u32 token = blockIdx.x * (BQ_GPU_FACTORING_THREADS / 32) + threadIdx.x / 32;
    float found[1];
    find_factors(fusion, token, 0, tokens, found);
    if (token < tokens && threadIdx.x % 32 == 0)
        factors[token] = found[0];
}
