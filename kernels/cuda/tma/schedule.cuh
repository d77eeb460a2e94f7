/*
 * A block's tiles: its whole ones, then its quota of the shared pieces, from the end backwards. So
 * it first makes the sums that a higher block needs, and last finishes the tile that lower ones
 * began.
 */
#pragma once
#include "fragments/exchange.cuh"
#include "tma/stages.cuh"

struct Schedule {
    bq_gpu_tiling tiling;
    bq_tma_deal deal;
    u32 tile = blockIdx.x / CLUSTER, taken = 0;

    /* Only a listed kernel has its own count of token tiles. */
    DEVICE Schedule(const Call &call, u32 token_tiles) : tiling(call.tiling), deal(call.deal)
    {
        if (LISTED)
            deal = bq_tma_deal_out(tiling.row_tiles * token_tiles, deal.pieces, SLABS,
                                   gridDim.x / CLUSTER, call.tail);
    }

    DEVICE u32 begin() const
    {
        return blockIdx.x / CLUSTER * deal.quota;
    }

    DEVICE u32 end() const
    {
        return min(begin() + deal.quota, deal.shared_pieces) - taken;
    }

    DEVICE bool more() const
    {
        return PERSISTENT && (tile < deal.whole_tiles || (SHARES_TILES && end() > begin()));
    }

    DEVICE Work next(const Call &call)
    {
        u32 pieces = deal.pieces, part = rank() % SPLIT;
        Work work = { tile };
        work.first = pieces * part / SPLIT;
        work.last = pieces * (part + 1) / SPLIT;
        if (!SHARES_TILES || tile < deal.whole_tiles) {
            tile += gridDim.x / CLUSTER;
        } else {
            u32 index = (end() - 1) / pieces;
            work.tile = deal.whole_tiles + index;
            work.first = max(begin(), index * pieces) - index * pieces;
            work.last = end() - index * pieces;
            taken += work.last - work.first;
        }
        Place place = !PERSISTENT ? Place{ blockIdx.y, work.tile }
                      : LISTED    ? listed_place_of(call.product, tiling.row_tiles, work.tile)
                                  : place_of(tiling, work.tile);
        work.row_group = (place.row_tile * MULTICAST + rank() % MULTICAST) * ROW_GROUPS;
        take_tokens(call.product, place.token_tile, work);
        return work;
    }

    static DEVICE void take_tokens(const bq_gpu_product &product, u32 token_tile, Work &work)
    {
        if (ROUTED) {
            bq_gpu_token_tile tokens = token_tile_at(product, token_tile);
            work.product = narrowed(product, tokens);
            work.expert = tokens.expert;
            work.token = tokens.first;
            work.x_token = tokens.active;
        } else { /* TMA is slow past the end of x, so a short last tile slides back. */
            work.product = product;
            work.token = max(0, min((int)token_tile * TOKENS, product.m - TOKENS));
            work.skip = token_tile * TOKENS - work.token;
        }
    }
};

/* Whether this block finishes the tile, and now holds all of its sums. */
template <int WARPS, int COUNT>
DEVICE bool exchange(const Call &call, const Work &work, u32 quota, float (&sums)[COUNT])
{
    auto slot = [&](u32 block) {
        return Slot<COUNT>(call.exchange, block * WARPS + threadIdx.x / 32);
    };
    if (work.last < call.deal.pieces) {
        slot(blockIdx.x).give(call.exchange.password, sums);
        return false;
    }
    u32 block = blockIdx.x;
#pragma unroll 1
    for (int missing = work.first; missing > 0; missing -= quota)
        slot(block -= CLUSTER).take(call.exchange.password, sums);
    return true;
}
