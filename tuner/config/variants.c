/* The words that tell apart the ways in which one model is tuned. */
#include <stdlib.h>

#include "reader.h"

static const char *format_of_layers(const bq_config_model *model)
{
    for (size_t i = 1; i < model->layer_count; i++)
        if (model->layers[i].problem.format != model->layers[0].problem.format)
            return "mixed";
    return model->layer_count ? bq_format_name((int)model->layers[0].problem.format) : "none";
}

/* Databases hold these words, so a new setting may add some only where it is not the default. */
static char *words_of(const bq_model_nodes *nodes, const bq_model_options *options,
                      const bq_problem *given, bool with_form)
{
    char *text = bq_text("%s", bq_dtype_name((int)given->activation));
    if (options->engine->name)
        bq_text_add(&text, " engine=%s", options->engine->name);
    if (with_form && options->engine->name && nodes->quantize_activations &&
        !given->quantize_activations)
        bq_text_add(&text, " quantize_activations=false");
    if (options->unfused)
        bq_text_add(&text, " unfused");
    if (options->expert_parallel > 1)
        bq_text_add(&text, " expert_parallel=%lld", (long long)options->expert_parallel);
    if (with_form && given->quantize_activations)
        bq_text_add(&text, " scaling=%s", bq_scaling_name((int)given->scaling));
    if (with_form && given->quantize_auto)
        bq_text_add(&text, " quantize_activations=auto");
    if (with_form && given->activation_format)
        bq_text_add(&text, " activation_format=%s",
                    bq_format_name((int)bq_activation_format(given)));
    if (nodes->function)
        bq_text_add(&text, " function=%s", bq_function_name((int)given->function));
    if (nodes->gating)
        bq_text_add(&text, " gating=%s", bq_gating_name((int)given->gating));
    if (given->batch_invariant)
        bq_text_add(&text, " batch_invariant");
    return text;
}

void bq_name_variant(bq_config_model *model, const bq_model_nodes *nodes,
                     const bq_model_options *options, const bq_workload *mention)
{
    for (size_t i = 0; i < options->fqns.count; i++)
        bq_text_add(&model->fqns, "%s%s", i ? "," : "", options->fqns.items[i]);
    char *words = words_of(nodes, options, &mention->problem, true);
    model->variant = bq_text("%s %s", format_of_layers(model), words);
    free(words);
    model->setting = words_of(nodes, options, &mention->problem, false);
    if (mention->routing)
        bq_text_add(&model->setting, " routing=%s", mention->routing->name);
    if (model->fqns)
        bq_text_add(&model->setting, " fqns=%s", model->fqns);
}

/* "4/8" for a set of those two. */
static void add_widths(char **text, const char *letter, uint64_t widths)
{
    for (int bits = 0; widths >> bits; bits++) {
        if (widths >> bits & 1) {
            bq_text_add(text, "%s%d", letter, bits);
            letter = "/";
        }
    }
}

char *bq_config_model_form(const bq_config_model *model)
{
    uint64_t weights = 0, activations = 0;
    const bq_problem *mixed = NULL;
    bq_scaling scaling = BQ_SCALING_DYNAMIC;
    bool either = false, folded = false;
    for (size_t i = 0; i < model->layer_count; i++) {
        const bq_problem *problem = &model->layers[i].problem;
        weights |= UINT64_C(1) << bq_format_describe(problem->format)->code_bits;
        if (problem->quantize_activations)
            activations |= UINT64_C(1)
                           << bq_format_describe(bq_activation_format(problem))->code_bits;
        mixed = problem->activation_format ? problem : mixed;
        folded |= problem->finishes_norm;
        either |= problem->quantize_auto;
        scaling = problem->scaling ? problem->scaling : scaling;
    }
    char *text = bq_text("%s", model->baseline ? "unquantized" : "");
    if (!weights)
        return text;
    add_widths(&text, "W", weights);
    size_t unquantized = 8 * bq_dtype_bytes(model->layers[0].problem.activation);
    add_widths(&text, "A", activations ? activations : UINT64_C(1) << unquantized);
    if (mixed)
        bq_text_add(&text, " %s", bq_format_name((int)bq_activation_format(mixed)));
    if (scaling)
        bq_text_add(&text, " %s", bq_scaling_name((int)scaling));
    if (either)
        bq_text_add(&text, " auto");
    if (folded)
        bq_text_add(&text, " with norms");
    return text;
}

void bq_config_model_clear(bq_config_model *model)
{
    while (model->layer_count)
        free(model->layers[--model->layer_count].module);
    while (model->rest_count)
        free(model->rest[--model->rest_count].module);
}

void bq_config_models_free(bq_config *config)
{
    for (size_t i = 0; i < config->model_count; i++) {
        bq_config_model *model = &config->models[i];
        bq_config_model_clear(model);
        void *owned[] = { model->layers,  model->rest,    model->tokens, model->name, model->path,
                          model->variant, model->setting, model->fqns,   model->note };
        for (size_t j = 0; j < BQ_COUNT(owned); j++)
            free(owned[j]);
    }
    free(config->models);
}
