/*
 * How long a hip_matrix plan takes, and which are worth timing. A stage keeps a unit's SIMDs and
 * its LDS busy, and takes no less than a trip to memory. Times are in clocks. The constants are
 * guesses from instruction counts and data sheets: no card has been timed.
 */
#include <math.h>

#include "hip/matrix/plan.h"

// clang-format off
#define CONSTANTS(X) \
    X(launch_us, 3) \
    X(finish_us, 2.5) \
    X(memory_latency, 1400) \
    X(memory_scale, 1) \
    X(stage_overhead, 120) \
    X(store, 40) \
    X(unit_bytes, 32) /* a clock, from the caches */ \
    X(cutting, 12) /* operations for each value of x */ \
    X(vector_scale, 1) \
    X(matrix_scale, 1) \
    X(lds_scale, 1) \
    X(wrong_streaming, 0.03) \
    X(wrong_band, 0.03)
// clang-format on
BQ_COST_MODEL(bq_matrix_costs, "matrix", CONSTANTS);

static const double WORTH_TIMING = 1.6; /* times the best estimate */

enum { SIMDS = 4, MOST_WAVES_A_SIMD = 8 };

/* Vector instructions for each weight. */
static double decode_operations(const bq_matmul *matmul)
{
    double exchange = bq_hip_generation_of(&matmul->device->caps)->repeats_operands ? 1.5 : 0;
    if (bq_matrix_operands_of(matmul)->whole_scales)
        return exchange + 4.5;
    if (matmul->decoded)
        return exchange;
    return exchange + (matmul->activation == BQ_DTYPE_F16 ? 2.2 : 3.7);
}

static int blocks_a_unit(const bq_matmul *matmul, const bq_matrix_plan *plan)
{
    const bq_caps *caps = &matmul->device->caps;
    const bq_hip_generation *generation = bq_hip_generation_of(caps);
    int64_t waves =
        bq_min(generation->register_file / bq_matrix_registers(matmul, plan), MOST_WAVES_A_SIMD);
    int64_t lds_bytes = caps->shared_bytes * generation->vector_rate / 64;
    return (int)bq_max(1, bq_min(SIMDS * waves / bq_matrix_waves(plan),
                                 lds_bytes / bq_matrix_shared_bytes(matmul, plan)));
}

/* For one stage of the blocks that a unit holds together. */
static double stage_clocks(const bq_matmul *matmul, const bq_matrix_plan *plan, double together,
                           double tokens)
{
    const fitted *fit = bq_constants_of(matmul->constants, &bq_matrix_costs);
    const bq_hip_generation *generation = bq_hip_generation_of(&matmul->device->caps);
    const bq_matrix_operands *kind = bq_matrix_operands_of(matmul);
    double columns = together * 64 * bq_matrix_slabs(plan),
           weights = columns * bq_matrix_rows(plan);
    double waves = together * bq_matrix_waves(plan), idle = SIMDS * ceil(waves / SIMDS) / waves;
    double operations = weights * decode_operations(matmul);
    if (kind->pieces > 1) /* to cut x up, and to scale each piece's sums */
        operations += fit->cutting * columns * tokens +
                      kind->pieces * weights * plan->tokens / (generation->wave / 2.0);
    double vector = fit->vector_scale * operations / generation->vector_rate;
    double matrix = fit->matrix_scale * 2 * weights * plan->tokens * kind->pieces /
                    (kind->bytes == 4 ? generation->float_rate : generation->matrix_rate);
    double reads = plan->row_waves << generation->repeats_operands;
    double lds = fit->lds_scale * columns * kind->pieces * kind->bytes *
                 (plan->tokens * reads + 2 * tokens) / (2 * generation->vector_rate);
    double fetched = weights / 4096 * bq_matmul_record_bytes(matmul) +
                     columns * tokens * bq_dtype_bytes(matmul->activation);
    double busy = fmax(idle * (fmax(vector, matrix) + fmin(vector, matrix) / 2), lds);
    return fit->stage_overhead + hypot(fmax(busy, fetched / fit->unit_bytes), fit->memory_latency);
}

double bq_matrix_estimate_us(const bq_matmul *matmul, const bq_params *params, int64_t tokens)
{
    const fitted *fit = bq_constants_of(matmul->constants, &bq_matrix_costs);
    const bq_caps *caps = &matmul->device->caps;
    bq_matrix_plan plan = { *params };
    int split = bq_matrix_split(matmul, &plan, tokens);
    double busiest = ceil((double)bq_matrix_tiles(matmul, &plan, tokens) * split / caps->units);
    double rounds = ceil(busiest / blocks_a_unit(matmul, &plan));
    double stages = (double)bq_ceil_div(bq_ceil_div(matmul->k, 64 * bq_matrix_slabs(&plan)), split);
    double stage =
        stage_clocks(matmul, &plan, busiest / rounds, (double)bq_min(tokens, plan.tokens));
    double ends = fit->memory_latency + fit->store * plan.strips * plan.tokens / 16 * plan.k_groups;
    double busy_us = rounds * (stages * stage + ends) / caps->clock_mhz;
    double memory_us = fit->memory_scale * bq_matmul_weight_bytes(matmul) / caps->bytes_per_us;
    double time_us = fmax(busy_us, memory_us) + fmin(busy_us, memory_us) / 8;
    bool read_once = tokens <= plan.tokens;
    time_us *= plan.streaming == read_once ? 1 : 1 + fit->wrong_streaming;
    time_us *= plan.band > 1 || read_once ? 1 : 1 + fit->wrong_band;
    if (split > 1)
        time_us += fit->finish_us + 8.0 * split * tokens * matmul->n / caps->bytes_per_us;
    return fit->launch_us + time_us;
}

/* The next combination of the axes' values, or false after the last. */
static bool advance(size_t *positions, bq_params *params)
{
    for (size_t i = 0; i < bq_matrix_engine.axes.count; i++) {
        const bq_axis *axis = &bq_matrix_engine.axes.items[i];
        positions[i] = (positions[i] + 1) % axis->count;
        params->values[i] = axis->values[positions[i]];
        if (positions[i])
            return true;
    }
    return false;
}

static bool suits(const bq_matmul *matmul, const bq_matrix_plan *plan, int64_t tokens)
{
    bool read_once = tokens <= plan->tokens;
    return (read_once ? plan->band > 1 : !plan->streaming) && plan->tokens < 2 * tokens + 16 &&
           2 * plan->tokens >= bq_min(tokens, 64) &&
           bq_matrix_split(matmul, plan, tokens) == plan->split &&
           !bq_matrix_why_not(matmul, &plan->params);
}

/* Returns the least estimate. */
static double offer(const bq_matmul *matmul, bq_proposals *proposals, double most_us)
{
    size_t positions[BQ_MAX_AXES] = { 0 };
    bq_matrix_plan plan = { { { 0 } } };
    double best_us = INFINITY;
    for (size_t i = 0; i < bq_matrix_engine.axes.count; i++)
        plan.params.values[i] = bq_matrix_engine.axes.items[i].values[0];
    do {
        if (!suits(matmul, &plan, proposals->tokens))
            continue;
        double time_us = bq_matrix_estimate_us(matmul, &plan.params, proposals->tokens);
        best_us = fmin(best_us, time_us);
        if (time_us <= fmin(most_us, proposals->to_beat_us))
            proposals->add(proposals, &plan.params);
    } while (advance(positions, &plan.params));
    return best_us;
}

void bq_matrix_propose(const bq_matmul *matmul, bq_proposals *proposals)
{
    offer(matmul, proposals, WORTH_TIMING * offer(matmul, proposals, 0));
}
