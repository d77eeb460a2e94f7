/*
 * Joining an earlier table to a database's. People commit tables and not databases, so the earlier
 * one may rest on hours of which the database knows nothing. A table does not say what it rests on,
 * so its plans stay until the database shows that they were tried there and lost. Within the counts
 * that both cover they stay or go together, since a mixture would need the kernels of both.
 * Its fit stays until the database has judged as many timings, and counts as lost unless the new
 * one holds for the same families and counts.
 */
#include <stdlib.h>
#include <string.h>

#include "bq_plans.h"
#include "tuner/base/memory.h"
#include "tuner/base/text.h"
#include "tuner/export/earlier.h"

typedef struct joining {
    bq_db *db;
    bq_stored_table *stored;
    bool strict;
    json_t *places; /* of the entries, by key_of */
    size_t kept;
} joining;

static int64_t top_of(const bq_table_entry *entry)
{
    return entry->max_tuned ? entry->max_tuned : BQ_ANY_TOKENS;
}

static bool is_same_plan(const bq_table_range *a, const bq_table_range *b)
{
    return strcmp(a->family, b->family) == 0 && strcmp(a->params, b->params) == 0;
}

/* For free(). Keys sort as a table's entries do. */
static char *key_of(const bq_table_entry *entry)
{
    if (entry->max_tuned == BQ_FITTED)
        return bq_text("fit");
    if (entry->max_tuned != BQ_FAILED)
        return bq_text("entry %s", entry->problem);
    return bq_text("failure %s %s %s %s", entry->problem, entry->ranges->family, entry->layout,
                   entry->ranges->params);
}

static int by_key(const void *left, const void *right)
{
    char *a = key_of(left), *b = key_of(right);
    int order = strcmp(a, b);
    free(a);
    free(b);
    return order;
}

static bq_table_entry *find(const joining *join, const bq_table_entry *like)
{
    char *key = key_of(like);
    const json_t *place = json_object_get(join->places, key);
    free(key);
    return place ? &join->stored->entries[json_integer_value(place)] : NULL;
}

/* A table that was written by hand may leave a problem's defaults out. */
static bq_table_entry *find_entry(const joining *join, const bq_table_entry *like)
{
    bq_table_entry *found = find(join, like);
    bq_problem problem = { .size = sizeof problem };
    char json[BQ_JSON_BYTES];
    if (found || strstr(like->problem, "\"routing\":") ||
        bq_problem_from_json(like->problem, &problem) != BQ_OK ||
        bq_problem_to_json(&problem, json) != BQ_OK)
        return found;
    return find(join, &(bq_table_entry){ .problem = json });
}

static void add(joining *join, const bq_table_entry *entry)
{
    bq_table *table = &join->stored->table;
    char *key = key_of(entry);
    json_object_set_new_nocheck(join->places, key, json_integer((json_int_t)table->entry_count));
    free(key);
    join->stored->entries[table->entry_count++] = *entry;
    table->version = entry->max_tuned < 0 ? BQ_TABLE_VERSION : table->version;
}

static bool differs_within(const bq_table_entry *entry, int64_t from, int64_t to,
                           const bq_table_range *plan)
{
    for (size_t i = 0; from <= to && i < entry->range_count; i++)
        if (entry->ranges[i].max_tokens >= from && (!i || entry->ranges[i - 1].max_tokens < to) &&
            !is_same_plan(&entry->ranges[i], plan))
            return true;
    return false;
}

static void extend(bq_table_range *ranges, size_t *count, int64_t end, const bq_table_range *plan)
{
    if (end <= (*count ? ranges[*count - 1].max_tokens : 0))
        return;
    *count += !*count || !is_same_plan(&ranges[*count - 1], plan);
    ranges[*count - 1] = (bq_table_range){ end, plan->family, plan->params };
}

/* Gives the counts `from` to `to`, if there are any, to a plan. */
static void overlay(joining *join, bq_table_entry *entry, int64_t from, int64_t to,
                    const bq_table_range *plan)
{
    if (!differs_within(entry, from, to, plan))
        return;
    bq_table_range *ranges = BQ_NEW(bq_table_range, entry->range_count + 2);
    size_t count = 0;
    for (size_t i = 0; i < entry->range_count; i++)
        extend(ranges, &count, bq_min(entry->ranges[i].max_tokens, from - 1), &entry->ranges[i]);
    extend(ranges, &count, to, plan);
    for (size_t i = 0; i < entry->range_count; i++)
        extend(ranges, &count, entry->ranges[i].max_tokens, &entry->ranges[i]);
    BQ_APPEND(join->stored->joined, join->stored->joined_count, ranges);
    entry->ranges = ranges;
    entry->range_count = count;
}

/* The family may have gained an axis since, or have lost the plan. It may also be a plug-in's. */
static bq_status look_up(const joining *join, const char *problem, bq_db_plan plan, int64_t from,
                         int64_t to, bq_db_record *record)
{
    const bq_table *table = &join->stored->table;
    const bq_db_device kind = { table->backend, table->device, .units = table->units };
    char params[BQ_JSON_BYTES] = "";
    bq_plan known;
    bq_status status = bq_plan_from_json(plan.family, plan.params, &known);
    if (status == BQ_OK)
        BQ_TRY(bq_plan_to_json(&known, params));
    const bq_db_incumbent incumbent = { &kind, table->timing, problem, plan, params, from, to };
    BQ_TRY(bq_from_db(bq_db_record_read(join->db, &incumbent, record)));
    /* A plan with this key won in a sequence, which no timing alone can refute. */
    if (strstr(plan.params, "\"" BQ_DEPENDENT_KEY "\"")) {
        record->outdone &= !record->works;
        record->searched = false;
    }
    record->outdone |= record->picked;
    record->searched |= status != BQ_OK && bq_family_find(plan.family);
    return BQ_OK;
}

/* The counts of an earlier range that both entries were tuned for, and what is known of it there.
 */
typedef struct contest {
    int64_t low, high;
    bq_db_record record;
    bool differs;
} contest;

static bq_status judge(const joining *join, const bq_table_entry *old, size_t index,
                       const bq_table_entry *ours, contest *found)
{
    const bq_table_range *range = &old->ranges[index];
    *found = (contest){ .low = bq_max(index ? range[-1].max_tokens + 1 : 1,
                                      bq_max(old->min_tuned, ours->min_tuned)),
                        .high = bq_min(range->max_tokens, bq_min(top_of(old), top_of(ours))) };
    found->differs =
        found->low <= found->high && (strcmp(old->layout, ours->layout) != 0 ||
                                      differs_within(ours, found->low, found->high, range));
    return found->differs ? look_up(join, ours->problem,
                                    (bq_db_plan){ range->family, old->layout, range->params },
                                    found->low, found->high, &found->record)
                          : BQ_OK;
}

/* Tuned counts have the say. The ranges between them have it only where those all agree. */
static bool is_unbeaten(const joining *join, const contest *contests, size_t count)
{
    bool stands = false, stands_at_a_count = false, lost_at_a_count = false;
    for (const contest *each = contests; each < contests + count; each++) {
        bool lost = each->record.outdone || (each->record.searched && !join->strict);
        stands |= each->differs && !lost;
        stands_at_a_count |= each->record.decided && !lost;
        lost_at_a_count |= each->record.decided && lost;
    }
    return stands_at_a_count || (stands && (join->strict || !lost_at_a_count));
}

/* Counts between the two tuned spans go to the upper, as do those below any tuned count. */
static void keep_range(joining *join, const bq_table_entry *old, size_t index,
                       const bq_table_entry *ours, const contest *shared, bq_table_entry *joined)
{
    const bq_table_range *range = &old->ranges[index];
    int64_t from = index ? range[-1].max_tokens + 1 : 1, to = range->max_tokens;
    if (bq_max(old->min_tuned, 1) < ours->min_tuned)
        overlay(join, joined, from, bq_min(to, bq_min(top_of(old), ours->min_tuned - 1)), range);
    if (top_of(old) > top_of(ours))
        overlay(join, joined, bq_max(from, top_of(ours) + 1), to, range);
    if (shared && shared->differs && (shared->record.works || !shared->record.outdone))
        overlay(join, joined, shared->low == joined->min_tuned ? from : shared->low,
                shared->high == top_of(joined) ? to : shared->high, range);
}

/* Layouts cannot be mixed, so whatever stays of another keeps the whole entry. */
static bq_status keep_entry(joining *join, const bq_table_entry *old)
{
    static const bq_table_range nothing = { BQ_ANY_TOKENS, "", "" };
    bq_table_entry *ours = find_entry(join, old);
    if (!ours) {
        add(join, old);
        join->kept++;
        return BQ_OK;
    }
    bool same_layout = strcmp(ours->layout, old->layout) == 0;
    bq_table_entry joined = *ours;
    joined.min_tuned = bq_min(ours->min_tuned, bq_max(old->min_tuned, 1));
    joined.max_tuned = top_of(old) > top_of(ours) ? top_of(old) : ours->max_tuned;
    if (!same_layout) {
        joined.ranges = &nothing;
        joined.range_count = 1;
    }
    const bq_table_range *before = joined.ranges;
    contest *contests = BQ_NEW(contest, old->range_count);
    bq_status status = BQ_OK;
    for (size_t i = 0; i < old->range_count && status == BQ_OK; i++)
        status = judge(join, old, i, ours, &contests[i]);
    bool unbeaten = is_unbeaten(join, contests, old->range_count);
    for (size_t i = 0; i < old->range_count; i++)
        keep_range(join, old, i, ours, unbeaten ? &contests[i] : NULL, &joined);
    free(contests);
    BQ_TRY(status);
    if (joined.ranges == before && joined.min_tuned == ours->min_tuned &&
        joined.max_tuned == ours->max_tuned)
        return BQ_OK;
    *ours = same_layout ? joined : *old;
    join->kept++;
    return BQ_OK;
}

static int compare_with_row(const void *problem, const void *row)
{
    return strcmp(problem, ((const bq_db_entry *)row)->problem);
}

/* NULL if the database has no thresholds for it. */
static const bq_db_entry *row_of(const joining *join, const char *problem)
{
    const bq_db_table *rows = &join->stored->rows;
    return rows->entry_count ? bsearch(problem, rows->entries, rows->entry_count,
                                       sizeof *rows->entries, compare_with_row)
                             : NULL;
}

/*
 * A plan may have failed at any count. So it is cleared only by a run that got as far as the
 * earlier one, and that either chose it or found it right and finished.
 */
static bq_status keep_failure(joining *join, const bq_table_entry *old)
{
    if (find(join, old))
        return BQ_OK;
    const bq_table_range *plan = old->ranges;
    const bq_db_entry *row = join->strict ? NULL : row_of(join, old->problem);
    const bq_table_entry *joined = find(join, &(bq_table_entry){ .problem = old->problem });
    if (row && row->min_tuned == joined->min_tuned && row->max_tuned == joined->max_tuned) {
        bq_db_record record;
        BQ_TRY(look_up(join, old->problem, (bq_db_plan){ plan->family, old->layout, plan->params },
                       1, BQ_ANY_TOKENS, &record));
        bool chosen = false;
        for (size_t i = 0; i < row->range_count; i++)
            chosen |= strcmp(row->ranges[i].family, plan->family) == 0 &&
                      strcmp(row->ranges[i].params, plan->params) == 0;
        if (record.works && (chosen || record.searched))
            return BQ_OK;
    }
    add(join, old);
    join->kept++;
    return BQ_OK;
}

typedef struct grounds {
    json_int_t timings, min_tokens, max_tokens;
} grounds;

/* Of a family's part of a fit. No timings if its code has changed since, as far as is known here.
 */
static grounds grounds_of(const bq_table_range *part)
{
    const bq_family *family = bq_family_find(part->family);
    json_t *object = json_loads(part->params, 0, NULL);
    const char *code = NULL;
    grounds found = { .max_tokens = BQ_ANY_TOKENS };
    bool holds =
        json_unpack(object, "{s:s, s:I, s:I, s?I}", "code", &code, "timings", &found.timings,
                    "min_tokens", &found.min_tokens, "max_tokens", &found.max_tokens) == 0 &&
        (!family || strcmp(family->code, code) == 0);
    found.timings = holds ? bq_min(bq_max(found.timings, 0), INT32_MAX) : 0;
    json_decref(object);
    return found;
}

static int64_t timings_behind(const bq_table_entry *fit)
{
    int64_t timings = 0;
    for (size_t i = 0; fit && i < fit->range_count; i++)
        timings += grounds_of(&fit->ranges[i]).timings;
    return timings;
}

static bool covers(const bq_table_entry *fit, const bq_table_range *part)
{
    grounds wanted = grounds_of(part), held = { 0 };
    for (size_t i = 0; fit && i < fit->range_count; i++)
        if (strcmp(fit->ranges[i].family, part->family) == 0)
            held = grounds_of(&fit->ranges[i]);
    return !wanted.timings || (held.timings && held.min_tokens <= wanted.min_tokens &&
                               held.max_tokens >= wanted.max_tokens);
}

static void keep_fit(joining *join, const bq_table_entry *old)
{
    bq_table_entry *ours = find(join, old);
    bool outdone =
        timings_behind(old) <= bq_max(timings_behind(ours), join->stored->rows.fit_timings);
    for (size_t i = 0; join->strict && i < old->range_count; i++)
        outdone &= covers(ours, &old->ranges[i]);
    if (outdone)
        return;
    if (ours)
        *ours = *old;
    else
        add(join, old);
    join->kept++;
}

bq_status bq_keep_earlier(bq_db *db, const bq_table *earlier, bool strict, bq_stored_table *stored,
                          size_t *kept)
{
    joining join = { db, stored, strict, .places = json_object() };
    const bq_table ours = stored->table;
    bq_table_entry *owned = stored->entries;
    stored->table.entries = stored->entries =
        BQ_NEW(bq_table_entry, ours.entry_count + earlier->entry_count);
    stored->table.entry_count = 0;
    for (size_t i = 0; i < ours.entry_count; i++)
        add(&join, &ours.entries[i]);
    free(owned);

    bq_status status = BQ_OK;
    for (size_t i = 0; i < earlier->entry_count && status == BQ_OK; i++) {
        const bq_table_entry *old = &earlier->entries[i];
        if (old->max_tuned == BQ_FITTED)
            keep_fit(&join, old);
        else
            status =
                old->max_tuned == BQ_FAILED ? keep_failure(&join, old) : keep_entry(&join, old);
    }
    if (join.kept)
        qsort(stored->entries, stored->table.entry_count, sizeof *stored->entries, by_key);
    json_decref(join.places);
    *kept = join.kept;
    return status;
}
