/*
 * Tensors that are no module's codes or scales. One that lies under a quantized module is known to
 * leave its weights alone, or else it is refused: whoever wrote it there meant it to be applied.
 */
#include "checkpoint.h"

/* Part of a module's quantization, though decoding does not need them. */
static const char *const input_scales[] = {
    "input_scale", "input_scale_2", "input_global_scale",          "activation_scale",
    "qscale_act",  "scale_input",   "_weight_act_per_tensor_scale"
};
static const char *const companions[] = { "input_scale_ub", "input_zero_point", "weight_shape",
                                          "comfy_quant" };

/* The model's own, which apply to the product: biases, and the scales of the KV cache. */
static const char *const bystanders[] = {
    "bias",
    "e_score_correction_bias",
    "expert_bias",
    "q_scale",
    "k_scale",
    "v_scale",
    "kv_scale",
    "k_bias",
    "v_bias",
    "output_scale",
    "output_zero_point",
};

/* Tensors that only schemes outside libbq have. They are refused beside plain weights too. */
static const struct {
    const char *suffix, *scheme;
} foreign[] = {
    { ".weight.absmax", "bitsandbytes" },  { ".weight_codebook", "a codebook" },
    { ".pre_quant_scale", "AWQ scaling" }, { ".input_rotation", "a rotation of the input" },
    { ".svdquant_lora_a", "SVDQuant" },
};

bq_status bq_refuse_foreign(const bq_array *array)
{
    for (size_t i = 0; i < BQ_COUNT(foreign); i++)
        if (bq_ends_with(array->name, foreign[i].suffix))
            return BQ_REFUSE("it belongs to a scheme that is not supported: %s", foreign[i].scheme);
    return bq_ends_with(array->name, ".comfy_quant") ? bq_check_comfy_marker(array) : BQ_OK;
}

static bool is_among(const char *word, const char *const *words, size_t count)
{
    while (count && strcmp(word, words[count - 1]) != 0)
        count--;
    return count;
}

/* "P.leaf" is under P. So is "P_leaf", where P is a parameter itself, and has no "P.weight". */
static bq_module *find_owner(const bq_checkpoint *checkpoint, const char *name)
{
    char path[BQ_MAX_NAME_BYTES + 1];
    for (int end = snprintf(path, sizeof path, "%s", name); --end > 0;) {
        if (name[end] != '.' && name[end] != '_')
            continue;
        path[end] = '\0';
        const bq_module *module = bq_checkpoint_find_module(checkpoint, path);
        if (module && strcmp(module->codes->name, name) != 0 &&
            (name[end] == '.' || module->codes->name[end] != '.'))
            return (bq_module *)module;
    }
    return NULL;
}

static bq_status account_for(bq_module *owner, bq_array *array)
{
    const char *leaf = array->name + strlen(owner->name) + 1;
    if (is_among(leaf, bystanders, BQ_COUNT(bystanders)))
        return BQ_OK;
    if (owner->scheme->storage == BQ_STORAGE_PLAIN) {
        owner->extra = array;
        return BQ_OK;
    }
    bool scales_inputs = is_among(leaf, input_scales, BQ_COUNT(input_scales));
    if (!scales_inputs && !is_among(leaf, companions, BQ_COUNT(companions)))
        return BQ_REFUSE("it is not supported, and may change the result of the quantized module "
                         "\"%s\"",
                         owner->name);
    array->module = owner;
    if (scales_inputs && bq_array_is_float(array, NULL) && bq_is_one_for_each_matrix(owner, array))
        owner->input_scale = array;
    return BQ_OK;
}

/* A model that Python saved lists the formats whose layers quantized their activations. */
static bool is_saved_with_activations(const bq_checkpoint *checkpoint, const bq_scheme *scheme)
{
    const json_t *formats = json_object_get(checkpoint->settings, "quantized_activations");
    for (size_t i = 0; scheme->storage == BQ_STORAGE_FORMAT && i < json_array_size(formats); i++) {
        const char *name = json_string_value(json_array_get(formats, i));
        if (name && strcmp(name, bq_format_name((int)scheme->format)) == 0)
            return !bq_format_is_integer(scheme->format);
    }
    return false;
}

/* FP8 can do without a scale that is missing. nvfp4's block scales may not reach far enough. */
static void settle_activations(const bq_checkpoint *checkpoint, bq_stored_module *stored)
{
    bq_scheme *scheme = &stored->scheme;
    const json_t *saved = json_object_get(checkpoint->settings, "activation_formats");
    bq_format inputs;
    if (saved &&
        bq_format_find(bq_json_text(saved, bq_format_name((int)scheme->format)), &inputs) == BQ_OK)
        bq_declare_fp8_inputs(scheme, bq_format_describe(inputs)->block_columns);
    if (is_saved_with_activations(checkpoint, scheme))
        bq_declare_activations(scheme, stored->module.input_scale ? BQ_ACTIVATIONS_CALIBRATED
                                                                  : BQ_ACTIVATIONS_DYNAMIC);
    if (scheme->activations == BQ_ACTIVATIONS_CALIBRATED && !stored->module.input_scale)
        scheme->activations =
            scheme->format == BQ_FORMAT_NVFP4 ? BQ_ACTIVATIONS_PLAIN : BQ_ACTIVATIONS_DYNAMIC;
}

/* Integers may be a mask or a table, unless their name or the tensor after them says otherwise. */
static bool holds_codes(const bq_array *array, const bq_array *next)
{
    static const char *const endings[] = { ".weight", ".weight_packed", "_blocks",
                                           ".blocks", "_proj",          "_qdata" };
    if (array->rank < 2 ||
        (array->element_bits > 8 && !bq_array_is(array, "U32") && !bq_array_is(array, "I32")))
        return false;
    for (size_t i = 0; i < BQ_COUNT(endings); i++)
        if (bq_ends_with(array->name, endings[i]))
            return true;
    return array->dtype[0] == 'F' ||
           (next && strncmp(next->name, array->name, strlen(array->name)) == 0 &&
            strpbrk(next->name + strlen(array->name), "._") == next->name + strlen(array->name));
}

/* Codes with no scales, and scales with no codes, would otherwise pass for ordinary tensors. */
static bq_status refuse_stray(const bq_checkpoint *checkpoint, const bq_array *array,
                              const bq_array *next)
{
    static const char *const scales[] = { "_scale_inv",      ".weight_scale",
                                          ".weight_scale_2", ".weight_global_scale",
                                          "_proj_scales",    ".scales",
                                          ".qscale_weight",  "._weight_scale" };
    bool quantized = strcmp(checkpoint->dialect, "none") != 0;
    for (size_t i = 0; quantized && i < BQ_COUNT(scales); i++)
        if (bq_ends_with(array->name, scales[i]))
            return BQ_REFUSE("it holds scales, but their quantized weights are missing");
    if (bq_is_one_of(array->name, "*.qweight *.qzeros *.weight_g_idx *.weight_zero_point"))
        return BQ_REFUSE("it belongs to packed integers, whose codes or scales are missing");
    if (holds_codes(array, next))
        return BQ_REFUSE(
            "it holds %s codes, but its scale tensor is missing or has an unknown name",
            array->dtype);
    return BQ_OK;
}

bq_status bq_account_for_extras(bq_checkpoint *checkpoint)
{
    for (size_t i = 0; i < checkpoint->array_count; i++) {
        bq_array *array = &checkpoint->arrays[i]->array;
        if (array->module && array != array->module->codes)
            continue;
        bq_module *owner = find_owner(checkpoint, array->name);
        if (owner)
            BQ_TRY(bq_blame(account_for(owner, array), array));
        if (!array->module)
            BQ_TRY(bq_blame(refuse_stray(checkpoint, array, bq_checkpoint_array(checkpoint, i + 1)),
                            array));
    }
    for (size_t i = 0; i < checkpoint->module_count; i++)
        settle_activations(checkpoint, checkpoint->modules[i]);
    return BQ_OK;
}
