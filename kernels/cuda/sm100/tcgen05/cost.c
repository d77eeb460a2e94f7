/*
 * How long a plan takes, and which are worth timing. Nothing here is fitted to timings.
 * A record's time is the longest of its products, its decoding, and its bytes through shared memory
 * and from L2, at published rates. Latencies are Hopper's. So the proposals reach far beyond the
 * model's favourites. Times are in the card's fastest clocks.
 */
#include <math.h>

#include "cuda/sm100/tcgen05/plan.h"

// clang-format off
#define CONSTANTS(X) \
    X(launch, 3300) \
    X(cluster_launch, 800) \
    X(memory_latency, 1900) \
    X(stage_latency, 300) \
    X(finish, 660) \
    X(store, 8) \
    X(stage_slots, 38) /* a warp's, beside its decoding */ \
    X(lone_team, 1.2) /* for its idle slots */ \
    X(shared_bytes, 128) /* a clock and multiprocessor, like the next */ \
    X(cache_bytes, 55) \
    X(tensor_scale, 1) \
    X(decode_scale, 1) \
    X(memory_scale, 1)
// clang-format on
BQ_COST_MODEL(bq_tcgen05_costs, "tcgen05", CONSTANTS);

/* Estimates within this factor of the best are proposed. */
static const double BREADTH = 2;

/* A warp's instructions for a record, as the disassembly has them. */
static double record_slots(const bq_matmul *matmul, const bq_tcgen05_plan *plan)
{
    static const double repacking[] = {
        [BQ_FORMAT_FP8_TENSOR] = 8, [BQ_FORMAT_FP8_CHANNEL] = 8, [BQ_FORMAT_FP8_BLOCK] = 25,
        [BQ_FORMAT_MXFP8] = 20,     [BQ_FORMAT_MXFP4] = 73,      [BQ_FORMAT_NVFP4] = 92,
    };
    if (matmul->x != BQ_X_CODES)
        return 4 * bq_gpu_decode_operations(matmul);
    return repacking[matmul->format] - 67 * matmul->row_records + /* whose FP4 is in order */
           bq_tcgen05_promotes(matmul) * plan->tokens / 2.0;
}

/* For 64 columns of a block's tile. Eight warps decode them, on four schedulers. */
static double slab_clocks(const bq_matmul *matmul, const bq_tcgen05_plan *plan)
{
    const fitted *fit = bq_constants_of(matmul->constants, &bq_tcgen05_costs);
    const bq_caps *caps = &matmul->device->caps;
    double x_bytes = 8.0 * bq_tcgen05_x_bits(matmul) * plan->tokens, records = plan->depth / 64.0;
    double tensor = fit->tensor_scale * BQ_TCGEN05_ROWS * x_bytes * caps->units * caps->clock_mhz /
                    caps->flops_per_us;
    double slots = record_slots(matmul, plan) + fit->stage_slots * plan->teams / records;
    double decode = 2 * fit->decode_scale * slots * (plan->teams == 1 ? fit->lone_team : 1);
    double bytes = x_bytes / plan->blocks + 2 * bq_matmul_record_bytes(matmul);
    double moving = fmax(2 * bytes / fit->shared_bytes, bytes / fit->cache_bytes);
    double waiting =
        fit->stage_latency / records / (bq_tcgen05_columns_of(matmul, plan).buffers - 1);
    return bq_gpu_soft_maximum(fmax(tensor, waiting), fmax(decode, moving), 4);
}

double bq_tcgen05_estimate_us(const bq_matmul *matmul, const bq_params *params, int64_t tokens)
{
    const fitted *fit = bq_constants_of(matmul->constants, &bq_tcgen05_costs);
    const bq_caps *caps = &matmul->device->caps;
    bq_tcgen05_plan plan = { *params };
    bq_tma_plan dealing = bq_tcgen05_dealing(&plan);
    int cluster = plan.blocks * plan.split;
    int64_t resident = bq_tma_usable_units(caps, &dealing) / cluster;
    bq_tma_grid grid = bq_tma_lay_out(&dealing, matmul, tokens, resident);
    double tiles = (double)bq_ceil_div(grid.deal.whole_tiles, resident);
    double slabs = (double)bq_ceil_div(grid.deal.pieces, plan.split) * plan.depth / 64;
    double tile = slabs * slab_clocks(matmul, &plan);
    double finish = fit->finish + fit->store * plan.tokens * (1 + plan.finishers);
    double between = !bq_tma_is_persistent(&dealing, matmul) ? finish + fit->launch
                     : plan.finishers && bq_tcgen05_columns_of(matmul, &plan).sets > 1
                         ? fmax(0, finish - tile)
                         : finish;

    double readers = (double)bq_min(grid.clusters, resident) * cluster /
                     (double)bq_min(grid.tiling.token_tiles, plan.band);
    double in_flight = readers * plan.stages * plan.depth / 32 * bq_matmul_record_bytes(matmul);
    double a_byte = bq_gpu_soft_maximum(fit->memory_scale * caps->clock_mhz / caps->bytes_per_us,
                                        fit->memory_latency / in_flight, 6);
    double busy = bq_gpu_soft_maximum(tiles * tile + (tiles - 1) * between,
                                      a_byte * bq_matmul_weight_bytes(matmul), 5);
    return (fit->launch + fit->cluster_launch * (cluster > 1) + busy + finish) / caps->clock_mhz;
}

/* The ring fills the room that the block takes anyway, and has three stages if it can. */
void bq_tcgen05_settle(const bq_matmul *matmul, int64_t tokens, bq_params *params)
{
    bq_tcgen05_plan plan = { *params };
    int64_t room = bq_tcgen05_least_bytes(matmul, &plan), all = matmul->device->caps.shared_bytes;
    plan.stages = BQ_TCGEN05_MOST_STAGES;
    while (plan.stages > 2 && bq_tcgen05_ring_bytes(matmul, &plan) > (plan.stages > 3 ? room : all))
        plan.stages--;
    plan.prefetch_kb = matmul->rows == BQ_ROWS_DENSE ? 24 : 0;
    plan.band = 8;
    plan.evict_first = tokens <= 8 * (int64_t)plan.tokens;
    *params = plan.params;
}

/* Each of the launch settings, alone. They cost no compiling. */
static void vary(bq_tcgen05_plan usual, bq_proposals *proposals)
{
    bq_tcgen05_plan plans[] = { usual, usual, usual, usual, usual, usual, usual };
    plans[0].stages = usual.stages * 2 / 3;
    plans[1].stages = (int32_t)bq_min(usual.stages * 3 / 2, BQ_TCGEN05_MOST_STAGES);
    plans[2].prefetch_kb = 0;
    plans[3].prefetch_kb = 56;
    plans[4].evict_first = !usual.evict_first;
    plans[5].band = 4;
    plans[6].band = 16;
    for (size_t i = 0; i < BQ_COUNT(plans); i++)
        if (plans[i].band == usual.band || proposals->tokens > 4 * (int64_t)usual.tokens)
            proposals->add(proposals, &plans[i].params);
}

/* A width is wanted if none that is two steps narrower needs as few tiles. */
static bool is_wanted(int width, int64_t tokens)
{
    int64_t tiles = bq_ceil_div(tokens, width);
    bool tight = width <= 32 || bq_ceil_div(tokens, width - 32) > tiles;
    return tight && width >= bq_min(tokens / 4, 128) && (tiles <= 2 || width % 32 == 0);
}

/* The ways to deal out tiles. */
static const struct {
    int32_t finishers, blocks, split;
} deals[] = { { 0, 1, 1 }, { 1, 1, 1 }, { 0, 2, 1 }, { 1, 2, 1 },
              { 0, 1, 2 }, { 0, 1, 3 }, { 0, 1, 4 }, { 0, 1, 8 } };

enum { WIDTHS = 16, DEPTHS = 3, SHAPES = 2 * DEPTHS * WIDTHS, TILES = SHAPES * BQ_COUNT(deals) };

static bq_tcgen05_plan tile_at(int index)
{
    return (bq_tcgen05_plan){ .tokens = 16 * (1 + index % WIDTHS),
                              .depth = 64 << index / WIDTHS % DEPTHS,
                              .teams = 1 + index / WIDTHS / DEPTHS % 2,
                              .finishers = deals[index / SHAPES].finishers,
                              .blocks = deals[index / SHAPES].blocks,
                              .split = deals[index / SHAPES].split };
}

void bq_tcgen05_propose(const bq_matmul *matmul, bq_proposals *proposals)
{
    bq_tcgen05_plan plans[TILES];
    double estimates_us[TILES], best_us = INFINITY;
    int count = 0;
    for (int i = 0; i < TILES; i++) {
        bq_params *params = &plans[count].params;
        plans[count] = tile_at(i);
        if (!is_wanted(plans[count].tokens, proposals->tokens))
            continue;
        bq_tcgen05_settle(matmul, proposals->tokens, params);
        if (bq_tcgen05_why_not(matmul, params))
            continue;
        estimates_us[count] = bq_tcgen05_estimate_us(matmul, params, proposals->tokens);
        best_us = fmin(best_us, estimates_us[count++]);
    }
    for (int i = 0; i < count; i++) {
        if (estimates_us[i] <= BREADTH * best_us)
            proposals->add(proposals, &plans[i].params);
        if (estimates_us[i] <= 1.1 * best_us)
            vary(plans[i], proposals);
    }
}
