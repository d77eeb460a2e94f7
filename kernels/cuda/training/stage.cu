/*
 * Stages an operand: a block takes a square of SLAB x SLAB values, rounds them to MXFP8 where it is
 * told to, and writes them as BF16, which holds every such value exactly. A thread has two runs of
 * eight values, so four neighbours share a block of 32.
 */
#include "quantize/blocks.cuh"
#include "target/sync.cuh"
#include "training/groups.cuh"

constexpr int RUN = 8, PITCH = SLAB / 2 + 1; /* of the square in shared memory, in pairs */

struct alignas(16) Run {
    u32 pairs[RUN / 2];
};

DEVICE Run load_run(const u16 *from, int count)
{
    if (count >= RUN && (u64)from % sizeof(Run) == 0)
        return *(const Run *)from;
    Run run = {};
#pragma unroll
    for (int i = 0; i < RUN; i++)
        if (i < count)
            run.pairs[i / 2] |= (u32)from[i] << i % 2 * 16;
    return run;
}

DEVICE void round_run(Run &run)
{
    u32 largest = 0;
#pragma unroll
    for (u32 pair : run.pairs)
        largest = max(largest, max(pair << 16 & 0x7FFF0000, pair & 0x7FFF0000));
    largest = max(largest, __shfl_xor_sync(~0u, largest, 1));
    largest = max(largest, __shfl_xor_sync(~0u, largest, 2));
    StoredScale stored = scale_for(largest, 1);
    Divisor divisor(stored, 1);
    float scale = scale_value(stored);
#pragma unroll
    for (u32 &pair : run.pairs) {
        u32 codes = encode_pair(divisor.quickly(Bf16::decode(pair)),
                                divisor.quickly(Bf16::decode(pair >> 16)));
        pair = Bf16::round_pair(code_value(codes & 255) * scale, code_value(codes >> 8) * scale);
    }
}

/* A thread comes with a run of two neighbouring rows, and leaves with one of two such columns. */
DEVICE void transpose(Run (&runs)[2], int line, int along)
{
    u32 *square = (u32 *)shared;
#pragma unroll
    for (int i = 0; i < RUN; i++)
        square[(line + i / 4) * PITCH + along / 2 + i % 4] = runs[i / 4].pairs[i % 4];
    __syncthreads();
#pragma unroll
    for (int i = 0; i < RUN / 2; i++) {
        const u32 *upper = square + (along + 2 * i) * PITCH + line / 2;
        runs[0].pairs[i] = (upper[0] & 0xFFFF) | upper[PITCH] << 16;
        runs[1].pairs[i] = upper[0] >> 16 | (upper[PITCH] & 0xFFFF0000);
    }
}

/* The rows of the source that a band of squares covers. An expert with no tokens is left out. */
DEVICE Piece rows_of(const bq_cuda_operand &job, int band)
{
    if (job.kind == BQ_CUDA_GROUPS_TRANSPOSED)
        return piece_at(job.groups, job.experts, band, SLAB);
    int bands = (job.rows + SLAB - 1) / SLAB, expert = band / bands, first = band % bands * SLAB;
    bool unused = job.kind == BQ_CUDA_WEIGHTS_TRANSPOSED &&
                  job.groups[expert].token == job.groups[expert + 1].token;
    return { expert, expert * job.rows + first, unused ? 0 : min(SLAB, job.rows - first) };
}

extern "C" __global__ void __launch_bounds__(BQ_CUDA_STAGING_THREADS)
    stage_operand(const bq_cuda_operand job)
{
    u32 across = (job.columns + SLAB - 1) / SLAB;
    int band = blockIdx.x / across, column = blockIdx.x % across * SLAB;
    int line = threadIdx.x / 8 * 2, along = threadIdx.x % 8 * RUN;
    Piece rows = rows_of(job, band);
    if (!rows.count)
        return;
    Run runs[2];
#pragma unroll
    for (int i = 0; i < 2; i++)
        runs[i] = load_run(job.from + (rows.first + line + i) * job.stride + column + along,
                           line + i < rows.count ? job.columns - column - along : 0);
    if (job.rounds_before)
        round_run(runs[0]), round_run(runs[1]);
    bool transposes = job.kind != BQ_CUDA_ROWS_AS_THEY_ARE;
    if (transposes)
        transpose(runs, line, along);
    if (job.rounds_after)
        round_run(runs[0]), round_run(runs[1]);

    u64 first_line = transposes ? (u64)band * job.columns + column
                                : (u64)(column / SLAB) * job.rows + rows.first;
#pragma unroll
    for (int i = 0; i < 2; i++)
        if (line + i < (transposes ? job.columns - column : rows.count))
            *(Run *)(job.to + (first_line + line + i) * SLAB + along) = runs[i];
}
