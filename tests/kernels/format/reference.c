/*
 * The float64 reference against a plain triple loop, and the comparison against planted errors.
 */
#include "tests/support/known.h"

static void test_known_products(void **state)
{
    for (size_t i = 0; i < BQ_COUNT(known_products); i++) {
        const struct known_product *known = &known_products[i];
        uint32_t x[KNOWN_MOST_K];
        bq_tensor tensor = known_operands(known, x);
        bq_answer answer;
        bq_operands operands = { &tensor, known->dtype, 1, x, known->k, NULL };
        assert_int_equal(bq_reference_matmul(&operands, 0, 1, &answer), BQ_OK);
        if (answer.value != known->want)
            fail_msg("%s: got %a, want %a", known->name, answer.value, known->want);
        bq_tensor_free(&tensor);
    }
}

/* Straight from the table of formats in bq_base.h. */
static double weight_at(const bq_tensor *w, int64_t row, int64_t column)
{
    const uint8_t *codes = w->codes;
    const uint8_t *bytes = w->scales;
    const float *floats = w->scales;
    int64_t at = row * w->k + column;
    double narrow = bq_e2m1_decode(column % 2 ? codes[at / 2] >> 4 : codes[at / 2] & 15);
    switch (w->format) {
    case BQ_FORMAT_MXFP4:
        return narrow * bq_e8m0_decode(bytes[at / 32]);
    case BQ_FORMAT_NVFP4:
        return narrow * bq_e4m3_decode(bytes[at / 16]) * w->tensor_scale;
    case BQ_FORMAT_MXFP8:
        return (double)bq_e4m3_decode(codes[at]) * bq_e8m0_decode(bytes[at / 32]);
    case BQ_FORMAT_FP8_BLOCK:
        return (double)bq_e4m3_decode(codes[at]) *
               floats[row / 128 * ((w->k + 127) / 128) + column / 128];
    default:
        return (double)bq_e4m3_decode(codes[at]) *
               floats[w->format == BQ_FORMAT_FP8_CHANNEL ? row : 0];
    }
}

enum { N = 150, MOST_K = 608, STRIDE = MOST_K + 3, TOKENS = 3, FIRST_ROW = 111, ROWS = 37 };

static bq_answer plain_answer(const bq_operands *operands, int64_t token, int64_t row)
{
    size_t width = bq_dtype_bytes(operands->activation);
    float input;
    bq_to_floats(operands->activation, (const char *)operands->bias + row * width, &input, 1);
    bq_answer sums = { input, (double)input * input };
    for (int64_t column = 0; column < operands->weights->k; column++) {
        bq_to_floats(operands->activation,
                     (const char *)operands->x + (token * STRIDE + column) * width, &input, 1);
        double term = input * weight_at(operands->weights, row, column);
        sums.value += term;
        sums.terms += term * term;
    }
    return (bq_answer){ sums.value, sqrt(sums.terms) };
}

static void check_against_loop(const bq_tensor *tensor, bq_dtype dtype)
{
    static float inputs[TOKENS * STRIDE];
    static uint32_t x[TOKENS * STRIDE];
    for (int i = 0; i < TOKENS * STRIDE; i++)
        inputs[i] = i % STRIDE < tensor->k ? scattered(-i) : NAN;
    bq_from_floats(dtype, inputs, x, BQ_COUNT(inputs));
    bq_operands operands = { tensor, dtype, TOKENS, x, STRIDE, .bias = x };
    bq_answer answers[TOKENS * ROWS];
    assert_int_equal(bq_reference_matmul(&operands, FIRST_ROW, ROWS, answers), BQ_OK);
    for (int i = 0; i < TOKENS * ROWS; i++) {
        bq_answer want = plain_answer(&operands, i / ROWS, FIRST_ROW + i % ROWS);
        if (!(fabs(answers[i].value - want.value) + fabs(answers[i].terms - want.terms) <
              1e-13 * want.terms))
            fail_msg("%s %s, answer %d: %.17g, not %.17g", bq_format_name(tensor->format),
                     bq_dtype_name(dtype), i, answers[i].value, want.value);
    }
    bq_answer alone[TOKENS];
    assert_int_equal(bq_reference_matmul(&operands, FIRST_ROW + 20, 1, alone), BQ_OK);
    assert_true(alone[1].value == answers[ROWS + 20].value);
}

static void test_matches_a_plain_loop(void **state)
{
    static float values[N * MOST_K];
    for (int i = 0; i < N * MOST_K; i++)
        values[i] = scattered(i) * (float)(1 + i / 16 % 7) * (i < N * MOST_K * 7 / 8 ? 1.0f : 3.0f);
    for (bq_format format = 0; format <= BQ_FORMAT_NVFP4; format++) { /* that weight_at knows */
        bq_tensor tensor =
            new_tensor(format, N, MOST_K - 3 * bq_format_describe(format)->k_multiple);
        assert_int_equal(bq_quantize(values, BQ_SCALE_RCEIL, &tensor), BQ_OK);
        for (bq_dtype dtype = BQ_DTYPE_BF16; dtype <= BQ_DTYPE_F32; dtype++)
            check_against_loop(&tensor, dtype);
        bq_tensor_free(&tensor);
    }
}

static void test_bad_operands_are_refused(void **state)
{
    bq_tensor tensor = new_tensor(BQ_FORMAT_FP8_TENSOR, 1, 2);
    float x[2] = { 0 };
    bq_answer answer;
    const struct {
        bq_operands operands;
        const char *words;
    } cases[] = {
        { { NULL, BQ_DTYPE_F32, 1, x, 2, NULL }, "tensor is NULL" },
        { { &tensor, (bq_dtype)3, 1, x, 2, NULL }, "activation type 3" },
        { { &tensor, BQ_DTYPE_F32, -1, x, 2, NULL }, "tokens is -1" },
        { { &tensor, BQ_DTYPE_F32, 1, x, 1, NULL }, "x_stride is 1" },
        { { &tensor, BQ_DTYPE_F32, 1, NULL, 2, NULL }, "x is NULL" },
    };
    for (size_t i = 0; i < BQ_COUNT(cases); i++)
        expect_refusal(bq_reference_matmul(&cases[i].operands, 0, 1, &answer), cases[i].words);
    assert_int_equal(bq_reference_matmul(&(bq_operands){ .weights = &tensor }, 0, 1, NULL), BQ_OK);
    bq_tensor_free(&tensor);
}

static void test_each_output_has_its_own_bound(void **state)
{
    static const struct {
        const char *name;
        bq_dtype dtype;
        float output;
        bq_answer answer;
        int outliers;
    } cases[] = {
        { "just inside", BQ_DTYPE_F32, 1.00009f, { 1, 1 }, 0 },
        { "just outside", BQ_DTYPE_F32, 1.00011f, { 1, 1 }, 1 },
        { "inside for BF16", BQ_DTYPE_BF16, 1.046875f, { 1, 1 }, 0 },
        { "outside for BF16", BQ_DTYPE_BF16, 1.0546875f, { 1, 1 }, 1 },
        { "outside for F16", BQ_DTYPE_F16, 1.008f, { 1, 1 }, 1 },
        { "large terms that cancel", BQ_DTYPE_F32, 0.007f, { 0, 100 }, 0 },
        { "below F16's range", BQ_DTYPE_F16, 0, { 1e-8, 1e-8 }, 0 },
        { "within BF16's range", BQ_DTYPE_BF16, 0, { 1e-8, 1e-8 }, 1 },
        { "NaN", BQ_DTYPE_BF16, NAN, { 1, 1 }, 1 },
        { "infinity", BQ_DTYPE_F16, INFINITY, { 65000, 65000 }, 1 },
    };
    for (size_t i = 0; i < BQ_COUNT(cases); i++) {
        uint32_t y;
        bq_tally tally = { 0 };
        bq_from_floats(cases[i].dtype, &cases[i].output, &y, 1);
        bq_reference_compare(cases[i].dtype, &y, 1, &cases[i].answer, 1, 1, &tally);
        if (tally.outliers != (uint64_t)cases[i].outliers)
            fail_msg("%s: %d outliers", cases[i].name, (int)tally.outliers);
    }
}

static bq_tally tally_of(const float y[6])
{
    static const bq_answer answers[4] = { { 3, 1 }, { 0, 1 }, { 0, 1 }, { 4, 1 } };
    bq_tally tally = { 0 };
    bq_reference_compare(BQ_DTYPE_F32, y, 3, answers, 1, 2, &tally);
    bq_reference_compare(BQ_DTYPE_F32, y + 3, 3, answers + 2, 1, 2, &tally);
    bq_tally at_once = { 0 };
    bq_reference_compare(BQ_DTYPE_F32, y, 3, answers, 2, 2, &at_once);
    assert_int_equal(tally.checksum, at_once.checksum);
    return tally;
}

static void test_tallies_add_up(void **state)
{
    bq_tally right = tally_of((float[]){ 3, 0, NAN, 0, 4, NAN });
    bq_tally off = tally_of((float[]){ 3, 1, NAN, 0, 4, NAN });
    bq_tally swapped = tally_of((float[]){ 3, 0, NAN, 1, 4, NAN });
    bq_tally spoilt = tally_of((float[]){ NAN, 0, 0, 0, 4, 0 });
    assert_true(right.outputs == 4 && right.outliers == 0 && bq_tally_error(&right) == 0);
    assert_true(off.outliers == 1 && fabs(bq_tally_error(&off) - 0.2) < 1e-15);
    assert_true(off.checksum != right.checksum && off.checksum != swapped.checksum);
    assert_true(isnan(bq_tally_error(&spoilt)));
    assert_true(bq_tally_error(&(bq_tally){ 0 }) == 0);
    assert_true(isinf(bq_tally_error(&(bq_tally){ .error_squares = 1 })));
}

/* Two experts with two rows each, of one column. The third token has the first row again. */
static void test_answers_are_mixed_by_routing(void **state)
{
    static const bq_answer answers[] = { { 1, 3 }, { 2, 0 }, { 10, 2 }, { 20, 0 } };
    static const int32_t ids[] = { 0, 1, 1, -1, 1, 1 };
    static const float weights[] = { 1, 2, 0.5F, NAN, 1, -3 };
    float y[] = { 21, 10, -20 };
    bq_judging judging = { BQ_DTYPE_F32,
                           y,
                           1,
                           3,
                           1,
                           .bound = 0x1p-4,
                           .answers = answers,
                           .period = 2,
                           .ids = ids,
                           .weights = weights,
                           .picks = 2,
                           .expert_stride = 2 };
    bq_tally tally = { 0 };
    bq_reference_judge(&judging, &tally);
    assert_true(tally.error_squares == 0 && tally.answer_squares == 941 && tally.outliers == 0);
    for (int beyond = 0; beyond <= 1; beyond++) { /* the first token's terms are 5 */
        y[0] = 21 + (float)(2 * 21 + 8 * 5 + beyond) / 16;
        bq_reference_judge(&judging, &tally);
        assert_int_equal(tally.outliers, beyond);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_answers_are_mixed_by_routing),
        cmocka_unit_test(test_known_products),
        cmocka_unit_test(test_matches_a_plain_loop),
        cmocka_unit_test(test_bad_operands_are_refused),
        cmocka_unit_test(test_each_output_has_its_own_bound),
        cmocka_unit_test(test_tallies_add_up),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
