/* Binds every problem of the stored table, checks its answers, and logs one miss. */
#include <bq.h>
#include <bq_family.h>
#include <stdio.h>
#include <stdlib.h>

#include "table.inc"

enum { MOST_VALUES = 1 << 16, WORKSPACE_BYTES = 1 << 20 };

static float values[MOST_VALUES], x[MOST_VALUES], y[MOST_VALUES];
static bq_answer answers[MOST_VALUES];
static _Alignas(256) char workspace[WORKSPACE_BYTES];

static void must(bq_status status)
{
    if (status != BQ_OK) {
        fprintf(stderr, "%s\n", bq_last_error());
        exit(1);
    }
}

static bq_tensor weights_of(const bq_problem *problem)
{
    bq_tensor tensor;
    must(bq_tensor_allocate(problem->format, problem->n, problem->k, &tensor));
    must(bq_quantize(values, BQ_SCALE_RCEIL, &tensor));
    return tensor;
}

static void check_call(const bq_op *op, const bq_problem *problem, const bq_tensor *tensor,
                       int64_t tokens)
{
    bq_from_floats(problem->activation, values, x, (size_t)(tokens * problem->k));
    bq_args args = BQ_INIT(bq_args, .tokens = tokens, .x = x, .y = y, .workspace = workspace,
                           .workspace_bytes = sizeof workspace);
    must(bq_op_run(op, &args, NULL));

    bq_operands operands = { tensor, problem->activation, tokens, x, problem->k, NULL };
    bq_tally tally = { 0 };
    must(bq_reference_matmul(&operands, 0, problem->n, answers));
    bq_reference_compare(problem->activation, y, problem->n, answers, tokens, problem->n, &tally);
    if (tally.outliers || !(bq_tally_error(&tally) <= bq_error_bound(problem->activation)))
        must(bq_fail(BQ_ERR_DEVICE, "a wrong answer"));

    bq_choice choice = BQ_INIT(bq_choice, .source = BQ_SOURCE_MODEL);
    must(bq_op_explain(op, &args, &choice));
    printf("%s from the %s\n", choice.family, choice.source == BQ_SOURCE_TABLE ? "table" : "model");
}

static void check_entry(bq_context *context, const bq_table_entry *entry)
{
    bq_problem problem = BQ_INIT(bq_problem, .op = BQ_OP_DENSE);
    must(bq_problem_from_json(entry->problem, &problem));
    bq_tensor tensor = weights_of(&problem);
    bq_op *op = NULL;
    must(bq_op_create(context, &problem, &tensor, &op));
    for (size_t i = 0; i < entry->range_count; i++)
        check_call(op, &problem, &tensor, i ? entry->ranges[i - 1].max_tokens + 1 : 1);
    bq_op_destroy(op);
    bq_tensor_free(&tensor);
}

static void miss(bq_context *context)
{
    bq_problem problem = BQ_INIT(bq_problem, .format = BQ_FORMAT_NVFP4, .activation = BQ_DTYPE_F16,
                                 .n = 40, .k = 48);
    bq_tensor tensor = weights_of(&problem);
    bq_weight *weight = NULL;
    bq_op *op = NULL;
    must(bq_weight_create(context, &problem, &tensor, NULL, &weight));
    must(bq_op_bind(weight, &problem, &BQ_INIT(bq_op_options, .max_tokens = 5), &op));
    check_call(op, &problem, &tensor, 3);
    bq_op_destroy(op);
    bq_weight_destroy(weight);
    bq_tensor_free(&tensor);
}

int main(void)
{
    for (int i = 0; i < MOST_VALUES; i++)
        values[i] = (float)(i * 37 % 101 - 50) / 16;
    bq_context *context = NULL;
    must(bq_plugin_load("./libplugin.so"));
    must(bq_context_create("cpu", &context));

    /* As if the table had been tuned on this processor. */
    bq_table table = bq_table_stored;
    table.device = bq_context_device(context)->caps.name;
    table.units = bq_context_device(context)->caps.units;
    must(bq_context_add_table(context, &table));

    for (size_t i = 0; i < table.entry_count; i++)
        check_entry(context, &table.entries[i]);
    miss(context);
    bq_context_destroy(context);
    return 0;
}
