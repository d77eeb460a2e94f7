/* A kernel's source, its loaded state, and the grid and arguments of a call. */
#include <stdlib.h>

#include "bq_tensor.h"
#include "cuda/tma/tma.h"

enum { RESERVED_BYTES = 1024 }; /* of shared memory, by the driver for each block */

typedef struct residency {
    int threads, shared_bytes;
    int64_t resident_clusters;
    unsigned long long password;
} residency;

int bq_tma_inbox_bytes(const bq_tma_plan *plan)
{
    int parts = bq_tma_parts(plan);
    return (parts - 1) * (int)bq_ceil_div(plan->tokens / 8, parts) * 2048;
}

/*
 * Only a pair fits wherever two multiprocessors are free. Of an H100's 132, clusters of three reach
 * 117, and larger ones 120.
 */
int bq_tma_usable_units(const bq_caps *caps, const bq_tma_plan *plan)
{
    int reached = plan->split <= 2 ? 132 : plan->split == 3 ? 117 : 120;
    return (int)bq_max(caps->units * reached / 132, plan->split * plan->multicast);
}

bq_tma_grid bq_tma_lay_out(const bq_tma_plan *plan, const bq_matmul *matmul, int64_t tokens,
                           int64_t resident)
{
    int64_t row_tiles = bq_ceil_div(bq_matmul_padded_rows(matmul), plan->rows * plan->multicast);
    int64_t token_tiles = bq_ceil_div(tokens, plan->tokens), tiles = row_tiles * token_tiles;
    bq_tma_grid grid = {
        .tiling = { row_tiles, token_tiles, plan->band },
        .deal = bq_tma_deal_out(tiles, bq_ceil_div(matmul->k, plan->depth), plan->depth / 64,
                                resident, plan->tail),
        .clusters = bq_tma_is_persistent(plan, matmul) ? bq_min(tiles, resident) : tiles,
    };
    if (grid.deal.quota && !grid.deal.whole_tiles)
        grid.clusters = bq_ceil_div(grid.deal.shared_pieces, grid.deal.quota);
    return grid;
}

bq_source_text bq_tma_source(const char *entry, const char *file, bq_definer *define,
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

bq_status bq_tma_load(bq_matmul_plan *loaded, const bq_tma_plan *plan, int threads,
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

size_t bq_tma_exchange_bytes(const bq_matmul_plan *loaded, const bq_tma_plan *plan, int groups)
{
    const residency *state = loaded->state;
    int64_t blocks = plan->tail ? state->resident_clusters * plan->multicast : 0;
    return bq_gpu_exchange_bytes(blocks, 4 * groups, plan->rows, plan->tokens);
}

/*
 * Blocks that start early go wherever there is room, and would pile up on the first multiprocessors
 * to have some. So they ask for as much shared memory as keeps each to its share of them.
 */
static int64_t spread_bytes(const bq_matmul *matmul, const bq_tma_plan *plan,
                            const bq_matmul_call *call, int64_t blocks)
{
    const bq_caps *caps = &matmul->device->caps;
    int64_t share = bq_ceil_div(blocks, bq_tma_usable_units(caps, plan));
    bool early = call->dependent && matmul->rows == BQ_ROWS_DENSE; /* as after a quantizer */
    return early ? (caps->shared_bytes + RESERVED_BYTES) / (share + 1) : 0;
}

bq_launch bq_tma_prepare(const bq_matmul_plan *loaded, const bq_tma_plan *plan,
                         const bq_matmul_call *call, bq_tma_call *arguments)
{
    const bq_matmul *matmul = &loaded->matmul;
    const residency *state = loaded->state;
    bq_tma_grid grid = bq_tma_lay_out(plan, matmul, call->tokens, state->resident_clusters);
    int64_t tiles = (int64_t)grid.tiling.row_tiles * grid.tiling.token_tiles;
    if (bq_matmul_is_listed(matmul) &&
        plan->tail) /* it may cut tiles that the longest list would not */
        grid.clusters = bq_min(state->resident_clusters, BQ_TMA_MOST_SHARERS * tiles);
    *arguments = (bq_tma_call){
        .product = bq_matmul_product(matmul, call),
        .tiling = grid.tiling,
        .deal = grid.deal,
        .box_tokens = bq_tma_box_tokens(plan->tokens, call),
        .stages = plan->stages,
        .early_stages = call->early ? plan->stages : 0,
        .prefetch_bytes = plan->prefetch_kb * 512 / plan->rows * 128,
        .weight_policy = plan->evict_first ? BQ_GPU_EVICT_FIRST : BQ_GPU_EVICT_NORMAL,
        .exchange = { call->workspace, state->password },
        .tail = plan->tail,
    };
    int64_t height = bq_tma_is_persistent(plan, matmul) ? 1 : grid.tiling.row_tiles;
    int64_t blocks = grid.clusters * plan->split * plan->multicast;
    return (bq_launch){
        .blocks = { blocks / height, height },
        .threads = state->threads,
        .cluster = plan->split * plan->multicast,
        .shared_bytes = bq_max(state->shared_bytes, spread_bytes(matmul, plan, call, blocks)),
        .dependent = call->dependent,
    };
}

static bq_status map_lines(CUtensorMapDataType type, const void *start, const cuuint64_t sizes[3],
                           const cuuint64_t pitches[2], const cuuint32_t box[3], CUtensorMap *map)
{
    cuuint32_t steps[] = { 1, 1, 1 };
    CUresult result = bq_cuda.cuTensorMapEncodeTiled(
        map, type, 3, (void *)start, sizes, pitches, box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE,
        CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
        CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
    return bq_cuda_status(result, "describing x to the copy engine");
}

/* Codes are rows of bytes, padded to runs of 16 columns, and a box is 128 bytes of each. */
static bq_status map_codes(const bq_matmul *matmul, const bq_tma_call *call, CUtensorMap *map)
{
    const bq_gpu_product *product = &call->product;
    cuuint64_t sizes[] = { bq_codes_bytes(matmul->x_format, 1, bq_round_up(product->k, 16)),
                           product->m, 1 };
    cuuint64_t pitches[] = { product->x_pitch, 128 };
    cuuint32_t box[] = { 128, call->box_tokens, 1 };
    return map_lines(CU_TENSOR_MAP_DATA_TYPE_UINT8, product->x, sizes, pitches, box, map);
}

/* The two views of x that load_tokens describes. */
static bq_status map_x(const bq_matmul_plan *loaded, const bq_tma_call *call, int depth,
                       CUtensorMap *map)
{
    const bq_gpu_product *product = &call->product;
    bool flat = product->k % 64 != 0;
    cuuint64_t sizes[] = { flat ? product->k : 64, product->m, flat ? 1 : product->slabs };
    cuuint64_t pitches[] = { product->x_pitch, 128 };
    cuuint32_t box[] = { 64, call->box_tokens, flat ? 1 : depth / 64 };
    CUtensorMapDataType type = loaded->matmul.activation == BQ_DTYPE_F16
                                   ? CU_TENSOR_MAP_DATA_TYPE_FLOAT16
                                   : CU_TENSOR_MAP_DATA_TYPE_BFLOAT16;
    return map_lines(type, product->x, sizes, pitches, box, map);
}

bq_status bq_tma_launch_records(const bq_matmul_plan *loaded, const bq_tma_plan *plan,
                                int box_tokens, const bq_matmul_call *call, bq_stream stream)
{
    const bq_matmul *matmul = &loaded->matmul;
    bq_tma_call arguments;
    CUtensorMap map = { 0 };
    bq_launch request = bq_tma_prepare(loaded, plan, call, &arguments);
    arguments.box_tokens = box_tokens;
    request.arguments = (void *[]){ &arguments, &map };
    bool entered = bq_cuda_enter(matmul->device);
    bq_status status = matmul->quantizes         ? BQ_OK
                       : matmul->x == BQ_X_CODES ? map_codes(matmul, &arguments, &map)
                                                 : map_x(loaded, &arguments, plan->depth, &map);
    if (status == BQ_OK)
        status = bq_gpu_launch(matmul->device, loaded->kernels[0], &request, stream);
    bq_cuda_leave(entered);
    return status;
}

size_t bq_tma_workspace_bytes(const bq_matmul_plan *loaded, int64_t tokens)
{
    (void)tokens;
    bq_tma_plan plan = { loaded->params };
    return bq_tma_exchange_bytes(loaded, &plan, bq_tma_groups(&plan));
}

bq_status bq_tma_launch(const bq_matmul_plan *loaded, const bq_matmul_call *call, bq_stream stream)
{
    bq_tma_plan plan = { loaded->params };
    /* wgmma/narrow.cuh takes its boxes for whole. */
    int box_tokens = plan.tokens <= 16 ? plan.tokens : bq_tma_box_tokens(plan.tokens, call);
    return bq_tma_launch_records(loaded, &plan, box_tokens, call, stream);
}
