/* cpu_gradient with a fault in each plan but the first, for five experts of which the second is
 * empty. */
#include <string.h>

#include "bq_plans.h"

enum { SOUND, OTHER_MODE, ONE_TOKEN_MISPLACED, NEARLY_ZERO };

static const bq_axis axes[] = {
    BQ_AXIS("threads", 1),
    BQ_AXIS("tile", 32),
    BQ_AXIS("fault", SOUND, OTHER_MODE, ONE_TOKEN_MISPLACED, NEARLY_ZERO),
};

static const char *why_not(const bq_site *site, const bq_params *params)
{
    return site->problem->experts == 5 ? NULL : "needs five experts";
}

static double estimate_us(const bq_site *site, const bq_params *params, int64_t tokens)
{
    return 1e3 * (double)tokens + params->values[2];
}

static size_t workspace_bytes(const bq_instance *instance, int64_t tokens)
{
    return bq_family_find("cpu_gradient")->workspace_bytes(instance, tokens);
}

static bq_status launch(const bq_instance *instance, const bq_call *call, bq_stream stream)
{
    int fault = instance->params.values[2];
    bq_problem problem = *instance->site.problem;
    bq_instance other = *instance;
    other.site.problem = &problem;
    if (fault == OTHER_MODE)
        problem.backward_override = BQ_BACKWARD_DEQUANTIZED;
    int32_t offsets[6];
    memcpy(offsets, call->offsets, sizeof offsets);
    offsets[4] += fault == ONE_TOKEN_MISPLACED;
    bq_call changed = *call;
    changed.offsets = offsets;
    BQ_TRY(bq_family_find("cpu_gradient")->launch(&other, &changed, stream));
    if (fault == NEARLY_ZERO)
        ((uint16_t *)call->y)[problem.n * problem.k] = 1;
    return BQ_OK;
}

static const bq_family planted = {
    .name = "planted_gradient",
    .backend = "cpu",
    .layouts = (const char *const[]){ "cpu_rows.1", NULL },
    .axes = axes,
    .axis_count = BQ_COUNT(axes),
    .code = "1",
    .runs = BQ_RUNS_GRADIENTS,
    .why_not = why_not,
    .estimate_us = estimate_us,
    .launch = launch,
    .workspace_bytes = workspace_bytes,
};

BQ_API const bq_plugin bq_plugin_entry;
const bq_plugin bq_plugin_entry = {
    .version = BQ_PLUGIN_VERSION,
    .families = (const bq_family *const[]){ &planted, NULL },
};
