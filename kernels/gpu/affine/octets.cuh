/* Canonical affine weights, eight at a time: so many codes fill whole bytes, within one group. */
#pragma once
#include "records/canonical.cuh"

struct Octet {
    u64 codes;
    float2 group; /* the scale and the bias */

    /* `index` counts weights from the first of the matrix, and is a multiple of 8. */
    static DEVICE Octet load(const u8 *codes, const void *scales, u64 index)
    {
        const u8 *mine = codes + index / 8 * CODE_BITS;
        Octet octet = { 0, ((const float2 *)scales)[index / SCALE_COLUMNS] };
        if constexpr (CODE_BITS == 8)
            octet.codes = *(const u64 *)mine;
        else if constexpr (CODE_BITS == 4)
            octet.codes = *(const u32 *)mine;
        else if constexpr (CODE_BITS % 2 == 0)
            octet.codes = join<u16>(mine);
        else
            octet.codes = join<u8>(mine);
        return octet;
    }

    template <class Piece> static DEVICE u64 join(const u8 *bytes)
    {
        u64 word = 0;
#pragma unroll
        for (int at = 0; at < CODE_BITS; at += sizeof(Piece))
            word |= (u64)(*(const Piece *)(bytes + at)) << 8 * at;
        return word;
    }

    /* As the low bits of 2^23, which is faster than a conversion. */
    DEVICE float code(int i) const
    {
        u32 bits = (u32)(codes >> i * CODE_BITS) & ((1u << CODE_BITS) - 1);
        return __uint_as_float(0x4B000000 | bits) - 0x1p23f;
    }

    DEVICE void decode(float *values) const
    {
#pragma unroll
        for (int i = 0; i < 8; i++)
            values[i] = fmaf(group.x, code(i), group.y);
    }
};
