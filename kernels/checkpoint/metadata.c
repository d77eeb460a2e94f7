/*
 * Settings that single files carry in themselves: in the header's metadata, or in ComfyUI's tensors
 * of JSON. ComfyUI keeps block scales in tiles and FP4 with its high nibble first. ModelOpt writes
 * the same markers, with the low nibble first and tiles only on request, and neither records which.
 * So only FP8 with float scales can be read from such a file.
 */
#include "checkpoint.h"

static bq_status check_format(const char *format)
{
    if (bq_is_one_of(format, "float8_e4m3fn float8_e4m3fn_rowwise fp8 fp8_p*"))
        return BQ_OK;
    return BQ_REFUSE("the format \"%s\" is not supported in a file for ComfyUI, whose scales may "
                     "be swizzled and nibbles swapped; expected float8_e4m3fn",
                     format);
}

static bq_status check_layer(json_t *layer)
{
    BQ_TRY(check_format(json_is_string(layer) ? json_string_value(layer)
                                              : bq_json_text(layer, "format")));
    return bq_screen_settings(layer);
}

static bq_status check_layers(json_t *settings)
{
    json_t *layers = json_object_get(settings, "layers"), *layer;
    const char *name;
    json_object_foreach(layers, name, layer)
    {
        BQ_TRY(bq_wrap(check_layer(layer), "module \"%s\"", name));
    }
    return BQ_OK;
}

static bq_status check_config(json_t *settings)
{
    const char *algorithm = bq_json_text(settings, "quant_algo");
    BQ_TRY(*algorithm ? check_format(algorithm) : BQ_OK);
    return bq_screen_settings(settings);
}

static bq_status check_text(const char *text, size_t length, bq_status (*check)(json_t *))
{
    json_t *settings = NULL;
    json_error_t error;
    if (length > BQ_MAX_JSON_BYTES)
        return BQ_REFUSE("it is over the limit of %d bytes", BQ_MAX_JSON_BYTES);
    BQ_TRY(bq_json_parse(text, length, 0, &settings, &error));
    bq_status status = settings ? check(settings) : BQ_REFUSE("%s; expected JSON", error.text);
    json_decref(settings);
    return status;
}

bq_status bq_check_comfy_marker(const bq_array *array)
{
    return check_text(array->data, array->bytes, check_layer);
}

bq_status bq_read_metadata(bq_checkpoint *checkpoint, json_t *metadata)
{
    static const struct {
        const char *key;
        bq_status (*check)(json_t *);
    } settings[] = { { "_quantization_metadata", check_layers },
                     { "quantization_config", check_config } };
    for (size_t i = 0; i < BQ_COUNT(settings); i++) {
        const char *key = settings[i].key, *text = bq_json_text(metadata, key);
        if (*text)
            BQ_TRY(bq_wrap(check_text(text, strlen(text), settings[i].check), "%s", key));
        json_object_del(metadata, key);
    }
    if (json_is_object(metadata) && json_object_update_missing(checkpoint->metadata, metadata) != 0)
        return bq_no_memory();
    return BQ_OK;
}
