/*
 * The tables, which are private, and the views, which are the contract.
 *
 * A timing belongs to a build: one family's code and vendor library, under one driver and compiler,
 * on one kind of device, by one timing method. An environment is the set of builds that a run had.
 * Staleness is a flag on the build, so a changed kernel marks its own rows and no others, at the
 * cost of one update however many trials there are.
 *
 * Decisions and table entries are stored for each environment, apart from the measurements. Reading
 * them costs nothing more for a million trials, and an old environment keeps its own.
 *
 * A released migration never changes. A new one is appended, and the views are then made afresh.
 * A new table also needs a line in merge.c.
 */

#include "sql.h"

/* clang-format off */
static const char version_1[] =
    "CREATE TABLE device (\n"
    "  id INTEGER PRIMARY KEY, backend TEXT NOT NULL, name TEXT NOT NULL, units INTEGER NOT NULL,\n"
    "  target TEXT, memory_bytes INTEGER, clock_mhz REAL, bytes_per_us REAL, flops_per_us REAL,\n"
    "  UNIQUE (backend, name, units));\n"

    "CREATE TABLE environment (\n"
    "  id INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE,\n"
    "  device_id INTEGER NOT NULL REFERENCES device,\n"
    "  timing TEXT NOT NULL, driver TEXT NOT NULL, compiler TEXT NOT NULL);\n"

    "CREATE TABLE build (\n"
    "  id INTEGER PRIMARY KEY, device_id INTEGER NOT NULL REFERENCES device,\n"
    "  timing TEXT NOT NULL, driver TEXT NOT NULL, compiler TEXT NOT NULL, family TEXT NOT NULL,\n"
    "  strategy TEXT NOT NULL, code TEXT NOT NULL, library TEXT NOT NULL,\n"
    "  stale INTEGER NOT NULL DEFAULT 0,\n"
    "  UNIQUE (device_id, timing, driver, compiler, family, strategy, code, library));\n"

    "CREATE TABLE member (\n"
    "  environment_id INTEGER NOT NULL REFERENCES environment, family TEXT NOT NULL,\n"
    "  build_id INTEGER NOT NULL REFERENCES build,\n"
    "  PRIMARY KEY (environment_id, family)) WITHOUT ROWID;\n"

    "CREATE TABLE run (\n"
    "  id INTEGER PRIMARY KEY, environment_id INTEGER NOT NULL REFERENCES environment,\n"
    "  name TEXT NOT NULL, version TEXT, started TEXT NOT NULL, finished TEXT, outcome TEXT,\n"
    "  message TEXT, config TEXT);\n"

    "CREATE TABLE problem (\n"
    "  id INTEGER PRIMARY KEY, json TEXT NOT NULL UNIQUE, op TEXT, format TEXT, activation TEXT,\n"
    "  quantize_activations INTEGER, n INTEGER, k INTEGER, experts INTEGER, top_k INTEGER,\n"
    "  hidden INTEGER, intermediate INTEGER,\n"
    "  flops_per_token REAL, weight_bytes REAL, bytes_per_token REAL);\n"

    "CREATE TABLE candidate (\n"
    "  id INTEGER PRIMARY KEY, build_id INTEGER NOT NULL REFERENCES build,\n"
    "  layout TEXT NOT NULL, params TEXT NOT NULL, UNIQUE (build_id, layout, params));\n"

    "CREATE TABLE measurement (\n"
    "  id INTEGER PRIMARY KEY, run_id INTEGER NOT NULL REFERENCES run,\n"
    "  problem_id INTEGER NOT NULL REFERENCES problem, tokens INTEGER NOT NULL,\n"
    "  candidate_id INTEGER NOT NULL REFERENCES candidate, phase TEXT NOT NULL,\n"
    "  status TEXT NOT NULL, median_us REAL, spread REAL, rel_error REAL,\n"
    "  clock_mhz REAL, memory_clock_mhz REAL, celsius REAL, watts REAL, throttled INTEGER,\n"
    "  power_capped INTEGER, other_processes INTEGER, dropped_samples INTEGER, message TEXT,\n"
    "  samples_us TEXT);\n"
    "CREATE INDEX measurement_by_plan ON measurement (problem_id, tokens, candidate_id);\n"

    "CREATE TABLE decision (\n"
    "  id INTEGER PRIMARY KEY AUTOINCREMENT, run_id INTEGER NOT NULL REFERENCES run,\n"
    "  environment_id INTEGER NOT NULL REFERENCES environment,\n"
    "  problem_id INTEGER NOT NULL REFERENCES problem, tokens INTEGER NOT NULL,\n"
    "  candidate_id INTEGER NOT NULL REFERENCES candidate,\n"
    "  median_us REAL, spread REAL, rel_error REAL, default_us REAL, confirmed INTEGER NOT NULL,\n"
    "  UNIQUE (problem_id, tokens, environment_id));\n"

    "CREATE TABLE entry (\n"
    "  id INTEGER PRIMARY KEY AUTOINCREMENT, run_id INTEGER NOT NULL REFERENCES run,\n"
    "  environment_id INTEGER NOT NULL REFERENCES environment,\n"
    "  problem_id INTEGER NOT NULL REFERENCES problem,\n"
    "  min_tuned INTEGER NOT NULL, max_tuned INTEGER NOT NULL,\n"
    "  UNIQUE (problem_id, environment_id));\n"

    "CREATE TABLE span (\n"
    "  entry_id INTEGER NOT NULL REFERENCES entry ON DELETE CASCADE,\n"
    "  min_tokens INTEGER NOT NULL, max_tokens INTEGER NOT NULL,\n"
    "  candidate_id INTEGER NOT NULL REFERENCES candidate,\n"
    "  PRIMARY KEY (entry_id, max_tokens)) WITHOUT ROWID;\n"

    "CREATE TABLE layer (\n"
    "  model TEXT NOT NULL, module TEXT NOT NULL, tensor_parallel INTEGER NOT NULL,\n"
    "  count INTEGER NOT NULL, problem_id INTEGER NOT NULL REFERENCES problem,\n"
    "  variant TEXT NOT NULL, rows_per_token INTEGER NOT NULL,\n"
    "  PRIMARY KEY (model, variant, tensor_parallel, module, problem_id)) WITHOUT ROWID;\n";

static const char version_2[] =
    "CREATE TABLE progress (\n"
    "  problem_id INTEGER NOT NULL REFERENCES problem,\n"
    "  environment_id INTEGER NOT NULL REFERENCES environment,\n"
    "  visits INTEGER NOT NULL, finished_work INTEGER NOT NULL,\n"
    "  PRIMARY KEY (problem_id, environment_id)) WITHOUT ROWID;\n"

    "CREATE TABLE pick (\n"
    "  run_id INTEGER NOT NULL REFERENCES run,\n"
    "  environment_id INTEGER NOT NULL REFERENCES environment,\n"
    "  problem_id INTEGER NOT NULL REFERENCES problem, tokens INTEGER NOT NULL,\n"
    "  candidate_id INTEGER NOT NULL REFERENCES candidate,\n"
    "  sequence TEXT NOT NULL, position INTEGER NOT NULL, sequence_us REAL, alone_us REAL,\n"
    "  trials INTEGER NOT NULL, finished_work INTEGER NOT NULL,\n"
    "  PRIMARY KEY (problem_id, tokens, environment_id)) WITHOUT ROWID;\n"

    "CREATE TABLE fit (\n"
    "  environment_id INTEGER PRIMARY KEY REFERENCES environment,\n"
    "  timings INTEGER NOT NULL, json TEXT);\n"

    "CREATE TABLE model (\n"
    "  run_id INTEGER NOT NULL REFERENCES run, place INTEGER NOT NULL, name TEXT NOT NULL,\n"
    "  tensor_parallel INTEGER NOT NULL, setting TEXT NOT NULL, format TEXT NOT NULL,\n"
    "  form TEXT NOT NULL, tokens TEXT NOT NULL, modules TEXT NOT NULL, stored_as TEXT,\n"
    "  weight_error REAL, error_sample REAL, note TEXT, PRIMARY KEY (run_id, place));\n"

    "CREATE TABLE baseline (\n"
    "  run_id INTEGER NOT NULL REFERENCES run, build_id INTEGER NOT NULL REFERENCES build,\n"
    "  shape TEXT NOT NULL, tokens INTEGER NOT NULL, type TEXT NOT NULL, median_us REAL NOT NULL,\n"
    "  spread REAL, estimated INTEGER NOT NULL, PRIMARY KEY (shape, tokens, run_id));\n"

    "ALTER TABLE decision ADD COLUMN table_us REAL;\n"
    "ALTER TABLE decision ADD COLUMN estimated INTEGER;\n"

    "ALTER TABLE build ADD COLUMN quantizes INTEGER NOT NULL DEFAULT 0;\n";

/* Reading never migrates, so every version must still answer what readers ask. */
static const char *const migrations[] = { version_1, version_2 };

/* Throughout: p is a problem, d a device, b a build, c a candidate and x the view's subject. */
#define PROBLEM_COLUMNS                                                                            \
    "p.id AS problem_id, d.name AS device, b.driver, b.timing, p.op, p.format, p.activation,\n"    \
    "  p.quantize_activations, p.n, p.k, p.experts, p.top_k, p.hidden, p.intermediate,\n"          \
    "  p.json AS problem"
#define PLAN_COLUMNS                                                                               \
    "b.strategy, b.family, c.layout, c.params,\n"                                                  \
    "  CASE p.quantize_activations WHEN 'auto' THEN b.quantizes ELSE p.quantize_activations END\n" \
    "    AS quantized"
#define PLAN_JOINS(subject)                                                                        \
    "  CROSS JOIN candidate c ON c.id = " subject ".candidate_id\n"                                \
    "  CROSS JOIN build b ON b.id = c.build_id\n"                                                  \
    "  CROSS JOIN device d ON d.id = b.device_id\n"                                                \
    "  CROSS JOIN problem p ON p.id = x.problem_id\n"
#define MEASUREMENTS(more_columns)                                                                 \
    "SELECT " PROBLEM_COLUMNS ", x.tokens, " PLAN_COLUMNS ",\n"                                    \
    "  x.status, x.median_us, x.spread, x.rel_error, b.stale, x.phase, x.message,\n"               \
    "  " more_columns "x.run_id, b.device_id\n"                                                    \
    "FROM measurement x\n" PLAN_JOINS("x")
#define IS_LATEST_MEASUREMENT                                                                      \
    "NOT EXISTS (SELECT 1 FROM measurement later WHERE later.problem_id = x.problem_id\n"          \
    "  AND later.tokens = x.tokens AND later.candidate_id = x.candidate_id AND later.id > x.id)"
#define FLOPS "(x.tokens * p.flops_per_token)"
/* 1 - (1 - picks / experts)^tokens, by squaring, since some readers' SQLite has no pow(). */
#define REACHED                                                                                    \
    "(CASE WHEN p.experts > 0 THEN (WITH RECURSIVE missed (base, exponent, share) AS (\n"          \
    "    SELECT 1 - 1.0 * max(coalesce(p.top_k, 1), 1) / p.experts, x.tokens, 1.0 UNION ALL\n"     \
    "    SELECT base * base, exponent / 2, share * CASE exponent % 2 WHEN 1 THEN base ELSE 1 END\n"\
    "    FROM missed WHERE exponent > 0) SELECT 1 - min(share) FROM missed) ELSE 1 END)"
#define BYTES "(p.weight_bytes * " REACHED " + x.tokens * p.bytes_per_token)"
#define STRATEGY_TIME(name)                                                                        \
    "  coalesce(CASE WHEN won.strategy = '" name "' THEN won.median_us END, x." name "_us)\n"      \
    "    AS " name "_us"

/* Totals can be compared within an overview. A deployment is one format and form of it. */
#define OVERVIEW "device_id, timing, model, tensor_parallel, setting"
#define DEPLOYMENT OVERVIEW ", format, form"
#define LATEST_FIRST "ORDER BY run_id DESC, place DESC"
#define MODULE(key) "json_extract(j.value, '$." key "')"
#define IS_THIS_CALL(x)                                                                            \
    x ".tokens = m.tokens * " MODULE("rows_per_token") " AND NOT stale\n"                          \
    "    AND device_id = m.device_id AND timing = m.timing"
#define WHOLE(column) "CASE WHEN sum(" column " ISNULL AND timed) = 0 THEN sum(" column ") END"
#define OF_BASELINE(column)                                                                        \
    "max(CASE form WHEN 'unquantized' THEN " column " END) OVER (PARTITION BY " OVERVIEW ", tokens)"

/* A view whose name starts with "private_" is no part of the contract. */
static const struct {
    const char *name, *select;
} views[] = {
    { "measurements",
      MEASUREMENTS("x.samples_us, x.dropped_samples, x.clock_mhz, x.memory_clock_mhz, x.celsius,\n"
                   "  x.watts, x.throttled, x.power_capped, x.other_processes, b.compiler,\n"
                   "  b.code, nullif(b.library, '') AS library, x.id AS measurement_id, ") },

    { "trials", MEASUREMENTS("") "WHERE " IS_LATEST_MEASUREMENT },

    { "failures", MEASUREMENTS("") "WHERE x.status <> 'ok'" },

    { "private_decisions",
      "SELECT x.*, b.device_id, b.timing, b.strategy, b.stale, c.build_id FROM decision x\n"
      "  CROSS JOIN candidate c ON c.id = x.candidate_id CROSS JOIN build b ON b.id = c.build_id" },

    { "private_current_decisions",
      "SELECT * FROM private_decisions x WHERE x.id = (\n"
      "  SELECT id FROM private_decisions o WHERE o.problem_id = x.problem_id\n"
      "    AND o.tokens = x.tokens AND o.device_id = x.device_id AND o.timing = x.timing\n"
      "  ORDER BY o.stale, o.id DESC LIMIT 1)" },

    { "private_results",
      "SELECT " PROBLEM_COLUMNS ", x.tokens, " PLAN_COLUMNS ",\n"
      "  'ok' AS status, x.median_us, x.spread, x.rel_error, b.stale, x.default_us,\n"
      "  x.default_us / x.median_us AS speedup,\n"
      "  " FLOPS " / x.median_us / 1e6 AS tflops, " BYTES " / x.median_us / 1e3 AS gbps,\n"
      "  max(" FLOPS " / d.flops_per_us, " BYTES " / d.bytes_per_us) / x.median_us AS roofline,\n"
      "  x.confirmed, x.run_id, b.device_id, x.id AS decision_id\n"
      "FROM decision x\n" PLAN_JOINS("x") },

    { "best",
      "SELECT " BQ_SQL_BEST_COLUMNS "\n"
      "FROM private_results WHERE decision_id IN (SELECT id FROM private_current_decisions)\n"
      "ORDER BY device_id, timing, problem_id, tokens" },

    { "private_strategy_times",
      "SELECT x.problem_id, x.tokens, b.device_id, b.timing, min(b.id) AS build_id,\n"
      "  min(CASE b.strategy WHEN 'inline' THEN x.median_us END) AS inline_us,\n"
      "  min(CASE b.strategy WHEN 'dequant' THEN x.median_us END) AS dequant_us,\n"
      "  min(CASE b.strategy WHEN 'native' THEN x.median_us END) AS native_us\n"
      "FROM measurement x\n"
      "  CROSS JOIN candidate c ON c.id = x.candidate_id CROSS JOIN build b ON b.id = c.build_id\n"
      "WHERE x.status = 'ok' AND NOT b.stale AND " IS_LATEST_MEASUREMENT "\n"
      "GROUP BY x.problem_id, x.tokens, b.device_id, b.timing" },

    { "strategies",
      "SELECT " PROBLEM_COLUMNS ", x.tokens,\n"
      STRATEGY_TIME("inline") ",\n" STRATEGY_TIME("dequant") ",\n" STRATEGY_TIME("native") ",\n"
      "  b.device_id\n"
      "FROM private_strategy_times x CROSS JOIN build b ON b.id = x.build_id\n"
      "  CROSS JOIN device d ON d.id = b.device_id CROSS JOIN problem p ON p.id = x.problem_id\n"
      "  LEFT JOIN private_current_decisions won ON won.problem_id = x.problem_id\n"
      "    AND won.tokens = x.tokens AND won.device_id = x.device_id AND won.timing = x.timing\n"
      "    AND NOT won.stale\n"
      "ORDER BY b.device_id, b.timing, p.id, x.tokens" },

    { "private_entries",
      "SELECT x.*, e.device_id, e.timing, EXISTS (\n"
      "  SELECT 1 FROM span s CROSS JOIN candidate c ON c.id = s.candidate_id\n"
      "    CROSS JOIN build b ON b.id = c.build_id WHERE s.entry_id = x.id AND b.stale) AS stale\n"
      "FROM entry x CROSS JOIN environment e ON e.id = x.environment_id" },

    { "private_current_entries",
      "SELECT * FROM private_entries x WHERE x.id = (\n"
      "  SELECT id FROM private_entries o WHERE o.problem_id = x.problem_id\n"
      "    AND o.device_id = x.device_id AND o.timing = x.timing\n"
      "  ORDER BY o.stale, o.id DESC LIMIT 1)" },

    { "thresholds",
      "SELECT " PROBLEM_COLUMNS ", s.min_tokens, s.max_tokens, " PLAN_COLUMNS ",\n"
      "  x.stale, x.min_tuned, x.max_tuned, x.run_id, b.device_id\n"
      "FROM private_current_entries x CROSS JOIN span s ON s.entry_id = x.id\n" PLAN_JOINS("s")
      "ORDER BY b.device_id, b.timing, p.id, s.max_tokens" },

    { "sequences",
      "SELECT x.sequence, x.tokens, x.position, x.sequence_us, x.alone_us,\n"
      "  x.alone_us / x.sequence_us AS speedup, x.trials, " PROBLEM_COLUMNS ", " PLAN_COLUMNS ",\n"
      "  b.stale, x.run_id, b.device_id\n"
      "FROM (SELECT pick.*, " BQ_SQL_FIRST_OF("problem_id, tokens, device_id, timing",
                                              "stale, run_id DESC") "\n"
      "  FROM pick JOIN candidate ON candidate.id = candidate_id\n"
      "    JOIN build ON build.id = build_id) x\n" PLAN_JOINS("x")
      "WHERE x.place = 1 ORDER BY b.device_id, b.timing, x.sequence, x.tokens, x.position" },

    { "layers",
      "SELECT model, module, tensor_parallel, count, problem_id, variant, rows_per_token\n"
      "FROM layer ORDER BY model, variant, tensor_parallel, module, problem_id" },

    /* `matrices` tells apart models that share a name. A model's baseline follows its formats. */
    { "private_listings",
      "SELECT x.run_id, x.place, x.name AS model, tensor_parallel, setting, format, form,\n"
      "  tokens AS counts, modules AS listed, stored_as, weight_error, error_sample, note,\n"
      "  e.device_id, e.timing, d.name AS device,\n"
      "  (SELECT modules FROM model o WHERE o.run_id = x.run_id AND o.place >= x.place\n"
      "    AND o.form = 'unquantized' AND o.tensor_parallel = x.tensor_parallel\n"
      "    AND o.setting = x.setting ORDER BY o.place) AS matrices\n"
      "FROM model x JOIN run r ON r.id = x.run_id JOIN environment e ON e.id = r.environment_id\n"
      "  JOIN device d ON d.id = e.device_id" },

    { "private_deployments",
      "SELECT *, dense_rank() OVER (ORDER BY " DEPLOYMENT ") AS deployment,\n"
      "  row_number() OVER (PARTITION BY " DEPLOYMENT " " LATEST_FIRST ") AS age\n"
      "FROM (SELECT *, first_value(matrices) OVER (PARTITION BY " OVERVIEW "\n"
      "    " LATEST_FIRST ") AS latest FROM private_listings)\n"
      "WHERE matrices IS latest" },

    /* The latest run says what the modules are, and every run adds its token counts. */
    { "private_modules",
      "SELECT m.*, j.key AS module_place, " MODULE("module") " AS module,\n"
      "  " MODULE("count") " AS count, " MODULE("format") " AS module_format,\n"
      "  " MODULE("kind") " AS kind, " MODULE("bytes") " AS weight_bytes, p.id AS problem_id,\n"
      "  coalesce(" MODULE("problem") ", " MODULE("shape") ") NOTNULL AS timed,\n"
      "  " MODULE("count") " * coalesce(x.table_us, x.median_us, y.median_us) AS total_us,\n"
      "  " MODULE("count") " * coalesce(x.default_us, y.median_us) AS default_us,\n"
      "  coalesce(x.spread, y.spread) AS spread, y.type,\n"
      "  coalesce(x.estimated, y.estimated OR " MODULE("kind") " = 'no kernel', 0) AS estimated,\n"
      "  CASE p.quantize_activations WHEN 'auto' THEN b.quantizes ELSE p.quantize_activations END\n"
      "    AS quantized\n"
      "FROM (SELECT * FROM private_deployments JOIN (SELECT DISTINCT deployment, value AS tokens\n"
      "    FROM private_deployments, json_each(counts)) USING (deployment) WHERE age = 1) m\n"
      "  LEFT JOIN json_each(m.listed) j LEFT JOIN problem p ON p.json = " MODULE("problem") "\n"
      "  LEFT JOIN decision x ON x.id = (SELECT max(id) FROM private_decisions o\n"
      "    WHERE o.problem_id = p.id AND " IS_THIS_CALL("o") ")\n"
      "  LEFT JOIN candidate c ON c.id = x.candidate_id LEFT JOIN build b ON b.id = c.build_id\n"
      "  LEFT JOIN baseline y ON y.rowid = (SELECT o.rowid FROM baseline o\n"
      "    JOIN build ON build.id = o.build_id WHERE o.shape = " MODULE("shape") "\n"
      "    AND " IS_THIS_CALL("o") " ORDER BY o.median_us)" },

    { "modules",
      "SELECT model, tensor_parallel, setting, format, form, tokens, module,\n"
      "  count, module_format,\n"
      "  kind, total_us, default_us, estimated, quantized, weight_bytes, problem_id, device,\n"
      "  timing, device_id\n"
      "FROM private_modules WHERE module NOTNULL\n"
      "ORDER BY " OVERVIEW ", run_id, place, tokens, module_place" },

    { "private_totals",
      "SELECT " DEPLOYMENT ", tokens, device, run_id, place, stored_as, weight_error,\n"
      "  error_sample, note, " WHOLE("total_us") " AS total_us,\n"
      "  " WHOLE("default_us") " AS default_us, sum(weight_bytes) AS weight_bytes,\n"
      "  sum(spread * total_us) / sum(total_us) AS spread, max(type) AS type,\n"
      "  sum(count * (kind <> 'lookup')) AS matmuls,\n"
      "  sum(count * (total_us ISNULL AND timed)) AS untimed,\n"
      "  sum(count * estimated) AS estimated, sum(count * (kind = 'left out')) AS left_out,\n"
      "  coalesce(sum(count * quantized), 0) AS quantized\n"
      "FROM private_modules GROUP BY deployment, tokens" },

    { "models",
      "SELECT model, tensor_parallel, setting, format, form, tokens, total_us,\n"
      "  CASE left_out WHEN 0 THEN " OF_BASELINE("total_us") " / total_us END AS over_baseline,\n"
      "  default_us / total_us AS speedup, weight_bytes, weight_error, error_sample, stored_as,\n"
      "  " OF_BASELINE("type") " AS baseline,\n"
      "  " OF_BASELINE("total_us") " AS baseline_us,\n"
      "  default_us, spread, matmuls, quantized, untimed, estimated, left_out,\n"
      "  note, device, timing,\n"
      "  run_id, device_id\n"
      "FROM private_totals ORDER BY " OVERVIEW ", run_id, place, tokens" },

    { "runs",
      "SELECT r.id AS run_id, r.name, r.version, r.started, r.finished, r.outcome, r.message,\n"
      "  e.name AS environment, e.device_id, d.name AS device, e.driver, e.compiler, e.timing,\n"
      "  coalesce(m.measurements, 0) AS measurements, coalesce(m.failures, 0) AS failures,\n"
      "  m.min_clock_mhz, m.max_clock_mhz, m.max_celsius, m.throttled,\n"
      "  (SELECT json_group_object(b.family, json_object('code', b.code,\n"
      "                                                  'library', nullif(b.library, '')))\n"
      "   FROM member JOIN build b ON b.id = build_id WHERE environment_id = e.id) AS families,\n"
      "  r.config\n"
      "FROM run r JOIN environment e ON e.id = r.environment_id\n"
      "  JOIN device d ON d.id = e.device_id\n"
      "  LEFT JOIN (SELECT run_id, count(*) AS measurements, sum(status <> 'ok') AS failures,\n"
      "               min(clock_mhz) AS min_clock_mhz, max(clock_mhz) AS max_clock_mhz,\n"
      "               max(celsius) AS max_celsius, sum(throttled) AS throttled\n"
      "             FROM measurement GROUP BY run_id) m ON m.run_id = r.id\n"
      "ORDER BY r.id" },

    { "devices",
      "SELECT d.id AS device_id, d.name AS device, d.backend, d.units, d.target, d.memory_bytes,\n"
      "  d.clock_mhz, d.bytes_per_us / 1e3 AS peak_gbps, d.flops_per_us / 1e6 AS peak_tflops,\n"
      "  e.driver, e.compiler, e.name AS environment\n"
      "FROM device d JOIN environment e ON e.id = (\n"
      "  SELECT environment_id FROM run JOIN environment o ON o.id = environment_id\n"
      "  WHERE o.device_id = d.id ORDER BY run.id DESC LIMIT 1)\n"
      "ORDER BY d.id" },
};
/* clang-format on */

static void migrate(bq_db *db, int from_version)
{
    for (size_t i = 0; i < BQ_SQL_COUNT(views); i++)
        bq_sql_scriptf(db, "DROP VIEW IF EXISTS %s", views[i].name);
    for (size_t version = (size_t)from_version; version < BQ_SQL_COUNT(migrations); version++)
        bq_sql_script(db, migrations[version]);
    for (size_t i = 0; i < BQ_SQL_COUNT(views); i++)
        bq_sql_scriptf(db, "CREATE VIEW %s AS\n%s", views[i].name, views[i].select);
}

const bq_sql_format bq_results_format = { "database", 0x4251544e /* "BQTN" */,
                                          BQ_SQL_COUNT(migrations), migrate };
