/* Instructions that the inline kernels share. */
#pragma once
#include "target/numbers.cuh"

extern __shared__ __align__(1024) u8 shared[];

/* Shared memory as PTX wants it, and back. */
DEVICE u32 address(int offset)
{
    return (u32)__cvta_generic_to_shared(shared) + offset;
}

DEVICE const u8 *pointer(u32 address)
{
    return (const u8 *)__cvta_shared_to_generic(address);
}

/* Both do nothing in a launch that is not dependent. */
DEVICE void start_next_kernel()
{
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

DEVICE void wait_for_previous_kernel()
{
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

DEVICE void prefetch_bytes(const void *from, int bytes, u64 policy)
{
#if __CUDA_ARCH__ >= 900
    asm volatile("cp.async.bulk.prefetch.L2.global.L2::cache_hint [%0], %1, %2;" ::"l"(from),
                 "r"(bytes), "l"(policy));
#endif
}

/* As predicates; a plain "if" becomes a branch. */
DEVICE void store_if(bool wanted, u8 *to, u32 pair)
{
    asm volatile(
        "{ .reg .pred p; setp.ne.u32 p, %0, 0; @p st.global.u32 [%1], %2; }" ::"r"(+wanted),
        "l"(to), "r"(pair));
}

DEVICE void store_if(bool wanted, u8 *to, u16 value)
{
    asm volatile(
        "{ .reg .pred p; setp.ne.u32 p, %0, 0; @p st.global.u16 [%1], %2; }" ::"r"(+wanted),
        "l"(to), "h"(value));
}

DEVICE void store_if(bool wanted, u8 *to, float2 pair)
{
    asm volatile(
        "{ .reg .pred p; setp.ne.u32 p, %0, 0; @p st.global.v2.f32 [%1], {%2, %3}; }" ::"r"(
            +wanted),
        "l"(to), "f"(pair.x), "f"(pair.y));
}

/* From L2, where an earlier kernel left it. It is 0 unless it is wanted. */
DEVICE u32 load_if(bool wanted, const u8 *from)
{
    u32 word = 0;
    asm volatile("{ .reg .pred p; setp.ne.u32 p, %1, 0; @p ld.global.cg.u32 %0, [%2]; }"
                 : "+r"(word)
                 : "r"(+wanted), "l"(from));
    return word;
}

DEVICE void store_release_if(bool wanted, u8 *to, u64 value)
{
    asm volatile("{ .reg .pred p; setp.ne.u32 p, %2, 0; @p st.release.gpu.global.u64 [%0], %1; }"
                 :
                 : "l"(to), "l"(value), "r"(+wanted)
                 : "memory");
}

DEVICE u64 load_acquire(const u8 *from)
{
    u64 value;
    asm volatile("ld.acquire.gpu.global.u64 %0, [%1];" : "=l"(value) : "l"(from) : "memory");
    return value;
}

/* Stops the compiler from working a value out later, or again in every turn of a loop. */
DEVICE u32 once(u32 value)
{
    asm volatile("" : "+r"(value));
    return value;
}

DEVICE u8 *once(u8 *value)
{
    asm volatile("" : "+l"(value));
    return value;
}
