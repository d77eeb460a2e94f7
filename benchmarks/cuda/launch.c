/*
 * The host time that libbq adds to a launch on a real GPU: all of bq_op_run, with the driver's
 * cuLaunchKernelEx replaced by a counter. The caller's context is current, as in a server.
 */
#include <stdio.h>
#include <stdlib.h>

#include "benchmarks/common.h"
#include "bq_format.h"
#include "bq_plans.h"
#include "cuda/driver/driver.h"

enum { N = 4096, K = 4096, CALLS = 100000, WORKSPACE_BYTES = 64 << 20 };

static long launches;

static CUresult count_launch(const CUlaunchConfig *config, CUfunction function, void **arguments,
                             void **extra)
{
    (void)config, (void)function, (void)arguments, (void)extra;
    launches++;
    return CUDA_SUCCESS;
}

static void *zeros(const bq_device *device, size_t bytes)
{
    void *memory = NULL;
    must(device->driver->allocate(device, bytes, &memory));
    must(device->driver->fill(device, memory, 0, bytes, NULL));
    return memory;
}

static double mean_us(const bq_op *op, const bq_args *args)
{
    double began = now_us();
    for (int call = 0; call < CALLS; call++)
        must(bq_op_run(op, args, NULL));
    return (now_us() - began) / CALLS;
}

int main(void)
{
    static const int64_t counts[] = { 1, 16, 128, 1024, 8192 };
    bq_context *context = NULL;
    bq_op *op = NULL;
    must(bq_context_create("cuda:0", &context));
    const bq_device *device = bq_context_device(context);
    bq_problem problem = BQ_INIT(bq_problem, .format = BQ_FORMAT_MXFP4, .n = N, .k = K);
    bq_tensor tensor;
    must(bq_tensor_allocate(problem.format, N, K, &tensor));
    must(bq_op_create(context, &problem, &tensor, &op));
    bq_tensor_free(&tensor);
    bq_args args =
        BQ_INIT(bq_args, .x = zeros(device, 2L * 8192 * K), .y = zeros(device, 2L * 8192 * N),
                .workspace = zeros(device, WORKSPACE_BYTES), .workspace_bytes = WORKSPACE_BYTES);
    bool entered = bq_cuda_enter(device);
    bq_cuda.cuLaunchKernelEx = count_launch;
    puts("tokens,host_us,launches_per_call");
    for (size_t i = 0; i < BQ_COUNT(counts); i++) {
        args.tokens = counts[i];
        launches = 0;
        double time_us = mean_us(op, &args);
        printf("%d,%.3f,%ld\n", (int)counts[i], time_us, launches / CALLS);
    }
    bq_cuda_leave(entered);
    bq_op_destroy(op);
    bq_context_destroy(context);
    return 0;
}
