/*
 * bq_op_run: its argument checks, workspaces and fallbacks, bound to mock_table.h.
 */
#include "fixture.h"
#include "tests/support/backends/mock_table.h"

static void bind_table(void)
{
    OK(bq_context_add_table(the.context, &bq_table_mock));
    OK(rebind(NULL));
}

static void test_arguments(void **state)
{
    char *x = fake_x;
    char *y = fake_y;
    const struct {
        bq_args args;
        const char *message; /* NULL if the call is good */
    } cases[] = {
        { { .tokens = -1, .x = x, .y = y }, "tokens is -1" },
        { { .tokens = BQ_MAX_EXTENT + 1, .x = x, .y = y }, "expected 0 to 1073741824" },
        { { .tokens = 32, .y = y }, "x is NULL" },
        { { .tokens = 32, .x = x }, "y is NULL" },
        { { .tokens = 32, .x = x + 1, .y = y }, "x is not aligned" },
        { { .tokens = 32, .x = x, .y = y + 1 }, "y is not aligned" },
        { { .tokens = 32, .x = x, .y = y, .bias = x + 1 }, "bias is not aligned" },
        { { .tokens = 32, .x = x, .y = y, .workspace = fake_workspace + 128 }, "workspace is not" },
        { { .tokens = 32, .x = x, .y = y, .x_stride = 63 }, "x_stride is 63" },
        { { .tokens = 32, .x = x, .y = y, .y_stride = -8 }, "y_stride is -8" },
        { { .tokens = 32, .x = x, .y = y, .x_stride = INT64_MAX }, "do not fit" },
        { { .tokens = 32, .x = x, .y = y, .y_stride = INT64_MAX / 32 }, "do not fit" },
        { { .tokens = 32, .x = x, .y = x }, "y overlaps x" },
        { { .tokens = 32, .x = x, .y = x + 4094 }, "y overlaps x" },
        { { .tokens = 32, .x = y + 510, .y = y }, "y overlaps x" },
        { { .tokens = 32, .x = x, .y = y, .bias = y - 14 }, "y overlaps the bias" },
        { { .tokens = 32, .x = x, .y = x + 4096, .bias = x }, NULL },
        { { .tokens = 32, .x = x, .y = x + 128, .x_stride = 72, .y_stride = 72 }, NULL },
        { { .tokens = 32, .x = x, .y = y, .x_stride = (int64_t)1 << 33 }, NULL },
    };
    bind_table();
    for (size_t i = 0; i < BQ_COUNT(cases); i++) {
        bq_args args = cases[i].args;
        const char *message = cases[i].message;
        args.size = sizeof args;
        mock_launched.count = 0;
        expect_failure(text_format("case %zu", i), bq_op_run(the.op, &args, NULL),
                       message ? BQ_ERR_INPUT : BQ_OK, message ? message : "");
        assert_int_equal(mock_launched.count, message == NULL);
    }
    FAILS(bq_op_run(the.op, NULL, NULL), BQ_ERR_INPUT, "args is NULL");
    FAILS(bq_op_run(NULL, &cases[0].args, NULL), BQ_ERR_INPUT, "op is NULL");
}

static void test_what_a_family_sees(void **state)
{
    bind_table();
    OK(bq_op_run(the.op, &BQ_INIT(bq_args, .tokens = 0), NULL));
    assert_int_equal(mock_launched.count, 0);

    bq_args args = call_of(17);
    OK(bq_op_run(the.op, &args, &args));
    assert_int_equal(mock_launched.call.x_stride, 64);
    assert_int_equal(mock_launched.call.y_stride, 8);
    assert_ptr_equal(mock_launched.stream, &args);
    assert_memory_equal(mock_launched.call.weights, the.tensor.codes, 16);
    assert_string_equal(mock_launched.instance.kernels[0], "tiled 32;");
}

static void test_dependent_launch_needs_the_device(void **state)
{
    for (int device = 0; device < 2; device++) {
        reopen(device ? "mock:1" : "mock:0");
        OK(rebind(&BQ_INIT(bq_op_options, .dependent_launch = true)));
        expect_plan(64, TILED(64, 1), BQ_SOURCE_MODEL);
        assert_int_equal(mock_launched.instance.site.dependent_launch, device == 0);
    }
}

static void test_with_no_table_only_a_folded_norm_starts_early(void **state)
{
    static const struct {
        bool finishes_norm;
        int64_t tokens;
        bool early;
    } cases[] = {
        { false, 1, false }, { true, 1, true }, { true, 128, true }, { true, 129, false }
    };
    for (size_t i = 0; i < BQ_COUNT(cases); i++) {
        the.problem.finishes_norm = cases[i].finishes_norm;
        OK(rebind(NULL));
        const char *params = choice_at(cases[i].tokens).params;
        if ((strstr(params, "\"dependent_launch\":1") != NULL) != cases[i].early)
            fail_msg("case %zu: got %s", i, params);
    }
}

static void test_workspace(void **state)
{
    static const int64_t needs[][2] = { { -1, 0 },    { 0, 0 },      { 3, 768 },
                                        { 15, 3840 }, { 200, 4096 }, { INT64_MAX, 4096 } };
    bind_table();
    for (size_t i = 0; i < BQ_COUNT(needs); i++)
        assert_int_equal(bq_op_workspace_bytes(the.op, needs[i][0]), needs[i][1]);

    bq_args args = call_of(3);
    args.workspace_bytes--;
    FAILS(bq_op_run(the.op, &args, NULL), BQ_ERR_INPUT, "needs 768 bytes of workspace");
    args = call_of(3);
    args.workspace = NULL;
    FAILS(bq_op_run(the.op, &args, NULL), BQ_ERR_INPUT, "and has 0");
}

static void test_a_declined_call_goes_to_the_nearest_plan_that_can(void **state)
{
    static const struct {
        int64_t tokens;
        int x_offset, y_stride;
        size_t workspace_bytes;
        const char *plan, *reason;
    } cases[] = {
        { 65, 32, 0, 4096, TILED(32, 1), "x is misaligned" },
        { 250, 32, 0, 4096, VENDOR, "x is misaligned" },
        { 250, 32, 0, 256, TILED(32, 1), "x is misaligned" },
        { 20, 16, 0, 5120, TILED(16, 4), "x is misaligned" },
        { 20, 16, 0, 5119, VENDOR, "x is misaligned" },
        { 20, 16, 0, 256, PLAIN, "x is misaligned" },
        { 9000, 0, 9, 4096, PLAIN, "y is strided" },
    };
    bind_table();
    for (size_t i = 0; i < BQ_COUNT(cases); i++) {
        bq_args args = call_of(cases[i].tokens);
        args.x = fake_x + cases[i].x_offset;
        args.y_stride = cases[i].y_stride;
        args.workspace_bytes = cases[i].workspace_bytes;
        bq_choice choice = { .size = sizeof choice };
        OK(bq_op_explain(the.op, &args, &choice));
        assert_string_equal(text_format("%s %s", choice.family, choice.params), cases[i].plan);
        assert_string_equal(choice.reason, cases[i].reason);
        assert_int_equal(choice.source, BQ_SOURCE_FALLBACK);
        OK(bq_op_run(the.op, &args, NULL));
    }
    assert_string_equal(mock_launched.instance.kernels[0], "plain 0;");
}

static void test_only_a_misaligned_call_needs_room_for_a_copy(void **state)
{
    static const struct {
        int x_offset;
        size_t given, used;
        const char *family;
    } cases[] = {
        { 0, 0, 0, "mock_tiled" },
        { 2, 12800, 12800, "mock_tiled" },
        { 2, 12799, 4096, "mock_vendor" },
        { 2, 0, 0, "mock_plain" },
    };
    mock.stages = true;
    bind_table();
    assert_in_range(bq_op_workspace_bytes(the.op, 100), 12800, 12800 + 4096);
    for (size_t i = 0; i < BQ_COUNT(cases); i++) {
        bq_args args = call_of(100);
        args.x = fake_x + cases[i].x_offset;
        args.workspace_bytes = cases[i].given;
        bq_choice choice = { .size = sizeof choice };
        OK(bq_op_explain(the.op, &args, &choice));
        assert_string_equal(choice.family, cases[i].family);
        assert_int_equal(choice.workspace_bytes, cases[i].used);
        OK(bq_op_run(the.op, &args, NULL));
    }
}

static void test_a_plan_of_the_caller_has_no_fallback(void **state)
{
    bq_plan plan = { &mock_tiled, { { 64, 4 } } };
    FAILS(bq_op_bind_plan(the.weight, &the.problem, &plan, NULL, &the.op), BQ_ERR_UNSUPPORTED,
          "too wide to split");
    plan.params.values[1] = 1;
    OK(bq_op_bind_plan(the.weight, &the.problem, &plan, NULL, &the.op));
    expect_plan(BQ_MAX_EXTENT, TILED(64, 1), BQ_SOURCE_CALLER);
    assert_int_equal(mock.compiles, 1);
    assert_int_equal(mock.estimates, 0);
    bq_args args = call_of(1);
    args.y_stride = 9;
    FAILS(bq_op_run(the.op, &args, NULL), BQ_ERR_UNSUPPORTED, "declines this call: y is strided");
}

static void run_with(bq_context *context, int64_t n, const char *layout, bq_status status,
                     const char *message)
{
    bq_problem problem = the.problem;
    bq_tensor tensor = the.tensor;
    bq_weight *weight = NULL;
    problem.n = tensor.n = n;
    OK(bq_weight_create(context, &problem, &tensor, &BQ_INIT(bq_weight_options, .layout = layout),
                        &weight));
    bq_args args = call_of(1);
    args.weight = weight;
    FAILS(bq_op_run(the.op, &args, NULL), status, message);
    if (status == BQ_OK)
        assert_int_equal(*(const uint8_t *)mock_launched.call.weights, *(uint8_t *)tensor.codes);
    bq_weight_destroy(weight);
}

static void test_another_weight(void **state)
{
    bq_context *other = NULL;
    OK(bq_context_create("mock:1", &other));
    bind_table();
    *(uint8_t *)the.tensor.codes = 0x42;
    run_with(the.context, 8, NULL, BQ_OK, "");
    run_with(the.context, 4, NULL, BQ_ERR_INPUT, "but the weight is nvfp4, n 4");
    run_with(the.context, 8, "mock_opaque.1", BQ_ERR_INPUT, "in layout mock_opaque.1");
    run_with(other, 8, NULL, BQ_ERR_INPUT, "another context");
    bq_context_destroy(other);
}

static void *call_and_fail(void *number)
{
    int64_t tokens = (int64_t) * (size_t *)number * 8 + 1;
    bq_args good = call_of(tokens);
    bq_args bad = call_of(-tokens);
    char message[32];
    snprintf(message, sizeof message, "tokens is %d;", (int)-tokens);
    for (int i = 0; i < 5000; i++) {
        if (bq_op_run(the.op, &good, NULL) != BQ_OK ||
            mock_launched.instance.params.values[0] != (tokens <= 16 ? 16 : 32))
            return "a call got another's plan";
        if (bq_op_run(the.op, &bad, NULL) == BQ_OK || !strstr(bq_last_error(), message))
            return "a call got another's message";
    }
    return NULL;
}

static void test_threads_share_an_operation(void **state)
{
    bind_table();
    run_in_threads(call_and_fail, 8);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        MOCK_TEST(test_arguments),
        MOCK_TEST(test_what_a_family_sees),
        MOCK_TEST(test_dependent_launch_needs_the_device),
        MOCK_TEST(test_with_no_table_only_a_folded_norm_starts_early),
        MOCK_TEST(test_workspace),
        MOCK_TEST(test_a_declined_call_goes_to_the_nearest_plan_that_can),
        MOCK_TEST(test_only_a_misaligned_call_needs_room_for_a_copy),
        MOCK_TEST(test_a_plan_of_the_caller_has_no_fallback),
        MOCK_TEST(test_another_weight),
        MOCK_TEST(test_threads_share_an_operation),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
