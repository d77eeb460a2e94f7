/* The step that runs the engine, and the one that decodes the active experts before it. */
#include <math.h>

#include "gpu/chain/chain.h"

static int64_t covered_tokens(const bq_chain *chain, const bq_extent *extent)
{
    return extent->token_tiles * bq_max(1, chain->tile_tokens);
}

bq_matmul_call bq_stage_call(const bq_flow *flow, const bq_stage *stage)
{
    const bq_call *given = flow->call;
    bool down = stage != flow->chain->stages;
    bq_matmul_call call = {
        .x = flow->x,
        .y = bq_flow_rows(flow, stage->y),
        .weights = (const char *)given->weights + stage->weights_offset,
        .decoded = flow->slots[BQ_SLOT_DECODED],
        .bias = down                               ? given->down_bias
                : bq_finish_adds_bias(flow->chain) ? NULL
                                                   : given->bias,
        .x_tensor_scale = down ? given->intermediate_tensor_scale : given->x_tensor_scale,
        .alpha = given->swiglu_alpha,
        .limit = given->swiglu_limit,
        .fusion = bq_flow_fusion(flow),
        .tokens = covered_tokens(flow->chain, &flow->extent),
        .workspace = flow->slots[BQ_SLOT_ENGINE],
        .dependent = flow->dependent,
        .early = flow->early,
    };
    if (stage->plan.matmul.rows != BQ_ROWS_DENSE) {
        call.list = (const void *)flow->slots[BQ_SLOT_LIST];
        call.y_rows = (const void *)flow->slots[BQ_SLOT_PLACES];
        call.slots = bq_flow_slots(flow);
        call.slots.run = down ? 1 : call.slots.run;
    }
    return call;
}

/* Rows in the workspace are aligned, as NULL is. */
const char *bq_stage_declines(const bq_chain *chain, const bq_stage *stage, const bq_call *call)
{
    bq_gpu_rows own_x = { .pitch = bq_max(stage->quantized.pitch, chain->sorted.pitch),
                          .count = call->tokens };
    bq_matmul_call asked = {
        .x = stage->reads_x ? bq_callers_x(chain, call) : own_x,
        .y = stage->y.slot ? (bq_gpu_rows){ .pitch = stage->y.pitch } : bq_callers_y(chain, call),
        .bias = bq_finish_adds_bias(chain) ? NULL : call->bias,
        .too_narrow = call->too_narrow,
        .too_narrow_across = call->too_narrow_across,
        .unfoldable = call->unfoldable,
        .fusion = bq_flow_fusion(&(bq_flow){ .chain = chain, .call = call }),
        .tokens = call->tokens,
    };
    return chain->engine->declines(&stage->plan, &asked);
}

/* Its rows are those of all the active experts, and its tiles have the mean width. */
bq_matmul bq_dense_equivalent(const bq_matmul *matmul, const bq_demand *demand, int64_t *tokens)
{
    double tiles_each = fmax(1, round(demand->tiles / demand->actives));
    double rows = (double)bq_matmul_padded_rows(matmul) * demand->tiles / tiles_each;
    bq_matmul equivalent = *matmul;
    equivalent.n = 128 * (int64_t)ceil(fmin(rows, (double)BQ_MAX_EXTENT) / 128);
    *tokens = (int64_t)(tiles_each * round(demand->width));
    return equivalent;
}

static size_t sources(const bq_chain *chain, const bq_stage *stage,
                      bq_source_text texts[BQ_STEP_KERNELS])
{
    const bq_engine *engine = chain->engine;
    return engine->sources ? engine->sources(&stage->plan.matmul, &stage->plan.params, texts) : 0;
}

static double estimate_us(const bq_chain *chain, const bq_stage *stage, const bq_demand *demand)
{
    bq_matmul matmul = stage->plan.matmul;
    bq_params params = stage->plan.params;
    int64_t tokens = demand->tokens;
    if (matmul.rows != BQ_ROWS_DENSE) {
        matmul = bq_dense_equivalent(&matmul, demand, &tokens);
        *bq_engine_value(chain->engine, &params, "tokens") = (int32_t)round(demand->width);
    }
    return chain->engine->estimate_us(&matmul, &params, tokens);
}

static bool requantizes(const bq_chain *chain, const bq_stage *stage)
{
    return chain->requantizes && stage == chain->stages;
}

static void reserve(const bq_chain *chain, const bq_stage *stage, const bq_extent *extent,
                    int64_t bytes[BQ_SLOTS])
{
    const bq_engine *engine = chain->engine;
    if (engine->workspace_bytes)
        bq_reserve(bytes, BQ_SLOT_ENGINE,
                   (int64_t)engine->workspace_bytes(&stage->plan, covered_tokens(chain, extent)));
    bq_reserve(bytes, stage->y.slot, extent->stored_rows * stage->y.pitch);
    if (requantizes(chain, stage))
        bq_reserve_quantized(stage + 1, extent, bytes);
}

/* Where it requantizes, the values themselves are stored only for a caller who wants them. */
static bq_status launch(bq_flow *flow, const bq_stage *stage, void *const *kernels)
{
    (void)kernels;
    bq_matmul_call call = bq_stage_call(flow, stage);
    flow->x = call.y;
    if (requantizes(flow->chain, stage)) {
        flow->x = call.y_codes = bq_flow_rows(flow, stage[1].quantized);
        call.y.start = flow->call->intermediates ? call.y.start : NULL;
    }
    flow->dependent = flow->early = true;
    return flow->chain->engine->launch(&stage->plan, &call, flow->stream);
}

const bq_step_kind bq_multiply_step = { sources, estimate_us, reserve, launch };

static size_t decoder_sources(const bq_chain *chain, const bq_stage *stage,
                              bq_source_text texts[BQ_STEP_KERNELS])
{
    texts[0].entry = "decode";
    texts[0].text =
        bq_gpu_source(stage->plan.matmul.format, chain->first.activation, "experts/decode.cu", "");
    return 1;
}

static double decoding_us(const bq_chain *chain, const bq_stage *stage, const bq_demand *demand)
{
    bq_matmul packed = stage->plan.matmul;
    packed.decoded = false;
    double bytes = bq_matmul_weight_bytes(&packed) + bq_matmul_weight_bytes(&stage->plan.matmul);
    return bq_step_fit(chain)->decode_us + bq_copy_us(chain, demand->actives * bytes);
}

static void reserve_decoded(const bq_chain *chain, const bq_stage *stage, const bq_extent *extent,
                            int64_t bytes[BQ_SLOTS])
{
    (void)chain;
    bq_reserve(bytes, BQ_SLOT_DECODED,
               extent->actives * (int64_t)bq_matmul_weight_bytes(&stage->plan.matmul));
}

static bq_status decode(bq_flow *flow, const bq_stage *stage, void *const *kernels)
{
    const bq_matmul *matmul = &stage->plan.matmul;
    bq_matmul_call call = bq_stage_call(flow, stage);
    bq_gpu_product product = bq_matmul_product(matmul, &call);
    int parts = bq_matmul_parts(matmul);
    bq_gpu_decoding decoding = {
        .list = call.list,
        .actives = (const int *)flow->slots[BQ_SLOT_ACTIVES],
        .weights = call.weights,
        .decoded = flow->slots[BQ_SLOT_DECODED],
        .part_pitch = product.tail_pitch / parts,
        .parts = parts,
        .records = bq_matmul_padded_rows(matmul) / 64 / parts * product.slabs,
    };
    bq_launch request = {
        .blocks = { bq_ceil_div(decoding.records, BQ_GPU_DECODED_RECORDS),
                    bq_min(flow->extent.actives * parts, BQ_GPU_MOST_GRID_HEIGHT) },
        .threads = 128,
        .arguments = (void *[]){ &decoding },
    };
    bq_status status = bq_flow_launch(flow, kernels[0], request, false);
    flow->early = false;
    return status;
}

const bq_step_kind bq_decode_step = { decoder_sources, decoding_us, reserve_decoded, decode };
