/* Problems, weights and calls that are refused, and what a refusal leaves. */
#include "tests/support/backends/fake.h"
#include "tests/support/layers.h"

#define MOE "\"op\":\"moe\",\"experts\":2,\"top_k\":1,\"hidden\":32,"

static layer small(bq_operation op)
{
    bq_problem problem =
        BQ_INIT(bq_problem, .op = op, .format = BQ_FORMAT_NVFP4, .experts = op ? 3 : 0,
                .function = BQ_FUNCTION_SILU, .gating = BQ_GATING_SEPARATE);
    problem.top_k = op == BQ_OP_MOE ? 2 : 0;
    problem.hidden = problem.intermediate = op == BQ_OP_MOE ? 32 : 0;
    problem.n = problem.k = 32 - problem.hidden;
    return random_layer(problem);
}

static void test_bad_problems(void **state)
{
    static const struct {
        const char *json, *message;
    } cases[] = {
        { "{\"op\":\"batched\",\"n\":1,\"k\":1}", "experts is 0; expected 1 to 65536" },
        { "{\"op\":\"gather\",\"experts\":2,\"top_k\":2,\"n\":1,\"k\":1}", "top_k can only be 0" },
        { "{" MOE "\"intermediate\":32,\"n\":1}", "n can only be 0 for moe" },
        { "{" MOE "\"intermediate\":32}", "moe needs one" },
        { "{" MOE "\"intermediate\":48,\"format\":\"mxfp4\"}", "intermediate is 48; mxfp4 needs" },
        { "{\"n\":2,\"k\":1,\"gating\":\"stacked\"}", "a gate needs one" },
        { "{\"n\":3,\"k\":1,\"gating\":\"stacked\",\"function\":\"silu\"}", "an even number" },
        { "{\"n\":2,\"k\":1,\"function\":\"clamped_swiglu\"}", "needs a gate" },
    };
    for (size_t i = 0; i < BQ_COUNT(cases); i++)
        expect_status(bq_problem_from_json(cases[i].json, &BQ_INIT(bq_problem)), BQ_ERR_INPUT,
                      cases[i].message);
}

static void test_bad_calls(void **state)
{
    static int32_t ids[8], y[256];
    static uint16_t x[256];
    const struct {
        bq_operation op;
        bq_args args;
        const char *message;
    } cases[] = {
        { BQ_OP_BATCHED, { .ids = NULL }, "batched needs ids" },
        { BQ_OP_BATCHED, { .ids = ids, .x_ids = ids }, "batched takes no x_ids" },
        { BQ_OP_BATCHED, { .ids = ids, .slot_rows = 2 }, "batched takes no slot_rows" },
        { BQ_OP_BATCHED, { .ids = y + 4 }, "y overlaps ids" },
        { BQ_OP_BATCHED, { .ids = ids }, "bytes of workspace" },
        { BQ_OP_GROUPED, { .ids = ids }, "grouped takes no ids" },
        { BQ_OP_GROUPED, { .ids = NULL }, "grouped needs offsets" },
        { BQ_OP_GATHER, { .slot_rows = 3 }, "a divisor of the 4 tokens" },
        { BQ_OP_GATHER, { .x_slots = 3 }, "must divide the 4 slots" },
        { BQ_OP_GATHER, { .x_ids = ids, .x_slots = -1 }, "x_slots is -1" },
        { BQ_OP_MOE, { .ids = ids }, "moe needs routing_weights" },
        { BQ_OP_DENSE, { .swiglu_limit = -1 }, "swiglu_limit is -1" },
    };
    for (size_t i = 0; i < BQ_COUNT(cases); i++) {
        layer self = small(cases[i].op);
        bq_args args = cases[i].args;
        args.size = sizeof args;
        args.tokens = 4;
        args.x = x;
        args.y = y;
        expect_status(bq_op_run(bind_layer(&self, NULL, NULL), &args, NULL), BQ_ERR_INPUT,
                      cases[i].message);
    }
}

static void test_bad_weights(void **state)
{
    layer self = small(BQ_OP_MOE), other = small(BQ_OP_GROUPED);
    bq_weight *weight = NULL;
    bq_op *op = NULL;
    expect_status(bq_weight_create(context, &self.problem, self.parts[0], NULL, &weight),
                  BQ_ERR_INPUT, "these weights are 9 tensors");
    expect_status(bq_weight_create_parts(context, &self.problem, self.parts, 6, NULL, &weight),
                  BQ_ERR_INPUT, "expected 3 for each of 3 experts");
    self.tensors[5] = other.tensors[0];
    expect_status(bq_weight_create_parts(context, &self.problem, self.parts, 9, NULL, &weight),
                  BQ_ERR_INPUT, "expert 1, part 2: the tensor is nvfp4, n 16");
    assert_null(weight);
    bind_layer(&other, NULL, &weight);
    expect_status(bq_op_bind(weight, &self.problem, NULL, &op), BQ_ERR_INPUT,
                  "has 3 x 3 parts, but the weight has 3 x 2");
    other.problem.op = BQ_OP_GATHER; /* the three matmuls can share one weight */
    OK(bq_op_bind(weight, &other.problem, NULL, &op));
    bq_op_destroy(op);
}

static void expect_values(const bq_weight *weight, const layer *expected)
{
    layer read = random_layer(expected->problem);
    OK(bq_weight_read_parts(weight, read.tensors, read.count, NULL));
    for (size_t i = 0; i < read.count; i++) {
        float got[32 * 32], want[32 * 32];
        OK(bq_dequantize(read.parts[i], 0, 32, got));
        OK(bq_dequantize(expected->parts[i], 0, 32, want));
        assert_memory_equal(got, want, sizeof got);
    }
}

static void test_an_update_is_all_or_nothing(void **state)
{
    layer old = small(BQ_OP_MOE), fresh = small(BQ_OP_MOE);
    bq_weight *weight = NULL, *clone = NULL;
    const bq_op *op = bind_layer(&old, NULL, &weight);
    fresh.tensors[8]->tensor_scale *= -1;
    expect_status(bq_weight_update_parts(weight, fresh.parts, fresh.count, NULL), BQ_ERR_INPUT,
                  "expert 2, part 2: tensor_scale");
    OK(bq_weight_clone(weight, &clone));
    fresh.tensors[8]->tensor_scale *= -1;
    OK(bq_weight_update_parts(weight, fresh.parts, fresh.count, NULL));
    expect_values(clone, &old);
    expect_values(weight, &fresh);
    bq_args args = random_args(&fresh, 9);
    check_outputs(&fresh, op, run_call(&fresh, op, &args, 0), answers_to(&fresh, &args), 9,
                  &(bq_tally){ 0 });
    bq_weight_destroy(clone);
}

static void test_a_back_end_with_no_kernel_says_so(void **state)
{
    layer moe = small(BQ_OP_MOE);
    bq_context *gpu = NULL;
    bq_weight *weight = NULL;
    bq_op *op = NULL;
    OK(bq_plugin_load(BQ_FAKE_PLUGIN));
    OK(bq_context_create("fake", &gpu));
    expect_status(bq_weight_create_parts(gpu, &moe.problem, moe.parts, moe.count, NULL, &weight),
                  BQ_ERR_UNSUPPORTED, "moe is unsupported on fake");
    bq_problem dense = bq_problem_part(&moe.problem, 0);
    OK(bq_weight_create(gpu, &dense, moe.parts[0], NULL, &weight));
    dense.f32_output = true;
    expect_status(bq_op_bind(weight, &dense, NULL, &op), BQ_ERR_UNSUPPORTED,
                  "dense with an epilogue is unsupported on fake");
    assert_false(bq_backend_runs("fake", &dense) || bq_backend_runs("fake", &moe.problem));
    bq_weight_destroy(weight);
    bq_context_destroy(gpu);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        LAYER_TEST(test_bad_problems),
        LAYER_TEST(test_bad_calls),
        LAYER_TEST(test_bad_weights),
        LAYER_TEST(test_an_update_is_all_or_nothing),
        LAYER_TEST(test_a_back_end_with_no_kernel_says_so),
    };
    if (bq_context_create("cpu", &context) != BQ_OK)
        return 1;
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    bq_context_destroy(context);
    return failures;
}
