/* Where in y a thread's chunks go. fragments/output.cuh describes them. */
#pragma once
#include "tiles/epilogue.cuh"
#include "tiles/tiles.cuh"

DEVICE float2 decode_pair(u32 pair)
{
    return { Activation::decode(pair), Activation::decode(pair >> 16) };
}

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
        aligned =
            ~((u32)(u64)y | pitch | other_address_bits(product.fusion)) & sizeof(Output::Bits);
        y_rows = product.y_rows + token + mine;
        place = mine - skip;
        count = output < outputs ? product.m - token - skip : 0;
        has_odd_row = output + 1 < outputs;
    }

    /* Of the arrays that are read or written beside y. */
    static DEVICE u32 other_address_bits(const bq_gpu_fusion &fusion)
    {
        return (RESIDUAL ? (u32)(u64)fusion.residual | (u32)fusion.residual_pitch : 0) |
               (STARTS_NORM ? (u32)(u64)fusion.gained | (u32)fusion.gained_pitch : 0);
    }

    DEVICE bool is_whole() const
    {
        return !ODD_N && (ALIGNED_Y || aligned);
    }

    /* `token` counts from the thread's first, here and below. */
    DEVICE bool wants(u32 token) const
    {
        return place + token < count;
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

    template <bool WHOLE> DEVICE void put_pair(u32 token, u8 *to, u32 pair) const
    {
        if (WHOLE) {
            store_if(wants(token), to, pair);
        } else {
            store_if(wants(token), to, (u16)pair);
            store_if(wants(token) && has_odd_row, to + 2, (u16)(pair >> 16));
        }
    }

    template <bool WHOLE> DEVICE void put(int token, float even, float odd) const
    {
        u32 pair = F32_OUTPUT ? 0 : Activation::round_pair(even, odd);
        bool wanted = wants(token);
        u8 *to = y + (u64)pitch * (u32)(!SCATTERED ? token : wanted ? y_rows[token] : 0);
        if (F32_OUTPUT && WHOLE) {
            store_if(wanted, to, float2{ even, odd });
        } else if (F32_OUTPUT) {
            store_if(wanted, to, __float_as_uint(even));
            store_if(wanted && has_odd_row, to + 4, __float_as_uint(odd));
        } else {
            put_pair<WHOLE>(token, to, pair);
        }
    }
};
