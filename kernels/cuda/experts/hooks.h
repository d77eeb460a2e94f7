/* The hooks of a family for experts. The file that includes this defines recipe_for. */
#ifndef BQ_CUDA_EXPERTS_HOOKS_H
#define BQ_CUDA_EXPERTS_HOOKS_H

#include "cuda/experts/experts.h"

static bq_recipe recipe_for(const bq_site *site);

static const char *why_not(const bq_site *site, const bq_params *params)
{
    return bq_chain_why_not(recipe_for(site), site, params);
}

static double estimate_us(const bq_site *site, const bq_params *params, int64_t tokens)
{
    return bq_chain_estimate_us(recipe_for(site), site, params, tokens);
}

static void propose(const bq_site *site, bq_proposals *proposals)
{
    bq_chain_propose(recipe_for(site), site, proposals);
}

static size_t sources(const bq_site *site, const bq_params *params,
                      bq_source_text sources[BQ_MAX_KERNELS])
{
    return bq_chain_sources(recipe_for(site), site, params, sources);
}

static bq_status load(bq_instance *instance)
{
    return bq_chain_load(recipe_for(&instance->site), instance);
}

/* The members that the families have in common. */
#define BQ_CHAIN_MEMBERS                                                                           \
    .backend = "cuda", .axes = axes, .axis_count = BQ_COUNT(axes), .why_not = why_not,             \
    .estimate_us = estimate_us, .launch = bq_chain_launch, .propose = propose, .sources = sources, \
    .load = load, .unload = bq_chain_unload, .workspace_bytes = bq_chain_workspace_bytes,          \
    .staging_bytes = bq_chain_staging_bytes

enum {
    BQ_RUNS_SLOTS = BQ_RUNS_BATCHED | BQ_RUNS_GATHER | BQ_RUNS_MOE,
    BQ_RUNS_CHAINS = BQ_RUNS_SLOTS | BQ_RUNS_GROUPED | BQ_RUNS_DENSE_EPILOGUE,
};

#endif
