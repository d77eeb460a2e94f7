/* A whole matmul in FP32. It has no DIRECT form. */
#include "plain/tile.cuh"

extern "C" __global__ void __launch_bounds__(128 * K_GROUPS, 1)
    dense_plain(const __grid_constant__ bq_gpu_product product)
{
    u32 token_tiles = LISTED ? product.list->count : (product.m + TOKENS - 1) / TOKENS;
    for (u32 index = blockIdx.y; index < token_tiles; index += gridDim.y) {
        if (LISTED) {
            bq_gpu_token_tile tile = token_tile_at(product, index);
            multiply_tile(narrowed(product, tile), tile.first);
        } else {
            multiply_tile(product, index * TOKENS);
        }
    }
}
