/*
 * The affine formats: w = scale q + bias, with a pair of floats for each group of a row. Eight
 * codes always fill whole bytes, so they are read and written an octet at a time.
 */
#include <float.h>
#include <inttypes.h>

#include "bq_driver.h"
#include "format/blocks.h"

enum { OCTET = 8 };

typedef struct pair {
    float scale, bias;
} pair;

static uint64_t read_octet(const uint8_t *codes, int bits)
{
    uint64_t word = 0;
    for (int byte = 0; byte < bits; byte++)
        word |= (uint64_t)codes[byte] << 8 * byte;
    return word;
}

static int largest_code(const bq_grid *grid)
{
    return (1 << grid->code_bits) - 1;
}

void bq_affine_decode(const bq_tensor *tensor, const bq_grid *grid, int64_t row, int64_t column,
                      int64_t count, double *values)
{
    const uint8_t *codes = (const uint8_t *)tensor->codes + row * grid->row_bytes;
    const pair *groups = (const pair *)tensor->scales + row * grid->columns;
    int bits = grid->code_bits, shift = __builtin_ctzll((uint64_t)grid->block_columns);
    for (int64_t end = column + count; column < end;) {
        uint64_t word = read_octet(codes + column / OCTET * bits, bits) >> column % OCTET * bits;
        pair group = groups[column >> shift];
        for (int64_t stop = bq_min(end, (column / OCTET + 1) * OCTET); column < stop; column++) {
            *values++ =
                (double)group.scale * (int)(word & (uint64_t)largest_code(grid)) + group.bias;
            word >>= bits;
        }
    }
}

bq_status bq_affine_check(const bq_tensor *tensor, const bq_grid *grid)
{
    const pair *groups = tensor->scales;
    for (int64_t i = 0; i < grid->rows * grid->columns; i++) {
        double last = (double)groups[i].scale * largest_code(grid) + groups[i].bias;
        if (!(fabs(last) <= FLT_MAX))
            return bq_fail(
                BQ_ERR_INPUT,
                "the scale and bias at row %" PRId64 ", column %" PRId64
                " of the weights are %g and %g; expected every code to be a finite float",
                i / grid->columns, i % grid->columns * grid->block_columns, groups[i].scale,
                groups[i].bias);
    }
    return BQ_OK;
}

/* Code 0 is the group's least value, and the last code its greatest, or just under. */
static pair fit(const float *values, const bq_grid *grid)
{
    float least = values[0], greatest = values[0];
    for (int64_t i = 1; i < grid->block_columns; i++) {
        least = fminf(least, values[i]);
        greatest = fmaxf(greatest, values[i]);
    }
    double step = ((double)greatest - least) / largest_code(grid);
    float scale = (float)step;
    return (pair){ scale > step ? nextafterf(scale, 0) : scale, least };
}

static void encode_octet(const float *values, const bq_grid *grid, pair group, uint8_t *codes)
{
    uint64_t word = 0;
    for (int i = 0; group.scale > 0 && i < OCTET; i++) {
        double code = rint(((double)values[i] - group.bias) / group.scale);
        word |= (uint64_t)fmin(code, largest_code(grid)) << i * grid->code_bits;
    }
    for (int byte = 0; byte < grid->code_bits; byte++)
        codes[byte] = (uint8_t)(word >> 8 * byte);
}

void bq_affine_quantize(const float *values, const bq_grid *grid, bq_tensor *tensor)
{
    pair *groups = tensor->scales;
    for (int64_t i = 0; i < grid->rows * grid->columns; i++) {
        int64_t first = i * grid->block_columns;
        groups[i] = fit(values + first, grid);
        for (int64_t at = first; at < first + grid->block_columns; at += OCTET)
            encode_octet(values + at, grid, groups[i],
                         (uint8_t *)tensor->codes + at / OCTET * grid->code_bits);
    }
}
