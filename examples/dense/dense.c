/*
 * Runs the first problem of a tuned table, checks the answers, and prints the plans that it got.
 * From the repository's root, after `./dev run`:
 *
 *     cc examples/dense/dense.c -I. -Ikernels/include -Lbuild -lbq -Wl,-rpath,build -o dense \
 *        -DBQ_TABLE_HEADER='"quickstart_table.h"' -DBQ_TABLE_SYMBOL=bq_table_quickstart
 *     ./dense [DEVICE]
 */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include <bq.h>
#include <bq_format.h>

#include BQ_TABLE_HEADER

enum { CHECKED_COLUMNS = 32 }; /* at each side of y: float64 on the host is slow */

static void must(bq_status status)
{
    if (status != BQ_OK) {
        fprintf(stderr, "dense: %s\n", bq_last_error());
        exit(1);
    }
}

static void *host_array(int64_t count, size_t element_bytes)
{
    void *memory = calloc((size_t)count, element_bytes);
    if (!memory) {
        fputs("dense: out of memory\n", stderr);
        exit(1);
    }
    return memory;
}

/* Uniform from -1 to 1. */
static float *random_floats(int64_t count)
{
    static uint64_t state = 1;
    float *values = host_array(count, sizeof *values);
    for (int64_t i = 0; i < count; i++) {
        state = state * 6364136223846793005U + 1442695040888963407U;
        values[i] = (float)(state >> 40) * 0x1p-23F - 1;
    }
    return values;
}

static bq_tensor random_weights(const bq_problem *problem)
{
    bq_tensor tensor;
    must(bq_tensor_allocate(problem->format, problem->n, problem->k, &tensor));
    float *values = random_floats(problem->n * problem->k);
    must(bq_quantize(values, BQ_SCALE_RCEIL, &tensor));
    free(values);
    return tensor;
}

static void *random_activations(bq_dtype dtype, int64_t count)
{
    float *values = random_floats(count);
    void *x = host_array(count, bq_dtype_bytes(dtype));
    bq_from_floats(dtype, values, x, (size_t)count);
    free(values);
    return x;
}

/* y = x W^T, from host memory to host memory. */
static void multiply(bq_context *context, const bq_op *op, const bq_problem *problem,
                     int64_t tokens, const void *x, void *y)
{
    size_t x_bytes = (size_t)(tokens * problem->k) * bq_dtype_bytes(problem->activation);
    size_t y_bytes = (size_t)(tokens * problem->n) * bq_dtype_bytes(problem->activation);
    bq_args args =
        BQ_INIT(bq_args, .tokens = tokens, .workspace_bytes = bq_op_workspace_bytes(op, tokens));
    void *device_x = NULL;
    must(bq_memory_allocate(context, x_bytes, &device_x));
    must(bq_memory_allocate(context, y_bytes, &args.y));
    must(bq_memory_allocate(context, args.workspace_bytes, &args.workspace));
    args.x = device_x;

    must(bq_memory_copy(context, device_x, x, x_bytes, NULL));
    must(bq_op_run(op, &args, NULL));
    must(bq_memory_copy(context, y, args.y, y_bytes, NULL));

    bq_choice choice = { .size = sizeof choice };
    must(bq_op_explain(op, &args, &choice));
    printf("%6" PRId64 " tokens: %s %s\n               %s, because %s\n", tokens, choice.family,
           choice.params, bq_strategy_name(choice.strategy), choice.reason);

    bq_memory_free(context, device_x);
    bq_memory_free(context, args.y);
    bq_memory_free(context, args.workspace);
}

static void compare(const bq_operands *operands, const char *y, bq_tally *tally)
{
    int64_t n = operands->weights->n;
    int64_t columns = n < CHECKED_COLUMNS ? n : CHECKED_COLUMNS;
    bq_answer *answers = host_array(operands->tokens * columns, sizeof *answers);
    for (int side = 0; side < 2; side++) {
        int64_t first = side * (n - columns);
        must(bq_reference_matmul(operands, first, columns, answers));
        bq_reference_compare(operands->activation,
                             y + (size_t)first * bq_dtype_bytes(operands->activation), n, answers,
                             operands->tokens, columns, tally);
    }
    free(answers);
}

int main(int argc, char **argv)
{
    static const int64_t token_counts[] = { 1, 3, 16, 48, 96, 333, 1024, 4096 };
    const bq_table *table = &BQ_TABLE_SYMBOL;
    if (table->entry_count == 0 || table->entries[0].max_tuned == BQ_FAILED) {
        fputs("dense: the table has no tuned problem\n", stderr);
        return 1;
    }
    const bq_table_entry *entry = &table->entries[0];
    bq_problem problem = { .size = sizeof problem };
    must(bq_problem_from_json(entry->problem, &problem));
    printf("%s, %s, n %" PRId64 ", k %" PRId64 ", tuned on %s\n", bq_format_name(problem.format),
           bq_dtype_name(problem.activation), problem.n, problem.k, table->device);

    bq_context *context = NULL;
    bq_op *op = NULL;
    bq_tensor weights = random_weights(&problem);
    must(bq_context_create(argc > 1 ? argv[1] : table->backend, &context));
    must(bq_context_add_table(context, table));
    if (bq_context_ignored_table(context, 0))
        fprintf(stderr, "dense: %s\n", bq_context_ignored_table(context, 0));
    must(bq_op_create(context, &problem, &weights, &op));

    bq_tally tally = { 0 };
    for (size_t i = 0; i < BQ_COUNT(token_counts); i++) {
        int64_t tokens = token_counts[i];
        if (i > 0 && tokens > entry->max_tuned)
            break;
        void *x = random_activations(problem.activation, tokens * problem.k);
        void *y = host_array(tokens * problem.n, bq_dtype_bytes(problem.activation));
        multiply(context, op, &problem, tokens, x, y);
        compare(&(bq_operands){ &weights, problem.activation, tokens, x, problem.k, NULL }, y,
                &tally);
        free(x);
        free(y);
    }
    bq_op_destroy(op);
    bq_context_destroy(context);
    bq_tensor_free(&weights);

    double error = bq_tally_error(&tally);
    bool right = tally.outliers == 0 && error <= bq_error_bound(problem.activation);
    printf("%s: relative error %.1e over %" PRIu64 " outputs (bound %.0e), %" PRIu64 " outliers\n",
           right ? "right" : "WRONG", error, tally.outputs, bq_error_bound(problem.activation),
           tally.outliers);
    return right ? 0 : 1;
}
