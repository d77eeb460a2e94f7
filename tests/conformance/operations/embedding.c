/*
 * What every embedding family must do.
 *
 * Rows are exactly what bq_dequantize gives, rounded to the type of y. With `few`,
 * each format meets one type and one plan.
 */
#include "operations.h"

enum { ROWS = 131 };

static const bq_format formats[] = {
    BQ_FORMAT_FP8_TENSOR, BQ_FORMAT_FP8_CHANNEL, BQ_FORMAT_FP8_BLOCK,     BQ_FORMAT_MXFP8,
    BQ_FORMAT_MXFP4,      BQ_FORMAT_NVFP4,       BQ_FORMAT_AFFINE(3, 32), BQ_FORMAT_AFFINE(8, 64),
};

/* The rows are as ragged as the format allows, and longer than one block's work. */
static layer table_of(bq_format format, bq_dtype activation)
{
    int64_t multiple = bq_format_describe(format)->k_multiple;
    return random_layer(BQ_INIT(bq_problem, .op = BQ_OP_EMBEDDING, .format = format,
                                .activation = activation, .n = ROWS,
                                .k = (1030 / multiple + 1) * multiple));
}

/* Every row, backwards, then one again, then ids that name none. */
static bq_args every_row(const layer *table)
{
    static const int32_t more[] = { 5, -1, ROWS, ROWS + 1, INT32_MAX, INT32_MIN };
    int32_t *ids = scratch(ROWS + BQ_COUNT(more), sizeof *ids);
    for (int32_t i = 0; i < ROWS; i++)
        ids[i] = ROWS - 1 - i;
    memcpy(ids + ROWS, more, sizeof more);
    return BQ_INIT(bq_args, .tokens = ROWS + BQ_COUNT(more), .ids = ids,
                   .y_stride = table->problem.k + 3);
}

static void expect_rows(const layer *table, const bq_op *op)
{
    size_t k = (size_t)table->problem.k;
    bq_args args = every_row(table);
    const float *y = run_call(table, op, &args, 0xff);
    check_outputs(table, op, y, answers_to(table, &args), args.tokens, &(bq_tally){ 0 });
    float *rounded = scratch(k, sizeof *rounded);
    for (int64_t token = 0; token < args.tokens; token++) {
        float *row = scratch(k, sizeof *row);
        if (args.ids[token] >= 0 && args.ids[token] < ROWS)
            OK(bq_dequantize(table->parts[0], args.ids[token], 1, row));
        bq_from_floats(table->sizes.output, row, rounded, k);
        bq_to_floats(table->sizes.output, rounded, row, k);
        for (size_t i = 0; i < k; i++, y++)
            if (!(*y == row[i]))
                fail_msg("%s in %s: id %d, column %zu is %a; expected %a",
                         bq_format_name((int)table->problem.format),
                         bq_dtype_name((int)table->sizes.output), args.ids[token], i, *y, row[i]);
    }
}

static void test_rows_are_exact(void **state)
{
    for (size_t i = 0; i < BQ_COUNT(formats); i++) {
        for (size_t dtype = few ? i % 3 : 0; dtype < 3; dtype += few ? 3 : 1) {
            layer table = table_of(formats[i], dtype);
            for (bq_op **op = bind_every_family(&table, few ? 0 : 2); *op; op++)
                expect_rows(&table, *op);
            free_scratch(NULL);
        }
    }
}

/* No 16-bit product could span these, and the least is a subnormal float. */
static void test_any_spread_of_scales(void **state)
{
    layer table = table_of(BQ_FORMAT_MXFP8, BQ_DTYPE_BF16);
    static const uint8_t exponents[] = { 0, 240, 1, 127, 30 };
    for (size_t i = 0; i < bq_scales_bytes(BQ_FORMAT_MXFP8, ROWS, table.problem.k); i++)
        ((uint8_t *)table.tensors[0]->scales)[i] = exponents[i % BQ_COUNT(exponents)];
    expect_rows(&table, bind_layer(&table, NULL, NULL));
}

static void test_a_head_and_an_embedding_share_one_weight(void **state)
{
    layer table = table_of(BQ_FORMAT_NVFP4, BQ_DTYPE_F32), head = table;
    head.problem = bq_problem_part(&table.problem, 0);
    head.sizes = bq_problem_geometry(&head.problem);
    bq_weight *weight = NULL;
    bq_op *look_up = NULL, *multiply = NULL;
    OK(bq_weight_create(context, &head.problem, head.parts[0], NULL, &weight));
    OK(bq_op_bind(weight, &table.problem, NULL, &look_up));
    OK(bq_op_bind(weight, &head.problem, &BQ_INIT(bq_op_options, .max_tokens = 1), &multiply));
    assert_string_equal(bq_weight_layout(weight), bq_usual_layout(context)->name);

    head.parts = table.parts = table_of(BQ_FORMAT_NVFP4, BQ_DTYPE_F32).parts;
    OK(bq_weight_update(weight, table.parts[0], NULL));
    expect_rows(&table, look_up);
    bq_args args = random_args(&head, 1);
    check_outputs(&head, multiply, run_call(&head, multiply, &args, 0xff), answers_to(&head, &args),
                  1, &(bq_tally){ 0 });
    bq_op_destroy(multiply);
    bq_op_destroy(look_up);
    bq_weight_destroy(weight);
}

static void test_mistakes(void **state)
{
    layer table = table_of(BQ_FORMAT_NVFP4, BQ_DTYPE_F32);
    bq_op *op = bind_layer(&table, NULL, NULL);
    float *y = scratch((size_t)table.problem.k, sizeof *y), other[1] = { 0 };
    const int32_t id[] = { 0 };
    const struct {
        bq_args args;
        const char *message;
    } calls[] = {
        { { .y = y }, "embedding needs ids" },
        { { .ids = id }, "y is NULL" },
        { { .y = y, .ids = id, .x = other }, "embedding takes no x" },
        { { .y = y, .ids = id, .bias = other }, "embedding takes no bias" },
        { { .y = y, .ids = id, .y_stride = ROWS }, "y_stride is 131" },
        { { .y = y, .ids = (int32_t *)y + 1 }, "y overlaps ids" },
    };
    for (size_t i = 0; i < BQ_COUNT(calls); i++) {
        bq_args args = calls[i].args;
        args.size = sizeof args;
        args.tokens = 1;
        expect_status(bq_op_run(op, &args, NULL), BQ_ERR_INPUT, calls[i].message);
    }
    table.problem.function = BQ_FUNCTION_RELU;
    expect_status(bq_problem_check(&table.problem), BQ_ERR_INPUT, "takes no function");
    table.problem.experts = 2;
    expect_status(bq_problem_check(&table.problem), BQ_ERR_INPUT, "experts can only be 0");
}

int run_embedding_tests(void)
{
    const struct CMUnitTest tests[] = {
        LAYER_TEST(test_rows_are_exact),
        LAYER_TEST(test_any_spread_of_scales),
        LAYER_TEST(test_a_head_and_an_embedding_share_one_weight),
        LAYER_TEST(test_mistakes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
