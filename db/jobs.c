/* The long columns come last, so that listing and counting never read them. */
#include "jobs.h"

#include "sql.h"

#define NOW "strftime('%Y-%m-%dT%H:%M:%fZ', 'now')"
#define BRIEF                                                                                      \
    "id, kind, state, device, name, origin, created, started, finished, attempts, drifted, "       \
    "message"
#define WHOLE BRIEF ", budget_s, compare, config, output, log, result"

static void migrate(bq_db *db, int from_version)
{
    (void)from_version;
    bq_sql_script(
        db, "CREATE TABLE job (\n"
            "  id INTEGER PRIMARY KEY AUTOINCREMENT, kind TEXT NOT NULL, state TEXT NOT NULL,\n"
            "  device TEXT NOT NULL, name TEXT, origin TEXT NOT NULL, created TEXT NOT NULL,\n"
            "  started TEXT, finished TEXT, attempts INTEGER NOT NULL DEFAULT 0, drifted INTEGER,\n"
            "  message TEXT, budget_s REAL, compare TEXT, config TEXT, output TEXT, log TEXT,\n"
            "  result TEXT);\n"
            "CREATE INDEX pending_job ON job (device, id) WHERE finished ISNULL;\n"
            "CREATE INDEX job_by_state ON job (device, state);\n"
            "CREATE INDEX job_by_kind ON job (kind, device, finished);\n"
            "CREATE TABLE bookmark (bytes INTEGER NOT NULL, digest INTEGER NOT NULL);\n"
            "INSERT INTO bookmark VALUES (0, 0);\n");
}

static const bq_sql_format format = { "job queue", 0x42514a42 /* "BQJB" */, 1, migrate };

static bq_db_status read_rows(bq_db *db, const char *sql, const bq_db_value *values, size_t count,
                              json_t **rows)
{
    bq_sql_begin(db, BQ_SQL_READING);
    return bq_sql_end_with(db, bq_sql_json(db, sql, values, count), rows);
}

/* Takes over the array. */
static json_t *first_of(json_t *rows)
{
    json_t *row = json_incref(json_array_get(rows, 0));
    json_decref(rows);
    return row;
}

bq_db_status bq_db_jobs_open(const char *path, bq_db **db)
{
    bq_db_status status = bq_sql_open(path, &format, BQ_DB_WRITE, db);
    if (status != BQ_DB_OK)
        return status;
    bq_sql_script(*db, "PRAGMA synchronous = FULL; PRAGMA cache_size = 64;"
                       "UPDATE job SET state = 'queued' WHERE finished ISNULL");
    return (*db)->status;
}

bq_db_status bq_db_job_add(bq_db *db, const bq_db_job *job, int64_t most_pending, int64_t *id)
{
    bq_sql_begin(db, BQ_SQL_WRITING);
    *id = bq_sql_run(db,
                     "INSERT INTO job (kind, origin, device, name, config, compare, budget_s,"
                     " state, created) SELECT ?, ?, ?, ?, ?, ?, nullif(?, 0), 'queued', " NOW
                     " WHERE (SELECT count(*) FROM job INDEXED BY pending_job"
                     " WHERE finished ISNULL) < ? RETURNING id",
                     BQ_VALUES(BQ_TEXT(job->kind), BQ_TEXT(job->origin), BQ_TEXT(job->device),
                               BQ_TEXT(job->name), BQ_TEXT(job->config), BQ_TEXT(job->compare),
                               BQ_REAL(job->budget_s), BQ_INTEGER(most_pending)));
    bq_sql_run(db, "DELETE FROM job WHERE id <= ? AND finished NOTNULL",
               BQ_VALUES(BQ_INTEGER(*id - BQ_DB_JOBS_KEPT)));
    return bq_sql_end(db);
}

bq_db_status bq_db_job_claim(bq_db *db, const char *device, json_t **job)
{
    bq_sql_begin(db, BQ_SQL_WRITING);
    json_t *rows = bq_sql_json(db,
                               "UPDATE job SET state = 'running', attempts = attempts + 1,"
                               " started = coalesce(started, " NOW ") WHERE id = (SELECT min(id)"
                               " FROM job INDEXED BY pending_job WHERE device = ? AND"
                               " finished ISNULL) RETURNING " WHOLE,
                               BQ_VALUES(BQ_TEXT(device)));
    bq_db_status status = bq_sql_end_with(db, rows, &rows);
    *job = first_of(rows);
    return status;
}

bq_db_status bq_db_job_move(bq_db *db, int64_t id, const char *state)
{
    return bq_sql_write(db,
                        "UPDATE job SET state = ?2, attempts = attempts - (?2 = 'queued')"
                        " WHERE id = ?1 AND finished ISNULL",
                        BQ_VALUES(BQ_INTEGER(id), BQ_TEXT(state)));
}

bq_db_status bq_db_job_end(bq_db *db, int64_t id, const bq_db_job_ending *ending)
{
    return bq_sql_write(db,
                        "UPDATE job SET state = iif(finished ISNULL, ?2, state),"
                        " message = iif(finished ISNULL, ?3, message),"
                        " finished = coalesce(finished, " NOW
                        "), output = ?4, log = ?5, result = ?6,"
                        " drifted = iif(?7 < 0, NULL, ?7) WHERE id = ?1",
                        BQ_VALUES(BQ_INTEGER(id), BQ_TEXT(ending->state), BQ_TEXT(ending->message),
                                  BQ_TEXT(ending->output), BQ_TEXT(ending->log),
                                  BQ_TEXT(ending->result), BQ_INTEGER(ending->drifted)));
}

bq_db_status bq_db_job_read(bq_db *db, int64_t id, json_t **job)
{
    json_t *rows = NULL;
    bq_db_status status =
        read_rows(db, "SELECT " WHOLE " FROM job WHERE id = ?", BQ_VALUES(BQ_INTEGER(id)), &rows);
    *job = first_of(rows);
    json_t *result = json_loads(bq_column_text(*job, "result"), 0, NULL);
    json_object_set_new(*job, "result", result ? result : json_null());
    return status;
}

bq_db_status bq_db_jobs_list(bq_db *db, const char *state, int64_t before, int64_t limit,
                             json_t **jobs)
{
    return read_rows(
        db,
        "SELECT " BRIEF " FROM job WHERE state = coalesce(?, state) AND id < ?"
        " ORDER BY id DESC LIMIT ?",
        BQ_VALUES(BQ_TEXT(state), BQ_INTEGER(before ? before : INT64_MAX), BQ_INTEGER(limit)),
        jobs);
}

bq_db_status bq_db_jobs_count(bq_db *db, json_t **counts)
{
    return read_rows(db, "SELECT device, state, count(*) AS count FROM job GROUP BY 1, 2", NULL, 0,
                     counts);
}

bq_db_status bq_db_jobs_drift(bq_db *db, json_t **counts)
{
    return read_rows(db,
                     "SELECT device, drifted, max(id) FROM job"
                     " WHERE kind = 'drift' AND drifted NOTNULL GROUP BY device",
                     NULL, 0, counts);
}

bq_db_status bq_db_job_is_recent(bq_db *db, const char *device, const char *kind, double seconds,
                                 bool *recent)
{
    bq_sql_begin(db, BQ_SQL_READING);
    *recent = bq_sql_run(db,
                         "SELECT 1 FROM job WHERE kind = ? AND device = ? AND (finished ISNULL"
                         " OR (julianday('now') - julianday(finished)) * 86400 < ?)",
                         BQ_VALUES(BQ_TEXT(kind), BQ_TEXT(device), BQ_REAL(seconds)));
    return bq_sql_end(db);
}

bq_db_status bq_db_bookmark_read(bq_db *db, bq_db_bookmark *bookmark)
{
    bq_sql_begin(db, BQ_SQL_READING);
    bookmark->bytes = bq_sql_run(db, "SELECT bytes FROM bookmark", NULL, 0);
    bookmark->digest = bq_sql_run(db, "SELECT digest FROM bookmark", NULL, 0);
    return bq_sql_end(db);
}

bq_db_status bq_db_bookmark_store(bq_db *db, bq_db_bookmark bookmark)
{
    return bq_sql_write(db, "UPDATE bookmark SET bytes = ?, digest = ?",
                        BQ_VALUES(BQ_INTEGER(bookmark.bytes), BQ_INTEGER(bookmark.digest)));
}
