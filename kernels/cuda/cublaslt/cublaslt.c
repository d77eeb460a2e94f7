/* cuBLASLt is column-major, so it computes y^T[n, m] = W[k, n]^T x^T[k, m]. */
#include "cuda/cublaslt/cublaslt.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

// clang-format off
#define FUNCTIONS(X) \
    X(cublasLtGetVersion) X(cublasLtGetStatusString) X(cublasLtCreate) X(cublasLtDestroy) \
    X(cublasLtMatrixLayoutInit_internal) X(cublasLtMatmulDescInit_internal) \
    X(cublasLtMatmulDescSetAttribute) X(cublasLtMatmulPreferenceInit_internal) \
    X(cublasLtMatmulPreferenceSetAttribute) X(cublasLtMatmulAlgoGetHeuristic) \
    X(cublasLtMatmulAlgoInit) X(cublasLtMatmulAlgoConfigGetAttribute) \
    X(cublasLtMatmulAlgoConfigSetAttribute) X(cublasLtMatmulAlgoCheck) X(cublasLtMatmul)
// clang-format on

enum { VERSION_AXIS = BQ_GEMM_AXES - 1 };
enum { FIRST_RUNG_TOKENS = 16, RUNGS = 11 }; /* each has twice the tokens of the one below */

cudaDataType bq_lt_type(bq_dtype dtype)
{
    static const cudaDataType types[] = {
        [BQ_DTYPE_BF16] = CUDA_R_16BF, [BQ_DTYPE_F16] = CUDA_R_16F, [BQ_DTYPE_F32] = CUDA_R_32F
    };
    return types[dtype];
}

static struct {
    FUNCTIONS(BQ_FUNCTION_MEMBER)
} lt;
static int32_t version; /* 0 without the library */
static char library_name[32];

static void start(void)
{
    static const char *const names[] = { FUNCTIONS(BQ_FUNCTION_NAME) NULL };
    char reason[BQ_REASON_BYTES];
    if (bq_cuda_open_library("libcublasLt.so", names, &lt, reason))
        version = (int32_t)lt.cublasLtGetVersion();
    snprintf(library_name, sizeof library_name, "cuBLASLt %d.%d.%d", version / 10000,
             version / 100 % 100, version % 100);
}

const char *bq_lt_library(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start);
    return version ? library_name : NULL;
}

static bq_status status_of(cublasStatus_t result, const char *doing)
{
    if (result == CUBLAS_STATUS_SUCCESS)
        return BQ_OK;
    bool refused = result == CUBLAS_STATUS_NOT_SUPPORTED || result == CUBLAS_STATUS_INVALID_VALUE;
    return bq_fail(refused ? BQ_ERR_UNSUPPORTED : BQ_ERR_DEVICE, "%s: %s", doing,
                   lt.cublasLtGetStatusString(result));
}

static void close_handle(void *handle)
{
    lt.cublasLtDestroy(handle);
}

/* With the device's context current. NULL if it cannot be made. */
static cublasLtHandle_t open_handle(const bq_device *device)
{
    bq_gpu_state *state = device->state;
    pthread_mutex_lock(&state->lock);
    cublasLtHandle_t handle = state->blas;
    if (!handle && lt.cublasLtCreate(&handle) == CUBLAS_STATUS_SUCCESS) {
        state->blas = handle;
        state->close_blas = close_handle;
    }
    handle = state->blas;
    pthread_mutex_unlock(&state->lock);
    return handle;
}

const char *bq_lt_why_not(const bq_device *device, const bq_params *params)
{
    int32_t reduction = params->values[CUBLASLT_ALGO_CONFIG_REDUCTION_SCHEME];
    if (!device->offline && !bq_lt_library())
        return "needs cuBLASLt";
    if (reduction != CUBLASLT_REDUCTION_SCHEME_NONE &&
        reduction != CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE)
        return "would round partial sums";
    return NULL;
}

bool bq_lt_carried_over(const bq_params *params)
{
    return params->values[VERSION_AXIS] != version;
}

typedef struct description {
    cublasLtMatmulDescOpaque_t product;
    cublasLtMatrixLayoutOpaque_t w, x, y;
} description;

static bool set(description *d, int attribute, const void *value, size_t bytes)
{
    return lt.cublasLtMatmulDescSetAttribute(&d->product, attribute, value, bytes) ==
           CUBLAS_STATUS_SUCCESS;
}

static bool set_scales(description *d, const bq_lt_operand *operand, int pointer, int mode)
{
    int32_t value = operand->mode;
    if (!operand->scales)
        return true;
    /* 12.8 lets any mode be set, though those of floats came with 12.9. */
    if (value >= BQ_LT_PER_ROW && version < 120900)
        return false;
    return set(d, pointer, (const void *)&operand->scales, sizeof operand->scales) &&
           (value == BQ_LT_SCALAR || set(d, mode, &value, sizeof value));
}

/* False if the library is too old to know the scales' modes, which it would then ignore. */
static bool describe(const bq_lt_product *p, description *d)
{
    int32_t transposed = CUBLAS_OP_T, on_device = CUBLASLT_POINTER_MODE_DEVICE;
    uint32_t epilogue = CUBLASLT_EPILOGUE_BIAS;
    lt.cublasLtMatmulDescInit_internal(&d->product, sizeof d->product, CUBLAS_COMPUTE_32F,
                                       CUDA_R_32F);
    set(d, CUBLASLT_MATMUL_DESC_TRANSA, &transposed, sizeof transposed);
    if (p->alpha_beta)
        set(d, CUBLASLT_MATMUL_DESC_POINTER_MODE, &on_device, sizeof on_device);
    if (p->bias) {
        set(d, CUBLASLT_MATMUL_DESC_EPILOGUE, &epilogue, sizeof epilogue);
        set(d, CUBLASLT_MATMUL_DESC_BIAS_POINTER, (const void *)&p->bias, sizeof p->bias);
    }
    lt.cublasLtMatrixLayoutInit_internal(&d->w, sizeof d->w, p->type, p->k, p->n, p->w.stride);
    lt.cublasLtMatrixLayoutInit_internal(&d->x, sizeof d->x, p->type, p->k, p->tokens, p->x.stride);
    lt.cublasLtMatrixLayoutInit_internal(&d->y, sizeof d->y, bq_lt_type(p->output), p->n, p->tokens,
                                         p->y_stride);
    return set_scales(d, &p->w, CUBLASLT_MATMUL_DESC_A_SCALE_POINTER,
                      CUBLASLT_MATMUL_DESC_A_SCALE_MODE) &&
           set_scales(d, &p->x, CUBLASLT_MATMUL_DESC_B_SCALE_POINTER,
                      CUBLASLT_MATMUL_DESC_B_SCALE_MODE);
}

static bool is_short(int attribute)
{
    return attribute >= CUBLASLT_ALGO_CONFIG_INNER_SHAPE_ID;
}

static bq_params params_of(const cublasLtMatmulAlgo_t *algorithm)
{
    bq_params params = { .values[VERSION_AXIS] = version };
    for (int i = 0; i < VERSION_AXIS; i++) { /* little-endian, so a short fills the low half */
        size_t written;
        lt.cublasLtMatmulAlgoConfigGetAttribute(algorithm, i, &params.values[i],
                                                is_short(i) ? 2 : 4, &written);
    }
    return params;
}

static int ask_heuristic(const bq_device *device, const bq_lt_product *product,
                         cublasLtMatmulHeuristicResult_t results[BQ_GEMM_PROPOSALS])
{
    uint64_t workspace_bytes = BQ_GEMM_WORKSPACE_BYTES;
    uint32_t reductions = CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE;
    cublasLtMatmulPreferenceOpaque_t wish;
    description d;
    int count = 0;
    if (!describe(product, &d))
        return 0;
    lt.cublasLtMatmulPreferenceInit_internal(&wish, sizeof wish);
    lt.cublasLtMatmulPreferenceSetAttribute(&wish, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
                                            &workspace_bytes, sizeof workspace_bytes);
    lt.cublasLtMatmulPreferenceSetAttribute(&wish, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                                            &reductions, sizeof reductions);
    bool entered = bq_cuda_enter(device);
    cublasLtHandle_t handle = open_handle(device);
    if (handle && lt.cublasLtMatmulAlgoGetHeuristic(handle, &d.product, &d.w, &d.x, &d.y, &d.y,
                                                    &wish, BQ_GEMM_PROPOSALS, results, &count))
        count = 0;
    bq_cuda_leave(entered);
    return count;
}

bool bq_lt_offers(const bq_device *device, const bq_lt_product *product)
{
    cublasLtMatmulHeuristicResult_t results[BQ_GEMM_PROPOSALS];
    return bq_lt_library() && ask_heuristic(device, product, results) > 0;
}

/* With no GPU to ask, one nominal plan stands for them all: they share their compiled kernel. */
int bq_lt_algorithms(const bq_device *device, const bq_proposals *proposals,
                     const bq_lt_product *product, bq_params algorithms[BQ_GEMM_PROPOSALS])
{
    bool present = bq_lt_library();
    if (device->offline) {
        algorithms[0] = (bq_params){ .values[VERSION_AXIS] = version };
        return 1;
    }
    cublasLtMatmulHeuristicResult_t results[BQ_GEMM_PROPOSALS];
    int count = present ? ask_heuristic(device, product, results) : 0;
    /* Estimates cannot tell algorithms apart, so the cost model gets only the favourite. */
    if (isfinite(proposals->to_beat_us))
        count = count > 0;
    for (int i = 0; i < count; i++)
        algorithms[i] = params_of(&results[i].algo);
    return count;
}

struct bq_lt_plan {
    const bq_device *device;
    cublasLtHandle_t handle;
    int rungs; /* the last serves every larger token count */
    cublasLtMatmulAlgo_t algorithms[RUNGS];
};

static const cublasLtMatmulAlgo_t *algorithm_for(const bq_lt_plan *plan,
                                                 const bq_lt_product *product)
{
    int rung = 0;
    while (rung + 1 < plan->rungs && FIRST_RUNG_TOKENS << rung < product->tokens)
        rung++;
    return &plan->algorithms[rung];
}

static bq_status rebuild(const bq_params *params, const bq_lt_product *product, bq_lt_plan *plan)
{
    cudaDataType output = bq_lt_type(product->output);
    cublasStatus_t result = lt.cublasLtMatmulAlgoInit(
        plan->handle, CUBLAS_COMPUTE_32F, CUDA_R_32F, product->type, product->type, output, output,
        params->values[CUBLASLT_ALGO_CONFIG_ID], plan->algorithms);
    for (int i = CUBLASLT_ALGO_CONFIG_ID + 1; i < VERSION_AXIS && !result; i++)
        result = lt.cublasLtMatmulAlgoConfigSetAttribute(plan->algorithms, i, &params->values[i],
                                                         is_short(i) ? 2 : 4);
    plan->rungs = 1;
    return status_of(result, "choosing cuBLASLt's algorithm");
}

/* ALIKE is to share every attribute whose meaning is documented: tile, stages, cluster and so on.
 */
typedef enum likeness { UNLIKE, ALIKE, IDENTICAL } likeness;

static likeness compare(const bq_params *params, const cublasLtMatmulAlgo_t *algorithm)
{
    bq_params theirs = params_of(algorithm);
    likeness found = IDENTICAL;
    for (int i = 0; i < VERSION_AXIS; i++) {
        if (theirs.values[i] == params->values[i])
            continue;
        if (i != CUBLASLT_ALGO_CONFIG_ID && i != CUBLASLT_ALGO_CONFIG_CUSTOM_OPTION)
            return UNLIKE;
        found = ALIKE;
    }
    return found;
}

/*
 * A plan of another version. If this one offers the very algorithm at some token count, that serves
 * them all. Otherwise each rung takes the first that is alike, or else the library's favourite.
 */
static bq_status carry_over(const bq_params *params, bq_lt_product product, bq_lt_plan *plan)
{
    for (plan->rungs = 0; plan->rungs < RUNGS; plan->rungs++) {
        cublasLtMatmulHeuristicResult_t offers[BQ_GEMM_PROPOSALS];
        product.tokens = FIRST_RUNG_TOKENS << plan->rungs;
        int count = ask_heuristic(plan->device, &product, offers), best = 0;
        if (!count)
            break;
        likeness closest = UNLIKE;
        for (int i = 0; i < count; i++) {
            likeness found = compare(params, &offers[i].algo);
            if (found > closest)
                closest = found, best = i;
        }
        if (closest == IDENTICAL) {
            *plan = (bq_lt_plan){ plan->device, plan->handle, 1, { offers[best].algo } };
            break;
        }
        plan->algorithms[plan->rungs] = offers[best].algo;
    }
    return plan->rungs ? BQ_OK
                       : bq_fail(BQ_ERR_UNSUPPORTED, "%s has no algorithm for it", library_name);
}

bq_status bq_lt_load(const bq_device *device, const bq_params *params, bq_lt_product typical,
                     void **made)
{
    bq_lt_plan *plan = malloc(sizeof *plan);
    if (!plan)
        return bq_no_memory();
    plan->device = device;
    bool entered = bq_cuda_enter(device);
    bq_status status;
    if (!(plan->handle = open_handle(plan->device)))
        status = bq_fail(BQ_ERR_DEVICE, "cuBLASLt did not start");
    else if (bq_lt_carried_over(params))
        status = carry_over(params, typical, plan);
    else
        status = rebuild(params, &typical, plan);
    bq_cuda_leave(entered);
    if (status == BQ_OK)
        *made = plan;
    else
        free(plan);
    return status;
}

const char *bq_lt_declines(const bq_lt_plan *plan, const bq_lt_product *product)
{
    description d;
    cublasLtMatmulHeuristicResult_t verdict;
    if (((uintptr_t)product->x.data | (uintptr_t)product->y | (uintptr_t)product->bias) % 16)
        return "x, y or the bias is not aligned to 16 bytes";
    /* Some of the library's kernels hold offsets in 32 bits. */
    int64_t x_span = (product->tokens - 1) * product->x.stride + product->k;
    int64_t y_span = (product->tokens - 1) * product->y_stride + product->n;
    if (bq_max(bq_max(x_span, y_span), product->n * product->w.stride) > INT32_MAX)
        return "x, y or the weights span more than 2^31 elements";
    if (!describe(product, &d))
        return "this cuBLASLt does not know such scales";
    bool entered = bq_cuda_enter(plan->device);
    cublasStatus_t result = lt.cublasLtMatmulAlgoCheck(
        plan->handle, &d.product, &d.w, &d.x, &d.y, &d.y, algorithm_for(plan, product), &verdict);
    bq_cuda_leave(entered);
    if (result != CUBLAS_STATUS_SUCCESS || verdict.workspaceSize > BQ_GEMM_WORKSPACE_BYTES)
        return "cuBLASLt's algorithm does not suit these sizes or strides";
    return NULL;
}

bq_status bq_lt_run(const bq_lt_plan *plan, const bq_lt_product *product, void *scratch,
                    bq_stream stream)
{
    static const float one_and_zero[] = { 1, 0 };
    const float *alpha = product->alpha_beta ? product->alpha_beta : one_and_zero;
    description d;
    describe(product, &d);
    bool entered = bq_cuda_enter(plan->device);
    cublasStatus_t result =
        lt.cublasLtMatmul(plan->handle, &d.product, alpha, product->w.data, &d.w, product->x.data,
                          &d.x, alpha + 1, product->y, &d.y, product->y, &d.y,
                          algorithm_for(plan, product), scratch, BQ_GEMM_WORKSPACE_BYTES, stream);
    bq_cuda_leave(entered);
    return status_of(result, "calling cuBLASLt");
}
