/* Stands in for the kernels' file of this name. */
#pragma once
#include "target/numbers.cuh"

struct alignas(64) TensorMap {
    emulator_map map;
    u8 unused[128 - sizeof(emulator_map)];
};

DEVICE bool elect_one()
{
    return threadIdx.x % 32 == 0;
}

DEVICE void sync_threads(int count)
{
    emulator_sync_block(1, count);
}

DEVICE void sync_cluster()
{
    emulator_sync_cluster();
}

DEVICE u32 in_block(u32 address, int rank)
{
    return address % (1 << EMULATOR_RANK_SHIFT) | rank << EMULATOR_RANK_SHIFT;
}

template <int COUNT> DEVICE void shrink_registers()
{
}

template <int COUNT> DEVICE void grow_registers()
{
}

DEVICE void barrier_init(u32 barrier, int count)
{
    emulator_barrier_init(barrier, count);
}

DEVICE void barrier_publish()
{
}

DEVICE void barrier_expect(u32 barrier, int bytes)
{
    emulator_barrier_add(barrier, 1, bytes);
}

DEVICE void barrier_arrive(u32 barrier)
{
    emulator_barrier_add(barrier, 1, 0);
}

DEVICE void barrier_arrive_in(u32 barrier, int rank)
{
    barrier_arrive(in_block(barrier, rank));
}

template <bool ACROSS_CLUSTER = false> DEVICE void barrier_wait(u32 barrier, u32 parity)
{
    emulator_barrier_wait(barrier, parity);
}

DEVICE void publish_shared()
{
}

DEVICE void prefetch_map(const TensorMap &)
{
}

DEVICE void load_bytes(u32 to, const void *from, int bytes, u32 barrier, u64)
{
    emulator_copy(to, from, bytes, barrier);
}

template <bool TO_PAIR>
DEVICE void load_box(u32 to, const TensorMap &map, int column, int token, int slab, u32 barrier)
{
    const int at[] = { column, token, slab };
    for (int rank = 0; rank <= TO_PAIR; rank++)
        emulator_copy_box(TO_PAIR ? in_block(to, rank) : to, &map.map, at,
                          TO_PAIR ? in_block(barrier, rank) : barrier);
}

DEVICE void copy_float(u32 to, const float *from)
{
    emulator_require((to | (u64)from) % sizeof *from == 0, "a copy is aligned to its size");
    memcpy(emulator_shared(to, sizeof *from), from, sizeof *from);
}

/* A real warp is in step here, so no lane can be a lap behind. */
DEVICE void arrive_after_copies(u32 barrier)
{
    __syncwarp();
    barrier_arrive(barrier);
}

DEVICE void finish_copies()
{
}

DEVICE void send(u32 to, float4 value, u32 barrier)
{
    alignas(16) float4 aligned = value;
    emulator_copy(to, &aligned, sizeof aligned, barrier);
}

DEVICE void pin(float &)
{
}
