/*
 * How long a w4a8 plan takes, and which are worth timing. A warpgroup decodes, multiplies and
 * scales a span in turn, and the multiprocessor's others overlap that only in part. Times are in
 * clocks.
 */
#include <math.h>

#include "cuda/sm90/w4a8/plan.h"

// clang-format off
#define CONSTANTS(X) \
    X(launch, 2290) \
    X(cluster_launch, 840) \
    X(issue, 295) /* for a warpgroup's span */ \
    X(issue_token, 2.82) \
    X(alone, 301) \
    X(alone_token, 6.8) \
    X(stage, 12.3) \
    X(sharpness, 4) \
    X(memory_scale, 1.42) \
    X(memory_latency, 1630) \
    X(memory_sharpness, 5) \
    X(finish, 3740) \
    X(store, 2.81) \
    X(send, 5.21) \
    X(exchange, 6680) \
    X(wave_gap, 3000)
// clang-format on
BQ_COST_MODEL(bq_w4a8_costs, "w4a8", CONSTANTS);

static int64_t resident_clusters(const bq_matmul *matmul, const bq_tma_plan *plan)
{
    return bq_tma_usable_units(&matmul->device->caps, plan) *
           bq_w4a8_blocks_per_unit(matmul, plan) / (plan->split * plan->multicast);
}

/* For one span of one warpgroup, when the multiprocessor has `groups` of them. */
static double span_clocks(const fitted *fit, const bq_tma_plan *plan, double groups)
{
    double stage = fit->stage * BQ_FP8_DEPTH * plan->k_groups / plan->depth;
    double issue = fit->issue + fit->issue_token * plan->tokens + stage;
    double alone = fit->alone + fit->alone_token * plan->tokens + stage;
    return bq_gpu_soft_maximum(issue, alone / groups, fit->sharpness);
}

double bq_w4a8_estimate_us(const bq_matmul *matmul, const bq_params *params, int64_t tokens)
{
    const fitted *fit = bq_constants_of(matmul->constants, &bq_w4a8_costs);
    const bq_caps *caps = &matmul->device->caps;
    bq_tma_plan plan = { *params };
    int cluster = plan.split * plan.multicast, units = bq_tma_usable_units(caps, &plan);
    int64_t resident = resident_clusters(matmul, &plan);
    bq_tma_grid grid = bq_tma_lay_out(&plan, matmul, tokens, resident);
    double blocks = (double)bq_min(grid.clusters, resident) * cluster;
    double together = ceil(blocks / units);
    double tiles = ceil((double)grid.deal.whole_tiles * cluster / units);
    double pieces = tiles * bq_ceil_div(grid.deal.pieces, plan.split) + together * grid.deal.quota;

    double sums = plan.rows / 64.0 * plan.tokens;
    double finish = fit->finish + sums * (fit->store + fit->send * (bq_tma_parts(&plan) > 1));
    double turns = ceil(tiles / together) + (grid.deal.quota > 0);
    double busy = pieces * plan.depth / BQ_FP8_DEPTH * plan.rows / 64 *
                      span_clocks(fit, &plan, bq_tma_groups(&plan) * together) +
                  (turns - 1) * (finish + (bq_tma_parts(&plan) > 1) * fit->wave_gap);

    double bytes = bq_matmul_weight_bytes(matmul);
    double in_flight = blocks / bq_min(grid.tiling.token_tiles, plan.band) * plan.stages *
                       bq_wgmma_stage_weight_bytes(&plan, matmul);
    double memory =
        bq_gpu_soft_maximum(bytes * fit->memory_scale * caps->clock_mhz / caps->bytes_per_us,
                            bytes * fit->memory_latency / in_flight, 6);
    return (fit->launch + fit->cluster_launch * (cluster > 1) + finish +
            fit->exchange * (grid.deal.quota > 0) +
            bq_gpu_soft_maximum(busy, memory, fit->memory_sharpness)) /
           caps->clock_mhz;
}

/* As for wgmma, whose tiles of x are twice as large. So this ring can be a stage longer. */
void bq_w4a8_settle(const bq_matmul *matmul, int64_t tokens, bq_params *params)
{
    bq_tma_plan plan = { *params };
    bq_wgmma_usual_settings(matmul, tokens, &plan);
    plan.stages += tokens > 32 && plan.stages < BQ_WGMMA_MOST_STAGES;
    while (plan.stages > 2 &&
           bq_w4a8_shared_bytes(matmul, &plan) > matmul->device->caps.shared_bytes)
        plan.stages--;
    *params = plan.params;
}

enum { KEPT = 24, VARIED = 4, CONSTANT_AXES = 6 };

typedef struct shortlist {
    bq_tma_plan plans[KEPT + 1];
    double estimates_us[KEPT + 1];
    size_t count;
} shortlist;

static void keep(shortlist *list, bq_tma_plan plan, double estimate_us)
{
    size_t place = list->count;
    for (; place > 0 && list->estimates_us[place - 1] > estimate_us; place--) {
        list->plans[place] = list->plans[place - 1];
        list->estimates_us[place] = list->estimates_us[place - 1];
    }
    list->plans[place] = plan;
    list->estimates_us[place] = estimate_us;
    list->count += list->count < KEPT;
}

/* Only the narrowest width with this many tiles, and no depth that gains nothing. */
static bool is_likely(const bq_tma_plan *plan, int narrower, int64_t tokens)
{
    return (!narrower || bq_ceil_div(tokens, narrower) > bq_ceil_div(tokens, plan->tokens)) &&
           plan->tokens >= bq_min(tokens / 4, 64) && plan->depth <= 256 * plan->k_groups &&
           (plan->multicast == 1 || tokens > 128);
}

static void list_plans(const bq_matmul *matmul, int64_t tokens, shortlist *list)
{
    const bq_axis *axes = bq_w4a8_engine.axes.items;
    size_t at[CONSTANT_AXES] = { 0 }, axis = 0;
    while (axis < CONSTANT_AXES) {
        bq_tma_plan plan = { 0 };
        for (size_t i = 0; i < CONSTANT_AXES; i++)
            plan.params.values[i] = axes[i].values[at[i]];
        if (is_likely(&plan, at[1] ? axes[1].values[at[1] - 1] : 0, tokens)) {
            bq_w4a8_settle(matmul, tokens, &plan.params);
            double best_us = INFINITY;
            for (bq_tma_plan cut = plan; cut.tail < 2 && !bq_w4a8_why_not(matmul, &cut.params);
                 cut.tail++) {
                double cut_us = bq_w4a8_estimate_us(matmul, &cut.params, tokens);
                plan.tail = cut_us < best_us ? cut.tail : plan.tail;
                best_us = fmin(best_us, cut_us);
            }
            if (isfinite(best_us))
                keep(list, plan, best_us);
        }
        for (axis = 0; axis < CONSTANT_AXES && ++at[axis] == axes[axis].count; axis++)
            at[axis] = 0;
    }
}

/* The best few come with their neighbours in each launch setting, which cost no compiling. */
void bq_w4a8_propose(const bq_matmul *matmul, bq_proposals *proposals)
{
    const bq_axes *axes = &bq_w4a8_engine.axes;
    shortlist list = { .count = 0 };
    list_plans(matmul, proposals->tokens, &list);
    for (size_t i = 0; i < list.count; i++) {
        if (list.estimates_us[i] > fmin(proposals->to_beat_us, 1.3 * list.estimates_us[0]))
            break;
        const bq_params *usual = &list.plans[i].params;
        proposals->add(proposals, usual);
        for (size_t j = CONSTANT_AXES; i < VARIED && j < axes->count; j++) {
            const int32_t *values = axes->items[j].values;
            for (size_t v = 1; v < axes->items[j].count; v++) {
                bq_params other = *usual;
                other.values[j] = values[v] == usual->values[j] ? values[v - 1] : values[v];
                if (values[v] == usual->values[j] || values[v - 1] == usual->values[j])
                    proposals->add(proposals, &other);
            }
        }
    }
}
