/*
 * The float64 reference of the gradients. For one expert, each is a product of two matrices that
 * are laid out with the sum's index along their rows.
 */
#include <math.h>
#include <stdlib.h>

#include "bq_training.h"
#include "format/blocks.h"
#include "ops/ops.h"

enum { BLOCK = 32, SIDE = 64 };

/* Floats, in rows that are padded with zeros to whole blocks. After a failure, values is NULL. */
typedef struct matrix {
    float *values;
    int64_t rows, columns, stride;
} matrix;

static matrix zeros(int64_t rows, int64_t columns)
{
    int64_t stride = bq_ceil_div(columns, BLOCK) * BLOCK;
    return (matrix){ calloc((size_t)(rows * stride), sizeof(float)), rows, columns, stride };
}

static matrix load(const uint16_t *first, int64_t rows, int64_t columns, int64_t stride)
{
    matrix loaded = zeros(rows, columns);
    for (int64_t row = 0; loaded.values && row < rows; row++)
        bq_to_floats(BQ_DTYPE_BF16, first + row * stride, loaded.values + row * loaded.stride,
                     (size_t)columns);
    return loaded;
}

/* This and `rounded` use up their argument. */
static matrix transposed(matrix from)
{
    if (!from.values)
        return from;
    matrix to = zeros(from.columns, from.rows);
    for (int64_t first = 0; to.values && first < from.rows; first += SIDE)
        for (int64_t column = 0; column < from.columns; column++)
            for (int64_t row = first; row < bq_min(first + SIDE, from.rows); row++)
                to.values[column * to.stride + row] = from.values[row * from.stride + column];
    free(from.values);
    return to;
}

static matrix rounded(bool wanted, matrix from)
{
    if (!wanted || !from.values)
        return from;
    matrix to = zeros(from.rows, from.columns);
    bq_activations rows = { BQ_FORMAT_MXFP8, BQ_DTYPE_F32, .rows = from.rows, .k = from.stride,
                            .x = from.values };
    if (to.values && bq_activations_decode(&rows, to.values) != BQ_OK) {
        free(to.values);
        to.values = NULL;
    }
    free(from.values);
    return to;
}

static bq_answer dot(const float *left, const float *right, int64_t count)
{
    double sum = 0, squares = 0;
    for (int64_t i = 0; i < count; i++) {
        double term = (double)left[i] * right[i];
        sum += term;
        squares += term * term;
    }
    return (bq_answer){ sum, sqrt(squares) };
}

static bq_status answer_expert(const bq_problem *problem, const bq_args *args, int64_t expert,
                               int64_t first, int64_t count, bq_answer *answers)
{
    int64_t n = problem->n, k = problem->k, stride = args->x_stride ? args->x_stride : n;
    bool of_weights = problem->op == BQ_OP_WEIGHT_GRADIENT;
    bool quantized = problem->backward_override == BQ_BACKWARD_QUANTIZED;
    bool dequantized = problem->backward_override == BQ_BACKWARD_DEQUANTIZED;
    const uint16_t *saved = (const uint16_t *)args->saved + (of_weights ? first : expert * n) * k;

    matrix dy = load((const uint16_t *)args->x + first * stride, count, n, stride);
    matrix left = rounded(quantized, of_weights ? transposed(dy) : dy);
    matrix forward = rounded(dequantized, load(saved, of_weights ? count : n, k, k));
    matrix right = rounded(quantized, transposed(forward));
    bq_status status = left.values && right.values ? BQ_OK : bq_no_memory();
    answers += (of_weights ? expert * n : first) * k;
    for (int64_t column = 0; status == BQ_OK && column < k; column++)
        for (int64_t row = 0; row < left.rows; row++)
            answers[row * k + column] = dot(left.values + row * left.stride,
                                            right.values + column * right.stride, left.columns);
    free(left.values);
    free(right.values);
    return status;
}

bq_status bq_reference_gradient(const bq_problem *problem, const bq_args *args, bq_answer *answers)
{
    BQ_REQUIRE(answers);
    bq_problem ours;
    bq_args call;
    BQ_TRY(bq_problem_read(problem, &ours));
    BQ_TRY(bq_struct_read("bq_args", args, &call, sizeof call));
    BQ_TRY(bq_check_tokens(call.tokens, 0));
    if (!bq_is_gradient(ours.op))
        return bq_fail(BQ_ERR_INPUT, "%s is not a gradient", bq_operation_name((int)ours.op));
    if (call.tokens && (!call.x || !call.saved || !call.offsets))
        return bq_fail(BQ_ERR_INPUT, "a gradient needs x, saved and offsets");

    bq_geometry sizes = bq_problem_geometry(&ours);
    for (int64_t i = 0; i < bq_output_rows(&sizes, call.tokens) * ours.k; i++)
        answers[i] = sizes.fixed_rows ? (bq_answer){ 0, 0 } : (bq_answer){ NAN, NAN };
    for (int64_t i = 0, start = 0; call.tokens && i <= ours.experts; i++) {
        int64_t end = bq_min(call.offsets[i], call.tokens);
        if (end <= start)
            continue;
        if (i > 0)
            BQ_TRY(answer_expert(&ours, &call, i - 1, start, end - start, answers));
        start = end;
    }
    return BQ_OK;
}
