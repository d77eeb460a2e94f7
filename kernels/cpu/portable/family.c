/*
 * cpu_portable: the last resort, for any processor and any call. It computes in doubles, which hold
 * every weight exactly whatever its scale, and keeps its tiles on the stack (about 30 KB).
 */
#include "code_hashes.h"
#include "cpu/cpu.h"
#include "ops/ops.h"

enum { THREADS };
enum { TILE_ROWS = 8, TILE_COLUMNS = 256, TILE_TOKENS = 64 };

typedef double pair __attribute__((vector_size(2 * sizeof(double))));

/* An odd number of columns is followed by a zero. */
typedef union tile_row {
    double values[TILE_COLUMNS];
    pair pairs[TILE_COLUMNS / 2];
} tile_row;

static const bq_axis axes[] = { [THREADS] = CPU_THREADS_AXIS };

static const char *why_not(const bq_site *site, const bq_params *params)
{
    return bq_cpu_why_not_threads(site, params->values[THREADS]);
}

static int64_t task_count(const bq_problem *problem, int64_t tokens)
{
    return bq_ceil_div(problem->n, TILE_ROWS) * bq_ceil_div(tokens, TILE_TOKENS);
}

static double estimate_us(const bq_site *site, const bq_params *params, int64_t tokens)
{
    const bq_problem *problem = site->problem;
    double weights = (double)(bq_ceil_div(problem->n, TILE_ROWS) * TILE_ROWS) * (double)problem->k;
    double cycles = weights * (2 * (double)bq_ceil_div(tokens, TILE_TOKENS) + 0.7 * (double)tokens);
    return bq_cpu_time_us(site, params->values[THREADS], task_count(problem, tokens), cycles,
                          bq_cpu_weight_bytes(problem));
}

typedef struct product {
    bq_dtype dtype;
    const bq_call *call;
    bq_cpu_weights weights;
} product;

static void load_x(const product *job, int64_t token, bq_cpu_span columns, tile_row *x)
{
    float floats[TILE_COLUMNS];
    size_t offset =
        (size_t)(token * job->call->x_stride + columns.first) * bq_dtype_bytes(job->dtype);
    bq_to_floats(job->dtype, (const char *)job->call->x + offset, floats, (size_t)columns.count);
    for (int64_t i = 0; i < columns.count; i++)
        x->values[i] = floats[i];
    if (columns.count % 2)
        x->values[columns.count] = 0;
}

static void add_products(const tile_row *x, const tile_row weights[TILE_ROWS], int64_t columns,
                         double totals[TILE_ROWS])
{
    pair chains[TILE_ROWS] = { 0 };
    for (int64_t i = 0; 2 * i < columns; i++) {
#pragma GCC unroll 8
        for (int row = 0; row < TILE_ROWS; row++)
            chains[row] += x->pairs[i] * weights[row].pairs[i];
    }
    for (int row = 0; row < TILE_ROWS; row++)
        totals[row] += chains[row][0] + chains[row][1];
}

static void multiply_tile(const void *argument, int64_t index, int seat)
{
    (void)seat;
    const product *job = argument;
    const bq_tensor *tensor = &job->weights.tensor;
    int64_t row_tiles = bq_ceil_div(tensor->n, TILE_ROWS);
    float rounded[TILE_TOKENS * TILE_ROWS];
    bq_cpu_sums sums = { tile_of(job->call->tokens, TILE_TOKENS, index / row_tiles),
                         tile_of(tensor->n, TILE_ROWS, index % row_tiles), rounded };
    double totals[TILE_TOKENS][TILE_ROWS] = { 0 };
    tile_row weights[TILE_ROWS] = { 0 }; /* what lies past the edge is finite, and unused */
    tile_row x;

    for (int64_t tile = 0; tile * TILE_COLUMNS < tensor->k; tile++) {
        bq_cpu_span columns = tile_of(tensor->k, TILE_COLUMNS, tile);
        for (int64_t row = 0; row < sums.rows.count; row++)
            bq_decode_exactly(tensor, &job->weights.grid, sums.rows.first + row, columns.first,
                              columns.count, weights[row].values);
        for (int64_t token = 0; token < sums.tokens.count; token++) {
            load_x(job, sums.tokens.first + token, columns, &x);
            add_products(&x, weights, columns.count, totals[token]);
        }
    }
    bq_cpu_sums_begin(job->dtype, job->call, &sums);
    float *sum = rounded;
    for (int64_t token = 0; token < sums.tokens.count; token++)
        for (int64_t row = 0; row < sums.rows.count; row++, sum++)
            *sum = (float)(*sum + totals[token][row]);
    bq_cpu_sums_store(job->dtype, job->call, &sums);
}

static bq_status launch(const bq_instance *instance, const bq_call *call, bq_stream stream)
{
    (void)stream;
    const bq_site *site = &instance->site;
    product job = { site->problem->activation, call,
                    bq_cpu_weights_at(site->problem, call->weights) };
    bq_pool_run(site->device->state, bq_cpu_threads(site, instance->params.values[THREADS]),
                task_count(site->problem, call->tokens), multiply_tile, &job);
    return BQ_OK;
}

const bq_family bq_cpu_portable = {
    .name = "cpu_portable",
    .backend = "cpu",
    .strategy = BQ_STRATEGY_INLINE,
    .layouts = bq_cpu_rows_only,
    .axes = axes,
    .axis_count = BQ_COUNT(axes),
    .code = BQ_CODE,
    .last_resort = true,
    .runs = BQ_RUNS_PLAIN | BQ_RUNS_AFFINE,
    .formats = BQ_BLOCK_FORMATS | BQ_INTEGER_FORMATS,
    .why_not = why_not,
    .estimate_us = estimate_us,
    .launch = launch,
    .order = bq_one_order,
};
