/*
 * Statements that users type. Rows are handed over one at a time, so memory does not grow with
 * the answer.
 *
 * A read-only connection is not enough to keep a statement harmless: ATTACH and VACUUM INTO create
 * other files, and some pragmas act while they are being compiled. So an authorizer admits only
 * what reads, SQLite must agree that the result writes nothing, and nothing may follow it.
 */
#include <stdlib.h>
#include <string.h>

#include "sql.h"

struct bq_db_rows {
    bq_db *db;
    sqlite3_stmt *statement;
    bool finished;
    size_t width;
    struct {
        char *name, *hexadecimal;
    } * columns;
    bq_db_value values[];
};

static bool pragma_only_reads(const char *name, const char *argument)
{
    static const struct {
        const char *name;
        bool takes_argument; /* without that making it an assignment */
    } pragmas[] = {
        { "application_id", false }, { "foreign_key_check", true }, { "integrity_check", true },
        { "page_count", false },     { "page_size", false },        { "quick_check", true },
        { "table_info", true },      { "table_list", true },        { "table_xinfo", true },
        { "user_version", false },
    };
    for (size_t i = 0; i < BQ_SQL_COUNT(pragmas); i++)
        if (sqlite3_stricmp(name, pragmas[i].name) == 0)
            return !argument || pragmas[i].takes_argument;
    return false;
}

static int authorize(void *user, int action, const char *first, const char *second,
                     const char *schema, const char *view)
{
    (void)schema, (void)view;
    bq_db *db = user;
    bool allowed = action == SQLITE_SELECT || action == SQLITE_READ || action == SQLITE_RECURSIVE;
    if (action == SQLITE_PRAGMA)
        allowed = pragma_only_reads(first, second);
    else if (action == SQLITE_FUNCTION)
        allowed = strcmp(second, "load_extension") != 0 && strcmp(second, "fts3_tokenizer") != 0;
    else if (action == SQLITE_UPDATE) /* asked, and never done, when json_each is first used */
        allowed = strcmp(first, "sqlite_master") == 0;
    db->denied = db->denied || !allowed;
    return allowed ? SQLITE_OK : SQLITE_DENY;
}

static void refuse_statement(bq_db *db, const char *cause)
{
    bq_sql_fail(db, BQ_DB_INPUT, "%s; a query only reads: expected a view's name or one SELECT",
                cause);
}

static void refuse_more(bq_db *db, const char *rest)
{
    sqlite3_stmt *second = NULL;
    int code = sqlite3_prepare_v2(db->connection, rest, -1, &second, NULL);
    if (code == SQLITE_NOMEM)
        bq_sql_check(db, code);
    else if (code != SQLITE_OK || second)
        refuse_statement(db, "there is a second statement");
    sqlite3_finalize(second);
}

static sqlite3_stmt *prepare_reading(bq_db *db, const char *sql)
{
    sqlite3_stmt *statement = NULL;
    const char *rest = NULL;
    db->denied = false;
    sqlite3_set_authorizer(db->connection, authorize, db);
    int code = sqlite3_prepare_v2(db->connection, sql, -1, &statement, &rest);
    if (db->denied || (statement && !sqlite3_stmt_readonly(statement)))
        refuse_statement(db, "that statement is not allowed");
    else if (code == SQLITE_ERROR && strstr(sqlite3_errmsg(db->connection), "no such column"))
        bq_sql_fail(db, BQ_DB_INPUT, "%s; \"PRAGMA table_info(VIEW)\" lists a view's columns",
                    sqlite3_errmsg(db->connection));
    else if (code == SQLITE_ERROR)
        refuse_statement(db, sqlite3_errmsg(db->connection));
    else if (bq_sql_check(db, code) && sqlite3_column_count(statement) == 0)
        refuse_statement(db, "that gives no rows");
    else if (statement)
        refuse_more(db, rest);
    return statement;
}

/* Takes over the statement. */
static bq_db_status make_rows(bq_db *db, sqlite3_stmt *statement, bq_db_rows **rows)
{
    size_t width = (size_t)sqlite3_column_count(statement);
    bq_db_rows *own = bq_sql_allocated(db, calloc(1, sizeof *own + width * sizeof *own->values));
    if (!own) {
        sqlite3_finalize(statement);
        sqlite3_set_authorizer(db->connection, NULL, NULL);
        return db->status;
    }
    own->db = db;
    own->statement = statement;
    own->columns = bq_sql_allocated(db, calloc(width + 1, sizeof *own->columns));
    for (; own->columns && own->width < width; own->width++) {
        const char *name = sqlite3_column_name(statement, (int)own->width);
        own->columns[own->width].name = bq_sql_allocated(db, name ? strdup(name) : NULL);
    }
    if (db->status == BQ_DB_OK)
        *rows = own;
    else
        bq_db_rows_free(own);
    return db->status;
}

/* An older file has fewer. */
static void refuse_view(bq_db *db, const char *name)
{
    sqlite3_stmt *row =
        bq_sql_start(db,
                     "SELECT group_concat(name, ', ') FROM (SELECT name FROM sqlite_master"
                     " WHERE type = 'view' AND name NOT LIKE 'private%' ORDER BY name)",
                     NULL, 0);
    if (bq_sql_row(db, row))
        bq_sql_fail(db, BQ_DB_INPUT, "there is no view \"%s\"; expected %s, or a SELECT", name,
                    bq_sql_text(row, 0));
    sqlite3_reset(row);
}

bq_db_status bq_db_query(bq_db *db, const char *text, bq_db_rows **rows)
{
    static const char letters[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_";
    *rows = NULL;
    db->status = BQ_DB_OK;
    text += strspn(text, " \t\r\n");
    size_t length = strspn(text, letters);
    if (length == 0 || text[length + strspn(text + length, " \t\r\n;")])
        return make_rows(db, prepare_reading(db, text), rows);

    char *name = bq_sql_allocated(db, strndup(text, length));
    if (!bq_sql_run(db, "SELECT 1 FROM sqlite_master WHERE type = 'view' AND name = lower(?)",
                    BQ_VALUES(BQ_TEXT(name))))
        refuse_view(db, name);
    char *sql = bq_sql_allocated(db, sqlite3_mprintf("SELECT * FROM \"%w\"", name));
    if (db->status == BQ_DB_OK)
        make_rows(db, prepare_reading(db, sql), rows);
    sqlite3_free(sql);
    free(name);
    return db->status;
}

#define RESULTS                                                                                    \
    "SELECT device, driver, timing, op, format, activation, quantize_activations, n, k, experts,"  \
    " top_k, hidden, intermediate, problem, tokens, strategy, family, layout, params, status,"     \
    " median_us, spread, rel_error, stale, default_us, speedup, tflops, gbps, roofline, confirmed"
#define LEAST_TIMES                                                                                \
    "SELECT device, timing, problem, tokens, family, layout, params, spread, ("                    \
    " SELECT min(x.median_us, coalesce(min(m.median_us), x.median_us)) FROM measurement m"         \
    " WHERE m.problem_id = x.problem_id AND m.tokens = x.tokens AND m.status = 'ok'"               \
    " AND m.candidate_id = (SELECT candidate_id FROM decision WHERE id = x.decision_id)"           \
    ") AS least_us"
#define OF_ONE_TABLE                                                                               \
    " FROM private_results x WHERE device_id = ?1 AND timing = ?2 AND decision_id = ("             \
    " SELECT id FROM private_decisions o WHERE o.problem_id = x.problem_id"                        \
    " AND o.tokens = x.tokens AND o.device_id = ?1 AND o.timing = ?2 AND iif(?3,"                  \
    "   o.build_id IN (SELECT build_id FROM member WHERE environment_id = ?3), NOT o.stale)"       \
    " ORDER BY o.environment_id = ?3 DESC, o.id DESC LIMIT 1) ORDER BY problem, tokens"

static bq_db_status query_table(bq_db *db, const char *sql, const bq_db_selection *selection,
                                bq_db_rows **rows)
{
    *rows = NULL;
    bq_sql_scope scope;
    bq_sql_begin(db, BQ_SQL_READING);
    bq_sql_select(db, selection, &scope);
    if (bq_sql_end(db) != BQ_DB_OK)
        return db->status;
    sqlite3_stmt *statement = prepare_reading(db, sql);
    if (statement) {
        bq_sql_check(db, sqlite3_bind_int64(statement, 1, scope.device_id));
        bq_sql_check(db, sqlite3_bind_text(statement, 2, scope.timing, -1, SQLITE_TRANSIENT));
        bq_sql_check(db, sqlite3_bind_int64(statement, 3, scope.environment_id));
    }
    return make_rows(db, statement, rows);
}

bq_db_status bq_db_query_results(bq_db *db, const bq_db_selection *selection, bq_db_rows **rows)
{
    bq_sql_begin(db, BQ_SQL_READING);
    bool knows_auto = bq_sql_run(db, "PRAGMA user_version", NULL, 0) >= 2;
    if (bq_sql_end(db) != BQ_DB_OK)
        return db->status;
    return query_table(db,
                       knows_auto ? RESULTS ", quantized" OF_ONE_TABLE
                                  : RESULTS ", quantize_activations AS quantized" OF_ONE_TABLE,
                       selection, rows);
}

bq_db_status bq_db_query_least_times(bq_db *db, const bq_db_selection *selection, bq_db_rows **rows)
{
    return query_table(db, LEAST_TIMES OF_ONE_TABLE, selection, rows);
}

#define NAMED BQ_SQL_NAME_HAS("name", "?1")
#define FILTERED_BEST                                                                              \
    "SELECT " BQ_SQL_BEST_COLUMNS " FROM private_results x WHERE problem_id IN ("                  \
    " SELECT id FROM problem WHERE ?6 IN (0, n) AND ?7 IN (0, k) AND op = coalesce(lower(?3), op)" \
    " AND format = coalesce(lower(?4), format) AND activation = coalesce(lower(?5), activation))"  \
    " AND ?8 IN (0, tokens) AND timing = coalesce(lower(?2), timing) AND (?1 ISNULL OR"            \
    " +device_id IN (SELECT id FROM device WHERE iif(ltrim(?1, '0123456789') = '', id = ?1,"       \
    "   backend = lower(?1) OR " NAMED ")))"                                                       \
    " AND EXISTS (SELECT 1 FROM private_current_decisions WHERE id = x.decision_id)"               \
    " ORDER BY device_id, timing, problem_id, tokens"

bq_db_status bq_db_query_best(bq_db *db, const bq_db_filter *filter, bq_db_rows **rows)
{
    *rows = NULL;
    db->status = BQ_DB_OK;
    sqlite3_stmt *statement = prepare_reading(db, FILTERED_BEST);
    bq_sql_bind(db, statement,
                BQ_VALUES(BQ_TEXT(filter->device), BQ_TEXT(filter->timing), BQ_TEXT(filter->op),
                          BQ_TEXT(filter->format), BQ_TEXT(filter->activation),
                          BQ_INTEGER(filter->n), BQ_INTEGER(filter->k),
                          BQ_INTEGER(filter->tokens)));
    return make_rows(db, statement, rows);
}

size_t bq_db_rows_width(const bq_db_rows *rows)
{
    return rows->width;
}

const char *bq_db_rows_name(const bq_db_rows *rows, size_t column)
{
    return rows->columns[column].name;
}

static const char *blob_in_hexadecimal(bq_db_rows *rows, int column)
{
    const unsigned char *bytes = sqlite3_column_blob(rows->statement, column);
    size_t count = (size_t)sqlite3_column_bytes(rows->statement, column);
    free(rows->columns[column].hexadecimal);
    char *text = rows->columns[column].hexadecimal = calloc(2 * count + 1, 1);
    for (size_t i = 0; text && i < count; i++)
        sqlite3_snprintf(3, text + 2 * i, "%02x", bytes[i]);
    return text;
}

static bq_db_value read_value(bq_db_rows *rows, int column)
{
    switch (sqlite3_column_type(rows->statement, column)) {
    case SQLITE_INTEGER:
        return BQ_INTEGER(sqlite3_column_int64(rows->statement, column));
    case SQLITE_FLOAT:
        return BQ_REAL(sqlite3_column_double(rows->statement, column));
    case SQLITE_TEXT:
        return BQ_TEXT(bq_sql_allocated(rows->db, (void *)bq_sql_text(rows->statement, column)));
    case SQLITE_BLOB:
        return BQ_TEXT(bq_sql_allocated(rows->db, (void *)blob_in_hexadecimal(rows, column)));
    default:
        return (bq_db_value){ .type = BQ_DB_NULL };
    }
}

bq_db_status bq_db_rows_next(bq_db_rows *rows, const bq_db_value **values)
{
    rows->db->status = BQ_DB_OK;
    rows->finished = rows->finished || !bq_sql_row(rows->db, rows->statement);
    for (size_t i = 0; !rows->finished && i < rows->width; i++)
        rows->values[i] = read_value(rows, (int)i);
    *values = rows->finished || rows->db->status != BQ_DB_OK ? NULL : rows->values;
    return rows->db->status;
}

void bq_db_rows_free(bq_db_rows *rows)
{
    if (!rows)
        return;
    sqlite3_finalize(rows->statement);
    sqlite3_set_authorizer(rows->db->connection, NULL, NULL);
    for (size_t i = 0; rows->columns && i < rows->width; i++) {
        free(rows->columns[i].name);
        free(rows->columns[i].hexadecimal);
    }
    free(rows->columns);
    free(rows);
}
