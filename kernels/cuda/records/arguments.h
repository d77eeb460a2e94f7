/* What the host passes to the kernels that see canonical tensors. Valid as C and as device code. */
#ifndef BQ_CUDA_RECORDS_ARGUMENTS_H
#define BQ_CUDA_RECORDS_ARGUMENTS_H

typedef struct bq_cuda_tensor {
    unsigned char *codes;
    void *scales;
    float tensor_scale; /* 1 except in nvfp4 */
    int n, k;
} bq_cuda_tensor;

/* Starts as zeros. A fault is kept as the complement of its index, so the first is the largest. */
typedef struct bq_cuda_findings {
    unsigned long long bad_code, bad_scale;
    unsigned largest_scale; /* the float's bits */
    unsigned least_scale;   /* of those that move an output: the complement of its bits */
    unsigned narrow_bf16, narrow_f16;
} bq_cuda_findings;

/* Whether a scale that moves an output lies further below the largest than F16 weights reach. */
enum bq_cuda_spread { BQ_CUDA_UNSURVEYED, BQ_CUDA_CLOSE, BQ_CUDA_FAR };

/* Follows the last record. cuBLASLt reads the first two members on the device. */
typedef struct bq_cuda_header {
    float f16_alpha; /* decoded F16 weights are divided by this, to fill that type's range */
    float zero;
    float tensor_scale;
    unsigned spread;
} bq_cuda_header;

enum bq_cuda_job { BQ_CUDA_SURVEY, BQ_CUDA_PACK_TAIL, BQ_CUDA_PACK, BQ_CUDA_UNPACK };

#endif
