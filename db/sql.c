/* Statements, transactions, and SQLite's failures in words that say what to do. */
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "sql.h"

static _Thread_local char message[2048];

const char *bq_db_last_error(void)
{
    return message;
}

bq_db_status bq_sql_fail(bq_db *db, bq_db_status status, const char *format, ...)
{
    if (db && db->status != BQ_DB_OK)
        return db->status;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    if (db)
        db->status = status;
    return status;
}

/* Of the latest failure on the database or its log; 0 if there has been none. */
static int errno_of_files(bq_db *db)
{
    static const int files[] = { SQLITE_FCNTL_FILE_POINTER, SQLITE_FCNTL_JOURNAL_POINTER };
    int cause = 0;
    for (size_t i = 0; db->connection && !cause && i < sizeof files / sizeof *files; i++) {
        sqlite3_file *file = NULL;
        sqlite3_file_control(db->connection, "main", files[i], &file);
        if (file && file->pMethods)
            file->pMethods->xFileControl(file, SQLITE_FCNTL_LAST_ERRNO, &cause);
    }
    return cause;
}

static void explain(bq_db *db, int code)
{
    int cause = sqlite3_system_errno(db->connection);
    bool recorded = (sqlite3_errcode(db->connection) & 0xff) == (code & 0xff);
    const char *said = recorded ? sqlite3_errmsg(db->connection) : sqlite3_errstr(code);
    /* SQLite reports a disk that cannot be read as a damaged file, and keeps no errno for it. */
    if ((code & 0xff) == SQLITE_CORRUPT || !recorded)
        cause = errno_of_files(db);
    if ((code & 0xff) == SQLITE_CORRUPT && cause) {
        code = SQLITE_IOERR;
        said = sqlite3_errstr(code);
    }
    switch (code & 0xff) {
    case SQLITE_NOMEM:
        bq_sql_allocated(db, NULL);
        break;
    case SQLITE_BUSY:
        bq_sql_fail(db, BQ_DB_IO,
                    "%s: another process has kept the database locked for %g s; "
                    "what was already stored is safe",
                    db->path, db->patience_ms / 1000.0);
        break;
    case SQLITE_FULL:
        bq_sql_fail(db, BQ_DB_IO, "%s: the disk is full; what was already stored is safe",
                    db->path);
        break;
    case SQLITE_IOERR:
        bq_sql_fail(db, BQ_DB_IO,
                    "%s: %s (%s); check for a full disk or a quota; "
                    "what was already stored is safe",
                    db->path, said, cause ? strerror(cause) : "no cause given");
        break;
    case SQLITE_CANTOPEN:
        bq_sql_fail(db, BQ_DB_IO, "%s: %s (%s)", db->path, said, strerror(cause));
        break;
    case SQLITE_CORRUPT:
    case SQLITE_NOTADB:
        bq_sql_fail(db, BQ_DB_INPUT, "%s: the database is damaged or cut short (%s)", db->path,
                    said);
        break;
    case SQLITE_ERROR:
    case SQLITE_CONSTRAINT:
    case SQLITE_TOOBIG:
        bq_sql_fail(db, BQ_DB_INPUT, "%s: %s", db->path, said);
        break;
    default:
        bq_sql_fail(db, BQ_DB_IO, "%s: %s", db->path, said);
    }
}

bool bq_sql_check(bq_db *db, int code)
{
    if (code != SQLITE_OK && code != SQLITE_ROW && code != SQLITE_DONE)
        explain(db, code);
    return db->status == BQ_DB_OK;
}

void *bq_sql_allocated(bq_db *db, void *memory)
{
    if (!memory)
        bq_sql_fail(db, BQ_DB_MEMORY, "out of memory in the database");
    return memory;
}

static sqlite3_stmt *prepare(bq_db *db, const char *sql)
{
    size_t slot = 0;
    while (slot + 1 < BQ_SQL_STATEMENTS && db->prepared[slot].sql && db->prepared[slot].sql != sql)
        slot++;
    sqlite3_stmt **statement = &db->prepared[slot].statement;
    if (db->prepared[slot].sql != sql) {
        sqlite3_finalize(*statement);
        bool ready = bq_sql_check(db, sqlite3_prepare_v2(db->connection, sql, -1, statement, NULL));
        db->prepared[slot].sql = ready ? sql : NULL;
    }
    sqlite3_reset(*statement);
    return *statement;
}

static int bind_value(sqlite3_stmt *statement, int index, const bq_db_value *value)
{
    if (value->type == BQ_DB_INTEGER)
        return sqlite3_bind_int64(statement, index, value->integer);
    if (value->type == BQ_DB_REAL)
        return sqlite3_bind_double(statement, index, value->real);
    return sqlite3_bind_text(statement, index, value->text, -1, SQLITE_STATIC);
}

void bq_sql_bind(bq_db *db, sqlite3_stmt *statement, const bq_db_value *values, size_t count)
{
    for (size_t i = 0; statement && i < count; i++)
        bq_sql_check(db, bind_value(statement, (int)i + 1, &values[i]));
}

sqlite3_stmt *bq_sql_start(bq_db *db, const char *sql, const bq_db_value *values, size_t count)
{
    sqlite3_stmt *statement = db->status == BQ_DB_OK ? prepare(db, sql) : NULL;
    bq_sql_bind(db, statement, values, count);
    return statement;
}

bool bq_sql_row(bq_db *db, sqlite3_stmt *statement)
{
    if (db->status != BQ_DB_OK)
        return false;
    int code = sqlite3_step(statement);
    return bq_sql_check(db, code) && code == SQLITE_ROW;
}

int64_t bq_sql_run(bq_db *db, const char *sql, const bq_db_value *values, size_t count)
{
    sqlite3_stmt *statement = bq_sql_start(db, sql, values, count);
    int64_t first = bq_sql_row(db, statement) ? sqlite3_column_int64(statement, 0) : 0;
    bq_sql_check(db, db->status == BQ_DB_OK ? sqlite3_reset(statement) : SQLITE_OK);
    return first;
}

void bq_sql_script(bq_db *db, const char *sql)
{
    if (db->status == BQ_DB_OK)
        bq_sql_check(db, sqlite3_exec(db->connection, sql, NULL, NULL, NULL));
}

void bq_sql_scriptf(bq_db *db, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    char *sql = sqlite3_vmprintf(format, arguments);
    va_end(arguments);
    if (bq_sql_allocated(db, sql))
        bq_sql_script(db, sql);
    sqlite3_free(sql);
}

const char *bq_sql_text(sqlite3_stmt *row, int column)
{
    return (const char *)sqlite3_column_text(row, column);
}

double bq_sql_real(sqlite3_stmt *row, int column)
{
    return sqlite3_column_type(row, column) == SQLITE_NULL ? NAN
                                                           : sqlite3_column_double(row, column);
}

/* A writer takes its lock at once: one that began by reading could not wait for it. */
void bq_sql_begin(bq_db *db, bq_sql_access access)
{
    db->status = BQ_DB_OK;
    if (!db->batch)
        bq_sql_run(db, access == BQ_SQL_WRITING ? "BEGIN IMMEDIATE" : "BEGIN", NULL, 0);
    else if (sqlite3_get_autocommit(db->connection))
        bq_sql_fail(db, BQ_DB_IO, "%s: an earlier failure undid this batch of writes", db->path);
    else
        bq_sql_run(db, "SAVEPOINT call", NULL, 0);
}

bq_db_status bq_sql_end(bq_db *db)
{
    for (size_t i = 0; i < BQ_SQL_STATEMENTS && db->prepared[i].sql; i++)
        sqlite3_reset(db->prepared[i].statement);
    bq_sql_run(db, db->batch ? "RELEASE call" : "COMMIT", NULL, 0);
    if (db->status != BQ_DB_OK && !sqlite3_get_autocommit(db->connection))
        sqlite3_exec(db->connection, db->batch ? "ROLLBACK TO call; RELEASE call" : "ROLLBACK",
                     NULL, NULL, NULL);
    return db->status;
}

bq_db_status bq_sql_write(bq_db *db, const char *sql, const bq_db_value *values, size_t count)
{
    bq_sql_begin(db, BQ_SQL_WRITING);
    bq_sql_run(db, sql, values, count);
    return bq_sql_end(db);
}

bq_db_status bq_db_batch_begin(bq_db *db)
{
    db->status = BQ_DB_OK;
    bq_sql_script(db, "BEGIN IMMEDIATE");
    db->batch = db->batch || db->status == BQ_DB_OK;
    return db->status;
}

bq_db_status bq_db_batch_end(bq_db *db, bool keep)
{
    db->batch = false;
    db->status = BQ_DB_OK;
    bool undone = sqlite3_get_autocommit(db->connection);
    if (keep && undone)
        return bq_sql_fail(db, BQ_DB_IO, "%s: an earlier failure undid this batch of writes",
                           db->path);
    if (keep)
        return bq_sql_end(db);
    if (!undone)
        bq_sql_script(db, "ROLLBACK");
    return db->status;
}
