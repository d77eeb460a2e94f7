/* The cuda_wgmma family: Hopper's inline kernel, dense.cu. */
#include <stdio.h>
#include <stdlib.h>

#include "cuda/wgmma/plan.h"

static const bq_axis axes[] = {
    BQ_AXIS("rows", 64, 128, 192, 256),
    BQ_AXIS("tokens", 8, 16, 24, 32, 40, 48, 56, 64, 72, 80, 88, 96, 104, 112, 120, 128, 136, 144,
            152, 160, 168, 176, 184, 192, 200, 208, 216, 224, 232, 240, 248, 256),
    BQ_AXIS("depth", 64, 128, 256, 512),
    BQ_AXIS("k_groups", 1, 2),
    BQ_AXIS("split", 1, 2, 3, 4, 8),
    BQ_AXIS("multicast", 1, 2),
    BQ_AXIS("stages", 2, 3, 4, 5, 6, 7, 8, 9, BQ_WGMMA_MOST_STAGES),
    BQ_AXIS("prefetch_kb", 0, 6, 12, 18, 24, 36, 56),
    BQ_AXIS("band", 4, 8, 16),
    BQ_AXIS("evict_first", 0, 1),
    BQ_AXIS("tail", 0, 1, 2),
};

static void write_instruction(FILE *text, int tokens, const char *type)
{
    int sums = tokens / 2;
    fprintf(text, " WGMMA_FORM(%d, \"wgmma.mma_async.sync.aligned.m64n%dk16.f32.%s.%s {%%0", tokens,
            tokens, type, type);
    for (int i = 1; i < sums; i++)
        fprintf(text, ",%%%d", i);
    fprintf(text, "}, {%%%d,%%%d,%%%d,%%%d}, %%%d, 1, 1, 1, 0;\"", sums, sums + 1, sums + 2,
            sums + 3, sums + 4);
    for (int i = 0; i < sums; i++)
        fprintf(text, ",\"+f\"(sums[%d])", i);
    fputc(')', text);
}

static size_t sources(const bq_site *site, const bq_params *params,
                      bq_source_text sources[BQ_MAX_KERNELS])
{
    const bq_problem *problem = site->problem;
    bq_wgmma_plan plan = { *params };
    int step = bq_cuda_is_listed(site) ? bq_cuda_width_step(plan.tokens) : plan.tokens;
    char *definitions = NULL;
    size_t length;
    sources[0] = (bq_source_text){ .entry = "dense_wgmma" };
    sources[1] = bq_cuda_align_source();
    FILE *text = open_memstream(&definitions, &length);
    if (!text)
        return 2;
    fprintf(text,
            "constexpr int ROWS = %d, TOKENS = %d, DEPTH = %d, K_GROUPS = %d, SPLIT = %d,\n"
            "MULTICAST = %d, THREADS = %d, CONSUMER_REGISTERS = %d, PRODUCER_REGISTERS = %d,\n"
            "INBOX_BYTES = %d, SHARES_TILES = %d, RAGGED_K = %d, FLAT_X = %d, WIDTH_STEP = %d;\n"
            "#define WGMMA_FORMS",
            plan.rows, plan.tokens, plan.depth, plan.k_groups, plan.split, plan.multicast,
            bq_wgmma_threads(&plan), bq_wgmma_consumer_registers(&plan),
            bq_wgmma_producer_registers(&plan), bq_wgmma_inbox_bytes(&plan),
            bq_wgmma_shares_tiles(&plan, site),
            bq_ceil_div(problem->k, 64) % (plan.depth / 64) != 0, problem->k % 64 != 0, step);
    for (int width = step; width <= plan.tokens; width += step)
        write_instruction(text, width, bq_dtype_name(problem->activation));
    fputc('\n', text);
    if (fclose(text) == 0)
        sources[0].text = bq_cuda_form_source(site, "wgmma/dense.cu", definitions);
    free(definitions);
    return 2;
}

static bq_status load(bq_instance *instance)
{
    bq_wgmma_plan plan = { instance->params };
    return bq_wgmma_load(instance, &plan, bq_wgmma_threads(&plan),
                         bq_wgmma_shared_bytes(&plan, &instance->site));
}

static size_t workspace_bytes(const bq_instance *instance, int64_t tokens)
{
    (void)tokens;
    bq_wgmma_plan plan = { instance->params };
    return bq_wgmma_exchange_bytes(instance, &plan, bq_wgmma_groups(&plan));
}

/* The two views of x that load_x describes. */
static bq_status map_x(const bq_instance *instance, const bq_wgmma_call *call, int depth,
                       CUtensorMap *map)
{
    const bq_cuda_product *product = &call->product;
    bool flat = product->k % 64 != 0;
    cuuint64_t sizes[] = { flat ? product->k : 64, product->m, flat ? 1 : product->slabs };
    cuuint64_t pitches[] = { product->x_pitch, 128 };
    cuuint32_t box[] = { 64, call->box_tokens, flat ? 1 : depth / 64 }, steps[] = { 1, 1, 1 };
    CUtensorMapDataType type = instance->site.problem->activation == BQ_DTYPE_F16
                                   ? CU_TENSOR_MAP_DATA_TYPE_FLOAT16
                                   : CU_TENSOR_MAP_DATA_TYPE_BFLOAT16;
    CUresult result = bq_cuda.cuTensorMapEncodeTiled(
        map, type, 3, (void *)product->x, sizes, pitches, box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE,
        CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
        CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
    return bq_cuda_status(result, "describing x to the copy engine");
}

bq_status bq_wgmma_launch_step(const bq_instance *instance, const bq_cuda_step *step,
                               bq_stream stream)
{
    const bq_site *site = &instance->site;
    bq_wgmma_plan plan = { instance->params };
    bq_wgmma_call arguments;
    CUtensorMap map;
    bq_launch request = bq_wgmma_prepare(instance, &plan, step, &arguments);
    request.arguments = (void *[]){ &arguments, &map };
    bool entered = bq_cuda_enter(site->device);
    bq_status status = map_x(instance, &arguments, plan.depth, &map);
    if (status == BQ_OK)
        status = bq_cuda_launch(site->device, instance->kernels[0], &request, stream);
    bq_cuda_leave(entered);
    return status;
}

static bq_status launch(const bq_instance *instance, const bq_call *call, bq_stream stream)
{
    return bq_cuda_launch_aligned(instance, bq_wgmma_launch_step, call, stream);
}

const bq_family bq_cuda_wgmma = {
    .name = "cuda_wgmma",
    .backend = "cuda",
    .strategy = BQ_STRATEGY_INLINE,
    .layouts = bq_cuda_reads_records,
    .axes = axes,
    .axis_count = BQ_COUNT(axes),
    .code = BQ_CODE,
    .why_not = bq_wgmma_why_not,
    .estimate_us = bq_wgmma_estimate_us,
    .launch = launch,
    .propose = bq_wgmma_propose,
    .sources = sources,
    .load = load,
    .unload = bq_wgmma_unload,
    .workspace_bytes = workspace_bytes,
    .declines = bq_cuda_tiles_decline,
    .runs = BQ_RUNS_PLAIN | BQ_RUNS_DENSE_EPILOGUE,
    .staging_bytes = bq_cuda_staging_bytes,
};
