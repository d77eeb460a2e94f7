/*
 * The residual and the start of the next norm, in a warp's totals, before y is stored as usual.
 * Four lanes trade 32 columns so that each has a cell of 8, and two cells are a sum of squares.
 */
#pragma once
#include "fp8/output.cuh"

/* Cells of one token's row of an array. Only the first `outputs` columns are touched. */
struct Cells {
    int outputs;
    bool wide; /* they are whole and aligned */

    DEVICE uint4 load(const u8 *row, int cell) const
    {
        if (wide)
            return 8 * cell < outputs ? __ldcg((const uint4 *)row + cell) : uint4();
        u32 words[4] = {};
#pragma unroll
        for (int i = 0; i < 8; i++)
            if (8 * cell + i < outputs)
                words[i / 2] |= (u32)__ldcg((const u16 *)row + 8 * cell + i) << i % 2 * 16;
        return { words[0], words[1], words[2], words[3] };
    }

    DEVICE void store(u8 *row, int cell, const u32 (&words)[4]) const
    {
        if (wide && 8 * cell < outputs)
            ((uint4 *)row)[cell] = { words[0], words[1], words[2], words[3] };
#pragma unroll
        for (int i = 0; !wide && i < 8; i++)
            if (8 * cell + i < outputs)
                ((u16 *)row)[8 * cell + i] = words[i / 2] >> i % 2 * 16;
    }
};

/* `line` is a token's totals, from the first of four cells. */
DEVICE void add_residual(uint4 cell, float *line)
{
    u32 pairs[4] = { cell.x, cell.y, cell.z, cell.w };
    transpose(pairs);
#pragma unroll
    for (int i = 0; i < 8; i++)
        line[i / 2 * 4 + i % 2] += Activation::decode(pairs[i / 2] >> i % 2 * 16);
}

DEVICE void start_norm(const bq_gpu_fusion &fusion, Cells cells, int cell, uint4 gain,
                       const float *line, u8 *gained, float *squares)
{
    u32 pairs[4], gains[4] = { gain.x, gain.y, gain.z, gain.w };
    float sums[4];
#pragma unroll
    for (int i = 0; i < 4; i++)
        pairs[i] = Activation::round_pair(line[4 * i], line[4 * i + 1]);
    transpose(pairs);
#pragma unroll
    for (int i = 0; i < 4; i++) {
        int column = 8 * cell + 2 * i;
        float even = cells.wide || column < cells.outputs ? Activation::decode(pairs[i]) : 0;
        float odd =
            cells.wide || column + 1 < cells.outputs ? Activation::decode(pairs[i] >> 16) : 0;
        sums[i] = squares_of(even, odd);
        pairs[i] =
            Activation::round_pair(even * (Activation::decode(gains[i]) + fusion.gain_offset),
                                   odd * (Activation::decode(gains[i] >> 16) + fusion.gain_offset));
    }
    cells.store(gained, cell, pairs);
    float sum = 8 * cell < cells.outputs ? (sums[0] + sums[1]) + (sums[2] + sums[3]) : 0;
    sum += __shfl_xor_sync(~0u, sum, 1);
    if (cell % 2 == 0 && 8 * cell < cells.outputs)
        squares[cell / 2] = sum;
}

/* A batch's loads all come before its stores, so that few of them are waited for. */
template <bool WIDE> DEVICE void end_strips(const Work &work, int warp, float (&totals)[TOTALS])
{
    constexpr int RUNS = ROWS / 32;                        /* of four cells */
    constexpr int BATCH = !WIDE ? 1 : RUNS % 2 ? RUNS : 4; /* more would spill beside 128 totals */
    const bq_gpu_product &product = work.product;
    const bq_gpu_fusion &fusion = product.fusion;
    int first = first_output(work), own = threadIdx.x % 4;
#pragma unroll
    for (int strip = 0; strip < STRIPS; strip++) {
        int token = work.token + first_token(warp) + strip_start(0, strip) + threadIdx.x % 32 / 4;
        auto cells = [&](int half) {
            bool wanted =
                token + 8 * half >= work.token + work.skip && token + 8 * half < product.m;
            return Cells{ wanted ? product.n - first : 0, WIDE };
        };
        auto line = [&](int i) { return totals + strip * SUMS + i % RUNS * 16 + i / RUNS * 2; };
#pragma unroll
        for (int begin = 0; begin < 2 * RUNS; begin += BATCH) {
            uint4 residuals[BATCH], gains[BATCH];
#pragma unroll
            for (int i = begin; i < begin + BATCH; i++) {
                const u8 *row = fusion.residual + (token + i / RUNS * 8) * fusion.residual_pitch;
                int cell = i % RUNS * 4 + own;
                if (RESIDUAL)
                    residuals[i - begin] = cells(i / RUNS).load(row + 2 * first, cell);
                if (STARTS_NORM)
                    gains[i - begin] = Cells{ product.n - first, WIDE }.load(
                        (const u8 *)fusion.gain + 2 * first, cell);
            }
#pragma unroll
            for (int i = begin; i < begin + BATCH; i++) {
                u64 row = token + i / RUNS * 8;
                if (RESIDUAL)
                    add_residual(residuals[i - begin], line(i));
                if (STARTS_NORM)
                    start_norm(fusion, cells(i / RUNS), i % RUNS * 4 + own, gains[i - begin],
                               line(i), fusion.gained + row * fusion.gained_pitch + 2 * first,
                               fusion.y_squares + row * square_count(product.n) +
                                   first / BQ_GPU_SQUARED_COLUMNS);
            }
        }
    }
}

DEVICE void end_block(const Work &work, int warp, float (&totals)[TOTALS])
{
    const bq_gpu_fusion &fusion = work.product.fusion;
    u32 bits = (u64)fusion.residual | fusion.residual_pitch | (u64)fusion.gain |
               (u64)fusion.gained | fusion.gained_pitch | 2 * work.product.n;
    if (bits % 16 == 0)
        end_strips<true>(work, warp, totals);
    else
        end_strips<false>(work, warp, totals);
}
