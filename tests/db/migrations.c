/* Upgrades, with a made-up next version of the results format. */
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "db/sql.h"
#include "tests/support/records.h"

#define PATH "results.db"

static void add_notes(bq_db *db, int from_version)
{
    assert_int_equal(from_version, bq_results_format.version);
    bq_sql_script(db, "CREATE TABLE note AS SELECT 'upgraded' AS text");
}

static void fail_midway(bq_db *db, int from_version)
{
    add_notes(db, from_version);
    bq_sql_script(db, "DROP VIEW best; DELETE FROM absent");
}

/* With so small a cache, changed pages reach the disk before the end. */
static void die_midway(bq_db *db, int from_version)
{
    add_notes(db, from_version);
    bq_sql_script(db, "PRAGMA cache_size = 1; DROP VIEW best;"
                      "CREATE TABLE filler AS SELECT zeroblob(1000000)");
    raise(SIGKILL);
}

static bq_db_status open_as_next(void (*migrate)(bq_db *, int), bq_db_mode mode)
{
    bq_sql_format next = bq_results_format;
    next.version++;
    next.migrate = migrate;
    bq_db *db = NULL;
    bq_db_status status = bq_sql_open(PATH, &next, mode, &db);
    if (status == BQ_DB_OK)
        expect_answer(db, "SELECT n, median_us FROM best", "64|5");
    if (status == BQ_DB_OK && mode == BQ_DB_WRITE)
        expect_answer(db, "SELECT text FROM note", "upgraded");
    bq_db_close(db);
    return status;
}

static snapshot store_results(void)
{
    bq_db *db = database(PATH);
    bq_db_run run = begin_run(db, (setting){ 0 });
    add_winner(&run, problem_with_n(db, 64), plan_of("fused", 8), 5);
    bq_db_close(db);
    return take_snapshot(PATH);
}

static void test_writing_upgrades_once_and_reading_never(void **state)
{
    snapshot before = store_results();
    assert_int_equal(open_as_next(add_notes, BQ_DB_READ), BQ_DB_OK);
    expect_unchanged(before, "reading");
    assert_int_equal(open_as_next(add_notes, BQ_DB_WRITE), BQ_DB_OK);
    assert_int_equal(open_as_next(fail_midway, BQ_DB_WRITE), BQ_DB_OK);

    bq_db *db = NULL;
    assert_int_equal(bq_db_open(PATH, BQ_DB_READ, &db), BQ_DB_INPUT);
    expect_text(bq_db_last_error(), "from a newer bqtune");
}

static void test_a_failed_upgrade_changes_nothing(void **state)
{
    snapshot before = store_results();
    assert_int_not_equal(open_as_next(fail_midway, BQ_DB_WRITE), BQ_DB_OK);
    expect_text(bq_db_last_error(), "no such table: absent");
    expect_unchanged(before, "a failed upgrade");
}

static void test_a_killed_upgrade_starts_again(void **state)
{
    store_results();
    pid_t child = fork();
    if (child == 0)
        _exit((int)open_as_next(die_midway, BQ_DB_WRITE));
    int status = 0;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_true(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
    assert_int_equal(open_as_next(add_notes, BQ_DB_WRITE), BQ_DB_OK);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FOLDER_TEST(test_writing_upgrades_once_and_reading_never),
        FOLDER_TEST(test_a_failed_upgrade_changes_nothing),
        FOLDER_TEST(test_a_killed_upgrade_starts_again),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
