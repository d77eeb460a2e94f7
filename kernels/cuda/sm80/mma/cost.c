/*
 * How long a cuda_mma plan takes, and which are worth timing. A multiprocessor is limited by its
 * tensor cores, by issuing instructions or by shared memory, and the whole GPU by memory. Times are
 * in clocks.
 */
#include <math.h>
#include <stdlib.h>

#include "cuda/sm80/mma/plan.h"

// clang-format off
#define CONSTANTS(X) \
    X(launch, 3920) \
    X(tensor_scale, 1.41) \
    X(issue_scale, 2.14) \
    X(shared_scale, 1.08) \
    X(copy_cost, 3.93) \
    X(sharpness, 3.3) \
    X(few_warps, 0.0353) \
    X(stage_overhead, 177) \
    X(memory_scale, 1) \
    X(memory_latency, 1240) \
    X(unit_bytes, 34.1) \
    X(memory_sharpness, 7.21) \
    X(fill, 0.346) \
    X(finish, 362) \
    X(store, 15.8) \
    X(add_groups, 13.7) \
    X(exchange, 3.72) \
    X(exchange_latency, 2300) \
    X(wave_gap, 1500)
// clang-format on
BQ_COST_MODEL(bq_mma_costs, "mma", CONSTANTS);

enum { PROPOSALS = 40 };

static int blocks_per_unit(const bq_matmul *matmul, const bq_mma_plan *plan, int registers)
{
    int by_memory = (int)(matmul->device->caps.shared_bytes + 1024) /
                    (bq_mma_shared_bytes(plan, matmul) + 1024);
    int by_registers = 65536 / (bq_mma_threads(plan) * registers);
    return (int)bq_max(1, bq_min(by_memory, by_registers));
}

static double decoding_slab_clocks(const bq_matmul *matmul, const bq_mma_plan *plan)
{
    const fitted *fit = bq_constants_of(matmul->constants, &bq_mma_costs);
    double row_groups = plan->rows / 64.0, chunks = plan->tokens / 8.0;
    double w_bytes = row_groups * bq_matmul_record_bytes(matmul);
    double x_bytes = 128.0 * plan->tokens;
    double tensor = 2.0 * 64 * plan->rows * plan->tokens / bq_cuda_mma_rate(&matmul->device->caps);
    double issue = row_groups * 4 * (bq_gpu_decode_operations(matmul) + 1 + chunks) +
                   plan->row_teams * 2 * chunks + fit->copy_cost * (w_bytes + x_bytes) / 2048;
    double shared = (2 * w_bytes + x_bytes * (1 + 4 * plan->row_teams)) / 128;
    double slab =
        bq_gpu_soft_maximum(tensor * fit->tensor_scale, issue * fit->issue_scale, fit->sharpness);
    return bq_gpu_soft_maximum(slab, shared * fit->shared_scale, fit->sharpness);
}

/* For one stage of one block, with `together` blocks on the multiprocessor. */
static double stage_clocks(const fitted *fit, const bq_mma_plan *plan, double slab, double together)
{
    double warps = plan->row_teams * plan->k_groups * together; /* for each scheduler */
    return slab * plan->depth / 64 * (1 + fit->few_warps / (warps * warps)) +
           fit->stage_overhead / together;
}

static double memory_clocks(const bq_matmul *matmul, const bq_mma_plan *plan, int64_t tokens,
                            double blocks)
{
    const fitted *fit = bq_constants_of(matmul->constants, &bq_mma_costs);
    const bq_caps *caps = &matmul->device->caps;
    double bytes = bq_matmul_weight_bytes(matmul);
    double stage_bytes = plan->rows * plan->depth / 4096.0 * bq_matmul_record_bytes(matmul);
    double readers = blocks / bq_min(bq_ceil_div(tokens, plan->tokens), 8);
    double asked = fmax(fit->memory_latency / (readers * (plan->stages - 1) * stage_bytes),
                        1 / (fit->unit_bytes * fmin(blocks, caps->units)));
    return bytes *
           bq_gpu_soft_maximum(fit->memory_scale * caps->clock_mhz / caps->bytes_per_us, asked, 6);
}

double bq_mma_time_us(const bq_matmul *matmul, const bq_mma_plan *given, int64_t tokens,
                      double slab_clocks, int registers)
{
    const fitted *fit = bq_constants_of(matmul->constants, &bq_mma_costs);
    const bq_caps *caps = &matmul->device->caps;
    bq_mma_plan plan = *given;
    int split = bq_mma_split(&plan, matmul, tokens);
    double blocks = (double)bq_mma_tiles(&plan, matmul, tokens) * split;
    double busiest = ceil(blocks / caps->units);
    double together = fmin(busiest, blocks_per_unit(matmul, &plan, registers));
    double stage = stage_clocks(fit, &plan, slab_clocks, together),
           sums = plan.rows / 64.0 * plan.tokens;
    double pieces = (double)bq_ceil_div(bq_ceil_div(matmul->k, plan.depth), split);
    double finish = fit->finish + sums * (fit->store + fit->add_groups * (plan.k_groups - 1));
    if (split > 1)
        finish += fit->exchange_latency * (0.6 + 0.2 * split) + fit->exchange * sums * split;
    double busy =
        busiest * pieces * stage + (ceil(busiest / together) - 1) * (finish + fit->wave_gap);
    double memory = memory_clocks(matmul, &plan, tokens, fmin(blocks, together * caps->units));
    return (fit->launch + bq_gpu_soft_maximum(busy, memory, fit->memory_sharpness) + finish +
            fit->fill * stage) /
           caps->clock_mhz;
}

double bq_mma_estimate_us(const bq_matmul *matmul, const bq_params *params, int64_t tokens)
{
    bq_mma_plan plan = { *params };
    return bq_mma_time_us(matmul, &plan, tokens, decoding_slab_clocks(matmul, &plan),
                          bq_mma_registers(&plan));
}

typedef struct scored {
    bq_params params;
    double estimate_us;
} scored;

/* Keeps the best in order. */
static void keep(scored best[PROPOSALS], scored plan)
{
    int place = PROPOSALS;
    for (; place > 0 && plan.estimate_us < best[place - 1].estimate_us; place--)
        if (place < PROPOSALS)
            best[place] = best[place - 1];
    if (place < PROPOSALS)
        best[place] = plan;
}

bool bq_mma_plan_at(const bq_engine *engine, size_t index, bq_mma_plan *plan)
{
    *plan = (bq_mma_plan){ { { 0 } } };
    for (size_t i = 0; i < engine->axes.count; i++) {
        const bq_axis *axis = &engine->axes.items[i];
        plan->params.values[i] = axis->values[index % axis->count];
        index /= axis->count;
    }
    return index == 0;
}

bool bq_mma_suits(const bq_matmul *matmul, const bq_mma_plan *plan, int64_t tokens)
{
    int64_t padded = bq_max(tokens, matmul->x == BQ_X_CODES ? 8 : 1); /* tiles start at 16 there */
    return plan->tokens >= bq_min(tokens, 64) / 2 && plan->tokens < 1.5 * padded + 8 &&
           bq_mma_split(plan, matmul, tokens) == plan->split;
}

void bq_mma_propose(const bq_matmul *matmul, bq_proposals *proposals)
{
    int64_t tokens = proposals->tokens;
    scored best[PROPOSALS];
    for (size_t i = 0; i < PROPOSALS; i++)
        best[i].estimate_us = INFINITY;
    bq_mma_plan plan;
    for (size_t i = 0; bq_mma_plan_at(&bq_mma_engine, i, &plan); i++)
        if (bq_mma_suits(matmul, &plan, tokens) && !bq_mma_why_not(matmul, &plan.params))
            keep(best, (scored){ plan.params, bq_mma_estimate_us(matmul, &plan.params, tokens) });
    for (size_t i = 0; i < (tokens <= 512 ? PROPOSALS : PROPOSALS / 4); i++)
        if (isfinite(best[i].estimate_us) && best[i].estimate_us <= proposals->to_beat_us)
            proposals->add(proposals, &best[i].params);
}
