/* The step that lists the token tiles: sort.cu for ids, or group.cu for offsets. */
#include <math.h>

#include "gpu/chain/chain.h"

enum { THREADS = BQ_GPU_ROUTING_THREADS, CELL_BYTES = 16, QUANTILES = 16 };
enum { MOST_ROWS_TO_PREFETCH = 8 }; /* of an expert; at 64 it cost an H200 up to 3% */

/* The cost of reading an expert again in a direct matmul, where L2 often still has it. */
static const double SHARED_READ = 0.4;

/* An expert's rows are binomial. The active ones are taken as normal, at a few quantiles. */
bq_demand bq_demand_of(const bq_chain *chain, int64_t tokens)
{
    static const double half_quantiles[QUANTILES / 2] = { 0.08, 0.24, 0.40, 0.58,
                                                          0.78, 1.01, 1.32, 1.97 };
    if (chain->first.rows == BQ_ROWS_DENSE)
        return (bq_demand){ tokens, .rows = (double)tokens };
    double experts = (double)chain->sizes.experts, picks = (double)chain->sizes.picks;
    double share = fmin(1, picks / experts), rows = (double)tokens * picks, mean = rows / experts;
    double active = 1 - pow(1 - share, (double)tokens), deviation = sqrt(mean * (1 - share));
    if (chain->first.rows == BQ_ROWS_DIRECT) {
        double reads = experts * active + SHARED_READ * (rows - experts * active);
        return (bq_demand){ tokens, reads, reads, rows, chain->tile_tokens };
    }
    double step = chain->width_step, tiles = 0, steps = 0;
    for (int i = 0; i < QUANTILES; i++) {
        double count =
            fmax(1, mean / active + (i % 2 ? 1 : -1) * half_quantiles[i / 2] * deviation);
        tiles += ceil(count / chain->tile_tokens) / QUANTILES;
        steps += ceil(count / step) / QUANTILES;
    }
    return (bq_demand){ tokens, experts * active, experts * active * tiles, rows,
                        steps * step / tiles };
}

/* moe is a gather in which each token's row serves a run of top_k slots. */
bq_gpu_slots bq_flow_slots(const bq_flow *flow)
{
    const bq_call *call = flow->call;
    return (bq_gpu_slots){
        call->ids,       call->x_ids,   flow->chain->problem->experts,
        call->slot_rows, call->x_slots, flow->extent.rows / call->slot_rows / call->x_slots
    };
}

/* These kernels never see the weights, so one format's source serves all. */
static size_t sources(const bq_chain *chain, const bq_stage *stage,
                      bq_source_text texts[BQ_STEP_KERNELS])
{
    texts[0].entry = chain->sorts ? "sort" : "group";
    texts[0].text = bq_gpu_source(0, stage->plan.matmul.activation,
                                  chain->sorts ? "experts/sort.cu" : "experts/group.cu", "");
    return 1;
}

static double estimate_us(const bq_chain *chain, const bq_stage *stage, const bq_demand *demand)
{
    double row_bytes =
        (double)stage->plan.matmul.k * (double)bq_dtype_bytes(chain->problem->activation);
    double copied = chain->sorted.slot ? demand->rows + (double)demand->tokens : 0;
    return bq_step_fit(chain)->route_us + bq_copy_us(chain, copied * row_bytes);
}

static void reserve(const bq_chain *chain, const bq_stage *stage, const bq_extent *extent,
                    int64_t bytes[BQ_SLOTS])
{
    (void)stage;
    int64_t indices = chain->sorts ? extent->rows * (int64_t)sizeof(int) : 0;
    bq_reserve(
        bytes, BQ_SLOT_LIST,
        (int64_t)(sizeof(bq_gpu_tile_list) + extent->token_tiles * sizeof(bq_gpu_token_tile)));
    bq_reserve(bytes, BQ_SLOT_ACTIVES, extent->actives * (int64_t)sizeof(int));
    bq_reserve(bytes, BQ_SLOT_PLACES, indices);
    bq_reserve(bytes, BQ_SLOT_SOURCES, chain->sorted.slot ? 0 : indices);
    bq_reserve(bytes, chain->sorted.slot, extent->stored_rows * chain->sorted.pitch);
}

static void copy_rows(bq_flow *flow, bq_gpu_sorting *sorting)
{
    const bq_chain *chain = flow->chain;
    int64_t row_bytes = chain->sizes.inputs * (int64_t)bq_dtype_bytes(chain->problem->activation);
    sorting->x = flow->x.start;
    sorting->x_pitch = flow->x.pitch;
    if (((uintptr_t)sorting->x | sorting->x_pitch | row_bytes) % CELL_BYTES)
        sorting->ragged_length = row_bytes / 2;
    sorting->cells = bq_ceil_div(row_bytes, CELL_BYTES);
    while (sorting->team < bq_min(sorting->cells, THREADS))
        sorting->team *= 2;
    flow->x = bq_flow_rows(flow, chain->sorted);
    sorting->sorted_x = flow->x.start;
    sorting->sorted_pitch = flow->x.pitch;
}

/* On an H200, a quarter of L2 saves 2 to 3.5 us of a layer's 105 to 152. */
static bq_gpu_ahead ahead_of(const bq_flow *flow)
{
    const bq_chain *chain = flow->chain;
    const bq_caps *caps = &chain->first.device->caps;
    if (flow->extent.rows > MOST_ROWS_TO_PREFETCH * chain->sizes.experts)
        return (bq_gpu_ahead){ 0 };
    int64_t bytes = bq_min(caps->cache_bytes / 4 / caps->units, chain->expert_bytes) / 128 * 128;
    return (bq_gpu_ahead){ flow->call->weights, chain->expert_bytes, (unsigned)bytes,
                           (unsigned)(chain->expert_bytes / bq_max(bytes, 1)) };
}

/* A quantizer that follows does the copying. */
static bq_gpu_sorting sorting_of(bq_flow *flow)
{
    int *places = (int *)flow->slots[BQ_SLOT_PLACES];
    bool combines = flow->chain->stage_count == 2;
    bq_gpu_sorting sorting = {
        .slots = bq_flow_slots(flow),
        .places = combines ? places : NULL,
        .y_rows = combines ? NULL : places,
        .team = 1,
        .count = flow->extent.rows / flow->call->slot_rows,
        .ahead = ahead_of(flow),
    };
    if (flow->chain->sorted.slot)
        copy_rows(flow, &sorting);
    else
        sorting.x_rows = (int *)flow->slots[BQ_SLOT_SOURCES];
    return sorting;
}

static bq_status launch(bq_flow *flow, const bq_stage *stage, void *const *kernels)
{
    const bq_chain *chain = flow->chain;
    bq_gpu_cutting cutting = {
        .list = (bq_gpu_tile_list *)flow->slots[BQ_SLOT_LIST],
        .actives = (int *)flow->slots[BQ_SLOT_ACTIVES],
        .experts = chain->sizes.experts,
        .tokens = chain->tile_tokens,
        .band = chain->band,
        .step = chain->width_step,
    };
    const int *offsets = flow->call->offsets;
    int rows = (int)flow->call->tokens;
    bq_gpu_sorting sorting;
    void *arguments[] = { &cutting, chain->sorts ? (void *)&sorting : (void *)&offsets, &rows };
    bq_launch request = { .blocks = { 1 }, .threads = THREADS, .arguments = arguments };
    if (chain->sorts) {
        int64_t units = stage->plan.matmul.device->caps.units;
        sorting = sorting_of(flow);
        sorting.block_slots = bq_ceil_div(sorting.count, units);
        request.blocks[0] = bq_ceil_div(sorting.count, sorting.block_slots);
        request.blocks[1] = bq_min(units / request.blocks[0], flow->call->slot_rows);
    }
    bq_status status = bq_flow_launch(flow, kernels[0], request, true);
    flow->early = false;
    return status;
}

const bq_step_kind bq_route_step = { sources, estimate_us, reserve, launch };
