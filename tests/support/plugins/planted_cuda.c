/*
 * libplanted_cuda.so: a CUDA family whose two plans write out of bounds. With `wild` 0 the write is
 * just past y, where only the guard bytes notice. With 1 it is to an address that nothing maps,
 * which poisons the context. planted_cuda.yaml runs them.
 */
#include <string.h>

#include "bq_family.h"

static const char source[] =
    "extern \"C\" __global__ void stray(unsigned short *place) { place[threadIdx.x] = 0; }\n";

static const bq_axis axes[] = { BQ_AXIS("wild", 0, 1) };

static const char *why_not(const bq_site *site, const bq_params *params)
{
    return site->problem->activation == BQ_DTYPE_BF16 ? NULL : "needs bf16";
}

/* Slower than any real plan, so that it is never the default. */
static double estimate_us(const bq_site *site, const bq_params *params, int64_t tokens)
{
    return 100 + 1e-6 * (double)site->problem->n * (double)site->problem->k * (double)tokens;
}

static size_t sources(const bq_site *site, const bq_params *params,
                      bq_source_text texts[BQ_MAX_KERNELS])
{
    texts[0] = (bq_source_text){ "stray", strdup(source) };
    return 1;
}

static bq_status launch(const bq_instance *instance, const bq_call *call, bq_stream stream)
{
    const bq_device *device = instance->site.device;
    int64_t outputs = (call->tokens - 1) * call->y_stride + instance->site.problem->n;
    uint64_t place = instance->params.values[0] ? 0x1000 : (uintptr_t)call->y + 2 * outputs;
    bq_launch shape = { .blocks = { 1, 1, 1 }, .threads = 32, .arguments = (void *[]){ &place } };
    return device->driver->kernel_launch(device, instance->kernels[0], &shape, stream);
}

static const bq_family family = {
    .name = "planted_cuda",
    .backend = "cuda",
    .strategy = BQ_STRATEGY_INLINE,
    .layouts = (const char *const[]){ "cuda_records.1", NULL },
    .axes = axes,
    .axis_count = BQ_COUNT(axes),
    .code = "1",
    .why_not = why_not,
    .estimate_us = estimate_us,
    .launch = launch,
    .sources = sources,
};

BQ_API const bq_plugin bq_plugin_entry;
const bq_plugin bq_plugin_entry = { .version = BQ_PLUGIN_VERSION,
                                    .families = (const bq_family *const[]){ &family, NULL } };
