/* A layout of decoded floats, and a family on it with a right plan and a wrong one. */
#include <bq_family.h>

static size_t bytes(const bq_problem *problem)
{
    return (size_t)(problem->n * problem->k) * sizeof(float);
}

static bq_status survey(const bq_site *site, const bq_tensor *tensor, bq_survey *found,
                        bq_stream stream)
{
    (void)site, (void)found, (void)stream;
    return bq_tensor_check(tensor);
}

static bq_status pack(const bq_site *site, const bq_tensor *tensor, const bq_survey *found,
                      void *packed, bq_stream stream)
{
    (void)site, (void)found, (void)stream;
    bq_tensor on_host = *tensor;
    on_host.on_device = false;
    return bq_dequantize(&on_host, 0, tensor->n, packed);
}

static const char *why_not(const bq_site *site, const bq_params *params)
{
    (void)params;
    return site->problem->activation == BQ_DTYPE_F32 ? NULL : "it takes only floats";
}

static double estimate_us(const bq_site *site, const bq_params *params, int64_t tokens)
{
    return (double)(tokens * site->problem->n * params->values[0]);
}

static bq_status launch(const bq_instance *instance, const bq_call *call, bq_stream stream)
{
    (void)stream;
    int64_t n = instance->site.problem->n, k = instance->site.problem->k;
    const float *weights = call->weights, *x = call->x, *bias = call->bias;
    for (int64_t token = 0; token < call->tokens; token++) {
        for (int64_t row = 0; row < n; row++) {
            double sum = bias ? bias[row] : 0;
            for (int64_t column = 0; column < k; column += instance->params.values[0])
                sum += (double)weights[row * k + column] * x[token * call->x_stride + column];
            ((float *)call->y)[token * call->y_stride + row] = (float)sum;
        }
    }
    return BQ_OK;
}

static const bq_layout layout = {
    .name = "release_floats.1", .backend = "cpu", .bytes = bytes, .survey = survey, .pack = pack
};

static const bq_axis axes[] = { BQ_AXIS("step", 1, 2) };

static const bq_family family = {
    .name = "release_floats",
    .backend = "cpu",
    .strategy = BQ_STRATEGY_INLINE,
    .layouts = (const char *const[]){ "release_floats.1", NULL },
    .axes = axes,
    .axis_count = BQ_COUNT(axes),
    .code = "1",
    .last_resort = true,
    .why_not = why_not,
    .estimate_us = estimate_us,
    .launch = launch,
};

BQ_API const bq_plugin bq_plugin_entry;
const bq_plugin bq_plugin_entry = {
    .version = 1,
    .families = (const bq_family *const[]){ &family, NULL },
    .layouts = (const bq_layout *const[]){ &layout, NULL },
};
