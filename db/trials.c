/*
 * Measurements, which are only ever added, and the decisions that runs draw from them. Samples are
 * a JSON array, so that SQL can reach them through json_each.
 */
#include <jansson.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "sql.h"

static char *samples_to_json(bq_db *db, const bq_db_trial *trial)
{
    json_t *samples = json_array();
    bool whole = samples != NULL;
    for (size_t i = 0; whole && i < trial->sample_count; i++) {
        double sample = trial->samples_us[i];
        whole = !json_array_append_new(samples, isfinite(sample) ? json_real(sample) : json_null());
    }
    char *text = whole ? json_dumps(samples, JSON_COMPACT | JSON_REAL_PRECISION(9)) : NULL;
    json_decref(samples);
    return bq_sql_allocated(db, text);
}

static double *samples_from_json(bq_db *db, const char *text, size_t *count)
{
    json_t *samples = json_loads(text, 0, NULL);
    *count = json_array_size(samples);
    double *values = bq_sql_allocated(db, samples ? calloc(*count + 1, sizeof *values) : NULL);
    for (size_t i = 0; values && i < *count; i++) {
        const json_t *sample = json_array_get(samples, i);
        values[i] = json_is_number(sample) ? json_number_value(sample) : NAN;
    }
    json_decref(samples);
    return values;
}

bq_db_status bq_db_trial_add(const bq_db_run *run, int64_t problem_id, const bq_db_trial *trial)
{
    bq_db *db = run->db;
    bool timed = strcmp(trial->status, "ok") == 0;
    bq_sql_begin(db, BQ_SQL_WRITING);
    int64_t plan_id = bq_sql_plan_id(run, &trial->plan);
    char *samples = samples_to_json(db, trial);
    bq_sql_run(
        db,
        "INSERT INTO measurement (run_id, problem_id, tokens, candidate_id, phase, status,"
        " median_us, spread, rel_error, clock_mhz, memory_clock_mhz, celsius, watts, throttled,"
        " power_capped, other_processes, dropped_samples, message, samples_us)"
        " VALUES (?, ?, ?, ?, coalesce(?, ''), ?, ?, ?, ?, nullif(?, 0), nullif(?, 0),"
        " nullif(?, 0), nullif(?, 0), ?, ?, ?, ?, nullif(?, ''), ?)",
        BQ_VALUES(BQ_INTEGER(run->id), BQ_INTEGER(problem_id), BQ_INTEGER(trial->tokens),
                  BQ_INTEGER(plan_id), BQ_TEXT(trial->phase), BQ_TEXT(trial->status),
                  BQ_REAL(timed ? trial->median_us : NAN), BQ_REAL(timed ? trial->spread : NAN),
                  BQ_REAL(trial->rel_error), BQ_REAL(trial->clock_mhz),
                  BQ_REAL(trial->memory_clock_mhz), BQ_REAL(trial->celsius), BQ_REAL(trial->watts),
                  BQ_INTEGER(trial->throttled), BQ_INTEGER(trial->power_capped),
                  BQ_INTEGER(trial->other_processes), BQ_INTEGER(trial->dropped_samples),
                  BQ_TEXT(trial->message), BQ_TEXT(samples)));
    free(samples);
    return bq_sql_end(db);
}

/* Both readers select this first. */
#define PLAN_AT "x.tokens, b.family, c.layout, c.params"
enum { TOKENS, FAMILY, LAYOUT, PARAMS, OWN_COLUMNS };

static bq_db_plan plan_of(sqlite3_stmt *row)
{
    return (bq_db_plan){ bq_sql_text(row, FAMILY), bq_sql_text(row, LAYOUT),
                         bq_sql_text(row, PARAMS) };
}

bq_db_status bq_db_trials_read(const bq_db_run *run, int64_t problem_id, bq_db_trial_visitor *visit,
                               void *user)
{
    bq_db *db = run->db;
    bq_sql_begin(db, BQ_SQL_READING);
    sqlite3_stmt *row = bq_sql_start(
        db,
        "SELECT " PLAN_AT ", median_us, spread, rel_error, phase, status, message, dropped_samples,"
        " clock_mhz, memory_clock_mhz, celsius, watts, throttled, power_capped, other_processes,"
        " samples_us FROM measurement x CROSS JOIN candidate c ON c.id = x.candidate_id"
        " CROSS JOIN build b ON b.id = c.build_id WHERE x.problem_id = ?1"
        " AND b.id IN (SELECT build_id FROM member WHERE environment_id = ?2) ORDER BY x.id",
        BQ_VALUES(BQ_INTEGER(problem_id), BQ_INTEGER(run->environment_id)));
    while (bq_sql_row(db, row)) {
        bq_db_trial trial = { .tokens = sqlite3_column_int64(row, TOKENS), .plan = plan_of(row) };
        int column = OWN_COLUMNS;
        trial.median_us = bq_sql_real(row, column++);
        trial.spread = bq_sql_real(row, column++);
        trial.rel_error = bq_sql_real(row, column++);
        trial.phase = bq_sql_text(row, column++);
        trial.status = bq_sql_text(row, column++);
        trial.message = bq_sql_text(row, column++);
        trial.dropped_samples = sqlite3_column_int(row, column++);
        trial.clock_mhz = sqlite3_column_double(row, column++);
        trial.memory_clock_mhz = sqlite3_column_double(row, column++);
        trial.celsius = sqlite3_column_double(row, column++);
        trial.watts = sqlite3_column_double(row, column++);
        trial.throttled = sqlite3_column_int(row, column++);
        trial.power_capped = sqlite3_column_int(row, column++);
        trial.other_processes = sqlite3_column_int(row, column++);
        double *samples = samples_from_json(db, bq_sql_text(row, column), &trial.sample_count);
        trial.samples_us = samples;
        if (samples)
            visit(user, &trial);
        free(samples);
    }
    return bq_sql_end(db);
}

bq_db_status bq_db_decide(const bq_db_run *run, int64_t problem_id, const bq_db_decision *decision)
{
    bq_sql_begin(run->db, BQ_SQL_WRITING);
    int64_t plan_id = bq_sql_plan_id(run, &decision->plan);
    bq_sql_run(run->db,
               "REPLACE INTO decision (run_id, environment_id, problem_id, tokens, candidate_id,"
               " median_us, spread, rel_error, default_us, confirmed, table_us, estimated)"
               " VALUES (?, ?, ?, ?, ?, ?, ?, ?, nullif(?, 0), ?, nullif(?, 0), ?)",
               BQ_VALUES(BQ_INTEGER(run->id), BQ_INTEGER(run->environment_id),
                         BQ_INTEGER(problem_id), BQ_INTEGER(decision->tokens), BQ_INTEGER(plan_id),
                         BQ_REAL(decision->median_us), BQ_REAL(decision->spread),
                         BQ_REAL(decision->rel_error), BQ_REAL(decision->default_us),
                         BQ_INTEGER(decision->confirmed), BQ_REAL(decision->table_us),
                         BQ_INTEGER(decision->estimated)));
    return bq_sql_end(run->db);
}

/* ?1 is the run's environment and ?2 its device. */
#define MEMBERS "(SELECT build_id FROM member WHERE environment_id = ?1)"
#define WINNERS(view)                                                                              \
    "SELECT " PLAN_AT ", p.id, p.json, b.device_id = ?2, b.id IN " MEMBERS " FROM " view " x"      \
    " CROSS JOIN candidate c ON c.id = x.candidate_id CROSS JOIN build b ON b.id = c.build_id"     \
    " CROSS JOIN problem p ON p.id = x.problem_id"

/* clang-format off */
static const char hints[] =
    WINNERS("private_current_decisions") " WHERE b.device_id IN ("
    " SELECT id FROM device WHERE backend = (SELECT backend FROM device WHERE id = ?2))"
    " ORDER BY p.id, x.tokens, x.id";
static const char fresh[] =
    WINNERS("decision") " WHERE x.problem_id = ?3 AND x.id = ("
    " SELECT max(id) FROM private_decisions o WHERE o.problem_id = ?3 AND o.tokens = x.tokens"
    " AND o.build_id IN " MEMBERS ") ORDER BY x.tokens";
/* clang-format on */

static sqlite3_stmt *start_winners(const bq_db_run *run, int64_t problem_id)
{
    const bq_db_value values[] = { BQ_INTEGER(run->environment_id), BQ_INTEGER(run->device_id),
                                   BQ_INTEGER(problem_id) };
    return bq_sql_start(run->db, problem_id ? fresh : hints, values, problem_id ? 3 : 2);
}

bq_db_status bq_db_winners_read(const bq_db_run *run, int64_t problem_id,
                                bq_db_winner_visitor *visit, void *user)
{
    bq_sql_begin(run->db, BQ_SQL_READING);
    sqlite3_stmt *row = start_winners(run, problem_id);
    while (bq_sql_row(run->db, row)) {
        bq_db_winner winner = { .tokens = sqlite3_column_int64(row, TOKENS), .plan = plan_of(row) };
        int column = OWN_COLUMNS;
        winner.problem_id = sqlite3_column_int64(row, column++);
        winner.problem = bq_sql_text(row, column++);
        winner.same_device = sqlite3_column_int(row, column++);
        winner.fresh = sqlite3_column_int(row, column);
        visit(user, &winner);
    }
    return bq_sql_end(run->db);
}

/*
 * ?1 is a problem, ?2 a device and ?3 a timing method. A screening has two samples. A winner has
 * not beaten a faster plan that its run never timed, since that run's config may have ruled it out.
 */
/* clang-format off */
#define OURS "problem_id = ?1 AND device_id = ?2 AND timing = ?3"
#define MEASURED                                                                                   \
    "measurement x CROSS JOIN candidate c ON c.id = x.candidate_id"                                \
    " CROSS JOIN build b ON b.id = c.build_id WHERE NOT b.stale AND " OURS
static const char record_of_plan[] =
    "WITH tried AS (SELECT tokens, status, candidate_id, samples_us, median_us, run_id FROM "
    MEASURED
    "  AND b.family = ?6 AND c.layout = ?7 AND c.params IN (?8, ?9)),"
    " decided AS (SELECT * FROM private_current_decisions WHERE NOT stale AND " OURS
    "  AND tokens BETWEEN ?4 AND ?5)"
    " SELECT min(status = 'ok'), max(status <> 'ok') OR coalesce("
    "  (SELECT min(EXISTS (SELECT 1 FROM tried t WHERE t.tokens = d.tokens"
    "    AND (d.candidate_id = t.candidate_id OR d.confirmed AND (t.run_id = d.run_id"
    "     OR t.median_us * 1.01 >= (SELECT min(median_us) FROM measurement WHERE problem_id = ?1"
    "      AND tokens = d.tokens AND candidate_id = d.candidate_id))))) FROM decided d),"
    "  max(json_array_length(samples_us) > 2)), (SELECT count(*) FROM decided) FROM tried";
static const char was_searched[] =
    "SELECT 1 FROM private_current_entries JOIN progress USING (problem_id, environment_id)"
    " WHERE finished_work AND " OURS
    " AND EXISTS (SELECT 1 FROM " MEASURED " AND tokens BETWEEN ?4 AND ?5)";
static const char was_picked[] =
    "SELECT 1 FROM sequences WHERE NOT stale AND " OURS " AND tokens BETWEEN ?4 AND ?5";
/* clang-format on */

bq_db_status bq_db_record_read(bq_db *db, const bq_db_incumbent *incumbent, bq_db_record *record)
{
    enum { SCOPE_VALUES = 5 };
    const bq_db_device *kind = incumbent->kind;
    *record = (bq_db_record){ 0 };
    bq_sql_begin(db, BQ_SQL_READING);
    const bq_db_value values[] = {
        BQ_INTEGER(bq_sql_run(db, "SELECT id FROM problem WHERE json = ?",
                              BQ_VALUES(BQ_TEXT(incumbent->problem)))),
        BQ_INTEGER(bq_sql_run(
            db, "SELECT id FROM device WHERE (backend, name, units) = (?, ?, ?)",
            BQ_VALUES(BQ_TEXT(kind->backend), BQ_TEXT(kind->name), BQ_INTEGER(kind->units)))),
        BQ_TEXT(incumbent->timing),
        BQ_INTEGER(incumbent->min_tokens),
        BQ_INTEGER(incumbent->max_tokens),
        BQ_TEXT(incumbent->plan.family),
        BQ_TEXT(incumbent->plan.layout),
        BQ_TEXT(incumbent->plan.params),
        BQ_TEXT(incumbent->other_params),
    };
    sqlite3_stmt *row = bq_sql_start(db, record_of_plan, values, BQ_SQL_COUNT(values));
    if (bq_sql_row(db, row))
        *record = (bq_db_record){ sqlite3_column_int(row, 0), sqlite3_column_int(row, 1),
                                  .decided = sqlite3_column_int(row, 2) };
    if (bq_sql_run(db, "SELECT 1 FROM sqlite_master WHERE name = 'progress'", NULL, 0)) {
        record->searched = bq_sql_run(db, was_searched, values, SCOPE_VALUES);
        record->picked = bq_sql_run(db, was_picked, values, SCOPE_VALUES);
    }
    return bq_sql_end(db);
}
