/*
 * y = x W^T + bias with both operands in FP8, on Hopper, in any form of tiles/form.cuh but DIRECT
 * and DECODED. Blocks take their tiles as those of wgmma/dense.cu do.
 */
#include "fp8/boxes.cuh"
#include "fp8/ending.cuh"

/* What each of the warps after those that multiply moves. */
enum Cargo { WEIGHTS, X, SCALES, Y };

constexpr int FILLERS = 2 + 32; /* the threads of the first three */

/* The whole warp comes here. */
DEVICE Schedule make_schedule(const Call &call)
{
    return Schedule(call, LISTED ? __shfl_sync(~0u, count_token_tiles(call.product), 0) : 0);
}

template <Cargo CARGO> DEVICE void move(const Call &call, const Extras &extras, const Maps &maps)
{
    if (CARGO != WEIGHTS || !call.early_stages)
        wait_for_previous_kernel();
    Schedule schedule = make_schedule(call);
    if ((LISTED && !schedule.more()) || (CARGO != SCALES && !elect_one()))
        return;
    Cursor at;
    do {
        Work work = schedule.next(call);
        if (CARGO == WEIGHTS)
            feed_weights(call, extras, maps, work, at);
        else if (CARGO == X)
            feed_x(call, maps, work, schedule.more(), at);
        else if (CARGO == SCALES)
            feed_scales(call, extras, work, at);
        else
            drain_boxes(call, extras, maps, work, schedule.more(), at.parity), at.advance(1);
    } while (schedule.more());
    if (CARGO == X)
        outlive_peer(call, at);
    if (CARGO == SCALES)
        finish_copies();
}

/*
 * Where a cluster divides K, each block finishes some warps' tokens, and takes the others' sums for
 * them into its ring, which is idle by then. Returns whether this block finishes the warp's.
 */
DEVICE bool gather(int warp, float (&totals)[TOTALS])
{
    constexpr int BYTES = TOTALS * 128;
    int owner = warp % SPLIT;
    u32 inbox = stage(0) + warp / SPLIT * (SPLIT - 1) * BYTES + threadIdx.x % 32 * 16;
    if (owner != rank()) {
        u32 to = in_block(inbox + (rank() - (rank() > owner)) * BYTES, owner);
#pragma unroll
        for (int i = 0; i < TOTALS; i += 4)
            send(to + 128 * i, { totals[i], totals[i + 1], totals[i + 2], totals[i + 3] },
                 in_block(landed(warp), owner));
        return false;
    }
    if (elect_one())
        barrier_expect(landed(warp), (SPLIT - 1) * BYTES);
    barrier_wait<true>(landed(warp), 0);
#pragma unroll
    for (int i = 0; i < (SPLIT - 1) * TOTALS; i += 4) {
        float4 part = *(const float4 *)pointer(inbox + 128 * i);
        float *to = totals + i % TOTALS;
        to[0] += part.x, to[1] += part.y, to[2] += part.z, to[3] += part.w;
    }
    return true;
}

DEVICE Work work_of(const Call &call, const Note &note)
{
    bq_gpu_token_tile tokens = { note.expert, 0, note.token, note.end - note.token };
    return { 0,          note.expert, note.row_group,
             note.token, 0,           note.skip,
             note.first, note.last,   LISTED ? narrowed(call.product, tokens) : call.product };
}

DEVICE void consume(const Call &call, const Extras &extras, int warp)
{
    Reader reader(call, warp);
    wait_for_previous_kernel();
    Schedule schedule = make_schedule(call);
    if (warp / 4 == GROUPS - 1)
        reader.pass_turn();
    for (u32 more = !LISTED || schedule.more(), parity = 0; more; parity ^= 1) {
        reader.await_stage();
        Note note = note_in(reader.at.slot);
        more = PERSISTENT && note.more;
        float totals[TOTALS];
        multiply(call, note, warp, reader, totals);
        if (SPLIT > 1)
            sync_cluster();
        Work work = work_of(call, note);
        bool finishes = note.token + first_token(warp) < note.end &&
                        (SPLIT > 1 ? gather(warp, totals)
                                   : exchange<WARPS>(call, work, schedule.deal.quota, totals));
        if (FINISHES_NORM && finishes)
            finish_norm(work, warp, totals);
        if (finishes)
            finish_rows(work, totals);
        if ((RESIDUAL || STARTS_NORM) && finishes)
            end_block(work, warp, totals);
        bool boxed = goes_by_boxes(call, extras, work, warp);
        if constexpr (BOXES > 0)
            offer_boxes(work, warp, boxed, parity, totals);
        if (finishes && !boxed)
            store(extras, work, warp, totals);
    }
    if (warp < 4)
        reader.await_turn();
}

DEVICE void make_barriers(const Call &call, int warp)
{
#pragma unroll 1
    for (int slot = warp; slot < call.stages; slot += WARPS) {
        barrier_init(full(slot), FILLERS);
        barrier_init(empty(slot), WARPS * MULTICAST);
    }
    if (SPLIT > 1)
        barrier_init(landed(warp), 1);
    if (BOXES > 0 && warp == WARPS - 1)
        barrier_init(written(), WARPS), barrier_init(drained(), 1);
    barrier_publish();
}

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    dense_fp8(const __grid_constant__ Call call, const __grid_constant__ Extras extras,
              const __grid_constant__ Maps maps)
{
    u32 warp = __shfl_sync(~0u, threadIdx.x / 32, 0); /* so the compiler knows that it is uniform */
    if (warp == WARPS && elect_one()) {
        if (!ROW_RECORDS)
            prefetch_map(maps.weights);
        prefetch_map(maps.x);
        if (BOXES > 0 && extras.wide)
            prefetch_map(maps.y);
    } else if (warp < WARPS && elect_one()) {
        make_barriers(call, warp);
    }
    __syncthreads();
    if (MULTICAST > 1)
        sync_cluster();

    if (warp < WARPS) {
        if constexpr (CONSUMER_REGISTERS > 0)
            grow_registers<CONSUMER_REGISTERS>();
        return consume(call, extras, warp);
    }
    if constexpr (CONSUMER_REGISTERS > 0)
        shrink_registers<PRODUCER_REGISTERS>();
    if (warp == WARPS + WEIGHTS)
        move<WEIGHTS>(call, extras, maps);
    else if (warp == WARPS + X)
        move<X>(call, extras, maps);
    else if (warp == WARPS + SCALES)
        move<SCALES>(call, extras, maps);
    else if constexpr (BOXES > 0)
        move<Y>(call, extras, maps);
    if (SPLIT > 1) {
        __syncwarp();
        sync_cluster();
    }
}
