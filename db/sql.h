/*
 * What the files of this folder share: the handle, and statements on it.
 *
 * Between bq_sql_begin and bq_sql_end the handle keeps its first failure. After one, every
 * statement does nothing and gives no rows, so a caller runs straight through, and bq_sql_end
 * rolls back and reports it.
 */
#ifndef BQ_DB_SQL_H
#define BQ_DB_SQL_H

#include <sqlite3.h>

#include "answers.h"

#define BQ_SQL_COUNT(array) (sizeof(array) / sizeof((array)[0]))

enum { BQ_SQL_STATEMENTS = 64 };

/* A kind of file: the results, or the daemon's jobs. */
typedef struct bq_sql_format {
    const char *noun;
    int application_id, version;
    /* Within a writing transaction: brings an empty or older file's tables to `version`. */
    void (*migrate)(bq_db *db, int from_version);
} bq_sql_format;

bq_db_status bq_sql_open(const char *path, const bq_sql_format *format, bq_db_mode mode,
                         bq_db **db);

typedef struct bq_sql_claim bq_sql_claim;

struct bq_db {
    const bq_sql_format *format;
    sqlite3 *connection;
    bq_sql_claim *claim;
    char *path;
    int patience_ms;
    bool batch;
    bool denied; /* the authorizer has refused part of a query */
    bq_db_status status;
    struct {
        const char *sql;
        sqlite3_stmt *statement;
    } prepared[BQ_SQL_STATEMENTS];
};

/* Sets the message and the handle's status, unless it has failed already. `db` may be NULL. */
bq_db_status bq_sql_fail(bq_db *db, bq_db_status status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
/* Notes the failure, if it is one, that an SQLite call returned. True if all is well so far. */
bool bq_sql_check(bq_db *db, int code);
/* Passes on the result of an allocation, and notes its failure. */
void *bq_sql_allocated(bq_db *db, void *memory);

typedef enum bq_sql_access { BQ_SQL_READING, BQ_SQL_WRITING } bq_sql_access;

void bq_sql_begin(bq_db *db, bq_sql_access access);
bq_db_status bq_sql_end(bq_db *db);

/* Parameters ?1, ?2... NULL text and NaN are SQL's NULL. Text must outlive the statement's rows. */
#define BQ_INTEGER(value) ((bq_db_value){ .type = BQ_DB_INTEGER, .integer = (value) })
#define BQ_REAL(value) ((bq_db_value){ .type = BQ_DB_REAL, .real = (value) })
#define BQ_TEXT(value) ((bq_db_value){ .type = BQ_DB_TEXT, .text = (value) })
#define BQ_VALUES(...)                                                                             \
    (const bq_db_value[]){ __VA_ARGS__ }, BQ_SQL_COUNT(((const bq_db_value[]){ __VA_ARGS__ }))

/* `sql` is a literal: its address finds the statement again. bq_sql_end resets it. */
sqlite3_stmt *bq_sql_start(bq_db *db, const char *sql, const bq_db_value *values, size_t count);
void bq_sql_bind(bq_db *db, sqlite3_stmt *statement, const bq_db_value *values, size_t count);
bool bq_sql_row(bq_db *db, sqlite3_stmt *statement);
/* Runs a statement. Returns the first column of its first row, or 0. */
int64_t bq_sql_run(bq_db *db, const char *sql, const bq_db_value *values, size_t count);
/* Runs one statement as a transaction. */
bq_db_status bq_sql_write(bq_db *db, const char *sql, const bq_db_value *values, size_t count);
void bq_sql_script(bq_db *db, const char *sql);
/* The same, for a format of sqlite3_mprintf. */
void bq_sql_scriptf(bq_db *db, const char *format, ...);

const char *bq_sql_text(sqlite3_stmt *row, int column);
double bq_sql_real(sqlite3_stmt *row, int column); /* NaN for NULL */

/* ---- answers.c ---- */

/* A statement's rows, as an array of objects. */
json_t *bq_sql_json(bq_db *db, const char *sql, const bq_db_value *values, size_t count);
/* bq_sql_end, after which the answer is `made`; or NULL after a failure, and `made` is freed. */
bq_db_status bq_sql_end_with(bq_db *db, json_t *made, json_t **answer);

/* ---- host.c ---- */

/* From here on, each byte of a file stands for a host. */
#define BQ_SQL_HOST_BYTES (INT64_C(1) << 40)

/* Before connecting: waits until no other host has the file open, and keeps them out. */
void bq_sql_claim_file(bq_db *db, bool create);
void bq_sql_release_file(bq_db *db);

/* ---- schema.c ---- */

/* Whether a device's name has these whole words, so that A10 does not pick an A100. */
#define BQ_SQL_NAME_HAS(name, words)                                                               \
    "instr(' ' || replace(lower(" name "), '-', ' ') || ' ',"                                      \
    " ' ' || replace(lower(" words "), '-', ' ') || ' ')"

#define BQ_SQL_BEST_COLUMNS                                                                        \
    "problem_id, device, driver, timing, op, format, activation, quantize_activations,\n"          \
    "  n, k, experts, top_k, hidden, intermediate, problem, tokens, strategy, family, layout,\n"   \
    "  params, quantized, status, median_us, spread, rel_error, stale, default_us, speedup,\n"     \
    "  tflops, gbps, roofline, confirmed, run_id, device_id"

#define BQ_SQL_PICK_COLUMNS                                                                        \
    "run_id, environment_id, problem_id, tokens, candidate_id, sequence, position, sequence_us,"   \
    " alone_us, trials, finished_work"

extern const bq_sql_format bq_results_format;

/* ---- runs.c ---- */

/* Makes stale what the environment outdates on its device, and fresh what holds in it. */
void bq_sql_enter_environment(bq_db *db, int64_t environment_id);

/* Finds or adds a plan of one of the run's families. */
int64_t bq_sql_plan_id(const bq_db_run *run, const bq_db_plan *plan);

/* ---- standing.c ---- */

#define BQ_SQL_FIRST_OF(partition, order)                                                          \
    "row_number() OVER (PARTITION BY " partition " ORDER BY " order ") AS place"

/* Fills in a merge's decisions and thresholds. Returns its `narrowed`. */
int64_t bq_sql_choose_standing(bq_db *db);

/* ---- select.c ---- */

typedef struct bq_sql_scope {
    int64_t device_id;
    int64_t environment_id; /* 0 for whatever is not stale */
    int64_t run_id;         /* the latest in scope */
    char timing[64];
} bq_sql_scope;

void bq_sql_select(bq_db *db, const bq_db_selection *selection, bq_sql_scope *scope);

/* ---- fits.c ---- */

void bq_sql_read_fit(bq_db *db, const bq_sql_scope *scope, bq_db_table *table);

#endif
