/*
 * From tensor-core sums to y. A chunk is a thread's four sums for 8 tokens: tokens 2 (lane % 4) and
 * the next of its even row, then the same of its odd row. Where y allows, the two rows are stored
 * as one word, and eight lanes fill a 32-byte sector. A gate leaves half as many outputs, so two
 * lanes trade until each has two neighbours for one of the tokens.
 */
#pragma once
#include "fragments/ending.cuh"

/* Set by a main loop that applies all the scales itself. */
#ifndef SCALED_SUMS
#define SCALED_SUMS 0
#endif

/* Whether each row of x has a factor left to apply. */
#ifndef TOKEN_SCALES
#define TOKEN_SCALES SCALED_X
#endif

DEVICE float2 once(float2 pair)
{
    return { __uint_as_float(once(__float_as_uint(pair.x))),
             __uint_as_float(once(__float_as_uint(pair.y))) };
}

/*
 * Loaded before the main loop, behind a queue of weights. The Writer reads them through once(), or
 * the compiler would move their first use, and the wait for them, in front of that loop.
 */
struct RowTerms {
    Reference reference;
    u32 bias[2], gain[2];

    static DEVICE RowTerms load(const bq_gpu_product &product, Seat seat)
    {
        RowTerms terms = {};
        if (!SCALED_SUMS && seat.row() < product.n)
            terms.reference = load_reference(seat.tail(product), seat.row_in_tail(product));
        for (int i = 0; i < 2; i++)
            if (product.bias && seat.row() + i < product.n)
                terms.bias[i] = ((const u16 *)product.bias)[seat.row_in_bias(product) + i];
        for (int i = 0; STARTS_NORM && i < 2; i++)
            if (seat.row() + i < product.n)
                terms.gain[i] = ((const u16 *)product.fusion.gain)[seat.row() + i];
        return terms;
    }
};

/* Of one value for each token, leaves the two lanes' values for the token that this lane keeps. */
DEVICE float2 trade(float first, float second)
{
    float other = __shfl_xor_sync(~0u, keeps_second_token() ? first : second, TRADING_LANE);
    return keeps_second_token() ? float2{ other, second } : float2{ first, other };
}

constexpr bool SCALES_TOKENS = TOKEN_SCALES || FINISHES_NORM;

/* Under SUMS_SQUARES, for a tile of up to 64 tokens. It lies behind the barriers of a ring. */
DEVICE float *shared_factors()
{
    return (float *)(shared + 768);
}

/* Under SCALES_TOKENS. A warp holds a tile's between its lanes, so that it waits for memory once.
 */
struct TokenScales {
    float held[(TOKENS + 31) / 32];

    DEVICE TokenScales(const bq_gpu_product &product, int token)
    {
#pragma unroll
        for (int i = 0; SCALES_TOKENS && i < TOKENS; i += 32) {
            int own = min(token + i + (int)threadIdx.x % 32, product.m - 1);
            held[i / 32] = (TOKEN_SCALES ? __ldcg(product.x_scales + own) : 1) *
                           (SUMS_SQUARES    ? shared_factors()[i + threadIdx.x % 32]
                            : FINISHES_NORM ? __ldcg(product.fusion.x_squares + own)
                                            : 1);
        }
    }

    DEVICE float2 of_chunk(int chunk) const
    {
        u32 lane = chunk % 4 * 8 + threadIdx.x % 4 * 2;
        return { __shfl_sync(~0u, held[chunk / 4], lane),
                 __shfl_sync(~0u, held[chunk / 4], lane + 1) };
    }
};

struct Writer : Target {
    float2 scale, bias, gain;
    Epilogue function;
    const TokenScales &tokens;

    DEVICE Writer(const bq_gpu_product &product, const Target &target, const RowTerms &terms,
                  const TokenScales &token_scales)
        : Target(target), function{ product.alpha, product.limit }, tokens(token_scales)
    {
        scale =
            SCALED_SUMS ? float2{ 1, 1 } : Scales::output_scale<Activation>(once(terms.reference));
        bias = { Activation::decode(once(terms.bias[0])), Activation::decode(once(terms.bias[1])) };
        if (STARTS_NORM)
            gain = { Activation::decode(once(terms.gain[0])) + product.fusion.gain_offset,
                     Activation::decode(once(terms.gain[1])) + product.fusion.gain_offset };
    }

    template <bool WHOLE, class Ends>
    DEVICE void store(Whole<WHOLE>, int chunk, const float *sums, Ends &ending) const
    {
        float2 by = SCALES_TOKENS ? tokens.of_chunk(chunk) : float2();
        auto finish = [&](int token, float sum, float times, float plus) {
            return SCALES_TOKENS ? fmaf(sum * times, token ? by.y : by.x, plus)
                                 : fmaf(sum, times, plus);
        };
        auto even = [&](int token) { return finish(token, sums[token], scale.x, bias.x); };
        auto odd = [&](int token) { return finish(token, sums[token + 2], scale.y, bias.y); };
        if (RESIDUAL || STARTS_NORM) {
            float2 values[2] = { { even(0), odd(0) }, { even(1), odd(1) } };
            ending.template store<WHOLE>(chunk, values, gain);
        } else if (PAIRED) {
            float2 evens = trade(even(0), even(1)), odds = trade(odd(0), odd(1));
            put<WHOLE>(8 * chunk, function.of(evens.x, evens.y), function.of(odds.x, odds.y));
        } else if (INTERLEAVED) {
            float2 both = trade(function.of(even(0), odd(0)), function.of(even(1), odd(1)));
            put<WHOLE>(8 * chunk, both.x, both.y);
        } else {
#pragma unroll
            for (int i = 0; i < 2; i++)
                put<WHOLE>(8 * chunk + i, function.of(even(i)), function.of(odd(i)));
        }
    }
};
