/*
 * y = x W^T + bias on the matrix instructions, in any form of tiles/form.cuh. Where blocks along y
 * divide K, each leaves FP32 sums in `parts`, as [part][token][row], and sums/finish.cu adds them
 * up.
 */
#include "matrix/tile.cuh"
#include "tiles/epilogue.cuh"

/* Two neighbours in a row of `n` values, as far as they exist. */
template <class Type> DEVICE void store_pair(void *line, int row, int n, float2 values)
{
    typename Type::Bits pair[2] = { Type::encode(values.x), Type::encode(values.y) };
    typename Type::Bits *to = (typename Type::Bits *)line + row;
    if (row + 1 < n)
        __builtin_memcpy(to, pair, sizeof pair);
    else if (ODD_N && row < n)
        *to = pair[0];
}

DEVICE float bias_at(const Product &product, int strip, int row)
{
    const Element *bias = (const Element *)product.bias;
    int place = min(row, product.n - 1) + (Tile::is_up(strip) ? product.n : 0);
    return bias ? Activation::decode(bias[place]) : 0;
}

DEVICE void store_line(const Product &product, const Tile &tile, u8 *y,
                       const float2 (&sums)[STRIPS])
{
    Epilogue function = { product.alpha, product.limit };
#pragma unroll
    for (int strip = 0; strip < STRIPS >> PAIRED; strip++) {
        int row = tile.row_of(strip);
        float2 own = sums[strip], up = sums[STRIPS - 1];
        if (PAIRED)
            store_pair<Output>(y, row, product.n,
                               { function.of(own.x, up.x), function.of(own.y, up.y) });
        else if (!INTERLEAVED)
            store_pair<Output>(y, row, product.n, { function.of(own.x), function.of(own.y) });
        else if (row < product.n)
            ((Output::Bits *)y)[row / 2] = Output::encode(function.of(own.x, own.y));
    }
}

DEVICE void store(const Product &product, const Tile &tile, int first_token, int tokens)
{
    float2 bias[STRIPS];
#pragma unroll
    for (int i = 0; i < STRIPS; i++)
        bias[i] = { bias_at(product, i, tile.row_of(i)), bias_at(product, i, tile.row_of(i) + 1) };
    tile.for_each_token(product.x_scales, tokens, [&](int token, float2(&sums)[STRIPS]) {
#pragma unroll
        for (int i = 0; i < STRIPS; i++)
            sums[i] = { sums[i].x + bias[i].x, sums[i].y + bias[i].y };
        int line = SCATTERED ? product.y_rows[first_token + token] : first_token + token;
        store_line(product, tile, product.y + line * product.y_pitch, sums);
    });
}

DEVICE void store_part(const Product &product, const Tile &tile, float *part, int tokens)
{
    tile.for_each_token(product.x_scales, tokens, [&](int token, float2(&sums)[STRIPS]) {
#pragma unroll
        for (int i = 0; i < STRIPS; i++)
            store_pair<F32>(part + (u64)token * product.n, tile.row_of(i), product.n, sums[i]);
    });
}

/* With room for more than 256 registers, the compiler moves sums between two files, and spills. */
extern "C" __global__ void __launch_bounds__(THREADS) WAVES_A_SIMD(2)
    dense_matrix(Product product, const bq_gpu_tiling tiling, u32 split, float *parts)
{
    constexpr bool DIVISIBLE = !ROUTED && !FUNCTION && !GATE;
    Place place = place_of(tiling, blockIdx.x);
    int first_token = place.token_tile * TOKENS;
    if (ROUTED) {
        if (LISTED && place.token_tile >= product.list->count)
            return;
        bq_gpu_token_tile routed = token_tile_at(product, place.token_tile);
        if (DIRECT && !routed.count)
            return;
        product = narrowed(product, routed);
        first_token = routed.first;
    }
    int tokens = min(TOKENS, product.m - first_token);
    u32 stages = (product.slabs + SLABS - 1) / SLABS, part = blockIdx.y;
    Inputs x(product.x + first_token * product.x_pitch, product.x_pitch, tokens);
    Tile tile(product, place.row_tile);
    tile.multiply(product, x, stages * part / split, stages * (part + 1) / split);
    if (tile.k_group > 0)
        return;
    if (SCALED_X)
        product.x_scales += first_token;
    if (FINISHES_NORM)
        product.x_scales = product.fusion.x_squares + first_token;
    if (DIVISIBLE && split > 1)
        store_part(product, tile, parts + ((u64)part * product.m + first_token) * product.n,
                   tokens);
    else
        store(product, tile, first_token, tokens);
}
