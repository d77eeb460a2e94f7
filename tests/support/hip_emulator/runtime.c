/* The mock of the HIP runtime: two small GPUs. Most calls go to the mock of CUDA's driver. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "amd.h"
#include "hip/driver/types.h"
#include "streams.h"

#include "hip/driver/api.h"

enum { INVALID_VALUE = 1, NO_DEVICE = 100, INVALID_DEVICE = 101, DEVICES = 2 };
enum { UNITS = 6 }; /* so few that small products take several rounds */

static _Thread_local int current;
static int opened;

const char *emulator_target(void)
{
    const char *target = getenv("EMULATED_GFX");
    return target ? target : "";
}

void emulator_require_opened_device(void)
{
    emulator_require(current == opened, "the device that was opened is the current one");
}

static size_t lds_bytes(void)
{
    return strcmp(emulator_target(), "gfx950") ? 64 << 10 : 160 << 10;
}

hipError_t hipInit(unsigned flags)
{
    emulator_racing_lanes = strncmp(emulator_target(), "gfx9", 4) ? 32 : 64;
    return emulator_target()[0] ? 0 : NO_DEVICE;
}

hipError_t hipRuntimeGetVersion(int *version)
{
    *version = emulator_setting("EMULATED_ROCM", 70000000);
    return 0;
}

const char *hipGetErrorName(hipError_t error)
{
    return "hipError";
}

const char *hipGetErrorString(hipError_t error)
{
    return "refused by the emulator";
}

hipError_t hipGetLastError(void)
{
    return 0;
}

hipError_t hipGetDeviceCount(int *count)
{
    *count = DEVICES;
    return 0;
}

hipError_t hipGetDevice(int *index)
{
    *index = current;
    return 0;
}

hipError_t hipSetDevice(int index)
{
    current = index;
    return index < DEVICES ? 0 : INVALID_DEVICE;
}

/* Results and tables go by a device's name, so none of this one's can pass for a GPU's. */
hipError_t hipGetDevicePropertiesR0600(hipDeviceProp_tR0600 *card, int index)
{
    *card = (bq_hip_properties){ .totalGlobalMem = (size_t)16 << 30,
                                 .sharedMemPerBlock = lds_bytes(),
                                 .clockRate = 1500000,
                                 .multiProcessorCount = UNITS };
    snprintf(card->name, sizeof card->name, "Emulated on a CPU");
    snprintf(card->gcnArchName, sizeof card->gcnArchName, "%s:xnack-", emulator_target());
    opened = index;
    return 0;
}

hipError_t hipDeviceGetPCIBusId(char *bus, int bytes, int index)
{
    return cuDeviceGetPCIBusId(bus, bytes, index);
}

hipError_t hipMalloc(void **memory, size_t bytes)
{
    emulator_require_opened_device();
    cuCtxPushCurrent((CUcontext)&opened);
    return cuMemAlloc((CUdeviceptr *)memory, bytes);
}

hipError_t hipFree(void *memory)
{
    return cuMemFree((CUdeviceptr)memory);
}

hipError_t hipMemcpyAsync(void *to, const void *from, size_t bytes, hipMemcpyKind kind,
                          hipStream_t stream)
{
    emulator_require_opened_device();
    return cuMemcpyAsync((CUdeviceptr)to, (CUdeviceptr)from, bytes, (CUstream)stream);
}

hipError_t hipMemsetAsync(void *to, int byte, size_t bytes, hipStream_t stream)
{
    emulator_require_opened_device();
    return cuMemsetD8Async((CUdeviceptr)to, byte, bytes, (CUstream)stream);
}

hipError_t hipStreamCreateWithFlags(hipStream_t *stream, unsigned flags)
{
    emulator_require_opened_device();
    return cuStreamCreate((CUstream *)stream, flags);
}

hipError_t hipStreamDestroy(hipStream_t stream)
{
    return cuStreamDestroy((CUstream)stream);
}

hipError_t hipStreamSynchronize(hipStream_t stream)
{
    return cuStreamSynchronize((CUstream)stream);
}

/* An event holds the host's time. */
struct ihipEvent_t {
    struct timespec time;
};

hipError_t hipEventCreate(hipEvent_t *event)
{
    *event = calloc(1, sizeof **event);
    return *event ? 0 : BQ_HIP_OUT_OF_MEMORY;
}

hipError_t hipEventDestroy(hipEvent_t event)
{
    free(event);
    return 0;
}

static void stamp(void *event)
{
    clock_gettime(CLOCK_MONOTONIC, &(*(hipEvent_t *)event)->time);
}

hipError_t hipEventRecord(hipEvent_t event, hipStream_t stream)
{
    return emulator_enqueue((CUstream)stream, stamp, &event, sizeof event);
}

hipError_t hipEventSynchronize(hipEvent_t event)
{
    return 0;
}

hipError_t hipEventElapsedTime(float *time_ms, hipEvent_t start, hipEvent_t end)
{
    *time_ms = (float)(1e3 * (double)(end->time.tv_sec - start->time.tv_sec) +
                       1e-6 * (double)(end->time.tv_nsec - start->time.tv_nsec));
    return 0;
}

hipError_t hipStreamBeginCapture(hipStream_t stream, hipStreamCaptureMode mode)
{
    return cuStreamBeginCapture((CUstream)stream, mode);
}

hipError_t hipStreamEndCapture(hipStream_t stream, hipGraph_t *graph)
{
    return cuStreamEndCapture((CUstream)stream, (CUgraph *)graph);
}

hipError_t hipGraphInstantiateWithFlags(hipGraphExec_t *executable, hipGraph_t graph,
                                        unsigned long long flags)
{
    return cuGraphInstantiateWithFlags((CUgraphExec *)executable, (CUgraph)graph, flags);
}

hipError_t hipGraphLaunch(hipGraphExec_t executable, hipStream_t stream)
{
    emulator_require_opened_device();
    return cuGraphLaunch((CUgraphExec)executable, (CUstream)stream);
}

hipError_t hipGraphDestroy(hipGraph_t graph)
{
    return cuGraphDestroy((CUgraph)graph);
}

hipError_t hipGraphExecDestroy(hipGraphExec_t executable)
{
    return cuGraphExecDestroy((CUgraphExec)executable);
}

hipError_t hipModuleLoadData(hipModule_t *module, const void *image)
{
    emulator_require_opened_device();
    return cuModuleLoadData((CUmodule *)module, image);
}

hipError_t hipModuleUnload(hipModule_t module)
{
    return cuModuleUnload((CUmodule)module);
}

hipError_t hipModuleGetFunction(hipFunction_t *function, hipModule_t module, const char *name)
{
    return cuModuleGetFunction((CUfunction *)function, (CUmodule)module, name);
}

hipError_t hipModuleLaunchKernel(hipFunction_t function, unsigned blocks_x, unsigned blocks_y,
                                 unsigned blocks_z, unsigned threads_x, unsigned threads_y,
                                 unsigned threads_z, unsigned shared_bytes, hipStream_t stream,
                                 void **arguments, void **extra)
{
    emulator_require_opened_device();
    if (!blocks_y || blocks_z * threads_y * threads_z != 1 || shared_bytes > lds_bytes())
        return INVALID_VALUE;
    CUlaunchConfig config = { .gridDimX = blocks_x,
                              .gridDimY = blocks_y,
                              .blockDimX = threads_x,
                              .sharedMemBytes = shared_bytes,
                              .hStream = (CUstream)stream };
    return cuLaunchKernelEx(&config, (CUfunction)function, arguments, extra);
}
