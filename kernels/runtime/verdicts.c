/*
 * Whether a plan that no table measured is right on this device. A trial takes seconds, so its
 * verdict is kept beside the kernels, and in the context too, in case that cache cannot be written.
 * A verdict is what was wrong, in words; it is empty for a plan that passed.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/runtime.h"

enum { MOST_TOKENS = 2048, MOST_ELEMENTS = 1 << 25 };

typedef struct bq_verdict {
    struct bq_verdict *next;
    char *key;
    char fault[BQ_REASON_BYTES];
} verdict;

bool bq_check_is_due(const bq_device *device, const bq_bars *bars, const bq_plan *plan,
                     bool from_table)
{
    const char *forced = secure_getenv("BQ_CHECK_PLANS");
    if (forced && strcmp(forced, "0") == 0)
        return false;
    if (from_table)
        return plan->family->carried_over && plan->family->carried_over(&plan->params);
    return (forced && *forced) || device->caps.untried || bars->doubted;
}

/* One less than a tile's end, so that the last tile is ragged. */
static int64_t tokens_to_try(const bq_problem *problem, int64_t served)
{
    bq_geometry sizes = bq_problem_geometry(problem);
    int64_t affordable = MOST_ELEMENTS / (sizes.picks * (sizes.inputs + sizes.width)) + 1;
    int64_t tokens = bq_min(bq_min(served, MOST_TOKENS), affordable);
    return tokens - (tokens % 8 == 0);
}

static bq_status make_key(const bq_site *site, const bq_plan *plan, int64_t tokens, char **key)
{
    const bq_caps *caps = &site->device->caps;
    const bq_family *family = plan->family;
    const char *toolchain =
        site->device->driver->toolchain ? site->device->driver->toolchain() : NULL;
    const char *library = family->library ? family->library() : NULL;
    char problem[BQ_JSON_BYTES], params[BQ_JSON_BYTES];
    BQ_TRY(bq_problem_to_json(site->problem, problem));
    BQ_TRY(bq_plan_to_json(plan, params));
    int length = asprintf(key, "libbq verdict 1\n%s\n%d\n%s\n%s\n%s\n%s %s\n%s\n%s %s\n%d %" PRId64,
                          caps->name, caps->units, caps->driver, toolchain ? toolchain : "",
                          library ? library : "", family->name, params, family->code,
                          site->layout->name, problem, site->dependent_launch, tokens);
    return length < 0 ? bq_no_memory() : BQ_OK;
}

static const verdict *recall(bq_context *context, const char *key)
{
    pthread_mutex_lock(&context->lock);
    const verdict *known = context->verdicts;
    pthread_mutex_unlock(&context->lock);
    while (known && strcmp(known->key, key) != 0)
        known = known->next;
    return known;
}

static bq_status reach(const bq_site *site, const bq_plan *plan, int64_t tokens, bq_trial **trial,
                       verdict *made)
{
    bq_binary stored;
    if (bq_cache_fetch("verdict", made->key, &stored)) {
        snprintf(made->fault, sizeof made->fault, "%.*s", (int)stored.count, (char *)stored.bytes);
        free(stored.bytes);
        return BQ_OK;
    }
    if (!*trial)
        BQ_TRY(bq_trial_create(site, trial));
    BQ_TRY(bq_trial_run(*trial, plan, tokens, made->fault));
    bq_cache_publish("verdict", made->key, &(bq_binary){ made->fault, strlen(made->fault) + 1 });
    return BQ_OK;
}

static bq_status bar_if_wrong(const bq_plan *plan, const verdict *known, bq_bars *bars)
{
    if (!*known->fault)
        return BQ_OK;
    bq_bar bar = { *plan, .faulty = true };
    snprintf(bar.reason, sizeof bar.reason, "its check failed: %.280s", known->fault);
    return bq_bars_add(bars, &bar);
}

bq_status bq_plan_vet(const bq_site *site, const bq_plan *plan, int64_t tokens, bq_trial *trials[2],
                      bq_bars *bars)
{
    bq_context *context = bq_context_of(site->device);
    bq_problem form;
    bq_site own = bq_site_for(site, plan->family, &form);
    bq_trial **trial = &trials[form.quantize_activations];
    char *key = NULL;
    tokens = tokens_to_try(&form, tokens);
    BQ_TRY(make_key(&own, plan, tokens, &key));
    const verdict *known = recall(context, key);
    if (known) {
        free(key);
        return bar_if_wrong(plan, known, bars);
    }
    verdict *made = calloc(1, sizeof *made);
    if (made)
        made->key = key;
    bq_status status = made ? reach(&own, plan, tokens, trial, made) : bq_no_memory();
    if (status != BQ_OK) {
        free(key);
        free(made);
        return bq_wrap(status, "checking %s on this device", plan->family->name);
    }
    pthread_mutex_lock(&context->lock);
    made->next = context->verdicts;
    context->verdicts = made;
    pthread_mutex_unlock(&context->lock);
    return bar_if_wrong(plan, made, bars);
}

void bq_verdicts_free(bq_context *context)
{
    while (context->verdicts) {
        verdict *first = context->verdicts;
        context->verdicts = first->next;
        free(first->key);
        free(first);
    }
}
