/*
 * One cpu_layer family for each dense family, with its axes. All of an expert's matmuls take the
 * same parameters.
 */
#include <stdio.h>

#include "code_hashes.h"
#include "cpu/layer/layer.h"
#include "ops/ops.h"

enum {
    RUNS = BQ_RUNS_DENSE_EPILOGUE | BQ_RUNS_BATCHED | BQ_RUNS_GROUPED | BQ_RUNS_GATHER |
           BQ_RUNS_MOE | BQ_RUNS_QUANTIZED | BQ_RUNS_PLAIN_IF_QUANTIZED
};

/* A tile that is needlessly large for one matmul still runs it, and may suit the other. */
static const char *why_not(const bq_site *site, const bq_params *params)
{
    bq_problem largest = bq_cpu_layer_part(site->problem, 0);
    if (bq_has_intermediates(site->problem)) {
        largest.n = largest.n > site->problem->hidden ? largest.n : site->problem->hidden;
        largest.k =
            largest.k > site->problem->intermediate ? largest.k : site->problem->intermediate;
    }
    return bq_cpu_dense_of(site)->why_not(
        &(bq_site){ .device = site->device, .problem = &largest, .layout = site->layout }, params);
}

/* Under uniform routing. The rows of an active expert are rarely a whole number, so two are mixed.
 */
static double estimate_us(const bq_site *site, const bq_params *params, int64_t tokens)
{
    const bq_family *dense = bq_cpu_dense_of(site);
    bq_geometry sizes = bq_problem_geometry(site->problem);
    double experts = (double)sizes.experts;
    double picks = (double)tokens * (double)sizes.picks;
    double active = experts * (1 - pow(1 - fmin(1, (double)sizes.picks / experts), (double)tokens));
    double rows = fmax(1, picks / active);
    double fraction = rows - floor(rows);
    double expert_us = 0;
    for (int64_t i = 0; i < sizes.parts; i++) {
        bq_problem part = bq_cpu_layer_part(site->problem, i);
        bq_site own = { .device = site->device, .problem = &part, .layout = site->layout };
        expert_us += (1 - fraction) * dense->estimate_us(&own, params, (int64_t)rows) +
                     fraction * dense->estimate_us(&own, params, (int64_t)rows + 1);
    }
    double row_cycles =
        (double)(sizes.inputs + sizes.outputs + (site->problem->function ? 10 * sizes.width : 0));
    if (site->problem->quantize_activations)
        row_cycles += 15 * (double)(sizes.inputs + site->problem->intermediate);
    return active * expert_us + picks * row_cycles / site->device->caps.clock_mhz;
}

/* A token's experts are added up in the order of their numbers, which is its own affair. */
static bool order(const bq_site *site, const bq_params *params, char name[BQ_ORDER_BYTES])
{
    return bq_cpu_dense_of(site)->order(site, params, name);
}

const bq_family *bq_cpu_layer_derive(const bq_family *dense, bq_cpu_layer *layer)
{
    layer->dense = dense;
    snprintf(layer->name, sizeof layer->name, "cpu_layer%s", dense->name + sizeof "cpu" - 1);
    snprintf(layer->code, sizeof layer->code, BQ_CODE "%s", dense->code);
    layer->family = (bq_family){
        .name = layer->name,
        .backend = dense->backend,
        .strategy = dense->strategy,
        .layouts = dense->layouts,
        .axes = dense->axes,
        .axis_count = dense->axis_count,
        .code = layer->code,
        .why_not = why_not,
        .estimate_us = estimate_us,
        .launch = bq_cpu_layer_launch,
        .library = dense->library,
        .workspace_bytes = bq_cpu_layer_workspace,
        .declines = dense->strategy == BQ_STRATEGY_RESIDENT ? bq_cpu_declines_narrow : NULL,
        .runs = RUNS | (dense->runs & BQ_RUNS_AFFINE_ONLY),
        .formats = dense->formats,
        .fields = bq_any_activation_format_or_fusion,
        .order = dense->order ? order : NULL,
    };
    return &layer->family;
}
