/*
 * cpu_bf16: weights that are kept in BF16, as an unquantized model's are. It is the baseline of a
 * model's totals, where cpu_resident's floats would double the bytes that a token reads.
 *
 * With `tile_n` 0, rows are widened in registers, which suits a few tokens. Otherwise panels of so
 * many rows are widened in the cache, for the CBLAS. One format is enough to supply the weights.
 */
#include <stdlib.h>

#include "code_hashes.h"
#include "cpu/blas.h"

#define LAYOUT "cpu_bf16.1"

enum { THREADS, TILE_N };
enum { LANES = 8, BLOCK_ROWS = 4, BLOCK_TOKENS = 3, ROWS_PER_TASK = 32, TILE_TOKENS = 512 };

static const bq_axis axes[] = {
    [THREADS] = CPU_THREADS_AXIS, [TILE_N] = BQ_AXIS("tile_n", 0, 128, 1024)
};

/* Rows are padded with zeros, as x is. */
static int64_t padded(int64_t k)
{
    _Static_assert(CPU_STEP % LANES == 0, "a staged row of x is whole steps");
    return bq_ceil_div(k, CPU_STEP) * CPU_STEP;
}

static size_t packed_bytes(const bq_problem *problem)
{
    return (size_t)(problem->n * padded(problem->k)) * sizeof(uint16_t);
}

static bq_status pack(const bq_site *site, const bq_tensor *tensor, const bq_survey *survey,
                      void *packed, bq_stream stream)
{
    (void)site, (void)survey, (void)stream;
    bq_tensor host = bq_cpu_host_view(tensor);
    size_t stride = (size_t)padded(host.k);
    float *row = calloc(stride, sizeof *row);
    if (!row)
        return bq_no_memory();
    bq_status status = BQ_OK;
    for (int64_t i = 0; i < host.n && status == BQ_OK; i++) {
        status = bq_dequantize(&host, i, 1, row);
        bq_from_floats(BQ_DTYPE_BF16, row, (uint16_t *)packed + (size_t)i * stride, stride);
    }
    free(row);
    return status;
}

const bq_layout bq_cpu_bf16_layout = {
    .name = LAYOUT,
    .backend = "cpu",
    .bytes = packed_bytes,
    .survey = bq_cpu_survey,
    .pack = pack,
};

static const char *why_not(const bq_site *site, const bq_params *params)
{
    if (site->problem->activation != BQ_DTYPE_BF16)
        return "BF16 weights are too coarse for these activations";
    const char *reason = bq_cpu_why_not_threads(site, params->values[THREADS]);
    return reason || !params->values[TILE_N] ? reason : bq_blas_why_not();
}

static double estimate_us(const bq_site *site, const bq_params *params, int64_t tokens)
{
    const bq_problem *problem = site->problem;
    int64_t rows = bq_min(params->values[TILE_N], problem->n);
    double passes = (double)bq_ceil_div(tokens, rows ? TILE_TOKENS : BLOCK_TOKENS);
    double cycles = passes * (double)problem->n * (double)problem->k * (rows ? 1 : 2) / LANES;
    return bq_cpu_time_us(site, params->values[THREADS], bq_ceil_div(problem->n, ROWS_PER_TASK),
                          cycles, (double)packed_bytes(problem)) +
           (rows ? bq_blas_estimate_us(site, tokens, TILE_TOKENS, rows) : 0);
}

/* The workspace holds x, then the sums, then any panel. */
typedef struct placement {
    int64_t rows;
    size_t sums_at, panel_at, bytes;
} placement;

static placement place(const bq_instance *instance, int64_t tokens)
{
    const bq_problem *problem = instance->site.problem;
    int64_t panel = bq_min(instance->params.values[TILE_N], problem->n);
    int64_t pass = bq_min(TILE_TOKENS, tokens), stride = bq_cpu_stride(problem->k);
    placement at = { .rows = panel ? panel : problem->n,
                     .sums_at = bq_cpu_float_bytes(pass, stride) };
    at.panel_at = at.sums_at + bq_cpu_float_bytes(pass, at.rows);
    at.bytes = at.panel_at + bq_cpu_float_bytes(panel, stride);
    return at;
}

static size_t workspace_bytes(const bq_instance *instance, int64_t tokens)
{
    return place(instance, tokens).bytes;
}

typedef struct job {
    const uint16_t *weights;
    const float *x;
    int64_t k, stride; /* of a row of weights, and of x or the panel */
    bq_cpu_sums sums;
    float *panel; /* or NULL */
} job;

typedef float floats __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef uint32_t words __attribute__((vector_size(4 * LANES)));
typedef uint16_t halves __attribute__((vector_size(2 * LANES), aligned(2), may_alias));

#define WIDENED(from) ((floats)(__builtin_convertvector(*(const halves *)(from), words) << 16))
#define UNROLLED _Pragma("GCC unroll 4")
#define INLINED static inline __attribute__((always_inline))

/* A block of sums in registers. `tokens` is a constant, and rows past the last repeat it. */
INLINED void add_block(const job *own, bq_cpu_span rows, int64_t first_token, int tokens)
{
    const uint16_t *w[BLOCK_ROWS];
    floats sums[BLOCK_ROWS][BLOCK_TOKENS] = { { { 0 } } };
    const float *x = own->x + first_token * own->stride;
    UNROLLED for (int i = 0; i < BLOCK_ROWS; i++) w[i] =
        own->weights + (rows.first + bq_min(i, rows.count - 1)) * own->k;
    for (int64_t at = 0; at < own->k; at += LANES) {
        UNROLLED for (int i = 0; i < BLOCK_ROWS; i++)
        {
            floats row = WIDENED(w[i] + at);
            UNROLLED for (int j = 0; j < tokens; j++) sums[i][j] +=
                row * *(const floats *)(x + j * own->stride + at);
        }
    }
    float *to = own->sums.values + first_token * own->sums.rows.count + rows.first;
    UNROLLED for (int i = 0; i < BLOCK_ROWS; i++)
    {
        UNROLLED for (int j = 0; j < tokens; j++)
        {
            floats all = sums[i][j];
            if (i < rows.count)
                to[j * own->sums.rows.count + i] += ((all[0] + all[1]) + (all[2] + all[3])) +
                                                    ((all[4] + all[5]) + (all[6] + all[7]));
        }
    }
}

INLINED void multiply_rows(const job *own, bq_cpu_span mine)
{
    for (int64_t token = 0, left; (left = own->sums.tokens.count - token) > 0;
         token += left < BLOCK_TOKENS ? 1 : BLOCK_TOKENS) {
        for (int64_t block = 0; block * BLOCK_ROWS < mine.count; block++) {
            bq_cpu_span rows = tile_of(mine.count, BLOCK_ROWS, block);
            rows.first += mine.first;
            if (left < BLOCK_TOKENS)
                add_block(own, rows, token, 1);
            else
                add_block(own, rows, token, BLOCK_TOKENS);
        }
    }
}

INLINED void widen_rows(const job *own, bq_cpu_span mine)
{
    for (int64_t row = mine.first; row < mine.first + mine.count; row++) {
        const uint16_t *w = own->weights + (own->sums.rows.first + row) * own->k;
        float *to = own->panel + row * own->stride;
        for (int64_t at = 0, k = own->k; at < k; at += LANES)
            *(floats *)(to + at) = WIDENED(w + at);
    }
}

INLINED void take_rows(const job *own, int64_t index)
{
    bq_cpu_span mine = tile_of(own->sums.rows.count, ROWS_PER_TASK, index);
    if (own->panel)
        widen_rows(own, mine);
    else
        multiply_rows(own, mine);
}

static void take_rows_anywhere(const void *own, int64_t index, int seat)
{
    (void)seat;
    take_rows(own, index);
}

#ifdef __x86_64__
__attribute__((target("avx2,fma")))
#endif
static void
take_rows_with_avx2(const void *own, int64_t index, int seat)
{
    (void)seat;
    take_rows(own, index);
}

static bq_status launch(const bq_instance *instance, const bq_call *call, bq_stream stream)
{
    (void)stream;
    const bq_problem *problem = instance->site.problem;
    const bq_device *device = instance->site.device;
    int threads = bq_cpu_threads(&instance->site, instance->params.values[THREADS]);
    placement at = place(instance, call->tokens);
    float *x = call->workspace;
    job own = { call->weights,
                x,
                padded(problem->k),
                bq_cpu_stride(problem->k),
                .sums.values = x + at.sums_at / sizeof(float),
                .panel = instance->params.values[TILE_N] ? x + at.panel_at / sizeof(float) : NULL };
    for (int64_t pass = 0; pass * TILE_TOKENS < call->tokens; pass++) {
        own.sums.tokens = tile_of(call->tokens, TILE_TOKENS, pass);
        bq_cpu_stage_x(instance, call, own.sums.tokens, threads, x);
        for (int64_t tile = 0; tile * at.rows < problem->n; tile++) {
            own.sums.rows = tile_of(problem->n, at.rows, tile);
            if (!own.panel)
                bq_cpu_sums_begin(problem->activation, call, &own.sums);
            bq_pool_run(device->state, threads, bq_ceil_div(own.sums.rows.count, ROWS_PER_TASK),
                        device->caps.arch >= CPU_ARCH_AVX2 ? take_rows_with_avx2
                                                           : take_rows_anywhere,
                        &own);
            if (own.panel)
                bq_blas_multiply(problem, call, x, own.panel, own.stride, &own.sums);
            else
                bq_cpu_sums_store(problem->activation, call, &own.sums);
        }
    }
    return BQ_OK;
}

const bq_family bq_cpu_bf16 = {
    .name = "cpu_bf16",
    .backend = "cpu",
    .strategy = BQ_STRATEGY_RESIDENT,
    .layouts = (const char *const[]){ LAYOUT, NULL },
    .axes = axes,
    .axis_count = BQ_COUNT(axes),
    .code = BQ_CODE,
    .runs = BQ_RUNS_PLAIN,
    .formats = BQ_FORMAT_BIT(BQ_FORMAT_FP8_CHANNEL),
    .why_not = why_not,
    .estimate_us = estimate_us,
    .launch = launch,
    .workspace_bytes = workspace_bytes,
    .declines = bq_cpu_declines_narrow,
};
