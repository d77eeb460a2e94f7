/*
 * Packing, updating, reading back and cloning weights on a device with memory of its own.
 */
#include <math.h>

#include "fixture.h"

enum { CODES = 8 * 64 / 2, SCALES = 8 * 64 / 16 };

static void expect_values(const bq_weight *weight, const bq_tensor *want)
{
    bq_tensor got;
    OK(bq_tensor_allocate(want->format, want->n, want->k, &got));
    OK(bq_weight_read(weight, &got, NULL));
    assert_memory_equal(got.codes, want->codes, CODES);
    assert_memory_equal(got.scales, want->scales, SCALES);
    assert_true(got.tensor_scale == want->tensor_scale);
    bq_tensor_free(&got);
}

static void test_a_clone_is_independent(void **state)
{
    bq_weight *clone = NULL;
    OK(bq_weight_clone(the.weight, &clone));
    expect_values(clone, &the.tensor);
    memset(the.tensor.codes, 0x11, CODES);
    the.tensor.tensor_scale = 3;
    OK(bq_weight_update(the.weight, &the.tensor, NULL));
    expect_values(the.weight, &the.tensor);

    OK(bq_weight_read(clone, &the.tensor, NULL));
    assert_int_equal(((uint8_t *)the.tensor.codes)[1], 7);
    assert_true(the.tensor.tensor_scale == 0.25F);
    bq_weight_destroy(clone);
}

static void test_device_tensors_are_staged_only_if_misaligned(void **state)
{
    char *memory = NULL;
    OK(bq_memory_allocate(the.context, 1024, (void **)&memory));
    for (int offset = 0; offset < 2; offset++) {
        bq_tensor resident = the.tensor;
        resident.on_device = true;
        resident.codes = memory + offset;
        resident.scales = memory + 512;
        mock.failing_allocation = 100;
        OK(bq_weight_read(the.weight, &resident, NULL));
        OK(bq_weight_update(the.weight, &resident, NULL));
        assert_int_equal(100 - mock.failing_allocation, 2 * offset);
        expect_values(the.weight, &the.tensor);
    }
    bq_memory_free(the.context, memory);
}

static void test_storage_of_the_caller(void **state)
{
    size_t bytes = 0;
    char *storage = NULL;
    OK(bq_weight_bytes(the.context, &the.problem, NULL, &bytes));
    assert_int_equal(bytes, CODES + SCALES);
    OK(bq_memory_allocate(the.context, bytes, (void **)&storage));
    const struct {
        bq_weight_options options;
        bq_status status;
        const char *message;
    } cases[] = {
        { { .storage = storage + 16, .storage_bytes = bytes }, BQ_ERR_INPUT, "aligned to 256" },
        { { .storage = storage, .storage_bytes = bytes - 1 }, BQ_ERR_INPUT, "needs 288" },
        { { .layout = "absent.1" }, BQ_ERR_INPUT, "no layout absent.1" },
        { { .layout = bq_layout_at(0)->name }, BQ_ERR_INPUT, "mock back end has no layout" },
        { { .storage = storage, .storage_bytes = bytes }, BQ_OK, "" },
    };
    for (size_t i = 0; i < BQ_COUNT(cases); i++) {
        bq_weight_options options = cases[i].options;
        options.size = sizeof options;
        bq_weight *weight = NULL;
        FAILS(bq_weight_create(the.context, &the.problem, &the.tensor, &options, &weight),
              cases[i].status, cases[i].message);
        bq_weight_destroy(weight);
    }
    assert_memory_equal(storage, the.tensor.codes, CODES);
    bq_memory_free(the.context, storage);
}

static void test_a_refused_update_leaves_the_old_values(void **state)
{
    uint8_t codes[CODES] = { 0 };
    uint8_t nan_scales[SCALES] = { [5] = 0x7f };
    uint8_t wide_scales[SCALES] = { MOCK_WIDE_SCALE };
    the.problem.activation = BQ_DTYPE_F16;
    OK(rebind(NULL));
    expect_plan(64, TILED(64, 1), BQ_SOURCE_MODEL);
    void *scales = the.tensor.scales;
    const struct {
        bq_format format;
        int64_t n;
        void *scales;
        float tensor_scale;
        bq_status status;
        const char *message;
    } cases[] = {
        { BQ_FORMAT_MXFP4, 8, scales, 1, BQ_ERR_INPUT, "the tensor is mxfp4" },
        { 77, 8, scales, 1, BQ_ERR_INPUT, "no known format" },
        { BQ_FORMAT_NVFP4, 4, scales, 1, BQ_ERR_INPUT, "n 4, k 64, but the weight" },
        { BQ_FORMAT_NVFP4, 8, NULL, 1, BQ_ERR_INPUT, "scales are NULL" },
        { BQ_FORMAT_NVFP4, 8, scales, NAN, BQ_ERR_INPUT, "tensor_scale is nan" },
        { BQ_FORMAT_NVFP4, 8, scales, INFINITY, BQ_ERR_INPUT, "tensor_scale is inf" },
        { BQ_FORMAT_NVFP4, 8, scales, -1, BQ_ERR_INPUT, "tensor_scale is -1" },
        { BQ_FORMAT_NVFP4, 8, scales, 0, BQ_ERR_INPUT, "tensor_scale is 0" },
        { BQ_FORMAT_NVFP4, 8, nan_scales, 1, BQ_ERR_INPUT, "row 1" },
        { BQ_FORMAT_NVFP4, 8, wide_scales, 1, BQ_ERR_UNSUPPORTED, "f16 kernels" },
    };
    for (size_t i = 0; i < BQ_COUNT(cases); i++) {
        bq_tensor tensor =
            BQ_INIT(bq_tensor, .format = cases[i].format, .n = cases[i].n, .k = 64, .codes = codes,
                    .scales = cases[i].scales, .tensor_scale = cases[i].tensor_scale);
        FAILS(bq_weight_update(the.weight, &tensor, NULL), cases[i].status, cases[i].message);
        expect_values(the.weight, &the.tensor);
    }
}

static void test_an_update_minds_only_the_plans_that_have_run(void **state)
{
    static const struct {
        bq_dtype activation;
        int64_t tokens;
        bool lent; /* as the call's weight */
        bq_status status;
    } cases[] = {
        { BQ_DTYPE_BF16, 64, false, BQ_OK },
        { BQ_DTYPE_F16, 0, false, BQ_OK },
        { BQ_DTYPE_F16, 100000, false, BQ_OK }, /* the vendor's plan takes any scales */
        { BQ_DTYPE_F16, 64, false, BQ_ERR_UNSUPPORTED },
        { BQ_DTYPE_F16, 64, true, BQ_ERR_UNSUPPORTED },
    };
    for (size_t i = 0; i < BQ_COUNT(cases); i++) {
        *(uint8_t *)the.tensor.scales = 0x38;
        the.problem.activation = cases[i].activation;
        reopen("mock");
        OK(rebind(NULL));
        bq_weight *other = NULL;
        OK(bq_weight_clone(the.weight, &other));
        bq_args args = call_of(cases[i].tokens);
        args.weight = cases[i].lent ? other : NULL;
        args.y = (char *)args.x + ((size_t)1 << 30);
        OK(bq_op_run(the.op, &args, NULL));
        *(uint8_t *)the.tensor.scales = MOCK_WIDE_SCALE;
        OK(bq_weight_update(cases[i].lent ? the.weight : other, &the.tensor, NULL));
        expect_failure(text_format("case %zu", i),
                       bq_weight_update(cases[i].lent ? other : the.weight, &the.tensor, NULL),
                       cases[i].status, cases[i].status ? "f16 kernels" : "");
        bq_weight_destroy(other);
    }
}

static void test_one_weight_serves_every_type_that_is_wide_enough(void **state)
{
    *(uint8_t *)the.tensor.scales = MOCK_WIDE_SCALE;
    reopen("mock");
    OK(bq_weight_update(the.weight, &the.tensor, NULL));
    OK(rebind(NULL));
    expect_plan(64, TILED(64, 1), BQ_SOURCE_MODEL);
    the.problem.activation = BQ_DTYPE_F16;
    OK(rebind(NULL));
    expect_plan(64, VENDOR, BQ_SOURCE_FALLBACK);
    assert_string_equal(choice_at(64).reason, "too narrow");

    *(uint8_t *)the.tensor.scales = 0x38;
    OK(bq_weight_update(the.weight, &the.tensor, NULL));
    expect_plan(64, TILED(64, 1), BQ_SOURCE_MODEL);

    the.problem.k = 128;
    FAILS(rebind(NULL), BQ_ERR_INPUT, "the problem is nvfp4, n 8, k 128");
}

static void test_a_full_device_leaks_nothing(void **state)
{
    for (int failing = 1; failing <= 2; failing++) {
        mock.failing_allocation = failing;
        FAILS(bq_op_create(the.context, &the.problem, &the.tensor, &the.op), BQ_ERR_MEMORY, "full");
        assert_null(the.op);
    }
    mock.broken_source = "tiled";
    FAILS(bq_op_create(the.context, &the.problem, &the.tensor, &the.op), BQ_ERR_COMPILE, "syntax");
    assert_int_equal(mock.allocations, 1);
    mock.broken_source = NULL;
    OK(bq_op_create(the.context, &the.problem, &the.tensor, &the.op));
    expect_values(bq_op_weight(the.op), &the.tensor);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        MOCK_TEST(test_a_clone_is_independent),
        MOCK_TEST(test_device_tensors_are_staged_only_if_misaligned),
        MOCK_TEST(test_storage_of_the_caller),
        MOCK_TEST(test_a_refused_update_leaves_the_old_values),
        MOCK_TEST(test_an_update_minds_only_the_plans_that_have_run),
        MOCK_TEST(test_one_weight_serves_every_type_that_is_wide_enough),
        MOCK_TEST(test_a_full_device_leaks_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
