/* cpu_embedding with a fault in each plan but the first, for the worker's check to find. */
#include "bq_plans.h"

enum { SOUND, REPEATS_A_ROW, SKIPS_THE_LAST_TOKEN };

static const bq_axis axes[] = {
    BQ_AXIS("threads", 1),
    BQ_AXIS("fault", SOUND, REPEATS_A_ROW, SKIPS_THE_LAST_TOKEN),
};

static const char *why_not(const bq_site *site, const bq_params *params)
{
    return bq_family_find("cpu_embedding")->why_not(site, params);
}

static double estimate_us(const bq_site *site, const bq_params *params, int64_t tokens)
{
    return (double)(tokens + params->values[1]);
}

static bq_status launch(const bq_instance *instance, const bq_call *call, bq_stream stream)
{
    const bq_family *sound = bq_family_find("cpu_embedding");
    int fault = instance->params.values[1];
    bq_call changed = *call;
    changed.tokens -= fault == SKIPS_THE_LAST_TOKEN;
    BQ_TRY(sound->launch(instance, &changed, stream));
    changed.tokens = 1;
    changed.ids++;
    return fault == REPEATS_A_ROW ? sound->launch(instance, &changed, stream) : BQ_OK;
}

static const bq_family planted = {
    .name = "planted_embedding",
    .backend = "cpu",
    .layouts = (const char *const[]){ "cpu_rows.1", NULL },
    .axes = axes,
    .axis_count = BQ_COUNT(axes),
    .code = "1",
    .why_not = why_not,
    .estimate_us = estimate_us,
    .launch = launch,
    .runs = BQ_RUNS_EMBEDDING,
};

BQ_API const bq_plugin bq_plugin_entry;
const bq_plugin bq_plugin_entry = {
    .version = BQ_PLUGIN_VERSION,
    .families = (const bq_family *const[]){ &planted, NULL },
};
