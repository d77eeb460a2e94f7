/*
 * The types of AMD's libraries, as ROCm 6 and 7 lay them out. With api.h and rocblas.h they let
 * libbq build where ROCm is absent. tests/kernels/hip/abi.h holds those to AMD's own headers.
 */
#ifndef BQ_HIP_TYPES_H
#define BQ_HIP_TYPES_H

typedef unsigned hipError_t, hipMemcpyKind, hipStreamCaptureMode, hiprtcResult, amd_comgr_status_t;
typedef struct ihipStream_t *hipStream_t;
typedef struct ihipEvent_t *hipEvent_t;
typedef struct ihipGraph *hipGraph_t;
typedef struct hipGraphExec *hipGraphExec_t;
typedef struct ihipModule_t *hipModule_t;
typedef struct ihipModuleSymbol_t *hipFunction_t;
typedef struct _hiprtcProgram *hiprtcProgram;
typedef const char *const *bq_hip_texts;
typedef struct bq_hip_properties hipDeviceProp_tR0600;

typedef unsigned rocblas_status, rocblas_operation, rocblas_datatype, rocblas_gemm_algo,
    rocblas_atomics_mode;
typedef struct _rocblas_handle *rocblas_handle;

#endif
