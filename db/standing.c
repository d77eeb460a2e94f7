/*
 * Which decisions and thresholds stand, when several of the files being merged have tuned a problem
 * in one environment. It reads the tables that merge.c stages, whose references are the new ids.
 *
 * The files are ranked for each problem: those that proved any plan first, then by their trials,
 * and only then the later. At each token count, the best file that proved its plan there stands, or
 * else the best that tuned it. So a brief run only fills in what a longer one left open. A range
 * whose plan gained in a sequence stands before all of those.
 *
 * Of several environments that are all fresh, the views take the highest id. Ids therefore rise
 * with a file's rank, and keep their order within a file.
 */
#include "sql.h"

#define KEY "problem_id, environment_id"
#define HAS_FAILED(plan)                                                                           \
    "EXISTS (SELECT 1 FROM in_failure f WHERE f.problem_id = x.problem_id"                         \
    " AND f.candidate_id = " plan ")"
#define DECISION                                                                                   \
    "run_id, " KEY ", tokens, confirmed, candidate_id, median_us, spread, rel_error, default_us,"  \
    " table_us, estimated"

/* clang-format off */
/* A plan that beat the default was confirmed once, though a rival may since have come up. */
static const char rank_files[] =
    "CREATE TEMP TABLE in_failure AS SELECT DISTINCT problem_id, candidate_id FROM measurement"
    " WHERE status <> 'ok';"
    "CREATE INDEX in_failure_by_plan ON in_failure (problem_id, candidate_id);"

    "CREATE TEMP TABLE in_verdict AS SELECT *, CASE WHEN " HAS_FAILED("x.candidate_id") " THEN -1"
    " WHEN confirmed OR default_us > median_us THEN 1 ELSE 0 END AS proven FROM in_decision x;"
    "CREATE INDEX in_verdict_by_count ON in_verdict (source, " KEY ", tokens);"

    "CREATE TEMP TABLE in_effort AS SELECT source, problem_id, environment_id, count(*) AS trials"
    " FROM (SELECT DISTINCT source, problem_id, tokens, candidate_id FROM in_measurement) x"
    " CROSS JOIN candidate c ON c.id = x.candidate_id JOIN member USING (build_id)"
    " GROUP BY 1, 2, 3;"

    "CREATE TEMP TABLE in_rank AS SELECT source, " KEY ","
    " dense_rank() OVER (ORDER BY proven, trials, run_id, steps) AS rank,"
    " dense_rank() OVER (ORDER BY any_proven, most_trials, last_run) AS file_rank FROM ("
    "  SELECT x.*, trials, steps, max(proven) OVER file AS any_proven,"
    "   max(trials) OVER file AS most_trials, max(run_id) OVER file AS last_run FROM ("
    "    SELECT source, " KEY ", max(run_id) AS run_id, max(proven > 0) AS proven FROM ("
    "     SELECT source, " KEY ", run_id, proven FROM in_verdict UNION ALL"
    "     SELECT source, " KEY ", run_id, 0 FROM in_entry) GROUP BY 1, 2, 3) x"
    "  LEFT JOIN in_effort USING (source, " KEY ")"
    "  JOIN in_stage s ON s.source = x.source AND s.run = x.run_id"
    "  JOIN environment e ON e.id = x.environment_id"
    "  WINDOW file AS (PARTITION BY x.source, x.problem_id, e.device_id, e.timing));"
    "CREATE INDEX in_rank_by_problem ON in_rank (source, " KEY ")";

static const char choose_decisions[] =
    "INSERT INTO decision (" DECISION ") SELECT " DECISION " FROM (SELECT *, "
    BQ_SQL_FIRST_OF(KEY ", tokens", "proven DESC, rank DESC, " DECISION)
    " FROM in_verdict CROSS JOIN in_rank USING (source, " KEY "))"
    " WHERE place = 1 ORDER BY problem_id, tokens, file_rank, id, environment_id";

/* An entry has one layout, the best file's. A withdrawal has none. */
static const char choose_entries[] =
    "CREATE INDEX in_span_by_entry ON in_span (entry_id, max_tokens);"
    "CREATE TEMP TABLE in_offer AS SELECT *, row_number() OVER best AS place,"
    " layout IS first_value(layout) OVER best AS fits FROM ("
    "  SELECT *, (SELECT layout FROM in_span s CROSS JOIN candidate c ON c.id = s.candidate_id"
    "   WHERE s.entry_id = x.merged) AS layout FROM in_entry x"
    "  CROSS JOIN in_rank USING (source, " KEY "))"
    " WINDOW best AS (PARTITION BY " KEY " ORDER BY rank DESC, run_id DESC, layout);"
    "CREATE INDEX in_offer_by_problem ON in_offer (" KEY ");"

    "INSERT INTO entry (run_id, " KEY ", min_tuned, max_tuned) SELECT run_id, " KEY ", low, high"
    " FROM (SELECT *, min(min_tuned) OVER same AS low, max(max_tuned) OVER same AS high"
    "  FROM in_offer WHERE fits WINDOW same AS (PARTITION BY " KEY "))"
    " WHERE place = 1 ORDER BY problem_id, file_rank, id, environment_id";

/* Between two edges, no offer changes its plan or its standing. */
static const char choose_spans[] =
    "WITH offer AS (SELECT * FROM in_offer WHERE fits AND layout NOTNULL),"
    " edge (" KEY ", high) AS ("
    "  SELECT " KEY ", max_tokens FROM offer CROSS JOIN in_span ON entry_id = offer.merged UNION"
    "  SELECT " KEY ", min_tuned - 1 FROM offer WHERE min_tuned > 1 UNION"
    "  SELECT " KEY ", max_tuned FROM offer UNION"
    "  SELECT " KEY ", tokens FROM offer CROSS JOIN in_verdict USING (source, " KEY ")),"
    " bid AS (SELECT x.*, s.candidate_id, o.rank, " HAS_FAILED("s.candidate_id") " AS failed,"
    "  EXISTS (SELECT 1 FROM pick k WHERE (k.problem_id, k.environment_id, k.candidate_id) ="
    "   (o.problem_id, o.environment_id, s.candidate_id) AND k.sequence_us < k.alone_us"
    "   AND k.tokens BETWEEN s.min_tokens AND s.max_tokens) AND high <= o.max_tuned AS picked,"
    "  max(o.min_tuned - high, high - o.max_tuned, 0) AS distance, ("
    "   SELECT proven FROM in_verdict v WHERE (v.source, v.problem_id, v.environment_id) ="
    "    (o.source, o.problem_id, o.environment_id) AND v.tokens >= min(high, o.max_tuned)"
    "   ORDER BY v.tokens LIMIT 1) IS 1 AS proven"
    "  FROM edge x CROSS JOIN in_offer o USING (" KEY ") CROSS JOIN in_span s"
    "  ON s.entry_id = o.merged AND high BETWEEN s.min_tokens AND s.max_tokens WHERE o.fits),"
    " piece AS (SELECT *, lead(candidate_id) OVER (PARTITION BY " KEY " ORDER BY high) AS next"
    "  FROM (SELECT *, "
    BQ_SQL_FIRST_OF(KEY ", high",
                    "failed, picked DESC, distance, proven DESC, rank DESC, candidate_id")
    "  FROM bid) WHERE place = 1)"
    " INSERT INTO span SELECT id, lag(high, 1, 0) OVER (PARTITION BY id ORDER BY high) + 1, high,"
    " candidate_id FROM piece CROSS JOIN entry USING (" KEY ") WHERE next IS NOT candidate_id";
/* clang-format on */

int64_t bq_sql_choose_standing(bq_db *db)
{
    bq_sql_script(db, rank_files);
    bq_sql_script(db, choose_decisions);
    bq_sql_script(db, choose_entries);
    bq_sql_script(db, choose_spans);
    int64_t narrowed = bq_sql_run(
        db,
        "SELECT count(DISTINCT problem_id) FROM in_offer x CROSS JOIN entry e USING (" KEY ")"
        " WHERE x.max_tuned > 0 AND (x.min_tuned < e.min_tuned OR x.max_tuned > e.max_tuned)",
        NULL, 0);
    bq_sql_script(db, "DROP TABLE in_failure; DROP TABLE in_verdict; DROP TABLE in_effort;"
                      "DROP TABLE in_rank; DROP TABLE in_offer");
    return narrowed;
}
