/*
 * How long a cuda_wgmma plan takes. The busiest multiprocessor is limited by its tensor cores, by
 * decoding or by its path to L2, and the whole GPU by memory. Times are in clocks.
 */
#include <math.h>

#include "cuda/sm90/wgmma/plan.h"

// clang-format off
#define CONSTANTS(X) \
    X(launch, 3300) /* from one kernel's end to the next one's first data */ \
    X(cluster_launch, 463) \
    X(cluster_growth, 189) \
    X(tensor_scale, 1.11) /* the clock falls under load */ \
    X(step_overhead, 0.117) \
    X(decode_base, 2.52) \
    X(decode_cost, 9.71) \
    X(lone_decode, 1.22) \
    X(narrow_decode, 0.55) /* its share of that in narrow.cuh, which pays for each token too */ \
    X(narrow_token, 2.6) \
    X(math_sharpness, 2.92) \
    X(stage_overhead, 10.2) \
    X(stage_latency, 761) \
    X(stage_sharpness, 4.82) \
    X(l2_bytes, 59.5) /* a clock and multiprocessor */ \
    X(l2_weight, 0.174) \
    X(memory_scale, 0.947) \
    X(memory_latency, 1930) \
    X(unit_bytes, 66.2) \
    X(memory_sharpness, 5.08) \
    X(fill, 0.328) \
    X(finish, 659) \
    X(store, 3.9) \
    X(send, 13.1) \
    X(add_groups, 20) \
    X(exchange, 13.7) \
    X(exchange_latency, 4160) \
    X(multicast_finish, 768) \
    X(crowding, 0.0247) \
    X(wave_gap, 3060) \
    X(shallow, 0.0111) \
    X(odd_stages, 0.012) /* these count against unusual settings */ \
    X(odd_prefetch, 0.012) \
    X(odd_band, 0.005) \
    X(odd_eviction, 0.01) \
    X(strays, 0.05)
// clang-format on
BQ_COST_MODEL(bq_wgmma_costs, "wgmma", CONSTANTS);

/* Sharing activations saves power, which shows in long calls alone, as about 1%. */
static const double SHARED_LOAD = 0.92;

static int blocks_per_unit(const bq_matmul *matmul, const bq_tma_plan *plan)
{
    int by_memory = (int)(matmul->device->caps.shared_bytes + 1024) /
                    (bq_wgmma_shared_bytes(plan, matmul) + 1024);
    int registers = plan->tokens / 2 + 48 + plan->depth / plan->k_groups / 16;
    int by_registers = 65536 / (bq_wgmma_threads(plan) * registers);
    return bq_wgmma_consumer_registers(plan) ? 1 : bq_max(1, bq_min(by_memory, by_registers));
}

int64_t bq_wgmma_resident_clusters(const bq_matmul *matmul, const bq_tma_plan *plan)
{
    return bq_tma_usable_units(&matmul->device->caps, plan) * blocks_per_unit(matmul, plan) /
           (plan->split * plan->multicast);
}

/* For one record along K of a block's tile, with `together` blocks on the multiprocessor. */
static double slab_clocks(const bq_matmul *matmul, const bq_tma_plan *plan, int64_t tokens,
                          double together)
{
    const fitted *fit = bq_constants_of(matmul->constants, &bq_wgmma_costs);
    int row_groups = plan->rows / 64, records = plan->depth / 64 / plan->k_groups;
    bool lone = bq_tma_groups(plan) * together < 2;
    double decode = fit->decode_base + fit->decode_cost * bq_gpu_decode_operations(matmul);
    if (bq_wgmma_is_narrow(plan, matmul))
        decode = decode * fit->narrow_decode + fit->narrow_token * plan->tokens;
    double tensor = 2 * plan->tokens * fit->tensor_scale + fit->step_overhead;
    double math =
        bq_gpu_soft_maximum(tensor, decode * (lone ? fit->lone_decode : 1), fit->math_sharpness);
    math += fit->stage_overhead / records * (lone ? 2 : 1);
    double x_bytes = 128 * bq_min(plan->tokens, tokens);
    double load = (x_bytes + row_groups * bq_matmul_record_bytes(matmul)) / fit->l2_bytes;
    return fmax(row_groups * math, load) +
           load * fit->l2_weight * (plan->multicast > 1 ? SHARED_LOAD : 1);
}

static double finish_clocks(const fitted *fit, const bq_tma_plan *plan, int64_t tokens)
{
    double sums = plan->rows / 64.0 * plan->tokens;
    double stored = plan->rows / 64.0 * bq_min(plan->tokens, tokens + 8) / plan->split;
    return fit->finish + fit->store * stored + fit->send * sums * (1 - 1.0 / plan->split) +
           fit->add_groups * sums * (plan->k_groups - 1);
}

/* To read the weights once, with `blocks` rings asking for them. */
static double memory_clocks(const bq_matmul *matmul, const bq_tma_plan *plan,
                            const bq_tma_grid *grid, int64_t tokens, double blocks)
{
    const fitted *fit = bq_constants_of(matmul->constants, &bq_wgmma_costs);
    const bq_caps *caps = &matmul->device->caps;
    double readers = blocks / bq_min(grid->tiling.token_tiles, plan->band);
    double in_flight = readers * plan->stages * bq_wgmma_stage_weight_bytes(plan, matmul);
    double bytes = bq_matmul_weight_bytes(matmul);
    double whole = (bytes + 1.0 * tokens * matmul->n) * caps->clock_mhz / caps->bytes_per_us;
    double asked =
        fmax(fit->memory_latency / in_flight, 1 / (fit->unit_bytes * fmin(blocks, caps->units)));
    return bq_gpu_soft_maximum(whole * fit->memory_scale, bytes * asked, 6);
}

/*
 * A listed kernel starts while another holds some multiprocessors, and its first blocks then pile
 * up on the others. Where only those have tiles, the ring must be long enough to keep them apart.
 */
static bool piles_up(const bq_matmul *matmul, const bq_tma_plan *plan, int64_t tokens)
{
    int64_t tiles = bq_ceil_div(matmul->n, plan->rows) * bq_ceil_div(tokens, plan->tokens);
    return bq_matmul_is_listed(matmul) &&
           blocks_per_unit(matmul, plan) > bq_ceil_div(tiles, matmul->device->caps.units);
}

/* Settings that the model does not explain count a little against a plan. */
static double unusual(const bq_matmul *matmul, const bq_tma_plan *plan, int64_t tokens)
{
    const fitted *fit = bq_constants_of(matmul->constants, &bq_wgmma_costs);
    bq_tma_plan usual = *plan;
    bq_wgmma_usual_settings(matmul, tokens, &usual);
    /* Cut tiles are out of step along K. Two waves of them can overflow L2, and lose 30%. */
    bool strays = plan->tail > 1 && plan->multicast == 1 && tokens > 1024;
    /* Half records take many small copies, which short records leave little time for. */
    double halves = bq_wgmma_halves_a_pair(plan, matmul)
                        ? bq_format_describe(matmul->format)->code_bits == 4 ? 0.15 : 0.06
                        : 0;
    return 1 + halves + fit->strays * strays + 0.2 * piles_up(matmul, plan, tokens) +
           fit->odd_stages * fabs((double)plan->stages - usual.stages) +
           fit->odd_prefetch * fabs(log2((plan->prefetch_kb + 3.0) / (usual.prefetch_kb + 3.0))) +
           fit->odd_band * (plan->band != usual.band) +
           fit->odd_eviction * (plan->evict_first != usual.evict_first);
}

double bq_wgmma_estimate_us(const bq_matmul *matmul, const bq_params *params, int64_t tokens)
{
    const fitted *fit = bq_constants_of(matmul->constants, &bq_wgmma_costs);
    const bq_caps *caps = &matmul->device->caps;
    bq_tma_plan plan = { *params };
    int cluster = plan.split * plan.multicast, units = bq_tma_usable_units(caps, &plan);
    int64_t resident = bq_wgmma_resident_clusters(matmul, &plan);
    bq_tma_grid grid = bq_tma_lay_out(&plan, matmul, tokens, resident);
    double blocks = (double)bq_min(grid.clusters, resident) * cluster;
    double together = ceil(blocks / units);

    /* The busiest multiprocessor's tiles, and their pieces. */
    double tiles = ceil((double)grid.deal.whole_tiles * cluster / units);
    double pieces = tiles * bq_ceil_div(grid.deal.pieces, plan.split) + together * grid.deal.quota;
    double slab = slab_clocks(matmul, &plan, tokens, together);
    double stage = slab * plan.depth / 64, finish = finish_clocks(fit, &plan, tokens);
    double refill = fit->stage_latency / together / (plan.stages - 1.5);
    double busy = pieces * bq_gpu_soft_maximum(stage, refill, fit->stage_sharpness) *
                  (1 + fit->shallow * (plan.stages < 4));
    double after = finish + fit->fill * stage + fit->multicast_finish * (plan.multicast > 1);
    if (grid.deal.quota) {
        double takes = ceil((double)grid.deal.pieces / grid.deal.quota - 0.5);
        after += fit->exchange_latency +
                 fit->exchange * plan.rows / 64 * plan.tokens * (1 + fmax(takes, 1)) / 2;
        tiles += together * ceil((double)grid.deal.quota / grid.deal.pieces);
    }
    double turns = ceil(tiles / together);
    busy += (turns - 1) * (finish + (bq_tma_is_persistent(&plan, matmul) ? 0 : fit->wave_gap));

    double memory = memory_clocks(matmul, &plan, &grid, tokens, blocks);
    double start =
        fit->launch + (cluster > 1) * (fit->cluster_launch + fit->cluster_growth * cluster);
    double clocks = start + after +
                    bq_gpu_soft_maximum(busy, memory, fit->memory_sharpness) *
                        (1 + fit->crowding * (together - 1));
    return clocks / caps->clock_mhz * unusual(matmul, &plan, tokens);
}

/* The longest ring, up to `stages`, that fits in `bytes`; or else three stages. */
static int fitting_stages(bq_tma_plan plan, const bq_matmul *matmul, long stages, int64_t bytes)
{
    plan.stages = (int)bq_max(3, bq_min(stages, BQ_WGMMA_MOST_STAGES));
    while (plan.stages > 3 && bq_wgmma_shared_bytes(&plan, matmul) > bytes)
        plan.stages--;
    return plan.stages;
}

/*
 * Asking for more than memory can deliver only makes the first stage of some blocks late. Under
 * dependent launch the ring is filled beforehand, so it takes all the room that leaves the previous
 * kernel its half of the multiprocessor.
 */
void bq_wgmma_usual_settings(const bq_matmul *matmul, int64_t tokens, bq_tma_plan *plan)
{
    const bq_caps *caps = &matmul->device->caps;
    bool four_bits = bq_format_describe(matmul->format)->code_bits == 4, few = tokens <= 64;
    bool crowded = bq_ceil_div(matmul->n, plan->rows) * plan->split > caps->units;
    bool brief = bq_matmul_weight_bytes(matmul) < 7 * caps->bytes_per_us;
    double asked = (crowded ? 10000.0 : 17000.0) / bq_wgmma_stage_weight_bytes(plan, matmul);
    long stages = few ? lround(2.6 + asked) : plan->depth == 64 ? 5 : 4;
    plan->stages = fitting_stages(*plan, matmul, stages, caps->shared_bytes);
    if ((matmul->dependent_launch || matmul->rows == BQ_ROWS_DIRECT) && tokens <= 32)
        plan->stages =
            fitting_stages(*plan, matmul, BQ_WGMMA_MOST_STAGES, caps->shared_bytes / 2 - 512);
    while (plan->stages < BQ_WGMMA_MOST_STAGES && piles_up(matmul, plan, tokens))
        plan->stages++;
    plan->prefetch_kb = crowded && brief ? (four_bits ? 6 : 12) : 12 + 6 * (few + !four_bits);
    plan->band = 8;
    plan->evict_first = 1;
}
