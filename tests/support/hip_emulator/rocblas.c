/*
 * The mock of rocBLAS: one form of GEMM, checked as its documents say. Like the real one, it
 * aborts on a GPU that it has no kernels for: here, gfx1150.
 */
#include "hip/driver/types.h"

#include "hip/dequant/rocblas.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "amd.h"
#include "bq_format.h"
#include "streams.h"

enum { NOT_IMPLEMENTED = 2, INVALID_POINTER, INVALID_SIZE, MEMORY_ERROR, INVALID_VALUE = 11 };
enum { CHUNK = 64 };

/* Solutions. ROCm 7 gives Tensile's negative numbers, and hipBLASLt's positive ones. */
enum { FEW_TOKENS = -71, EVEN_TOKENS = 72, SOLUTIONS = 2 };

struct _rocblas_handle {
    hipStream_t stream;
    bool ordered;
    void *scratch;
    size_t scratch_bytes;
};

typedef struct job {
    struct _rocblas_handle handle;
    bq_dtype input, output;
    size_t m, n, k, a_stride, b_stride, d_stride;
    const char *a, *b;
    char *d;
} job;

void rocblas_initialize(void)
{
    emulator_require(strcmp(emulator_target(), "gfx1150") != 0, "rocBLAS has kernels for the GPU");
}

rocblas_status rocblas_get_version_string(char *text, size_t bytes)
{
    snprintf(text, bytes, "5.0.0.emulated");
    return 0;
}

const char *rocblas_status_to_string(rocblas_status status)
{
    return "refused by the emulator";
}

rocblas_status rocblas_create_handle(rocblas_handle *handle)
{
    emulator_require_opened_device();
    *handle = calloc(1, sizeof **handle);
    return *handle ? 0 : MEMORY_ERROR;
}

rocblas_status rocblas_destroy_handle(rocblas_handle handle)
{
    free(handle);
    return 0;
}

rocblas_status rocblas_set_atomics_mode(rocblas_handle handle, rocblas_atomics_mode mode)
{
    handle->ordered = mode == ROCBLAS_NO_ATOMICS;
    return 0;
}

rocblas_status rocblas_set_stream(rocblas_handle handle, hipStream_t stream)
{
    emulator_require(!handle->stream || !stream, "a handle keeps no stream between calls");
    handle->stream = stream;
    return 0;
}

rocblas_status rocblas_set_workspace(rocblas_handle handle, void *memory, size_t bytes)
{
    handle->scratch = memory;
    handle->scratch_bytes = bytes;
    return 0;
}

static float dot(const job *work, size_t row, size_t column)
{
    size_t bytes = bq_dtype_bytes(work->input);
    double sum = 0;
    for (size_t first = 0; first < work->k; first += CHUNK) {
        size_t count = work->k - first < CHUNK ? work->k - first : CHUNK;
        float a[CHUNK], b[CHUNK];
        bq_to_floats(work->input, work->a + (row * work->a_stride + first) * bytes, a, count);
        bq_to_floats(work->input, work->b + (column * work->b_stride + first) * bytes, b, count);
        for (size_t i = 0; i < count; i++)
            sum += a[i] * b[i];
    }
    return (float)sum;
}

static void multiply(void *data)
{
    const job *work = data;
    char *scratch = work->handle.scratch;
    scratch[0] = scratch[work->handle.scratch_bytes - 1] = 0x55;
    for (size_t i = 0; i < work->m * work->n; i++) {
        size_t row = i % work->m, column = i / work->m;
        float sum = dot(work, row, column);
        bq_from_floats(work->output, &sum,
                       work->d + (column * work->d_stride + row) * bq_dtype_bytes(work->output), 1);
    }
}

static bq_dtype dtype_of(int type)
{
    return type == ROCBLAS_BF16 ? BQ_DTYPE_BF16 : type == ROCBLAS_F16 ? BQ_DTYPE_F16 : BQ_DTYPE_F32;
}

static rocblas_status refusal(int32_t solution, int tokens)
{
    if (solution == FEW_TOKENS)
        return tokens > 4 ? MEMORY_ERROR : 0;
    return solution == EVEN_TOKENS && tokens % 2 == 0 ? 0 : INVALID_VALUE;
}

rocblas_status rocblas_gemm_ex(ROCBLAS_GEMM_PARAMETERS, int32_t solution, uint32_t flags)
{
    emulator_require_opened_device();
    emulator_require(handle->ordered, "sums are added in a fixed order");
    if (a_form != ROCBLAS_TRANSPOSED || b_form != ROCBLAS_AS_IS || a_type != b_type ||
        (d_type != a_type && d_type != ROCBLAS_F32) || compute_type != ROCBLAS_F32 ||
        *(const float *)alpha != 1 || *(const float *)beta != 0)
        return NOT_IMPLEMENTED;
    if (a_stride < k || b_stride < k || d_stride < m || c_stride != d_stride || c_type != d_type)
        return INVALID_SIZE;
    emulator_require(algorithm != ROCBLAS_BY_SOLUTION || !getenv("EMULATED_NO_SOLUTIONS"),
                     "no solution of another version is asked for");
    if (algorithm == ROCBLAS_BY_SOLUTION && refusal(solution, n))
        return refusal(solution, n);
    job work = { *handle,  dtype_of(a_type), dtype_of(d_type), m, n, k,
                 a_stride, b_stride,         d_stride,         a, b, d };
    return emulator_enqueue((CUstream)handle->stream, multiply, &work, sizeof work);
}

rocblas_status rocblas_gemm_ex_get_solutions(ROCBLAS_GEMM_PARAMETERS, uint32_t flags,
                                             int32_t *solutions, int *count)
{
    if (!a || !b || !d)
        return INVALID_POINTER;
    if (!solutions)
        *count = SOLUTIONS;
    for (int i = 0; solutions && i < *count && i < SOLUTIONS; i++)
        solutions[i] = i ? EVEN_TOKENS : FEW_TOKENS;
    return 0;
}
