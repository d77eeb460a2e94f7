/*
 * Plans: their JSON, whether they can run, and the ones that a family proposes.
 */
#include <inttypes.h>
#include <jansson.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "runtime/runtime.h"

bool bq_family_reads(const bq_family *family, const bq_layout *layout)
{
    for (const char *const *name = family->layouts; *name; name++)
        if (strcmp(*name, layout->name) == 0)
            return true;
    return false;
}

bool bq_family_has_library(const bq_family *family)
{
    return !family->library || family->library();
}

bool bq_family_takes(const bq_family *family, bq_format format)
{
    if (bq_format_is_affine(format)) {
        int bits = format >> 8;
        return family->runs & BQ_RUNS_AFFINE ||
               (family->formats & BQ_AFFINE_4_8_FORMATS && (bits == 4 || bits == 8));
    }
    uint64_t formats = family->formats ? family->formats : BQ_BLOCK_FORMATS;
    if ((family->runs & BQ_RUNS_AFFINE_ONLY) == BQ_RUNS_AFFINE_ONLY)
        formats &= BQ_INTEGER_FORMATS;
    return formats & BQ_FORMAT_BIT(format);
}

static bool runs_form(const bq_family *family, const bq_problem *problem)
{
    unsigned kind = problem->op == BQ_OP_DENSE && !bq_problem_is_plain(problem)
                        ? BQ_RUNS_DENSE_EPILOGUE
                        : 1U << problem->op;
    if (kind == BQ_RUNS_DENSE_EPILOGUE && !problem->function && !problem->f32_output)
        kind |= BQ_RUNS_PLAIN; /* it has only a later field, which `fields` decides */
    if (kind == BQ_RUNS_PLAIN && problem->quantize_activations)
        kind |= BQ_RUNS_PLAIN_IF_QUANTIZED;
    bool takes_activations =
        problem->quantize_activations
            ? family->runs & BQ_RUNS_QUANTIZED
            : (family->runs & BQ_RUNS_QUANTIZED_ONLY) != BQ_RUNS_QUANTIZED_ONLY;
    return bq_family_takes(family, problem->format) &&
           (family->order || !problem->batch_invariant) &&
           !bq_undeclared_field(problem, family->fields) && takes_activations &&
           (family->runs ? family->runs : BQ_RUNS_PLAIN) & kind;
}

bool bq_family_runs(const bq_family *family, const bq_problem *problem)
{
    bq_problem form = bq_problem_for(problem, family);
    return runs_form(family, &form);
}

bool bq_backend_runs(const char *backend, const bq_problem *problem)
{
    const bq_family *family = NULL;
    for (size_t i = 0; (family = bq_family_at(i)); i++)
        if (strcmp(family->backend, backend) == 0 && bq_family_runs(family, problem))
            return true;
    return false;
}

bq_status bq_require_family(const bq_device *device, const bq_problem *problem)
{
    if (bq_backend_runs(device->caps.backend, problem))
        return BQ_OK;
    const bq_field *field = bq_undeclared_field(problem, NULL);
    bq_problem any_order = *problem;
    any_order.batch_invariant = false;
    if (bq_backend_runs(device->caps.backend, &any_order))
        field = bq_field_find("batch_invariant");
    bool epilogue = problem->op == BQ_OP_DENSE && !bq_problem_is_plain(problem);
    return bq_fail(
        BQ_ERR_UNSUPPORTED, "%s %s%s%s%s is unsupported on %s: that back end has no kernel for it",
        bq_format_name((int)problem->format), bq_operation_name((int)problem->op),
        field || epilogue ? " with " : "",
        field      ? field->key
        : epilogue ? "an epilogue"
                   : "",
        problem->quantize_activations ? " on quantized activations" : "", device->caps.backend);
}

bq_status bq_site_read(const bq_site *theirs, bq_site *site, bq_problem *problem)
{
    if (!theirs || !theirs->device || !theirs->layout) {
        bq_fail(BQ_ERR_INPUT, "a site needs a device, a problem and a layout");
        return BQ_ERR_INPUT;
    }
    *site = *theirs;
    site->problem = problem;
    site->constants = bq_site_constants(theirs);
    site->dependent_launch = theirs->dependent_launch && theirs->device->caps.dependent_launch;
    return bq_problem_read(theirs->problem, problem);
}

bq_status bq_plan_to_json(const bq_plan *plan, char params[BQ_JSON_BYTES])
{
    BQ_REQUIRE(plan);
    BQ_REQUIRE(plan->family);
    BQ_REQUIRE(params);
    size_t used = 0;
    params[used++] = '{';
    for (size_t i = 0; i < plan->family->axis_count; i++) {
        used += (size_t)snprintf(params + used, BQ_JSON_BYTES - used, "%s\"%s\":%" PRId32,
                                 i ? "," : "", plan->family->axes[i].name, plan->params.values[i]);
        if (used + sizeof "}" > BQ_JSON_BYTES)
            return bq_fail(BQ_ERR_INPUT, "the axis names of %s are too long", plan->family->name);
    }
    memcpy(params + used, "}", sizeof "}");
    return BQ_OK;
}

bq_status bq_launch_to_json(const bq_plan *plan, bool dependent, char params[BQ_JSON_BYTES])
{
    BQ_TRY(bq_plan_to_json(plan, params));
    size_t brace = strlen(params) - 1, room = BQ_JSON_BYTES - brace;
    if ((size_t)snprintf(params + brace, room, "%s\"" BQ_DEPENDENT_KEY "\":%d}",
                         plan->family->axis_count ? "," : "", dependent) >= room)
        return bq_fail(BQ_ERR_INPUT, "the axis names of %s are too long", plan->family->name);
    return BQ_OK;
}

static bq_status take_dependent(json_t *object, bool *dependent)
{
    const json_t *value = json_object_get(object, BQ_DEPENDENT_KEY);
    json_int_t number = json_is_integer(value) ? json_integer_value(value) : -1;
    if (value && !json_is_boolean(value) && number != 0 && number != 1)
        return bq_fail(BQ_ERR_INPUT, BQ_DEPENDENT_KEY " must be 0 or 1");
    *dependent = number == 1 || json_is_true(value);
    json_object_del(object, BQ_DEPENDENT_KEY);
    return BQ_OK;
}

/* Takes each axis out of the object, so that what is left is unknown. */
static bq_status parse_params(json_t *object, const json_t *defaults, bq_plan *plan,
                              bool *dependent)
{
    const bq_family *family = plan->family;
    if (!json_is_object(object))
        return bq_fail(BQ_ERR_INPUT, "the parameters of %s must be a JSON object", family->name);
    for (size_t i = 0; i < family->axis_count; i++) {
        const char *axis = family->axes[i].name;
        const json_t *value = json_object_get(object, axis);
        value = value ? value : json_object_get(defaults, axis);
        json_int_t number = json_integer_value(value);
        if (!json_is_integer(value) || number < INT32_MIN || number > INT32_MAX)
            return bq_fail(BQ_ERR_INPUT, "%s needs a 32-bit integer for %s", family->name, axis);
        plan->params.values[i] = (int32_t)number;
        json_object_del(object, axis);
    }
    BQ_TRY(take_dependent(object, dependent));
    if (json_object_size(object))
        return bq_fail(BQ_ERR_INPUT, "%s has no axis %s", family->name,
                       json_object_iter_key(json_object_iter(object)));
    return BQ_OK;
}

bq_status bq_family_defaults(const bq_family *family, json_t **defaults)
{
    const char *text = family->defaults ? family->defaults : "{}";
    json_error_t error;
    BQ_TRY(bq_json_parse(text, strlen(text), JSON_REJECT_DUPLICATES, defaults, &error));
    return json_is_object(*defaults) ? BQ_OK
                                     : bq_fail(BQ_ERR_INPUT, "defaults is not a JSON object");
}

bq_status bq_plan_from_json(const char *family, const char *params, bq_plan *plan)
{
    return bq_launch_from_json(family, params, plan, &(bool){ false });
}

bq_status bq_launch_from_json(const char *family, const char *params, bq_plan *plan,
                              bool *dependent)
{
    BQ_REQUIRE(family);
    BQ_REQUIRE(params);
    BQ_REQUIRE(plan);
    bq_plan parsed = { .family = bq_family_find(family) };
    if (!parsed.family)
        return bq_fail(BQ_ERR_INPUT, "there is no family %s", family);
    json_error_t error;
    json_t *object = NULL;
    BQ_TRY(bq_json_parse(params, strlen(params), JSON_REJECT_DUPLICATES, &object, &error));
    if (!object)
        return bq_fail(BQ_ERR_INPUT, "the parameters of %s are not JSON: %s", family, error.text);
    json_t *defaults = NULL;
    bq_status status = bq_family_defaults(parsed.family, &defaults);
    if (status == BQ_OK)
        status = parse_params(object, defaults, &parsed, dependent);
    json_decref(defaults);
    json_decref(object);
    if (status == BQ_OK)
        *plan = parsed;
    return status;
}

static const char *why_not_family(const bq_site *site, const bq_family *family)
{
    if (strcmp(family->backend, site->device->caps.backend) != 0)
        return "the family is for another back end";
    if (!bq_family_runs(family, site->problem))
        return "the family does not run this kind of problem";
    if (!bq_family_reads(family, site->layout))
        return "the family does not read this layout";
    if (site->problem->quantize_auto && bq_family_is_native(family) &&
        !bq_layout_runs(site->layout, site->problem, true))
        return "this layout has no weight-only form";
    return NULL;
}

bool bq_axis_takes(const bq_axis *axis, int32_t value)
{
    for (size_t i = 0; i < axis->count; i++)
        if (axis->values[i] == value)
            return true;
    return axis->count == 0;
}

static const char *why_not_params(const bq_site *site, const bq_family *family,
                                  const bq_params *params)
{
    for (size_t i = 0; i < family->axis_count; i++)
        if (!bq_axis_takes(&family->axes[i], params->values[i]))
            return "a parameter is not among its axis's values";
    for (size_t i = family->axis_count; i < BQ_MAX_AXES; i++)
        if (params->values[i])
            return "there are more parameters than axes";
    bq_problem form;
    bq_site own = bq_site_for(site, family, &form);
    const char *reason = family->why_not(&own, params);
    if (!reason && form.batch_invariant &&
        !family->order(&own, params, (char[BQ_ORDER_BYTES]){ 0 }))
        return "its order of summation depends on the batch";
    return reason;
}

double bq_plan_estimate_us(const bq_site *site, const bq_plan *plan, int64_t tokens)
{
    bq_problem form;
    bq_site own = bq_site_for(site, plan->family, &form);
    return plan->family->estimate_us(&own, &plan->params, tokens);
}

const char *bq_plan_why_not(const bq_site *site, const bq_plan *plan)
{
    bq_site ours;
    bq_problem problem;
    if (!plan || !plan->family)
        return "the plan has no family";
    if (bq_site_read(site, &ours, &problem) != BQ_OK)
        return "the site lacks a device, a layout or a valid problem";
    const char *reason = why_not_family(&ours, plan->family);
    return reason ? reason : why_not_params(&ours, plan->family, &plan->params);
}

static void sift(bq_proposals *proposals, const bq_params *params)
{
    bq_sieve *sieve = (bq_sieve *)proposals;
    const bq_family *family = sieve->family;
    if (why_not_params(sieve->site, family, params))
        return;
    bq_plan plan = { family, *params };
    double estimate_us = bq_plan_estimate_us(sieve->site, &plan, proposals->tokens);
    if (isnan(estimate_us))
        estimate_us = INFINITY; /* so that candidates can be ordered */
    if (estimate_us <= proposals->to_beat_us)
        sieve->take(sieve, &(bq_candidate){ plan, estimate_us });
}

static void propose_every_combination(const bq_family *family, bq_proposals *proposals)
{
    size_t places[BQ_MAX_AXES] = { 0 };
    for (size_t axis = 1; axis > 0;) {
        bq_params params = { 0 };
        for (size_t i = 0; i < family->axis_count; i++)
            if (family->axes[i].count)
                params.values[i] = family->axes[i].values[places[i]];
        proposals->add(proposals, &params);
        axis = family->axis_count;
        while (axis > 0 && ++places[axis - 1] >= family->axes[axis - 1].count)
            places[--axis] = 0;
    }
}

void bq_sieve_run(bq_sieve *sieve)
{
    if (why_not_family(sieve->site, sieve->family))
        return;
    sieve->proposals.add = sift;
    bq_problem form;
    bq_site own = bq_site_for(sieve->site, sieve->family, &form);
    if (sieve->family->propose)
        sieve->family->propose(&own, &sieve->proposals);
    else
        propose_every_combination(sieve->family, &sieve->proposals);
}

typedef struct collection {
    bq_candidate *candidates;
    size_t count, capacity;
    bool out_of_memory;
} collection;

static void collect(bq_sieve *sieve, const bq_candidate *candidate)
{
    collection *all = sieve->taker;
    if (all->count == all->capacity) {
        size_t capacity = all->capacity ? 2 * all->capacity : 256;
        bq_candidate *grown = reallocarray(all->candidates, capacity, sizeof *grown);
        if (!grown) {
            all->out_of_memory = true;
            return;
        }
        all->candidates = grown;
        all->capacity = capacity;
    }
    all->candidates[all->count++] = *candidate;
}

/* Ties break by the parameters, which fixes the order and puts duplicates side by side. */
static int by_estimate(const void *left, const void *right)
{
    const bq_candidate *a = left;
    const bq_candidate *b = right;
    if (a->estimate_us != b->estimate_us)
        return a->estimate_us < b->estimate_us ? -1 : 1;
    for (size_t i = 0; i < BQ_MAX_AXES; i++)
        if (a->plan.params.values[i] != b->plan.params.values[i])
            return a->plan.params.values[i] < b->plan.params.values[i] ? -1 : 1;
    return 0;
}

bq_status bq_plan_candidates(const bq_site *site, const bq_family *family, int64_t tokens,
                             bq_candidate **candidates, size_t *count)
{
    BQ_REQUIRE(candidates);
    BQ_REQUIRE(count);
    *candidates = NULL;
    *count = 0;
    BQ_REQUIRE(family);
    BQ_TRY(bq_check_tokens(tokens, 1));
    bq_site ours;
    bq_problem problem;
    BQ_TRY(bq_site_read(site, &ours, &problem));
    /* An offline device stands for another machine, which may have the library. */
    if (why_not_family(&ours, family) || !(ours.device->offline || bq_family_has_library(family)))
        return BQ_OK;

    collection all = { 0 };
    bq_sieve_run(&(bq_sieve){ { tokens, INFINITY, NULL }, &ours, family, collect, &all });
    if (all.out_of_memory) {
        free(all.candidates);
        return bq_no_memory();
    }
    if (all.count)
        qsort(all.candidates, all.count, sizeof *all.candidates, by_estimate);
    for (size_t i = 0; i < all.count; i++)
        if (!*count || !bq_plan_equal(&all.candidates[i].plan, &all.candidates[*count - 1].plan))
            all.candidates[(*count)++] = all.candidates[i];
    *candidates = all.candidates;
    return BQ_OK;
}
