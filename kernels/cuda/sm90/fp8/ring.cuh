/*
 * The ring in shared memory, and the three warps that fill it: one with 128 columns of the weights,
 * one with those of x, and one with the scales of both. They compete for issue slots with the warps
 * that multiply, so a single one could not keep up.
 *
 * Shared memory holds 1 KB of barriers, weights' scales and notes; each multiplying warp's BOXES
 * boxes of y; the stages' codes; and the scales of x.
 */
#pragma once
#include "fp8/weights.cuh"

constexpr int GROUPS = TOKENS / 64 / STRIPS, WARPS = 4 * GROUPS; /* that multiply */
constexpr int X_BYTES = TOKENS * DEPTH, STAGE_BYTES = X_BYTES + ROWS * DEPTH;

/* What those who multiply need of a Work. It comes with the tile's first stage. */
struct alignas(16) Note {
    int token, end, first, last, expert, row_group, skip, more;
};

DEVICE u32 landed(int warp) /* barrier: the other blocks' sums have arrived */
{
    return address(128 + 8 * warp);
}

DEVICE u32 written() /* barrier: every warp has filled its boxes with a tile's y */
{
    return address(112);
}

DEVICE u32 drained() /* barrier: and the copy engine has read them */
{
    return address(120);
}

DEVICE u32 weight_scales(int slot)
{
    return address(384 + 16 * slot);
}

DEVICE Note &note_in(int slot)
{
    return *(Note *)pointer(address(640 + slot * sizeof(Note)));
}

DEVICE u32 box_of(int warp, int box)
{
    return address(1024 + (warp * BOXES + box) * BQ_FP8_BOX_BYTES);
}

DEVICE u32 stage(int slot)
{
    return box_of(WARPS, 0) + slot * STAGE_BYTES;
}

DEVICE u32 x_scales(const Call &call, int slot)
{
    return stage(call.stages) + slot * TOKENS * 4;
}

/* Calls fill(piece, slot) for each of a tile's pieces, as its stage falls empty. */
template <class Fill>
DEVICE void for_pieces(const Call &call, const Work &work, Cursor &at, Fill fill)
{
    int piece = work.first;
#pragma unroll 1
    do {
        barrier_wait(empty(at.slot), at.parity ^ 1);
        fill(piece, at.slot);
        at.advance(call.stages);
    } while (++piece < work.last);
}

DEVICE void feed_weights(const Call &call, const Extras &extras, const Maps &maps, const Work &work,
                         Cursor &at)
{
    for_pieces(call, work, at, [&](int piece, int slot) {
        barrier_expect(full(slot), ROWS * DEPTH);
        load_weights(call, extras, maps.weights, work, piece, stage(slot) + X_BYTES, full(slot));
    });
}

/* A listed tile may be short, so each of its strips is a copy. Blocks that share x take turns. */
DEVICE void feed_x(const Call &call, const Maps &maps, const Work &work, bool more, Cursor &at)
{
    int copies = LISTED ? (work.product.m - work.token + 63) / 64 : 1;
    for_pieces(call, work, at, [&](int piece, int slot) {
        if (piece == work.first)
            note_in(slot) = { work.token,  work.product.m, work.first, work.last,
                              work.expert, work.row_group, work.skip,  more };
        barrier_expect(full(slot), copies * call.box_tokens * DEPTH);
#pragma unroll
        for (int i = 0; i < (LISTED ? TOKENS / 64 : 1); i++)
            if (i < copies && (MULTICAST == 1 || (piece & 1) == rank()))
                load_box<(MULTICAST > 1)>(stage(slot) + i * 64 * DEPTH, maps.x, piece * DEPTH,
                                          work.token + 64 * i, 0, full(slot));
        if (!more && work.last - piece <= LEAD)
            start_next_kernel();
    });
}

/*
 * The whole warp comes here. Past the last token a lane takes the last again. Copies of 16 bytes,
 * or one bulk copy, made tiles of 256 tokens up to 3% slower on an H200.
 */
DEVICE void feed_scales(const Call &call, const Extras &extras, const Work &work, Cursor &at)
{
    constexpr int COPIES = TOKENS / 32;
    auto kept = [](const float *place) { return (const float *)once((u8 *)place); };
    int lane = threadIdx.x % 32;
    const float *of_weights =
        kept(block_scales(work.product, extras, work.row_group + lane % ROW_GROUPS));
    const float *of_x[COPIES];
#pragma unroll
    for (int i = 0; i < COPIES; i++) {
        int token = min(work.token + 32 * i + lane, work.product.m - 1);
        of_x[i] = kept(extras.x_scales + token * extras.row_stride);
    }
    u32 to = once(x_scales(call, 0) + 4 * lane);
    for_pieces(call, work, at, [&](int piece, int slot) {
        if (BY_BLOCK && lane < ROW_GROUPS)
            copy_float(weight_scales(slot) + 4 * lane, of_weights + piece * PIECE_FLOATS);
#pragma unroll
        for (int i = 0; i < COPIES; i++)
            copy_float(to + 4 * (slot * TOKENS + 32 * i), of_x[i] + piece * extras.column_stride);
        arrive_after_copies(full(slot));
    });
}
