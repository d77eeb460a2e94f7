/* Loading and launching compiled kernels. */
#include <stdlib.h>
#include <string.h>

#include "hip/driver/driver.h"

typedef struct loaded {
    hipModule_t module;
    hipFunction_t function;
    char image[]; /* HIP does not promise to copy it */
} loaded;

bq_status bq_hip_kernel_load(const bq_device *device, const bq_binary *binary, const char *entry,
                             void **kernel)
{
    loaded *made = calloc(1, sizeof *made + binary->count);
    if (!made)
        return bq_no_memory();
    memcpy(made->image, binary->bytes, binary->count);
    int entered = bq_hip_enter(device);
    hipError_t result = bq_hip.hipModuleLoadData(&made->module, made->image);
    if (!result)
        result = bq_hip.hipModuleGetFunction(&made->function, made->module, entry);
    bq_hip_leave(entered);
    if (result)
        bq_hip_kernel_unload(device, made);
    else
        *kernel = made;
    return bq_hip_status(result, "loading a kernel");
}

void bq_hip_kernel_unload(const bq_device *device, void *kernel)
{
    loaded *made = kernel;
    int entered = bq_hip_enter(device);
    if (made->module)
        bq_hip.hipModuleUnload(made->module);
    bq_hip_leave(entered);
    free(made);
}

bq_status bq_hip_kernel_launch(const bq_device *device, void *kernel, const bq_launch *launch,
                               bq_stream stream)
{
    const unsigned *blocks = launch->blocks;
    if ((uint64_t)blocks[0] * launch->threads > UINT32_MAX)
        return bq_fail(BQ_ERR_UNSUPPORTED, "HIP cannot launch %u blocks of %u threads", blocks[0],
                       launch->threads);
    int entered = bq_hip_enter(device);
    hipError_t result = bq_hip.hipModuleLaunchKernel(
        ((loaded *)kernel)->function, blocks[0], blocks[1] ? blocks[1] : 1,
        blocks[2] ? blocks[2] : 1, launch->threads, 1, 1, launch->shared_bytes, stream,
        launch->arguments, NULL);
    bq_hip_leave(entered);
    return bq_hip_status(result, "launching a kernel");
}
