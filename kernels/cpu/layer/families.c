/*
 * One cpu_layer family for each dense family, with its axes. All of an expert's matmuls take the
 * same parameters.
 */
#include "code_hashes.h"
#include "cpu/blas.h"
#include "cpu/layer/layer.h"

enum {
    RUNS = BQ_RUNS_DENSE_EPILOGUE | BQ_RUNS_BATCHED | BQ_RUNS_GROUPED | BQ_RUNS_GATHER |
           BQ_RUNS_MOE | BQ_RUNS_QUANTIZED | BQ_RUNS_PLAIN_IF_QUANTIZED
};

#define SHARED_MEMBERS                                                                             \
    .backend = "cpu", .launch = bq_cpu_layer_launch, .workspace_bytes = bq_cpu_layer_workspace

/* A tile that is needlessly large for one matmul still runs it, and may suit the other. */
static const char *why_not(const bq_family *dense, const bq_site *site, const bq_params *params)
{
    bq_problem largest = bq_cpu_layer_part(site->problem, 0);
    if (site->problem->op == BQ_OP_MOE) {
        largest.n = largest.n > site->problem->hidden ? largest.n : site->problem->hidden;
        largest.k =
            largest.k > site->problem->intermediate ? largest.k : site->problem->intermediate;
    }
    return dense->why_not(
        &(bq_site){ .device = site->device, .problem = &largest, .layout = site->layout }, params);
}

/* Under uniform routing. The rows of an active expert are rarely a whole number, so two are mixed.
 */
static double estimate_us(const bq_family *dense, const bq_site *site, const bq_params *params,
                          int64_t tokens)
{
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

static const char *inline_why_not(const bq_site *site, const bq_params *params)
{
    return why_not(&bq_cpu_inline, site, params);
}

static double inline_estimate_us(const bq_site *site, const bq_params *params, int64_t tokens)
{
    return estimate_us(&bq_cpu_inline, site, params, tokens);
}

static bq_status inline_load(bq_instance *instance)
{
    instance->state = (void *)&bq_cpu_inline;
    return BQ_OK;
}

const bq_family bq_cpu_layer_inline = {
    .name = "cpu_layer_inline",
    .strategy = BQ_STRATEGY_INLINE,
    .layouts = bq_cpu_rows_only,
    .axes = bq_cpu_inline_axes,
    .axis_count = BQ_COUNT(bq_cpu_inline_axes),
    .code = BQ_CODE,
    .runs = RUNS,
    .why_not = inline_why_not,
    .estimate_us = inline_estimate_us,
    .load = inline_load,
    SHARED_MEMBERS,
};

static const char *portable_why_not(const bq_site *site, const bq_params *params)
{
    return why_not(&bq_cpu_portable, site, params);
}

static double portable_estimate_us(const bq_site *site, const bq_params *params, int64_t tokens)
{
    return estimate_us(&bq_cpu_portable, site, params, tokens);
}

static bq_status portable_load(bq_instance *instance)
{
    instance->state = (void *)&bq_cpu_portable;
    return BQ_OK;
}

const bq_family bq_cpu_layer_portable = {
    .name = "cpu_layer_portable",
    .strategy = BQ_STRATEGY_INLINE,
    .layouts = bq_cpu_rows_only,
    .axes = bq_cpu_portable_axes,
    .axis_count = BQ_COUNT(bq_cpu_portable_axes),
    .code = BQ_CODE,
    .runs = RUNS | BQ_RUNS_AFFINE,
    .why_not = portable_why_not,
    .estimate_us = portable_estimate_us,
    .load = portable_load,
    SHARED_MEMBERS,
};

static const char *affine_why_not(const bq_site *site, const bq_params *params)
{
    return why_not(&bq_cpu_affine, site, params);
}

static double affine_estimate_us(const bq_site *site, const bq_params *params, int64_t tokens)
{
    return estimate_us(&bq_cpu_affine, site, params, tokens);
}

static bq_status affine_load(bq_instance *instance)
{
    instance->state = (void *)&bq_cpu_affine;
    return BQ_OK;
}

const bq_family bq_cpu_layer_affine = {
    .name = "cpu_layer_affine",
    .strategy = BQ_STRATEGY_INLINE,
    .layouts = bq_cpu_rows_only,
    .axes = bq_cpu_affine_axes,
    .axis_count = BQ_COUNT(bq_cpu_affine_axes),
    .code = BQ_CODE,
    .runs = RUNS | BQ_RUNS_AFFINE_ONLY,
    .why_not = affine_why_not,
    .estimate_us = affine_estimate_us,
    .load = affine_load,
    SHARED_MEMBERS,
};

static const char *dequant_why_not(const bq_site *site, const bq_params *params)
{
    return why_not(&bq_cpu_dequant, site, params);
}

static double dequant_estimate_us(const bq_site *site, const bq_params *params, int64_t tokens)
{
    return estimate_us(&bq_cpu_dequant, site, params, tokens);
}

static bq_status dequant_load(bq_instance *instance)
{
    instance->state = (void *)&bq_cpu_dequant;
    return BQ_OK;
}

const bq_family bq_cpu_layer_dequant = {
    .name = "cpu_layer_dequant",
    .strategy = BQ_STRATEGY_DEQUANT,
    .layouts = bq_cpu_rows_only,
    .axes = bq_cpu_dequant_axes,
    .axis_count = BQ_COUNT(bq_cpu_dequant_axes),
    .code = BQ_CODE,
    .runs = RUNS | BQ_RUNS_AFFINE,
    .why_not = dequant_why_not,
    .estimate_us = dequant_estimate_us,
    .load = dequant_load,
    .library = bq_blas_library,
    SHARED_MEMBERS,
};

static const char *resident_why_not(const bq_site *site, const bq_params *params)
{
    return why_not(&bq_cpu_resident, site, params);
}

static double resident_estimate_us(const bq_site *site, const bq_params *params, int64_t tokens)
{
    return estimate_us(&bq_cpu_resident, site, params, tokens);
}

static bq_status resident_load(bq_instance *instance)
{
    instance->state = (void *)&bq_cpu_resident;
    return BQ_OK;
}

const bq_family bq_cpu_layer_resident = {
    .name = "cpu_layer_resident",
    .strategy = BQ_STRATEGY_RESIDENT,
    .layouts = (const char *const[]){ CPU_RESIDENT_LAYOUT, NULL },
    .axes = bq_cpu_resident_axes,
    .axis_count = BQ_COUNT(bq_cpu_resident_axes),
    .code = BQ_CODE,
    .runs = RUNS | BQ_RUNS_AFFINE,
    .why_not = resident_why_not,
    .estimate_us = resident_estimate_us,
    .load = resident_load,
    .library = bq_blas_library,
    .declines = bq_cpu_declines_narrow,
    SHARED_MEMBERS,
};
