/* What a thread holds of a record: its packed share, or under DECODED the operands made from it. */
#pragma once
#include "records/records.cuh"

/*
 * Slice::operand's registers, stored [step][thread]. Their sums still want the output scale. Each
 * is loaded only when its step comes, since a wgmma of the stage before may be reading its
 * registers.
 */
struct Operands {
    static constexpr int bytes = 8192;
    const u8 *mine;

    static DEVICE uint4 *at(const u8 *my_codes, int step)
    {
        return (uint4 *)(my_codes + step * 2048);
    }

    static DEVICE Operands load(const u8 *my_codes, const u8 *)
    {
        return { my_codes };
    }

    template <class Type> DEVICE void operand(int step, u32 (&a)[4]) const
    {
        uint4 words = *at(mine, step);
#pragma unroll
        for (int i = 0; i < 4; i++)
            a[i] = component(words, i);
    }
};

template <bool IS_DECODED> struct WeightsOf {
    typedef Slice Type;
};
template <> struct WeightsOf<true> {
    typedef Operands Type;
};
