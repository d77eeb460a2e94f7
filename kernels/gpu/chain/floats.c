/*
 * The steps around an F16 matmul whose x is floats, because its values may lie outside that type's
 * range: those between moe's matmuls, and what quantized activations stand for.
 *
 *     narrow       scales each row into F16, and notes what its least values lose
 *     the matmul   applies each row's factor to its sums
 *     redo         replaces in FP32 the outputs that such a loss may have moved; usually none
 */
#include <stdio.h>

#include "gpu/chain/chain.h"

enum { REDO_GROUPS = 4, REDO_THREADS = 128 * REDO_GROUPS, REDO_BLOCKS_A_UNIT = 4 };

/* The matmul as these kernels see it: on the floats, and on weights that are still packed. */
static bq_matmul on_floats(const bq_stage *stage)
{
    bq_matmul matmul = stage->plan.matmul;
    matmul.x = BQ_X_FLOATS;
    matmul.decoded = matmul.aligned_y = false;
    return matmul;
}

/* For about 16 columns each. */
static int narrow_threads(const bq_stage *stage)
{
    return (int)bq_min(bq_round_up(stage->plan.matmul.k, 1024) / 16, 512);
}

static int64_t pitch_of(const bq_stage *stage)
{
    return 2 * bq_round_up(stage->plan.matmul.k, 64);
}

static size_t narrow_sources(const bq_chain *chain, const bq_stage *stage,
                             bq_source_text texts[BQ_STEP_KERNELS])
{
    (void)chain;
    bq_matmul matmul = on_floats(stage);
    char definitions[40];
    snprintf(definitions, sizeof definitions, "constexpr int THREADS = %d;\n",
             narrow_threads(stage));
    texts[0] =
        (bq_source_text){ "narrow", bq_matmul_source(&matmul, "plain/narrow.cu", definitions) };
    return 1;
}

static double estimate_us(const bq_chain *chain, const bq_stage *stage, const bq_demand *demand)
{
    return bq_step_fit(chain)->narrow_us +
           7 * demand->rows * (double)stage->plan.matmul.k / chain->first.device->caps.bytes_per_us;
}

/* The narrowed rows, a factor for each, and a doubt for each place. */
static void reserve(const bq_chain *chain, const bq_stage *stage, const bq_extent *extent,
                    int64_t bytes[BQ_SLOTS])
{
    (void)chain;
    bq_reserve(bytes, BQ_SLOT_NARROWED,
               extent->stored_rows * pitch_of(stage) +
                   (extent->stored_rows + extent->places) * (int64_t)sizeof(float));
}

static bq_status narrow(bq_flow *flow, const bq_stage *stage, void *const *kernels)
{
    bq_matmul matmul = on_floats(stage);
    bq_matmul_call call = bq_stage_call(flow, stage);
    bq_gpu_rows *x = &flow->x;
    x->start = flow->slots[BQ_SLOT_NARROWED];
    x->pitch = pitch_of(stage);
    x->scales = (float *)(x->start + x->count * x->pitch);
    flow->floats = (bq_gpu_floats){
        bq_matmul_product(&matmul, &call),
        x->start,
        x->pitch,
        x->scales,
        x->scales + x->count,
        flow->extent.places,
        flow->extent.places / flow->extent.token_tiles,
    };
    bq_launch request = { .blocks = { flow->floats.places },
                          .threads = narrow_threads(stage),
                          .shared_bytes = REDO_GROUPS * 64 * sizeof(float),
                          .arguments = (void *[]){ &flow->floats } };
    return bq_flow_launch(flow, kernels[0], request, true);
}

const bq_step_kind bq_narrow_step = { narrow_sources, estimate_us, reserve, narrow };

static size_t redo_sources(const bq_chain *chain, const bq_stage *stage,
                           bq_source_text texts[BQ_STEP_KERNELS])
{
    (void)chain;
    bq_matmul matmul = on_floats(stage);
    char definitions[64];
    snprintf(definitions, sizeof definitions, "constexpr int TOKENS = 1, K_GROUPS = %d;\n",
             REDO_GROUPS);
    texts[0] = (bq_source_text){ "redo", bq_matmul_source(&matmul, "plain/redo.cu", definitions) };
    return 1;
}

static bq_status redo(bq_flow *flow, const bq_stage *stage, void *const *kernels)
{
    const bq_matmul *matmul = &stage->plan.matmul;
    int64_t across = bq_matmul_padded_rows(matmul) / 64;
    int64_t wanted = bq_ceil_div(REDO_BLOCKS_A_UNIT * matmul->device->caps.units, across);
    bq_launch request = {
        .blocks = { across, bq_min(bq_ceil_div(flow->floats.places, REDO_THREADS), wanted) },
        .threads = REDO_THREADS,
        .shared_bytes = REDO_GROUPS * 64 * sizeof(float),
        .arguments = (void *[]){ &flow->floats },
    };
    return bq_flow_launch(flow, kernels[0], request, true);
}

const bq_step_kind bq_redo_step = { redo_sources, .launch = redo };
