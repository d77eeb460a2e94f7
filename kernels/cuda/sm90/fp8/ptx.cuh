/* The instructions that only the FP8 kernels use. */
#pragma once
#include "wgmma/ptx.cuh"

DEVICE void load_rows(u32 to, const TensorMap &map, int column, int row, int part, u32 barrier,
                      u64 policy)
{
    asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
                 ".L2::cache_hint [%0], [%1, {%2, %3, %4}], [%5], %6;" ::"r"(to),
                 "l"(&map), "r"(column), "r"(row), "r"(part), "r"(barrier), "l"(policy)
                 : "memory");
}

DEVICE void prefetch_rows(const TensorMap &map, int column, int row, int part, u64 policy)
{
    asm volatile("cp.async.bulk.prefetch.tensor.3d.L2.global.L2::cache_hint [%0, {%1, %2, %3}], %4;"
                 :
                 : "l"(&map), "r"(column), "r"(row), "r"(part), "l"(policy));
}

/* As a predicate; a plain "if" may become a branch. */
template <bool IN_CLUSTER> DEVICE void arrive_if(bool wanted, u32 barrier)
{
    if (IN_CLUSTER)
        asm volatile("{ .reg .pred p; setp.ne.u32 p, %0, 0;"
                     "@p mbarrier.arrive.shared::cluster.b64 _, [%1]; }" ::"r"(+wanted),
                     "r"(barrier)
                     : "memory");
    else
        asm volatile("{ .reg .pred p; setp.ne.u32 p, %0, 0;"
                     "@p mbarrier.arrive.shared.b64 _, [%1]; }" ::"r"(+wanted),
                     "r"(barrier)
                     : "memory");
}

/* A named barrier, at which one warpgroup waits for another to arrive. */
DEVICE void sync_pair(u32 name)
{
    asm volatile("bar.sync %0, 256;" ::"r"(name) : "memory");
}

DEVICE void arrive_pair(u32 name)
{
    asm volatile("bar.arrive %0, 256;" ::"r"(name) : "memory");
}

/* The inverse of load_matrices. */
DEVICE void store_matrices(u32 row, const u32 (&words)[4])
{
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(row),
                 "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3])
                 : "memory");
}

DEVICE void store_box(const TensorMap &map, int column, int token, u32 from)
{
    asm volatile("cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%0, {%1, %2, 0}], [%3];"
                 :
                 : "l"(&map), "r"(column), "r"(token), "r"(from)
                 : "memory");
}

/* Until the boxes that this thread has stored have been read. */
DEVICE void await_stores()
{
    asm volatile("cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0;" ::: "memory");
}

/*
 * 64 tokens times STEP_ROWS rows, over 32 of a stage's 128 columns. The tokens are in shared
 * memory, or in four registers. The host writes the instruction, with its operands in this order.
 * The first quarter claims to read the sums too, or ptxas would give it registers of its own.
 */
#if FP8_HOLDS_X
#define FP8_TOKENS "r"(held[0]), "r"(held[1]), "r"(held[2]), "r"(held[3])
#else
#define FP8_TOKENS "l"(wgmma_descriptor(x + 2 * QUARTER))
#endif

template <int QUARTER>
DEVICE void multiply_quarter(float *sums, u32 x, const u32 (&held)[4], u64 rows)
{
    if constexpr (QUARTER == 0) {
        asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
        asm volatile(FP8_TEXT(0) : FP8_SUMS : "l"(rows), FP8_TOKENS);
    } else {
        asm volatile(FP8_TEXT(1) : FP8_SUMS : "l"(rows), FP8_TOKENS);
    }
    if constexpr (QUARTER == 3)
        asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}
