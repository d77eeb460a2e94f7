/* Floats of 16 bits and fewer, written without branches so that loops over them vectorize. */
#ifndef BQ_TESTS_PTX_NUMBERS_H
#define BQ_TESTS_PTX_NUMBERS_H

#include <math.h>
#include <string.h>

#include "program.h"

/* Codes above the largest finite one are NaN, but for the first where there is an infinity. */
typedef struct small_float {
    u32 exponent_bits, fraction_bits, largest;
    bool has_infinity;
} small_float;

static inline small_float format_of(ptx_kind kind)
{
    static const small_float formats[] = {
        [F16] = { 5, 10, 0x7BFF, true }, [BF16] = { 8, 7, 0x7F7F, true },
        [E4M3] = { 4, 3, 0x7E, false },  [E5M2] = { 5, 2, 0x7B, true },
        [E2M1] = { 2, 1, 0x7, false },
    };
    return formats[kind];
}

static inline float as_float(u32 bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline u32 as_bits(float value)
{
    u32 bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline u32 choose(bool first, u32 a, u32 b)
{
    return b ^ ((a ^ b) & -(u32)first);
}

/* Bits above the code are ignored. */
static inline float decode_small(small_float format, u32 code)
{
    u32 width = format.exponent_bits + format.fraction_bits,
        bias = (1 << format.exponent_bits) / 2 - 1;
    u32 size = code & ((1 << width) - 1);
    u32 bits =
        as_bits(as_float(size << (23 - format.fraction_bits)) * as_float((254 - bias) << 23));
    u32 special = choose(size == format.largest + format.has_infinity, 0x7F800000, 0x7FFFFFFF);
    return as_float(choose(size > format.largest, special, bits) | code >> width << 31);
}

/* To nearest even. */
static inline u32 encode_small(small_float format, float value, bool saturate)
{
    u32 width = format.exponent_bits + format.fraction_bits,
        bias = (1 << format.exponent_bits) / 2 - 1;
    u32 size = as_bits(value) & 0x7FFFFFFF, dropped = 23 - format.fraction_bits;
    u32 normal =
        (size - ((127 - bias) << 23) + (1 << (dropped - 1)) - 1 + (size >> dropped & 1)) >> dropped;
    u32 pivot = (128 - bias + dropped) << 23; /* its last place is the smallest subnormal */
    u32 subnormal = as_bits(as_float(size) + as_float(pivot)) - pivot;
    u32 code = choose(size < (128 - bias) << 23, subnormal, normal),
        most = format.largest + !saturate;
    code = choose(code < most, code, most) | as_bits(value) >> 31 << width;
    return choose(size > 0x7F800000, (1 << width) - 1, code);
}

/* Rounds to odd, so that rounding again to fewer bits gives what one rounding would. */
static inline float narrow_to_odd(double value)
{
    float near = (float)value;
    return as_float((as_bits(near) - (fabs((double)near) > fabs(value))) | ((double)near != value));
}

static inline float flushed(float value)
{
    return as_float(
        choose(as_bits(value) & 0x7F800000, as_bits(value), as_bits(value) & 0x80000000));
}

#endif
