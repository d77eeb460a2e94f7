/* A derived family's hooks, each of which walks the plan's list of steps. */
#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "gpu/affine/affine.h"
#include "gpu/chain/chain.h"

enum { MOST_DIRECT_ROWS = 1 << 16 };

BQ_COST_MODEL_OF(bq_step_constants, bq_step_costs, "steps", BQ_STEP_CONSTANTS);

#define FOR_EACH_STEP(step, chain)                                                                 \
    for (__typeof__((chain)->steps + 0)(step) = (chain)->steps;                                    \
         (step) < (chain)->steps + (chain)->step_count; (step)++)

/* A direct matmul finds the quantized rows where x had them. */
static const char *why_not_direct(const bq_chain *chain)
{
    if (!bq_matmul_can_fuse(&chain->first))
        return "the stacked gate ends inside a record";
    if (chain->problem->quantize_activations && !chain->stages[BQ_FIRST].plan.matmul.quantizes &&
        bq_takes(chain->problem, BQ_ARG_SLOTS))
        return "x may have more rows than the workspace";
    if (chain->first.x == BQ_X_SCALED && chain->sizes.picks > 1)
        return "a row that is narrowed to f16 serves one expert";
    return NULL;
}

static const char *why_not_derived(const bq_recipe *recipe, const bq_chain *chain,
                                   const bq_params *params)
{
    if (chain->first.rows == BQ_ROWS_LISTED && !chain->problem->experts &&
        bq_matmul_can_fuse(&chain->first))
        return "the dense families fuse this epilogue";
    if (chain->finishes && chain->first.gating == BQ_GATING_SEPARATE)
        return "the gate and up are two matrices";
    const bq_family *family = &recipe->family;
    for (size_t i = recipe->shared_axes + recipe->each_axes; i < family->axis_count; i++)
        if (chain->stage_count == 1 && params->values[i] != family->axes[i].values[0])
            return "only moe has a second matmul";
    return chain->first.rows == BQ_ROWS_DIRECT ? why_not_direct(chain) : NULL;
}

static const char *why_not(const bq_site *site, const bq_params *params)
{
    bq_chain chain;
    bq_chain_make(site, params, &chain);
    const bq_engine *engine = chain.engine;
    if (!bq_engine_runs_on(engine, &site->device->caps))
        return "its instructions are another GPU's";
    const char *reason = bq_gpu_why_not_records(site);
    reason = reason ? reason : why_not_derived((const bq_recipe *)site->family, &chain, params);
    for (int i = 0; !reason && i < chain.stage_count; i++) {
        const bq_matmul_plan *plan = &chain.stages[i].plan;
        reason = engine->takes & 1U << plan->matmul.x
                     ? engine->why_not(&plan->matmul, &plan->params)
                     : "f16 lacks the range for quantized values";
    }
    return reason;
}

double bq_copy_us(const bq_chain *chain, double bytes)
{
    return bytes / (bq_step_fit(chain)->copy_efficiency * chain->first.device->caps.bytes_per_us);
}

static double estimate_us(const bq_site *site, const bq_params *params, int64_t tokens)
{
    bq_chain chain;
    bq_chain_make(site, params, &chain);
    bq_demand demand = bq_demand_of(&chain, tokens);
    double time_us = 0;
    FOR_EACH_STEP (step, &chain)
        if (step->kind->estimate_us)
            time_us += step->kind->estimate_us(&chain, &chain.stages[step->stage], &demand);
    return time_us;
}

static size_t sources(const bq_site *site, const bq_params *params,
                      bq_source_text texts[BQ_MAX_SOURCES])
{
    bq_chain chain;
    bq_chain_make(site, params, &chain);
    size_t count = 0;
    FOR_EACH_STEP (step, &chain) {
        assert(count + BQ_STEP_KERNELS <= BQ_MAX_SOURCES);
        count += step->kind->sources(&chain, &chain.stages[step->stage], texts + count);
    }
    return count;
}

/* The runtime has loaded them all, but an instance has room for only some. */
static bq_status find_kernels(bq_chain *chain, bq_step *step)
{
    bq_stage *stage = &chain->stages[step->stage];
    bq_source_text texts[BQ_STEP_KERNELS];
    size_t count = step->kind->sources(chain, stage, texts);
    bq_status status = BQ_OK;
    for (size_t i = 0; i < count; i++) {
        bq_status found = bq_gpu_load(chain->first.device, texts[i], &step->kernels[i]);
        status = status == BQ_OK ? found : status;
    }
    if (status != BQ_OK || step->kind != &bq_multiply_step)
        return status;
    memcpy(stage->plan.kernels, step->kernels, sizeof step->kernels);
    return chain->engine->load ? chain->engine->load(&stage->plan) : BQ_OK;
}

static void unload(bq_instance *instance)
{
    bq_chain *chain = instance->state;
    for (int i = 0; i < chain->stage_count; i++)
        free(chain->stages[i].plan.state);
    free(chain);
}

static bq_status load(bq_instance *instance)
{
    const bq_site *site = &instance->site;
    bq_chain *chain = instance->state = malloc(sizeof *chain);
    if (!chain)
        return bq_no_memory();
    bq_chain_make(site, &instance->params, chain);
    chain->stages[BQ_DOWN].weights_offset =
        bq_part_offset(site->layout, site->problem, 0, chain->sizes.parts - 1);
    if (chain->sorts && chain->sizes.experts > 1)
        chain->expert_bytes = (int64_t)bq_part_offset(site->layout, site->problem, 1, 0);
    bq_status status = BQ_OK;
    FOR_EACH_STEP (step, chain)
        status = status == BQ_OK ? find_kernels(chain, step) : status;
    if (status != BQ_OK)
        unload(instance);
    return status;
}

static bq_extent extent_of(const bq_chain *chain, int64_t tokens)
{
    int64_t rows = bq_min(tokens * chain->sizes.picks, BQ_MAX_EXTENT);
    bq_extent extent = { rows, bq_min(rows, chain->sizes.experts), rows, rows + chain->tile_tokens,
                         rows };
    if (bq_matmul_is_listed(&chain->first)) {
        extent.token_tiles = extent.actives + (rows - extent.actives) / chain->tile_tokens;
        extent.places = extent.token_tiles * chain->tile_tokens;
    }
    return extent;
}

void bq_reserve(int64_t bytes[BQ_SLOTS], bq_slot slot, int64_t least)
{
    bytes[slot] = slot ? bq_max(bytes[slot], bq_round_up(least, BQ_ALIGNMENT)) : 0;
}

/* Returns the workspace's size. With `slots`, points the rest of them after the first. */
static size_t lay_out(const bq_chain *chain, const bq_extent *extent, unsigned char **slots)
{
    int64_t bytes[BQ_SLOTS] = { 0 }, total = 0;
    FOR_EACH_STEP (step, chain)
        if (step->kind->reserve)
            step->kind->reserve(chain, &chain->stages[step->stage], extent, bytes);
    for (int i = 0; i < BQ_SLOTS; i++) {
        total += bytes[i];
        if (slots && *slots)
            slots[i + 1] = *slots + total;
    }
    return (size_t)total;
}

static size_t workspace_bytes(const bq_instance *instance, int64_t tokens)
{
    bq_extent extent = extent_of(instance->state, tokens);
    return lay_out(instance->state, &extent, NULL);
}

/* A single row's stride means nothing, so it is replaced by one that suits every kernel. */
bq_gpu_rows bq_callers_x(const bq_chain *chain, const bq_call *call)
{
    bool codes = chain->problem->scaling == BQ_SCALING_PREQUANTIZED;
    int64_t rows = call->x_slots ? call->x_slots * call->slot_rows : call->tokens;
    int64_t stride = rows > 1 || codes ? call->x_stride : bq_round_up(chain->sizes.inputs, 64);
    int64_t element = codes ? 1 : (int64_t)bq_dtype_bytes(chain->problem->activation);
    return (bq_gpu_rows){
        (void *)call->x,        stride * element,         rows,
        (void *)call->x_scales, call->x_scale_row_stride, call->x_scale_column_stride
    };
}

bq_gpu_rows bq_callers_y(const bq_chain *chain, const bq_call *call)
{
    int64_t stride = call->tokens > 1 ? call->y_stride : chain->sizes.outputs;
    return (bq_gpu_rows){ call->y, stride * (int64_t)bq_dtype_bytes(chain->sizes.output),
                          .count = call->tokens };
}

bq_gpu_rows bq_flow_rows(const bq_flow *flow, bq_buffer buffer)
{
    if (!buffer.slot)
        return bq_callers_y(flow->chain, flow->call);
    bq_gpu_rows rows = { flow->slots[buffer.slot], buffer.pitch,
                         .count = flow->extent.stored_rows };
    if (buffer.scales) {
        rows.scales = (float *)flow->slots[buffer.scales];
        rows.scale_row_stride = 1;
        rows.scale_column_stride = flow->extent.rows;
    }
    return rows;
}

static const char *declines(const bq_instance *instance, const bq_call *call)
{
    const bq_chain *chain = instance->state;
    if (chain->first.rows == BQ_ROWS_DIRECT && call->tokens * chain->sizes.picks > MOST_DIRECT_ROWS)
        return "there are too many rows to take one at a time";
    if (chain->first.decoded && call->too_narrow_across)
        return "the scales spread too widely for weights in F16";
    return chain->engine->declines ? bq_stage_declines(chain, &chain->stages[BQ_FIRST], call)
                                   : NULL;
}

bq_status bq_flow_launch(bq_flow *flow, void *kernel, bq_launch launch, bool waits)
{
    launch.dependent = waits && flow->dependent;
    flow->dependent = flow->early = true;
    return bq_gpu_launch(flow->chain->first.device, kernel, &launch, flow->stream);
}

static bq_status launch(const bq_instance *instance, const bq_call *call, bq_stream stream)
{
    const bq_chain *chain = instance->state;
    bq_flow flow = { chain,
                     call,
                     stream,
                     extent_of(chain, call->tokens),
                     .slots = { call->workspace },
                     .x = bq_callers_x(chain, call),
                     .dependent = instance->site.dependent_launch,
                     .early = chain->first.dependent_launch };
    lay_out(chain, &flow.extent, flow.slots);
    FOR_EACH_STEP (step, chain)
        BQ_TRY(step->kind->launch(&flow, &chain->stages[step->stage], step->kernels));
    return BQ_OK;
}

const bq_family bq_chain_hooks = {
    .why_not = why_not,
    .estimate_us = estimate_us,
    .launch = launch,
    .sources = sources,
    .load = load,
    .unload = unload,
    .workspace_bytes = workspace_bytes,
    .declines = declines,
    .staging_bytes = bq_align_bytes,
};
