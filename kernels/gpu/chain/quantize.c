/*
 * The step that quantizes a matmul's x. It gives codes to an engine that takes those, and else the
 * values that they stand for, which in bf16 and f32 costs one more rounding.
 */
#include "gpu/chain/chain.h"

enum { CELL_BYTES = 16, MOST_PITCH_BITS = 40 };

/* A dense engine reads prequantized codes where they lie, if TMA can. */
static bool may_skip(const bq_stage *stage)
{
    const bq_matmul *matmul = &stage->plan.matmul;
    return matmul->rows == BQ_ROWS_DENSE && stage->quantizer.output == BQ_GPU_WRITES_CODES &&
           stage->quantizer.scaling == BQ_SCALING_PREQUANTIZED;
}

static size_t sources(const bq_chain *chain, const bq_stage *stage,
                      bq_source_text texts[BQ_STEP_KERNELS])
{
    (void)chain;
    texts[0] = bq_gpu_quantizer_source(&stage->quantizer);
    return 1;
}

static double estimate_us(const bq_chain *chain, const bq_stage *stage, const bq_demand *demand)
{
    return may_skip(stage) ? 0
                           : bq_gpu_quantizer_us(&chain->first.device->caps, chain->first.constants,
                                                 &stage->quantizer, (int64_t)demand->rows,
                                                 stage->plan.matmul.k);
}

void bq_reserve_quantized(const bq_stage *stage, const bq_extent *extent, int64_t bytes[BQ_SLOTS])
{
    const bq_matmul *matmul = &stage->plan.matmul;
    int64_t scales = extent->rows * bq_activation_sizes_of(matmul->x_format, matmul->k).blocks;
    bq_reserve(bytes, stage->quantized.slot, extent->stored_rows * stage->quantized.pitch);
    bq_reserve(bytes, stage->quantized.scales, scales * (int64_t)sizeof(float));
}

static void reserve(const bq_chain *chain, const bq_stage *stage, const bq_extent *extent,
                    int64_t bytes[BQ_SLOTS])
{
    (void)chain;
    bq_reserve_quantized(stage, extent, bytes);
}

/* Rows that no tile has hold anything, and a row's quantizing is its own affair. */
static bq_gpu_quantizing job_for(const bq_flow *flow, const bq_stage *stage)
{
    const bq_chain *chain = flow->chain;
    bq_gpu_rows x = flow->x;
    bool down = stage != chain->stages;
    bq_gpu_quantizing job = {
        .x = x.start,
        .x_scales = x.scales,
        .tensor_scale = down ? flow->call->intermediate_tensor_scale : flow->call->x_tensor_scale,
        .x_pitch = x.pitch,
        .x_scale_row_stride = x.scale_row_stride,
        .x_scale_column_stride = x.scale_column_stride,
        .x_rows = (int)(down ? flow->extent.rows : x.count),
        .k = (int)stage->plan.matmul.k,
        .rows = (int)flow->extent.rows,
        .stands_aside = down, /* so memory is busy with the next weights meanwhile */
    };
    if (!down && chain->sorts && chain->stage_count == 2) { /* once for all of a token's experts */
        job.places = (const int *)flow->slots[BQ_SLOT_PLACES];
        job.copies = (int)chain->sizes.picks;
        job.rows = job.x_rows;
    } else if (!down && chain->sorts) {
        job.sources = (const int *)flow->slots[BQ_SLOT_SOURCES];
    } else if (!down && chain->first.rows == BQ_ROWS_DIRECT) {
        job.rows = job.x_rows;
    }
    return job;
}

static bq_status launch(bq_flow *flow, const bq_stage *stage, void *const *kernels)
{
    if (may_skip(stage) && ((uintptr_t)flow->x.start | flow->x.pitch) % CELL_BYTES == 0 &&
        !(flow->x.pitch >> MOST_PITCH_BITS))
        return BQ_OK;
    bq_gpu_quantizing job = job_for(flow, stage);
    flow->x = bq_flow_rows(flow, stage->quantized);
    job.out = flow->x.start;
    job.out_pitch = flow->x.pitch;
    job.scales = flow->x.scales;
    job.scale_row_stride = flow->x.scale_row_stride;
    job.scale_column_stride = flow->x.scale_column_stride;
    bool dependent = flow->dependent;
    flow->dependent = flow->early = true;
    return bq_gpu_quantize(stage->plan.matmul.device, kernels[0], &stage->quantizer, &job,
                           dependent, flow->stream);
}

const bq_step_kind bq_quantize_step = { sources, estimate_us, reserve, launch };
