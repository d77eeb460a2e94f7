/*
 * The CBLAS is opened on first use and kept. The program may be using the same library, so its
 * thread count is left alone: the library's own variables, such as OPENBLAS_NUM_THREADS, set it.
 */
#include "cpu/blas.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>

#include "base/processors.h"

enum { ROW_MAJOR = 101, PLAIN = 111, TRANSPOSED = 112 };

static struct {
    void (*sgemm)(int order, int a_form, int b_form, int m, int n, int k, float alpha,
                  const float *a, int a_stride, const float *b, int b_stride, float beta, float *c,
                  int c_stride);
    void (*sgemv)(int order, int a_form, int m, int n, float alpha, const float *a, int a_stride,
                  const float *x, int x_step, float beta, float *y, int y_step);
    char version[96]; /* empty if there is no library */
} blas;

static bool open_library(const char *name)
{
    void *library = dlopen(name, RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return false;
    const char *(*configuration)(void);
    *(void **)&blas.sgemm = dlsym(library, "cblas_sgemm");
    *(void **)&blas.sgemv = dlsym(library, "cblas_sgemv");
    *(void **)&configuration = dlsym(library, "openblas_get_config");
    if (!blas.sgemm || !blas.sgemv) {
        dlclose(library);
        return false;
    }
    snprintf(blas.version, sizeof blas.version, "%s", configuration ? configuration() : name);
    return true;
}

static void open_first_library(void)
{
    static const char *const names[] = { "libopenblas.so.0", "libblis.so.4", "libcblas.so.3",
                                         "libblas.so.3" };
    cpu_set_t before;
    bq_unpin(&before);
    for (size_t i = 0; i < BQ_COUNT(names); i++)
        if (open_library(names[i]))
            break;
    bq_repin(&before);
}

const char *bq_blas_library(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, open_first_library);
    return blas.version[0] ? blas.version : NULL;
}

const char *bq_blas_why_not(void)
{
    return bq_blas_library() ? NULL : "needs a CBLAS, such as libopenblas.so.0";
}

void bq_blas_multiply(const bq_problem *problem, const bq_call *call, const float *x,
                      const float *w, int64_t w_stride, const bq_cpu_sums *sums)
{
    int rows = (int)sums->rows.count;
    int k = (int)problem->k;
    bq_cpu_sums_begin(problem->activation, call, sums);
    if (sums->tokens.count == 1)
        blas.sgemv(ROW_MAJOR, PLAIN, rows, k, 1, w, (int)w_stride, x, 1, 1, sums->values, 1);
    else
        blas.sgemm(ROW_MAJOR, PLAIN, TRANSPOSED, (int)sums->tokens.count, rows, k, 1, x,
                   (int)bq_cpu_stride(k), w, (int)w_stride, 1, sums->values, rows);
    bq_cpu_sums_store(problem->activation, call, sums);
}

/* Each call repacks both operands, and then runs near the roofline. */
double bq_blas_estimate_us(const bq_site *site, int64_t tokens, int64_t tile_tokens, int64_t rows)
{
    const bq_caps *caps = &site->device->caps;
    double n = (double)site->problem->n;
    double k = (double)site->problem->k;
    double passes = (double)bq_ceil_div(tokens, tile_tokens);
    double panels = (double)bq_ceil_div(site->problem->n, rows);
    double repacked = (passes * n + panels * (double)tokens) * k;
    double converted = (double)tokens * (k + 3 * n);
    return 8 * passes * panels + (1.2 * repacked / caps->units + converted) / caps->clock_mhz +
           2 * (double)tokens * n * k / (0.8 * caps->flops_per_us);
}
