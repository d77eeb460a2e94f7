/* A table against an exhaustive sweep of the simulated H100's true times. */
#include <math.h>
#include <stdlib.h>

#include "tests/support/backends/mirror.h"

static const int64_t untuned[] = { 3,   6,   11,   20,   27,   37,   45,   58,   75,   90,
                                   110, 140, 170,  200,  235,  290,  333,  400,  470,  600,
                                   700, 900, 1100, 1400, 1800, 2300, 3000, 3700, 5000, 7000 };

static bq_status sweep(const bq_site *site, int64_t tokens, double *best_us)
{
    *best_us = INFINITY;
    bq_status status = BQ_OK;
    for (size_t i = 0; bq_family_at(i) && status == BQ_OK; i++) {
        bq_candidate *candidates = NULL;
        size_t count = 0;
        status = bq_plan_candidates(site, bq_family_at(i), tokens, &candidates, &count);
        for (size_t j = 0; j < count; j++)
            *best_us = fmin(*best_us, mirror_true_us(site->problem, &candidates[j].plan, tokens));
        free(candidates);
    }
    return status;
}

static bq_status open_mirror(bq_context **context)
{
    bq_status status = bq_plugin_add(&bq_plugin_entry);
    return status == BQ_OK ? bq_context_create("mirror", context) : status;
}

bq_status mirror_sweep(const bq_problem *problem, const int64_t *tokens, size_t count,
                       double *times_us)
{
    bq_context *context = NULL;
    bq_status status = open_mirror(&context);
    bq_site site = { .device = bq_context_device(context),
                     .problem = problem,
                     .layout = bq_usual_layout(context) };
    for (size_t i = 0; i < count && status == BQ_OK; i++)
        status = sweep(&site, tokens[i], &times_us[i]);
    bq_context_destroy(context);
    return status;
}

static bq_status time_call(const bq_op *op, const bq_problem *problem, int64_t tokens,
                           double *time_us)
{
    bq_choice choice = { .size = sizeof choice };
    bq_plan plan;
    bq_status status = bq_op_explain(op, &BQ_INIT(bq_args, .tokens = tokens), &choice);
    if (status == BQ_OK)
        status = bq_plan_from_json(choice.family, choice.params, &plan);
    if (status == BQ_OK)
        *time_us = mirror_true_us(problem, &plan, tokens);
    return status;
}

bq_status mirror_times(const char *table, const bq_problem *problem, const int64_t *tokens,
                       size_t count, double *times_us)
{
    bq_context *context = NULL;
    bq_tensor tensor = { .size = sizeof tensor };
    bq_op *op = NULL;
    bq_status status = open_mirror(&context);
    if (status == BQ_OK && table)
        status = bq_context_load_table(context, table);
    if (status == BQ_OK)
        status = bq_tensor_allocate(problem->format, problem->n, problem->k, &tensor);
    if (status == BQ_OK)
        status = bq_op_create(context, problem, &tensor, &op);
    for (size_t i = 0; i < count && status == BQ_OK; i++)
        status = time_call(op, problem, tokens[i], &times_us[i]);
    bq_op_destroy(op);
    bq_tensor_free(&tensor);
    bq_context_destroy(context);
    return status;
}

/* A table can beat the sweep with a plan proposed at another count. That earns it nothing. */
bq_status mirror_score(const char *table, const bq_problem *problem, mirror_regret *regret)
{
    enum { COUNT = BQ_COUNT(untuned) };
    double times_us[COUNT] = { 0 }, best_us[COUNT] = { 0 }, sum = 0;
    *regret = (mirror_regret){ 0 };
    bq_status status = mirror_times(table, problem, untuned, COUNT, times_us);
    if (status == BQ_OK)
        status = mirror_sweep(problem, untuned, COUNT, best_us);
    for (size_t i = 0; i < COUNT && status == BQ_OK; i++) {
        double ratio = fmax(1, times_us[i] / best_us[i]);
        sum += log(ratio);
        if (ratio - 1 > regret->worst)
            *regret = (mirror_regret){ 0, ratio - 1, untuned[i] };
    }
    regret->mean = expm1(sum / COUNT);
    return status;
}
