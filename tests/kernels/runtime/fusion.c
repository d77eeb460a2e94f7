/* The residual and the halves of RMSNorm: their meaning, their refusals, and the plans they borrow.
 */
#include "tests/support/layers.h"

enum { WIDTH = 24, SUMS = 2 };

#define FUSED(...)                                                                                 \
    BQ_INIT(bq_problem, .activation = BQ_DTYPE_F32, .n = WIDTH, .k = WIDTH, __VA_ARGS__)

static layer identity(bq_problem problem)
{
    layer self = zero_layer(problem);
    for (int i = 0; i < WIDTH; i++)
        ((uint8_t *)self.tensors[0]->codes)[i * WIDTH + i] = 0x38; /* 1 */
    *(float *)self.tensors[0]->scales = 1;
    return self;
}

/* h is 3 sixteen times, and then 6 eight times. Its mean square is 18, and with epsilon 25. */
static void test_the_halves_make_rmsnorm(void **state)
{
    float x[WIDTH], h[WIDTH], gain[WIDTH], bias[WIDTH], gained[WIDTH], squares[SUMS];
    for (int i = 0; i < WIDTH; i++)
        x[i] = 1, h[i] = i < 16 ? 2 : 5, gain[i] = (float)i, bias[i] = 100;
    layer first = identity(FUSED(.residual = true, .starts_norm = true));
    bq_op *op = bind_layer(&first, NULL);
    size_t bytes = bq_op_workspace_bytes(op, 1);
    OK(bq_op_run(op,
                 &BQ_INIT(bq_args, .tokens = 1, .x = x, .y = h, .residual = h, .gain = gain,
                          .gain_offset = 1, .gained = gained, .y_squares = squares,
                          .workspace = device_scratch(bytes), .workspace_bytes = bytes),
                 NULL));
    assert_true(squares[0] == 16 * 9 && squares[1] == 8 * 36);

    layer second = identity(FUSED(.finishes_norm = true));
    bq_args args = BQ_INIT(bq_args, .tokens = 1, .x = gained, .x_squares = squares, .epsilon = 7,
                           .bias = bias);
    const float *y = run_call(&second, bind_layer(&second, NULL), &args);
    const bq_answer *answers = answers_to(&second, &args);
    for (int i = 0; i < WIDTH; i++) {
        double wanted = (i < 16 ? 3.0 : 6.0) / 5 * (i + 1) + 100;
        assert_true(h[i] == (i < 16 ? 3 : 6));
        assert_true(fabs(y[i] - wanted) < 1e-5 && fabs(answers[i].value - wanted) < 1e-12);
    }
}

#define DENSE(keys) "{\"n\":8,\"k\":32," keys "}"

static void test_bad_problems(void **state)
{
    static const struct {
        const char *json, *message;
    } cases[] = {
        { DENSE("\"residual\":true,\"op\":\"grouped\",\"experts\":2"), "residual is for dense" },
        { DENSE("\"starts_norm\":true,\"activation\":\"f16\""), "f16 lacks the range" },
        { DENSE("\"finishes_norm\":true,\"activation\":\"f16\""), "finishes_norm needs bf16" },
        { DENSE("\"residual\":true,\"function\":\"relu\""), "residual takes no function" },
        { DENSE("\"starts_norm\":true,\"f32_output\":true"), "no f32_output" },
        { DENSE("\"finishes_norm\":true,\"quantize_activations\":true,\"scaling\":\"static\""),
          "cannot take a static scale" },
        { DENSE("\"finishes_norm\":true,\"quantize_activations\":\"auto\",\"format\":\"nvfp4\""),
          "cannot take nvfp4's tensor scale" },
    };
    for (size_t i = 0; i < BQ_COUNT(cases); i++)
        expect_status(bq_problem_from_json(cases[i].json, &BQ_INIT(bq_problem)), BQ_ERR_INPUT,
                      cases[i].message);
}

static void test_bad_calls(void **state)
{
    static float x[64], y[64], h[64], gain[64], gained[64], ours[8], theirs[8];
    const struct {
        size_t member;
        void *value;
        const char *message;
    } cases[] = {
        { offsetof(bq_args, residual), NULL, "sets residual, so the call needs residual" },
        { offsetof(bq_args, gained), NULL, "sets starts_norm, so the call needs gained" },
        { offsetof(bq_args, x_squares), NULL, "needs x_squares" },
        { offsetof(bq_args, residual), y + 1, "y overlaps residual" },
        { offsetof(bq_args, gained), y, "y overlaps gained" },
        { offsetof(bq_args, gained), x, "gained overlaps x" },
        { offsetof(bq_args, gained), h, "gained overlaps residual" },
        { offsetof(bq_args, y_squares), theirs + 3, "y_squares overlaps x_squares" },
        { offsetof(bq_args, gain), (char *)gain + 1, "gain is not aligned" },
    };
    layer all = identity(FUSED(.residual = true, .starts_norm = true, .finishes_norm = true));
    const bq_op *op = bind_layer(&all, NULL);
    const bq_args good =
        BQ_INIT(bq_args, .tokens = 2, .x = x, .y = y, .residual = h, .gain = gain, .gained = gained,
                .y_squares = ours, .x_squares = theirs, .epsilon = 1);
    bq_args args;
    for (size_t i = 0; i < BQ_COUNT(cases); i++) {
        args = good;
        MEMBER_AT(void *, &args, cases[i].member) = cases[i].value;
        expect_status(bq_op_run(op, &args, NULL), BQ_ERR_INPUT, cases[i].message);
    }
    args = good, args.epsilon = 0;
    expect_status(bq_op_run(op, &args, NULL), BQ_ERR_INPUT, "needs epsilon");
    args.epsilon = -1;
    expect_status(bq_op_run(op, &args, NULL), BQ_ERR_INPUT, "epsilon is -1");
    args = good, args.residual = y, args.residual_stride = WIDTH + 1;
    expect_status(bq_op_run(op, &args, NULL), BQ_ERR_INPUT, "y overlaps residual");
    layer plain = identity(FUSED(.residual = false));
    expect_status(bq_op_run(bind_layer(&plain, NULL), &good, NULL), BQ_ERR_INPUT,
                  "the call has residual, but the problem does not set");
}

static void test_a_table_lends_the_plan_of_the_matmul_alone(void **state)
{
    layer self = identity(FUSED(.finishes_norm = true, .function = BQ_FUNCTION_RELU));
    bq_weight *weight = pack_layer(&self, NULL);
    bq_site site = { .device = bq_context_device(context),
                     .problem = &self.problem,
                     .layout = layout_of(NULL) };
    bq_plan usual;
    size_t count = 0;
    OK(bq_plan_default(&site, 1, &usual));
    const bq_candidate *all = proposals(&site, usual.family, 1, &count);
    assert_true(count > 1);
    bq_plan other = all[!memcmp(&all->plan.params, &usual.params, sizeof usual.params)].plan;

    char problem[BQ_JSON_BYTES], params[BQ_JSON_BYTES];
    bq_problem bare = bq_problem_unfused(&self.problem);
    OK(bq_problem_to_json(&bare, problem));
    OK(bq_plan_to_json(&other, params));
    bq_table_range range = { BQ_ANY_TOKENS, other.family->name, params };
    bq_table_entry entry = { problem, site.layout->name, 1, 64, 1, &range };
    const bq_caps *caps = &site.device->caps;
    OK(bq_context_add_table(context, &(bq_table){ 1, "lender", caps->backend, caps->name,
                                                  caps->units, "", 1, &entry }));

    bq_choice choice = BQ_INIT(bq_choice);
    OK(bq_op_explain(bind_weight(&self, weight, NULL, NULL), &BQ_INIT(bq_args, .tokens = 1),
                     &choice));
    assert_string_equal(choice.params, params);
    assert_int_equal(choice.source, BQ_SOURCE_MODEL);
    assert_non_null(strstr(choice.reason, "table lender's plan for the matmul alone"));
    expect_status(bq_op_bind(weight, &self.problem, &BQ_INIT(bq_op_options, .strict = true),
                             &(bq_op *){ NULL }),
                  BQ_ERR_MISS, "no table has this problem");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        LAYER_TEST(test_the_halves_make_rmsnorm),
        LAYER_TEST(test_bad_problems),
        LAYER_TEST(test_bad_calls),
        LAYER_TEST(test_a_table_lends_the_plan_of_the_matmul_alone),
    };
    return RUN_ON("cpu", tests);
}
