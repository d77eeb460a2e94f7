/*
 * The thread that fills a ring. Inputs, load_weights and load_x are defined before this file.
 *
 * A routed kernel with early stages reads its routing before it waits. That is then the work of a
 * kernel further back, which the previous one waited for before it let this one start.
 */
#pragma once
#include "tma/schedule.cuh"

DEVICE bool is_skipped(const Work &work)
{
    return DIRECT && work.product.m == work.token;
}

/* The first `loaded` pieces already have their weights on the way. */
DEVICE void feed(const Call &call, const Inputs &inputs, const Work &work, int loaded,
                 bool last_tile, Cursor &at)
{
#pragma unroll 1
    for (int piece = work.first; piece < work.last; piece++, at.advance(call.stages)) {
        if (piece >= work.first + loaded) {
            barrier_wait(empty(at.slot), at.parity ^ 1);
            load_weights(call, inputs, work, piece, at.slot);
        }
        load_x(call, inputs, work, piece, at.slot);
        if (last_tile && work.last - piece <= LEAD)
            start_next_kernel();
    }
}

DEVICE void produce(const Call &call, const Inputs &inputs)
{
    Cursor at;
    if (ROUTED && !call.early_stages)
        wait_for_previous_kernel();
    Schedule schedule(call, LISTED ? count_token_tiles(call.product) : 0);
    if (LISTED && !schedule.more())
        return;
    Work work = schedule.next(call);
    if (is_skipped(work))
        return;
    int loaded = min(call.early_stages, work.last - work.first);
#pragma unroll 1
    for (int slot = 0; slot < loaded; slot++)
        load_weights(call, inputs, work, work.first + slot, slot);
    wait_for_previous_kernel();
    for (;; work = schedule.next(call), loaded = 0) {
        bool more = schedule.more();
        feed(call, inputs, work, loaded, !more, at);
        if (!more)
            break;
    }
    outlive_peer(call, at);
}
