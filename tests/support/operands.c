/* All that tests know of each operation's operands: their sizes, random values and reference. */
#include "bq_inputs.h"
#include "layers.h"

#define ARRAY(member) #member, offsetof(bq_args, member)

static int64_t saved_count(const bq_geometry *sizes, int64_t tokens)
{
    return (sizes->fixed_rows ? tokens : sizes->experts * sizes->inputs) * sizes->outputs;
}

size_t list_operands(const layer *self, const bq_args *args, operand present[MOST_OPERANDS])
{
    const bq_problem *problem = &self->problem;
    const bq_geometry *sizes = &self->sizes;
    int64_t element = (int64_t)bq_dtype_bytes(problem->activation);
    int64_t slot_rows = args->slot_rows ? args->slot_rows : 1;
    int64_t picks = args->tokens / slot_rows * sizes->picks;
    int64_t x_rows = args->x_slots ? args->x_slots * slot_rows : args->tokens;
    bool codes = problem->scaling == BQ_SCALING_PREQUANTIZED;
    bq_activation_sizes x =
        codes ? bq_activation_sizes_of(bq_activation_format(problem), sizes->inputs)
              : (bq_activation_sizes){ .scale_bytes = sizeof(float) };
    int64_t scales =
        1 + (x_rows - 1) * args->x_scale_row_stride + (x.blocks - 1) * args->x_scale_column_stride;

    const operand all[] = {
        { ARRAY(x), codes ? 1 : element, codes ? x.code_bytes : sizes->inputs, x_rows,
          offsetof(bq_args, x_stride), INPUT },
        { ARRAY(y), (int64_t)bq_dtype_bytes(sizes->output), sizes->outputs,
          bq_output_rows(sizes, args->tokens), offsetof(bq_args, y_stride), OUTPUT },
        { ARRAY(workspace), 1, (int64_t)args->workspace_bytes, 1, 0, WORKSPACE },
        { ARRAY(bias), element, sizes->experts * sizes->width, 1, 0, INPUT },
        { ARRAY(down_bias), element, sizes->experts * sizes->outputs, 1, 0, INPUT },
        { ARRAY(ids), sizeof(int32_t), picks, 1, 0, INPUT },
        { ARRAY(x_ids), sizeof(int32_t), picks, 1, 0, INPUT },
        { ARRAY(offsets), sizeof(int32_t), sizes->experts + 1, 1, 0, INPUT },
        { ARRAY(routing_weights), sizeof(float), picks, 1, 0, INPUT },
        { ARRAY(x_scales), x.scale_bytes, scales, 1, 0, INPUT },
        { ARRAY(x_tensor_scale), sizeof(float), 1, 1, 0, INPUT },
        { ARRAY(intermediate_tensor_scale), sizeof(float), 1, 1, 0, INPUT },
        { ARRAY(intermediates), element, picks * problem->intermediate, 1, 0, OUTPUT },
        { ARRAY(saved), element, saved_count(sizes, args->tokens), 1, 0, INPUT },
        { ARRAY(residual), element, sizes->outputs, args->tokens,
          offsetof(bq_args, residual_stride), INPUT },
        { ARRAY(gain), element, sizes->outputs, 1, 0, INPUT },
        { ARRAY(gained), element, sizes->outputs, args->tokens, offsetof(bq_args, gained_stride),
          OUTPUT },
        { ARRAY(y_squares), sizeof(float), args->tokens * bq_square_count(sizes->outputs), 1, 0,
          OUTPUT },
        { ARRAY(x_squares), sizeof(float), args->tokens * bq_square_count(sizes->inputs), 1, 0,
          INPUT },
    };
    size_t count = 0;
    for (size_t i = 0; i < BQ_COUNT(all); i++)
        if (MEMBER_AT(void *, args, all[i].member))
            present[count++] = all[i];
    return count;
}

static void complete_fusion(const bq_problem *problem, bq_args *args)
{
    size_t tokens = (size_t)args->tokens;
    bq_inputs_add_norm_constants(problem, args);
    if (problem->residual && !args->residual)
        args->residual = random_values(problem->activation, args->tokens * problem->n);
    if (problem->starts_norm) {
        args->gain = args->gain ? args->gain : random_values(problem->activation, problem->n);
        args->gained = scratch(tokens * (size_t)problem->n, sizeof(float));
        args->y_squares = scratch(tokens * (size_t)bq_square_count(problem->n), sizeof(float));
    }
    if (problem->finishes_norm && !args->x_squares) {
        float *squares = scratch(tokens * (size_t)bq_square_count(problem->k), sizeof(float));
        bq_squares_draw(args->tokens, problem->k, squares);
        args->x_squares = squares;
    }
}

bq_args complete_args(const layer *self, bq_args args)
{
    const bq_problem *problem = &self->problem;
    const bq_geometry *sizes = &self->sizes;
    int64_t picks = args.tokens * sizes->picks;
    int64_t choices = bq_operation_describe(problem->op)->routing ? sizes->experts : problem->n;
    int32_t *ids = scratch((size_t)picks, sizeof *ids);
    int32_t *offsets = scratch((size_t)choices + 1, sizeof *offsets);
    for (int64_t i = 0; i < picks; i++) {
        ids[i] = (int32_t)random_below((uint32_t)choices);
        offsets[ids[i] + 1]++;
    }
    for (int64_t id = 0; id < choices; id++)
        offsets[id + 1] += offsets[id];

    args.size = sizeof args;
    if (bq_takes(problem, BQ_ARG_OFFSETS) && !args.offsets)
        args.offsets = offsets;
    if (bq_takes(problem, BQ_ARG_IDS) && !args.ids)
        args.ids = ids;
    if (bq_takes(problem, BQ_ARG_X) && !args.x)
        args.x = random_values(problem->activation, args.tokens * sizes->inputs);
    if (bq_takes(problem, BQ_ARG_ROUTING_WEIGHTS) && !args.routing_weights)
        args.routing_weights = random_values(BQ_DTYPE_F32, picks);
    if (bq_takes(problem, BQ_ARG_SAVED) && !args.saved)
        args.saved = random_values(problem->activation, saved_count(sizes, args.tokens));
    if (bq_has_intermediates(problem) && problem->quantize_activations)
        args.intermediates = scratch((size_t)(picks * problem->intermediate), sizeof(float));
    complete_fusion(problem, &args);
    return args;
}

bq_answer *answers_to(const layer *self, const bq_args *args)
{
    size_t count = (size_t)(bq_output_rows(&self->sizes, args->tokens) * self->sizes.outputs);
    bq_answer *answers = scratch(count, sizeof *answers);
    OK(bq_is_gradient(self->problem.op)
           ? bq_reference_gradient(&self->problem, args, answers)
           : bq_reference_call(&self->problem, self->parts, self->count, args, answers));
    return answers;
}

/* With quantized activations, moe is judged a matmul at a time. */
double output_bound(const layer *self)
{
    return bq_is_gradient(self->problem.op)     ? bq_error_bound(self->sizes.output)
           : self->problem.quantize_activations ? bq_error_bound(self->problem.activation)
                                                : bq_problem_error_bound(&self->problem);
}
