/*
 * A block of the kernels on mma.sync: it finds its tile, calls the kernel's `multiply`, which is
 * defined before this file, and adds up and stores the sums.
 */
#pragma once
#include "fragments/exchange.cuh"
#include "fragments/output.cuh"
#include "mma/ring.cuh"

/* Leaves the block's sums with the first group. The ring's memory is free by now. */
DEVICE void add_groups(int k_group, float (&sums)[SUMS])
{
    constexpr int WIDTH = 128 * ROW_TEAMS;
    float *mine = (float *)shared + threadIdx.x % WIDTH;
    __syncthreads();
    if (k_group > 0)
#pragma unroll
        for (int i = 0; i < SUMS; i++)
            mine[((k_group - 1) * SUMS + i) * WIDTH] = sums[i];
    __syncthreads();
#pragma unroll 1
    for (int other = 0; k_group == 0 && other < K_GROUPS - 1; other++)
#pragma unroll
        for (int i = 0; i < SUMS; i++)
            sums[i] += mine[(other * SUMS + i) * WIDTH];
}

/* `split` neighbouring blocks divide a tile's K, and the last of them finishes it. */
DEVICE void run_block(const bq_gpu_product &whole, bq_gpu_tiling tiling,
                      const bq_gpu_exchange &exchange, u32 split, int early_bytes)
{
    if (ROUTED)
        wait_for_previous_kernel();
    if (LISTED) { /* the grid has room for the longest list */
        tiling.token_tiles = count_token_tiles(whole);
        if (blockIdx.x / split >= tiling.row_tiles * tiling.token_tiles)
            return;
    }
    u32 pieces = (whole.slabs + SLABS - 1) / SLABS, part = blockIdx.x % split;
    Place place = place_of(tiling, blockIdx.x / split);
    bq_gpu_token_tile tile = { 0, 0, (int)place.token_tile * TOKENS };
    if (ROUTED)
        tile = token_tile_at(whole, place.token_tile);
    if (DIRECT && !tile.count)
        return;
    bq_gpu_product product = ROUTED ? narrowed(whole, tile) : whole;
    if (DIRECT && X_HAS_CODES)
        product.x_scales += tile.active - tile.first;
    Work work = { (int)place.row_tile * ROW_GROUPS, tile.first, (int)(pieces * part / split),
                  (int)(pieces * (part + 1) / split) };
    int row_team = threadIdx.x / 128 % ROW_TEAMS, k_group = threadIdx.x / 128 / ROW_TEAMS;
    /* Weights that a single token tile reads once should not push the activations out of L2. */
    u64 policy = eviction_policy(ROUTED ? TOKENS <= 32 : tiling.token_tiles == 1);
    if (early_bytes && threadIdx.x < ROW_GROUPS)
        prefetch_bytes(record_at(product, work.row_group + threadIdx.x, work.first * SLABS),
                       min(early_bytes, min(product.slabs - work.first * SLABS, 64) * STORED_BYTES),
                       policy);
    wait_for_previous_kernel();
    start_next_kernel(); /* not sooner, or it could overtake a kernel that writes its weights */

    auto seat = [&](int strip) { return Seat::of(work.row_group + row_team * STRIPS + strip); };
    RowTerms terms[STRIPS];
    auto load_terms = [&] {
#pragma unroll
        for (int strip = 0; strip < STRIPS; strip++)
            terms[strip] = RowTerms::load(product, seat(strip));
    };
    constexpr bool CROWDED = SUMS > 64; /* a wide tile has no registers to hold them meanwhile */
    if (!CROWDED)
        load_terms();
    float sums[SUMS] = {};
    multiply(product, work, policy, row_team, k_group, sums);
    if (CROWDED)
        load_terms();
    if (K_GROUPS > 1)
        add_groups(k_group, sums);
    if (k_group > 0)
        return;

    auto slot = [&](u32 block) {
        return Slot<SUMS>(exchange, block * 4 * ROW_TEAMS + threadIdx.x / 32);
    };
    if (part + 1 < split)
        return slot(blockIdx.x).give(exchange.password, sums);
#pragma unroll 1
    for (u32 block = blockIdx.x - part; block < blockIdx.x; block++)
        slot(block).take(exchange.password, sums);
    TokenScales token_scales(product, work.token);
    Target(product, seat(0), work.token, 0).by_alignment([&](auto pairs) {
#pragma unroll
        for (int strip = 0; strip < STRIPS; strip++) {
            Writer writer(product, Target(product, seat(strip), work.token, 0), terms[strip],
                          token_scales);
            Ending<CHUNKS, CROWDED> ending(writer);
            ending.begin(product, seat(strip), work.token, 0);
#pragma unroll
            for (int chunk = 0; chunk < CHUNKS; chunk++)
                writer.store(pairs, chunk, sums + (strip * CHUNKS + chunk) * 4, ending);
        }
    });
}
