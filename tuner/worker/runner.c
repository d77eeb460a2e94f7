/*
 * Binding plans, and keeping those that passed their check.
 *
 * A wrong answer may come from inputs that an earlier plan overwrote. Running the suspect again
 * would forgive one that is wrong only now and then, so the default plan runs as a control: if that
 * is right the inputs are sound, and if not the client starts afresh.
 */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "tuner/base/memory.h"
#include "tuner/worker/harness.h"

enum { MOST_RUNNERS = 3 * BQ_MAX_RACED }; /* of one packing */

void bq_runners_free(bq_harness *harness, bq_runner **runners)
{
    while (*runners) {
        bq_runner *runner = *runners;
        *runners = runner->next;
        if (runner->graph)
            harness->driver->graph_destroy(harness->device, runner->graph);
        bq_op_destroy(runner->op);
        free(runner);
    }
}

/* Only libbq's own dispatch needs to know of `auto`. */
static const bq_problem *problem_of(const bq_runner *runner)
{
    const bq_fixture *fixture = runner->packing->fixture;
    return runner->plan.family ? &fixture->problem : &fixture->asked;
}

bq_args bq_runner_args(const bq_harness *harness, bq_runner *runner)
{
    bq_packing *packing = runner->packing;
    const bq_weight *weight = packing->copies[packing->turn];
    packing->turn = (packing->turn + 1) % packing->copy_count;
    bq_args args = BQ_INIT(bq_args, .tokens = runner->tokens, .y = harness->output.start,
                           .workspace = harness->workspace.start,
                           .workspace_bytes = runner->workspace_bytes, .weight = weight);
    bq_set_input(packing->fixture, packing->fixture->x, &args);
    bq_quantized_add_scales(packing->fixture, problem_of(runner), &args);
    bq_fused_add_operands(packing->fixture, 0, &args);
    if (packing->fixture->gradients)
        bq_gradients_add_operands(packing->fixture, packing->turn, &args);
    if (packing->fixture->draws)
        bq_draws_add_routing(packing->fixture, runner->calls++, &args);
    return args;
}

static bq_site site_of(const bq_harness *harness, const bq_packing *packing)
{
    return (bq_site){ .device = harness->device,
                      .problem = &packing->fixture->problem,
                      .layout = bq_layout_find(bq_weight_layout(packing->copies[0])),
                      .dependent_launch = harness->request->method.dependent_launch &&
                                          harness->device->caps.dependent_launch };
}

/* Longer than any working plan takes, on a busy machine, before it has been seen to run. */
static double generous_us(const bq_harness *harness, const bq_runner *runner)
{
    bq_site site = site_of(harness, runner->packing);
    const bq_caps *caps = &harness->device->caps;
    const bq_geometry *sizes = &runner->packing->fixture->sizes;
    double weights = bq_expert_weights(site.problem);
    double roofline_us =
        fmax(weights * (double)sizes->experts / caps->bytes_per_us,
             2 * weights * (double)(runner->tokens * sizes->picks) / caps->flops_per_us);
    const bq_plan *plan = &runner->plan;
    double estimate_us = plan->family ? bq_plan_estimate_us(&site, plan, runner->tokens) : 0;
    double most_us = fmax(200 * roofline_us, 20 * estimate_us);
    return isfinite(most_us) ? most_us : 0;
}

void bq_runner_announce(bq_harness *harness, const bq_runner *runner, int calls)
{
    double call_us = runner->pace_us > 0 ? 20 * runner->pace_us : generous_us(harness, runner);
    /* Filling and comparing a large output can take longer than computing it. */
    const bq_fixture *fixture = runner->packing->fixture;
    double outputs =
        (double)bq_output_rows(&fixture->sizes, runner->tokens * fixture->sizes.picks) *
        (double)fixture->sizes.outputs;
    double judging_us = harness->driver->compare ? 0 : 0.1 * outputs;
    bq_watchdog_set(harness->watchdog, BQ_STAGE_RUN,
                    harness->request->timeout_s + 1e-6 * (calls * call_us + judging_us));
}

bq_status bq_runner_failed(bq_harness *harness, bq_status status, bq_measurement *failure)
{
    if (harness->reply->fault != BQ_OUTCOME_OK || status == BQ_ERR_NO_DEVICE || status == BQ_ERR_IO)
        return status;
    bq_outcome outcome = harness->watchdog->stage == BQ_STAGE_LOAD || status == BQ_ERR_COMPILE
                             ? BQ_OUTCOME_COMPILE
                             : BQ_OUTCOME_CRASH;
    if (status == BQ_ERR_UNSUPPORTED || status == BQ_ERR_MEMORY)
        outcome = BQ_OUTCOME_DECLINED;
    *failure = bq_unmeasured(outcome, bq_last_error());
    /* A launch that was merely refused leaves the device working. */
    if (harness->driver->synchronize(harness->device, harness->stream) != BQ_OK)
        return bq_fail(BQ_ERR_DEVICE, "%s", failure->message);
    return BQ_OK;
}

static bq_status bind_runner(bq_harness *harness, bq_runner *runner, bq_choice *choice)
{
    bq_packing *packing = runner->packing;
    const bq_problem *problem = problem_of(runner);
    bq_op_options options = BQ_INIT(bq_op_options, .max_tokens = runner->tokens,
                                    .dependent_launch = harness->request->method.dependent_launch);
    bq_watchdog_set(harness->watchdog, BQ_STAGE_LOAD, harness->request->compile_timeout_s);
    BQ_TRY(runner->plan.family
               ? bq_op_bind_plan(packing->copies[0], problem, &runner->plan, &options, &runner->op)
               : bq_op_bind(packing->copies[0], problem, &options, &runner->op));
    return bq_op_explain(runner->op, &BQ_INIT(bq_args, .tokens = runner->tokens), choice);
}

/* A dispatched call's form is known once it is bound. If that fails, its runner will say why. */
bq_status bq_runner_packing(bq_harness *harness, const bq_plan *plan, bq_packing **packing)
{
    const bq_problem *asked = &harness->request->problem;
    bq_problem form = bq_problem_form(asked, plan->family && bq_family_is_native(plan->family));
    BQ_TRY(bq_packing_get(harness, &form, packing));
    if (plan->family || !asked->quantize_auto)
        return BQ_OK;
    bq_runner probe = { .packing = *packing, .tokens = harness->request->tokens };
    bq_choice choice = { .size = sizeof choice };
    bool quantized = bind_runner(harness, &probe, &choice) == BQ_OK && choice.quantized;
    bq_op_destroy(probe.op);
    bq_watchdog_set(harness->watchdog, BQ_STAGE_SETUP, BQ_SETUP_SECONDS);
    form = bq_problem_form(asked, quantized);
    return bq_packing_get(harness, &form, packing);
}

static bq_status bind_and_check(bq_harness *harness, bq_runner *runner, bq_measurement *failure)
{
    bq_choice choice = { .size = sizeof choice };
    BQ_TRY(bind_runner(harness, runner, &choice));
    /* The dispatched operation's smaller calls may take other plans. */
    runner->workspace_bytes = runner->plan.family
                                  ? choice.workspace_bytes
                                  : bq_op_workspace_bytes(runner->op, runner->tokens);
    bq_status status = bq_region_reserve(harness, &harness->workspace, runner->workspace_bytes);
    if (status == BQ_ERR_MEMORY && bq_fixtures_reclaim(harness))
        status = bq_region_reserve(harness, &harness->workspace, runner->workspace_bytes);
    BQ_TRY(bq_wrap(status, "allocating the workspace"));
    harness->plans_checked++;
    BQ_TRY(bq_check(harness, runner, failure));
    bq_site site = site_of(harness, runner->packing);
    return failure->outcome == BQ_OUTCOME_OK && site.problem->batch_invariant
               ? bq_check_order(harness, runner, &site, failure)
               : BQ_OK;
}

/* Takes the plan's runner out of the packing's list, or makes one. */
static bq_status find_or_make(bq_harness *harness, bq_packing *packing, const bq_plan *plan,
                              bq_runner **found, bq_measurement *failure)
{
    const bq_request *request = harness->request;
    bool dependent = request->method.dependent_launch;
    for (bq_runner **link = &packing->runners; (*found = *link); link = &(*link)->next) {
        bq_runner *runner = *link;
        if (runner->tokens == request->tokens && runner->dependent == dependent &&
            bq_plan_equal(&runner->plan, plan)) {
            *link = runner->next;
            runner->next = NULL;
            return BQ_OK;
        }
    }
    bq_runner *runner = BQ_NEW(bq_runner, 1);
    *runner = (bq_runner){
        .packing = packing, .plan = *plan, .tokens = request->tokens, .dependent = dependent
    };
    bq_status status = bind_and_check(harness, runner, failure);
    if (status != BQ_OK)
        status = bq_runner_failed(harness, status, failure);
    if (status == BQ_OK && failure->outcome != BQ_OUTCOME_OK)
        bq_runners_free(harness, &runner);
    *found = runner;
    return status;
}

static bool inputs_are_sound(bq_harness *harness, bq_packing *packing)
{
    bq_site site = site_of(harness, packing);
    bq_runner control = { .packing = packing, .tokens = harness->request->tokens };
    bq_measurement failure = { 0 };
    bool sound = bq_plan_default(&site, control.tokens, &control.plan) == BQ_OK &&
                 bind_and_check(harness, &control, &failure) == BQ_OK &&
                 failure.outcome == BQ_OUTCOME_OK;
    if (sound)
        bq_op_destroy(control.op);
    return sound;
}

bq_status bq_runner_doubt(bq_harness *harness, bq_packing *packing, const bq_measurement *verdict)
{
    if (verdict->outcome != BQ_OUTCOME_WRONG || harness->plans_checked <= 1 ||
        inputs_are_sound(harness, packing))
        return BQ_OK;
    *harness->reply = (bq_reply){ .fault = BQ_OUTCOME_WRONG };
    return bq_fail(BQ_ERR_DEVICE, "%s", verdict->message);
}

bq_status bq_runner_get(bq_harness *harness, bq_packing *packing, const bq_plan *plan,
                        bq_runner **runner, bq_measurement *failure)
{
    *failure = bq_unmeasured(BQ_OUTCOME_OK, "");
    BQ_TRY(find_or_make(harness, packing, plan, runner, failure));
    BQ_TRY(bq_runner_doubt(harness, packing, failure));
    if (!*runner)
        return BQ_OK;

    (*runner)->next = packing->runners;
    packing->runners = *runner;
    bq_runner **link = &packing->runners;
    for (int kept = 0; *link && kept < MOST_RUNNERS; kept++)
        link = &(*link)->next;
    bq_runners_free(harness, link);
    return BQ_OK;
}
