/* Stands in for the kernels' file of this name. A copy lands at once. */
#pragma once
#include "mma/matrices.cuh"

DEVICE void copy(u32 to, const u8 *from, int bytes, u64 = 0)
{
    emulator_require((to | (u64)from) % 16 == 0, "copies are aligned to 16 bytes");
    memcpy(memset(emulator_shared(to, 16), 0, 16), from, bytes);
}

DEVICE void commit_copies()
{
}

template <int LEFT> DEVICE void wait_for_copies()
{
}

DEVICE u64 eviction_policy(bool)
{
    return 0;
}

DEVICE void mma(float *sums, const u32 (&a)[4], u32 b0, u32 b1)
{
    emulator_mma(Activation::is_f16, sums, a, b0, b1);
}
