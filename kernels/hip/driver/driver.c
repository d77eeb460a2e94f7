/* The bq_driver for HIP: memory, streams, events and graphs. */
#include "hip/driver/driver.h"

static bq_status finish(int entered, hipError_t result, const char *doing)
{
    bq_hip_leave(entered);
    return bq_hip_status(result, doing);
}

static bq_status allocate(const bq_device *device, size_t bytes, void **memory)
{
    int entered = bq_hip_enter(device);
    *memory = NULL;
    hipError_t result = bq_hip.hipMalloc(memory, bytes ? bytes : 1);
    return bq_wrap(finish(entered, result, "on the GPU"), "allocating %zu bytes", bytes);
}

static void release(const bq_device *device, void *memory)
{
    int entered = bq_hip_enter(device);
    bq_hip.hipFree(memory);
    bq_hip_leave(entered);
}

static bq_status copy(const bq_device *device, void *to, const void *from, size_t bytes,
                      bq_stream stream)
{
    int entered = bq_hip_enter(device);
    hipError_t result = bq_hip.hipMemcpyAsync(to, from, bytes, BQ_HIP_COPY_BY_ADDRESS, stream);
    return finish(entered, result, "copying");
}

static bq_status fill(const bq_device *device, void *to, uint8_t byte, size_t bytes,
                      bq_stream stream)
{
    int entered = bq_hip_enter(device);
    return finish(entered, bq_hip.hipMemsetAsync(to, byte, bytes, stream), "filling memory");
}

static bq_status stream_create(const bq_device *device, bq_stream *stream)
{
    int entered = bq_hip_enter(device);
    hipStream_t made = NULL;
    hipError_t result = bq_hip.hipStreamCreateWithFlags(&made, BQ_HIP_STREAM_NON_BLOCKING);
    *stream = made;
    return finish(entered, result, "creating a stream");
}

static void stream_destroy(const bq_device *device, bq_stream stream)
{
    (void)device;
    bq_hip.hipStreamDestroy(stream);
}

static bq_status synchronize(const bq_device *device, bq_stream stream)
{
    int entered = bq_hip_enter(device);
    return finish(entered, bq_hip.hipStreamSynchronize(stream), "waiting for the GPU");
}

static bq_status event_create(const bq_device *device, void **event)
{
    int entered = bq_hip_enter(device);
    hipEvent_t made = NULL;
    hipError_t result = bq_hip.hipEventCreate(&made);
    *event = made;
    return finish(entered, result, "creating an event");
}

static void event_destroy(const bq_device *device, void *event)
{
    (void)device;
    bq_hip.hipEventDestroy(event);
}

static bq_status event_record(const bq_device *device, void *event, bq_stream stream)
{
    int entered = bq_hip_enter(device);
    return finish(entered, bq_hip.hipEventRecord(event, stream), "recording an event");
}

static bq_status event_elapsed(const bq_device *device, void *start, void *end, double *time_us)
{
    int entered = bq_hip_enter(device);
    float time_ms = 0;
    hipError_t result = bq_hip.hipEventSynchronize(end);
    if (!result)
        result = bq_hip.hipEventElapsedTime(&time_ms, start, end);
    *time_us = 1e3 * time_ms;
    return finish(entered, result, "waiting for an event");
}

static bq_status capture_begin(const bq_device *device, bq_stream stream)
{
    int entered = bq_hip_enter(device);
    hipError_t result = bq_hip.hipStreamBeginCapture(stream, BQ_HIP_CAPTURE_THREAD_LOCAL);
    return finish(entered, result, "starting a capture");
}

static bq_status capture_end(const bq_device *device, bq_stream stream, void **graph)
{
    int entered = bq_hip_enter(device);
    hipGraph_t captured = NULL;
    hipGraphExec_t executable = NULL;
    hipError_t result = bq_hip.hipStreamEndCapture(stream, &captured);
    if (!result) {
        result = bq_hip.hipGraphInstantiateWithFlags(&executable, captured, 0);
        bq_hip.hipGraphDestroy(captured);
    }
    *graph = executable;
    return finish(entered, result, "making a graph");
}

static bq_status graph_launch(const bq_device *device, void *graph, bq_stream stream)
{
    int entered = bq_hip_enter(device);
    return finish(entered, bq_hip.hipGraphLaunch(graph, stream), "launching a graph");
}

static void graph_destroy(const bq_device *device, void *graph)
{
    (void)device;
    bq_hip.hipGraphExecDestroy(graph);
}

const bq_driver bq_hip_driver = {
    .name = "hip",
    .gpu = true,
    .count = bq_hip_count,
    .open = bq_hip_open,
    .close = bq_hip_close,
    .describe = bq_hip_describe,
    .sense = bq_hip_sense,
    .allocate = allocate,
    .release = release,
    .copy = copy,
    .fill = fill,
    .stream_create = stream_create,
    .stream_destroy = stream_destroy,
    .synchronize = synchronize,
    .event_create = event_create,
    .event_destroy = event_destroy,
    .event_record = event_record,
    .event_elapsed = event_elapsed,
    .capture_begin = capture_begin,
    .capture_end = capture_end,
    .graph_launch = graph_launch,
    .graph_destroy = graph_destroy,
    .toolchain = bq_hip_toolchain,
    .compile = bq_hip_compile,
    .kernel_load = bq_hip_kernel_load,
    .kernel_unload = bq_hip_kernel_unload,
    .kernel_launch = bq_hip_kernel_launch,
    .reference = bq_gpu_reference,
    .compare = bq_gpu_compare,
};
