/* TMA, barriers and clusters, one idiom a function. A u32 address is an offset in shared memory. */
#pragma once
#include "target/numbers.cuh"

struct alignas(64) TensorMap {
    u64 opaque[16];
};

DEVICE bool elect_one()
{
    u32 elected;
    asm volatile("{ .reg .pred p; elect.sync _|p, -1; selp.u32 %0, 1, 0, p; }" : "=r"(elected));
    return elected;
}

DEVICE void sync_threads(int count)
{
    asm volatile("bar.sync 1, %0;" ::"r"(count) : "memory");
}

/* Every warp of every block must come here. */
DEVICE void sync_cluster()
{
    asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
}

DEVICE u32 in_block(u32 address, int rank)
{
    asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
    return address;
}

template <int COUNT> DEVICE void shrink_registers()
{
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(COUNT));
}

template <int COUNT> DEVICE void grow_registers()
{
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(COUNT));
}

DEVICE void barrier_init(u32 barrier, int count)
{
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(barrier), "r"(count) : "memory");
}

DEVICE void barrier_publish()
{
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

DEVICE void barrier_expect(u32 barrier, int bytes)
{
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes)
                 : "memory");
}

DEVICE void barrier_arrive(u32 barrier)
{
    asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(barrier) : "memory");
}

DEVICE void barrier_arrive_in(u32 barrier, int rank)
{
    asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(in_block(barrier, rank))
                 : "memory");
}

template <bool ACROSS_CLUSTER> DEVICE bool barrier_try(u32 barrier, u32 parity)
{
    u32 done;
    if (ACROSS_CLUSTER)
        asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.acquire.cluster.shared.b64 p, "
                     "[%1], %2; selp.u32 %0, 1, 0, p; }"
                     : "=r"(done)
                     : "r"(barrier), "r"(parity)
                     : "memory");
    else
        asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], %2;"
                     "selp.u32 %0, 1, 0, p; }"
                     : "=r"(done)
                     : "r"(barrier), "r"(parity)
                     : "memory");
    return done;
}

template <bool ACROSS_CLUSTER = false> DEVICE void barrier_wait(u32 barrier, u32 parity)
{
    while (!barrier_try<ACROSS_CLUSTER>(barrier, parity)) {
    }
}

/* Lets TMA and wgmma see what this thread can in shared memory. */
DEVICE void publish_shared()
{
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

DEVICE void prefetch_map(const TensorMap &map)
{
    asm volatile("prefetch.tensormap [%0];" ::"l"(&map));
}

DEVICE void load_bytes(u32 to, const void *from, int bytes, u32 barrier, u64 policy)
{
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
                 " [%0], [%1], %2, [%3], %4;" ::"r"(to),
                 "l"(from), "r"(bytes), "r"(barrier), "l"(policy)
                 : "memory");
}

/* With TO_PAIR, the box lands in both blocks of the cluster. */
template <bool TO_PAIR>
DEVICE void load_box(u32 to, const TensorMap &map, int column, int token, int slab, u32 barrier)
{
    if (TO_PAIR)
        asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
                     ".multicast::cluster [%0], [%1, {%2, %3, %4}], [%5], %6;" ::"r"(to),
                     "l"(&map), "r"(column), "r"(token), "r"(slab), "r"(barrier), "h"((u16)3)
                     : "memory");
    else
        asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
                     " [%0], [%1, {%2, %3, %4}], [%5];" ::"r"(to),
                     "l"(&map), "r"(column), "r"(token), "r"(slab), "r"(barrier)
                     : "memory");
}

DEVICE void copy_float(u32 to, const float *from)
{
    asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(to), "l"(from) : "memory");
}

/* One of the barrier's arrivals, once this thread's copies have landed. */
DEVICE void arrive_after_copies(u32 barrier)
{
    asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(barrier) : "memory");
}

DEVICE void finish_copies()
{
    asm volatile("cp.async.wait_all;" ::: "memory");
}

DEVICE void send(u32 to, float4 value, u32 barrier)
{
    asm volatile("st.async.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [%0], "
                 "{%1, %2, %3, %4}, [%5];" ::"r"(to),
                 "f"(value.x), "f"(value.y), "f"(value.z), "f"(value.w), "r"(barrier)
                 : "memory");
}

/* Keeps a value's uses on this side of a wait. */
DEVICE void pin(float &value)
{
    asm volatile("" : "+f"(value)::"memory");
}
