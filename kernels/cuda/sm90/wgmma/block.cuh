/*
 * A block of a kernel on Hopper whose first operand is the weights. The main loop is included
 * before this file. It gives GROUPS, FILLERS, Inputs, prefetch, load_weights, load_x and multiply.
 *
 * Where K is divided (k_groups, split), and under DIRECT, a cluster takes one tile, in a grid of
 * token tiles by row tiles. Otherwise blocks are persistent, and the ring runs on into the next
 * tile during a store. With SHARES_TILES, the tiles of the last wave can be cut along K so that
 * every block has work until the end.
 *
 * A value that is loaded before the main loop must not be used before it, as that load queues
 * behind the prefetched weights.
 *
 * These gained nothing on an H100: smaller or reordered kernel parameters, the tensor map in global
 * memory or fetched earlier, a compile-time cluster size, a late wait on the cluster barrier,
 * touching y beforehand, and asking L2 for experts' weights during the sort.
 */
#pragma once
#include "tiles/lifts.cuh"
#include "tma/produce.cuh"
#include "tma/reduce.cuh"

/* No registers are left to hold the bias during the main loop. */
constexpr int SPARE_REGISTERS = STARTS_NORM ? 72 : LIFTS ? 56 : 0; /* that it would need */
constexpr bool CROWDED =
    CONSUMER_REGISTERS > 0 && CONSUMER_REGISTERS - TOKENS / 2 < SPARE_REGISTERS;

/* A few are held too, so that a call of few tokens does not end in a wait for them. */
constexpr bool EARLY_RESIDUALS = SHARE <= 2;

template <class Store> DEVICE void for_fitted_chunks(int tokens, Store store)
{
#pragma unroll
    for (int chunk = 0; chunk < CHUNKS; chunk++) {
        if (chunk && chunk % 2 == 0 && 8 * chunk >= tokens)
            break;
        store(0, chunk);
    }
}

/*
 * The factors of the tokens that this block will store. Its warps share them out while they would
 * otherwise wait for x, which comes from L2 as the squares do, and is asked for no sooner. Loads
 * return in order, so none that may miss L2 must come before these.
 */
DEVICE void share_factors(const Work &work)
{
    constexpr int WARPS = 4 * GROUPS, OWNED = SPLIT > 1 ? 8 * SHARE * K_GROUPS : TOKENS;
    constexpr int EACH = (OWNED + WARPS - 1) / WARPS, MOST = NORMED_COLUMNS > 4096 ? 2 : 4;
    constexpr int AT_ONCE = EACH < MOST ? EACH : MOST; /* whose 32 loads fit the registers */
    int first = rank() % SPLIT * OWNED;
    int end = min(min(first + OWNED, TOKENS), work.product.m - work.token);
#pragma unroll 1
    for (int token = first + __shfl_sync(~0u, threadIdx.x / 32, 0); token < end;
         token += AT_ONCE * WARPS) {
        float factors[AT_ONCE];
        find_factors(work.product.fusion, work.token + token, WARPS, work.token + end, factors);
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++)
            if (token + i * WARPS < end && threadIdx.x % 32 == 0)
                shared_factors()[token + i * WARPS] = factors[i];
    }
    sync_threads(128 * GROUPS);
}

DEVICE void consume(const Call &call, int group)
{
    Cursor at;
    /* Worked out while the first weights are on their way, and not after the last. */
    int part = once(rank() % SPLIT * K_GROUPS + group % K_GROUPS);
    u32 lane = once(address(threadIdx.x % 128 * 16));
    if (SPLIT > 1 && threadIdx.x % 128 == 0)
        expect_parts(group, part);
    wait_for_previous_kernel();
    Schedule schedule(call, LISTED ? __shfl_sync(~0u, count_token_tiles(call.product), 0) : 0);
    if (LISTED && !schedule.more())
        return;
    int factored = -1; /* the first token of those that have their factors */
    do {
        Work work = schedule.next(call);
#if X_RUNS
        quantize_x<128 * GROUPS>(call.product, work, x_stage(0));
#endif
        if (is_skipped(work))
            return;
        if (SUMS_SQUARES && factored != work.token) {
            if (factored >= 0)
                sync_threads(128 * GROUPS);
            share_factors(work);
            factored = work.token;
        }
        Seat seat = Seat::of(work.row_group + group / K_GROUPS);
        RowTerms terms = RowTerms::load(work.product, seat);
        Target target(work.product, seat, work.token, work.skip);
        if (PARTS > 1)
            target.settle();
        Ending<SHARE, (GROUPS > 2)> ending(target);
        if (EARLY_RESIDUALS)
            ending.begin(work.product, seat, work.token, part * SHARE);
        float sums[TOKENS / 2];
        multiply(call, work, group, terms.reference, at, sums);
        if (CROWDED)
            terms = RowTerms::load(work.product, seat);
        if (!EARLY_RESIDUALS && PARTS > 1)
            ending.begin(work.product, seat, work.token, part * SHARE);
        TokenScales token_scales(work.product, work.token);
        if (PARTS > 1)
            reduce(group, part, lane, sums);
        if (SHARES_TILES && !exchange<4 * GROUPS>(call, work, schedule.deal.quota, sums))
            continue;
        if (!EARLY_RESIDUALS && PARTS == 1)
            ending.begin(work.product, seat, work.token, 0);
        Writer writer(call.product, target, terms, token_scales);
        target.by_alignment([&](auto whole) {
            auto store = [&](int, int chunk) {
                writer.store(whole, chunk, sums + 4 * chunk, ending);
            };
            if (LISTED)
                for_fitted_chunks(work.product.m - work.token, store);
            else
                for_chunks(part, true, store);
        });
    } while (schedule.more());
}

/* mbarrier.init calls serialise, even across the lanes of a warp, so many warps share them. */
DEVICE void make_barriers(const Call &call, const Inputs &inputs, int warp)
{
    if (warp == 2 && !X_RUNS)
        prefetch_map(inputs.x);
#pragma unroll 1
    for (int slot = warp; slot < call.stages; slot += 4 * GROUPS) {
        barrier_init(full(slot), FILLERS);
        barrier_init(empty(slot), 4 * GROUPS * MULTICAST);
    }
    if (SPLIT > 1 && warp >= 3 * GROUPS)
        barrier_init(landed(warp - 3 * GROUPS), 1);
    barrier_publish();
}

/* Returns the warp's number. Any after the producer have yet to do their work, but for NEXT's. */
template <void (*NEXT)(const Call &) = nullptr>
DEVICE u32 run_block(const Call &call, const Inputs &inputs)
{
    u32 warp = __shfl_sync(~0u, threadIdx.x / 32, 0); /* so the compiler knows that it is uniform */
    if (!ROUTED && warp == 4 * GROUPS && elect_one())
        prefetch(call, inputs, Schedule(call, 0).next(call));
    else if (warp < 4 * GROUPS && elect_one())
        make_barriers(call, inputs, warp);
    __syncthreads();
    if (CLUSTER > 1)
        sync_cluster();

    if (warp < 4 * GROUPS) {
        if constexpr (CONSUMER_REGISTERS > 0)
            grow_registers<CONSUMER_REGISTERS>();
        consume(call, warp / 4);
    } else {
        if constexpr (CONSUMER_REGISTERS > 0)
            shrink_registers<PRODUCER_REGISTERS>();
        if (warp == 4 * GROUPS && elect_one())
            produce(call, inputs);
        if constexpr (NEXT != nullptr)
            if (warp == 4 * GROUPS + 1)
                NEXT(call);
    }
    return warp;
}
