/*
 * The affine formats, and what every family that runs them must do.
 *
 * With `few`, each width of code meets one group, type, operation and plan.
 */
#include <float.h>

#include "bq_tensor.h"
#include "operations.h"

enum { EXPERTS = 3, TOKENS = 18 };

static const int widths[] = { 2, 3, 4, 5, 6, 8 }, groups[] = { 32, 64, 128 };

static void test_names(void **state)
{
    bq_format format = BQ_FORMAT_NVFP4;
    OK(bq_format_find("affine6_g128", &format));
    assert_int_equal(format, BQ_FORMAT_AFFINE(6, 128));
    expect_status(bq_format_find("affine7_g64", &format), BQ_ERR_INPUT, "such as affine4_g64");
    assert_null(bq_format_describe(BQ_FORMAT_AFFINE(4, 16)));

    char json[BQ_JSON_BYTES];
    bq_problem problem = BQ_INIT(bq_problem, .format = format, .n = 1, .k = 128);
    bq_problem again = BQ_INIT(bq_problem, .n = 0);
    OK(bq_problem_to_json(&problem, json));
    OK(bq_problem_from_json(json, &again));
    assert_true(strstr(json, "\"affine6_g128\"") && bq_problem_equal(&problem, &again));
    problem.k = 64;
    expect_status(bq_problem_check(&problem), BQ_ERR_INPUT, "needs a multiple of 128");
}

/* The codes are laid down a bit at a time, lowest first. */
static void test_codes_are_a_stream_of_bits(void **state)
{
    enum { K = 64 };
    float pairs[] = { 0.5F, -3, -2, 1 }, values[K];
    for (const int *bits = widths; bits < widths + BQ_COUNT(widths); bits++) {
        uint8_t codes[K] = { 0 };
        for (int bit = 0; bit < K * *bits; bit++)
            codes[bit / 8] |= (uint8_t)((bit / *bits * 37 >> bit % *bits & 1) << bit % 8);
        bq_tensor tensor = BQ_INIT(bq_tensor, .format = BQ_FORMAT_AFFINE(*bits, 32), .n = 1, .k = K,
                                   .codes = codes, .scales = pairs);
        OK(bq_dequantize(&tensor, 0, 1, values));
        for (int i = 0; i < K; i++) {
            float code = (float)(i * 37 % (1 << *bits));
            assert_true(values[i] == (i < 32 ? 0.5F * code - 3 : 1 - 2 * code));
        }
    }
}

static void test_quantizing_and_slicing(void **state)
{
    enum { N = 3, K = 128 };
    float *values = random_values(BQ_DTYPE_F32, N * K), decoded[N][K], sliced[N][K / 2];
    for (int i = 0; i < K; i++)
        values[i] = i < 64 ? 7 : i % 2 ? FLT_MAX : -FLT_MAX;
    for (const int *bits = widths; bits < widths + BQ_COUNT(widths); bits++) {
        bq_tensor tensor, half;
        OK(bq_tensor_allocate(BQ_FORMAT_AFFINE(*bits, 64), N, K, &tensor));
        OK(bq_quantize(values, BQ_SCALE_RCEIL, &tensor));
        OK(bq_tensor_check(&tensor));
        OK(bq_dequantize(&tensor, 0, N, decoded[0]));
        assert_true(decoded[0][63] == 7 && decoded[0][64] == -FLT_MAX);
        for (int i = K; i < N * K; i++) /* half a step, of a range within -1 to 1 */
            assert_true(fabsf(decoded[i / K][i % K] - values[i]) <= 1 / ((1 << *bits) - 1.0));
        OK(bq_tensor_shard(&tensor, BQ_DIMENSION_K, 1, 2, &half));
        OK(bq_dequantize(&half, 0, N, sliced[0]));
        assert_memory_equal(sliced[N - 1], decoded[N - 1] + K / 2, sizeof sliced[0]);
        bq_tensor_free(&half);
        bq_tensor_free(&tensor);
    }
}

static void test_a_weight_reads_back_and_refuses_bad_scales(void **state)
{
    bq_problem problem = BQ_INIT(bq_problem, .format = BQ_FORMAT_AFFINE(5, 32), .n = 3, .k = 96);
    bq_tensor *given = random_layer(problem).tensors[0], *other = random_layer(problem).tensors[0];
    bq_weight *weight = NULL;
    OK(bq_weight_create(context, &problem, given, NULL, &weight));
    static const float bad[][2] = { { NAN, 0 }, { 1, -INFINITY }, { -FLT_MAX / 30, 0 } };
    for (size_t i = 0; i < BQ_COUNT(bad); i++) {
        memcpy((float *)other->scales + 2 * 5, bad[i], sizeof bad[i]);
        expect_status(bq_weight_update(weight, other, NULL), BQ_ERR_INPUT, "row 1, column 64");
    }
    OK(bq_weight_read(weight, other, NULL));
    assert_memory_equal(other->codes, given->codes, 3 * 96 * 5 / 8);
    assert_memory_equal(other->scales, given->scales, 3 * 3 * 2 * sizeof(float));
    bq_weight_destroy(weight);
}

static void *on_device(const void *host, size_t bytes)
{
    void *memory = NULL;
    OK(bq_memory_allocate(context, bytes, &memory));
    OK(bq_memory_copy(context, memory, host, bytes, NULL));
    return memory;
}

static void test_the_devices_reference_is_the_hosts(void **state)
{
    enum { N = 5, K = 128 };
    const bq_device *device = bq_context_device(context);
    if (!device->driver->reference) {
        skip();
        return; /* for the analyzer, which takes skip() to come back */
    }
    layer self = random_layer(BQ_INIT(bq_problem, .format = BQ_FORMAT_AFFINE(6, 64),
                                      .activation = BQ_DTYPE_F32, .n = N, .k = K));
    bq_args args = random_args(&self, 1);
    bq_answer got[N] = { 0 }, *expected = answers_to(&self, &args);
    bq_tensor tensor = *self.parts[0];
    void *memory[] = { on_device(tensor.codes, bq_codes_bytes(tensor.format, N, K)),
                       on_device(tensor.scales, bq_scales_bytes(tensor.format, N, K)),
                       on_device(args.x, K * sizeof(float)), on_device(got, sizeof got) };
    tensor.codes = memory[0];
    tensor.scales = memory[1];
    tensor.on_device = true;
    bq_operands operands = { &tensor, BQ_DTYPE_F32, 1, memory[2], K, NULL };
    OK(device->driver->reference(device, &operands, memory[3], NULL));
    OK(bq_memory_copy(context, got, memory[3], sizeof got, NULL));
    for (size_t i = 0; i < BQ_COUNT(memory); i++)
        bq_memory_free(context, memory[i]);
    for (int i = 0; i < N; i++)
        assert_true(fabs(got[i].value - expected[i].value) <= 1e-12 * expected[i].terms);
}

/* With a bias, rows of x that lose their alignment, and routes that lead nowhere. */
static bq_args awkward_args(const layer *self)
{
    static const int32_t offsets[EXPERTS + 1] = { 2, 9, 4, INT32_MAX };
    static const int32_t x_ids[TOKENS / 3] = { 3, 0, -1, 1, 4, 3 };
    bq_args args = random_args(self, TOKENS);
    args.x_stride += 3;
    args.y_stride += 5;
    args.x = random_values(self->problem.activation, TOKENS * args.x_stride);
    args.bias = random_values(self->problem.activation, self->sizes.experts * self->sizes.width);
    args.offsets = args.offsets ? offsets : NULL;
    if (args.ids)
        memcpy((int32_t *)args.ids, (int32_t[]){ INT32_MIN, 1, 2, EXPERTS }, 4 * sizeof(int32_t));
    if (self->problem.op == BQ_OP_GATHER) {
        args.x_ids = x_ids;
        args.slot_rows = 3;
        args.x_slots = 4;
    }
    return args;
}

static void check_plan(const layer *self, const bq_plan *plan)
{
    bq_op *op = bind_layer(self, plan, NULL);
    bq_args calls[] = { random_args(self, 1), random_args(self, 2 * TOKENS + 1), awkward_args(self),
                        random_args(self, TOKENS) };
    if (self->problem.op == BQ_OP_GATHER) {
        calls[3].ids = NULL;
        calls[3].x_slots = TOKENS / 2;
    }
    bq_tally tally = { 0 };
    for (const bq_args *args = calls; args < calls + BQ_COUNT(calls); args++)
        check_outputs(self, op, run_call(self, op, args, 0xff), answers_to(self, args),
                      args->tokens, &tally);
    assert_true(bq_tally_error(&tally) <= bq_error_bound(self->sizes.output));
}

/* Each family's plans are taken in turn, from problem to problem. */
static void check_problem(bq_problem problem, size_t turn)
{
    layer self = random_layer(problem);
    size_t checked = 0;
    const bq_family *family = NULL;
    for (size_t i = 0; (family = bq_family_at(i)); i++) {
        bq_site site = { .device = bq_context_device(context),
                         .problem = &problem,
                         .layout = bq_layout_find(family->layouts[0]) };
        bq_candidate *plans = NULL;
        size_t count = 0;
        OK(bq_plan_candidates(&site, family, TOKENS, &plans, &count));
        if (count)
            check_plan(&self, &plans[turn % count].plan);
        checked += count;
        free(plans);
    }
    assert_true(checked > 0);
    free_scratch(NULL);
}

static void test_products(void **state)
{
    static const bq_operation operations[] = { BQ_OP_GATHER, BQ_OP_DENSE, BQ_OP_GROUPED,
                                               BQ_OP_DENSE, BQ_OP_BATCHED };
    for (size_t turn = 0; turn < BQ_COUNT(widths) * (few ? 1 : 9); turn++) {
        size_t width = turn % BQ_COUNT(widths), round = turn / BQ_COUNT(widths);
        int group = groups[(width + round) % BQ_COUNT(groups)];
        bq_operation op = operations[turn % BQ_COUNT(operations)];
        check_problem(
            BQ_INIT(bq_problem, .op = op, .format = BQ_FORMAT_AFFINE(widths[width], group),
                    .activation = (width / 2 + round / 3) % 3, .experts = op ? EXPERTS : 0,
                    .f32_output = turn % 7 == 3, .n = 67, .k = 256 + group),
            turn + round);
    }
}

int run_affine_tests(void)
{
    const struct CMUnitTest tests[] = {
        LAYER_TEST(test_names),
        LAYER_TEST(test_codes_are_a_stream_of_bits),
        LAYER_TEST(test_quantizing_and_slicing),
        LAYER_TEST(test_a_weight_reads_back_and_refuses_bad_scales),
        LAYER_TEST(test_the_devices_reference_is_the_hosts),
        LAYER_TEST(test_products),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
