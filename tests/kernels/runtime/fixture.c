/*
 * The runtime tests' common setting and expectations.
 */
#include "fixture.h"

#include <pthread.h>

fixture the;
char *const fake_x = (char *)0x100000000000;
char *const fake_y = (char *)0x200000000000;
char *const fake_workspace = (char *)0x300000000000;

void expect_failure(const char *name, bq_status got, bq_status want, const char *message)
{
    if (got != want || !strstr(bq_last_error(), message))
        fail_msg("%s: got status %d and \"%s\", want %d and \"%s\"", name, got, bq_last_error(),
                 want, message);
}

static void close_context(void)
{
    bq_op_destroy(the.op);
    bq_weight_destroy(the.weight);
    bq_context_destroy(the.context);
    the.op = NULL;
    the.weight = NULL;
    the.context = NULL;
}

void reopen(const char *device)
{
    close_context();
    OK(bq_context_create(device, &the.context));
    OK(bq_weight_create(the.context, &the.problem, &the.tensor, NULL, &the.weight));
    the.site = (bq_site){ .device = bq_context_device(the.context),
                          .problem = &the.problem,
                          .layout = bq_usual_layout(the.context) };
}

int fixture_enter(void **state)
{
    int status = folder_enter(state);
    unsetenv("BQ_TABLE");
    unsetenv("BQ_MISS_LOG");
    unsetenv("BQ_CHECK_PLANS");
    setenv("BQ_CACHE_DIR", "kernels", 1);
    memset(&mock, 0, sizeof mock);
    mock_launched.count = 0;
    OK(bq_plugin_add(&mock_plugin));

    the.problem = BQ_INIT(bq_problem, .format = BQ_FORMAT_NVFP4, .n = 8, .k = 64);
    OK(bq_tensor_allocate(BQ_FORMAT_NVFP4, 8, 64, &the.tensor));
    for (size_t i = 0; i < 8 * 64 / 2; i++)
        ((uint8_t *)the.tensor.codes)[i] = (uint8_t)(i * 7);
    memset(the.tensor.scales, 0x38, 8 * 64 / 16);
    the.tensor.tensor_scale = 0.25F;
    reopen("mock");
    return status;
}

int fixture_leave(void **state)
{
    close_context();
    bq_tensor_free(&the.tensor);
    int status = folder_leave(state);
    assert_int_equal(mock.allocations, 0);
    assert_int_equal(mock.kernels, 0);
    assert_int_equal(mock.instances, 0);
    return status;
}

bq_status rebind(const bq_op_options *options)
{
    bq_op_destroy(the.op);
    return bq_op_bind(the.weight, &the.problem, options, &the.op);
}

bq_args call_of(int64_t tokens)
{
    return BQ_INIT(bq_args, .tokens = tokens, .x = fake_x, .y = fake_y, .workspace = fake_workspace,
                   .workspace_bytes = bq_op_workspace_bytes(the.op, tokens));
}

bq_choice choice_at(int64_t tokens)
{
    bq_choice choice = { .size = sizeof choice };
    OK(bq_op_explain(the.op, &BQ_INIT(bq_args, .tokens = tokens), &choice));
    return choice;
}

void expect_plan(int64_t tokens, const char *plan, bq_source source)
{
    bq_choice choice = choice_at(tokens);
    const char *got = text_format("%s %s", choice.family, choice.params);
    if (strcmp(got, plan) != 0 || choice.source != source)
        fail_msg("%lld tokens: got %s from source %d (%s), want %s from %d", (long long)tokens, got,
                 choice.source, choice.reason, plan, source);

    bq_args args = call_of(tokens);
    bq_plan explained;
    OK(bq_op_run(the.op, &args, NULL));
    OK(bq_plan_from_json(choice.family, choice.params, &explained));
    assert_memory_equal(&mock_launched.instance.params, &explained.params, sizeof(bq_params));
}

/* cmocka cannot fail from another thread, so a body returns NULL or what went wrong. */
void run_in_threads(void *(*body)(void *), size_t count)
{
    pthread_t threads[16];
    size_t numbers[16];
    void *complaint = NULL;
    assert_in_range(count, 1, BQ_COUNT(threads));
    for (size_t i = 0; i < count; i++) {
        numbers[i] = i;
        assert_int_equal(pthread_create(&threads[i], NULL, body, &numbers[i]), 0);
    }
    for (size_t i = 0; i < count; i++) {
        void *result = NULL;
        pthread_join(threads[i], &result);
        complaint = result ? result : complaint;
    }
    if (complaint)
        fail_msg("%s", (const char *)complaint);
}
