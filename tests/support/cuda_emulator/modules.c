/*
 * The mock of the driver API: modules, which are shared libraries or PTX, and launches.
 *
 * Interpreted launches are early and late by turns, unless EMULATED_LATE is 0 or 1. Each has its
 * own order of warps, which follows from EMULATED_SEED.
 */
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#include "emulator.h"
#include "streams.h"
#include "tests/support/ptx_interpreter/interpreter.h"

enum { ARGUMENT_BYTES = 4096, MOST_ARGUMENTS = 64 };

/* A module has one kernel, and is also that function. */
typedef struct module {
    void *library;
    const emulator_kernel *kernel;
    ptx_program *program; /* in place of those */
    char path[];
} module;

typedef struct launch {
    _Alignas(64) char arguments[ARGUMENT_BYTES];
    size_t offsets[MOST_ARGUMENTS];
    const module *code;
    ptx_launch grid;
} launch;

static ptx_program *load_ptx(const char *path)
{
    FILE *file = fopen(path, "r");
    char *text = NULL;
    ptx_program *program = NULL;
    if (file && getdelim(&text, &(size_t){ 0 }, 0, file) > 0 && !(program = ptx_load(text)))
        fprintf(stderr, "%s: %s\n", path, ptx_error());
    if (file)
        fclose(file);
    free(text);
    return program;
}

/* The image is a path. */
CUresult cuModuleLoadData(CUmodule *handle, const void *image)
{
    size_t length = strlen(image);
    module *made = calloc(1, sizeof *made + length + 1);
    if (!made)
        return CUDA_ERROR_OUT_OF_MEMORY;
    memcpy(made->path, image, length + 1);
    if (length > 4 && strcmp(made->path + length - 4, ".ptx") == 0)
        made->program = load_ptx(image);
    else if ((made->library = dlopen(image, RTLD_NOW | RTLD_LOCAL)))
        made->kernel = dlsym(made->library, "emulated_kernel");
    if (!made->program && !made->library) {
        free(made);
        return CUDA_ERROR_INVALID_IMAGE;
    }
    *handle = (CUmodule)made;
    return CUDA_SUCCESS;
}

CUresult cuModuleUnload(CUmodule handle)
{
    module *code = (module *)handle;
    if (code->library)
        dlclose(code->library);
    ptx_free(code->program);
    free(code);
    return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule handle, const char *name)
{
    const module *code = (module *)handle;
    *function = (CUfunction)handle;
    bool found = code->program ? strcmp(ptx_entry(code->program), name) == 0
                               : dlsym(code->library, name) != NULL;
    return found ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

CUresult cuFuncGetAttribute(int *value, CUfunction_attribute which, CUfunction function)
{
    const ptx_program *program = ((module *)function)->program;
    *value = program && which == CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES
                 ? (int)ptx_static_shared_bytes(program)
                 : 0;
    return CUDA_SUCCESS;
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute which, int value)
{
    return CUDA_SUCCESS;
}

static ptx_launch on_device(unsigned threads, size_t shared_bytes)
{
    int most_shared_bytes = emulator_shared_bytes();
    return (ptx_launch){ .threads = threads,
                         .cluster = 1,
                         .shared_bytes = shared_bytes,
                         .multiprocessors = EMULATOR_MULTIPROCESSORS,
                         .most_threads = most_shared_bytes < 100 << 10 ? 1536 : 2048,
                         .most_shared_bytes = most_shared_bytes };
}

/* By cuda_occupancy.h, the driver says 1 of a kernel with tensor memory, though more may run. */
CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, CUfunction function, int threads,
                                                     size_t shared_bytes)
{
    const ptx_program *program = ((module *)function)->program;
    ptx_launch grid = on_device(threads, shared_bytes);
    *blocks = program ? (int)ptx_resident_blocks(program, &grid) : shared_bytes < 112 << 10 ? 2 : 1;
    if (program && ptx_uses_tensor_memory(program) && *blocks > 1)
        *blocks = 1;
    return CUDA_SUCCESS;
}

/* Turns are in the Thue-Morse order, so that no place in a chain of kernels is always early. */
static void interpret(const module *code, ptx_launch grid, void **arguments)
{
    static unsigned launches;
    grid.seed = emulator_setting("EMULATED_SEED", 0) + ++launches;
    grid.late = emulator_setting("EMULATED_LATE", __builtin_parity(grid.seed));
    if (ptx_run(code->program, &grid, arguments))
        return;
    fprintf(stderr, "%s, in %s launch: %s\n", code->path, grid.late ? "a late" : "an early",
            ptx_error());
    abort();
}

static void run_launch(void *data)
{
    launch *job = data;
    const ptx_launch *grid = &job->grid;
    void *arguments[MOST_ARGUMENTS];
    for (size_t i = 0; i < MOST_ARGUMENTS; i++)
        arguments[i] = job->arguments + job->offsets[i];
    if (job->code->program)
        interpret(job->code, *grid, arguments);
    else
        emulator_run(job->code->kernel,
                     &(emulator_grid){ { grid->blocks[0], grid->blocks[1] },
                                       grid->threads,
                                       grid->cluster,
                                       grid->shared_bytes },
                     arguments);
}

static size_t argument_bytes(const module *code, size_t index)
{
    if (code->program)
        return ptx_argument_bytes(code->program, index);
    return index < EMULATOR_MOST_ARGUMENTS ? code->kernel->argument_bytes[index] : 0;
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction function, void **arguments,
                          void **extra)
{
    launch job = { .code = (module *)function,
                   .grid = on_device(config->blockDimX, config->sharedMemBytes) };
    ptx_launch *grid = &job.grid;
    grid->blocks[0] = config->gridDimX, grid->blocks[1] = config->gridDimY,
    grid->blocks[2] = config->gridDimZ;
    for (unsigned i = 0; i < config->numAttrs; i++)
        if (config->attrs[i].id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION)
            grid->cluster = config->attrs[i].value.clusterDim.x;
    if (!config->gridDimX || config->gridDimX % grid->cluster || config->gridDimY > 65535 ||
        grid->cluster > 8 || grid->threads > 1024 || grid->shared_bytes > grid->most_shared_bytes)
        return CUDA_ERROR_INVALID_VALUE;
    for (size_t i = 0, used = 0, bytes; (bytes = argument_bytes(job.code, i)); i++) {
        emulator_require(used + bytes <= ARGUMENT_BYTES, "arguments are small");
        memcpy(job.arguments + used, arguments[i], bytes);
        job.offsets[i] = used;
        used += (bytes + 63) / 64 * 64;
    }
    return emulator_enqueue(config->hStream, run_launch, &job, sizeof job);
}
