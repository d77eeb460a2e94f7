/*
 * From tensor-core sums to y. A chunk is a thread's four sums for 8 tokens: tokens 2 (lane % 4) and
 * the next of its even row, then the same of its odd row. Where y allows, the two rows are stored
 * as one word, and eight lanes fill a 32-byte sector. A gate leaves half as many outputs, so two
 * lanes trade until each has two neighbours for one of the tokens.
 */
#pragma once
#include "tiles/epilogue.cuh"
#include "tiles/tiles.cuh"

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
    u32 bias[2];

    static DEVICE RowTerms load(const bq_gpu_product &product, Seat seat)
    {
        RowTerms terms = {};
        if (!SCALED_SUMS && seat.row() < product.n)
            terms.reference = load_reference(seat.tail(product), seat.row_in_tail(product));
        for (int i = 0; i < 2; i++)
            if (product.bias && seat.row() + i < product.n)
                terms.bias[i] = ((const u16 *)product.bias)[seat.row_in_bias(product) + i];
        return terms;
    }
};

template <bool> struct Whole {
};

constexpr int TRADING_LANE = PAIRED ? 16 : INTERLEAVED ? 4 : 0; /* the bit in which they differ */

DEVICE bool keeps_second_token()
{
    return threadIdx.x & TRADING_LANE;
}

/* For a tile that starts at `token`, whose first `skip` tokens are another tile's to store. */
struct Target {
    u8 *y;
    const int *y_rows;
    u32 pitch, place, count, aligned;
    bool has_odd_row;

    DEVICE Target(const bq_gpu_product &product, Seat seat, int token, int skip)
    {
        int mine = threadIdx.x % 4 * 2 + keeps_second_token(), outputs = product.n >> INTERLEAVED;
        int output = INTERLEAVED ? seat.row() / 4 * 2 : seat.row();
        pitch = product.y_pitch;
        y = product.y + (u64)(u32)(SCATTERED ? 0 : token + mine) * pitch +
            (F32_OUTPUT ? 4 * (u64)output : 2 * (u32)output);
        aligned = ~((u32)(u64)y | pitch) & sizeof(Output::Bits);
        y_rows = product.y_rows + token + mine;
        place = mine - skip;
        count = output < outputs ? product.m - token - skip : 0;
        has_odd_row = output + 1 < outputs;
    }

    /* Makes the compiler do the arithmetic here. */
    DEVICE void settle()
    {
        y = once(y), pitch = once(pitch), place = once(place), count = once(count);
        if (!ODD_N && !ALIGNED_Y)
            aligned = once(aligned);
    }

    /*
     * Calls store(Whole<...>()), which says whether two neighbours can be stored at once. All lanes
     * agree. Put this way, ptxas keeps the aligned path in line.
     */
    template <class Store> DEVICE void by_alignment(Store store) const
    {
        if (!ODD_N && (ALIGNED_Y || once(aligned)))
            store(Whole<true>());
        else
            store(Whole<false>());
    }

    /* `token` counts from the thread's first. */
    template <bool WHOLE> DEVICE void put(int token, float even, float odd) const
    {
        u32 pair = F32_OUTPUT ? 0 : Activation::round_pair(even, odd);
        bool wanted = place + token < count;
        u8 *to = y + (u64)pitch * (u32)(!SCATTERED ? token : wanted ? y_rows[token] : 0);
        if (F32_OUTPUT && WHOLE) {
            store_if(wanted, to, float2{ even, odd });
        } else if (F32_OUTPUT) {
            store_if(wanted, to, __float_as_uint(even));
            store_if(wanted && has_odd_row, to + 4, __float_as_uint(odd));
        } else if (!WHOLE) {
            store_if(wanted, to, (u16)pair);
            store_if(wanted && has_odd_row, to + 2, (u16)(pair >> 16));
        } else {
            store_if(wanted, to, pair);
        }
    }
};

/* Of one value for each token, leaves the two lanes' values for the token that this lane keeps. */
DEVICE float2 trade(float first, float second)
{
    float other = __shfl_xor_sync(~0u, keeps_second_token() ? first : second, TRADING_LANE);
    return keeps_second_token() ? float2{ other, second } : float2{ first, other };
}

/* Under TOKEN_SCALES. A warp holds a tile's between its lanes, so that it waits for memory once. */
struct TokenScales {
    float held[(TOKENS + 31) / 32];

    DEVICE TokenScales(const bq_gpu_product &product, int token)
    {
#pragma unroll
        for (int i = 0; TOKEN_SCALES && i < TOKENS; i += 32)
            held[i / 32] =
                __ldcg(product.x_scales + min(token + i + (int)threadIdx.x % 32, product.m - 1));
    }

    DEVICE float2 of_chunk(int chunk) const
    {
        u32 lane = chunk % 4 * 8 + threadIdx.x % 4 * 2;
        return { __shfl_sync(~0u, held[chunk / 4], lane),
                 __shfl_sync(~0u, held[chunk / 4], lane + 1) };
    }
};

struct Writer : Target {
    float2 scale, bias;
    Epilogue function;
    const TokenScales &tokens;

    DEVICE Writer(const bq_gpu_product &product, const Target &target, const RowTerms &terms,
                  const TokenScales &token_scales)
        : Target(target), function{ product.alpha, product.limit }, tokens(token_scales)
    {
        scale =
            SCALED_SUMS ? float2{ 1, 1 } : Scales::output_scale<Activation>(once(terms.reference));
        bias = { Activation::decode(once(terms.bias[0])), Activation::decode(once(terms.bias[1])) };
    }

    template <bool WHOLE> DEVICE void store(Whole<WHOLE>, int chunk, const float *sums) const
    {
        float2 by = TOKEN_SCALES ? tokens.of_chunk(chunk) : float2();
        auto finish = [&](int token, float sum, float times, float plus) {
            return TOKEN_SCALES ? fmaf(sum * times, token ? by.y : by.x, plus)
                                : fmaf(sum, times, plus);
        };
        auto even = [&](int token) { return finish(token, sums[token], scale.x, bias.x); };
        auto odd = [&](int token) { return finish(token, sums[token + 2], scale.y, bias.y); };
        if (PAIRED) {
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
