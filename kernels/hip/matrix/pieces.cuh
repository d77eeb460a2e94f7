/*
 * F32 activations on the BF16 instruction, with no operand rounded.
 *
 * A float is first + (second + third / 256) / 256, where each piece is a BF16. Lifting the later
 * pieces keeps them about as large as the first, so this holds down to the least subnormal.
 *
 * A code times a power of two is a BF16 too. So weights take the power of two of their scale, which
 * keeps products near their true size, and the rest of it multiplies the sums of each Half.
 * No row's reference is needed, so scales may spread any distance.
 */
#pragma once
#include "matrix/instructions.cuh"

constexpr float LIFT = 256;

/* Two floats, each cut short to BF16. */
DEVICE u32 first_pieces(float low, float high)
{
    return __builtin_amdgcn_perm(__float_as_uint(high), __float_as_uint(low), 0x07060302);
}

/* What the first piece leaves, lifted. An infinity leaves zero, and a NaN another NaN. */
DEVICE float later_pieces(float value)
{
    float first = __uint_as_float(__float_as_uint(value) & 0xFFFF0000);
    return value == first ? 0 : (value - first) * LIFT;
}

/* A scale as a product. Any code times `power` is a normal BF16, also with nvfp4's own scale. */
struct Factors {
    float power, rest;

    static DEVICE Factors of(float scale)
    {
        constexpr u32 ONE = 127 << 23, REACH = 100 << 23;
        u32 bits = min(max(__float_as_uint(scale) & 0x7F800000, ONE - REACH), ONE + REACH);
        return { __uint_as_float(bits), scale * __uint_as_float(2 * ONE - bits) };
    }
};

DEVICE void multiply_pieces(Sums &sums, const Half (&x)[PIECES], const Half &w, float rest)
{
    Sums part = {};
#pragma unroll
    for (int piece = PIECES - 1; piece >= 0; piece--) {
        part *= 1 / LIFT;
        multiply_half(part, x[piece], w);
    }
    sums += part * rest;
    SETTLE(sums);
}
