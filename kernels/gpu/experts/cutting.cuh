/*
 * From each expert's count of rows to the list of token tiles. A block takes THREADS experts at a
 * time, one for each thread.
 */
#pragma once
#include "experts/arguments.h"
#include "target/sync.cuh"

constexpr u32 THREADS = BQ_GPU_ROUTING_THREADS;

struct Totals {
    u32 rows, tiles, actives;

    DEVICE Totals join(Totals other) const
    {
        return { rows + other.rows, tiles + other.tiles, actives + other.actives };
    }
};

template <class Value> struct Scanned {
    Value before, all;
};

/* Joins `start` and the values of the first `count` threads. Every thread must come here. */
template <class Value> DEVICE Scanned<Value> scan(Value start, Value mine, u32 count)
{
    __shared__ Value values[2][THREADS];
    u32 side = 0;
    __syncthreads();
    values[side][threadIdx.x] = mine;
    __syncthreads();
    for (u32 reach = 1; reach < count; reach *= 2) {
        if (threadIdx.x >= reach)
            mine = mine.join(values[side][threadIdx.x - reach]);
        values[side ^= 1][threadIdx.x] = mine;
        __syncthreads();
    }
    return { threadIdx.x ? start.join(values[side][threadIdx.x - 1]) : start,
             start.join(values[side][count - 1]) };
}

DEVICE Totals totals_of(const bq_gpu_cutting &cutting, u32 rows)
{
    return { rows, (rows + cutting.tokens - 1) / cutting.tokens, rows > 0 };
}

/* The tiles are as even as whole steps allow, so that none is too narrow to hide its decoding. */
DEVICE void list_tiles(const bq_gpu_cutting &cutting, u32 expert, Totals own, Totals before)
{
    if (!own.rows)
        return;
    cutting.actives[before.actives] = expert;
    u32 steps = (own.rows + cutting.step - 1) / cutting.step;
    u32 each = steps / own.tiles, longer = steps % own.tiles;
    u32 bands = (own.tiles + cutting.band - 1) / cutting.band,
        band = (own.tiles + bands - 1) / bands;
    for (u32 i = 0, done = 0, band_first = 0; i < own.tiles; i++) {
        u32 count = min((each + (i < longer)) * cutting.step, own.rows - done);
        uint4 *words = (uint4 *)(cutting.list->tiles + before.tiles + i);
        band_first += i - band_first == band ? band : 0;
        words[0] = { expert, before.actives, before.rows + done, count };
        words[1] = { before.tiles + band_first, min(band, own.tiles - band_first) };
        done += count;
    }
}

DEVICE void close_list(const bq_gpu_cutting &cutting, Totals all)
{
    *(uint2 *)cutting.list = { all.tiles, all.actives };
}
