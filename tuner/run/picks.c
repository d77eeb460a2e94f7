/*
 * A pick was measured at one token count. It also takes the counts on either side, up to the next
 * that was raced in sequence, for as long as the cost model says that it falls no further behind
 * the table's own plan than it was where it won. The nearest pick above has the better claim, since
 * a tile serves fewer tokens than it holds, and no more.
 *
 * The study's own table is left alone: the search goes on comparing plans that run alone.
 */
#include "tuner/run/picks.h"

#include <stdlib.h>

#include "tuner/run/ranges.h"

#define FURTHER_BEHIND 1.02

static bool has_gained(const bq_point *point)
{
    return point->pick.way.candidate && point->pick.sequence_us < point->pick.alone_us;
}

static bool keeps_form(const bq_study *study, size_t point, const bq_run_candidate *candidate)
{
    const bq_family *own = bq_ranges_at(&study->table, point)->plan.family;
    return !study->site.problem->quantize_auto ||
           bq_family_is_native(own) == bq_family_is_native(candidate->plan.family);
}

bool bq_may_pick(const bq_study *study, const bq_ranges *table, size_t point,
                 const bq_run_candidate *candidate)
{
    if (candidate->failed || !bq_study_allows(study, &candidate->plan) ||
        !keeps_form(study, point, candidate))
        return false;
    for (size_t i = 0; i < table->count; i++)
        if (table->items[i].candidate->kernel == candidate->kernel)
            return true;
    return !study->max_plans || bq_ranges_kernels(table) < study->max_plans;
}

static double behind(const bq_study *study, const bq_run_candidate *candidate, size_t point)
{
    int64_t tokens = study->points[point].tokens;
    return bq_plan_estimate_us(&study->site, &candidate->plan, tokens) /
           bq_plan_estimate_us(&study->site, &bq_ranges_at(&study->table, point)->plan, tokens);
}

/* The last point, in a direction, that the pick at `from` takes. */
static size_t reach(const bq_study *study, size_t from, int direction)
{
    const bq_run_candidate *candidate = study->points[from].pick.way.candidate;
    size_t end =
        direction < 0 ? study->table.items->first : study->table.items[study->table.count - 1].last;
    double limit = FURTHER_BEHIND * behind(study, candidate, from);
    size_t last = from;
    for (; last != end; last += (size_t)direction) {
        size_t next = last + (size_t)direction;
        if (study->points[next].pick.way.candidate ||
            study->points[next].tokens > BQ_MOST_SEQUENCE_TOKENS ||
            !keeps_form(study, next, candidate) || !(behind(study, candidate, next) <= limit))
            break;
    }
    return last;
}

static void extend(bq_ranges *table, bq_range next)
{
    bq_range *last = table->count ? &table->items[table->count - 1] : NULL;
    if (last && last->candidate == next.candidate && last->picked == next.picked &&
        last->dependent == next.dependent)
        last->last = next.last;
    else
        BQ_APPEND(table->items, table->count, next);
}

static void extend_within(bq_ranges *table, bq_range range, size_t first, size_t last)
{
    range.first = range.first > first ? range.first : first;
    range.last = range.last < last ? range.last : last;
    if (range.first <= range.last)
        extend(table, range);
}

static void lay_over(bq_ranges *table, bq_range pick)
{
    bq_ranges laid = { .over_cap = table->over_cap };
    for (size_t i = 0; pick.first && i < table->count; i++)
        extend_within(&laid, table->items[i], 0, pick.first - 1);
    extend(&laid, pick);
    for (size_t i = 0; i < table->count; i++)
        extend_within(&laid, table->items[i], pick.last + 1, SIZE_MAX);
    free(table->items);
    *table = laid;
}

bq_ranges bq_table_with_picks(const bq_study *study)
{
    const bq_ranges *own = &study->table;
    bq_ranges table = { .over_cap = own->over_cap };
    for (size_t i = 0; i < own->count; i++)
        extend(&table, own->items[i]);
    if (!table.count)
        return table;
    for (size_t point = own->items->first; point <= own->items[own->count - 1].last; point++) {
        bq_way way = study->points[point].pick.way;
        if (has_gained(&study->points[point]) && bq_may_pick(study, &table, point, way.candidate))
            lay_over(&table, (bq_range){ way.candidate, reach(study, point, -1),
                                         reach(study, point, 1), true, way.dependent });
    }
    return table;
}

bq_status bq_range_to_json(const bq_study *study, const bq_range *range, char params[BQ_JSON_BYTES])
{
    const bq_plan *plan = &range->candidate->plan;
    return range->picked
               ? bq_launch_to_json(plan, range->dependent || study->site.dependent_launch, params)
               : bq_plan_to_json(plan, params);
}

bq_way bq_way_at(const bq_ranges *table, size_t point)
{
    const bq_range *range = bq_range_at(table, point);
    return (bq_way){ range->candidate, range->dependent };
}
