/*
 * A ring of records: where its records and its tiles of x lie, and the copies that bring them.
 *
 * Shared memory holds 1 KB of barriers, each warpgroup's inbox of sums, the ring's tiles of x, of
 * HELD_TOKENS by X_LINES lines of 128 bytes, and then its records.
 */
#pragma once
#include "tma/stages.cuh"

constexpr int RUN_BYTES = SLABS * STORED_BYTES;
constexpr int X_BYTES = HELD_TOKENS * X_LINES * 128, W_BYTES = ROW_GROUPS * RUN_BYTES;

struct Inputs {
    TensorMap x;
};

DEVICE u32 x_stage(int slot)
{
    return address(1024 + ROW_GROUPS * K_GROUPS * INBOX_BYTES + slot * X_BYTES);
}

DEVICE u32 w_stage(const Call &call, int slot)
{
    return x_stage(call.stages) + slot * W_BYTES;
}

DEVICE void prefetch(const Call &call, const Inputs &, const Work &work)
{
    int slabs = min(work.last * SLABS, call.product.slabs) - work.first * SLABS;
    for (int group = 0; call.prefetch_bytes && group < ROW_GROUPS; group++)
        prefetch_bytes(record_at(call.product, work.row_group + group, work.first * SLABS),
                       min((u32)call.prefetch_bytes, min(slabs, 1024) * STORED_BYTES),
                       call.weight_policy);
}

/* Earlier records of the same form fill up a short last piece. Those columns of x are zero. */
DEVICE int filled_slab(int slab, int last)
{
    return slab <= last ? slab : last - (has_scales_first(slab) != has_scales_first(last));
}

DEVICE void load_weights(const Call &call, const Inputs &, const Work &work, int piece, int slot)
{
    barrier_expect(full(slot), W_BYTES + (X_RUNS ? 0 : X_LINES * 128 * call.box_tokens));
    bool whole = !RAGGED_K || (piece + 1) * SLABS <= work.product.slabs;
#pragma unroll
    for (int group = 0; group < ROW_GROUPS; group++) {
        u32 to = w_stage(call, slot) + group * RUN_BYTES;
#pragma unroll 1
        for (int i = 0; i < (whole ? 1 : SLABS); i++) {
            int slab =
                whole ? piece * SLABS : filled_slab(piece * SLABS + i, work.product.slabs - 1);
            load_bytes(to + i * STORED_BYTES, record_at(work.product, work.row_group + group, slab),
                       whole ? RUN_BYTES : STORED_BYTES, full(slot), call.weight_policy);
        }
    }
}

/*
 * The map sees x as [column / 64][token][column % 64], swizzled by 128 bytes, and a stage is one
 * box. Where K is no multiple of 64 it sees [1][token][column], and each slab is a box.
 */
template <bool TO_PAIR>
DEVICE void load_tokens(const Call &call, const Inputs &inputs, int token, int piece, int slot)
{
#pragma unroll 1
    for (int i = 0; i < (FLAT_X ? SLABS : 1); i++)
        load_box<TO_PAIR>(x_stage(slot) + i * 128 * call.box_tokens, inputs.x,
                          FLAT_X ? piece * DEPTH + i * 64 : 0, token, FLAT_X ? 0 : piece * SLABS,
                          full(slot));
}
