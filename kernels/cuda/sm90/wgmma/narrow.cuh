/*
 * The main loop for narrow tiles: the same ring, drained by mma.sync.
 *
 * With few tokens, decoding only just keeps up with memory, and what the ring holds when the last
 * bytes arrive is decoded after them. wgmma's fences, waits and descriptors add a quarter to a
 * step's instructions, and hold four warps in step. Here each warp runs free, and releases a stage
 * as soon as it is in registers.
 *
 * These were no faster on an H200: one chain, or four; four groups along K; a whole record to each
 * warp; and rotating codes by a wide multiply, to spare the logic pipe. Loading weights straight to
 * registers, with no ring, won 4% on small matrices at one token, and lost elsewhere.
 */
#pragma once
#include "mma/ptx.cuh"
#include "tiles/lifts.cuh"
#include "wgmma/shares.cuh"

static_assert(!LIFTS && !DECODED && !X_RUNS && TOKENS <= 16, "see bq_wgmma_is_narrow");

/* Steps take turns with so many sets of sums, so that none waits for the one before. */
constexpr int CHAINS = 2;

/* A record's columns of x, for each half of them and each 8 tokens. */
struct Columns {
    u32 words[2][TOKENS / 8][4];

    /* `cells` are a lane's for each half, in a tile of x that TMA has swizzled. */
    static DEVICE Columns load(const u32 (&cells)[2], u32 offset)
    {
        Columns x;
#pragma unroll
        for (int i = 0; i < TOKENS / 4; i++)
            load_matrices(x.words[i % 2][i / 2], cells[i % 2] + offset + i / 2 * 1024);
        return x;
    }
};

DEVICE void add_record(const Slice &slice, const Columns &x, float (&chains)[CHAINS][TOKENS / 2])
{
#pragma unroll
    for (int step = 0; step < 4; step++) {
        u32 a[4];
        slice.operand<Activation>(step, a);
#pragma unroll
        for (int chunk = 0; chunk < TOKENS / 8; chunk++) {
            const u32 *b = x.words[step / 2][chunk] + step % 2 * 2;
            mma(chains[step % CHAINS] + 4 * chunk, a, b[0], b[1]);
        }
    }
}

DEVICE void multiply(const Call &call, const Work &work, int group, Reference, Cursor &at,
                     float (&sums)[TOKENS / 2])
{
    constexpr int SLAB_BYTES = TOKENS * 128;
    Seat seat = Seat::of(first_group(work) + group / K_GROUPS);
    u32 records = records_of(call, group, seat), lane = threadIdx.x % 32;
    u32 codes = once(records + codes_offset(seat.thread)),
        scales = once(records + scales_offset(seat.thread));
    u32 cell = x_stage(0) + group % K_GROUPS * RECORDS * SLAB_BYTES + lane % 8 * 128 +
               (lane / 8 ^ lane % 8) * 16;
    u32 cells[2] = { once(cell), once(cell ^ 64) };
    float chains[CHAINS][TOKENS / 2] = {};
    int piece = work.first;
#pragma unroll 1
    do {
        barrier_wait(full(at.slot), at.parity);
        Share share = { codes + at.slot * W_BYTES, scales + at.slot * W_BYTES,
                        u32(SLABS == 1 ? piece : group % K_GROUPS * RECORDS) };
        Slice slices[RECORDS];
        Columns x[RECORDS];
#pragma unroll
        for (int i = 0; i < RECORDS; i++)
            slices[i] = share.load<Slice>(i);
#pragma unroll
        for (int i = 0; i <= RECORDS; i++) {
            if (i < RECORDS) {
                x[i] = Columns::load(cells, at.slot * X_BYTES + i * SLAB_BYTES);
            } else {
                __syncwarp();
                release(at.slot);
            }
            if (i > 0)
                add_record(slices[i - 1], x[i - 1], chains);
        }
        at.advance(call.stages);
    } while (++piece < work.last);
#pragma unroll
    for (int i = 0; i < CHAINS * TOKENS / 2; i++) {
        float part = chains[i / (TOKENS / 2)][i % (TOKENS / 2)];
        sums[i % (TOKENS / 2)] = i < TOKENS / 2 ? part : sums[i % (TOKENS / 2)] + part;
    }
}
