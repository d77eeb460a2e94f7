/*
 * Holds libbq's declarations to AMD's headers. It only has to compile: C refuses a second
 * declaration of a function with another type. Those of hipRTC, comgr and rocBLAS are checked where
 * they are.
 */
#define __HIP_PLATFORM_AMD__
#include <hip/hip_runtime_api.h>

#if __has_include(<hip/hiprtc.h>)
#include <hip/hiprtc.h>
#else
typedef int hiprtcResult;
typedef void *hiprtcProgram;
#endif

#if __has_include(<amd_comgr/amd_comgr.h>)
#include <amd_comgr/amd_comgr.h>
#else
typedef int amd_comgr_status_t;
#endif

#if HIP_VERSION_MAJOR >= 7
typedef const char *const *bq_hip_texts;
#else
typedef const char **bq_hip_texts;
#endif

#include "hip/driver/api.h"

#define SAME(ours, theirs) _Static_assert((size_t)(ours) == (size_t)(theirs), #theirs)
#define SAME_MEMBER(name)                                                                          \
    SAME(offsetof(bq_hip_properties, name), offsetof(hipDeviceProp_tR0600, name));                 \
    SAME(sizeof((bq_hip_properties){ 0 }.name), sizeof((hipDeviceProp_tR0600){ 0 }.name))

SAME(0, hipSuccess);
SAME(BQ_HIP_OUT_OF_MEMORY, hipErrorOutOfMemory);
SAME(BQ_HIP_COPY_BY_ADDRESS, hipMemcpyDefault);
SAME(BQ_HIP_STREAM_NON_BLOCKING, hipStreamNonBlocking);
SAME(BQ_HIP_CAPTURE_THREAD_LOCAL, hipStreamCaptureModeThreadLocal);

SAME(sizeof(bq_hip_properties), sizeof(hipDeviceProp_tR0600));
SAME_MEMBER(name);
SAME_MEMBER(totalGlobalMem);
SAME_MEMBER(sharedMemPerBlock);
SAME_MEMBER(clockRate);
SAME_MEMBER(multiProcessorCount);
SAME_MEMBER(memoryClockRate);
SAME_MEMBER(memoryBusWidth);
SAME_MEMBER(l2CacheSize);
SAME_MEMBER(gcnArchName);

#if __has_include(<rocblas/rocblas.h>)
#define ROCBLAS_BETA_FEATURES_API
#include <rocblas/rocblas.h>
#undef rocblas_gemm_ex

#include "hip/dequant/rocblas.h"

SAME(0, rocblas_status_success);
SAME(ROCBLAS_SLOWER_THAN_IT_COULD_BE, rocblas_status_perf_degraded);
SAME(ROCBLAS_AS_IS, rocblas_operation_none);
SAME(ROCBLAS_TRANSPOSED, rocblas_operation_transpose);
SAME(ROCBLAS_F16, rocblas_datatype_f16_r);
SAME(ROCBLAS_F32, rocblas_datatype_f32_r);
SAME(ROCBLAS_BF16, rocblas_datatype_bf16_r);
SAME(ROCBLAS_ITS_CHOICE, rocblas_gemm_algo_standard);
SAME(ROCBLAS_BY_SOLUTION, rocblas_gemm_algo_solution_index);
SAME(ROCBLAS_NO_ATOMICS, rocblas_atomics_not_allowed);
#endif
