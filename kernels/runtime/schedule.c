/*
 * Which plan serves each token count: the table's where it has a usable one, and the cost model's
 * elsewhere. The schedule is built from one token upwards, in pieces that lie within one range of
 * the table and one cell of the model. Pieces with the same plan and reason are then one span.
 */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/runtime.h"

/* Where nothing was measured, the model's plan must look this much faster than the table's. */
static const double MODEL_ADVANTAGE = 1.25;

/* Up to here, calls are short enough for dependent launch to matter. */
enum { MOST_DEPENDENT_TOKENS = 128 };

typedef struct scheduler {
    const bq_site *site;
    const bq_op_options *options;
    bq_bars bars;                   /* with the order of summation of a batch-invariant entry */
    bq_plan sample;                 /* of that order */
    const bq_cost_fit *fit;         /* or NULL */
    const bq_entry *entry;          /* or NULL */
    char no_entry[BQ_REASON_BYTES]; /* why not */
    const bq_entry *lender;         /* or NULL: that of the same matmul, with less after it */
    bool has_model, logged;
    bq_defaults model;
    char log_trouble[BQ_REASON_BYTES];
} scheduler;

__attribute__((format(printf, 2, 3))) static void add_reason(bq_span *span, const char *format, ...)
{
    size_t used = strlen(span->reason);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(span->reason + used, sizeof span->reason - used, format, arguments);
    va_end(arguments);
}

bq_status bq_schedule_append(bq_schedule *schedule, const bq_span *span)
{
    bq_span *last = schedule->count ? &schedule->spans[schedule->count - 1] : NULL;
    if (last && bq_plan_equal(&last->plan, &span->plan) && last->dependent == span->dependent &&
        !strcmp(last->reason, span->reason)) {
        last->max_tokens = span->max_tokens;
        return BQ_OK;
    }
    bq_span *grown = reallocarray(schedule->spans, schedule->count + 1, sizeof *grown);
    if (!grown)
        return bq_no_memory();
    grown[schedule->count++] = *span;
    schedule->spans = grown;
    return BQ_OK;
}

/* NULL, or why a table's plan cannot be used. */
static const char *why_unusable(const scheduler *state, const bq_plan *plan)
{
    if (plan->family->strategy == BQ_STRATEGY_RESIDENT)
        return "it is only a yardstick";
    const char *reason = bq_barred(&state->bars, plan, BQ_SOURCE_TABLE);
    if (!reason)
        reason = bq_plan_why_not(state->site, plan);
    if (!reason && !bq_keeps_order(state->site, plan, state->bars.order))
        reason = "it sums in another order than the plans before it";
    return reason || bq_family_has_library(plan->family) ? reason : "its library is missing";
}

/*
 * With nothing measured, dependent launch is kept for calls that must follow one of libbq's, since
 * after another kernel it loses. Where plans need a check, that is only of their usual launch.
 */
static bool follows_ours(const scheduler *state, const bq_span *span)
{
    const bq_site *site = state->site;
    return site->problem->finishes_norm && span->max_tokens <= MOST_DEPENDENT_TOKENS &&
           !bq_check_is_due(site->device, &state->bars, &span->plan, false);
}

/* An entry may have been merged or edited. Its first usable plan sets the order. */
static bq_status take_order(scheduler *state)
{
    const bq_entry *entry = state->entry;
    for (size_t i = 0; i < entry->range_count && !state->bars.order; i++) {
        bq_status parsed =
            bq_plan_from_json(entry->ranges[i].family, entry->ranges[i].params, &state->sample);
        if (parsed == BQ_ERR_MEMORY)
            return parsed;
        if (parsed == BQ_OK && !why_unusable(state, &state->sample))
            state->bars.order =
                bq_plan_order(state->site, &state->sample, (char[BQ_ORDER_BYTES]){ 0 });
    }
    return BQ_OK;
}

/* The model may know no plan of a table's order. */
static bq_status load_model(scheduler *state)
{
    bq_status status = bq_defaults_get(state->site, &state->bars, state->fit, &state->model);
    if (status != BQ_ERR_UNSUPPORTED || !state->bars.order)
        return status;
    for (size_t cell = 0; cell < BQ_CELLS; cell++)
        state->model.plans[cell] = state->sample;
    return BQ_OK;
}

/* The model's plan from `first` tokens on. The span is cut where that plan's cell ends. */
static bq_status ask_model(scheduler *state, int64_t first, bq_span *span)
{
    if (!state->has_model)
        BQ_TRY(load_model(state));
    state->has_model = true;
    size_t cell = bq_cell_of(first);
    span->max_tokens = bq_min(span->max_tokens, bq_cell_end(cell));
    span->plan = state->model.plans[cell];
    span->source = BQ_SOURCE_MODEL;
    span->dependent = follows_ours(state, span);
    return BQ_OK;
}

static double estimate_us(const bq_site *site, const bq_plan *plan, int64_t tokens)
{
    return bq_plan_estimate_us(site, plan, bq_min(tokens, BQ_MAX_EXTENT));
}

static const bq_table_range *range_at(const bq_entry *entry, int64_t tokens)
{
    const bq_table_range *range = entry->ranges;
    while (range->max_tokens < tokens)
        range++;
    return range;
}

/* A residual or a norm leaves the main loop as it was, and a gate nearly so. */
static const bq_entry *find_lender(bq_context *context, const bq_site *site)
{
    char why[BQ_REASON_BYTES];
    bq_problem bare = bq_problem_unfused(site->problem);
    const bq_entry *entry =
        bq_entry_find(context, &bare, site->layout, site->dependent_launch, why);
    bare.function = BQ_FUNCTION_NONE;
    bare.gating = BQ_GATING_NONE;
    return entry ? entry : bq_entry_find(context, &bare, site->layout, site->dependent_launch, why);
}

/* In place of the model's plan. Its kernel was not the one measured, so it counts as the model's.
 */
static void borrow(const scheduler *state, int64_t first, bq_span *span)
{
    const bq_table_range *range = range_at(state->lender, first);
    bq_plan plan;
    span->max_tokens = bq_min(span->max_tokens, range->max_tokens);
    if (bq_plan_from_json(range->family, range->params, &plan) != BQ_OK || plan.family->library ||
        why_unusable(state, &plan) || bq_barred(&state->bars, &plan, BQ_SOURCE_MODEL) ||
        estimate_us(state->site, &span->plan, first) * MODEL_ADVANTAGE <
            estimate_us(state->site, &plan, first))
        return;
    span->plan = plan;
    add_reason(span, "; this is table %s's plan for the matmul alone", state->lender->table_name);
}

/* The span's reason says what was missing. A log that cannot be written fails no binding. */
static bq_status miss(scheduler *state, int64_t first, bq_span *span)
{
    const bq_op_options *options = state->options;
    if (!options->ignore_tables && !state->logged &&
        bq_log_miss(state->site->problem, options->max_tokens) != BQ_OK)
        snprintf(state->log_trouble, sizeof state->log_trouble, "; %s", bq_last_error());
    state->logged = true;
    add_reason(span, "%s", state->log_trouble);
    if (options->strict)
        return bq_fail(BQ_ERR_MISS, "binding is strict, and %s", span->reason);
    BQ_TRY(ask_model(state, first, span));
    if (state->lender)
        borrow(state, first, span);
    return BQ_OK;
}

static bq_status second_guess(scheduler *state, int64_t first, bq_span *span)
{
    bq_span rival = *span;
    bq_status status = ask_model(state, first, &rival);
    if (status != BQ_OK)
        return status == BQ_ERR_UNSUPPORTED ? BQ_OK : status;
    span->max_tokens = rival.max_tokens;
    int64_t tokens = bq_min(rival.max_tokens, 2 * bq_min(first, BQ_MAX_EXTENT) - 2);
    if (tokens < first)
        tokens = first;
    if (estimate_us(state->site, &rival.plan, tokens) * MODEL_ADVANTAGE <
        estimate_us(state->site, &span->plan, tokens)) {
        *span = rival;
        add_reason(span,
                   " only from %" PRId64 " to %" PRId64
                   " tokens, and here the cost model expects to be faster",
                   state->entry->min_tuned, state->entry->max_tuned);
    }
    return BQ_OK;
}

static bq_status from_table(scheduler *state, int64_t first, bq_span *span)
{
    const bq_entry *entry = state->entry;
    const bq_table_range *range = range_at(entry, first);
    span->max_tokens = range->max_tokens;
    bq_status parsed =
        bq_launch_from_json(range->family, range->params, &span->plan, &span->dependent);
    if (parsed == BQ_ERR_MEMORY)
        return parsed;
    const char *fault = parsed == BQ_OK ? why_unusable(state, &span->plan) : bq_last_error();
    if (fault) {
        add_reason(span, "table %s's %s plan cannot be used: %s", entry->table_name, range->family,
                   fault);
        return miss(state, first, span);
    }
    span->source = BQ_SOURCE_TABLE;
    add_reason(span, "table %s measured this problem", entry->table_name);
    if (state->options->strict)
        return BQ_OK;

    int64_t last_below = (entry->min_tuned - 1) / 2;
    int64_t last_trusted = entry->max_tuned < BQ_MAX_EXTENT ? 2 * entry->max_tuned : BQ_ANY_TOKENS;
    if (first <= last_trusted)
        span->max_tokens =
            bq_min(span->max_tokens, first <= last_below ? last_below : last_trusted);
    return first <= last_below || first > last_trusted ? second_guess(state, first, span) : BQ_OK;
}

bq_status bq_schedule_make(bq_context *context, const bq_site *site, const bq_op_options *options,
                           const bq_bars *bars, bq_schedule *schedule)
{
    scheduler state = { site, options, *bars, .no_entry = "tables are ignored" };
    if (!options->ignore_tables) {
        state.entry = bq_entry_find(context, site->problem, site->layout, site->dependent_launch,
                                    state.no_entry);
        state.fit = bq_tables_fit(context, site->dependent_launch);
    }
    bool invariant = site->problem->batch_invariant;
    if (state.entry && invariant)
        BQ_TRY(take_order(&state));
    if (!options->ignore_tables && !state.entry && !invariant && bq_problem_fuses(site->problem))
        state.lender = find_lender(context, site);

    bool one_form = site->problem->quantize_auto &&
                    !bq_layout_serves_both(site->layout, &site->device->caps, site->problem);
    int64_t wanted = options->max_tokens ? options->max_tokens : BQ_ANY_TOKENS;
    bq_span span = { .max_tokens = 0 };
    while (span.max_tokens < wanted) {
        int64_t first = span.max_tokens + 1;
        span = (bq_span){ .max_tokens = BQ_ANY_TOKENS };
        if (!state.entry)
            add_reason(&span, "%s", state.no_entry);
        BQ_TRY(state.entry ? from_table(&state, first, &span) : miss(&state, first, &span));
        if (span.source == BQ_SOURCE_MODEL && state.model.fitted[bq_cell_of(first)])
            add_reason(&span, "; a table fitted the cost model to this device");
        if (span.source == BQ_SOURCE_MODEL && bars->count)
            add_reason(&span, "; it passes over %zu plan%s, first of %s: %s", bars->count,
                       bars->count == 1 ? "" : "s", bars->items->plan.family->name,
                       bars->items->reason);
        if (one_form)
            add_reason(&span, "; every call is weight-only, for want of a native quantized kernel");
        span.dependent &= site->device->caps.dependent_launch && !site->dependent_launch;
        BQ_TRY(bq_schedule_append(schedule, &span));
    }
    if (span.max_tokens == BQ_ANY_TOKENS)
        return BQ_OK;
    span.max_tokens = BQ_ANY_TOKENS;
    add_reason(&span, "; plans were only loaded for up to %" PRId64 " tokens", wanted);
    return bq_schedule_append(schedule, &span);
}
