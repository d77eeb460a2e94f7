/* What libbq calls in the HIP runtime, hipRTC and comgr. It follows types.h, or AMD's headers. */
#ifndef BQ_HIP_API_H
#define BQ_HIP_API_H

#include <stddef.h>

enum {
    BQ_HIP_OUT_OF_MEMORY = 2,
    BQ_HIP_COPY_BY_ADDRESS = 4,
    BQ_HIP_STREAM_NON_BLOCKING = 1,
    BQ_HIP_CAPTURE_THREAD_LOCAL = 1,
};

/* Each gap ends at the offset that it names. */
typedef struct bq_hip_properties {
    char name[256], to_288[32];
    size_t totalGlobalMem, sharedMemPerBlock;
    char to_348[44];
    int clockRate; /* kHz */
    char to_388[36];
    int multiProcessorCount;
    char to_608[216];
    int memoryClockRate, memoryBusWidth, l2CacheSize; /* kHz, bits and bytes */
    char to_1160[540];
    char gcnArchName[256], to_1472[56];
} bq_hip_properties;

hipError_t hipInit(unsigned flags);
hipError_t hipRuntimeGetVersion(int *version);
const char *hipGetErrorName(hipError_t error);
const char *hipGetErrorString(hipError_t error);
hipError_t hipGetLastError(void);
hipError_t hipGetDeviceCount(int *count);
hipError_t hipGetDevice(int *index);
hipError_t hipSetDevice(int index);
hipError_t hipGetDevicePropertiesR0600(hipDeviceProp_tR0600 *properties, int index);
hipError_t hipDeviceGetPCIBusId(char *bus, int bytes, int index);

hipError_t hipMalloc(void **memory, size_t bytes);
hipError_t hipFree(void *memory);
hipError_t hipMemcpyAsync(void *to, const void *from, size_t bytes, hipMemcpyKind kind,
                          hipStream_t stream);
hipError_t hipMemsetAsync(void *to, int byte, size_t bytes, hipStream_t stream);

hipError_t hipStreamCreateWithFlags(hipStream_t *stream, unsigned flags);
hipError_t hipStreamDestroy(hipStream_t stream);
hipError_t hipStreamSynchronize(hipStream_t stream);

hipError_t hipEventCreate(hipEvent_t *event);
hipError_t hipEventDestroy(hipEvent_t event);
hipError_t hipEventRecord(hipEvent_t event, hipStream_t stream);
hipError_t hipEventSynchronize(hipEvent_t event);
hipError_t hipEventElapsedTime(float *time_ms, hipEvent_t start, hipEvent_t end);

hipError_t hipStreamBeginCapture(hipStream_t stream, hipStreamCaptureMode mode);
hipError_t hipStreamEndCapture(hipStream_t stream, hipGraph_t *graph);
hipError_t hipGraphInstantiateWithFlags(hipGraphExec_t *executable, hipGraph_t graph,
                                        unsigned long long flags);
hipError_t hipGraphLaunch(hipGraphExec_t executable, hipStream_t stream);
hipError_t hipGraphDestroy(hipGraph_t graph);
hipError_t hipGraphExecDestroy(hipGraphExec_t executable);

hipError_t hipModuleLoadData(hipModule_t *module, const void *image);
hipError_t hipModuleUnload(hipModule_t module);
hipError_t hipModuleGetFunction(hipFunction_t *function, hipModule_t module, const char *name);
hipError_t hipModuleLaunchKernel(hipFunction_t function, unsigned blocks_x, unsigned blocks_y,
                                 unsigned blocks_z, unsigned threads_x, unsigned threads_y,
                                 unsigned threads_z, unsigned shared_bytes, hipStream_t stream,
                                 void **arguments, void **extra);

const char *hiprtcGetErrorString(hiprtcResult result);
hiprtcResult hiprtcCreateProgram(hiprtcProgram *program, const char *text, const char *name,
                                 int header_count, bq_hip_texts headers, bq_hip_texts names);
hiprtcResult hiprtcDestroyProgram(hiprtcProgram *program);
hiprtcResult hiprtcCompileProgram(hiprtcProgram program, int count, bq_hip_texts options);
hiprtcResult hiprtcGetProgramLogSize(hiprtcProgram program, size_t *bytes);
hiprtcResult hiprtcGetProgramLog(hiprtcProgram program, char *log);
hiprtcResult hiprtcGetCodeSize(hiprtcProgram program, size_t *bytes);
hiprtcResult hiprtcGetCode(hiprtcProgram program, char *code);

amd_comgr_status_t amd_comgr_get_isa_count(size_t *count);
amd_comgr_status_t amd_comgr_get_isa_name(size_t index, const char **name);

#endif
