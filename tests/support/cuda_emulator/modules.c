/* The mock of the driver API: modules, which are shared libraries, and launches. */
#include <dlfcn.h>
#include <string.h>

#include "emulator.h"
#include "streams.h"

enum { ARGUMENT_BYTES = 512 };

typedef struct launch {
    _Alignas(64) char arguments[EMULATOR_MOST_ARGUMENTS][ARGUMENT_BYTES];
    const emulator_kernel *kernel;
    emulator_grid grid;
} launch;

/* The image is the library's path. */
CUresult cuModuleLoadData(CUmodule *module, const void *image)
{
    *module = dlopen(image, RTLD_NOW | RTLD_LOCAL);
    return *module ? CUDA_SUCCESS : CUDA_ERROR_INVALID_IMAGE;
}

CUresult cuModuleUnload(CUmodule module)
{
    dlclose(module);
    return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name)
{
    *function = dlsym(module, "emulated_kernel");
    return dlsym(module, name) ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

CUresult cuFuncGetAttribute(int *value, CUfunction_attribute which, CUfunction function)
{
    *value = 0;
    return CUDA_SUCCESS;
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute which, int value)
{
    return CUDA_SUCCESS;
}

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, CUfunction function, int threads,
                                                     size_t shared_bytes)
{
    *blocks = shared_bytes < 112 << 10 ? 2 : 1;
    return CUDA_SUCCESS;
}

static void run_launch(void *data)
{
    launch *job = data;
    void *arguments[EMULATOR_MOST_ARGUMENTS];
    for (size_t i = 0; i < EMULATOR_MOST_ARGUMENTS; i++)
        arguments[i] = job->arguments[i];
    emulator_run(job->kernel, &job->grid, arguments);
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction function, void **arguments,
                          void **extra)
{
    launch job = {
        .kernel = (const emulator_kernel *)function,
        .grid = { { config->gridDimX, config->gridDimY },
                  config->blockDimX,
                  1,
                  config->sharedMemBytes },
    };
    for (unsigned i = 0; i < config->numAttrs; i++)
        if (config->attrs[i].id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION)
            job.grid.cluster = config->attrs[i].value.clusterDim.x;
    if (!config->gridDimX || config->gridDimX % job.grid.cluster || config->gridDimY > 65535 ||
        job.grid.cluster > 8 || job.grid.threads > 1024 || job.grid.shared_bytes > 227 << 10)
        return CUDA_ERROR_INVALID_VALUE;
    for (size_t i = 0; i < EMULATOR_MOST_ARGUMENTS && job.kernel->argument_bytes[i]; i++) {
        emulator_require(job.kernel->argument_bytes[i] <= ARGUMENT_BYTES, "arguments are small");
        memcpy(job.arguments[i], arguments[i], job.kernel->argument_bytes[i]);
    }
    return emulator_enqueue(config->hStream, run_launch, &job, sizeof job);
}
