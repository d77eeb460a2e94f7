/*
 * Merging. Every file's rows, the target's included, are copied into temporary tables named in_*.
 * The target is then emptied and filled again from those, one table at a time, with ids that follow
 * from what the rows hold. So neither the order of the files nor a repeated one leaves a trace.
 *
 * A run is known by its environment, name, config and start. Files may hold it at different stages,
 * as a backup does, and its decisions then come from the copy that got furthest.
 */
#include "sql.h"

typedef struct table {
    const char *name;
    const char *parents[4]; /* tables that it refers to, each by a column PARENT_id */
    const char *fill;       /* adds the staged rows, whose references are already the new ids */
    const char *identity;   /* columns by which a staged row finds its new id, if it needs one */
} table;

#define DEVICE "backend, name, units, target, memory_bytes, clock_mhz, bytes_per_us, flops_per_us"
#define BUILD "device_id, timing, driver, compiler, family, strategy, code, library"
#define RUN "started, environment_id, name, version, config"
#define PROBLEM                                                                                    \
    "json, op, format, activation, quantize_activations, n, k, experts, top_k, hidden,"            \
    " intermediate, flops_per_token, weight_bytes, bytes_per_token"
#define MEASUREMENT                                                                                \
    "run_id, problem_id, tokens, candidate_id, phase, status, median_us, spread, rel_error,"       \
    " clock_mhz, memory_clock_mhz, celsius, watts, throttled, power_capped, other_processes,"      \
    " dropped_samples, message, samples_us"
#define MODEL                                                                                      \
    "run_id, place, name, tensor_parallel, setting, format, form, tokens, modules, stored_as,"     \
    " weight_error, error_sample, note"
#define BASELINE "run_id, build_id, shape, tokens, type, median_us, spread, estimated"

/* Parents come first. */
/* clang-format off */
static const table tables[] = {
    { "device", { 0 },
      "INSERT INTO device (" DEVICE ") SELECT " DEVICE " FROM (SELECT *, "
      BQ_SQL_FIRST_OF("backend, name, units",
               "(SELECT max(started) FROM in_run r JOIN in_environment e"
               " ON e.source = r.source AND e.id = r.environment_id"
               " WHERE r.source = x.source AND e.device_id = x.id) DESC, " DEVICE)
      " FROM in_device x) WHERE place = 1 ORDER BY " DEVICE,
      "backend, name, units" },

    { "environment", { "device" },
      "INSERT INTO environment SELECT DISTINCT NULL, name, device_id, timing, driver, compiler"
      " FROM in_environment ORDER BY name",
      "name" },

    { "build", { "device" },
      "INSERT INTO build (" BUILD ", quantizes) SELECT " BUILD ", coalesce(max(quantizes), 0)"
      " FROM in_build GROUP BY " BUILD " ORDER BY " BUILD,
      BUILD },

    { "member", { "environment", "build" },
      "INSERT INTO member SELECT DISTINCT environment_id, family, build_id FROM in_member", NULL },

    { "run", { "environment" },
      "INSERT INTO run (" RUN ", finished, outcome, message)"
      " SELECT " RUN ", finished, outcome, message FROM (SELECT *, "
      BQ_SQL_FIRST_OF(RUN, "finished DESC, outcome, message") " FROM in_run)"
      " WHERE place = 1 ORDER BY " RUN ";"
      "CREATE INDEX run_by_start ON run (started)",
      RUN },

    { "problem", { 0 },
      "INSERT OR IGNORE INTO problem (" PROBLEM ") SELECT " PROBLEM " FROM in_problem"
      " ORDER BY op, format, activation, n, k, " PROBLEM,
      "json" },

    { "layer", { "problem" },
      "INSERT INTO layer SELECT model, module, tensor_parallel, max(count), problem_id, variant,"
      " max(rows_per_token) FROM in_layer GROUP BY 1, 2, 3, 5, 6",
      NULL },

    { "candidate", { "build" },
      "INSERT INTO candidate SELECT DISTINCT NULL, build_id, layout, params FROM in_candidate"
      " ORDER BY build_id, layout, params",
      "build_id, layout, params" },

    /* A run may measure the same thing twice with the same result; `twin` keeps both. */
    { "measurement", { "run", "problem", "candidate" },
      "INSERT INTO measurement (" MEASUREMENT ") SELECT " MEASUREMENT " FROM (SELECT *,"
      " row_number() OVER (PARTITION BY source, run_id ORDER BY id) AS turn,"
      " row_number() OVER (PARTITION BY source, " MEASUREMENT " ORDER BY id) AS twin"
      " FROM in_measurement) GROUP BY " MEASUREMENT ", twin"
      " ORDER BY run_id, min(turn), " MEASUREMENT ";"
      "CREATE TEMP TABLE in_stage AS SELECT source, run_id AS run, count(*) AS steps"
      " FROM in_measurement GROUP BY 1, 2;"
      "INSERT INTO in_stage SELECT source, merged, 0 FROM in_run"
      " WHERE (source, merged) NOT IN (SELECT source, run FROM in_stage);"
      "UPDATE in_stage SET steps = steps + 1"
      " WHERE (source, run) IN (SELECT source, merged FROM in_run WHERE finished NOTNULL);"
      "CREATE INDEX in_stage_by_run ON in_stage (source, run)",
      NULL },

    /* A sequence's picks were confirmed together. They share these keys, so they stay together. */
    { "pick", { "run", "environment", "problem", "candidate" },
      "INSERT INTO pick SELECT " BQ_SQL_PICK_COLUMNS " FROM (SELECT *, "
      BQ_SQL_FIRST_OF("problem_id, tokens, environment_id",
                      "trials DESC, run_id DESC, sequence_us, " BQ_SQL_PICK_COLUMNS)
      " FROM in_pick) WHERE place = 1",
      NULL },

    { "model", { "run" },
      "INSERT OR IGNORE INTO model (" MODEL ") SELECT " MODEL " FROM in_model ORDER BY " MODEL,
      NULL },

    { "baseline", { "run", "build" },
      "INSERT OR IGNORE INTO baseline (" BASELINE ") SELECT " BASELINE " FROM in_baseline"
      " ORDER BY " BASELINE,
      NULL },

    /* standing.c fills these three, once it can see them all. */
    { "decision", { "run", "environment", "problem", "candidate" }, "", NULL },
    { "entry", { "run", "environment", "problem" },
      "UPDATE in_entry SET merged = rowid; CREATE INDEX in_entry_by_id ON in_entry (source, id)",
      NULL },
    { "span", { "entry", "candidate" }, "", NULL },

    { "fit", { "environment" },
      "INSERT INTO fit SELECT environment_id, timings, json FROM (SELECT *, "
      BQ_SQL_FIRST_OF("environment_id", "json ISNULL, timings DESC, json") " FROM in_fit)"
      " WHERE place = 1",
      NULL },

    { "progress", { "problem", "environment" },
      "INSERT INTO progress SELECT problem_id, environment_id, max(visits), max(finished_work)"
      " FROM in_progress GROUP BY 1, 2",
      NULL },
};
/* clang-format on */

static sqlite3_stmt *prepare_text(bq_db *db, sqlite3_str *text)
{
    sqlite3_stmt *statement = NULL;
    char *sql = bq_sql_allocated(db, sqlite3_str_finish(text));
    if (db->status == BQ_DB_OK)
        bq_sql_check(db, sqlite3_prepare_v2(db->connection, sql, -1, &statement, NULL));
    sqlite3_free(sql);
    return statement;
}

static void stage_table(bq_db *db, bq_db *other, size_t source, const char *name)
{
    if (!bq_sql_run(other, "SELECT 1 FROM sqlite_master WHERE name = ?", BQ_VALUES(BQ_TEXT(name))))
        return; /* the file's version is older than the table */
    sqlite3_str *text = sqlite3_str_new(NULL);
    sqlite3_str_appendf(text, "SELECT * FROM %s", name);
    sqlite3_stmt *row = prepare_text(other, text);
    int width = sqlite3_column_count(row);

    text = sqlite3_str_new(NULL);
    sqlite3_str_appendf(text, "INSERT INTO in_%s (source", name);
    for (int i = 0; i < width; i++) /* by name, since an older version has fewer */
        sqlite3_str_appendf(text, ", \"%w\"", sqlite3_column_name(row, i));
    sqlite3_str_appendf(text, ") VALUES (%lld", (long long)source);
    for (int i = 0; i < width; i++)
        sqlite3_str_appendall(text, ", ?");
    sqlite3_str_appendall(text, ")");
    db->status = db->status ? db->status : other->status;
    sqlite3_stmt *insert = prepare_text(db, text);

    while (db->status == BQ_DB_OK && bq_sql_row(other, row)) {
        for (int i = 0; i < width; i++)
            bq_sql_check(db, sqlite3_bind_value(insert, i + 1, sqlite3_column_value(row, i)));
        bq_sql_row(db, insert);
        sqlite3_reset(insert);
    }
    sqlite3_finalize(insert);
    sqlite3_finalize(row);
}

/* In one reading transaction, so that the file of a live run is seen at one moment. */
static void stage_file(bq_db *db, const char *path, size_t source)
{
    bq_db *other = NULL;
    db->status = bq_db_open(path, BQ_DB_READ, &other);
    if (!other)
        return;
    bq_sql_begin(other, BQ_SQL_READING);
    for (size_t i = 0; i < BQ_SQL_COUNT(tables); i++)
        stage_table(db, other, source, tables[i].name);
    bq_sql_end(other);
    db->status = db->status ? db->status : other->status;
    bq_db_close(other);
}

static void stage_own_rows(bq_db *db)
{
    for (size_t i = BQ_SQL_COUNT(tables); i-- > 0;)
        bq_sql_scriptf(db,
                       "CREATE TEMP TABLE in_%s AS SELECT CAST(0 AS INTEGER) AS source,"
                       " CAST(NULL AS INTEGER) AS merged, * FROM %s; DELETE FROM %s",
                       tables[i].name, tables[i].name, tables[i].name);
    bq_sql_script(db, "DELETE FROM sqlite_sequence");
}

static void rebuild(bq_db *db, const table *next)
{
    for (size_t i = 0; i < BQ_SQL_COUNT(next->parents) && next->parents[i]; i++)
        bq_sql_scriptf(db,
                       "UPDATE in_%s AS x SET %s_id ="
                       " (SELECT merged FROM in_%s WHERE source = x.source AND id = x.%s_id)",
                       next->name, next->parents[i], next->parents[i], next->parents[i]);
    bq_sql_script(db, next->fill);
    if (next->identity)
        bq_sql_scriptf(db,
                       "UPDATE in_%s AS x SET merged = (SELECT id FROM %s WHERE (%s) IS"
                       " (SELECT %s FROM in_%s WHERE rowid = x.rowid));"
                       "CREATE INDEX in_%s_by_id ON in_%s (source, id, merged)",
                       next->name, next->name, next->identity, next->identity, next->name,
                       next->name, next->name);
}

static void replay_staleness(bq_db *db)
{
    sqlite3_stmt *row = bq_sql_start(db, "SELECT environment_id FROM run ORDER BY id", NULL, 0);
    while (bq_sql_row(db, row))
        bq_sql_enter_environment(db, sqlite3_column_int64(row, 0));
}

static void take_stock(bq_db *db, bq_db_merged *merged)
{
    merged->runs = bq_sql_run(db, "SELECT count(*) FROM run", NULL, 0);
    merged->measurements = bq_sql_run(db, "SELECT count(*) FROM measurement", NULL, 0);
    merged->problems = bq_sql_run(db, "SELECT count(*) FROM problem", NULL, 0);
}

static void clear_stage(bq_db *db)
{
    for (size_t i = 0; i < BQ_SQL_COUNT(tables); i++)
        bq_sql_scriptf(db, "DROP TABLE in_%s", tables[i].name);
    bq_sql_script(db, "DROP TABLE in_stage; DROP INDEX run_by_start");
}

/* An exclusive lock cannot be had while any other connection has a logged database open. */
static void begin_alone(bq_db *db)
{
    db->status = BQ_DB_OK;
    bq_sql_script(db, "PRAGMA locking_mode = EXCLUSIVE; PRAGMA foreign_keys = OFF");
    sqlite3_busy_timeout(db->connection, db->patience_ms / 10);
    if (db->status == BQ_DB_OK)
        bq_sql_begin(db, BQ_SQL_WRITING);
    if (sqlite3_errcode(db->connection) == SQLITE_BUSY) {
        db->status = BQ_DB_OK;
        bq_sql_fail(db, BQ_DB_IO,
                    "%s is open in another process, and was left as it is; merge into it once "
                    "that has ended, or into a new file",
                    db->path);
    }
    sqlite3_busy_timeout(db->connection, db->patience_ms);
}

bq_db_status bq_db_merge(bq_db *db, const char *const *paths, size_t count, bq_db_merged *merged)
{
    begin_alone(db);
    stage_own_rows(db);
    for (size_t i = 0; i < count && db->status == BQ_DB_OK; i++)
        stage_file(db, paths[i], i + 1);
    for (size_t i = 0; i < BQ_SQL_COUNT(tables); i++)
        rebuild(db, &tables[i]);
    merged->narrowed = bq_sql_choose_standing(db);
    replay_staleness(db);
    take_stock(db, merged);
    clear_stage(db);
    bq_db_status status = bq_sql_end(db);
    sqlite3_exec(db->connection, "PRAGMA locking_mode = NORMAL; PRAGMA foreign_keys = ON", NULL,
                 NULL, NULL);
    return status;
}
