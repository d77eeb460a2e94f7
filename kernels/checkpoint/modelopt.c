/* NVIDIA ModelOpt's settings: one algorithm with exclusions, or one for each module. */
#include <strings.h>

#include "bq_format.h"
#include "checkpoint.h"

static const struct {
    const char *name;
    bq_format format;
    bq_activation_scheme activations;
} algorithms[] = {
    { "FP8", BQ_FORMAT_FP8_TENSOR, BQ_ACTIVATIONS_CALIBRATED },
    { "W8A16_FP8", BQ_FORMAT_FP8_TENSOR, BQ_ACTIVATIONS_PLAIN },
    { "FP8_PER_CHANNEL_PER_TOKEN", BQ_FORMAT_FP8_CHANNEL, BQ_ACTIVATIONS_DYNAMIC },
    { "FP8_PB_WO", BQ_FORMAT_FP8_BLOCK, BQ_ACTIVATIONS_PLAIN },
    { "FP8_BLOCK_SCALES", BQ_FORMAT_FP8_BLOCK, BQ_ACTIVATIONS_DYNAMIC },
    { "MXFP8", BQ_FORMAT_MXFP8, BQ_ACTIVATIONS_DYNAMIC },
    { "MXFP4", BQ_FORMAT_MXFP4, BQ_ACTIVATIONS_DYNAMIC },
    { "W4A8_MXFP4_FP8", BQ_FORMAT_MXFP4, BQ_ACTIVATIONS_PLAIN },
    { "W4A16_MXFP4", BQ_FORMAT_MXFP4, BQ_ACTIVATIONS_PLAIN },
    { "W4A8_NVFP4_FP8", BQ_FORMAT_NVFP4, BQ_ACTIVATIONS_PLAIN },
    { "NVFP4", BQ_FORMAT_NVFP4, BQ_ACTIVATIONS_CALIBRATED },
    { "W4A16_NVFP4", BQ_FORMAT_NVFP4, BQ_ACTIVATIONS_PLAIN },
};

static bq_status read_algorithm(bq_rules *rules, json_t *settings, bq_scheme *scheme)
{
    const char *name = bq_json_text(settings, "quant_algo");
    json_int_t group = json_integer_value(json_object_get(settings, "group_size"));
    for (size_t i = 0; i < BQ_COUNT(algorithms); i++) {
        if (strcasecmp(name, algorithms[i].name) != 0)
            continue;
        *scheme = bq_scheme_of(algorithms[i].format);
        bq_declare_activations(scheme, algorithms[i].activations);
        if (strncasecmp(name, "W4A8", strlen("W4A8")) == 0)
            bq_declare_fp8_inputs(scheme, 0);
        long long columns = bq_format_describe(scheme->format)->block_columns;
        if (columns && group > 0 && group != columns)
            return BQ_REFUSE("%s with a group_size of %lld is not supported; expected %lld", name,
                             (long long)group, columns);
        json_t *size = json_object_get(settings, "weight_block_size");
        bool has_blocks = scheme->format == BQ_FORMAT_FP8_BLOCK && bq_is_set(size);
        return has_blocks ? bq_read_block_size(size, &(bq_scheme){ 0 }) : BQ_OK;
    }
    return bq_admit_unfamiliar(rules, settings, "quant_algo", scheme);
}

bq_status bq_read_modelopt_layers(bq_rules *rules, json_t *settings)
{
    json_t *layers = json_object_get(settings, "quantized_layers"), *layer;
    const char *name;
    json_object_foreach(layers, name, layer)
    {
        bq_scheme scheme;
        BQ_TRY(bq_wrap(read_algorithm(rules, layer, &scheme), "module \"%s\"", name));
        BQ_TRY(bq_add_rule(rules, BQ_MATCH_BELOW, name, &scheme));
    }
    return BQ_OK;
}

bq_status bq_read_modelopt(bq_rules *rules, json_t *settings)
{
    if (json_is_object(json_object_get(settings, "quantization")))
        settings = json_object_get(settings, "quantization");
    if (json_is_null(json_object_get(settings, "quant_algo")))
        return BQ_OK; /* only the KV cache is quantized */
    if (strcasecmp(bq_json_text(settings, "quant_algo"), "MIXED_PRECISION") != 0) {
        BQ_TRY(read_algorithm(rules, settings, &rules->defaults[BQ_MODULE_LINEAR]));
        rules->defaults[BQ_MODULE_HEAD] = rules->defaults[BQ_MODULE_LINEAR];
    }
    BQ_TRY(bq_read_modelopt_layers(rules, settings));
    BQ_TRY(bq_add_skips(rules, BQ_MATCH_PATH, settings, "exclude_modules"));
    return bq_add_skips(rules, BQ_MATCH_PATH, settings, "ignore");
}
