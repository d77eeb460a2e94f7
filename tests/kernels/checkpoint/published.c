/* Checkpoints that MLX and Qwen wrote, against the weights and products that others computed. */
#include <stdlib.h>

#include "bq.h"
#include "tests/support/models.h"

static bq_checkpoint *open_shared(const char *folder, const char *name)
{
    return open_model(shared_path(text_format("checkpoints/%s/%s", folder, name)));
}

static void multiply(bq_context *context, const bq_module *module, int64_t matrix, const float *x,
                     float *y)
{
    bq_tensor tensor;
    expect_ok(bq_module_read(module, matrix, 0, module->n, &tensor));
    bq_problem problem = BQ_INIT(bq_problem, .format = tensor.format, .activation = BQ_DTYPE_F32,
                                 .n = tensor.n, .k = tensor.k);
    bq_op *op = NULL;
    expect_ok(bq_op_create(context, &problem, &tensor, &op));
    bq_args args = BQ_INIT(bq_args, .tokens = 1, .x = x, .y = y,
                           .workspace_bytes = bq_op_workspace_bytes(op, 1));
    expect_ok(bq_memory_allocate(context, args.workspace_bytes + 1, &args.workspace));
    expect_ok(bq_op_run(op, &args, NULL));
    bq_memory_free(context, args.workspace);
    bq_op_destroy(op);
    bq_tensor_free(&tensor);
}

static void check_products(bq_context *context, const bq_module *module,
                           const bq_checkpoint *answers)
{
    enum { TOKENS = 5, TOP_K = 2, WIDEST = 128 };
    float *x = floats_of(answers, text_format("%s.x", module->name));
    float *want = floats_of(answers, text_format("%s.y", module->name));
    int32_t experts[TOKENS * TOP_K] = { 0 };
    if (module->stacked)
        expect_ok(bq_array_read(
            bq_checkpoint_find_array(answers, text_format("%s.rhs_indices", module->name)), 0,
            sizeof experts, experts));
    int slots = module->stacked ? TOP_K : 1;
    float got[TOKENS * TOP_K * WIDEST];
    assert_in_range(module->n, 1, WIDEST);
    for (int i = 0; i < TOKENS * slots; i++)
        multiply(context, module, experts[i], x + i / slots * module->k, got + i * module->n);
    double error = relative_error(got, want, module->n * TOKENS * slots);
    print_message("%s: %.2g\n", module->name, error);
    assert_true(error <= bq_error_bound(BQ_DTYPE_F32));
    free(x);
    free(want);
}

static void test_libbq_matches_mlx_products(void **state)
{
    bq_checkpoint *model = open_shared("mlx-mixed", "model");
    bq_checkpoint *answers = open_shared("mlx-mixed", "expected.safetensors");
    bq_context *context = NULL;
    expect_ok(bq_context_create("cpu", &context));
    size_t count = 0;
    for (const bq_module *known; (known = bq_checkpoint_module(answers, count)); count++)
        check_products(context, module_of(model, known->name), answers);
    assert_int_equal(count, 8);
    bq_context_destroy(context);
    bq_checkpoint_close(answers);
    bq_checkpoint_close(model);
}

static void test_weights_are_exact(void **state)
{
    static const char *const folders[] = { "mlx-mixed", "qwen3-1.7b-fp8-slice",
                                           "qwen3-4b-fp8-slice" };
    for (size_t i = 0; i < BQ_COUNT(folders); i++) {
        bq_checkpoint *answers = open_shared(folders[i], "expected.safetensors");
        bq_checkpoint *model = open_shared(folders[i], "model");
        size_t count = 0;
        for (const bq_module *known; (known = bq_checkpoint_module(answers, count)); count++) {
            float *got = decode_all(module_of(model, known->name));
            assert_memory_equal(got, known->codes->data, known->codes->bytes);
            free(got);
        }
        assert_true(count > 0);
        bq_checkpoint_close(answers);
        bq_checkpoint_close(model);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FOLDER_TEST(test_libbq_matches_mlx_products),
        FOLDER_TEST(test_weights_are_exact),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
