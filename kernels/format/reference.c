/*
 * The float64 reference, and the comparison of outputs with it.
 *
 * Weights are decoded exactly, a tile at a time, and each tile meets every token while it is in the
 * cache. An answer's additions have one fixed order, so it does not depend on which rows or tokens
 * were asked for with it.
 */
#include <inttypes.h>

#include "bq_driver.h"
#include "format/blocks.h"

enum { TILE_ROWS = 16, TILE_COLUMNS = 256, LANES = 4, STEP = 2 * LANES };

static const double MOST_FOR_A_THREAD = 2e8; /* products; more are shared among the processors */

typedef double lanes __attribute__((vector_size(LANES * sizeof(double))));

/* Zero from the last column up to a multiple of STEP. */
typedef union tile_row {
    double values[TILE_COLUMNS];
    lanes vectors[TILE_COLUMNS / LANES];
} tile_row;

static double total(const lanes *a, const lanes *b)
{
    lanes sum = *a + *b;
    return (sum[0] + sum[1]) + (sum[2] + sum[3]);
}

/* Until the last tile is done, `terms` holds the sum of squares. */
static inline __attribute__((always_inline)) void add_products(const tile_row *x,
                                                               const tile_row *weights,
                                                               int64_t rows, int64_t columns,
                                                               bq_answer *answers)
{
    for (int64_t row = 0; row < rows; row++) {
        lanes even = { 0 };
        lanes odd = { 0 };
        lanes even_squares = { 0 };
        lanes odd_squares = { 0 };
        for (int64_t i = 0; i * LANES < columns; i += 2) {
            lanes first = x->vectors[i] * weights[row].vectors[i];
            lanes second = x->vectors[i + 1] * weights[row].vectors[i + 1];
            even += first;
            odd += second;
            even_squares += first * first;
            odd_squares += second * second;
        }
        answers[row].value += total(&even, &odd);
        answers[row].terms += total(&even_squares, &odd_squares);
    }
}

static void pad(tile_row *row, int64_t columns)
{
    for (int64_t i = columns; i % STEP; i++)
        row->values[i] = 0;
}

static const void *element_at(bq_dtype dtype, const void *base, int64_t index)
{
    return (const char *)base + index * (dtype == BQ_DTYPE_F32 ? 4 : 2);
}

static void load_doubles(bq_dtype dtype, const void *from, int64_t count, double *to)
{
    float floats[TILE_COLUMNS];
    bq_to_floats(dtype, from, floats, (size_t)count);
    for (int64_t i = 0; i < count; i++)
        to[i] = floats[i];
}

/* Adds x W^T for up to TILE_ROWS rows to answers, whose tokens are `stride` apart. */
static inline __attribute__((always_inline)) void add_rows(const bq_operands *operands,
                                                           int64_t first_row, int64_t rows,
                                                           bq_answer *answers, int64_t stride)
{
    const bq_tensor *tensor = operands->weights;
    bq_grid grid = bq_grid_of(tensor->format, tensor->n, tensor->k);
    int64_t x_stride = operands->x_stride ? operands->x_stride : tensor->k;
    tile_row weights[TILE_ROWS];
    tile_row x;
    for (int64_t column = 0; column < tensor->k; column += TILE_COLUMNS) {
        int64_t columns = bq_min(TILE_COLUMNS, tensor->k - column);
        for (int64_t row = 0; row < rows; row++) {
            bq_decode_exactly(tensor, &grid, first_row + row, column, columns, weights[row].values);
            pad(&weights[row], columns);
        }
        pad(&x, columns);
        for (int64_t token = 0; token < operands->tokens; token++) {
            load_doubles(operands->activation,
                         element_at(operands->activation, operands->x, token * x_stride + column),
                         columns, x.values);
            add_products(&x, weights, rows, columns, answers + token * stride);
        }
    }
}

#ifdef __x86_64__
/* The same arithmetic in wider registers. */
__attribute__((target("avx2"))) static void add_rows_avx2(const bq_operands *operands,
                                                          int64_t first_row, int64_t rows,
                                                          bq_answer *answers, int64_t stride)
{
    add_rows(operands, first_row, rows, answers, stride);
}
#endif

static void add_rows_here(const bq_operands *operands, int64_t first_row, int64_t rows,
                          bq_answer *answers, int64_t stride)
{
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2")) {
        add_rows_avx2(operands, first_row, rows, answers, stride);
        return;
    }
#endif
    add_rows(operands, first_row, rows, answers, stride);
}

static bq_status check_operands(const bq_operands *operands, int64_t first_row, int64_t rows,
                                const bq_answer *answers)
{
    if (!operands)
        return bq_fail(BQ_ERR_INPUT, "the operands are NULL");
    bq_status status = bq_tensor_check_rows(operands->weights, first_row, rows);
    if (status != BQ_OK)
        return status;
    if ((unsigned)operands->activation > BQ_DTYPE_F32)
        return bq_fail(BQ_ERR_INPUT, "there is no activation type %d", (int)operands->activation);
    if (operands->tokens < 0 || operands->tokens > BQ_MAX_EXTENT)
        return bq_fail(BQ_ERR_INPUT, "tokens is %" PRId64 "; expected 0 to %" PRId64,
                       operands->tokens, BQ_MAX_EXTENT);
    if (operands->x_stride && operands->x_stride < operands->weights->k)
        return bq_fail(BQ_ERR_INPUT, "x_stride is %" PRId64 "; expected 0, or k or more",
                       operands->x_stride);
    if (operands->tokens && rows && (!operands->x || !answers))
        return bq_fail(BQ_ERR_INPUT, "%s is NULL", operands->x ? "answers" : "x");
    return BQ_OK;
}

typedef struct product {
    const bq_operands *operands;
    int64_t first_row, rows;
    bq_answer *answers;
} product;

static void answer_tile(void *argument, size_t tile)
{
    const product *whole = argument;
    const bq_operands *operands = whole->operands;
    int64_t row = (int64_t)tile * TILE_ROWS, count = bq_min(TILE_ROWS, whole->rows - row);
    double bias[TILE_ROWS] = { 0 };
    if (operands->bias)
        load_doubles(operands->activation,
                     element_at(operands->activation, operands->bias, whole->first_row + row),
                     count, bias);
    for (int64_t token = 0; token < operands->tokens; token++)
        for (int64_t i = 0; i < count; i++)
            whole->answers[token * whole->rows + row + i] =
                (bq_answer){ bias[i], bias[i] * bias[i] };
    add_rows_here(operands, whole->first_row + row, count, whole->answers + row, whole->rows);
}

bq_status bq_reference_matmul(const bq_operands *operands, int64_t first_row, int64_t rows,
                              bq_answer *answers)
{
    bq_status status = check_operands(operands, first_row, rows, answers);
    if (status != BQ_OK || operands->tokens == 0 || !answers)
        return status;
    product whole = { operands, first_row, rows, answers };
    size_t tiles = (size_t)bq_ceil_div(rows, TILE_ROWS);
    if ((double)rows * (double)operands->weights->k * (double)operands->tokens > MOST_FOR_A_THREAD)
        bq_fan_out(tiles, answer_tile, &whole);
    else
        for (size_t tile = 0; tile < tiles; tile++)
            answer_tile(&whole, tile);
    for (int64_t i = 0; i < operands->tokens * rows; i++)
        answers[i].terms = sqrt(answers[i].terms);
    return BQ_OK;
}

static const struct {
    double bound, floor;
} limits[] = {
    [BQ_DTYPE_BF16] = { 5e-3, 0x1p-133 },
    [BQ_DTYPE_F16] = { 7e-4, 0x1p-24 },
    [BQ_DTYPE_F32] = { 1e-5, 0x1p-149 },
};

double bq_error_bound(bq_dtype dtype)
{
    return (size_t)dtype < BQ_COUNT(limits) ? limits[dtype].bound : 0;
}

double bq_error_floor(bq_dtype dtype)
{
    return (size_t)dtype < BQ_COUNT(limits) ? limits[dtype].floor : 0;
}

static uint64_t fingerprint(uint64_t place, float output)
{
    uint64_t mixed = (place * 0x9e3779b97f4a7c15U) ^ bits_of_float(output);
    mixed = (mixed ^ (mixed >> 29)) * 0xbf58476d1ce4e5b9U;
    return mixed ^ (mixed >> 32);
}

static bq_answer answer_to(const bq_judging *in, int64_t token, const bq_answer *first_experts)
{
    if (!in->ids)
        return *first_experts;
    double value = 0, squares = 0;
    for (int64_t pick = token * in->picks; pick < (token + 1) * in->picks; pick++) {
        if (in->ids[pick] < 0)
            continue;
        const bq_answer *one = first_experts + in->ids[pick] * in->expert_stride;
        double weight = in->weights ? in->weights[pick] : 1;
        value += weight * one->value;
        squares += weight * weight * one->terms * one->terms;
    }
    return (bq_answer){ value, sqrt(squares) };
}

void bq_reference_judge(const bq_judging *judging, bq_tally *tally)
{
    const bq_judging in = *judging;
    bq_tally sums = *tally;
    float outputs[TILE_COLUMNS];
    for (int64_t token = 0; token < in.tokens; token++) {
        const bq_answer *answers = in.answers + token % in.period * in.n;
        for (int64_t row = 0; row < in.n; row += TILE_COLUMNS) {
            int64_t count = bq_min(TILE_COLUMNS, in.n - row);
            bq_to_floats(in.dtype, element_at(in.dtype, in.y, token * in.y_stride + row), outputs,
                         (size_t)count);
            for (int64_t i = 0; i < count; i++) {
                bq_answer answer = answer_to(&in, token, answers + row + i);
                double error = fabs(outputs[i] - answer.value);
                sums.error_squares += error * error;
                sums.answer_squares += answer.value * answer.value;
                sums.outliers +=
                    !(error <= in.bound * (2 * fabs(answer.value) + 8 * answer.terms) + in.floor);
                sums.checksum += fingerprint(++sums.outputs, outputs[i]);
                if (in.row_checksums)
                    in.row_checksums[token] += fingerprint((uint64_t)(row + i + 1), outputs[i]);
            }
        }
    }
    *tally = sums;
}

bq_judging bq_plain_judging(bq_dtype dtype, const void *y, int64_t y_stride,
                            const bq_answer *answers, int64_t tokens, int64_t n)
{
    return (bq_judging){ .dtype = dtype,
                         .y = y,
                         .y_stride = y_stride ? y_stride : n,
                         .tokens = tokens,
                         .n = n,
                         .bound = bq_error_bound(dtype),
                         .floor = bq_error_floor(dtype),
                         .answers = answers,
                         .period = tokens };
}

void bq_reference_compare(bq_dtype dtype, const void *y, int64_t y_stride, const bq_answer *answers,
                          int64_t tokens, int64_t n, bq_tally *tally)
{
    bq_judging judging = bq_plain_judging(dtype, y, y_stride, answers, tokens, n);
    bq_reference_judge(&judging, tally);
}

double bq_tally_error(const bq_tally *tally)
{
    return tally->error_squares == 0 ? 0 : sqrt(tally->error_squares / tally->answer_squares);
}
