/*
 * The mock back end. Its device memory is the heap, though its caps say otherwise, so the runtime
 * must stage tensors as it would for a GPU. A kernel is a copy of its source.
 */
#include "mock.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#pragma GCC diagnostic ignored "-Wunused-parameter"

mock_state mock;
_Thread_local mock_launch mock_launched;

static bq_status count_devices(int *devices)
{
    *devices = 2;
    return BQ_OK;
}

static bq_status describe(const char *target, bq_caps *caps)
{
    if (strncmp(target, "mock_", 5) != 0)
        return bq_fail(BQ_ERR_INPUT, "not a mock target");
    *caps = BQ_INIT(bq_caps, .name = "Mock Device", .units = 4, .dependent_launch = true);
    snprintf(caps->target, sizeof caps->target, "%s", target);
    return BQ_OK;
}

static bq_status open_device(int index, bq_device *device)
{
    bq_status status = describe("mock_1", &device->caps);
    device->caps.dependent_launch = index == 0;
    return status;
}

static void close_device(bq_device *device)
{
}

static bq_status allocate(const bq_device *device, size_t bytes, void **memory)
{
    if (mock.failing_allocation-- == 1 || posix_memalign(memory, 256, bytes) != 0)
        return bq_fail(BQ_ERR_MEMORY, "the mock device is full");
    mock.allocations++;
    return BQ_OK;
}

static void release(const bq_device *device, void *memory)
{
    mock.allocations--;
    free(memory);
}

static bq_status copy(const bq_device *device, void *to, const void *from, size_t bytes,
                      bq_stream stream)
{
    memcpy(to, from, bytes);
    return BQ_OK;
}

static bq_status fill(const bq_device *device, void *to, uint8_t byte, size_t bytes,
                      bq_stream stream)
{
    memset(to, byte, bytes);
    return BQ_OK;
}

static bq_status make_handle(const bq_device *device, void **handle)
{
    *handle = NULL;
    return BQ_OK;
}

static void drop_handle(const bq_device *device, void *handle)
{
}

static bq_status synchronize(const bq_device *device, bq_stream stream)
{
    return BQ_OK;
}

static bq_status record(const bq_device *device, void *event, bq_stream stream)
{
    return BQ_OK;
}

static bq_status elapsed(const bq_device *device, void *start, void *end, double *time_us)
{
    *time_us = 0;
    return BQ_OK;
}

static const char *toolchain(void)
{
    return mock.toolchain ? mock.toolchain : "mock 1";
}

static bq_status compile(const bq_caps *caps, const bq_source_text *source, bq_binary *binary)
{
    mock.compiles++;
    int running = ++mock.compiling;
    int most = mock.most_compiling;
    while (running > most && !atomic_compare_exchange_weak(&mock.most_compiling, &most, running))
        continue;
    for (int waits = 0; mock.most_compiling < mock.compile_company && waits < 5000; waits++)
        usleep(1000);
    mock.compiling--;
    if (mock.broken_source && strstr(source->text, mock.broken_source))
        return bq_fail(BQ_ERR_COMPILE, "syntax error");
    *binary = (bq_binary){ strdup(source->text), strlen(source->text) + 1 };
    return binary->bytes ? BQ_OK : bq_fail(BQ_ERR_MEMORY, "out of host memory");
}

static bq_status kernel_load(const bq_device *device, const bq_binary *binary, const char *entry,
                             void **kernel)
{
    *kernel = strndup(binary->bytes, binary->count);
    if (!*kernel)
        return bq_fail(BQ_ERR_MEMORY, "out of host memory");
    mock.kernels++;
    mock.kernel_loads++;
    return BQ_OK;
}

static void kernel_unload(const bq_device *device, void *kernel)
{
    mock.kernels--;
    free(kernel);
}

static bq_status kernel_launch(const bq_device *device, void *kernel, const bq_launch *launch,
                               bq_stream stream)
{
    return BQ_OK;
}

const bq_driver mock_driver = {
    .name = "mock",
    .gpu = true,
    .count = count_devices,
    .open = open_device,
    .close = close_device,
    .describe = describe,
    .allocate = allocate,
    .release = release,
    .copy = copy,
    .fill = fill,
    .stream_create = make_handle,
    .stream_destroy = drop_handle,
    .synchronize = synchronize,
    .event_create = make_handle,
    .event_destroy = drop_handle,
    .event_record = record,
    .event_elapsed = elapsed,
    .toolchain = toolchain,
    .compile = compile,
    .kernel_load = kernel_load,
    .kernel_unload = kernel_unload,
    .kernel_launch = kernel_launch,
};

static size_t codes_bytes(const bq_problem *problem)
{
    return bq_codes_bytes(problem->format, problem->n, problem->k);
}

static size_t packed_bytes(const bq_problem *problem)
{
    return codes_bytes(problem) + bq_scales_bytes(problem->format, problem->n, problem->k);
}

static bq_status survey(const bq_site *site, const bq_tensor *tensor, bq_survey *found,
                        bq_stream stream)
{
    if (!tensor->on_device || (uintptr_t)tensor->codes % 16 || (uintptr_t)tensor->scales % 16)
        return bq_fail(BQ_ERR_DEVICE, "the device cannot read this tensor");
    bq_tensor host = *tensor;
    host.on_device = false;
    host.tensor_scale = 1; /* the runtime checks that */
    found->too_narrow = *(uint8_t *)tensor->scales == MOCK_WIDE_SCALE ? 1U << BQ_DTYPE_F16 : 0;
    return bq_tensor_check(&host);
}

static bq_status pack(const bq_site *site, const bq_tensor *tensor, const bq_survey *found,
                      void *packed, bq_stream stream)
{
    size_t codes = codes_bytes(site->problem);
    memcpy(packed, tensor->codes, codes);
    memcpy((char *)packed + codes, tensor->scales, packed_bytes(site->problem) - codes);
    return BQ_OK;
}

static bq_status unpack(const bq_site *site, const void *packed, bq_tensor *tensor,
                        bq_stream stream)
{
    size_t codes = codes_bytes(site->problem);
    memcpy(tensor->codes, packed, codes);
    memcpy(tensor->scales, (const char *)packed + codes, packed_bytes(site->problem) - codes);
    return BQ_OK;
}

const bq_layout mock_layout = { .name = "mock_plain.1",
                                .backend = "mock",
                                .bytes = packed_bytes,
                                .survey = survey,
                                .pack = pack,
                                .unpack = unpack };
const bq_layout mock_opaque_layout = { .name = "mock_opaque.1",
                                       .backend = "mock",
                                       .bytes = packed_bytes,
                                       .survey = survey,
                                       .pack = pack };

static bq_status launch(const bq_instance *instance, const bq_call *call, bq_stream stream)
{
    mock_launched.instance = *instance;
    mock_launched.call = *call;
    mock_launched.stream = stream;
    mock_launched.count++;
    return BQ_OK;
}

static const char *always(const bq_site *site, const bq_params *params)
{
    return NULL;
}

static size_t one_source(const char *entry, int32_t constant, bq_source_text *source)
{
    source->entry = entry;
    if (asprintf(&source->text, "%s %d;", entry, (int)constant) < 0)
        source->text = NULL;
    return 1;
}

static const char *declines_strides(const bq_instance *instance, const bq_call *call)
{
    return call->y_stride == instance->site.problem->n ? NULL : "y is strided";
}

enum { TILE, SPLIT };

static const char *tiled_why_not(const bq_site *site, const bq_params *params)
{
    if (site->problem->activation == BQ_DTYPE_F32)
        return "needs 16-bit activations";
    return params->values[SPLIT] > 1 && params->values[TILE] > 16 ? "too wide to split" : NULL;
}

static double tiled_us(const bq_site *site, const bq_params *params, int64_t tokens)
{
    mock.estimates++;
    double tile = params->values[TILE];
    double tiles = ceil((double)tokens / tile);
    double splitting = tiles == 1 ? 0.5 : 1.5;
    return tiles * (10 + tile / 8) * (params->values[SPLIT] > 1 ? splitting : 1);
}

static size_t tiled_sources(const bq_site *site, const bq_params *params,
                            bq_source_text sources[BQ_MAX_KERNELS])
{
    return one_source("tiled", params->values[TILE], sources);
}

static size_t tiled_workspace(const bq_instance *instance, int64_t tokens)
{
    return instance->params.values[SPLIT] > 1 ? (size_t)tokens * 256 : 0;
}

static bool is_misaligned(const bq_instance *instance, const bq_call *call)
{
    return (uintptr_t)call->x & (uintptr_t)(instance->params.values[TILE] - 1);
}

static size_t tiled_staging(const bq_instance *instance, const bq_call *call)
{
    return mock.stages && is_misaligned(instance, call) ? (size_t)call->tokens * 128 : 0;
}

static const char *tiled_declines(const bq_instance *instance, const bq_call *call)
{
    if (!mock.stages && is_misaligned(instance, call))
        return "x is misaligned";
    return call->too_narrow ? "too narrow" : declines_strides(instance, call);
}

static const char *const plain_layouts[] = { "mock_plain.1", NULL };
static const bq_axis tiled_axes[] = { BQ_AXIS("tile", 8, 16, 32, 64, 128, 256),
                                      BQ_AXIS("split", 1, 4) };

#define MOCK_FAMILY(label)                                                                         \
    .name = (label), .backend = "mock", .code = "1", .launch = launch,                             \
    .fields = (const char *const[])                                                                \
    {                                                                                              \
        "finishes_norm", NULL                                                                      \
    }

static bool order(const bq_site *site, const bq_params *params, char name[BQ_ORDER_BYTES])
{
    snprintf(name, BQ_ORDER_BYTES, "%s %d", site->family->name, params->values[1]);
    return true;
}

const bq_family mock_tiled = {
    MOCK_FAMILY("mock_tiled"),   .layouts = plain_layouts,
    .axes = tiled_axes,          .axis_count = BQ_COUNT(tiled_axes),
    .why_not = tiled_why_not,    .estimate_us = tiled_us,
    .sources = tiled_sources,    .workspace_bytes = tiled_workspace,
    .declines = tiled_declines,  .staging_bytes = tiled_staging,
    .defaults = "{\"split\":1}", .order = order,
};

static const char *vendor_library(void)
{
    return mock.no_library ? NULL : "mockblas 1";
}

static double vendor_us(const bq_site *site, const bq_params *params, int64_t tokens)
{
    return 100 + (double)tokens / 16;
}

static bq_status vendor_load(bq_instance *instance)
{
    if (mock.vendor_refuses)
        return bq_fail(BQ_ERR_UNSUPPORTED, "no such algorithm");
    mock.instances++;
    return BQ_OK;
}

static void vendor_unload(bq_instance *instance)
{
    mock.instances--;
}

static size_t vendor_workspace(const bq_instance *instance, int64_t tokens)
{
    return 4096;
}

const bq_family mock_vendor = {
    MOCK_FAMILY("mock_vendor"),
    .strategy = BQ_STRATEGY_DEQUANT,
    .layouts = plain_layouts,
    .why_not = always,
    .estimate_us = vendor_us,
    .library = vendor_library,
    .load = vendor_load,
    .unload = vendor_unload,
    .workspace_bytes = vendor_workspace,
    .declines = declines_strides,
};

static double plain_us(const bq_site *site, const bq_params *params, int64_t tokens)
{
    return 50 * (double)tokens;
}

static size_t plain_sources(const bq_site *site, const bq_params *params,
                            bq_source_text sources[BQ_MAX_KERNELS])
{
    return one_source("plain", 0, sources);
}

const bq_family mock_plain = {
    MOCK_FAMILY("mock_plain"), .layouts = plain_layouts, .last_resort = true, .why_not = always,
    .estimate_us = plain_us,   .sources = plain_sources, .order = order,
};

static double resident_us(const bq_site *site, const bq_params *params, int64_t tokens)
{
    return 0.001;
}

const bq_family mock_resident = {
    MOCK_FAMILY("mock_resident"), .strategy = BQ_STRATEGY_RESIDENT,
    .layouts = plain_layouts,     .why_not = always,
    .estimate_us = resident_us,
};

/* Proposes each plan twice. */
static void many_propose(const bq_site *site, bq_proposals *proposals)
{
    for (int32_t i = 0; i < 4000; i++)
        proposals->add(proposals, &(bq_params){ { i % 2000 } });
}

static double many_us(const bq_site *site, const bq_params *params, int64_t tokens)
{
    double octaves = fabs(log2((double)tokens) - params->values[0] * 14 / 2000.0);
    return (double)tokens * (1 + octaves / 4);
}

static size_t many_sources(const bq_site *site, const bq_params *params,
                           bq_source_text sources[BQ_MAX_KERNELS])
{
    return one_source("many", params->values[0], sources);
}

const bq_family mock_many = {
    MOCK_FAMILY("mock_many"),
    .layouts = (const char *const[]){ "mock_opaque.1", NULL },
    .axes = (const bq_axis[]){ { .name = "sweet_spot" } },
    .axis_count = 1,
    .why_not = always,
    .estimate_us = many_us,
    .propose = many_propose,
    .sources = many_sources,
};

const bq_plugin mock_plugin = {
    .version = BQ_PLUGIN_VERSION,
    .families = (const bq_family *const[]){ &mock_tiled, &mock_vendor, &mock_plain, &mock_resident,
                                            &mock_many, NULL },
    .layouts = (const bq_layout *const[]){ &mock_layout, &mock_opaque_layout, NULL },
    .drivers = (const bq_driver *const[]){ &mock_driver, NULL },
};
