/* Finding a tile, and its weights. */
#pragma once
#include "tiles/form.cuh"
#include "tiles/weights.cuh"

typedef WeightsOf<DECODED>::Type Weights;
constexpr int STORED_BYTES = DECODED ? Operands::bytes : RECORD_BYTES;

struct Place {
    u32 row_tile, token_tile;
};

DEVICE Place place_of(const bq_gpu_tiling &tiling, u32 tile)
{
    if (tiling.token_tiles == 1)
        return { tile, 0 };
    u32 first = tile / (tiling.band * tiling.row_tiles) * tiling.band;
    u32 width = min(tiling.band, tiling.token_tiles - first);
    u32 rest = tile - first * tiling.row_tiles;
    return { rest / width, first + rest % width };
}

/* The same for a list, whose bands end where an expert does, so that it is read from memory once.
 */
DEVICE Place listed_place_of(const bq_gpu_product &product, u32 row_tiles, u32 tile)
{
    uint2 band = *(const uint2 *)&product.list->tiles[tile / row_tiles].band_first;
    u32 rest = tile - band.x * row_tiles;
    return { rest / band.y, band.x + rest % band.y };
}

/* Past the last row group any will do, as those outputs are not stored. */
DEVICE const u8 *record_at(const bq_gpu_product &product, u32 row_group, u32 slab)
{
    u32 row = min(row_group >> PAIRED, (u32)(product.n - 1) / 64);
    return product.weights + (PAIRED && row_group % 2 ? product.up_weights : 0) +
           (u64)(row * product.slabs + slab) * STORED_BYTES;
}
