/*
 * Binding: loading every plan of a schedule, so that a call has nothing left to do but launch.
 *
 * A table may be older than the compiler or the vendor library, so a plan of its that will not load
 * is struck out and the schedule made again. A plan of the cost model's that will not load is a
 * fault of its family, and fails the binding: running slowly instead would hide it.
 *
 * Where the device is untried, or a table lists a failure on it, each plan that no table measured
 * must pass a check, and is struck out in the same way if it does not. So must a table's plan that
 * was chosen for another version of its library, on any device.
 *
 * A span that wants dependent launch has its plan loaded both ways, on the same kernels. Only a
 * call can tell which is safe, since that depends on the weight that it is given.
 */
#include <stdio.h>
#include <stdlib.h>

#include "runtime/runtime.h"

static void unload(bq_loaded *loaded)
{
    if (loaded && loaded->family->unload)
        loaded->family->unload(&loaded->instance);
}

static void unload_all(bq_op *op)
{
    for (size_t i = 0; i < op->loaded_count; i++)
        unload(&op->loaded[i]);
    for (size_t i = 0; op->routes && i < op->schedule.count; i++) {
        unload(op->routes[i].dependent);
        free(op->routes[i].dependent);
    }
    free(op->loaded);
    free(op->routes);
    free(op->schedule.spans);
    *op = (bq_op){ .problem = op->problem,
                   .geometry = op->geometry,
                   .plain = op->plain,
                   .element_bytes = op->element_bytes,
                   .output_bytes = op->output_bytes,
                   .weight = op->weight,
                   .owns_weight = op->owns_weight };
}

void bq_op_destroy(bq_op *op)
{
    if (!op)
        return;
    unload_all(op);
    if (op->owns_weight)
        bq_weight_destroy(op->weight);
    free(op);
}

static bq_status load_plan(const bq_site *site, const bq_plan *plan, bq_loaded *loaded)
{
    loaded->family = plan->family;
    loaded->instance = (bq_instance){ .site = bq_site_for(site, plan->family, &loaded->form),
                                      .params = plan->params };
    BQ_TRY(bq_plan_to_json(plan, loaded->params));
    bq_status status = bq_plan_load_kernels(site, plan, loaded->instance.kernels);
    if (status == BQ_OK && plan->family->load)
        status = plan->family->load(&loaded->instance);
    if (status == BQ_OK)
        loaded->relies_on = bq_loaded_reliance(loaded);
    return bq_wrap(status, "loading %s %s", plan->family->name, loaded->params);
}

static bq_status load_dependent(const bq_site *site, const bq_plan *plan, bq_route *route)
{
    bq_site dependent = *site;
    dependent.dependent_launch = true;
    if (bq_plan_why_not(&dependent, plan))
        return BQ_OK;
    bq_loaded *loaded = calloc(1, sizeof *loaded);
    bq_status status = loaded ? load_plan(&dependent, plan, loaded) : bq_no_memory();
    if (status != BQ_OK) {
        free(loaded);
        return status;
    }
    route->dependent = loaded;
    return bq_launch_to_json(plan, true, loaded->params);
}

/* Lists the schedule's distinct plans, and points each route at the place where its plan will be.
 */
static size_t route_spans(bq_op *op, bq_plan *plans)
{
    size_t count = 0;
    for (size_t i = 0; i < op->schedule.count; i++) {
        const bq_span *span = &op->schedule.spans[i];
        size_t place = 0;
        while (place < count && !bq_plan_equal(&plans[place], &span->plan))
            place++;
        if (place == count)
            plans[count++] = span->plan;
        op->routes[i] = (bq_route){ span->max_tokens, &op->loaded[place], NULL };
    }
    return count;
}

static size_t add_last_resort(bq_op *op, const bq_site *site, const bq_bars *bars, bq_plan *plans,
                              size_t count)
{
    size_t place = 0;
    while (place < count && !bq_is_last_resort(plans[place].family, site->problem))
        place++;
    if (place == count && bq_last_resort(site, bars, &plans[count]))
        count++;
    op->last_resort = place < count ? &op->loaded[place] : NULL;
    return count;
}

/*
 * With no `bars`, no last resort is added. On failure, `culprit` is the plan that would not load,
 * if that was the cause.
 */
static bq_status load_schedule(bq_op *op, const bq_site *site, const bq_bars *bars,
                               bq_plan *culprit)
{
    size_t most = op->schedule.count + 1;
    bq_plan *plans = calloc(most, sizeof *plans);
    op->routes = calloc(most, sizeof *op->routes);
    op->loaded = calloc(most, sizeof *op->loaded);
    if (!plans || !op->routes || !op->loaded) {
        free(plans);
        return bq_no_memory();
    }
    size_t count = route_spans(op, plans);
    if (bars)
        count = add_last_resort(op, site, bars, plans, count);
    bq_plans_preload(site, plans, count);

    bq_status status = BQ_OK;
    for (size_t i = 0; status == BQ_OK && i < count; i++) {
        status = load_plan(site, &plans[i], &op->loaded[i]);
        if (status == BQ_OK)
            op->loaded_count++;
        else
            *culprit = plans[i];
    }
    free(plans);
    for (size_t i = 0; status == BQ_OK && i < op->schedule.count; i++) {
        const bq_span *span = &op->schedule.spans[i];
        if (span->dependent &&
            (status = load_dependent(site, &span->plan, &op->routes[i])) != BQ_OK)
            *culprit = span->plan;
    }
    return status;
}

static bool is_from_table(const bq_schedule *schedule, const bq_plan *plan)
{
    for (const bq_span *span = schedule->spans; span < schedule->spans + schedule->count; span++)
        if (span->source == BQ_SOURCE_TABLE && bq_plan_equal(&span->plan, plan))
            return true;
    return false;
}

/* The most tokens that a plan is scheduled for, or a few tiles' worth if it is for none. */
static int64_t most_tokens(const bq_op *op, const bq_loaded *loaded, const bq_op_options *options)
{
    int64_t most = 100;
    for (size_t i = 0; i < op->schedule.count; i++)
        if (op->routes[i].loaded == loaded)
            most = op->routes[i].max_tokens;
    return options->max_tokens ? bq_min(most, options->max_tokens) : most;
}

static int64_t least_tokens(const bq_op *op, const bq_loaded *loaded)
{
    for (size_t i = 0; i < op->schedule.count; i++)
        if (op->routes[i].loaded == loaded)
            return i ? op->routes[i - 1].max_tokens + 1 : 1;
    return 1;
}

static bq_status vet_unmeasured(const bq_op *op, const bq_site *site, const bq_op_options *options,
                                bq_trial *trials[2], bq_bars *bars)
{
    for (const bq_loaded *each = op->loaded; each < op->loaded + op->loaded_count; each++) {
        bq_plan plan = { each->family, each->instance.params };
        bool from_table = is_from_table(&op->schedule, &plan);
        const int64_t ends[] = { most_tokens(op, each, options), least_tokens(op, each) };
        for (size_t i = 0; i < BQ_COUNT(ends); i++)
            if (bq_check_is_due(site->device, bars, &plan, from_table) &&
                !bq_barred(bars, &plan, from_table ? BQ_SOURCE_TABLE : BQ_SOURCE_MODEL))
                BQ_TRY(bq_plan_vet(site, &plan, ends[i], trials, bars));
    }
    return BQ_OK;
}

static bq_status bind_all(bq_op *op, const bq_site *site, const bq_op_options *options,
                          bq_trial *trials[2], bq_bars *bars)
{
    BQ_TRY(bq_tables_bar_failures(op->weight->context, site, bars));
    for (;;) {
        size_t barred = bars->count;
        BQ_TRY(bq_schedule_make(op->weight->context, site, options, bars, &op->schedule));
        bq_bar culprit = { 0 };
        bq_status status = load_schedule(op, site, bars, &culprit.plan);
        bool of_the_plan = status == BQ_ERR_COMPILE || status == BQ_ERR_UNSUPPORTED;
        if (status == BQ_OK) {
            status = vet_unmeasured(op, site, options, trials, bars);
        } else if (of_the_plan && is_from_table(&op->schedule, &culprit.plan)) {
            snprintf(culprit.reason, sizeof culprit.reason, "%s", bq_last_error());
            status = bq_bars_add(bars, &culprit);
        }
        if (status != BQ_OK || bars->count == barred)
            return status;
        unload_all(op);
    }
}

static bq_status bind_one(bq_op *op, const bq_site *site, const bq_plan *plan)
{
    const char *reason = bq_plan_why_not(site, plan);
    if (!reason && !bq_family_has_library(plan->family))
        reason = "its library is missing";
    if (reason)
        return bq_fail(BQ_ERR_UNSUPPORTED, "%s: %s", plan->family->name, reason);
    bq_span span = { BQ_ANY_TOKENS, *plan, BQ_SOURCE_CALLER, "the caller chose this plan", false };
    BQ_TRY(bq_schedule_append(&op->schedule, &span));
    return load_schedule(op, site, NULL, &span.plan);
}

static bq_status fill(bq_op *op, const bq_problem *problem, const bq_plan *plan,
                      const bq_op_options *theirs)
{
    bq_op_options options = { .size = sizeof options };
    if (theirs)
        BQ_TRY(bq_struct_read("bq_op_options", theirs, &options, sizeof options));
    if (options.max_tokens < 0)
        return bq_fail(BQ_ERR_INPUT, "max_tokens is %" PRId64 "; expected 0 or more",
                       options.max_tokens);
    BQ_TRY(bq_problem_read(problem, &op->problem));
    BQ_TRY(bq_require_family(&op->weight->context->device, &op->problem));
    BQ_TRY(bq_weight_suits(op->weight, "the problem", &op->problem));
    op->geometry = bq_problem_geometry(&op->problem);
    op->plain = bq_problem_is_plain(&op->problem) && !op->problem.quantize_activations;
    op->output_bytes = bq_dtype_bytes(op->geometry.output);
    op->element_bytes = bq_dtype_bytes(op->problem.activation);

    const bq_device *device = &op->weight->context->device;
    bq_site site = { .device = device,
                     .problem = &op->problem,
                     .layout = op->weight->layout,
                     .dependent_launch =
                         options.dependent_launch && device->caps.dependent_launch };
    if (plan)
        return bind_one(op, &site, plan);
    bq_bars bars = { 0 };
    bq_trial *trials[2] = { NULL };
    bq_status status = bind_all(op, &site, &options, trials, &bars);
    bq_trial_destroy(trials[false]);
    bq_trial_destroy(trials[true]);
    free(bars.items);
    bq_problem first = bq_problem_part(&op->problem, 0);
    return bq_wrap(status, "binding %s, n %" PRId64 ", k %" PRId64,
                   bq_format_name((int)op->problem.format),
                   op->problem.n ? op->problem.n : op->geometry.width, first.k);
}

static bq_status new_op(bq_weight *weight, const bq_problem *problem, const bq_plan *plan,
                        const bq_op_options *options, bq_op **op)
{
    bq_op *made = calloc(1, sizeof *made);
    if (!made)
        return bq_no_memory();
    made->weight = weight;
    bq_status status = fill(made, problem, plan, options);
    if (status == BQ_OK)
        *op = made;
    else
        bq_op_destroy(made);
    return status;
}

bq_status bq_op_bind(bq_weight *weight, const bq_problem *problem, const bq_op_options *options,
                     bq_op **op)
{
    BQ_REQUIRE(op);
    *op = NULL;
    BQ_REQUIRE(weight);
    return new_op(weight, problem, NULL, options, op);
}

bq_status bq_op_bind_plan(bq_weight *weight, const bq_problem *problem, const bq_plan *plan,
                          const bq_op_options *options, bq_op **op)
{
    BQ_REQUIRE(op);
    *op = NULL;
    BQ_REQUIRE(weight);
    BQ_REQUIRE(plan);
    BQ_REQUIRE(plan->family);
    return new_op(weight, problem, plan, options, op);
}

bq_status bq_op_create(bq_context *context, const bq_problem *problem, const bq_tensor *tensor,
                       bq_op **op)
{
    BQ_REQUIRE(op);
    *op = NULL;
    bq_weight *weight = NULL;
    BQ_TRY(bq_weight_create(context, problem, tensor, NULL, &weight));
    bq_status status = new_op(weight, problem, NULL, NULL, op);
    if (status == BQ_OK)
        (*op)->owns_weight = true;
    else
        bq_weight_destroy(weight);
    return status;
}

bq_weight *bq_op_weight(const bq_op *op)
{
    return op ? op->weight : NULL;
}
