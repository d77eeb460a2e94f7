/* What Hopper's kernels share on the host: their source, their loaded state, and the grid of a
 * call. */
#include <stdlib.h>

#include "cuda/sm90/wgmma/plan.h"

/* What createpolicy gives on Hopper. */
static const unsigned long long EVICT_NORMAL = 0x1000000000000000, EVICT_FIRST = 0x12F0000000000000;

typedef struct residency {
    int threads, shared_bytes;
    int64_t resident_clusters;
    unsigned long long password;
} residency;

bq_source_text bq_hopper_source(const char *entry, const char *file, bq_definer *define,
                                const bq_matmul *matmul, const bq_params *params)
{
    char *definitions = NULL, *source = NULL;
    size_t length;
    FILE *text = open_memstream(&definitions, &length);
    if (text) {
        define(text, matmul, params);
        source = fclose(text) == 0 ? bq_matmul_source(matmul, file, definitions) : NULL;
    }
    free(definitions);
    return (bq_source_text){ entry, source };
}

bq_status bq_wgmma_load(bq_matmul_plan *loaded, const bq_wgmma_plan *plan, int threads,
                        int shared_bytes)
{
    const bq_device *device = loaded->matmul.device;
    residency state = { .threads = threads, .shared_bytes = shared_bytes };
    int per_unit;
    BQ_TRY(bq_cuda_occupancy(device, loaded->kernels[0], threads, shared_bytes, &per_unit));
    BQ_TRY(bq_gpu_password(&state.password));
    state.resident_clusters = bq_max(1, device->caps.units * per_unit / plan->multicast);
    if (!(loaded->state = malloc(sizeof state)))
        return bq_no_memory();
    *(residency *)loaded->state = state;
    return BQ_OK;
}

size_t bq_wgmma_exchange_bytes(const bq_matmul_plan *loaded, const bq_wgmma_plan *plan, int groups)
{
    const residency *state = loaded->state;
    int64_t blocks = plan->tail ? state->resident_clusters * plan->multicast : 0;
    return bq_gpu_exchange_bytes(blocks, 4 * groups, plan->rows, plan->tokens);
}

bq_launch bq_wgmma_prepare(const bq_matmul_plan *loaded, const bq_wgmma_plan *plan,
                           const bq_matmul_call *call, bq_wgmma_call *arguments)
{
    const bq_matmul *matmul = &loaded->matmul;
    const residency *state = loaded->state;
    bq_wgmma_grid grid = bq_wgmma_lay_out(plan, matmul, call->tokens, state->resident_clusters);
    int64_t tiles = (int64_t)grid.tiling.row_tiles * grid.tiling.token_tiles;
    if (bq_matmul_is_listed(matmul) &&
        plan->tail) /* it may cut tiles that the longest list would not */
        grid.clusters = bq_min(state->resident_clusters, BQ_WGMMA_MOST_SHARERS * tiles);
    *arguments = (bq_wgmma_call){
        .product = bq_matmul_product(matmul, call),
        .tiling = grid.tiling,
        .deal = grid.deal,
        .box_tokens = (int)bq_min(plan->tokens, bq_round_up(call->x.count, 8)),
        .stages = plan->stages,
        .early_stages = call->early ? plan->stages : 0,
        .prefetch_bytes = plan->prefetch_kb * 512 / plan->rows * 128,
        .weight_policy = plan->evict_first ? EVICT_FIRST : EVICT_NORMAL,
        .exchange = { call->workspace, state->password },
        .tail = plan->tail,
    };
    int64_t height = bq_wgmma_is_persistent(plan, matmul) ? 1 : grid.tiling.row_tiles;
    return (bq_launch){
        .blocks = { grid.clusters / height * plan->split * plan->multicast, height },
        .threads = state->threads,
        .cluster = plan->split * plan->multicast,
        .shared_bytes = state->shared_bytes,
        .dependent = call->dependent,
    };
}
