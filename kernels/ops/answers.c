/* The float64 reference of each operation, for rows of x that share an expert. */
#include <stdlib.h>

#include "format/blocks.h"
#include "ops/ops.h"

/*
 * An error in either operand reaches the result through the function's slope, at most about 1.
 * Where a factor is zero that says that no error does, so each is taken as large as `rounding` can
 * make it.
 */
static bq_answer apply(const bq_epilogue *epilogue, double rounding, bq_answer gate, bq_answer up)
{
    double left = gate_factor(epilogue, gate.value), right = up_factor(epilogue, up.value);
    double slope =
        epilogue->function == BQ_FUNCTION_RELU2 ? 2 * hypot(gate.value, rounding * gate.terms) : 1;
    double up_terms = epilogue->gating ? up.terms : 0;
    return (bq_answer){ left * right, hypot(slope * gate.terms * hypot(right, rounding * up_terms),
                                            left * up_terms) };
}

/* Operands with one expert's whole bias. Quantized ones are decoded to `floats`, for free(). */
static bq_status find_operands(const bq_host_call *self, int64_t expert, int64_t first_row,
                               int64_t rows, bq_operands *operands, float **floats)
{
    const bq_call *call = &self->call;
    int64_t k = self->sizes.inputs, width = self->sizes.width;
    const void *bias = bq_element_at(self, call->bias, expert * width);
    if (!self->problem.quantize_activations) {
        *operands =
            (bq_operands){ NULL,           self->problem.activation,
                           rows,           bq_element_at(self, call->x, first_row * call->x_stride),
                           call->x_stride, bias };
        return BQ_OK;
    }
    float *x = *floats = calloc((size_t)(rows * k + width), sizeof *x);
    if (!x)
        return bq_no_memory();
    if (bias)
        bq_to_floats(self->problem.activation, bias, x + rows * k, (size_t)width);
    *operands = (bq_operands){ NULL, BQ_DTYPE_F32, rows, x, k, bias ? x + rows * k : NULL };
    bq_activations all = bq_call_activations(&self->problem, call);
    bq_activations some = bq_activations_rows(&all, first_row, rows);
    return bq_activations_decode(&some, x);
}

/* `array` may be NULL, for zeros. */
static bq_answer plus(bq_answer sum, bq_dtype dtype, const void *array, int64_t index)
{
    float term = 0;
    if (array)
        bq_to_floats(dtype, (const char *)array + (size_t)index * bq_dtype_bytes(dtype), &term, 1);
    return (bq_answer){ sum.value + term, hypot(sum.terms, term) };
}

/* A norm's factor comes before the bias. */
static bq_status multiply(const bq_share *share, bq_operands operands, int64_t n, bq_answer *sums)
{
    const bq_host_call *self = share->of;
    if (!bq_problem_fuses(&self->problem))
        return bq_reference_matmul(&operands, 0, n, sums);
    const bq_fused_args *fusion = &self->fusion;
    const void *bias = operands.bias;
    operands.bias = NULL;
    BQ_TRY(bq_reference_matmul(&operands, 0, n, sums));
    for (int64_t token = share->first_row; token < share->first_row + share->rows; token++) {
        double factor = fusion->x_squares ? bq_norm_factor(fusion, token, self->problem.k) : 1;
        for (int64_t i = 0; i < n; i++, sums++) {
            bq_answer normalized = { sums->value * factor, sums->terms * factor };
            *sums = plus(plus(normalized, operands.activation, bias, i), self->problem.activation,
                         fusion->residual, token * fusion->residual_stride + i);
        }
    }
    return BQ_OK;
}

/* `sums` has room for [rows, width]; separate parts fill a half each. */
static bq_status first_stage(const bq_share *share, bq_operands operands, bq_answer *sums,
                             bq_answer *answers)
{
    const bq_host_call *self = share->of;
    int64_t rows = operands.tokens;
    const bq_epilogue *epilogue = &self->epilogue;
    bool separate = epilogue->gating == BQ_GATING_SEPARATE;
    int64_t n = separate ? epilogue->width / 2 : epilogue->width;
    for (int64_t part = 0; part <= separate; part++) {
        operands.weights = self->parts[share->expert * self->sizes.parts + part];
        if (part && operands.bias)
            operands.bias =
                (const char *)operands.bias + (size_t)n * bq_dtype_bytes(operands.activation);
        BQ_TRY(multiply(share, operands, n, sums + part * rows * n));
    }
    for (int64_t row = 0; row < rows; row++) {
        const bq_answer *own = sums + row * n;
        for (int64_t i = 0; i < epilogue_outputs(epilogue); i++)
            *answers++ = apply(epilogue, bq_error_bound(self->problem.activation),
                               own[gate_column(epilogue, i)],
                               own[separate ? rows * n + i : up_column(epilogue, i)]);
    }
    return BQ_OK;
}

/* Replaces the first `rows` of x. The rest are zeroed, after serving as scratch. */
static bq_status quantize_intermediates(const bq_host_call *self, const void *given, int64_t rows,
                                        float *x)
{
    size_t count = (size_t)(rows * self->problem.intermediate);
    bq_from_floats(self->problem.activation, x, x + count, count);
    bq_status status =
        bq_quantize_intermediates(&self->problem, &self->call, given ? given : x + count, rows, x);
    memset(x + count, 0, count * sizeof *x);
    return status;
}

/* Each input goes in as two floats, a rounded value and the rest, which keep 48 of its bits. */
static bq_status down_stage(const bq_host_call *self, int64_t expert, const bq_answer *inputs,
                            const void *given, int64_t rows, bq_answer *answers)
{
    int64_t n = self->problem.hidden, k = self->problem.intermediate;
    float *x = calloc((size_t)(2 * rows * k), sizeof *x);
    bq_answer *halves = calloc((size_t)(2 * rows * n), sizeof *halves);
    bq_status status = x && halves ? BQ_OK : bq_no_memory();
    for (int64_t i = 0; status == BQ_OK && i < rows * k; i++) {
        x[i] = (float)inputs[i].value;
        x[rows * k + i] = (float)(inputs[i].value - x[i]);
    }
    if (status == BQ_OK && self->problem.quantize_activations)
        status = quantize_intermediates(self, given, rows, x);
    const bq_tensor *down = self->parts[(expert + 1) * self->sizes.parts - 1];
    if (status == BQ_OK)
        status = bq_reference_matmul(&(bq_operands){ down, BQ_DTYPE_F32, 2 * rows, x, k, NULL }, 0,
                                     n, halves);
    for (int64_t i = 0; status == BQ_OK && i < rows * n; i++) {
        float bias = 0;
        if (self->call.down_bias)
            bq_to_floats(self->problem.activation,
                         bq_element_at(self, self->call.down_bias, expert * n + i % n), &bias, 1);
        answers[i] = (bq_answer){ halves[i].value + halves[rows * n + i].value + bias,
                                  hypot(halves[i].terms, bias) };
    }
    free(x);
    free(halves);
    return status;
}

bq_status bq_answer_matmuls(const bq_share *share, bq_answer *answers)
{
    const bq_host_call *self = share->of;
    bool two = bq_has_intermediates(&self->problem);
    size_t sum_count = (size_t)(share->rows * self->sizes.width);
    bq_answer *sums = calloc(2 * sum_count, sizeof *sums);
    if (!sums)
        return bq_no_memory();
    bq_operands operands = { 0 };
    float *floats = NULL;
    bq_status status =
        find_operands(self, share->expert, share->first_row, share->rows, &operands, &floats);
    if (status == BQ_OK && (!share->intermediates || self->problem.activation == BQ_DTYPE_F16))
        status = first_stage(share, operands, sums, two ? sums + sum_count : answers);
    if (status == BQ_OK && two)
        status = down_stage(self, share->expert, sums + sum_count, share->intermediates,
                            share->rows, answers);
    free(floats);
    free(sums);
    return status;
}

/* Nothing is added up, so there are no terms to widen a bound. */
bq_status bq_answer_lookups(const bq_share *share, bq_answer *answers)
{
    const bq_tensor *table = share->of->parts[0];
    const int32_t *ids = share->of->call.ids;
    BQ_REQUIRE(ids);
    BQ_TRY(bq_tensor_check_header(table));
    bq_grid grid = bq_grid_of(table->format, table->n, table->k);
    for (int64_t row = share->first_row; row < share->first_row + share->rows; row++) {
        for (int64_t column = 0; column < table->k; column++, answers++) {
            *answers = (bq_answer){ 0, 0 };
            if (ids[row] >= 0 && ids[row] < table->n)
                bq_decode_exactly(table, &grid, ids[row], column, 1, &answers->value);
        }
    }
    return BQ_OK;
}
