/*
 * cpu_affine: integer weights go from codes to AVX2 registers, two rows at a time, and meet up to
 * four tokens there. It suits few tokens; for many, cpu_dequant decodes less often.
 */
#include "code_hashes.h"
#include "cpu/cpu.h"
#include "cpu/octets.h"
#include "ops/ops.h"

enum { THREADS };
enum { ROWS = 2, TOKENS = 4, TASK_ROWS = 32, PASS_TOKENS = 32 };

static const bq_axis axes[] = { [THREADS] = CPU_THREADS_AXIS };

static const char *why_not(const bq_site *site, const bq_params *params)
{
    if (site->device->caps.arch < CPU_ARCH_AVX2)
        return "needs AVX2";
    return bq_cpu_why_not_threads(site, params->values[THREADS]);
}

static double estimate_us(const bq_site *site, const bq_params *params, int64_t tokens)
{
    const bq_problem *problem = site->problem;
    double cycles = (double)problem->n * (double)problem->k *
                    (0.25 * (double)bq_ceil_div(tokens, TOKENS) + 0.08 * (double)tokens);
    return bq_cpu_time_us(site, params->values[THREADS], bq_ceil_div(problem->n, TASK_ROWS), cycles,
                          bq_cpu_weight_bytes(problem));
}

static size_t workspace_bytes(const bq_instance *instance, int64_t tokens)
{
    return bq_cpu_float_bytes(bq_min(tokens, PASS_TOKENS),
                              bq_cpu_stride(instance->site.problem->k));
}

typedef struct product {
    bq_dtype dtype;
    const bq_call *call;
    bq_cpu_weights weights;
    bq_cpu_span tokens; /* whose x is staged in the workspace */
} product;

#ifdef __x86_64__

AVX2_INLINE float total(__m256 lanes)
{
    __m128 half = _mm256_castps256_ps128(lanes) + _mm256_extractf128_ps(lanes, 1);
    return (half[0] + half[1]) + (half[2] + half[3]);
}

/* Adds to sums[tokens, rows of the task]. A last odd row stands in for its missing partner. */
AVX2_INLINE void multiply_rows(const product *job, bool affine, int tokens, int64_t first_token,
                               int64_t row, const bq_cpu_sums *sums)
{
    const bq_grid *grid = &job->weights.grid;
    int64_t stride = bq_cpu_stride(job->weights.tensor.k),
            rows = bq_min(ROWS, sums->rows.count - row);
    const float *x = (const float *)job->call->workspace + first_token * stride;
    const uint8_t *codes =
        (const uint8_t *)job->weights.tensor.codes + (sums->rows.first + row) * grid->row_bytes;
    const void *scales = job->weights.tensor.scales;
    int64_t group = (sums->rows.first + row) * grid->columns;
    int64_t next_codes = (rows - 1) * grid->row_bytes, next_group = (rows - 1) * grid->columns;
    int bits = grid->code_bits;
    avx2_octets octets = avx2_octets_of(bits);
    __m256 lanes[TOKENS][ROWS] = { 0 };
    for (int64_t left = grid->columns; left > 0; left--, group++) {
        bq_group upper = group_at(grid, scales, group),
                 lower = group_at(grid, scales, group + next_group);
        for (const float *end = x + grid->block_columns; x < end; x += AVX2_LANES, codes += bits) {
            __m256 first = avx2_integers(&octets, affine, codes, upper);
            __m256 second = avx2_integers(&octets, affine, codes + next_codes, lower);
            UNROLLED
            for (int token = 0; token < tokens; token++) {
                __m256 inputs = _mm256_loadu_ps(x + token * stride);
                lanes[token][0] = _mm256_fmadd_ps(inputs, first, lanes[token][0]);
                lanes[token][1] = _mm256_fmadd_ps(inputs, second, lanes[token][1]);
            }
        }
    }
    UNROLLED
    for (int token = 0; token < tokens; token++) {
        float *own = sums->values + (first_token + token) * sums->rows.count + row;
        own[0] += total(lanes[token][0]);
        if (rows > 1)
            own[1] += total(lanes[token][1]);
    }
}

AVX2_INLINE void multiply_kind(const product *job, bool affine, const bq_cpu_sums *sums)
{
    for (int64_t token = 0, tokens; token < sums->tokens.count; token += tokens) {
        int64_t left = sums->tokens.count - token;
        tokens = left >= TOKENS ? TOKENS : bq_min(left, 2);
        for (int64_t row = 0; row < sums->rows.count; row += ROWS) {
            if (tokens == TOKENS)
                multiply_rows(job, affine, TOKENS, token, row, sums);
            else if (tokens == 2)
                multiply_rows(job, affine, 2, token, row, sums);
            else
                multiply_rows(job, affine, 1, token, row, sums);
        }
    }
}

static AVX2 void multiply_tile(const product *job, const bq_cpu_sums *sums)
{
    if (job->weights.grid.scale_type == BQ_SCALE_AFFINE)
        multiply_kind(job, true, sums);
    else
        multiply_kind(job, false, sums);
}

#endif

static void run_task(const void *argument, int64_t index, int seat)
{
    (void)seat;
    const product *job = argument;
    float values[PASS_TOKENS * TASK_ROWS];
    bq_cpu_sums sums = { job->tokens, tile_of(job->weights.tensor.n, TASK_ROWS, index), values };
    bq_cpu_sums_begin(job->dtype, job->call, &sums);
#ifdef __x86_64__
    multiply_tile(job, &sums);
#endif
    bq_cpu_sums_store(job->dtype, job->call, &sums);
}

static bq_status launch(const bq_instance *instance, const bq_call *call, bq_stream stream)
{
    (void)stream;
    const bq_site *site = &instance->site;
    int threads = bq_cpu_threads(site, instance->params.values[THREADS]);
    product job = { site->problem->activation, call,
                    .weights = bq_cpu_weights_at(site->problem, call->weights) };
    for (int64_t pass = 0; pass * PASS_TOKENS < call->tokens; pass++) {
        job.tokens = tile_of(call->tokens, PASS_TOKENS, pass);
        bq_cpu_stage_x(instance, call, job.tokens, threads, call->workspace);
        bq_pool_run(site->device->state, threads, bq_ceil_div(site->problem->n, TASK_ROWS),
                    run_task, &job);
    }
    return BQ_OK;
}

const bq_family bq_cpu_affine = {
    .name = "cpu_affine",
    .backend = "cpu",
    .strategy = BQ_STRATEGY_INLINE,
    .layouts = bq_cpu_rows_only,
    .axes = axes,
    .axis_count = BQ_COUNT(axes),
    .code = BQ_CODE,
    .runs = BQ_RUNS_PLAIN | BQ_RUNS_AFFINE_ONLY,
    .formats = BQ_INTEGER_FORMATS,
    .why_not = why_not,
    .estimate_us = estimate_us,
    .launch = launch,
    .order = bq_one_order,
    .workspace_bytes = workspace_bytes,
};
