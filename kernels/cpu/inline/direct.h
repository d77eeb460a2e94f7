/*
 * The kernel for a few tokens: dot products with the lanes along K, from codes to registers.
 *
 * Each lane stays within one block for a whole step, so its scale multiplies the step's sum and not
 * each weight. Rows that run together are far apart, which makes each a long stream for the
 * prefetchers.
 *
 * The including file defines INLINE, TARGET, LANES, PER_WORD, `floats`, `words`, the slicing FP4,
 * and the functions e2m1_slices, broadcast, multiply_add, add_products, spread_bytes and add_lanes.
 * It adds the slicing FP8 and e4m3_slices, or else defines STORES_HALVES and what halves.h needs.
 */

enum { MOST_ROWS = 4, MOST_SLICES = 8 };

/* How far ahead lines are asked into the first and second caches. */
enum { NEAR_BYTES = 256, FAR_BYTES = 2048 };

#ifdef STORES_HALVES
#include "cpu/inline/halves.h"
#endif

INLINE bool has_bytes(bq_cpu_coding coding)
{
    return coding == CODING_FP8 || coding == CODING_MXFP8;
}

INLINE int slices_of(bq_cpu_coding coding)
{
    return has_bytes(coding) ? FP8.slices : FP4.slices;
}

INLINE int step_columns(bq_cpu_coding coding)
{
    return slices_of(coding) * LANES * PER_WORD;
}

INLINE int block_columns(bq_cpu_coding coding)
{
    return coding == CODING_NVFP4 ? 16 : 32;
}

/* Makes spread_bytes put each lane's scale in its top byte, over zeros. */
INLINE words scale_picks(bq_cpu_coding coding)
{
    words lane = { 0 };
    UNROLLED
    for (uint32_t i = 0; i < LANES; i++)
        lane[i] = i;
    uint32_t lanes_per_block = (uint32_t)(LANES * block_columns(coding) / step_columns(coding));
    return lane / lanes_per_block << 24 | 0x808080;
}

INLINE floats step_scales(bq_cpu_coding coding, const bq_cpu_row *row, size_t step)
{
    if (coding == CODING_FP8)
        return broadcast(float_scale_at(row, (int64_t)step * step_columns(coding)));
    const uint8_t *scales =
        row->scales + step * (size_t)(step_columns(coding) / block_columns(coding));
    __builtin_prefetch(scales + NEAR_BYTES);
    int64_t bytes;
    memcpy(&bytes, scales, sizeof bytes);
    words codes = spread_bytes(bytes, scale_picks(coding));
    if (coding == CODING_NVFP4)
        return (floats)(codes >> 4 & 0x07f00000) * 0x1p120f;
    return (floats)(codes >> 1); /* byte 0 becomes zero, so launch.c checks its block is zeros */
}

INLINE void add_step(bq_cpu_coding coding, int tokens, const bq_cpu_row *row, size_t step,
                     const floats *x, int64_t x_stride, floats totals[DIRECT_TOKENS])
{
    const uint8_t *codes = row->codes + step * (size_t)(step_columns(coding) >> !has_bytes(coding));
    __builtin_prefetch(codes + NEAR_BYTES);
    __builtin_prefetch(codes + FAR_BYTES, 0, 2);
    floats weights[MOST_SLICES];
#ifndef STORES_HALVES
    if (has_bytes(coding))
        e4m3_slices(codes, weights);
#endif
    if (!has_bytes(coding))
        e2m1_slices(codes, weights);
    floats scales = step_scales(coding, row, step);
    UNROLLED
    for (int token = 0; token < tokens; token++) {
        const floats *mine = x + token * x_stride + step * (size_t)slices_of(coding);
        floats sum = { 0 };
        UNROLLED
        for (int slice = 0; slice < slices_of(coding); slice++)
            sum = add_products(weights[slice], mine[slice], sum);
        totals[token] = multiply_add(sum, scales, totals[token]);
    }
}

INLINE void add_steps(bq_cpu_coding coding, int tokens, int rows, const bq_cpu_row *row,
                      bq_cpu_span columns, const floats *x, int64_t x_stride,
                      floats totals[][DIRECT_TOKENS])
{
#ifdef STORES_HALVES
    if (has_bytes(coding)) {
        add_lines(coding, tokens, rows, row, columns, x, x_stride, totals);
        return;
    }
#endif
    size_t end = (size_t)bq_ceil_div(columns.first + columns.count, step_columns(coding));
    for (size_t step = (size_t)(columns.first / step_columns(coding)); step < end; step++) {
        UNROLLED
        for (int i = 0; i < rows; i++)
            add_step(coding, tokens, &row[i], step, x, x_stride, totals[i]);
    }
}

INLINE void direct_block(bq_cpu_coding coding, int tokens, int rows, const bq_cpu_product *product,
                         int64_t first_token)
{
    bq_cpu_span span = product->sums.rows;
    int64_t spacing = bq_ceil_div(span.count, rows), x_stride = product->x_stride / LANES;
    const floats *x = (const floats *)product->x + first_token * x_stride;
    float *sums = product->sums.values + first_token * span.count;

    for (int64_t first = 0; first < spacing; first++) {
        bq_cpu_row row[MOST_ROWS];
        floats totals[MOST_ROWS][DIRECT_TOKENS];
        UNROLLED
        for (int i = 0; i < rows; i++) {
            row[i] = row_at(coding, product->weights,
                            span.first + bq_min(first + i * spacing, span.count - 1));
            UNROLLED
            for (int token = 0; token < tokens; token++)
                totals[i][token] = (floats){ 0 };
        }
        add_steps(coding, tokens, rows, row, product->columns, x, x_stride, totals);
        UNROLLED
        for (int i = 0; i < rows * tokens; i++) {
            int64_t place = first + i / tokens * spacing;
            if (place < span.count)
                sums[i % tokens * span.count + place] += add_lanes(totals[i / tokens][i % tokens]) *
                                                         product->weights->tensor.tensor_scale;
        }
    }
}

INLINE void direct_tokens(bq_cpu_coding coding, const bq_cpu_product *product)
{
    int64_t first = 0, count = product->sums.tokens.count;
    for (; first + DIRECT_TOKENS <= count; first += DIRECT_TOKENS)
        direct_block(coding, DIRECT_TOKENS, 2, product, first);
    if (count & 2)
        direct_block(coding, 2, 2, product, first);
    if (count & 1 && product->unroll == MOST_ROWS)
        direct_block(coding, 1, MOST_ROWS, product, count - 1);
    else if (count & 1)
        direct_block(coding, 1, 2, product, count - 1);
}

static TARGET void direct_fp8(const bq_cpu_product *product)
{
    direct_tokens(CODING_FP8, product);
}

static TARGET void direct_mxfp8(const bq_cpu_product *product)
{
    direct_tokens(CODING_MXFP8, product);
}

static TARGET void direct_mxfp4(const bq_cpu_product *product)
{
    direct_tokens(CODING_MXFP4, product);
}

static TARGET void direct_nvfp4(const bq_cpu_product *product)
{
    direct_tokens(CODING_NVFP4, product);
}

/* In one function, the compiler would leave the inner loops too few registers. */
static void add_direct(const bq_cpu_product *product)
{
    static void (*const by_coding[])(const bq_cpu_product *) = {
        [CODING_FP8] = direct_fp8,
        [CODING_MXFP8] = direct_mxfp8,
        [CODING_MXFP4] = direct_mxfp4,
        [CODING_NVFP4] = direct_nvfp4,
    };
    by_coding[coding_of(&product->weights->grid)](product);
}
