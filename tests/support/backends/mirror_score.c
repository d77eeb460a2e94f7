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

/* A table can beat the sweep with a plan proposed at another count. That earns it nothing. */
static bq_status score(const bq_site *site, const bq_op *op, mirror_regret *regret)
{
    double sum = 0;
    for (size_t i = 0; i < BQ_COUNT(untuned); i++) {
        bq_choice choice = { .size = sizeof choice };
        bq_plan plan;
        double best_us = 0;
        bq_status status = bq_op_explain(op, &BQ_INIT(bq_args, .tokens = untuned[i]), &choice);
        if (status == BQ_OK)
            status = bq_plan_from_json(choice.family, choice.params, &plan);
        if (status == BQ_OK)
            status = sweep(site, untuned[i], &best_us);
        if (status != BQ_OK)
            return status;
        double ratio = fmax(1, mirror_true_us(site->problem, &plan, untuned[i]) / best_us);
        sum += log(ratio);
        regret->mean = expm1(sum / (double)(i + 1));
        if (ratio - 1 > regret->worst)
            *regret = (mirror_regret){ regret->mean, ratio - 1, untuned[i] };
    }
    return BQ_OK;
}

bq_status mirror_score(const char *table, const bq_problem *problem, mirror_regret *regret)
{
    bq_context *context = NULL;
    bq_tensor tensor = { .size = sizeof tensor };
    bq_op *op = NULL;
    *regret = (mirror_regret){ 0 };
    bq_status status = bq_plugin_add(&bq_plugin_entry);
    if (status == BQ_OK)
        status = bq_context_create("mirror", &context);
    if (status == BQ_OK && table)
        status = bq_context_load_table(context, table);
    if (status == BQ_OK)
        status = bq_tensor_allocate(problem->format, problem->n, problem->k, &tensor);
    if (status == BQ_OK)
        status = bq_op_create(context, problem, &tensor, &op);
    if (status == BQ_OK) {
        bq_site site = { .device = bq_context_device(context),
                         .problem = problem,
                         .layout = bq_usual_layout(context) };
        status = score(&site, op, regret);
    }
    bq_op_destroy(op);
    bq_tensor_free(&tensor);
    bq_context_destroy(context);
    return status;
}
