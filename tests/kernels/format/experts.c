/*
 * What the operations mean, from numbers worked out apart from libbq. The reference and the CPU
 * must both give them. Matrices here have one column, so each weight is one row's scale.
 */
#include "tests/support/layers.h"

#define PROBLEM(...)                                                                               \
    BQ_INIT(bq_problem, .format = BQ_FORMAT_FP8_CHANNEL, .activation = BQ_DTYPE_F32, __VA_ARGS__)
#define FLOATS(...) ((const float[8]){ __VA_ARGS__ })
#define IDS(...) ((const int32_t[]){ __VA_ARGS__ })

/* `weights` lists every row of every part. NaN is expected where a row is left alone. */
static void expect_outputs(const char *name, bq_problem problem, const float *weights, bq_args args,
                           const float *expected)
{
    layer self = random_layer(problem);
    for (size_t i = 0; i < self.count; i++) {
        for (int64_t row = 0; row < self.tensors[i]->n; row++, weights++) {
            ((uint8_t *)self.tensors[i]->codes)[row] = bq_e4m3_encode(copysignf(1, *weights));
            ((float *)self.tensors[i]->scales)[row] = fabsf(*weights);
        }
    }
    args.size = sizeof args;
    const bq_answer *answers = answers_to(&self, &args);
    const float *y = run_call(&self, bind_layer(&self, NULL), &args);
    for (int64_t i = 0; i < args.tokens * self.sizes.outputs; i++) {
        double want = expected[i], slack = 1e-6 * fabs(want);
        if (!(isnan(want) ? isnan(y[i]) && isnan(answers[i].value)
                          : fabs(y[i] - want) <= slack && fabs(answers[i].value - want) <= slack))
            fail_msg("%s: output %d is %.8g, the reference %.8g; expected %.8g", name, (int)i, y[i],
                     answers[i].value, want);
    }
}

static void test_functions(void **state)
{
    static const struct {
        bq_function function;
        float of_minus_one, of_two;
    } cases[] = {
        { BQ_FUNCTION_SILU, -0.26894142F, 1.76159416F },
        { BQ_FUNCTION_GELU, -0.15865525F, 1.95449974F },
        { BQ_FUNCTION_GELU_TANH, -0.15880801F, 1.95459769F },
        { BQ_FUNCTION_RELU, 0, 2 },
        { BQ_FUNCTION_RELU2, 0, 4 },
    };
    for (size_t i = 0; i < BQ_COUNT(cases); i++)
        expect_outputs(bq_function_name((int)cases[i].function),
                       PROBLEM(.n = 2, .k = 1, .function = cases[i].function), FLOATS(-1, 1),
                       (bq_args){ .tokens = 1, .x = FLOATS(1), .bias = FLOATS(0, 1) },
                       FLOATS(cases[i].of_minus_one, cases[i].of_two));
}

static void test_gates(void **state)
{
    static const struct {
        bq_gating gating;
        float outputs[8];
    } cases[] = {
        { BQ_GATING_STACKED, { 2 * 2 * 5, 3 * 3 * 8 } },
        { BQ_GATING_SEPARATE, { 2 * 2 * 5, 3 * 3 * 8 } },
        { BQ_GATING_INTERLEAVED, { 2 * 2 * 3, 5 * 5 * 8 } },
    };
    for (size_t i = 0; i < BQ_COUNT(cases); i++)
        expect_outputs(
            bq_gating_name((int)cases[i].gating),
            PROBLEM(.n = 4, .k = 1, .function = BQ_FUNCTION_RELU2, .gating = cases[i].gating),
            FLOATS(2, 3, 5, 7),
            (bq_args){ .tokens = 1, .x = FLOATS(1), .bias = FLOATS(0, 0, 0, 1) }, cases[i].outputs);

    bq_problem clamped = PROBLEM(.n = 4, .k = 1, .function = BQ_FUNCTION_CLAMPED_SWIGLU,
                                 .gating = BQ_GATING_INTERLEAVED);
    bq_args args = { .tokens = 1, .x = FLOATS(1) };
    expect_outputs("the usual clamp", clamped, FLOATS(9, -9, 1, 2), args,
                   FLOATS(6.99995312F * -6, 0.84579577F * 3));
    args.swiglu_alpha = 1;
    args.swiglu_limit = 2;
    expect_outputs("another clamp", clamped, FLOATS(9, 9, -3, 1), args,
                   FLOATS(1.76159416F * 3, -0.14227762F * 2));
}

/* 1 - 1 is zero, where the square has no slope. A sum that is one rounding off is still right. */
static void test_a_square_of_zero_allows_for_rounding(void **state)
{
    static const struct {
        float sum;
        bool right;
    } cases[] = { { 0, true }, { 0x1p-8F, true }, { 0x1p-4F, false } };
    bq_problem problem = BQ_INIT(bq_problem, .format = BQ_FORMAT_FP8_TENSOR, .n = 1, .k = 2,
                                 .function = BQ_FUNCTION_RELU2, .activation = BQ_DTYPE_BF16);
    uint8_t codes[] = { bq_e4m3_encode(1), bq_e4m3_encode(-1) };
    uint16_t x[] = { bq_bf16_encode(1), bq_bf16_encode(1) };
    bq_tensor tensor = BQ_INIT(bq_tensor, .format = problem.format, .n = 1, .k = 2, .codes = codes,
                               .scales = &(float){ 1 });
    bq_answer answer;
    OK(bq_reference_call(&problem, (const bq_tensor *[]){ &tensor }, 1,
                         &BQ_INIT(bq_args, .tokens = 1, .x = x), &answer));
    for (size_t i = 0; i < BQ_COUNT(cases); i++) {
        bq_tally tally = { 0 };
        uint16_t y = bq_bf16_encode(cases[i].sum * cases[i].sum);
        bq_reference_compare(BQ_DTYPE_BF16, &y, 1, &answer, 1, 1, &tally);
        assert_int_equal(tally.outliers, !cases[i].right);
    }
}

static void test_routing(void **state)
{
    const struct {
        const char *name;
        bq_operation op;
        bq_args args;
        float outputs[8];
    } cases[] = {
        { "ids", BQ_OP_BATCHED, { .ids = IDS(2, 3, 0, -1) }, { 100, NAN, 3, NAN } },
        { "a bias",
          BQ_OP_BATCHED,
          { .ids = IDS(2, 1, 0, 1), .bias = FLOATS(5, 6, 7) },
          { 107, 26, 8, 46 } },
        { "offsets", BQ_OP_GROUPED, { .offsets = IDS(0, 1, 1, 3) }, { 1, 200, 300, NAN } },
        { "bad offsets", BQ_OP_GROUPED, { .offsets = IDS(1, 0, 2, 9) }, { NAN, 20, 300, 400 } },
        { "both ids",
          BQ_OP_GATHER,
          { .ids = IDS(1, 2, 0, 0), .x_ids = IDS(3, 3, 4, 0) },
          { 40, 400, NAN, 1 } },
        { "x ids", BQ_OP_GATHER, { .x_ids = IDS(1, 0), .slot_rows = 2 }, { 3, 4, 10, 20 } },
        { "no ids", BQ_OP_GATHER, { .slot_rows = 1 }, { 1, 20, 300, 4 } },
        { "shared x",
          BQ_OP_GATHER,
          { .ids = IDS(2, 1), .slot_rows = 2, .x_slots = 1 },
          { 100, 200, 10, 20 } },
        { "runs of x", BQ_OP_GATHER, { .ids = IDS(2, 1, 0, 1), .x_slots = 2 }, { 100, 10, 2, 20 } },
    };
    for (size_t i = 0; i < BQ_COUNT(cases); i++) {
        bq_args args = cases[i].args;
        args.tokens = 4;
        args.x = FLOATS(1, 2, 3, 4);
        expect_outputs(cases[i].name, PROBLEM(.op = cases[i].op, .experts = 3, .n = 1, .k = 1),
                       FLOATS(1, 10, 100), args, cases[i].outputs);
    }
}

static void test_moe(void **state)
{
    /* At x = 1 the experts give 2 * (3 + 1) * 5 + 100 and 1 * 2 * 3 + 200. At 2, the first 240. */
    expect_outputs("moe",
                   PROBLEM(.op = BQ_OP_MOE, .experts = 2, .top_k = 2, .hidden = 1,
                           .intermediate = 1, .function = BQ_FUNCTION_RELU,
                           .gating = BQ_GATING_SEPARATE),
                   FLOATS(2, 3, 5, 1, 2, 3),
                   (bq_args){ .tokens = 4,
                              .x = FLOATS(1, 2, 1, 1),
                              .ids = IDS(1, 0, 2, 0, -1, 7, 1, 1),
                              .routing_weights = FLOATS(0.5F, 0.25F, 9, 2, 9, 9, 1, 2),
                              .bias = FLOATS(0, 1, 0, 0),
                              .down_bias = FLOATS(100, 200) },
                   FLOATS(0.5F * 206 + 0.25F * 140, 2 * 240, 0, 3 * 206));
}

/* The float kernels decline such scales, and the answer is 2^-130 * 2^100. */
static void test_scales_too_small_for_floats(void **state)
{
    expect_outputs(
        "tiny", PROBLEM(.op = BQ_OP_BATCHED, .experts = 2, .n = 1, .k = 1), FLOATS(0x1p-130F, 1),
        (bq_args){ .tokens = 1, .x = FLOATS(0x1p100F), .ids = IDS(0) }, FLOATS(0x1p-30F));
}

static char *packed(const layer *self, size_t *bytes)
{
    bq_weight *weight = NULL;
    OK(bq_weight_bytes(context, &self->problem, NULL, bytes));
    char *storage = scratch(*bytes + 256, 1);
    storage += -(uintptr_t)storage % 256;
    bq_weight_options options =
        BQ_INIT(bq_weight_options, .storage = storage, .storage_bytes = *bytes);
    OK(bq_weight_create_parts(context, &self->problem, self->parts, self->count, &options,
                              &weight));
    bq_weight_destroy(weight);
    return storage;
}

static void test_moe_is_packed_as_two_grouped_problems(void **state)
{
    layer moe = random_layer(PROBLEM(.op = BQ_OP_MOE, .experts = 2, .top_k = 1, .hidden = 40,
                                     .intermediate = 9, .function = BQ_FUNCTION_SILU,
                                     .gating = BQ_GATING_SEPARATE));
    const bq_tensor *const *parts = moe.parts;
    layer first = { PROBLEM(.op = BQ_OP_GROUPED, .experts = 2, .n = 18, .k = 40,
                            .function = BQ_FUNCTION_SILU, .gating = BQ_GATING_SEPARATE),
                    .parts = (const bq_tensor *[]){ parts[0], parts[1], parts[3], parts[4] },
                    .count = 4 };
    layer down = { PROBLEM(.op = BQ_OP_GROUPED, .experts = 2, .n = 40, .k = 9),
                   .parts = (const bq_tensor *[]){ parts[2], parts[5] }, .count = 2 };
    size_t bytes = 0, first_bytes = 0, down_bytes = 0;
    const char *whole = packed(&moe, &bytes);
    const char *halves[] = { packed(&first, &first_bytes), packed(&down, &down_bytes) };
    assert_int_equal(bytes, first_bytes + down_bytes);
    assert_memory_equal(whole, halves[0], first_bytes);
    assert_memory_equal(whole + first_bytes, halves[1], down_bytes);
}

static void test_identities(void **state)
{
    static const char *const texts[] = {
        "{\"activation\":\"bf16\",\"experts\":0,\"format\":\"nvfp4\",\"hidden\":0,\"intermediate\":"
        "0,"
        "\"k\":16,\"n\":2,\"op\":\"dense\",\"quantize_activations\":false,\"top_k\":0}",
        "{\"activation\":\"f16\",\"experts\":6,\"f32_output\":true,\"format\":\"mxfp4\","
        "\"function\":\"silu\",\"gating\":\"stacked\",\"hidden\":160,\"intermediate\":96,\"k\":0,"
        "\"n\":0,\"op\":\"moe\",\"quantize_activations\":false,\"top_k\":3}",
    };
    for (size_t i = 0; i < BQ_COUNT(texts); i++) {
        bq_problem problem = { .size = sizeof problem };
        char json[BQ_JSON_BYTES];
        OK(bq_problem_from_json(texts[i], &problem));
        OK(bq_problem_to_json(&problem, json));
        assert_string_equal(json, texts[i]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        LAYER_TEST(test_functions),
        LAYER_TEST(test_gates),
        LAYER_TEST(test_a_square_of_zero_allows_for_rounding),
        LAYER_TEST(test_routing),
        LAYER_TEST(test_moe),
        LAYER_TEST(test_scales_too_small_for_floats),
        LAYER_TEST(test_moe_is_packed_as_two_grouped_problems),
        LAYER_TEST(test_identities),
    };
    return RUN_ON("cpu", tests);
}
