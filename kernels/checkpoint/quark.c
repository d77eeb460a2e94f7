/* AMD Quark's settings: a global scheme, overridden by class and then by wildcard. */
#include "bq_format.h"
#include "checkpoint.h"

static const struct {
    const char *dtype, *granularity;
    int group_size;
    const char *scale_formats; /* that may be named */
    bq_format format;
} schemes[] = {
    { "fp8_e4m3", "per_tensor", 0, "float* e8m0", BQ_FORMAT_FP8_TENSOR },
    { "fp8_e4m3", "per_channel", 0, "float* e8m0", BQ_FORMAT_FP8_CHANNEL },
    { "fp8_e4m3", "per_group", 32, "e8m0", BQ_FORMAT_MXFP8 },
    { "fp4", "per_group", 32, "e8m0", BQ_FORMAT_MXFP4 },
    { "fp4", "per_group", 16, "float* e4m3", BQ_FORMAT_NVFP4 },
};

/* The scales of a square matrix have the same shape along either axis. */
static bq_status check_axis(const json_t *weight, const char *unit)
{
    const json_t *given = json_object_get(weight, "ch_axis");
    long long axis = json_integer_value(given);
    bool columns = axis == 1 || axis == -1;
    if (json_is_integer(given) && strcmp(unit, columns ? "per_channel" : "per_group") == 0)
        return BQ_REFUSE("%s weights with a ch_axis of %lld are not supported", unit, axis);
    return BQ_OK;
}

static bq_status read_weights(const bq_rules *rules, const json_t *entry, bq_scheme *scheme)
{
    const json_t *weight = json_object_get(entry, "weight");
    *scheme = rules->plain;
    if (bq_is_set(json_object_get(entry, "bias")))
        return BQ_REFUSE("a quantized bias is not supported");
    if (!weight || json_is_null(weight))
        return BQ_OK;
    bool two_stages = json_array_size(weight) > 1; /* the second quantizes the first's scales */
    if (json_is_false(json_object_get(json_array_get(weight, 1), "is_scale_quant")))
        return BQ_REFUSE("weights that are quantized twice are not supported");
    const char *second = bq_json_text(json_array_get(weight, 1), "dtype");
    if (*second && strcmp(second, "fp8_e4m3") != 0)
        return BQ_REFUSE("%s scales are not supported; expected fp8_e4m3", second);
    if (json_is_array(weight))
        weight = json_array_get(weight, 0);
    const char *dtype = bq_json_text(weight, "dtype"), *unit = bq_json_text(weight, "qscheme");
    long long group = json_integer_value(json_object_get(weight, "group_size"));
    const char *scales = bq_json_text(weight, "scale_format");
    BQ_TRY(check_axis(weight, unit));
    if (!two_stages && strcmp(dtype, "fp8_e4m3") == 0 && strcmp(unit, "per_block") == 0)
        return bq_read_block_size(json_object_get(weight, "block_size"), scheme);
    for (size_t i = 0; i < BQ_COUNT(schemes); i++) {
        if (strcmp(dtype, schemes[i].dtype) == 0 && strcmp(unit, schemes[i].granularity) == 0 &&
            (!schemes[i].group_size || group == schemes[i].group_size) &&
            (!two_stages || schemes[i].format == BQ_FORMAT_NVFP4)) {
            if (*scales && !bq_is_one_of(scales, schemes[i].scale_formats))
                return BQ_REFUSE("scale_format \"%s\" is not supported for %s weights with a "
                                 "group_size of %lld",
                                 scales, dtype, group);
            *scheme = bq_scheme_of(schemes[i].format);
            return BQ_OK;
        }
    }
    return BQ_REFUSE("%s weights with qscheme \"%s\" and group_size %lld%s are not supported",
                     dtype, unit, group, two_stages ? ", in two stages," : "");
}

/* Weights and inputs each have a stage, or a list of stages, of which the last may be calibrated.
 */
static bq_status read_scheme(const bq_rules *rules, const json_t *entry, bq_scheme *scheme)
{
    BQ_TRY(read_weights(rules, entry, scheme));
    const json_t *inputs = json_object_get(entry, "input_tensors");
    size_t stages = json_array_size(inputs);
    const json_t *first = stages ? json_array_get(inputs, 0) : inputs;
    const json_t *last = stages ? json_array_get(inputs, stages - 1) : inputs;
    const char *dtype = bq_format_describe(scheme->format)->code_bits == 4 ? "fp4" : "fp8_e4m3";
    if (scheme->storage == BQ_STORAGE_FORMAT && strcmp(bq_json_text(first, "dtype"), dtype) == 0)
        bq_declare_activations(scheme, json_is_true(json_object_get(last, "is_dynamic"))
                                           ? BQ_ACTIVATIONS_DYNAMIC
                                           : BQ_ACTIVATIONS_CALIBRATED);
    if (strcmp(bq_json_text(first, "dtype"), "fp8_e4m3") == 0)
        bq_declare_fp8_inputs(scheme, json_integer_value(json_object_get(first, "group_size")));
    return BQ_OK;
}

/* Most algorithms end up folded into the weights. Some rotations have to run with the model. */
static bq_status check_algorithm(json_t *algorithm)
{
    static const char *const online[] = { "online_r1_rotation", "r3", "r4" };
    const char *name = bq_json_text(algorithm, "name");
    if (!bq_is_one_of(name,
                      "rotation quarot smooth autosmoothquant awq gptq gptaq autoround qronos"))
        return BQ_REFUSE("the algorithm \"%s\" is not supported", name);
    for (size_t i = 0; i < BQ_COUNT(online); i++)
        if (bq_is_set(json_object_get(algorithm, online[i])))
            return BQ_REFUSE("an online rotation (%s) is not supported", online[i]);
    json_t *more = json_object_get(algorithm, "online_config");
    if (bq_is_set(json_object_get(more, "online_rotation_layers")))
        return BQ_REFUSE("an online rotation (online_rotation_layers) is not supported");
    return BQ_OK;
}

bq_status bq_read_quark(bq_rules *rules, json_t *settings)
{
    json_t *algorithms = json_object_get(settings, "algo_config");
    if (json_object_size(algorithms)) /* before it became a list */
        BQ_TRY(bq_wrap(check_algorithm(algorithms), "algo_config"));
    for (size_t i = 0; i < json_array_size(algorithms); i++)
        BQ_TRY(bq_wrap(check_algorithm(json_array_get(algorithms, i)), "algo_config"));

    const json_t *linear =
        json_object_get(json_object_get(settings, "layer_type_quant_config"), "Linear");
    if (!linear)
        linear = json_object_get(settings, "global_quant_config");
    BQ_TRY(read_scheme(rules, linear, &rules->defaults[BQ_MODULE_LINEAR]));
    rules->defaults[BQ_MODULE_HEAD] = rules->defaults[BQ_MODULE_LINEAR];

    json_t *layers = json_object_get(settings, "layer_quant_config"), *layer;
    const char *pattern;
    json_object_foreach(layers, pattern, layer)
    {
        bq_scheme scheme;
        BQ_TRY(bq_wrap(read_scheme(rules, layer, &scheme), "modules \"%s\"", pattern));
        BQ_TRY(bq_add_rule(rules, BQ_MATCH_PATH, pattern, &scheme));
    }
    return bq_add_skips(rules, BQ_MATCH_PATH, settings, "exclude");
}
