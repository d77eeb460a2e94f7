/*
 * y = x W^T + bias with 16-bit x, in any form of tiles/form.cuh but DECODED. The operands are those
 * that Hopper holds in registers, and a record of them takes 32 columns of tensor memory.
 */
#include "tcgen05/memory.cuh"

constexpr int RECORD_COLUMNS = 32, RECORDS = SLABS / TEAMS; /* of a stage, for a warpgroup */
constexpr int FILLERS = 1;

DEVICE void load_x(const Call &call, const Inputs &inputs, const Work &work, int piece, int slot)
{
    load_tokens<false>(call, inputs, first_held_token(work), piece, slot);
}

DEVICE void store_record(u32 to, const Slice &slice)
{
    u32 a[4][4];
#pragma unroll
    for (int step = 0; step < 4; step++)
        slice.operand<Activation>(step, a[step]);
    store_operands(to, a);
}

struct Decoder {
    Share share;
    u32 to;

    DEVICE Decoder(const Call &call, const Work &, u32 warp) : share(call, warp, warp / 8 * RECORDS)
    {
        u32 first = Columns::of_block().of_warp(warp, warp / 4 % 2).buffer(0);
        to = __shfl_sync(~0u, first + warp / 8 * RECORDS * RECORD_COLUMNS, 0);
    }

    DEVICE void decode(const Call &, int slot, Cursor buffer) const
    {
        Slice slices[RECORDS];
#pragma unroll
        for (int i = 0; i < RECORDS; i++)
            slices[i] = share.load(slot, i);
        await_columns(multiplied(buffer.slot), buffer.parity ^ 1);
#pragma unroll
        for (int i = 0; i < RECORDS; i++)
            store_record(to + buffer.slot * BUFFER_COLUMNS + i * RECORD_COLUMNS, slices[i]);
    }
};

/* One step of a stage: 16 columns. */
DEVICE void multiply_columns(const Call &call, int slot, int step, u32 weights, u32 sums, u32 width,
                             bool adds)
{
    u64 x = tile_descriptor(x_stage(slot)) + step / 4 * call.box_tokens * 8 + step % 4 * 2;
    u32 form = FP32_SUMS | form_of(!Activation::is_f16, ROWS * MULTICAST, width);
    multiply_step<KIND_F16>(sums, weights, x, form, adds);
}

DEVICE void multiply_stage(const Call &call, int slot, u32 weights, Columns all, int set, u32 width,
                           bool adds)
{
#pragma unroll
    for (int step = 0; step < 4 * SLABS; step++)
        multiply_columns(call, slot, step, weights + 8 * step, all.sums(set), width, adds || step);
}

DEVICE float2 output_scale(const bq_gpu_product &, Reference reference)
{
    return Scales::output_scale<Activation>(reference);
}

#define TAKES_FAR_TILES
#include "tcgen05/far.cuh"

#include "tcgen05/block.cuh"

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    dense_tcgen05(const __grid_constant__ Call call, const __grid_constant__ Inputs inputs)
{
    run_block(call, inputs, [] {});
}
