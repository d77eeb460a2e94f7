/* Stands in for the kernels' file of this name. Kernels never overlap here. */
#pragma once
#include "target/numbers.cuh"

#define shared emulator_self->shared

DEVICE u32 address(int offset)
{
    return emulator_self->shared_address + offset;
}

DEVICE const u8 *pointer(u32 address)
{
    return emulator_shared(address, 0);
}

DEVICE void start_next_kernel()
{
}

DEVICE void wait_for_previous_kernel()
{
}

DEVICE void prefetch_bytes(const void *from, int bytes, u64)
{
    emulator_require(((u64)from | bytes) % 16 == 0, "a prefetch is aligned to 16 bytes");
    (void)((const volatile u8 *)from)[bytes - 1];
}

template <class Word> DEVICE void store_if(bool wanted, u8 *to, Word value)
{
    emulator_require(!wanted || (u64)to % sizeof value == 0, "a store is aligned");
    if (wanted)
        *(Word *)to = value;
}

DEVICE u32 load_if(bool wanted, const u8 *from)
{
    emulator_require(!wanted || (u64)from % sizeof(u32) == 0, "a load is aligned");
    return wanted ? *(const u32 *)from : 0;
}

DEVICE void store_release_if(bool wanted, u8 *to, u64 value)
{
    store_if(wanted, to, value);
}

DEVICE u64 load_acquire(const u8 *from)
{
    return *(const u64 *)from;
}

template <class Value> DEVICE Value once(Value value)
{
    return value;
}
