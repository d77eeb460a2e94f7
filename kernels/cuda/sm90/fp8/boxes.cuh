/*
 * Storing y while the next tile is multiplied. Warps leave it in shared memory, in boxes of 64
 * outputs by 16 tokens, and a warp with no other work hands those to TMA.
 */
#pragma once
#include "fp8/output.cuh"

constexpr int BOXES_ACROSS = OUTPUTS / 64; /* a strip */

/*
 * All blocks end their tiles together, and a burst of stores holds up their loads. So each box
 * waits for the one before, unless the next tile has too few pieces to give them the time.
 */
constexpr int LEAST_PACED_PIECES = 8;

/* TMA drops the outputs past n, but all of the warp's tokens must be wanted. */
DEVICE bool goes_by_boxes(const Call &call, const Extras &extras, const Work &work, int warp)
{
    return BOXES > 0 && extras.wide && work.last == call.deal.pieces &&
           first_token(warp) >= work.skip &&
           work.token + first_token(warp) + strip_start(0, STRIPS - 1) + 16 <= work.product.m;
}

DEVICE void fill_boxes(const Work &work, int warp, const float (&totals)[TOTALS])
{
    Epilogue function = { work.product.alpha, work.product.limit };
    u32 lane = threadIdx.x % 32, own = lane % 16 * 128 + (lane / 16 ^ lane % 8) * 16;
#pragma unroll
    for (int cell = 0; cell < 8 * BOXES; cell += 2) {
        u32 words[4];
#pragma unroll
        for (int i = 0; i < 4; i++) {
            Line line = { totals + cell / 8 / BOXES_ACROSS * SUMS + i % 2 * 2, function };
            words[i] = line.pair(cell % (8 * BOXES_ACROSS) + i / 2);
        }
        store_matrices(box_of(warp, cell / 8) + (own ^ cell % 8 * 16), words);
    }
}

/* Every warp comes here after each tile, whose parity this is. */
DEVICE void offer_boxes(const Work &work, int warp, bool fills, u32 parity,
                        const float (&totals)[TOTALS])
{
    barrier_wait(drained(), parity ^ 1);
    if (fills)
        fill_boxes(work, warp, totals);
    __syncwarp();
    arrive_if<false>(threadIdx.x % 32 == 0, written());
}

DEVICE void drain_boxes(const Call &call, const Extras &extras, const Maps &maps, const Work &work,
                        bool more, u32 parity)
{
    barrier_wait(written(), parity);
    publish_shared();
#pragma unroll 1
    for (int warp = 0; warp < WARPS; warp++) {
        if (!goes_by_boxes(call, extras, work, warp))
            continue;
#pragma unroll
        for (int box = 0; box < BOXES; box++) {
            store_box(maps.y, first_output(work) + box % BOXES_ACROSS * 64,
                      work.token + first_token(warp) + strip_start(0, box / BOXES_ACROSS),
                      box_of(warp, box));
            if (more && call.deal.pieces >= LEAST_PACED_PIECES)
                await_stores();
        }
    }
    await_stores();
    barrier_arrive(drained());
}
