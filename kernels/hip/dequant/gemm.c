/*
 * rocBLAS is column-major, so it computes y^T[n, tokens] = W[k, n]^T x^T[k, tokens]. A handle holds
 * the stream and the scratch memory, so calls take turns under the device's lock.
 */
#include "hip/dequant/gemm.h"

#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "hip/dequant/rocblas.h"

// clang-format off
#define FUNCTIONS(X) \
    X(rocblas_initialize) X(rocblas_get_version_string) X(rocblas_status_to_string) \
    X(rocblas_create_handle) X(rocblas_destroy_handle) X(rocblas_set_atomics_mode) \
    X(rocblas_set_stream) X(rocblas_set_workspace) X(rocblas_gemm_ex) \
    X(rocblas_gemm_ex_get_solutions)
// clang-format on

static struct {
    FUNCTIONS(BQ_FUNCTION_MEMBER)
} blas;
static int32_t version;
static char library_name[96];
static glob_t kernel_files; /* named for their targets */

static const int types[] = {
    [BQ_DTYPE_BF16] = ROCBLAS_BF16, [BQ_DTYPE_F16] = ROCBLAS_F16, [BQ_DTYPE_F32] = ROCBLAS_F32
};
static const float one = 1, zero = 0;

#define ARGUMENTS(handle, gemm)                                                                    \
    handle, ROCBLAS_TRANSPOSED, ROCBLAS_AS_IS, (gemm)->n, (gemm)->tokens, (gemm)->k, &one,         \
        (gemm)->w, types[(gemm)->input], (gemm)->w_stride, (gemm)->x, types[(gemm)->input],        \
        (gemm)->x_stride, &zero, (gemm)->y, types[(gemm)->output], (gemm)->y_stride, (gemm)->y,    \
        types[(gemm)->output], (gemm)->y_stride, ROCBLAS_F32

/* Where rocBLAS looks for them. Distributions add its version to the path. */
static void list_kernel_files(void)
{
    char folder[PATH_MAX], pattern[PATH_MAX + 64];
    bq_library_folder((const void *)blas.rocblas_gemm_ex, folder);
    const char *chosen = secure_getenv("ROCBLAS_TENSILE_LIBPATH");
    snprintf(pattern, sizeof pattern, "%s%s/*gfx*", chosen ? chosen : folder,
             chosen ? "" : "/rocblas/{,*/}library");
    glob(pattern, GLOB_BRACE | GLOB_NOSORT, NULL, &kernel_files);
}

static void start(void)
{
    static const char *const names[] = { FUNCTIONS(BQ_FUNCTION_NAME) NULL };
    const bq_hip_installation *rocm;
    char reason[BQ_REASON_BYTES], text[80] = "", *rest = text;
    if (bq_hip_rocm(&rocm) != BQ_OK ||
        !bq_hip_open_library("librocblas.so", rocm->major > 6 ? 5 : 4, names, &blas, reason) ||
        blas.rocblas_get_version_string(text, sizeof text))
        return;
    for (int i = 0; i < 3; i++)
        version = 100 * version + (int32_t)strtol(rest + (*rest == '.'), &rest, 10);
    snprintf(library_name, sizeof library_name, "rocBLAS %s", text);
    list_kernel_files();
}

int32_t bq_hip_gemm_version(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start);
    return version;
}

const char *bq_hip_gemm_library(void)
{
    return bq_hip_gemm_version() ? library_name : NULL;
}

bool bq_hip_gemm_knows(const bq_device *device)
{
    for (size_t i = 0; bq_hip_gemm_version() && i < kernel_files.gl_pathc; i++)
        if (strstr(strrchr(kernel_files.gl_pathv[i], '/'), device->caps.target))
            return true;
    return false;
}

static bool succeeded(int result)
{
    return !result || result == ROCBLAS_SLOWER_THAN_IT_COULD_BE;
}

static bq_status status_of(int result, const char *doing)
{
    if (succeeded(result))
        return BQ_OK;
    return bq_fail(BQ_ERR_DEVICE, "%s: %s", doing, blas.rocblas_status_to_string(result));
}

static void close_handle(void *handle)
{
    blas.rocblas_destroy_handle(handle);
}

/*
 * The library loads its kernels and frees its own scratch memory now, so that no call does. Each
 * call replaces the address that stands for ours.
 */
static int make_handle(bq_gpu_state *state)
{
    rocblas_handle handle;
    int result = blas.rocblas_create_handle(&handle);
    if (result)
        return result;
    blas.rocblas_initialize();
    blas.rocblas_set_atomics_mode(handle, ROCBLAS_NO_ATOMICS);
    blas.rocblas_set_workspace(handle, state, BQ_HIP_GEMM_SCRATCH_BYTES);
    state->blas = handle;
    state->close_blas = close_handle;
    return 0;
}

static int take_turn(const bq_device *device)
{
    pthread_mutex_lock(&((bq_gpu_state *)device->state)->lock);
    return bq_hip_enter(device);
}

static void end_turn(const bq_device *device, int entered)
{
    bq_hip_leave(entered);
    pthread_mutex_unlock(&((bq_gpu_state *)device->state)->lock);
}

bq_status bq_hip_gemm_open(const bq_device *device)
{
    bq_gpu_state *state = device->state;
    int entered = take_turn(device);
    int result = state->blas ? 0 : make_handle(state);
    end_turn(device, entered);
    return status_of(result, "starting rocBLAS");
}

int bq_hip_gemm_solutions(const bq_device *device, const bq_hip_gemm *gemm, int32_t *solutions,
                          int most)
{
    const bq_gpu_state *state = device->state;
    if (bq_hip_gemm_open(device) != BQ_OK)
        return 0;
    int entered = take_turn(device), count = 0;
    int result = blas.rocblas_gemm_ex_get_solutions(ARGUMENTS(state->blas, gemm),
                                                    ROCBLAS_BY_SOLUTION, 0, NULL, &count);
    count = (int)bq_min(count, most);
    if (!result && count)
        result = blas.rocblas_gemm_ex_get_solutions(ARGUMENTS(state->blas, gemm),
                                                    ROCBLAS_BY_SOLUTION, 0, solutions, &count);
    end_turn(device, entered);
    return result ? 0 : (int)bq_min(count, most);
}

/* A solution may not suit this size, or need more scratch memory for it. Each has its own status.
 */
static int multiply(rocblas_handle handle, const bq_hip_gemm *gemm, int32_t solution)
{
    if (solution &&
        succeeded(blas.rocblas_gemm_ex(ARGUMENTS(handle, gemm), ROCBLAS_BY_SOLUTION, solution, 0)))
        return 0;
    return blas.rocblas_gemm_ex(ARGUMENTS(handle, gemm), ROCBLAS_ITS_CHOICE, 0, 0);
}

bq_status bq_hip_gemm_run(const bq_device *device, const bq_hip_gemm *gemm, int32_t solution,
                          void *scratch, bq_stream stream)
{
    rocblas_handle handle = ((const bq_gpu_state *)device->state)->blas;
    int entered = take_turn(device);
    int result = blas.rocblas_set_stream(handle, stream);
    if (!result)
        result = blas.rocblas_set_workspace(handle, scratch, BQ_HIP_GEMM_SCRATCH_BYTES);
    if (!result)
        result = multiply(handle, gemm, solution);
    blas.rocblas_set_stream(handle,
                            NULL); /* it asks after its last one, which may be gone by then */
    end_turn(device, entered);
    return status_of(result, "calling rocBLAS");
}
