/* Stands in for the kernels' file of this name. Copies and products are done at once. */
#pragma once
#include "wgmma/ptx.cuh"

DEVICE void load_rows(u32 to, const TensorMap &map, int column, int row, int part, u32 barrier, u64)
{
    load_box<false>(to, map, column, row, part, barrier);
}

DEVICE void prefetch_rows(const TensorMap &, int, int, int, u64)
{
}

template <bool IN_CLUSTER> DEVICE void arrive_if(bool wanted, u32 barrier)
{
    if (wanted)
        barrier_arrive(barrier);
}

DEVICE void sync_pair(u32 name)
{
    emulator_sync_block(name, 256);
}

DEVICE void arrive_pair(u32 name)
{
    emulator_arrive(name, 256);
}

DEVICE void store_matrices(u32 row, const u32 (&words)[4])
{
    for (int i = 0; i < 4; i++) {
        u32 to = __shfl_sync(~0u, row, 8 * i + threadIdx.x % 32 / 4) + threadIdx.x % 4 * 4;
        memcpy(emulator_shared(to, 4), words + i, 4);
    }
}

DEVICE void store_box(const TensorMap &map, int column, int token, u32 from)
{
    const int at[] = { column, token };
    emulator_store_box(&map.map, at, from);
}

DEVICE void await_stores()
{
}

/* A thread needs the whole of its two rows of x, which its three neighbours hold parts of. */
template <int QUARTER>
DEVICE void multiply_quarter(float *sums, u32 x, const u32 (&held)[4], u64 weights)
{
    u32 rows[2][8];
    for (int i = 0; FP8_HOLDS_X && i < 16; i++)
        rows[i / 8][i % 8] =
            __shfl_sync(~0u, held[i / 8 + i % 8 / 4 * 2], threadIdx.x % 32 / 4 * 4 + i % 4);
    if (QUARTER == 0)
        memset(sums, 0, STEP_ROWS / 2 * sizeof *sums);
    emulator_wgmma_fp8(STEP_ROWS, sums, wgmma_descriptor(x + 2 * QUARTER),
                       FP8_HOLDS_X ? (const u8 *)rows : nullptr, weights);
}
