/* What the report and the daemon ask of the results. An answer is a JSON array of objects. */
#ifndef BQ_DB_ANSWERS_H
#define BQ_DB_ANSWERS_H

#include <jansson.h>

#include "db.h"

typedef enum bq_db_question {
    BQ_DB_PROBLEMS, /* each table's problems that have a `best` row */
    BQ_DB_FAILURES, /* by device, family and status, with a recent example; the commonest first */
    BQ_DB_DEVICES,
    BQ_DB_RUNS,   /* the latest first */
    BQ_DB_MODELS, /* these two views have no rows in a file of version 1 */
    BQ_DB_MODULES,
    /* These are about one row of BQ_DB_PROBLEMS. */
    BQ_DB_POINTS, /* `best`, with the times of `strategies` */
    BQ_DB_RANGES, /* `thresholds` */
    BQ_DB_LAYERS, /* the modules that compute it */
    /*
     * For each tuned count, and each axis of its winning family that was timed at several values:
     * the `value` of the fastest plan, and the `ratio` to its time of the best time that the worst
     * value reached.
     */
    BQ_DB_AXES,
} bq_db_question;

/* `problem` is NULL where none is needed. On failure the answer is NULL. */
bq_db_status bq_db_ask(bq_db *db, bq_db_question question, const json_t *problem, json_t **answer);

/* What is left NULL or 0 matches everything. */
typedef struct bq_db_filter {
    const char *device; /* a device_id, a back end, or part of a name */
    const char *timing, *op, *format, *activation;
    int64_t n, k, tokens;
} bq_db_filter;

/* Rows of `best`, found by index. They stream, as there may be very many, and need `filter`. */
bq_db_status bq_db_query_best(bq_db *db, const bq_db_filter *filter, bq_db_rows **rows);

/* A number that changes when another handle has committed. */
bq_db_status bq_db_edition(bq_db *db, int64_t *edition);

/* A JSON string for any bytes: if they are not UTF-8, those beyond ASCII become "?". */
json_t *bq_json_string(const char *text);

/* A row's columns. What is absent or null is "", 0 or NaN. */
const char *bq_column_text(const json_t *row, const char *name);
long long bq_column_integer(const json_t *row, const char *name);
double bq_column_real(const json_t *row, const char *name);

#endif
