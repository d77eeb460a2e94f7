/*
 * What a run records of the models that its config names, before it tunes: their modules, their
 * weights' errors, and their baselines. The database adds those up with the tuned times.
 *
 * This comes first so that Ctrl-C still leaves totals. It gets a share of the budget, and goes one
 * token count at a time, fewest first, so that what it finishes is whole. Baselines that were
 * timed in noise are then timed again, since every gain rests on them.
 */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tuner/base/text.h"
#include "tuner/deploy/modules.h"
#include "tuner/deploy/overview.h"
#include "tuner/model/model.h"
#include "tuner/run/run.h"

/* Of the budget, at most. A comparison is run for its totals, and any other run for its table. */
#define USUAL_SHARE 0.2
#define COMPARED_SHARE 0.5

/* NULL if the problem is another shard's. */
static const bq_task *task_of(const bq_session *session, const bq_config_layer *layer)
{
    for (size_t i = 0; i < session->task_count; i++) {
        const bq_workload *own = session->tasks[i].workload;
        if (bq_problem_equal(&own->problem, &layer->problem) &&
            strcmp(bq_routing_name(own->routing), bq_routing_name(layer->routing)) == 0)
            return &session->tasks[i];
    }
    return NULL;
}

bq_status bq_record_layers(const bq_session *session)
{
    const bq_config *config = session->config;
    bq_db_status status = BQ_DB_OK;
    for (size_t i = 0; i < config->model_count; i++) {
        const bq_config_model *model = &config->models[i];
        for (size_t j = 0; j < model->layer_count && status == BQ_DB_OK; j++) {
            const bq_config_layer *layer = &model->layers[j];
            const bq_task *task = task_of(session, layer);
            if (task)
                status = bq_db_layer_store(session->database,
                                           &(bq_db_layer){ model->name, layer->module,
                                                           model->tensor_parallel, layer->count,
                                                           task->problem_id, model->variant,
                                                           layer->rows_per_token });
        }
    }
    return bq_from_db(status);
}

/* A format's error is the same in every form and split. */
static bool has_same_weights(const bq_config_model *a, const bq_config_model *b)
{
    return a->converted == b->converted && a->layer_count && b->layer_count &&
           strcmp(a->path, b->path) == 0 && strcmp(a->format, b->format) == 0 &&
           strcmp(a->setting, b->setting) == 0;
}

/* Tuning needs no weights, so it goes on without the error of those that cannot be read. */
static bq_weight_error find_error(const bq_config_model *listed)
{
    bq_weight_error error = { NAN, NAN };
    if (!listed->layer_count || bq_stop_signal)
        return error;
    if (!listed->converted)
        return (bq_weight_error){ 0, NAN };
    bq_format format;
    bq_model_options options = { .engine = listed->engine,
                                 .tensor_parallel = 1,
                                 .fqns = bq_fqns_split(listed->fqns),
                                 .format = &format };
    if (bq_format_find(listed->format, &format) != BQ_OK ||
        bq_model_error(listed->path, &options, &error) != BQ_OK)
        bq_cli_warn("%s: the weights' error in %s is unknown: %s", listed->name, listed->format,
                    bq_last_error());
    free((void *)options.fqns.items);
    return error;
}

/* One for each model, for free(). */
static bq_weight_error *find_errors(const bq_config *config)
{
    bq_weight_error *errors = BQ_NEW(bq_weight_error, config->model_count);
    for (size_t i = 0; i < config->model_count; i++) {
        size_t twin = 0;
        while (twin < i && !has_same_weights(&config->models[twin], &config->models[i]))
            twin++;
        errors[i] = twin < i ? errors[twin] : find_error(&config->models[i]);
    }
    return errors;
}

/* All or nothing, since these rows take the place of an earlier run's. */
static bq_status record_models(const bq_session *session, const bq_weight_error *errors,
                               bool has_baseline)
{
    const bq_config *config = session->config;
    BQ_TRY(bq_from_db(bq_db_batch_begin(session->database)));
    bq_status status = BQ_OK;
    for (size_t i = 0; i < config->model_count && status == BQ_OK; i++) {
        const bq_config_model *model = &config->models[i];
        if (!bq_model_is_listed(model))
            continue;
        char *form = bq_config_model_form(model), *tokens = bq_counts_json(model);
        char *modules = bq_modules_json(model, has_baseline);
        status = bq_from_db(bq_db_model_store(
            &session->run,
            &(bq_db_model){ (int64_t)i, model->name, model->tensor_parallel, model->setting,
                            model->format, form, tokens, modules, model->stored_as, model->note,
                            errors[i].relative, errors[i].sampled }));
        free(form);
        free(tokens);
        free(modules);
    }
    return bq_end_batch(session->database, status);
}

typedef struct survey {
    bq_session *session;
    double most_spread; /* of a stored baseline that will do */
    bq_numbering tried;
} survey;

/* Only the database can fail it. A call that cannot be timed leaves its totals blank. */
static bq_status record_baseline(survey *all, const bq_config_layer *layer, int64_t tokens)
{
    bq_session *session = all->session;
    char shape[BQ_SHAPE_BYTES];
    bq_db_baseline row = { .shape = bq_baseline_shape(layer, shape),
                           .tokens = bq_layer_rows(layer, tokens) };
    size_t before = all->tried.count;
    bool found = false;
    if (!bq_thread_going(session->threads, INFINITY) ||
        bq_number(&all->tried, bq_mix_text((uint64_t)row.tokens, shape)) < before)
        return BQ_OK;
    BQ_TRY(bq_from_db(
        bq_db_baseline_find(&session->run, shape, row.tokens, all->most_spread, &found)));
    if (found)
        return BQ_OK;
    if (isatty(STDERR_FILENO))
        (void)fprintf(stderr, "Timing unquantized weights: %s, %lld token%s", shape,
                      (long long)tokens, bq_plural((size_t)tokens));
    bq_status status = bq_baseline_time(session->threads->worker, layer, &row);
    bq_cli_clear_line();
    if (status == BQ_OK)
        return bq_from_db(bq_db_baseline_store(&session->run, &row));
    if (bq_thread_going(session->threads, INFINITY))
        bq_cli_warn("%s, unquantized, at %lld tokens: %s", layer->module, (long long)tokens,
                    bq_last_error());
    return BQ_OK;
}

static bq_status record_baselines(survey *all)
{
    const bq_config *config = all->session->config;
    for (size_t at = 0, counts = 1; at < counts; at++) {
        for (const bq_config_model *model = config->models;
             model < config->models + config->model_count; model++) {
            counts = (size_t)bq_max((int64_t)counts, (int64_t)model->token_count);
            bool reported = at < model->token_count && bq_count_is_reported(model, at);
            for (size_t i = 0; reported && i < model->rest_count; i++)
                if (bq_takes_baseline(&model->rest[i]))
                    BQ_TRY(record_baseline(all, &model->rest[i], model->tokens[at]));
        }
    }
    return BQ_OK;
}

static bq_status survey_baselines(bq_session *session, double most_spread)
{
    survey all = { session, most_spread, { 0 } };
    bq_status status = record_baselines(&all);
    bq_numbering_free(&all.tried);
    return status;
}

static double baselines_share(const bq_config *config)
{
    for (size_t i = 0; i < config->model_count; i++)
        if (config->models[i].compared)
            return COMPARED_SHARE;
    return USUAL_SHARE;
}

bq_status bq_survey_models(bq_session *session, bool with_baselines)
{
    if (session->config->model_count == 0)
        return BQ_OK;
    bool has_baseline = bq_has_baseline(session->threads->worker);
    bq_weight_error *errors = find_errors(session->config);
    bq_status status = bq_stop_signal ? BQ_OK : record_models(session, errors, has_baseline);
    free(errors);
    if (status != BQ_OK || !has_baseline || !with_baselines)
        return status;
    double cutoff = session->cutoff;
    session->cutoff = fmin(cutoff, bq_now() + baselines_share(session->config) * session->budget_s);
    status = survey_baselines(session, INFINITY);
    if (status == BQ_OK)
        status = survey_baselines(session, BQ_NOISY_SPREAD);
    session->cutoff = cutoff;
    return status;
}
