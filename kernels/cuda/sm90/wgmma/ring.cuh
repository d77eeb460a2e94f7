/*
 * The main loop: one thread fills a ring in shared memory, and warpgroups of 64 rows drain it.
 *
 * The product is computed transposed. Decoded weights are wgmma's register operand, and tokens are
 * its n dimension. A tile's sums for tokens past m are garbage, and are never stored.
 *
 * The host defines the plan's axes in capitals, and the sizes that follow from them.
 *
 * ptxas serialises wgmma, with only an info message, when registers run short or a __syncwarp()
 * stands between two of them. Nothing protects the operand of a running wgmma from the loop's next
 * turn: make an operand after the wait that frees it, by a volatile instruction or a load.
 */
#pragma once
#include "tiles/lifts.cuh"
#include "wgmma/ptx.cuh"
#include "wgmma/shares.cuh"
#if X_RUNS
#include "wgmma/quantize_x.cuh"
#endif

/* Steps that are issued together, so that they share the branches of fitting_wgmma. */
constexpr int STEPS = TOKENS > WIDTH_STEP ? 2 : 1;

/*
 * The narrowest instruction that covers the tokens; unless LISTED there is only one. With a loop
 * for each width, ptxas would set aside registers for each loop's operands, and run out.
 */
template <int LEAST = 1, int MOST = TOKENS / WIDTH_STEP>
DEVICE void fitting_wgmma(int tokens, float *sums, const u32 (&a)[STEPS][4], u32 x)
{
    constexpr int MIDDLE = (LEAST + MOST) / 2;
    if constexpr (LEAST == MOST)
#pragma unroll
        for (int step = 0; step < STEPS; step++)
            wgmma<LEAST * WIDTH_STEP>(sums, a[step], wgmma_descriptor(x + 2 * step));
    else if (tokens <= MIDDLE * WIDTH_STEP)
        fitting_wgmma<LEAST, MIDDLE>(tokens, sums, a, x);
    else
        fitting_wgmma<MIDDLE + 1, MOST>(tokens, sums, a, x);
}

DEVICE void pin_all(float (&sums)[TOKENS / 2])
{
    for (float &sum : sums)
        pin(sum);
}

DEVICE void drain(float (&sums)[TOKENS / 2])
{
    wgmma_wait<0>();
    pin_all(sums);
}

/* One stage. No wgmma may be running. */
DEVICE void multiply_far(Reference reference, Share share, u32 x, u32 slab, int tokens,
                         float (&sums)[TOKENS / 2])
{
    Lifts lifts;
#pragma unroll 1
    for (int record = 0; record < RECORDS; record++) {
        Slice slice = share.load<Slice>(record);
#pragma unroll
        for (int half = 0; half < 2; half++) {
            if (IS_MX || half == 0)
                lifts.change_chunks<TOKENS / 2>(slice.scales.lift(half, reference), sums);
            pin_all(sums);
#pragma unroll
            for (int i = 2 * half; i < 2 * half + 2; i += STEPS) {
                u32 a[STEPS][4];
#pragma unroll
                for (int step = 0; step < STEPS; step++)
                    slice.operand<Activation>(i + step, a[step]);
                fitting_wgmma(tokens, sums, a, x + record * slab + 2 * i);
            }
            drain(sums);
        }
    }
    lifts.change_chunks<TOKENS / 2>({ 1, 1 }, sums);
    __syncwarp();
}

DEVICE void multiply(const Call &call, const Work &work, int group, Reference reference, Cursor &at,
                     float (&sums)[TOKENS / 2])
{
    int team = first_group(work) + group / K_GROUPS;
    Seat seat = Seat::of(team);
    u32 records = records_of(call, group, seat);
    u32 codes = once(records + codes_offset(seat.thread)),
        scales = once(records + scales_offset(seat.thread));
    /* The four warps must take one path, so each looks at the scales of all. */
    Seat watched = Seat::of(team, threadIdx.x % 32 * 4);
    u32 all_scales =
        LIFTS && IS_MX ? once(records_of(call, group, watched) + scales_offset(watched.thread)) : 0;
    u32 slab = X_RUNS      ? 8
               : SLABS > 1 ? once(call.box_tokens * 8)
                           : 0; /* descriptors count in 16 bytes */
    u32 x = once((x_stage(0) & 0x3FFFF) / 16 + group % K_GROUPS * RECORDS * slab);
    int previous = -1, pieces = work.last - work.first;
    int tokens = TOKENS > WIDTH_STEP ? __shfl_sync(~0u, work.product.m - work.token, 0) : TOKENS;
    auto share =
        [&] { /* only the slab's parity counts */
              u32 first_slab = SLABS == 1 ? work.last - pieces : group % K_GROUPS * RECORDS;
              return Share{ codes + at.slot * W_BYTES, scales + at.slot * W_BYTES, first_slab };
        };
    auto stage_x = [&] { return X_RUNS ? x : x + at.slot * (X_BYTES / 16); };
    auto advance = [&] {
        x += X_RUNS ? SLABS * slab : 0;
        previous = at.slot;
        at.advance(call.stages);
        return --pieces;
    };
    /* Stops at a far stage. */
    auto multiply_near = [&] {
#pragma unroll 1
        do {
            barrier_wait(full(at.slot), at.parity);
            Weights slices[RECORDS];
            u32 far = 0;
#pragma unroll
            for (int i = 0; i < RECORDS; i++) {
                if (LIFTS && IS_MX)
                    far |= Scales::load(pointer(all_scales + at.slot * W_BYTES + i * STORED_BYTES))
                               .far();
                else if (LIFTS)
                    far |= share().load<Slice>(i).scales.far();
                slices[i] = share().load<Weights>(i);
            }
            /* One lane releases the stage for all. Beside the release, this serialises wgmma. */
            __syncwarp();
            if (looks_far(far) && has_far(seat.tail(work.product)))
                break;
#pragma unroll
            for (int i = 0; i < 4 * RECORDS; i += STEPS) { /* decoded while the two before run */
                u32 a[STEPS][4];
#pragma unroll
                for (int step = 0; step < STEPS; step++)
                    slices[i / 4].operand<Activation>(i % 4 + step, a[step]);
                fitting_wgmma(tokens, sums, a, stage_x() + i / 4 * slab + 2 * (i % 4));
                wgmma_wait<2>();
                if (i + STEPS == 2 && previous >= 0)
                    release(previous); /* its last step has just finished */
            }
        } while (advance());
    };
    /* ptxas would make a known zero again inside the outer loop, and then serialise wgmma. */
    for (float &sum : sums)
        sum = LIFTS ? __uint_as_float((u32)call.stages >> 31) : 0;
#pragma unroll 1
    do {
        pin_all(sums);
        multiply_near();
        drain(sums);
        if (!LIFTS || !pieces)
            break;
        if (previous >= 0)
            release(previous);
        multiply_far(once(reference), share(), stage_x(), slab, tokens, sums);
    } while (advance());
    if (PARTS == 1 || MULTICAST > 1)
        release(previous);
}
