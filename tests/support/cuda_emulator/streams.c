/* The mock of the driver API: streams, graphs and events. Work is done before its call returns.
 */
#include "streams.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "emulator.h"

typedef struct node {
    struct node *next;
    void (*run)(void *data);
    _Alignas(64) char data[];
} node;

struct CUstream_st {
    node *first, **end; /* `end` is NULL outside a capture */
};

static pthread_mutex_t device_lock = PTHREAD_MUTEX_INITIALIZER;

CUresult emulator_enqueue(CUstream stream, void (*run)(void *data), void *data, size_t bytes)
{
    if (!stream || !stream->end) {
        pthread_mutex_lock(&device_lock);
        run(data);
        pthread_mutex_unlock(&device_lock);
        return CUDA_SUCCESS;
    }
    node *added = aligned_alloc(64, sizeof *added + (bytes + 63) / 64 * 64);
    if (!added)
        return CUDA_ERROR_OUT_OF_MEMORY;
    *added = (node){ .run = run };
    memcpy(added->data, data, bytes);
    *stream->end = added;
    stream->end = &added->next;
    return CUDA_SUCCESS;
}

typedef struct transfer {
    void *to;
    const void *from; /* NULL to fill */
    size_t bytes;
    unsigned char byte;
} transfer;

static void run_transfer(void *data)
{
    const transfer *job = data;
    if (job->from)
        memcpy(job->to, job->from, job->bytes);
    else if (job->bytes)
        memset(job->to, job->byte, job->bytes);
}

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream)
{
    transfer job = { (void *)to, (const void *)from, bytes, 0 };
    return emulator_enqueue(stream, run_transfer, &job, sizeof job);
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char byte, size_t bytes, CUstream stream)
{
    transfer job = { (void *)to, NULL, bytes, byte };
    return emulator_enqueue(stream, run_transfer, &job, sizeof job);
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags)
{
    *stream = calloc(1, sizeof **stream);
    return *stream ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuStreamDestroy(CUstream stream)
{
    free(stream);
    return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream stream)
{
    return stream && stream->end ? CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED : CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode)
{
    *stream = (struct CUstream_st){ .end = &stream->first };
    return CUDA_SUCCESS;
}

/* A graph is its first node, which the executable graph takes over. */
CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph)
{
    *graph = (CUgraph)stream->first;
    stream->end = NULL;
    return CUDA_SUCCESS;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *executable, CUgraph graph,
                                     unsigned long long flags)
{
    *executable = (CUgraphExec)graph;
    return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph graph)
{
    return CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream)
{
    for (node *each = (node *)executable; each; each = each->next)
        emulator_enqueue(NULL, each->run, each->data, 0);
    return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec executable)
{
    for (node *each = (node *)executable, *next = NULL; each; each = next) {
        next = each->next;
        free(each);
    }
    return CUDA_SUCCESS;
}

/* Any stretch between two events takes a second, so that none can pass for a GPU's time. */
CUresult cuEventCreate(CUevent *event, unsigned flags)
{
    *event = (CUevent)event;
    return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent event)
{
    return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream)
{
    return CUDA_SUCCESS;
}

CUresult cuEventSynchronize(CUevent event)
{
    return CUDA_SUCCESS;
}

#undef cuEventElapsedTime /* drivers keep the first version too */
CUresult cuEventElapsedTime(float *time_ms, CUevent start, CUevent end)
{
    *time_ms = 1000;
    return CUDA_SUCCESS;
}
