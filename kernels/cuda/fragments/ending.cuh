/*
 * What follows y's sums where a matmul ends a block of a layer: the residual, and the start of the
 * next norm. A warp's 16 rows are one sum of squares, so nothing passes between warps.
 *
 * y may be the residual itself, so the compiler moves no load above a store. Each residual is
 * therefore asked for some chunks ahead of its use, by the thread that later overwrites it.
 */
#pragma once
#include "fragments/target.cuh"

/* For a thread that stores COUNT chunks in turn, from a multiple of COUNT. */
template <int COUNT> struct Ending {
    static constexpr int AHEAD = COUNT < 4 ? COUNT : 4;

    const bq_gpu_product &product;
    const Target &target;
    u32 row, token; /* the thread's first */
    u32 residuals[AHEAD][2];

    DEVICE Ending(const bq_gpu_product &product, const Target &target, Seat seat, int first_token)
        : product(product), target(target), row(seat.row()),
          token(first_token + threadIdx.x % 4 * 2)
    {
    }

    DEVICE const u8 *residual_at(u32 later) const
    {
        return product.fusion.residual + (token + later) * product.fusion.residual_pitch + 2 * row;
    }

    DEVICE void ask(int chunk, u32 (&pairs)[2]) const
    {
#pragma unroll
        for (int i = 0; i < 2; i++)
            pairs[i] = load_if(target.is_whole() && target.wants(8 * chunk + i),
                               residual_at(8 * chunk + i));
    }

    DEVICE void ask_from(int first_chunk)
    {
#pragma unroll
        for (int i = 0; RESIDUAL && i < AHEAD; i++)
            ask(first_chunk + i, residuals[i]);
    }

    /* Of the chunk's token i. */
    template <bool WHOLE> DEVICE float2 residual(int chunk, int i) const
    {
        if (WHOLE)
            return decode_pair(once(residuals[chunk % COUNT % AHEAD][i]));
        const u16 *from = (const u16 *)residual_at(8 * chunk + i);
        bool wanted = target.wants(8 * chunk + i);
        return { Activation::decode(wanted ? __ldcg(from) : 0),
                 Activation::decode(wanted && target.has_odd_row ? __ldcg(from + 1) : 0) };
    }

    /* Lanes trade first, so that each adds up one of the two tokens. Its rows may lie past n. */
    DEVICE void store_squares(int chunk, float first, float second) const
    {
        bool odd = threadIdx.x & 4;
        float sum = (odd ? second : first) + __shfl_xor_sync(~0u, odd ? first : second, 4);
        sum += __shfl_xor_sync(~0u, sum, 8);
        sum += __shfl_xor_sync(~0u, sum, 16);
        u32 later = 8 * chunk + odd, groups = square_count(product.n);
        u32 group = row / BQ_GPU_SQUARED_COLUMNS;
        bool has_token = (int)(target.place + later) >= 0 && token + later < product.m;
        store_if(threadIdx.x % 32 < 8 && group < groups && has_token,
                 (u8 *)(product.fusion.y_squares + (u64)(token + later) * groups + group),
                 __float_as_uint(sum));
    }

    /* `values` are the even and odd rows of the chunk's two tokens. */
    template <bool WHOLE> DEVICE void store(int chunk, float2 (&values)[2], float2 gain)
    {
#pragma unroll
        for (int i = 0; RESIDUAL && i < 2; i++) {
            float2 term = residual<WHOLE>(chunk, i);
            values[i] = { values[i].x + term.x, values[i].y + term.y };
        }
        if (RESIDUAL && WHOLE && chunk % COUNT + AHEAD < COUNT)
            ask(chunk + AHEAD, residuals[chunk % COUNT % AHEAD]);
        float squares[2];
#pragma unroll
        for (int i = 0; i < 2; i++) {
            u32 later = 8 * chunk + i, pair = Activation::round_pair(values[i].x, values[i].y);
            target.put_pair<WHOLE>(later, target.y + (u64)target.pitch * later, pair);
            if (!STARTS_NORM)
                continue;
            float2 y = decode_pair(pair);
            target.put_pair<WHOLE>(later,
                                   product.fusion.gained +
                                       (token + later) * product.fusion.gained_pitch + 2 * row,
                                   Activation::round_pair(y.x * gain.x, y.y * gain.y));
            squares[i] =
                row < product.n ? squares_of(y.x, ODD_N && !target.has_odd_row ? 0 : y.y) : 0;
        }
        if (STARTS_NORM)
            store_squares(chunk, squares[0], squares[1]);
    }
};
