/*
 * From a warp's totals to y. A thread has two neighbours in every 8 columns, so where y allows,
 * four lanes trade until each has all 8, and stores them at once.
 */
#pragma once
#include "fp8/multiply.cuh"
#include "quantize/blocks.cuh"
#include "tiles/epilogue.cuh"

constexpr int OUTPUTS = GATE ? ROWS / 2 : ROWS; /* of a tile */
constexpr bool REQUANTIZES = LISTED && !SCATTERED && BY_BLOCK && FUNCTION && OUTPUTS == DEPTH;

/* Applies each token's factor, for the norm that the matmul finishes. */
DEVICE void finish_norm(const Work &work, int warp, float (&totals)[TOTALS])
{
#pragma unroll
    for (int i = 0; i < 2 * STRIPS; i++) {
        int place = first_token(warp) + strip_start(0, i / 2) + threadIdx.x % 32 / 4 + i % 2 * 8;
        float factor =
            __ldcg(work.product.fusion.x_squares + min(work.token + place, work.product.m - 1));
#pragma unroll
        for (int j = 0; j < ROWS / 4; j++)
            totals[i / 2 * SUMS + j / 2 * 4 + i % 2 * 2 + j % 2] *= factor;
    }
}

/* Applies what belongs to a row of the weights: its scale, unless that was a block's, and its bias.
 */
DEVICE void finish_rows(const Work &work, float (&totals)[TOTALS])
{
    const bq_gpu_product &product = work.product;
    if (BY_BLOCK && !product.bias)
        return;
#pragma unroll
    for (int i = 0; i < ROWS / 4; i++) {
        constexpr int HELD = GROUP_ROWS / 4; /* of a group's rows, by a thread */
        RowGroup group(product, work.row_group + i / HELD);
        int own = i % HELD / 2 * 8 + threadIdx.x % 4 * 2 + i % 2;
        int row = (work.row_group + i / HELD >> PAIRED) * GROUP_ROWS + own;
        const u16 *biases = (const u16 *)product.bias + (group.is_up ? product.n : 0);
        float scale = BY_BLOCK ? 1 : group.row_scale(product, own);
        float bias = product.bias && row < product.n ? Activation::decode(biases[row]) : 0;
#pragma unroll
        for (int j = 0; j < 2 * STRIPS; j++) {
            float &total = totals[j / 2 * SUMS + i / 2 * 4 + j % 2 * 2 + i % 2];
            total = fmaf(total, scale, bias);
        }
    }
}

/* One token's outputs. Of each 8, the thread has number column(0) and column(1). */
struct Line {
    const float *totals;
    Epilogue function;

    static DEVICE int column(int which)
    {
        return INTERLEAVED ? threadIdx.x % 4 + 4 * which : threadIdx.x % 4 * 2 + which;
    }

    DEVICE float at(int cell, int which) const
    {
        if (INTERLEAVED)
            return function.of(totals[8 * cell + 4 * which], totals[8 * cell + 4 * which + 1]);
        if (!PAIRED)
            return function.of(totals[4 * cell + which]);
        const float *gate = totals + cell / 8 * 64 + cell % 8 * 4 + which;
        return function.of(gate[0], gate[32]);
    }

    DEVICE u32 pair(int cell) const
    {
        return Activation::round_pair(at(cell, 0), at(cell, 1));
    }
};

DEVICE void store_wide(const Line &line, u8 *y, int outputs)
{
#pragma unroll
    for (int first = 0; first < OUTPUTS / 8; first += 4) {
        u32 w[4];
#pragma unroll
        for (int i = 0; i < 4; i++)
            w[i] = line.pair(first + i);
        transpose(w);
        auto halves = [&](int from, bool high) {
            return high ? w[from] >> 16 | w[from + 1] & 0xFFFF0000
                        : w[from] & 0xFFFF | w[from + 1] << 16;
        };
        int cell = first + threadIdx.x % 4;
        if (8 * cell < outputs)
            ((uint4 *)y)[cell] =
                INTERLEAVED ? uint4{ halves(0, 0), halves(2, 0), halves(0, 1), halves(2, 1) }
                            : uint4{ w[0], w[1], w[2], w[3] };
    }
}

DEVICE void store_narrow(const Line &line, u8 *y, int outputs)
{
#pragma unroll
    for (int i = 0; i < OUTPUTS / 4; i++) {
        int column = i / 2 * 8 + Line::column(i % 2);
        if (column < outputs)
            ((Output::Bits *)y)[column] = Output::encode(line.at(i / 2, i % 2));
    }
}

/* A lane's codes are one cell of a record's row already, unless gate and up were interleaved. */
DEVICE uint4 in_record_order(u32 (&w)[4])
{
    u32 lane = threadIdx.x % 32, from = lane / 4 * 4 + lane % 2 * 2;
    auto from_lane = [&](u32 word, int e) {
        return __shfl_sync(~0u, word, from + e) >> lane / 2 % 2 * 8 & 0x00FF00FF;
    };
#pragma unroll
    for (int i = 0; INTERLEAVED && i < 4; i++)
        w[i] = from_lane(w[i], 0) | from_lane(w[i], 1) << 8;
    return { w[0], w[1], w[2], w[3] };
}

/* Eight cells' codes, which become two whole cells in each of four lanes. */
DEVICE uint4 encode_cells(const u32 *pairs, Divisor divisor, bool quick)
{
    u32 w[4] = {};
    auto encode_by = [&](auto divide) {
#pragma unroll
        for (int i = 0; i < 8; i++)
            w[i / 2] |= encode_pair(divide(Activation::decode(pairs[i])),
                                    divide(Activation::decode(pairs[i] >> 16)))
                        << i % 2 * 16;
    };
    if (quick)
        encode_by([&](float value) { return divisor.quickly(value); });
    else
        encode_by(divisor);
    if (ROW_RECORDS)
        return in_record_order(w);
    transpose(w);
    u32 cells[4] = {};
#pragma unroll
    for (int i = 0; i < 16; i++) {
        int lane = INTERLEAVED ? i % 4 : i % 8 / 2, which = INTERLEAVED ? i % 8 / 4 : i % 2;
        cells[i / 4] |= (w[lane] >> (i / 8 * 16 + which * 8) & 255) << i % 4 * 8;
    }
    return { cells[0], cells[1], cells[2], cells[3] };
}

/* What the quantizer would make of the outputs, once they are rounded to the activation type. */
DEVICE void store_codes(const Line &line, u8 *codes, float *scale, int outputs)
{
    u32 pairs[OUTPUTS / 8], largest = 0;
#pragma unroll
    for (int cell = 0; cell < OUTPUTS / 8; cell++)
        pairs[cell] = line.pair(cell);
    if (outputs > 0 && outputs < OUTPUTS) /* apart, or each output would get a branch */
#pragma unroll
        for (int i = 0; i < OUTPUTS / 4; i++)
            if (i / 2 * 8 + Line::column(i % 2) >= outputs)
                pairs[i / 2] &= 0xFFFF0000 >> i % 2 * 16;
    for (u32 pair : pairs) /* with each magnitude at the top */
        largest = max(largest, max(pair << 1, pair << 17));
    largest = max(largest, __shfl_xor_sync(~0u, largest, 1));
    largest = max(largest, __shfl_xor_sync(~0u, largest, 2));
    largest = magnitude_bits(Activation::decode(largest >> 17));
    float stored = scale_for(largest, 1);
    Divisor divisor(stored, 1);
    if (outputs > 0 && threadIdx.x % 4 == 0)
        *scale = stored;
#pragma unroll
    for (int half = 0; half < OUTPUTS / 64; half++) {
        uint4 cells = encode_cells(pairs + 8 * half, divisor, divisor.is_quick(largest));
        int place = 4 * half + threadIdx.x % 4;
        if ((ROW_RECORDS ? 64 * half : 16 * place) < outputs)
            ((uint4 *)codes)[place] = cells;
    }
}

DEVICE int first_output(const Work &work)
{
    return work.row_group * (GATE ? 32 : GROUP_ROWS);
}

DEVICE void store(const Extras &extras, const Work &work, int warp, const float (&totals)[TOTALS])
{
    const bq_gpu_product &product = work.product;
    int first = first_output(work), start = first_token(warp);
#pragma unroll
    for (int i = 0; i < 2 * STRIPS; i++) {
        if (work.token + start + strip_start(0, i / 2) >= product.m)
            break;
        int place = start + strip_start(0, i / 2) + threadIdx.x % 32 / 4 + i % 2 * 8;
        int token = work.token + place;
        bool wanted = place >= work.skip && token < product.m;
        u8 *y = product.y +
                (SCATTERED && wanted ? product.y_rows[token] : token) * product.y_pitch +
                first * sizeof(Output::Bits);
        int outputs = wanted ? (product.n >> INTERLEAVED) - first : 0;
        Line line = { totals + i / 2 * SUMS + i % 2 * 2, { product.alpha, product.limit } };
        if (REQUANTIZES && extras.y_codes)
            store_codes(line, extras.y_codes + token * extras.y_codes_pitch + first,
                        extras.y_scales + first / OUTPUTS * extras.y_scale_column_stride + token,
                        outputs);
        if (REQUANTIZES && !product.y)
            continue;
        if (!F32_OUTPUT && extras.wide)
            store_wide(line, y, outputs);
        else
            store_narrow(line, y, outputs);
    }
}
