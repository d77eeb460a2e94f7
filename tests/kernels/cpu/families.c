/*
 * What the conformance suite leaves out on the CPU: F32 at a real layer's depth, processors of
 * other kinds and counts, and the products that other libraries have got wrong.
 */
#include "tests/support/known.h"

#include "bq_plans.h"
#include "cpu/cpu.h"

typedef struct bench {
    bq_problem problem;
    int64_t tokens;
    bq_tensor tensor;
    float *x, *y;
    bq_answer *answers;
} bench;

/* Inputs of one sign let no rounding errors cancel. */
static bench open_scaled(bq_problem problem, int64_t tokens, float weight_size, float x_size)
{
    int64_t n = problem.n, k = problem.k;
    bench made = {
        .problem = problem,
        .tokens = tokens,
        .tensor = new_tensor(problem.format, n, k),
        .x = test_malloc((size_t)((n > tokens ? n : tokens) * k) * sizeof(float)),
        .y = test_malloc((size_t)(tokens * n) * sizeof(float)),
        .answers = test_malloc((size_t)(tokens * n) * sizeof(bq_answer)),
    };
    for (int64_t i = 0; i < n * k; i++)
        made.x[i] = (scattered(i) + (float)(i / k % 2)) * weight_size;
    assert_int_equal(bq_quantize(made.x, BQ_SCALE_RCEIL, &made.tensor), BQ_OK);
    for (int64_t i = 0; i < tokens * k; i++)
        bq_from_floats(problem.activation, &(float){ (scattered(-i) + 1) * x_size },
                       (char *)made.x + (size_t)i * bq_dtype_bytes(problem.activation), 1);
    bq_operands operands = { &made.tensor, problem.activation, tokens, made.x, k, NULL };
    assert_int_equal(bq_reference_matmul(&operands, 0, n, made.answers), BQ_OK);
    return made;
}

static bench open_bench(bq_format format, int64_t n, int64_t k, int64_t tokens)
{
    return open_scaled(
        BQ_INIT(bq_problem, .format = format, .activation = BQ_DTYPE_F32, .n = n, .k = k), tokens,
        1, 1);
}

static void close_bench(bench *made)
{
    bq_tensor_free(&made->tensor);
    test_free(made->x);
    test_free(made->y);
    test_free(made->answers);
}

/* Launches a plan directly, so that the device can be one that this machine only resembles. */
static uint64_t check_plan(const bench *on, const bq_device *device, const bq_plan *plan)
{
    const bq_family *family = plan->family;
    bq_site site = { .device = device,
                     .problem = &on->problem,
                     .layout = bq_layout_find(family->layouts[0]) };
    if (bq_plan_why_not(&site, plan)) {
        print_message("skipped: %s: %s\n", family->name, bq_plan_why_not(&site, plan));
        return 0;
    }
    bq_instance instance = { .site = site, .params = plan->params };
    bq_call call = { .tokens = on->tokens,
                     .x = on->x,
                     .y = on->y,
                     .x_stride = on->problem.k,
                     .y_stride = on->problem.n };
    void *packed = NULL;
    call.workspace_bytes =
        family->workspace_bytes ? family->workspace_bytes(&instance, on->tokens) : 0;
    assert_int_equal(device->driver->allocate(device, call.workspace_bytes, &call.workspace),
                     BQ_OK);
    assert_int_equal(device->driver->allocate(device, site.layout->bytes(&on->problem), &packed),
                     BQ_OK);
    assert_int_equal(site.layout->pack(&site, &on->tensor, &(bq_survey){ 0 }, packed, NULL), BQ_OK);
    call.weights = packed;
    memset(on->y, 0xff, (size_t)(on->tokens * on->problem.n) * sizeof(float));
    assert_int_equal(family->launch(&instance, &call, NULL), BQ_OK);
    device->driver->release(device, packed);
    device->driver->release(device, call.workspace);

    bq_tally tally = { 0 };
    bq_dtype dtype = on->problem.activation;
    bq_reference_compare(dtype, on->y, on->problem.n, on->answers, on->tokens, on->problem.n,
                         &tally);
    if (tally.outliers || !(bq_tally_error(&tally) <= bq_error_bound(dtype)))
        fail_msg("%s on %s: error %g, %d outliers", family->name,
                 bq_format_name(on->problem.format), bq_tally_error(&tally), (int)tally.outliers);
    return tally.checksum;
}

static const bq_plan plans[] = {
    { &bq_cpu_inline, { { 1, 0, 16, 16384, 24, 256, 0, 2 } } },
    { &bq_cpu_inline, { { 1, 0, 64, 16384, 24, 512, 0, 4 } } },
    { &bq_cpu_inline, { { 1, 1, 16, 512, 128, 256, 0, 2 } } },
    { &bq_cpu_inline, { { 1, 1, 64, 512, 128, 512, 0, 4 } } },
    { &bq_cpu_dequant, { { 1, 128, 256 } } },
    { &bq_cpu_portable, { { 1 } } },
};

static void test_f32_bound_holds_at_depth(void **state)
{
    static const bq_format formats[] = { BQ_FORMAT_FP8_BLOCK, BQ_FORMAT_NVFP4 };
    for (size_t format = 0; format < BQ_COUNT(formats); format++) {
        bench deep = open_bench(formats[format], 128, 14336, 32);
        for (size_t i = 0; i < BQ_COUNT(plans); i++)
            check_plan(&deep, bq_context_device(*state), &plans[i]);
        close_bench(&deep);
    }
}

static void test_bits_do_not_depend_on_threads(void **state)
{
    bq_device wide = *bq_context_device(*state);
    wide.caps.units = 12;
    bench made = open_bench(BQ_FORMAT_MXFP4, 300, 1056, 35);
    for (size_t i = 0; i < BQ_COUNT(plans); i++) {
        bq_plan plan = plans[i];
        uint64_t alone = check_plan(&made, &wide, &plan);
        for (plan.params.values[0] = 4; plan.params.values[0] <= 16; plan.params.values[0] *= 2)
            assert_int_equal(check_plan(&made, &wide, &plan), alone);
    }
    close_bench(&made);
}

/* cpu_inline's kernels: each instruction set, direct and staged, with each unrolling. */
static const bq_params kernels[] = {
    { { 1, 0, 16, 16384, 24, 256, 0, 2 } }, { { 1, 0, 64, 16384, 24, 256, 0, 4 } },
    { { 1, 0, 16, 16384, 24, 512, 0, 2 } }, { { 1, 0, 64, 16384, 24, 512, 0, 4 } },
    { { 1, 0, 16, 16384, 24, 512, 1, 2 } }, { { 1, 0, 64, 16384, 24, 512, 1, 4 } },
    { { 1, 1, 16, 256, 128, 256, 0, 2 } },  { { 1, 1, 16, 256, 128, 512, 0, 2 } },
    { { 1, 1, 64, 512, 128, 512, 0, 4 } },  { { 1, 1, 16, 256, 128, 512, 1, 2 } },
    { { 1, 1, 64, 512, 128, 512, 1, 4 } },
};

/* 103 tokens leave 7 for the last direct pass, and make 7 staged vectors: blocks of 4, 2 and 1. */
static void check_kernels(const bq_context *context, bq_format format, float weight_size,
                          float x_size)
{
    bq_problem problem =
        BQ_INIT(bq_problem, .format = format, .activation = BQ_DTYPE_BF16, .n = 131,
                .k = columns_from(format, 704) - bq_format_describe(format)->k_multiple);
    bench made = open_scaled(problem, 103, weight_size, x_size);
    for (size_t i = 0; i < BQ_COUNT(kernels); i++)
        check_plan(&made, bq_context_device(context), &(bq_plan){ &bq_cpu_inline, kernels[i] });
    close_bench(&made);
}

static void test_every_kernel_in_every_format(void **state)
{
    for (bq_format format = 0; bq_format_describe(format); format++)
        check_kernels(*state, format, 1, 1);
}

static void test_extreme_values_keep_their_precision(void **state)
{
    static const struct {
        float weight_size, x_size;
    } cases[] = {
        { 0x1p100f, 0x1p-128f }, /* subnormal activations */
        { 0x1p-127f, 0x1p70f },  /* subnormal weights, under scale byte 0 */
        { 0x1p-64f, 0x1p-64f },  /* subnormal products */
        { 0x1p-30f, 0x1p124f },  /* codes times x overflow until they are scaled */
    };
    for (size_t i = 0; i < BQ_COUNT(cases); i++) {
        check_kernels(*state, BQ_FORMAT_MXFP8, cases[i].weight_size, cases[i].x_size);
        check_kernels(*state, BQ_FORMAT_MXFP4, cases[i].weight_size, cases[i].x_size);
    }
}

static void test_plans_need_their_instructions(void **state)
{
    static const size_t legal[] = { [CPU_ARCH_PORTABLE] = 0,
                                    [CPU_ARCH_AVX2] = 3,
                                    [CPU_ARCH_AVX512] = 7,
                                    [CPU_ARCH_AVX512_BF16] = 11 };
    bq_device device = *bq_context_device(*state);
    bq_problem problem = BQ_INIT(bq_problem, .activation = BQ_DTYPE_BF16, .n = 1024, .k = 1024);
    bq_site site = { .device = &device, .problem = &problem, .layout = &bq_cpu_rows };
    for (device.caps.arch = 0; device.caps.arch < (int)BQ_COUNT(legal); device.caps.arch++) {
        size_t count = 0;
        for (size_t i = 0; i < BQ_COUNT(kernels); i++)
            count += !bq_plan_why_not(&site, &(bq_plan){ &bq_cpu_inline, kernels[i] });
        assert_int_equal(count, legal[device.caps.arch]);
    }
}

static void test_without_avx2(void **state)
{
    bq_device plain = *bq_context_device(*state);
    plain.caps.arch = CPU_ARCH_PORTABLE;
    for (bq_format format = 0; bq_format_describe(format); format++) {
        bench made = open_bench(
            format, 131, columns_from(format, 320) - bq_format_describe(format)->k_multiple, 33);
        bq_site site = { .device = &plain, .problem = &made.problem, .layout = &bq_cpu_rows };
        for (int64_t tokens = 1; tokens <= 1000; tokens *= 1000) {
            bq_plan plan;
            assert_int_equal(bq_plan_default(&site, tokens, &plan), BQ_OK);
            assert_ptr_not_equal(plan.family, &bq_cpu_inline);
            check_plan(&made, &plain, &plan);
        }
        close_bench(&made);
    }
}

static void test_known_products(void **state)
{
    for (size_t i = 0; i < BQ_COUNT(known_products); i++) {
        const struct known_product *known = &known_products[i];
        uint32_t x[KNOWN_MOST_K];
        uint32_t y = 0;
        bq_tensor tensor = known_operands(known, x);
        bq_problem problem = BQ_INIT(bq_problem, .format = known->format,
                                     .activation = known->dtype, .n = 1, .k = known->k);
        bq_op *op = NULL;
        assert_int_equal(bq_op_create(*state, &problem, &tensor, &op), BQ_OK);
        bq_args args = BQ_INIT(bq_args, .tokens = 1, .x = x, .y = &y,
                               .workspace_bytes = bq_op_workspace_bytes(op, 1));
        assert_int_equal(bq_memory_allocate(*state, args.workspace_bytes + 1, &args.workspace),
                         BQ_OK);
        assert_int_equal(bq_op_run(op, &args, NULL), BQ_OK);
        float got;
        bq_to_floats(known->dtype, &y, &got, 1);
        if (got != known->want)
            fail_msg("%s: got %a, want %a", known->name, got, known->want);
        bq_memory_free(*state, args.workspace);
        bq_op_destroy(op);
        bq_tensor_free(&tensor);
    }
}

static int open_cpu(void **state)
{
    return bq_context_create("cpu", (bq_context **)state) != BQ_OK;
}

static int close_cpu(void **state)
{
    bq_context_destroy(*state);
    return 0;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_f32_bound_holds_at_depth),
        cmocka_unit_test(test_bits_do_not_depend_on_threads),
        cmocka_unit_test(test_every_kernel_in_every_format),
        cmocka_unit_test(test_extreme_values_keep_their_precision),
        cmocka_unit_test(test_plans_need_their_instructions),
        cmocka_unit_test(test_without_avx2),
        cmocka_unit_test(test_known_products),
    };
    return cmocka_run_group_tests(tests, open_cpu, close_cpu);
}
