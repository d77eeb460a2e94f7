#include "tuner/problem/label.h"

#include <stdio.h>

const char *bq_problem_label(const bq_problem *problem, char text[BQ_LABEL_BYTES])
{
    const struct {
        const char *name;
        long long value;
    } sizes[] = { { "experts", problem->experts },
                  { "top_k", problem->top_k },
                  { "hidden", problem->hidden },
                  { "intermediate", problem->intermediate },
                  { "n", problem->n },
                  { "k", problem->k } };
    const char *words[] = {
        problem->function ? bq_function_name((int)problem->function) : NULL,
        problem->gating ? bq_gating_name((int)problem->gating) : NULL,
        problem->f32_output ? "f32_output" : NULL,
        bq_is_gradient(problem->op) ? bq_backward_name((int)problem->backward_override) : NULL,
        problem->quantize_activations ? bq_scaling_name((int)problem->scaling) : NULL
    };
    int used =
        snprintf(text, BQ_LABEL_BYTES, "%s %s %s", bq_operation_name((int)problem->op),
                 bq_format_name((int)problem->format), bq_dtype_name((int)problem->activation));
    for (size_t i = 0; i < BQ_COUNT(sizes); i++)
        if (sizes[i].value)
            used += snprintf(text + used, (size_t)(BQ_LABEL_BYTES - used), " %s=%lld",
                             sizes[i].name, sizes[i].value);
    for (size_t i = 0; i < BQ_COUNT(words); i++)
        if (words[i])
            used += snprintf(text + used, (size_t)(BQ_LABEL_BYTES - used), " %s", words[i]);
    return text;
}
