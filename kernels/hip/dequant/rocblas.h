/*
 * What libbq calls in rocBLAS 4 and 5, those of ROCm 6 and 7. It follows driver/types.h, or AMD's
 * headers.
 */
#ifndef BQ_HIP_ROCBLAS_H
#define BQ_HIP_ROCBLAS_H

#include <stddef.h>
#include <stdint.h>

enum { ROCBLAS_AS_IS = 111, ROCBLAS_TRANSPOSED = 112 };
enum { ROCBLAS_F16 = 150, ROCBLAS_F32 = 151, ROCBLAS_BF16 = 168 };
enum { ROCBLAS_ITS_CHOICE, ROCBLAS_BY_SOLUTION };
enum { ROCBLAS_NO_ATOMICS };
enum { ROCBLAS_SLOWER_THAN_IT_COULD_BE = 7 }; /* a status; 0 is success */

void rocblas_initialize(void);
rocblas_status rocblas_get_version_string(char *text, size_t bytes);
const char *rocblas_status_to_string(rocblas_status status);
rocblas_status rocblas_create_handle(rocblas_handle *handle);
rocblas_status rocblas_destroy_handle(rocblas_handle handle);
rocblas_status rocblas_set_atomics_mode(rocblas_handle handle, rocblas_atomics_mode mode);
rocblas_status rocblas_set_stream(rocblas_handle handle, hipStream_t stream);
rocblas_status rocblas_set_workspace(rocblas_handle handle, void *memory, size_t bytes);

/* D[m, n] = alpha A B + beta C, all column-major. */
#define ROCBLAS_GEMM_PARAMETERS                                                                    \
    rocblas_handle handle, rocblas_operation a_form, rocblas_operation b_form, int m, int n,       \
        int k, const void *alpha, const void *a, rocblas_datatype a_type, int a_stride,            \
        const void *b, rocblas_datatype b_type, int b_stride, const void *beta, const void *c,     \
        rocblas_datatype c_type, int c_stride, void *d, rocblas_datatype d_type, int d_stride,     \
        rocblas_datatype compute_type, rocblas_gemm_algo algorithm

rocblas_status rocblas_gemm_ex(ROCBLAS_GEMM_PARAMETERS, int32_t solution, uint32_t flags);
rocblas_status rocblas_gemm_ex_get_solutions(ROCBLAS_GEMM_PARAMETERS, uint32_t flags,
                                             int32_t *solutions, int *count);

#endif
