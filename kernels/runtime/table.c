/*
 * A context's copies of dispatch tables, and finding a problem in them.
 *
 * A malformed table is refused whole, whichever device it is for. What a later library may have
 * written is not malformed: an entry for an unknown operation or format is skipped, and plans stay
 * text until binding, when a plug-in may have supplied their family.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/runtime.h"

typedef struct bq_held_table {
    struct bq_held_table *next;
    char *name;
    char misfit[BQ_REASON_BYTES]; /* empty if it is for this context's device */
    bool dependent_launch;
    bq_cost_fit *fit; /* or NULL */
    size_t entry_count;
    bq_entry entries[];
} held_table;

static void free_entry(bq_entry *entry)
{
    for (size_t i = 0; i < entry->range_count; i++) {
        free((char *)entry->ranges[i].family);
        free((char *)entry->ranges[i].params);
    }
    free(entry->ranges);
    free(entry->layout);
}

static void free_table(held_table *table)
{
    for (size_t i = 0; i < table->entry_count; i++)
        free_entry(&table->entries[i]);
    free(table->fit);
    free(table->name);
    free(table);
}

void bq_tables_free(bq_context *context)
{
    while (context->tables) {
        held_table *first = context->tables;
        context->tables = first->next;
        free_table(first);
    }
}

static bq_status check_entry(const bq_table_entry *entry)
{
    if (!entry->problem || !entry->layout || !entry->ranges || !entry->range_count)
        return bq_fail(BQ_ERR_INPUT, "it needs a problem, a layout and at least one range");
    bool failure = entry->min_tuned == BQ_FAILED && entry->max_tuned == BQ_FAILED;
    if (!failure && (entry->min_tuned < 0 || entry->max_tuned < entry->min_tuned))
        return bq_fail(BQ_ERR_INPUT, "min_tuned is %" PRId64 " and max_tuned is %" PRId64,
                       entry->min_tuned, entry->max_tuned);
    int64_t end = 0;
    for (size_t i = 0; i < entry->range_count; i++) {
        const bq_table_range *range = &entry->ranges[i];
        if (!range->family || !range->params)
            return bq_fail(BQ_ERR_INPUT, "range %zu needs a family and parameters", i + 1);
        if (range->max_tokens <= end)
            return bq_fail(BQ_ERR_INPUT, "range %zu ends at %" PRId64 ", before it begins", i + 1,
                           range->max_tokens);
        end = range->max_tokens;
    }
    if (end != BQ_ANY_TOKENS)
        return bq_fail(BQ_ERR_INPUT, "the last range ends at %" PRId64 "; expected no end", end);
    return BQ_OK;
}

static bq_status copy_entry(const bq_table_entry *from, held_table *table)
{
    BQ_TRY(check_entry(from));
    bq_problem problem;
    bq_status status = bq_problem_parse(from->problem, &problem);
    if (status != BQ_OK)
        return status == BQ_ERR_UNSUPPORTED ? BQ_OK : status;

    bq_entry *entry = &table->entries[table->entry_count++];
    *entry = (bq_entry){
        .problem = problem,
        .layout = strdup(from->layout),
        .min_tuned = from->min_tuned,
        .max_tuned = from->max_tuned ? from->max_tuned : BQ_ANY_TOKENS,
        .ranges = calloc(from->range_count, sizeof *entry->ranges),
        .table_name = table->name,
    };
    bool copied = entry->layout && entry->ranges;
    for (size_t i = 0; copied && i < from->range_count; i++) {
        const bq_table_range *range = &from->ranges[i];
        entry->ranges[entry->range_count++] =
            (bq_table_range){ range->max_tokens, strdup(range->family), strdup(range->params) };
        copied = entry->ranges[i].family && entry->ranges[i].params;
    }
    return copied ? BQ_OK : bq_no_memory();
}

static bq_status copy_fit(const bq_table_entry *from, const bq_context *context, held_table *table)
{
    if (table->fit)
        return bq_fail(BQ_ERR_INPUT, "it has two fits");
    table->fit = malloc(sizeof *table->fit);
    return table->fit ? bq_cost_fit_read(from, &context->constants, table->fit) : bq_no_memory();
}

static bq_status copy_table(const bq_table *from, const bq_context *context, held_table *table)
{
    const bq_caps *caps = &context->device.caps;
    table->name = strdup(from->name);
    if (strcmp(from->backend, caps->backend) != 0 || strcmp(from->device, caps->name) != 0 ||
        from->units != caps->units)
        snprintf(table->misfit, sizeof table->misfit,
                 "table %s is for %s with %d units, not %s with %d", from->name, from->device,
                 from->units, caps->name, caps->units);
    table->dependent_launch = from->timing && strstr(from->timing, "pdl");
    if (!table->name)
        return bq_no_memory();
    for (size_t i = 0; i < from->entry_count; i++)
        BQ_TRY(from->entries[i].max_tuned == BQ_FITTED
                   ? copy_fit(&from->entries[i], context, table)
                   : bq_wrap(copy_entry(&from->entries[i], table), "entry %zu", i + 1));
    return BQ_OK;
}

bq_status bq_context_add_table(bq_context *context, const bq_table *table)
{
    BQ_REQUIRE(context);
    BQ_REQUIRE(table);
    if (table->version < 1 || table->version > BQ_TABLE_VERSION)
        return bq_fail(BQ_ERR_INPUT, "the table's version is %d; libbq %s reads 1 to %d",
                       table->version, BQ_VERSION, BQ_TABLE_VERSION);
    if (!table->name || !table->backend || !table->device ||
        (table->entry_count && !table->entries) || table->entry_count > INT32_MAX)
        return bq_fail(BQ_ERR_INPUT, "a table needs a name, a backend, a device and its entries");

    held_table *held = calloc(1, sizeof *held + table->entry_count * sizeof *held->entries);
    if (!held)
        return bq_no_memory();
    bq_status status = copy_table(table, context, held);
    if (status != BQ_OK) {
        free_table(held);
        return bq_wrap(status, "table %s", table->name);
    }
    pthread_mutex_lock(&context->lock);
    held->next = context->tables;
    context->tables = held;
    pthread_mutex_unlock(&context->lock);
    return BQ_OK;
}

static const held_table *latest_table(bq_context *context)
{
    pthread_mutex_lock(&context->lock);
    const held_table *tables = context->tables; /* what follows the head never changes */
    pthread_mutex_unlock(&context->lock);
    return tables;
}

const char *bq_context_ignored_table(bq_context *context, size_t index)
{
    for (const held_table *each = context ? latest_table(context) : NULL; each; each = each->next)
        if (*each->misfit && index-- == 0)
            return each->misfit;
    return NULL;
}

const bq_cost_fit *bq_tables_fit(bq_context *context, bool dependent_launch)
{
    const bq_cost_fit *latest = NULL;
    for (const held_table *table = latest_table(context); table; table = table->next) {
        if (*table->misfit || !table->fit || !table->fit->count)
            continue;
        if (table->dependent_launch == dependent_launch)
            return table->fit;
        latest = latest ? latest : table->fit;
    }
    return latest;
}

static bool has_layout(const bq_entry *entry, const bq_layout *layout, const bq_caps *caps)
{
    const bq_layout *named = bq_layout_find(entry->layout);
    return layout ? named == layout : named && strcmp(named->backend, caps->backend) == 0;
}

static const bq_entry *find_in(const held_table *table, const bq_problem *problem,
                               const bq_layout *layout, const bq_caps *caps,
                               char why[BQ_REASON_BYTES])
{
    for (size_t i = table->entry_count; i-- > 0;) {
        const bq_entry *entry = &table->entries[i];
        if (entry->max_tuned == BQ_FAILED || !bq_problem_equal(&entry->problem, problem))
            continue;
        if (!*table->misfit && has_layout(entry, layout, caps))
            return entry;
        if (!*table->misfit)
            snprintf(why, BQ_REASON_BYTES, "table %s has this problem in another layout, %s",
                     table->name, entry->layout);
        else if (!*why)
            snprintf(why, BQ_REASON_BYTES, "%s", table->misfit);
    }
    return NULL;
}

static const bq_entry *find_exactly(bq_context *context, const bq_problem *problem,
                                    const bq_layout *layout, bool dependent_launch,
                                    char why[BQ_REASON_BYTES])
{
    const held_table *tables = latest_table(context);
    const char *otherwise = tables ? tables->misfit : "there is no table";
    why[0] = '\0';
    const bq_entry *latest = NULL;
    for (const held_table *table = tables; table; table = table->next) {
        const bq_entry *entry = find_in(table, problem, layout, &context->device.caps, why);
        if (entry && (!layout || table->dependent_launch == dependent_launch))
            return entry;
        if (!latest)
            latest = entry;
        if (!*table->misfit)
            otherwise = "no table has this problem";
    }
    if (!*why)
        snprintf(why, BQ_REASON_BYTES, "%s", otherwise);
    return latest;
}

/* Where `auto` can only be weight-only, that form's entry serves it too. */
const bq_entry *bq_entry_find(bq_context *context, const bq_problem *problem,
                              const bq_layout *layout, bool dependent_launch,
                              char why[BQ_REASON_BYTES])
{
    const bq_entry *entry = find_exactly(context, problem, layout, dependent_launch, why);
    if (entry || !problem->quantize_auto)
        return entry;
    const bq_caps *caps = &context->device.caps;
    const bq_layout *packed = layout ? layout : bq_layout_for(caps, problem);
    if (!packed || bq_layout_serves_both(packed, caps, problem))
        return NULL;
    bq_problem form = bq_problem_form(problem, false);
    return find_exactly(context, &form, layout, dependent_launch, (char[BQ_REASON_BYTES]){ 0 });
}

/* A last resort may merely have been too slow for the other problem, and has no substitute. */
static bq_status bar_failure(const bq_entry *entry, const bq_site *site, bq_bars *bars)
{
    bq_bar bar = { 0 };
    bq_status status = bq_plan_from_json(entry->ranges->family, entry->ranges->params, &bar.plan);
    if (status != BQ_OK)
        return status == BQ_ERR_MEMORY ? status : BQ_OK;
    bq_problem failed = bq_problem_for(&entry->problem, bar.plan.family);
    bq_problem wanted = bq_problem_for(site->problem, bar.plan.family);
    bar.faulty = bq_problem_equal(&failed, &wanted);
    bar.elsewhere = !bar.faulty;
    bars->doubted = true;
    if ((bar.elsewhere && bq_is_last_resort(bar.plan.family, site->problem)) ||
        !has_layout(entry, site->layout, &site->device->caps))
        return BQ_OK;
    snprintf(bar.reason, sizeof bar.reason, "table %s lists it as failed%s", entry->table_name,
             bar.elsewhere ? " for another problem" : "");
    return bq_bars_add(bars, &bar);
}

bq_status bq_tables_bar_failures(bq_context *context, const bq_site *site, bq_bars *bars)
{
    for (const held_table *table = latest_table(context); table; table = table->next)
        for (size_t i = 0; !*table->misfit && i < table->entry_count; i++)
            if (table->entries[i].max_tuned == BQ_FAILED)
                BQ_TRY(bar_failure(&table->entries[i], site, bars));
    return BQ_OK;
}
