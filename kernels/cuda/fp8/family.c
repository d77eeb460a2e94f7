/* The cuda_fp8 family: the quantizer, unless x already suits, and then Hopper's W8A8 kernel. */
#include <stdio.h>
#include <stdlib.h>

#include "cuda/fp8/plan.h"

static const bq_axis axes[] = {
    BQ_AXIS("rows", 64, 128, 192, 256),
    BQ_AXIS("tokens", 64, 128, 192, 256),
    BQ_AXIS("multicast", 1, 2),
    BQ_AXIS("stages", 3, 4, 5, 6, 7, 8, 9, 10, 11, BQ_FP8_MOST_STAGES),
    BQ_AXIS("band", 4, 8, 16),
    BQ_AXIS("evict_first", 0, 1),
    BQ_AXIS("tail", 0, 1, 2),
    BQ_CUDA_QUANTIZER_AXIS,
    BQ_AXIS("split", 1, 2, 4),
};

enum { OTHER_REGISTERS = 32, MOST_GRID_HEIGHT = 65535 };

static int consumer_registers(const bq_fp8_plan *plan)
{
    return bq_fp8_groups(plan) == 3 ? 160 : 232;
}

static int threads_of(const bq_fp8_plan *plan)
{
    return 128 * bq_fp8_groups(plan) + (bq_fp8_borrows(plan) ? 128 : 96);
}

int bq_fp8_staged_bytes(const bq_site *site, const bq_fp8_plan *plan)
{
    const bq_problem *problem = site->problem;
    int bytes = plan->tokens * plan->rows * (problem->gating ? 1 : 2);
    bool suits = !problem->f32_output && problem->gating != BQ_GATING_INTERLEAVED &&
                 problem->op != BQ_OP_BATCHED && !bq_fp8_requantizes(site, &plan->params);
    bool fits = bq_fp8_ring_bytes(plan) + bytes <= site->device->caps.shared_bytes;
    return suits && fits && bq_fp8_borrows(plan) && plan->split == 1 ? bytes : 0;
}

static const char *why_not(const bq_site *site, const bq_params *params)
{
    const bq_problem *problem = site->problem;
    bq_fp8_plan plan = { *params };
    if (site->device->caps.arch != 90 || !bq_cuda_multiplies(&site->device->caps, problem->format))
        return "needs sm_90 and an fp8_ format";
    if (problem->activation == BQ_DTYPE_F32)
        return "FP8 tensor cores add too coarsely for f32";
    if (bq_fp8_floats(&plan) > consumer_registers(&plan) - OTHER_REGISTERS)
        return "the tile exceeds the registers";
    if (plan.rows == 256 && bq_fp8_groups(&plan) == 1)
        return "two halves need a second warpgroup to multiply while one scales";
    if (plan.split > 1 && (plan.multicast > 1 || plan.tail))
        return "a cluster that divides K takes one tile, and shares nothing";
    if (bq_ceil_div(problem->k, BQ_FP8_DEPTH) < plan.split)
        return "K is divided too finely";
    if (plan.split > 1 && bq_ceil_div(bq_cuda_padded_rows(problem), plan.rows) > MOST_GRID_HEIGHT)
        return "has too many rows to divide K";
    if (bq_fp8_ring_bytes(&plan) > site->device->caps.shared_bytes)
        return "the ring exceeds shared memory";
    return bq_cuda_why_not_form(problem, plan.rows);
}

static void write_instruction(FILE *text, const bq_fp8_plan *plan)
{
    int sums = bq_fp8_step_rows(plan) / 2;
    bool holds_x = bq_fp8_step_rows(plan) < plan->rows;
    fprintf(text, "#define FP8_HOLDS_X %d\n#define FP8_SUMS \"+f\"(sums[0])", holds_x);
    for (int i = 1; i < sums; i++)
        fprintf(text, ",\"+f\"(sums[%d])", i);
    fprintf(text,
            "\n#define FP8_TEXT(adds) \"wgmma.mma_async.sync.aligned.m64n%dk32.f32.e4m3.e4m3 {%%0",
            2 * sums);
    for (int i = 1; i < sums; i++)
        fprintf(text, ",%%%d", i);
    if (holds_x)
        fprintf(text, "}, {%%%d,%%%d,%%%d,%%%d}", sums + 1, sums + 2, sums + 3, sums + 4);
    else
        fprintf(text, "}, %%%d", sums + 1);
    fprintf(text, ", %%%d, \" #adds \", 1, 1;\"\n", sums);
}

static char *matmul_source(const bq_site *site, const bq_fp8_plan *plan)
{
    char *definitions = NULL;
    size_t length;
    FILE *text = open_memstream(&definitions, &length);
    if (!text)
        return NULL;
    int boxes = bq_fp8_staged_bytes(site, plan) / BQ_FP8_BOX_BYTES / (4 * bq_fp8_groups(plan));
    fprintf(text,
            "constexpr int ROWS = %d, TOKENS = %d, STRIPS = %d, STEP_ROWS = %d, BOXES = %d,\n"
            "MULTICAST = %d, SPLIT = %d, THREADS = %d, CONSUMER_REGISTERS = %d,\n"
            "PRODUCER_REGISTERS = %d, DEPTH = %d, K_GROUPS = 1, SHARES_TILES = 1;\n",
            plan->rows, plan->tokens, bq_fp8_strips(plan), bq_fp8_step_rows(plan), boxes,
            plan->multicast, plan->split, threads_of(plan),
            bq_fp8_borrows(plan) ? consumer_registers(plan) : 0, bq_fp8_groups(plan) == 3 ? 32 : 40,
            BQ_FP8_DEPTH);
    write_instruction(text, plan);
    char *source =
        fclose(text) == 0 ? bq_cuda_form_source(site, "fp8/dense.cu", definitions) : NULL;
    free(definitions);
    return source;
}

static bq_cuda_quantizer quantizer_of(const bq_site *site, const bq_params *params)
{
    return bq_cuda_quantizer_of(site->problem, BQ_CUDA_WRITES_CODES,
                                (bq_fp8_plan){ *params }.quantizer_runs);
}

/* A chain of kernels for experts has quantizers of its own. */
static size_t sources(const bq_site *site, const bq_params *params,
                      bq_source_text sources[BQ_MAX_KERNELS])
{
    sources[0] = (bq_source_text){ "dense_fp8", matmul_source(site, &(bq_fp8_plan){ *params }) };
    if (bq_cuda_is_routed(site))
        return 1;
    bq_cuda_quantizer quantizer = quantizer_of(site, params);
    sources[1] = bq_cuda_quantizer_source(&quantizer);
    return 2;
}

static bq_status load(bq_instance *instance)
{
    bq_fp8_plan plan = { instance->params };
    bq_wgmma_plan dealing = bq_fp8_as_wgmma(&plan);
    int shared_bytes = bq_fp8_ring_bytes(&plan) + bq_fp8_staged_bytes(&instance->site, &plan);
    return bq_wgmma_load(instance, &dealing, threads_of(&plan), shared_bytes);
}

/* Offsets in the workspace, which starts with the exchange of sums. */
typedef struct room {
    size_t codes, scales, bytes;
} room;

static room room_for(const bq_instance *instance, int64_t tokens)
{
    const bq_problem *problem = instance->site.problem;
    bq_fp8_plan plan = { instance->params };
    bq_wgmma_plan dealing = bq_fp8_as_wgmma(&plan);
    int64_t rows = bq_cuda_is_routed(&instance->site) ? 0 : tokens;
    size_t codes = bq_wgmma_exchange_bytes(instance, &dealing, bq_fp8_groups(&plan));
    size_t scales = codes + rows * bq_cuda_rows_pitch(problem->format, problem->k);
    int64_t blocks = bq_activation_sizes_of(problem->format, problem->k).blocks;
    return (room){ codes, scales, scales + rows * blocks * sizeof(float) };
}

static size_t workspace_bytes(const bq_instance *instance, int64_t tokens)
{
    return room_for(instance, tokens).bytes;
}

/* Points the call at what the quantizer makes of its x. */
static bq_status quantize(const bq_instance *instance, bq_call *call, bq_stream stream)
{
    const bq_site *site = &instance->site;
    room place = room_for(instance, call->tokens);
    bq_activations x = bq_call_activations(site->problem, call);
    bq_cuda_quantizing job = bq_cuda_quantizing_of(&x);
    call->x = job.out = (unsigned char *)call->workspace + place.codes;
    call->x_stride = job.out_pitch = bq_cuda_rows_pitch(x.format, x.k);
    call->x_scales = job.scales = (char *)call->workspace + place.scales;
    call->x_scale_row_stride = job.scale_row_stride = 1;
    call->x_scale_column_stride = job.scale_column_stride = call->tokens;
    bq_cuda_quantizer quantizer = quantizer_of(site, &instance->params);
    return bq_cuda_quantize(site->device, instance->kernels[1], &quantizer, &job,
                            site->dependent_launch, stream);
}

static bq_status launch(const bq_instance *instance, const bq_call *theirs, bq_stream stream)
{
    bq_call call = *theirs;
    bool suits = instance->site.problem->scaling == BQ_SCALING_PREQUANTIZED &&
                 bq_fp8_suits_tma(call.x, call.x_stride);
    if (!suits)
        BQ_TRY(quantize(instance, &call, stream));
    bq_cuda_step step = bq_fp8_step_of(&instance->site, &call);
    step.dependent = step.early = step.dependent || !suits;
    return bq_fp8_launch_step(instance, &step, stream);
}

const bq_family bq_cuda_fp8 = {
    .name = "cuda_fp8",
    .backend = "cuda",
    .strategy = BQ_STRATEGY_INLINE,
    .layouts = bq_cuda_reads_rows,
    .axes = axes,
    .axis_count = BQ_COUNT(axes),
    .defaults = "{\"split\":1}",
    .code = BQ_CODE,
    .why_not = why_not,
    .estimate_us = bq_fp8_estimate_us,
    .launch = launch,
    .propose = bq_fp8_propose,
    .sources = sources,
    .load = load,
    .unload = bq_wgmma_unload,
    .workspace_bytes = workspace_bytes,
    .runs = BQ_RUNS_PLAIN | BQ_RUNS_DENSE_EPILOGUE | BQ_RUNS_QUANTIZED_ONLY,
};
