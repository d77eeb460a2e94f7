/*
 * Moving between the caller's types and the floats that the families compute in.
 */
#include "cpu/cpu.h"

enum { LINE_BYTES = 64, FLOATS_PER_TASK = 1 << 15 };

/* An odd number of cache lines, so that neighbouring rows fall in different cache sets. */
int64_t bq_cpu_stride(int64_t columns)
{
    return bq_ceil_div(columns, CPU_STEP) * CPU_STEP + LINE_BYTES / (int64_t)sizeof(float);
}

size_t bq_cpu_float_bytes(int64_t rows, int64_t stride)
{
    return (size_t)(bq_ceil_div(rows * stride * (int64_t)sizeof(float), LINE_BYTES) * LINE_BYTES);
}

static int64_t byte_offset(bq_dtype dtype, int64_t elements)
{
    return elements * (int64_t)bq_dtype_bytes(dtype);
}

typedef struct staging {
    const bq_problem *problem;
    const bq_call *call;
    bq_cpu_span tokens;
    int64_t tokens_per_task;
    float *x;
} staging;

static void stage_tokens(const void *argument, int64_t index, int seat)
{
    (void)seat;
    const staging *job = argument;
    bq_dtype dtype = job->problem->activation;
    int64_t k = job->problem->k;
    int64_t stride = bq_cpu_stride(k);
    bq_cpu_span mine = tile_of(job->tokens.count, job->tokens_per_task, index);
    for (int64_t i = mine.first; i < mine.first + mine.count; i++) {
        int64_t from = byte_offset(dtype, (job->tokens.first + i) * job->call->x_stride);
        bq_to_floats(dtype, (const char *)job->call->x + from, job->x + i * stride, (size_t)k);
        memset(job->x + i * stride + k, 0, (size_t)(stride - k) * sizeof(float));
    }
}

void bq_cpu_stage_x(const bq_instance *instance, const bq_call *call, bq_cpu_span tokens,
                    int threads, float *x)
{
    const bq_problem *problem = instance->site.problem;
    staging job = { problem, call, tokens, bq_ceil_div(FLOATS_PER_TASK, problem->k), x };
    bq_pool_run(instance->site.device->state, threads,
                bq_ceil_div(tokens.count, job.tokens_per_task), stage_tokens, &job);
}

void bq_cpu_sums_begin(bq_dtype dtype, const bq_call *call, const bq_cpu_sums *sums)
{
    size_t rows = (size_t)sums->rows.count;
    if (!call->bias) {
        memset(sums->values, 0, (size_t)sums->tokens.count * rows * sizeof(float));
        return;
    }
    bq_to_floats(dtype, (const char *)call->bias + byte_offset(dtype, sums->rows.first),
                 sums->values, rows);
    for (int64_t i = 1; i < sums->tokens.count; i++)
        memcpy(sums->values + i * sums->rows.count, sums->values, rows * sizeof(float));
}

void bq_cpu_sums_store(bq_dtype dtype, const bq_call *call, const bq_cpu_sums *sums)
{
    for (int64_t i = 0; i < sums->tokens.count; i++) {
        int64_t to =
            byte_offset(dtype, (sums->tokens.first + i) * call->y_stride + sums->rows.first);
        bq_from_floats(dtype, sums->values + i * sums->rows.count, (char *)call->y + to,
                       (size_t)sums->rows.count);
    }
}
