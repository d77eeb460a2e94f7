/* Loading and launching compiled kernels. */
#include <stdlib.h>

#include "cuda/driver/driver.h"

typedef struct loaded {
    CUmodule module;
    CUfunction function;
} loaded;

static CUresult allow_all_shared_memory(const bq_device *device, CUfunction function)
{
    int static_bytes = 0;
    bq_cuda.cuFuncGetAttribute(&static_bytes, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function);
    return bq_cuda.cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                      (int)device->caps.shared_bytes - static_bytes);
}

bq_status bq_cuda_kernel_load(const bq_device *device, const bq_binary *binary, const char *entry,
                              void **kernel)
{
    loaded *made = calloc(1, sizeof *made);
    if (!made)
        return bq_no_memory();
    bool entered = bq_cuda_enter(device);
    CUresult result = bq_cuda.cuModuleLoadData(&made->module, binary->bytes);
    if (result == CUDA_SUCCESS)
        result = bq_cuda.cuModuleGetFunction(&made->function, made->module, entry);
    if (result == CUDA_SUCCESS)
        result = allow_all_shared_memory(device, made->function);
    bq_cuda_leave(entered);
    if (result == CUDA_SUCCESS)
        *kernel = made;
    else
        bq_cuda_kernel_unload(device, made);
    return bq_cuda_status(result, "loading a kernel");
}

void bq_cuda_kernel_unload(const bq_device *device, void *kernel)
{
    loaded *made = kernel;
    bool entered = bq_cuda_enter(device);
    if (made->module)
        bq_cuda.cuModuleUnload(made->module);
    bq_cuda_leave(entered);
    free(made);
}

bq_status bq_cuda_kernel_launch(const bq_device *device, void *kernel, const bq_launch *launch,
                                bq_stream stream)
{
    CUlaunchAttribute attributes[2];
    CUlaunchConfig config = {
        .gridDimX = launch->blocks[0],
        .gridDimY = launch->blocks[1] ? launch->blocks[1] : 1,
        .gridDimZ = launch->blocks[2] ? launch->blocks[2] : 1,
        .blockDimX = launch->threads,
        .blockDimY = 1,
        .blockDimZ = 1,
        .sharedMemBytes = launch->shared_bytes,
        .hStream = stream,
        .attrs = attributes,
    };
    if (launch->cluster > 1)
        attributes[config.numAttrs++] =
            (CUlaunchAttribute){ .id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION,
                                 .value.clusterDim = { launch->cluster, 1, 1 } };
    if (launch->dependent && device->caps.dependent_launch)
        attributes[config.numAttrs++] =
            (CUlaunchAttribute){ .id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                                 .value.programmaticStreamSerializationAllowed = 1 };
    bool entered = bq_cuda_enter(device);
    CUresult result =
        bq_cuda.cuLaunchKernelEx(&config, ((loaded *)kernel)->function, launch->arguments, NULL);
    bq_cuda_leave(entered);
    return bq_cuda_status(result, "launching a kernel");
}

bq_status bq_cuda_occupancy(const bq_device *device, void *kernel, int threads, size_t shared_bytes,
                            int *blocks)
{
    bool entered = bq_cuda_enter(device);
    CUresult result = bq_cuda.cuOccupancyMaxActiveBlocksPerMultiprocessor(
        blocks, ((loaded *)kernel)->function, threads, shared_bytes);
    bq_cuda_leave(entered);
    if (result == CUDA_SUCCESS && *blocks == 0)
        return bq_fail(BQ_ERR_UNSUPPORTED, "the kernel does not fit a multiprocessor");
    return bq_cuda_status(result, "asking for a kernel's occupancy");
}
