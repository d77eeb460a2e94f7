/* What a run says about the models that its config names. */
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "tuner/base/text.h"
#include "tuner/run/session.h"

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

/* NaN where a call was not timed. */
typedef struct times {
    double tuned_us, untuned_us;
} times;

static times time_of_call(const bq_task *task, int64_t tokens)
{
    const bq_study *study = task ? task->chosen : NULL;
    size_t at = study ? bq_study_point_from(study, tokens) : 0;
    if (!study || at == study->point_count || !study->points[at].winner)
        return (times){ NAN, NAN };
    return (times){ bq_task_table_us(task, at), bq_task_result(task, at).default_us };
}

static void print_cell(double value, const char *unit)
{
    if (isfinite(value))
        printf(" %11.*f%s", *unit ? 2 : 1, value, unit);
    else
        printf(" %*s", *unit ? 12 : 11, "-");
}

static void print_heading(const bq_config_model *model)
{
    int64_t calls = 0;
    bool experts = false;
    const bq_problem *first = &model->layers[0].problem;
    for (size_t i = 0; i < model->layer_count; i++) {
        calls += model->layers[i].count;
        experts |= model->layers[i].problem.op != BQ_OP_DENSE;
    }
    printf("%s, %s, %s, tensor parallel %lld: the time of its %lld quantized %s%s", model->name,
           bq_config_model_format(model, "mixed formats"), bq_dtype_name((int)first->activation),
           (long long)model->tensor_parallel, (long long)calls, experts ? "module" : "dense matmul",
           bq_plural(calls));
    if (model->untuned_modules)
        printf(",\nleaving out %lld quantized module%s with no kernel to tune",
               (long long)model->untuned_modules, bq_plural(model->untuned_modules));
    printf("\n%8s %11s %11s %12s\n", "tokens", "tuned_us", "untuned_us", "speedup");
}

static void print_model(const bq_session *session, const bq_config_model *model)
{
    bool complete = true;
    print_heading(model);
    for (size_t i = 0; i < model->token_count; i++) {
        times sum = { 0, 0 };
        for (const bq_config_layer *layer = model->layers;
             layer < model->layers + model->layer_count; layer++) {
            times call =
                time_of_call(task_of(session, layer), bq_layer_rows(layer, model->tokens[i]));
            sum.tuned_us += (double)layer->count * call.tuned_us;
            sum.untuned_us += (double)layer->count * call.untuned_us;
        }
        printf("%8lld", (long long)model->tokens[i]);
        print_cell(sum.tuned_us, "");
        print_cell(sum.untuned_us, "");
        print_cell(sum.untuned_us / sum.tuned_us, "x");
        printf("\n");
        complete &= isfinite(sum.tuned_us + sum.untuned_us);
    }
    printf("%s\n", complete ? "" : "A dash: not all of its problems were timed at that count.\n");
}

void bq_print_model_times(const bq_session *session)
{
    for (size_t i = 0; i < session->config->model_count; i++)
        if (session->config->models[i].layer_count)
            print_model(session, &session->config->models[i]);
}
