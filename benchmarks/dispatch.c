/*
 * The host time that libbq takes, on the mock back end. Each figure is the least of many batches,
 * in the thread's own processor time, and includes the mock's launcher.
 */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "benchmarks/common.h"
#include "tests/support/backends/mock.h"

enum { BATCHES = 25 };

static bq_context *context;
static bq_problem problem = { .size = sizeof problem, .format = BQ_FORMAT_NVFP4, .n = 8, .k = 64 };
static bq_weight *weight;
static bq_op *op;

static void call(int64_t tokens, int64_t y_stride)
{
    bq_args args = BQ_INIT(bq_args, .tokens = tokens, .x = (void *)0x10000000,
                           .y = (void *)0x20000000, .y_stride = y_stride, .bias = (void *)0x1000,
                           .workspace = (void *)0x30000000, .workspace_bytes = 1 << 20);
    must(bq_op_run(op, &args, NULL));
}

static void first_range(void)
{
    call(1, 0);
}

static void last_range(void)
{
    call(8192, 0);
}

static void last_resort(void)
{
    call(64, 9);
}

static void bind_plan(void)
{
    bq_op *bound = NULL;
    must(bq_op_bind_plan(weight, &problem, &(bq_plan){ &mock_tiled, { { 8, 1 } } }, NULL, &bound));
    bq_op_destroy(bound);
}

static void bind_again(void)
{
    bq_op *bound = NULL;
    must(bq_op_bind(weight, &problem, NULL, &bound));
    bq_op_destroy(bound);
}

static void new_model(void)
{
    static bq_problem fresh = { .size = sizeof fresh, .k = 64 };
    fresh.n++;
    bq_site site = { .device = bq_context_device(context),
                     .problem = &fresh,
                     .layout = &mock_opaque_layout };
    bq_plan plan;
    must(bq_plan_default(&site, 1, &plan));
}

static double now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec * 1e9 + (double)now.tv_nsec;
}

int main(void)
{
    static const struct {
        const char *name;
        void (*run)(void);
        int repeats;
    } cases[] = {
        { "bq_op_run, first range", first_range, 100000 },
        { "bq_op_run, last range", last_range, 100000 },
        { "bq_op_run, declined by every plan", last_resort, 100000 },
        { "bq_op_bind_plan, kernel loaded", bind_plan, 1000 },
        { "bq_op_bind, kernels loaded", bind_again, 100 },
        { "cost model, 4000 proposals a cell", new_model, 1 },
    };
    bq_tensor tensor;
    must(bq_plugin_add(&mock_plugin));
    must(bq_context_create("mock", &context));
    must(bq_tensor_allocate(problem.format, problem.n, problem.k, &tensor));
    must(bq_op_create(context, &problem, &tensor, &op));
    weight = bq_op_weight(op);

    for (size_t i = 0; i < BQ_COUNT(cases); i++) {
        double least_ns = INFINITY;
        for (int batch = 0; batch < BATCHES; batch++) {
            double start_ns = now_ns();
            for (int repeat = 0; repeat < cases[i].repeats; repeat++)
                cases[i].run();
            least_ns = fmin(least_ns, (now_ns() - start_ns) / cases[i].repeats);
        }
        printf("%-36s %10.0f ns\n", cases[i].name, least_ns);
    }
    bq_op_destroy(op);
    bq_context_destroy(context);
    bq_tensor_free(&tensor);
    return 0;
}
