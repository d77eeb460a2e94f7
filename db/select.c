/*
 * Which table is meant. A table is one device's, by one timing method, so a selection that fits
 * several is refused with the choices, and never settled by a guess.
 */
#include <stdio.h>
#include <string.h>

#include "sql.h"

#define NAMED BQ_SQL_NAME_HAS("d.name", "?6")

/* One row for each device and timing that fits. A run that decided nothing has no table. */
static sqlite3_stmt *start_fitting(bq_db *db, const bq_db_selection *selection)
{
    const bq_db_device any = { 0 }, *kind = selection->kind ? selection->kind : &any;
    const char *typed = selection->device;
    bool by_id = typed && typed[strspn(typed, "0123456789")] == '\0';
    return bq_sql_start(
        db,
        "SELECT d.id, e.timing, max(r.id), e.id, d.name, d.units,"
        " EXISTS (SELECT 1 FROM member m JOIN build b ON b.id = m.build_id"
        "         WHERE m.environment_id = e.id AND b.stale) FROM run r"
        " JOIN environment e ON e.id = r.environment_id JOIN device d ON d.id = e.device_id"
        " WHERE (r.id = ?1 OR ?1 = 0 AND (d.id, e.timing) IN ("
        "   SELECT device_id, timing FROM environment"
        "   WHERE id IN (SELECT environment_id FROM entry UNION"
        "                SELECT environment_id FROM decision)))"
        " AND (?2 IS NULL OR (d.backend, d.name, d.units) = (?2, ?3, ?4))"
        " AND (?5 IS NULL OR CAST(d.id AS TEXT) = ?5)"
        " AND (?6 IS NULL OR d.backend = lower(?6) OR " NAMED ")"
        " AND (?7 IS NULL OR e.timing = lower(replace(?7, ' ', '')))"
        " AND (?8 IS NULL OR e.name = ?8) GROUP BY d.id, e.timing ORDER BY d.id, e.timing",
        BQ_VALUES(BQ_INTEGER(selection->run_id), BQ_TEXT(kind->backend), BQ_TEXT(kind->name),
                  BQ_INTEGER(kind->units), BQ_TEXT(by_id ? typed : NULL),
                  BQ_TEXT(by_id ? NULL : typed), BQ_TEXT(selection->timing),
                  BQ_TEXT(selection->environment)));
}

enum { DEVICE_ID, TIMING, RUN_ID, ENVIRONMENT_ID, DEVICE_NAME, UNITS, OVERTAKEN };
enum { CHOICES_BYTES = 1536 };

/* Returns how many tables fit, lists them, and leaves the last in `scope`. */
static int list_fitting(bq_db *db, const bq_db_selection *selection, bq_sql_scope *scope,
                        char choices[CHOICES_BYTES])
{
    int count = 0;
    sqlite3_stmt *row = start_fitting(db, selection);
    for (choices[0] = '\0'; bq_sql_row(db, row); count++) {
        scope->device_id = sqlite3_column_int64(row, DEVICE_ID);
        scope->run_id = sqlite3_column_int64(row, RUN_ID);
        /* A run keeps its own table though another, of other kernels, has begun meanwhile. */
        bool overtaken = selection->run_id && sqlite3_column_int(row, OVERTAKEN);
        scope->environment_id =
            selection->environment || overtaken ? sqlite3_column_int64(row, ENVIRONMENT_ID) : 0;
        snprintf(scope->timing, sizeof scope->timing, "%s", bq_sql_text(row, TIMING));
        size_t used = strlen(choices);
        snprintf(choices + used, CHOICES_BYTES - used,
                 "\n  --device %lld --timing %s  (%s, %d units)", (long long)scope->device_id,
                 scope->timing, bq_sql_text(row, DEVICE_NAME), sqlite3_column_int(row, UNITS));
    }
    return count;
}

void bq_sql_select(bq_db *db, const bq_db_selection *selection, bq_sql_scope *scope)
{
    char choices[CHOICES_BYTES];
    *scope = (bq_sql_scope){ 0 };
    int count = list_fitting(db, selection, scope, choices);
    if (count > 1)
        bq_sql_fail(db, BQ_DB_INPUT, "%s holds %d tables, which are never mixed; choose one:%s",
                    db->path, count, choices);
    if (count > 0)
        return;
    if (list_fitting(db, &(bq_db_selection){ 0 }, scope, choices) == 0)
        bq_sql_fail(db, BQ_DB_EMPTY, "%s holds no tuned problem yet", db->path);
    else if (selection->environment)
        bq_sql_fail(db, BQ_DB_EMPTY,
                    "%s holds no such table for the environment \"%s\"; the `runs` view names "
                    "its environments",
                    db->path, selection->environment);
    else
        bq_sql_fail(db, BQ_DB_EMPTY, "%s holds no table for that device and timing; it has:%s",
                    db->path, choices);
}
