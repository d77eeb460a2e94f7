/* The steps after a matmul: finish, combine and reveal. */
#include <stdio.h>

#include "gpu/chain/chain.h"

enum { WIDE_CELL_BYTES = 16, MOST_PICKS_IN_FLIGHT = 8 };

/* These kernels never see the weights, so one source serves every format and size. */
static size_t finish_sources(const bq_chain *chain, const bq_stage *stage,
                             bq_source_text texts[BQ_STEP_KERNELS])
{
    (void)stage;
    bq_matmul epilogue = { .activation = chain->first.activation,
                           .k = chain->first.k,
                           .residual = chain->first.residual,
                           .starts_norm = chain->first.starts_norm,
                           .finishes_norm = chain->first.finishes_norm,
                           .function = chain->first.function,
                           .gating = chain->first.gating,
                           .f32_output = chain->first.f32_output,
                           .rounds_floats = chain->first.rounds_floats };
    texts[0] = (bq_source_text){ "finish", bq_matmul_source(&epilogue, "experts/finish.cu", "") };
    return 1;
}

static double finish_us(const bq_chain *chain, const bq_stage *stage, const bq_demand *demand)
{
    return bq_step_fit(chain)->finish_us +
           bq_copy_us(chain, 9 * demand->rows * (double)stage->plan.matmul.n);
}

static void reserve_activated(const bq_chain *chain, const bq_stage *stage, const bq_extent *extent,
                              int64_t bytes[BQ_SLOTS])
{
    (void)stage;
    bq_reserve(bytes, chain->activated.slot, extent->stored_rows * chain->activated.pitch);
}

static bq_status finish(bq_flow *flow, const bq_stage *stage, void *const *kernels)
{
    bq_gpu_rows sums = flow->x;
    bool scatters = flow->chain->first.rows == BQ_ROWS_SCATTERED;
    bool dense = flow->chain->first.rows == BQ_ROWS_DENSE;
    flow->x = bq_flow_rows(flow, flow->chain->activated);
    bq_gpu_finishing finishing = {
        .list = dense ? NULL : (const void *)flow->slots[BQ_SLOT_LIST],
        .bias = bq_finish_adds_bias(flow->chain) ? flow->call->bias : NULL,
        .rows = (unsigned)flow->extent.rows,
        .y_rows = scatters ? (const void *)flow->slots[BQ_SLOT_PLACES] : NULL,
        .sums = sums.start,
        .y = flow->x.start,
        .sums_pitch = sums.pitch,
        .y_pitch = flow->x.pitch,
        .outputs = stage->plan.matmul.n / (flow->chain->first.gating ? 2 : 1),
        .alpha = flow->call->swiglu_alpha,
        .limit = flow->call->swiglu_limit,
        .fusion = bq_flow_fusion(flow),
    };
    bq_launch request = {
        .blocks = { dense ? bq_ceil_div(flow->extent.rows, BQ_GPU_FINISHED_ROWS)
                          : flow->extent.token_tiles,
                    bq_min(bq_ceil_div(finishing.outputs, BQ_GPU_FINISHING_THREADS),
                           BQ_GPU_MOST_GRID_HEIGHT) },
        .threads = BQ_GPU_FINISHING_THREADS,
        .arguments = (void *[]){ &finishing },
    };
    return bq_flow_launch(flow, kernels[0], request, false);
}

const bq_step_kind bq_finish_step = { finish_sources, finish_us, reserve_activated, finish };

static size_t combiner(const bq_chain *chain, int64_t picks, bool f32_output, bq_source_text *text)
{
    bq_matmul epilogue = { .activation = chain->first.activation, .f32_output = f32_output };
    char definitions[32];
    snprintf(definitions, sizeof definitions, "constexpr int BATCH = %d;\n",
             (int)bq_min(picks, MOST_PICKS_IN_FLIGHT));
    *text = (bq_source_text){ "combine",
                              bq_matmul_source(&epilogue, "experts/combine.cu", definitions) };
    return 1;
}

static bq_status add_up(bq_flow *flow, void *kernel, bq_gpu_rows from, bq_gpu_rows to,
                        bq_gpu_combining combining)
{
    int64_t across =
        bq_ceil_div(combining.columns, BQ_GPU_COMBINED_COLUMNS * BQ_GPU_COMBINING_THREADS);
    combining.results = from.start;
    combining.results_pitch = from.pitch;
    combining.y = to.start;
    combining.y_pitch = to.pitch;
    combining.places = flow->chain->sorts ? (const void *)flow->slots[BQ_SLOT_PLACES] : NULL;
    combining.slots = bq_flow_slots(flow);
    combining.wide = ((uintptr_t)to.start | to.pitch) % WIDE_CELL_BYTES == 0 &&
                     combining.columns % BQ_GPU_COMBINED_COLUMNS == 0;
    bq_launch request = {
        .blocks = { to.count, bq_min(across, BQ_GPU_MOST_GRID_HEIGHT) },
        .threads = BQ_GPU_COMBINING_THREADS,
        .arguments = (void *[]){ &combining },
    };
    return bq_flow_launch(flow, kernel, request, true);
}

static size_t combine_sources(const bq_chain *chain, const bq_stage *stage,
                              bq_source_text texts[BQ_STEP_KERNELS])
{
    (void)stage;
    return combiner(chain, chain->sizes.picks, chain->problem->f32_output, texts);
}

static double combine_us(const bq_chain *chain, const bq_stage *stage, const bq_demand *demand)
{
    double row_bytes =
        (double)stage->plan.matmul.n * (double)bq_dtype_bytes(chain->first.activation);
    return bq_step_fit(chain)->combine_us +
           bq_copy_us(chain, (demand->rows + (double)demand->tokens) * row_bytes);
}

static bq_status combine(bq_flow *flow, const bq_stage *stage, void *const *kernels)
{
    return add_up(flow, kernels[0], flow->x, bq_callers_y(flow->chain, flow->call),
                  (bq_gpu_combining){ .weights = flow->call->routing_weights,
                                      .picks = flow->chain->sizes.picks,
                                      .columns = stage->plan.matmul.n });
}

const bq_step_kind bq_combine_step = { combine_sources, combine_us, .launch = combine };

static size_t reveal_sources(const bq_chain *chain, const bq_stage *stage,
                             bq_source_text texts[BQ_STEP_KERNELS])
{
    (void)stage;
    return combiner(chain, 1, false, texts);
}

/* The values between the matmuls go back to the order of the picks, as sums of one term. */
static bq_status reveal(bq_flow *flow, const bq_stage *stage, void *const *kernels)
{
    const bq_matmul *down = &stage->plan.matmul;
    bq_gpu_rows to = { flow->call->intermediates,
                       down->k * (int64_t)bq_dtype_bytes(down->activation),
                       .count = flow->extent.rows };
    return to.start ? add_up(flow, kernels[0], bq_flow_rows(flow, flow->chain->activated), to,
                             (bq_gpu_combining){ .picks = 1, .columns = down->k })
                    : BQ_OK;
}

const bq_step_kind bq_reveal_step = { reveal_sources, .launch = reveal };
