/*
 * A model's experts are tuned where the back end has kernels for them, and left out elsewhere. So
 * are the quantized forms of a comparison, where the device would only emulate them. A config is
 * read before any device is opened, so this comes afterwards.
 */
#include <stdlib.h>
#include <string.h>

#include "reader.h"
#include "tuner/base/cli.h"

static bool lacks_kernel(const char *backend, const bq_problem *problem)
{
    bool usual = bq_problem_is_plain(problem) && !bq_format_is_integer(problem->format);
    return !usual && !bq_backend_runs(backend, problem);
}

bool bq_workload_is_left_out(const bq_workload *workload, const char *backend)
{
    return workload->if_native ||
           (!workload->asked_for && lacks_kernel(backend, &workload->problem));
}

static bool has_native_plan(const bq_site *site)
{
    enum { TYPICAL_TOKENS = 1024 };
    size_t count = 0;
    for (size_t i = 0; !count && bq_family_at(i); i++) {
        bq_candidate *plans = NULL;
        if (bq_family_is_native(bq_family_at(i)))
            (void)bq_plan_candidates(site, bq_family_at(i), TYPICAL_TOKENS, &plans, &count);
        free(plans);
    }
    return count > 0;
}

static bool is_native(const bq_context *offline, const bq_problem *problem)
{
    bq_site site = { .device = bq_context_device(offline), .problem = problem };
    const bq_caps *caps = &site.device->caps;
    for (size_t i = 0; (site.layout = bq_layout_at(i)); i++)
        if (problem->quantize_auto
                ? bq_layout_serves_both(site.layout, caps, problem)
                : strcmp(site.layout->backend, caps->backend) == 0 && has_native_plan(&site))
            return true;
    return false;
}

/* Modules with no native kernel stay weight-only. If that is all, the form is left out. */
static void fit_form(bq_config_model *model, const bq_config_model *weight_only,
                     const bq_context *offline)
{
    bool mixes = false, any = false, any_mixed = false;
    for (size_t i = 0; i < model->layer_count; i++) {
        bq_problem *problem = &model->layers[i].problem;
        mixes |= problem->activation_format != BQ_X_FORMAT_WEIGHTS;
        if (problem->quantize_activations && !is_native(offline, problem))
            *problem = weight_only->layers[i].problem;
        any |= problem->quantize_activations;
        any_mixed |= problem->activation_format != BQ_X_FORMAT_WEIGHTS;
    }
    if (!(mixes ? any_mixed : any))
        bq_config_model_clear(model);
}

/* A comparison's quantized forms come right after its weight-only one. */
static void fit_forms(bq_config *config, const bq_context *offline)
{
    bq_config_model *end = config->models + config->model_count;
    for (bq_config_model *first = config->models, *next; first < end; first = next) {
        bool any = false;
        for (next = first + 1; next < end && next->if_native; next++) {
            fit_form(next, first, offline);
            any |= next->layer_count > 0;
        }
        if (!any && next > first + 1 && !first->note)
            first->note = bq_text("A format that is shown only as weight-only has no native kernel "
                                  "for quantized activations on this device.");
    }
}

static void warn_once(const bq_config_model *model, const bq_config_layer *layer,
                      bq_numbering *said)
{
    char *text = bq_text("%s: " BQ_LEAVING_OUT ": %s", model->name, (long long)layer->count,
                         bq_operation_name((int)layer->problem.op),
                         bq_format_name((int)layer->problem.format), layer->module);
    size_t before = said->count;
    if (bq_number(said, bq_mix_bytes(0, text, strlen(text))) == before)
        bq_cli_warn("%s", text);
    free(text);
}

static void leave_out_layers(bq_config_model *model, const char *backend, bq_numbering *said)
{
    size_t kept = 0;
    for (size_t i = 0; i < model->layer_count; i++) {
        bq_config_layer layer = model->layers[i];
        if (!lacks_kernel(backend, &layer.problem)) {
            model->layers[kept++] = layer;
            continue;
        }
        warn_once(model, &layer, said);
        BQ_APPEND(model->rest, model->rest_count, layer);
    }
    model->layer_count = kept;
}

bq_status bq_config_fit_device(bq_config *config, const bq_context *offline)
{
    const char *backend = bq_context_device(offline)->caps.backend;
    BQ_TRY(bq_config_require_gradients(config, backend));
    fit_forms(config, offline);
    bq_numbering said = { 0 };
    for (size_t i = 0; i < config->model_count; i++)
        leave_out_layers(&config->models[i], backend, &said);
    bq_numbering_free(&said);

    size_t kept = 0;
    for (size_t i = 0; i < config->workload_count; i++) {
        bq_workload workload = config->workloads[i];
        if (workload.if_native ? !is_native(offline, &workload.problem)
                               : bq_workload_is_left_out(&workload, backend))
            continue;
        config->workloads[i] = config->workloads[kept];
        config->workloads[kept++] = workload;
    }
    config->left_out_count += config->workload_count - kept;
    config->workload_count = kept;
    return kept ? BQ_OK : bq_fail(BQ_ERR_INPUT, "that leaves no problem to tune on %s", backend);
}
