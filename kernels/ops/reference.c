/*
 * The float64 reference of a whole call. It takes arguments as bq_op_run does, routes a row at a
 * time, and leaves the arithmetic to the operation's row.
 */
#include <stdlib.h>

#include "ops/ops.h"

static bq_status check_parts(const bq_host_call *self, size_t count)
{
    BQ_TRY(bq_check_part_count(&self->problem, self->parts, count));
    for (size_t i = 0; i < count; i++) {
        const bq_tensor *part = self->parts[i];
        bq_problem wanted = bq_problem_part(&self->problem, (int64_t)i % self->sizes.parts);
        BQ_REQUIRE(part);
        BQ_TRY(bq_check_part(&wanted, "a part", part->format, part->n, part->k));
    }
    return BQ_OK;
}

static bq_status read_call(const bq_problem *problem, const bq_tensor *const *parts, size_t count,
                           const bq_args *theirs, bq_host_call *self)
{
    bq_args args;
    BQ_TRY(bq_problem_read(problem, &self->problem));
    if (self->problem.quantize_auto)
        return bq_fail(BQ_ERR_INPUT, "quantize_activations is auto, which has two answers; ask for "
                                     "the form that bq_op_explain names");
    if (!bq_operation_describe(self->problem.op)->reference) {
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
    BQ_TRY(bq_fusion_read(&self->problem, &args, &self->fusion));
    if (self->problem.residual)
        BQ_REQUIRE(args.residual);
    if (self->problem.finishes_norm)
        BQ_REQUIRE(args.x_squares);
    self->call = call;
    self->epilogue = (bq_epilogue){ self->problem.function, self->problem.gating, self->sizes.width,
                                    self->call.swiglu_alpha, self->call.swiglu_limit };
    if (self->sizes.inputs)
        BQ_REQUIRE(args.x);
    return check_parts(self, count);
}

static bq_status answer(bq_share share, bq_answer *answers)
{
    const bq_problem *problem = &share.of->problem;
    BQ_TRY(bq_operation_describe(problem->op)->reference(&share, answers));
    const bq_field *field;
    for (size_t i = 0; (field = bq_field_at(i)); i++)
        if (field->amend && bq_field_get(field, problem))
            for (int64_t at = 0; at < share.rows * share.of->sizes.outputs; at++)
                field->amend(problem, &answers[at]);
    return BQ_OK;
}

bq_status bq_reference_expert(const bq_problem *problem, const bq_tensor *const *parts,
                              size_t count, const bq_args *args, int64_t expert, bq_answer *answers)
{
    BQ_REQUIRE(answers);
    bq_host_call self;
    BQ_TRY(read_call(problem, parts, count, args, &self));
    if (expert < 0 || expert >= self.sizes.experts)
        return bq_fail(BQ_ERR_INPUT, "there is no expert %" PRId64, expert);
    return self.call.tokens
               ? answer((bq_share){ &self, expert, 0, self.call.tokens, NULL }, answers)
               : BQ_OK;
}

/* A row belongs to the expert before the first offset that lies beyond it. */
static int64_t expert_of(const bq_host_call *self, int64_t row)
{
    const bq_call *call = &self->call;
    int64_t slot = row / call->slot_rows;
    if (!self->problem.experts)
        return 0;
    if (!call->offsets)
        return call->ids ? call->ids[slot] : slot % self->sizes.experts;
    int64_t beyond = 0;
    while (beyond <= self->sizes.experts && call->offsets[beyond] <= row)
        beyond++;
    return beyond - 1;
}

static bq_status answer_row(const bq_host_call *self, int64_t row, bq_answer *answers)
{
    const bq_call *call = &self->call;
    int64_t slot = row / call->slot_rows, slots = call->tokens / call->slot_rows;
    int64_t x_slot = call->x_ids ? call->x_ids[slot] : slot * call->x_slots / slots;
    int64_t expert = expert_of(self, row);
    if (expert >= 0 && expert < self->sizes.experts && x_slot >= 0 && x_slot < call->x_slots)
        return answer(
            (bq_share){ self, expert, x_slot * call->slot_rows + row % call->slot_rows, 1, NULL },
            answers);
    for (int64_t i = 0; i < self->sizes.outputs; i++)
        answers[i] = (bq_answer){ NAN, NAN };
    return BQ_OK;
}

static bq_status answer_token(const bq_host_call *self, int64_t token, bq_answer *one,
                              bq_answer *answers)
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
            bq_element_at(self, self->call.intermediates, pick * self->problem.intermediate);
        BQ_TRY(answer((bq_share){ self, expert, token, 1, given }, one));
        for (int64_t i = 0; i < self->sizes.outputs; i++)
            answers[i] = (bq_answer){ answers[i].value + weight * one[i].value,
                                      hypot(answers[i].terms, weight * one[i].terms) };
    }
    return BQ_OK;
}

bq_status bq_reference_call(const bq_problem *problem, const bq_tensor *const *parts, size_t count,
                            const bq_args *args, bq_answer *answers)
{
    BQ_REQUIRE(answers);
    bq_host_call self;
    BQ_TRY(read_call(problem, parts, count, args, &self));
    BQ_TRY(bq_routing_require(&self.problem, &self.call));
    bq_answer *scratch = calloc((size_t)self.sizes.outputs, sizeof *scratch);
    bq_status status = scratch ? BQ_OK : bq_no_memory();
    for (int64_t row = 0; status == BQ_OK && row < self.call.tokens; row++) {
        bq_answer *own = answers + row * self.sizes.outputs;
        status = self.call.routing_weights ? answer_token(&self, row, scratch, own)
                                           : answer_row(&self, row, own);
    }
    free(scratch);
    return status;
}
