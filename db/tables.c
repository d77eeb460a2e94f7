/*
 * Table entries: a problem's ranges, stored whole and read back as one consistent table.
 *
 * An entry is stale as soon as any plan in it is, since its thresholds are crossovers between
 * them. A withdrawal is an entry with no ranges, so that it also hides those of older environments.
 */
#include <stdlib.h>
#include <string.h>

#include "sql.h"

static void store_ranges(const bq_db_run *run, int64_t entry_id, const bq_db_entry *entry)
{
    int64_t covered = 0;
    for (size_t i = 0; i < entry->range_count; i++) {
        const bq_db_range *range = &entry->ranges[i];
        if (range->max_tokens <= covered ||
            (range->max_tokens == INT64_MAX) != (i + 1 == entry->range_count)) {
            bq_sql_fail(run->db, BQ_DB_INPUT, "token ranges must ascend, and the last have no end");
            return;
        }
        int64_t plan_id =
            bq_sql_plan_id(run, &(bq_db_plan){ range->family, entry->layout, range->params });
        bq_sql_run(run->db, "INSERT INTO span VALUES (?, ?, ?, ?)",
                   BQ_VALUES(BQ_INTEGER(entry_id), BQ_INTEGER(covered + 1),
                             BQ_INTEGER(range->max_tokens), BQ_INTEGER(plan_id)));
        covered = range->max_tokens;
    }
}

bq_db_status bq_db_entry_store(const bq_db_run *run, int64_t problem_id, const bq_db_entry *entry)
{
    bq_sql_begin(run->db, BQ_SQL_WRITING);
    int64_t entry_id = bq_sql_run(
        run->db,
        "REPLACE INTO entry (run_id, environment_id, problem_id, min_tuned, max_tuned)"
        " VALUES (?, ?, ?, ?, ?) RETURNING id",
        BQ_VALUES(BQ_INTEGER(run->id), BQ_INTEGER(run->environment_id), BQ_INTEGER(problem_id),
                  BQ_INTEGER(entry->min_tuned), BQ_INTEGER(entry->max_tuned)));
    store_ranges(run, entry_id, entry);
    return bq_sql_end(run->db);
}

static char *copy_text(bq_db *db, sqlite3_stmt *row, int column)
{
    const char *text = bq_sql_text(row, column);
    return bq_sql_allocated(db, text ? strdup(text) : NULL);
}

static void read_heading(bq_db *db, const bq_sql_scope *scope, bq_db_table *table)
{
    sqlite3_stmt *row = bq_sql_start(
        db,
        "SELECT r.name, d.backend, d.name, e.timing, d.units FROM run r JOIN environment e"
        " ON e.id = r.environment_id JOIN device d ON d.id = e.device_id WHERE r.id = ?",
        BQ_VALUES(BQ_INTEGER(scope->run_id)));
    if (!bq_sql_row(db, row))
        return;
    table->name = copy_text(db, row, 0);
    table->backend = copy_text(db, row, 1);
    table->device = copy_text(db, row, 2);
    table->timing = copy_text(db, row, 3);
    table->units = sqlite3_column_int(row, 4);
}

static void read_ranges(bq_db *db, int64_t entry_id, size_t count, bq_db_entry *entry)
{
    bq_db_range *ranges = bq_sql_allocated(db, calloc(count, sizeof *ranges));
    entry->ranges = ranges;
    sqlite3_stmt *row = bq_sql_start(
        db,
        "SELECT s.max_tokens, b.family, c.params, c.layout FROM span s JOIN candidate c"
        " ON c.id = s.candidate_id JOIN build b ON b.id = c.build_id WHERE s.entry_id = ?"
        " ORDER BY s.max_tokens",
        BQ_VALUES(BQ_INTEGER(entry_id)));
    while (ranges && entry->range_count < count && bq_sql_row(db, row)) {
        ranges[entry->range_count++] = (bq_db_range){ .max_tokens = sqlite3_column_int64(row, 0),
                                                      .family = copy_text(db, row, 1),
                                                      .params = copy_text(db, row, 2) };
        if (!entry->layout)
            entry->layout = copy_text(db, row, 3);
    }
}

#define ENTRIES(view, stale)                                                                       \
    "SELECT x.id, p.json, x.min_tuned, x.max_tuned,"                                               \
    " (SELECT count(*) FROM span WHERE entry_id = x.id), " stale ", count(*) OVER ()"              \
    " FROM " view " x JOIN problem p ON p.id = x.problem_id"                                       \
    " WHERE x.device_id = ?1 AND x.timing = ?2"
enum { ENTRY_ID, PROBLEM, MIN_TUNED, MAX_TUNED, RANGE_COUNT, STALE, ENTRY_COUNT };

/* clang-format off */
static const char current[] = ENTRIES("private_current_entries", "x.stale") " ORDER BY p.json";
/* An environment's table has its own entries, and else the latest whose plans all held in it. */
static const char named[] =
    ENTRIES("private_entries", "0") " AND x.id = ("
    " SELECT id FROM private_entries o WHERE o.problem_id = x.problem_id AND o.device_id = ?1"
    " AND o.timing = ?2 AND NOT EXISTS ("
    "   SELECT 1 FROM span s JOIN candidate c ON c.id = s.candidate_id WHERE s.entry_id = o.id"
    "   AND c.build_id NOT IN (SELECT build_id FROM member WHERE environment_id = ?3))"
    " ORDER BY o.environment_id = ?3 DESC, o.id DESC LIMIT 1) ORDER BY p.json";
/* clang-format on */

static sqlite3_stmt *start_entries(bq_db *db, const bq_sql_scope *scope)
{
    const bq_db_value values[] = { BQ_INTEGER(scope->device_id), BQ_TEXT(scope->timing),
                                   BQ_INTEGER(scope->environment_id) };
    return bq_sql_start(db, scope->environment_id ? named : current, values,
                        scope->environment_id ? 3 : 2);
}

static void read_entries(bq_db *db, const bq_sql_scope *scope, bq_db_table *table)
{
    for (sqlite3_stmt *row = start_entries(db, scope); bq_sql_row(db, row);) {
        size_t range_count = (size_t)sqlite3_column_int64(row, RANGE_COUNT);
        bool stale = sqlite3_column_int(row, STALE);
        table->stale_count += stale;
        if (stale || range_count == 0)
            continue;
        if (!table->entries)
            table->entries =
                calloc((size_t)sqlite3_column_int64(row, ENTRY_COUNT), sizeof *table->entries);
        if (!bq_sql_allocated(db, table->entries))
            return;
        bq_db_entry *entry = &table->entries[table->entry_count++];
        entry->problem = copy_text(db, row, PROBLEM);
        entry->min_tuned = sqlite3_column_int64(row, MIN_TUNED);
        entry->max_tuned = sqlite3_column_int64(row, MAX_TUNED);
        read_ranges(db, sqlite3_column_int64(row, ENTRY_ID), range_count, entry);
    }
}

/* A build of another timing method holds in an environment if its twin of that method does. */
static void read_failures(bq_db *db, const bq_sql_scope *scope, bq_db_table *table)
{
    sqlite3_stmt *row = bq_sql_start(
        db,
        "SELECT *, count(*) OVER () FROM (SELECT DISTINCT p.json, b.family, c.layout, c.params"
        " FROM measurement x CROSS JOIN candidate c ON c.id = x.candidate_id"
        " CROSS JOIN build b ON b.id = c.build_id CROSS JOIN problem p ON p.id = x.problem_id"
        " WHERE x.status <> 'ok' AND b.device_id = ?1 AND CASE ?2 WHEN 0 THEN NOT b.stale ELSE"
        "   (b.driver, b.compiler, b.family, b.code, b.library) IN ("
        "     SELECT o.driver, o.compiler, o.family, o.code, o.library FROM member m"
        "     JOIN build o ON o.id = m.build_id WHERE m.environment_id = ?2) END)"
        " ORDER BY 1, 2, 3, 4",
        BQ_VALUES(BQ_INTEGER(scope->device_id), BQ_INTEGER(scope->environment_id)));
    while (bq_sql_row(db, row)) {
        if (!table->failures)
            table->failures = calloc((size_t)sqlite3_column_int64(row, 4), sizeof *table->failures);
        if (!bq_sql_allocated(db, table->failures))
            return;
        table->failures[table->failure_count++] = (bq_db_failure){
            copy_text(db, row, 0),
            { copy_text(db, row, 1), copy_text(db, row, 2), copy_text(db, row, 3) },
        };
    }
}

bq_db_status bq_db_table_read(bq_db *db, const bq_db_selection *selection, bq_db_table *table)
{
    *table = (bq_db_table){ 0 };
    bq_sql_scope scope;
    bq_sql_begin(db, BQ_SQL_READING);
    bq_sql_select(db, selection, &scope);
    read_heading(db, &scope, table);
    read_entries(db, &scope, table);
    read_failures(db, &scope, table);
    bq_sql_read_fit(db, &scope, table);
    bq_db_status status = bq_sql_end(db);
    if (status != BQ_DB_OK)
        bq_db_table_free(table);
    return status;
}

void bq_db_table_free(bq_db_table *table)
{
    for (size_t i = 0; i < table->entry_count; i++) {
        const bq_db_entry *entry = &table->entries[i];
        for (size_t j = 0; j < entry->range_count; j++) {
            free((void *)entry->ranges[j].family);
            free((void *)entry->ranges[j].params);
        }
        free((void *)entry->ranges);
        free((void *)entry->layout);
        free((void *)entry->problem);
    }
    for (size_t i = 0; i < table->failure_count; i++) {
        const bq_db_failure *failure = &table->failures[i];
        free((void *)failure->problem);
        free((void *)failure->plan.family);
        free((void *)failure->plan.layout);
        free((void *)failure->plan.params);
    }
    free(table->fit);
    free(table->failures);
    free(table->entries);
    free(table->timing);
    free(table->device);
    free(table->backend);
    free(table->name);
    *table = (bq_db_table){ 0 };
}
