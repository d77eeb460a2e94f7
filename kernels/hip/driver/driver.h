/* The HIP runtime, and what the files of this back end share. */
#ifndef BQ_HIP_DRIVER_H
#define BQ_HIP_DRIVER_H

#include "base/library.h"
#include "gpu/kernel/kernel.h"
#include "hip/driver/types.h"

#include "hip/driver/api.h"

// clang-format off
#define BQ_HIP_FUNCTIONS(X) \
    X(hipInit) X(hipRuntimeGetVersion) X(hipGetErrorName) X(hipGetErrorString) X(hipGetLastError) \
    X(hipGetDeviceCount) X(hipGetDevice) X(hipSetDevice) \
    X(hipGetDevicePropertiesR0600) X(hipDeviceGetPCIBusId) \
    X(hipMalloc) X(hipFree) X(hipMemcpyAsync) X(hipMemsetAsync) \
    X(hipStreamCreateWithFlags) X(hipStreamDestroy) X(hipStreamSynchronize) \
    X(hipEventCreate) X(hipEventDestroy) X(hipEventRecord) X(hipEventSynchronize) \
    X(hipEventElapsedTime) \
    X(hipStreamBeginCapture) X(hipStreamEndCapture) X(hipGraphInstantiateWithFlags) \
    X(hipGraphLaunch) X(hipGraphDestroy) X(hipGraphExecDestroy) \
    X(hipModuleLoadData) X(hipModuleUnload) X(hipModuleGetFunction) X(hipModuleLaunchKernel)
// clang-format on

/* Filled in once bq_hip_rocm has succeeded. */
extern struct bq_hip_api {
    BQ_HIP_FUNCTIONS(BQ_FUNCTION_MEMBER)
} bq_hip;

typedef struct bq_hip_card {
    bq_gpu_state common;
    int index;
} bq_hip_card;

extern const bq_driver bq_hip_driver;

/* rocm.c: the one installation that all libraries come from. */
typedef struct bq_hip_installation {
    int major, minor, patch;
} bq_hip_installation;

bq_status bq_hip_rocm(const bq_hip_installation **rocm);
/* As bq_open_library, once that has succeeded. `number` follows `file` in the library's name. */
bool bq_hip_open_library(const char *file, int number, const char *const *names, void *functions,
                         char reason[BQ_REASON_BYTES]);
/* BQ_OK, or a failure whose message starts with `doing`. */
bq_status bq_hip_status(hipError_t result, const char *doing);

/* device.c. Entering makes the device current, and returns what bq_hip_leave needs to undo that. */
bq_status bq_hip_count(int *devices);
bq_status bq_hip_open(int index, bq_device *device);
void bq_hip_close(bq_device *device);
int bq_hip_enter(const bq_device *device);
void bq_hip_leave(int entered);

/* targets.c. A unit is a compute unit of CDNA, or a workgroup processor of RDNA: four SIMDs. */
typedef struct bq_hip_generation {
    int wave;
    int vector_rate;             /* lanes a clock and unit */
    int matrix_rate, float_rate; /* operations a clock and unit, on 16 bits and on FP32 */
    int register_file;           /* a SIMD's registers for each lane */
    bool flushes_f16;            /* its 16-bit instructions take subnormals for zero */
    bool repeats_operands;       /* both halves of a wave hold all of an operand */
} bq_hip_generation;

bq_status bq_hip_describe(const char *target, bq_caps *caps);
/*
 * Fills in what the runtime does not report, given the memory's clock times its width, or 0. False
 * for a target that has no kernels here.
 */
bool bq_hip_complete_caps(bq_caps *caps, double bus_bytes_per_us);
const bq_hip_generation *bq_hip_generation_of(const bq_caps *caps);

/* vitals.c. `folder` is a PCI device's, in sysfs. */
void bq_hip_read_vitals(const char *folder, bq_vitals *vitals);
bq_status bq_hip_sense(const bq_device *device, bq_vitals *vitals);

/* compiler.c. Checking fails with BQ_ERR_NO_DEVICE if hipRTC is absent or lacks the target. */
bq_status bq_hip_check_compiler(const char *target);
const char *bq_hip_compiler_name(void);
const char *bq_hip_toolchain(void);
bq_status bq_hip_compile(const bq_caps *caps, const bq_source_text *source, bq_binary *binary);

/* kernel.c */
bq_status bq_hip_kernel_load(const bq_device *device, const bq_binary *binary, const char *entry,
                             void **kernel);
void bq_hip_kernel_unload(const bq_device *device, void *kernel);
bq_status bq_hip_kernel_launch(const bq_device *device, void *kernel, const bq_launch *launch,
                               bq_stream stream);

#endif
