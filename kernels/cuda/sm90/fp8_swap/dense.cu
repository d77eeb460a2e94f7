/*
 * y = x W^T + bias with both operands in FP8, for few tokens. The weights are wgmma's first
 * operand, so tokens are padded to 8 and not to 64. All but the main loop is the weight-only
 * kernel's: its division of K, its prefetch and its short epilogue.
 *
 * A stage holds SPANS spans of 128 columns, each with its own scales. Shared memory holds 1 KB of
 * barriers, the warpgroups' inboxes, the stages' codes, and then their scales, which a second
 * producer warp copies.
 */
#define SCALED_SUMS 1
#define X_RUNS 0
#include "fp8/weights.cuh"
#include "mma/matrices.cuh"

constexpr int SPAN = BQ_FP8_DEPTH, SPANS = DEPTH / SPAN, OWN_SPANS = SPANS / K_GROUPS;
constexpr int GROUPS = ROW_GROUPS * K_GROUPS, FILLERS = 1 + 32;
constexpr int X_BYTES = TOKENS * SPAN, GROUP_BYTES = 64 * SPAN;
constexpr int SPAN_BYTES = X_BYTES + ROW_GROUPS * GROUP_BYTES;
constexpr int SPAN_FLOATS = TOKENS + 4; /* the tokens' scales, then the row groups' */

struct Inputs {
    const TensorMap &x, &weights;
    const Extras &extras;
};

DEVICE u32 codes_of(int slot, int span)
{
    return address(1024 + GROUPS * INBOX_BYTES + (slot * SPANS + span) * SPAN_BYTES);
}

DEVICE u32 scales_of(const Call &call, int slot, int span)
{
    return codes_of(call.stages, 0) + (slot * SPANS + span) * SPAN_FLOATS * 4;
}

/* Calls take(row, part, group) for each 64 rows of the tile. */
template <class Take> DEVICE void for_groups(const Inputs &inputs, const Work &work, Take take)
{
#pragma unroll
    for (int i = 0; i < ROW_GROUPS; i++) {
        RowGroup group(work.product, work.row_group + i);
        take(group.row, group.is_up && inputs.extras.parts > 1, i);
    }
}

DEVICE void prefetch(const Call &call, const Inputs &inputs, const Work &work)
{
    int first = work.first * DEPTH, end = min(work.last * DEPTH, first + call.prefetch_bytes / 64);
#pragma unroll 1
    for (int column = first; column < end; column += SPAN)
        for_groups(inputs, work, [&](int row, int part, int) {
            prefetch_rows(inputs.weights, column, row, part, call.weight_policy);
        });
}

DEVICE void load_weights(const Call &call, const Inputs &inputs, const Work &work, int piece,
                         int slot)
{
    barrier_expect(full(slot), SPANS * (ROW_GROUPS * GROUP_BYTES + call.box_tokens * SPAN));
#pragma unroll
    for (int span = 0; span < SPANS; span++)
        for_groups(inputs, work, [&](int row, int part, int group) {
            load_rows(codes_of(slot, span) + X_BYTES + group * GROUP_BYTES, inputs.weights,
                      piece * DEPTH + span * SPAN, row, part, full(slot), call.weight_policy);
        });
}

DEVICE void load_x(const Call &, const Inputs &inputs, const Work &work, int piece, int slot)
{
#pragma unroll
    for (int span = 0; span < SPANS; span++)
        load_box<false>(codes_of(slot, span), inputs.x, piece * DEPTH + span * SPAN, work.token, 0,
                        full(slot));
}

/* Past the last token or span it takes the last again. */
DEVICE void copy_scales(const Call &call, const Extras &extras, const Work &work, int piece,
                        int slot)
{
    int lane = threadIdx.x % 32, last_span = (work.product.k - 1) / SPAN;
    const float *of_weights =
        block_scales(work.product, extras, work.row_group + lane % ROW_GROUPS);
#pragma unroll
    for (int span = 0; span < SPANS; span++) {
        int block = min(piece * SPANS + span, last_span);
        u32 to = scales_of(call, slot, span) + 4 * lane;
#pragma unroll
        for (int first = 0; first < TOKENS; first += 32) {
            int token = min(work.token + first + lane, work.product.m - 1);
            if (first + lane < TOKENS)
                copy_float(to + 4 * first, extras.x_scales + token * extras.row_stride +
                                               block * extras.column_stride);
        }
        if (BY_BLOCK && lane < ROW_GROUPS)
            copy_float(to + 4 * TOKENS, of_weights + block);
    }
}

DEVICE void feed_scales(const Call &call, const Extras &extras)
{
    Cursor at;
    Schedule schedule(call, 0);
    wait_for_previous_kernel();
    do {
        Work work = schedule.next(call);
#pragma unroll 1
        for (int piece = work.first; piece < work.last; piece++, at.advance(call.stages)) {
            barrier_wait(empty(at.slot), at.parity ^ 1);
            copy_scales(call, extras, work, piece, at.slot);
            arrive_after_copies(full(at.slot));
        }
    } while (schedule.more());
    finish_copies();
}

/* The 16 bytes that this lane names to ldmatrix, so that each thread gets its seat's two rows. */
DEVICE u32 matrix_row(int own_group)
{
    u32 lane = threadIdx.x % 32;
    Seat seat = Seat::of(own_group, threadIdx.x % 128 - lane + lane % 8 * 4);
    u32 row = seat.thread / 4 * 2 + lane / 8 % 2;
    return X_BYTES + seat.row_group * GROUP_BYTES + row * SPAN + (lane / 16 ^ row % 8) * 16;
}

DEVICE void start_span(u32 codes, const u32 (&held)[4][4], float *sums)
{
    u32 x = (codes & 0x3FFFF) / 16;
    multiply_quarter<0>(sums, 0, held[0], wgmma_descriptor(x));
    multiply_quarter<1>(sums, 0, held[1], wgmma_descriptor(x + 2));
    multiply_quarter<2>(sums, 0, held[2], wgmma_descriptor(x + 4));
    multiply_quarter<3>(sums, 0, held[3], wgmma_descriptor(x + 6));
}

DEVICE void add_span(const float *scales, int row_group, float *sums, float *totals)
{
    float of_weights = BY_BLOCK ? scales[TOKENS + row_group] : 1;
#pragma unroll
    for (int i = 0; i < TOKENS / 2; i++) {
        pin(sums[i]);
        float factor = scales[i / 4 * 8 + threadIdx.x % 4 * 2 + i % 2] * of_weights;
        totals[i] = fmaf(sums[i], factor, totals[i]);
    }
}

/* The tensor cores add FP8 products coarsely, so each span's sums start from zero. */
DEVICE void multiply(const Call &call, const Work &work, int group, Reference, Cursor &at,
                     float (&totals)[TOKENS / 2])
{
    Seat own = Seat::of(group / K_GROUPS);
    RowGroup rows(work.product, work.row_group + own.row_group);
    float of_rows[2], sums[OWN_SPANS][TOKENS / 2];
    for (int i = 0; i < 2; i++)
        of_rows[i] = BY_BLOCK ? 1 : rows.row_scale(work.product, own.thread / 4 * 2 + i);
    for (float &total : totals)
        total = 0;
    u32 mine = once(matrix_row(group / K_GROUPS)), first = group % K_GROUPS * OWN_SPANS;
#pragma unroll 1
    for (int piece = work.first; piece < work.last; piece++, at.advance(call.stages)) {
        barrier_wait(full(at.slot), at.parity);
        u32 held[OWN_SPANS][4][4];
#pragma unroll
        for (int i = 0; i < 4 * OWN_SPANS; i++)
            load_matrices(held[i / 4][i % 4],
                          codes_of(at.slot, first + i / 4) + (mine ^ i % 4 * 32));
#pragma unroll
        for (int i = 0; i < OWN_SPANS; i++)
            start_span(codes_of(at.slot, first + i), held[i], sums[i]);
        wgmma_wait<0>();
#pragma unroll
        for (int i = 0; i < OWN_SPANS; i++)
            add_span((const float *)pointer(scales_of(call, at.slot, first + i)), own.row_group,
                     sums[i], totals);
        __syncwarp();
        release(at.slot);
    }
#pragma unroll
    for (int i = 0; !BY_BLOCK && i < TOKENS / 2; i++)
        totals[i] *= of_rows[i / 2 % 2];
}

#include "wgmma/block.cuh"

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    dense_fp8_swap(const __grid_constant__ Call call, const __grid_constant__ Extras extras,
                   const __grid_constant__ Maps maps)
{
    if (run_block(call, { maps.x, maps.weights, extras }) > 4 * GROUPS)
        feed_scales(call, extras);
}
