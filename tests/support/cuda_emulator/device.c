/* A mock of the driver API: one small GPU, and its memory. EMULATED_ARCH is 90 for sm_90. */
#include <cuda.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "emulator.h"

static _Thread_local CUcontext current;

CUresult cuInit(unsigned flags)
{
    return getenv("EMULATED_ARCH") ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

CUresult cuDriverGetVersion(int *version)
{
    *version = emulator_setting("EMULATED_DRIVER", 13000);
    return CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult error, const char **name)
{
    return CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorString(CUresult error, const char **text)
{
    *text = "refused by the emulator";
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count)
{
    *count = 1;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int index)
{
    *device = index;
    return index == 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceGetName(char *name, int bytes, CUdevice device)
{
    snprintf(name, bytes, "Emulated GPU");
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetPCIBusId(char *bus, int bytes, CUdevice device)
{
    bus[0] = 0;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice device)
{
    for (int i = 0; i < 16; i++)
        uuid->bytes[i] = (char)(0x11 * i);
    return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem(size_t *bytes, CUdevice device)
{
    *bytes = (size_t)16 << 30;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute which, CUdevice device)
{
    int arch = emulator_setting("EMULATED_ARCH", 0);
    const int values[CU_DEVICE_ATTRIBUTE_MAX] = {
        [CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR] = arch / 10,
        [CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR] = arch % 10,
        [CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT] = EMULATOR_MULTIPROCESSORS,
        [CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN] = emulator_shared_bytes(),
        [CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE] = 1 << 20,
        [CU_DEVICE_ATTRIBUTE_CLOCK_RATE] = 1500000,
        /* As a GB10 has them. */
        [CU_DEVICE_ATTRIBUTE_INTEGRATED] = arch == 121,
        [CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE] = arch == 121 ? 8533000 : 0,
        [CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH] = 256,
    };
    *value = values[which];
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device)
{
    static char primary;
    *context = (CUcontext)&primary;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device)
{
    emulator_require(!current, "a context that was pushed is popped");
    return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context)
{
    *context = current;
    return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context)
{
    current = context;
    return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *context)
{
    *context = current;
    current = NULL;
    return CUDA_SUCCESS;
}

/* A page that holds the mapping's size, the memory pushed to the end, and a page that faults. */
CUresult cuMemAlloc(CUdeviceptr *address, size_t bytes)
{
    size_t page = getpagesize(), total = (bytes + page - 1) / page * page + 2 * page;
    if (!current)
        return CUDA_ERROR_INVALID_CONTEXT;
    char *start = mmap(NULL, total, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (start == MAP_FAILED)
        return CUDA_ERROR_OUT_OF_MEMORY;
    memcpy(start, &total, sizeof total);
    mprotect(start + total - page, page, PROT_NONE);
    *address = (CUdeviceptr)(start + total - page - bytes) / 256 * 256;
    return CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr address)
{
    size_t page = getpagesize();
    size_t *start = (size_t *)(address / page * page - page);
    if (address)
        munmap(start, *start);
    return CUDA_SUCCESS;
}

CUresult cuTensorMapEncodeTiled(CUtensorMap *map, CUtensorMapDataType type, cuuint32_t rank,
                                void *base, const cuuint64_t *sizes, const cuuint64_t *pitches,
                                const cuuint32_t *box, const cuuint32_t *steps,
                                CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill)
{
    static const uint32_t element_bytes[CU_TENSOR_MAP_DATA_TYPE_BFLOAT16 + 1] = {
        [CU_TENSOR_MAP_DATA_TYPE_UINT8] = 1,   [CU_TENSOR_MAP_DATA_TYPE_UINT16] = 2,
        [CU_TENSOR_MAP_DATA_TYPE_FLOAT16] = 2, [CU_TENSOR_MAP_DATA_TYPE_BFLOAT16] = 2,
        [CU_TENSOR_MAP_DATA_TYPE_UINT32] = 4,  [CU_TENSOR_MAP_DATA_TYPE_FLOAT32] = 4,
    };
    if (type > CU_TENSOR_MAP_DATA_TYPE_BFLOAT16 || !element_bytes[type] || !rank ||
        rank > PTX_MOST_DIMENSIONS || swizzle > CU_TENSOR_MAP_SWIZZLE_128B || interleave || fill)
        return CUDA_ERROR_INVALID_VALUE;
    emulator_map made = { .base = base,
                          .rank = rank,
                          .element_bytes = element_bytes[type],
                          .swizzle_bytes = 16 << swizzle };
    uint32_t row_bytes = box[0] * made.element_bytes;
    bool valid =
        ((uintptr_t)base | row_bytes) % 16 == 0 && (!swizzle || row_bytes == made.swizzle_bytes);
    for (uint32_t i = 0; i < PTX_MOST_DIMENSIONS; i++) {
        made.sizes[i] = i < rank ? sizes[i] : 1;
        made.box[i] = i < rank ? box[i] : 1;
        valid &=
            made.box[i] - 1 < 256 && (made.sizes[i] - 1) >> 32 == 0 && (i >= rank || steps[i] == 1);
        if (i + 1 < rank) {
            made.pitches[i] = pitches[i];
            valid &= pitches[i] % 16 == 0 && pitches[i] >> 40 == 0;
        }
    }
    memcpy(map, &made, sizeof made);
    return valid ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}
