/* A question about one problem reads only that problem's rows, so a report's memory stays small. */
#include "answers.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "sql.h"

#define THE_PROBLEM(table)                                                                         \
    table ".problem_id = ?1 AND " table ".device_id = ?2 AND " table ".timing = ?3"

/* clang-format off */
static const char *const questions[] = {
    [BQ_DB_PROBLEMS] =
        "SELECT problem_id, device_id, timing, device, problem, n, k, experts, hidden,"
        " intermediate, max(stale) AS stale FROM best"
        " GROUP BY device_id, timing, problem_id"
        " ORDER BY device_id, timing, op, format, activation, n, k",

    [BQ_DB_FAILURES] =
        "SELECT device, family, status, message, count(*) AS count, max(run_id), stale,"
        " problem, tokens, params FROM failures"
        " GROUP BY device_id, family, status ORDER BY count DESC, family, status, device_id",

    [BQ_DB_DEVICES] = "SELECT * FROM devices",

    [BQ_DB_RUNS] = "SELECT * FROM runs ORDER BY run_id DESC",

    [BQ_DB_MODELS] = "SELECT * FROM models",

    [BQ_DB_MODULES] = "SELECT * FROM modules",

    [BQ_DB_LAYERS] = "SELECT DISTINCT module FROM layer WHERE problem_id = ?1 ORDER BY module",

    [BQ_DB_POINTS] =
        "SELECT r.tokens, r.strategy, r.family, r.median_us, r.default_us, r.speedup, r.roofline,"
        " r.tflops, r.gbps, s.inline_us, s.dequant_us, s.native_us"
        " FROM private_current_decisions x CROSS JOIN private_results r ON r.decision_id = x.id"
        " LEFT JOIN (SELECT * FROM private_strategy_times t WHERE " THE_PROBLEM("t") ") s"
        " ON s.tokens = x.tokens WHERE " THE_PROBLEM("x") " ORDER BY x.tokens",

    [BQ_DB_RANGES] =
        "SELECT * FROM thresholds t WHERE " THE_PROBLEM("t") " ORDER BY max_tokens",

    [BQ_DB_AXES] =
        "SELECT family, axis, CAST(value AS TEXT) AS value, worst_us / min(best_us) AS ratio FROM ("
        " SELECT t.family, a.key AS axis, a.value, t.tokens, min(t.median_us) AS best_us,"
        "  max(min(t.median_us)) OVER (PARTITION BY t.family, a.key, t.tokens) AS worst_us"
        " FROM trials t, json_each(t.params) a"
        " WHERE " THE_PROBLEM("t") " AND t.status = 'ok' AND NOT t.stale"
        " AND (t.tokens, t.family) IN (SELECT x.tokens, b.family FROM private_current_decisions x"
        "  CROSS JOIN build b ON b.id = x.build_id WHERE " THE_PROBLEM("x") ")"
        " GROUP BY t.family, a.key, t.tokens, a.value)"
        " GROUP BY family, axis, tokens HAVING count(*) > 1 ORDER BY family, axis, tokens",
};
/* clang-format on */

json_t *bq_json_string(const char *text)
{
    json_t *string = json_string(text);
    char *ascii = string || !text ? NULL : strdup(text);
    if (!ascii)
        return string;
    for (char *next = ascii; *next; next++)
        if ((unsigned char)*next > 127)
            *next = '?';
    string = json_string(ascii);
    free(ascii);
    return string;
}

static json_t *column_as_json(sqlite3_stmt *row, int column)
{
    int type = sqlite3_column_type(row, column);
    if (type == SQLITE_INTEGER)
        return json_integer(sqlite3_column_int64(row, column));
    if (type == SQLITE_TEXT)
        return bq_json_string(bq_sql_text(row, column));
    double real = bq_sql_real(row, column);
    return isfinite(real) ? json_real(real) : json_null();
}

json_t *bq_sql_json(bq_db *db, const char *sql, const bq_db_value *values, size_t count)
{
    json_t *all = bq_sql_allocated(db, json_array());
    for (sqlite3_stmt *row = bq_sql_start(db, sql, values, count); bq_sql_row(db, row);) {
        json_t *object = json_object();
        int failed = 0;
        for (int i = 0; i < sqlite3_column_count(row); i++)
            failed |=
                json_object_set_new(object, sqlite3_column_name(row, i), column_as_json(row, i));
        if (json_array_append_new(all, object) || failed)
            bq_sql_allocated(db, NULL);
    }
    return all;
}

bq_db_status bq_sql_end_with(bq_db *db, json_t *made, json_t **answer)
{
    *answer = bq_sql_end(db) == BQ_DB_OK ? made : NULL;
    if (!*answer)
        json_decref(made);
    return db->status;
}

bq_db_status bq_db_ask(bq_db *db, bq_db_question question, const json_t *problem, json_t **answer)
{
    const bq_db_value values[] = { BQ_INTEGER(bq_column_integer(problem, "problem_id")),
                                   BQ_INTEGER(bq_column_integer(problem, "device_id")),
                                   BQ_TEXT(bq_column_text(problem, "timing")) };
    bq_sql_begin(db, BQ_SQL_READING);
    size_t count = question == BQ_DB_LAYERS ? 1 : problem ? BQ_SQL_COUNT(values) : 0;
    bool absent = (question == BQ_DB_MODELS || question == BQ_DB_MODULES) &&
                  bq_sql_run(db, "PRAGMA user_version", NULL, 0) < 2;
    json_t *rows = absent ? bq_sql_allocated(db, json_array())
                          : bq_sql_json(db, questions[question], values, count);
    return bq_sql_end_with(db, rows, answer);
}

bq_db_status bq_db_edition(bq_db *db, int64_t *edition)
{
    bq_sql_begin(db, BQ_SQL_READING);
    *edition = bq_sql_run(db, "PRAGMA data_version", NULL, 0);
    return bq_sql_end(db);
}

const char *bq_column_text(const json_t *row, const char *name)
{
    const char *text = json_string_value(json_object_get(row, name));
    return text ? text : "";
}

long long bq_column_integer(const json_t *row, const char *name)
{
    return json_integer_value(json_object_get(row, name));
}

double bq_column_real(const json_t *row, const char *name)
{
    const json_t *field = json_object_get(row, name);
    return json_is_number(field) ? json_number_value(field) : NAN;
}
