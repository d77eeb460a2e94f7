/*
 * cpu_gradient and cpu_gradient_blas. An expert at a time, both stage the two operands as floats in
 * the workspace, and then multiply them a tile at a time: in portable code, or with the CBLAS.
 */
#include "code_hashes.h"
#include "cpu/blas.h"
#include "cpu/training/operands.h"

enum { THREADS, TILE };
enum { LANES = 8, ROWS_AT_ONCE = 4 };

static const bq_axis axes[] = { [THREADS] = CPU_THREADS_AXIS, [TILE] = BQ_AXIS("tile", 32, 128) };
static const bq_axis blas_axes[] = {
    [THREADS] = CPU_THREADS_AXIS, [TILE] = BQ_AXIS("tile", 256, 1024)
};

/* One expert's product: left[rows, depth] times the transpose of right[k, depth]. */
typedef struct product {
    bq_problem shape; /* its k is the depth, and its type that of y */
    bq_call call;     /* y starts at the expert's first row */
    int64_t rows, columns, tile;
    float *left, *right, *sums;
} product;

static bool is_of_weights(const bq_problem *problem)
{
    return problem->op == BQ_OP_WEIGHT_GRADIENT;
}

static const char *why_not(const bq_site *site, const bq_params *params)
{
    return bq_cpu_why_not_threads(site, params->values[THREADS]);
}

static const char *blas_why_not(const bq_site *site, const bq_params *params)
{
    return bq_blas_why_not() ? bq_blas_why_not() : why_not(site, params);
}

static double active_experts(const bq_problem *problem, int64_t tokens)
{
    return (double)bq_min(problem->experts, tokens);
}

/* Staging, and rounding the sums into y. */
static double moving_us(const bq_site *site, const bq_params *params, int64_t tokens)
{
    const bq_problem *problem = site->problem;
    double values = active_experts(problem, tokens) * (double)(problem->n * problem->k) +
                    (double)tokens * (double)(problem->n + problem->k);
    double cycles = problem->backward_override == BQ_BACKWARD_HIGH_PRECISION ? 3 : 12;
    return bq_cpu_time_us(site, params->values[THREADS], bq_ceil_div(problem->n, CPU_STEP),
                          cycles * values, 2 * values);
}

static double flops(const bq_problem *problem, int64_t tokens)
{
    return 2 * (double)tokens * (double)problem->n * (double)problem->k;
}

static double estimate_us(const bq_site *site, const bq_params *params, int64_t tokens)
{
    return moving_us(site, params, tokens) +
           bq_cpu_time_us(site, params->values[THREADS],
                          bq_ceil_div(site->problem->k, params->values[TILE]),
                          flops(site->problem, tokens) / 6, 0);
}

static double blas_estimate_us(const bq_site *site, const bq_params *params, int64_t tokens)
{
    const bq_problem *problem = site->problem;
    double calls =
        active_experts(problem, tokens) * (double)bq_ceil_div(problem->k, params->values[TILE]);
    return moving_us(site, params, tokens) + 8 * calls +
           flops(problem, tokens) / (0.8 * site->device->caps.flops_per_us);
}

/* Where `right` and `sums` start, and the end. One expert may have every token. */
static void place(const bq_instance *instance, int64_t tokens, size_t offsets[3])
{
    const bq_problem *problem = instance->site.problem;
    int64_t rows = is_of_weights(problem) ? problem->n : tokens;
    int64_t stride = bq_cpu_stride(is_of_weights(problem) ? tokens : problem->n);
    int64_t tile = instance->params.values[TILE];
    int seats = bq_cpu_threads(&instance->site, instance->params.values[THREADS]);
    offsets[0] = bq_cpu_float_bytes(rows, stride);
    offsets[1] = offsets[0] + bq_cpu_float_bytes(problem->k, stride);
    offsets[2] = offsets[1] + bq_cpu_float_bytes(seats * tile, tile);
}

static size_t workspace_bytes(const bq_instance *instance, int64_t tokens)
{
    size_t offsets[3];
    place(instance, tokens, offsets);
    return offsets[2];
}

static bq_cpu_sums tile_at(const product *job, int64_t index, int seat)
{
    int64_t across = bq_ceil_div(job->columns, job->tile);
    return (bq_cpu_sums){ tile_of(job->rows, job->tile, index / across),
                          tile_of(job->columns, job->tile, index % across),
                          job->sums + seat * job->tile * job->tile };
}

typedef float lanes __attribute__((vector_size(LANES * sizeof(float)), aligned(sizeof(float))));

static void dot_rows(const float *left, const float *right, int64_t depth, float *sums)
{
    int64_t stride = bq_cpu_stride(depth);
    lanes partial[ROWS_AT_ONCE] = { 0 };
    for (int64_t i = 0; i < depth; i += LANES)
#pragma GCC unroll 4
        for (int row = 0; row < ROWS_AT_ONCE; row++)
            partial[row] += *(const lanes *)(left + i) * *(const lanes *)(right + row * stride + i);
    for (int row = 0; row < ROWS_AT_ONCE; row++) {
        sums[row] = 0;
        for (int lane = 0; lane < LANES; lane++)
            sums[row] += partial[row][lane];
    }
}

static void multiply_tile(const void *argument, int64_t index, int seat)
{
    const product *job = argument;
    bq_cpu_sums sums = tile_at(job, index, seat);
    int64_t stride = bq_cpu_stride(job->shape.k);
    for (int64_t column = 0; column < sums.rows.count; column += ROWS_AT_ONCE)
        for (int64_t row = 0; row < sums.tokens.count; row++)
            dot_rows(job->left + (sums.tokens.first + row) * stride,
                     job->right + (sums.rows.first + column) * stride, job->shape.k,
                     sums.values + row * sums.rows.count + column);
    bq_cpu_sums_store(job->shape.activation, &job->call, &sums);
}

static void multiply_tile_by_blas(const void *argument, int64_t index, int seat)
{
    const product *job = argument;
    bq_cpu_sums sums = tile_at(job, index, seat);
    int64_t stride = bq_cpu_stride(job->shape.k);
    bq_blas_multiply(&job->shape, &job->call, job->left + sums.tokens.first * stride,
                     job->right + sums.rows.first * stride, stride, &sums);
}

static void run_expert(const bq_instance *instance, const bq_call *call, int64_t expert,
                       bq_cpu_span group, bq_task *multiply)
{
    const bq_site *site = &instance->site;
    const bq_problem *problem = site->problem;
    bool of_weights = is_of_weights(problem);
    bool quantized = problem->backward_override == BQ_BACKWARD_QUANTIZED;
    bool dequantized = problem->backward_override == BQ_BACKWARD_DEQUANTIZED;
    bq_cpu_span weights = { expert * problem->n, problem->n };
    bq_cpu_span out = of_weights ? weights : group, summed = of_weights ? group : weights;
    bq_dtype output = bq_problem_geometry(problem).output;
    size_t row_bytes = (size_t)call->y_stride * bq_dtype_bytes(output), offsets[3];
    char *y = (char *)call->y + (size_t)out.first * row_bytes, *workspace = call->workspace;
    if (!group.count) {
        memset(y, 0, (size_t)out.count * row_bytes);
        return;
    }
    place(instance, call->tokens, offsets);
    product job = { { .activation = output, .k = summed.count },
                    { .y = y, .y_stride = call->y_stride },
                    out.count,
                    problem->k,
                    instance->params.values[TILE],
                    (void *)workspace,
                    (void *)(workspace + offsets[0]),
                    (void *)(workspace + offsets[1]) };
    const bq_cpu_operand operands[] = {
        { (const uint16_t *)call->x + group.first * call->x_stride, group.count, problem->n,
          call->x_stride, false, of_weights, quantized, job.left },
        { (const uint16_t *)call->saved + summed.first * problem->k, summed.count, problem->k,
          problem->k, dequantized, true, quantized, job.right },
    };
    int threads = bq_cpu_threads(site, instance->params.values[THREADS]);
    for (size_t i = 0; i < BQ_COUNT(operands); i++)
        bq_cpu_operand_stage(site->device, threads, &operands[i]);
    bq_pool_run(site->device->state, multiply == multiply_tile ? threads : 1,
                bq_ceil_div(job.rows, job.tile) * bq_ceil_div(job.columns, job.tile), multiply,
                &job);
}

static bq_status run_experts(const bq_instance *instance, const bq_call *call, bq_task *multiply)
{
    int64_t start = call->offsets[0] > 0 ? bq_min(call->offsets[0], call->tokens) : 0;
    for (int64_t expert = 0; expert < instance->site.problem->experts; expert++) {
        int64_t end = bq_min(call->offsets[expert + 1], call->tokens);
        bq_cpu_span group = { start, end > start ? end - start : 0 };
        run_expert(instance, call, expert, group, multiply);
        start += group.count;
    }
    return BQ_OK;
}

static bq_status launch(const bq_instance *instance, const bq_call *call, bq_stream stream)
{
    (void)stream;
    return run_experts(instance, call, multiply_tile);
}

static bq_status launch_blas(const bq_instance *instance, const bq_call *call, bq_stream stream)
{
    (void)stream;
    return run_experts(instance, call, multiply_tile_by_blas);
}

#define GRADIENT_FAMILY                                                                            \
    .backend = "cpu", .strategy = BQ_STRATEGY_DEQUANT, .layouts = bq_cpu_rows_only,                \
    .axis_count = BQ_COUNT(axes), .code = BQ_CODE, .runs = BQ_RUNS_GRADIENTS,                      \
    .workspace_bytes = workspace_bytes

const bq_family bq_cpu_gradient = {
    GRADIENT_FAMILY,    .name = "cpu_gradient",     .axes = axes,     .last_resort = true,
    .why_not = why_not, .estimate_us = estimate_us, .launch = launch,
};

const bq_family bq_cpu_gradient_blas = {
    GRADIENT_FAMILY,         .name = "cpu_gradient_blas",
    .axes = blas_axes,       .library = bq_blas_library,
    .why_not = blas_why_not, .estimate_us = blas_estimate_us,
    .launch = launch_blas,
};
