/*
 * The main loop. Each warpgroup multiplies STRIPS strips of 64 tokens by all of the tile's rows.
 *
 * The tensor cores add FP8 products with about 13 bits, so each stage's sums start from zero, and
 * are then scaled and added to totals in FP32. A step does that for one strip and STEP_ROWS rows,
 * and while one warpgroup scales, another multiplies. The time from the end of a step's wgmma to
 * the start of the next sets the kernel's speed, so all else is done while a wgmma runs.
 *
 * 256 rows are two steps, with x held in registers, which spares shared memory a reading.
 *
 * ptxas takes a load from shared memory to be quick, though it waits 100 clocks beside a running
 * wgmma. A multiply of scales that it puts between two wgmma costs up to 9%.
 *
 * Large products are bound by power, so a third of any cycles saved is lost to a lower clock. These
 * gained under 1% there on an H200: unrolling K, scales by TMA, two sets of sums for a warpgroup,
 * multicasting the weights in place of x, asking L2 for weights ahead of the ring, keeping sums and
 * totals in different register banks, eviction hints on x and y, reversing every other band, and
 * leaving out the multiprocessors that save no wave.
 */
#pragma once
#include "fp8/ring.cuh"
#include "mma/matrices.cuh"

constexpr int SUMS = ROWS / 2, TOTALS = STRIPS * SUMS; /* of a thread: in a strip, and in all */
constexpr int STRIP_STEPS = ROWS / STEP_ROWS, STEP_SUMS = STEP_ROWS / 2;

/*
 * With one step a stage, warpgroups fall into phase, and then all scale while none multiplies. So
 * they take turns to scale, which gains up to 12%. With two steps, turns would cost 1%.
 */
constexpr bool TAKES_TURNS = GROUPS > 1 && STRIPS *STRIP_STEPS == 1;

/* The warpgroups take strips in turn, so that a short tile is still divided between them. */
DEVICE int strip_start(int group, int strip)
{
    return (strip * GROUPS + group) * 64;
}

/* Of a warp's 16 tokens in its first strip. */
DEVICE int first_token(int warp)
{
    return strip_start(warp / 4, 0) + warp % 4 * 16;
}

/* A thread's scales in a stage. It has two tokens in each strip, which lie 8 apart. */
struct Factors {
    static constexpr int A_BLOCK = !PAIRED && ROWS % 128 == 0 ? 2 : 1; /* groups with one scale */
    float of_x[STRIPS][2], of_weights[ROW_GROUPS], products[STRIPS * ROW_GROUPS][2];

    DEVICE void combine()
    {
#pragma unroll
        for (int i = 0; i < 2 * STRIPS * ROW_GROUPS; i++)
            products[i / 2][i % 2] = of_x[i / 2 / ROW_GROUPS][i % 2] *
                                     of_weights[i / 2 % ROW_GROUPS / A_BLOCK * A_BLOCK];
    }
};

/* A warp's view of the ring. Descriptors count in 16 bytes. */
struct Reader {
    u32 x, held_x[4], weights, scales, leaving, own_turn, next_turn;
    Cursor at;

    DEVICE Reader(const Call &call, int warp)
    {
        u32 lane = threadIdx.x % 32, group = threadIdx.x / 128, codes = (stage(0) & 0x3FFFF) / 16;
        u32 row = stage(0) + (first_token(warp) + lane % 16) * DEPTH;
        x = once(codes + strip_start(warp / 4, 0) * (DEPTH / 16));
        for (int i = 0; FP8_HOLDS_X && i < 4; i++) /* shuffled, or ptxas works it out each time */
            held_x[i] = __shfl_sync(~0u, row + (2 * i + lane / 16 ^ lane % 8) * 16, lane);
        weights = once(codes + X_BYTES / 16);
        scales = once(x_scales(call, 0) + 4 * (first_token(warp) + lane / 4));
        leaving = once(lane >= MULTICAST ? 0 : MULTICAST > 1 ? in_block(empty(0), lane) : empty(0));
        own_turn = once(1 + group), next_turn = once(1 + (group + 1) % GROUPS);
    }

    DEVICE void await_stage() const
    {
        barrier_wait(full(at.slot), at.parity);
    }

    /* Moves on, and returns what `release` needs for the stage that it leaves. */
    DEVICE u32 advance(const Call &call)
    {
        u32 barrier = once(leaving + 8 * at.slot);
        at.advance(call.stages);
        return barrier;
    }

    DEVICE void release(u32 barrier) const
    {
        __syncwarp();
        arrive_if<(MULTICAST > 1)>(leaving != 0, barrier);
    }

    DEVICE void await_turn() const
    {
        if (TAKES_TURNS)
            sync_pair(own_turn);
    }

    DEVICE void pass_turn() const
    {
        if (TAKES_TURNS)
            arrive_pair(next_turn);
    }

    DEVICE void hold_x(u32 (&held)[4][4]) const
    {
#pragma unroll
        for (int i = 0; FP8_HOLDS_X && i < 4; i++)
            load_matrices(held[i], held_x[i] + at.slot * STAGE_BYTES);
    }

    DEVICE void start(int step, bool has_turn, const u32 (&held)[4][4],
                      float (&sums)[STEP_SUMS]) const
    {
        u32 in_stage = at.slot * (STAGE_BYTES / 16);
        u32 a = x + in_stage + strip_start(0, step / STRIP_STEPS) * (DEPTH / 16);
        u32 b = weights + in_stage + step % STRIP_STEPS * STEP_ROWS * (ROW_BYTES / 16);
        multiply_quarter<0>(sums, a, held[0], weights_descriptor(b, 0));
        if (has_turn)
            pass_turn();
        multiply_quarter<1>(sums, a, held[1], weights_descriptor(b, 1));
        multiply_quarter<2>(sums, a, held[2], weights_descriptor(b, 2));
        multiply_quarter<3>(sums, a, held[3], weights_descriptor(b, 3));
    }

    DEVICE void load_factors(Factors &factors) const
    {
        const float *of_x = (const float *)pointer(scales + at.slot * TOKENS * 4);
        const float *of_weights = (const float *)pointer(weight_scales(at.slot));
#pragma unroll
        for (int i = 0; i < 2 * STRIPS; i++)
            factors.of_x[i / 2][i % 2] = of_x[strip_start(0, i / 2) + i % 2 * 8];
#pragma unroll
        for (int i = 0; i < ROW_GROUPS; i++)
            factors.of_weights[i] = BY_BLOCK ? of_weights[i] : 1;
    }
};

/*
 * A stage is begun, finished and added. ptxas moves what it can to just before its use, but not
 * across the loop's branch. So the loop starts after `begin` where that is all to the good, and
 * before `add` where the release, and the next x, must not wait for the scaling.
 */
template <int STEPS>
DEVICE void run_steps(const Call &call, Reader &reader, int pieces, float (&totals)[TOTALS])
{
    float sums[STEP_SUMS];
    u32 held[4][4];
    Factors factors;
    auto begin = [&](bool has_turn) {
        reader.start(0, has_turn, held, sums);
        reader.load_factors(factors);
        if (STEPS > 1)
            factors.combine();
    };
    auto add = [&](int step) {
#pragma unroll
        for (int i = 0, place = step * STEP_SUMS; i < STEP_SUMS; i++, place++) {
            pin(sums[i]);
            totals[place] =
                fmaf(sums[i], factors.products[place / (GROUP_ROWS / 2)][i / 2 % 2], totals[place]);
        }
    };
    auto finish = [&](bool more) {
#pragma unroll
        for (int step = 1; step < STEPS; step++) {
            wgmma_wait<0>();
            add(step - 1);
            reader.start(step, false, held, sums);
        }
        u32 left = reader.advance(call);
        if (more)
            reader.await_stage();
        reader.await_turn();
        if (STEPS == 1) /* any sooner, and the last quarter or the barriers wait for the loads */
            pin(factors.of_x[0][0]), pin(factors.of_x[0][1]), factors.combine();
        wgmma_wait<0>();
        reader.release(left);
        reader.hold_x(held); /* after the last stage, anything */
    };

    reader.hold_x(held);
    begin(false);
    for (float &total : totals)
        total = 0;
    if constexpr (STRIPS > 1) {
#pragma unroll 1
        while (--pieces)
            finish(true), add(STEPS - 1), begin(true);
        finish(false);
    } else {
        finish(--pieces);
#pragma unroll 1
        while (pieces)
            add(STEPS - 1), begin(true), finish(--pieces);
    }
    add(STEPS - 1);
    reader.pass_turn();
}

/*
 * The first stage is full. totals[SUMS strip + 4 c + 2 h + e] becomes the sum for the thread's
 * token h, and column 8 c + 2 (lane % 4) + e.
 */
DEVICE void multiply(const Call &call, const Note &note, int warp, Reader &reader,
                     float (&totals)[TOTALS])
{
    int tokens = note.end - note.token - strip_start(warp / 4, 0), pieces = note.last - note.first;
    if (GROUPS > 1 && tokens <= 0) {
#pragma unroll 1
        for (; pieces; pieces--) {
            reader.await_stage();
            reader.release(reader.advance(call));
            reader.await_turn();
            reader.pass_turn();
        }
    } else if (STRIPS > 1 && LISTED && tokens <= strip_start(0, 1)) {
        run_steps<STRIP_STEPS>(call, reader, pieces, totals);
    } else {
        run_steps<STRIPS * STRIP_STEPS>(call, reader, pieces, totals);
    }
}
