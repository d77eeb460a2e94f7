/*
 * What follows y's sums where a matmul ends a block of a layer: the residual, and the start of the
 * next norm. A warp's 16 rows are one sum of squares, so nothing passes between warps.
 *
 * y may be the residual itself, so the compiler moves no load above a store. Each residual is
 * therefore asked for some chunks ahead of its use, by the thread that later overwrites it.
 */
#pragma once
#include "fragments/target.cuh"

/* A thread's place in an array with a row for each token. */
struct Column {
    u8 *start;
    u32 pitch;

    static DEVICE Column of(const void *array, u32 pitch, u32 token, u32 offset)
    {
        return { (u8 *)array + (u64)token * pitch + offset, pitch };
    }

    DEVICE u8 *at(u32 later) const
    {
        return start + (u64)pitch * later;
    }
};

/* For a thread that stores COUNT chunks in turn, from a multiple of COUNT. */
template <int COUNT, bool FEW_REGISTERS = false> struct Ending {
    static constexpr int MOST = FEW_REGISTERS ? 2 : 4, AHEAD = COUNT < MOST ? COUNT : MOST;

    const Target &target;
    Column residual, gained, squares;
    u32 squared; /* Target's count, for the lanes that store sums of squares */
    u32 residuals[AHEAD][2];

    DEVICE Ending(const Target &target) : target(target)
    {
    }

    /* Finds its places, and asks for the first residuals. */
    DEVICE void begin(const bq_gpu_product &product, Seat seat, int first_token, int first_chunk)
    {
        if (!RESIDUAL && !STARTS_NORM)
            return;
        const bq_gpu_fusion &fusion = product.fusion;
        u32 row = seat.row(), token = once(first_token + threadIdx.x % 4 * 2);
        residual = Column::of(fusion.residual, fusion.residual_pitch, token, 2 * row);
        gained = Column::of(fusion.gained, fusion.gained_pitch, token, 2 * row);
        squares = Column::of(fusion.y_squares, 4 * square_count(product.n), token + is_odd(),
                             row / BQ_GPU_SQUARED_COLUMNS * 4);
        bool stores = threadIdx.x % 32 < 8 && row - 2 * is_odd() < product.n;
        squared = stores ? product.m - token + target.place : 0;
#pragma unroll
        for (int i = 0; RESIDUAL && i < AHEAD; i++)
            ask(first_chunk + i, residuals[i]);
    }

    DEVICE void ask(int chunk, u32 (&pairs)[2]) const
    {
#pragma unroll
        for (int i = 0; i < 2; i++)
            pairs[i] = load_if(target.is_whole() && target.wants(8 * chunk + i),
                               residual.at(8 * chunk + i));
    }

    /* Of the chunk's token i. */
    template <bool WHOLE> DEVICE float2 take(int chunk, int i) const
    {
        if (WHOLE)
            return decode_pair(once(residuals[chunk % COUNT % AHEAD][i]));
        const u16 *from = (const u16 *)residual.at(8 * chunk + i);
        bool wanted = target.wants(8 * chunk + i);
        return { Activation::decode(wanted ? __ldcg(from) : 0),
                 Activation::decode(wanted && target.has_odd_row ? __ldcg(from + 1) : 0) };
    }

    static DEVICE bool is_odd()
    {
        return threadIdx.x & 4;
    }

    /* Lanes trade first, so that each adds up one of the two tokens. Its own rows may lie past n.
     */
    DEVICE void store_squares(int chunk, float first, float second) const
    {
        bool odd = is_odd();
        float sum = (odd ? second : first) + __shfl_xor_sync(~0u, odd ? first : second, 4);
        sum += __shfl_xor_sync(~0u, sum, 8);
        sum += __shfl_xor_sync(~0u, sum, 16);
        store_if(target.place + odd + 8 * chunk < squared, squares.at(8 * chunk),
                 __float_as_uint(sum));
    }

    /* `values` are the even and odd rows of the chunk's two tokens. */
    template <bool WHOLE> DEVICE void store(int chunk, float2 (&values)[2], float2 gain)
    {
#pragma unroll
        for (int i = 0; RESIDUAL && i < 2; i++) {
            float2 term = take<WHOLE>(chunk, i);
            values[i] = { values[i].x + term.x, values[i].y + term.y };
        }
        if (RESIDUAL && WHOLE && chunk % COUNT + AHEAD < COUNT)
            ask(chunk + AHEAD, residuals[chunk % COUNT % AHEAD]);
        float sums[2];
#pragma unroll
        for (int i = 0; i < 2; i++) {
            u32 later = 8 * chunk + i, pair = Activation::round_pair(values[i].x, values[i].y);
            target.put_pair<WHOLE>(later, target.y + (u64)target.pitch * later, pair);
            if (!STARTS_NORM)
                continue;
            float2 y = decode_pair(pair);
            target.put_pair<WHOLE>(later, gained.at(later),
                                   Activation::round_pair(y.x * gain.x, y.y * gain.y));
            sums[i] = target.count ? squares_of(y.x, ODD_N && !target.has_odd_row ? 0 : y.y) : 0;
        }
        if (STARTS_NORM)
            store_squares(chunk, sums[0], sums[1]);
    }
};
