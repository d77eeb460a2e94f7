/*
 * Runs, and what they introduce: devices, environments, problems and plans.
 *
 * The newest environment of a device is that of its latest run, even if it is an old one again: go
 * back to a driver and its rows are fresh once more. A family that a run lacks, such as a
 * plug-in's, is not known to have changed. A timing method makes no other stale, since each has its
 * own table.
 */
#include <inttypes.h>
#include <stdio.h>
#include <time.h>

#include "sql.h"

static const char *or_empty(const char *text)
{
    return text ? text : "";
}

/* In UTC, to the microsecond: a run's start is what tells it from others when files are merged. */
enum { TIME_BYTES = 48 };
static const char *now_text(char text[TIME_BYTES])
{
    struct timespec now;
    struct tm parts;
    clock_gettime(CLOCK_REALTIME, &now);
    size_t used = strftime(text, TIME_BYTES, "%FT%T", gmtime_r(&now.tv_sec, &parts));
    snprintf(text + used, TIME_BYTES - used, ".%06ldZ", now.tv_nsec / 1000);
    return text;
}

/* FNV-1a over the words and their terminators, then mixed so that sums of digests stay distinct. */
static uint64_t digest(const char *const *words, size_t count)
{
    uint64_t hash = 0xcbf29ce484222325U;
    for (size_t i = 0; i < count; i++) {
        const char *next = or_empty(words[i]);
        do
            hash = (hash ^ (unsigned char)*next) * 0x100000001b3U;
        while (*next++);
    }
    return (hash ^ hash >> 32) * 0x9e3779b97f4a7c15U;
}

/* The same in every database, whatever the order of the families. */
static void name_environment(const bq_db_run_info *info, char *name, size_t bytes)
{
    char units[16];
    snprintf(units, sizeof units, "%d", info->device.units);
    const char *setting[] = { info->device.backend, info->device.name, units,
                              info->timing,         info->driver,      info->compiler };
    uint64_t sum = digest(setting, BQ_SQL_COUNT(setting));
    for (size_t i = 0; i < info->family_count; i++) {
        const bq_db_family *family = &info->families[i];
        const char *words[] = { family->name, family->strategy, family->code, family->library };
        sum += digest(words, BQ_SQL_COUNT(words));
    }
    snprintf(name, bytes, "env-%012" PRIx64, sum >> 16);
}

static int64_t add_device(bq_db *db, const bq_db_device *device)
{
    return bq_sql_run(
        db,
        "INSERT INTO device (backend, name, units, target, memory_bytes, clock_mhz, bytes_per_us,"
        " flops_per_us) VALUES (?1, ?2, ?3, ?4, ?5, nullif(?6, 0), nullif(?7, 0), nullif(?8, 0))"
        " ON CONFLICT DO UPDATE SET (target, memory_bytes, clock_mhz, bytes_per_us, flops_per_us) ="
        " (?4, ?5, excluded.clock_mhz, excluded.bytes_per_us, excluded.flops_per_us) RETURNING id",
        BQ_VALUES(BQ_TEXT(device->backend), BQ_TEXT(device->name), BQ_INTEGER(device->units),
                  BQ_TEXT(device->target), BQ_INTEGER(device->memory_bytes),
                  BQ_REAL(device->clock_mhz), BQ_REAL(device->bytes_per_us),
                  BQ_REAL(device->flops_per_us)));
}

static void add_member(const bq_db_run *run, const bq_db_family *family)
{
    int64_t build_id = bq_sql_run(
        run->db,
        "INSERT INTO build (device_id, timing, driver, compiler, family, strategy, code, library,"
        " quantizes) SELECT device_id, timing, driver, compiler, ?2, ?3, ?4, ?5, ?6"
        " FROM environment WHERE id = ?1"
        " ON CONFLICT DO UPDATE SET stale = 0, quantizes = ?6 RETURNING id",
        BQ_VALUES(BQ_INTEGER(run->environment_id), BQ_TEXT(family->name), BQ_TEXT(family->strategy),
                  BQ_TEXT(or_empty(family->code)), BQ_TEXT(or_empty(family->library)),
                  BQ_INTEGER(family->quantizes)));
    bq_sql_run(
        run->db, "INSERT OR IGNORE INTO member VALUES (?1, ?2, ?3)",
        BQ_VALUES(BQ_INTEGER(run->environment_id), BQ_TEXT(family->name), BQ_INTEGER(build_id)));
}

/* Whether the build b is stale in the environment e. */
#define IS_STALE                                                                                   \
    "(b.driver <> e.driver OR b.compiler <> e.compiler OR coalesce(("                              \
    " SELECT (now.strategy, now.code, now.library) <> (b.strategy, b.code, b.library)"             \
    " FROM member m JOIN build now ON now.id = m.build_id"                                         \
    " WHERE m.environment_id = e.id AND m.family = b.family), b.stale))"
#define GOING_STALE                                                                                \
    "SELECT b.id FROM build b JOIN environment e ON e.device_id = b.device_id"                     \
    " WHERE e.id = ?1 AND NOT b.stale AND " IS_STALE

void bq_sql_enter_environment(bq_db *db, int64_t environment_id)
{
    bq_sql_run(db,
               "UPDATE build AS b SET stale = " IS_STALE
               " FROM environment e WHERE e.id = ?1 AND e.device_id = b.device_id",
               BQ_VALUES(BQ_INTEGER(environment_id)));
}

/* Returns how many trials went stale. */
static int64_t mark_stale(const bq_db_run *run)
{
    const bq_db_value environment = BQ_INTEGER(run->environment_id);
    int64_t trials = 0;
    if (bq_sql_run(run->db, GOING_STALE, &environment, 1))
        trials = bq_sql_run(run->db,
                            "SELECT count(*) FROM (SELECT DISTINCT problem_id, tokens, candidate_id"
                            " FROM measurement WHERE candidate_id IN ("
                            " SELECT id FROM candidate WHERE build_id IN (" GOING_STALE ")))",
                            &environment, 1);
    bq_sql_enter_environment(run->db, run->environment_id);
    return trials;
}

bq_db_status bq_db_run_begin(bq_db *db, const bq_db_run_info *info, bq_db_run *run)
{
    char name[32], now[TIME_BYTES];
    name_environment(info, name, sizeof name);
    bq_sql_begin(db, BQ_SQL_WRITING);
    *run = (bq_db_run){ .db = db, .device_id = add_device(db, &info->device) };
    run->environment_id = bq_sql_run(
        db,
        "INSERT INTO environment (name, device_id, timing, driver, compiler)"
        " VALUES (?1, ?2, ?3, ?4, ?5) ON CONFLICT DO UPDATE SET timing = ?3 RETURNING id",
        BQ_VALUES(BQ_TEXT(name), BQ_INTEGER(run->device_id), BQ_TEXT(info->timing),
                  BQ_TEXT(or_empty(info->driver)), BQ_TEXT(or_empty(info->compiler))));
    for (size_t i = 0; i < info->family_count; i++)
        add_member(run, &info->families[i]);
    run->stale_trials = mark_stale(run);
    run->id = bq_sql_run(db,
                         "INSERT INTO run (environment_id, name, version, config, started)"
                         " VALUES (?1, ?2, ?3, ?4, ?5) RETURNING id",
                         BQ_VALUES(BQ_INTEGER(run->environment_id), BQ_TEXT(info->name),
                                   BQ_TEXT(info->version), BQ_TEXT(info->config_text),
                                   BQ_TEXT(now_text(now))));
    return bq_sql_end(db);
}

bq_db_status bq_db_run_end(const bq_db_run *run, const char *outcome, const char *message)
{
    char now[TIME_BYTES];
    return bq_sql_write(
        run->db, "UPDATE run SET finished = ?4, outcome = ?2, message = ?3 WHERE id = ?1",
        BQ_VALUES(BQ_INTEGER(run->id), BQ_TEXT(outcome), BQ_TEXT(message), BQ_TEXT(now_text(now))));
}

bq_db_status bq_db_problem_id(bq_db *db, const bq_db_problem *problem, int64_t *problem_id)
{
    bq_sql_begin(db, BQ_SQL_WRITING);
    *problem_id = bq_sql_run(
        db,
        "INSERT INTO problem VALUES (NULL, ?1, json_extract(?1, '$.op'),"
        " json_extract(?1, '$.format'), json_extract(?1, '$.activation'),"
        " iif(json_extract(?1, '$.quantize_auto'), 'auto',"
        "     coalesce(json_extract(?1, '$.quantize_activations'), 0)), json_extract(?1, '$.n'),"
        " json_extract(?1, '$.k'), json_extract(?1, '$.experts'), json_extract(?1, '$.top_k'),"
        " json_extract(?1, '$.hidden'), json_extract(?1, '$.intermediate'), ?2, ?3, ?4)"
        " ON CONFLICT DO UPDATE SET flops_per_token = ?2, weight_bytes = ?3, bytes_per_token = ?4"
        " RETURNING id",
        BQ_VALUES(BQ_TEXT(problem->json), BQ_REAL(problem->flops_per_token),
                  BQ_REAL(problem->weight_bytes), BQ_REAL(problem->bytes_per_token)));
    return bq_sql_end(db);
}

bq_db_status bq_db_progress_read(const bq_db_run *run, int64_t problem_id, bq_db_progress *progress)
{
    bq_sql_begin(run->db, BQ_SQL_READING);
    sqlite3_stmt *row = bq_sql_start(
        run->db,
        "SELECT visits, finished_work, EXISTS (SELECT 1 FROM private_current_entries x"
        " CROSS JOIN span ON entry_id = x.id WHERE x.problem_id = ?1 AND NOT x.stale"
        " AND x.device_id = e.device_id AND x.timing = e.timing) FROM environment e"
        " LEFT JOIN progress ON problem_id = ?1 AND environment_id = e.id WHERE e.id = ?2",
        BQ_VALUES(BQ_INTEGER(problem_id), BQ_INTEGER(run->environment_id)));
    if (bq_sql_row(run->db, row))
        *progress = (bq_db_progress){ sqlite3_column_int64(row, 0), sqlite3_column_int64(row, 1),
                                      sqlite3_column_int(row, 2) };
    return bq_sql_end(run->db);
}

bq_db_status bq_db_progress_store(const bq_db_run *run, int64_t problem_id,
                                  const bq_db_progress *progress)
{
    return bq_sql_write(run->db, "REPLACE INTO progress VALUES (?, ?, ?, ?)",
                        BQ_VALUES(BQ_INTEGER(problem_id), BQ_INTEGER(run->environment_id),
                                  BQ_INTEGER(progress->visits),
                                  BQ_INTEGER(progress->finished_work)));
}

int64_t bq_sql_plan_id(const bq_db_run *run, const bq_db_plan *plan)
{
    bq_db *db = run->db;
    int64_t build_id =
        bq_sql_run(db, "SELECT build_id FROM member WHERE environment_id = ?1 AND family = ?2",
                   BQ_VALUES(BQ_INTEGER(run->environment_id), BQ_TEXT(plan->family)));
    if (!build_id)
        bq_sql_fail(db, BQ_DB_INPUT, "the family %s is not one of this run's", plan->family);
    const bq_db_value key[] = { BQ_INTEGER(build_id), BQ_TEXT(plan->layout),
                                BQ_TEXT(plan->params) };
    int64_t id = bq_sql_run(
        db, "SELECT id FROM candidate WHERE build_id = ?1 AND layout = ?2 AND params = ?3", key,
        BQ_SQL_COUNT(key));
    if (id)
        return id;
    return bq_sql_run(db, "INSERT INTO candidate VALUES (NULL, ?1, ?2, ?3) RETURNING id", key,
                      BQ_SQL_COUNT(key));
}
