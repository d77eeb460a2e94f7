/*
 * x is put in the order in which a kernel finds the weights, so that no weight is ever shuffled.
 * Its range is noted on the way, since that decides which kernels are exact enough.
 */
#include <stdatomic.h>

#include "cpu/inline/kernels.h"

enum { LINE_WORDS = 16, VALUES_PER_TASK = 1 << 15 };

typedef union step_values {
    float floats[WIDEST_STEP];
    uint32_t words[WIDEST_STEP];
} step_values;

/* The bits of floats. `below_least` is one less, which wraps zero round to the top. */
typedef struct extremes {
    uint32_t below_least, greatest;
} extremes;

typedef struct arranging {
    const bq_problem *problem;
    const bq_call *call;
    const bq_cpu_kernels *kernels;
    const bq_cpu_slicing *slicing;
    bq_cpu_span tokens;
    int64_t group_tokens, groups, groups_per_task;
    uint8_t order[WIDEST_STEP];
    _Atomic extremes *seen;
} arranging;

int64_t bq_cpu_x_stride(int per_word, int64_t k)
{
    return bq_round_up(k, WIDEST_STEP) / per_word + LINE_WORDS;
}

static extremes widened(extremes seen, uint32_t below_least, uint32_t greatest)
{
    return (extremes){ below_least < seen.below_least ? below_least : seen.below_least,
                       greatest > seen.greatest ? greatest : seen.greatest };
}

static extremes extremes_with(extremes seen, const step_values *values)
{
    for (int i = 0; i < WIDEST_STEP; i++) {
        uint32_t magnitude = values->words[i] & INT32_MAX;
        seen = widened(seen, magnitude - 1, magnitude);
    }
    return seen;
}

static void read_step(const arranging *job, int64_t token, int64_t column, step_values *values)
{
    bq_dtype dtype = job->problem->activation;
    int64_t count = token < job->tokens.count ? bq_min(WIDEST_STEP, job->problem->k - column) : 0;
    memset(values->words + count, 0, (size_t)(WIDEST_STEP - count) * sizeof(float));
    if (count == 0)
        return;
    size_t first = (size_t)((job->tokens.first + token) * job->call->x_stride + column);
    bq_to_floats(dtype, (const char *)job->call->x + first * bq_dtype_bytes(dtype), values->floats,
                 (size_t)count);
}

static void slice_step(const arranging *job, step_values *values)
{
    step_values natural = *values;
    for (int i = 0; i < WIDEST_STEP; i++)
        values->floats[i] = natural.floats[job->order[i]] * job->slicing->x_factor;
}

/* Pairs are made of BF16 inputs only, so their low halves hold nothing. */
static void write_step(const arranging *job, const step_values *values, uint32_t *to)
{
    int64_t spacing = job->group_tokens;
    if (job->kernels->per_word == 1) {
        for (int i = 0; i < WIDEST_STEP; i++)
            to[i * spacing] = values->words[i];
        return;
    }
    for (int i = 0; i < WIDEST_STEP / 2; i++)
        to[i * spacing] = values->words[2 * i] >> 16 | (values->words[2 * i + 1] & 0xffff0000);
}

static void arrange_groups(const void *argument, int64_t index, int seat)
{
    (void)seat;
    const arranging *job = argument;
    int64_t stride = bq_cpu_x_stride(job->kernels->per_word, job->problem->k);
    bq_cpu_span mine = tile_of(job->groups, job->groups_per_task, index);
    extremes seen = { UINT32_MAX, 0 };
    for (int64_t group = mine.first; group < mine.first + mine.count; group++) {
        for (int64_t column = 0; column < job->problem->k; column += WIDEST_STEP) {
            int64_t first = (group * stride + column / job->kernels->per_word) * job->group_tokens;
            for (int64_t i = 0; i < job->group_tokens; i++) {
                step_values values;
                read_step(job, group * job->group_tokens + i, column, &values);
                seen = extremes_with(seen, &values);
                if (job->slicing)
                    slice_step(job, &values);
                write_step(job, &values, (uint32_t *)job->call->workspace + first + i);
            }
        }
    }
    extremes before = atomic_load(job->seen), after;
    do
        after = widened(before, seen.below_least, seen.greatest);
    while (!atomic_compare_exchange_weak(job->seen, &before, after));
}

static void find_order(const bq_cpu_slicing *slicing, int per_vector, uint8_t order[WIDEST_STEP])
{
    int step = slicing->slices * per_vector;
    for (int column = 0; column < WIDEST_STEP; column++) {
        int run = column % step / slicing->run;
        int vector = column / step * slicing->slices + run % slicing->slices;
        int place = run / slicing->slices * slicing->run + column % slicing->run;
        order[vector * per_vector + place] = (uint8_t)column;
    }
}

static float float_of(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

bq_cpu_magnitudes bq_cpu_arrange_x(const bq_instance *instance, const bq_call *call,
                                   const bq_cpu_kernels *kernels, const bq_cpu_slicing *slicing,
                                   bq_cpu_span tokens)
{
    _Atomic extremes seen = (extremes){ UINT32_MAX, 0 };
    arranging job = { instance->site.problem, call, kernels, slicing, tokens, .seen = &seen };
    job.group_tokens = slicing ? 1 : kernels->lanes;
    job.groups = bq_ceil_div(tokens.count, job.group_tokens);
    job.groups_per_task = bq_ceil_div(VALUES_PER_TASK, job.group_tokens * job.problem->k);
    if (slicing)
        find_order(slicing, kernels->lanes * kernels->per_word, job.order);
    bq_pool_run(instance->site.device->state,
                bq_cpu_threads(&instance->site, instance->params.values[THREADS]),
                bq_ceil_div(job.groups, job.groups_per_task), arrange_groups, &job);
    extremes all = atomic_load(&seen);
    return (bq_cpu_magnitudes){ all.greatest ? float_of(all.below_least + 1) : INFINITY,
                                float_of(all.greatest) };
}
