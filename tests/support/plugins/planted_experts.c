/* cpu_layer_portable with a fault in each plan but the first, for the worker's check to find. */
#include "bq_plans.h"

enum { SOUND, NO_DOWN_BIAS, WRONG_ROUTING_WEIGHTS, WRONG_EXPERTS, OTHER_X, OTHER_INTERMEDIATES };

static const bq_axis axes[] = {
    BQ_AXIS("threads", 1),
    BQ_AXIS("fault", SOUND, NO_DOWN_BIAS, WRONG_ROUTING_WEIGHTS, WRONG_EXPERTS, OTHER_X,
            OTHER_INTERMEDIATES),
};

static const bq_family *sound(void)
{
    return bq_family_find("cpu_layer_portable");
}

static bq_site sound_site(const bq_site *site)
{
    bq_site own = *site;
    own.family = sound();
    return own;
}

static const char *why_not(const bq_site *site, const bq_params *params)
{
    if (params->values[1] >= OTHER_X && !site->problem->quantize_activations)
        return "the fault is in quantizing";
    bq_site own = sound_site(site);
    return sound()->why_not(&own, params);
}

static double estimate_us(const bq_site *site, const bq_params *params, int64_t tokens)
{
    bq_site own = sound_site(site);
    return 2 * sound()->estimate_us(&own, params, tokens) + params->values[1];
}

static bq_status load(bq_instance *instance)
{
    instance->site.family = sound();
    return BQ_OK;
}

static size_t workspace_bytes(const bq_instance *instance, int64_t tokens)
{
    return sound()->workspace_bytes(instance, tokens);
}

/* The worker pads its arrays, so reading one element further on is safe. */
static bq_status launch(const bq_instance *instance, const bq_call *call, bq_stream stream)
{
    int fault = instance->params.values[1];
    bq_call changed = *call;
    changed.down_bias = fault == NO_DOWN_BIAS ? NULL : call->down_bias;
    changed.routing_weights += fault == WRONG_ROUTING_WEIGHTS;
    changed.ids += fault == WRONG_EXPERTS;
    changed.x_tensor_scale = fault == OTHER_X ? NULL : call->x_tensor_scale;
    changed.intermediate_tensor_scale =
        fault == OTHER_INTERMEDIATES ? NULL : call->intermediate_tensor_scale;
    return sound()->launch(instance, &changed, stream);
}

static const bq_family planted = {
    .name = "planted_moe",
    .backend = "cpu",
    .layouts = (const char *const[]){ "cpu_rows.1", NULL },
    .axes = axes,
    .axis_count = BQ_COUNT(axes),
    .code = "1",
    .why_not = why_not,
    .estimate_us = estimate_us,
    .launch = launch,
    .load = load,
    .workspace_bytes = workspace_bytes,
    .runs = BQ_RUNS_MOE | BQ_RUNS_QUANTIZED,
};

BQ_API const bq_plugin bq_plugin_entry;
const bq_plugin bq_plugin_entry = {
    .version = BQ_PLUGIN_VERSION,
    .families = (const bq_family *const[]){ &planted, NULL },
};
