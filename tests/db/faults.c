/* Other people's files, other processes, full disks and sudden death. */
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "db/sql.h"
#include "tests/support/records.h"

static sqlite3 *run_sql(const char *path, const char *sql)
{
    sqlite3 *connection = NULL;
    assert_int_equal(sqlite3_open(path, &connection), SQLITE_OK);
    assert_int_equal(sqlite3_exec(connection, sql, NULL, NULL, NULL), SQLITE_OK);
    return connection;
}

/* A failed assertion in the child ends it, and does not resume the tests there. */
static pid_t start_child(void)
{
    pid_t child = fork();
    assert_true(child >= 0);
    if (child == 0)
        setenv("CMOCKA_TEST_ABORT", "1", 1);
    return child;
}

static int finish_child(pid_t child)
{
    int status = 0;
    assert_int_equal(waitpid(child, &status, 0), child);
    return status;
}

static void expect_refusal(const char *path, const char *cause)
{
    snapshot before = take_snapshot(path);
    for (bq_db_mode mode = BQ_DB_READ; mode <= BQ_DB_WRITE; mode++) {
        bq_db *db = NULL;
        if (bq_db_open(path, mode, &db) != BQ_DB_INPUT)
            fail_msg("%s was not refused as input: %s", path, bq_db_last_error());
        expect_text(bq_db_last_error(), path);
        expect_text(bq_db_last_error(), cause);
        expect_unchanged(before, "a refusal");
    }
}

static void test_a_foreign_file_is_refused_untouched(void **state)
{
    file_write("notes.txt", "name: not a database\n");
    file_write("one_byte", "\n");
    sqlite3_close(run_sql("theirs.db", "CREATE TABLE trials (x); INSERT INTO trials VALUES (1)"));
    sqlite3_close(run_sql("marked.db", "PRAGMA application_id = 7; PRAGMA user_version = 1"));
    sqlite3_close(run_sql("logged.db", "PRAGMA journal_mode = WAL; CREATE TABLE t (x)"));
    pid_t child = start_child();
    if (child == 0) {
        run_sql("killed.db", "PRAGMA journal_mode = WAL; CREATE TABLE t (x)");
        _exit(0);
    }
    assert_int_equal(finish_child(child), 0);
    assert_true(file_exists("killed.db-wal"));

    static const char *const paths[] = { "notes.txt", "one_byte",  "theirs.db",
                                         "marked.db", "logged.db", "killed.db" };
    for (size_t i = 0; i < BQ_COUNT(paths); i++)
        expect_refusal(paths[i], "not a bqtune database");
}

static void test_a_newer_or_damaged_database_is_refused_untouched(void **state)
{
    bq_db_close(database("newer.db"));
    sqlite3_close(run_sql("newer.db", "PRAGMA user_version = 99"));
    expect_refusal("newer.db", "from a newer bqtune");
    bq_db_close(database("short.db"));
    assert_int_equal(truncate("short.db", 5000), 0);
    expect_refusal("short.db", "damaged or cut short");
}

static void test_a_path_is_only_a_path(void **state)
{
    static const char *const paths[] = { ":memory:", "file:a.db?mode=memory", "50% #1 é.db" };
    for (size_t i = 0; i < BQ_COUNT(paths); i++) {
        bq_db_close(database(paths[i]));
        assert_true(file_exists(paths[i]));
    }
    bq_db *db = NULL;
    assert_int_equal(bq_db_open("absent.db", BQ_DB_READ, &db), BQ_DB_INPUT);
    assert_int_equal(bq_db_open(".", BQ_DB_WRITE, &db), BQ_DB_INPUT);
    expect_text(bq_db_last_error(), "a folder");
    assert_int_not_equal(bq_db_open("absent/a.db", BQ_DB_WRITE, &db), BQ_DB_OK);
    expect_text(bq_db_last_error(), "No such file or directory");
    assert_int_equal(folder_entries("."), BQ_COUNT(paths));
}

static void test_a_lock_stops_writers_and_not_readers(void **state)
{
    bq_db *db = database("a.db"), *reader = NULL;
    bq_db_run run = begin_run(db, (setting){ 0 });
    int64_t id = problem_with_n(db, 500);
    DB_OK(add_timing(&run, id, 1, plan_of("fused", 8), 3));

    sqlite3 *other = run_sql("a.db", "BEGIN EXCLUSIVE");
    bq_db_set_patience(db, 20);
    assert_int_equal(add_timing(&run, id, 2, plan_of("fused", 8), 4), BQ_DB_IO);
    expect_text(bq_db_last_error(), "a.db: another process has kept the database locked");
    assert_int_equal(bq_db_batch_begin(db), BQ_DB_IO);
    DB_OK(bq_db_open("a.db", BQ_DB_READ, &reader));
    expect_answer(reader, "SELECT median_us FROM trials", "3");
    sqlite3_close(other);

    DB_OK(add_timing(&run, id, 3, plan_of("fused", 8), 5));
    expect_answer(reader, "SELECT median_us FROM trials", "3;5");
    bq_db_close(reader);
    bq_db_close(db);
}

/* Stands in for a process on another host, whose byte is the first. */
static bool other_host_can_lock(int file, short type, off_t length)
{
    struct flock mark = { .l_type = type, .l_start = BQ_SQL_HOST_BYTES, .l_len = length };
    return fcntl(file, F_OFD_SETLK, &mark) == 0;
}

static void test_hosts_take_turns(void **state)
{
    bq_db *first = database("a.db"), *second = database("a.db");
    int file = open("a.db", O_RDWR | O_CLOEXEC);
    bq_db_close(first);
    assert_false(other_host_can_lock(file, F_WRLCK, 0));
    bq_db_close(second);
    assert_true(other_host_can_lock(file, F_WRLCK, 0) && other_host_can_lock(file, F_UNLCK, 0));

    assert_true(other_host_can_lock(file, F_RDLCK, 1));
    snapshot before = take_snapshot("a.db");
    bq_db impatient = { .path = "a.db", .patience_ms = 20 };
    bq_sql_claim_file(&impatient, false);
    assert_int_equal(impatient.status, BQ_DB_IO);
    expect_text(bq_db_last_error(), "a.db is open on another host");
    process waiting[] = { START(BQ_PROGRAM, "query", "--db", "a.db", "runs"),
                          START(BQ_PROGRAM, "merge", "-o", "a.db", "a.db") };
    usleep(300000);
    expect_unchanged(before, "another host's turn");
    assert_int_equal(waitpid(-1, NULL, WNOHANG), 0);
    close(file);
    expect_exit(process_finish(waiting[0]), 0);
    expect_exit(process_finish(waiting[1]), 0);
}

/* SQLite reports its own limit on pages just as it does ENOSPC. */
static void test_a_full_disk_fails_the_whole_batch(void **state)
{
    bq_db *db = database("a.db");
    bq_db_run run = begin_run(db, (setting){ 0 });
    int64_t id = problem_with_n(db, 500);
    DB_OK(add_timing(&run, id, 1, plan_of("fused", 8), 3));
    bq_sql_script(db, "PRAGMA max_page_count = 1");
    DB_OK(bq_db_batch_begin(db));
    bq_db_status status = BQ_DB_OK;
    for (int i = 0; status == BQ_DB_OK && i < 1000; i++)
        status = add_timing(&run, id, 2, plan_of("fused", i), 4);
    assert_int_equal(status, BQ_DB_IO);
    DB_OK(bq_db_batch_end(db, false));
    expect_text(bq_db_last_error(), "a.db: the disk is full");
    expect_answer(db, "SELECT median_us FROM trials", "3");
    bq_db_close(db);
}

static void test_a_limit_on_file_size_keeps_what_was_committed(void **state)
{
    bq_db *db = database("a.db");
    bq_db_run run = begin_run(db, (setting){ 0 });
    int64_t id = problem_with_n(db, 500);
    struct rlimit usual;
    assert_int_equal(getrlimit(RLIMIT_FSIZE, &usual), 0);
    signal(SIGXFSZ, SIG_IGN);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &(struct rlimit){ 400000, usual.rlim_max }), 0);
    int stored = 0;
    bq_db_status status = BQ_DB_OK;
    while (stored < 1000 && !(status = add_timing(&run, id, 1, plan_of("fused", stored), 3)))
        stored++;
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &usual), 0);
    assert_int_equal(status, BQ_DB_IO);
    assert_true(stored > 0);
    expect_text(bq_db_last_error(), "full disk");

    DB_OK(add_timing(&run, id, 2, plan_of("fused", 8), 3));
    bq_db_close(db);
    db = database("a.db");
    expect_answer(db, "SELECT count(*) FROM trials", text_format("%d", stored + 1));
    expect_answer(db, "PRAGMA integrity_check", "ok");
    bq_db_close(db);
}

/* Writes a byte to `told` for each trial that it was told is stored. */
static void write_trials_and_exit(const char *path, int count, int told)
{
    bq_db *db = database(path);
    bq_db_run run = begin_run(db, (setting){ 0 });
    int64_t id = problem_with_n(db, 500);
    for (int i = 0; i < count; i++) {
        DB_OK(add_timing(&run, id, run.id, plan_of("fused", i), 3));
        assert_true(told < 0 || write(told, "", 1) == 1);
    }
    bq_db_close(db);
    _exit(0);
}

static void test_runs_that_start_together_share_a_new_file(void **state)
{
    for (int round = 0; round < 10; round++) {
        const char *path = text_format("%d.db", round);
        pid_t children[4];
        for (size_t i = 0; i < BQ_COUNT(children); i++)
            if ((children[i] = start_child()) == 0)
                write_trials_and_exit(path, 50, -1);
        for (size_t i = 0; i < BQ_COUNT(children); i++)
            assert_int_equal(finish_child(children[i]), 0);
        bq_db *db = database(path);
        expect_answer(db, "SELECT measurements FROM runs", "50;50;50;50");
        expect_answer(db, "SELECT count(*), count(DISTINCT problem_id) FROM trials", "200|1");
        bq_db_close(db);
    }
}

/* Returns how many trials the writer had been told were stored. */
static long kill_writer_after(const char *path, useconds_t delay_us)
{
    int ends[2];
    assert_int_equal(pipe(ends), 0);
    pid_t child = start_child();
    if (child == 0)
        write_trials_and_exit(path, 1000000, ends[1]);
    close(ends[1]);
    usleep(delay_us);
    kill(child, SIGKILL);
    assert_int_equal(WTERMSIG(finish_child(child)), SIGKILL);
    long told = 0;
    for (char byte; read(ends[0], &byte, 1) == 1;)
        told++;
    close(ends[0]);
    return told;
}

/* The delays rise slowly at first, so that some fall within the making of the file. */
static void test_a_killed_writer_loses_nothing_it_was_told_is_stored(void **state)
{
    for (useconds_t round = 0; round < 40; round++) {
        const char *path = text_format("%u.db", round);
        long told = kill_writer_after(path, 40 * round * round);
        if (told > 0) {
            snapshot before = take_snapshot(path);
            expect_exit(BQTUNE("query", "--db", path, "runs"), 0);
            expect_unchanged(before, "reading what a killed run left");
        }
        bq_db *db = database(path);
        long found = strtol(answer(db, "SELECT count(*) FROM trials"), NULL, 10);
        assert_in_range(found, told, told + 1);
        expect_answer(db, "PRAGMA integrity_check", "ok");
        bq_db_close(db);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FOLDER_TEST(test_a_foreign_file_is_refused_untouched),
        FOLDER_TEST(test_a_newer_or_damaged_database_is_refused_untouched),
        FOLDER_TEST(test_a_path_is_only_a_path),
        FOLDER_TEST(test_a_lock_stops_writers_and_not_readers),
        FOLDER_TEST(test_hosts_take_turns),
        FOLDER_TEST(test_a_full_disk_fails_the_whole_batch),
        FOLDER_TEST(test_a_limit_on_file_size_keeps_what_was_committed),
        FOLDER_TEST(test_runs_that_start_together_share_a_new_file),
        FOLDER_TEST(test_a_killed_writer_loses_nothing_it_was_told_is_stored),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
