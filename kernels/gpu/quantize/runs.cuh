/*
 * A thread's run of 16 columns of x: loading it, and its codes and their values. Neighbouring lanes
 * hold a block of columns between them. The host defines SCALING and Decoded.
 */
#pragma once
#include "quantize/arguments.h"
#include "quantize/blocks.cuh"

namespace runs
{

enum { DYNAMIC, STATIC, PREQUANTIZED }; /* as bq_scaling */

constexpr int RUN = 16, LANES = BLOCK_COLUMNS / RUN;

typedef bq_gpu_quantizing Job;

template <class T, int COUNT> struct alignas(sizeof(T) * COUNT < 16 ? 8 : 16) Array {
    T at[COUNT];
};
typedef Array<u32, RUN * CODE_BITS / 32> Codes;
typedef Array<u32, RUN * sizeof(Activation::Bits) / 4> Values;

/* Elements from `count` on are zero. */
template <class Words, class Element> DEVICE Words load(const Element *from, int count)
{
    constexpr int ALL = sizeof(Words) / sizeof(Element), A_WORD = 4 / sizeof(Element);
    if (count >= ALL && (u64)from % alignof(Words) == 0)
        return *(const Words *)from;
    Words words = {};
#pragma unroll
    for (int i = 0; i < ALL; i++)
        if (i < count)
            words.at[i / A_WORD] |= (u32)from[i] << i % A_WORD * 8 * sizeof(Element);
    return words;
}

DEVICE float value_at(const Values &values, int i)
{
    if constexpr (sizeof(Activation::Bits) == 4)
        return __uint_as_float(values.at[i]);
    else
        return Activation::decode((u16)(values.at[i / 2] >> i % 2 * 16));
}

struct Run {
    int row, column;
    Values values;
    Codes codes;
    StoredScale scale;
};

DEVICE Run load_run(const Job &job, int row, int source, int column)
{
    Run run = { row, column };
    int count = source < 0 ? 0 : job.k - column;
    const u8 *from = job.x + source * job.x_pitch;
    if (SCALING == PREQUANTIZED)
        run.codes = load<Codes>(from + column / (8 / CODE_BITS), count / (8 / CODE_BITS));
    else if (sizeof(Activation::Bits) == 4)
        run.values = load<Values>((const u32 *)from + column, count);
    else
        run.values = load<Values>((const u16 *)from + column, count);
    if (SCALING != DYNAMIC && count > 0) {
        int block = HAS_ROW_SCALES ? 0 : column / BLOCK_COLUMNS;
        long long place = source * job.x_scale_row_stride + block * job.x_scale_column_stride;
        run.scale = ((const StoredScale *)job.x_scales)[SCALING == STATIC ? 0 : place];
    }
    return run;
}

DEVICE u32 largest_of(const Run &run)
{
    u32 largest = 0;
#pragma unroll
    for (int i = 0; i < RUN; i++)
        largest = max(largest, magnitude_bits(value_at(run.values, i)));
    return largest;
}

template <int COUNT> DEVICE u32 largest_among_lanes(u32 largest)
{
#pragma unroll
    for (int distance = COUNT / 2; distance; distance /= 2)
        largest = max(largest, __shfl_xor_sync(~0u, largest, distance));
    return largest;
}

template <class Divide> DEVICE Codes encode_with(const Run &run, Divide divide)
{
    constexpr int PAIRS_A_WORD = 16 / CODE_BITS;
    Codes codes = {};
#pragma unroll
    for (int i = 0; i < RUN / 2; i++)
        codes.at[i / PAIRS_A_WORD] |= encode_pair(divide(value_at(run.values, 2 * i)),
                                                  divide(value_at(run.values, 2 * i + 1)))
                                      << i % PAIRS_A_WORD * 2 * CODE_BITS;
    return codes;
}

DEVICE Codes encode(const Run &run, float tensor_scale)
{
    Divisor divisor(run.scale, tensor_scale);
    if (divisor.is_quick(largest_of(run)))
        return encode_with(run, [&](float value) { return divisor.quickly(value); });
    return encode_with(run, divisor);
}

typedef Array<Decoded::Bits, RUN> DecodedRun;

DEVICE DecodedRun decode(const Run &run, const Codes &codes, float tensor_scale)
{
    constexpr int A_WORD = 32 / CODE_BITS;
    float scale = scale_value(run.scale);
    DecodedRun decoded;
#pragma unroll
    for (int i = 0; i < RUN; i++) {
        u32 code = codes.at[i / A_WORD] >> i % A_WORD * CODE_BITS & (2 * CODE_SIGN - 1);
        decoded.at[i] = Decoded::encode(code_value(code) * scale * tensor_scale);
    }
    return decoded;
}

} // namespace runs
