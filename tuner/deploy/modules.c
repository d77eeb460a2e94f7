#include "tuner/deploy/modules.h"

#include "bq_format.h"
#include "db/answers.h"
#include "tuner/base/memory.h"

enum { MOST_COUNTS = 16 };

bool bq_model_is_listed(const bq_config_model *model)
{
    return model->layer_count || !model->if_native;
}

bool bq_count_is_reported(const bq_config_model *model, size_t index)
{
    int64_t tokens = model->tokens[index];
    return model->token_count <= MOST_COUNTS || index == 0 || index + 1 == model->token_count ||
           (tokens & (tokens - 1)) == 0;
}

static char *dump(json_t *array)
{
    char *text = bq_obtained(json_dumps(array, JSON_COMPACT));
    json_decref(array);
    return text;
}

char *bq_counts_json(const bq_config_model *model)
{
    json_t *counts = json_array();
    for (size_t i = 0; i < model->token_count; i++)
        if (bq_count_is_reported(model, i))
            bq_need_memory(json_array_append_new(counts, json_integer(model->tokens[i])) == 0);
    return dump(counts);
}

static int64_t bytes_of(const bq_config_layer *layer)
{
    bq_geometry sizes = bq_problem_geometry(&layer->problem);
    size_t bytes = 0;
    for (int64_t i = 0; i < sizes.parts && !layer->tied; i++) {
        bq_problem part = bq_problem_part(&layer->problem, i);
        bytes += layer->floats ? (size_t)(part.n * part.k) * bq_dtype_bytes(part.activation)
                               : bq_codes_bytes(part.format, part.n, part.k) +
                                     bq_scales_bytes(part.format, part.n, part.k);
    }
    return (int64_t)(bytes * (size_t)sizes.experts * (size_t)layer->count);
}

/* `problem` and `shape` may be NULL. A shape that only the last rank has is no part of the total.
 */
static void add_module(json_t *all, const bq_config_layer *layer, const char *kind,
                       const char *problem, const char *shape)
{
    const bq_problem *own = &layer->problem;
    bool lookup = own->op == BQ_OP_EMBEDDING;
    if (layer->count == 0)
        return;
    json_t *module = json_pack(
        "{s:o, s:I, s:s, s:s, s:I, s:I, s:s*, s:s*}", "module", bq_json_string(layer->module),
        "count", (json_int_t)layer->count, "format",
        layer->floats ? bq_dtype_name((int)own->activation) : bq_format_name((int)own->format),
        "kind", lookup ? "lookup" : kind, "bytes", (json_int_t)bytes_of(layer), "rows_per_token",
        (json_int_t)layer->rows_per_token, "problem", lookup ? NULL : problem, "shape", shape);
    bq_need_memory(json_array_append_new(all, module) == 0);
}

char *bq_modules_json(const bq_config_model *model, bool device_has_baseline)
{
    json_t *all = json_array();
    for (size_t i = 0; i < model->layer_count; i++) {
        const bq_config_layer *layer = &model->layers[i];
        char problem[BQ_JSON_BYTES] = "";
        (void)bq_workload_to_json(/* it cannot fail, since the config was read */
                                  &(bq_workload){ .problem = layer->problem,
                                                  .routing = layer->routing },
                                  problem);
        add_module(all, layer, "tuned", problem, NULL);
    }
    for (size_t i = 0; i < model->rest_count; i++) {
        const bq_config_layer *layer = &model->rest[i];
        char shape[BQ_SHAPE_BYTES];
        if (device_has_baseline && bq_takes_baseline(layer))
            add_module(all, layer, layer->floats ? "unquantized" : "no kernel", NULL,
                       bq_baseline_shape(layer, shape));
        else
            add_module(all, layer, "left out", NULL, NULL);
    }
    return dump(all);
}
