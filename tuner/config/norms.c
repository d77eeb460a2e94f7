/* The residuals and norms that an engine folds into a model's matmuls, as bqtune_vllm/norms.py
 * does. */
#include <string.h>

#include "reader.h"

enum { APART, FINISHES, ENDS };

static int part_of(const bq_config_layer *layer)
{
    static const struct {
        const char *name;
        int part;
    } parts[] = { { ".qkv_proj", FINISHES },
                  { ".o_proj", ENDS },
                  { ".gate_up_proj", FINISHES },
                  { ".down_proj", ENDS } };
    const char *name = strrchr(layer->module, '.');
    for (size_t i = 0; name && i < BQ_COUNT(parts); i++)
        if (strcmp(name, parts[i].name) == 0)
            return parts[i].part;
    return APART;
}

static bq_problem folded(const bq_config_layer *layer)
{
    bq_problem problem = layer->problem;
    problem.finishes_norm = part_of(layer) == FINISHES;
    problem.residual = problem.starts_norm = part_of(layer) == ENDS;
    return problem;
}

/* Python's Problem.folds_norms has the same rule. */
static bool can_fold(const bq_config_layer *layer)
{
    bq_problem problem = layer->problem;
    problem.finishes_norm = true;
    return problem.quantize_activations == problem.quantize_auto && !problem.activation_format &&
           !bq_format_is_affine(problem.format) && bq_problem_check(&problem) == BQ_OK;
}

void bq_fold_norms(bq_config_model *model)
{
    for (size_t i = 0; i < model->rest_count; i++)
        if (part_of(&model->rest[i]))
            return;
    for (size_t i = 0; i < model->layer_count; i++)
        if (part_of(&model->layers[i]) && !can_fold(&model->layers[i]))
            return;
    for (size_t i = 0; i < model->layer_count; i++)
        model->layers[i].problem = folded(&model->layers[i]);
}
