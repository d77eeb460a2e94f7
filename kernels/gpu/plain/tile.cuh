/*
 * y = x W^T + bias in FP32, for any scales, activation type and alignment, in any form of
 * tiles/form.cuh but DECODED.
 *
 * A block takes 64 rows and TOKENS tokens. Its K_GROUPS of 128 threads take records in turn, each
 * thread the weights that it would hold for the tensor cores. A record's products are added up
 * apart, which keeps the rounding error of a long row small.
 */
#pragma once
#include "tiles/epilogue.cuh"
#include "tiles/tiles.cuh"

typedef Activation::Bits Element;

/* One record's columns of x, as [token][step][lane % 4][the four columns that such lanes hold]. */
DEVICE void stage_x(const bq_gpu_product &product, int token, int slab, float *staged)
{
    int column = threadIdx.x % 64;
    int place = column / 16 * 16 + column % 8 / 2 * 4 + column % 16 / 8 * 2 + column % 2;
#pragma unroll
    for (int i = threadIdx.x % 128 / 64; i < TOKENS; i += 2) {
        const INPUT::Bits *x = (const INPUT::Bits *)(product.x + (token + i) * product.x_pitch);
        bool inside = token + i < product.m && slab * 64 + column < product.k;
        staged[i * 64 + place] = inside ? INPUT::decode(x[slab * 64 + column]) : 0;
    }
}

DEVICE void multiply(const ExactSlice &slice, Reference reference, float factor,
                     const float *staged, float (&sums)[TOKENS][2])
{
    float w[4][4][2];
#pragma unroll
    for (int step = 0; step < 4; step++)
        slice.values(step, reference, factor, w[step]);
#pragma unroll
    for (int token = 0; token < TOKENS; token++) {
        float part[2] = {};
#pragma unroll
        for (int step = 0; step < 4; step++) {
            float4 x = ((const float4 *)staged)[token * 16 + step * 4 + threadIdx.x % 4];
#pragma unroll
            for (int odd = 0; odd < 2; odd++) {
                part[odd] = fmaf(x.x, w[step][odd][0], part[odd]);
                part[odd] = fmaf(x.y, w[step][odd][1], part[odd]);
                part[odd] = fmaf(x.z, w[step][2 + odd][0], part[odd]);
                part[odd] = fmaf(x.w, w[step][2 + odd][1], part[odd]);
            }
        }
        sums[token][0] += part[0], sums[token][1] += part[1];
    }
}

/* Leaves a group's sums as [token][place], where a thread's rows have places 2 (thread / 4) on. */
DEVICE void add_lanes(const float (&sums)[TOKENS][2], float *totals)
{
#pragma unroll
    for (int i = 0; i < 2 * TOKENS; i++) {
        float sum = sums[i / 2][i % 2];
        sum += __shfl_xor_sync(~0u, sum, 1);
        sum += __shfl_xor_sync(~0u, sum, 2);
        if (threadIdx.x % 4 == 0)
            totals[i / 2 * 64 + threadIdx.x % 128 / 2 + i % 2] = sum;
    }
}

/* `factor` is that of the token's norm. */
DEVICE float total(const bq_gpu_product &product, float factor, int token, int place,
                   int row_in_bias)
{
    float bias =
        product.bias ? Activation::decode(((const Element *)product.bias)[row_in_bias]) : 0;
    float sum = FINISHES_NORM ? 0 : bias;
    for (int group = 0; group < K_GROUPS; group++)
        sum += ((const float *)shared)[(group * TOKENS + token) * 64 + place];
    return FINISHES_NORM ? fmaf(sum, factor, bias) : sum;
}

DEVICE void store(const bq_gpu_product &product, int first_token)
{
    constexpr int OUTPUTS = GATE ? 32 : 64; /* of a block */
    Epilogue function = { product.alpha, product.limit };
    for (int i = threadIdx.x; i < TOKENS * OUTPUTS; i += 128 * K_GROUPS) {
        int token = i / OUTPUTS, own = i % OUTPUTS, output = blockIdx.x * OUTPUTS + own;
        if (output >= product.n >> INTERLEAVED || first_token + token >= product.m)
            continue;
        int place = PAIRED ? own / 8 * 16 + own % 8 : own << INTERLEAVED;
        int row = output << INTERLEAVED;
        float factor = FINISHES_NORM ? product.fusion.x_squares[first_token + token] : 1;
        float gate = total(product, factor, token, place, row);
        float value =
            PAIRED ? function.of(gate, total(product, factor, token, place + 8, row + product.n))
            : INTERLEAVED ? function.of(gate, total(product, factor, token, place + 1, row + 1))
                          : function.of(gate);
        token = SCATTERED ? product.y_rows[first_token + token] : first_token + token;
        ((Output::Bits *)(product.y + token * product.y_pitch))[output] = Output::encode(value);
    }
}

DEVICE void multiply_tile(const bq_gpu_product &product, int token)
{
    Seat seat = Seat::of(blockIdx.x);
    u32 group = threadIdx.x / 128;
    float *mine = (float *)shared + group * TOKENS * 64;
    Reference reference = load_reference(seat.tail(product), seat.row_in_tail(product));
    float factor = ((const bq_gpu_header *)seat.tail(product))->tensor_scale;
    auto slice_at = [&](int slab) {
        slab = min(slab, product.slabs - 1);
        return ExactSlice::of_record(record_at(product, seat.row_group, slab), seat.thread, slab,
                                     seat.tail(product), seat.row_in_tail(product));
    };
    float sums[TOKENS][2] = {};
    ExactSlice next = slice_at(group);
    for (int slab = group; slab - (int)group < product.slabs; slab += K_GROUPS) {
        ExactSlice slice = next;
        next = slice_at(slab + K_GROUPS);
        stage_x(product, token, slab, mine);
        __syncthreads();
        if (slab < product.slabs)
            multiply(slice, reference, factor, mine, sums);
        __syncthreads();
    }
    add_lanes(sums, mine);
    __syncthreads();
    store(product, token);
    __syncthreads();
}
