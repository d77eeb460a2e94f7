/*
 * A tile whose scales F16 multipliers may not reach; see tiles/lifts.cuh. It is handed to the
 * issuer 32 columns at a time. Where a warp's lifts change, it waits for the products so far, and
 * raises its own lanes of the sums before it hands over the next. A last, empty turn lowers them
 * again.
 */
#pragma once
#include "tcgen05/memory.cuh"
#include "tiles/lifts.cuh"

/* Every role, in both blocks of a pair, gets the same answer. */
DEVICE bool is_far(const bq_gpu_product &product)
{
    return LIFTS && (spread_of(product.tail) != BQ_GPU_CLOSE ||
                     (PAIRED && spread_of(product.tail + product.up_tail) != BQ_GPU_CLOSE));
}

DEVICE void raise_sums(u32 start, u32 width, float2 by)
{
#pragma unroll 1
    for (u32 first = 0; first < width; first += 16) {
        float sums[8];
        start_loading(start + first, sums);
        await_sums(sums);
#pragma unroll
        for (int i = 0; i < 8; i++)
            sums[i] *= i % 4 < 2 ? by.x : by.y;
        store_sums(start + first, sums);
    }
}

/* A second team only keeps step. */
DEVICE void decode_far(const Call &call, const Work &work, u32 warp, Reference reference,
                       Progress &progress)
{
    Columns mine = Columns::of_block().of_warp(warp, warp / 4 % 2);
    Share share(call, warp, 0);
    Lifts lifts;
    Cursor &at = progress.at, &buffer = progress.buffer, previous = { -1 };
    auto take_turn = [&](float2 wanted, const Slice &slice) {
        lifts.change(wanted, [&](float2 by) {
            if (previous.slot < 0 || warp >= 8)
                return;
            await_columns(multiplied(previous.slot), previous.parity);
            raise_sums(mine.sums(progress.set.slot), width_of(work), by);
        });
        await_columns(multiplied(buffer.slot), buffer.parity ^ 1);
        if (warp < 8)
            store_record(mine.buffer(buffer.slot), slice);
        await_stores();
        tell_issuer(decoded(buffer.slot));
        previous = buffer, buffer.advance(BUFFERS);
    };
    Slice slice;
#pragma unroll 1
    for (int piece = work.first; piece < work.last; piece++, at.advance(call.stages)) {
        barrier_wait(full(at.slot), at.parity);
#pragma unroll 1
        for (int record = 0; record < SLABS; record++) {
            slice = share.load(at.slot, record);
#pragma unroll
            for (int half = 0; half < 2; half++)
                take_turn(IS_MX || half == 0 ? slice.scales.lift(half, reference) : lifts.now,
                          slice);
        }
    }
    take_turn({ 1, 1 }, slice);
}

/* All but the commit of the sums. */
DEVICE void issue_far(const Call &call, const Work &work, Columns all, Progress &progress)
{
    Cursor &at = progress.at, &buffer = progress.buffer;
    auto take_turn = [&](int first, int end, bool adds) {
        await_columns(decoded(buffer.slot), buffer.parity);
        for (int step = first; step < end; step++)
            multiply_columns(call, at.slot, step, all.buffer(buffer.slot) + step % 4 * 8,
                             all.sums(progress.set.slot), width_of(work), adds || step);
        commit<IN_PAIRS>(multiplied(buffer.slot));
        buffer.advance(BUFFERS);
    };
#pragma unroll 1
    for (int piece = work.first; piece < work.last; piece++, at.advance(call.stages)) {
#pragma unroll 1
        for (int step = 0; step < 4 * SLABS; step += 2)
            take_turn(step, step + 2, piece > work.first);
        commit<IN_PAIRS>(empty(at.slot));
    }
    take_turn(0, 0, true);
}
