/* Problems, weights and calls that are refused, and what a refusal leaves. */
#include "tests/support/layers.h"

#define MOE "\"op\":\"moe\",\"experts\":2,\"top_k\":1,\"hidden\":32,"
#define EMBEDDING "\"op\":\"embedding\",\"n\":8,\"k\":32,"
#define GRADIENT "\"op\":\"input_gradient\",\"experts\":2,\"n\":8,\"k\":32,"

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
        { "{" EMBEDDING "\"function\":\"relu\"}", "takes no function" },
        { "{" EMBEDDING "\"experts\":2}", "experts can only be 0" },
        { "{" GRADIENT "\"format\":\"nvfp4\"}", "needs format mxfp8" },
        { "{" GRADIENT "\"format\":\"mxfp8\",\"activation\":\"f16\"}", "bf16" },
        { "{" GRADIENT "\"format\":\"mxfp8\",\"function\":\"relu\"}", "no function" },
        { "{\"n\":8,\"k\":32,\"backward_override\":\"dequantized\"}", "is for gradients" },
        { "{\"backward_override\":\"exact\"}", "one of quantized, high_precision, dequantized" },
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
        expect_status(bq_op_run(bind_layer(&self, NULL), &args, NULL), BQ_ERR_INPUT,
                      cases[i].message);
    }
}

static void test_bad_lookups_and_gradients(void **state)
{
    static int32_t ids[3], y[256], x[256];
    const layer table = random_layer(BQ_INIT(bq_problem, BQ_OP_EMBEDDING, .n = 8, .k = 32));
    const layer gradient = random_layer(
        BQ_INIT(bq_problem, BQ_OP_WEIGHT_GRADIENT, BQ_FORMAT_MXFP8, .n = 8, .k = 32, .experts = 2));
    const struct {
        const layer *of;
        bq_args args;
        const char *message;
    } cases[] = {
        { &table, { .y = y }, "embedding needs ids" },
        { &table, { .ids = ids }, "y is NULL" },
        { &table, { .y = y, .ids = ids, .x = x }, "embedding takes no x" },
        { &table, { .y = y, .ids = ids, .bias = x }, "embedding takes no bias" },
        { &table, { .y = y, .ids = ids, .y_stride = 8 }, "y_stride is 8" },
        { &table, { .y = y, .ids = y + 1 }, "y overlaps ids" },
        { &gradient, { .x = x, .y = y, .offsets = ids }, "needs saved" },
        { &gradient, { .x = x, .y = y, .offsets = ids, .saved = x, .bias = x }, "takes no bias" },
        { &gradient, { .x = x, .y = y, .offsets = ids, .saved = x, .y_stride = 40 }, "0 or k" },
        { &gradient, { .x = x, .y = y, .offsets = ids, .saved = y + 255 }, "y overlaps saved" },
    };
    for (size_t i = 0; i < BQ_COUNT(cases); i++) {
        bq_args args = cases[i].args;
        args.size = sizeof args;
        args.tokens = 1;
        expect_status(bq_op_run(bind_layer(cases[i].of, NULL), &args, NULL), BQ_ERR_INPUT,
                      cases[i].message);
    }
    bq_weight *weight = NULL;
    expect_status(bq_weight_create(context, &gradient.problem, *table.parts, NULL, &weight),
                  BQ_ERR_INPUT, "pass a NULL tensor");
}

static void test_bad_master_weights(void **state)
{
    bq_problem problem =
        BQ_INIT(bq_problem, BQ_OP_GROUPED, BQ_FORMAT_MXFP8, .n = 8, .k = 32, .experts = 2);
    layer surveyed = random_layer(problem);
    size_t bytes = bq_master_workspace_bytes(&problem);
    bq_master master =
        BQ_INIT(bq_master, random_values(BQ_DTYPE_BF16, 2 * 8 * 32), device_scratch(bytes), bytes);
    expect_status(bq_weight_requantize(pack_layer(&surveyed, NULL), &master, NULL), BQ_ERR_INPUT,
                  "did not come from bq_weight_quantize");
    bq_weight *weight = NULL;
    master.workspace_bytes--;
    expect_status(bq_weight_quantize(context, &problem, &master, NULL, &weight), BQ_ERR_INPUT,
                  "bytes of workspace");
    problem.format = BQ_FORMAT_NVFP4;
    expect_status(bq_weight_quantize(context, &problem, &master, NULL, &weight), BQ_ERR_UNSUPPORTED,
                  "in mxfp8 and bf16");
    assert_null(weight);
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
    bind_layer(&other, &weight);
    expect_status(bq_op_bind(weight, &self.problem, NULL, &op), BQ_ERR_INPUT,
                  "has 3 x 3 parts, but the weight has 3 x 2");
    other.problem.op = BQ_OP_GATHER; /* the three matmuls can share one weight */
    OK(bq_op_bind(weight, &other.problem, NULL, &op));
    bq_op_destroy(op);
}

static void test_an_update_is_all_or_nothing(void **state)
{
    layer old = small(BQ_OP_MOE), fresh = small(BQ_OP_MOE);
    bq_weight *weight = NULL, *clone = NULL;
    const bq_op *op = bind_layer(&old, &weight);
    fresh.tensors[8]->tensor_scale *= -1;
    expect_status(bq_weight_update_parts(weight, fresh.parts, fresh.count, NULL), BQ_ERR_INPUT,
                  "expert 2, part 2: tensor_scale");
    OK(bq_weight_clone(weight, &clone));
    fresh.tensors[8]->tensor_scale *= -1;
    OK(bq_weight_update_parts(weight, fresh.parts, fresh.count, NULL));
    expect_values(clone, &old);
    expect_values(weight, &fresh);
    bq_args args = random_args(&fresh, 9);
    check_outputs(&fresh, run_call(&fresh, op, &args), answers_to(&fresh, &args), 9,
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
        LAYER_TEST(test_bad_lookups_and_gradients),
        LAYER_TEST(test_bad_master_weights),
        LAYER_TEST(test_bad_weights),
        LAYER_TEST(test_an_update_is_all_or_nothing),
        LAYER_TEST(test_a_back_end_with_no_kernel_says_so),
    };
    return RUN_ON("cpu", tests);
}
