/*
 * The float64 reference of a whole call: routing, matmuls, function and weighted sum. It is built
 * on bq_reference_matmul, takes arguments as bq_op_run does, and routes a row at a time.
 */
#include <stdlib.h>

#include "format/blocks.h"
#include "format/epilogue.h"
#include "runtime/runtime.h"

typedef struct layer {
    bq_problem problem;
    bq_geometry sizes;
    bq_epilogue epilogue;
    const bq_tensor *const *parts;
    bq_call call;
} layer;

static bq_status check_parts(const layer *self, size_t count)
{
    BQ_TRY(bq_check_part_count(&self->problem, self->parts, count));
    for (size_t i = 0; i < count; i++) {
        const bq_tensor *part = self->parts[i];
        bq_weight wanted = { .problem =
                                 bq_problem_part(&self->problem, (int64_t)i % self->sizes.parts) };
        BQ_REQUIRE(part);
        BQ_TRY(bq_weight_matches(&wanted, "a part", part->format, part->n, part->k));
    }
    return BQ_OK;
}

static bq_status read_layer(const bq_problem *problem, const bq_tensor *const *parts, size_t count,
                            const bq_args *theirs, layer *self)
{
    bq_args args;
    BQ_TRY(bq_problem_read(problem, &self->problem));
    if (bq_is_gradient(self->problem.op)) {
        bq_fail(BQ_ERR_INPUT, "the reference of a gradient is bq_reference_gradient");
        return BQ_ERR_INPUT;
    }
    BQ_TRY(bq_struct_read("bq_args", theirs, &args, sizeof args));
    BQ_TRY(bq_check_tokens(args.tokens, 0));
    self->sizes = bq_problem_geometry(problem);
    self->parts = parts;
    bq_call call = { .tokens = args.tokens,
                     .x = args.x,
                     .bias = args.bias,
                     .x_stride = args.x_stride ? args.x_stride : self->sizes.inputs };
    BQ_TRY(bq_routing_read(&self->problem, &args, &call));
    BQ_TRY(bq_scaling_read(&self->problem, &args, &call));
    BQ_TRY(bq_scaling_require(&self->problem, &call));
    self->call = call;
    self->epilogue = (bq_epilogue){ self->problem.function, self->problem.gating, self->sizes.width,
                                    self->call.swiglu_alpha, self->call.swiglu_limit };
    if (self->sizes.inputs)
        BQ_REQUIRE(args.x);
    return check_parts(self, count);
}

static const void *element_at(const layer *self, const void *array, int64_t index)
{
    return array ? (const char *)array + (size_t)index * bq_dtype_bytes(self->problem.activation)
                 : NULL;
}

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
static bq_status find_operands(const layer *self, int64_t expert, int64_t first_row, int64_t rows,
                               bq_operands *operands, float **floats)
{
    const bq_call *call = &self->call;
    int64_t k = self->sizes.inputs, width = self->sizes.width;
    const void *bias = element_at(self, call->bias, expert * width);
    if (!self->problem.quantize_activations) {
        *operands =
            (bq_operands){ NULL,           self->problem.activation,
                           rows,           element_at(self, call->x, first_row * call->x_stride),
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

/* `sums` has room for [rows, width]; separate parts fill a half each. */
static bq_status first_stage(const layer *self, int64_t expert, bq_operands operands,
                             bq_answer *sums, bq_answer *answers)
{
    int64_t rows = operands.tokens;
    const bq_epilogue *epilogue = &self->epilogue;
    bool separate = epilogue->gating == BQ_GATING_SEPARATE;
    int64_t n = separate ? epilogue->width / 2 : epilogue->width;
    for (int64_t part = 0; part <= separate; part++) {
        operands.weights = self->parts[expert * self->sizes.parts + part];
        if (part && operands.bias)
            operands.bias =
                (const char *)operands.bias + (size_t)n * bq_dtype_bytes(operands.activation);
        BQ_TRY(bq_reference_matmul(&operands, 0, n, sums + part * rows * n));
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
static bq_status quantize_intermediates(const layer *self, const void *given, int64_t rows,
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
static bq_status down_stage(const layer *self, int64_t expert, const bq_answer *inputs,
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
                         element_at(self, self->call.down_bias, expert * n + i % n), &bias, 1);
        answers[i] = (bq_answer){ halves[i].value + halves[rows * n + i].value + bias,
                                  hypot(halves[i].terms, bias) };
    }
    free(x);
    free(halves);
    return status;
}

/* `given` is NULL, or the intermediates that stand in for the first stage's where finite. */
static bq_status run_expert(const layer *self, int64_t expert, int64_t first_row, int64_t rows,
                            const void *given, bq_answer *answers)
{
    bool moe = self->problem.op == BQ_OP_MOE;
    size_t sum_count = (size_t)(rows * self->sizes.width);
    bq_answer *sums = calloc(2 * sum_count, sizeof *sums);
    if (!sums)
        return bq_no_memory();
    bq_operands operands = { 0 };
    float *floats = NULL;
    bq_status status = find_operands(self, expert, first_row, rows, &operands, &floats);
    if (status == BQ_OK && (!given || self->problem.activation == BQ_DTYPE_F16))
        status = first_stage(self, expert, operands, sums, moe ? sums + sum_count : answers);
    if (status == BQ_OK && moe)
        status = down_stage(self, expert, sums + sum_count, given, rows, answers);
    free(floats);
    free(sums);
    return status;
}

bq_status bq_reference_expert(const bq_problem *problem, const bq_tensor *const *parts,
                              size_t count, const bq_args *args, int64_t expert, bq_answer *answers)
{
    BQ_REQUIRE(answers);
    layer self;
    BQ_TRY(read_layer(problem, parts, count, args, &self));
    if (expert < 0 || expert >= self.problem.experts + (self.problem.op == BQ_OP_DENSE))
        return bq_fail(BQ_ERR_INPUT, "there is no expert %" PRId64, expert);
    return self.call.tokens ? run_expert(&self, expert, 0, self.call.tokens, NULL, answers) : BQ_OK;
}

/* A row belongs to the expert before the first offset that lies beyond it. */
static int64_t expert_of(const layer *self, int64_t row)
{
    const bq_call *call = &self->call;
    int64_t slot = row / call->slot_rows;
    if (!call->offsets)
        return call->ids ? call->ids[slot] : slot % self->sizes.experts;
    int64_t beyond = 0;
    while (beyond <= self->sizes.experts && call->offsets[beyond] <= row)
        beyond++;
    return beyond - 1;
}

static bq_status answer_row(const layer *self, int64_t row, bq_answer *answers)
{
    const bq_call *call = &self->call;
    int64_t slot = row / call->slot_rows, slots = call->tokens / call->slot_rows;
    int64_t x_slot = call->x_ids ? call->x_ids[slot] : slot * call->x_slots / slots;
    int64_t expert = expert_of(self, row);
    if (expert >= 0 && expert < self->sizes.experts && x_slot >= 0 && x_slot < call->x_slots)
        return run_expert(self, expert, x_slot * call->slot_rows + row % call->slot_rows, 1, NULL,
                          answers);
    for (int64_t i = 0; i < self->sizes.outputs; i++)
        answers[i] = (bq_answer){ NAN, NAN };
    return BQ_OK;
}

static bq_status answer_token(const layer *self, int64_t token, bq_answer *one, bq_answer *answers)
{
    BQ_REQUIRE(self->call.ids);
    BQ_REQUIRE(self->call.routing_weights);
    for (int64_t i = 0; i < self->sizes.outputs; i++)
        answers[i] = (bq_answer){ 0, 0 };
    for (int64_t pick = token * self->sizes.picks; pick < (token + 1) * self->sizes.picks; pick++) {
        int64_t expert = self->call.ids[pick];
        if (expert < 0 || expert >= self->sizes.experts)
            continue;
        double weight = self->call.routing_weights[pick];
        const void *given =
            element_at(self, self->call.intermediates, pick * self->problem.intermediate);
        BQ_TRY(run_expert(self, expert, token, 1, given, one));
        for (int64_t i = 0; i < self->sizes.outputs; i++)
            answers[i] = (bq_answer){ answers[i].value + weight * one[i].value,
                                      hypot(answers[i].terms, weight * one[i].terms) };
    }
    return BQ_OK;
}

/* Nothing is added up, so there are no terms to widen a bound. */
static void look_up(const layer *self, bq_answer *answers)
{
    const bq_tensor *table = self->parts[0];
    bq_grid grid = bq_grid_of(table->format, table->n, table->k);
    for (const int32_t *id = self->call.ids; id < self->call.ids + self->call.tokens; id++) {
        for (int64_t column = 0; column < table->k; column++, answers++) {
            *answers = (bq_answer){ 0, 0 };
            if (*id >= 0 && *id < table->n)
                bq_decode_exactly(table, &grid, *id, column, 1, &answers->value);
        }
    }
}

bq_status bq_reference_call(const bq_problem *problem, const bq_tensor *const *parts, size_t count,
                            const bq_args *args, bq_answer *answers)
{
    BQ_REQUIRE(answers);
    layer self;
    BQ_TRY(read_layer(problem, parts, count, args, &self));
    BQ_TRY(bq_routing_require(&self.problem, &self.call));
    if (self.problem.op == BQ_OP_EMBEDDING) {
        BQ_TRY(bq_tensor_check_header(parts[0]));
        look_up(&self, answers);
        return BQ_OK;
    }
    bq_answer *scratch = calloc((size_t)self.sizes.outputs, sizeof *scratch);
    bq_status status = scratch ? BQ_OK : bq_no_memory();
    for (int64_t row = 0; status == BQ_OK && row < self.call.tokens; row++) {
        bq_answer *own = answers + row * self.sizes.outputs;
        status = self.problem.op == BQ_OP_MOE ? answer_token(&self, row, scratch, own)
                                              : answer_row(&self, row, own);
    }
    free(scratch);
    return status;
}
