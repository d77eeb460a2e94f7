/*
 * The settings of compressed-tensors: groups of targets, each with a scheme. An exact name wins
 * over a regular expression, which wins over a class. Among expressions, the first as sorted wins.
 */
#include "checkpoint.h"

typedef struct target {
    const char *pattern;
    bq_scheme scheme;
} target;

static const struct {
    int bits;
    const char *strategy;
    int group_size;
    bq_format format;
} schemes[] = {
    { 8, "tensor", 0, BQ_FORMAT_FP8_TENSOR },   { 8, "channel", 0, BQ_FORMAT_FP8_CHANNEL },
    { 8, "group", 32, BQ_FORMAT_MXFP8 },        { 4, "group", 32, BQ_FORMAT_MXFP4 },
    { 4, "tensor_group", 16, BQ_FORMAT_NVFP4 }, { 4, "group", 16, BQ_FORMAT_NVFP4 },
};

/* An actorder of "weight" changes only how the codes were chosen. */
static bq_status read_integers(const json_t *weights, const char *packing, bq_scheme *scheme)
{
    const char *strategy = bq_json_text(weights, "strategy");
    long long bits = json_integer_value(json_object_get(weights, "num_bits"));
    long long group = json_integer_value(json_object_get(weights, "group_size"));
    if (*packing && !bq_is_one_of(packing, "pack-quantized mixed-precision"))
        return BQ_REFUSE("int%lld weights in the format \"%s\" are not supported; expected "
                         "pack-quantized",
                         bits, packing);
    if (*strategy ? !bq_is_one_of(strategy, "group channel") : !group)
        return BQ_REFUSE("int%lld weights with strategy \"%s\" are not supported; expected group "
                         "or channel",
                         bits, *strategy ? strategy : "tensor");
    group = bq_is_one_of(strategy, "channel") ? -1 : group;
    BQ_TRY(bq_integer_scheme(bits, group, !json_is_false(json_object_get(weights, "symmetric")),
                             scheme));
    scheme->reordered =
        group > 0 && (json_is_true(json_object_get(weights, "actorder")) ||
                      bq_is_one_of(bq_json_text(weights, "actorder"), "group dynamic"));
    return BQ_OK;
}

static bq_status read_scheme(const json_t *weights, const char *packing, bq_scheme *scheme)
{
    const char *type = bq_json_text(weights, "type"), *strategy = bq_json_text(weights, "strategy");
    long long bits = json_integer_value(json_object_get(weights, "num_bits"));
    long long group = json_integer_value(json_object_get(weights, "group_size"));
    if (!*type || strcmp(type, "int") == 0)
        return read_integers(weights, packing, scheme);
    if (strcmp(type, "float") != 0)
        return BQ_REFUSE("weights of type \"%s\" are not supported; expected float or int", type);
    if (json_is_false(json_object_get(weights, "symmetric")))
        return BQ_REFUSE("asymmetric floats are not supported");
    if (bits == 4 && *packing &&
        !bq_is_one_of(packing,
                      "??fp4-pack-quantized mixed-precision naive-quantized float-quantized dense"))
        return BQ_REFUSE("FP4 weights in the format \"%s\" are not supported", packing);
    if (group == 16 && bq_ends_with(bq_json_text(weights, "scale_dtype"), "uint8"))
        return BQ_REFUSE("a scale_dtype of uint8, which is E8M0, is not supported in groups of 16");
    if (bits == 8 && strcmp(strategy, "block") == 0)
        return bq_read_block_size(json_object_get(weights, "block_structure"), scheme);
    if (!*strategy)
        strategy = group > 0 ? "group" : group < 0 ? "channel" : "tensor";
    for (size_t i = 0; i < BQ_COUNT(schemes); i++) {
        if (bits == schemes[i].bits && strcmp(strategy, schemes[i].strategy) == 0 &&
            (!schemes[i].group_size || group == schemes[i].group_size)) {
            *scheme = bq_scheme_of(schemes[i].format);
            return BQ_OK;
        }
    }
    return BQ_REFUSE("float%lld weights with strategy \"%s\" and group_size %lld are not supported",
                     bits, strategy, group);
}

/* "dynamic" may also be "local": block scales are found under a stored tensor scale. */
static bq_activation_scheme read_activations(const json_t *inputs, const json_t *weights)
{
    if (strcmp(bq_json_text(inputs, "type"), "float") != 0 ||
        strcmp(bq_json_text(weights, "type"), "float") != 0 ||
        !json_equal(json_object_get(inputs, "num_bits"), json_object_get(weights, "num_bits")))
        return BQ_ACTIVATIONS_PLAIN;
    return json_is_true(json_object_get(inputs, "dynamic")) ? BQ_ACTIVATIONS_DYNAMIC
                                                            : BQ_ACTIVATIONS_CALIBRATED;
}

static bq_status read_group(const json_t *group, const char *packing, target **next)
{
    const json_t *weights = json_object_get(group, "weights");
    const json_t *targets = json_object_get(group, "targets");
    if (!json_is_array(targets))
        return BQ_REFUSE("expected a list of targets");
    if (!weights || json_is_null(weights))
        return BQ_OK;
    bq_scheme scheme;
    const char *own = bq_json_text(group, "format");
    BQ_TRY(read_scheme(weights, *own ? own : packing, &scheme));
    const json_t *inputs = json_object_get(group, "input_activations");
    bq_declare_activations(&scheme, read_activations(inputs, weights));
    if (strcmp(bq_json_text(inputs, "type"), "float") == 0 &&
        json_integer_value(json_object_get(inputs, "num_bits")) == 8)
        bq_declare_fp8_inputs(&scheme, json_integer_value(json_object_get(inputs, "group_size")));
    for (size_t i = 0; i < json_array_size(targets); i++) {
        if (!json_is_string(json_array_get(targets, i)))
            return BQ_REFUSE("expected its targets to be strings");
        *(*next)++ = (target){ json_string_value(json_array_get(targets, i)), scheme };
    }
    return BQ_OK;
}

static int by_pattern(const void *left, const void *right)
{
    return strcmp(((const target *)left)->pattern, ((const target *)right)->pattern);
}

static bq_status add_target(bq_rules *rules, const target *named)
{
    if (strcmp(named->pattern, "Linear") == 0)
        rules->defaults[BQ_MODULE_LINEAR] = rules->defaults[BQ_MODULE_HEAD] = named->scheme;
    else if (strcmp(named->pattern, "Embedding") == 0)
        rules->defaults[BQ_MODULE_EMBEDDING] = named->scheme;
    else
        return bq_add_rule(rules, BQ_MATCH_NAME, named->pattern, &named->scheme);
    return BQ_OK;
}

static bq_status read_groups(bq_rules *rules, json_t *groups, const char *packing, target *targets)
{
    target *end = targets;
    const char *name;
    json_t *group;
    json_object_foreach(groups, name, group)
    {
        BQ_TRY(bq_wrap(read_group(group, packing, &end), "config group \"%s\"", name));
    }
    qsort(targets, (size_t)(end - targets), sizeof *targets, by_pattern);
    for (const target *each = targets; each < end; each++)
        BQ_TRY(add_target(rules, each));
    return BQ_OK;
}

/* These versions of the library stored each of mxfp4's exponents 2 too low. */
static bq_status check_version(const json_t *settings, const json_t *group)
{
    const char *version = bq_json_text(settings, "version");
    const json_t *weights = json_object_get(group, "weights");
    if (bq_is_one_of(version, "0.12.* 0.13.0") && !json_object_get(settings, "provider") &&
        json_integer_value(json_object_get(weights, "num_bits")) == 4 &&
        json_integer_value(json_object_get(weights, "group_size")) == 32 &&
        strcmp(bq_json_text(weights, "type"), "float") == 0)
        return BQ_REFUSE("mxfp4 from version %s of compressed-tensors is not supported, since its "
                         "scales are 4 times too small",
                         version);
    return BQ_OK;
}

bq_status bq_read_compressed_tensors(bq_rules *rules, json_t *settings)
{
    const char *sparsity = bq_json_text(json_object_get(settings, "sparsity_config"), "format");
    if (*sparsity && strcmp(sparsity, "dense") != 0)
        return BQ_REFUSE("the sparsity format \"%s\" is not supported", sparsity);
    json_t *groups = json_object_get(settings, "config_groups"), *group;
    size_t count = 1;
    const char *name;
    json_object_foreach(groups, name, group)
    {
        BQ_TRY(check_version(settings, group));
        count += json_array_size(json_object_get(group, "targets"));
    }
    target *targets = calloc(count, sizeof *targets);
    if (!targets)
        return bq_no_memory();
    bq_status status = read_groups(rules, groups, bq_json_text(settings, "format"), targets);
    free(targets);
    return status == BQ_OK ? bq_add_skips(rules, BQ_MATCH_NAME, settings, "ignore") : status;
}
