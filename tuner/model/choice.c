/* Which of a model's matrices become problems, and in which scheme. It follows `convert`. */
#include "tuner/base/text.h"
#include "tuner/model/private.h"

static bool is_kept(const bq_model_options *options, const bq_matrix *matrix)
{
    const bq_engine_row *engine = options->engine;
    const char *name = matrix->name;
    bool cut = options->tensor_parallel > 1 && bq_role_of(name)->split == BQ_SPLIT_K;
    if (matrix->scheme.reordered && engine->name && !engine->reorders_apart &&
        (cut || matrix->routed))
        return true;
    return (engine->kept && bq_matches(engine->kept, name)) ||
           (engine->keeps_embeddings && bq_role_of(name)->kind == BQ_MODULE_EMBEDDING);
}

/* An engine runs a part only within its whole, so naming either names all the parts. */
static bool is_named(const bq_model_options *options, const bq_fqns *fqns, const char *name)
{
    bool joins = options->engine->name && !options->unfused;
    const bq_fusion *fusion = joins ? bq_fusion_of(options->engine, name) : NULL;
    char other[BQ_MODULE_NAME_BYTES];
    for (size_t i = 0; fusion && i < BQ_MOST_FUSED_PARTS && fusion->parts[i]; i++)
        if (bq_fqns_match(fqns, bq_sibling_name(name, fusion->parts[i], other)))
            return true;
    return bq_fqns_match(fqns, fusion ? bq_sibling_name(name, fusion->whole, other) : name);
}

/* `convert` declares activations only in the fp8 dialect. */
static bq_scheme converted_to(bq_format format)
{
    return (bq_scheme){ .storage = BQ_STORAGE_FORMAT,
                        .format = format,
                        .activations = format == BQ_FORMAT_FP8_BLOCK ? BQ_ACTIVATIONS_DYNAMIC
                                                                     : BQ_ACTIVATIONS_PLAIN };
}

bq_fate bq_fate_of(const bq_parts *parts, const bq_model_options *options, bool model_is_quantized,
                   bq_matrix *matrix)
{
    if (!is_named(options, &options->fqns, matrix->name))
        return BQ_UNNAMED;
    if (!bq_fqns_reach(&options->fqns, parts, matrix->name))
        return BQ_ELSEWHERE;
    if (matrix->scheme.storage == BQ_STORAGE_PLAIN &&
        ((model_is_quantized && !options->format) ||
         !bq_should_quantize(&options->fqns, parts, matrix->name, model_is_quantized)))
        return BQ_UNQUANTIZED;
    if (options->format && matrix->k % bq_format_describe(*options->format)->k_multiple == 0)
        matrix->scheme = converted_to(*options->format);
    if (!options->engine->name || bq_role_of(matrix->name)->kind == BQ_MODULE_EMBEDDING) {
        matrix->scheme.activations = BQ_ACTIVATIONS_PLAIN;
        matrix->scheme.activation_format = BQ_X_FORMAT_WEIGHTS;
    }
    if (is_kept(options, matrix))
        return BQ_KEPT;
    return options->format && matrix->scheme.storage == BQ_STORAGE_PLAIN ? BQ_RAGGED : BQ_TAKEN;
}

static void warn_of_unmatched_fqns(bq_model *model, const bq_model_options *options)
{
    const bq_fqns *fqns = &options->fqns;
    for (size_t i = 0; i < fqns->count; i++) {
        bool matched = false;
        for (size_t j = 0; !matched && j < model->matrix_count; j++)
            matched = is_named(options, &(bq_fqns){ &fqns->items[i], 1 }, model->matrices[j].name);
        if (!matched)
            bq_model_warn_of(model, "no module matches this entry of fqns", &fqns->items[i], 1);
    }
}

bq_matrices bq_choose_matrices(bq_model *model, const bq_model_options *options)
{
    char *ragged = bq_text("leaving out modules whose k does not suit %s",
                           options->format ? bq_format_name((int)*options->format) : "");
    const char *const reasons[BQ_UNNAMED] = {
        [BQ_UNQUANTIZED] = "leaving out modules that are not quantized",
        [BQ_KEPT] = BQ_KEPT_BY_ENGINE,
        [BQ_RAGGED] = ragged,
        [BQ_ELSEWHERE] = "leaving out modules outside the language model",
    };
    json_t *left_out[BQ_UNNAMED] = { NULL, json_object(), json_object(), json_object(),
                                     json_object() };
    bq_matrices chosen = { 0 };
    bool quantized = bq_model_is_quantized(model);
    for (size_t i = 0; i < model->matrix_count; i++) {
        bq_matrix matrix = model->matrices[i];
        char pattern[BQ_MODULE_NAME_BYTES];
        bq_fate fate = bq_fate_of(&model->parts, options, quantized, &matrix);
        if (fate == BQ_TAKEN)
            BQ_APPEND(chosen.items, chosen.count, matrix);
        else if (fate != BQ_UNNAMED && bq_role_of(matrix.name)->kind != BQ_MODULE_EMBEDDING)
            json_object_set_new(left_out[fate], bq_name_pattern(matrix.name, pattern), json_true());
    }
    warn_of_unmatched_fqns(model, options);
    for (int fate = BQ_UNQUANTIZED; fate < BQ_UNNAMED; fate++)
        bq_warn_of_keys(model, reasons[fate], left_out[fate]);
    free(ragged);
    return chosen;
}
