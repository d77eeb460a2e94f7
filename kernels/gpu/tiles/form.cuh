/*
 * What a matmul does beyond y = x W^T + bias. The host defines these, and ODD_N for an odd number
 * of outputs:
 *
 *     FUNCTION, GATE   the epilogue; see epilogue.cuh
 *     F32_OUTPUT       y is float
 *     LISTED           token tiles come from a list on the device, each with its own expert
 *     SCATTERED        and row t of the result goes to row y_rows[t] of y
 *     DIRECT           instead, each row is a token tile, and finds its expert among the ids
 *     DECODED          the records were decoded beforehand; see weights.cuh
 *     ALIGNED_Y        y is known to be aligned
 *     INPUT            the type of x
 *     SCALED_X         each row of x has a factor left to apply; see chain/floats.c
 */
#pragma once
#include "target/sync.cuh"
#include "tiles/fusion.cuh"
#include "tiles/slots.cuh"

constexpr bool ROUTED = LISTED || DIRECT;

/* Gate and up lie in records of their own, or in alternate rows. */
constexpr bool PAIRED = GATE == BQ_GPU_GATE_PAIRED, INTERLEAVED = GATE == BQ_GPU_GATE_INTERLEAVED;

/*
 * The share of a record that a thread multiplies. Under PAIRED, even row groups are the gate's and
 * odd ones up's, and two teams divide both: lanes 0 to 15 hold 8 rows of the gate, and lanes 16 to
 * 31 the same rows of up. So the function needs no more than a shuffle.
 */
struct Seat {
    u32 row_group, thread;

    /* For the team of 128 threads that would otherwise have `own` to itself. */
    static DEVICE Seat of(u32 own, u32 thread = threadIdx.x % 128)
    {
        if (!PAIRED)
            return { own, thread };
        return { own / 2 * 2 + thread / 16 % 2, own % 2 * 64 + thread / 32 * 16 + thread % 16 };
    }

    DEVICE bool is_up() const
    {
        return PAIRED && row_group % 2;
    }

    DEVICE int row() const /* the even one of its two */
    {
        return (row_group >> PAIRED) * 64 + thread / 4 * 2;
    }

    DEVICE const u8 *tail(const bq_gpu_product &product) const
    {
        return product.tail + (is_up() ? product.up_tail : 0);
    }

    DEVICE int row_in_tail(const bq_gpu_product &product) const
    {
        return row() + (is_up() ? product.up_row : 0);
    }

    DEVICE int row_in_bias(const bq_gpu_product &product) const
    {
        return row() + (is_up() ? product.n : 0);
    }
};

/* Acquiring also drops what L1 holds of an earlier call's list. */
DEVICE u32 count_token_tiles(const bq_gpu_product &product)
{
    return (u32)load_acquire((const u8 *)product.list);
}

/* Under DIRECT, `active` is the row of x, and a skipped row's tile is empty. */
DEVICE bq_gpu_token_tile token_tile_at(const bq_gpu_product &product, u32 index)
{
    if (DIRECT) {
        u32 rows = product.slots.slot_rows, slot = rows > 1 ? index / rows : index;
        u32 expert = expert_of(product.slots, slot), x_slot = x_slot_of(product.slots, slot);
        return { (int)expert, (int)(index + (x_slot - slot) * rows), (int)index,
                 expert != SKIPPED };
    }
    uint4 words = *(const uint4 *)(product.list->tiles + index);
    return { (int)words.x, (int)words.y, (int)words.z, (int)words.w };
}

/* The product as one token tile sees it: with its expert's weights, and ending where it does. */
DEVICE bq_gpu_product narrowed(bq_gpu_product product, const bq_gpu_token_tile &tile)
{
    product.weights += (DECODED ? tile.active : tile.expert) * product.weights_pitch;
    product.tail += tile.expert * product.tail_pitch;
    if (product.bias)
        product.bias = (const Activation::Bits *)product.bias +
                       (u64)(u32)tile.expert * (u32)(product.n << PAIRED);
    if (DIRECT)
        product.x += (tile.active - tile.first) * product.x_pitch;
    product.m = tile.first + tile.count;
    return product;
}
