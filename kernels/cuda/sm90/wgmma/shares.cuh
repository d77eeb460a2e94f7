/* What the two main loops, ring.cuh and narrow.cuh, share: who reads which part of a stage. */
#pragma once
#include "fragments/output.cuh"
#include "tma/records.cuh"

constexpr int GROUPS = ROW_GROUPS * K_GROUPS;
constexpr int RECORDS = SLABS / K_GROUPS; /* and how many of them one warpgroup takes */
constexpr int FILLERS = 1;                /* threads that arrive when a stage is asked for */

/* Blocks that share their activations take turns. */
DEVICE void load_x(const Call &call, const Inputs &inputs, const Work &work, int piece, int slot)
{
    if (!X_RUNS && (MULTICAST == 1 || piece % 2 == rank()))
        load_tokens<(MULTICAST > 1)>(call, inputs, DIRECT ? work.x_token : work.token, piece, slot);
}

/* Where a warpgroup's records of that seat lie in the first stage. */
DEVICE u32 records_of(const Call &call, int group, Seat seat)
{
    int run = PAIRED ? seat.row_group * K_GROUPS + group % K_GROUPS : group;
    return w_stage(call, 0) + run * RECORDS * STORED_BYTES;
}

/* Where a thread's share of its first record in a stage lies, were that the first along K. */
struct Share {
    u32 codes, scales, first_slab;

    template <class Held> DEVICE Held load(int record) const
    {
        u32 offset = record * STORED_BYTES, slab = first_slab + record;
        return Held::load(pointer(codes + offset + codes_start(slab)),
                          pointer(scales + offset + scales_offset(0, slab) - scales_offset(0)));
    }
};
