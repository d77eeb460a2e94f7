/* bqtune query, as typed. */
#include <string.h>

#include "tests/support/records.h"

static void make_database(void)
{
    bq_db *db = database("a.db");
    bq_db_run run = begin_run(db, (setting){ .name = "a,\"b\"\nc" });
    add_winner(&run, problem_with_n(db, 500), plan_of("fused", 8), 2.5);
    bq_db_close(db);
}

static void test_reading_statements_are_answered(void **state)
{
    static const struct {
        const char *format, *query, *want;
    } cases[] = {
        { "csv", "SELECT n, median_us, params FROM best",
          "n,median_us,params\n500,2.5,\"{\"\"tile\"\":8}\"\n" },
        { "csv", "SELECT name FROM runs", "name\n\"a,\"\"b\"\"\nc\"\n" },
        { "json", "SELECT name, outcome, failures FROM runs",
          "[\n{\"name\": \"a,\\\"b\\\"\\nc\", \"outcome\": null, \"failures\": 0}\n]\n" },
        { "json", "failures", "[]\n" },
        { "table", "select family, n from best;", "family    n\nfused   500\n" },
        { "csv", " Layers ; ",
          "model,module,tensor_parallel,count,problem_id,variant,rows_per_token\n" },
        { "csv", "WITH t AS (SELECT params ->> 'tile' AS x FROM best) SELECT x FROM t; -- done",
          "x\n8\n" },
        { "csv", "SELECT 'DROP TABLE run; --' AS text, x'00ff' AS blob",
          "text,blob\nDROP TABLE run; --,00ff\n" },
        { "csv", "SELECT name FROM pragma_table_info('layers') LIMIT 1", "name\nmodel\n" },
        { "csv", "PRAGMA user_version", "user_version\n2\n" },
    };
    make_database();
    snapshot before = take_snapshot("a.db");
    for (size_t i = 0; i < BQ_COUNT(cases); i++) {
        finished result =
            BQTUNE("query", "--db", "a.db", "--format", cases[i].format, cases[i].query);
        assert_string_equal(expect_exit(result, 0), cases[i].want);
        expect_unchanged(before, cases[i].query);
    }
}

static void test_anything_else_is_refused_and_changes_nothing(void **state)
{
    static const struct {
        const char *query, *message;
    } cases[] = {
        { "DROP VIEW best", "only reads" },
        { "DROP TABLE measurement", "only reads" },
        { "DELETE FROM trials", "only reads" },
        { "UPDATE run SET name = 'x' RETURNING id", "only reads" },
        { "WITH t AS (SELECT 1) DELETE FROM span RETURNING *", "only reads" },
        { "UPDATE sqlite_master SET sql = '' RETURNING name", "only reads" },
        { "CREATE TEMP TABLE t (x)", "only reads" },
        { "SELECT 1; DROP VIEW best", "second statement" },
        { "SELECT 1;; SELECT 2", "second statement" },
        { "SELECT 1; PRAGMA user_version = 5", "second statement" },
        { "ATTACH 'other.db' AS other", "only reads" },
        { "VACUUM INTO 'copy.db'", "only reads" },
        { "PRAGMA user_version = 5", "only reads" },
        { "PRAGMA journal_mode = DELETE", "only reads" },
        { "PRAGMA wal_checkpoint(TRUNCATE)", "only reads" },
        { "BEGIN EXCLUSIVE", "only reads" },
        { "ANALYZE main", "only reads" },
        { "VACUUM", "no view" },
        { "", "gives no rows" },
        { "bets", "no view \"bets\"; expected best," },
        { "layer", "failures, layers, measurements" },
        { "SELECT speed FROM best", "no such column: speed" },
        { "SELECT FROM", "syntax error" },
        { "SELECT json('{')", "malformed JSON" },
    };
    make_database();
    snapshot before = take_snapshot("a.db");
    for (size_t i = 0; i < BQ_COUNT(cases); i++) {
        finished result = BQTUNE("query", "--db", "a.db", "--format", "json", cases[i].query);
        if (result.status != 2 || *result.out || !strstr(result.err, cases[i].message))
            fail_msg("%s: status %d: %s%s", cases[i].query, result.status, result.out, result.err);
        expect_unchanged(before, cases[i].query);
    }
}

static void test_a_missing_database_is_not_created(void **state)
{
    expect_message(BQTUNE("query", "--db", "absent.db", "best"), 2, "absent.db: No such file");
    assert_int_equal(folder_entries("."), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FOLDER_TEST(test_reading_statements_are_answered),
        FOLDER_TEST(test_anything_else_is_refused_and_changes_nothing),
        FOLDER_TEST(test_a_missing_database_is_not_created),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
