/*
 * How long a cuda_fp8 plan takes, and which are worth timing. A stage takes as long as the tensor
 * cores, as one warpgroup's steps of multiplying and scaling, or as its lines take from L2. A busy
 * card also lowers its clock, which adds a time that follows the energy of all the stages. Times
 * are in its fastest clocks.
 */
#include <math.h>

#include "cuda/sm90/fp8/plan.h"

// clang-format off
#define CONSTANTS(X) \
    X(launch, 3870) \
    X(tensor, 1.08) \
    X(tensor_per_step, 69.2) \
    X(held_x, 1.07) \
    X(steps_per_row, 2.72) \
    X(sharpness, 4.71) \
    X(energy, 1.22) \
    X(energy_per_line, 0.0779) \
    X(cut_energy, 0.255) \
    X(cache_per_line, 2.12) \
    X(memory_scale, 0.95) \
    X(memory_latency, 1690) \
    X(memory_sharpness, 3.23) \
    X(finish, 1470) \
    X(store, 0.0185) \
    X(multicast, 1310) \
    X(exchange, 0.0701) \
    X(exchange_latency, 2780) \
    X(gather, 0.209) \
    X(gather_latency, 970) \
    X(function, 0.1) /* for each sum */ \
    X(odd_setting, 0.005)
// clang-format on
BQ_COST_MODEL(bq_fp8_costs, "fp8", CONSTANTS);

static bool shares_multiprocessor(const bq_caps *caps, const bq_fp8_plan *plan)
{
    return plan->rows == 64 && plan->tokens == 64 &&
           2 * bq_fp8_ring_bytes(plan) + 1024 <= caps->shared_bytes;
}

/* The multiprocessors that a plan's clusters reach, times the blocks that each holds. */
static int64_t resident_blocks(const bq_caps *caps, const bq_fp8_plan *plan)
{
    bq_tma_plan dealing = bq_fp8_dealing(plan);
    return (int64_t)bq_tma_usable_units(caps, &dealing) * (1 + shares_multiprocessor(caps, plan));
}

static double stage_clocks(const fitted *fit, const bq_fp8_plan *plan, double strips,
                           double together)
{
    int step_rows = bq_fp8_step_rows(plan);
    double tensor = strips * plan->rows / step_rows *
                    (fit->tensor_per_step + fit->tensor * step_rows) *
                    (step_rows < plan->rows ? fit->held_x : 1);
    double steps = fmax(1, strips / bq_fp8_groups(plan)) * plan->rows * fit->steps_per_row;
    return bq_gpu_soft_maximum(tensor, steps / together, fit->sharpness);
}

/* From a tile's last stage to the next tile's first. */
static double finish_clocks(const bq_matmul *matmul, const bq_fp8_plan *plan, double sums,
                            bool last)
{
    const fitted *fit = bq_constants_of(matmul->constants, &bq_fp8_costs);
    bool staged = !last && bq_fp8_staged_bytes(matmul, plan);
    return fit->finish +
           sums * ((staged ? 0 : fit->store) + (matmul->function ? fit->function : 0));
}

/* Of adding up a tile whose K is divided. */
static double reduction_clocks(const fitted *fit, const bq_fp8_plan *plan, const bq_tma_deal *deal,
                               double sums)
{
    if (plan->split > 1)
        return fit->gather_latency + fit->gather * sums * (plan->split - 1) / plan->split;
    return deal->quota ? fit->exchange_latency +
                             fit->exchange * sums * ceil((double)deal->pieces / deal->quota)
                       : 0;
}

/* Of reading the weights once, when this many blocks ask for different ones. */
static double memory_clocks(const bq_matmul *matmul, const bq_fp8_plan *plan, double readers)
{
    const fitted *fit = bq_constants_of(matmul->constants, &bq_fp8_costs);
    const bq_caps *caps = &matmul->device->caps;
    double asked = fit->memory_latency / (readers * plan->stages * plan->rows * BQ_FP8_DEPTH);
    double rate = fit->memory_scale * caps->clock_mhz / caps->bytes_per_us;
    return (double)matmul->n * (double)matmul->k * bq_gpu_soft_maximum(rate, asked, 6);
}

static double matmul_clocks(const bq_matmul *matmul, const bq_fp8_plan *plan, int64_t tokens)
{
    const fitted *fit = bq_constants_of(matmul->constants, &bq_fp8_costs);
    const bq_caps *caps = &matmul->device->caps;
    bq_tma_plan dealing = bq_fp8_dealing(plan);
    int cluster = plan->multicast * plan->split;
    int64_t resident = bq_max(1, resident_blocks(caps, plan) / cluster);
    bq_tma_grid grid = bq_tma_lay_out(&dealing, matmul, tokens, resident);
    double blocks = (double)bq_min(grid.clusters, resident) * cluster;
    /* Clusters are not spread evenly, so some blocks meet even while multiprocessors idle. */
    double together =
        plan->split > 1 && shares_multiprocessor(caps, plan) ? 2 : ceil(blocks / caps->units);
    double width = (double)bq_min(tokens, plan->tokens), sums = width * plan->rows;
    double strips = width / BQ_FP8_STRIP_TOKENS; /* of a list's tiles, the mean */
    if (!bq_matmul_is_listed(matmul))
        strips = ceil(strips);

    /* The busiest multiprocessor's tiles, and their pieces. */
    double tiles = plan->split > 1 ? together * bq_ceil_div(grid.clusters, resident)
                                   : ceil((double)grid.deal.whole_tiles * cluster / caps->units);
    double pieces = tiles * bq_ceil_div(grid.deal.pieces, plan->split) + together * grid.deal.quota;

    /* Blocks that cut tiles are at different columns, so they share less in L2. */
    double stages = ((double)grid.deal.whole_tiles * grid.deal.pieces +
                     grid.deal.shared_pieces * (1 + fit->cut_energy * (tokens > plan->tokens))) *
                    plan->multicast / caps->units;
    double lines = stages * (plan->rows + width / plan->multicast); /* that come from L2 */
    double energy = fit->energy * stages * plan->rows * strips + fit->energy_per_line * lines;
    double after = finish_clocks(matmul, plan, sums, true) +
                   reduction_clocks(fit, plan, &grid.deal, sums) +
                   fit->multicast * (plan->multicast > 1);
    double between =
        plan->split > 1 ? after + fit->launch : finish_clocks(matmul, plan, sums, false);
    double busy = pieces * stage_clocks(fit, plan, strips, together) + energy +
                  fmax(0, tiles / together - !grid.deal.quota) * between;

    busy = bq_gpu_soft_maximum(busy, lines * fit->cache_per_line, 6);
    double memory =
        memory_clocks(matmul, plan, blocks / (double)bq_min(grid.tiling.token_tiles, plan->band));
    return fit->launch + after + bq_gpu_soft_maximum(busy, memory, fit->memory_sharpness);
}

double bq_fp8_estimate_us(const bq_matmul *matmul, const bq_params *params, int64_t tokens)
{
    const fitted *fit = bq_constants_of(matmul->constants, &bq_fp8_costs);
    const bq_caps *caps = &matmul->device->caps;
    bq_fp8_plan plan = { *params }, usual = plan;
    bq_fp8_settle(matmul, tokens, &usual.params);
    double unusual =
        fit->odd_setting * (fabs((double)plan.stages - usual.stages) + (plan.band != usual.band) +
                            (plan.evict_first != usual.evict_first));
    return matmul_clocks(matmul, &plan, tokens) / caps->clock_mhz * (1 + unusual);
}

/* The ring is as long as fits, but leaves room for y where a block has tiles to come. */
void bq_fp8_settle(const bq_matmul *matmul, int64_t tokens, bq_params *params)
{
    const bq_caps *caps = &matmul->device->caps;
    bq_fp8_plan plan = { *params };
    int64_t tiles = bq_ceil_div(matmul->n, plan.rows) * bq_ceil_div(tokens, plan.tokens);
    int64_t room = caps->shared_bytes;
    plan.stages = 3;
    if (plan.tokens == BQ_FP8_STRIP_TOKENS && plan.rows == 64 && tiles * plan.split > caps->units)
        room = room / 2 - 512;
    else if (tiles > caps->units)
        room -= bq_fp8_staged_bytes(matmul, &plan);
    for (plan.stages = 8; plan.stages > 3 && bq_fp8_ring_bytes(&plan) > room;)
        plan.stages--;
    plan.band = matmul->rows != BQ_ROWS_DENSE ? 16 : 8;
    plan.evict_first = tokens <= 8 * (int64_t)plan.tokens;
    *params = plan.params;
}

/* Each of the settled axes, alone. */
static void vary(bq_fp8_plan usual, bq_proposals *proposals)
{
    bq_fp8_plan plans[] = { usual, usual, usual, usual, usual };
    plans[0].stages -= usual.stages > 5 ? 2 : 1;
    plans[1].stages += usual.stages > 5 ? 3 : 1;
    plans[2].band = 4;
    plans[3].band = 16;
    plans[4].evict_first = !usual.evict_first;
    for (size_t i = 0; i < BQ_COUNT(plans); i++)
        if (plans[i].band == usual.band || proposals->tokens > 4 * (int64_t)usual.tokens)
            proposals->add(proposals, &plans[i].params);
}

/* The ways to deal out tiles. */
static const struct {
    int32_t multicast, tail, split;
} deals[] = { { 1, 0, 1 }, { 1, 1, 1 }, { 1, 2, 1 }, { 2, 0, 1 },
              { 2, 1, 1 }, { 2, 2, 1 }, { 1, 0, 2 }, { 1, 0, 4 } };

static const int32_t heights[] = { 64, 96, 128, 192, 256 };

enum { HEIGHTS = BQ_COUNT(heights), SHAPES = 4 * HEIGHTS, TILES = SHAPES * BQ_COUNT(deals) };

static bq_fp8_plan tile_at(const bq_matmul *matmul, int64_t tokens, int index)
{
    bq_fp8_plan plan = { .rows = heights[index % HEIGHTS],
                         .tokens = 64 * (1 + index / HEIGHTS % 4),
                         .multicast = deals[index / SHAPES].multicast,
                         .tail = deals[index / SHAPES].tail,
                         .split = deals[index / SHAPES].split };
    bq_fp8_settle(matmul, tokens, &plan.params);
    return plan;
}

void bq_fp8_propose(const bq_matmul *matmul, bq_proposals *proposals)
{
    double estimates_us[TILES], best_us = INFINITY;
    for (int i = 0; i < TILES; i++) {
        bq_fp8_plan plan = tile_at(matmul, proposals->tokens, i);
        bool wanted = (plan.tokens == 64 || plan.tokens < 2 * proposals->tokens) &&
                      !bq_fp8_why_not(matmul, &plan.params);
        estimates_us[i] =
            wanted ? bq_fp8_estimate_us(matmul, &plan.params, proposals->tokens) : INFINITY;
        best_us = fmin(best_us, estimates_us[i]);
    }
    for (int i = 0; i < TILES && isfinite(best_us); i++) {
        bq_fp8_plan plan = tile_at(matmul, proposals->tokens, i);
        if (estimates_us[i] <= 1.15 * best_us)
            proposals->add(proposals, &plan.params);
        if (estimates_us[i] <= 1.03 * best_us)
            vary(plan, proposals);
    }
}
