/*
 * From a tile's sums to y. A thread gets back from tensor memory the rows that it, or its twin
 * among the decoders, stored. So the sums come as on Hopper, and the epilogue is the same.
 */
#pragma once
#include "tcgen05/memory.cuh"

constexpr int GROUPS = ROW_GROUPS;

#include "tma/reduce.cuh"

/* The tokens whose sums are in registers at once. A divided tile's must all be. */
constexpr int BATCH = SPLIT > 1 || PROMOTES || TOKENS < 64 ? TOKENS : 64;

/* Where a cluster divides K, each block adds up some of the chunks. */
template <int COUNT, class Store>
DEVICE void for_own_chunks(int row_group, int chunks, float (&sums)[COUNT], Store store)
{
    if constexpr (SPLIT > 1) {
        reduce(row_group, rank(), address(threadIdx.x % 128 * 16), sums);
        for_chunks(rank(), true, store);
    } else {
#pragma unroll /* with `chunks` as its bound, the sums would go to local memory */
        for (int chunk = 0; chunk < COUNT / 4; chunk++)
            if (chunk < chunks)
                store(0, chunk);
    }
}

/* A warpgroup's share of one row group. It is made before the sums are waited for. */
struct Finisher {
    int row_group;
    Seat seat;
    RowTerms terms;
    Target target;

    DEVICE Finisher(const Work &work, int row_group)
        : row_group(row_group), seat(Seat::of(work.row_group + row_group)),
          terms(RowTerms::load(work.product, seat)),
          target(work.product, seat, work.token, work.skip)
    {
    }

    /* load(first, sums) gives the sums of a batch of tokens. */
    template <class Load> DEVICE void store(const Call &call, const Work &work, Load load) const
    {
        TokenScales token_scales(work.product, work.token);
        Writer writer(call.product, target, terms, token_scales);
        writer.scale = output_scale(work.product, once(terms.reference));
        writer.settle(); /* or each token's place is kept from one row group to the next */
        Ending<SHARE> ending(writer);
        ending.begin(call.product, seat, work.token, rank() % SPLIT * SHARE);
        target.by_alignment([&](auto whole) {
#pragma unroll
            for (int first = 0; first < TOKENS; first += BATCH) {
                if (first >= width_of(work))
                    break;
                float sums[BATCH / 2] = {};
                load(first, sums);
                for_own_chunks(row_group, min(BATCH, TOKENS - first) / 8, sums,
                               [&](int, int chunk) {
                                   writer.store(whole, first / 8 + chunk, sums + 4 * chunk, ending);
                               });
            }
        });
    }

    DEVICE void store_columns(const Call &call, const Work &work, u32 from) const
    {
        store(call, work,
              [&](int first, auto &sums) { load_sums(from, first, width_of(work), sums); });
    }

    DEVICE void store_totals(const Call &call, const Work &work, const float *totals) const
    {
        store(call, work, [&](int, auto &sums) {
#pragma unroll
            for (int i = 0; i < BATCH / 2; i++)
                sums[i] = totals[i];
        });
    }
};
