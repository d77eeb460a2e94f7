/* The bq_driver for CUDA: memory, streams, events and graphs. */
#include "cuda/driver/driver.h"
#include "gpu/quantize/quantize.h"

static bq_status finish(bool entered, CUresult result, const char *doing)
{
    bq_cuda_leave(entered);
    return bq_cuda_status(result, doing);
}

static bq_status allocate(const bq_device *device, size_t bytes, void **memory)
{
    bool entered = bq_cuda_enter(device);
    CUdeviceptr address = 0;
    CUresult result = bq_cuda.cuMemAlloc_v2(&address, bytes ? bytes : 1);
    *memory = (void *)address;
    return bq_wrap(finish(entered, result, "on the GPU"), "allocating %zu bytes", bytes);
}

static void release(const bq_device *device, void *memory)
{
    bool entered = bq_cuda_enter(device);
    bq_cuda.cuMemFree_v2((CUdeviceptr)memory);
    bq_cuda_leave(entered);
}

static bq_status copy(const bq_device *device, void *to, const void *from, size_t bytes,
                      bq_stream stream)
{
    bool entered = bq_cuda_enter(device);
    CUresult result = bq_cuda.cuMemcpyAsync((CUdeviceptr)to, (CUdeviceptr)from, bytes, stream);
    return finish(entered, result, "copying");
}

static bq_status fill(const bq_device *device, void *to, uint8_t byte, size_t bytes,
                      bq_stream stream)
{
    bool entered = bq_cuda_enter(device);
    CUresult result = bq_cuda.cuMemsetD8Async((CUdeviceptr)to, byte, bytes, stream);
    return finish(entered, result, "filling memory");
}

static bq_status stream_create(const bq_device *device, bq_stream *stream)
{
    bool entered = bq_cuda_enter(device);
    CUstream made = NULL;
    CUresult result = bq_cuda.cuStreamCreate(&made, CU_STREAM_NON_BLOCKING);
    *stream = made;
    return finish(entered, result, "creating a stream");
}

static void stream_destroy(const bq_device *device, bq_stream stream)
{
    (void)device;
    bq_cuda.cuStreamDestroy_v2(stream);
}

static bq_status synchronize(const bq_device *device, bq_stream stream)
{
    bool entered = bq_cuda_enter(device);
    return finish(entered, bq_cuda.cuStreamSynchronize(stream), "waiting for the GPU");
}

static bq_status event_create(const bq_device *device, void **event)
{
    bool entered = bq_cuda_enter(device);
    CUevent made = NULL;
    CUresult result = bq_cuda.cuEventCreate(&made, CU_EVENT_DEFAULT);
    *event = made;
    return finish(entered, result, "creating an event");
}

static void event_destroy(const bq_device *device, void *event)
{
    (void)device;
    bq_cuda.cuEventDestroy_v2(event);
}

static bq_status event_record(const bq_device *device, void *event, bq_stream stream)
{
    bool entered = bq_cuda_enter(device);
    return finish(entered, bq_cuda.cuEventRecord(event, stream), "recording an event");
}

static bq_status event_elapsed(const bq_device *device, void *start, void *end, double *time_us)
{
    bool entered = bq_cuda_enter(device);
    float time_ms = 0;
    CUresult result = bq_cuda.cuEventSynchronize(end);
    if (result == CUDA_SUCCESS)
        result = bq_cuda.cuEventElapsedTime(&time_ms, start, end);
    *time_us = 1e3 * time_ms;
    return finish(entered, result, "waiting for an event");
}

static bq_status capture_begin(const bq_device *device, bq_stream stream)
{
    bool entered = bq_cuda_enter(device);
    CUresult result = bq_cuda.cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
    return finish(entered, result, "starting a capture");
}

static bq_status capture_end(const bq_device *device, bq_stream stream, void **graph)
{
    bool entered = bq_cuda_enter(device);
    CUgraph captured = NULL;
    CUgraphExec executable = NULL;
    CUresult result = bq_cuda.cuStreamEndCapture(stream, &captured);
    if (result == CUDA_SUCCESS) {
        result = bq_cuda.cuGraphInstantiateWithFlags(&executable, captured, 0);
        bq_cuda.cuGraphDestroy(captured);
    }
    *graph = executable;
    return finish(entered, result, "making a graph");
}

static bq_status graph_launch(const bq_device *device, void *graph, bq_stream stream)
{
    bool entered = bq_cuda_enter(device);
    return finish(entered, bq_cuda.cuGraphLaunch(graph, stream), "launching a graph");
}

static void graph_destroy(const bq_device *device, void *graph)
{
    (void)device;
    bq_cuda.cuGraphExecDestroy(graph);
}

const bq_driver bq_cuda_driver = {
    .name = "cuda",
    .gpu = true,
    .count = bq_cuda_count,
    .open = bq_cuda_open,
    .close = bq_cuda_close,
    .describe = bq_cuda_describe,
    .sense = bq_cuda_sense,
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
    .toolchain = bq_cuda_toolchain,
    .compile = bq_cuda_compile,
    .kernel_load = bq_cuda_kernel_load,
    .kernel_unload = bq_cuda_kernel_unload,
    .kernel_launch = bq_cuda_kernel_launch,
    .reference = bq_gpu_reference,
    .compare = bq_gpu_compare,
    .quantize = bq_gpu_quantize_rows,
};
