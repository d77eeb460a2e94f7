/* The row of x at a place of bq_gpu_floats. */
#pragma once
#include "plain/arguments.h"
#include "tiles/tiles.cuh"

/* As a token tile of one row, or of none. */
DEVICE bq_gpu_token_tile row_at(const bq_gpu_floats &call, u32 place)
{
    if (!ROUTED)
        return { 0, 0, (int)place, 1 };
    u32 index = place / call.tile_tokens, own = place % call.tile_tokens;
    if (LISTED && index >= count_token_tiles(call.product))
        return {};
    bq_gpu_token_tile tile = token_tile_at(call.product, index);
    return { tile.expert, tile.active, tile.first + (int)own, (int)own < tile.count };
}
