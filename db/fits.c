/* Fits of the cost models: the timings that one is made from, and its text, kept for each
 * environment. */
#include <stdlib.h>
#include <string.h>

#include "sql.h"

bq_db_status bq_db_fit_store(const bq_db_run *run, const char *fit, int64_t timings)
{
    return bq_sql_write(
        run->db, "REPLACE INTO fit VALUES (?, ?, ?)",
        BQ_VALUES(BQ_INTEGER(run->environment_id), BQ_INTEGER(timings), BQ_TEXT(fit)));
}

/* That of the latest run's environment. A file of version 1 lacks the table. */
void bq_sql_read_fit(bq_db *db, const bq_sql_scope *scope, bq_db_table *table)
{
    if (!bq_sql_run(db, "SELECT 1 FROM sqlite_master WHERE name = 'fit'", NULL, 0))
        return;
    sqlite3_stmt *row = bq_sql_start(
        db, "SELECT json, timings FROM fit JOIN run USING (environment_id) WHERE run.id = ?",
        BQ_VALUES(BQ_INTEGER(scope->run_id)));
    if (!bq_sql_row(db, row))
        return;
    const char *text = bq_sql_text(row, 0);
    table->fit = text ? bq_sql_allocated(db, strdup(text)) : NULL;
    table->fit_timings = sqlite3_column_int64(row, 1);
}

bq_db_status bq_db_latest_run(bq_db *db, const bq_db_selection *selection, bq_db_run *run,
                              bq_db_setting_visitor *visit, void *user)
{
    bq_sql_scope scope;
    bq_sql_begin(db, BQ_SQL_READING);
    bq_sql_select(db, selection, &scope);
    sqlite3_stmt *row = bq_sql_start(
        db,
        "SELECT e.id, d.backend, d.name, d.units, d.target, d.memory_bytes, d.clock_mhz,"
        " d.bytes_per_us, d.flops_per_us FROM run r JOIN environment e ON e.id = r.environment_id"
        " JOIN device d ON d.id = e.device_id WHERE r.id = ?",
        BQ_VALUES(BQ_INTEGER(scope.run_id)));
    if (bq_sql_row(db, row)) {
        *run = (bq_db_run){ db, scope.run_id, scope.device_id, sqlite3_column_int64(row, 0), 0 };
        bq_db_device device = { bq_sql_text(row, 1),           bq_sql_text(row, 2),
                                sqlite3_column_int(row, 3),    bq_sql_text(row, 4),
                                sqlite3_column_int64(row, 5),  sqlite3_column_double(row, 6),
                                sqlite3_column_double(row, 7), sqlite3_column_double(row, 8) };
        visit(user, &device, scope.timing);
    }
    return bq_sql_end(db);
}

bq_db_status bq_db_timings_read(const bq_db_run *run, int64_t after_id, int64_t most,
                                bq_db_timing_visitor *visit, void *user)
{
    bq_db *db = run->db;
    bq_sql_begin(db, BQ_SQL_READING);
    sqlite3_stmt *row = bq_sql_start(
        db,
        "SELECT * FROM (SELECT x.id, x.run_id, p.id, p.json, x.tokens, b.family, c.layout,"
        " c.params, x.phase, x.median_us, json_array_length(x.samples_us) FROM measurement x"
        " CROSS JOIN candidate c ON c.id = x.candidate_id CROSS JOIN build b ON b.id = c.build_id"
        " CROSS JOIN problem p ON p.id = x.problem_id WHERE x.id > ?1 AND x.status = 'ok'"
        " AND +b.id IN (SELECT build_id FROM member WHERE environment_id = ?2)"
        " ORDER BY x.id DESC LIMIT ?3) ORDER BY 1",
        BQ_VALUES(BQ_INTEGER(after_id), BQ_INTEGER(run->environment_id), BQ_INTEGER(most)));
    while (bq_sql_row(db, row))
        visit(user, &(bq_db_timing){
                        sqlite3_column_int64(row, 0),
                        sqlite3_column_int64(row, 1),
                        sqlite3_column_int64(row, 2),
                        bq_sql_text(row, 3),
                        sqlite3_column_int64(row, 4),
                        { bq_sql_text(row, 5), bq_sql_text(row, 6), bq_sql_text(row, 7) },
                        bq_sql_text(row, 8),
                        bq_sql_real(row, 9),
                        sqlite3_column_int(row, 10),
                    });
    return bq_sql_end(db);
}
