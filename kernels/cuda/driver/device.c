/*
 * Opening a GPU. libbq uses the primary context, so it shares pointers with the CUDA runtime, and
 * leaves each thread's current context as it found it.
 */
#include <stdio.h>
#include <stdlib.h>

#include "cuda/driver/driver.h"

struct bq_cuda_api bq_cuda;

static bool usable;
static char reason[BQ_REASON_BYTES];

bq_status bq_cuda_status(CUresult result, const char *doing)
{
    if (result == CUDA_SUCCESS)
        return BQ_OK;
    const char *name = "an unknown error", *text = "unexpected failure";
    bq_cuda.cuGetErrorName(result, &name);
    bq_cuda.cuGetErrorString(result, &text);
    return bq_fail(result == CUDA_ERROR_OUT_OF_MEMORY ? BQ_ERR_MEMORY : BQ_ERR_DEVICE,
                   "%s: %s (%s)", doing, text, name);
}

static void start(void)
{
    static const char *const names[] = { BQ_CUDA_FUNCTIONS(BQ_FUNCTION_NAME) NULL };
    if (!bq_open_library("", "libcuda.so.1", names, &bq_cuda, reason))
        return;
    usable = bq_cuda_status(bq_cuda.cuInit(0), "starting it") == BQ_OK;
    if (!usable)
        snprintf(reason, sizeof reason, "%s", bq_last_error());
}

bq_status bq_cuda_count(int *devices)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start);
    *devices = 0;
    if (!usable)
        return bq_fail(BQ_ERR_NO_DEVICE, "no usable NVIDIA driver: %s", reason);
    if (bq_cuda.cuDeviceGetCount(devices) != CUDA_SUCCESS || *devices == 0)
        return bq_fail(BQ_ERR_NO_DEVICE, "the NVIDIA driver sees no GPU");
    return BQ_OK;
}

static int attribute(CUdevice handle, CUdevice_attribute which)
{
    int value = 0;
    bq_cuda.cuDeviceGetAttribute(&value, which, handle);
    return value;
}

static void read_caps(CUdevice handle, bq_caps *caps)
{
    int version = 0;
    size_t memory_bytes = 0;
    *caps = BQ_INIT(bq_caps, .backend = "cuda");
    bq_cuda.cuDriverGetVersion(&version);
    bq_cuda.cuDeviceGetName(caps->name, sizeof caps->name, handle);
    bq_cuda.cuDeviceGetPCIBusId(caps->bus, sizeof caps->bus, handle);
    bq_cuda.cuDeviceTotalMem_v2(&memory_bytes, handle);
    caps->arch = 10 * attribute(handle, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                 attribute(handle, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
    snprintf(caps->target, sizeof caps->target, "sm_%d", caps->arch);
    snprintf(caps->driver, sizeof caps->driver, "CUDA %d.%d", version / 1000, version % 1000 / 10);
    caps->units = attribute(handle, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
    caps->shared_bytes = attribute(handle, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
    caps->cache_bytes = attribute(handle, CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE);
    caps->memory_bytes = (int64_t)memory_bytes;
    caps->clock_mhz = attribute(handle, CU_DEVICE_ATTRIBUTE_CLOCK_RATE) / 1e3;
    caps->dependent_launch = caps->arch >= 90;
    double transfers_per_us = 2e-3 * attribute(handle, CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE);
    int bus_bits = attribute(handle, CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH);
    /* Integrated GPUs give no memory clock, or their own, or the rate of transfers in its place. */
    bool integrated = attribute(handle, CU_DEVICE_ATTRIBUTE_INTEGRATED);
    bq_cuda_set_roofline(caps, integrated ? 0 : transfers_per_us * bus_bits / 8);
}

bq_status bq_cuda_open(int index, bq_device *device)
{
    int devices;
    CUdevice handle;
    bq_status status = bq_cuda_count(&devices);
    if (status != BQ_OK)
        return status;
    if (bq_cuda.cuDeviceGet(&handle, index) != CUDA_SUCCESS)
        return bq_fail(BQ_ERR_NO_DEVICE, "there is no cuda:%d among %d GPUs", index, devices);
    bq_caps *caps = &device->caps;
    read_caps(handle, caps);
    if (caps->arch < 80)
        return bq_fail(BQ_ERR_NO_DEVICE, "%s is %s; sm_80 or later is needed", caps->name,
                       caps->target);
    BQ_TRY(bq_cuda_check_compiler(caps));

    bq_cuda_card *state = malloc(sizeof *state);
    if (!state)
        return bq_no_memory();
    *state = (bq_cuda_card){ .common.lock = PTHREAD_MUTEX_INITIALIZER,
                             .handle = handle,
                             .monitors = bq_cuda_monitor(handle, caps) };
    status = bq_cuda_status(bq_cuda.cuDevicePrimaryCtxRetain(&state->context, handle),
                            "opening the GPU's context");
    if (status != BQ_OK) {
        free(state);
        return status;
    }
    device->state = state;
    caps->lacking_formats = bq_cuda_lacking_formats(device);
    return BQ_OK;
}

void bq_cuda_close(bq_device *device)
{
    bq_cuda_card *state = device->state;
    bool entered = bq_cuda_enter(device);
    if (state->common.blas)
        state->common.close_blas(state->common.blas);
    if (state->common.tally)
        bq_cuda.cuMemFree_v2((CUdeviceptr)state->common.tally);
    bq_cuda_leave(entered);
    bq_cuda.cuDevicePrimaryCtxRelease_v2(state->handle);
    free(state);
}

bool bq_cuda_enter(const bq_device *device)
{
    const bq_cuda_card *state = device->state;
    CUcontext current = NULL;
    bq_cuda.cuCtxGetCurrent(&current);
    return current != state->context && bq_cuda.cuCtxPushCurrent_v2(state->context) == CUDA_SUCCESS;
}

void bq_cuda_leave(bool entered)
{
    CUcontext ours;
    if (entered)
        bq_cuda.cuCtxPopCurrent_v2(&ours);
}
