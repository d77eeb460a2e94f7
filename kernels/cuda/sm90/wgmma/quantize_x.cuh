/*
 * A direct block has one row of x, so it quantizes its own columns while its first weights arrive.
 * That spares a kernel, and the wait for it. The values that the codes stand for lie end to end
 * where the ring's tiles of x would. wgmma takes each line of 64 as the first token of a tile, and
 * the next seven lines as tokens whose sums are never stored.
 */
#pragma once
#include "quantize/runs.cuh"
#include "tma/stages.cuh"

/* Each warp finds it alone, which is quicker than a barrier. */
DEVICE u32 largest_in_row(const runs::Job &job, int source)
{
    u32 largest = 0;
#pragma unroll 4
    for (int column = threadIdx.x % 32 * runs::RUN; column < job.k; column += 32 * runs::RUN)
        largest = max(largest, runs::largest_of(runs::load_run(job, 0, source, column)));
    return runs::largest_among_lanes<32>(largest);
}

DEVICE void store_run(u32 place, const runs::DecodedRun &values)
{
    for (u32 half = 0; half < 2; half++)
        *(uint4 *)pointer(place + 16 * half ^ place / 128 % 8 * 16) =
            ((const uint4 *)&values)[half];
}

/* All of the THREADS that multiply come here. A later load would queue behind the weights. */
template <int THREADS>
DEVICE void quantize_x(const bq_gpu_product &product, const Work &work, u32 to)
{
    using runs::RUN;
    runs::Job job = { product.x, product.x_scales };
    job.x_pitch = product.x_pitch, job.k = product.k;
    int source = (u32)work.x_token < (u32)product.m ? work.x_token : -1;
    int first = work.first * DEPTH, count = (work.last - work.first) * DEPTH;
    runs::Run held[X_RUNS];
#pragma unroll
    for (int i = 0; i < X_RUNS; i++)
        held[i] = runs::load_run(job, 0, source, first + (i * THREADS + threadIdx.x) * RUN);
    float tensor_scale = FORMAT == NVFP4 && product.x_tensor_scale ? *product.x_tensor_scale : 1;
    u32 of_row = HAS_ROW_SCALES && SCALING == runs::DYNAMIC ? largest_in_row(job, source) : 0;
#pragma unroll
    for (runs::Run &run : held) {
        u32 of_block = runs::largest_among_lanes<runs::LANES>(runs::largest_of(run));
        if (SCALING == runs::DYNAMIC)
            run.scale = scale_for(HAS_ROW_SCALES ? of_row : of_block, tensor_scale);
        if (run.column - first < count)
            store_run(to + 2 * (run.column - first),
                      runs::decode(run, runs::encode(run, tensor_scale), tensor_scale));
    }
    publish_shared();
    sync_threads(THREADS);
}
