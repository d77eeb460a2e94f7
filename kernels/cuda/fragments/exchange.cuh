/*
 * Partial sums, handed from a warp to its twin in another block through the workspace.
 *
 * The workspace holds anything on entry, so a slot is announced by a random 64-bit password, and
 * the taker wipes that for the next call. A block takes only from blocks numbered below its own,
 * which started no later and give before they take, so none waits for ever. Takers add in a fixed
 * order, so the bits repeat. No lane branches alone, or ptxas would take the main loop round it for
 * divergent and keep its addresses out of the uniform registers.
 */
#pragma once
#include "tiles/tiles.cuh"

template <int COUNT> struct Slot {
    u8 *head;

    DEVICE Slot(const bq_gpu_exchange &exchange, u32 index)
        : head(exchange.slots + (u64)index * (BQ_GPU_SLOT_HEAD_BYTES + COUNT * 128))
    {
    }

    DEVICE float4 *chunk(int index) const
    {
        return (float4 *)(head + BQ_GPU_SLOT_HEAD_BYTES) + threadIdx.x % 32 + index * 32;
    }

    DEVICE void give(u64 password, const float *sums) const
    {
#pragma unroll
        for (int i = 0; i < COUNT; i += 4)
            __stcg(chunk(i / 4), float4{ sums[i], sums[i + 1], sums[i + 2], sums[i + 3] });
        __syncwarp();
        store_release_if(threadIdx.x % 32 == 0, head, password);
    }

    DEVICE void take(u64 password, float *sums) const
    {
        while (__any_sync(~0u, load_acquire(head) != password)) {
        }
#pragma unroll
        for (int i = 0; i < COUNT; i += 4) {
            float4 part = __ldcg(chunk(i / 4));
            sums[i] += part.x, sums[i + 1] += part.y, sums[i + 2] += part.z, sums[i + 3] += part.w;
        }
        __stcg((u64 *)head, 0);
    }
};
