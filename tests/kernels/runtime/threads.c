/*
 * Threads do at once all that bq.h allows them to. On the CPU their results are compared; the mock
 * device adds compiling and the kernel cache. A thread cannot fail a cmocka test, so it aborts.
 */
#include <pthread.h>

#include "tests/support/backends/mock.h"
#include "tests/support/backends/mock_table.h"
#include "tests/support/layers.h"
#include "tests/support/support.h"

enum { THREADS = 4, ROUNDS = 3, TOKENS = 19, MOST_OUTPUTS = 256, MOST_OPS = 64 };

typedef struct crowd {
    layer weights;
    bq_args args;
    bq_weight *weight;
    bq_op *ops[MOST_OPS];              /* the dispatched one, and plans of each family; then NULL */
    float want[TOKENS * MOST_OUTPUTS]; /* from the dispatched operation, run alone */
    pthread_barrier_t start;
} crowd;

static void require(bool held, const char *what)
{
    if (!held) {
        fprintf(stderr, "%s: %s\n", what, bq_last_error());
        abort();
    }
}

#define MUST(call) require((call) == BQ_OK, #call)

static void run_into(const bq_op *op, bq_args args, float y[TOKENS * MOST_OUTPUTS])
{
    memset(y, 0, TOKENS * MOST_OUTPUTS * sizeof *y);
    args.y = y;
    args.workspace_bytes = bq_op_workspace_bytes(op, args.tokens);
    args.workspace = aligned_alloc(256, args.workspace_bytes / 256 * 256 + 256);
    MUST(bq_op_run(op, &args, NULL));
    MUST(bq_op_explain(op, &args, &(bq_choice){ .size = sizeof(bq_choice) }));
    free(args.workspace);
}

static bool same_bits(const void *a, const void *b)
{
    return memcmp(a, b, TOKENS * MOST_OUTPUTS * sizeof(float)) == 0;
}

static void expect_wanted(const crowd *all, const bq_op *op)
{
    float y[TOKENS * MOST_OUTPUTS];
    run_into(op, all->args, y);
    require(same_bits(y, all->want), "the outputs differ from a lone call's");
}

static void share_operations(const crowd *all)
{
    expect_wanted(all, all->ops[0]);
    for (bq_op *const *op = all->ops + 1; *op; op++) {
        float first[TOKENS * MOST_OUTPUTS], second[TOKENS * MOST_OUTPUTS];
        run_into(*op, all->args, first);
        run_into(*op, all->args, second);
        require(same_bits(first, second), "two calls differ");
    }
}

static void bind_anew(const crowd *all, bq_weight *weight)
{
    bq_op *op = NULL;
    MUST(bq_op_bind(weight, &all->weights.problem, NULL, &op));
    expect_wanted(all, op);
    bq_op_destroy(op);
}

static void pack_anew(const crowd *all, bq_context *in)
{
    const layer *weights = &all->weights;
    bq_weight *weight = NULL;
    MUST(bq_weight_create_parts(in, &weights->problem, weights->parts, weights->count, NULL,
                                &weight));
    MUST(bq_weight_update_parts(weight, weights->parts, weights->count, NULL));
    bind_anew(all, weight);
    bq_weight_destroy(weight);
}

static void fail_privately(void)
{
    char device[32];
    bq_context *none = NULL;
    snprintf(device, sizeof device, "no%lx", (unsigned long)pthread_self());
    require(bq_context_create(device, &none) != BQ_OK && strstr(bq_last_error(), device),
            "the message is another thread's");
}

static void *use_the_cpu(void *argument)
{
    crowd *all = argument;
    pthread_barrier_wait(&all->start);
    for (int round = 0; round < ROUNDS; round++) {
        share_operations(all);
        MUST(bq_context_add_table(context, &bq_table_mock));
        bind_anew(all, all->weight);
        pack_anew(all, context);
        fail_privately();
    }
    bq_context *own = NULL;
    MUST(bq_context_create("cpu", &own));
    pack_anew(all, own);
    bq_context_destroy(own);
    return NULL;
}

static void gather(crowd *all, void *(*body)(void *))
{
    pthread_t threads[THREADS];
    pthread_barrier_init(&all->start, NULL, THREADS);
    for (int i = 0; i < THREADS; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, body, all), 0);
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    pthread_barrier_destroy(&all->start);
}

static void bind_every_family(crowd *all)
{
    const layer *self = &all->weights;
    size_t bound = 0, count = 0;
    all->ops[bound++] = bind_layer(self, NULL);
    for (size_t i = 0; bq_family_at(i); i++) {
        bq_site site = { bq_context_device(context), &self->problem,
                         .layout = layout_of(bq_family_at(i)) };
        const bq_candidate *plans = proposals(&site, bq_family_at(i), 16, &count);
        for (size_t j = 0; j < 3 && j < count && bound + 1 < MOST_OPS; j++)
            all->ops[bound++] = bind_weight(self, pack_layer(self, site.layout),
                                            &plans[random_below((uint32_t)count)].plan, NULL);
    }
}

static void test_on_the_cpu(void **state)
{
    const bq_problem problems[] = {
        BQ_INIT(bq_problem, .format = BQ_FORMAT_NVFP4, .n = 200, .k = 128),
        BQ_INIT(bq_problem, .op = BQ_OP_MOE, .format = BQ_FORMAT_MXFP8, .experts = 3, .top_k = 2,
                .hidden = 64, .intermediate = 32, .function = BQ_FUNCTION_SILU,
                .gating = BQ_GATING_STACKED),
    };
    OK(bq_context_create("cpu", &context));
    for (size_t i = 0; i < BQ_COUNT(problems); i++) {
        crowd all = { .weights = random_layer(problems[i]) };
        all.args = random_args(&all.weights, TOKENS);
        all.weight = pack_layer(&all.weights, layout_of(NULL));
        bind_every_family(&all);
        run_into(all.ops[0], all.args, all.want);
        gather(&all, use_the_cpu);
    }
    free_scratch(state);
    bq_context_destroy(context);
}

static void *use_the_mock(void *argument)
{
    crowd *all = argument;
    pthread_barrier_wait(&all->start);
    for (int round = 0; round < ROUNDS; round++) {
        bq_context *own = NULL;
        MUST(bq_plugin_add(&mock_plugin));
        MUST(bq_context_create("mock", &own));
        bq_context *in = round == 1 ? own : context;
        bq_op *op = NULL;
        MUST(bq_op_create(in, &all->weights.problem, all->weights.parts[0], &op));
        MUST(bq_context_add_table(in, &bq_table_mock));
        run_into(op, all->args, (float[TOKENS * MOST_OUTPUTS]){ 0 });
        require(mock_launched.count == round + 1, "the call was not launched");
        bq_op_destroy(op);
        bq_context_destroy(own);
    }
    return NULL;
}

static void test_on_a_device_that_compiles(void **state)
{
    OK(bq_plugin_add(&mock_plugin));
    OK(bq_context_create("mock", &context));
    crowd all = { .weights = random_layer(
                      BQ_INIT(bq_problem, .format = BQ_FORMAT_NVFP4, .n = 8, .k = 64)) };
    all.args = random_args(&all.weights, TOKENS);
    gather(&all, use_the_mock);
    free_scratch(state);
    bq_context_destroy(context);
    assert_true(mock.compiles > 0);
    assert_int_equal(mock.allocations + mock.kernels + mock.instances, 0);
}

static int enter(void **state)
{
    return folder_enter(state) || setenv("BQ_MISS_LOG", "misses.log", 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_on_the_cpu),
        cmocka_unit_test(test_on_a_device_that_compiles),
    };
    return cmocka_run_group_tests(tests, enter, folder_leave);
}
